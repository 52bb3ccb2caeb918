"""Tells a failure of the code from one that the sandbox causes."""

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from selfdebug.bot.ci.logs.findings import Trouble
from selfdebug.bot.ci.logs.trouble import Diagnosis, diagnose
from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.ci.workflows.job import installs
from selfdebug.bot.diagnosis.failures import LIMIT_KINDS, one_line
from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.records.task import Failure, RedStep, Task
from selfdebug.bot.redaction import secrets_in
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Recipe, Step
from selfdebug.sandbox.languages.python.interpreters import satisfies
from selfdebug.sandbox.results import Lines, TestResult
from selfdebug.sandbox.runner.checks import places_in

NETWORK = "needs the network, which tests do not get here; CI has the last word on it"
PYTHON_PART = "needs a part that this Python was built without; use another, or set `image`"
SET_UP = "give the job what it lacks with `prepare` or `env` in .github/selfdebug.yml"
AFTER_INSTALL = f"follows an install that fails here; {SET_UP}"
_WORDS_COMPARED = 300
_SAME_STEP = 0.6
_BEFORE_THE_WORK = (Trouble.INSTALL, Trouble.STARTUP, Trouble.PERMISSION, Trouble.INFRASTRUCTURE)
# As `poetry run` and `uv run` say it.
_NOT_IN_PROJECT = re.compile(r"Command not found: \S+|Failed to spawn: `[\w.-]+`")
_MACHINE_LACKS = re.compile(
    r"(?m)[\w.+-]+: (?:command )?not found$|No module named '?[\w.]+|[\w./-]+\.h: No such file"
    r"|[\w.+-]+: cannot open shared object file|Cannot connect to the Docker daemon"
    r"|Read-only file system|are you root\?|[Ee]xecutable `?[\w.-]+`? not found"
    r"|fatal: (?:ambiguous argument|bad revision|Not a valid object name)|cannot find -l\w+"
    r"|no such command: `\S+`|target may not be installed|rustup could not choose a version"
    rf"|-\w+ requires cgo|{_NOT_IN_PROJECT.pattern}"
    r"|No interpreter found for \w+"
    # The package is in Poetry's lock, so some index had it.
    r"|Unable to find installation candidates"
)
_UNFIT_PACKAGE = re.compile(
    r"(?i)failed (?:to (?:download and )?)?build|subprocess-exited-with-error|PEP 517 builds"
    r"|No matching distribution|requires a different Python|source distribution or wheel"
)
_NO_MODULE = re.compile(r"No module named '(\w+)")
_NO_NETWORK = re.compile(
    r"\bgaierror\b|Temporary failure (?:in name resolution|resolving)|Name or service not known"
    r"|(?i:network is unreachable)|Could not resolve host|\bNameResolutionError\b|\bENETUNREACH\b"
    r"|getaddrinfo (?:EAI_AGAIN|ENOTFOUND)|dial tcp: lookup |failed to lookup address information"
    r"|\bUnknownHostException\b"
)
_NO_PYTHON_PART = re.compile(
    r"No module named '_(?:bz2|ctypes|curses|g?dbm|lzma|sqlite3|ssl|tkinter|zstd)'"
    r"|Connection' object has no attribute '(?:enable_)?load_extension'"
    r"|no such module: (?i:fts\d|rtree|geopoly|dbstat)\b"
)
_ERROR_LINE = re.compile(r"(?m)^(?:E {3}|[\w.]*(?:[Ee]rror|Exception): ).*")
_NOT_FOUND = re.compile(
    r"No such file or directory: '([^'\n]{1,300})'|([\w.+-]+): (?:command )?not found"
)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_POINTER_BYTES = 1024
_READS_VARIABLE = re.compile(r"(?i)env(?:iron)?(?:\b|_)|\bconfig\(")
_IS_UNSET = re.compile(r"(?i)environment var|\benv var|is not set|must be set|for Settings\n")
_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{2,80}\b")
_OF_THE_SESSION = re.compile(
    r"HOME|PATH|PWD|OLDPWD|SHELL|USER|LOGNAME|HOSTNAME|TERM\w*|COLORTERM|EDITOR|VISUAL|PAGER|LANG\w*"
    r"|LC_\w+|TZ|TMP\w*|TEMP|DISPLAY|COLUMNS|LINES|NO_COLOR|(?:XDG|SSH|PYTEST|UV|PIP)_\w+|PYTHON\w*"
    r"|VIRTUAL_ENV|SELFDEBUG_\w+"
)
_OF_A_RUNNER = re.compile(r"CI|(?:GITHUB|RUNNER)_\w+")
_KIND = re.compile(r"(?:\w+\.)*+([A-Z]\w*(?:Error|Exception|Warning))(?::|$)")
_ALIKE = {"ModuleNotFoundError": "ImportError", "Failed": "AssertionError"}


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What the sandbox has of what the user's machine, or CI's, has."""

    tree: SourceTree
    folder: Path
    """Where the tree lies."""
    unpassed: Mapping[str, str]
    """The variables of the user's shell that tests do not get."""
    checkout: Path | None = None
    """The user's own, with the files that git ignores."""
    root: str = ""
    """Where the tree lies in the sandbox."""

    def lack(self, failure: TestResult, ran: Lines, in_ci: Iterable[Failure] = ()) -> str:
        """What the failure is for want of, and how to supply it; "" if it is the code's own.

        `ran` are the lines that the test ran, and `in_ci` what CI says failed.
        """
        if _NO_NETWORK.search(_error_of(failure)):
            return NETWORK
        twins = [each for each in in_ci if match_tests([each], [failure.id])]
        if any(_says_the_same(twin, failure) for twin in twins):
            return ""
        if not failure.check and _NO_PYTHON_PART.search(_error_of(failure)):
            return PYTHON_PART
        lacks = self._file(failure, ran) or self._users_own(failure) or self._variable(failure, ran)
        return lacks or _other_kind(failure, twins)

    def settings_of(
        self, red: Iterable[tuple[TestResult, Lines]], skipped: Sequence[TestResult]
    ) -> tuple[str, ...]:
        """The shell's variables that these tests read. Secrets aside, which only CI may have."""
        read = "\n".join(line for test, ran in red for line in self._reads(test, ran))
        names = self.unpassed.keys() & {*_NAME.findall(read), *self.wanted_by(skipped)}
        return tuple(
            name
            for name in sorted(names)
            if not (_OF_THE_SESSION.fullmatch(name) or _OF_A_RUNNER.fullmatch(name))
            and not secrets_in({name: self.unpassed[name]})
        )

    def wanted_by(self, skipped: Sequence[TestResult]) -> tuple[str, ...]:
        """The shell's variables that may be why these tests are skipped."""
        said = {test.message for test in skipped}
        for path in {test.path for test in skipped}:
            lines = (self.tree.text(path) or "").split("\n")
            said.update(filter(_READS_VARIABLE.search, lines))
        names = self.unpassed.keys() & _NAME.findall("\n".join(said))
        return tuple(sorted(name for name in names if not _OF_THE_SESSION.fullmatch(name)))

    def _file(self, failure: TestResult, ran: Lines) -> str:
        if not (self._submodules or self._pointers):
            return ""
        said = f"{failure.message}\n{failure.details}\n{failure.output}"
        # A check lists many files, and any of them may name a picture.
        code = "" if failure.check else self._code_of(failure, ran)
        for path in self._submodules:
            if _names(said, path) or _names(code, path):
                return (
                    f"needs the submodule {path}, which is not checked out; "
                    "run `git submodule update --init`"
                )
        shows_pointer = "git-lfs" in said or "b'vers" in said
        for path in self._pointers:
            name = posixpath.basename(path)
            if shows_pointer or name in said or name in code or _lists(code, path):
                return (
                    f"needs {path}, of which only the Git LFS pointer is here; run `git lfs pull`"
                )
        return ""

    def _users_own(self, failure: TestResult) -> str:
        """An ignored file of their checkout, or a program on their PATH."""
        if failure.check or not self.checkout:
            return ""
        for file, program in _NOT_FOUND.findall(_error_of(failure)):
            name = posixpath.normpath(file or program).removeprefix(f"{self.root}/")
            if name.startswith(("/", "..")) or "\0" in name or os.path.lexists(self.folder / name):
                continue
            if os.path.lexists(self.checkout / name):
                return f"needs {name}, which is in your checkout but not in git; {SET_UP}"
            if "/" not in name and shutil.which(name, path=self.unpassed.get("PATH", "")):
                return f"needs the program {name}, which is only on your PATH; {SET_UP}"
        return ""

    def _reads(self, failure: TestResult, ran: Lines) -> list[str]:
        """The lines that read a variable for it, as it runs or on import."""
        lines = self._code_of(failure, ran).split("\n") if self.unpassed else []
        return list(filter(_READS_VARIABLE.search, lines))

    def _variable(self, failure: TestResult, ran: Lines) -> str:
        """The error names the variable, or shows the value that was not there."""
        error = _error_of(failure)
        named = set(_NAME.findall(error.upper())) if _IS_UNSET.search(error) else set()
        read = [line.strip() for line in self._reads(failure, ran)]
        last = (frame for frame in failure.frames[-3:] if frame.in_repo)
        raised = {self._sources.line(frame.path, frame.line).strip() for frame in last}
        for name, value in sorted(self.unpassed.items()):
            if _OF_THE_SESSION.fullmatch(name) or not _NAME.fullmatch(name):
                continue
            lines = [line for line in read if re.search(rf"\b{name}\b", line)]
            shows = name in error or raised.intersection(lines) or (value[2:] and value in error)
            if name in named or (lines and shows):
                return (
                    f"needs the variable {name}, which the sandbox does not get from your shell; "
                    "set it under `env` in .github/selfdebug.yml"
                )
        return ""

    def _lines(self, failure: TestResult, ran: Lines) -> list[str]:
        places = [(frame.path, frame.line) for frame in failure.frames if frame.in_repo]
        places += [(path, number) for path, numbers in ran.items() for number in numbers]
        return [self._sources.line(path, number) for path, number in places]

    def _code_of(self, failure: TestResult, ran: Lines) -> str:
        """The lines that ran, and the statements of those files whose names these use."""
        lines = "\n".join(self._lines(failure, ran))
        used = set(re.findall(r"\w+", lines))
        files = {*ran, *(frame.path for frame in failure.frames if frame.in_repo)}
        units = (
            self._sources.text(path, unit.lines)
            for path in files
            for unit in self._sources.units(path)
            if used.intersection(unit.binds)
            or (path == failure.path and failure.line in unit.lines)
        )
        return "\n".join([lines, *units])

    @cached_property
    def _sources(self) -> Sources:
        return Sources(self.tree)

    @cached_property
    def _submodules(self) -> list[str]:
        folders = (path for path in self.tree.opaque if not (self.folder / path).is_symlink())
        return sorted(p for p in folders if not any((self.folder / p).glob("[!.]*")))

    @cached_property
    def _pointers(self) -> list[str]:
        settings = (p for p in self.tree.paths if posixpath.basename(p) == ".gitattributes")
        if not any("filter=lfs" in (self.tree.text(path) or "") for path in settings):
            return []
        small = (p for p in self.tree.paths if os.lstat(self.folder / p).st_size < _POINTER_BYTES)
        return sorted(p for p in small if (self.folder / p).read_bytes().startswith(_LFS_POINTER))


