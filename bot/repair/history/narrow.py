"""Delta debugging: the few items that make the difference, in few trials."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class OutOfTrials(Exception):
    """A search has had its share of runs or time. What it has shown so far stands."""


def narrowed(items: Sequence[T], suffices: Callable[[Sequence[T]], bool]) -> list[T]:
    """A part of `items` that was seen to suffice, given that all of them do and none does not.

    Each needed item costs one bisection, or one trial if it is the first: put suspects there.
    """
    best, needed, left = list(items), list[T](), list(items)
    with suppress(OutOfTrials):
        while left and not (needed and suffices(needed)):
            too_few, enough = 0, len(left)
            while enough - too_few > 1:
                size = (too_few + enough) // 2 if too_few else 1
                if suffices([*needed, *left[:size]]):
                    enough, best = size, [*needed, *left[:size]]
                else:
                    too_few = size
            needed, left = [*needed, left[enough - 1]], left[: enough - 1]
        best = needed
        # One item can undo another's harm, so a later find may have made an earlier one idle.
        for item in needed[:-1]:
            if suffices(rest := [other for other in best if other is not item]):
                best = rest
    return best
