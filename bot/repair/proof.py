"""The proof that every pull request carries. It trusts nothing from the rounds before it."""

from dataclasses import dataclass
from functools import cache

from selfdebug.bot.evidence.roles import looks_like_test
from selfdebug.bot.records.run import Proof
from selfdebug.bot.repair import rejection
from selfdebug.bot.repair.breaks import apparent_breaks, confirm_breaks
from selfdebug.bot.repair.caveats import caveats_of
from selfdebug.bot.repair.executor import not_green
from selfdebug.bot.repair.minimise import Minimal, minimise
from selfdebug.bot.repair.rejection import Rejection
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.survey import RUNS, Group
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import SuiteRun


@dataclass(frozen=True, kw_only=True)
class Proven:
    changes: Changes
    """All that is delivered, an issue's test included."""
    proof: Proof
    caveats: tuple[str, ...] = ()


class Prover:
    def __init__(self, bench: SandboxBench) -> None:
        self.rig, self.survey, self.case = bench.rig, bench.survey, bench.case
        self.patches, self.say = bench.patches, bench.say

    def shrink(
        self, changes: Changes, fixed: Group, explanation: str, *, may_drop: bool = True
    ) -> Minimal:
        patience = self.survey.hang_seconds(self.rig.environment.limits.test_seconds)

        @cache
        def gained() -> Group:
            """Every test that the whole patch turns green, aimed at or not."""
            if len(fixed) == len(self.survey.red):
                return fixed
            selection = self.survey.selection(self.survey.red)
            left = not_green(
                self.rig.run(changes, selection, test_seconds=patience), self.survey.red
            )
            return tuple(test for test in self.survey.red if test in fixed or test not in left)

        def holds(smaller: Changes) -> bool:
            self.say("Undoing one hunk, to see whether a test needs it")
            selection = self.survey.selection(gained())
            if not_green(self.rig.run(smaller, selection, test_seconds=patience), gained()):
                return False
            suspects = self._apparent_breaks(self.rig.run(smaller))
            return not confirm_breaks(self.rig, smaller, suspects)

        return minimise(changes, self.case.tree, explanation, holds, may_drop=may_drop)

    def prove(self, minimal: Minimal, fixed: Group) -> Proven | Rejection:
        changes = minimal.changes
        self.say(f"Proving it in a fresh sandbox: the whole suite, and {RUNS} green runs")
        with self.rig.fresh() as rig:
            suite = rig.run(changes)
            if red := not_green(suite, fixed):
                return rejection.still_failing(suite, red)
            suspects = self._apparent_breaks(suite)
            if broken := confirm_breaks(rig, changes, suspects):
                return rejection.regressed(suite, broken)
            if worse := _ends_worse(self.survey.baseline, suite):
                return worse
            if unsteady := self._repeat(rig, changes, fixed):
                return unsteady
        return self._proven(minimal, fixed, suite, suspects)

    def _repeat(self, rig: Rig, changes: Changes, fixed: Group) -> Rejection | None:
        for _ in range(RUNS - 1):
            run = rig.run(changes, self.survey.selection(fixed))
            if red := not_green(run, fixed):
                return rejection.still_failing(run, red)
        return None

    def _apparent_breaks(self, suite: SuiteRun) -> frozenset[str]:
        return apparent_breaks(self.survey.baseline, suite).difference(self.survey.flaky)

    def _proven(
        self, minimal: Minimal, fixed: Group, suite: SuiteRun, excused: frozenset[str]
    ) -> Proven:
        changes = {**self.rig.base, **minimal.changes}
        flaky = excused.union(self.survey.flaky)
        edited_tests = tuple(
            path
            for path in sorted(minimal.changes)
            if path in self.case.test_files or looks_like_test(path)
        )
        green = (group for group in self.survey.groups if not not_green(suite, group))
        proof = Proof(
            tests=tuple(test.id for test in fixed),
            also_fixed=tuple(test.id for group in green for test in group if test not in fixed),
            red_runs=RUNS,
            green_runs=RUNS,
            suite_ran=len(suite.passed | suite.failed),
            suite_total=len(suite.results),
            passed_before=len(self.survey.baseline.passed),
            already_failing=tuple(sorted(suite.failed - flaky)),
            flaky=tuple(sorted(flaky)),
            files=tuple(sorted(changes)),
            added_tests=tuple(sorted(self.rig.base)),
            edited_tests=edited_tests,
            hunks_needed=minimal.needed,
            hunks_dropped=minimal.dropped,
            hunks_unneeded=minimal.unneeded,
            tree=self.patches.tree_hash(changes),
        )
        return Proven(changes=changes, proof=proof, caveats=tuple(caveats_of(proof, fixed, suite)))


def _ends_worse(before: SuiteRun, after: SuiteRun) -> Rejection | None:
    # Only a test that crashed the runner before may still do so.
    if not after.complete and (before.complete or after.out_of_time or not after.failed):
        return rejection.ends_badly(after, "the test run no longer reaches its end")
    if after.other_step_failed and before.complete and not before.other_step_failed:
        return rejection.ends_badly(after, "another step of the test command now fails")
    return None
