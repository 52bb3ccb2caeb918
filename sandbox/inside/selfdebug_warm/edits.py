"""Works out which functions of a module a patch edits, parsing only those functions again."""

# ruff: noqa: TID252
from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from importlib.util import decode_source
from typing import NamedTuple, Union

from .reach import changed_lines, has_same_header

Definition = Union[ast.FunctionDef, ast.AsyncFunctionDef]
Hunk = tuple[int, int, int, int]
"""The start and end of some old lines, then of those that replace them, counted from 0."""

_MAX_COMPARED_LINES = 3000


class Unsafe(Exception):
    """The patch cannot be swapped in. The message says why."""


class Function(NamedTuple):
    """One that no other function holds."""

    node: Definition
    classes: tuple[ast.ClassDef, ...]
    first: int
    last: int
    """Blank lines and comments after it count as its own."""


class Edit(NamedTuple):
    function: Function
    tree: ast.Module
    """The new function alone, inside empty copies of its classes and on its new lines."""
    growth: int
    lines: frozenset[int]
    """A run of the old code that meets none of these lines is the same with the new."""


class Module:
    def __init__(self, data: bytes, parse: Callable[[str], object] = ast.parse) -> None:
        self._lines, self._parser = _lines(data), parse
        self.tree = self._parse("\n".join(self._lines))
        self._functions = [
            Function(node, classes, _first_line(node), self._last_line(node))
            for node, classes in _outermost(self.tree, ())
        ]

    def edits(self, data: bytes) -> list[Edit]:
        """From the top down. Raises Unsafe if anything changes but the bodies of functions."""
        new = _lines(data)
        growths: dict[int, int] = {}
        for start, end, new_start, new_end in self._hunks(new):
            index = self._holder(start, end)
            if index is None:
                raise Unsafe("code outside a function changed")
            growths[index] = growths.get(index, 0) + (new_end - new_start) - (end - start)
        edits, shift = [], 0
        for index, growth in growths.items():
            function = self._functions[index]
            first, last = function.first + shift, function.last + shift + growth
            lines = [*self._scaffold(function, first), *new[first - 1 : last], ""]
            tree = self._parse("\n".join(lines))
            reached = changed_lines(function.node, _only_function(tree, function))
            edits.append(Edit(function, tree, growth, reached))
            shift += growth
        return edits

    def _parse(self, text: str) -> ast.Module:
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError, Warning):
            if isinstance(tree := self._parser(text), ast.Module):
                return tree
        raise Unsafe("a file does not parse")

    def _last_line(self, node: Definition) -> int:
        last = node.end_lineno or node.lineno
        while last < len(self._lines) and self._lines[last].lstrip()[:1] in ("", "#"):
            last += 1
        return last

    def _holder(self, start: int, end: int) -> int | None:
        for index, function in enumerate(self._functions):
            if function.first <= start + (end > start) and end <= function.last:
                return index
        return None

    def _hunks(self, new: Sequence[str]) -> list[Hunk]:
        old, shortest = self._lines, min(len(self._lines), len(new))
        start = next((n for n in range(shortest) if old[n] != new[n]), shortest)
        rest = shortest - start
        tail = next((n for n in range(rest) if old[-1 - n] != new[-1 - n]), rest)
        end, new_end = len(old) - tail, len(new) - tail
        if end == new_end == start:
            return []
        if self._holder(start, end) is not None or max(end, new_end) - start > _MAX_COMPARED_LINES:
            return [(start, end, start, new_end)]
        steps = SequenceMatcher(None, old[start:end], new[start:new_end]).get_opcodes()
        return [
            (start + a, start + b, start + c, start + d)
            for kind, a, b, c, d in steps
            if kind != "equal"
        ]

    def _scaffold(self, function: Function, first: int) -> list[str]:
        """Lines to put before a function so that it keeps its place, and its private names."""
        heads = [
            f"{self._lines[node.lineno - 1][: node.col_offset]}class {node.name}:"
            for node in function.classes
        ]
        if (function.classes[0] if function.classes else function.node).col_offset:
            heads.insert(0, "if 1:")
        return heads + [""] * (first - 1 - len(heads))


def _lines(data: bytes) -> list[str]:
    try:
        return decode_source(data).split("\n")
    except (SyntaxError, ValueError, LookupError):
        raise Unsafe("a file is not text") from None


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in (node, *node.decorator_list))


def _outermost(
    node: ast.AST, classes: tuple[ast.ClassDef, ...]
) -> Iterator[tuple[Definition, tuple[ast.ClassDef, ...]]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield child, classes
        elif isinstance(child, ast.ClassDef):
            # Type parameters are a scope of their own, which the scaffold would lack.
            if not getattr(child, "type_params", None):
                yield from _outermost(child, (*classes, child))
        elif not isinstance(child, ast.expr):
            yield from _outermost(child, classes)


def _only_function(tree: ast.Module, function: Function) -> Definition:
    node: ast.AST = tree
    while isinstance(node, (ast.Module, ast.If, ast.ClassDef)):
        if len(node.body) != 1 or getattr(node, "orelse", None):
            break
        node = node.body[0]
    if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        raise Unsafe("code outside a function changed")
    if node.col_offset != function.node.col_offset or not has_same_header(function.node, node):
        raise Unsafe("a signature, a decorator or a docstring changed")
    return node
