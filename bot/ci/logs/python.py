"""The output of pytest, unittest and doctest."""

import re
from collections import defaultdict
from dataclasses import dataclass

from selfdebug.bot.ci.logs.findings import (
    MAX_DETAILED,
    MAX_FAILURES,
    MAX_MESSAGE,
    MAX_NAME,
    one_line,
)
from selfdebug.bot.ci.logs.parser import (
    BlockParser,
    Excerpt,
    Parser,
    StepTally,
    first_line,
    in_repository,
    is_test_file,
    python_error,
)
from selfdebug.bot.records.task import Failure

# One pytest run: joins the ids in its summary to the tracebacks under its headings.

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


class _Session:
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


# Follows pytest's output from section to section.

_MAX_NESTING = 5
_MAX_DUMP_LINES = 400
_START = "test session starts"
_SUMMARY = "short test summary info"
_TRACEBACK_SECTIONS = ("FAILURES", "ERRORS")

_SECTION = re.compile(r"={3,}+ (.+) ={3,}+\s*$")
_PYTEST_TOTALS = (
    r"(?:=++ )?(?:\d+ (?:x?failed|x?passed|skipped|deselected|errors?|warnings?)"
    r"(?:, \d+ [a-z -]+)*|no tests ran) in [\d.]+ ?s"
)
_END = re.compile(_PYTEST_TOTALS)
# Old versions leave no room for underscores around a long name.
_PYTEST_HEADING = re.compile(r"_++ (?![_ ]*+$)(.+) _++\s*$| (?=.{77})([\w.]++(?:\[.*\])?)(?: _?)?$")
_LONE_HEADING = re.compile(
    r"_{3,}+ (?:ERROR (?:at|collecting) .+|[\w.]*test\w*+(?:\[.*\])?) _{3,}$"
)
_VERDICT = re.compile(
    r"(?:\[gw\d+\] (?:\[ *\d+[%/]\d*\] )?)?(FAILED|FAIL|ERROR|RERUN|SUBFAIL(?:ED)?)"
    r"(?:(?<=SUBFAILED)[\[(].*?[\])](?= \S+::))? (\S.*)"
)
_PROGRESS = re.compile(
    r"([^\s:]++::\S.*?)(?: <- \S+)? (FAILED|ERROR|RERUN|SUBFAIL(?:ED)?)(?:$|[ \[(])"
)
_NODE = re.compile(r"[^\s:]+\.\w+::\S")
_BANNER = re.compile(r"platform \S+ -- Python (\d\.\d+)|rootdir: ([^,]+)|run-last-failure: rerun")
_DEATH = re.compile(r"(?:Fatal Python error|Windows fatal exception): .*|\+{3} Timeout \+{3}")
_FRAME = re.compile(r'\s*+File "(.+)", line \d+,? in (test\w*)')


