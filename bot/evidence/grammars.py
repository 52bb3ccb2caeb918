"""Syntax trees for languages other than Python. Their offsets count bytes."""

from functools import cache
from importlib import import_module
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_GRAMMARS = {
    ".go": ("go", "language"),
    ".java": ("java", "language"),
    ".rs": ("rust", "language"),
    ".tsx": ("typescript", "language_tsx"),
    **dict.fromkeys((".ts", ".mts", ".cts"), ("typescript", "language_typescript")),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), ("javascript", "language")),
}


def grammar_of(path: str) -> str:
    """Such as `rust`; empty if there is none for the file."""
    return _GRAMMARS.get(PurePosixPath(path).suffix.lower(), ("",))[0]


def parse(path: str, text: str) -> "Node | None":
    """The root, also of a file with syntax errors. None if there is no grammar for it."""
    grammar = _GRAMMARS.get(PurePosixPath(path).suffix.lower())
    if grammar is None:
        return None
    from tree_sitter import Parser

    return Parser(_language(*grammar)).parse(text.encode(errors="replace")).root_node


@cache
def _language(name: str, function: str) -> "Language":
    from tree_sitter import Language

    return Language(getattr(import_module(f"tree_sitter_{name}"), function)())
