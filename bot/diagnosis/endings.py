"""Follows two versions of a function down every path, to see where only one of them refuses.

Each condition is an unknown that is tried both ways, and is the same in both versions if its text
is. A loop's body runs once or not at all.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from tree_sitter import Node

from selfdebug.bot.diagnosis.nodes import (
    ARMS,
    ASSIGNMENTS,
    CALLS,
    FUNCTIONS,
    HANDLERS,
    IFS,
    TERNARIES,
    bare,
    callee,
    condition_of,
    number_in,
    own_nodes,
    parts,
    sides_of,
    squeezed,
    statements,
)
from selfdebug.sandbox.languages.syntax import node_text

_MOST_PATHS = 500
_RETURNS = ("return_statement", "return_expression")
_JUMPS = ("break_statement", "continue_statement", "break_expression", "continue_expression")
_RAISES = re.compile(
    r"(?:raise|throw)\b(?! NotImplemented| new UnsupportedOperation)|(?:panic|bail)!?\("
    r"|(?:return )?(?:Err|(?:Promise\.)?reject)\(|(?:[\w:]+[.:])?(?:_?[eE]xit|abort)\((?!0?\))"
    r"|return (?:.*, )?(?:err$|errors\.New\(|fmt\.Errorf\(|(?:\w+\.)?Err[A-Z]\w*$)"
)
_DENIES = re.compile(r"return \(?[Ff]alse\b|return(?: | .*?(?:[(,] ?|\w=))4[0-2]\d(?:[,);]|$)")
CHECK_NAME = re.compile(
    r"(?i)_*(?:check|validate|verify|ensure|require(?!$)|(?:debug_)?assert|authori[sz]e"
    r"|authenticate|raise_for)\w*|\w*(?:_required|permissions?)"
)
_ORDERS = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "==": "=", "===": "=", "!=": "<>"}
_ORDERS |= {"!==": "<>"}
_AND, _OR, _NOT = ("and", "&&"), ("or", "||"), ("not", "!")
_TESTS = (*_ORDERS, "in", "not in", "is", "is not", "instanceof")


class End(IntEnum):
    """From the firmest refusal to none."""

    RAISES = 0
    DENIES = 1
    """With `return False`, or an HTTP client error."""
    FALSE = 2
    """It returns a condition that does not hold."""
    PASSES = 3


Ending = tuple[End, Node | None]
"""With the statement, unless the function runs to its end."""


class TooManyPaths(Exception):
    pass


class _Undecided(Exception):
    def __init__(self, unknown: str, choices: Sequence[str]) -> None:
        self.unknown, self.choices = unknown, choices


class Version:
    def __init__(self, root: Node) -> None:
        self.functions: dict[str, Node] = {"": root}
        """By dotted name. The file's own statements count as one."""
        pending = [("", root)]
        while pending:
            owner, node = pending.pop()
            holder = node.parent if node.type in FUNCTIONS and node.parent else node
            if name := node.child_by_field_name("name") or holder.child_by_field_name("name"):
                owner = f"{owner}.{node_text(name)}"
            if node.type in FUNCTIONS:
                while owner in self.functions:
                    owner += "'"
                self.functions[owner] = node
            pending += ((owner, child) for child in reversed(node.named_children))

    @cached_property
    def numbers(self) -> dict[str, float]:
        """The file's numeric constants."""
        pairs = (sides_of(n) for n in own_nodes(self.functions[""]) if n.type in ASSIGNMENTS)
        found = {name: number_in(squeezed(value)) for name, value in pairs}
        return {name: number for name, number in found.items() if number is not None}

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {name.rpartition(".")[2]: node for name, node in self.functions.items() if name}


def refusal_in(statement: Node) -> End | None:
    if statement.type not in (*_RETURNS, *CALLS, "raise_statement", "throw_statement"):
        return None
    text = " ".join(node_text(statement)[:300].split())
    return End.RAISES if _RAISES.match(text) else End.DENIES if _DENIES.match(text) else None


def is_check(node: Node) -> bool:
    """An assertion, or a call that is made only to let it fail."""
    if node.type not in CALLS or not CHECK_NAME.fullmatch(callee(node)):
        return node.type == "assert_statement"
    while node.parent and bare(node.parent) == bare(node):
        node = node.parent
    return node.type == "expression_statement"


def operator_of(node: Node) -> str:
    if not node.type.endswith(("_operator", "binary_expression", "unary_expression")):
        return ""
    return next((child.type for child in node.children if not child.is_named), "")


def is_boolean(node: Node) -> bool:
    node = bare(node)
    if node.type in CALLS:
        return callee(node) in ("bool", "all", "any", "isinstance")
    is_constant = node_text(node) in ("True", "False", "true", "false")
    return is_constant or operator_of(node) in (*_AND, *_OR, *_NOT, *_TESTS)


def differences(old: Version, new: Version, name: str) -> Iterator[tuple[Ending, Ending]]:
    """How the two versions end, on each path where they end differently."""
    limits: dict[str, set[float]] = {}
    for version in (old, new):
        for node in own_nodes(version.functions[name]):
            if operator_of(node) in _ORDERS:
                for left, right in zip(parts(node), parts(node)[1:], strict=False):
                    if (limit := _number(right, version)) is not None:
                        limits.setdefault(squeezed(left), set()).add(limit)
    pending: list[dict[str, str]] = [{}]
    for _ in range(_MOST_PATHS):
        if not pending:
            return
        facts = pending.pop()
        try:
            before, after = (_Path(v, facts, limits).through(v.functions[name]) for v in (old, new))
            if before[0] != after[0]:
                yield before, after
        except _Undecided as fork:
            pending += [facts | {fork.unknown: choice} for choice in fork.choices]
    raise TooManyPaths


