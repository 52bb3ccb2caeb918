"""Extends a proof to the rest of CI: the job's other steps, and the other jobs."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.diagnosis.failures import describe_failures
from selfdebug.bot.diagnosis.same_red import Surroundings, cause_of, shown
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.breaks import apparent_breaks, confirm_breaks
from selfdebug.bot.proof.other_projects import OtherProjects, Project
from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.rejection import FEEDBACK_TOKENS, Rejection
from selfdebug.bot.records.run import JobResult, Verdict
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import SandboxError, Step
from selfdebug.sandbox.results import Status, SuiteRun
from selfdebug.sandbox.runner.rebuilds import RebuildFailed

_NO_TIME = "`budget.proof_seconds` ran out"


class Job(Project, Protocol):
    @property
    def name(self) -> str: ...
    @property
    def surroundings(self) -> Surroundings: ...
    def require_its_python(self) -> None: ...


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
        self._before: dict[str, SuiteRun] = {}
        self._cannot_run: dict[str, JobResult] = {}

    def prove(self, proven: Proven) -> Proven | Rejection:
        result = self._rest_of_job(proven)
        result = result if isinstance(result, Rejection) else self._projects.prove(result)
        if isinstance(result, Rejection):
            return result
        seconds, began, listed = self._home.config.budget.proof_seconds, time.monotonic(), []
        for job in self._jobs:
            if isinstance(job, JobResult):
                listed.append(job)
            elif seconds and time.monotonic() - began > seconds:
                listed.append(JobResult(job.name, False, _NO_TIME))
            elif isinstance(outcome := self._other_job(job, result), Rejection):
                summary = single_line(f"in the job {job.name}, {outcome.summary}")
                feedback = f"In CI's job {job.name}: {outcome.feedback}"
                return Rejection(outcome.verdict, summary, feedback)
            else:
                listed.append(outcome)
        unrun = ", ".join(job.name for job in listed if job.note == _NO_TIME)
        doubts = (*result.doubts, *([f"{_NO_TIME} before these jobs: {unrun}."] if unrun else []))
        proof = replace(result.proof, jobs=(*result.proof.jobs, *listed))
        return replace(result, proof=proof, doubts=doubts)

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
            skipped = _skipped(baseline.suite, home.runner.environment.recipe.steps, lacking)
            proof = replace(proof, jobs=(JobResult(home.name, not red, red or skipped),))
        next_red = [test for test in failures if test.id not in lacking and test.step]
        if other_causes or not next_red:
            return replace(proven, proof=proof)
        doubt = f"The job is still red, at {shown(next_red[0].id)}: {cause_of(next_red[0])}"
        feedback = (
            "That turns the red step green, and the job goes on to fail in another. Keep your "
            "change, mend this too, and submit the whole patch.\n\n"
            + describe_failures(next_red, FEEDBACK_TOKENS)
        )
        return replace(proven, proof=proof, doubts=(*proven.doubts, doubt), unfinished=feedback)

    def _other_job(self, job: Job, proven: Proven) -> JobResult | Rejection:
        if job.name in self._cannot_run:
            return self._cannot_run[job.name]
        job.say(f"Running CI's job {job.name} with the patch")
        try:
            job.require_its_python()
            with job.runner.fresh() as runner:
                after = runner.run(proven.changes)
                if after.failed:
                    if job.name not in self._before:
                        self._before[job.name] = runner.run({})
                    before = self._before[job.name]
                    suspects = apparent_breaks(before, after)
                    if broken := confirm_breaks(runner, proven.changes, suspects):
                        return rejection.regressed(after, broken)
        except RebuildFailed as error:
            feedback = rejection.install_feedback(error)
            return Rejection(Verdict.REGRESSED, single_line(str(error)), feedback)
        except SandboxError as error:
            if error.retryable:
                raise
            return self._cannot_run.setdefault(job.name, cannot_run(job.name, error))
        lacking = {test.id for test in after.failures if job.surroundings.lack(test, {})}
        unfixed = [t for t in after.failures if t.id in proven.proof.tests and t.id not in lacking]
        if unfixed and job.name in self._also_red:
            return rejection.still_failing(after, unfixed)
        return result_of(job.name, after, job.runner.environment.recipe.steps, lacking)


def cannot_run(name: str, error: Exception) -> JobResult:
    return JobResult(name, False, single_line(str(error).partition("; ")[0], 200))


def result_of(
    name: str, run: SuiteRun, steps: Sequence[Step], lacking: Collection[str]
) -> JobResult:
    if red := [test for test in run.failures if test.id not in lacking]:
        return JobResult(name, False, f"{shown(red[0].id)} is red here even without the patch")
    if not run.complete:
        return JobResult(name, False, single_line(run.problem or "it did not finish", 200))
    scripts = [step.id for step in steps if step.script and step.id in run.results]
    has_tests = any(not run.results[test].check for test in run.passed)
    # What comes before a job's last script only prepares for it.
    did_its_work = has_tests or (scripts and scripts[-1] in run.passed)
    return JobResult(name, bool(did_its_work), _skipped(run, steps, lacking))


def _skipped(run: SuiteRun, steps: Sequence[Step], lacking: Collection[str]) -> str:
    results = (run.results[step.id] for step in steps if step.script and step.id in run.results)
    left = [
        f"{shown(result.id)}: {'it fails only here' if result.id in lacking else result.message}"
        for result in results
        if result.status is Status.SKIPPED or result.id in lacking
    ]
    return single_line(f"skipped {'; '.join(left)}", 200) if left else ""
