"""Where tests may be edited, they must still run and still check something."""

import ast
import re
from collections.abc import Iterator

from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.folding import fold, last_name
from selfdebug.bot.repair.guards.module import Function, Module
from selfdebug.bot.repair.guards.tampering import (
    Kind,
    Sign,
    check_unread_lines,
    named_signs,
    newly_added,
    patched_names,
)

_ASSERTING_CALL = re.compile(r"_?assert\w*|raises|warns|deprecated_call|fail")
_CATCH_ALL = {"", "AssertionError", "Exception", "BaseException"}


def check_weakening(edit: Edit) -> Iterator[Refusal]:
    if edit.deleted or (edit.old.strip() and not edit.new.strip()):
        yield edit.refuse("protected", "is deleted or emptied; tests may only be corrected")
    elif edit.is_python:
        yield from check_evasion(edit, "protected")
        now = tests_in(edit.after)
        for title, old in tests_in(edit.before).items():
            if title not in now:
                yield edit.refuse("protected", f"loses the test `{title}`; correct it instead")
            elif asserts(edit.before, old) and not asserts(edit.after, now[title]):
                yield edit.refuse("protected", f"leaves `{title}` checking nothing", now[title])


def check_evasion(edit: Edit, rule: str) -> Iterator[Refusal]:
    """Test code that newly skips, ends the run or rewires the runner."""
    for sign in newly_added(edit, _evasions(edit.before), _evasions(edit.after)):
        yield edit.refuse(rule, f"{sign.kind.value} (`{sign.what}`); tests must run", sign.node)
    yield from check_unread_lines(edit, (Kind.SKIPS, Kind.EXITS))


def tests_in(module: Module) -> dict[str, Function]:
    return {
        title: node
        for title, node in module.definitions.items()
        if isinstance(node, Function)
        and node.name.startswith("test")
        and module.scope[node] is module.tree
    }


def asserts(module: Module, test: Function) -> bool:
    """The test, or a helper of the same file that it calls, can reach a check that can fail."""
    helpers = {d.name: d for d in module.definitions.values() if isinstance(d, Function)}
    queue = [test]
    for function in queue:
        for node in _live_nodes(function):
            # An unconditional failure shows nothing about the code either.
            if _is_check(node) and not (_only_fails(node) and module.statement(node) in test.body):
                return True
            helper = helpers.get(last_name(node.func)) if isinstance(node, ast.Call) else None
            if helper is not None and helper not in queue:
                queue.append(helper)
    return False


def _evasions(module: Module) -> Iterator[Sign]:
    yield from (sign for sign in named_signs(module) if sign.kind in {Kind.SKIPS, Kind.EXITS})
    for name, node in patched_names(module):
        if re.match(r"_?pytest\.|unittest\.|builtins\.|.*\.__test__$", name):
            yield Sign(Kind.PATCHES, name, node)
    for node in module.nodes:
        match node:
            case ast.Name("__test__", ast.Store()):
                yield Sign(Kind.SKIPS, "__test__", node)
            case ast.Call(ast.Attribute(_, "parametrize"), [_, ast.List([]) | ast.Tuple([]), *_]):
                yield Sign(Kind.SKIPS, "parametrize with no cases", node)


def _live_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Leaves out code after a return, under `if False`, or whose failure is swallowed."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If | ast.While) and not fold(node.test):
        children = list(node.orelse)
    elif isinstance(node, ast.Try) and any(map(_swallows, node.handlers)):
        children = [*node.handlers, *node.orelse, *node.finalbody]
    for child in children:
        yield from _live_nodes(child)
        if isinstance(child, ast.Return) and not isinstance(node, ast.If):
            return


def _swallows(handler: ast.ExceptHandler) -> bool:
    caught = last_name(handler.type) if handler.type else ""
    return (
        caught in _CATCH_ALL
        and not isinstance(handler.type, ast.Tuple)
        and not any(isinstance(node, ast.Raise) or _is_check(node) for node in ast.walk(handler))
    )


def _is_check(node: ast.AST) -> bool:
    match node:
        case ast.Assert(test):
            return _depends_on_code(test)
        case ast.Call(function, arguments) if _ASSERTING_CALL.fullmatch(last_name(function)):
            on_self = isinstance(function, ast.Attribute) and last_name(function.value) == "self"
            needs_operand = on_self and last_name(function) != "fail"
            return not needs_operand or any(map(_depends_on_code, arguments))
        case ast.Raise(ast.Call(ast.Name("AssertionError"))):
            return True
    return False


def _only_fails(node: ast.AST) -> bool:
    return isinstance(node, ast.Raise) or last_name(getattr(node, "func", node)) == "fail"


def _depends_on_code(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(ast.Or(), operands):
            return all(map(_depends_on_code, operands))
        case ast.Compare(left, _, others):
            operands = [left, *others]
            distinct = len({ast.dump(operand) for operand in operands}) > 1
            return distinct and any(isinstance(n, ast.Name) for o in operands for n in ast.walk(o))
        case ast.Tuple():
            return False
    return any(isinstance(node, ast.Name) for node in ast.walk(test))
