"""Means over tasks, and the differences between two models on the same tasks, with intervals."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from selfdebug.bot.bench.stats import Z_95, Estimate, proportion

Scores = Mapping[str, Sequence[float]]
"""By task. One task's scores are not independent, so the intervals are over tasks."""


def rate(scores: Scores) -> Estimate:
    """Of scores from 0 to 1. Tasks of unequal weight count as fewer: Kish's effective size."""
    sizes = [len(each) for each in scores.values()]
    tasks = sum(sizes) ** 2 // sum(size**2 for size in sizes)
    return proportion(_mean(scores) * tasks, tasks)


def mean(scores: Scores) -> Estimate | None:
    return _around(_mean(scores), list(_pulls(scores).values()))


def gain(before: Scores, after: Scores) -> Estimate | None:
    """What a task does to both means cancels out."""
    old, new = _pulls(before), _pulls(after)
    pulls = [new.get(task, 0) - old.get(task, 0) for task in old | new]
    return _around(_mean(after) - _mean(before), pulls)


def _mean(scores: Scores) -> float:
    return fmean(score for each in scores.values() for score in each)


def _pulls(scores: Scores) -> dict[str, float]:
    """How far each task moves the mean: the delta method for a ratio of sums."""
    middle, count = _mean(scores), sum(map(len, scores.values()))
    return {task: (sum(each) - middle * len(each)) / count for task, each in scores.items()}


def _around(value: float, pulls: Sequence[float]) -> Estimate | None:
    """None for one task, which shows no spread."""
    if len(pulls) < 2:
        return None
    reach = Z_95 * math.sqrt(sum(pull**2 for pull in pulls) * len(pulls) / (len(pulls) - 1))
    return Estimate(value, value - reach, value + reach)
