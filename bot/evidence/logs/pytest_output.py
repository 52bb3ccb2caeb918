"""Follows pytest's output from section to section."""

import re

from selfdebug.bot.evidence.logs.excerpt import Excerpt
from selfdebug.bot.evidence.logs.parser import Ledger, Parser
from selfdebug.bot.evidence.logs.paths import in_repository, is_test_file
from selfdebug.bot.evidence.logs.pytest_session import Session

_MAX_NESTING = 5
_MAX_DUMP_LINES = 400
_START = "test session starts"
_SUMMARY = "short test summary info"
_TRACEBACK_SECTIONS = ("FAILURES", "ERRORS")

_SECTION = re.compile(r"={3,}+ (.+) ={3,}+\s*$")
_TOTALS = (
    r"(?:=++ )?(?:\d+ (?:x?failed|x?passed|skipped|deselected|errors?|warnings?)"
    r"(?:, \d+ [a-z -]+)*|no tests ran) in [\d.]+ ?s"
)
_END = re.compile(_TOTALS)
# Old versions leave no room for underscores around a long name.
_HEADING = re.compile(r"_++ (?![_ ]*+$)(.+) _++\s*$| (?=.{77})([\w.]++(?:\[.*\])?)(?: _?)?$")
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
    wakes = re.compile(
        rf"={{3,}}+ |{_TOTALS}|_{{3,}}+ \S|\[gw\d|(?:SUB)?FAILED|ERROR |RERUN |[^\s:]++::"
        r"|[.sEFxX]*(?:Fatal Python error|Windows fatal exception|\++ Timeout \+)"
    )

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        # A test may itself run pytest. That run's failures are only the test's output.
        self._sessions = [Session()]
        self._last_inner: Session | None = None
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
            if (heading := _HEADING.match(line)) and _names_a_test(heading[1] or heading[2]):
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
        self._sessions, self._last_inner, self._dump, self._running = [Session()], None, [], ""

    def _enter(self, section: str) -> None:
        session = self._sessions[-1]
        quoted = session.in_captured_output or session.section == "PASSES"
        if quoted and section in (_START, session.section) and len(self._sessions) < _MAX_NESTING:
            self._sessions.append(Session())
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
        if ran_tests and (session.reruns_failures or self.ledger.reruns_failures):
            for test in self._reported:
                self.ledger.passed_later(test)
        self._reported = []
        self._report(session)
        if ran_tests:
            self.ledger.run_ended(self.runner)
        self._reset()

    def _report(self, session: Session) -> None:
        if session.python and not self.ledger.in_step:
            self.ledger.python, self.ledger.root = session.python, session.root
        if self.ledger.full:
            return
        if failures := session.failures():
            self._reported = [failure.test for failure in failures]
        for failure in failures:
            self.ledger.record(self.runner, failure.test, failure.message, failure.details)

    def _read_verdict(self, session: Session, line: str) -> None:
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
            self.ledger.retried(test)
        else:
            session.name(test, message)

    def _read_progress(self, session: Session, line: str) -> None:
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
            self.ledger.record(self.runner, test, self._dump[0].strip("+ "), details)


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
