"""What is said of the red jobs that get no patch: what went wrong, and what to do about it."""

from collections.abc import Sequence
from itertools import islice

from selfdebug.bot.ci.logs.findings import Trouble
from selfdebug.bot.ci.workflows.document import read_document
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers.context import Context
from selfdebug.bot.triggers.failures import CANCELLED, FailedJob, workflow_file
from selfdebug.bot.triggers.runs import NO_START, RED, Run

MAX_DIAGNOSES = 5
_RUNS_SEARCHED = 100
_MERE_EFFECTS = (Trouble.GATE, Trouble.CANCELLED)


def unrepairable(failed_jobs: Sequence[FailedJob]) -> list[FailedJob]:
    """A gate or a cancelled job is named only if what it reports lies outside the run."""
    ran = [job for job in failed_jobs if job.unread != CANCELLED]
    causes = [job for job in ran if job.report.trouble not in _MERE_EFFECTS]
    return [job for job in causes or ran if not (job.is_test_failure or job.is_step_failure)]


def diagnoses(jobs: Sequence[FailedJob], *, is_rerun: bool = False) -> list[str]:
    """One for each way in which these jobs failed."""
    alike: dict[tuple[str, str], list[FailedJob]] = {}
    for job in jobs:
        alike.setdefault((job.unread or job.report.summary, job.barred), []).append(job)
    said = [
        f"{first.says}. {_remedy(first, is_rerun=is_rerun)}".strip()
        + (f" The same goes for {_names(others)}." if others else "")
        for first, *others in islice(alike.values(), MAX_DIAGNOSES)
    ]
    rest = [job for group in islice(alike.values(), MAX_DIAGNOSES, None) for job in group]
    return said + [f"Also red: {_names(rest)}."] * bool(rest)


def _remedy(job: FailedJob, *, is_rerun: bool) -> str:
    if job.report.trouble is Trouble.INFRASTRUCTURE:
        return f"That is no fault of the commit{'' if is_rerun else '; run the job again'}."
    elsewhere = "" if job.system == "Linux" else f"selfdebug cannot run {job.system} jobs."
    return job.report.advice or job.barred or elsewhere


def _names(jobs: Sequence[FailedJob]) -> str:
    return single_line(", ".join(job.name for job in jobs), 200)


def why_no_job(context: Context, run: Run) -> str:
    """GitHub's own reason is only on the run's page, and not in its API."""
    said = f"No job ran, as GitHub did not accept {run.path}."
    try:
        if text := workflow_file(context, run.path, run.commit):
            read_document(text, run.path)
    except ConfigError as error:
        return f"{said} {single_line(str(error), 300)}."
    return f"{said} The run's page gives the reason, and `actionlint` finds most such mistakes."


def unstarted_runs(context: Context) -> list[Run]:
    """The latest runs of workflows that GitHub refused, which start no other workflow either."""
    path = f"/repos/{context.repo}/actions/runs"
    latest: dict[tuple[int, str], Run] = {}
    for item in islice(context.client.pages(path, key="workflow_runs"), _RUNS_SEARCHED):
        run = Run.of(item)
        latest.setdefault((run.workflow_id, run.branch), run)
    # GitHub names a run by its path if it could not read the file, or the file gives no name.
    return [
        run
        for run in latest.values()
        if run.conclusion == NO_START or (run.conclusion in RED and run.workflow == run.path)
        if not context.client.get(f"{path}/{run.id:d}/jobs", per_page=1)["jobs"]
    ]
