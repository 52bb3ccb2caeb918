"""Puts one bug into right code. The edit is known, and so are its fix and its explanation."""

import ast
import copy
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from selfdebug.bot.solve.source import try_parse

MAX_CHARACTERS = 10_000

_OPERATORS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Lt: ast.Gt,
    ast.Gt: ast.Lt,
    ast.LtE: ast.Lt,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Div,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
_PAIRS = {"min": "max", "any": "all", "upper": "lower", "sum": "len", "append": "extend"}
_LOOK_ALIKES = _PAIRS | {other: one for one, other in _PAIRS.items()}
_QUOTED = 50


@dataclass(frozen=True)
class Seeded:
    wrong: str
    right: str
    explanation: str


def seeded_bugs(code: str, seed: str) -> list[Seeded]:
    """In random order, one of each kind before a second of any. Tests may not notice some."""
    tree = try_parse(code) if len(code) <= MAX_CHARACTERS else None
    if not tree:
        return []
    try:
        kinds = _by_kind(ast.unparse(tree))
    except RecursionError:
        return []
    luck = random.Random(seed)
    shuffled = [luck.sample(bugs, len(bugs)) for bugs in luck.sample(kinds, len(kinds))]
    return [bug for row in zip_longest(*shuffled) for bug in row if bug]


def _by_kind(right: str) -> list[list[Seeded]]:
    tree, kinds = ast.parse(right), defaultdict(list)
    variables = sorted(
        {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        | {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    )
    for parent in list(ast.walk(tree)):
        for node in list(ast.iter_child_nodes(parent)):
            # A lone name or number says little, so it is quoted with what surrounds it.
            is_leaf = isinstance(node, ast.Name | ast.Constant)
            quoted = parent if is_leaf and isinstance(parent, ast.expr | ast.Return) else node
            for kind, mutant in _mutants(node, variables):
                quoted = quoted if len(ast.unparse(quoted)) <= _QUOTED else node
                good = ast.unparse(quoted)
                _replace(parent, node, mutant)
                wrong, bad = ast.unparse(tree), ast.unparse(mutant if quoted is node else quoted)
                _replace(parent, mutant, node)
                said = f"`{bad}` has a wrong {kind}. It should be `{good}`."
                if kind == "return":
                    said = "The result is computed but never returned."
                kinds[kind].append(Seeded(wrong + "\n", right + "\n", said))
    return list(kinds.values())


def _mutants(node: ast.AST, variables: list[str]) -> Iterator[tuple[str, ast.AST]]:
    match node:
        case ast.Compare(ops=[op]) if type(op) in _OPERATORS:
            yield "comparison", _with(node, ops=[_OPERATORS[type(op)]()])
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in _OPERATORS:
            yield "operator", _with(node, op=_OPERATORS[type(op)]())
        case ast.Constant(value=int(value)):
            yield "constant", _with(node, value=not value if type(value) is bool else value + 1)
        case ast.Attribute(attr=name) if name in _LOOK_ALIKES:
            yield "function", _with(node, attr=_LOOK_ALIKES[name])
        case ast.Name(id=name, ctx=ast.Load()) if name in variables:
            if len(variables) > 1:
                yield "variable", _with(node, id=variables[variables.index(name) - 1])
        case ast.Name(id=name, ctx=ast.Load()) if name in _LOOK_ALIKES:
            yield "function", _with(node, id=_LOOK_ALIKES[name])
        case ast.Return(value=ast.expr() as result):
            yield "return", ast.Expr(result)


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _replace(parent: ast.AST, old: ast.AST, new: ast.AST) -> None:
    for name, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, name, new)
        elif isinstance(value, list):
            value[:] = [new if each is old else each for each in value]
