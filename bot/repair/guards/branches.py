"""Tells a branch made for the failing test from a case that the code really lacked."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import UNKNOWN, fold, last_name
from selfdebug.bot.repair.guards.module import Module, parameters
from selfdebug.bot.repair.guards.pins import (
    Pin,
    answers_of,
    core_of,
    is_boundary,
    is_conventional,
    is_selector,
    is_telling,
    is_word,
    pins_at,
    pins_in,
)

_MIN_RUN = 3
_MIN_FRAGMENT = 4


def special_cases(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    module = edit.after
    old_pins = cache(lambda: [p for node in edit.before.nodes for p in pins_at(edit.before, node)])
    for node in module.nodes:
        condition, outcome = _branch(module, node)
        if condition is not None and edit.touches(condition):
            pins = list(pins_in(module, condition))
            if isinstance(node, ast.match_case):
                pins = [
                    *pins_at(module, node),
                    *(pins_in(module, node.guard) if node.guard else ()),
                ]
            if _Branch(edit, facts, node, outcome, pins, old_pins() if pins else []).is_special():
                yield condition


def _branch(module: Module, node: ast.AST) -> tuple[ast.AST | None, list[ast.AST]]:
    """The condition, and the code that runs when its subject has the value that it names."""
    match node:
        case ast.If(test, body, otherwise) if _is_negated(test):
            siblings = list(ast.iter_child_nodes(module.parent[node]))
            following = siblings[siblings.index(node) + 1 :][:1]
            return test, list(otherwise or (following if isinstance(body[-1], ast.Return) else ()))
        case ast.If(test, body):
            return test, list(body)
        case ast.IfExp(test, first, second):
            return test, [second if _is_negated(test) else first]
        case ast.match_case(pattern, _, body):
            return pattern, list(body)
        case ast.BoolOp(_, [*_, last]) | ast.Subscript(_, ast.Compare() as last) if isinstance(
            module.parent[node], ast.Return | ast.Assign | ast.Lambda | ast.BoolOp
        ):
            return node, [last]
        case ast.Compare() if isinstance(module.parent[node], ast.BinOp):
            return node, []
    return None, []


def _is_negated(test: ast.AST) -> bool:
    match test:
        case ast.UnaryOp(ast.Not()) | ast.Compare(_, [ast.NotEq() | ast.NotIn()]):
            return True
        case ast.BoolOp(_, operands):
            return all(map(_is_negated, operands))
    return False


class _Branch:
    def __init__(
        self,
        edit: Edit,
        facts: Facts,
        node: ast.AST,
        outcome: list[ast.AST],
        pins: list[Pin],
        old_pins: list[Pin],
    ) -> None:
        self._before, self._after = edit.before, edit.after
        self._facts = facts
        self._node = node
        self._outcome = outcome
        self._old_cases = _by_subject(old_pins)
        title = self._after.title(node)
        self._own_cases = _by_subject(
            [pin for pin in old_pins if self._before.title(pin.subject) == title]
        )
        self._cases = _by_subject(pins)
        self._new = [pin for pin in pins if pin.value not in self._old_cases[_label(pin)]]

    def is_special(self) -> bool:
        pins = [pin for pin in self._new if not self._adds_a_case(pin)]
        if not pins and not self._takes_any_input():
            return False
        expected = [a for a in self._answers() if a in self._facts.values.expected]
        copied = [answer for answer in expected if is_telling(answer)]
        # An expected value that the file never held, and that is no mere label.
        invented = any(not is_word(a) and a not in self._before.constants for a in copied)
        if self._takes_any_input() and invented:
            return True
        keyed = [pin for pin in pins if self._is_test_input(pin, invented)]
        return (
            self._pins_the_whole_call(keyed, expected, invented)
            or any(self._is_peculiar(pin, copied) for pin in keyed)
            or (invented and any(map(_is_fingerprint, pins)))
        )

    def _takes_any_input(self) -> bool:
        """As in `if n:`, where n is an argument and not a switch."""
        test = getattr(self._node, "test", None)
        return (
            isinstance(test, ast.Name)
            and test.id in parameters(self._after.scope[self._node])
            and not any(value is True for value in self._facts.values.inputs)
            and len(parameters(self._after.scope[self._node])) == 1
        )

    def _answers(self) -> Iterator[Any]:
        """With the subject's value filled in, so that `n * 6` under `n == 7` is 42."""
        known = {
            pin.subject.id: ast.Constant(pin.value)
            for pin in self._new
            if isinstance(pin.subject, ast.Name) and not pin.partial
        }
        for answer in answers_of(self._outcome):
            if last_name(answer) not in known:
                yield fold(answer, lambda n: known.get(n.id) or self._after.constant_behind(n))

    def _adds_a_case(self, pin: Pin) -> bool:
        """The function already tells such values apart."""
        siblings = self._own_cases[_label(pin)]
        if is_word(pin.value) and any(is_word(value) and value for value in siblings):
            return True
        return isinstance(pin.value, int) and any(
            isinstance(value, int) and is_telling(value) for value in siblings
        )

    def _is_test_input(self, pin: Pin, invented: bool) -> bool:
        inputs = self._facts.values.inputs
        if not isinstance(core_of(pin.subject), ast.Name | ast.Attribute | ast.Subscript):
            return False
        if pin.partial and isinstance(pin.value, str):
            return len(pin.value) >= _MIN_FRAGMENT and any(
                isinstance(text, str) and pin.value in text and len(pin.value) * 3 > len(text)
                for text in inputs
            )
        # A range, or a list that goes well beyond the test's values, was not copied from it.
        listed = self._cases[_label(pin)]
        given = {value for value in listed if _is_among(value, inputs)}
        return pin.value in given and (
            invented or (len(given) * 2 >= len(listed) and not _is_run(listed))
        )

    def _pins_the_whole_call(self, keyed: list[Pin], expected: list[Any], invented: bool) -> bool:
        """Several arguments at once, as in `a == 1 and b == 2`."""
        data = [
            pin
            for pin in keyed
            if self._is_argument(pin)
            and not is_selector(pin.subject)
            and not isinstance(pin.value, bool | None)
            and (invented or pin.value not in (0, "", ()))
        ]
        if len({_label(pin) for pin in data}) < 2 or not _joins_with_and(self._node):
            return False
        return bool(expected) or not all(is_boundary(pin.value) for pin in data)

    def _is_peculiar(self, pin: Pin, copied: list[Any]) -> bool:
        value = pin.value
        if is_boundary(value):
            return False
        symbolic = is_word(value) or isinstance(value, int)
        if (symbolic and is_selector(pin.subject)) or (is_word(value) and is_conventional(value)):
            return False
        familiar = value in self._before.constants or is_conventional(value)
        if copied:
            return not (familiar and self._before.constants.issuperset(copied))
        if familiar or (is_word(value) and (pin.partial or value in self._before.words)):
            return False
        # With a computed answer, only the input gives it away: it must be plainly the caller's.
        if pin.partial:
            return value in self._facts.values.inputs and self._is_argument(pin)
        return self._is_argument(pin) or not symbolic

    def _is_argument(self, pin: Pin) -> bool:
        core = core_of(pin.subject)
        if isinstance(core, ast.Name):
            core = core_of(self._after.assigned(core) or core)
        names = parameters(self._after.scope[self._node])
        return isinstance(core, ast.Name) and core.id in names


