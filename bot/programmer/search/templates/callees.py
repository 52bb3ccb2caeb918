"""Templates for a call to the wrong function."""

import ast
from collections.abc import Iterator
from difflib import get_close_matches
from heapq import nlargest
from importlib import import_module

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, splice
from selfdebug.bot.programmer.search.scopes import Function, last_name, parameters
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates.names import similarity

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
_LIBRARIES = (
    "base64 binascii bisect calendar codecs fnmatch functools heapq html itertools json math "
    "operator os os.path random shlex shutil statistics textwrap time unicodedata urllib.parse"
)
"""Modules of our own interpreter whose names are looked up. Importing them does nothing else."""
_MOST_SIBLINGS = 4


def look_alikes(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.Break | ast.Continue):
        other = "continue" if isinstance(node, ast.Break) else "break"
        yield splice(Template.PAIR, 0.5, code.span(node), other)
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


def siblings(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """Another function of the file that takes these arguments."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return
    name, caller = node.func.id, code.function_of(node)
    weights = {
        other.name: 0.7 * similarity(name, other.name) ** 2 + 0.45 * fit
        for other in code.functions
        if other is not caller
        and other.name != name
        and isinstance(code.parents[other], ast.Module)
        and (fit := _fit(node, other)) is not None
    }
    for other in nlargest(_MOST_SIBLINGS, weights, key=weights.__getitem__):
        yield splice(Template.NAME, weights[other], code.span(node.func), other)


def library_siblings(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """A function with a similar name in the same standard module, as `quote_plus` for `quote`."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)):
        return
    name, span = last_name(node.func), code.name_span(node.func)
    module, alias = _origin(code, node.func)
    if module not in _LIBRARIES.split():
        return
    names = [n for n in dir(import_module(module)) if n != name and not n.startswith("_")]
    for other in get_close_matches(name, names, _MOST_SIBLINGS, 0.6):
        splices = [(span, other)]
        if alias:
            is_still_used = sum(last_name(n) == name for n in code.all_nodes) > 1
            splices.append((code.span(alias), f"{name}, {other}" if is_still_used else other))
        yield Edit(Template.PAIR, 0.7 * similarity(name, other), tuple(splices), narrow=True)


def _origin(code: Code, callee: ast.Name | ast.Attribute) -> tuple[str, ast.alias | None]:
    if isinstance(callee, ast.Attribute):
        return code.source(callee.value), None
    for node in code.module.body if code.module else ():
        for alias in node.names if isinstance(node, ast.ImportFrom) and not node.level else ():
            if alias.name == callee.id and not alias.asname:
                return getattr(node, "module", ""), alias
    return "", None


def _fit(call: ast.Call, function: Function) -> float | None:
    """The share of the arguments that are named as its parameters; None if it cannot take them."""
    names = parameters(function)
    keywords = [keyword.arg for keyword in call.keywords if keyword.arg]
    given = len(call.args) + len(keywords)
    required = len(function.args.args) - len(function.args.defaults)
    if not (required <= given <= len(names) and set(keywords) <= set(names)):
        return None
    alike = sum(last_name(value) in names for value in call.args) + len(keywords)
    return alike / max(given, 2)
