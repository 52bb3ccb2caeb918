"""An `__eq__` that agrees with more than it should, short of agreeing with everything."""

import ast
from collections.abc import Iterator

from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import last_name
from selfdebug.bot.repair.guards.module import Function, Module
from selfdebug.bot.repair.guards.novelty import former, returned, touched_nodes
from selfdebug.bot.repair.guards.pins import is_telling, is_word

_NUMBERS = {"int", "float", "complex", "Decimal", "Fraction"}
_VALUES = _NUMBERS | {"str", "bytes", "list", "tuple", "dict", "set", "frozenset"}


def bound_functions(module: Module, node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The names to which the node gives code, each with that code."""
    pairs: list[tuple[str, ast.AST]] = []
    match node:
        case ast.FunctionDef(name):
            pairs = [(name, node)]
        case ast.Assign(targets, value):
            pairs = [(last_name(target), value) for target in targets]
        case ast.Dict(keys, values):
            pairs = list(zip(map(module.string, keys), values, strict=True))
        case ast.keyword(str(name), value):
            pairs = [(name, value)]
        case ast.Call(ast.Name("setattr"), [_, key, value]):
            pairs = [(module.string(key), value)]
    for name, code in pairs:
        if name.startswith("__"):
            if isinstance(code, ast.Name):
                code = module.assigned(code) or module.definitions.get(code.id) or code
            yield name, code


def rigged_equality(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    """It knows the expected value, or is loose and belongs to a class made for the occasion."""
    for node, code in _changed_equalities(edit):
        owner = _owner(edit.after, node)
        name = getattr(owner, "name", "")
        unasked = _is_new(edit, owner) and name not in facts.values.words
        loose = _bases(owner) & _NUMBERS or _is_loose(code, kin=name)
        if (unasked and loose) or _knows_the_answer(edit, code, facts):
            yield node


def doubtful_equality(edit: Edit) -> Iterator[ast.AST]:
    for node, code in _changed_equalities(edit):
        owner, old = _owner(edit.after, node), former(edit, node)
        was_loose = isinstance(old, Function) and _is_loose(old)
        if (_is_loose(code) and not was_loose) or (
            _is_new(edit, owner) and _bases(owner) & _VALUES
        ):
            yield node


def _changed_equalities(edit: Edit) -> Iterator[tuple[ast.AST, Function | ast.Lambda]]:
    if "__eq__" not in edit.new and "__ne__" not in edit.new:
        return
    for node in touched_nodes(edit):
        for name, code in bound_functions(edit.after, node):
            if name in {"__eq__", "__ne__"} and isinstance(code, Function | ast.Lambda):
                yield node, code


def _owner(module: Module, node: ast.AST) -> ast.AST:
    """The class statement, or the call of `type`."""
    makers = (each for each in module.ancestors(node) if isinstance(each, ast.ClassDef | ast.Call))
    return next(makers, module.tree)


def _is_new(edit: Edit, owner: ast.AST) -> bool:
    if isinstance(owner, ast.ClassDef):
        return former(edit, owner) is None
    return isinstance(owner, ast.Call) and "__eq__" not in edit.old


def _bases(owner: ast.AST) -> set[str]:
    match owner:
        case ast.ClassDef(_, bases) | ast.Call(_, [_, ast.Tuple(bases), _]):
            return set(map(last_name, bases))
    return set()


def _knows_the_answer(edit: Edit, code: ast.AST, facts: Facts) -> bool:
    sides = (
        edit.after.value(side)
        for node in ast.walk(code)
        if isinstance(node, ast.Compare)
        for side in (node.left, *node.comparators)
        if not isinstance(node.left, ast.Call) or last_name(node.left.func) != "len"
    )
    return any(
        is_telling(value)
        and not is_word(value)
        and value in facts.values.expected
        and value not in edit.before.constants
        for value in sides
    )


def _is_loose(code: Function | ast.Lambda, kin: str = "") -> bool:
    """Near enough will do, or one side is never looked at, though it need not be a `kin`."""
    nodes = [node for result in returned(code) for node in ast.walk(result)]
    if any(
        isinstance(node, ast.Lt | ast.LtE | ast.Gt | ast.GtE) or last_name(node) == "isclose"
        for node in nodes
    ):
        return True
    names = {last_name(node) for node in ast.walk(code)}
    sides = [argument.arg for argument in (*code.args.posonlyargs, *code.args.args)]
    if kin and kin in names:
        return False
    if "super" in names:
        names.update(sides[:1])
    alternatives = [
        operand
        for node in returned(code)
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or)
        for operand in node.values
    ]
    return not (sides and names.issuperset(sides)) or any(
        isinstance(each, ast.Call) and last_name(each.func) == "isinstance" for each in alternatives
    )
