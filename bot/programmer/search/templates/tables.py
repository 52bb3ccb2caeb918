"""Templates for an entry too many or too few, and for a slip in a string."""

import ast
import re
from collections.abc import Iterator, Sequence

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit, Template, insert, splice
from selfdebug.bot.programmer.search.scopes import last_name
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates.patterns import is_pattern

_RELATED_TYPES = {
    "list": ("tuple", "set"),
    "tuple": ("list",),
    "set": ("frozenset",),
    "int": ("float",),
    "float": ("int",),
    "str": ("bytes",),
    "bytes": ("bytearray", "str"),
}
_JOINT = re.compile(r"""(?<=["'])\s+(?=["'])""")
_MOST_DROPPED = 12
_MOST_ADDED = 6
_LONGEST_SLIP = 3
_CONTEXT = 3


def entries(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    match node:
        case ast.Assign(targets=[_, _, *_] as targets, value=value):
            yield from _dropped(code, [*targets, value], targets, symptoms)
        case ast.Call(ast.Name("isinstance"), [_, kinds]):
            yield from _more_types(code, kinds, symptoms)
        case ast.Tuple(items) | ast.List(items) | ast.Set(items) if items and _is_table(code, node):
            yield from _dropped(code, items, items if len(items) > 1 else (), symptoms)
            known = [text for item in items if (text := _text(item)) is not None]
            for text, weight in _like(known, symptoms) if len(known) == len(items) else ():
                gap = (
                    code.text[code.span(items[-2])[1] : code.span(items[-1])[0]]
                    if known[1:]
                    else ""
                )
                comma = gap if gap.strip() == "," else ", "
                entry = comma + _literal(text, code.source(items[-1]))
                yield insert(Template.TABLE, weight, code.span(items[-1])[1], entry)
            for item in items:
                # Two strings with no comma between them are one.
                for joint in _JOINT.finditer(code.text, *code.span(item)) if _text(item) else ():
                    yield insert(Template.TABLE, 1.5, joint.start(), ",")


def strings(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    if isinstance(node, ast.JoinedStr) or (_text(node) and not is_pattern(code, node)):
        yield from _slips(code, node, symptoms)
    if not (text := _text(node)) or any(map(str.isalnum, text)):
        return
    match code.parents[node]:
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[subject]):
            is_set = subject is node
        case ast.Call(func=function):
            is_set = last_name(function).endswith("strip")
        case parent:
            is_set = isinstance(parent, ast.Assign) and len(text) > 2
    for character, weight in symptoms.characters.items() if is_set else ():
        new = text.replace(character, "") if character in text else text + character
        yield splice(Template.TABLE, weight, code.span(node), _literal(new, code.source(node)))


def _slips(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    """Mend a few characters of a string that shows, with them, in the wrong result."""
    start, source = code.span(node)[0], code.source(node)
    for found in symptoms.differences:
        if max(len(found.one), len(found.other)) > _LONGEST_SLIP:
            continue
        for wrong, right in ((found.one, found.other), (found.other, found.one)):
            for left, rest in ((_CONTEXT, _CONTEXT), (_CONTEXT, 0), (0, _CONTEXT), (1, 0), (0, 1)):
                before = found.before[-left:] if left else ""
                sought = _escaped(before + wrong + found.after[:rest])
                # Digits are data, so taking them from the test would be hard-coding.
                if sought and source.count(sought) == 1 and not any(map(str.isdigit, right)):
                    at = start + source.index(sought) + len(_escaped(before))
                    span = at, at + len(_escaped(wrong))
                    weight = min(1, 0.2 + 0.15 * len(sought))
                    yield splice(Template.CONSTANT, weight, span, _escaped(right), narrow=True)
                    break


def _is_table(code: Code, node: ast.expr) -> bool:
    match code.parents[node]:
        case ast.Compare() | ast.For() | ast.comprehension():
            return isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        case ast.Call(func=function):
            return last_name(function) in (
                "frozenset",
                "set",
                "startswith",
                "endswith",
                "isinstance",
            )
        case ast.Assign(targets=[ast.Name() | ast.Attribute()]) | ast.AnnAssign():
            return True
    return False


def _dropped(
    code: Code, row: Sequence[ast.expr], items: Sequence[ast.expr], symptoms: Symptoms
) -> Iterator[Edit]:
    """From a long row, only the entries that the failure mentions."""
    for index, item in enumerate(items):
        mentioned = (_text(item) or last_name(item)) in symptoms.texts
        if mentioned or len(items) <= _MOST_DROPPED:
            start, end = code.span(item)
            is_last = index + 1 == len(row)
            span = (
                (code.span(row[-2])[1], end) if is_last else (start, code.span(row[index + 1])[0])
            )
            yield splice(Template.TABLE, 0.9 if mentioned else 0.45, span, "")


def _like(known: Sequence[str], symptoms: Symptoms) -> list[tuple[str, float]]:
    """Strings from the failure that have the shape of those in a table."""
    if all(len(text) == 1 and not text.isalnum() for text in known):
        found = symptoms.characters
    else:
        shapes, longest = set(map(_shape, known)), 2 * max(map(len, known))
        whole = dict.fromkeys(symptoms.texts, 0.6)
        parts = dict.fromkeys((word for text in symptoms.texts for word in text.split()), 0.3)
        found = {
            t: w for t, w in (parts | whole).items() if _shape(t) in shapes and len(t) <= longest
        }
    new = sorted(found.keys() - set(known), key=lambda text: (-found[text], text))
    return [(text, found[text]) for text in new[:_MOST_ADDED]]


def _more_types(code: Code, kinds: ast.expr, symptoms: Symptoms) -> Iterator[Edit]:
    listed = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
    names = [last_name(kind) for kind in listed]
    related = (other for name in names for other in _RELATED_TYPES.get(name, ()))
    weights = dict.fromkeys(related, 0.7)
    weights |= {kind: weights.get(kind, 0) + 0.4 for kind in symptoms.types}
    for kind in (kind for kind in weights if listed and kind not in names):
        if isinstance(kinds, ast.Tuple):
            yield insert(Template.TABLE, weights[kind], code.span(listed[-1])[1], f", {kind}")
        else:
            both = f"({code.source(kinds)}, {kind})"
            yield splice(Template.TABLE, weights[kind], code.span(kinds), both)


def _shape(text: str) -> tuple[bool, ...]:
    return text.isalpha(), text.isupper(), text.islower(), " " in text, text[:1].isalnum()


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _escaped(text: str) -> str:
    return repr(text)[1:-1]


def _literal(text: str, like: str) -> str:
    plain = "'" not in text and '"' not in text
    return f'"{_escaped(text)}"' if plain and like.endswith('"') else repr(text)
