"""Tells a failure of the code from one that the sandbox causes."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.diagnosis.failures import LIMIT_KINDS, one_line
from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.records.task import Failure
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.results import Lines, TestResult

NETWORK = "needs the network, which tests do not get here; CI has the last word on it"
_NO_NETWORK = re.compile(
    r"\bgaierror\b|Temporary failure (?:in name resolution|resolving)|Name or service not known"
    r"|(?i:network is unreachable)|Could not resolve host|\bNameResolutionError\b|\bENETUNREACH\b"
    r"|getaddrinfo (?:EAI_AGAIN|ENOTFOUND)|dial tcp: lookup |failed to lookup address information"
    r"|\bUnknownHostException\b"
)
_ERROR_LINE = re.compile(r"(?m)^(?:E {3}|[\w.]*(?:[Ee]rror|Exception): ).*")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_POINTER_BYTES = 1024
_READS_VARIABLE = re.compile(r"(?i)env(?:iron)?(?:\b|_)|\bconfig\(")
_IS_UNSET = re.compile(r"(?i)environment var|\benv var|is not set|must be set|for Settings\n")
_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{2,80}\b")
_OF_THE_SESSION = re.compile(
    r"HOME|PATH|PWD|OLDPWD|SHELL|USER|LOGNAME|HOSTNAME|TERM\w*|COLORTERM|EDITOR|VISUAL|PAGER|LANG\w*"
    r"|LC_\w+|TZ|TMP\w*|TEMP|DISPLAY|COLUMNS|LINES|NO_COLOR|(?:XDG|SSH|PYTEST|UV|PIP)_\w+|PYTHON\w*"
    r"|VIRTUAL_ENV"
)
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

    def lack(self, failure: TestResult, ran: Lines, in_ci: Iterable[Failure] = ()) -> str:
        """What the failure is for want of, and how to supply it; "" if it is the code's own.

        `ran` are the lines that the test ran, and `in_ci` what CI says failed.
        """
        if _NO_NETWORK.search(_error_of(failure)):
            return NETWORK
        twins = [each for each in in_ci if match_tests([each], [failure.id])]
        if any(_says_the_same(twin, failure) for twin in twins):
            return ""
        return (
            self._file(failure, ran) or self._variable(failure, ran) or _other_kind(failure, twins)
        )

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

    def _variable(self, failure: TestResult, ran: Lines) -> str:
        """The error names the variable, or shows the value that was not there."""
        error = _error_of(failure)
        named = set(_NAME.findall(error.upper())) if _IS_UNSET.search(error) else set()
        read = [line for line in self._lines(failure, ran) if _READS_VARIABLE.search(line)]
        raised = {self._sources.line(f.path, f.line) for f in failure.frames[-3:] if f.in_repo}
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
    return (
        f"fails here with {one_line(failure)}, but in CI with {twins[0].message[:200]}; "
        "make `setup` and `env` in .github/selfdebug.yml give it what CI does"
    )
