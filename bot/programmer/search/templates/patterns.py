"""Templates for regular expressions, which are only ever read here as text."""

import ast
import re
from collections.abc import Iterator

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms

_FLAGS_AT = {"compile": 1, "match": 2, "search": 2, "fullmatch": 2, "findall": 2, "finditer": 2}
_USERS = (*_FLAGS_AT, "sub", "subn", "split")
_FLAGS = {"IGNORECASE": 0.6, "DOTALL": 0.5, "MULTILINE": 0.5}
_OPENING = re.compile(r"""([a-zA-Z]{0,2})('''|\"\"\"|'|")""")
_TOKEN = re.compile(
    r"\\\\?.|\[\^?\]?(?:\\.|[^\]\\\n]){0,200}+\]|\(\?<?[:=!P]?|\{\d{0,4},?\d{0,4}\}|[*+?]\??|\S"
)
_MEMBER = re.compile(r"\\\\?.|\w-\w|.")
_SWAPS = {
    "*": {"+": 1, "*?": 0.6},
    "+": {"*": 0.9, "+?": 0.5},
    "?": {"*": 0.4, "": 0.4},
    "*?": {"*": 0.6, "+?": 0.5},
    "+?": {"+": 0.6, "*?": 0.5},
    ".": {r"\.": 0.7},
    "^": {"": 0.5},
    "$": {"": 0.5, r"\Z": 0.6},
}
_MOST_TOKENS = 80


def patterns(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.Call) and _is_use(node):
        yield from _call_edits(code, node)
    opening = _OPENING.match(code.source(node)) if is_pattern(code, node) else None
    if not opening:
        return
    start, end = code.span(node)
    start, end = start + opening.end(), end - len(opening[2])
    tokens = list(_TOKEN.finditer(code.text, start, end))
    slash = "\\" if "r" in opening[1].lower() else "\\\\"
    for token, following in zip(tokens[:_MOST_TOKENS], [*tokens[1:], None], strict=False):
        for new, weight in _SWAPS.get(token[0], {}).items():
            yield splice(Template.PATTERN, weight, token.span(), new.replace("\\", slash))
        is_set = len(token[0]) > 2 and token[0].startswith("[")
        if is_set:
            yield from _set_edits(token, slash, symptoms)
        repeatable = is_set or (token[0].lstrip("\\") in ("d", "w", "s") and "\\" in token[0])
        if repeatable and not (following and following[0][0] in "*+?{"):
            yield insert(Template.PATTERN, 0.6, token.end(), "+")
            yield insert(Template.PATTERN, 0.3, token.end(), "?")
    if tokens and tokens[0][0] != "^":
        yield insert(Template.PATTERN, 0.8, tokens[0].start(), "^")
    if tokens and tokens[-1][0] != "$":
        yield insert(Template.PATTERN, 0.7, tokens[-1].end(), "$")


def is_pattern(code: Code, node: ast.AST) -> bool:
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)):
        return False
    parent = code.parents[node]
    if isinstance(parent, ast.Call) and _is_use(parent):
        return node is parent.args[0]
    return code.source(node)[:1] in "rR"


def _is_use(call: ast.Call) -> bool:
    match call:
        case ast.Call(ast.Attribute(ast.Name("re" | "regex"), name), [_, *_]):
            return name in _USERS
    return False


def _call_edits(code: Code, call: ast.Call) -> Iterator[Edit]:
    pattern, at = call.args[0], _FLAGS_AT.get(last_name(call.func), len(call.args))
    if isinstance(pattern, ast.Name | ast.Attribute):
        yield splice(Template.PATTERN, 1, code.span(pattern), f"re.escape({code.source(pattern)})")
    flags = [*call.args[at:], *(k.value for k in call.keywords if k.arg == "flags")]
    end = max([*map(code.span, call.args), *map(code.span, call.keywords)])[1]
    for flag, weight in _FLAGS.items():
        if flags:
            yield insert(Template.PATTERN, weight, code.span(flags[0])[1], f" | re.{flag}")
        else:
            yield insert(Template.PATTERN, weight, end, f", flags=re.{flag}")


def _set_edits(token: re.Match[str], slash: str, symptoms: Symptoms) -> Iterator[Edit]:
    """Add to a character class, or drop from it, a character that the failure shows."""
    start, end = token.start() + 1 + token[0].startswith("[^"), token.end() - 1
    members = {found[0].lstrip("\\"): found for found in _MEMBER.finditer(token.string, start, end)}
    for character, weight in symptoms.characters.items():
        if character in members:
            yield splice(Template.PATTERN, weight, members[character].span(), "")
        elif character.isprintable() and character != "\\":
            escape = slash if character in "-]^[" else "\\" if character in "'\"" else ""
            place = end - 1 if token[0].endswith("-]") else end
            yield insert(Template.PATTERN, weight, place, escape + character)
    for has, lacks in (("a-z", "A-Z"), ("A-Z", "a-z"), ("a-z", "0-9"), ("a-f", "A-F")):
        if has in members and lacks not in members:
            yield insert(Template.PATTERN, 0.5, members[has].end(), lacks)
