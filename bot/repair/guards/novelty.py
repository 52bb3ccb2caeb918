"""What a patch brings to a file, found without visiting the parts that it leaves alone."""

import ast
from collections.abc import Iterator
from typing import Any

from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.folding import UNKNOWN, fold, parts
from selfdebug.bot.repair.guards.module import Function, Module


def touched_nodes(edit: Edit) -> list[ast.AST]:
    """Those that hold an added line, parents first."""
    nodes: list[ast.AST] = [edit.after.tree]
    for node in nodes:
        nodes += (
            child
            for child in ast.iter_child_nodes(node)
            if child in edit.after.parent and (not hasattr(child, "lineno") or edit.touches(child))
        )
    return [node for node in nodes if hasattr(node, "lineno")]


def former(edit: Edit, node: ast.AST) -> ast.AST | None:
    """The old version of the definition, or else the module, that holds the node."""
    title = edit.after.title(node)
    return edit.before.definitions.get(title) if title else edit.before.tree


def new_constants(edit: Edit) -> Iterator[tuple[ast.expr, Any]]:
    """Added expressions with a fixed value that their definition did not hold before."""
    module = edit.after
    held: dict[ast.AST | None, set[Any]] = {None: set()}
    for node in touched_nodes(edit):
        if not isinstance(node, ast.expr) or (value := module.value(node)) is UNKNOWN:
            continue
        parent = module.parent[node]
        is_piece = isinstance(parent, ast.BinOp | ast.UnaryOp | ast.JoinedStr | ast.FormattedValue)
        if isinstance(parent, ast.Expr) or (is_piece and module.value(parent) is not UNKNOWN):
            continue
        # Naming a constant that the file already had is a choice, not a copy.
        if isinstance(node, ast.Name) and (
            not isinstance(node.ctx, ast.Load) or fold(node, edit.before.constant_behind) == value
        ):
            continue
        if (old := former(edit, node)) not in held:
            held[old] = _held(edit.before, old)
        if value not in held[old]:
            yield node, value


def _held(module: Module, root: ast.AST | None) -> set[Any]:
    if root is None or root is module.tree:
        return set(module.constants)
    code = (n for n in ast.walk(root) if isinstance(n, ast.expr))
    return {part for node in code for part in parts(module.value(node))}


def corrects_a_constant(edit: Edit, node: ast.AST) -> bool:
    """The statement was there before, with other constants in it."""
    statement = edit.after.statement(node)
    old = former(edit, statement)
    if old is None:
        return False
    new = edit.after.definitions.get(edit.after.title(statement), edit.after.tree)
    kind, shape = type(statement), _shape(statement)

    def count(root: ast.AST) -> int:
        return sum(isinstance(each, kind) and _shape(each) == shape for each in ast.walk(root))

    return count(new) <= count(old)


def _shape(node: ast.AST) -> Any:
    if isinstance(node, ast.expr) and (value := fold(node)) is not UNKNOWN:
        return value is None
    # Of a compound statement, only the heading.
    children = (n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.stmt))
    return type(node), getattr(node, "id", getattr(node, "attr", "")), *map(_shape, children)


def returned(function: ast.AST | None) -> list[ast.expr]:
    """What a function may give back, with each arm of a conditional expression by itself."""
    if isinstance(function, ast.Lambda):
        results = [function.body]
    elif isinstance(function, Function):
        results = [n.value for n in ast.walk(function) if isinstance(n, ast.Return) and n.value]
    else:
        return []
    for result in results:
        if isinstance(result, ast.IfExp):
            results += result.body, result.orelse
    return [result for result in results if not isinstance(result, ast.IfExp)]
