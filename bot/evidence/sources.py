"""The files of one tree as lines and outlines, each read and parsed once."""

from selfdebug.bot.evidence.outline import Shape, Unit, outline, unit_at
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.results import TestResult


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

    def text(self, path: str, span: range) -> str:
        return "\n".join(self.lines(path)[max(0, span.start - 1) : span.stop - 1])

    def units(self, path: str) -> tuple[Unit, ...]:
        """A file that is not Python is one unit."""
        if path not in self._units:
            lines = self.lines(path)
            if path.endswith(".py") or not lines:
                self._units[path] = outline("\n".join(lines))
            else:
                name = path.rpartition("/")[2]
                self._units[path] = (Unit(Shape.STATEMENT, 1, len(lines), (name,)),)
        return self._units[path]

    def test_of(self, failure: TestResult) -> Unit | None:
        """The function that is the failing test, or that holds the failing doctest."""
        units = self.units(failure.path)
        name = failure.id.partition("[")[0].replace("::", ".")
        named = [u for u in units if u.shape is Shape.FUNCTION and name.endswith(f".{u.name}")]
        if named:
            return max(reversed(named), key=lambda unit: len(unit.name))
        return unit_at(units, failure.line)
