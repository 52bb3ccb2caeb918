"""The proof that every pull request carries. It trusts nothing from the rounds before it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial

from selfdebug.bot.evidence.roles import looks_like_test
from selfdebug.bot.records.run import Proof
from selfdebug.bot.repair import rejection
from selfdebug.bot.repair.affected import affected_tests
from selfdebug.bot.repair.breaks import apparent_breaks, blame, confirm_breaks
from selfdebug.bot.repair.caveats import caveats_of
from selfdebug.bot.repair.executor import not_green
from selfdebug.bot.repair.guards.doctests import changes_examples
from selfdebug.bot.repair.guards.edit import edits_of
from selfdebug.bot.repair.guards.tidying import mends_a_check
from selfdebug.bot.repair.importers import importers_of
from selfdebug.bot.repair.minimise import Minimal, minimise
from selfdebug.bot.repair.rebuilds import RebuildFailed
from selfdebug.bot.repair.rejection import Rejection
from selfdebug.bot.repair.rig import WORTH_A_SANDBOX, Rig, Run
from selfdebug.bot.repair.survey import RUNS, Group, Survey
from selfdebug.bot.repair.waves import run_in_waves, waves_of
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.languages.choice import is_python
from selfdebug.sandbox.results import SuiteRun
from selfdebug.sandbox.seeds import XDIST, Seeds
from selfdebug.sandbox.suite import joined

HUNK_TESTS = 30
"""Beside the red ones, when a hunk is undone. The proof then checks what is left on all tests."""
_COMMAND_SHARE = 0.8

_COVERAGE = re.compile(r"--cov\b|\bcoverage\b")


@dataclass(frozen=True, kw_only=True)
class Proven:
    changes: Changes
    """All that is delivered, an issue's test included."""
    proof: Proof
    caveats: tuple[str, ...] = ()


@dataclass
class _Breaks:
    """What became of one patch's apparent breaks."""

    rig: Rig
    changes: Changes
    survey: Survey
    judged: set[str] = field(default_factory=set)
    anyway: set[str] = field(default_factory=set)
    broken: frozenset[str] = frozenset()

    def judge(self, suspects: frozenset[str], among: SuiteRun | None) -> bool:
        suspects = suspects.difference(self.judged, self.survey.flaky)
        if not self.broken:
            verdict = blame(self.rig, self.changes, suspects, among)
            self.judged |= suspects
            self.anyway |= verdict.anyway
            self.broken = verdict.broken
        return bool(self.broken)