class PytestParser(Parser):
    runner = "pytest"
    starts = re.compile(
        rf"={{3,}}+ |{_PYTEST_TOTALS}|_{{3,}}+ \S|\[gw\d|(?:SUB)?FAILED|ERROR |RERUN |[^\s:]++::"
        r"|[.sEFxX]*(?:Fatal Python error|Windows fatal exception|\++ Timeout \+)"
    )

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        # A test may itself run pytest. That run's failures are only the test's output.
        self._sessions = [_Session()]
        self._last_inner: _Session | None = None
        self._reported: list[str] = []
        self._dump: list[str] = []
        self._running = ""

    @property
    def busy(self) -> bool:
        return bool(self._sessions[0].section or 0 < len(self._dump) < _MAX_DUMP_LINES)

    @property
    def in_tracebacks(self) -> bool:
        """What looks like another runner's output is then part of a test's own."""
        return self._sessions[0].section in (*_TRACEBACK_SECTIONS, "PASSES")

    def feed(self, line: str) -> None:
        session = self._sessions[-1]
        if session.section in ("", _START) and _LONE_HEADING.match(line):
            # --instafail prints no section title, and a pasted excerpt may start below it.
            session.section = "FAILURES"
        if _END.match(line):
            self._end_session(ran_tests="no tests ran" not in line)
        elif section := _SECTION.match(line):
            self._enter(section[1])
        elif session.section in _TRACEBACK_SECTIONS:
            if (heading := _PYTEST_HEADING.match(line)) and _names_a_test(heading[1] or heading[2]):
                session.begin_traceback(heading[1] or heading[2])
            elif line.startswith(("!!!!!", "----- coverage", "- generated xml")):
                session.end_traceback()
            else:
                session.add(line)
        elif session.section != "PASSES":
            self._read_verdict(session, line)
            self._read_progress(session, line)

    def close(self) -> None:
        """The run never printed its totals: it was silent, cut short or killed."""
        self._name_dead_test()
        # An inner run that died leaves the outer run's end looking like its own.
        for session in filter(None, (*self._sessions, self._last_inner)):
            self._report(session)
        self._reset()

    def _reset(self) -> None:
        self._sessions, self._last_inner, self._dump, self._running = [_Session()], None, [], ""

    def _enter(self, section: str) -> None:
        session = self._sessions[-1]
        quoted = session.in_captured_output or session.section == "PASSES"
        if quoted and section in (_START, session.section) and len(self._sessions) < _MAX_NESTING:
            self._sessions.append(_Session())
        elif section == _START:
            self.close()
        elif session.in_captured_output and not _is_known_section(section):
            return
        session = self._sessions[-1]
        session.end_traceback()
        session.section = section if section == _START or _is_known_section(section) else "other"
        if session.section == "other" and not (session.python or session.named):
            # Other tools rule their output in the same way.
            session.section = ""

    def _end_session(self, *, ran_tests: bool) -> None:
        if len(self._sessions) > 1:
            self._last_inner = self._sessions.pop()
            return
        session = self._sessions[0]
        if ran_tests and (session.reruns_failures or self.tally.reruns_failures):
            for test in self._reported:
                self.tally.passed_later(test)
        self._reported = []
        self._report(session)
        if ran_tests:
            self.tally.run_ended(self.runner)
        self._reset()

    def _report(self, session: _Session) -> None:
        if session.python and not self.tally.in_step:
            self.tally.python, self.tally.root = session.python, session.root
        if self.tally.full:
            return
        if failures := session.failures():
            self._reported = [failure.test for failure in failures]
        for failure in failures:
            self.tally.record(self.runner, failure.test, failure.message, failure.details)

    def _read_verdict(self, session: _Session, line: str) -> None:
        if found := _VERDICT.match(line):
            verdict, (test, message) = found[1], _split_message(found[2].rstrip())
            is_path = session.section == _SUMMARY and (" " not in test or ".py" in test)
            if not (is_path or _NODE.match(test)):
                return
        elif "::" in line and (found := _PROGRESS.match(line)) and _NODE.match(line):
            verdict, test, message = found[2], found[1], ""
        else:
            return
        if verdict == "RERUN":
            self.tally.retried(test)
        else:
            session.name(test, message)

    def _read_progress(self, session: _Session, line: str) -> None:
        if banner := _BANNER.match(line):
            session.python = banner[1] or session.python
            session.root = banner[2] or session.root
            session.reruns_failures |= banner.lastindex is None
        elif self._dump:
            if len(self._dump) < _MAX_DUMP_LINES:
                self._dump.append(line)
        else:
            death = ("fatal" in line or "Fatal" in line or "+++" in line) and _DEATH.search(line)
            if "::" in line and _NODE.match(line):
                self._running = line[: death.start() if death else None].rstrip("+ ")
            if death:
                self._dump = [death[0]]

    def _name_dead_test(self) -> None:
        """Finds the test in the stack that faulthandler or pytest-timeout dumped."""
        root = self._sessions[0].root
        frames = [(in_repository(f[1], root), f[2]) for f in map(_FRAME.match, self._dump) if f]
        frames = [frame for frame in frames if is_test_file(frame[0])] or frames
        if frames:
            file, function = frames[0]
            running = re.match(rf".*::{function}(?:\[.*\])?(?= |$)", self._running)
            test = running[0] if running else f"{file}::{function}"
            details = Excerpt(self._dump).text()
            self.tally.record(self.runner, test, self._dump[0].strip("+ "), details)


def _is_known_section(title: str) -> bool:
    known = (*_TRACEBACK_SECTIONS, "PASSES", "XFAILURES", "XPASSES", "tests coverage")
    return title in known or title.startswith("slowest ") or " summary" in title


def _names_a_test(heading: str) -> bool:
    return heading != "summary" and not heading.startswith("coverage: ")


def _split_message(text: str) -> tuple[str, str]:
    """Splits `id - message`, where the id's parameters may hold the same dash."""
    test, _, message = text.partition(" - ")
    if "[" not in test:
        return test, message
    for end in re.finditer(r"\](?: - |$)", text):
        test = text[: end.start() + 1]
        if test.count("[") <= test.count("]"):
            return test, text[end.end() :]
    test, dash, message = text.partition("] - ")
    return test + dash[:1], message


# The output of unittest (Django's and nose's too) and of doctest.

