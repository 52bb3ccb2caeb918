"""Tells a test that a patch broke from one that is flaky anyway."""

from collections import Counter
from collections.abc import Collection

from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.survey import RUNS
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import SuiteRun

EXTRA_RUNS = 7
SUITE_RERUNS = 2


def apparent_breaks(
    before: SuiteRun, after: SuiteRun, asked: Collection[str] | None = None
) -> frozenset[str]:
    # Compare passes, not failures: a test that is gone or skipped does not fail either.
    expected = before.passed if asked is None else before.passed.intersection(asked)
    broken = (expected - after.passed) | (after.failed - before.failed)
    if asked is not None:
        return broken
    silenced = {test.id for test in before.failures if not test.collection}
    return broken | (silenced - after.passed - after.failed)


def confirm_breaks(rig: Rig, changes: Changes, suspects: frozenset[str]) -> frozenset[str]:
    """Rerun apparent breaks on both trees, and return those that the patch is to blame for."""
    if not suspects:
        return suspects
    # Every case of a test runs, as some cases get a new id each time.
    functions = {_function(test) for test in suspects}
    runs_before = [rig.run({}, functions) for _ in range(RUNS)]
    runs_after = [rig.run(changes, functions) for _ in range(RUNS)]
    before, after = ([run.passed for run in runs] for runs in (runs_before, runs_after))
    doubtful = suspects - _mixed(before) - _renamed(suspects, runs_before, runs_after)
    if broken := doubtful.intersection(*before).difference(*after):
        return broken

    # Unsteady with the patch only, so far: look harder for the same without it.
    for _ in range(EXTRA_RUNS):
        if unsteady := doubtful.intersection(_mixed(after), *before):
            doubtful -= rig.run({}, unsteady).failed
    if broken := doubtful.intersection(_mixed(after), *before):
        return broken

    # The rest behave alike on both trees when alone, so only the whole suite can tell.
    for _ in range(SUITE_RERUNS):
        if doubtful:
            doubtful -= rig.run(changes).passed
    return doubtful


def _renamed(tests: frozenset[str], before: list[SuiteRun], after: list[SuiteRun]) -> set[str]:
    """Cases named after a random value or the time, whose test passes as many cases as before."""

    def passes(runs: list[SuiteRun]) -> Counter[str]:
        return Counter(_function(test) for run in runs for test in run.passed)

    had, has = passes(before), passes(after)
    unseen = tests.difference(*(run.results for run in (*before, *after)))
    return {test for test in unseen if 0 < had[_function(test)] <= has[_function(test)]}


def _function(test: str) -> str:
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def _mixed(passes: list[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*passes) - passes[0].intersection(*passes)
