"""The proof that every pull request carries. It trusts nothing from the rounds before it."""

import math
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

from selfdebug.bot.background import background
from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.diagnosis.causes import Group
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.diagnosis.reruns import RUNS
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.diagnosis.same_red import is_coverage_gate
from selfdebug.bot.patch import Author, Comparison, Patch, uncovered_hunks
from selfdebug.bot.proof import rejection, side_by_side
from selfdebug.bot.proof.affected import affected_tests, importers_of
from selfdebug.bot.proof.breaks import apparent_breaks, blame, confirm_breaks, not_green
from selfdebug.bot.proof.guards.additions import added_tests, without_added_tests
from selfdebug.bot.proof.guards.checks import only_tidies
from selfdebug.bot.proof.guards.edit import edits_of
from selfdebug.bot.proof.guards.protected import changes_examples
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.proof.suite import (
    beside_checks,
    can_shard,
    likeliest_first,
    plan_shards,
    run_in_batches,
    run_in_shards,
    separable_checks,
)
from selfdebug.bot.records.run import Proof
from selfdebug.bot.records.task import Task
from selfdebug.bot.sanitize import counted
from selfdebug.sandbox.contract import Changes, SandboxError
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.results import Status, SuiteRun, joined, tests_in
from selfdebug.sandbox.runner.runner import Run, TestRunner
from selfdebug.sandbox.seeds import XDIST, Seeds

HUNK_TESTS = 30
"""Beside the red ones, when a hunk is undone."""
_RERUN_SECONDS = 300
"""A slower suite is not run again just to tell a break from a flaky test."""
_HUNK_SECONDS = 120
"""After this long, the hunks that are left are not undone."""

_THRESHOLD = re.compile(r"fail[-_]under")
_COVERAGE_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", ".coveragerc")


@dataclass(frozen=True, kw_only=True)
class Proven:
    changes: Changes
    """All that is delivered, an issue's test included."""
    proof: Proof
    caveats: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    next_red: Group = ()
    """What the job goes on to fail at, in a later step."""
    comparison: Comparison = field(default_factory=Comparison)

    @property
    def unfinished(self) -> str:
        """That, as feedback."""
        return rejection.unfinished(self.next_red) if self.next_red else ""


@dataclass
class _Breaks:
    """What became of one patch's apparent breaks."""

    runner: TestRunner
    changes: Changes
    baseline: Baseline
    judged: set[str] = field(default_factory=set)
    anyway: set[str] = field(default_factory=set)
    broken: frozenset[str] = frozenset()

    def judge(self, suspects: frozenset[str], among: SuiteRun | None) -> bool:
        suspects = suspects.difference(self.judged, self.baseline.flaky)
        if not self.broken:
            verdict = blame(self.runner, self.changes, suspects, among)
            self.judged |= suspects
            self.anyway |= verdict.anyway
            self.broken = verdict.broken
        return bool(self.broken)


@dataclass(frozen=True, kw_only=True)
class Plan:
    vetoes: Sequence[str]
    """The tests that rejected earlier patches."""
    budget: float | None
    cores: int
    """Those that CI's other jobs leave."""
    ahead: Future[SuiteRun] | None
    """The suite with this very patch, begun in a fresh sandbox."""
    quick_check: Callable[[], Rejection | None] | None = None
    """Runs beside the suite, and may spare the wait for it."""


