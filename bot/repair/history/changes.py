"""What differs between an earlier commit and the red tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.snapshot import Snapshot
from selfdebug.bot.text import decode, line_opcodes
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.results import Lines

MOST_FILES = 300
_HASH = re.compile(r"[0-9a-f]{7,64}")


@dataclass(frozen=True)
class Past:
    """An earlier commit, as the changes that would take the red tree back to it."""

    commit: str
    undo: Changes


def past_of(snapshot: Snapshot, commit: str) -> Past | None:
    """None if the clone lacks the commit, or too many files differ to learn from them."""
    git = snapshot.patches.git
    if not _HASH.fullmatch(commit) or not git.maybe("rev-parse", "--verify", f"{commit}^{{tree}}"):
        return None
    entries = git.entries("diff-tree", "-r", "-z", "--no-renames", snapshot.patches.base, commit)
    if len(entries) > 2 * MOST_FILES:
        return None
    undo: dict[str, File | None] = {}
    for info, path in zip(entries[::2], entries[1::2], strict=True):
        _, mode, _, blob, status = info.split()
        if path in snapshot.tree.opaque:
            continue
        if status == "D":
            undo[path] = None
        elif mode.startswith("100"):
            undo[path] = File(git.run("cat-file", "blob", blob), executable=mode == "100755")
    return Past(commit, undo)


def with_history(case: Case, snapshot: Snapshot) -> Case:
    change, green = case.task.change, case.task.green
    past = past_of(snapshot, change.base if change else green.commit if green else "")
    if past is None or not case.failures:
        return case
    case = replace(case, changed=_new_lines(case, past))
    if change is None:
        return case
    return replace(case, change_diff="".join(_diffs(snapshot, past, case)), before_change=past.undo)


def _diffs(snapshot: Snapshot, past: Past, case: Case) -> Iterator[str]:
    """What the red tests run comes first, as a prompt may have room for no more."""
    reached = {p for test in case.failures[0] for p in case.coverage.get(test.id, ())}
    for path in sorted(past.undo, key=lambda path: (path not in reached, path))[:30]:
        yield snapshot.patches.diff_since(past.commit, path)


def _new_lines(case: Case, past: Past) -> Lines:
    changed = {}
    for path, old in past.undo.items():
        if (text := case.tree.text(path)) is None:
            continue
        before = decode(old.data).split("\n") if old else []
        changed[path] = frozenset(
            line
            for tag, _, _, start, end in line_opcodes(before, text.split("\n"))
            if tag != "equal"
            # A deletion leaves no line of its own, so it counts for the two round it.
            for line in (range(start + 1, end + 1) if end > start else (start, start + 1))
        )
    return changed
