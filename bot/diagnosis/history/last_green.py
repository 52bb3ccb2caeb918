"""The last green commit, and what has changed since."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from selfdebug.bot.ci.reports import read_report
from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.git import Git
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.store import RunStore, read_record
from selfdebug.bot.records.task import Green
from selfdebug.bot.snapshot import Snapshot
from selfdebug.bot.text import decode, line_opcodes
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.results import Lines

MOST_RECORDS = 50


def named_green(root: Path, names: Sequence[str]) -> Green | None:
    """Each name is a commit, or the log of a green run."""
    green = Green()
    for name in names:
        if os.path.isfile(name):  # noqa: PTH113 - Path raises on a name that is too long.
            report = read_report(Path(name))
            if not (report.versions or report.tested):
                raise SelfdebugError(
                    f"{name} names no installed version and no commit; give the whole job's log"
                )
            green = Green(commit=green.commit or report.tested, versions=report.versions)
        elif commit := Git(root).maybe(
            "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
        ):
            green = replace(green, commit=commit)
        else:
            raise SelfdebugError(f"{name} is neither a file nor a commit; correct --last-green")
    return green if names else None


def last_green(store: RunStore, repo: str) -> Green | None:
    for path in islice(store.paths(), MOST_RECORDS):
        try:
            record = read_record(path)
        except SelfdebugError:
            continue
        if record.repo == repo and record.outcome is Outcome.ALREADY_GREEN and record.setting:
            commit = "" if record.uncommitted else record.commit
            return Green(commit=commit, versions=record.setting.versions)
    return None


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


def with_history(bug: Bug, snapshot: Snapshot) -> Bug:
    change, green = bug.task.change, bug.task.green
    past = past_of(snapshot, change.base if change else green.commit if green else "")
    if past is None or not bug.failures:
        return bug
    bug = replace(bug, changed=_new_lines(bug, past))
    if change is None:
        return bug
    if change.paths:
        past = replace(past, undo={p: old for p, old in past.undo.items() if p in change.paths})
    return replace(bug, change_diff="".join(_diffs(snapshot, past, bug)), before_change=past.undo)


def _diffs(snapshot: Snapshot, past: Past, bug: Bug) -> Iterator[str]:
    """What the red tests run comes first, as a prompt may have room for no more."""
    reached = {p for test in bug.failures[0] for p in bug.coverage.get(test.id, ())}
    for path in sorted(past.undo, key=lambda path: (path not in reached, path))[:30]:
        yield snapshot.patches.diff_since(past.commit, path)


def _new_lines(bug: Bug, past: Past) -> Lines:
    changed = {}
    for path, old in past.undo.items():
        if (text := bug.tree.text(path)) is None:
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
