"""Cuts one failure's output, however long, down to its error and its frames."""

import re
from collections import deque
from collections.abc import Iterable
from itertools import chain
from textwrap import dedent

from selfdebug.bot.evidence.logs.findings import one_line

MAX_DETAILS = 6000
_MAX_WIDTH = 400
_EDGE = 40

EXCEPTION = re.compile(
    r"(?:\w++\.)*+\w++(?:(?<=Error)|(?<=Exception)|(?<=Warning)|(?<=Exit)|(?<=Failed))(?::|$| \[)"
)
_TELLING = re.compile(
    r'E(?: |$)|> |\s*+(?:File "|at |\S+:\d+[: ]|[\w.]*(?:Error|Exception)\b|thread \')'
)
_FOREIGN = re.compile(r"-packages[/\\]|[/\\][Ll]ib[/\\]python\d|node_modules|node:|/rustc/")
_RULE = re.compile(r"[-=_⎯─ ]*")

_Numbered = tuple[int, str]


class Excerpt:
    """Keeps the start, the end, and the first and last lines that hold an error or a frame."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._count = 0
        self._head: list[_Numbered] = []
        self._tail: deque[_Numbered] = deque(maxlen=_EDGE)
        self._first_telling: list[_Numbered] = []
        self._last_telling: deque[_Numbered] = deque(maxlen=_EDGE)
        self._after_frame = False
        for line in lines:
            self.add(line)

    def add(self, line: str) -> None:
        entry = (self._count, line.rstrip()[:_MAX_WIDTH])
        self._count += 1
        (self._head if len(self._head) < _EDGE else self._tail).append(entry)
        # A Python traceback's error follows its last frame, and may have any name.
        ends_traceback = self._after_frame and line[:1].isalpha()
        self._after_frame = line.startswith('  File "') or (self._after_frame and line[:1] == " ")
        if ends_traceback or (_TELLING.match(line) and not _is_foreign_frame(line)):
            early = len(self._first_telling) < _EDGE // 2
            (self._first_telling if early else self._last_telling).append(entry)

    def text(self) -> str:
        kept: dict[int, str] = {}
        room = MAX_DETAILS
        for number, line in chain(
            self._first_telling[:5],
            list(self._last_telling)[-5:],
            self._first_telling,
            reversed(self._last_telling),
            self._head[:10],
            reversed(self._tail),
            reversed(self._head),
        ):
            cost = len(line) + len("\n[…]\n")
            if number not in kept and cost <= room:
                kept[number] = line
                room -= cost
        lines = []
        for number in sorted(kept):
            if number and number - 1 not in kept:
                lines.append("[…]")
            lines.append(kept[number])
        while lines and _RULE.fullmatch(lines[-1]):
            lines.pop()
        return dedent("\n".join(lines)).strip("\n")


def _is_foreign_frame(line: str) -> bool:
    return not line.startswith(("E ", "> ")) and bool(_FOREIGN.search(line))


def first_line(text: str) -> str:
    """The first line that says something; one that ends in a colon takes the next with it."""
    lines = [line.strip() for line in text.split("\n") if not _RULE.fullmatch(line)][:2]
    return one_line(" ".join(lines if lines and lines[0].endswith(":") else lines[:1]))


def python_error(text: str) -> str:
    """The error that ends a pytest or a plain traceback, or "" if the text has neither."""
    marked: list[str] = []
    plain = ""
    in_marked = in_frames = False
    for line in text.split("\n"):
        is_marked = line.lstrip().startswith("E ") or line == "E"
        if is_marked and not in_marked:
            marked = []
        if is_marked:
            marked.append(line.lstrip()[1:].strip())
        elif in_frames and line[:1].isalpha():
            plain = line
        if line != "[…]":
            in_marked = is_marked
            in_frames = line.startswith('  File "') or (in_frames and line[:1] in (" ", ""))
    if marked and marked[0].startswith('File "'):
        # A syntax error shows its place first.
        marked = [line for line in marked if EXCEPTION.match(line)] or marked
    return first_line("\n".join(marked)) or one_line(plain)
