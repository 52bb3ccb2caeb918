"""The arguments of setup.py's call, as far as they show without running it."""

import ast
import warnings
from typing import Any

from selfdebug.sandbox.recipes.folder import Folder

MAX_SOURCE_BYTES = 300_000
_MAX_DEPTH = 6
_MAX_STEPS = 20_000


def parse_python(source: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if len(source) <= MAX_SOURCE_BYTES else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def setup_arguments(folder: Folder) -> dict[str, Any]:
    """A value that is computed is None."""
    tree = parse_python(folder.text("setup.py"))
    if tree is None:
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _called(node) == "setup":
            return _Values(tree).keywords(node, 0)
    return {}


def _called(call: ast.Call) -> str:
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")


class _Values:
    def __init__(self, tree: ast.Module) -> None:
        self._steps = 0
        self._assigned = {
            target.id: node.value
            for node in reversed(list(ast.walk(tree)))
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name)
        }

    def keywords(self, call: ast.Call, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self._of(keyword.value, depth)
            if keyword.arg:
                found[keyword.arg] = value
            elif isinstance(value, dict):
                found |= value
        return found

    def _of(self, node: ast.expr | None, depth: int) -> Any:
        self._steps += 1
        if depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
            return None
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name):
                return self._of(self._assigned.get(name), depth + 1)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._of(item, depth + 1) for item in items]
            case ast.Dict(keys=keys, values=values):
                names = [self._of(key, depth + 1) for key in keys]
                pairs = zip(names, values, strict=True)
                return {k: self._of(v, depth + 1) for k, v in pairs if isinstance(k, str)}
            case ast.Call() if _called(node) == "dict":
                return self.keywords(node, depth + 1)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                sides = [self._of(side, depth + 1) for side in (left, right)]
                return [item for side in sides if isinstance(side, list) for item in side] or None
        return None
