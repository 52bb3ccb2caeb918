"""A proposed patch, and its hunks, any of which can be undone."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from selfdebug.bot.records.run import Remedy
from selfdebug.bot.text import line_opcodes
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File

_DEFINITION = re.compile(r"\s*(?:async\s+def|def|class)\s+(\w+)|(\w+)\s*(?::[^=]*)?=")
# Edits this close together are one thought, and half of one is seldom valid code.
_JOIN_WITHIN = 2


class Author(StrEnum):
    """Who made a patch. Records store these words."""

    PROGRAMMER = "programmer"
    FIXERS = "fixers"
    HISTORY = "history"
    """A pin or a revert."""
    COMMIT = "commit"
    """It is verified exactly as it was committed."""


@dataclass(frozen=True, kw_only=True)
class Patch:
    changes: Changes
    """Against the bug's tree. Paths are as the programmer gave them: the guards check them."""
    explanation: str
    title: str = ""
    author: Author = Author.PROGRAMMER
    caveats: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """Why passing the tests is not enough for this patch. Any ends the run `needs_review`."""
    remedy: Remedy = Remedy.FIX
    test_outdated: bool = False
    """The programmer holds that the code is right, and `changes` updates the test."""
    alternatives: tuple["Patch", ...] = ()
    """Other patches for the same round."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One call to a changed function, on one tree. Repo code reports it, so it is untrusted."""

    function: str
    key: str
    """A digest of the arguments."""
    call: str
    varied: bool = False
    """No test made it: it is a variation of a call that one did."""
    result: str
    """A digest of what it gave, and of the lists and dicts that it was given."""
    state: str
    """The same, and of all other arguments too."""
    shown: str
    error: str = ""
    crashed: bool = False
    """The error is of a kind that bugs cause, and no `raise` statement made it."""
    lines: tuple[int, ...] = ()


Pair = tuple[Call, Call]
"""The same call, without a patch and with it."""


@dataclass(frozen=True)
class Comparison:
    """The old and the new code, side by side, by the tests that led to each call."""

    passing: tuple[Pair, ...] = ()
    failing: tuple[Pair, ...] = ()

    @property
    def crashes(self) -> list[Pair]:
        """Variations that used to return, and now fail in a way that no call did before."""
        pairs = (*self.passing, *self.failing)
        known = {old.error for old, _ in pairs}
        return [
            (old, new)
            for old, new in pairs
            if new.varied and new.crashed and not old.error and new.error not in known
        ]


@dataclass(frozen=True, kw_only=True)
class Hunk:
    path: str
    start: int = 0
    end: int = 0
    """The old lines that it replaces, counted from 0."""
    lines: tuple[bytes, ...] = ()
    whole: bool = False
    """It adds or deletes the file, or changes only its mode."""
    symbol: str = ""
    """The function, class or constant that it is in."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start + 1}"


def split_hunks(changes: Changes, tree: SourceTree) -> list[Hunk]:
    hunks = []
    for path, file in sorted(changes.items()):
        old = tree.file(path)
        if old is None or file is None or old.data == file.data:
            hunks.append(
                Hunk(path=path, whole=True, lines=(file.data,) if file and not old else ())
            )
        else:
            hunks += _line_hunks(path, old.data, file.data)
    return hunks


def join_hunks(hunks: Iterable[Hunk], changes: Changes, tree: SourceTree) -> Changes:
    """`changes` with only the given hunks left in."""
    joined: dict[str, File | None] = {}
    for hunk in sorted(hunks, key=lambda hunk: -hunk.start):
        new, old = changes[hunk.path], joined.get(hunk.path) or tree.file(hunk.path)
        if hunk.whole or new is None or old is None:
            joined[hunk.path] = new
        else:
            lines = old.data.splitlines(keepends=True)
            lines[hunk.start : hunk.end] = hunk.lines
            joined[hunk.path] = File(b"".join(lines), new.executable)
    return joined


def uncovered_hunks(
    changes: Changes, tree: SourceTree, still_passes: Callable[[Changes], bool]
) -> tuple[int, tuple[str, ...]]:
    """How many hunks the tests need, and the places of those without which they pass too."""
    hunks = split_hunks(changes, tree)
    needed = list(hunks)
    # Last first: a use is undone before the import or helper above it.
    for hunk in reversed(hunks):
        rest = [other for other in needed if other is not hunk]
        if rest and still_passes(join_hunks(rest, changes, tree)):
            needed = rest
    return len(needed), tuple(hunk.place for hunk in hunks if hunk not in needed)


def _line_hunks(path: str, old_data: bytes, new_data: bytes) -> list[Hunk]:
    old, new = old_data.splitlines(keepends=True), new_data.splitlines(keepends=True)
    old_text, new_text = ([line.decode("latin-1") for line in side] for side in (old, new))
    spans: list[tuple[int, int, int, int]] = []
    for tag, start, end, new_start, new_end in line_opcodes(old_text, new_text):
        if tag == "equal":
            continue
        near = spans and start - spans[-1][1] <= _JOIN_WITHIN
        if near and _symbol(new_text, new_start) == _symbol(new_text, spans[-1][2]):
            start, _, new_start, _ = spans.pop()
        spans.append((start, end, new_start, new_end))
    return [
        Hunk(
            path=path,
            start=a,
            end=b,
            lines=tuple(new[c:d]),
            symbol=_symbol(new_text, c, d),
        )
        for a, b, c, d in spans
    ]


def _symbol(lines: Sequence[str], start: int, end: int = 0) -> str:
    """The nearest definition at or above the first line with text, and less deeply indented."""
    first = next((n for n in range(start, end) if lines[n].strip()), min(start, len(lines) - 1))
    depth = None
    for line in reversed(lines[: first + 1]):
        indent = len(line) - len(line.lstrip())
        if line.strip() and (depth is None or indent < depth):
            if found := _DEFINITION.match(line):
                return found[1] or found[2]
            depth = indent
    return ""
