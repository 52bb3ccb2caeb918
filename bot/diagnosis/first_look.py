"""Enough of the baseline to ask a programmer. The rest runs while the programmer thinks."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile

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
from selfdebug.bot.diagnosis.same_red import Surroundings, step_named
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.sanitize import counted
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Isolation, Recipe
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.runner.runner import TestRunner

QUICK_SECONDS = 1
"""A suite that CI ran in less is hardly slower than its red tests alone, and tells more."""


def take_first_look(
    runner: TestRunner, here: Surroundings, task: Task, say: Callable[[str], None]
) -> Baseline:
    """The whole baseline if that is quick, or if the failure does not plainly show without it."""
    environment, framework = runner.environment, framework_of(runner.environment.recipe)
    # Unconfined runs share ports, so none may go on in the background.
    if task.issue or task.flaky or task.watched or environment.isolation is Isolation.NONE:
        return take_baseline(runner, here, task, say)
    named = [Failure(test=test, message="") for test in task.tests] or task.reported
    is_quick = task.seconds is not None and task.seconds < QUICK_SECONDS
    only = _guessed_ids(named, environment.recipe, here.tree) if named else _red_step(task, runner)
    if only and not is_quick:
        say(f"Running the {counted(len(named), 'failing test') if named else 'red step'} first")
        traced = partial(seeded_run, task=task, only=only, coverage=framework.coverage)
        first, again = runner.side_by_side(traced, lambda other: other.run({}, only))
    elif (task.step and not named) or not framework.lists_tests:
        return take_baseline(runner, here, task, say)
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


def _guessed_ids(named: Sequence[Failure], recipe: Recipe, tree: SourceTree) -> list[str]:
    """Listing the suite's own ids would take as long as loading all of it."""
    framework, ids = framework_of(recipe), list[str]()
    for failure in named:
        if framework.lists_tests:
            names = spellings(failure.test)
            ids += (*names, *(posixpath.join(recipe.directory, name) for name in names))
        elif guess := framework.guess_id(failure.test, recipe.directory, tree.paths):
            ids.append(guess)
        else:
            return []
    return list(dict.fromkeys(ids))


def _red_step(task: Task, runner: TestRunner) -> list[str]:
    """Only where it spares the wait for tests: a job's other checks may well need the same fix."""
    environment = runner.environment
    red = step_named(task.step, environment.recipe.steps)
    before_tests = takewhile(lambda pair: not pair[1].processes, environment.steps)
    is_early = any(step.id == red for step, _ in before_tests)
    return [red] if is_early and environment.processes else []


def _has_all(named: Sequence[Failure], tests: Collection[str]) -> bool:
    return all(name.test in tests or match_tests([name], tests) for name in named)
