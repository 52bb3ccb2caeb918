"""Extends a proof to the rest of CI: the job's other steps, and the other jobs."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Protocol

from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.diagnosis.same_red import Surroundings, cause_of, shown
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.breaks import apparent_breaks, confirm_breaks
from selfdebug.bot.proof.other_projects import OtherProjects, Project
from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.proof.step_fixers import StepFixers
from selfdebug.bot.records.run import JobResult, Verdict
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import Changes, SandboxError
from selfdebug.sandbox.results import Status, SuiteRun
from selfdebug.sandbox.runner.rebuilds import RebuildFailed
from selfdebug.sandbox.runner.runner import TestRunner

_NO_TIME = "`budget.proof_seconds` ran out"


class Job(Project, Protocol):
    @property
    def name(self) -> str: ...
    @property
    def surroundings(self) -> Surroundings: ...
    @property
    def unlike_ci(self) -> str: ...
    @property
    def speaks_for_ci(self) -> bool: ...


class WholeCI:
    def __init__(
        self,
        home: Job,
        baseline: Baseline,
        projects: OtherProjects,
        jobs: Sequence[Job | JobResult],
        also_red: Collection[str] = (),
    ) -> None:
        """`jobs` are to be run, or left to CI. Those named in `also_red` failed as `home` did."""
        self._home, self._baseline, self._projects = home, baseline, projects
        self._jobs, self._also_red = jobs, also_red
        self._before: dict[int, SuiteRun] = {}
        self._cannot_run: dict[int, JobResult] = {}
        self._objector = home
        """The job that turned the last patch down."""

    def prove(self, proven: Proven) -> Proven | Rejection:
        result = self._rest_of_job(proven)
        result = result if isinstance(result, Rejection) else self._projects.prove(result)
        seconds, began = self._home.config.budget.proof_seconds, time.monotonic()
        unrun = []
        for number, job in enumerate(self._jobs):
            if isinstance(result, Rejection):
                break
            if isinstance(job := self._cannot_run.get(number, job), JobResult):
                result = _listing(result, job)
            elif seconds and time.monotonic() - began > seconds:
                unrun.append(job.name)
                result = _listing(result, JobResult(job.name, False, _NO_TIME))
            elif isinstance(result := self._other_job(number, job, result), Rejection):
                self._objector = job
                summary = single_line(f"in the job {job.name}, {result.summary}")
                feedback = f"In CI's job {job.name}: {result.feedback}"
                result = replace(result, summary=summary, feedback=feedback)
        if isinstance(result, Rejection) or not unrun:
            return result
        doubt = f"{_NO_TIME} before these jobs: {', '.join(unrun)}."
        return replace(result, doubts=(*result.doubts, doubt))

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
        if baseline.steps:
            red = f"{shown(proof.already_failing[0])} is still red" if proof.already_failing else ""
            note = red or _notes(home, baseline.suite, lacking)
            own = JobResult(home.name, home.speaks_for_ci and not red, note)
            proof = replace(proof, jobs=(own,))
        next_red = tuple(test for test in failures if test.id not in lacking and test.step)
        if other_causes or not next_red:
            return replace(proven, proof=proof)
        doubt = f"The job is still red, at {shown(next_red[0].id)}: {cause_of(next_red[0])}"
        return replace(proven, proof=proof, doubts=(*proven.doubts, doubt), next_red=next_red)

    def _other_job(self, number: int, job: Job, proven: Proven) -> Proven | Rejection:
        job.say(f"Running CI's job {job.name} with the patch")
        try:
            with job.runner.fresh() as runner:
                after, broken = self._breaks(number, runner, proven.changes)
                # No patch may change the test that reproduces an issue, so none can mend this.
                frozen = {path: proven.changes[path] for path in proven.proof.added_tests}
                is_lint = all(test.check for test in after.failures)
                by_test = frozen and broken and is_lint and broken <= runner.run(frozen).failed
        except RebuildFailed as error:
            feedback = rejection.install_feedback(error)
            return Rejection(Verdict.REGRESSED, single_line(str(error)), feedback)
        except SandboxError as error:
            if error.retryable:
                raise
            self._cannot_run[number] = cannot_run(job.name, error)
            return _listing(proven, self._cannot_run[number])
        if by_test:
            note = f"the issue's test turns {shown(min(broken))} red"
            proven = replace(proven, doubts=(*proven.doubts, f"In the job {job.name}, {note}."))
            return _listing(proven, JobResult(job.name, False, note))
        if broken:
            return rejection.regressed(after, broken)
        lacking = {test.id for test in after.failures if job.surroundings.lack(test, {})}
        unfixed = [t for t in after.failures if t.id in proven.proof.tests and t.id not in lacking]
        if unfixed and job.name in self._also_red:
            return rejection.still_failing(after, unfixed)
        return _listing(_counting(proven, after), result_of(job, after, lacking))

    def _breaks(
        self, number: int, runner: TestRunner, changes: Changes
    ) -> tuple[SuiteRun, frozenset[str]]:
        after = runner.run(changes)
        if not after.failed and after.complete:
            return after, frozenset()
        if number not in self._before:
            before = self._before[number] = runner.run({})
            # Only a run without the patch shows which steps cannot work offline.
            if after.failed & (before.results.keys() - before.passed - before.failed):
                after = runner.run(changes)
        return after, confirm_breaks(runner, changes, apparent_breaks(self._before[number], after))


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


def cannot_run(name: str, error: Exception) -> JobResult:
    return JobResult(name, False, single_line(str(error).partition("; ")[0], 200))


def result_of(job: Job, run: SuiteRun, lacking: Collection[str]) -> JobResult:
    if red := [test for test in run.failures if test.id not in lacking]:
        return JobResult(job.name, False, f"{shown(red[0].id)} is red here even without a patch")
    if not run.complete:
        return JobResult(job.name, False, single_line(run.problem or "it did not finish", 200))
    steps = job.runner.environment.recipe.steps
    scripts = [step.id for step in steps if step.script and step.id in run.results]
    has_tests = any(not run.results[test].check for test in run.passed)
    # What comes before a job's last script only prepares for it.
    did_its_work = has_tests or (scripts and scripts[-1] in run.passed)
    return JobResult(job.name, bool(did_its_work) and job.speaks_for_ci, _notes(job, run, lacking))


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
