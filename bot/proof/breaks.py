"""Tells a test that a patch broke from one that is flaky anyway."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter

from selfdebug.bot.diagnosis.causes import Group
from selfdebug.bot.diagnosis.reruns import RUNS
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import InOrder, SuiteRun, TestResult, is_green
from selfdebug.sandbox.runner.runner import TestRunner

EXTRA_RUNS = 7
SUITE_RERUNS = 2
SAMPLE = 20
_CLOSE_COMPANY = 20


def apparent_breaks(
    before: SuiteRun, after: SuiteRun, asked: Collection[str] | None = None
) -> frozenset[str]:
    # Compare passes, not failures: a test that is gone or skipped does not fail either.
    expected = before.passed if asked is None else before.passed.intersection(asked)
    # What a red step kept from running was never green.
    green = {before.results[test].step for test in before.passed}
    unreached = {
        test.id
        for test in after.failures
        if test.step and test.id not in before.results and (test.check or test.step not in green)
    }
    broken = expected.difference(after.passed, after.unrun) | (
        after.failed - before.failed - unreached
    )
    if asked is not None:
        return broken
    silenced = {
        test.id for test in before.failures if not (test.collection or test.step == test.id)
    }
    return broken | silenced.difference(after.passed, after.failed, after.unrun)


@dataclass(frozen=True)
class Blame:
    broken: frozenset[str] = frozenset()
    """Of many, only a sample."""
    anyway: frozenset[str] = frozenset()
    """These end the same way without the patch."""


def confirm_breaks(
    runner: TestRunner, changes: Changes, suspects: frozenset[str], among: SuiteRun | None = None
) -> frozenset[str]:
    return blame(runner, changes, suspects, among).broken


def blame(
    runner: TestRunner, changes: Changes, suspects: frozenset[str], among: SuiteRun | None = None
) -> Blame:
    """Rerun apparent breaks on both trees.

    `among` is the run that showed them. With it, that run's order stands in for the whole suite.
    """
    anyway: frozenset[str] = frozenset()
    if suspects and not runner.own_baseline:
        among = among or runner.run(changes, suspects)
        anyway = _same_without_patch(runner, suspects, among)
    sample = frozenset(sorted(suspects - anyway)[:SAMPLE])
    doubtful: frozenset[str] = frozenset()
    for tests in (sample, suspects - anyway - sample):
        broken, unclear = _judge_alone(runner, changes, tests)
        if broken:
            return Blame(broken, anyway)
        doubtful |= unclear

    # The rest behave alike on both trees when alone, so only their company can tell.
    for _ in range(SUITE_RERUNS):
        if doubtful:
            order = company(doubtful, among) if among else None
            patched = runner.run(changes, order)
            doubtful -= patched.passed
    if doubtful and (among or runner.seeds):
        anyway |= _alike(doubtful, runner.run({}, order), patched)
    return Blame(doubtful - anyway, anyway)


def _same_without_patch(
    runner: TestRunner, tests: frozenset[str], patched: SuiteRun
) -> frozenset[str]:
    """What passes in CI may fail here, for want of a network say."""
    alike = _alike(tests, runner.run({}, tests), patched)
    if failing := alike & patched.failed:
        close = runner.run({}, company(failing, patched, _CLOSE_COMPANY))
        alike -= failing - close.failed
    return alike


def _alike(tests: frozenset[str], one: SuiteRun, other: SuiteRun) -> frozenset[str]:
    ran = tests.intersection(one.results, other.results)
    ending = attrgetter("status", "kind")
    return frozenset(t for t in ran if ending(one.results[t]) == ending(other.results[t]))


def company(tests: frozenset[str], run: SuiteRun, most: int | None = None) -> InOrder:
    """The tests, each after those that came before it."""
    order = list(dict.fromkeys([*run.results, *sorted(tests)]))
    places = [number for number, test in enumerate(order) if test in tests]
    if most is None:
        return InOrder(order[: places[-1] + 1])
    near = {number for place in places for number in range(max(0, place - most), place + 1)}
    return InOrder(order[number] for number in sorted(near))


def _judge_alone(
    runner: TestRunner, changes: Changes, suspects: frozenset[str]
) -> tuple[frozenset[str], frozenset[str]]:
    """Those that the patch broke, and those of which a run alone tells nothing."""
    if not suspects:
        return suspects, suspects
    tests, runs_before = suspects, [runner.run({}, suspects)]
    if unknown := suspects.difference(runs_before[0].results):
        # Some cases get a new id each time, so every case of their test runs.
        tests, runs_before = suspects.union(map(_function, unknown)), []
    runs_before += [runner.run({}, tests) for _ in range(RUNS - len(runs_before))]
    runs_after = [runner.run(changes, tests) for _ in range(RUNS)]
    before, after = ([run.passed for run in runs] for runs in (runs_before, runs_after))
    doubtful = suspects - _mixed(before) - _renamed(suspects, runs_before, runs_after)
    if broken := doubtful.intersection(*before).difference(*after):
        return broken, doubtful

    # Unsteady with the patch only, so far: look harder for the same without it.
    for _ in range(EXTRA_RUNS):
        if unsteady := doubtful.intersection(_mixed(after), *before):
            doubtful -= runner.run({}, unsteady).failed
    return doubtful.intersection(_mixed(after), *before), doubtful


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


def not_green(run: SuiteRun, tests: Sequence[TestResult]) -> Group:
    return tuple(test for test in tests if not is_green(run, test))
