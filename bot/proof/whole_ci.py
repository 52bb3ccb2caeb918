"""Extends a proof to the rest of CI: the job's other steps, other projects and other jobs."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from threading import Lock, Semaphore
from typing import NamedTuple, Protocol, TypeVar

from selfdebug.bot.background import background, is_called_off
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import Baseline, work_left
from selfdebug.bot.diagnosis.same_red import Surroundings, cause_of, may_be_real, shown
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.breaks import apparent_breaks, company, confirm_breaks
from selfdebug.bot.proof.proof import Proven, ends_worse
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.proof.step_fixers import StepFixers
from selfdebug.bot.records.run import JobResult, Verdict
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import Cancelled, Changes, Isolation, SandboxError
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.results import Status, SuiteRun
from selfdebug.sandbox.runner.rebuilds import RebuildFailed
from selfdebug.sandbox.runner.runner import MOST_AT_ONCE, TestRunner, usable_cores

T = TypeVar("T")

_NO_TIME = "`budget.proof_seconds` ran out"


class _Compared(NamedTuple):
    after: SuiteRun
    is_green: bool
    """All of it passes, and it has lost nothing."""


class Job(Protocol):
    """One of CI's jobs, or a project's tests."""

    @property
    def name(self) -> str: ...
    @property
    def config(self) -> Config: ...
    @property
    def say(self) -> Callable[[str], None]: ...
    @property
    def runner(self) -> TestRunner: ...
    @property
    def green_at_first(self) -> SuiteRun | None: ...
    @property
    def has_baseline(self) -> bool: ...
    @property
    def unpatched(self) -> SuiteRun: ...
    @property
    def surroundings(self) -> Surroundings: ...
    @property
    def unlike_ci(self) -> str: ...
    @property
    def speaks_for_ci(self) -> bool: ...
    @property
    def stands_for_its_job(self) -> bool: ...


class Begun:
    """Other jobs, with the patch, beside the red job's proof. That keeps one core to itself."""

    def __init__(self, threads: int, jobs: int, early: Future[SuiteRun] | None = None) -> None:
        self.cores_left = max(1, threads - jobs)
        self._turns, self._deadline = Semaphore(max(0, threads - 1 - bool(early))), math.inf
        if early:  # It runs beside the baseline, in which load could make a test look flaky.
            early.add_done_callback(lambda _: self._turns.release())
        self.runs: dict[Job, Future[_Compared | None]] = {}

    def in_turn(self, run: Callable[[], _Compared | None]) -> _Compared | None:
        with self._turns:
            return None if time.monotonic() > self._deadline else run()

    def release(self, cores: int, deadline: float) -> None:
        self._deadline = deadline
        self._turns.release(cores)


