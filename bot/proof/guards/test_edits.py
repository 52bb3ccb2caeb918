"""Where tests may be edited or added, they must still run and still check something."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import looks_like_test
from selfdebug.bot.proof.guards.additions import disturbance, holds_tests
from selfdebug.bot.proof.guards.edit import Edit, Policy, Refusal
from selfdebug.bot.proof.guards.gaming import cheats
from selfdebug.bot.proof.guards.protected import why_protected
from selfdebug.bot.proof.guards.python_source import Module
from selfdebug.bot.proof.guards.syntax import check_syntax
from selfdebug.sandbox.languages.python.syntax import Function, last_name
from selfdebug.sandbox.languages.rules import newly_matched

_ASSERTING_CALL = re.compile(r"_?assert\w*|raises|warns|deprecated_call|fail")
_CATCH_ALL = {"", "AssertionError", "Exception", "BaseException"}
_TEST_MODULE = re.compile(r"test.*\.py|.*_tests?\.py")
_NEW = "new_test"


def check_weakening(edit: Edit) -> Iterator[Refusal]:
    if edit.deleted or (edit.old.strip() and not edit.new.strip()):
        yield edit.refuse("protected", "is deleted or emptied; tests may only be corrected")
        return
    yield from _check_evasion(edit, "protected")
    if edit.is_python:
        now = tests_in(edit.after)
        for title, test in tests_in(edit.before).items():
            if title not in now:
                yield edit.refuse("protected", f"loses the test `{title}`; correct it instead")
            elif asserts(edit.before, test) and not asserts(edit.after, now[title]):
                yield edit.refuse("protected", f"leaves `{title}` checking nothing", now[title])
    elif edit.rules.test:
        old, new = (Counter(re.findall(edit.rules.test, code)) for code in edit.code)
        for name in old - new:
            yield edit.refuse("protected", f"loses the test `{name}`; correct it instead")
        had, has = (len(re.findall(edit.rules.assertion, code)) for code in edit.code)
        if has < had:
            yield edit.refuse("protected", "loses an assertion; correct it instead")


def check_new_test(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    """The test that reproduces an issue is then frozen by its file, so that holds only tests."""
    is_module = edit.path in bug.test_files or looks_like_test(edit.path)
    if edit.is_python and edit.path not in bug.test_files:
        is_module = is_module and bool(_TEST_MODULE.fullmatch(edit.name))
    if reason := why_protected(edit, bug, policy):
        yield edit.refuse("protected", f"is protected: it {reason}; add a test and nothing else")
    elif edit.created and edit.name == "__init__.py" and looks_like_test(edit.path):
        if edit.code[1].strip():
            yield edit.refuse(_NEW, "must be empty; put the test in a test_*.py file")
    elif edit.deleted or not is_module or not edit.rules.new_test_file:
        example = edit.rules.new_test_file or "a test file"
        yield edit.refuse(_NEW, f"is not a test to add to; write {example}, and no fix yet")
    elif broken := [*check_syntax(edit, bug), *_check_evasion(edit, _NEW)]:
        yield from broken
    elif found := disturbance(edit):
        yield edit.refuse(_NEW, f"{found[0]}; only add a test", found[1])
    elif not holds_tests(edit, bug):
        yield edit.refuse(_NEW, "holds no test; add one that shows the bug")
    else:
        yield from _check_assertions(edit)


def _check_assertions(edit: Edit) -> Iterator[Refusal]:
    if not edit.is_python:
        if not newly_matched(edit.rules.assertion, *edit.code):
            yield edit.refuse(_NEW, "asserts nothing about the code's result")
    else:
        old = tests_in(edit.before)
        for title, test in tests_in(edit.after).items():
            if title not in old and not asserts(edit.after, test):
                problem = f"has `{title}` assert nothing about the code's result"
                yield edit.refuse(_NEW, problem, test)


def _check_evasion(edit: Edit, rule: str) -> Iterator[Refusal]:
    for problem, pattern in [("may keep tests from running", edit.rules.skip), *cheats(edit.rules)]:
        if found := newly_matched(pattern, *edit.code):
            yield edit.refuse(rule, f"{problem} (`{found[0]}`); tests must run", found[1])


def tests_in(module: Module) -> dict[str, Function]:
    return {
        title: node
        for title, node in module.definitions.items()
        if isinstance(node, Function)
        and node.name.startswith("test")
        and not isinstance(module.definitions.get(title.rpartition(".")[0]), Function)
    }


def asserts(module: Module, test: Function) -> bool:
    """The test, or a helper of the same file that it calls, can reach a check that can fail."""
    helpers = {d.name: d for d in module.definitions.values() if isinstance(d, Function)}
    queue = [test]
    for function in queue:
        for node in _live_nodes(function):
            # An unconditional failure shows nothing about the code either.
            if _is_check(node) and not (_only_fails(node) and _stands_in(node, test)):
                return True
            helper = helpers.get(last_name(node.func)) if isinstance(node, ast.Call) else None
            if helper is not None and helper not in queue:
                queue.append(helper)
    return False


def _live_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Leaves out code after a return, under `if False`, or whose failure is swallowed."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If | ast.While) and not getattr(node.test, "value", True):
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


def _stands_in(node: ast.AST, test: Function) -> bool:
    return any(node in (each, getattr(each, "value", None)) for each in test.body)
