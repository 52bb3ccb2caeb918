"""One pytest run: joins the ids in its summary to the tracebacks under its headings."""

import re
from collections import defaultdict
from dataclasses import dataclass

from selfdebug.bot.evidence.logs.excerpt import Excerpt, first_line, python_error
from selfdebug.bot.evidence.logs.findings import MAX_DETAILED, MAX_FAILURES, MAX_NAME, one_line
from selfdebug.bot.evidence.logs.paths import in_repository, is_test_file
from selfdebug.bot.records.task import Failure

_MAX_CAPTURED_LINES = 12
_PHASE = re.compile(r"ERROR (?:at (?:setup|teardown|call) of|collecting) |\[doctest\] ")
_SUBTEST = re.compile(r"([^\s\[]++(?:\[.*?\])?) [\[(].*[\])]")
_PLACE = re.compile(r'((?:[A-Z]:)?[^\s:]++):\d+:(?: in (\S+))?|\s*+File "(.+)", line \d+, in (\S+)')
_CRASHED_WORKER = re.compile(r"crashed while running ['\"](.+)['\"]")


@dataclass(frozen=True)
class _Traceback:
    name: str
    """As in the heading: `Class.test[param]`, or the path of what could not be collected."""
    file: str
    message: str
    details: str


class Session:
    def __init__(self) -> None:
        self.section = ""
        self.root = ""
        self.python = ""
        self.reruns_failures = False
        self.in_captured_output = False
        self.named: dict[str, str] = {}
        """The message on each failed test's line, by node id."""
        self._tracebacks: list[_Traceback] = []
        self._heading = self._file = ""
        self._excerpt: Excerpt | None = None
        self._captured = 0

    def name(self, test: str, message: str = "") -> None:
        test = test.replace("::()::", "::")[:MAX_NAME]
        if not self.named.get(test) and (test in self.named or len(self.named) < MAX_FAILURES):
            self.named[test] = one_line(message)

    def begin_traceback(self, heading: str) -> None:
        self.end_traceback()
        if len(self._tracebacks) < MAX_FAILURES:
            self._heading, self._file, self._excerpt = heading[:MAX_NAME], "", Excerpt()

    def add(self, line: str) -> None:
        if line.startswith("-") and " Captured " in line:
            self.in_captured_output = True
        if self._excerpt is None:
            return
        if self.in_captured_output:
            self._captured += 1
            if self._captured <= _MAX_CAPTURED_LINES:
                # The bar keeps what a test printed from being taken for its error.
                self._excerpt.add(f"| {line}")
            return
        self._excerpt.add(line)
        if not self._file and (place := _PLACE.match(line)):
            path = in_repository(place[1] or place[3], self.root)
            function = self._heading.partition("[")[0].rpartition(".")[2]
            if is_test_file(path) or function == (place[2] or place[4]):
                self._file = path

    def end_traceback(self) -> None:
        if self._excerpt is not None:
            details = self._excerpt.text()
            name = _PHASE.sub("", self._heading, count=1)
            if subtest := _SUBTEST.fullmatch(name):
                name = subtest[1]
            if crashed := _CRASHED_WORKER.search(details):
                self.name(crashed[1], f"the worker {crashed[0]}")
                name = _heading_of(crashed[1])
            elif self._heading.startswith("ERROR collecting "):
                self._file = name = name.replace("\\", "/")
            message = doctest_mismatch(details) or python_error(details)
            details = details if len(self._tracebacks) < MAX_DETAILED else ""
            self._tracebacks.append(_Traceback(name, self._file, message, details))
        self._excerpt, self._captured, self.in_captured_output = None, 0, False

    def failures(self) -> list[Failure]:
        self.end_traceback()
        by_heading: defaultdict[str, list[_Traceback]] = defaultdict(list)
        for traceback in self._tracebacks:
            by_heading[traceback.name].append(traceback)
        found = []
        for test, message in self.named.items():
            own = _take(by_heading[_heading_of(test)], test)
            details = own.details if own else ""
            message = (own and own.message) or message or first_line(details)
            found.append(Failure(test=test, message=message, details=details))
        named = set(map(_heading_of, self.named))
        # The parent of failed subtests has a heading too, but no frames.
        placed = {traceback.name for traceback in self._tracebacks if traceback.file}
        found += [
            Failure(
                test=_node_id(rest),
                message=rest.message or first_line(rest.details),
                details=rest.details,
            )
            for rest in self._tracebacks
            if rest.name not in named and (rest.file or rest.name not in placed)
        ]
        return found


def doctest_mismatch(details: str) -> str:
    """What a doctest expected and what it got, on one line."""
    if raised := re.search(r"^UNEXPECTED EXCEPTION: (.*)", details, re.MULTILINE):
        return one_line(raised[1])
    lines = [line.strip() for line in details.split("\n")]
    for start, line in enumerate(lines):
        if line in ("Expected:", "Expected nothing"):
            said = lines[start:]
            return one_line(" ".join(said[: said.index("")] if "" in said else said))
    return ""


def _take(tracebacks: list[_Traceback], test: str) -> _Traceback | None:
    """Tests in different files can share a heading."""
    file = test.partition("::")[0].rpartition("/")[2]
    for index, traceback in enumerate(tracebacks):
        if traceback.file.endswith(file):
            return tracebacks.pop(index)
    return tracebacks.pop(0) if tracebacks else None


def _heading_of(test: str) -> str:
    path, _, inner = test.partition("::")
    name, bracket, parameters = inner.partition("[")
    return name.replace("::", ".") + bracket + parameters if inner else path


def _node_id(traceback: _Traceback) -> str:
    if traceback.file in ("", traceback.name):
        return traceback.name
    name, bracket, parameters = traceback.name.partition("[")
    return f"{traceback.file}::{name.replace('.', '::')}{bracket}{parameters}"
