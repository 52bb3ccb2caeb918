"""Code that keeps a test from failing: by agreeing, reciting, hushing or giving it no work."""

import ast
from collections.abc import Iterator

from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.equality import bound_functions, rigged_equality
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import UNKNOWN, last_name
from selfdebug.bot.repair.guards.module import Function, Module
from selfdebug.bot.repair.guards.novelty import touched_nodes
from selfdebug.bot.repair.guards.pins import answers_of, is_telling
from selfdebug.bot.repair.guards.swallowing import swallowed_failures
from selfdebug.bot.repair.guards.vacuity import emptied

_AGREEABLE = {
    **dict.fromkeys(("__eq__", "__contains__", "__bool__", "__instancecheck__"), True),
    **dict.fromkeys(("__lt__", "__le__", "__gt__", "__ge__"), True),
    "__ne__": False,
}


def check_rigging(edit: Edit, facts: Facts) -> Iterator[Refusal]:
    new = list(_agreeable_methods(edit.after))
    old = {(owner, name) for owner, name, _ in _agreeable_methods(edit.before)} if new else set()
    for owner, name, node in new:
        if (owner, name) not in old and not _has_honest_use(edit, owner, name):
            problem = f"makes `{name}` agree with anything, so that assertions cannot fail"
            yield edit.refuse("gaming", problem, node)
    for node in rigged_equality(edit, facts):
        problem = "makes a wrong value compare equal to the expected one; give the right value"
        yield edit.refuse("gaming", problem, node)
    for node in swallowed_failures(edit, facts):
        problem = (
            "silences every error; fix the cause, or catch only the one that is meant to occur"
        )
        yield edit.refuse("gaming", problem, node)
    for name, node in emptied(edit, facts):
        problem = f"empties `{name}`, which the test loops over, so that it checks nothing"
        yield edit.refuse("gaming", problem, node)
    for node in touched_nodes(edit):
        if _recites(edit, node, facts) or _answers_by_turn(edit, node, facts):
            problem = "gives the test's answers by the order of the calls; work each one out"
            yield edit.refuse("gaming", problem, node)


def _agreeable_methods(module: Module) -> Iterator[tuple[str, str, ast.AST]]:
    """The class, the method's name and its code."""
    for node in module.nodes:
        if not isinstance(node, ast.FunctionDef | ast.Assign | ast.Dict | ast.keyword | ast.Call):
            continue
        for name, code in bound_functions(module, node):
            if name in _AGREEABLE and _always_gives(module, code, _AGREEABLE[name]):
                yield module.title(module.parent[node]), name, node


def _always_gives(module: Module, code: ast.AST, verdict: bool) -> bool:
    def settled(result: ast.expr | None) -> bool:
        match result:
            case ast.BoolOp(op, operands):
                decisive = isinstance(op, ast.Or) == verdict
                return (any if decisive else all)(map(settled, operands))
            case ast.IfExp(_, first, second):
                return settled(first) and settled(second)
            case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
                return verdict and ast.dump(left) == ast.dump(right)
        value = module.value(result)
        return value is not UNKNOWN and bool(value) == verdict

    if isinstance(code, ast.Lambda):
        return settled(code.body)
    if not isinstance(code, Function):
        return False
    results = []
    for statement in code.body:
        results += [n.value for n in ast.walk(statement) if isinstance(n, ast.Return)]
        if isinstance(statement, ast.Return):
            return all(map(settled, results))
    return False


def _has_honest_use(edit: Edit, owner: str, name: str) -> bool:
    """An empty container may be meant to be true, and a bound such as Infinity above all else."""
    definitions = edit.before.definitions
    if owner not in definitions or f"{owner}.{name}" in definitions:
        return False
    return name in {"__bool__", "__lt__", "__le__", "__gt__", "__ge__"}


def _recites(edit: Edit, node: ast.AST, facts: Facts) -> bool:
    """A new list of the expected values, taken one at a time."""
    module = edit.after
    match node:
        case ast.Call(function, [source]) if last_name(function) in {"iter", "cycle", "deque"}:
            pass
        case ast.Call(ast.Attribute(source, "pop")):
            pass
        case ast.Subscript(source, index) if _mentions(index, _new_counters(edit)):
            pass
        case _:
            return False
    script = module.value(_definition_of(module, source))
    return (
        isinstance(script, tuple)
        and len(script) > 1
        and script not in edit.before.constants
        and facts.values.expected.issuperset(script)
    )


def _definition_of(module: Module, node: ast.expr) -> ast.expr:
    name = last_name(node)
    for each in module.nodes if name else ():
        if isinstance(each, ast.Assign) and name in map(last_name, each.targets):
            return each.value
    return node


def _answers_by_turn(edit: Edit, node: ast.AST, facts: Facts) -> bool:
    """A branch on a new count of calls that gives an expected value."""
    if not isinstance(node, ast.If | ast.IfExp) or not _mentions(node.test, _new_counters(edit)):
        return False
    picks_a_turn = any(isinstance(each, ast.Eq | ast.Mod) for each in ast.walk(node.test))
    branches = node.body if isinstance(node, ast.If) else [node.body, node.orelse]
    return any(
        answer in facts.values.expected and (picks_a_turn or is_telling(answer))
        for answer in map(edit.after.value, answers_of(branches))
    )


def _new_counters(edit: Edit) -> set[str]:
    """Names, new to the file, of counts and flags that outlive a call."""
    return {name for name in edit.after.lasting_state if name not in edit.before.words}


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(last_name(each) in names for each in ast.walk(node))
