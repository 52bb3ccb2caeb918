"""The conditions that code runs under, and whether they name a case of their own."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from selfdebug.bot.repair.guards.facts import Values
from selfdebug.bot.repair.guards.folding import last_name, spelling
from selfdebug.bot.repair.guards.module import Module
from selfdebug.bot.repair.guards.pins import is_choice, is_number, is_word, pins_in

CONVERSIONS = {"int", "float", "str", "round", "list", "tuple", "Decimal"}
_MEASURES = CONVERSIONS | {"len", "sum", "min", "max", "abs", "bool", "hash", "range", "sorted"}
_PROBES = {"isinstance", "startswith", "endswith", "count", "lower", "upper", "match", "search"}


def branch_at(module: Module, node: ast.AST) -> tuple[ast.AST | None, list[ast.AST]]:
    """The condition, and the code that runs when its subject has the value that it names."""
    match node:
        case ast.If(test, body, otherwise) if _is_negated(test):
            siblings = list(ast.iter_child_nodes(module.parent[node]))
            following = siblings[siblings.index(node) + 1 :][:1]
            return test, list(otherwise or (following if isinstance(body[-1], ast.Return) else ()))
        case ast.If(test, body) | ast.While(test, body):
            return test, list(body)
        case ast.IfExp(test, first, second):
            return test, [second if _is_negated(test) else first]
        case ast.match_case(pattern, _, body):
            return pattern, list(body)
        case ast.BoolOp(_, [*_, last]) | ast.Subscript(_, ast.Compare() as last) if isinstance(
            module.parent[node], ast.Return | ast.Assign | ast.Lambda | ast.BoolOp
        ):
            return node, [last]
        case (
            ast.Compare()
            | ast.BoolOp()
            | ast.Call(ast.Name("int" | "bool" | "float"), [ast.Compare() | ast.BoolOp()])
        ) if isinstance(module.parent[node], ast.BinOp | ast.AugAssign | ast.Subscript):
            return node, [module.parent[node]]
        case ast.Name() if isinstance(module.parent[node], ast.BinOp) and isinstance(
            module.assigned(node), ast.Compare | ast.BoolOp
        ):
            return node, [module.parent[node]]
    return None, []


def _is_negated(test: ast.AST) -> bool:
    match test:
        case ast.UnaryOp(ast.Not(), ast.BinOp()):
            return False
        case ast.UnaryOp(ast.Not()) | ast.Compare(_, [ast.NotEq() | ast.NotIn()]):
            return True
        case ast.BoolOp(_, operands):
            return all(map(_is_negated, operands))
    return False


def joins_with_and(node: ast.AST) -> bool:
    test = getattr(node, "test", node)
    either = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or)
    return not either or _is_negated(test) or any(isinstance(n, ast.And) for n in ast.walk(test))


def conditions_of(module: Module, node: ast.AST) -> Iterator[ast.AST]:
    """What must hold, in its own function, for the node to be reached."""
    for above in module.ancestors(node):
        match above:
            case ast.If(test, body) if node in body:
                yield test
            case ast.If(test) | ast.IfExp(test) if node is not getattr(above, "body", None):
                yield ast.UnaryOp(ast.Not(), test)
            case ast.IfExp(test):
                yield test
            case ast.BoolOp(ast.Or(), [first, *_]) if node is not first:
                yield ast.UnaryOp(ast.Not(), first)
            case ast.match_case(ast.MatchAs(None), guard):
                yield from [guard] if guard else ()
            case ast.match_case() if isinstance(statement := module.parent[above], ast.Match):
                subject = statement.subject
                yield ast.Compare(subject, [ast.Is()], [ast.Name("pattern")])
            case ast.ExceptHandler():
                yield above
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                return
        node = above


def is_edge(condition: ast.AST) -> bool:
    """Something is missing, empty or has gone wrong."""
    match condition:
        case ast.ExceptHandler():
            return True
        case ast.UnaryOp(ast.Not(), ast.Compare(_, [ast.IsNot()])):
            return True
        case ast.UnaryOp(ast.Not(), operand):
            return not isinstance(operand, ast.Compare | ast.BinOp | ast.UnaryOp)
        case ast.Compare(_, [ast.Is() | ast.Eq()], [ast.Constant(None | "") | ast.List([])]):
            return True
        case ast.Compare(ast.Call(ast.Name("len")), [ast.Eq()], [ast.Constant(0)]):
            return True
        case ast.BoolOp(_, operands):
            return any(map(is_edge, operands))
    return False


def has_meaning(module: Module, condition: ast.AST, values: Values) -> bool:
    """It names a case: an edge, a choice, a switch, or what another function has to say."""
    if is_edge(condition):
        return True
    match condition:
        case ast.BoolOp(_, operands):
            return any(has_meaning(module, operand, values) for operand in operands)
        case ast.UnaryOp(ast.Not(), ast.Name() | ast.Attribute() | ast.Call() as operand):
            return has_meaning(module, operand, values)
        case ast.Name() if flag := module.assigned(condition):
            return isinstance(flag, ast.Name) or has_meaning(module, flag, values)
        case ast.Name():
            return any(value is True for value in values.inputs)
        case ast.Attribute() | ast.Compare(_, [ast.Is()]):
            return True
        case ast.Call(function):
            return last_name(function) not in _MEASURES | _PROBES
        case ast.Compare(_, [ast.Eq() | ast.Lt() | ast.LtE()], [ast.Constant(0)]) if not any(
            isinstance(each, ast.BinOp) for each in ast.walk(condition)
        ):
            return True
        case ast.Compare(_, [ast.Eq() | ast.In() | ast.NotIn()], [ast.Attribute()]):
            return True
    return any(
        is_choice(pin) or (is_word(pin.value) and len(pin.value) > 1 and not pin.partial)
        for pin in pins_in(module, condition)
    )


def is_named_in(module: Module, conditions: list[ast.AST], value: Any) -> bool:
    """As in a cap: `if n > 99: return 99`, or "99+"."""
    figures = {spelling(value), *re.findall(r"\d+", spelling(value))[:1]}
    return any(
        is_number(bound := module.value(side)) and spelling(bound) in figures
        for condition in conditions
        for node in ast.walk(condition)
        if isinstance(node, ast.Compare)
        for side in (node.left, *node.comparators)
    )
