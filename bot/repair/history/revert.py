"""Undoes an earlier commit's hunks on a later tree."""

from collections.abc import Sequence
from dataclasses import replace

from selfdebug.bot.repair.history.timeline import Undoing, lines_of, span_today
from selfdebug.bot.repair.hunks import Hunk, join_hunks, split_hunks
from selfdebug.bot.text import line_opcodes
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File


def carried(hunk: Hunk, then: SourceTree, today: SourceTree) -> Hunk | None:
    """The hunk at its place in `today`; None if a later change overlaps it."""
    start, end, is_intact = span_today(hunk, then, today)
    if not is_intact:
        return None
    return hunk if hunk.whole else replace(hunk, start=start, end=end)


def undone(hunks: Sequence[Hunk], undoing: Undoing, today: SourceTree) -> Changes:
    """Empty unless every one of them still applies."""
    moved = [found for hunk in hunks if (found := carried(hunk, undoing.tree, today))]
    return join_hunks(moved, undoing.changes, today) if len(moved) == len(hunks) else {}


def only_undoes(changes: Changes, undoing: Undoing, today: SourceTree) -> bool:
    """Whether each edit of a patch is one that the revert would make, blank lines aside."""
    hunks = [hunk for hunk in undoing.hunks if carried(hunk, undoing.tree, today)]
    revert = undone(hunks, undoing, today)
    return bool(split_hunks(changes, today)) and all(
        path in revert and _edits(path, file, today) <= _edits(path, revert[path], today)
        for path, file in changes.items()
    )


def _edits(
    path: str, file: File | None, today: SourceTree
) -> set[tuple[int, int, tuple[str, ...]]]:
    old, new = (
        [line.rstrip() for line in lines_of(tree, path) if line.strip()]
        for tree in (today, today.changed({path: file}))
    )
    return {(a, b, tuple(new[c:d])) for tag, a, b, c, d in line_opcodes(old, new) if tag != "equal"}
