"""Changes to the source that leave a test with less, or nothing, to check."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import UNKNOWN, fold, last_name
from selfdebug.bot.repair.guards.module import Function, Module, body_of

_COLLECTIONS = {"list", "tuple", "set", "frozenset", "dict", "iter", "OrderedDict"}
_FILLING = r"(?:\.(?:append|add|extend|insert|update|setdefault)\(|\[[^\]\n:]{1,80}+\] = | [+|]= )"


def emptied(edit: Edit, facts: Facts) -> Iterator[tuple[str, ast.AST]]:
    """What the failing test loops over, and that now holds nothing."""
    for name, node, old, new in _resized(edit, facts.values.looped):
        if new == 0 and old != 0:
            yield name, node


def narrowed(edit: Edit, facts: Facts) -> Iterator[tuple[str, ast.AST]]:
    """What decides which checks run, and that has lost entries or been switched."""
    for name, node, old, new in _resized(edit, facts.values.looped):
        if UNKNOWN not in (old, new) and new < old:
            yield name, node
    for name, node, old, new in _resized(edit, facts.values.gates):
        if UNKNOWN not in (old, new) and bool(new) != bool(old):
            yield name, node


def _resized(edit: Edit, names: set[str]) -> Iterator[tuple[str, ast.AST, Any, Any]]:
    if names := {name for name in names if name in edit.old}:
        before = _sizes(edit.before, names)
        for (title, name), (node, size) in _sizes(edit.after, names).items():
            if (title, name) in before:
                yield name, node, before[title, name][1], size


def _sizes(module: Module, names: set[str]) -> dict[tuple[str, str], tuple[ast.AST, Any]]:
    """By owner and name: the last statement that sets each, and how much it then holds."""
    sizes: dict[tuple[str, str], tuple[ast.AST, Any]] = {}
    statements = (node for node in module.nodes if isinstance(node, ast.stmt))
    for node in sorted(statements, key=lambda node: node.lineno):
        name, size = _setting(node)
        parent = module.parent[node]
        at_start = isinstance(parent, ast.Module | ast.ClassDef) or (
            isinstance(parent, Function) and parent.name == "__init__"
        )
        if name in names and at_start:
            filled = isinstance(node, ast.Assign | ast.AnnAssign) and re.search(
                rf"\b{re.escape(name)}{_FILLING}", module.text
            )
            sizes[module.title(parent), name] = node, UNKNOWN if filled else size
    return sizes


def _setting(node: ast.stmt) -> tuple[str, Any]:
    match node:
        case ast.Assign(
            [ast.Subscript(target, ast.Slice(None, None)) | target], value
        ) | ast.AnnAssign(target, _, ast.expr() as value):
            return last_name(target), _size(value)
        case ast.Expr(ast.Call(ast.Attribute(target, "clear"))) | ast.Delete(
            [ast.Subscript(target, ast.Slice(None, None))]
        ):
            return last_name(target), 0
        case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend" | "add" | "update"))):
            return last_name(target), UNKNOWN
    if isinstance(node, Function):
        match body_of(node):
            case [ast.Return(None) | ast.Expr(ast.YieldFrom(ast.Tuple([]) | ast.List([]))), *_]:
                return node.name, 0
            case [ast.Return(ast.expr() as value), *_]:
                return node.name, _size(value)
            case [*steps, ast.Return(ast.expr() as value)] if not any(
                isinstance(each, ast.Return) for step in steps for each in ast.walk(step)
            ):
                return node.name, _size(value)
        return node.name, UNKNOWN
    return "", UNKNOWN


def _size(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Dict(_, items):
            return len(items)
        case ast.Call(function, arguments, []) if last_name(function) in _COLLECTIONS:
            return _size(arguments[0]) if arguments else 0
        case ast.Subscript(_, ast.Slice(_, ast.Constant(0))):
            return 0
        case ast.ListComp(_, [loop]) | ast.GeneratorExp(_, [loop]):
            return 0 if any(fold(test) in (False,) for test in loop.ifs) else UNKNOWN
    value = fold(node)
    if isinstance(value, int):
        return value
    return len(value) if isinstance(value, tuple | frozenset | str) else UNKNOWN
