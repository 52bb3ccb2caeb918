"""A workbench that runs a one-module repo's tests in this process, as search needs hundreds."""

import sys
import tempfile
import traceback
from dataclasses import replace
from textwrap import dedent
from unittest import mock

from selfdebug.bot.diagnosis.causes import group_by_cause
from selfdebug.bot.diagnosis.suspects import rank_suspects
from selfdebug.bot.programmers.search.programmer import SearchProgrammer
from selfdebug.bot.proof.side_by_side import compare
from selfdebug.bot.recorder import Allowance
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.results import Frame, Status, SuiteRun, TestResult
from selfdebug.sandbox.runner.warm import Trial, Way
from tests.support.bugs import TESTS, case_of

PATH = "shop.py"
MOST_STEPS = 3000


class Timeout(BaseException):
    pass


class QuickBench:
    """Each check is one test: `call == value`. The clock moves a second with each run."""

    def __init__(self, source, *checks):
        self.source = source if isinstance(source, bytes) else dedent(source).lstrip("\n").encode()
        self.checks = {f"{TESTS}::test_{n}": check for n, check in enumerate(checks)}
        self.runs = []
        self.said = []
        self.refuses = lambda data: False

    def clock(self):
        return len(self.runs)

    def case(self):
        run = self._run(self.source, None, fail_fast=False)
        tests = "".join(
            f"def test_{n}():\n    assert {c}\n" for n, c in enumerate(self.checks.values())
        )
        groups = group_by_cause(run.failures, run.coverage, frozenset([TESTS]))
        case = case_of({PATH: self.source, TESTS: tests}, *groups, coverage=run.coverage)
        return replace(case, suspects=rank_suspects(case))

    def run_tests(self, changes, tests, *, fail_fast=False):
        source = changes[PATH].data if changes else self.source
        self.runs.append((source, tests))
        return self._run(source, tests, fail_fast)

    def trial(self, changes, tests, *, fail_fast=False, brief=False):
        return Trial(changes, self.run_tests(changes, tests, fail_fast=fail_fast), Way.FRESH)

    def first_failures(self, candidates, tests, *, test_seconds=None):
        for changes in candidates:
            yield self.trial(changes, tests, fail_fast=True)

    def compare(self, changes, passing, failing):
        def observe(instrumented, tests):
            with tempfile.NamedTemporaryFile() as log:
                self._run(instrumented(log.name)[PATH].data, tests, False)
                return log.read()

        return compare(changes, SourceTree.of({PATH: self.source}), passing, failing, observe)

    def objection(self, changes):
        return "refused" if self.refuses(changes[PATH].data) else ""

    def allowance(self):
        return Allowance(tokens=1, seconds=1000)

    def say(self, message):
        self.said.append(message)

    def _run(self, source, tests, fail_fast):
        results, coverage, names = {}, {}, {}
        for test in self.checks if tests is None else tests:
            lines = set()
            # An audit hook could never be taken out of this process again.
            with mock.patch.object(sys, "addaudithook", id):
                results[test] = self._result(test, source, names, lines)
            coverage[test] = {PATH: frozenset(lines)}
            if fail_fast and results[test].status is Status.FAILED:
                break
        return SuiteRun(
            results=results, exit_code=0, output="", seconds=0, complete=True, coverage=coverage
        )

    def _result(self, test, source, names, lines):
        steps = iter(range(MOST_STEPS))

        def trace(frame, event, _):
            if frame.f_code.co_filename != PATH:
                return None
            if next(steps, None) is None:
                raise Timeout
            if event == "line":
                lines.add(frame.f_lineno)
            return trace

        outer = sys.gettrace()
        call, expected = self.checks[test].rsplit(" == ", 1)
        try:
            if "__loaded__" not in names:
                exec(compile(source, PATH, "exec"), names)
                names["__loaded__"] = True
            sys.settrace(trace)
            got = eval(call, names)
            if got != eval(expected):
                raise AssertionError(f"assert {got!r} == {expected}")
        except BaseException as error:
            sys.settrace(outer)
            return _failed(test, error)
        sys.settrace(outer)
        return TestResult(id=test, status=Status.PASSED, path=TESTS)


def _values(frame):
    return tuple((name, repr(value)) for name, value in frame.f_locals.items() if "__" not in name)


def _failed(test, error):
    frames = [
        Frame(PATH, line, frame.f_code.co_name, True, _values(frame))
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == PATH
    ]
    if isinstance(error, SyntaxError):
        frames.append(Frame(PATH, error.lineno, "<module>", True))
    return TestResult(
        id=test,
        status=Status.FAILED,
        path=TESTS,
        kind=type(error).__name__,
        message=str(error),
        frames=tuple(frames),
    )


def propose(bench, seconds=200, history=(), case=None):
    programmer = SearchProgrammer(seconds, bench.clock)
    return programmer.propose(case or bench.case(), history, bench, fresh_start=False)


def text_of(patch):
    return patch.changes[PATH].data.decode()
