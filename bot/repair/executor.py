"""The quick checks of a candidate, cheapest first, stopping at the first bad news."""

from collections.abc import Sequence

from selfdebug.bot.repair import rejection
from selfdebug.bot.repair.breaks import apparent_breaks, confirm_breaks
from selfdebug.bot.repair.rejection import Rejection
from selfdebug.bot.repair.survey import Group
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import SuiteRun, TestResult
from selfdebug.sandbox.suite import is_green

AFFECTED_SHARE = 0.2
"""The proof runs the whole suite anyway, so this early look gets only a share of its time."""


def not_green(run: SuiteRun, tests: Sequence[TestResult]) -> Group:
    return tuple(test for test in tests if not is_green(run, test))


class Executor:
    def __init__(self, bench: SandboxBench) -> None:
        self._rig, self._survey, self._case = bench.rig, bench.survey, bench.case
        self._vetoes: set[str] = set()

    def check(self, changes: Changes) -> Group | Rejection:
        """The red tests of every group that the patch turns wholly green, or why there is none."""
        groups = self._case.failures
        run = self._rig.run(changes, self._survey.selection(t for group in groups for t in group))
        left = [not_green(run, group) for group in groups]
        fixed = tuple(t for group, red in zip(groups, left, strict=True) if not red for t in group)
        if not fixed:
            begun = (red for group, red in zip(groups, left, strict=True) if len(red) < len(group))
            return rejection.still_failing(run, next(begun, left[0]))
        return self._check_affected(changes) or fixed

    def check_all(self, candidates: Sequence[Changes]) -> list[Group | Rejection]:
        """The same for several patches."""
        return [self.check(changes) for changes in candidates]

    def remember(self, verdict: Rejection) -> None:
        """Tests that turned one candidate down are likely to turn down the next."""
        self._vetoes |= verdict.tests & self._survey.baseline.passed

    def _check_affected(self, changes: Changes) -> Rejection | None:
        affected = self._affected(changes)
        if not affected:
            return None
        run = self._rig.run(changes, affected)
        suspects = apparent_breaks(self._survey.baseline, run, affected)
        broken = confirm_breaks(self._rig, changes, suspects)
        return rejection.regressed(run, broken) if broken else None

    def _affected(self, changes: Changes) -> list[str]:
        baseline = self._survey.baseline
        reached = [
            baseline.results[test]
            for test in baseline.passed - self._vetoes
            if not changes.keys().isdisjoint(self._case.coverage.get(test, ()))
        ]
        chosen = sorted(self._vetoes)
        seconds_left = AFFECTED_SHARE * baseline.seconds
        for test in sorted(reached, key=lambda test: (test.seconds, test.id)):
            seconds_left -= test.seconds
            if seconds_left < 0:
                break
            chosen.append(test.id)
        return chosen
