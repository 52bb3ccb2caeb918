"""What a log or a report says, and the bounded tally that it is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from selfdebug.bot.records.task import Failure

MAX_FAILURES = 5000
MAX_DETAILED = 500
MAX_NAME = 1000
MAX_MESSAGE = 300


class Trouble(StrEnum):
    """What went wrong, other than a test that failed."""

    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    INFRASTRUCTURE = "infrastructure"
    PERMISSION = "permission"
    WORKFLOW = "workflow"
    GATE = "gate"
    """The job only reports that others failed."""
    AUDIT = "audit"
    COVERAGE = "coverage"
    INSTALL = "install"
    BUILD = "build"
    LINT = "lint"
    TYPES = "types"
    CRASH = "crash"
    STARTUP = "startup"
    UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True)
class Report:
    """Every string here comes from untrusted text."""

    failures: tuple[Failure, ...] = ()
    passed: tuple[str, ...] = ()
    """In the order that they ran. Only a JUnit report says."""
    passed_first: int = 0
    """How many of those ran before the first failure."""
    seconds: float | None = None
    """How long the tests took, if a Python runner's log says."""
    flaky: tuple[str, ...] = ()
    """Tests that failed, then passed on a rerun."""
    trouble: Trouble | None = None
    trouble_summary: str = ""
    """The part of `summary` that is about the trouble."""
    summary: str = ""
    details: str = ""
    """The output around the trouble."""
    advice: str = ""
    """What to change in the workflow, if that is where the trouble is."""
    runner: str = ""
    step: str = ""
    """The whole script of the failing step."""
    action: str = ""
    """What that step `uses`, if it has no script."""
    test_command: str = ""
    """That step's Python test command, fit to run in a checkout."""
    env: Mapping[str, str] = field(default_factory=dict)
    python: str = ""
    tested: str = ""
    """The commit that was checked out."""
    merge: tuple[str, str] | None = None
    """The head and the base, if that commit is a pull request's merge."""
    seeds: Mapping[str, str] = field(default_factory=dict)
    versions: tuple[str, ...] = ()
    """The packages that the job installed, each as `name==version`."""

    @property
    def is_any_text(self) -> bool:
        """Nothing in it looks like a log."""
        return self.trouble is Trouble.UNKNOWN and not (self.step or self.action or self.runner)


class Tally:
    """Failures and flaky tests, each once, in the order met."""

    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}
        self._retried: dict[str, None] = {}

    @property
    def full(self) -> bool:
        return len(self.failures) >= MAX_FAILURES

    @property
    def flaky(self) -> tuple[str, ...]:
        return tuple(test for test in self._retried if test not in self.failures)

    def fail(self, test: str, message: str, details: str = "") -> str:
        """Returns the name under which the test is listed."""
        test = one_line(test, MAX_NAME)
        known = self.failures.get(test)
        if (known.details or not details) if known else self.full:
            return test
        if len(self.failures) >= MAX_DETAILED:
            details = ""
        message = one_line(message) or "failed"
        self.failures[test] = Failure(test=test, message=message, details=details)
        return test

    def retried(self, test: str) -> None:
        """The test is flaky, unless it also ends as a failure."""
        if len(self._retried) < MAX_FAILURES:
            self._retried[one_line(test, MAX_NAME)] = None

    def passed_later(self, test: str) -> None:
        if self.failures.pop(one_line(test, MAX_NAME), None):
            self.retried(test)


def one_line(text: str, limit: int = MAX_MESSAGE) -> str:
    line = text.strip().partition("\n")[0].rstrip()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def summarize(failures: Sequence[Failure], flaky: Sequence[str], trouble: str = "") -> str:
    """One line on the outcome. `trouble` is a sentence on what else went wrong."""
    parts = []
    if failures:
        at_least = "At least " if len(failures) >= MAX_FAILURES else ""
        first = f"{one_line(failures[0].test, 200)}: {failures[0].message}"
        lead = ":" if len(failures) == 1 else ", first"
        parts.append(f"{at_least}{_tests(len(failures))} failed{lead} {first}")
    if trouble:
        # A crash is both the trouble and the test's message.
        parts.append(trouble.removesuffix(f": {failures[0].message}") if failures else trouble)
    if not parts:
        parts.append("No test failed")
    if flaky:
        parts.append(f"{_tests(len(flaky))} passed only on a rerun")
    return "; ".join(parts)


def _tests(count: int) -> str:
    return "1 test" if count == 1 else f"{count:,} tests"
