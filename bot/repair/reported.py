"""From what a CI log or report says to a task, and a config that repeats what CI ran."""

from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.reports import Report
from selfdebug.bot.records.task import Task


def reported_task(report: Report, name: str) -> Task:
    if not report.failures:
        raise SelfdebugError(
            f"{name} names no failed test ({report.summary}); give the log of the job that tests"
        )
    return Task(reported=report.failures)


def config_like_ci(config: Config, report: Report) -> Config:
    """The config's own keys win over what the log shows."""
    seed = {key: value for key, value in report.seeds.items() if key == "PYTHONHASHSEED"}
    return config.overridden(
        test=config.test or report.test_command, env={**report.env, **seed, **config.env}
    )
