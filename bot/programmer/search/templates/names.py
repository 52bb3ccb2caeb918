"""Templates for a wrong name, attribute or argument."""

import ast
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from heapq import nlargest
from itertools import combinations, pairwise

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import last_name, parameters
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates.operators import swap

_MOST_ALTERNATIVES = 4
_MOST_COMPARED = 200
_MOST_ARGUMENTS = 5


def wrong_names(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.Name | ast.Attribute):
        for other, weight in alternatives(code, node).items():
            yield splice(Template.NAME, weight, code.name_span(node), other)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        own = code.scopes.attributes.get("self", ()) if code.function_of(node) else ()
        for attribute in {a.attr for a in own} & {node.id, f"_{node.id}"}:
            yield splice(Template.NAME, 0.4, code.span(node), f"self.{attribute}")
    match node:
        case ast.Attribute(ast.Name("self"), name, ast.Load()) if function := code.function_of(
            node
        ):
            if (variable := name.lstrip("_")) in code.scopes.variables(function):
                yield splice(Template.NAME, 0.7, code.span(node), variable)


def wrong_operands(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """An object for one of its parts or the reverse, and a constant for a value that is at hand."""
    if not (function := code.function_of(node)):
        return
    span, parent = code.span(node), code.parents[node]
    match node:
        case ast.Name(name, ast.Load()) if not isinstance(parent, ast.Attribute):
            uses = code.scopes.attributes.get(name, ())
            parts = Counter(use.attr for use in uses if not _is_called(code, use))
            for part, _count in parts.most_common(_MOST_ALTERNATIVES) if name != "self" else ():
                yield insert(Template.NAME, 0.25, span[1], f".{part}")
        case ast.Attribute(value, _, ast.Load()) if not _is_called(code, node):
            if last_name(value) != "self":
                yield splice(Template.NAME, 0.2, span, code.source(value))
        case ast.Constant() if not isinstance(parent, ast.arguments):
            reads = code.scopes.variables(function)
            for name in parameters(function):
                is_meant = isinstance(parent, ast.keyword) and parent.arg == name
                if is_meant or reads.get(name) == 0:
                    yield splice(Template.NAME, 1.2 if is_meant else 0.4, span, name)


def alternatives(code: Code, node: ast.Name | ast.Attribute) -> dict[str, float]:
    """Other variables of the function or the module, or other attributes of the same object."""
    name, function = last_name(node), code.function_of(node)
    if isinstance(node, ast.Attribute):
        reads = _attributes(code, node)
    elif not (function and isinstance(node.ctx, ast.Load)):
        return {}
    elif name in (variables := code.scopes.variables(function)):
        born = code.scopes.births(function)
        reads = {other: n for other, n in variables.items() if born[other] <= node.lineno}
    else:
        reads = dict.fromkeys(code.scopes.constants if name in code.scopes.constants else (), 1)
    statement = code.statement_of(node)
    is_expression = isinstance(parent := code.parents[node], ast.expr)
    twice = is_expression and sum(last_name(n) == name for n in ast.walk(parent)) > 1
    assigned = (
        {last_name(t) for t in statement.targets} if isinstance(statement, ast.Assign) else set()
    )
    weights = {
        # A value that is set and never read was probably meant to be read here.
        other: (0.15 + 0.6 * similarity(name, other) + 0.6 * (not count) + 0.2 * twice)
        * (0.5 if other in assigned else 1)
        for other, count in list(reads.items())[:_MOST_COMPARED]
        if other != name
    }
    return {o: weights[o] for o in nlargest(_MOST_ALTERNATIVES, weights, key=weights.__getitem__)}


def arguments(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.Tuple | ast.List) and len(node.elts) <= 3:
        for one, other in pairwise(node.elts):
            yield swap(code, Template.ARGUMENT, 1 / len(node.elts), one, other)
    if not isinstance(node, ast.Call):
        return
    name = last_name(node.func)
    if name not in ("isinstance", "getattr", "hasattr", "min", "max"):
        for (i, one), (j, other) in combinations(enumerate(node.args[:_MOST_ARGUMENTS]), 2):
            yield swap(code, Template.ARGUMENT, 0.8 / (j - i), one, other)
    given = sorted([*map(code.span, node.args), *map(code.span, node.keywords)])
    for before, dropped in pairwise(given):
        is_optional = dropped == given[-1] or dropped in map(code.span, node.keywords)
        if is_optional:
            yield splice(Template.ARGUMENT, 0.3, (before[1], dropped[1]), "")
    end, comma = (given[-1][1], ", ") if given else (code.span(node)[1] - 1, "")
    for extra, weight in _forgotten_arguments(code, node):
        yield insert(Template.ARGUMENT, weight, end, comma + extra, narrow=True)


@lru_cache(maxsize=4096)
def similarity(one: str, other: str) -> float:
    return SequenceMatcher(None, one[:80].lower(), other[:80].lower()).ratio()


def _forgotten_arguments(code: Code, call: ast.Call) -> Iterator[tuple[str, float]]:
    name, keywords = last_name(call.func), {keyword.arg for keyword in call.keywords}
    if name in ("sorted", "sort") and "reverse" not in keywords:
        yield "reverse=True", 1
    if name in ("sorted", "sort", "min", "max") and "key" not in keywords:
        yield from (("key=len", 0.4), ("key=str.lower", 0.4), ("key=str", 0.3))
    if name in ("split", "rsplit", "replace") and call.args:
        yield "1", 0.6
    if name == "pop" and not call.args:
        yield "0", 1
    if name == "open" and "encoding" not in keywords:
        yield 'encoding="utf-8"', 0.6
    if name == "getattr" and len(call.args) == 2:
        yield "None", 0.7
    if name in ("makedirs", "mkdir") and "exist_ok" not in keywords:
        yield "exist_ok=True", 1
    yield from _not_passed_on(code, call)


def _not_passed_on(code: Code, call: ast.Call) -> Iterator[tuple[str, float]]:
    name, keywords = last_name(call.func), {keyword.arg for keyword in call.keywords}
    if not (caller := code.function_of(call)):
        return
    # A value that the callee takes and the caller has, under the same name.
    passed = keywords | {last_name(argument) for argument in call.args}
    callees = (function for function in code.functions if function.name == name)
    wanted = [p for callee in callees for p in parameters(callee)[len(call.args) :]]
    variables = code.scopes.variables(caller)
    for variable, reads in variables.items():
        unused = not reads and variable in parameters(caller)
        if variable not in passed and (variable in wanted or unused):
            yield f"{variable}={variable}", 0.9 * (variable in wanted) + 0.5 * unused
    if (rest := caller.args.kwarg) and not variables.get(rest.arg):
        yield f"**{rest.arg}", 1
    own = {attribute.attr for attribute in code.scopes.attributes.get("self", ())}
    for parameter in dict.fromkeys(wanted):
        for attribute in sorted(own & {parameter, f"_{parameter}"}):
            if parameter not in passed and parameter not in variables:
                yield f"{parameter}=self.{attribute}", 0.7


def _is_called(code: Code, node: ast.expr) -> bool:
    parent = code.parents[node]
    return isinstance(parent, ast.Call) and parent.func is node


def _attributes(code: Code, node: ast.Attribute) -> dict[str, int]:
    """The attributes that the class uses on the same variable, methods apart from data."""
    scope = next((n for n in code.ancestors(node) if isinstance(n, ast.ClassDef)), None)
    owner = last_name(node.value)
    reads: dict[str, int] = {}
    for other in code.scopes.attributes.get(owner, ()):
        elsewhere = scope and not scope.lineno <= other.lineno <= (scope.end_lineno or 0)
        if _is_called(code, other) == _is_called(code, node) and not (
            owner == "self" and elsewhere
        ):
            # Other code may well read a public one.
            public = not other.attr.startswith("_")
            reads[other.attr] = reads.get(other.attr, public) + isinstance(other.ctx, ast.Load)
    return reads