_RULE = "=" * 70
_UNITTEST_HEADING = re.compile(r"(FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[\d.]+s\])?: (\S.*)")
_NAME_AND_PLACE = re.compile(r"(\S+) \(([\w.]*)\)(?:$| [\[(])")
_UNITTEST_TOTALS = re.compile(r"Ran \d+ tests? in [\d.]+s")
_EXAMPLE = re.compile(r'File ".+", line (?:\d+|\?), in (\S+)$')


class UnittestParser(BlockParser):
    runner = "unittest"
    starts = re.compile(rf"{_RULE}$|{_UNITTEST_HEADING.pattern}|{_UNITTEST_TOTALS.pattern}")

    def feed(self, line: str) -> None:
        heading = _UNITTEST_HEADING.match(line)
        named = heading and _NAME_AND_PLACE.match(heading[2])
        # Any tool may print "ERROR: thing (detail)", so without the rule it must look like a test.
        if heading and (self.awaits_test or (named and "." in line and "test" in named[1].lower())):
            self.begin(_dotted_id(named[1], named[2]) if named else heading[2])
            if heading[1] == "UNEXPECTED SUCCESS":
                self.add("passed, though it is marked as an expected failure")
        elif _UNITTEST_TOTALS.match(line):
            self.end()
            self.tally.run_ended(self.runner)
        elif line in (_RULE, "Stdout:", "Stderr:"):
            self.end()
        else:
            self.add(line)
        self.awaits_test = line == _RULE

    def message(self, details: str) -> str:
        return doctest_mismatch(details) or python_error(details) or first_line(details)


def _dotted_id(name: str, place: str) -> str:
    if not place or "._FailedTest" in place or place.endswith(".ModuleImportFailure"):
        return name
    # From Python 3.11 on, the place ends with the name.
    return place if place.endswith(f".{name}") else f"{place}.{name}"


class DjangoParallelParser(Parser):
    """With --parallel, a failure that cannot be pickled ends the run with no usual report.

    The worker names the test and its error. The parent prints one worker's traceback.
    """

    runner = "unittest"
    starts = re.compile(
        r"(?:([\w.]++) \(([\w.]++)\)(?: [\[(].*)?|Subtest) failed:$"
        r"|multiprocessing\.pool\.RemoteTraceback:$"
    )

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        self._failed: dict[str, str] = {}
        self._test = self._error = self._traceback = ""
        self._in_notice = False
        self._remote: Excerpt | None = None

    @property
    def busy(self) -> bool:
        return self._in_notice or self._remote is not None

    def feed(self, line: str) -> None:
        if start := self.starts.match(line):
            self._in_notice = line.endswith("failed:")
            self._remote = None if self._in_notice else Excerpt()
            self._test = _dotted_id(start[1], start[2]) if start[1] else ""
            self._error = ""
        elif self._remote is None:
            self._read_notice(line)
        elif line.startswith(("During handling", "The above exception")):
            self._traceback, self._remote = self._remote.text(), None
        elif line != '"""':
            self._remote.add(line)

    def _read_notice(self, line: str) -> None:
        if not self._test and (named := _NAME_AND_PLACE.match(line.removeprefix("    test: "))):
            self._test = _dotted_id(named[1], named[2])
        elif line.startswith(" "):
            self._error = f"{self._error} {line.strip()}".lstrip()[:MAX_MESSAGE]
        elif line:
            self._in_notice = False
            is_django = line.startswith("Unfortunately, ")
            if is_django and self._test and len(self._failed) < MAX_FAILURES:
                self._failed.setdefault(self._test, self._error)

    def close(self) -> None:
        for test, error in self._failed.items():
            is_own = f", in {test.rpartition('.')[2]}\n" in self._traceback
            details = self._traceback if is_own else error
            self.tally.record(self.runner, test, python_error(details) or error, details)
        self._failed, self._traceback, self._in_notice, self._remote = {}, "", False, None


class DoctestParser(BlockParser):
    runner = "doctest"
    starts = re.compile(r"\*{70}$")

    def feed(self, line: str) -> None:
        if self.awaits_test and (example := _EXAMPLE.match(line)):
            self.begin(example[1])
        self.awaits_test = bool(self.starts.match(line))
        if self.awaits_test or line == "Trying:":
            self.end()
        self.add(line)

    def message(self, details: str) -> str:
        _, raised, traceback = details.partition("Exception raised:\n")
        error = python_error(re.sub(r"(?m)^    ", "", traceback)) if raised else ""
        return error or doctest_mismatch(details) or first_line(details)
