"""Splits a file of Rust, Go, JavaScript, TypeScript or Java into functions and statements."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfdebug.bot.evidence.grammars import parse
from selfdebug.bot.evidence.outline import MAX_NESTING, Shape, Unit

if TYPE_CHECKING:
    from tree_sitter import Node

_PREFIXES = {"comment", "line_comment", "block_comment", "attribute_item", "decorator"}
_IMPORT = re.compile(r"(?:import|package|use|extern_crate)_\w+")
_FUNCTION = re.compile(r"\w*(?:function|method|constructor)\w*|macro_definition")
_CONTAINER = re.compile(
    r"(?:impl|trait|mod)_item|class|internal_module"
    r"|(?:abstract_class|class|interface|record|enum)_declaration"
)
_WRAPPERS = {"expression_statement", "parenthesized_expression", "unary_expression"}
_LISTS = {"lexical_declaration", "variable_declaration", "field_declaration"}
_GROUP = re.compile(r"(?:const|var|type)_(?:declaration|spec_list)")
_SUITE = re.compile(r"(?:test\.)?(?:describe|suite|context)\b")
_TEST = re.compile(r"(?:it|test|specify)\b")
_TEST_MARK = re.compile(r"#\[(?:cfg\(test\)|(?:\w+::)?(?:rs)?test\b)")
_RECEIVER = re.compile(r"(\w+)(?:\[[^\]]*\])?\)$")
_MOST_PREFIX_LINES = 15


def foreign_outline(path: str, text: str) -> tuple[Unit, ...]:
    """In order of position. A unit starts with the comment and attributes right above it."""
    root = parse(path, text)
    units: list[Unit] = []
    for unit in _members(root, ()) if root else ():
        # A minified file has thousands of units on one line.
        if not units or unit.last_line > units[-1].last_line:
            units.append(unit)
    return tuple(units)


def _members(body: "Node", classes: tuple[Unit, ...]) -> Iterator[Unit]:
    above: list[Node] = []
    taken = _first(body) if classes else 0
    for node in _children(body):
        if above and _first(node) > _last(above[-1]) + 1:
            above = []
        if node.type not in _PREFIXES:
            yield from _units(node, above, classes)
            above, taken = [], _last(node)
        elif _first(node) > taken:
            above.append(node)


def _children(body: "Node") -> Iterator["Node"]:
    for node in body.named_children:
        yield from node.named_children if node.type == "enum_body_declarations" else (node,)


def _units(node: "Node", above: list["Node"], classes: tuple[Unit, ...]) -> Iterator[Unit]:
    near = (_first(n) for n in above if _first(node) - _first(n) <= _MOST_PREFIX_LINES)
    first, last = min(near, default=_first(node)), _last(node)
    is_test = any(outer.is_test for outer in classes) or any(
        _TEST_MARK.match(_text(each)) for each in above
    )
    names, core = _unwrapped(node)
    body = _body(core)
    if core.type == "call_expression" and (callback := _callback(core)):
        callee = _text(core.child_by_field_name("function"))
        is_suite, is_case = _SUITE.match(callee), _TEST.match(callee)
        if is_suite or is_case:
            names, is_test = (_title(core),), True
        if is_suite or not (is_case or is_test):  # Or a function that wraps a whole module.
            body = callback.child_by_field_name("body")
        core = callback
    if body and _last(body) > _first(body) + 1 and len(classes) < MAX_NESTING:
        header = Unit(Shape.CLASS, first, _first(body), names or ("",), classes, is_test)
        yield header
        yield from _members(body, (*classes, header))
    elif _IMPORT.fullmatch(node.type) or _text(core).startswith(("require(", "mod ", "pub mod ")):
        yield Unit(Shape.IMPORT, first, last, (), classes, is_test)
    else:
        shape = Shape.FUNCTION if _FUNCTION.fullmatch(core.type) and names else Shape.STATEMENT
        receiver = _RECEIVER.search(_text(core.child_by_field_name("receiver")))
        if receiver:
            classes = (Unit(Shape.CLASS, first, first, (receiver[1],)),)
        yield Unit(shape, first, last, names, classes, is_test)


def _unwrapped(node: "Node") -> tuple[tuple[str, ...], "Node"]:
    """The names that a statement binds, and the definition or value under its wrappers."""
    names: tuple[str, ...] = ()
    for _ in range(MAX_NESTING):
        names = _names(node) or names
        inner = None
        if node.type in _WRAPPERS or node.type in _LISTS:
            inner = node.named_children[-1] if node.named_child_count else None
        elif node.type != "binary_expression":
            inner = _field(node, "declaration", "value", "right")
        if inner is None or (names and node.type in _LISTS and len(names) > 1):
            break
        node = inner
    return names, node


def _names(node: "Node") -> tuple[str, ...]:
    if node.type in _LISTS or _GROUP.fullmatch(node.type):
        parts = (part for part in node.named_children if part.type != node.type)
        return tuple(name for part in parts for name in _names(part))
    if node.type == "impl_item":
        found = [node.child_by_field_name("type")]
    elif node.type == "assignment_expression":
        found = [node.child_by_field_name("left")]
    else:
        found = [*node.children_by_field_name("name")] or [
            _field(node, "key", "property") if node.type in ("pair", "field_definition") else None
        ]
    names = (re.findall(r"[\w$]+", _text(each).partition("<")[0]) for each in found)
    return tuple(parts[-1] for parts in names if parts)


def _body(node: "Node") -> "Node | None":
    """What holds the members of a class, a module or an object of functions."""
    if node.type == "object":
        kinds = (_unwrapped(member)[1].type for member in node.named_children)
        return node if any(map(_FUNCTION.fullmatch, kinds)) else None
    body = node.child_by_field_name("body") if _CONTAINER.fullmatch(node.type) else None
    is_plain_data = node.type.startswith(("enum", "interface", "record")) and not any(
        member.type == "method_declaration" for member in (_children(body) if body else ())
    )
    return None if is_plain_data else body


def _callback(call: "Node") -> "Node | None":
    """The function that a call is given, or that is called on the spot."""
    arguments = call.child_by_field_name("arguments")
    parts = [*(arguments.named_children[::-1] if arguments else ()), *call.named_children[:1]]
    found = (_unwrapped(part)[1] for part in parts)
    return next((n for n in found if n.type in ("arrow_function", "function_expression")), None)


def _title(call: "Node") -> str:
    arguments = call.child_by_field_name("arguments")
    return _text(arguments.named_child(0) if arguments else None).partition("\n")[0].strip("'\"`")


def _field(node: "Node", *names: str) -> "Node | None":
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _text(node: "Node | None") -> str:
    """Its start, which is all that a name needs."""
    return (node.text or b"")[:200].decode(errors="ignore") if node else ""


def _first(node: "Node") -> int:
    return node.start_point[0] + 1


def _last(node: "Node") -> int:
    """A line comment takes its line break with it."""
    row, column = node.end_point
    return max(_first(node), row + bool(column))