def prove(red: Reproduction, patch: Patch, fixed: Group, plan: Plan) -> Proven | Rejection:
    """`fixed` are the red tests to turn green."""
    prover = _Prover(red, patch.changes, plan)
    extent = f"the suite for up to {plan.budget:g} s" if plan.budget else "the whole suite"
    red.meter.say(f"Proving it in a fresh sandbox: {extent}, and {RUNS} green runs")
    with ExitStack() as held:
        runner, second = held.enter_context(red.runner.fresh()), None
        if prover.has_room and red.baseline.sandboxes_for_proof > 1:
            with suppress(SandboxError):
                second = held.enter_context(red.runner.fresh())
        if second:
            pool = held.enter_context(background(1, may_stop=True))
            suite = pool.submit(prover.prove, fixed, second)
        else:
            suite = Future()
            suite.set_result(prover.prove(fixed, runner))

        def is_lost() -> bool:
            return suite.done() and isinstance(suite.result(), Rejection)

        if not is_lost() and (unsteady := prover.repeat(fixed, runner)):
            return unsteady
        if not suite.done() and plan.quick_check and (broken := plan.quick_check()):
            return broken
        needed, uncovered = _undo_hunks(red, prover, patch, fixed, is_lost)
        comparison = Comparison()
        with suppress(SandboxError):  # It only raises doubts, so it may not cost a proven patch.
            if patch.author in (Author.PROGRAMMER, Author.COMMIT) and not is_lost():
                tests, beside = [test.id for test in fixed], runner if second else None
                comparison = side_by_side.of_patch(prover.source, tests, red, beside)
        if isinstance(result := suite.result(), Rejection):
            return result
    # New tests are the very remedy for a coverage gate.
    needs_source = prover.source != patch.changes and not all(map(is_coverage_gate, fixed))
    if needs_source and not prover.passes(prover.source, fixed):
        return rejection.leans_on_its_tests()
    proof = replace(result.proof, hunks_needed=needed, hunks_unneeded=uncovered)
    return replace(result, proof=proof, comparison=comparison)


def _undo_hunks(
    red: Reproduction, prover: "_Prover", patch: Patch, fixed: Group, is_lost: Callable[[], bool]
) -> tuple[int, tuple[str, ...]]:
    # A formatter's work cannot be undone in part.
    if patch.author is Author.FIXERS:
        return 0, ()
    deadline, baseline = time.monotonic() + _HUNK_SECONDS, red.baseline

    @cache
    def gained() -> Group:
        others = [group for group in baseline.groups if group[0] not in fixed]
        if not others:
            return fixed
        tests = baseline.selection(test for group in others for test in group)
        run = red.runner.run(patch.changes, tests, test_seconds=red.hang_seconds)
        return (*fixed, *(test for group in others if not not_green(run, group) for test in group))

    def still_passes(part: Changes) -> bool:
        if is_lost() or time.monotonic() > deadline:
            return False
        red.meter.say("Undoing one hunk, to see whether a test covers it")
        # The list only informs, so no error here may cost a proven patch.
        with suppress(SandboxError, OSError):
            return prover.passes(part, gained())
        return False

    return uncovered_hunks(prover.source, red.bug.tree, still_passes)


