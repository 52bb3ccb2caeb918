"""Compiles the functions that a patch edits.

The blank runner does it: as it seldom forks, it copies no pages of memory to do the work.
"""

# ruff: noqa: TID252
from __future__ import annotations
import __future__

import ast
import marshal
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import FileIO
from types import CodeType
from typing import Literal, NamedTuple

from .edits import Module, Unsafe


class Step(NamedTuple):
    """One edited function. The lines are the old ones."""

    first: int
    body: int
    last: int
    growth: int
    reached: list[int]
    codes: str
    """The old code and the new, marshalled, in hexadecimal. Either may be None."""


def plan(paths: Iterable[str], base: str, root: str) -> dict[str, list[Step]]:
    """The way from the files in `base` to those in `root`, from the top down. May raise Unsafe."""
    steps = {}
    for path in paths:
        original = _original(f"{base}/{path}")
        # The import would give the warning, which the repo's settings may make an error.
        with _as_unsafe("error"):
            steps[path] = list(original.steps(_read(f"{root}/{path}")))
    return steps


class _Original:
    def __init__(self, data: bytes) -> None:
        self._module = Module(data)
        self._code = compile(data, "<original>", "exec", dont_inherit=True)
        self._futures = 0
        for node in self._module.tree.body:
            if isinstance(node, ast.ImportFrom) and node.module == "__future__":
                for alias in node.names:
                    self._futures |= getattr(__future__, alias.name).compiler_flag

    def steps(self, data: bytes) -> Iterator[Step]:
        shift = 0
        for edit in self._module.edits(data):
            node, _, first, last = edit.function
            patched = compile(edit.tree, "<patched>", "exec", self._futures, dont_inherit=True)
            pair = _find(self._code, node.name, first), _find(patched, node.name, first + shift)
            codes = marshal.dumps(pair).hex()
            yield Step(first, node.body[0].lineno, last, edit.growth, list(edit.lines), codes)
            shift += edit.growth


@lru_cache(maxsize=16)
def _original(file: str) -> _Original:
    with _as_unsafe("ignore"):
        return _Original(_read(file))


@contextmanager
def _as_unsafe(on_warning: Literal["ignore", "error"]) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter(on_warning)
        try:
            yield
        except OSError:
            raise Unsafe("a file was added") from None
        except (SyntaxError, ValueError, RecursionError, MemoryError, Warning):
            raise Unsafe("a file does not compile") from None


def _read(file: str) -> bytes:
    with FileIO(file) as stream:
        return stream.readall()


def children(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def _find(holder: CodeType, name: str, line: int) -> CodeType | None:
    for code in children(holder):
        if (code.co_name, code.co_firstlineno) == (name, line):
            return code
        if code.co_firstlineno <= line and (found := _find(code, name, line)):
            return found
    return None
