"""Templates for the right statements in the wrong order, or in the wrong block."""

import ast
from collections.abc import Iterator
from itertools import pairwise

from selfdebug.bot.programmer.search.code import Code, Located, is_docstring
from selfdebug.bot.programmer.search.edits import Edit, Span, Template, splice
from selfdebug.bot.programmer.search.scopes import Function, last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms

_EXITS = (ast.Return, ast.Raise, ast.Break, ast.Continue)
_LOOPS = (ast.For, ast.While)
_FURTHEST = 3


def swapped_statements(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Move a statement below or above up to three of its neighbours."""
    if not (isinstance(node, ast.stmt) and _is_movable(code, node)) or isinstance(node, _EXITS):
        return
    for direction in (1, -1):
        for distance in range(1, _FURTHEST + 1):
            other = code.neighbour(node, direction * distance)
            if not (other and _is_movable(code, other)) or isinstance(other, _EXITS):
                break
            if not (weight := _entanglement(node, other)):
                continue
            near = code.neighbour(node, direction) or other
            first, last = sorted([code.lines_of(near), code.lines_of(other)])
            passed = first[0], last[1]
            yield _exchange(code, weight / distance, code.lines_of(node), passed)


def swapped_branches(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Where two conditions can both hold, or two handlers both match, the first one wins."""
    if isinstance(node, ast.Try):
        for one, other in pairwise(node.handlers):
            yield _exchange(code, 0.8, code.lines_of(one), code.lines_of(other))
    if not isinstance(node, ast.If):
        return
    later = node
    for distance in range(1, _FURTHEST + 1):
        match later.orelse:
            case [ast.If() as later] if code.is_elif(later):
                yield _exchange(code, 1 / distance, _branch(code, node), _branch(code, later))
            case _:
                break


def keywords(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    start = code.span(node)[0]
    if isinstance(node, ast.While):
        yield splice(Template.ORDER, 0.15, (start, start + len("while")), "if")
    if not isinstance(node, ast.If):
        return
    if code.is_elif(node):
        yield splice(Template.ORDER, 0.6, (start, start + len("elif")), "if", narrow=True)
        return
    if isinstance(code.neighbour(node, -1), ast.If):
        yield splice(Template.ORDER, 0.6, (start, start + len("if")), "elif", narrow=True)
    if not node.orelse and _written(node) & _mentioned(node.test):
        yield splice(Template.ORDER, 0.6, (start, start + len("if")), "while", narrow=True)


def indentation(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Move a statement over the edge of a loop, an `if` or a `with`."""
    if not (isinstance(node, ast.stmt) and _is_movable(code, node)):
        return
    parent, before, after = code.parents[node], code.neighbour(node, -1), code.neighbour(node, 1)
    span = code.lines_of(node)
    if isinstance(parent, (*_LOOPS, ast.If, ast.With)) and (before or after):
        weight = 0.7 if isinstance(parent, _LOOPS) else 0.4
        moved = _indented(code, node, parent)
        if node.end_lineno == parent.end_lineno:
            yield splice(Template.ORDER, weight, span, moved)
        elif node is parent.body[0] and not code.is_elif(parent):
            top = code.lines_of(parent)[0]
            splices = ((top, top), f"{moved}\n"), ((span[0], span[1] + 1), "")
            yield Edit(Template.ORDER, weight * 0.7, splices)
    if isinstance(before, (*_LOOPS, ast.If, ast.With)) and not isinstance(node, _EXITS):
        last = (getattr(before, "orelse", None) or before.body)[-1]
        yield splice(Template.ORDER, 0.35, span, _indented(code, node, last))
    if isinstance(after, _LOOPS) and isinstance(node, ast.Assign):
        top = code.lines_of(after.body[0])[0]
        moved = _indented(code, node, after.body[0])
        splices = ((span[0], span[1] + 1), ""), ((top, top), f"{moved}\n")
        yield Edit(Template.ORDER, 0.5, splices)


def _is_movable(code: Code, node: ast.stmt) -> bool:
    if isinstance(node, Function | ast.ClassDef) or is_docstring(node) or code.is_elif(node):
        return False
    return bool(code.indent(node)) and '"""' not in code.source(node)


def _entanglement(one: ast.stmt, other: ast.stmt) -> float:
    """How likely it is that their order matters."""
    if _written(one) & _mentioned(other) or _written(other) & _mentioned(one):
        return 1
    if all(any(isinstance(n, _EXITS) for n in ast.walk(each)) for each in (one, other)):
        return 0.8
    acts = any(isinstance(each, ast.Expr | ast.If) for each in (one, other))
    return 0.4 if acts and _mentioned(one) & _mentioned(other) else 0


def _written(node: ast.stmt) -> set[str]:
    stores = (n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store))
    return {last_name(n.value if isinstance(n, ast.Subscript) else n) for n in stores} - {""}


def _mentioned(node: ast.AST) -> set[str]:
    return set(map(last_name, ast.walk(node))) - {""}


def _branch(code: Code, node: ast.If) -> Span:
    """Its condition and body."""
    keyword = "elif" if code.is_elif(node) else "if"
    return code.span(node)[0] + len(keyword), code.lines_of(node.body[-1])[1]


def _exchange(code: Code, weight: float, one: Span, other: Span) -> Edit:
    splices = (one, code.text[slice(*other)]), (other, code.text[slice(*one)])
    return Edit(Template.ORDER, weight, splices, narrow=True)


def _indented(code: Code, node: ast.stmt, like: ast.stmt) -> str:
    old, new = code.indent(node) or "", code.indent(like) or ""
    lines = code.text[slice(*code.lines_of(node))].split("\n")
    return "\n".join(new + line.removeprefix(old) if line else line for line in lines)
