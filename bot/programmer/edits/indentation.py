"""Carries lines from the indentation that a model used to the one that the file uses."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

_USUAL_STEP = "    "


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def step_of(lines: Sequence[str]) -> str:
    """One level of indentation in these lines; empty if they do not show it."""
    filled = [line for line in lines if line.strip()]
    if sum(line[0] == "\t" for line in filled) > sum(line[0] == " " for line in filled):
        return "\t"
    steps = Counter(
        indent_of(inner)[len(indent_of(outer)) :]
        for outer, inner in pairwise(filled)
        if _opens_a_block(outer) and len(indent_of(inner)) > len(indent_of(outer))
    )
    return steps.most_common(1)[0][0] if steps else ""


def _opens_a_block(line: str) -> bool:
    """Not a docstring's `Args:`, whose lines may be indented by any amount."""
    return line.rstrip().endswith((":", "{")) and not line.lstrip()[0].isupper()


class Reindenter:
    def __init__(
        self, pairs: Sequence[tuple[str, str]], given: Sequence[str], file: Sequence[str]
    ) -> None:
        """`pairs` holds lines as the model gave them, each with the file's line that it means."""
        self._known = {indent_of(a): indent_of(b) for a, b in reversed(pairs) if a.strip()}
        file_step = step_of(file) or _USUAL_STEP
        self._given_step = step_of(given) or (_USUAL_STEP if file_step == "\t" else file_step)
        self._file_step = file_step

    def __call__(self, line: str) -> str:
        indent = indent_of(line)
        if not line.strip() or not self._known:
            return line
        width = self._width(indent)
        outer = [known for known in self._known if self._width(known) <= width]
        nearest = max(outer, key=self._width) if outer else min(self._known, key=self._width)
        base = self._known[indent if indent in self._known else nearest]
        levels, spaces = divmod(width - self._width(nearest), self._width(self._given_step))
        if levels < 0:
            base = base[: max(0, len(base) + levels * len(self._file_step))]
        return base + self._file_step * levels + " " * spaces + line[len(indent) :]

    @staticmethod
    def _width(indent: str) -> int:
        return len(indent.expandtabs(len(_USUAL_STEP)))
