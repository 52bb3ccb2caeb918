"""Parses untrusted Python, for the guards that need more than tree-sitter's tree."""

import ast
from functools import cached_property

from selfdebug.sandbox.languages.python.syntax import Function, compile_in_pieces, parse_quietly

_UNREADABLE = "the code is nested too deeply or holds a NUL"


def parse(text: str) -> ast.Module | SyntaxError:
    try:
        return parse_quietly(text)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return SyntaxError(_UNREADABLE)


def compile_error(text: str) -> SyntaxError | None:
    """Finds the errors that only the compiler sees too. Nothing is run."""
    try:
        for _ in compile_in_pieces(text):
            pass
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return SyntaxError(_UNREADABLE)
    return None


class Module:
    """One version of a file. It is empty if its syntax is wrong, or newer than ours."""

    def __init__(self, text: str) -> None:
        tree = parse(text)
        self.is_unread = isinstance(tree, SyntaxError)
        self.tree = ast.Module([], []) if isinstance(tree, SyntaxError) else tree

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def definitions(self) -> dict[str, Function | ast.ClassDef]:
        """By dotted name. Of two with one name the later counts, as it does in Python."""
        found: dict[str, Function | ast.ClassDef] = {}
        pending: list[tuple[str, ast.AST]] = [("", self.tree)]
        for owner, node in pending:
            if isinstance(node, Function | ast.ClassDef):
                found[owner := f"{owner}.{node.name}".lstrip(".")] = node
            inner = ast.iter_child_nodes(node)
            pending += ((owner, child) for child in inner if not isinstance(child, ast.expr))
        return found


def body_of(definition: Function | ast.ClassDef | ast.Module) -> list[ast.stmt]:
    """The statements, without the docstring."""
    return definition.body[ast.get_docstring(definition, clean=False) is not None :]
