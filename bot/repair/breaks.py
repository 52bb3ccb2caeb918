"""Tells a test that a patch broke from one that is flaky anyway."""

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
    return (expected - after.passed) | (after.failed - before.failed)


def confirm_breaks(rig: Rig, changes: Changes, suspects: frozenset[str]) -> frozenset[str]:
    """Rerun apparent breaks on both trees, and return those that the patch is to blame for."""
    if not suspects:
        return suspects
    before = [rig.run({}, suspects).passed for _ in range(RUNS)]
    after = [rig.run(changes, suspects).passed for _ in range(RUNS)]
    doubtful = suspects - _mixed(before)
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


def _mixed(passes: list[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*passes) - passes[0].intersection(*passes)