def step_named(named: RedStep | None, steps: Sequence[Step]) -> str:
    """The id of the step that a log shows, in which values are filled in and secrets masked."""
    if marked := [step.id for step in steps if step.was_red]:
        return marked[0]
    words = named.script.split()[:_WORDS_COMPARED] if named else []
    likeness = {
        step.id: SequenceMatcher(None, words, text.split()[:_WORDS_COMPARED]).ratio()
        for step in reversed(steps)
        for text in [step.name if words == step.name.split() else step.script]
    }
    best = max(likeness, key=likeness.__getitem__, default="")
    return best if words and best and likeness[best] > _SAME_STEP else ""


def only_here(
    red: Sequence[TestResult],
    recipe: Recipe,
    task: Task,
    tree: SourceTree,
    left_out: Mapping[str, str] = {},
    python: str = "",
) -> dict[str, str]:
    """Those that the set-up turns red: CI got past them, or it failed there in another way.

    `left_out` says why a step cannot do its work here, and `python` is the version that ran.
    """
    steps = recipe.steps
    order, in_ci = [step.id for step in steps], step_named(task.step, steps)
    passed_in_ci = order[: order.index(in_ci)] if in_ci else []
    reported = match_tests(task.reported, (failure.id for failure in red))
    installing = {step.id for step in steps if installs(step)}
    is_other_python = bool(python) and not satisfies(python, recipe.python)
    found: dict[str, str] = {}
    for failure in red:
        if failure.id in reported:
            continue
        is_ci_step = failure.check and task.step and failure.step == in_ci and not task.reported
        if failure.step in passed_in_ci:
            found[failure.id] = f"passed in CI, but fails here ({cause_of(failure)}); {SET_UP}"
        elif task.step and is_ci_step:
            # After a step that failed only here, the burden of proof turns round.
            is_after_effect = found and not _is_alike(failure, task.step, tree)
            if is_after_effect or _other_trouble(failure, task.step, tree):
                found[failure.id] = (
                    f"fails here in another way ({cause_of(failure)}) than in CI "
                    f"({single_line(task.step.summary, 200)}); {SET_UP}"
                )
        elif (
            is_other_python and failure.id in installing and _UNFIT_PACKAGE.search(failure.details)
        ):
            found[failure.id] = (
                f"fails on Python {python}, where CI has {recipe.python} ({cause_of(failure)}); "
                f"{SET_UP}"
            )
        elif failure.check and not installing.isdisjoint(found):
            found[failure.id] = AFTER_INSTALL
        elif (failure.check or found) and _lacks(failure, recipe, tree, {*left_out, *found}):
            why = _missed_install(failure, steps, left_out)
            found[failure.id] = f"lacks something here ({cause_of(failure)}){why}; {SET_UP}"
    return found


