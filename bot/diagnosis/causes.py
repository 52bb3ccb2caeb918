"""Groups failures by the bug that likely explains them, and names each group for good."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from selfdebug.bot.diagnosis.failures import (
    LIMIT_KINDS,
    SYNTAX_KINDS,
    describe_failures,
    one_line,
    project_frames,
    quoted_lines,
)
from selfdebug.bot.diagnosis.outline import Place
from selfdebug.bot.diagnosis.spectrum import count_runs, ochiai, places
from selfdebug.bot.records.task import Cause, Failure
from selfdebug.sandbox.results import Lines, TestResult

Group = tuple[TestResult, ...]

_VOLATILE = re.compile(
    r"0x[0-9a-f]{6,16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]{0,12}|(?<=[\[-])/[^\]]{1,500}"
)
_CALL = re.compile(r"\b([A-Za-z_]\w{0,80})\(")
_CHECKING_CALL = re.compile(r"assert\w*|approx|raises|len|list|set|sorted|str|repr|isinstance")
_COMPARISONS = 22_500
"""Shared among the failures: enough for every pair of 150."""
_FEWEST_PARTNERS = 4
_NEARLY_AS_SUSPECT = 0.85
_DETAIL_TOKENS = 400


def group_by_cause(
    failures: Sequence[TestResult], coverage: Mapping[str, Lines], test_files: frozenset[str]
) -> tuple[Group, ...]:
    """Most promising first. In doubt it merges, as a split would let half a fix through."""
    ordered = sorted((f for f in failures if not f.check), key=lambda failure: failure.id)
    # Each check is a cause of its own. They come last, as fixing a bug may fix them too.
    checks = [(failure,) for failure in failures if failure.check]
    paths = [places(coverage.get(failure.id, {}), test_files) for failure in ordered]
    failing = {failure.id for failure in ordered}
    passing = [lines for test, lines in coverage.items() if test not in failing]
    leaders = list(range(len(ordered)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    def merge(one: int, other: int) -> None:
        first, second = sorted((leader(one), leader(other)))
        leaders[second] = first

    first_with: dict[Hashable, int] = {}
    for index, failure in enumerate(ordered):
        for mark in _marks(failure, paths[index], test_files):
            merge(first_with.setdefault(mark, index), index)
    for one, other in _related_by_calls(ordered, paths, test_files):
        merge(one, other)
    for one, other in _related_paths(paths, passing):
        merge(one, other)

    groups: dict[int, list[TestResult]] = {}
    for index, failure in enumerate(ordered):
        groups.setdefault(leader(index), []).append(failure)
    return (*sorted(map(tuple, groups.values()), key=lambda g: _promise(g, test_files)), *checks)


def is_plainly_one_cause(
    failures: Sequence[TestResult], coverage: Mapping[str, Lines], test_files: frozenset[str]
) -> bool:
    """They would be one group whatever the other tests show."""
    paths = (places(coverage.get(failure.id, {}), test_files) for failure in failures)
    marks = (set(_marks(f, path, test_files)) for f, path in zip(failures, paths, strict=True))
    return bool(set.intersection(*marks))


def as_cause(group: Sequence[TestResult]) -> Cause:
    ordered = sorted(group, key=lambda failure: failure.id)
    identity = json.dumps(sorted({_identity(failure) for failure in ordered}))
    others = f" (and {len(ordered) - 1} more)" if len(ordered) > 1 else ""
    return Cause(
        fingerprint=hashlib.sha256(identity.encode()).hexdigest()[:12],
        summary=one_line(ordered[0]) + others,
        failures=tuple(
            Failure(test=f.id, message=one_line(f), details=describe_failures([f], _DETAIL_TOKENS))
            for f in ordered
        ),
    )


def _identity(failure: TestResult) -> tuple[str, str, str, str]:
    """What a fingerprint is made of: the test, the error's kind and the function that raised.

    This is a stored format. Changing it makes every known failure look new.
    """
    test = _VOLATILE.sub("*", failure.id)
    if failure.check:
        # Its findings come and go with every commit, and one repair must fix them all.
        return test, "Check", "", ""
    if failure.kind in LIMIT_KINDS or failure.kind in ("RecursionError", "MemoryError"):
        # Which limit a runaway meets first, and where, depends on the machine.
        return test, "Runaway", "", ""
    frames = [frame for frame in failure.frames if frame.in_repo]
    path = frames[-1].path if frames else ""
    if failure.kind in SYNTAX_KINDS:
        return test, "SyntaxError", path, ""
    # Comprehensions have frames of their own only up to Python 3.11.
    names = [frame.function.rpartition(".")[2] for frame in frames if frame.path == path]
    named = [name for name in names if not name.startswith("<")]
    return test, failure.kind, path, named[-1] if named else ""


def _marks(
    failure: TestResult, path: frozenset[Place], test_files: frozenset[str]
) -> Iterator[Hashable]:
    """Failures that share any mark share a cause."""
    yield "test", failure.id.partition("[")[0]
    if path:
        yield "path", path
    frames = project_frames(failure, test_files)
    if frames:
        last = frames[-1]
        at_top_level = last.function.startswith("<")
        yield "raised", failure.kind, last.path, last.line if at_top_level else last.function
    elif failure.collection or failure.kind in ("ImportError", "ModuleNotFoundError"):
        yield "import", one_line(failure)


def _related_by_calls(
    failures: Sequence[TestResult], paths: Sequence[frozenset[Place]], test_files: frozenset[str]
) -> Iterator[tuple[int, int]]:
    """For a failure with neither coverage nor frames, what its failing line calls is the clue."""
    first_with: dict[str, int] = {}
    for index in sorted(range(len(failures)), key=lambda index: not paths[index]):
        failure = failures[index]
        if failure.collection or project_frames(failure, test_files):
            continue
        text = " ".join([*quoted_lines(failure).values(), failure.message[:2000]])
        called = [name for name in _CALL.findall(text) if not _CHECKING_CALL.fullmatch(name)]
        for clue in called or [failure.path]:
            first = first_with.setdefault(clue, index)
            if not paths[index]:
                yield first, index


def _related_paths(
    paths: Sequence[frozenset[Place]], passing: Sequence[Lines]
) -> Iterator[tuple[int, int]]:
    """Compares each path with earlier ones, first those that share its most suspect lines."""
    distinct = {path: index for index, path in enumerate(paths) if path}
    if len(distinct) < 2:
        return
    lines = _RankedLines(frozenset().union(*distinct), passing)
    ranked = {index: lines.ranks(path) for path, index in distinct.items()}
    most = max(_FEWEST_PARTNERS, _COMPARISONS // len(distinct))
    ran: dict[int, list[int]] = defaultdict(list)
    for index, path in ranked.items():
        partners: set[int] = set()
        # The fewer failures share a line, the more it says about those that do.
        for line in sorted(path, key=lambda line: (lines.passes[line], len(ran[line]))):
            if len(partners) < most:
                partners.update(ran[line][-most:])
            ran[line].append(index)
        yield from ((p, index) for p in partners if lines.share_a_suspect(ranked[p], path))


class _RankedLines:
    """Numbers the lines that failing tests ran, from the one that fewest passing tests ran."""

    def __init__(self, failed: frozenset[Place], passing: Sequence[Lines]) -> None:
        passes = count_runs(failed, passing)
        visits = Counter(path for lines in passing for path, numbers in lines.items() if numbers)
        self._places = sorted(failed, key=lambda place: (passes[place], place))
        self._rank = {place: rank for rank, place in enumerate(self._places)}
        self.passes = [passes[place] for place in self._places]
        self._always_run = self.ranks(p for p in failed if 0 < visits[p[0]] == passes[p])

    def ranks(self, places: Iterable[Place]) -> frozenset[int]:
        return frozenset(map(self._rank.__getitem__, places))

    def share_a_suspect(self, one: frozenset[int], other: frozenset[int]) -> bool:
        """Whether code that both ran explains either failure about as well as its own does."""
        shared = one & other
        own = [min(lines) for lines in (one - shared, other - shared) if lines]
        if len(own) == 2 and not any(self._borders(line, shared) for line in own):
            # Each has a function to itself, so what every test of a file runs, such as a
            # constructor, is no sign of a common cause.
            shared -= self._always_run
        if not shared:
            return False
        together = ochiai(2, self.passes[min(shared)], 2)
        apart = min(ochiai(1, self.passes[line], 2) for line in own)
        return together >= _NEARLY_AS_SUSPECT * apart

    def _borders(self, rank: int, lines: frozenset[int]) -> bool:
        """A blank line and a `def` keep the bodies of two functions three lines apart or more."""
        path, line = self._places[rank]
        return any(self._rank.get((path, line + step)) in lines for step in (-2, -1, 1, 2))


def _promise(group: Group, test_files: frozenset[str]) -> tuple[bool, bool, bool, int, str]:
    """A broken import hides other tests; a runaway is slow to try; a traceback points the way."""
    return (
        not any(f.collection and project_frames(f, test_files) for f in group),
        all(f.kind in LIMIT_KINDS for f in group),
        not any(project_frames(f, test_files) for f in group),
        -len(group),
        group[0].id,
    )
