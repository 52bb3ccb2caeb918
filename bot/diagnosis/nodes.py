"""Reads tree-sitter trees of any language, by the names that the grammars have in common."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tree_sitter import Node

from selfdebug.sandbox.languages.registry import grammar_for_path
from selfdebug.sandbox.languages.syntax import node_text, nodes_in, parse

FUNCTIONS = frozenset(
    {"function_definition", "function_declaration", "function_item", "function_expression"}
    | {"method_declaration", "method_definition", "constructor_declaration"}
    | {"arrow_function", "func_literal", "closure_expression", "lambda_expression"}
)
BLOCKS = frozenset({"block", "statement_block", "statement_list", "constructor_body"})
IFS = frozenset({"if_statement", "if_expression", "elif_clause"})
TERNARIES = frozenset({"conditional_expression", "ternary_expression"})
ARMS = frozenset(
    {"case_clause", "match_arm", "switch_case", "expression_case", "switch_rule"}
    | {"switch_block_statement_group"}
)
HANDLERS = frozenset({"except_clause", "except_group_clause", "catch_clause"})
CALLS = frozenset({"call", "call_expression", "method_invocation", "macro_invocation"})
ASSIGNMENTS = frozenset(
    {"assignment", "augmented_assignment", "assignment_expression", "assignment_statement"}
    | {"variable_declarator", "short_var_declaration", "let_declaration"}
    | {"const_item", "static_item", "const_spec", "var_spec"}
)
_WRAPPERS = frozenset(
    {"parenthesized_expression", "expression_statement", "expression_list", "literal_element"}
    | {"await", "await_expression", "try_expression"}
)
_NUMBER = re.compile(r"(-?\d[\d_]{0,30}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,2})?)(?:[LlfFn]|[iuf]\d+)?")
_WORD = re.compile(r"[^\W\d]\w*")


@lru_cache(maxsize=4)
def root_of(path: str, text: str) -> Node | None:
    """None for a file in no language of ours."""
    grammar = grammar_for_path(path)
    return parse(grammar, text) if grammar else None


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.type.endswith("comment")]


def bare(node: Node) -> Node:
    """Without brackets and the like around it."""
    while node.type in _WRAPPERS and len(inner := parts(node)) == 1:
        node = inner[0]
    return node


def squeezed(node: Node | None) -> str:
    """Its text, whatever the layout and the quotes."""
    return "".join(node_text(node).split()).replace("'", '"').rstrip(";")


def words_in(node: Node | None) -> set[str]:
    return set(_WORD.findall(node_text(node)))


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def own_nodes(root: Node) -> Iterator[Node]:
    """The named nodes in it, without the functions that it holds."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += (child for child in reversed(node.named_children) if child.type not in FUNCTIONS)


def statements(node: Node) -> list[Node]:
    """Those of a block, or the node itself."""
    if node.type not in BLOCKS:
        return [bare(node)]
    return [statement for child in parts(node) for statement in statements(child)]


def condition_of(branch: Node) -> Node | None:
    if branch.type in ("conditional_expression", "if_clause"):  # Python names no fields here.
        return parts(branch)[branch.type != "if_clause"]
    return branch.child_by_field_name("condition")


def callee(call: Node) -> str:
    """The last name before the arguments."""
    fields = map(call.child_by_field_name, ("function", "name", "macro"))
    names = _WORD.findall(node_text(next(filter(None, fields), None))[-200:])
    return names[-1] if names else ""


def sides_of(assignment: Node) -> tuple[str, Node | None]:
    """The target's text, and the value."""
    field = assignment.child_by_field_name
    value = field("right") or field("value")
    return node_text(field("left") or field("name") or field("pattern")), value and bare(value)


def number_in(text: str) -> float | None:
    found = _NUMBER.fullmatch(text)
    return float(found[1].replace("_", "")) if found else None


def without_comments(path: str, text: str) -> str:
    """Docstrings go too. Every line stays where it was."""
    root = root_of(path, text)
    data = bytearray(text.encode(errors="replace"))
    for node in nodes_in(root) if root else ():
        is_docstring = node.type == "expression_statement" and bare(node).type == "string"
        if is_docstring or node.type.endswith("comment"):
            span = slice(node.start_byte, node.end_byte)
            data[span] = re.sub(rb"[^\n]", b" ", data[span])
    return data.decode(errors="replace")
