"""What a repo's workflow files say: their names, whether they run tests, and which is ours."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from selfdebug.bot.ci.workflows.document import (
    FOLDER,
    all_steps,
    items,
    local_path,
    mapping,
    read_document,
    read_file,
    text,
    triggers,
    workflow_paths,
)
from selfdebug.bot.ci.workflows.job import TEST_WORD
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.actions import follows_pulls, why_not_dispatched
from selfdebug.bot.yamlfile import Value

OWN_NAME = "selfdebug"

_BRANCH_EVENTS = {"push", "pull_request", "schedule", "workflow_dispatch", "repository_dispatch"}
_RUNNERS = {"pytest", "py.test", "unittest", "doctest", "nosetests", "nose2", "stestr", "ctest"}
_RUNNERS |= {"jest", "vitest", "mocha", "rspec", "phpunit", "nextest"}
_TASK_RUNNERS = {"tox", "nox"}
_OTHER_TASKS = {"lint", "docs", "mypy", "typing", "format", "style", "pre-commit", "release"}
_NOT_RUNNING = {"install", "add", "sync", "echo", "printf", "cd", "cp", "mv", "rm", "mkdir", "ls"}
_NOT_RUNNING |= {"cat", "git", "if", "test", "ruff", "black", "flake8", "isort", "mypy", "pylint"}
_MAKE_TARGETS = {"check", "coverage", "cov", "ci"}


@dataclass(frozen=True, kw_only=True)
class Workflow:
    path: str
    name: str
    """As GitHub shows it, which for a workflow with no name is its path."""
    on_branches: bool
    """Whether it starts by an event after which red CI is repaired."""
    runs_tests: bool
    why_not_started: str
    """By selfdebug, on a commit that it has pushed. Empty if it can be."""
    follows_pulls: bool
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
    """From a path to why it was skipped."""

    @property
    def of_tests(self) -> list[Workflow]:
        """Those whose failures selfdebug should hear of."""
        return [w for w in self.readable if w.runs_tests and w.on_branches and not w.is_own]

    @property
    def test_names(self) -> list[str]:
        return list(dict.fromkeys(workflow.name for workflow in self.of_tests))

    @property
    def own_path(self) -> str:
        """Where selfdebug's workflow is, or belongs."""
        paths = [workflow.path for workflow in self.readable if workflow.is_own]
        paths += [path for path in self.unreadable if PurePosixPath(path).stem == OWN_NAME]
        usual = f"{FOLDER}/{OWN_NAME}.yml"
        return usual if usual in paths or not paths else paths[0]


def read_workflows(root: Path) -> Workflows:
    found, unreadable = [], {}
    for path in workflow_paths(root):
        try:
            found.append(parse_workflow(read_file(root, path), path))
        except ConfigError as error:
            unreadable[path] = str(error)
    return Workflows(_with_callers(found), unreadable)


def parse_workflow(data: bytes, path: str) -> Workflow:
    document = read_document(data, path)
    jobs = {key: mapping(job) for key, job in mapping(document.get("jobs")).items()}
    steps = [step for job in jobs.values() for step in all_steps(job.get("steps"))]
    events, name = triggers(document), text(document.get("name"))
    titles = [name, PurePosixPath(path).stem, *jobs]
    titles += [text(job.get(key)) for job in jobs.values() for key in ("name", "uses")]
    uses = (text(job.get("uses")) for job in jobs.values())
    listened = items(mapping(events.get("workflow_run")).get("workflows"))
    return Workflow(
        path=path,
        name=name if name.strip() else path,
        on_branches=any(_is_branch_event(event, filters) for event, filters in events.items()),
        runs_tests=any(map(_mentions_tests, titles)) or any(map(_is_test_step, steps)),
        why_not_started=why_not_dispatched(document),
        follows_pulls=follows_pulls(document),
        calls=tuple(filter(None, map(local_path, uses))),
        listens_to=tuple(filter(None, map(text, listened))),
        own_steps=tuple(
            (text(step.get("uses")), mapping(step.get("with")))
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
    kinds = {key.removesuffix("-ignore") for key in mapping(filters)}
    return event in _BRANCH_EVENTS and ("tags" not in kinds or "branches" in kinds)


def _is_test_step(step: Mapping[str, Value]) -> bool:
    # An action that wraps a command, to retry it or give it a display, takes it as an input.
    inputs = mapping(step.get("with"))
    script = "\n".join(map(text, (step.get("run"), inputs.get("run"), inputs.get("command"))))
    return (
        _mentions_tests(local_path(text(step.get("uses"))) or "")
        or text(step.get("name")).lower() in ("test", "tests", "run tests", "run the tests")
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
            return not tasks & _OTHER_TASKS or any(map(_mentions_tests, rest))
        if program == "make" and any(t in _MAKE_TARGETS or t.endswith("test") for t in rest):
            return True
        if program in _RUNNERS or (_mentions_tests(program) and not word.startswith("-")):
            return True
    return False


def _mentions_tests(words: str) -> bool:
    return bool(TEST_WORD.search(words.lower()))
