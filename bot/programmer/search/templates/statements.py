"""Templates that add, move or drop a statement, or change which exceptions are caught."""

import ast
import builtins
from collections.abc import Iterator

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import Function, last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms

_COPYING_METHODS = ("strip", "lstrip", "rstrip", "lower", "upper", "replace", "encode", "decode")
_USUAL_EXCEPTIONS = ("ValueError", "TypeError", "KeyError", "IndexError", "AttributeError")
_MOST_RESULTS = 3


def returns(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    function = code.function_of(node)
    if function is None or not isinstance(node, ast.stmt):
        return
    likely = 1 if symptoms.about_none else 0.15
    start, end = code.span(node)
    if isinstance(node, ast.Expr) and not code.neighbour(node, 1):
        yield insert(Template.RETURN, likely, start, "return ")
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))) if (
            method in _COPYING_METHODS
        ):
            yield insert(Template.RETURN, 1, start, f"{name} = ")
        case ast.Return(value=None):
            for weight, name in _results(function):
                yield insert(Template.RETURN, likely * weight, end, f" {name}")
        case ast.Return():
            yield from _out_of_loop(code, node)
    if node is function.body[-1] and not isinstance(node, ast.Return | ast.Raise):
        line_end = code.line_span(node.end_lineno or node.lineno)[1]
        for weight, name in _results(function) if code.indent(node) else ():
            text = f"\n{code.indent(node)}return {name}"
            yield insert(Template.RETURN, likely * weight, line_end, text)


def exceptions(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    kind = symptoms.kind
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        for other in symptoms.awaited if last_name(node.exc.func) == kind else ():
            yield splice(Template.EXCEPTION, 1, code.span(node.exc.func), other)
    # Catching a test's own failure, or a misspelling, would hide the bug.
    hides = kind in ("AssertionError", "NameError", "UnboundLocalError", "Exception")
    if hides or not kind.isidentifier() or not (hasattr(builtins, kind) or kind in code.text):
        return
    if isinstance(node, ast.ExceptHandler) and node.type:
        if isinstance(node.type, ast.Tuple) and node.type.elts:
            yield insert(Template.EXCEPTION, 1.2, code.span(node.type.elts[-1])[1], f", {kind}")
        else:
            both = f"({code.source(node.type)}, {kind})"
            yield splice(Template.EXCEPTION, 1.2, code.span(node.type), both)
            yield splice(Template.EXCEPTION, 0.5, code.span(node.type), kind)
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        for other in _USUAL_EXCEPTIONS if last_name(node.exc.func) == kind else ():
            yield splice(Template.EXCEPTION, 0.15, code.span(node.exc.func), other)


def deletions(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Never a `raise` or an `assert`, nor a branch that holds one: that only silences a check."""
    if not isinstance(
        node, ast.Expr | ast.Assign | ast.AugAssign | ast.If | ast.Break | ast.Continue
    ):
        return
    if any(isinstance(inner, ast.Raise | ast.Assert) for inner in ast.walk(node)):
        return
    if isinstance(node, ast.If) and node.orelse and code.is_elif(node):
        return
    if code.indent(node) is not None:
        start = code.line_span(node.lineno)[0]
        end = code.line_span(node.end_lineno or node.lineno)[1]
        yield splice(Template.DELETION, 1.5, (start, min(end + 1, len(code.text))), "")


def _results(function: Function) -> list[tuple[float, str]]:
    """The variables that a function may have meant to return, the last one set first."""
    targets = [
        target
        for node in ast.walk(function)
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    ]
    names = dict.fromkeys(target.id for target in sorted(targets, key=lambda t: -t.lineno))
    own = ["self"] if [argument.arg for argument in function.args.args[:1]] == ["self"] else []
    return [(1 - rank / 10, name) for rank, name in enumerate([*names, *own][:_MOST_RESULTS])]


def _out_of_loop(code: Code, node: ast.Return) -> Iterator[Edit]:
    """A `return` that is indented one step too far ends its loop in the first pass."""
    loop = code.parents[node]
    if isinstance(loop, ast.For | ast.While) and node is loop.body[-1] and not loop.orelse:
        margin = code.line_span(node.lineno)[0], code.span(node)[0]
        if code.indent(node):
            yield splice(Template.RETURN, 1.2, margin, code.indent(loop) or "")