class WholeCI:
    def __init__(
        self,
        home: Job,
        baseline: Callable[[], Baseline],
        touched_by: Callable[[Changes], Sequence[Job]],
        jobs: Sequence[Job | JobResult],
        also_red: Collection[str] = (),
        *,
        is_reported: bool = False,
    ) -> None:
        """`touched_by` gives the other projects that a patch may break.

        `jobs` are to be run, or left to CI. Those named in `also_red` failed as `home` did.
        `is_reported` says that CI or a person saw the failure too.
        """
        self._home, self._get_baseline, self._touched_by = home, baseline, touched_by
        self._jobs, self._also_red, self._is_reported = jobs, also_red, is_reported
        self._cannot_run: dict[Job, SandboxError] = {}
        self._compared: set[Job] = set()
        """These are run without the patch too."""
        self._building = {job: Lock() for job in self._unseen}
        self._objector = home
        """The job that turned the last patch down."""

    @contextmanager
    def installing(self) -> Iterator[None]:
        """Meanwhile, as while a model thinks, the other jobs' environments are built."""
        with background(1, may_stop=True) as pool:
            for number, job in enumerate(self._unseen if self._threads > 1 else ()):
                pool.submit(self._get_ready if number < self._threads else self._first_run, job)
            yield

    @contextmanager
    def running(self, changes: Changes, early: Future[SuiteRun] | None) -> Iterator[Begun]:
        """Load may fail a test, so such a run counts only if the unpatched job fails the same."""
        jobs, threads = self._unseen, self._threads
        begun = Begun(threads, len(jobs), early)
        with background(threads, may_stop=True) as pool:
            for job in jobs:
                begun.runs[job] = pool.submit(begun.in_turn, partial(self._compare, job, changes))
            try:
                yield begun
            finally:
                begun.release(threads, -math.inf)

    def prove(self, proven: Proven, begun: Begun) -> Proven | Rejection:
        if isinstance(result := self._rest_of_job(proven), Rejection):
            return result
        projects = self._touched_by(proven.changes)
        deadline = time.monotonic() + (self._home.config.budget.proof_seconds or math.inf)
        begun.release(1, deadline)
        seen, unrun = {}, []
        for job, run in begun.runs.items():
            job.say(f"Running CI's job {job.name}")
            seen[job] = run.result()
        for other in (*projects, *self._jobs):
            if isinstance(other, JobResult):
                result = _listing(result, other)
                continue
            folder = (other.config.directory or ".") if other in projects else ""
            title = f"the project {folder}" if folder else f"CI's job {other.name}"
            after, is_green = seen.get(other) or (None, False)
            if after and is_green:
                result = _listing(_counting(result, after), result_of(other, after, ()))
            elif time.monotonic() > deadline:
                unrun.append(folder or other.name)
                left = JobResult(other.name, False, _NO_TIME)
                result = result if folder else _listing(result, left)
            else:
                result = self._keep_green(other, title, folder, result, after)
            if isinstance(result, Rejection):
                self._objector = other
                summary = single_line(f"in {title}, {result.summary}")
                return replace(result, summary=summary, feedback=f"In {title}: {result.feedback}")
        return _doubting(result, f"{_NO_TIME} before {', '.join(unrun)}.") if unrun else result

    def tidied(
        self, changes: Changes, rejected: Rejection, objection_to: Callable[[Changes], str]
    ) -> Changes:
        """The patch after the tools of the steps that it has just turned red have been over it."""
        job, self._objector = self._objector, self._home
        if not rejected.failures or not all(each.check for each in rejected.failures):
            return changes
        fixers = StepFixers(job.runner, job.surroundings.tree, job.say, objection_to)
        return fixers.mend(changes, rejected.failures)[0]

    def _rest_of_job(self, proven: Proven) -> Proven | Rejection:
        """Sorts what is still red: the sandbox's doing, another cause, or the next step."""
        proof, baseline, home = proven.proof, self._baseline, self._home
        before = baseline.suite.results
        mended = {before[test].step for test in proof.tests if test in before}
        same_step = {t for t in proof.already_failing if t in before and before[t].step in mended}
        other_causes = same_step - baseline.lacking.keys()
        asked = [test for test in proof.already_failing if test not in other_causes]
        run = home.runner.run(proven.changes, asked) if asked else None
        failures = [test for test in run.failures if test.id in asked] if run else []
        lacking = {
            t.id for t in failures if t.id in baseline.lacking or home.surroundings.lack(t, {})
        }
        # It cannot pass here, but it must get as far as it did.
        changed = [
            t.id for t in failures if t.id in baseline.lacking and t.kind != before[t.id].kind
        ]
        if run and changed:
            return rejection.regressed(run, changed)
        proof = replace(
            proof,
            already_failing=tuple(test for test in proof.already_failing if test not in lacking),
            left_to_ci=tuple(sorted(lacking)),
        )
        if home.stands_for_its_job:
            red = f"{shown(proof.already_failing[0])} is still red" if proof.already_failing else ""
            note = red or _notes(home, baseline.suite, lacking)
            own = JobResult(home.name, home.speaks_for_ci and not red, note)
            proof = replace(proof, jobs=(own,))
        proven = self._without_the_shell(proven)
        if unclear := [t.id for t in failures if may_be_real(t, baseline.lacking.get(t.id, ""))]:
            doubt = f"{shown(unclear[0])} is red, maybe only because an install fails here."
            proven = _doubting(proven, doubt)
        next_red = tuple(test for test in failures if test.id not in lacking and test.step)
        proven = replace(proven, proof=proof)
        if other_causes:
            return proven
        if next_red:
            doubt = f"The job is still red, at {shown(next_red[0].id)}: {cause_of(next_red[0])}"
            return replace(_doubting(proven, doubt), next_red=next_red)
        # The rerun may have stopped short of a step that failed in the proof, or have passed it.
        if steps := [test for test in proof.already_failing if test in baseline.steps]:
            return _doubting(proven, f"The job failed once with the patch, at {shown(steps[0])}.")
        return proven

    def _without_the_shell(self, proven: Proven) -> Proven:
        """With the user's variables a red test may be green, and a skipped one may break."""
        results, ran = self._baseline.suite.results, self._baseline.coverage
        mended = (results[test] for test in proven.proof.tests if test in results)
        red = (
            []
            if self._is_reported
            else [(test, ran.get(test.id, {})) for test in mended if not test.check]
        )
        skipped = [test for test in results.values() if test.status is Status.SKIPPED]
        if not (names := ", ".join(self._home.surroundings.settings_of(red, skipped))):
            return proven
        return _doubting(
            proven,
            f"Tests that failed or were skipped read {single_line(names, 200)}, which the sandbox "
            "does not get from your shell; set `env` in .github/selfdebug.yml.",
        )

    def _keep_green(
        self, job: Job, title: str, folder: str, proven: Proven, after: SuiteRun | None
    ) -> Proven | Rejection:
        """Runs it without the patch and with it. A project has a `folder`, and a job has none.

        `after` is a run with the patch from beside other work.
        """
        before = self._unless_broken(
            job, lambda: (after and _red_alike(job, after)) or self._unpatched(job, title)
        )
        if isinstance(before, SandboxError):
            # A job is left to CI. Nothing says that CI tests a project.
            return _unproven(proven, job, title, folder, before, is_doubt=bool(folder))
        changes = proven.changes
        try:
            with job.runner.fresh() as runner:
                if not after or after.failed != before.failed:
                    after = runner.run(changes)
                suspects = apparent_breaks(before, after)
                broken = confirm_breaks(runner, changes, suspects)
                # No patch may change the test that reproduces an issue, so none can mend this.
                frozen = {path: changes[path] for path in proven.proof.added_tests}
                is_lint = all(test.check for test in after.failures)
                by_test = frozen and broken and is_lint and broken <= runner.run(frozen).failed
        except RebuildFailed as error:
            feedback = rejection.install_feedback(error)
            return Rejection(Verdict.REGRESSED, single_line(str(error)), feedback)
        except SandboxError as error:
            if error.retryable:
                raise
            return _unproven(proven, job, title, folder, error)
        if by_test:
            why = f"the issue's test turns {shown(min(broken))} red"
            return _unproven(proven, job, title, folder, why)
        if broken:
            return rejection.regressed(after, broken)
        if worse := ends_worse(before, after, other_steps=True):
            return worse
        if folder:
            proven = _with_project(proven, folder, before, after, suspects)
            return proven if after.complete else _doubting(proven, f"In {title}: {after.problem}")
        lacking = {test.id for test in after.failures if job.surroundings.lack(test, {})}
        unfixed = [t for t in after.failures if t.id in proven.proof.tests and t.id not in lacking]
        if unfixed and job.name in self._also_red:
            return rejection.still_failing(after, unfixed)
        # What a red step kept from running may have been green, and nothing can show that.
        known = before.results.keys() | suspects | lacking
        if beyond := [test for test in after.failures if test.id not in known]:
            why = f"it goes on to fail at {shown(beyond[0].id)}: {cause_of(beyond[0])}"
            return _unproven(proven, job, title, folder, why)
        return _listing(_counting(proven, after), result_of(job, after, lacking))

    @property
    def _baseline(self) -> Baseline:
        return self._get_baseline()

    @property
    def _unseen(self) -> list[Job]:
        """The jobs that have not run whole without the patch."""
        jobs = (job for job in self._jobs if not isinstance(job, JobResult))
        return [job for job in jobs if not (job.has_baseline or job in self._compared)]

    @property
    def _threads(self) -> int:
        """Unconfined runs share ports."""
        is_unconfined = self._home.runner.environment.isolation is Isolation.NONE
        return 1 if is_unconfined else min(usable_cores(), MOST_AT_ONCE)

    def _get_ready(self, job: Job) -> None:
        if not isinstance(self._first_run(job), SandboxError):
            job.runner.expect(1)

    def _first_run(self, job: Job) -> SuiteRun | SandboxError | None:
        while not self._building[job].acquire(timeout=0.1):
            if is_called_off():
                raise Cancelled
        try:
            return self._unless_broken(job, lambda: job.green_at_first)
        finally:
            self._building[job].release()

    def _compare(self, job: Job, changes: Changes) -> _Compared | None:
        """None if that tells nothing. Without the patch, only what has not just passed is run."""
        if isinstance(first := self._first_run(job), SandboxError):
            return None
        with suppress(SandboxError), job.runner.fresh() as runner:
            after = runner.run(changes)
            if after.complete and after.failed:
                return _Compared(after, is_green=False)
            if after.complete and not after.exit_code:
                rest = first or _besides(after.passed, job)
                # A command that fails may have stopped short of tests that the patch removes.
                if rest.complete and not rest.exit_code and rest.passed <= after.passed:
                    return _Compared(after, is_green=True)
        return None

    def _unpatched(self, job: Job, title: str) -> SuiteRun:
        job.say(f"Running {title}, without the patch and with it")
        self._compared.add(job)
        before = job.unpatched
        if before.passed or job in self._jobs:
            return before
        raise SandboxError(before.problem or "no test passes, even without the patch")

    def _unless_broken(self, job: Job, work: Callable[[], T]) -> T | SandboxError:
        """A job that cannot run without the patch is not tried again."""
        if job not in self._cannot_run:
            try:
                return work()
            except SandboxError as error:
                if error.retryable:
                    raise
                self._cannot_run[job] = error
        return self._cannot_run[job]


