"""Enough of the baseline to ask a programmer. The rest runs while the programmer thinks."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from selfdebug.bot.ci.test_names import match_tests, spellings
from selfdebug.bot.diagnosis.baseline import (
    Baseline,
    announce,
    seeded_run,
    summarise,
    take_baseline,
    targets,
)
from selfdebug.bot.diagnosis.reruns import Reruns
from selfdebug.bot.diagnosis.same_red import Surroundings
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.sanitize import counted
from selfdebug.sandbox.contract import Isolation
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.runner.runner import TestRunner

QUICK_SECONDS = 1
"""A suite that CI ran in less is hardly slower than its red tests alone, and tells more."""


def take_first_look(
    runner: TestRunner, here: Surroundings, task: Task, say: Callable[[str], None]
) -> Baseline:
    """The whole baseline if that is quick, or if the failure does not plainly show without it."""
    environment = runner.environment
    named = [Failure(test=test, message="") for test in task.tests] or task.reported
    is_about_tests = (named or not task.step) and not (task.issue or task.flaky or task.watched)
    # Unconfined runs share ports, so none may go on in the background.
    is_confined = environment.isolation is not Isolation.NONE
    if not (is_about_tests and is_confined and framework_of(environment.recipe).lists_tests):
        return take_baseline(runner, here, task, say)
    if named and (task.seconds is None or task.seconds >= QUICK_SECONDS):
        say(f"Running the {counted(len(named), 'failing test')} first")
        runner.expect(1)
        only = list(dict.fromkeys(_guessed_ids(named, environment.recipe.directory)))
        traced = partial(seeded_run, task=task, only=only, coverage=True)
        first, again = runner.side_by_side(traced, lambda other: other.run({}, only))
    else:
        announce(runner, say)
        first = seeded_run(runner, task, coverage=True, hurry=True)
        if not first.unrun:
            return take_baseline(runner, here, task, say, first)
        again = runner.run({}, first.failed)
    reruns = Reruns(runner, first)
    reruns.compare(first.failed, [again])
    if first.complete and not reruns.needs and _has_all(named, reruns.red):
        with suppress(EnvironmentFault):  # The rest may hold a failure that can be repaired.
            part = summarise(reruns, here, task, lambda _: None)
            if targets(task, part) and _has_all(named, {test.id for test in part.red}):
                say(f"{counted(len(part.red), 'test')} failed twice; the rest run meanwhile")
                return replace(part, is_partial=True)
    return take_baseline(runner, here, task, say)


def _guessed_ids(named: Sequence[Failure], directory: str) -> Iterator[str]:
    """Listing the suite's own ids would take as long as loading all of it."""
    for failure in named:
        for name in spellings(failure.test):
            yield from (name, posixpath.join(directory, name))


def _has_all(named: Sequence[Failure], tests: Collection[str]) -> bool:
    return all(name.test in tests or match_tests([name], tests) for name in named)
