"""What a repo's workflow files say: their names, whether they run tests, and which is ours."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.yamlfile import MAX_BYTES, Value, read_yaml

FOLDER = ".github/workflows"
MAX_FILES = 500
OWN_NAME = "selfdebug"

_BRANCH_EVENTS = {"push", "pull_request", "schedule", "workflow_dispatch", "repository_dispatch"}
_RUNNERS = {"pytest", "py.test", "unittest", "doctest", "nosetests", "nose2", "stestr", "ctest"}
_RUNNERS |= {"jest", "vitest", "mocha", "rspec", "phpunit", "nextest"}
_TASK_RUNNERS = {"tox", "nox"}
_OTHER_TASKS = {"lint", "docs", "mypy", "typing", "format", "style", "pre-commit", "release"}
_NOT_RUNNING = {"install", "add", "sync", "echo", "printf", "cd", "cp", "mv", "rm", "mkdir", "ls"}
_NOT_RUNNING |= {"cat", "git", "if", "test", "ruff", "black", "flake8", "isort", "mypy", "pylint"}
_TEST_WORD = re.compile(r"(?<![a-z])(?:py|unit|run)?test(?:s|ing|suite)?(?![a-z]|.?pypi)")
_MAKE_TARGETS = {"check", "coverage", "cov", "ci"}


@dataclass(frozen=True, kw_only=True)
class Workflow:
    path: str
    name: str
    """As GitHub shows it, which for a workflow with no name is its path."""
    on_branches: bool
    """Whether it starts by an event after which red CI is repaired."""
    runs_tests: bool
    calls: tuple[str, ...]
    """The paths of the repo's reusable workflows that it calls."""
    listens_to: tuple[str, ...]
    own_steps: tuple[tuple[str, Mapping[str, Value]], ...]
    """The `uses` and the inputs of each step that runs selfdebug."""

    @property
    def is_own(self) -> bool:
        named = OWN_NAME in (self.name.lower(), PurePosixPath(self.path).stem.lower())
        return named or any(inputs.get("mode") == "repair" for _, inputs in self.own_steps)


@dataclass(frozen=True)
class Workflows:
    readable: tuple[Workflow, ...]
    unreadable: Mapping[str, str]
    """From a path to why it was passed over."""

    @property
    def test_names(self) -> list[str]:
        """The names of those whose failures selfdebug should hear of."""
        wanted = (w for w in self.readable if w.runs_tests and w.on_branches and not w.is_own)
        return list(dict.fromkeys(workflow.name for workflow in wanted))

    @property
    def own_path(self) -> str:
        """Where selfdebug's workflow is, or belongs."""
        paths = [workflow.path for workflow in self.readable if workflow.is_own]
        paths += [path for path in self.unreadable if PurePosixPath(path).stem == OWN_NAME]
        usual = f"{FOLDER}/{OWN_NAME}.yml"
        return usual if usual in paths or not paths else paths[0]