def _besides(passed: Collection[str], job: Job) -> SuiteRun:
    """The job without the patch and, where its runner can leave tests out, without these."""
    can_skip = framework_of(job.runner.environment.recipe).lists_tests
    return job.runner.run({}, skip=passed) if can_skip else job.unpatched


def _red_alike(job: Job, after: SuiteRun) -> SuiteRun | None:
    """The job without the patch, if just the same tests fail, and in the same way.

    They run after all that came before them. What passed after the last is presumed to pass.
    """
    if after.other_step_failed or any(test.check for test in after.failures):
        return None
    rest = _besides(after.passed.difference(company(after.failed, after)), job)
    old, new = ({(t.id, t.kind, t.frames[-1:]) for t in run.failures} for run in (rest, after))
    if not rest.complete or old != new:
        return None
    return replace(rest, results={**after.results, **rest.results})


def _unproven(
    proven: Proven, job: Job, title: str, folder: str, why: object, *, is_doubt: bool = True
) -> Proven:
    left = cannot_run(job.name, why)
    proven = proven if folder else _listing(proven, left)
    return _doubting(proven, f"It is not proven in {title}: {left.note}") if is_doubt else proven


def _doubting(proven: Proven, doubt: str) -> Proven:
    return replace(proven, doubts=(*proven.doubts, doubt))


