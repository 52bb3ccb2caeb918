"""Runs a long suite once, in waves: the likeliest to break first, and only while time is left."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from selfdebug.bot.repair.rig import Rig
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import SuiteRun
from selfdebug.sandbox.suite import joined

FIRST_WAVE = 200
MAX_STOPS = 3
"""Each stop at a failure that proves harmless costs a new start of the runner."""
_SMALL_FILE = 200


def waves_of(
    likely: Sequence[str], known: Container[str], baseline: SuiteRun
) -> Iterator[list[str] | None]:
    """Only `known` tests get into the first wave, and None stands for all the rest.

    Small files stay whole, as a test may need those above it.
    """
    by_file: defaultdict[str, list[str]] = defaultdict(list)
    for test in baseline.results.values():
        by_file[test.path].append(test.id)
    waves: tuple[dict[str, None], ...] = ({}, {})
    for name in likely:
        if name in baseline.results and not any(name in wave for wave in waves):
            file = by_file[baseline.results[name].path]
            mates = file if len(file) <= _SMALL_FILE else [name]
            is_later = name not in known or len(waves[0]) >= FIRST_WAVE
            waves[is_later].update(dict.fromkeys(mates))
    yield from (list(wave) for wave in waves if wave)
    yield None


def run_in_waves(
    rig: Rig,
    changes: Changes,
    waves: Iterator[list[str] | None],
    seconds: float,
    is_broken: Callable[[SuiteRun], bool],
) -> SuiteRun:
    """Ends early once `is_broken` says so of a part that stopped at a failure."""
    suite = SuiteRun(results={}, exit_code=0, output="", seconds=0, complete=True)
    stops = 0
    for wave in waves:
        # The last wave runs even with no time left: it then lists the tests that still exist.
        while wave is None or suite.seconds < seconds:
            watchful = stops < MAX_STOPS
            left = seconds - suite.seconds
            part = rig.run(changes, wave, skip=suite.results, fail_fast=watchful, run_seconds=left)
            if not (watchful and part.failed):
                suite = joined(suite, part)
                break
            suite = joined(suite, replace(part, other_step_failed=False))
            if is_broken(part):
                return suite
            stops += 1
    return suite
