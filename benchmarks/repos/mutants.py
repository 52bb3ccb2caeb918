"""Seeded one-edit mutants of the lines that tests execute."""

import ast
import random
from collections import defaultdict
from copy import copy
from dataclasses import dataclass

from selfdebug.sandbox.contract import File

PAIRS = [
    (ast.Eq, ast.NotEq),
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.FloorDiv),
    (ast.BitAnd, ast.BitOr),
    (ast.And, ast.Or),
]
OPPOSITE = dict(PAIRS) | {second: first for first, second in PAIRS}


@dataclass(frozen=True)
class Mutant:
    path: str
    line: int
    text: str
    changes: dict

    def __str__(self):
        return f"{self.path}:{self.line} {self.text[:80]}"


def mutants(case, executed, count, seed):
    """Every executed line is as likely as any other, whether it is in a function or not."""
    sites = defaultdict(list)
    for path in sorted(executed.keys() - case.test_files):
        if path.endswith(".py") and (text := case.tree.text(path)):
            for node, new in _edits(ast.parse(text)):
                if node.lineno in executed[path]:
                    sites[path, node.lineno].append((node, new))
    chance = random.Random(seed)
    for path, line in chance.sample(list(sites), min(count, len(sites))):
        node, new = chance.choice(sites[path, line])
        lines = case.tree.text(path).encode().split(b"\n")
        text = ast.unparse(new) if isinstance(new, ast.stmt) else f"({ast.unparse(new)})"
        before, after = lines[line - 1], lines[node.end_lineno - 1]
        edited = before[: node.col_offset] + text.encode() + after[node.end_col_offset :]
        lines[line - 1 : node.end_lineno] = [edited]
        file = File(b"\n".join(lines), case.tree.file(path).executable)
        yield Mutant(path, line, text, {path: file})


def _edits(node):
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or isinstance(node, ast.JoinedStr | ast.arg | ast.pattern):
        return
    if new := _mutated(node):
        yield node, new
    if isinstance(node, ast.If | ast.IfExp):
        yield node.test, ast.UnaryOp(ast.Not(), node.test)
    for child in ast.iter_child_nodes(node):
        if child is not getattr(node, "returns", getattr(node, "annotation", None)):
            yield from _edits(child)


def _mutated(node):
    new = copy(node)
    match node:
        case ast.Compare(ops=[op, *others]) if type(op) in OPPOSITE:
            new.ops = [OPPOSITE[type(op)](), *others]
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in OPPOSITE:
            new.op = OPPOSITE[type(op)]()
        case ast.Constant(value=bool(value)):
            new.value = not value
        case ast.Constant(value=int(value) | float(value)):
            new.value = value + 1
        case ast.Constant(value=str(value)):
            new.value = value + "X"
        case ast.Expr() | ast.Raise() | ast.Return() | ast.Break() | ast.Continue():
            return ast.Pass()
        case ast.Assign(value=value) if not isinstance(value, ast.Constant):
            new.value = ast.Constant(None)
        case _:
            return None
    return new