def _with_project(
    proven: Proven, folder: str, before: SuiteRun, after: SuiteRun, flaky: frozenset[str]
) -> Proven:
    proof = proven.proof
    proof = replace(
        proof,
        projects=(*proof.projects, folder),
        suite_ran=proof.suite_ran + len(after.passed | after.failed),
        suite_total=proof.suite_total + len(after.results),
        passed_before=proof.passed_before + len(before.passed),
        already_failing=(*proof.already_failing, *sorted(after.failed - flaky)),
        flaky=(*proof.flaky, *sorted(flaky)),
    )
    return replace(proven, proof=proof)


def _listing(proven: Proven, job: JobResult) -> Proven:
    return replace(proven, proof=replace(proven.proof, jobs=(*proven.proof.jobs, job)))


def _counting(proven: Proven, run: SuiteRun) -> Proven:
    """The suite of a job that only lints is that of the first job that tests."""
    if proven.proof.suite_total:
        return proven
    tests = [test.status for test in run.results.values() if not test.check]
    proof = replace(
        proven.proof,
        suite_ran=len(tests) - tests.count(Status.SKIPPED),
        suite_total=len(tests),
        passed_before=tests.count(Status.PASSED),
    )
    return replace(proven, proof=proof)


def cannot_run(name: str, why: object) -> JobResult:
    return JobResult(name, False, single_line(str(why).partition("; ")[0], 200))


def result_of(job: Job, run: SuiteRun, lacking: Collection[str]) -> JobResult:
    if red := [test for test in run.failures if test.id not in lacking]:
        return JobResult(job.name, False, f"{shown(red[0].id)} is red here even without a patch")
    if not run.complete:
        return JobResult(job.name, False, single_line(run.problem or "it did not finish", 200))
    left = work_left(run, job.runner.environment.steps)
    note = _notes(job, run, lacking) or (single_line(left.message, 200) if left else "")
    return JobResult(job.name, bool(run.passed) and not left and job.speaks_for_ci, note)


def _notes(job: Job, run: SuiteRun, lacking: Collection[str]) -> str:
    steps = job.runner.environment.recipe.steps
    results = (run.results[step.id] for step in steps if step.script and step.id in run.results)
    left = [
        f"{shown(result.id)}: {'it fails only here' if result.id in lacking else result.message}"
        for result in results
        if result.status is Status.SKIPPED or result.id in lacking
    ]
    skipped = f"skipped {'; '.join(left)}" if left else ""
    return single_line("; ".join(filter(None, (job.unlike_ci, skipped))), 200)
