"""Scores lines by which tests ran them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from selfdebug.sandbox.results import Lines

Place = tuple[str, int]
"""A path and a line number."""


def places(lines: Lines, test_files: Collection[str]) -> frozenset[Place]:
    """The lines of the code under test that one test ran."""
    return frozenset(
        (path, line)
        for path, numbers in lines.items()
        if path not in test_files
        for line in numbers
    )


def count_runs(wanted: Iterable[Place], tests: Iterable[Lines]) -> Counter[Place]:
    """How many of the tests ran each wanted line."""
    by_path: dict[str, set[int]] = {}
    for path, line in wanted:
        by_path.setdefault(path, set()).add(line)
    counts: dict[str, Counter[int]] = {path: Counter() for path in by_path}
    for lines in tests:
        for path in by_path.keys() & lines.keys():
            counts[path].update(by_path[path] & lines[path])
    return Counter({(path, line): n for path in counts for line, n in counts[path].items()})


def ochiai(failed: int, passed: int, all_failed: int) -> float:
    """1 for a line that every failing test ran and no passing one; 0 if no failing test did."""
    return failed / math.sqrt(all_failed * (failed + passed)) if failed else 0.0
