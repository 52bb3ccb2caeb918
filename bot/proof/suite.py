"""Runs a whole suite in other ways than as one command: in batches, or side by side."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import dropwhile
from typing import Unpack

from selfdebug.bot.background import background
from selfdebug.sandbox.checks import only_lints, split_checks
from selfdebug.sandbox.contract import Changes, SandboxError
from selfdebug.sandbox.job.environment import Environment
from selfdebug.sandbox.job.steps import OWN_CHECK, OWN_TEST
from selfdebug.sandbox.languages.python.tests import is_one_runner
from selfdebug.sandbox.results import RunOptions, SuiteRun, joined
from selfdebug.sandbox.runner.runner import TestRunner


def run_afresh(
    runner: TestRunner,
    changes: Changes,
    only: Collection[str] | None = None,
    **options: Unpack[RunOptions],
) -> SuiteRun:
    with runner.fresh() as own:
        return own.run(changes, only, **options)


# In batches, for a suite that may not fit in one command's time limit, or in the user's budget.

FIRST_BATCH = 200
MAX_STOPS = 3
"""Each stop at a failure that proves harmless costs a new start of the runner."""
_SMALL_FILE = 200
_COMMAND_SHARE = 0.8
"""Of a command's time limit. The rest is for the last test, and for listing those left."""


def likeliest_first(
    likely: Sequence[str], traced: Container[str], before: SuiteRun
) -> list[list[str]]:
    """Up to two batches: tests seen to reach the patch, then others that may.

    Small files stay whole, as a test may need those above it.
    """
    by_file: defaultdict[str, list[str]] = defaultdict(list)
    for test in before.results.values():
        by_file[test.path].append(test.id)
    batches: tuple[dict[str, None], ...] = ({}, {})
    for name in likely:
        if name in before.results and not any(name in batch for batch in batches):
            file = by_file[before.results[name].path]
            mates = file if len(file) <= _SMALL_FILE else [name]
            is_later = name not in traced or len(batches[0]) >= FIRST_BATCH
            batches[is_later].update(dict.fromkeys(mates))
    return [list(batch) for batch in batches if batch]


def run_in_batches(
    runner: TestRunner,
    changes: Changes,
    first: Sequence[list[str]],
    budget: float | None,
    is_broken: Callable[[SuiteRun], bool] | None,
) -> SuiteRun:
    """Run `first`, then every other test.

    With `is_broken`, a run stops at a failure, and ends there if the patch is to blame.
    """
    suite = SuiteRun(results={}, exit_code=0, output="", seconds=0, complete=True)
    seconds = math.inf if budget is None else budget
    per_command = _COMMAND_SHARE * runner.environment.limits.command_seconds
    stops = 0
    for batch in (*first, None):
        # The last batch runs even with no time left: it then lists the tests that still exist.
        while batch is None or suite.seconds < seconds:
            fail_fast = is_broken is not None and stops < MAX_STOPS
            left, before = min(seconds - suite.seconds, per_command), len(suite.results)
            done = [test.id for test in suite.results.values() if not test.check]
            part = runner.run(changes, batch, skip=done, fail_fast=fail_fast, run_seconds=left)
            if is_broken and fail_fast and part.failed:
                suite = joined(suite, replace(part, other_step_failed=False))
                if is_broken(part):
                    return suite
                stops += 1
                continue
            suite = joined(suite, part)
            if not part.unrun or len(suite.results) == before or suite.seconds >= seconds:
                break
    return suite


# In shards, side by side.

WORTH_A_SHARD = 3
"""The seconds that one must save, as it loads the whole suite again."""


def plan_shards(before: SuiteRun, everywhere: Collection[str], most: int) -> list[set[str]]:
    """The tests that each shard alone runs; none unless that pays.

    Whatever a patch does to one test's successors must show, so the tests that may reach it run
    in every shard, in their place. So do the others of their files, which they may need.
    """
    tests = [test for test in before.results.values() if not test.check]
    common = {test.path for test in tests if test.id in everywhere}
    seconds: defaultdict[str, float] = defaultdict(float)
    for test in tests:
        if test.path not in common:
            seconds[test.path] += test.seconds
    total = sum(seconds.values())
    count = max(n for n in range(1, most + 1) if n == 1 or total / n >= WORTH_A_SHARD)
    loads, shard_of = [0.0] * count, {}
    for path in sorted(seconds, key=seconds.__getitem__, reverse=True):
        shard_of[path] = lightest = loads.index(min(loads))
        loads[lightest] += seconds[path]
    if total - max(loads) < WORTH_A_SHARD:
        return []
    shards = ({test.id for test in tests if shard_of.get(test.path) == n} for n in range(count))
    return [shard for shard in shards if shard]


def can_shard(job: Environment) -> bool:
    """One step has the tests, and no later one needs what they leave, as a coverage report does."""
    steps = [(step.origin == OWN_TEST or bool(seen.processes), seen) for step, seen in job.steps]
    later = [*dropwhile(lambda step: not step[0], steps)][1:]
    # The first run ran no tests, so such a step failed there.
    return not any(has_tests or (seen.failure and not seen.skip) for has_tests, seen in later)


def run_in_shards(runner: TestRunner, changes: Changes, shards: Sequence[set[str]]) -> SuiteRun:
    """Each leaves out the others' tests, so that new ones run too."""
    first, *rest = (set[str]().union(*shards) - shard for shard in shards)
    runner.expect(len(rest))
    with background(len(rest)) as pool:
        others = [pool.submit(run_afresh, runner, changes, skip=s, is_shard=True) for s in rest]
        parts = [
            runner.run(changes, skip=first, is_shard=True),
            *(other.result() for other in others),
        ]
    # `joined` lets a pass stand for a skip, which here would hide one.
    skipped = {n: r for part in parts for n, r in part.results.items() if n not in part.passed}
    suite = reduce(joined, parts)
    doubtful = {name: skipped[name] for name in suite.passed.intersection(skipped)}
    return replace(suite, results={**suite.results, **doubtful})


# Linters beside the tests.


def separable_checks(job: Environment, before: SuiteRun) -> frozenset[str]:
    """Those that were green, and that neither need the tests nor serve them; if that pays."""
    checks = before.passed.intersection(_independent_checks(job))
    seconds = sum(before.results[check].seconds for check in checks)
    return checks if min(seconds, before.seconds - seconds) >= WORTH_A_SHARD else frozenset()


def _independent_checks(job: Environment) -> Iterator[str]:
    for step, seen in job.steps:
        if job.venv:  # Each check starts from a clean tree.
            yield from [step.id] * (step.origin == OWN_CHECK)
        elif only_lints(step, job.source.folder):
            yield step.id
        elif not is_one_runner(step.script) and (seen.processes or split_checks(step.script)[0]):
            return  # A run of checks alone passes over it, and it may write what they read.


def beside_checks(
    runner: TestRunner,
    changes: Changes,
    checks: frozenset[str],
    run_rest: Callable[[TestRunner], SuiteRun],
) -> SuiteRun:
    """Load may fail a check, so any that does not pass runs again when the rest is done."""
    if not checks:
        return run_rest(runner)
    with background(1, may_stop=True) as pool:
        begun = pool.submit(run_afresh, runner, changes, checks)
        rest = run_rest(replace(runner, elsewhere=checks))
        with suppress(SandboxError):
            if checks <= begun.result().passed:
                return joined(begun.result(), rest)
    return joined(runner.run(changes, checks), rest)
