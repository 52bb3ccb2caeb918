"""The CI job that failed, and the task that its log or report gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from selfdebug.bot.ci.logs.findings import Report, Trouble
from selfdebug.bot.ci.logs.parser import WORKSPACE
from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.task import RedStep, Task
from selfdebug.sandbox.checks import split_checks

_MAX_PARTS = 50
_BEYOND_A_PATCH = (
    Trouble.CANCELLED,
    Trouble.INFRASTRUCTURE,
    Trouble.PERMISSION,
    Trouble.WORKFLOW,
    Trouble.GATE,
    Trouble.AUDIT,
)


@dataclass(frozen=True, kw_only=True)
class CIJob:
    """A job to repeat, with what its log shows. The config's own keys win over all of it."""

    workflow: str = ""
    """The file's path in the repo; empty if only a log is at hand."""
    name: str = ""
    """As GitHub shows it, matrix values included."""
    event: str = "push"
    was_run: bool = True
    """False if the job is only named, and no run of it is repeated."""
    key: str = ""
    """If a job is named as a whole, its key. Its other legs are then asked about too."""
    started: str = ""
    """When its run began, as GitHub writes it."""
    script: str = ""
    """The script of the step that failed; empty in a replay."""
    command: str = ""
    """The test command that the log shows."""
    check: str = ""
    """The check that failed, if the job failed in one."""
    env: Mapping[str, str] = field(default_factory=dict)
    also_red: tuple[str, ...] = ()
    """The names of the workflow's other jobs and legs that failed in the same way."""
    trusted_workflow: bytes = b""
    """For a fork, the workflow file as the default branch has it."""


def logged_job(report: Report) -> CIJob:
    """What a log alone says of its job."""
    seed = {key: value for key, value in report.seeds.items() if key == "PYTHONHASHSEED"}
    return CIJob(command=report.test_command, env={**report.env, **seed})


def replay(config: Config, job: CIJob) -> tuple[Config, CIJob]:
    """Prepares to repeat an earlier proof, whose command and variables win over the config's."""
    config = config.overridden(env={k: v for k, v in config.env.items() if k not in job.env})
    if job.command in ("", config.test):
        return config, replace(job, command="")
    # A proof records one command: the check that failed, and then the tests.
    check, test = _leading_check(job.command)
    return config.overridden(test=""), replace(job, command=test, check=check)


def _leading_check(command: str) -> tuple[str, str]:
    parts = command.split(" && ", _MAX_PARTS)
    for end in range(len(parts), 0, -1):
        check = " && ".join(parts[:end])
        if split_checks(parts[end - 1])[0] and not split_checks(check)[1]:
            return check, " && ".join(parts[end:])
    return "", command


def reported_task(report: Report, name: str) -> Task:
    if not (report.failures or is_repairable(report)):
        remedy = report.advice.rstrip(".") or "give the log of a job that the code turned red"
        raise SelfdebugError(f"{name} names no failed test ({report.summary}); {remedy}")
    return task_of(report)


def is_repairable(report: Report) -> bool:
    """A step failed in a way that a patch to the code may mend."""
    if report.trouble is None or report.trouble in _BEYOND_A_PATCH or report.advice:
        return False
    is_check = report.trouble in (Trouble.LINT, Trouble.TYPES)
    return bool(report.step or (report.action and is_check))


def task_of(report: Report) -> Task:
    step = RedStep(
        script=report.step or report.action,
        kind=report.trouble or "",
        summary=report.trouble_summary,
        details=WORKSPACE.sub(".", report.details),
    )
    return Task(
        step=step if step.script or (step.kind and not report.failures) else None,
        reported=report.failures,
        passed=report.passed,
        passed_first=report.passed_first,
        seconds=report.seconds,
        seeds=tuple(report.seeds.items()),
        versions=report.versions,
    )