def read_workflows(root: Path) -> Workflows:
    folder = root / FOLDER
    try:
        names = sorted(file.name for file in folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise ConfigError(f"cannot list {FOLDER}: {error.strerror}; make it readable") from error
    paths = [f"{FOLDER}/{name}" for name in names if name.endswith((".yml", ".yaml"))]
    if len(paths) > MAX_FILES:
        raise ConfigError(f"{FOLDER} holds more than {MAX_FILES} workflows; remove unused ones")
    found, unreadable = [], {}
    for path in paths:
        try:
            found.append(parse_workflow(read_file(root, path), path))
        except ConfigError as error:
            unreadable[path] = str(error)
    return Workflows(_with_callers(found), unreadable)


def read_file(root: Path, path: str) -> bytes:
    """At most one byte more than the YAML reader takes, and never from outside the repo."""
    file = root / path
    try:
        if not file.is_file() or not file.resolve().is_relative_to(root.resolve()):
            raise ConfigError(f"{path} is not a plain file of the repo; make it one")
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; make it readable") from error


def parse_workflow(data: bytes, path: str) -> Workflow:
    document = _mapping(read_yaml(data, path))
    jobs = {key: _mapping(job) for key, job in _mapping(document.get("jobs")).items()}
    if not jobs:
        raise ConfigError(f"{path} has no `jobs`, so it is no workflow; correct or remove it")
    steps = [_mapping(step) for job in jobs.values() for step in _items(job.get("steps"))]
    on, name = document.get("on"), _text(document.get("name"))
    events = on if isinstance(on, dict) else dict.fromkeys(map(_text, _items(on)))
    titles = [name, PurePosixPath(path).stem, *jobs]
    titles += [_text(job.get(key)) for job in jobs.values() for key in ("name", "uses")]
    uses = (_text(job.get("uses")) for job in jobs.values())
    listened = _items(_mapping(events.get("workflow_run")).get("workflows"))
    return Workflow(
        path=path,
        name=name if name.strip() else path,
        on_branches=any(_is_branch_event(event, filters) for event, filters in events.items()),
        runs_tests=any(map(_speaks_of_tests, titles)) or any(map(_is_test_step, steps)),
        calls=tuple(used.removeprefix("./") for used in uses if used.startswith("./")),
        listens_to=tuple(filter(None, map(_text, listened))),
        own_steps=tuple(
            (_text(step.get("uses")), _mapping(step.get("with")))
            for step in steps
            if "uses" in step and OWN_NAME in f"{step['uses']} {step.get('id')}".lower()
        ),
    )


def _with_callers(workflows: list[Workflow]) -> tuple[Workflow, ...]:
    """A reusable workflow runs under its caller's name, so it is the caller that runs tests."""
    testing = {workflow.path for workflow in workflows if workflow.runs_tests}
    while more := {w.path for w in workflows if testing.intersection(w.calls)} - testing:
        testing |= more
    return tuple(replace(workflow, runs_tests=workflow.path in testing) for workflow in workflows)


def _is_branch_event(event: str, filters: Value) -> bool:
    kinds = {key.removesuffix("-ignore") for key in _mapping(filters)}
    return event in _BRANCH_EVENTS and ("tags" not in kinds or "branches" in kinds)


def _is_test_step(step: Mapping[str, Value]) -> bool:
    # An action that wraps a command, to retry it or give it a display, takes it as an input.
    inputs = _mapping(step.get("with"))
    script = "\n".join(map(_text, (step.get("run"), inputs.get("run"), inputs.get("command"))))
    action = _text(step.get("uses")).partition("@")[0]
    return (
        (action.startswith("./") and _speaks_of_tests(action))
        or _text(step.get("name")).lower() in ("test", "tests", "run tests", "run the tests")
        or any(map(_is_test_command, _commands(script)))
    )


def _commands(script: str) -> Iterator[list[str]]:
    for line in script.lower().replace("\\\n", " ").split("\n"):
        for command in re.split(r"[;&|]", f" {line}".partition(" #")[0]):
            yield [word.strip("\"'") for word in command.split()]


def _is_test_command(words: list[str]) -> bool:
    """The first word that is known decides, so `pip install pytest` runs no test."""
    for place, word in enumerate(words):
        program, rest = word.rpartition("/")[2], words[place + 1 :]
        if program in _NOT_RUNNING and not (place and program == "test"):
            return False
        if program in _TASK_RUNNERS:
            tasks = {task for word in rest for task in word.split(",")}
            return not tasks & _OTHER_TASKS or any(map(_speaks_of_tests, rest))
        if program == "make" and any(t in _MAKE_TARGETS or t.endswith("test") for t in rest):
            return True
        if program in _RUNNERS or (_speaks_of_tests(program) and not word.startswith("-")):
            return True
    return False


def _speaks_of_tests(text: str) -> bool:
    return bool(_TEST_WORD.search(text.lower()))


def _mapping(value: Value) -> dict[str, Value]:
    return value if isinstance(value, dict) else {}


def _items(value: Value) -> list[Value]:
    return value if isinstance(value, list) else [value]


def _text(value: Value) -> str:
    return value if isinstance(value, str) else ""
