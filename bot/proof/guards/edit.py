"""What the guards are given, and what they answer."""

import ast
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from selfdebug.bot.diagnosis.narrowing import narrowed
from selfdebug.bot.diagnosis.nodes import without_comments
from selfdebug.bot.proof.guards.python_source import Module
from selfdebug.bot.text import decode, line_opcodes
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.languages.registry import language_for_path
from selfdebug.sandbox.languages.rules import FileEdit, Rules


@dataclass(frozen=True)
class Policy:
    protect: tuple[str, ...] = ()
    """Globs, in the manner of .gitignore, of more paths that no patch may change."""
    unprotect: tuple[str, ...] = ()
    """Globs of paths that a patch may change after all. `protect` wins."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    allow_packages: tuple[str, ...] = ()
    """Patterns of the packages that a patch may add as dependencies."""
    edit_tests: bool = False
    """Existing tests and their data may change, short of being deleted, skipped or emptied."""


@dataclass(frozen=True)
class Refusal:
    rule: str
    """The kind of problem, such as protected, syntax, gaming or secret."""
    message: str
    """One line for the programmer: what was refused, where, and why. It holds no secret."""


@dataclass(frozen=True)
class LineChange:
    removed: list[str]
    added: dict[int, str]
    """By line number in the new file."""


@dataclass(frozen=True)
class Edit(FileEdit):
    @property
    def rules(self) -> Rules:
        language = language_for_path(self.path)
        return language.rules if language else Rules()

    @property
    def is_python(self) -> bool:
        shebang = (self.old or self.new).partition("\n")[0]
        return self.name.endswith((".py", ".pyi", ".pyw")) or (
            shebang.startswith("#!") and "python" in shebang
        )

    @property
    def is_prose(self) -> bool:
        return self.name.endswith((".md", ".rst", ".txt", ".adoc"))

    @cached_property
    def before(self) -> Module:
        return _module(self._narrowed[0])

    @cached_property
    def after(self) -> Module:
        return _module(self._narrowed[1])

    @cached_property
    def _narrowed(self) -> tuple[str, str]:
        return narrowed(self.old, self.new)

    @property
    def texts(self) -> tuple[str, str]:
        return self.old, self.new

    @cached_property
    def code(self) -> tuple[str, str]:
        """Both versions without their comments, and with every line at its number."""
        old, new = self._narrowed if self.is_python else self.texts
        return without_comments(self.path, old), without_comments(self.path, new)

    @cached_property
    def changed_lines(self) -> int:
        """Lines added plus lines removed, moves aside. Unlike a diff, this takes linear time."""
        old, new = Counter(self.old.splitlines()), Counter(self.new.splitlines())
        return (old - new).total() + (new - old).total()

    @cached_property
    def hunks(self) -> list[LineChange]:
        old, new = self.old.split("\n"), self.new.split("\n")
        return [
            LineChange(old[start:end], dict(enumerate(new[new_start:new_end], new_start + 1)))
            for tag, start, end, new_start, new_end in line_opcodes(old, new)
            if tag != "equal"
        ]

    @cached_property
    def added(self) -> dict[int, str]:
        return {number: line for hunk in self.hunks for number, line in hunk.added.items()}

    def touches(self, node: ast.AST) -> bool:
        first = getattr(node, "lineno", 0)
        last = getattr(node, "end_lineno", first)
        return any(number in self.added for number in range(first, last + 1))

    def refuse(self, rule: str, problem: str, at: ast.AST | int | None = None) -> Refusal:
        line = at if isinstance(at, int) else getattr(at, "lineno", 0)
        return Refusal(rule, f"{self.path}{f':{line}' if line else ''} {problem}.")


def only_trims(old: str, new: str) -> bool:
    """They differ only in the blanks that end lines and the file, as after the usual hooks."""
    before, after = ([line.rstrip() for line in text.rstrip().split("\n")] for text in (old, new))
    return before == after


def edits_of(changes: Changes, tree: SourceTree) -> list[Edit]:
    """Files that the patch leaves as they are do not count."""
    return [
        Edit(
            path,
            old=decode(old.data) if old else "",
            new=decode(new.data) if new else "",
            created=old is None,
            deleted=new is None,
        )
        for path, new in sorted(changes.items())
        if (old := tree.file(path)) != new
    ]


_module = lru_cache(maxsize=4)(Module)
"""A patch is read before its tests and after, and each candidate has the same old text."""
