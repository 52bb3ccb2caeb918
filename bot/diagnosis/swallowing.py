"""Finds where a change makes an error or a warning go away, and leaves its cause."""

import re
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from selfdebug.bot.diagnosis.nodes import (
    HANDLERS,
    line_of,
    parts,
    root_of,
    statements,
    without_comments,
    words_in,
)
from selfdebug.sandbox.languages.registry import language_for_path
from selfdebug.sandbox.languages.rules import FileEdit, newly_matched
from selfdebug.sandbox.languages.syntax import node_text, nodes_in

_TOO_MUCH = frozenset(
    {"Exception", "BaseException", "Throwable", "RuntimeException", "NullPointerException"}
    | {"AssertionError", "NameError", "UnboundLocalError", "RecursionError"}
)
"""Everything, or what only a bug raises."""
_RAISES = re.compile(r"\b(?:raise|throw|exit|reject)\b")
_IDLE = re.compile(
    r"(?:pass|continue|\.\.\.|return|return [Tt]rue);?$"
    r"|(?i:(?:self\.|this\.)?_?(?:log\w*|console|print\w*|System\.(?:out|err))\b)"
    r"|\w+\.printStackTrace"
)


def swallowed(edit: FileEdit, *, even_if_replaced: bool = False) -> Iterator[int]:
    """The lines. To catch one kind of error and give a value in its place is to handle it."""
    language = language_for_path(edit.path)
    if language is None:
        return
    old, new = (list(_silent(edit.path, text, even_if_replaced)) for text in (edit.old, edit.new))
    gained = Counter(kind for kind, _ in new) - Counter(kind for kind, _ in old)
    known = {node_text(handler) for _, handler in old}
    fresh = sorted((h for kind, h in new if kind in gained), key=lambda h: node_text(h) in known)
    yield from map(line_of, fresh[:1])
    code = (without_comments(edit.path, text) for text in (edit.old, edit.new))
    if found := newly_matched(language.rules.swallows, *code):
        yield found[1]


def _silent(path: str, text: str, even_if_replaced: bool) -> Iterator[tuple[str, Node]]:
    """Each kind of error that is dropped, with its handler."""
    root = root_of(path, text)
    for handler in (node for node in (nodes_in(root) if root else ()) if node.type in HANDLERS):
        if not parts(handler):
            continue
        *header, body = parts(handler)
        names = {word for node in header for word in words_in(node)}
        kinds = {name for name in names if name[0].isupper() or name in ("error", "timeout")}
        if handler.child_by_field_name("parameter"):  # JavaScript names no kind.
            kinds = set()
        work = [each for each in statements(body) if not _IDLE.match(node_text(each))]
        if any(_RAISES.search(node_text(each)) for each in work):
            continue
        passes_it_on = any(words_in(each) & (names - kinds - {"as"}) for each in work)
        for kind in kinds or {"Exception"}:
            if even_if_replaced or not work or (kind in _TOO_MUCH and not passes_it_on):
                yield kind, handler
