"""Accepts or rejects a patch: the guards, then a quick check, then the proof. Cheapest first."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce

from selfdebug.bot.background import background
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.causes import Group
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.patch import Author, Patch
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.affected import affected_tests, passed_tests, quickest_first
from selfdebug.bot.proof.breaks import apparent_breaks, confirm_breaks, not_green
from selfdebug.bot.proof.fixers import fixers_patch, polished
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.guards.inspect import inspect_patch
from selfdebug.bot.proof.guards.paths import check_paths
from selfdebug.bot.proof.guards.updates import check_update
from selfdebug.bot.proof.locks import Locks
from selfdebug.bot.proof.proof import Plan, Proven, prove
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.proof.steadiness import prove_steady
from selfdebug.bot.proof.suite import run_afresh
from selfdebug.bot.proof.whole_ci import Begun, WholeCI
from selfdebug.bot.records.run import Verdict
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import InOrder, SuiteRun, joined
from selfdebug.sandbox.runner.rebuilds import RebuildFailed
from selfdebug.sandbox.runner.warm_pool import Job

AFFECTED_SHARE = 0.2
"""The proof runs the whole suite anyway, so the quick check gets only a share of its time."""
SHORT_SECONDS = 30
"""With a suite this short, a first patch goes from the red tests straight to the proof."""
MOST_OF_A_LONG_SUITE = 200
"""Most of its tests' times are unknown, so the quick check counts them instead."""

_MOST_TIDYINGS = 3

_FURTHEST_FIRST = (Verdict.REGRESSED, Verdict.STILL_FAILING, Verdict.REFUSED, Verdict.REPEATED)
_NOT_NEEDED = Rejection(Verdict.INTERRUPTED, "passed the quick checks; another was proven", "")


@dataclass(frozen=True)
class Ruling:
    patch: Patch
    """After the repo's fixers, if it got that far."""
    diff: str
    result: Proven | Rejection


@dataclass(frozen=True)
class _Runs:
    """The long runs of a proof. They may begin before the baseline is whole."""

    changes: Changes
    suite: Future[SuiteRun] | None
    jobs: Begun


