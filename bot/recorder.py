"""Keeps one run's record, saving it at every step, and holds the run to its budget."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, Protocol, Self, TypeVar, cast

from selfdebug.bot.config import Budget
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import Exchange, Message, Outcome, Reason, Round, RunRecord, Verdict
from selfdebug.bot.records.store import RunStore, new_record
from selfdebug.bot.redaction import redact
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import Cancelled

Stage = Literal["rounds", "test_rounds"]
T = TypeVar("T")
_EXACT = ("patch", "unreviewed_patch")


@dataclass(frozen=True, kw_only=True)
class Allowance:
    tokens: int
    seconds: float
    dollars: float | None = None
    """None when there is no cap. It binds only a model whose prices are known."""


class OutOfBudget(Exception):
    """Unwinds a programmer from mid-round. The message names the cap and its config key."""


class Meter(Protocol):
    """What a call to a model needs. Any method may raise OutOfBudget or Cancelled."""

    def allowance(self) -> Allowance:
        """What is left to spend. Raises OutOfBudget if nothing is."""

    def log(self, exchange: Exchange) -> None:
        """Record and charge one model call, as soon as it returns."""

    def say(self, message: str) -> None:
        """Show one line of progress."""


@dataclass(frozen=True, kw_only=True)
class Observer:
    """How a caller follows a run, and stops it."""

    say: Callable[[str], None] = lambda message: None
    """Takes one line of progress, which may quote untrusted text."""
    on_warning: Callable[[str], None] | None = None
    """Takes what `warn` is given, which otherwise goes to `say`."""
    saved: Callable[[RunRecord], None] = lambda record: None
    cancelled: Callable[[], bool] = lambda: False

    def warn(self, message: str) -> None:
        (self.on_warning or self.say)(message)


class Recorder:
    def __init__(
        self,
        record: RunRecord,
        store: RunStore | None,
        budget: Budget,
        observer: Observer,
        secrets: tuple[str, ...],
    ) -> None:
        self.record = record
        self._store = store
        self._budget = budget
        self._observer = observer
        self._secrets = secrets
        self._stage: Stage = "rounds"
        self._started = self._round_started = time.monotonic()
        self._deadline: float | None = None
        self._has_warned = False
        self._scrubbed: dict[Message, Message] = {}

    def hide(self, secrets: tuple[str, ...]) -> None:
        """Mask these values from now on, in place of those given so far."""
        self._secrets, self._scrubbed = secrets, {}

    @classmethod
    def unsaved(cls, name: str) -> Self:
        return cls(new_record(name), None, Budget(), Observer(), ())

    def say(self, message: str) -> None:
        self._observer.say(single_line(redact(message, self._secrets)))

    def warn(self, message: str) -> None:
        self._observer.warn(single_line(redact(message, self._secrets)))

    def update(self, **values: Any) -> None:
        # The guards have searched the patch for secrets, and it must stay exact.
        self._save(**{k: v if k in _EXACT else self._scrub(v) for k, v in values.items()})

    def finish(self, outcome: Outcome, reason: Reason, message: str, **values: Any) -> RunRecord:
        # A green result ends with what did not run, which must not be cut off.
        message = single_line(message, 6000 if outcome is Outcome.ALREADY_GREEN else 600)
        self.update(outcome=outcome, reason=reason, message=message, **values)
        return self.record

    def begin_round(self, stage: Stage, *, fresh_start: bool = False, free: bool = False) -> None:
        if not free:
            self.allowance()
        self._stage, self._round_started = stage, time.monotonic()
        rounds = getattr(self.record, stage)
        new = Round(number=len(rounds) + 1, verdict=Verdict.INTERRUPTED, fresh_start=fresh_start)
        self._save(**{stage: (*rounds, new)})

    def update_round(self, **values: Any) -> None:
        self._save_round(**{key: self._scrub(value) for key, value in values.items()})

    def log(self, exchange: Exchange) -> None:
        record, purpose = self.record, exchange.purpose
        if purpose == "review":
            record = replace(record, review_usage=record.review_usage + exchange.usage)
        elif self._stage == "test_rounds":
            purpose = "test"
        self.record = replace(record, usage=record.usage + exchange.usage)
        for message in exchange.prompt:
            if message not in self._scrubbed:
                self._scrubbed[message] = self._scrub(message)
        prompt = tuple(self._scrubbed[message] for message in exchange.prompt)
        clean = replace(self._scrub(replace(exchange, prompt=())), prompt=prompt, purpose=purpose)
        current: Round = getattr(record, self._stage)[-1]
        self._save_round(exchanges=(*current.exchanges, clean.following(record.exchanges)))

    def allowance(self) -> Allowance:
        if self._observer.cancelled():
            raise Cancelled
        budget, usage, now = self._budget, self.record.usage, time.monotonic()
        # The clock starts with the first round, so that a slow install does not use it up.
        self._deadline = self._deadline or now + budget.minutes * 60
        left = Allowance(
            tokens=budget.tokens - usage.tokens,
            seconds=self._deadline - now,
            dollars=budget.most_dollars - (usage.dollars or 0),
        )
        if left.tokens <= 0:
            raise OutOfBudget(f"the {budget.tokens:,} tokens of budget.tokens are spent")
        if left.seconds <= 0:
            raise OutOfBudget(f"the {budget.minutes:g} minutes of budget.minutes are over")
        if left.dollars is not None and left.dollars <= 0:
            raise OutOfBudget(f"the ${budget.most_dollars:g} of budget.dollars is spent")
        return left

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For the baseline, which `budget.minutes` leaves out wherever it falls."""
        began = time.monotonic()
        yield
        if self._deadline:
            self._deadline += time.monotonic() - began

    def _save_round(self, **values: Any) -> None:
        *earlier, current = getattr(self.record, self._stage)
        seconds = round(time.monotonic() - self._round_started, 3)
        self._save(**{self._stage: (*earlier, replace(current, seconds=seconds, **values))})

    def _save(self, **values: Any) -> None:
        seconds = round(time.monotonic() - self._started, 3)
        self.record = replace(self.record, seconds=seconds, **values)
        try:
            if self._store:
                self._store.save(self.record)
        except SelfdebugError as error:
            # Once work has begun, stopping would lose what has been paid for.
            if not (self.record.rounds or self.record.test_rounds):
                raise
            if not self._has_warned:
                self._has_warned = True
                self.warn(f"Warning: {error}")
        self._observer.saved(self.record)

    def _scrub(self, value: T) -> T:
        """The same value with no secret, and no lone surrogate, in any text inside it."""
        if type(value) is str:
            return cast(T, redact(str(value), self._secrets).encode(errors="replace").decode())
        if isinstance(value, tuple):
            return cast(T, tuple(self._scrub(item) for item in value))
        if is_dataclass(value) and not isinstance(value, type):
            parts = {f.name: self._scrub(getattr(value, f.name)) for f in fields(value)}
            return replace(value, **parts)
        return value
