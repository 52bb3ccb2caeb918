"""Runs the tests before any repair, and makes a record of it if they cannot run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.journal import Journal
from selfdebug.bot.repair.repairer import Repairer
from selfdebug.bot.repair.survey import Survey
from selfdebug.sandbox.contract import Cancelled, SandboxError

FAULTS = (SandboxError, SelfdebugError, Cancelled)


@dataclass(frozen=True)
class Surveyed:
    repairer: Repairer
    config: Config
    survey: Survey


@contextmanager
def surveyed(
    open_repairer: Callable[[Config], Repairer], configs: Sequence[Config], task: Task, commit: str
) -> Iterator[Surveyed | RunRecord]:
    """With the first config under which the tests run. A record says why they ran under none."""
    for tried, config in enumerate(configs, 1):
        with open_repairer(config) as repairer:
            try:
                survey = repairer.survey(task)
            except FAULTS as error:
                if tried < len(configs) and not isinstance(error, Cancelled):
                    continue
                yield error_record(repairer, task, config, commit, error)
            else:
                yield Surveyed(repairer, config, survey)
            return


def error_record(
    repairer: Repairer, task: Task, config: Config, commit: str, error: BaseException
) -> RunRecord:
    """The record that a repair would have left, without building the environment again."""

    def fail(journal: Journal) -> NoReturn:
        journal.update(commit=commit)
        raise error

    return repairer.run(task, config, fail)
