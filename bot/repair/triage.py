"""Decides which failures a task is about, and what to say when none is red."""

from selfdebug.bot.evidence.reports import match_tests
from selfdebug.bot.inert import counted
from selfdebug.bot.records.run import Outcome, Reason
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.survey import Group, Survey


def targets(task: Task, survey: Survey) -> tuple[Group, ...]:
    """The groups of which the repair must turn one green."""
    if task.tests:
        named = tuple(test for test in survey.red if test.id in task.tests)
        return (named,) if named else ()
    if task.reported:
        # What fails only here, for want of a network say, is not what CI complains of.
        reported = match_tests(task.reported, (test.id for test in survey.red))
        return tuple(group for group in survey.groups if any(t.id in reported for t in group))
    return survey.groups


def nothing_to_repair(task: Task, survey: Survey) -> tuple[Outcome, Reason, str]:
    flaky = frozenset(survey.flaky)
    if task.reported:
        flaky = match_tests(task.reported, flaky)
    elif task.tests:
        flaky = flaky.intersection(task.tests)
    if flaky:
        message = f"{counted(len(flaky), 'test')} both passed and failed on the same code"
        return Outcome.FLAKY, Reason.UNSTEADY, f"{message}: {', '.join(sorted(flaky)[:5])}"
    if not task.reported and not task.tests:
        message = f"Nothing fails: {counted(len(survey.baseline.passed), 'test')} passed"
        return Outcome.ALREADY_GREEN, Reason.PASSING, message
    passed = survey.baseline.passed
    if passing := match_tests(task.reported, passed) | passed.intersection(task.tests):
        message = (
            f"{counted(len(passing), 'reported test')} passed every time here, so the "
            "failure is flaky or depends on CI's environment"
        )
        return Outcome.NOT_REPRODUCED, Reason.PASSING, message
    message = "The reported tests did not run here; set `test` and `setup` to what CI runs"
    return Outcome.NOT_REPRODUCED, Reason.ENVIRONMENT, message
