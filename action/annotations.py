"""Finds the lines that a patch changes, as they are numbered in the red commit."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

_OLD_NAME = re.compile(r'^--- (?:a/([^\t\n]+)\t?|"a/([^\n]+)"\t?)$', re.MULTILINE)
_HUNK = re.compile(r"^@@ -(\d{1,9})(?:,\d+)? [^\n]*\n", re.MULTILINE)


@dataclass(frozen=True)
class Change:
    path: str
    first_line: int
    last_line: int
    diff: str


def changes(patch: str) -> Iterator[Change]:
    """A new or binary file has no line to point at. An insertion points at the line above it."""
    for section in re.split(r"^diff --git ", patch, flags=re.MULTILINE):
        header, *hunks = _HUNK.split(section)
        if name := _OLD_NAME.search(header):
            path = name[1] or _unquoted(name[2])
            for start, body in zip(hunks[::2], hunks[1::2], strict=True):
                yield from _in_hunk(path, int(start), body)


def _in_hunk(path: str, number: int, body: str) -> Iterator[Change]:
    lines = (line for line in body.removesuffix("\n").split("\n") if not line.startswith("\\"))
    for changed, group in groupby(lines, lambda line: line.startswith(("+", "-"))):
        run = list(group)
        old = sum(not line.startswith("+") for line in run)
        if changed:
            last = max(1, number + old - 1)
            yield Change(path, number if old else last, last, "\n".join(run))
        number += old


def _unquoted(name: str) -> str:
    """Git quotes an unusual name as C does, byte by byte."""
    raw = codecs.decode(name.encode(), "unicode_escape")
    return raw.encode("latin-1").decode(errors="replace")
