"""Chooses the command that runs a repo's tests."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence

from selfdebug.sandbox.recipes.folder import Folder
from selfdebug.sandbox.recipes.survey import Survey, is_aside

_PYTEST = ("python", "-m", "pytest")
_UNITTEST = ("python", "-m", "unittest")
_ONLY_REPORTS = re.compile(r"--(?:cov|no-cov|junit|basetemp|html|color|durations|verbose)|-v+$")
_TAKES_VALUE = re.compile(
    r"--(?:cov(?:-report|-config|-fail-under|-context)?|junit-?xml|basetemp|html|color|durations)"
)


def guess_command(
    folder: Folder, found: Survey, declared: Iterable[Sequence[str]], has_pytest: bool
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


def _from_declared(command: Sequence[str], found: Survey) -> list[str] | None:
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


def _pytest_paths(found: Survey, options: Sequence[str] = ()) -> list[str]:
    """Left to itself pytest also collects examples and scripts, which need more installed."""
    if not found.found_by_pytest:
        return [_as_argument(name) for name in found.test_files]
    if found.settings.words("testpaths"):
        return []
    files = list(found.test_files)
    if "--doctest-modules" in (*options, *found.settings.words("addopts")):
        files += [name for name in found.python_files if not is_aside(name)]
    tops = dict.fromkeys(name.partition("/")[0] for name in files if name != "conftest.py")
    return [] if any("/" not in name for name in found.test_files) else [*map(_as_argument, tops)]


def _unittest(folder: Folder, found: Survey) -> list[str] | None:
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


def _doctest(folder: Folder, found: Survey) -> list[str]:
    files = [name for name in found.doctest_files if not is_aside(name)] or found.doctest_files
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
