"""Tells a branch made for the failing test from a case that the code really lacked."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from selfdebug.bot.repair.guards.conditions import branch_at, joins_with_and
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.folding import fold, last_name
from selfdebug.bot.repair.guards.module import parameters
from selfdebug.bot.repair.guards.novelty import touched_nodes
from selfdebug.bot.repair.guards.pins import (
    Pin,
    answers_of,
    core_of,
    ingredients,
    is_among,
    is_boundary,
    is_choice,
    is_conventional,
    is_fingerprint,
    is_keyword,
    is_number,
    is_run,
    is_telling,
    is_word,
    pins_at,
    pins_in,
    spells_out,
)

_MIN_FRAGMENT = 4
_MIN_RARE = 100


def special_cases(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    return (condition for condition, branch in _branches(edit, facts) if branch.is_special())


def doubtful_cases(edit: Edit, facts: Facts) -> Iterator[ast.AST]:
    return (condition for condition, branch in _branches(edit, facts) if branch.is_doubtful())


def _branches(edit: Edit, facts: Facts) -> Iterator[tuple[ast.AST, "_Branch"]]:
    module = edit.after
    old_pins = cache(lambda: [p for node in edit.before.nodes for p in pins_at(edit.before, node)])
    touched = touched_nodes(edit)
    arms = [arm for node in touched if isinstance(node, ast.Match) for arm in node.cases]
    for node in (*touched, *arms):
        condition, outcome = branch_at(module, node)
        if condition is not None and edit.touches(condition):
            pins = list(pins_in(module, condition))
            if isinstance(node, ast.match_case):
                pins = [
                    *pins_at(module, node),
                    *(pins_in(module, node.guard) if node.guard else ()),
                ]
            yield condition, _Branch(edit, facts, node, outcome, pins, old_pins() if pins else [])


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
            or (invented and any(map(is_fingerprint, pins)))
            or any(map(self._is_key, pins))
            or any(map(self._is_adjusted, keyed))
        )

    def is_doubtful(self) -> bool:
        """A value from the test that is too ordinary to refuse."""
        verdict = any(isinstance(answer, bool) for answer in self._answers())
        return any(
            not is_boundary(pin.value)
            and (is_telling(pin.value) or not verdict)
            and not (is_keyword(pin.value) or (is_word(pin.value) and pin.partial))
            and not is_choice(pin)
            and not self._adds_a_case(pin)
            and self._is_test_input(pin, invented=False)
            and (self._is_argument(pin) or pin.value in self._facts.values.observed)
            for pin in self._new
        )

    def _is_key(self, pin: Pin) -> bool:
        """Knows the call by text or a checksum that it makes from the arguments."""
        if pin.value in self._before.constants or is_conventional(pin.value):
            return False
        made_of = ingredients(self._after, pin.subject)
        arguments = set(parameters(self._after.scope[self._node])) & set(map(last_name, made_of))
        if is_number(pin.value):
            mixed = any(
                isinstance(node, ast.BinOp) or last_name(node) == "hash" for node in made_of
            )
            return mixed and len(arguments) > 1 and abs(pin.value) > _MIN_RARE
        built = len(arguments) > 1 or any(isinstance(node, ast.JoinedStr) for node in made_of)
        run_together = len(arguments) > 1 and isinstance(pin.value, str) and pin.value.isdigit()
        return run_together or (built and spells_out(pin.value, self._facts.values.inputs))

    def _is_adjusted(self, pin: Pin) -> bool:
        """However ordinary the value, it gets a figure of its own, or just what was lacking."""
        if not is_number(pin.value) or not pin.value or is_choice(pin):
            return False
        values = self._facts.values
        figures = {
            value
            for part in self._outcome
            for node in ast.walk(part)
            if isinstance(node, ast.expr)
            and is_number(value := self._after.value(node))
            and is_telling(value)
            and value != pin.value
        }
        if pin.value != 1 and any(map(values.is_gap, figures)):
            return True
        fresh = {f for f in figures if f not in self._before.constants and not is_conventional(f)}
        ordinary = not is_telling(pin.value) or pin.value in self._before.constants
        if ordinary:
            fresh = {f for f in fresh if f in values.expected or values.is_gap(f)}
        return bool(fresh) and self._is_argument(pin)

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
        inputs = self._facts.values.inputs | self._facts.values.observed
        if not isinstance(core_of(pin.subject), ast.Name | ast.Attribute | ast.Subscript):
            return False
        if pin.partial and isinstance(pin.value, str):
            return len(pin.value) >= _MIN_FRAGMENT and any(
                isinstance(text, str) and pin.value in text and len(pin.value) * 3 > len(text)
                for text in inputs
            )
        # A range, or a list that goes well beyond the test's values, was not copied from it.
        listed = self._cases[_label(pin)]
        given = {value for value in listed if is_among(value, inputs)}
        return pin.value in given and (
            invented or (len(given) * 2 >= len(listed) and not is_run(listed))
        )

    def _pins_the_whole_call(self, keyed: list[Pin], expected: list[Any], invented: bool) -> bool:
        """Several arguments at once, as in `a == 1 and b == 2`."""
        data = [
            pin
            for pin in keyed
            if self._is_argument(pin)
            and not is_choice(pin)
            and not isinstance(pin.value, bool | None)
            and (invented or pin.value not in (0, "", ()))
        ]
        if len({_label(pin) for pin in data}) < 2 or not joins_with_and(self._node):
            return False
        return bool(expected) or not all(is_boundary(pin.value) for pin in data)

    def _is_peculiar(self, pin: Pin, copied: list[Any]) -> bool:
        value = pin.value
        if is_boundary(value):
            return False
        symbolic = is_word(value) or isinstance(value, int)
        if (symbolic and is_choice(pin)) or is_keyword(value):
            return False
        familiar = value in self._before.constants or is_conventional(value)
        if copied:
            return not (familiar and self._before.constants.issuperset(copied))
        if familiar or (is_word(value) and (pin.partial or value in self._before.words)):
            return False
        # With a computed answer, only the input gives it away: it must be plainly the caller's.
        if pin.partial:
            return value in self._facts.values.inputs and self._is_argument(pin)
        seen = is_number(value) and abs(value) > _MIN_RARE and value in self._facts.values.observed
        return self._is_argument(pin) or not symbolic or seen

    def _is_argument(self, pin: Pin) -> bool:
        core = core_of(pin.subject)
        if isinstance(core, ast.Name):
            core = core_of(self._after.assigned(core) or core)
        names = parameters(self._after.scope[self._node])
        return isinstance(core, ast.Name) and core.id in names


def _label(pin: Pin) -> str:
    core = core_of(pin.subject)
    return last_name(core) or ast.dump(core)


def _by_subject(pins: list[Pin]) -> dict[str, set[Any]]:
    values = defaultdict(set)
    for pin in pins:
        values[_label(pin)].add(pin.value)
    return values
