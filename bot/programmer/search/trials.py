"""Tries candidates for one group of failures, with the cheapest tests first."""

from collections.abc import Collection, Sequence
from enum import IntEnum

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.programmer.contract import Workbench
from selfdebug.bot.programmer.search.candidates import Candidate
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import SuiteRun, TestResult
from selfdebug.sandbox.suite import is_green

_MOST_COVERING = 150
_MOST_NAMED = 500
"""Past this many tests, asking for the whole suite is quicker than naming each."""


class Reach(IntEnum):
    """How far a candidate got."""

    FAILED = 0
    PARTLY = 1
    """It mends the first test, but not the rest of the group."""
    BREAKS = 2
    """It mends the group, and breaks a test that passed."""
    REFUSED = 3
    PASSED = 4


class Trials:
    def __init__(self, case: Case, group: Sequence[TestResult]) -> None:
        self._case = case
        self._group = sorted(group, key=lambda test: (test.seconds, test.id))
        self._red = {test.id for failures in case.failures for test in failures}
        self._vetoes: set[str] = set()
        """Tests that one candidate broke, and that the next is likely to break too."""
        self._passed_before: dict[str, bool] = {}

    def screen(self, candidate: Candidate, changes: Changes, bench: Workbench) -> Reach:
        first, ids = self._group[0], [test.id for test in self._group]
        if not is_green(bench.run_tests(changes, [first.id], fail_fast=True), first):
            return Reach.FAILED
        if len(ids) > 1:
            run = bench.run_tests(changes, ids, fail_fast=True)
            if red := [t for t in self._group if t.id in run.failed or not is_green(run, t)]:
                # The test that tells candidates apart goes first from now on.
                telling = next((test for test in red if test.id in run.failed), red[0])
                self._group.sort(key=lambda test: test is not telling)
                return Reach.PARTLY
        nearby = [*sorted(self._vetoes), *self._covering(candidate)]
        if nearby and self._breaks(bench.run_tests(changes, nearby, fail_fast=True), bench):
            return Reach.BREAKS
        return Reach.REFUSED if bench.objection(changes) else Reach.PASSED

    def survives_suite(self, changes: Changes, bench: Workbench) -> bool:
        run = bench.run_tests(changes, None)
        return all(is_green(run, test) for test in self._group) and not self._breaks(run, bench)

    def _covering(self, candidate: Candidate) -> list[str]:
        """Passing tests that ran the edited line or, for code that runs on import, the file."""
        reached = {
            test: lines[candidate.path]
            for test, lines in self._case.coverage.items()
            if candidate.path in lines and test not in self._red and test not in self._vetoes
        }
        line = candidate.line
        covering = [test for test, lines in reached.items() if line in lines] or list(reached)
        return covering[:: len(covering) // _MOST_COVERING + 1]

    def _breaks(self, run: SuiteRun, bench: Workbench) -> bool:
        """Whether a test failed that passes on the red tree, where a case may not list all."""
        failed = run.failed - self._red
        unknown = failed - self._passed_before.keys()
        if unknown and self._vetoes.isdisjoint(failed):
            self._learn(unknown, bench)
        broken = {test for test in failed if self._passed_before.get(test)}
        self._vetoes.update(sorted(broken)[:3])
        return bool(broken)

    def _learn(self, tests: Collection[str], bench: Workbench) -> None:
        before = bench.run_tests({}, tests if len(tests) <= _MOST_NAMED else None)
        for test in tests:
            # A module that the candidate keeps from loading stands for the tests in it.
            held = any(passed.startswith((f"{test}::", f"{test}.")) for passed in before.passed)
            self._passed_before[test] = test in before.passed or held
