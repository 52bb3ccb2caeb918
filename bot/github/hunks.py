"""Turns a patch into review suggestions, where GitHub can apply them exactly."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from selfdebug.bot.github import markdown

MAX_SUGGESTIONS = 20
_FILE = re.compile(
    r"[^\n]*\nindex (?P<blob>[0-9a-f]+)\.\.[0-9a-f]+ \d+\n"
    r"--- a/(?P<path>[^\t\n]+)\t?\n\+\+\+ b/(?P=path)\t?\n"
)
_HUNK = re.compile(r"^@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,(\d{1,9}))? @@.*\n?", re.MULTILINE)


@dataclass(frozen=True)
class PullFile:
    blob: str
    diff: str
    """The PR's hunks for this file. GitHub leaves them out for a large or binary file."""


@dataclass(frozen=True)
class Suggestion:
    path: str
    first_line: int
    last_line: int
    lines: tuple[str, ...]
    """What replaces those lines."""


def suggestions(patch: str, files: Mapping[str, PullFile]) -> list[Suggestion]:
    """All of the patch or nothing: part of it is not what was proven."""
    # A suggestion cannot say how a line ends, nor add, rename or remove a file.
    if not markdown.is_exact(patch) or "\ufeff" in patch or "\n\\" in patch:
        return []
    found: list[Suggestion] = []
    for section in re.split(r"^diff --git ", patch, flags=re.MULTILINE)[1:]:
        header = _FILE.match(section)
        file = files.get(header["path"]) if header else None
        # After a merge with the base, the tested file may not be the one that the PR shows.
        if not header or not file or not file.blob.startswith(header["blob"]):
            return []
        shown = [
            range(int(start), int(start) + int(count or 1))
            for _, start, count in _HUNK.findall(file.diff)
        ]
        for choices in _edits(header["path"], section[header.end() :]):
            fitting = [
                choice
                for choice in choices
                if any(choice.first_line in lines and choice.last_line in lines for lines in shown)
            ]
            if not fitting:
                return []
            if found and _overlap(found[-1], fitting[0]):
                return []
            found.append(fitting[0])
    return found if len(found) <= MAX_SUGGESTIONS else []


def _overlap(earlier: Suggestion, later: Suggestion) -> bool:
    return earlier.path == later.path and earlier.last_line >= later.first_line


def _edits(path: str, hunks: str) -> Iterator[list[Suggestion]]:
    """For each run of changed lines, the ways to suggest it."""
    parts = _HUNK.split(hunks)
    for start, body in zip(parts[1::4], parts[4::4], strict=True):
        lines = body.removesuffix("\n").split("\n")
        runs = [list(run) for _, run in groupby(lines, lambda line: line.startswith(("+", "-")))]
        number = int(start)
        for index, run in enumerate(runs):
            old = sum(not line.startswith("+") for line in run)
            if run[0].startswith(("+", "-")):
                new = tuple(line[1:] for line in run if line.startswith("+"))
                if old:
                    yield [Suggestion(path, number, number + old - 1, new)]
                else:
                    yield list(_insertions(path, number, new, runs[:index], runs[index + 1 :]))
            number += old


def _insertions(
    path: str, number: int, new: tuple[str, ...], before: list[list[str]], after: list[list[str]]
) -> Iterator[Suggestion]:
    """A suggestion must replace something, so it repeats the line above or the one below."""
    if before:
        yield Suggestion(path, number - 1, number - 1, (before[-1][-1][1:], *new))
    if after:
        yield Suggestion(path, number, number, (*new, after[0][0][1:]))
