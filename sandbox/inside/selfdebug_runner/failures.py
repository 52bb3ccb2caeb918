"""Exceptions as plain data of bounded size, with paths relative to the repo."""

# ruff: noqa: TID252, PTH100, PTH118
from __future__ import annotations

import os
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from .hooks import TOOLS
from .values import values_in

Failure = dict[str, Any]
"""kind, message, details and frames, as in the host's TestResult, and the frames' values."""
Place = tuple[str, int, str]
"""A file, a line and a function."""

MAX_TEXT = 16_000
MAX_MESSAGE = 4_000
MAX_FRAMES = 80
_INNER_FRAMES_WITH_VALUES = 2
_RUNNERS = (
    TOOLS,
    "/_pytest/",
    "/pytest/__main__.py",
    "/bin/pytest",
    "/pluggy/",
    *(f"/unittest/{name}.py" for name in ("case", "loader", "suite", "runner", "main", "__main__")),
    "/doctest.py",
    "/runpy.py",
    "/importlib/__init__.py",
    "<frozen importlib",
    "<frozen runpy",
)


def cut(text: str, limit: int = MAX_TEXT) -> str:
    """Shorten long lines first, so that one huge value does not push out the lines around it."""
    if len(text) > limit:
        lines = _cut_middle(text, 200 * limit).split("\n")
        text = "\n".join(_cut_middle(line, limit // 8) for line in lines)
    return _cut_middle(text, limit)


def _cut_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2 - 20
    return f"{text[:half]} [... {len(text) - 2 * half} characters cut ...] {text[-half:]}"


def places(steps: Iterable[tuple[FrameType, int]]) -> list[Place]:
    return [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in steps]


def places_of(error: BaseException) -> list[Place]:
    found = places(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and isinstance(error.filename, str):
        found.append((error.filename, error.lineno or 0, "<module>"))
    return found


class Repo:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self._prefixes = (self.root + os.sep, root + os.sep)
        self._start = os.path.abspath("")
        self._known: dict[str, str] = {}

    def relative(self, file: object) -> str:
        """The path from the repo's root; empty for anything outside it, or installed into it."""
        name = str(file)
        if name not in self._known:
            full = os.path.normpath(os.path.join(self._start, name)) + os.sep
            inside = [full[len(p) : -1] or "." for p in self._prefixes if full.startswith(p)]
            foreign = name.startswith("<") or "/site-packages/" in full
            self._known[name] = inside[0] if inside and not foreign else ""
        return self._known[name]

    def frames(self, stack: Iterable[Place]) -> list[tuple[str, int, str, bool]]:
        frames = []
        for file, line, function in stack:
            path = self.relative(file)
            if path or not is_runner(file):
                frames.append((path or file, line, function, bool(path)))
        half = MAX_FRAMES // 2
        return frames if len(frames) <= MAX_FRAMES else frames[:half] + frames[-half:]

    def failure(self, error: BaseException, details: str = "") -> Failure:
        try:
            message = str(error)
        except Exception:
            message = "(its message cannot be printed)"
        return {
            "kind": type(error).__name__,
            "message": cut(message, MAX_MESSAGE),
            "details": cut(details or _traceback(error)),
            "frames": self.frames(places_of(error)),
            "values": self._values(error),
        }

    def _values(self, error: BaseException) -> list[tuple[str, int, list[tuple[str, str]]]]:
        """The path, line and variables of the repo's outermost frame and its innermost ones."""
        steps = [
            (path, line, frame)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (path := self.relative(frame.f_code.co_filename))
        ]
        chosen = steps[:1] + steps[1:][-_INNER_FRAMES_WITH_VALUES:]
        return [(path, line, values_in(frame)) for path, line, frame in chosen]


def is_runner(file: str) -> bool:
    return any(part in file for part in _RUNNERS)


def _traceback(error: BaseException) -> str:
    account = traceback.TracebackException.from_exception(error)
    account.stack[:] = [step for step in account.stack if not is_runner(step.filename)]
    return "".join(account.format())