class _Prover:
    def __init__(self, red: Reproduction, changes: Changes, plan: Plan) -> None:
        self._changes, self._patience = changes, red.hang_seconds
        self.runner, self.baseline, self.bug = red.runner, red.baseline, red.bug
        self.patches = red.snapshot.patches
        self._plan, self._vetoes, self._budget = plan, plan.vetoes, plan.budget
        self.source = without_added_tests(changes, red.bug)
        """The patch without the tests that it adds."""
        self.has_room = red.runner.has_room_for(changes)
        self._is_split = False
        """The suite ran in a way that turns pytest-cov off."""

    def passes(self, part: Changes, gained: Group) -> bool:
        run = self.runner.run(part, self.baseline.selection(gained), test_seconds=self._patience)
        if not_green(run, gained):
            return False
        likely = [test for test in self._likely if test in self.baseline.suite.passed]
        if not (watched := likely[: len(self._vetoes) + HUNK_TESTS]):
            return True
        run = self.runner.run(part, watched)
        suspects = apparent_breaks(self.baseline.suite, run, watched)
        return not confirm_breaks(self.runner, part, suspects - set(self.baseline.flaky), run)

    def repeat(self, fixed: Group, runner: TestRunner) -> Rejection | None:
        for run in (repeat(runner) for repeat in self._repeats(self._changes, fixed)):
            if red := not_green(run, fixed):
                return rejection.still_failing(run, red)
        return None

    def prove(self, fixed: Group, runner: TestRunner) -> Proven | Rejection:
        """By the whole suite."""
        changes, before = self._changes, self.baseline.suite
        breaks = _Breaks(runner, changes, self.baseline)
        checks = self._separable_checks()
        cores = self._plan.cores - bool(checks)

        def run_rest(own: TestRunner) -> SuiteRun:
            return self._in_shards(fixed, own, cores) or self._run_suite(breaks, own)

        suite = self._ahead(runner) or beside_checks(runner, changes, checks, run_rest)
        if breaks.broken:
            return rejection.regressed(suite, breaks.broken)
        if suite.unrun and not_green(suite, fixed):
            suite = joined(suite, runner.run(changes, self.baseline.selection(fixed)))
        if red := not_green(suite, fixed):
            return rejection.still_failing(suite, red)
        if failing := self._failing_additions(suite):
            return rejection.adds_failing_tests(suite, failing)
        if breaks.judge(apparent_breaks(before, suite), self._company(suite)):
            return rejection.regressed(suite, breaks.broken)
        # A coverage threshold may be missed for want of tests, so that is a doubt and no break.
        may_fall_short = self._has_threshold and (self._is_split or self.baseline.from_ci)
        worse = ends_worse(before, suite, other_steps=not may_fall_short)
        return worse or self._proven(changes, fixed, suite, breaks)

    def _ahead(self, runner: TestRunner) -> SuiteRun | None:
        """The run that began early; None if a plain run could end otherwise."""
        if not self._plan.ahead:
            return None
        suite = self._plan.ahead.result()
        # Only the baseline shows which steps cannot run again, and this run did not know.
        is_unfair = runner.environment.runs_once and (suite.exit_code or not suite.complete)
        return None if suite.out_of_time or is_unfair else suite

    def _separable_checks(self) -> frozenset[str]:
        if self._plan.cores < 2 or not self.has_room or self._budget:
            return frozenset()
        return separable_checks(self.runner.environment, self.baseline.suite)

    def _in_shards(self, fixed: Group, runner: TestRunner, cores: int) -> SuiteRun | None:
        """None if a plain run could end otherwise."""
        before = self.baseline.suite
        if not (shards := self._shards(cores)):
            return None
        try:
            suite = run_in_shards(runner, self._changes, shards)
        except SandboxError:
            return None
        still_red = before.failed.difference(test.id for test in fixed)
        is_clean = suite.complete and (still_red or not suite.exit_code)
        differs = (apparent_breaks(before, suite) - runner.elsewhere) or not_green(suite, fixed)
        is_alike = suite.failed == still_red and not (differs or suite.other_step_failed)
        return suite if is_clean and is_alike else None

    def _failing_additions(self, suite: SuiteRun) -> set[str]:
        """They must pass outright: nothing excuses a new test as flaky."""
        files, known = added_tests(self._changes, self.bug), self.baseline.suite.results
        return {test.id for test in suite.failures if test.path in files and test.id not in known}

    def _run_suite(self, breaks: _Breaks, runner: TestRunner) -> SuiteRun:
        """As CI runs it: in one command and in its own order, unless that takes too long."""
        baseline, before, changes = self.baseline, self.baseline.suite, breaks.changes
        if not framework_of(runner.environment.recipe).lists_tests:
            return runner.run(changes)

        def is_broken(part: SuiteRun) -> bool:
            return breaks.judge(part.failed - before.failed, self._company(part))

        # A stop at a harmless failure splits the run, which hides what only a whole one shows.
        may_stop = baseline.is_long and len(baseline.groups) == 1 and not self._has_threshold
        limit = min(self._budget or math.inf, runner.environment.limits.command_seconds)
        fits = before.seconds < limit / 2
        if fits and not may_stop and not (self._budget and baseline.from_ci):
            suite = runner.run(changes)
            if not suite.out_of_time:
                return suite
        first = []
        if self._budget and (baseline.is_long or not fits):
            traced = {*self._vetoes, *self.bug.coverage}
            first = likeliest_first(self._likely, traced, before)
        self._is_split = True
        return run_in_batches(runner, changes, first, self._budget, is_broken if may_stop else None)

    def _shards(self, cores: int) -> list[set[str]]:
        baseline, before = self.baseline, self.baseline.suite
        # Only a traced baseline says which tests reach the patch, and an order must stay whole.
        is_unfit = baseline.from_ci or baseline.order_dependent or before.reorderers or self._budget
        if is_unfit or self._has_threshold or not self.has_room:
            return []
        if self._affected is None or not can_shard(self.runner.environment):
            return []
        unseen = before.results.keys() - before.passed  # What is red or skipped may go further.
        return plan_shards(before, {*self._affected, *unseen}, cores)

    @cached_property
    def _affected(self) -> list[str] | None:
        return affected_tests(self._changes, self.bug, self.baseline)

    @cached_property
    def _has_threshold(self) -> bool:
        folder = self.runner.environment.recipe.directory
        settings = (self.bug.tree.text(posixpath.join(folder, name)) for name in _COVERAGE_SETTINGS)
        return any(_THRESHOLD.search(text or "") for text in (self.runner.test_command, *settings))

    def _company(self, run: SuiteRun) -> SuiteRun | None:
        """None where a rerun of the whole suite is affordable, and would have the same order."""
        is_shuffled = bool(self.baseline.suite.reorderers - {XDIST})
        is_slow = self.baseline.from_ci or self.baseline.suite.seconds > _RERUN_SECONDS
        return run if is_slow or is_shuffled else None

    @cached_property
    def _likely(self) -> list[str]:
        """The tests that the patch may well break, the likeliest first."""
        changes, results = self._changes, self.baseline.suite.results
        if (affected := self._affected) is None:
            reach = self.bug.coverage.items()
            affected = [test for test, lines in reach if not changes.keys().isdisjoint(lines)]
        # A test that was never traced is likelier than the rest only if it imports the change.
        near = importers_of([path for path in changes if path.endswith(".py")], self.bug.tree)
        seen = (t for t in affected if t in self.bug.coverage or results[t].path in near)
        likely = dict.fromkeys([*self._vetoes, *seen])
        return [test for test in likely if test in results and not results[test].check]

    def _repeats(self, changes: Changes, fixed: Group) -> Iterator[Run]:
        selection = self.baseline.selection(fixed)
        # The suite's own order may not be the one in which they failed.
        is_ordered = any(test.id in self.baseline.needs for test in fixed)

        def reseeded(seeds: Seeds, runner: TestRunner) -> SuiteRun:
            run = runner.run(changes, selection, seeds=seeds)
            command = replace(runner, seeds=seeds).test_command
            return replace(run, problem=run.problem or f"That is with other seeds: {command}")

        for _ in range(RUNS - 1 + is_ordered):
            yield lambda runner: runner.run(changes, selection)
        yield from (partial(reseeded, seeds) for seeds in self.baseline.other_seeds)

    def _proven(self, own: Changes, fixed: Group, suite: SuiteRun, breaks: _Breaks) -> Proven:
        changes, baseline = {**self.runner.issue_test, **own}, self.baseline
        flaky = (breaks.judged - breaks.anyway).union(baseline.flaky)
        edits = edits_of(self.source, self.bug.tree)
        tests = [e for e in edits if is_test(e.path, self.bug)]
        tests += [e for e in edits if e not in tests and changes_examples(e)]
        tidied = {edit.path for edit in tests if only_tidies(edit, self.bug)}
        green = (group for group in baseline.groups if not not_green(suite, group))
        checks = {test.id for test in suite.results.values() if test.check}
        unseen = baseline.unvouched - suite.passed
        proof = Proof(
            tests=tuple(test.id for test in fixed),
            also_fixed=tuple(test.id for group in green for test in group if test not in fixed),
            red_runs=RUNS,
            green_runs=RUNS,
            suite_ran=len((suite.passed | suite.failed) - checks),
            suite_total=len(suite.results) - len(checks),
            suite_unrun=len(suite.unrun),
            baseline_from_ci=baseline.from_ci,
            checks=tuple(sorted(checks & suite.passed)),
            passed_before=len(baseline.suite.passed - checks - unseen - breaks.anyway),
            already_failing=tuple(
                sorted((suite.failed | baseline.suite.failed.intersection(suite.unrun)) - flaky)
            ),
            flaky=tuple(sorted(flaky)),
            files=tuple(sorted(changes)),
            added_tests=tuple(sorted(self.runner.issue_test)),
            regression_tests=added_tests(own, self.bug),
            edited_tests=tuple(sorted({edit.path for edit in tests} - tidied)),
            tidied_tests=tuple(sorted(tidied)),
            hunks_needed=0,
            tree=self.patches.tree_hash(changes),
        )
        doubts = list(_doubts(proof, suite, self.runner.rebuilds.leaves_out(changes)))
        if self._has_threshold and self._is_split and not doubts:
            doubts.append("The suite ran in parts, so its coverage threshold was not checked.")
        doubts += _unloaded(suite, baseline.suite, self.bug.task)
        return Proven(
            changes=changes,
            proof=proof,
            caveats=tuple(_caveats(proof, fixed, suite)),
            doubts=tuple(doubts),
        )


