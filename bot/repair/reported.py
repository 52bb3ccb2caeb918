"""From what a CI log or report says to a task, and a config that repeats what CI ran."""

from dataclasses import dataclass

from pydantic import Field

from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.reports import Report
from selfdebug.bot.records.task import Task


@dataclass(frozen=True, kw_only=True)
class FailedJob:
    workflow: str
    """The file's path in the repo."""
    name: str
    """As GitHub shows it, matrix values included."""
    event: str = "push"
    script: str = ""
    """Of the step that failed."""
    command: str = ""
    """The config's `test`, if that came from the log and not from the config file."""
    variables: frozenset[str] = frozenset()
    """Likewise, the names in the config's `env` that came from the log."""
    trusted_workflow: bytes = b""
    """For a fork, that file as the default branch has it."""


class _JobConfig(Config):
    """The job is no key of the config file, but goes wherever the config goes."""

    job: FailedJob = Field(exclude=True)

    def overridden(self, **values: object) -> Config:
        return for_job(super().overridden(**values), self.job)


def for_job(config: Config, job: FailedJob) -> Config:
    """A config whose open keys are filled in from this job's part of the workflow."""
    return _JobConfig.model_construct(set(config.model_fields_set), **dict(config) | {"job": job})


def job_of(config: Config) -> FailedJob | None:
    return config.job if isinstance(config, _JobConfig) else None


def reported_task(report: Report, name: str) -> Task:
    if not report.failures:
        raise SelfdebugError(
            f"{name} names no failed test ({report.summary}); give the log of the job that tests"
        )
    return task_of(report)


def task_of(report: Report) -> Task:
    return Task(
        reported=report.failures,
        passed=report.passed,
        passed_first=report.passed_first,
        seeds=tuple(report.seeds.items()),
        versions=report.versions,
    )


def config_like_ci(config: Config, report: Report) -> Config:
    """The config's own keys win over what the log shows."""
    seed = {key: value for key, value in report.seeds.items() if key == "PYTHONHASHSEED"}
    return config.overridden(
        test=config.test or report.test_command, env={**report.env, **seed, **config.env}
    )
