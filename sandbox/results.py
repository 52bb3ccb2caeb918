"""What a run of tests showed. Every text in it was written by repo code and is untrusted."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import PurePosixPath
from typing import TypedDict

MAX_TEXT = 20_000
MAX_FRAMES = 100
_COLOUR = re.compile(r"\x1b\[[0-?]{0,40}[ -/]{0,4}[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
MAX_ATTEMPTS = 8
"""A test that crashes its runner ends an attempt. The next one runs the tests that are left."""
_NO_PARAMETERS = "[NOTSET]"
"""How pytest ends the id of a test that it skips because its list of cases is empty."""


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    """Also an error in set-up, tear-down or collection, and a test that a limit stopped."""
    SKIPPED = "skipped"
    """Also an expected failure."""


@dataclass(frozen=True)
class Frame:
    path: str
    """Relative to the repo's root if `in_repo`, else absolute."""
    line: int
    function: str
    in_repo: bool
    values: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Its local variables at the failure, each with its shortened repr."""


@dataclass(frozen=True, kw_only=True)
class TestResult:
    id: str
    """The runner's own name for the test, or for the module that it could not collect."""
    status: Status
    seconds: float = 0
    path: str = ""
    """The file that defines the test, relative to the repo's root."""
    line: int = 0
    kind: str = ""
    """The exception's class name, or Timeout, OutOfMemory, TooManyProcesses, TooMuchOutput
    or Crash when the test took its process down."""
    message: str = ""
    details: str = ""
    """The runner's account of the failure, traceback included."""
    frames: tuple[Frame, ...] = ()
    """Outermost first. A SyntaxError's own position is the last."""
    output: str = ""
    """What a failed test printed."""
    collection: bool = False
    """This stands for a module, or a conftest.py, whose tests could not be collected."""
    doctest: bool = False
    untraced: bool = False
    """It ran more than its coverage shows, as in another process."""
    check: bool = False
    """This stands for a whole command that is judged by its exit code."""
    step: str = ""
    """The id of the job's step that gave this result."""


class InOrder(list[str]):
    """Ids of tests that are to run in this order, whatever the runner's own would be."""


Lines = Mapping[str, frozenset[int]]
"""Line numbers by path, relative to the repo's root."""


def merged_lines(*parts: Lines) -> Lines:
    merged: dict[str, frozenset[int]] = {}
    for part in parts:
        for path, numbers in part.items():
            merged[path] = merged.get(path, frozenset()) | numbers
    return merged


@dataclass(frozen=True, kw_only=True)
class SuiteRun:
    results: Mapping[str, TestResult]
    """By id, in the order run. A test that did not run has no entry."""
    exit_code: int
    output: str
    seconds: float
    complete: bool
    """The runner itself reported that it reached its end."""
    problem: str = ""
    """One sentence on why it did not, naming the limit and its config key if one was hit."""
    out_of_time: bool = False
    """The whole command's time ran out, so the tests after that point are unknown."""
    other_step_failed: bool = False
    """A part of the command that is no test runner failed, as may `lint` in `pytest && lint`."""
    coverage: Mapping[str, Lines] = field(default_factory=dict)
    """By test id; empty unless asked for."""
    shared_lines: Lines = field(default_factory=dict)
    """Traced lines that run once for many tests: on import, in a wide fixture, under a cache."""
    unrun: Mapping[str, TestResult] = field(default_factory=dict)
    """Tests that exist, but that the run's budget left out; in the order they would have run."""
    seeds: Mapping[str, str] = field(default_factory=dict)
    """What the runner's plugins drew at random, by plugin."""
    reorderers: frozenset[str] = frozenset()
    """The plugins in use that change the order of tests."""

    @cached_property
    def passed(self) -> frozenset[str]:
        return self._with(Status.PASSED)

    @cached_property
    def failed(self) -> frozenset[str]:
        return self._with(Status.FAILED)

    @property
    def failures(self) -> tuple[TestResult, ...]:
        return tuple(r for r in self.results.values() if r.status is Status.FAILED)

    @property
    def has_passed_tests(self) -> bool:
        """Steps and checks do not count."""
        return any(not self.results[name].check for name in self.passed)

    def _with(self, status: Status) -> frozenset[str]:
        return frozenset(r.id for r in self.results.values() if r.status is status)


class RunOptions(TypedDict, total=False):
    fail_fast: bool
    seeds: Mapping[str, str]
    test_seconds: float | None
    """In place of the limit for one test."""
    coverage: bool
    coverage_seconds: float
    """No test is traced after this long."""
    skip: Collection[str]
    is_shard: bool
    """A coverage threshold still holds: if a part of the suite meets it, so does the whole."""
    run_seconds: float | None
    """After this long, tests are only listed."""
    most_tests: int | None
    """A suite of this many tests or more is only listed."""
    hurry: bool
    """Once a test has failed, the rest are only listed if they would take long."""
    until_wanted: bool
    """The same, once `Environment.want_baseline` has been called."""


_SEVERITY = {Status.SKIPPED: 0, Status.PASSED: 1, Status.FAILED: 2}


def worse(earlier: TestResult | None, later: TestResult) -> TestResult:
    """Of two results for one id, a failure always stands."""
    return earlier if earlier and _SEVERITY[earlier.status] >= _SEVERITY[later.status] else later


def is_green(run: SuiteRun, red: TestResult) -> bool:
    """Whether a result that failed earlier really passes in `run`."""
    if not red.collection:
        return red.id in run.results and run.results[red.id].status is Status.PASSED
    held = tests_in(run, red)
    statuses = {result.status for result in held}
    emptied = any(result.id.endswith(_NO_PARAMETERS) for result in held)
    return Status.PASSED in statuses and Status.FAILED not in statuses and not emptied


def tests_in(run: SuiteRun, module: TestResult) -> list[TestResult]:
    """The results that now stand for a module that could not be collected."""
    return [result for result in run.results.values() if _holds(module, result)]


def _holds(module: TestResult, result: TestResult) -> bool:
    path = PurePosixPath(module.id)
    name = str(path.parent) if path.name == "conftest.py" else module.id
    if name == "." or result.id == module.id:
        return True
    if result.id.startswith((f"{name}::", f"{name}/", f"{name}.", f"{name}[")):
        return True
    # A unittest module may load tests that are named after another.
    return "::" not in name and bool(module.path) and result.path == module.path


def joined(first: SuiteRun, later: SuiteRun) -> SuiteRun:
    """Two parts of one run."""
    again = {name: worse(first.results.get(name), r) for name, r in later.results.items()}
    results = {**first.results, **again}
    return replace(
        first,
        results=results,
        unrun={n: test for n, test in {**first.unrun, **later.unrun}.items() if n not in results},
        complete=first.complete and later.complete,
        problem=first.problem or later.problem,
        other_step_failed=first.other_step_failed or later.other_step_failed,
        shared_lines=merged_lines(first.shared_lines, later.shared_lines),
        seeds={**later.seeds, **first.seeds},
        reorderers=first.reorderers or later.reorderers,
        exit_code=first.exit_code or later.exit_code,
        output=f"{first.output}\n{later.output}",
        seconds=first.seconds + later.seconds,
        out_of_time=later.out_of_time,
        coverage={**later.coverage, **first.coverage},
    )


def plain(text: str) -> str:
    """Text without colour codes, control characters or lone surrogates."""
    text = _CONTROL.sub("", _COLOUR.sub("", text))
    return text.encode(errors="backslashreplace").decode()


def with_escapes(text: str) -> str:
    """A control character in a compared string may be the very difference, so it is shown."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))