def _missed_install(failure: TestResult, steps: Sequence[Step], left_out: Mapping[str, str]) -> str:
    for step in takewhile(lambda step: step.id != failure.step, steps):
        if step.id in left_out and installs(step):
            why = single_line(left_out[step.id].partition(";")[0], 200)
            return f", as {shown(step.id)} did not work: {why}"
    return ""


def _lacks(failure: TestResult, recipe: Recipe, tree: SourceTree, left_out: set[str]) -> bool:
    """A missing import or project tool is the repo's bug, unless CI installs more than we did."""
    error = _error_of(failure)
    earlier = takewhile(lambda step: step.id != failure.step, recipe.steps)
    gaps = [step for step in earlier if step.id in left_out]
    if _NOT_IN_PROJECT.search(error):
        return bool(gaps)
    if not (module := _NO_MODULE.search(error)):
        return bool(_MACHINE_LACKS.search(error))
    if module[1] in module_names(tree):
        return any(step.script for step in gaps)
    # A runner's own Python comes with packages, and one that a job sets up has none.
    return bool(gaps) or not (recipe.steps and recipe.python)


def may_be_real(failure: TestResult, lack: str) -> bool:
    """It points at the repo's files, and only a failed install speaks against that."""
    return lack == AFTER_INSTALL and bool(failure.frames)


