"""Shows that a flaky test no longer fails, in enough runs that luck is no explanation."""

import time
from dataclasses import replace
from datetime import date
from itertools import chain, islice
from math import comb

from selfdebug.bot.diagnosis.flakiness import StrainedRunner, awkward_moments
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.records.run import Rates

LEVEL = 0.01
FEWEST_RUNS, MOST_RUNS = 30, 300
MOST_SECONDS = 900
_FRESH_SEEDS = 1000


def chance(failures: int, runs: int, passes: int) -> float:
    """Fisher's exact test, one-sided: that a patch which does nothing gets none of the failures."""
    return comb(runs, failures) / comb(runs + passes, failures)


def runs_needed(failures: int, runs: int) -> int:
    counts = range(FEWEST_RUNS, MOST_RUNS)
    return next((passes for passes in counts if chance(failures, runs, passes) < LEVEL), MOST_RUNS)


def prove_steady(red: Reproduction, proven: Proven) -> Proven | Rejection:
    """Any patch for a test that is not flaky passes as it is."""
    before = red.runner
    if not isinstance(before, StrainedRunner):
        return proven
    strain, needed = before.strain, runs_needed(before.failures, before.runs)
    red.meter.say(f"Running it {needed} times {strain.how}")
    counted = islice(strain.seeds(before.names, _FRESH_SEEDS), needed)
    # A patch may only move the bad moment, so the others must pass too.
    moments = awkward_moments(date.today()) if strain.moments else ()
    others = islice(replace(strain, moments=moments).seeds(before.names, 1), len(moments))
    deadline, passes = time.monotonic() + MOST_SECONDS, -len(moments)
    with before.fresh() as runner:
        for seeds in chain(others, counted):
            run = runner.run(proven.changes, strain.order(before.tests), seeds=seeds)
            if left := [test for test in red.bug.failures[0] if test.id not in run.passed]:
                how = f"That is in one of many runs {strain.how}, so it is still flaky."
                return rejection.still_failing(replace(run, problem=run.problem or how), left)
            passes += 1
            if passes > 0 and time.monotonic() > deadline:
                break
    rates = Rates(
        how=strain.how,
        failures_before=before.failures,
        runs_before=before.runs,
        runs_after=passes,
        p_value=chance(before.failures, before.runs, passes),
    )
    doubt = "It failed too seldom, for the runs that there was time for, to rule out luck."
    return replace(
        proven,
        proof=replace(proven.proof, rates=rates, red_runs=before.failures, green_runs=passes),
        doubts=(*proven.doubts, *[doubt] * (rates.p_value >= LEVEL)),
    )
