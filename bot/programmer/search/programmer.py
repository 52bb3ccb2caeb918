"""Shares the time between the groups of failures, and picks among the edits that pass."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.programmer.contract import Declined, Patch, Proposal, Workbench
from selfdebug.bot.programmer.search.account import as_patch, as_refusal, describe
from selfdebug.bot.programmer.search.hunt import Hunt
from selfdebug.bot.records.run import Round

RIVAL_TRIES = 6
"""How many more edits are tried once one has passed."""
_TRIES_BETWEEN_NEWS = 10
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
            self._case, self._hunts = case, [Hunt(case, group) for group in case.failures]
        if not self._hunts:
            return Declined(explanation="The search needs a failing test to judge its edits by.")
        bench.say("Trying small edits at the suspect lines")
        while hunt := self._next_hunt(bench):
            if hunt.finalists:
                self._seek_rivals(hunt, history, bench)
                if patch := self._choose(hunt, bench):
                    return patch
                continue
            with self._timing(hunt):
                tried = hunt.try_next(history, bench)
            count = sum(len(each.attempts) for each in self._hunts)
            if tried and count % _TRIES_BETWEEN_NEWS == 0:
                latest = hunt.attempts[-1].candidate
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

    def _seek_rivals(self, hunt: Hunt, history: Sequence[Round], bench: Workbench) -> None:
        found = hunt.finalists[0].candidate
        bench.say(f"The failing tests pass after {describe(found)}; looking for rivals")
        for _ in range(RIVAL_TRIES):
            if self._spent >= self._seconds or bench.allowance().seconds < _SECONDS_KEPT_FOR_PROOF:
                return
            with self._timing(hunt):
                if not hunt.try_next(history, bench, rival_of=found):
                    return

    def _choose(self, hunt: Hunt, bench: Workbench) -> Patch | None:
        """The most natural finalist that the whole suite accepts."""
        hunt.finalists.sort(key=lambda attempt: -attempt.candidate.naturalness)
        while hunt.finalists:
            best = hunt.finalists.pop(0)
            with self._timing(hunt):
                if hunt.trials.survives_suite(best.changes, bench):
                    return as_patch(hunt, best, hunt.finalists)
        return None

    @contextmanager
    def _timing(self, hunt: Hunt) -> Iterator[None]:
        start = self._clock()
        try:
            yield
        finally:
            seconds = self._clock() - start
            hunt.seconds += seconds
            self._spent += seconds