def module_names(tree: SourceTree) -> set[str]:
    paths = (path.removesuffix(".py") for path in tree.paths if path.endswith(".py"))
    return {part for path in paths for part in path.split("/")}


def shown(test: str) -> str:
    command = test.removeprefix("check: ")
    return single_line(test, 200) if command == test else f"`{single_line(command, 100)}`"


def cause_of(failure: TestResult) -> str:
    """The line that says why, which in a step's output is seldom the last."""
    if not failure.check:
        return one_line(failure)
    lines = failure.details.split("\n")
    lacking = next(filter(_MACHINE_LACKS.search, lines), "")
    return single_line(lacking or _diagnosis(failure).key_line or failure.message, 200)


def is_coverage_gate(failure: TestResult) -> bool:
    return failure.check and _diagnosis(failure).trouble is Trouble.COVERAGE


def is_before_the_work(failure: TestResult) -> bool:
    """Not so a failed import, which `only_here` has judged."""
    is_import = _NO_MODULE.search(failure.details)
    return not is_import and _diagnosis(failure).trouble in _BEFORE_THE_WORK


def _diagnosis(failure: TestResult) -> Diagnosis:
    return diagnose(failure.details.split("\n"), failure.id, tests_finished=False)


def _is_alike(failure: TestResult, in_ci: RedStep, tree: SourceTree) -> bool:
    theirs = {place.path for place in places_in(in_ci.details, tree.paths, "")}
    return cause_of(failure) in in_ci.details or any(f.path in theirs for f in failure.frames)


