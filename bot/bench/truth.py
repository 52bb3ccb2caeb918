"""Holds the evidence and the patch against the real fix."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.context import pack_context
from selfdebug.bot.evidence.excerpts import lines_shown
from selfdebug.bot.evidence.outline import parse
from selfdebug.bot.programmer.edits import EditError, apply_edits
from selfdebug.bot.text import decode, line_opcodes
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import Lines

BUDGETS = (2000, 4000, 8000)


@dataclass(frozen=True)
class Edit:
    path: str
    lines: range
    """Of the red file. If empty, lines are added just before its start."""

    def is_within(self, shown: Lines) -> bool:
        lines = shown.get(self.path, frozenset())
        if self.lines:
            return lines.issuperset(self.lines)
        return not lines.isdisjoint((self.lines.start - 1, self.lines.start))

    def touches(self, suspect: Suspect) -> bool:
        first, last = self.lines.start, self.lines.stop - 1
        if not self.lines:
            first, last = last, first
        return (
            suspect.path == self.path and suspect.first_line <= last and first <= suspect.last_line
        )


class Truth:
    """The real fix, less what it does to tests. Raises EditError if the diff does not apply."""

    def __init__(self, case: Case, diff: str) -> None:
        self._case = case
        self.changes = self._changes_of(diff)

    @cached_property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(self._edits())

    def rank(self, suspects: Iterable[Suspect]) -> int | None:
        ranked = enumerate(suspects, 1)
        return next((n for n, each in ranked if any(e.touches(each) for e in self.edits)), None)

    def is_within(self, shown: Lines) -> bool:
        return bool(self.edits) and all(edit.is_within(shown) for edit in self.edits)

    def is_in_prompt(self, tokens: int) -> bool:
        return self.is_within(lines_shown(pack_context(self._case, tokens)))

    def equals(self, diff: str) -> bool:
        """In Python files, comments and layout do not count."""
        try:
            return _meaning(self._changes_of(diff)) == _meaning(self.changes)
        except EditError:
            return False

    def _changes_of(self, diff: str) -> Changes:
        changes = apply_edits(diff, self._case.tree)
        return {path: file for path, file in changes.items() if path not in self._case.test_files}

    def _edits(self) -> Iterator[Edit]:
        for path, file in self.changes.items():
            if (old := self._case.tree.text(path)) is None:
                continue
            new = decode(file.data) if file else ""
            for tag, start, end, _, _ in line_opcodes(old.split("\n"), new.split("\n")):
                if tag != "equal":
                    yield Edit(path, range(start + 1, end + 1))


def _meaning(changes: Changes) -> dict[str, str | None]:
    meanings: dict[str, str | None] = {}
    for path, file in changes.items():
        text = decode(file.data) if file else None
        module = parse(text) if text is not None and path.endswith(".py") else None
        meanings[path] = ast.dump(module) if module else text
    return meanings
