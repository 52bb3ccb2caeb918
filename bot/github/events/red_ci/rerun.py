"""Runs the tests as CI did, at no cost in tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.causes import as_cause
from selfdebug.bot.evidence.tracebacks import LIMIT_KINDS
from selfdebug.bot.github.checkout import Checkout
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.red_ci.failure import CiFailure, lacks_python, not_red_here
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.task import Cause
from selfdebug.bot.repair.journal import Journal
from selfdebug.bot.repair.repairer import Repairer
from selfdebug.bot.repair.survey import Group, Survey
from selfdebug.bot.repair.triage import targets
from selfdebug.sandbox.contract import Cancelled, SandboxError, Toolchain


@dataclass(frozen=True)
class Rerun:
    repairer: Repairer
    causes: tuple[Cause, ...]
    """Of what CI complains of; what is red only here is left out."""
    red: frozenset[str]
    notes: tuple[str, ...]


@contextmanager
def rerun(
    context: Context, checkout: Checkout, failure: CiFailure, fork_pull: int = 0
) -> Iterator[Rerun | RunRecord]:
    """A record says why the tests could not run."""
    configs = _configs(context, failure)
    for config in configs:
        with context.repairer(checkout, config, fork_pull=fork_pull) as repairer:
            try:
                survey = repairer.survey(failure.task.reported)
            except (SandboxError, SelfdebugError, Cancelled) as error:
                if config is not configs[-1] and not isinstance(error, Cancelled):
                    continue
                yield repairer.run(failure.task, config, partial(_fail, checkout, error))
                return
            lacking = lacks_python(failure.leg)
            notes = [note for note in (*checkout.notes, *failure.notes) if note != lacking]
            if _follows_ci_python(context, failure) and not config.python:
                notes.append(lacking)
            causes = tuple(map(as_cause, _complained_of(failure, survey)))
            red = frozenset(test.id for test in survey.red)
            yield Rerun(repairer, causes, red, (*notes, *not_red_here(failure, red)))
            return


def _follows_ci_python(context: Context, failure: CiFailure) -> bool:
    return bool(failure.leg.report.python) and not (context.config.python or context.config.image)


def _configs(context: Context, failure: CiFailure) -> list[Config]:
    """With CI's Python, if it is here or an image may bring it; failing that, with any."""
    config = failure.config
    may_pull = context.settings.toolchain is Toolchain.IMAGE
    if not (_follows_ci_python(context, failure) and (config.python or may_pull)):
        return [config]
    return [config.overridden(python=version) for version in (failure.leg.report.python, "")]


def _complained_of(failure: CiFailure, survey: Survey) -> tuple[Group, ...]:
    if failure.task.reported:
        return targets(failure.task, survey)
    # CI named no test, so only what can stop a whole run explains it.
    return tuple(g for g in survey.groups if any(t.collection or t.kind in LIMIT_KINDS for t in g))


def _fail(checkout: Checkout, error: Exception, journal: Journal) -> RunRecord:
    journal.update(commit=checkout.commit)
    raise error