def _number(node: Node, version: Version) -> float | None:
    return version.numbers.get(text := squeezed(node), number_in(text))


@dataclass
class _Path:
    version: Version
    facts: Mapping[str, str]
    limits: Mapping[str, set[float]]
    """The numbers that either version compares each expression with."""
    caller: str = ""
    flags: dict[str, bool] = field(default_factory=dict)

    def through(self, function: Node) -> Ending:
        body = function.child_by_field_name("body")
        return self._run([body] if body else parts(function)) or (End.PASSES, None)

    def _run(self, nodes: Sequence[Node]) -> Ending | None:
        return next(filter(None, (self._step(s) for n in nodes for s in statements(n))), None)

    def _step(self, node: Node) -> Ending | None:
        if (refusal := refusal_in(node)) is not None:
            return refusal, node
        if node.type in _RETURNS or is_boolean(node):  # In Rust, a block's value is returned.
            value = next(map(bare, parts(node)), None) if node.type in _RETURNS else node
            decides = value and (is_boolean(value) or node_text(value) in self.flags)
            return End.FALSE if value and decides and not self._holds(value) else End.PASSES, node
        if node.type in _JUMPS:
            return End.PASSES, node
        if node.type == "assert_statement":
            return None if self._holds(parts(node)[0]) else (End.RAISES, node)
        if node.type in CALLS:
            refuses = is_check(node) or self._raises(node)
            return (End.RAISES, node) if refuses and self._fact(callee(node)) else None
        if node.type in ASSIGNMENTS:
            name, value = sides_of(node)
            if value and is_boolean(value):
                self.flags[name] = self._holds(value)
            else:
                self.flags.pop(name, None)
            return None
        if node.type in FUNCTIONS or not _can_end(node):
            return None
        return self._compound(node)

    def _compound(self, node: Node) -> Ending | None:
        if node.type in IFS:
            for branch in (node, *node.children_by_field_name("alternative")):
                if branch.type not in IFS or (branch != node and branch.type != "elif_clause"):
                    return self._run([branch])
                if (test := condition_of(branch)) and self._holds(test):
                    return self._run(branch.children_by_field_name("consequence"))
            return None
        if node.type.startswith(("for_", "while_", "loop_", "enhanced_for", "do_")):
            ending = self._run(node.children_by_field_name("body")) if self._fact("loops") else None
            return None if ending and ending[1] and ending[1].type in _JUMPS else ending
        inner = parts(node)
        for handler in (each for each in inner if each.type in HANDLERS):
            if self._fact(f"handler {inner.index(handler)}"):
                return self._run(parts(handler)[-1:])
        if node.type in ARMS:
            ending = self._run(inner[1:]) if self._fact(squeezed(inner[0])) else None
            return None if ending and ending[1] and "break" in ending[1].type else ending
        return self._run([e for e in inner if e.type not in HANDLERS and not is_boolean(e)])

    def _raises(self, call: Node) -> bool:
        function = self.version.by_name.get(callee(call))
        return function is not None and End.RAISES in map(refusal_in, own_nodes(function))

    def _holds(self, node: Node) -> bool:
        node = bare(node)
        text, operator, operands = squeezed(node), operator_of(node), parts(node)
        if text in ("True", "False", "true", "false", "0", "1", "None"):
            return text in ("True", "true", "1")
        if text in self.flags:
            return self.flags[text]
        if operator in (*_AND, *_OR):
            return (all if operator in _AND else any)(map(self._holds, operands))
        if operator in _NOT:
            return not self._holds(operands[0])
        if operator in _TESTS:
            operators = (child.type for child in node.children if not child.is_named)
            return all(map(self._compares, operands, operators, operands[1:]))
        if node.type in CALLS and (joint := callee(node)) in ("all", "any"):
            # Two items tell `all` from `any`.
            items = [self._fact(f"{n} {text.partition('(')[2]}") for n in (1, 2)]
            return (all if joint == "all" else any)(items)
        function = self.version.by_name.get(callee(node)) if node.type in CALLS else None
        if function and not self.caller and is_predicate(function):
            return _Path(self.version, self.facts, {}, text).through(function)[0] is End.PASSES
        return self._fact(text)

    def _compares(self, left: Node, operator: str, right: Node) -> bool:
        subject, limit = squeezed(left), _number(right, self.version)
        pair = f"{subject} {squeezed(right)}"
        if operator not in _ORDERS:
            return self._fact(f"{operator.replace('not', '').strip()} {pair}") != (
                "not" in operator
            )
        limits = sorted(self.limits.get(subject, ()))
        if limit is None or limit not in limits:
            return self._choice(f"order {pair}", "<=>") in _ORDERS[operator]
        # Odd places are the limits, and even ones the gaps around them.
        place = int(self._choice(f"place {subject}", [*map(str, range(2 * len(limits) + 1))]))
        own = 2 * limits.index(limit) + 1
        return ("<" if place < own else ">" if place > own else "=") in _ORDERS[operator]

    def _fact(self, unknown: str) -> bool:
        return self._choice(unknown, "yn") == "y"

    def _choice(self, unknown: str, choices: Sequence[str]) -> str:
        if (unknown := self.caller + unknown) not in self.facts:
            raise _Undecided(unknown, choices)
        return self.facts[unknown]


def _can_end(node: Node) -> bool:
    kinds = (*_RETURNS, *_JUMPS)
    return node.type not in TERNARIES and any(
        each.type in kinds or refusal_in(each) is not None or is_check(each)
        for each in own_nodes(node)
    )


def is_predicate(function: Node) -> bool:
    returns = (node for node in own_nodes(function) if node.type in _RETURNS)
    return any(is_boolean(value) for node in returns for value in parts(node)[:1])
