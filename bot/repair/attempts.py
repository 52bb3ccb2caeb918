"""When to try again, start afresh or stop. Repairs of repos and of single functions share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from selfdebug.bot.recorder import Recorder
from selfdebug.bot.records.run import Reason, Round, Verdict
from selfdebug.bot.sanitize import counted

FURTHER_ROUNDS = 3
"""After the first patch that passes."""
_PASSED = (Verdict.PROVEN, Verdict.NEEDS_REVIEW)


@dataclass(frozen=True)
class Stop:
    """Why the attempts ended with no fix."""

    reason: Reason
    message: str


class Attempts:
    """Begins each round, and yields the rounds before it and whether to start afresh.

    With no `fresh_start_after`, every round goes on from the last, even if they repeat.
    """

    def __init__(
        self, recorder: Recorder, rounds: int, fresh_start_after: int | None, patient: bool = False
    ) -> None:
        """If `patient`, it goes on even when a fresh start repeats too."""
        self._patient = patient
        self._recorder, self._rounds, self._period = recorder, rounds, fresh_start_after
        self.stop = Stop(Reason.ROUNDS, f"No fix in {counted(rounds, 'round')}")
        """Why there is no further round, once the iteration has ended."""

    def __iter__(self) -> Iterator[tuple[Sequence[Round], bool]]:
        for number in range(1, self._rounds + 1):
            history, fresh = self._recorder.record.rounds, False
            verdicts = [past.verdict for past in history]
            if since := list(dropwhile(lambda verdict: verdict not in _PASSED, verdicts)):
                # A patch has passed, and is only being improved.
                if len(since) > FURTHER_ROUNDS or since[-1] is Verdict.REPEATED:
                    return
            elif self._period is not None:
                if verdicts[-2:] == [Verdict.REPEATED] * 2 and not self._patient:
                    self.stop = Stop(Reason.REPEATS, "The programmer keeps sending the same patch")
                    return
                fresh = needs_fresh_start(history, self._period)
            self._recorder.begin_round("rounds", fresh_start=fresh)
            self._recorder.say(f"Round {number} of {self._rounds}{', afresh' if fresh else ''}")
            yield history, fresh


def needs_fresh_start(history: Sequence[Round], period: int) -> bool:
    """Debugging decays, so begin again after `period` failed attempts, or once they repeat."""
    last_start = max((n for n, past in enumerate(history) if past.fresh_start), default=0)
    streak = history[last_start:]
    if not streak:
        return False
    tested = streak[-1].verdict in (Verdict.STILL_FAILING, Verdict.REGRESSED)
    same_error = tested and any(past.summary == streak[-1].summary for past in streak[:-1])
    return same_error or streak[-1].verdict is Verdict.REPEATED or 0 < period <= len(streak)
