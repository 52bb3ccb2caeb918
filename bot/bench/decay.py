"""How debugging wears off: PyCapsule's normalised success, and the Debugging Decay Index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

LOSSES = (50, 80, 90, 95, 99)
GOOD_FIT = 0.7
_STEEPEST = 20
_STEPS = 400


@dataclass(frozen=True, kw_only=True)
class Decay:
    """E(t) = initial · exp(-rate · t), in percent, where t counts the debugging attempts."""

    initial: float
    rate: float
    r_squared: float
    points: int
    attempts_to_lose: dict[int, int]
    """By the percentage lost. Empty if nothing decays."""

    @property
    def fresh_start_after(self) -> int | None:
        """When half is lost, if the curve fits well enough to say."""
        is_good = self.points > 2 and self.r_squared > GOOD_FIT  # Any two points fit.
        return self.attempts_to_lose.get(50) if is_good else None

    def at(self, attempt: float) -> float:
        return self.initial * math.exp(-self.rate * attempt)


def normalised_success(first_solved: Sequence[int], total: int) -> list[float]:
    """For each attempt, the share that it solved of what was still unsolved."""
    left = [total - sum(first_solved[:attempt]) for attempt in range(len(first_solved))]
    return [solved / n if n else 0 for solved, n in zip(first_solved, left, strict=True)]


def fit_decay(percents: Sequence[float]) -> Decay | None:
    """Least squares on the values above zero, of which it takes two."""
    points = [(attempt, value) for attempt, value in enumerate(percents) if value > 0]
    if len(points) < 2:
        return None
    # Measured from the first point, so that a steep curve cannot underflow everywhere.
    first = points[0][0]

    def height(rate: float) -> float:
        shape = [(value, math.exp(-rate * (t - first))) for t, value in points]
        return sum(value * e for value, e in shape) / sum(e * e for _, e in shape)

    def error(rate: float) -> float:
        top = height(rate)
        return sum((value - top * math.exp(-rate * (t - first))) ** 2 for t, value in points)

    # The best height follows from the rate, which leaves one number to search for.
    low, high, rate = 0.0, min(_STEEPEST, 600 / max(1, first)), 0.0
    for _ in range(3):
        step = (high - low) / _STEPS
        rate = min((low + n * step for n in range(_STEPS + 1)), key=error)
        low, high = max(0, rate - step), rate + step
    mean = fmean(value for _, value in points)
    spread = sum((value - mean) ** 2 for _, value in points)
    return Decay(
        initial=height(rate) * math.exp(rate * first),
        rate=rate,
        r_squared=1 - error(rate) / spread if spread else 1,
        points=len(points),
        attempts_to_lose={
            loss: math.ceil(math.log(100 / (100 - loss)) / rate - 1e-4) for loss in LOSSES if rate
        },
    )
