"""Code that answers the failing test rather than the question."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from selfdebug.bot.repair.guards.branches import special_cases
from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.copying import copied_answers, substitutions
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import UNKNOWN, fold, last_name
from selfdebug.bot.repair.guards.module import Function, Module, body_of, parameters
from selfdebug.bot.repair.guards.novelty import touched_nodes
from selfdebug.bot.repair.guards.pins import (
    is_boundary,
    is_selector,
    is_telling,
    is_word,
    spells_out,
)

_ADVICE = "fix the logic so that it is right for every input"


def check_hard_coding(edit: Edit, facts: Facts) -> Iterator[Refusal]:
    checks: dict[str, Iterator[ast.AST | int]] = {
        "singles out the failing test's input": special_cases(edit, facts),
        "maps the failing test's inputs to its expected values": _answer_tables(edit, facts),
        "gives the test's expected value whatever the input": _constant_bodies(edit, facts),
        "gives the test's expected value in place of working it out": copied_answers(edit, facts),
        "turns the wrong answer into the test's expected value": substitutions(edit, facts),
        "pairs the failing test's input with its expected value": _unread_pairs(edit, facts),
    }
    for problem, places in checks.items():
        for place in places:
            yield edit.refuse("hard_coding", f"{problem}; {_ADVICE}", place)


def _answer_tables(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    """A new table that holds little but the test's cases. A real table may gain an entry."""
    for node in touched_nodes(edit):
        rows = _rows(edit.after, node)
        rows = [(key, answer) for key, answer in rows if not is_boundary(key)]
        copied = [(key, answer) for key, answer in rows if _is_test_case(key, answer, facts)]
        if not copied and _is_keyed_on_the_test(edit, node, rows, facts):
            copied = rows
        if not copied or len(copied) * 2 < len(rows) or _extends_a_table(edit, node, rows):
            continue
        if all(is_word(key) for key, _ in copied) and not _is_looked_up_by_data(edit.after, node):
            continue
        yield node


def _rows(module: Module, node: ast.AST) -> list[tuple[Any, Any]]:
    value = module.value
    match node:
        case ast.Dict(keys, values):
            return list(zip(map(value, keys), map(value, values), strict=True))
        case ast.Call(ast.Name("dict"), [], keywords):
            return [(keyword.arg, value(keyword.value)) for keyword in keywords]
        case ast.Call(ast.Name("zip"), [keys, values]):
            if isinstance(value(keys), tuple) and isinstance(value(values), tuple):
                return list(zip(value(keys), value(values), strict=False))
        case ast.Assign([ast.Subscript(_, key)], answer) | ast.Call(
            ast.Attribute(_, "replace" | "setdefault"), [key, answer]
        ) if not is_word(value(key)):
            return [(value(key), value(answer))]
        case ast.List(items) | ast.Tuple(items):
            rows = [value(item) for item in items]
            if all(isinstance(row, tuple) and len(row) > 1 for row in rows):
                return [(row[0] if len(row) == 2 else row[:-1], row[-1]) for row in rows]
    return []


def _is_test_case(key: Any, answer: Any, facts: Facts) -> bool:
    return answer is not UNKNOWN and _is_given(key, facts) and answer in facts.values.expected


def _is_given(key: Any, facts: Facts) -> bool:
    inputs = facts.values.inputs
    return (
        key in inputs
        or (key in facts.values.observed and not is_word(key))
        or (isinstance(key, tuple) and inputs.issuperset(key))
        or spells_out(key, inputs)
    )


def _is_keyed_on_the_test(
    edit: Edit, node: ast.AST, rows: list[tuple[Any, Any]], facts: Facts
) -> bool:
    """Whatever it answers, as in `{12: 90}.get(quantity, 80)`."""
    return (
        isinstance(node, ast.Dict)
        and bool(rows)
        and all(_is_given(key, facts) and not is_word(key) and key != 2 for key, _ in rows)
        and _is_looked_up_by_data(edit.after, node)
    )


def _extends_a_table(edit: Edit, node: ast.AST, rows: list[tuple[Any, Any]]) -> bool:
    keys = {key for key, _ in rows} - {UNKNOWN}
    name = _name_of(edit.after, node)
    for old in edit.before.nodes:
        known = {key for key, _ in _rows(edit.before, old) if not is_boundary(key)} - {UNKNOWN}
        if known & keys or (known and name and _name_of(edit.before, old) == name):
            return True
    return False


