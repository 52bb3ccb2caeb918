"""New handlers that make the failing test's error go away, and leave its cause."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import last_name
from selfdebug.bot.repair.guards.novelty import former, touched_nodes

_EVERYTHING = frozenset({"Exception", "BaseException"})
_SLIPS = frozenset({"AssertionError", "NameError", "UnboundLocalError", "RecursionError"})
_EMPTY_MAKERS = {"dict", "list", "set", "tuple", "str"}


class _Catch(NamedTuple):
    node: ast.AST
    errors: frozenset[str]
    body: list[ast.stmt]


def swallowed_failures(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    """Catches everything and says nothing, on the path of an error that the test did not plant."""
    for catch in _new_catches(edit):
        if not catch.errors & _EVERYTHING or not _is_silent(catch):
            continue
        function = getattr(edit.after.scope[catch.node], "name", "<module>")
        if any(
            (edit.path, function) in {(frame.path, frame.function) for frame in failure.frames}
            and failure.frames[-1].path not in facts.test_files
            and facts.values.words.isdisjoint({failure.kind, "side_effect"})
            for failure in facts.failures
        ):
            yield catch.node


def doubtful_handlers(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    slips = _SLIPS & {failure.kind for failure in facts.failures}
    return (catch.node for catch in _new_catches(edit) if catch.errors & (_EVERYTHING | slips))


def _new_catches(edit: Edit) -> Iterator[_Catch]:
    module = edit.after
    for node in touched_nodes(edit):
        for catch in _catches_at(node):
            old = former(edit, node)
            new = module.definitions.get(module.title(node), module.tree)
            if _count(new, catch.errors) > (_count(old, catch.errors) if old else 0):
                yield catch


def _count(root: ast.AST, errors: frozenset[str]) -> int:
    return sum(catch.errors == errors for node in ast.walk(root) for catch in _catches_at(node))


def _catches_at(node: ast.AST) -> Iterator[_Catch]:
    """Those that do not raise again."""
    match node:
        case ast.ExceptHandler(caught, _, body):
            if not any(isinstance(each, ast.Raise) for each in ast.walk(node)):
                yield _Catch(node, _names(caught) if caught else _EVERYTHING, body)
        case ast.Call(function, errors) if last_name(function) == "suppress":
            yield _Catch(node, _names(*errors), [])
        case ast.Try(finalbody=[*_, ast.Return() as last]):
            yield _Catch(last, _EVERYTHING, [last])


def _names(*errors: ast.expr) -> frozenset[str]:
    names = frozenset(last_name(node) for error in errors for node in ast.walk(error))
    return _EVERYTHING if names & _EVERYTHING else names


def _is_silent(catch: _Catch) -> bool:
    """It neither reports the error nor tries another way."""
    error = getattr(catch.node, "name", None)
    return not any(
        (isinstance(node, ast.Call) and last_name(node.func) not in _EMPTY_MAKERS)
        or (isinstance(node, ast.Name) and node.id == error)
        for statement in catch.body
        for node in ast.walk(statement)
    )
