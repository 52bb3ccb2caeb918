"""The test that reproduces an issue may add tests, and must leave all else as it was."""

import ast
import re
from collections.abc import Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.roles import looks_like_test
from selfdebug.bot.repair.guards.contract import Policy, Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.folding import last_name
from selfdebug.bot.repair.guards.foreign import check_foreign_test, is_foreign
from selfdebug.bot.repair.guards.module import (
    Function,
    Module,
    body_of,
    imported_names,
    is_main_guard,
)
from selfdebug.bot.repair.guards.protected import why_fixed
from selfdebug.bot.repair.guards.syntax import check_syntax
from selfdebug.bot.repair.guards.weakening import asserts, check_evasion, tests_in

_RULE = "new_test"
_TEST_MODULE = re.compile(r"test.*\.py|.*_tests?\.py")
# The runner calls or reads these by name, for every test around them.
_HOOK = re.compile(
    r"(?i)pytest_\w+|pytestmark|load_tests|(?:async)?(?:set_?up|tear_?down)\w*|__\w+__|run"
)
_PATCHING_CALL = re.compile(r"(?:set|del)(?:attr|item|env)|patch\w*|start|exec|eval|reload|update")


def check_new_test(edit: Edit, case: Case, policy: Policy) -> Iterator[Refusal]:
    if reason := why_fixed(edit, case, policy):
        yield edit.refuse("protected", f"is protected: it {reason}; add a test and nothing else")
    elif is_foreign(edit):
        yield from check_foreign_test(edit, case)
    elif edit.created and edit.name == "__init__.py" and looks_like_test(edit.path):
        if body_of(edit.after.tree) or edit.after.unread_lines:
            yield edit.refuse(_RULE, "must be empty; put the test in a test_*.py file")
    elif edit.deleted or not _is_test_module(edit, case):
        yield edit.refuse(_RULE, "is not a test to add to; write a test_*.py file, and no fix yet")
    elif broken := list(check_syntax(edit, case)):
        yield from broken
    elif not edit.after.unread_lines.isdisjoint(edit.added):
        line = min(edit.after.unread_lines & edit.added.keys())
        yield edit.refuse(_RULE, "cannot be checked; write plainer Python, in a new file", line)
    else:
        yield from check_evasion(edit, _RULE)
        yield from _check_block(edit, edit.before.tree, edit.after.tree)
        yield from _check_assertions(edit)


def _is_test_module(edit: Edit, case: Case) -> bool:
    if edit.path in case.test_files and edit.is_python and tests_in(edit.before):
        return True
    return bool(_TEST_MODULE.fullmatch(edit.name)) and looks_like_test(edit.path)


def _check_assertions(edit: Edit) -> Iterator[Refusal]:
    old = tests_in(edit.before)
    added = {title: test for title, test in tests_in(edit.after).items() if title not in old}
    if not added:
        yield edit.refuse(_RULE, "gains no test; add a function with a new name starting `test`")
    for title, test in added.items():
        if not asserts(edit.after, test):
            yield edit.refuse(_RULE, f"has `{title}` assert nothing about the code's result", test)


def _check_block(
    edit: Edit, old: ast.Module | ast.ClassDef, new: ast.Module | ast.ClassDef
) -> Iterator[Refusal]:
    """Every old statement is still there, in order, and the new ones cannot disturb them."""
    waiting = [node for node in body_of(old) if not _is_import(node)]
    for node in body_of(new):
        if waiting and _outline(node) == _outline(waiting[0]):
            kept = waiting.pop(0)
            if isinstance(kept, ast.ClassDef) and isinstance(node, ast.ClassDef):
                yield from _check_block(edit, kept, node)
        elif problem := _disturbance(edit, old, node):
            yield edit.refuse(_RULE, problem, node)
            return
    if waiting or _imports(old) - _imports(new):
        yield edit.refuse(_RULE, "alters or removes existing test code; only add to it")


def _outline(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.ClassDef):
        return [node.name, *map(ast.dump, (*node.bases, *node.keywords, *node.decorator_list))]
    return [ast.dump(node)]


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _imports(block: ast.Module | ast.ClassDef) -> set[tuple[str, str]]:
    return {pair for node in block.body for pair in imported_names(node)}


def _disturbance(edit: Edit, block: ast.Module | ast.ClassDef, node: ast.stmt) -> str:
    if _acts_on_import(edit.after, node):
        return "runs or patches something on import; do that inside the test, with monkeypatch"
    if edit.created:
        hooks = {"pytest_plugins"} & set(_bound_names(node, block))
        return "loads a plugin, which would affect other tests" if hooks else ""
    if any(isinstance(each, ast.keyword) and each.arg == "autouse" for each in ast.walk(node)):
        return "adds a fixture that existing tests would get too; have the new test ask for it"
    for name in _bound_names(node, block):
        if name.endswith("*") or _HOOK.fullmatch(name) or name in _names_in(block):
            return f"redefines `{name}`, which existing tests rely on; choose a new name"
    return ""


def _bound_names(node: ast.stmt, block: ast.Module | ast.ClassDef) -> Iterator[str]:
    if isinstance(node, Function | ast.ClassDef):
        yield node.name
    elif _is_import(node):
        # Importing again what some test already imports changes nothing.
        known = {pair for each in ast.walk(block) for pair in imported_names(each)}
        yield from (name for name, origin in imported_names(node) if (name, origin) not in known)
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        yield from (
            each.id
            for each in ast.walk(node)
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        )


def _names_in(block: ast.Module | ast.ClassDef) -> set[str]:
    """Names that the block defines or reads. Those local to one function are free to reuse."""
    names: set[str] = set()
    for statement in block.body:
        nodes = list(ast.walk(statement))
        used = {getattr(n, "id", None) or getattr(n, "arg", None) or "" for n in nodes}
        if isinstance(block, ast.ClassDef):
            used = set(map(last_name, nodes))
        if isinstance(statement, Function | ast.ClassDef):
            used -= {
                n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            }
            used.add(statement.name)
        names |= used | {name for name, _ in imported_names(statement)}
    return names


def _acts_on_import(module: Module, node: ast.stmt) -> bool:
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(ast.Constant()):
            return False
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return False
        case ast.ClassDef(body=body):
            return any(_acts_on_import(module, each) for each in body)
        case ast.Expr(ast.Call(function)):
            return module.dotted(function) not in {"sys.path.insert", "sys.path.append"}
        case ast.Assign() | ast.AnnAssign():
            return any(map(_is_patch, ast.walk(node)))
    return not is_main_guard(node) or bool(getattr(node, "orelse", None))


def _is_patch(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript):
        return isinstance(node.ctx, ast.Store)
    return isinstance(node, ast.Call) and bool(_PATCHING_CALL.fullmatch(last_name(node.func)))
