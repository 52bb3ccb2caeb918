"""Holds a look at the past to its share of the run."""

import time
from collections.abc import Sequence
from enum import Enum, auto

from selfdebug.bot.repair.history.narrow import OutOfTrials
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.results import SuiteRun, TestResult
from selfdebug.sandbox.suite import is_green

TIME_SHARE = 0.25
"""Of the time that is left. The programmer needs the rest."""


class Seen(Enum):
    GREEN = auto()
    RED = auto()
    UNCLEAR = auto()
    """The tests did not run, or failed in another way than today."""


def seen_in(run: SuiteRun, red: Sequence[TestResult]) -> Seen:
    if all(is_green(run, test) for test in red):
        return Seen.GREEN
    today = {(test.id, test.kind) for test in red}
    return Seen.RED if any((t.id, t.kind) in today for t in run.failures) else Seen.UNCLEAR


class Ration:
    def __init__(self, bench: SandboxBench, trials: int) -> None:
        self._bench, self._left = bench, trials
        self._deadline = time.monotonic() + TIME_SHARE * bench.allowance().seconds

    def take(self) -> None:
        self._bench.allowance()
        if self._left <= 0 or time.monotonic() > self._deadline:
            raise OutOfTrials
        self._left -= 1
