"""What a run's samples come to."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from selfdebug.bot.bench.decay import Decay, fit_decay, normalised_success
from selfdebug.bot.bench.samples import Sample
from selfdebug.bot.bench.stats import Estimate, pass_at_k
from selfdebug.bot.records.run import Usage
from selfdebug.bot.solve.method import Method


@dataclass(frozen=True, kw_only=True)
class Attempt:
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
    first_attempt_pass_at: dict[int, Estimate]
    pass_at: dict[int, Estimate]
    attempts: list[Attempt]
    decay: Decay | None
    fresh_start_after: int | None
    tests_seen: int
    unseen: Unseen
    usage: Usage
    model_seconds: float
    """Summed over the calls, however many ran at once."""


def score(samples: Sequence[Sample], method: Method) -> Scores:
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
        first_attempt_pass_at={k: pass_at_k(within(1), k) for k in ks},
        pass_at={k: pass_at_k(tasks, k) for k in ks},
        attempts=[
            Attempt(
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


def _unseen(samples: Sequence[Sample], held_out: bool) -> Unseen:
    results = [sample.passed[place] for sample in samples for place in sample.unseen]
    tasks = _tally(samples, lambda sample: all(sample.passed[place] for place in sample.unseen))
    return Unseen(
        held_out=held_out,
        tests=len(results),
        tests_passed=sum(results),
        pass_at_1=pass_at_k(tasks, 1),
    )


def _tally(samples: Sequence[Sample], counts: Callable[[Sample], bool]) -> list[tuple[int, int]]:
    by_task = defaultdict(list)
    for sample in samples:
        by_task[sample.task_id].append(counts(sample))
    return [(len(marks), sum(marks)) for marks in by_task.values()]
