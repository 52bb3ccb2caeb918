"""Templates for a wrong name, attribute or argument."""

import ast
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations, pairwise

from selfdebug.bot.programmer.search.code import Code, Function, Located, last_name, parameters
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.operators import swap
from selfdebug.bot.programmer.search.symptoms import Symptoms

_LOOK_ALIKES = (
    ("min", "max"),
    ("any", "all"),
    ("int", "float", "round"),
    ("floor", "ceil"),
    ("sin", "cos"),
    ("sorted", "reversed"),
    ("list", "set", "tuple"),
    ("str", "repr"),
    ("startswith", "endswith"),
    ("strip", "lstrip", "rstrip"),
    ("lstrip", "removeprefix"),
    ("rstrip", "removesuffix"),
    ("lower", "upper"),
    ("islower", "isupper"),
    ("title", "capitalize"),
    ("ljust", "rjust"),
    ("find", "rfind"),
    ("index", "rindex"),
    ("split", "rsplit"),
    ("partition", "rpartition"),
    ("encode", "decode"),
    ("isdigit", "isalpha", "isalnum"),
    ("match", "search", "fullmatch"),
    ("append", "extend"),
    ("append", "appendleft"),
    ("pop", "popleft"),
    ("add", "update"),
    ("remove", "discard"),
    ("union", "intersection", "difference"),
    ("keys", "values", "items"),
    ("get", "pop", "setdefault"),
    ("bisect_left", "bisect_right"),
    ("copy", "deepcopy"),
)
_SIBLING_TYPES = {"list": "tuple", "tuple": "list", "int": "float", "float": "int", "str": "bytes"}
_MOST_ALTERNATIVES = 4
_MOST_COMPARED = 200
_MOST_ARGUMENTS = 5


def look_alikes(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.Break | ast.Continue):
        other = "continue" if isinstance(node, ast.Break) else "break"
        yield splice(Template.PAIR, 0.8, code.span(node), other)
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)):
        return
    name = last_name(node.func)
    for family in (family for family in _LOOK_ALIKES if name in family):
        for other in (other for other in family if other != name):
            weight = 1 if name in ("min", "max", "any", "all") else 1.2 / len(family)
            yield splice(Template.PAIR, weight, code.name_span(node.func), other)
    if name in ("sum", "len"):
        other = "len" if name == "sum" else "sum"
        yield splice(Template.PAIR, 0.15, code.name_span(node.func), other)
    for checked in node.args[1:] if name == "isinstance" else ():
        if sibling := _SIBLING_TYPES.get(last_name(checked)):
            both = f"({code.source(checked)}, {sibling})"
            yield splice(Template.PAIR, 0.5, code.span(checked), both, narrow=True)


def wrong_names(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Another variable of the function, or another attribute of the same object."""
    function = code.function_of(node)
    if isinstance(node, ast.Name) and function and isinstance(node.ctx, ast.Load):
        reads = _variables(function)
        if node.id not in reads:
            return
    elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        reads = _attributes(code, node)
    else:
        return
    name = last_name(node)
    statement = code.statement_of(node)
    twice = sum(last_name(n) == name for n in ast.walk(code.parents[node])) > 1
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
    for other in sorted(weights, key=lambda other: -weights[other])[:_MOST_ALTERNATIVES]:
        yield splice(Template.NAME, weights[other], code.name_span(node), other)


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
    if len(given) > 1:
        yield splice(Template.ARGUMENT, 0.4, (given[-2][1], given[-1][1]), "")
    end, comma = (given[-1][1], ", ") if given else (code.span(node)[1] - 1, "")
    for extra, weight in _forgotten_arguments(code, node):
        yield insert(Template.ARGUMENT, weight, end, comma + extra, narrow=True)


def similarity(one: str, other: str) -> float:
    return SequenceMatcher(None, one[:80].lower(), other[:80].lower()).ratio()


def _forgotten_arguments(code: Code, call: ast.Call) -> Iterator[tuple[str, float]]:
    name, keywords = last_name(call.func), {keyword.arg for keyword in call.keywords}
    if name in ("sorted", "sort") and "reverse" not in keywords:
        yield "reverse=True", 1
    if name in ("split", "rsplit", "replace") and call.args:
        yield "1", 0.6
    if name == "pop" and not call.args:
        yield "0", 1
    if not (caller := code.function_of(call)):
        return
    # A value that the callee takes and the caller has, under the same name.
    passed = keywords | {last_name(argument) for argument in call.args}
    callees = (n for n in code.all_nodes if isinstance(n, Function) and n.name == name)
    wanted = [p for callee in callees for p in parameters(callee)[len(call.args) :]]
    variables = _variables(caller)
    for variable, reads in variables.items():
        unused = not reads and variable in parameters(caller)
        if variable not in passed and (variable in wanted or unused):
            yield f"{variable}={variable}", 0.9 * (variable in wanted) + 0.5 * unused


def _variables(function: Function) -> dict[str, int]:
    """How often each of the function's own variables is read."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    reads = Counter(name.id for name in names if isinstance(name.ctx, ast.Load))
    own = [*parameters(function), *(name.id for name in names if isinstance(name.ctx, ast.Store))]
    return {name: reads[name] for name in own if name not in ("self", "cls", "_")}


def _attributes(code: Code, node: ast.Attribute) -> dict[str, int]:
    """The attributes that the class uses on the same variable, methods apart from data."""

    def is_called(attribute: ast.Attribute) -> bool:
        parent = code.parents[attribute]
        return isinstance(parent, ast.Call) and parent.func is attribute

    scopes = (n for n in code.ancestors(node) if isinstance(n, ast.ClassDef | ast.Module))
    reads: dict[str, int] = {}
    for other in ast.walk(next(scopes)):
        if (
            isinstance(other, ast.Attribute)
            and last_name(other.value) == last_name(node.value)
            and is_called(other) == is_called(node)
        ):
            public = not other.attr.startswith("_")  # Then other code may well read it.
            reads[other.attr] = reads.get(other.attr, public) + isinstance(other.ctx, ast.Load)
    return reads
