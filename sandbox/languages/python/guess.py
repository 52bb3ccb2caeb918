"""Works out how to install and test a repo from its files, without running any of them."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from selfdebug.sandbox.contract import Recipe, SandboxError
from selfdebug.sandbox.folder import Folder
from selfdebug.sandbox.languages.contract import Guess
from selfdebug.sandbox.languages.python.manifests import (
    Needs,
    Project,
    name_of,
    named,
    read_project,
)
from selfdebug.sandbox.languages.python.task_runners import read_environment
from selfdebug.sandbox.languages.python.test_layout import TestLayout, is_auxiliary, read_layout
from selfdebug.sandbox.languages.python.test_packages import (
    lean_needs,
    locked_versions,
    read_declared,
    tool_needs,
    undeclared_imports,
)

# Chooses the command that runs a repo's tests.

_PYTEST = ("python", "-m", "pytest")
_UNITTEST = ("python", "-m", "unittest")
_ONLY_REPORTS = re.compile(r"--(?:cov|no-cov|junit|basetemp|html|color|durations|verbose)|-v+$")
_TAKES_VALUE = re.compile(
    r"--(?:cov(?:-report|-config|-fail-under|-context)?|junit-?xml|basetemp|html|color|durations)"
)


def guess_command(
    folder: Folder, found: TestLayout, declared: Iterable[Sequence[str]], has_pytest: bool
) -> str:
    """`declared` are the commands of the repo's task runner. Empty if there are no tests."""
    words = next(filter(None, (_from_declared(command, found) for command in declared)), None)
    if words is None and found.test_files:
        unittest = None if has_pytest or found.needs_pytest else _unittest(folder, found)
        words = unittest or [*_PYTEST, *_pytest_paths(found)]
    words = words or _doctest(folder, found)
    measures = any(word.startswith("--cov") for word in found.settings.words("addopts"))
    if measures and "pytest" in words:
        words.append("--no-cov")  # It is slow, and too little coverage is not a failing test.
    return shlex.join(words)


def _from_declared(command: Sequence[str], found: TestLayout) -> list[str] | None:
    for place, word in enumerate(command):
        is_program = place == 0 or command[place - 1] in ("-m", "run")
        rest = command[place + 1 :]
        if is_program and word in ("pytest", "py.test"):
            arguments = _without_reports(rest)
            if not any("{" in argument for argument in arguments):
                only_options = all(argument.startswith("-") for argument in arguments)
                return [*_PYTEST, *arguments, *(_pytest_paths(found, rest) if only_options else ())]
        if is_program and word == "unittest" and not any("{" in argument for argument in rest):
            return [*_UNITTEST, *rest]
    return None


def _without_reports(arguments: Sequence[str]) -> list[str]:
    return [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if not _ONLY_REPORTS.match(argument)
        and not (_TAKES_VALUE.fullmatch(before) and not argument.startswith("-"))
    ]


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith(("-", "@")) else path


def _pytest_paths(found: TestLayout, options: Sequence[str] = ()) -> list[str]:
    """Left to itself pytest also collects examples and scripts, which need more installed."""
    if not found.found_by_pytest:
        return [_as_argument(name) for name in found.test_files]
    if found.settings.words("testpaths"):
        return []
    files = list(found.test_files)
    if "--doctest-modules" in (*options, *found.settings.words("addopts")):
        files += [name for name in found.python_files if not is_auxiliary(name)]
    tops = dict.fromkeys(name.partition("/")[0] for name in files if name != "conftest.py")
    return [] if any("/" not in name for name in found.test_files) else [*map(_as_argument, tops)]


def _unittest(folder: Folder, found: TestLayout) -> list[str] | None:
    """None where discovery would miss some of the tests."""
    if folder.is_file("manage.py"):
        return ["python", "manage.py", "test"]
    if not all(posixpath.basename(name).startswith("test") for name in found.test_files):
        return None
    folders = {posixpath.dirname(name) for name in found.test_files}
    tops = {_import_root(folder, name) for name in folders}
    if len(tops) > 1:
        return None
    top = tops.pop()
    return [*_UNITTEST, "discover", *(("-s", _as_argument(top)) if top else ())]


def _import_root(folder: Folder, name: str) -> str:
    while name and folder.is_file(f"{name}/__init__.py"):
        name = posixpath.dirname(name)
    return name


def _doctest(folder: Folder, found: TestLayout) -> list[str]:
    files = [name for name in found.doctest_files if not is_auxiliary(name)] or found.doctest_files
    paths = [_as_argument(name) for name in files]
    # doctest's own command imports a file outside its package, which breaks relative imports.
    in_package = any(
        name.endswith(".py") and folder.is_file(f"./{posixpath.dirname(name)}/__init__.py")
        for name in files
    )
    if paths and (in_package or found.needs_pytest):
        globs = sorted({f"--doctest-glob=*{posixpath.splitext(name)[1]}" for name in files})
        return [*_PYTEST, "--doctest-modules", *(g for g in globs if g[-3:] != ".py"), *paths]
    return ["python", "-m", "doctest", *paths] if paths else []


# The files that setup commands may read, so that a change to one leads to a new install.

