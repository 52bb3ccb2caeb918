"""The files of one tree as lines and outlines, each read and parsed once."""

from selfdebug.bot.evidence.foreign_outline import foreign_outline
from selfdebug.bot.evidence.grammars import grammar_of
from selfdebug.bot.evidence.outline import Shape, Unit, outline
from selfdebug.bot.tree import SourceTree

Definition = tuple[str, Unit]
"""A path, and a unit of that file."""


class Sources:
    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._lines: dict[str, list[str]] = {}
        self._units: dict[str, tuple[Unit, ...]] = {}

    def lines(self, path: str) -> list[str]:
        """Empty for a file that is missing, binary or too large."""
        if path not in self._lines:
            text = self._tree.text(path)
            self._lines[path] = text.removesuffix("\n").split("\n") if text else []
        return self._lines[path]

    def line(self, path: str, number: int) -> str:
        lines = self.lines(path)
        return lines[number - 1] if 0 < number <= len(lines) else ""

    def text(self, path: str, span: range) -> str:
        return "\n".join(self.lines(path)[max(0, span.start - 1) : span.stop - 1])

    def units(self, path: str) -> tuple[Unit, ...]:
        """A file in a language that we cannot parse is one unit."""
        if path not in self._units:
            lines = self.lines(path)
            if path.endswith(".py") or not lines:
                self._units[path] = outline("\n".join(lines))
            elif grammar_of(path):
                self._units[path] = foreign_outline(path, "\n".join(lines))
            else:
                name = path.rpartition("/")[2]
                self._units[path] = (Unit(Shape.STATEMENT, 1, len(lines), (name,)),)
        return self._units[path]