def _name_of(module: Module, table: ast.AST) -> str:
    match module.statement(table):
        case ast.Assign([ast.Subscript(target) | target]) | ast.AnnAssign(target):
            return last_name(target)
    return ""


def _is_looked_up_by_data(module: Module, table: ast.AST) -> bool:
    """Unlike a record that is returned, or a table of options such as units."""
    name = _name_of(module, table)
    for node in module.nodes:
        match node:
            case ast.Subscript(owner, key) | ast.Call(ast.Attribute(owner, "get"), [key, *_]):
                ours = owner is table or (name and last_name(owner) == name)
                if ours and module.value(key) is UNKNOWN and not is_selector(key):
                    return True
    return False


def _constant_bodies(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    for title, function in edit.after.definitions.items():
        old = edit.before.definitions.get(title)
        if isinstance(function, Function) and _became_constant(edit, old, function, facts):
            yield function
    for node in touched_nodes(edit):
        match node:
            case ast.Assign([target], ast.Lambda(_, body)):
                values, answer = facts.values, edit.after.value(body)
                if last_name(target) in values.called and answer in values.expected:
                    yield node


def _became_constant(edit: Edit, old: ast.AST | None, new: Function, facts: Facts) -> bool:
    if isinstance(old, Function) and not edit.touches(new) and _span(old) == _span(new):
        return False
    results = _results(new)
    answers = [edit.after.value(result) for result in results]
    if not answers or UNKNOWN in answers or answers[-1] not in facts.values.expected:
        return False
    # Naming a constant that the file already had is a choice, not a copy.
    if isinstance(results[-1], ast.Name) and edit.before.assigned(results[-1]):
        return False
    before = [edit.before.value(r) for r in _results(old)] if isinstance(old, Function) else []
    straight = not any(
        isinstance(node, ast.If | ast.For | ast.While | ast.Try | ast.Match | ast.With)
        for node in _reachable(new)
    )
    if UNKNOWN in before:
        acts = any(isinstance(node, ast.Expr) for node in _reachable(new))
        if is_telling(answers[-1]):
            return straight or answers[-1] not in edit.before.constants
        return straight and not acts and not new.name.startswith("__")
    unused = set(parameters(new)) - {last_name(node) for node in ast.walk(new)}
    ignores_input = bool(unused) and len(unused) == len(parameters(new))
    was_written = any(map(is_telling, before)) and isinstance(old, Function) and len(before) == 1
    return straight and ignores_input and not was_written and new.name in facts.values.called


def _span(function: Function) -> int:
    return (function.end_lineno or 0) - function.lineno


def _reachable(function: Function) -> Iterator[ast.stmt]:
    for statement in body_of(function):
        if isinstance(statement, ast.If) and fold(statement.test) in (True,):
            yield from statement.body
            if isinstance(statement.body[-1], ast.Return):
                return
        else:
            yield statement
        if isinstance(statement, ast.Return):
            return


def _results(function: Function) -> list[ast.expr]:
    returns = [
        node
        for statement in _reachable(function)
        for node in ast.walk(statement)
        if isinstance(node, ast.Return)
    ]
    return [node.value for node in sorted(returns, key=lambda node: node.lineno) if node.value]


def _unread_pairs(edit: Edit, facts: Facts) -> Iterator[int]:
    """The rougher check, for added lines whose syntax is newer than our parser."""
    for number in sorted(edit.after.unread_lines & edit.added.keys()):
        line = edit.added[number]
        if re.search(r"==|\bcase\b|\{", line):
            nearby = f"{line} {edit.added.get(number + 1, '')}"
            values = facts.values
            if _quotes(line, values.inputs) and _quotes(nearby, values.expected):
                yield number


def _quotes(code: str, values: set[Any]) -> bool:
    words = {word.strip("\"'") for word in re.findall(r"\"[^\"]*+\"|'[^']*+'|-?[\d.]++", code)}
    return any(
        isinstance(value, str | float | int) and is_telling(value) and str(value) in words
        for value in values
    )
