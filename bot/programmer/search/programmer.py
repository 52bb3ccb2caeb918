"""Shares the time between the groups of failures, and picks among the edits that pass."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.programmer.contract import Declined, Proposal, Workbench
from selfdebug.bot.programmer.search.account import as_patch, as_refusal, describe, out_of_reach
from selfdebug.bot.programmer.search.hunt import Hunt
from selfdebug.bot.records.run import Round
from selfdebug.sandbox.results import TestResult

_SECONDS_BETWEEN_NEWS = 10
_SECONDS_KEPT_FOR_PROOF = 30


class SearchProgrammer:
    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        """`seconds` is the total over all calls. A try that has begun is finished."""
        self._seconds = seconds
        self._clock = clock
        self._spent = 0.0
        self._case: Case | None = None
        self._hunts: list[Hunt] = []

    def propose(
        self, case: Case, history: Sequence[Round], bench: Workbench, *, fresh_start: bool
    ) -> Proposal:
        """Carries on where the last call stopped. A search has nothing to start afresh."""
        if case != self._case:
            groups = (group for group in case.failures if _is_within_reach(case, group))
            self._case, self._hunts = case, [Hunt(case, group) for group in groups]
        if not self._hunts:
            return out_of_reach(case)
        bench.say("Trying small edits at the suspect lines")
        told = self._spent
        while hunt := self._next_hunt(bench):
            leader = hunt.finalists[:1]
            if leader and (hunt.is_settled or self._must_conclude(bench)):
                with self._timing(hunt):
                    best = hunt.take_best(bench)
                if best:
                    return as_patch(hunt, best)
                continue
            with self._timing(hunt) as is_late:
                hunt.advance(history, bench, is_late)
            if hunt.finalists and not leader:
                found = describe(hunt.finalists[0].candidate)
                bench.say(f"The failing tests pass after {found}; looking for rivals")
            elif hunt.attempts and self._spent - told >= _SECONDS_BETWEEN_NEWS:
                told, latest = self._spent, hunt.attempts[-1].candidate
                count = sum(len(each.attempts) for each in self._hunts)
                bench.say(f"Tried {count} edits, the last at {latest.path}:{latest.line}")
        return as_refusal(self._hunts, self._seconds)

    def write_test(self, case: Case, history: Sequence[Round], bench: Workbench) -> Proposal:
        return Declined(
            explanation="It takes a model to write the test for an issue; name one with --model."
        )

    def _next_hunt(self, bench: Workbench) -> Hunt | None:
        """The nth group gets 1/n as much time as the first."""
        bench.allowance()
        if ready := [hunt for hunt in self._hunts if hunt.finalists]:
            return ready[0]
        due = {h: h.seconds * n for n, h in enumerate(self._hunts, 1) if not h.exhausted}
        return min(due, key=due.__getitem__) if due and self._spent < self._seconds else None

    def _must_conclude(self, bench: Workbench) -> bool:
        return self._spent >= self._seconds or bench.allowance().seconds < _SECONDS_KEPT_FOR_PROOF

    @contextmanager
    def _timing(self, hunt: Hunt) -> Iterator[Callable[[], bool]]:
        """Yields a way to ask whether the search's time is up."""
        start = self._clock()
        try:
            yield lambda: self._spent + self._clock() - start >= self._seconds
        finally:
            seconds = self._clock() - start
            hunt.seconds += seconds
            self._spent += seconds


def _is_within_reach(case: Case, group: Sequence[TestResult]) -> bool:
    """Whether these are tests, and of Python code."""
    if any(test.check for test in group):
        return False
    paths = [suspect.path for suspect in case.suspects[:1]]
    for test in group:
        paths += [test.path, *(f.path for f in test.frames), *case.coverage.get(test.id, ())]
    return any(path.endswith(".py") for path in paths)
