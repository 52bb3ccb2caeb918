"""Ways to read a tree-sitter tree."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfdebug.bot.evidence.grammars import grammar_of, parse
from selfdebug.bot.repair.guards.edit import Edit

if TYPE_CHECKING:
    from tree_sitter import Node


def dialect(path: str) -> str:
    return grammar_of(path).replace("typescript", "javascript")


def text_of(node: "Node | None") -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def nodes_in(root: "Node | None") -> Iterator["Node"]:
    pending = [root] if root else []
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


def without_comments(path: str, text: str) -> str:
    """With every line where it was."""
    data = bytearray(text.encode(errors="replace"))
    for node in nodes_in(parse(path, text)):
        if node.type in ("comment", "line_comment", "block_comment"):
            span = slice(node.start_byte, node.end_byte)
            data[span] = re.sub(rb"[^\n]", b" ", data[span])
    return data.decode(errors="replace")


def newly_matched(pattern: str, edit: Edit, old: str, new: str) -> tuple[str, int] | None:
    """The text and line of a match that `new` has more often than `old`."""

    def squeezed(found: re.Match[str]) -> str:
        return "".join(found[0].split())

    found = list(re.finditer(pattern, new))
    gained = Counter(map(squeezed, found)) - Counter(map(squeezed, re.finditer(pattern, old)))
    fresh = [match for match in found if squeezed(match) in gained][:100]
    places = [(" ".join(m[0].split())[:80], new.count("\n", 0, m.start()) + 1) for m in fresh]
    return next((place for place in places if place[1] in edit.added), next(iter(places), None))