def _other_trouble(failure: TestResult, in_ci: RedStep, tree: SourceTree) -> bool:
    lacking = _MACHINE_LACKS.search(failure.details)
    if lacking and lacking[0] not in in_ci.details:
        return True
    kind = _diagnosis(failure).trouble
    if kind != in_ci.kind and in_ci.kind != Trouble.UNKNOWN and kind in _BEFORE_THE_WORK:
        return True
    theirs = {place.path for place in places_in(in_ci.details, tree.paths, "") if place.line}
    ours = {frame.path for frame in failure.frames}
    return bool(theirs and ours) and theirs.isdisjoint(ours)


def _error_of(failure: TestResult) -> str:
    """With the errors that led to it, and without quoted code."""
    if failure.check or not failure.frames:
        return f"{failure.message}\n{failure.details}"
    return "\n".join([failure.kind, failure.message, *_ERROR_LINE.findall(failure.details)])


def _names(text: str, folder: str) -> bool:
    name = re.escape(posixpath.basename(folder))
    return re.search(rf"{re.escape(folder)}/|[\"'/]{name}[\"'/.]", text) is not None


def _lists(code: str, path: str) -> bool:
    """The code looks for files like it."""
    return f"*{posixpath.splitext(path)[1] or '/'}" in code


def _says_the_same(in_ci: Failure, failure: TestResult) -> bool:
    start = failure.message.strip().partition("\n")[0][:100]
    return bool(start) and start in f"{in_ci.message}\n{in_ci.details}"


def _other_kind(failure: TestResult, twins: list[Failure]) -> str:
    """Only where both runs name an exception, and neither shows the other's anywhere."""
    kind = _ALIKE.get(failure.kind, failure.kind)
    if not twins or kind in LIMIT_KINDS or not _KIND.match(kind):
        return ""
    for twin in twins:
        named = _KIND.match(re.sub(r"^assert .*", "AssertionError", twin.message))
        theirs = _ALIKE.get(named[1], named[1]) if named else kind
        if theirs == kind or failure.kind in twin.details or theirs in _error_of(failure):
            return ""
    return f"fails here with {one_line(failure)}, but in CI with {twins[0].message[:200]}; {SET_UP}"
