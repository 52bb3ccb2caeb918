"""Templates that borrow from the same file: a fix is often written somewhere near already."""

import ast
from collections.abc import Iterator
from heapq import nlargest

from selfdebug.bot.programmer.search.code import Code, Located, is_docstring
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import Function, words_in
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates.names import alternatives

_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign)
_MOST_BORROWED = 4
_MOST_LOOKED_AT = 12
_LONGEST_BORROWED = 3
_ALIKE = 0.5


def counterparts(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """What is done to one thing is due to its fellow too, as to `height` beside `width`."""
    if not (isinstance(node, _SIMPLE) and node.lineno == node.end_lineno and code.indent(node)):
        return
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        return
    start, end = code.span(node)
    names = [n for n in ast.walk(node) if isinstance(n, ast.Name | ast.Attribute)]
    for name in names[:_MOST_LOOKED_AT]:
        old = code.text[slice(*code.name_span(name))]
        spans = [span for n in names if code.text[slice(*(span := code.name_span(n)))] == old]
        for other, weight in alternatives(code, name).items():
            renamed = tuple(((first - start, last - start), other) for first, last in spans)
            copy = Edit(Template.BORROWED, 1, renamed).apply(code.text[start:end])
            text = f"\n{code.indent(node)}{copy}"
            yield insert(Template.BORROWED, 0.4 + weight, code.lines_of(node)[1], text)


def borrowed_statements(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Do as a similar statement does, or add the step that comes with it."""
    function = code.function_of(node)
    if not (isinstance(node, ast.stmt) and function and (indent := code.indent(node))):
        return
    own, (start, end) = code.source(function), code.lines_of(node)
    for likeness, model, home in _similar(code, node):
        for step in (-1, 1):
            piece = code.neighbour(model, step)
            if not (piece and _is_step(code, piece)) or code.is_elif(node):
                continue
            text = code.source(piece).replace(f"\n{code.indent(piece)}", f"\n{indent}")
            line = node.lineno if step < 0 else (node.end_lineno or 0) + 1
            if code.scopes.fits(piece, home, function, line):
                weight = likeness * (0.6 if text in own else 1.2)
                new = f"{indent}{text}\n" if step < 0 else f"\n{indent}{text}"
                yield insert(Template.BORROWED, weight, start if step < 0 else end, new)
        mine, theirs = _core(node), _core(model)
        if mine and theirs and code.scopes.fits(theirs, home, function, node.lineno):
            yield splice(Template.BORROWED, 0.8 * likeness, code.span(mine), code.source(theirs))


def borrowed_conditions(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Narrow or widen a condition by one that the file asks elsewhere."""
    function = code.function_of(node)
    if not (isinstance(node, ast.If | ast.While | ast.IfExp) and function):
        return
    own, around = code.source(node.test), words_in(code.source(node)[:400])
    weights: dict[str, float] = {}
    for statement, home, _words in code.statements:
        if isinstance(statement, ast.If | ast.While):
            test = statement.test
            for part in test.values if isinstance(test, ast.BoolOp) else [test]:
                text = code.source(part)
                if text in own or "\n" in text or isinstance(part, ast.BoolOp | ast.IfExp):
                    continue
                weight = _likeness(around, words_in(text)) + 0.2 * (home is function)
                if weight > weights.get(text, 0.15) and code.scopes.fits(
                    part, home, function, node.lineno
                ):
                    weights[text] = weight
    loose = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.Or)
    for text in nlargest(_MOST_BORROWED, weights, key=weights.__getitem__):
        for joined in (f"({own}) and {text}" if loose else f"{own} and {text}", f"{own} or {text}"):
            yield splice(Template.BORROWED, 0.6 * weights[text], code.span(node.test), joined)


def _similar(code: Code, node: ast.stmt) -> list[tuple[float, ast.stmt, Function]]:
    own = words_in(code.lines[node.lineno - 1])
    found = [
        (likeness, other, home)
        for other, home, words in code.statements
        if type(other) is type(node)
        and other is not node
        and (likeness := _likeness(own, words)) >= _ALIKE
    ]
    return nlargest(_MOST_BORROWED, found, key=lambda each: each[0])


def _likeness(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / (len(one | other) + 0.5)


def _is_step(code: Code, node: ast.stmt) -> bool:
    short = (node.end_lineno or 0) - node.lineno < _LONGEST_BORROWED and bool(code.indent(node))
    return short and isinstance(node, (*_SIMPLE, ast.If)) and not is_docstring(node)


def _core(node: ast.stmt) -> ast.expr | None:
    """The condition or value, if it is on one line."""
    core = getattr(node, "test", None) or getattr(node, "value", None)
    return core if isinstance(core, ast.expr) and core.lineno == core.end_lineno else None
