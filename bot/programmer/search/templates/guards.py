"""Templates that handle a None, an empty value or a missing key."""

import ast
from collections.abc import Iterator

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import Function, last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates.operators import is_condition

_EMPTY = {"int": "0", "float": "0.0", "str": '""', "list": "[]", "dict": "{}", "bool": "False"}
_DEFAULTS = {"None": 0.7, "0": 0.6, '""': 0.5, "[]": 0.45, "False": 0.3, "0.0": 0.2, "{}": 0.2}
_MOST_SUBJECTS = 3


def early_exits(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    """Leave the function, or skip the item, before the statement that cannot cope."""
    if not isinstance(node, ast.stmt) or isinstance(node, Function | ast.ClassDef | ast.Raise):
        return
    function, indent = code.function_of(node), code.indent(node)
    if function is None or indent is None or code.is_elif(node):
        return
    start, inner = code.span(node)[0], indent + code.indent_step
    in_loop = isinstance(code.parents[node], ast.For | ast.While)
    for rank, subject in enumerate(_subjects(node, symptoms)):
        lacks, has = _checks(subject, symptoms)
        likely = symptoms.lack(subject) * 0.7**rank
        fallbacks = _fallbacks(code, function, node, subject)
        exits = {f"return {value}".strip(): weight for value, weight in fallbacks.items()}
        for leave, weight in (exits | ({"continue": 1.0} if in_loop else {})).items():
            text = f"if {lacks}:\n{inner}{leave}\n{indent}"
            yield insert(Template.GUARD, weight * likely, start, text)
        if (
            isinstance(node, ast.Expr | ast.Assign | ast.AugAssign)
            and node.lineno == node.end_lineno
        ):
            yield insert(Template.GUARD, 0.9 * likely, start, f"if {has}:\n{inner}")


def inline_guards(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    span = code.span(node)
    if isinstance(node, ast.Compare | ast.Call | ast.Attribute) and is_condition(code, node):
        for subject in _subjects(node, symptoms):
            if subject != code.source(node):
                yield insert(Template.GUARD, 1, span[0], f"{_checks(subject, symptoms)[1]} and ")
    match node:
        case ast.Subscript(value, key, ast.Load()) if symptoms.kind == "KeyError":
            lookup = f"{code.operand(value)}.get({code.source(key)}"
            for default, weight in _DEFAULTS.items():
                rest = ")" if default == "None" else f", {default})"
                yield splice(Template.GUARD, 1.4 * weight, span, lookup + rest)
        case ast.Call(func, [only], []) if last_name(func) in ("get", "pop", "next", "min", "max"):
            keyword = "default=" if last_name(func) in ("min", "max") else ""
            for default, weight in _DEFAULTS.items():
                if (last_name(func), default) != ("get", "None"):
                    yield insert(
                        Template.GUARD, weight, code.span(only)[1], f", {keyword}{default}"
                    )
        case ast.For(iter=items) if symptoms.about_none:
            yield splice(Template.GUARD, 1, code.span(items), f"{code.operand(items)} or ()")


def absences(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    """Look before indexing, and let a None pass by a call."""
    span, source = code.span(node), code.source(node)
    match node:
        case ast.Compare(left=ast.Subscript(value, key)) if is_condition(code, node):
            if symptoms.kind == "IndexError" and isinstance(key, ast.Name | ast.BinOp):
                check = f"{code.source(key)} < len({code.source(value)})"
                yield insert(Template.GUARD, 1.2, span[0], f"{check} and ")
            if symptoms.kind == "KeyError":
                check = f"{code.source(key)} in {code.source(value)}"
                yield insert(Template.GUARD, 1, span[0], f"{check} and ")
        case ast.Attribute(value, symptoms.missing, ast.Load()) if not symptoms.about_none:
            text = f'getattr({code.source(value)}, "{node.attr}", None)'
            yield splice(Template.GUARD, 0.5, span, text)
        case ast.Name(name, ast.Load()) if symptoms.values.get(name) == "None":
            is_used = isinstance(code.parents[node], ast.Attribute | ast.BinOp | ast.Call)
            for empty in ('""', "0", "[]", "{}") if is_used and symptoms.about_none else ():
                text = f"{name} or {empty}"
                is_argument = isinstance(code.parents[node], ast.Call)
                yield splice(Template.GUARD, 0.4, span, text if is_argument else f"({text})")
        case ast.Call() if symptoms.about_none and isinstance(code.parents[node], ast.Assign):
            for subject in _subjects(node, symptoms)[:1]:
                yield splice(Template.GUARD, 0.6, span, f"None if {subject} is None else {source}")


def _checks(subject: str, symptoms: Symptoms) -> tuple[str, str]:
    """The test that the subject is lacking, and its opposite."""
    if symptoms.values.get(subject, "None" if symptoms.about_none else "") == "None":
        return f"{subject} is None", f"{subject} is not None"
    return f"not {subject}", subject


def _subjects(node: ast.stmt | ast.expr, symptoms: Symptoms) -> list[str]:
    """The variables that the node's own line divides by, indexes, looks into or passes on."""
    used: list[ast.expr] = []
    for inner in ast.walk(node):
        match inner:
            case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=divisor):
                used.insert(0, divisor)
            case ast.Subscript(value=value) | ast.Attribute(value=value) | ast.For(iter=value):
                used.append(value)
            case ast.Call(args=values):
                used += values
            case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
                used += [left, right]
    names = (_dotted(value) for value in used if value.lineno == node.lineno)
    subjects = (name for name in dict.fromkeys(names) if name not in ("", "self"))
    return sorted(subjects, key=symptoms.lack, reverse=True)[:_MOST_SUBJECTS]


def _dotted(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return f"{owner}.{name}"
    return ""


def _fallbacks(code: Code, function: Function, node: ast.stmt, subject: str) -> dict[str, float]:
    """Empty results, and those that the function gives elsewhere."""
    returned = [
        statement.value
        for statement, home, _ in code.statements
        if home is function and isinstance(statement, ast.Return) and statement.value
    ]
    if not returned:
        return {"": 1}
    declared = (
        function.returns.value if isinstance(function.returns, ast.Subscript) else function.returns
    )
    built = (last_name(value.func) for value in returned if isinstance(value, ast.Call))
    kinds = [last_name(declared).lower() if declared else "", *built]
    empty = next((_EMPTY[kind] for kind in kinds if kind in _EMPTY), None)
    weights = {empty: 1, subject: 0.3, "None": 0.2} if empty else _DEFAULTS | {subject: 0.4}
    for value in returned:
        is_plain = isinstance(value, ast.Name | ast.Constant)
        if is_plain and code.scopes.fits(value, function, function, node.lineno):
            weights[code.source(value)] = max(0.8, weights.get(code.source(value), 0))
    return weights
