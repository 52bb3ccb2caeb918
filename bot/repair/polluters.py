"""Narrows the tests that ran before a failure to the few that it needs."""

from collections.abc import Callable, Sequence

MAX_TRIALS = 40
_NEAREST = 200


def narrow(before: Sequence[str], fails_after: Callable[[list[str]], bool]) -> list[str] | None:
    """In their order. None if it does not fail even after all of them."""
    trials = 0

    def fails(places: list[int]) -> bool:
        nonlocal trials
        trials += 1
        return fails_after([before[place] for place in sorted(places)])

    def needed(kept: list[int], places: list[int]) -> list[int]:
        if len(places) == 1 or trials >= MAX_TRIALS:
            return places
        early, late = places[: len(places) // 2], places[len(places) // 2 :]
        for half in (late, early):
            if fails(kept + half):
                return needed(kept, half)
        of_early = needed(kept + late, early)
        return of_early + needed(kept + of_early, late)

    everyone = list(range(len(before)))
    tries = [everyone[-_NEAREST:], everyone] if len(before) > _NEAREST else [everyone]
    enough = next((places for places in tries if places and fails(places)), None)
    return None if enough is None else [before[place] for place in needed([], enough)]