class Prover:
    def __init__(self, bench: SandboxBench) -> None:
        self.rig, self.survey, self.case = bench.survey.holding(bench.rig), bench.survey, bench.case
        self.patches, self.say, self._objection = bench.patches, bench.say, bench.objection
        command_seconds = _COMMAND_SHARE * self.rig.environment.limits.command_seconds
        self._seconds = min(bench.config.budget.proof_seconds, command_seconds)
        self._vetoes: dict[str, None] = {}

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
            try:
                if not_green(self.rig.run(smaller, selection, test_seconds=patience), gained()):
                    return False
            except RebuildFailed:
                return False
            likely = [test for test in self._likely(changes) if test in self.survey.baseline.passed]
            watched = likely[: len(self._vetoes) + HUNK_TESTS]
            if not watched:
                return True
            run = self.rig.run(smaller, watched)
            suspects = apparent_breaks(self.survey.baseline, run, watched)
            return not confirm_breaks(self.rig, smaller, suspects - set(self.survey.flaky), run)

        return minimise(changes, self.case.tree, explanation, holds, may_drop=may_drop)

    def prove(self, minimal: Minimal, fixed: Group) -> Proven | Rejection:
        result = self._prove(minimal, fixed)
        if isinstance(result, Proven):
            return result
        fresh = result.tests.intersection(self.survey.baseline.passed).difference(self._vetoes)
        self._vetoes |= dict.fromkeys(sorted(fresh))
        if not minimal.dropped:
            return result
        # A hunk that was dropped may be just what these tests need.
        if fresh and not fresh <= self.rig.run(minimal.whole, fresh).passed:
            return result
        again = self.shrink(minimal.whole, fixed, minimal.explanation) if fresh else minimal
        if again.changes == minimal.changes or self._objection(again.changes):
            again = self.shrink(minimal.whole, fixed, minimal.explanation, may_drop=False)
        return self.prove(again, fixed)

    def _prove(self, minimal: Minimal, fixed: Group) -> Proven | Rejection:
        changes, baseline = minimal.changes, self.survey.baseline
        in_waves = is_python(self.rig.environment.recipe) and (
            self.survey.is_long or baseline.seconds > self._seconds / 2
        )
        extent = f"the suite for up to {self._seconds:g} s" if in_waves else "the whole suite"
        self.say(f"Proving it in a fresh sandbox: {extent}, and {RUNS} green runs")
        with self.rig.fresh() as rig:
            breaks = _Breaks(rig, changes, self.survey)
            due = list(self._repeats(changes, fixed))
            repeats: Iterable[SuiteRun] = (run(rig) for run in due)
            at_once = partial(self._at_once, changes)
            if in_waves:
                suite = self._in_waves(breaks)
            elif (
                baseline.seconds > WORTH_A_SANDBOX
                and rig.spares
                and not rig.rebuilds.affects(changes)
            ):
                suite, *repeats = rig.side_by_side([at_once, *due])
            else:
                suite = at_once(rig)
            if breaks.broken:
                return rejection.regressed(suite, breaks.broken)
            if suite.unrun and not_green(suite, fixed):
                suite = joined(suite, rig.run(changes, self.survey.selection(fixed)))
            if red := not_green(suite, fixed):
                return rejection.still_failing(suite, red)
            if breaks.judge(apparent_breaks(baseline, suite), self._company(suite)):
                return rejection.regressed(suite, breaks.broken)
            # No part of a suite meets a threshold of coverage.
            may_fall_short = (in_waves or self.survey.from_ci) and _COVERAGE.search(
                rig.test_command
            )
            if worse := _ends_worse(baseline, suite, other_steps=not may_fall_short):
                return worse
            for run in repeats:
                if red := not_green(run, fixed):
                    return rejection.still_failing(run, red)
        return self._proven(minimal, fixed, suite, breaks)

    def _at_once(self, changes: Changes, rig: Rig) -> SuiteRun:
        return rig.run(changes, run_seconds=self._seconds if self.survey.from_ci else None)

    def _in_waves(self, breaks: _Breaks) -> SuiteRun:
        baseline = self.survey.baseline

        def is_broken(part: SuiteRun) -> bool:
            return breaks.judge(part.failed - baseline.failed, self._company(part))

        waves = waves_of(
            self._likely(breaks.changes), {*self._vetoes, *self.case.coverage}, baseline
        )
        return run_in_waves(breaks.rig, breaks.changes, waves, self._seconds, is_broken)

    def _company(self, run: SuiteRun) -> SuiteRun | None:
        """None where a rerun of the whole suite is affordable, and would have the same order."""
        is_shuffled = bool(self.survey.baseline.reorderers - {XDIST})
        is_dear = self.survey.from_ci or self.survey.baseline.seconds > self._seconds / 2
        return run if is_dear or is_shuffled else None

    def _likely(self, changes: Changes) -> list[str]:
        """The tests that a patch may well break, the likeliest first."""
        results = self.survey.baseline.results
        affected = affected_tests(changes, self.case, self.survey)
        if affected is None:
            reach = self.case.coverage.items()
            affected = [test for test, lines in reach if not changes.keys().isdisjoint(lines)]
        # A test that was never traced is likelier than the rest only if it imports the change.
        near = importers_of([path for path in changes if path.endswith(".py")], self.case.tree)
        seen = (t for t in affected if t in self.case.coverage or results[t].path in near)
        likely = dict.fromkeys([*self._vetoes, *seen])
        return [test for test in likely if test in results and not results[test].check]

    def _repeats(self, changes: Changes, fixed: Group) -> Iterator[Run]:
        selection = self.survey.selection(fixed)
        # The suite's own order may not be the one in which they failed.
        is_ordered = any(test.id in self.survey.needs for test in fixed)

        def reseeded(seeds: Seeds, rig: Rig) -> SuiteRun:
            run = rig.run(changes, selection, seeds=seeds)
            command = replace(rig, seeds=seeds).test_command
            return replace(run, problem=run.problem or f"That is with other seeds: {command}")

        for _ in range(RUNS - 2 + is_ordered):
            yield lambda rig: rig.run(changes, selection)
        # One run takes nothing from the baseline, not even bytecode.
        yield lambda rig: rig.from_source().run(changes, selection)
        yield from (partial(reseeded, seeds) for seeds in self.survey.other_seeds)

    def _proven(self, minimal: Minimal, fixed: Group, suite: SuiteRun, breaks: _Breaks) -> Proven:
        changes, survey = {**self.rig.base, **minimal.changes}, self.survey
        flaky = (breaks.judged - breaks.anyway).union(survey.flaky)
        edits = edits_of(minimal.changes, self.case.tree)
        tests = [e for e in edits if e.path in self.case.test_files or looks_like_test(e.path)]
        tests += [e for e in edits if e not in tests and changes_examples(e)]
        tidied = {edit.path for edit in tests if mends_a_check(edit, self.case)}
        green = (group for group in survey.groups if not not_green(suite, group))
        checks = {test.id for test in suite.results.values() if test.check}
        unseen = survey.unvouched - suite.passed
        proof = Proof(
            tests=tuple(test.id for test in fixed),
            also_fixed=tuple(test.id for group in green for test in group if test not in fixed),
            red_runs=RUNS,
            green_runs=RUNS,
            suite_ran=len((suite.passed | suite.failed) - checks),
            suite_total=len(suite.results) - len(checks),
            suite_unrun=len(suite.unrun),
            baseline_from_ci=survey.from_ci,
            checks=tuple(sorted(checks & suite.passed)),
            passed_before=len(survey.baseline.passed - checks - unseen - breaks.anyway),
            already_failing=tuple(
                sorted((suite.failed | survey.baseline.failed.intersection(suite.unrun)) - flaky)
            ),
            flaky=tuple(sorted(flaky)),
            files=tuple(sorted(changes)),
            added_tests=tuple(sorted(self.rig.base)),
            edited_tests=tuple(sorted({edit.path for edit in tests} - tidied)),
            tidied_tests=tuple(sorted(tidied)),
            hunks_needed=minimal.needed,
            hunks_dropped=minimal.dropped,
            hunks_unneeded=minimal.unneeded,
            tree=self.patches.tree_hash(changes),
        )
        caveats = caveats_of(proof, fixed, suite, self.rig.rebuilds.leaves_out(changes))
        return Proven(changes=changes, proof=proof, caveats=tuple(caveats))


def _ends_worse(before: SuiteRun, after: SuiteRun, *, other_steps: bool) -> Rejection | None:
    # Only a test that crashed the runner before may still do so.
    if not after.complete and (before.complete or after.out_of_time or not after.failed):
        return rejection.ends_badly(after, "the test run no longer reaches its end")
    if other_steps and after.other_step_failed and before.complete and not before.other_step_failed:
        return rejection.ends_badly(after, "another step of the test command now fails")
    return None
