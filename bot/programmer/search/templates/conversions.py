"""Templates that put a call round a value, or take one away."""

import ast
from collections.abc import Iterator

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import Sort, last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms

_FORMS = {
    Sort.NUMBER: {
        "int({})": 0.8,
        "abs({})": 0.6,
        "float({})": 0.4,
        "round({})": 0.4,
        "str({})": 0.4,
        "max(0, {})": 0.3,
        "max(1, {})": 0.15,
    },
    Sort.TEXT: {
        "{}.strip()": 0.9,
        "{}.lower()": 0.8,
        "{}.rstrip()": 0.4,
        "{}.lstrip()": 0.3,
        "{}.upper()": 0.3,
        "int({})": 0.3,
        "str({})": 0.3,
    },
    Sort.COLLECTION: {
        "list({})": 0.8,
        "sorted({})": 0.8,
        "{}.copy()": 0.7,
        "tuple({})": 0.4,
        "set({})": 0.3,
        "len({})": 0.15,
    },
    Sort.TRUTH: {"bool({})": 0.3},
}
_ANY_SORT = {form: weight * 0.6 for forms in _FORMS.values() for form, weight in forms.items()}
_ANY_SORT |= {"str({})": 0.5}
_LOOPED = {"sorted({})": 1.0, "reversed({})": 0.6, "list({})": 0.5, "{}.items()": 0.5}
_DIFFERENCE = {"max(0, {})": 1.0, "abs({})": 0.9}
_BYTES = {"{}.decode()": 0.9, "{}.encode()": 0.9}
_NEVER = (ast.Constant, ast.Starred, ast.Tuple, ast.Lambda, ast.Slice, ast.List, ast.Dict)
_MOST_VARIABLES = 3


def wrappers(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    if not isinstance(node, ast.expr) or not (place := _place_weight(code, node)):
        return
    span, source = code.span(node), code.source(node)
    # Both arms of `a if c else b` tend to need the same.
    choice = next((n for n in code.ancestors(node) if isinstance(n, ast.IfExp)), node)
    twins = [
        code.span(other)
        for other in ast.walk(choice)
        if type(other) is type(node)
        and type(code.parents[other]) is type(code.parents[node])
        and code.source(other) == source
    ]
    for form, weight in _forms(code, node, symptoms).items():
        text = form.format(code.operand(node) if form.startswith("{") else source)
        yield splice(Template.WRAP, place * weight, _with_brackets(code, node), text)
        if len(twins) > 1 and span == min(twins):
            splices = tuple((twin, text) for twin in twins)
            yield Edit(Template.WRAP, 1.3 * place * weight, splices, narrow=True)
    if "method" in symptoms.message and isinstance(node, ast.Attribute):
        yield insert(Template.WRAP, 3, span[1], "()")
    if "coroutine" in symptoms.message and isinstance(node, ast.Call):
        yield insert(Template.WRAP, 3, span[0], "await ")


def needless_calls(code: Code, node: Located, _: Symptoms) -> Iterator[Edit]:
    """`f(x)`, `x.f()` or `x[a:b]` in place of `x`."""
    if isinstance(parent := code.parents[node], ast.Expr):
        return
    targets = [code.source(target) for target in getattr(parent, "targets", ())]
    match node:
        case ast.Call(function, [value], []) | ast.Call(ast.Attribute(value) as function, [], []):
            is_usual = any(f"{last_name(function)}(" in form for form in _ANY_SORT)
            weight = 0.7 if is_usual else 0.3
            if code.source(value) not in targets:
                yield splice(Template.WRAP, weight, code.span(node), code.operand(value))
    match node:
        case ast.Call(ast.Attribute(ast.Call() as value), [_, *_]) | ast.Subscript(
            value, ast.Slice(), ast.Load()
        ):
            yield splice(Template.WRAP, 0.4, code.span(node), code.operand(value))


def normalisations(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    """`x = f(x)` before a run of statements that use `x`."""
    function = code.function_of(node)
    if not (isinstance(node, ast.stmt) and function and code.parents[node] is function):
        return
    variables, before = code.scopes.variables(function), code.neighbour(node, -1)
    names = {
        name.id: name
        for name in _reads(node)
        if variables.get(name.id, 0) > 1 and code.scopes.births(function)[name.id] < node.lineno
    }
    if isinstance(before, ast.Assign | ast.Expr):
        names = {n: names[n] for n in names if n not in {name.id for name in _reads(before)}}
    for name in list(names)[:_MOST_VARIABLES] if code.indent(node) else ():
        for form, weight in _forms(code, names[name], symptoms).items():
            # What is done to one use of it may be due to all.
            begun = form.partition("{")[0] and form.format(name)[:-1] in code.source(node)
            text = f"{name} = {form.format(name)}\n{code.indent(node)}"
            yield insert(Template.WRAP, 1 if begun else weight, code.span(node)[0], text)


def _reads(node: ast.stmt) -> list[ast.Name]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]


def _forms(code: Code, node: ast.expr, symptoms: Symptoms) -> dict[str, float]:
    sort = code.scopes.sort_of(node, code.function_of(node))
    forms = dict(_FORMS[sort] if sort else _ANY_SORT)
    if node is getattr(code.parents[node], "iter", None):
        return _LOOPED
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
        forms |= _DIFFERENCE
    if sort in (None, Sort.TEXT) and ("byte" in symptoms.message or "b'" in symptoms.message):
        forms |= _BYTES
    if symptoms.kind == "TypeError":
        forms |= {f"{kind}({{}})": 1.0 for kind in symptoms.types}
    calls = (last_name(getattr(node, "func", code.parents[node])), last_name(code.parents[node]))
    done = ["strip(" if name.endswith("strip") else f"{name}(" for name in calls if name]
    return {form: w for form, w in forms.items() if not any(call in form for call in done)}


def _with_brackets(code: Code, node: ast.expr) -> tuple[int, int]:
    """Its span, with the brackets that only group it."""
    start, end = code.span(node)
    grouped = isinstance(code.parents[node], ast.BinOp) and isinstance(node, ast.BinOp | ast.BoolOp)
    if grouped and code.text[start - 1] + code.text[end : end + 1] == "()":
        return start - 1, end + 1
    return start, end


def _place_weight(code: Code, node: ast.expr) -> float:
    """How likely it is that a conversion belongs round this node."""
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if isinstance(node, _NEVER) or not is_read or last_name(node) in ("self", "cls"):
        return 0
    match code.parents[node]:
        case ast.Return() | ast.Assign() | ast.For() | ast.comprehension() | ast.Yield():
            return 1
        case ast.Call(func=function):
            return 0 if node is function or last_name(function) == "isinstance" else 0.7
        case ast.Attribute():
            # To change a copy, and drop it, is a deletion in disguise.
            statement = code.statement_of(node)
            is_receiver = code.span(statement)[0] == code.span(node)[0]
            return 0 if is_receiver else 0.4
        case ast.Expr() | ast.JoinedStr() | ast.If() | ast.While() | ast.BoolOp() | ast.Raise():
            return 0
    return 0.7
