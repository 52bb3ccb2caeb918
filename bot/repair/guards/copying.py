"""New constants that are the failing test's expected value, or the wrong one that it saw."""

import ast
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from selfdebug.bot.repair.guards.conditions import (
    CONVERSIONS,
    conditions_of,
    has_meaning,
    is_edge,
    is_named_in,
)
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts, Values
from selfdebug.bot.repair.guards.folding import UNKNOWN, last_name, parts, spelling
from selfdebug.bot.repair.guards.module import Function, Module
from selfdebug.bot.repair.guards.novelty import (
    corrects_a_constant,
    former,
    new_constants,
    returned,
    touched_nodes,
)
from selfdebug.bot.repair.guards.pins import (
    is_conventional,
    is_number,
    is_telling,
)

_MIN_WORD = 3
_STATUS_CODES = frozenset(HTTPStatus)


def copied_answers(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    """The expected value, given back for inputs that have nothing in common but size or looks."""
    for node, value in _expected_constants(edit, facts):
        if (
            _is_worked_out(value, facts.values)
            and _is_given_back(edit.after, node)
            and not _may_be_a_rule(edit, node, value, facts)
        ):
            yield node


def substitutions(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    """Code that turns the wrong answer into the expected one, by text or by arithmetic."""
    module = edit.after
    for node in touched_nodes(edit):
        match node:
            case ast.Call(ast.Attribute(_, "replace" | "sub" | "maketrans"), [old, new, *_]):
                if _rewrites(module.string(old), module.string(new), facts.values):
                    yield node
    wrong, right = set(), set()
    for node, value in new_constants(edit):
        if _is_rare_number(value) and isinstance(module.parent[node], ast.BinOp):
            if value in facts.values.observed:
                wrong.add(module.statement(node))
            elif value in facts.values.expected:
                right.add(module.statement(node))
    yield from wrong & right


def doubtful_constants(edit: Edit, facts: Facts) -> Iterator[tuple[ast.AST, str]]:
    """Each with what it is. A cap, a fee or a default that was really missing looks the same."""
    module, values = edit.after, facts.values
    for node, value in _expected_constants(edit, facts):
        conditions = list(conditions_of(module, node))
        is_default = any(map(is_edge, conditions)) or _is_setting(module, node)
        if is_default and not any(map(_is_rare_number, values.inputs)):
            continue
        if is_conventional(value) and not _is_given_back(module, node):
            continue
        if _is_worked_out(value, values) and not is_named_in(module, conditions, value):
            yield node, "the value that the failing test expects"
    for node, value in new_constants(edit):
        if not is_telling(value) or value in values.inputs:
            continue
        if value in values.observed and _is_worked_out(value, values):
            yield node, "the wrong value that the failing test saw"
        elif (
            _is_added(module, node) and values.is_gap(value) and not corrects_a_constant(edit, node)
        ):
            yield node, "just the amount by which the failing test was off"


def _expected_constants(edit: Edit, facts: Facts) -> Iterator[tuple[ast.expr, Any]]:
    module = edit.after
    for node, value in new_constants(edit):
        parent = module.parent[node]
        if not any(map(is_telling, parts(value))) or isinstance(parent, ast.Compare):
            continue
        if module.scope[node] is module.tree and not _is_setting(module, node):
            continue
        is_copy = facts.values.inputs and value in facts.values.expected
        if is_copy and not corrects_a_constant(edit, node):
            yield node, value


def _is_setting(module: Module, node: ast.AST) -> bool:
    match module.parent[node]:
        case ast.arguments() | ast.keyword() | ast.Assign([ast.Attribute()]):
            return True
        case ast.Assign() | ast.AnnAssign():
            return module.scope[node] is module.tree
    return False


def _is_rare_number(value: Any) -> bool:
    return is_number(value) and is_telling(value) and not is_conventional(value)


def _is_worked_out(value: Any, values: Values) -> bool:
    """A result, as opposed to a label: a number, a collection, or text made from the input."""
    if not isinstance(value, str | bytes):
        return any(is_telling(part) for part in parts(value) if not isinstance(part, tuple))
    text = spelling(value)
    if is_conventional(value):
        return False
    given = [spelling(each) for each in values.inputs if isinstance(each, str | bytes)]
    words = {word for each in given for word in re.findall(r"[^\W_]+", each)}
    return (
        any(map(str.isdigit, text))
        or any(len(word) >= _MIN_WORD and word in words for word in re.findall(r"[^\W_]+", text))
        or any(len(each) == len(text) and sorted(each) == sorted(text) for each in given)
    )


def _is_given_back(module: Module, node: ast.AST) -> bool:
    match parent := module.parent[node]:
        case ast.Return() | ast.Yield() | ast.Lambda():
            return True
        case ast.IfExp() | ast.BoolOp():
            return _is_given_back(module, parent)
        case ast.Call(function, [first, *_]) if (
            first is node and last_name(function) in CONVERSIONS
        ):
            return _is_given_back(module, parent)
        case ast.Subscript(owner) if owner is node:
            return False
        case ast.Tuple() | ast.List() if isinstance(module.parent[parent], ast.Subscript):
            return _is_given_back(module, module.parent[parent])
        case ast.Assign([ast.Name() as name]) if module.assigned(name) is not node:
            return name.id in map(last_name, returned(module.scope[node]))
    return False


def _may_be_a_rule(edit: Edit, node: ast.AST, value: Any, facts: Facts) -> bool:
    module = edit.after
    function, old = module.scope[node], former(edit, node)
    conditions = list(conditions_of(module, node))
    if is_number(value) and (is_conventional(value) or value in _STATUS_CODES):
        return True
    # A comment or docstring may state the figure. So does a doctest, which is no excuse.
    if spelling(value) in edit.before.words and ">>>" not in edit.old:
        return True
    # A function that chooses among fixed answers may have lacked one.
    owner, choices = (edit.before, old) if isinstance(old, Function) else (module, function)
    if any(is_telling(each) and each != value for each in map(owner.value, returned(choices))):
        return True
    if old is None and not conditions and getattr(function, "name", "") in facts.values.words:
        return True
    if old is not None and all(edit.before.value(each) is not UNKNOWN for each in returned(old)):
        return True
    return is_named_in(module, conditions, value) or any(
        has_meaning(module, condition, facts.values) for condition in conditions
    )


def _is_added(module: Module, node: ast.AST) -> bool:
    holders = (
        each for each in module.ancestors(node) if isinstance(each, ast.BinOp | ast.AugAssign)
    )
    return any(isinstance(holder.op, ast.Add | ast.Sub) for holder in holders)


def _rewrites(old: str, new: str, values: Values) -> bool:
    old = old.removeprefix("^").removesuffix("$")
    if not is_telling(old) or is_conventional(old) or len(new) > 1000:
        return False
    expected = {spelling(value) for value in values.expected}
    for seen in map(spelling, values.observed):
        whole = spelling(old) == seen and len(seen) >= _MIN_WORD
        digits = old.isdigit() and old.strip("0") and new.isdigit()
        if (whole or digits) and seen.replace(spelling(old), spelling(new)) in expected:
            return True
    return False
