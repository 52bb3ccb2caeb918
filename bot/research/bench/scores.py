"""A benchmark's scores: pass rates with 95% intervals, and their plot by attempt."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from statistics import NormalDist, fmean

from selfdebug.bot.records.run import Usage
from selfdebug.bot.research.bench.samples import BenchSample
from selfdebug.bot.research.solve.problem import Method
from selfdebug.bot.sanitize import printable, single_line

# Rates and their intervals

Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def proportion(successes: float, trials: int) -> Estimate:
    """Wilson's interval, which stays honest at 0 and at 100%."""
    if not trials:
        return Estimate(0, 0, 1)
    rate, weight = successes / trials, Z_95**2 / trials
    middle = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return Estimate(rate, max(0, min(rate, middle - reach)), min(1, max(rate, middle + reach)))


def task_pass_at_k(samples: int, correct: int, k: int) -> float:
    """The unbiased chance that k of a task's samples hold a correct one."""
    if not 0 < k <= samples:
        raise ValueError(f"pass@{k} cannot be estimated from {samples} samples")
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def pass_at_k(tasks: Sequence[tuple[int, int]], k: int) -> Estimate:
    """From (samples, correct) for each task. The interval is over tasks, not samples.

    Scores between 0 and 1 vary no more than 0s and 1s of the same mean, so it errs wide.
    """
    scores = [task_pass_at_k(samples, correct, k) for samples, correct in tasks]
    return proportion(math.fsum(scores), len(scores))


# Decay: PyCapsule's normalised success, and the Debugging Decay Index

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


@dataclass(frozen=True, kw_only=True)
class AttemptScore:
    attempt: int
    """0 writes the code, and the others debug it."""
    unsolved: int
    solved: int
    normalised: float
    so_far: Estimate


@dataclass(frozen=True, kw_only=True)
class Unseen:
    """The last code of each sample, on the tests that gave no feedback."""

    held_out: bool
    """They did not even run until the attempts were over."""
    tests: int
    tests_passed: int
    pass_at_1: Estimate


@dataclass(frozen=True, kw_only=True)
class Scores:
    tasks: int
    solved: int
    """Tasks with a sample that passes all of their tests."""
    samples: int
    solved_afresh: int
    """Samples that a fresh start solved. That is another draw, and no debugging."""
    first_attempt_pass_at: dict[int, Estimate]
    pass_at: dict[int, Estimate]
    attempts: list[AttemptScore]
    decay: Decay | None
    fresh_start_after: int | None
    tests_seen: int
    unseen: Unseen
    usage: Usage
    model_seconds: float
    """Summed over the calls, however many ran at once."""


def score(samples: Sequence[BenchSample], method: Method) -> Scores:
    solved_at = [len(sample.record.rounds) - 1 for sample in samples if sample.solved]
    counts = [solved_at.count(attempt) for attempt in range(method.rounds)]
    shares = normalised_success(counts, len(samples))
    decay = fit_decay([100 * share for share in shares])
    tasks = _tally(samples, lambda sample: sample.solved)
    fewest = min((n for n, _ in tasks), default=0)
    ks = sorted({k for k in (1, 5, 10, 100, fewest) if 0 < k <= fewest})

    def within(rounds: int) -> list[tuple[int, int]]:
        return _tally(samples, lambda s: s.solved and len(s.record.rounds) <= rounds)

    records = [sample.record for sample in samples]
    return Scores(
        tasks=len(tasks),
        solved=sum(correct > 0 for _, correct in tasks),
        samples=len(samples),
        solved_afresh=sum(s.solved and s.record.rounds[-1].fresh_start for s in samples),
        first_attempt_pass_at={k: pass_at_k(within(1), k) for k in ks},
        pass_at={k: pass_at_k(tasks, k) for k in ks},
        attempts=[
            AttemptScore(
                attempt=n,
                unsolved=len(samples) - sum(counts[:n]),
                solved=counts[n],
                normalised=shares[n],
                so_far=pass_at_k(within(n + 1), 1),
            )
            for n in range(method.rounds)
        ],
        decay=decay,
        # Fresh starts bend the very curve that would call for them.
        fresh_start_after=decay.fresh_start_after
        if decay and method.fresh_start_after is None
        else None,
        tests_seen=sum(len(sample.seen) for sample in samples),
        unseen=_unseen([sample for sample in samples if sample.unseen], method.hold_out),
        usage=sum((record.usage for record in records), Usage()),
        model_seconds=sum(e.seconds for r in records for each in r.rounds for e in each.exchanges),
    )


def _unseen(samples: Sequence[BenchSample], held_out: bool) -> Unseen:
    results = [sample.passed[place] for sample in samples for place in sample.unseen]
    tasks = _tally(samples, lambda sample: all(sample.passed[place] for place in sample.unseen))
    return Unseen(
        held_out=held_out,
        tests=len(results),
        tests_passed=sum(results),
        pass_at_1=pass_at_k(tasks, 1),
    )


def _tally(
    samples: Sequence[BenchSample], counts: Callable[[BenchSample], bool]
) -> list[tuple[int, int]]:
    by_task = defaultdict(list)
    for sample in samples:
        by_task[sample.task_id].append(counts(sample))
    return [(len(marks), sum(marks)) for marks in by_task.values()]


# The plot of success by attempt

_WIDTH, _HEIGHT = 640, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 620, 70, 330
_BARS, _CURVE, _TOTAL = "#8db9e2", "#c2410c", "#15803d"


def plot(scores: Scores, title: str) -> str:
    count = len(scores.attempts)
    step = (_RIGHT - _LEFT) / count

    def x(attempt: float) -> float:
        return round(_LEFT + (attempt + 0.5) * step, 1)

    def y(share: float) -> float:
        return round(_BOTTOM - min(1, share) * (_BOTTOM - _TOP), 1)

    parts = [_text(_LEFT, 24, single_line(title, 70), 'font-size="15" font-weight="bold"')]
    for percent in range(0, 101, 25):
        height = y(percent / 100)
        parts.append(_line([(_LEFT, height), (_RIGHT, height)], "#e2e2e2", 1))
        parts.append(_text(_LEFT - 8, height + 4, f"{percent}%", 'text-anchor="end"'))
    for each in scores.attempts:
        at, top = x(each.attempt), y(each.normalised)
        parts.append(_line([(at, _BOTTOM), (at, top)], _BARS, round(step * 0.6, 1)))
        parts.append(_line([(at, y(each.so_far.low)), (at, y(each.so_far.high))], _TOTAL, 1))
        if each.attempt % (count // 20 + 1) == 0:
            parts.append(_text(at, _BOTTOM + 18, str(each.attempt), 'text-anchor="middle"'))
    parts.append(_line([(x(a.attempt), y(a.so_far.value)) for a in scores.attempts], _TOTAL, 2))
    legend = [(_BARS, "solved, of those left"), (_TOTAL, "solved so far, 95% interval")]
    if decay := scores.decay:
        times = [(count - 1) * n / 60 for n in range(61)]
        parts.append(_line([(x(t), y(decay.at(t) / 100)) for t in times], _CURVE, 2))
        legend.append((_CURVE, f"decay, λ = {decay.rate:.2f}"))
    for (colour, label), left in zip(legend, (_LEFT, 230, 450), strict=False):
        parts += [_line([(left, 46), (left + 16, 46)], colour, 4), _text(left + 22, 50, label)]
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, "attempt", 'text-anchor="middle"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'font-family="sans-serif" font-size="12">\n<title>Success by attempt</title>\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(printable(text))}</text>'