MAX_FOLDERS = 20
MAX_WORDS = 200
_DECIDES_INSTALL = re.compile(
    r"/(?:pyproject\.toml|setup\.(?:py|cfg)|Pipfile|Makefile)$|\.lock$|requirements|constraints"
)


def inputs_of(folder: Folder, setup: Sequence[str]) -> Iterator[str]:
    """From the repo's root. A command may change folder, or install a folder of the repo."""
    words = [word for command in setup for word in re.split(r"[\s'\";=&|<\[]+", command) if word]
    words = list(dict.fromkeys(words))[:MAX_WORDS]
    places = [".", *filter(folder.is_dir, words)][:MAX_FOLDERS] if setup else []
    for place in places:
        listed = (name for name in folder.names(place) if _DECIDES_INSTALL.search(f"/{name}"))
        named = (posixpath.join(place, word) for word in words)
        yield from map(folder.shown, filter(folder.is_file, (*listed, *named)))


Setup = tuple[str, ...]


def guess_python(folder: Path, given: Recipe) -> Guess:
    files = Folder(folder, given.directory)
    pyproject = files.toml("pyproject.toml")
    project = read_project(files, pyproject)
    environment = read_environment(files, pyproject)
    declared = read_declared(files, project, environment)
    found = read_layout(files, pyproject)

    command = given.test or guess_command(files, found, environment.commands, declared.has_pytest)
    if not command and not given.checks:
        raise SandboxError(
            f"no tests found in {given.directory or 'the repo'} (no test_*.py, *_test.py or "
            "doctest); set `test` in .github/selfdebug.yml or pass --test"
        )
    listed, runner = lean_needs(project, declared, found, command)
    tools = tool_needs(files, project, declared, given.checks + (given.fixers or ()))
    needs = listed + runner + tools
    imported = undeclared_imports(files, project, declared, found, needs)
    pins = locked_versions(files, (project.dependencies + needs).names)
    setups = _setups(project, needs, imported, pins) if given.setup is None else [given.setup]
    variables = {} if given.test else dict(environment.variables)
    variables |= _import_path(project, found)
    return Guess(
        recipe=replace(given, setup=setups[0], test=command, env={**variables, **given.env}),
        dependency_files=tuple(sorted({*files.consulted, *inputs_of(files, given.setup or ())})),
        requirements=(project.dependencies + needs + imported).requirements,
        test_files=tuple(name for name in found.test_files if not is_auxiliary(name)),
        project_name=project.name,
        requires_python=project.requires_python,
        fallback_setups=tuple(setups[1:]),
    )


def _import_path(project: Project, found: TestLayout) -> dict[str, str]:
    """Nothing else makes code importable that is not installed."""
    is_src_layout = any(name.startswith("src/") for name in found.python_files)
    if project.installable:
        return {"PYTHONPATH": "src"} if is_src_layout else {}
    return {"PYTHONPATH": ".:src" if is_src_layout else "."}


def _setups(project: Project, needs: Needs, imported: Needs, pins: Sequence[str]) -> list[Setup]:
    """From the most faithful to the most likely to install."""
    any_version = _unpinned(needs)
    only_pytest = Needs(tuple(r for r in any_version.requirements if name_of(r) == "pytest"))
    unbuilt = replace(project, installable=False)
    setups = [
        _install(project, needs + imported, pins),
        _install(project, needs + imported),
        _install(project, any_version),
        _install(unbuilt, any_version),
        _install(project, only_pytest),
    ]
    return list(dict.fromkeys(setups))


def _unpinned(needs: Needs) -> Needs:
    """Old pins often have no build for a newer Python."""
    loose = [
        f"{r.name}[{','.join(sorted(r.extras))}]" + (f"; {r.marker}" if r.marker else "")
        for r in needs.requirements
        if not r.url
    ]
    return replace(named(loose), own_extras=needs.own_extras)


def _install(project: Project, needs: Needs, pins: Sequence[str] = ()) -> Setup:
    words = []
    if project.installable:
        words = ["-e", f".[{','.join(needs.own_extras)}]" if needs.own_extras else "."]
    else:
        needs = project.dependencies + needs
    words += [*map(str, needs.requirements), *(word for group in needs.arguments for word in group)]
    if not words:
        return ()
    install = shlex.join(["uv", "pip", "install", *words])
    if pins:
        install = f"printf '%s\\n' {shlex.join(pins)} | {install} --constraint /dev/stdin"
    return (install,)


# Whether a test command runs fewer tests than the repo has.

_SELECTS = re.compile(
    r"(?<!python) -[km]|--(?:ignore|deselect|splits|group|shard|test-group|tag|exclude-tag|lf\b)"
)


def leaves_tests_out(wanted: Recipe, plain: Guess) -> bool:
    files = [posixpath.join(plain.recipe.directory, name) for name in plain.test_files]

    def below(word: str) -> set[str]:
        path = word.strip("'\"").partition("::")[0].partition("*")[0].removesuffix(".py")
        dotted = path if path.startswith(".") else path.replace(".", "/")
        start = posixpath.normpath(posixpath.join(wanted.directory, dotted))
        return {name for name in files if start == "." or name.startswith(start)}

    named = set[str]().union(*map(below, wanted.test.split()[1:100]))
    return bool(_SELECTS.search(wanted.test)) or "::" in wanted.test or 0 < len(named) < len(files)
