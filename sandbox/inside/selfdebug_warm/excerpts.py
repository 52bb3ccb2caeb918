"""Has pytest parse one function for each frame of a traceback, in place of the whole file."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import tokenize
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_DEFINITION = re.compile(r"[ \t]*(?:async )?def ")


def patch(entry_class: Any) -> None:
    get_source = entry_class.getsource

    def get_source_quickly(entry: Any, astcache: Any = None) -> Any:
        frame = entry.frame
        linecache.checkcache(file := frame.code.raw.co_filename)
        tree = function_around(linecache.getlines(file, frame.f_globals), entry.lineno)
        # It would resolve the path of every module, only to find the globals that we just gave.
        get_module, vars(inspect)["getmodule"] = inspect.getmodule, lambda *_: None
        try:
            return get_source(entry, {frame.code.path: tree} if tree else astcache)
        finally:
            inspect.getmodule = get_module

    entry_class.getsource = get_source_quickly
    list(tokenize.generate_tokens(iter(["pass\n"]).__next__))  # It compiles its patterns.


def function_around(lines: Sequence[str], index: int) -> ast.Module | None:
    """The function that holds a line, on its own lines and with a statement to mark its end."""
    if not 0 <= index < len(lines):
        return None
    first, depth = index, _depth(lines[index])
    while first >= 0 and not (_DEFINITION.match(lines[first]) and _depth(lines[first]) < depth):
        depth = min(depth, _depth(lines[first]))
        first -= 1
    if first < 0:
        return None
    depth = _depth(lines[first])
    end = next((n for n in range(index + 1, len(lines)) if _depth(lines[n]) <= depth), len(lines))
    head = "if 1:" * bool(depth) + "\n" * first
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse("".join([head, *lines[first:end], "pass" * (end < len(lines))]))
    return None


def _depth(line: str) -> float:
    """A line that can begin no statement ends no block."""
    text = line.lstrip()
    return float("inf") if text[:1] in "#)]}" else len(line) - len(text)