class Verifier:
    """Rules on all the patches for one bug, and learns from each rejection."""

    def __init__(self, red: Reproduction, policy: Policy, config: Config, others: WholeCI) -> None:
        self.policy = policy
        self._red, self._others = red, others
        self._locks = Locks(red.runner, red.bug.tree, red.meter.say)
        self._budget = config.budget.proof_seconds
        self._rejected: list[tuple[Changes, int, Rejection]] = []
        self._proven: list[tuple[Changes, Proven]] = []
        self._vetoes: dict[str, None] = {}
        """Tests that turned a patch down, and so are likely to turn down the next."""
        self._checks = red.bug.checks
        """With those of other jobs that turned a patch down, which the next may not silence."""
        self._is_first = True
        self._ahead: _Runs | None = None
        self._running_suite, self._running_jobs = ExitStack(), ExitStack()
        self._expect_proof()

    def verify(self, patches: Sequence[Patch], *, round_number: int = 0) -> list[Ruling]:
        """The best first: the proven one, or else the one that got furthest."""
        with self._running_suite, self._running_jobs:
            self._ahead = None
            if len(patches) == 1 and self._red.is_pending:
                self._run_ahead(patches[0])
            self._red = self._red.settled
            return self._verify(patches, round_number)

    def _run_ahead(self, patch: Patch) -> None:
        red, changes = self._red, patch.changes
        if self._budget or check_paths(changes, red.bug.tree):
            return
        if red.runner.has_room_for(changes) and not self._refusal(patch):
            pool = self._running_suite.enter_context(background(1, may_stop=True))
            suite = pool.submit(run_afresh, red.runner, changes)
            self._ahead = self._begin(changes, suite)

    def _begin(self, changes: Changes, suite: Future[SuiteRun] | None) -> _Runs:
        jobs = self._others.running({**self._red.runner.issue_test, **changes}, suite)
        return _Runs(changes, suite, self._running_jobs.enter_context(jobs))

    def _runs_for(self, changes: Changes) -> _Runs:
        """Those that began early and are of no use are called off."""
        red, ahead, self._ahead = self._red, self._ahead, None
        if not ahead or ahead.changes != changes:
            self._running_jobs.close()
            self._running_suite.close()
            return self._begin(changes, None)
        fits = red.baseline.suite.seconds < red.runner.environment.limits.command_seconds / 2
        # It held no seeds, as only the whole baseline finds those.
        if not red.runner.seeds and (fits or (ahead.suite and ahead.suite.done())):
            return ahead
        self._running_suite.close()
        return replace(ahead, suite=None)

    def _verify(self, patches: Sequence[Patch], round_number: int) -> list[Ruling]:
        rulings: list[tuple[Patch, Ruling]] = []
        admitted: list[tuple[Patch, Patch]] = []
        for sent in patches:
            result = self._admit(sent)
            if isinstance(result, Ruling):
                rulings.append((sent, result))
            elif all(result.changes != other.changes for _, other in admitted):
                admitted.append((sent, result))
        tested = self._test([patch for _, patch in admitted])
        if len(tested) == 1:
            tested = [self._with_layout_mended(tested[0])]
        rulings[:0] = zip((sent for sent, _ in admitted), tested, strict=True)
        for sent, ruling in rulings:
            if isinstance(ruling.result, Rejection) and round_number:
                self._rejected.append((sent.changes, round_number, ruling.result))
        return sorted((ruling for _, ruling in rulings), key=_rank)

    def preview(self, patch: Patch) -> tuple[str, str]:
        """For a patch that is only suggested: its diff, and why it would not pass, if so."""
        self._red = self._red.settled
        if refusals := check_paths(patch.changes, self._red.bug.tree):
            return "", refusals[0].message
        result = self._refusal(patch) or self._failed_install(patch)
        outcome = result or self.quick_check([patch.changes])[0]
        return self._diff(patch), outcome.summary if isinstance(outcome, Rejection) else ""

    def fixers_patch(self, *, defaults: bool) -> Patch | None:
        seen = self._red.bug.failures
        patch = fixers_patch(self._red, self._objection_to_fixers, defaults=defaults)
        if patch:
            self._red = self._red.settled
            # They may mend later steps too, which a first look has not seen.
            if sum(map(len, self._red.bug.failures)) != sum(map(len, seen)):
                return self.fixers_patch(defaults=defaults)
        return patch

    def _objection_to_fixers(self, changes: Changes) -> str:
        refusal = self._refusal(Patch(changes=changes, explanation="", author=Author.FIXERS))
        return refusal.summary if refusal else ""

    # The guards, which run none of the patch.

    def _admit(self, patch: Patch) -> Patch | Ruling:
        if refusals := check_paths(patch.changes, self._red.bug.tree):
            return Ruling(patch, "", rejection.refused(refusals))
        # The fixers run repo code over the patch, so the guards come before them and after.
        result, tidy = self._repeat(patch) or self._refusal(patch), patch
        has_lock = not self._locks.renewable.keys().isdisjoint(patch.changes)
        is_as_given = patch.author is Author.FIXERS or (
            patch.author is Author.COMMIT and not has_lock
        )
        if not (result or is_as_given):
            tidy = replace(patch, changes=self._locks.following(patch.changes))
            if tidy != patch and (patch.author is Author.COMMIT or not tidy.changes):
                result = rejection.lock_by_hand()
        result = result or self._failed_install(tidy)
        if not result and patch.author not in (Author.FIXERS, Author.COMMIT):
            tidy = replace(
                patch, changes=polished(tidy.changes, self._red, self._objection_to_fixers)
            )
            if tidy.changes != patch.changes:
                result = self._refusal(tidy) or self._failed_install(tidy)
        if result:
            return Ruling(patch, self._diff(patch), result)
        known = (proven for changes, proven in self._proven if changes == tidy.changes)
        return next((Ruling(tidy, self._diff(tidy), proven) for proven in known), tidy)

    def _repeat(self, patch: Patch) -> Rejection | None:
        for changes, earlier, verdict in self._rejected:
            if changes == patch.changes:
                summary = f"the same patch as in round {earlier}"
                feedback = f"That is {summary}. {verdict.feedback}"
                return Rejection(Verdict.REPEATED, summary, feedback)
        return None

    def _refusal(self, patch: Patch) -> Rejection | None:
        bug = replace(self._red.bug, checks=self._checks)
        policy = replace(self.policy, edit_tests=patch.test_outdated)
        if patch.author is Author.FIXERS:
            bug = replace(bug, before_change={})  # They keep the meaning, so they undo no intent.
        # A commit's message is its author's, and is not published by us.
        text = "" if patch.author is Author.COMMIT else f"{patch.title}\n{patch.explanation}"
        refusals = inspect_patch(self._locks.left_out_of(patch.changes), bug, policy, text=text)
        # A renewed lock is a tool's work, but it may still take an update back.
        refusals = refusals or tuple(check_update(patch.changes, self._red.bug))
        return rejection.refused(refusals) if refusals else None

    def _failed_install(self, patch: Patch) -> Rejection | None:
        try:
            self._red.runner.rebuilds.sandbox_for(patch.changes)
        except RebuildFailed as error:
            return Rejection(
                Verdict.STILL_FAILING, single_line(str(error)), rejection.install_feedback(error)
            )
        return None

    # The tests.

    def _test(self, patches: Sequence[Patch]) -> list[Ruling]:
        if not patches:
            return []
        paths = ", ".join(sorted({path for patch in patches for path in patch.changes}))
        what = "a patch" if len(patches) == 1 else f"{len(patches)} patches"
        self._red.meter.say(f"Testing {what} to {paths}")
        self._expect_proof()
        is_first, self._is_first = self._is_first, False
        baseline = self._red.baseline
        is_short = baseline.suite.seconds < SHORT_SECONDS and not baseline.is_long
        is_alone, beside = is_first and len(patches) == 1, None
        if is_alone and self._proves_at_once(patches[0]):
            checked: list[Group | Rejection] = [self._red.bug.failures[0]]
            beside = None if is_short else partial(self._quick_regression, patches[0].changes)
        elif is_alone and is_short:
            # The warm runner pays only from its second patch, and the proof is soon done.
            checked = [self._fixed(self._red.runner.run(patches[0].changes, self._red_tests()))]
        else:
            checked = self.quick_check([patch.changes for patch in patches])

        diffs = [self._diff(patch) for patch in patches]
        results: dict[int, Proven | Rejection] = {}
        # A proof is slow, so only the smallest patch that passes gets one, unless that fails.
        for index in sorted(range(len(patches)), key=lambda n: len(diffs[n])):
            result: Group | Proven | Rejection = checked[index]
            if isinstance(result, tuple):
                is_done = any(isinstance(other, Proven) for other in results.values())
                result = _NOT_NEEDED if is_done else self._prove(patches[index], result, beside)
            if isinstance(result, Rejection):
                self.remember(result)
            results[index] = result
        return [Ruling(patch, diffs[n], results[n]) for n, patch in enumerate(patches)]

    def _proves_at_once(self, patch: Patch) -> bool:
        """The proof runs the red tests beside its suite. With one cause, all of them must pass."""
        red = self._red
        is_beside = red.runner.has_room_for(patch.changes) and red.baseline.sandboxes_for_proof > 1
        return is_beside and len(red.bug.failures) == 1

    def _with_layout_mended(self, ruling: Ruling) -> Ruling:
        """A patch that displeases only a formatter, in any job, need not go back to its author."""
        for _ in range(_MOST_TIDYINGS):
            patch, result = ruling.patch, ruling.result
            if not isinstance(result, Rejection) or result.verdict is not Verdict.REGRESSED:
                break
            if patch.author is Author.COMMIT:
                break
            changes = self._others.tidied(patch.changes, result, self._objection_to_fixers)
            tidy = replace(patch, changes=changes)
            if changes == patch.changes or self._refusal(tidy) or self._failed_install(tidy):
                break
            [ruling] = self._test([tidy])
        return ruling

    def remember(self, verdict: Rejection) -> None:
        self._checks += tuple(failure.id for failure in verdict.failures if failure.check)
        self._vetoes |= dict.fromkeys(sorted(verdict.tests & self._red.baseline.suite.passed))

    def quick_check(self, candidates: Sequence[Changes]) -> list[Group | Rejection]:
        """For each, the red tests of every group that it turns wholly green, or the bad news."""
        red = self._red_tests()
        runs = self._run_warm([(changes, red) for changes in candidates])
        verdicts = [self._fixed(run) for run in runs]
        looks = {
            index: (changes, tests)
            for index, changes in enumerate(candidates)
            if not isinstance(verdicts[index], Rejection) and (tests := self._affected(changes))
        }
        runs = self._run_warm(list(looks.values()), fail_fast=True)
        for (index, (changes, tests)), run in zip(looks.items(), runs, strict=True):
            verdicts[index] = self._regression(changes, tests, run) or verdicts[index]
        return verdicts

    def _quick_regression(self, changes: Changes) -> Rejection | None:
        if not (tests := self._affected(changes)):
            return None
        [run] = self._run_warm([(changes, tests)], fail_fast=True)
        return self._regression(changes, tests, run)

    def _prove(
        self, patch: Patch, fixed: Group, quick_check: Callable[[], Rejection | None] | None
    ) -> Proven | Rejection:
        red, runs = self._red, self._runs_for(patch.changes)
        with self._running_suite, self._running_jobs:
            plan = Plan(
                vetoes=list(self._vetoes),
                budget=self._budget,
                cores=runs.jobs.cores_left,
                ahead=runs.suite,
                quick_check=quick_check,
            )
            proven = prove(red, patch, fixed, plan)
            proven = proven if isinstance(proven, Rejection) else prove_steady(red, proven)
            if isinstance(proven, Proven):
                proven = self._others.prove(proven, runs.jobs)
        if isinstance(proven, Proven):
            self._proven.append((patch.changes, proven))
        return proven

    def _expect_proof(self) -> None:
        self._red.runner.expect(self._red.baseline.sandboxes_for_proof)

    def _red_tests(self) -> list[str] | None:
        return self._red.baseline.selection(t for group in self._red.bug.failures for t in group)

    def _run_warm(
        self, runs: Sequence[tuple[Changes, list[str] | None]], *, fail_fast: bool = False
    ) -> list[SuiteRun]:
        """Side by side, and as patient as the proof. A lone search for a failure is split up."""
        warm, seconds = self._red.warm, self._red.runner.environment.limits.test_seconds
        jobs = [Job(changes, tests, seconds, fail_fast, maybe_once=True) for changes, tests in runs]
        if fail_fast and len(jobs) == 1:
            parts = warm.run_all(warm.split(jobs[0]))
            return [reduce(joined, (trial.run for trial in parts))]
        return [trial.run for trial in warm.run_all(jobs)]

    def _fixed(self, run: SuiteRun) -> Group | Rejection:
        groups = self._red.bug.failures
        left = [not_green(run, group) for group in groups]
        fixed = tuple(t for group, red in zip(groups, left, strict=True) if not red for t in group)
        if fixed:
            return fixed
        begun = (red for group, red in zip(groups, left, strict=True) if len(red) < len(group))
        return rejection.still_failing(run, next(begun, left[0]))

    def _affected(self, changes: Changes) -> InOrder:
        bug, baseline = self._red.bug, self._red.baseline
        affected = affected_tests(changes, bug, baseline)
        if affected is None:
            affected = quickest_first(passed_tests(baseline), changes, bug)
        chosen, whole = InOrder(self._vetoes), baseline.suite.seconds
        seconds_left = AFFECTED_SHARE * min(whole, self._budget or whole)
        for name in affected[: MOST_OF_A_LONG_SUITE if baseline.is_long else None]:
            test = baseline.suite.results[name]
            if name not in self._vetoes and not test.check and test.seconds <= seconds_left:
                seconds_left -= test.seconds
                chosen.append(name)
        return chosen

    def _regression(self, changes: Changes, asked: InOrder, run: SuiteRun) -> Rejection | None:
        before = self._red.baseline.suite
        # A run stops at its first failure, and what it then leaves out is not thereby broken.
        suspects = apparent_breaks(before, run, run.results.keys() if run.failed else asked)
        if unloaded := [test.path for test in run.failures if test.collection]:
            suspects |= {name for name in asked if before.results[name].path in unloaded}
        broken = confirm_breaks(self._red.runner, changes, suspects, among=run)
        return rejection.regressed(run, broken) if broken else None

    def _diff(self, patch: Patch) -> str:
        return self._red.snapshot.patches.diff(patch.changes, on_top_of=self._red.runner.issue_test)


def _rank(ruling: Ruling) -> int:
    if isinstance(ruling.result, Proven):
        return -1
    return (*_FURTHEST_FIRST, ruling.result.verdict).index(ruling.result.verdict)
