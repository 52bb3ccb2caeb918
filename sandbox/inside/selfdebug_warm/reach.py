"""The lines of a function that a run must meet before it can notice an edit to that function."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_YIELDS = ("", "yield")
_MAY_VANISH = (ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal, ast.ExceptHandler)


def changed_lines(old: Any, new: Any) -> frozenset[int]:
    """Of two functions with the same header."""
    return frozenset(_in_statement(old, new, _span(old)))


def has_same_header(old: Any, new: Any) -> bool:
    """Whether two compound statements differ at most in the statements that they hold."""
    if type(old) is not type(new) or not any(hasattr(old, block) for block in _BLOCKS):
        return False
    if not all(_same(getattr(old, f), getattr(new, f)) for f in old._fields if f not in _BLOCKS):
        return False
    if not isinstance(old, _SCOPES):
        return True
    return _docstring(old) == _docstring(new) and _yields(old) == _yields(new)


def _in_statement(old: Any, new: Any, around: Sequence[int]) -> Iterator[int]:
    """`around` holds a line that any run of `old` meets."""
    if isinstance(old, _FUNCTIONS):
        around = _span(old)
        # A name that turns local or global changes its meaning wherever it is used.
        if rebound := {name for name, _ in _bindings(old) ^ _bindings(new)}:
            for node in ast.walk(old):
                if isinstance(node, ast.Name) and node.id in rebound:
                    yield from _statement_at(old, node.lineno)
    for block in _BLOCKS:
        yield from _in_block(getattr(old, block, []), getattr(new, block, []), around)


def _in_block(old: Sequence[Any], new: Sequence[Any], around: Sequence[int]) -> Iterator[int]:
    for index in range(max(len(old), len(new))):
        if index < min(len(old), len(new)):
            if _same(old[index], new[index]):
                continue
            if has_same_header(old[index], new[index]):
                yield from _in_statement(old[index], new[index], _arrival(old, index, around))
                continue
        yield from _arrival(old, index, around)
        if len(old) != len(new):
            # What follows no longer pairs up, and is reached only through here.
            yield from (n for rest in old[index:] if _is_seen(rest) for n in _span(rest))
            return


def _arrival(block: Sequence[Any], index: int, around: Sequence[int]) -> Sequence[int]:
    """Lines of which one runs whenever the block gets as far as `index`."""
    return next((_span(node) for node in block[: index + 1][::-1] if _is_seen(node)), around)


def _is_seen(node: Any) -> bool:
    """Whether a tracer is told of it. The compiler drops some statements, or jumps past them."""
    if not isinstance(node, ast.stmt) or isinstance(node, _MAY_VANISH):
        return False
    if isinstance(node, ast.AnnAssign):
        return node.value is not None
    decisive = node.value if isinstance(node, ast.Expr) else getattr(node, "test", None)
    return not isinstance(decisive, ast.Constant)


def _span(node: Any) -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, node.end_lineno + 1)


def _statement_at(function: ast.AST, line: int) -> range:
    spans = (_span(node) for node in ast.walk(function) if isinstance(node, ast.stmt))
    return min((span for span in spans if line in span), key=len)


def _same(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, list):
        return len(old) == len(new) and all(map(_same, old, new))
    if not isinstance(old, ast.AST):
        return bool(old == new)
    return all(_same(getattr(old, name, None), getattr(new, name, None)) for name in old._fields)


def _docstring(node: Any) -> str | None:
    return ast.get_docstring(node, clean=False)


def _own_nodes(function: Any) -> Iterator[Any]:
    pending = list(function.body)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):  # Its target has a scope of its own.
            pending += (node.iter, *node.ifs)
        elif not isinstance(node, (*_SCOPES, ast.Name, ast.Constant)):
            pending += ast.iter_child_nodes(node)


def _yields(function: Any) -> bool:
    return _YIELDS in _bindings(function)


@lru_cache(maxsize=16)
def _bindings(function: Any) -> set[tuple[str, str]]:
    """Each name that the function binds or declares, and which of those it does."""
    parameters = ast.iter_child_nodes(function.args) if isinstance(function, _FUNCTIONS) else ()
    found = {(node.arg, "local") for node in parameters if isinstance(node, ast.arg)}
    for node in _own_nodes(function):
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                found.add((node.id, "local"))
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            found.update((name, type(node).__name__) for name in node.names)
        elif isinstance(node, (ast.Yield, ast.YieldFrom)):
            found.add(_YIELDS)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name.partition(".")[0], "local"))
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            found.add((name, "local"))
    return found