def _doubts(proof: Proof, suite: SuiteRun, unbuilt: list[str]) -> Iterator[str]:
    """What was not observed, and so may still be red in CI."""
    if proof.suite_unrun:
        total = counted(proof.suite_total + proof.suite_unrun, "test")
        yield f"{proof.suite_unrun:,} of {total} did not run in the time that the config allows."
    elif not suite.complete:
        yield f"Some tests may not have run, with the patch or without. {suite.problem}"
    elif suite.exit_code and not suite.failed:
        yield f"No test fails, but the test command still exits {suite.exit_code}."
    elif suite.other_step_failed and proof.baseline_from_ci:
        yield "A step of the test command other than its tests fails."
    if unbuilt:
        yield f"It changes {', '.join(unbuilt)}, and the environment was not rebuilt from that."


def _unloaded(suite: SuiteRun, before: SuiteRun, task: Task) -> Iterator[str]:
    """CI's log or report names every module that fails to load there, so it loads the others."""
    modules = {test.id for test in suite.failures if test.collection} & before.failed
    if task.reported and (names := sorted(modules - match_tests(task.reported, modules))):
        yield (
            f"CI loads {counted(len(names), 'test module')} that did not load here, so the patch "
            f"may break tests unseen: {', '.join(names[:3])}."
        )


def _caveats(proof: Proof, fixed: Group, suite: SuiteRun) -> Iterator[str]:
    if proof.edited_tests:
        yield f"It changes {counted(len(proof.edited_tests), 'test file')}, judged to be at fault."
    loaded = (test for red in fixed if red.collection for test in tests_in(suite, red))
    if skipped := {test.id for test in loaded if test.status is Status.SKIPPED}:
        yield f"Of the tests that could not be imported before, {len(skipped):,} are now skipped."


def ends_worse(before: SuiteRun, after: SuiteRun, *, other_steps: bool) -> Rejection | None:
    # Only a test that crashed the runner before may still do so.
    if not after.complete and (before.complete or after.out_of_time or not after.failed):
        return rejection.ends_badly(after, "the test run no longer reaches its end")
    if other_steps and after.other_step_failed and before.complete and not before.other_step_failed:
        return rejection.ends_badly(after, "another step of the test command now fails")
    return None