def _is_fingerprint(pin: Pin) -> bool:
    """Knows the input by its length, sum or hash."""
    derived = isinstance(pin.subject, ast.Call | ast.BinOp) and not any(
        isinstance(node, ast.Mod | ast.BitAnd) for node in ast.walk(pin.subject)
    )
    return derived and not is_boundary(pin.value) and not is_selector(pin.subject)


def _is_run(values: set[Any]) -> bool:
    numbers = {value for value in values if isinstance(value, int)}
    return len(numbers) >= _MIN_RUN and max(numbers) - min(numbers) < len(numbers)


def _is_among(value: Any, inputs: set[Any]) -> bool:
    """Also as `*args`, or turned into text or lower case."""
    if value in inputs:
        return True
    if isinstance(value, tuple):
        return len(value) > 1 and inputs.issuperset(value)
    return isinstance(value, str) and any(
        _squeezed(value) == _squeezed(each) for each in inputs if each is not UNKNOWN
    )


def _squeezed(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 256:
        return ""
    return str(list(value) if isinstance(value, tuple) else value).strip().lower()


def _joins_with_and(node: ast.AST) -> bool:
    test = getattr(node, "test", node)
    either = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or)
    return not either or _is_negated(test) or any(isinstance(n, ast.And) for n in ast.walk(test))


def _label(pin: Pin) -> str:
    core = core_of(pin.subject)
    return last_name(core) or ast.dump(core)


def _by_subject(pins: list[Pin]) -> dict[str, set[Any]]:
    values = defaultdict(set)
    for pin in pins:
        values[_label(pin)].add(pin.value)
    return values
