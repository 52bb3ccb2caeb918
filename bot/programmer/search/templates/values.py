"""Templates for constants and bounds. None takes a value from a test."""

import ast
from collections.abc import Iterator

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates.operators import is_text

_NEUTRAL = (0, 1, -1)


def constants(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    if not isinstance(node, ast.Constant):
        return
    span, value = code.span(node), node.value
    if isinstance(value, bool):
        yield splice(Template.CONSTANT, 0.9, span, str(not value))
    elif isinstance(value, int | float) and abs(value) < 2**64:
        template = Template.BOUND if _is_bound(code, node) else Template.CONSTANT
        sign = -1 if isinstance(code.parents[node], ast.UnaryOp) else 1
        for new, weight in _neighbours(value).items():
            is_answer = new not in _NEUTRAL and _is_expected(sign * new, symptoms)
            if not (is_answer or _disables(code, node, new)):
                in_hex = isinstance(new, int) and code.source(node).startswith("0x")
                yield splice(template, weight, span, f"{new:#x}" if in_hex else repr(new))
    elif isinstance(value, str):
        yield from _text_edits(code, node, value, symptoms)


def bounds(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.Slice):
        for bound in filter(None, (node.lower, node.upper, node.step)):
            yield splice(Template.BOUND, 0.45, code.span(bound), "")
    if isinstance(node, ast.Call) and last_name(node.func) in ("range", "enumerate"):
        for only in node.args if len(node.args) == 1 else ():
            start, end = code.span(only)
            if last_name(node.func) == "range":
                yield insert(Template.BOUND, 0.4, start, "1, ")
            else:
                yield insert(Template.BOUND, 0.5, end, ", 1")
    if not isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.BinOp):
        return
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub(), right=ast.Constant()):
            return  # Changing that constant does the same.
        case ast.BinOp(left=left) if is_text(left):
            return
    if weight := _off_by_one_weight(code, node):
        tight = isinstance(code.parents[node], ast.BinOp) and not isinstance(node, ast.BinOp)
        for step in (" + 1", " - 1"):
            text = code.source(node) + step
            yield splice(Template.BOUND, weight, code.span(node), f"({text})" if tight else text)


def _neighbours(value: float) -> dict[float, float]:
    scaled = {value * 10: 0.25, value / 10 if isinstance(value, float) else value // 10: 0.25}
    near: dict[float, float] = {0: 0.2, 1: 0.15, 2: 0.15}
    if abs(value) >= 10 or isinstance(value, float):
        near |= {round(new, 12): weight for new, weight in scaled.items()}
    if value == int(value):
        near |= {value + 1: 0.8, value - 1: 0.8 if value else 0.4}
    return {new: weight for new, weight in near.items() if new != value}


def _disables(code: Code, node: ast.Constant, new: float) -> bool:
    """Such as `x += 0`, which is a deletion in disguise."""
    operator = getattr(code.parents[node], "op", None)
    if isinstance(operator, ast.Add | ast.Sub):
        return new == 0 and node is not getattr(code.parents[node], "left", None)
    if isinstance(operator, ast.Div | ast.LShift) and node is getattr(
        code.parents[node], "left", None
    ):
        return new == 0
    return isinstance(operator, ast.operator) and new in (0, 1)


def _is_expected(value: float | str, symptoms: Symptoms) -> bool:
    if isinstance(value, str):
        return not symptoms.compared.isdisjoint([repr(value), f'"{value}"'])
    return not symptoms.compared.isdisjoint([repr(value), repr(float(value)), f"{value:g}"])


def _text_edits(code: Code, node: ast.Constant, value: str, symptoms: Symptoms) -> Iterator[Edit]:
    end = code.span(node)[1]
    source = code.source(node)
    if len(value) > 2 or source[1:-1] != value or _is_expected(value.strip(), symptoms):
        return
    # A separator with a space too many or too few.
    if value.endswith(" "):
        yield splice(Template.CONSTANT, 0.25, (end - 2, end - 1), "")
    elif not value.isalnum():
        yield insert(Template.CONSTANT, 0.2, end - 1, " ")


def _is_bound(code: Code, node: ast.AST) -> bool:
    parent = code.parents[node]
    if isinstance(parent, ast.Subscript):
        return node is parent.slice
    if isinstance(parent, ast.Call):
        return last_name(parent.func) == "range" and node is not parent.func
    return isinstance(parent, ast.Slice)


def _off_by_one_weight(code: Code, node: ast.expr) -> float:
    parent = code.parents[node]
    if _is_bound(code, node):
        return 0.4 if isinstance(parent, ast.Subscript) else 0.9
    if isinstance(node, ast.Call) and last_name(node.func) in ("len", "index", "find", "count"):
        return 0.5
    if isinstance(parent, ast.Compare):
        return 0.1 if isinstance(parent.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE) else 0
    if isinstance(parent, ast.BinOp) and isinstance(getattr(node, "op", None), ast.Sub):
        return 0.3  # The length of a range that includes both ends.
    if isinstance(parent, ast.Return | ast.Assign) and node is parent.value:
        return 0.3 if isinstance(node, ast.BinOp) else 0.1
    return 0.08 if isinstance(parent, ast.Call) and node in parent.args else 0
