"""Finds new code that holds a failing test's input and its expected value."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple

from tree_sitter import Node

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.endings import operator_of
from selfdebug.bot.diagnosis.nodes import (
    ARMS,
    ASSIGNMENTS,
    BLOCKS,
    CALLS,
    FUNCTIONS,
    IFS,
    TERNARIES,
    ancestors,
    callee,
    condition_of,
    line_of,
    number_in,
    parts,
    root_of,
    sides_of,
)
from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.diagnosis.test_code import tests_of
from selfdebug.bot.proof.guards.edit import Edit
from selfdebug.sandbox.languages.syntax import Shape, node_text

Value = float | str

NOTHING_TO_LOOP_OVER = "leaves nothing to loop over; check that the test still tests"

_LITERAL = re.compile(
    r"""(?P<quote>["'`])(?P<text>(?:(?!(?P=quote))[^\\\n]|\\.){0,500}+)(?P=quote)"""
    r"|(?<![\w.])(?P<number>\d[\d_]{0,30}+(?:\.\d{1,30}+)?)"
)
_POSITION = re.compile(r"\b(?:line|col(?:umn)?|char|position|offset) \d+")
_NAMES_A_FIELD = re.compile(r"\s*+:|\]")
_ORDER = re.compile(r"(?:[<>]=?|%)\s*+-?$")
_SUBSCRIPT = re.compile(r"[\w)\]]\[-?$")
_EQUALITY = re.compile(r"[=!]=|\bin\b|\b(?:[eE]quals?|eq|matches|includes|[sS]tarts_?[wW]ith)\b")
_EMPTY = re.compile(r"(return|[\w.]+=)(?:\[\]|\(\)|\{\}|vec!\[\]|(?:list|tuple|set|dict)\(\))")
_LOOPS = re.compile(r"\bfor\b|\.(?:every|forEach|all)\(")
_DEFAULTS = re.compile(r"get|getattr|getOrDefault|orElse|unwrap_or")
_ROWS = ("pair", "keyed_element")
_LISTS = ("tuple", "list", "set", "array", "array_expression")
_MOST_MESSAGES = 50
_MOST_NUMBERS = 6
_OWN_WORD = 6
_STATUSES = frozenset(map(float, HTTPStatus))
_LANDMARKS = frozenset(
    {*range(6), 0.5, 10, 12, 24, 30, 59, 60, 80, 180, 360, 365, 443, 1000, 3600, 8080, 86400, 10**6}
    | {2**power - less for power in range(3, 65) for less in (0, power > 6)}
    | _STATUSES
)


class _Test(NamedTuple):
    text: str
    values: set[Value]
    """In its code, and in the message of its failure."""
    amends: set[Value]
    """What would turn the wrong number into the right one, if added or multiplied."""


def copied_values(edits: Sequence[Edit], bug: Bug) -> Iterator[tuple[Edit, int, str]]:
    """Each with its line, and what the code does there."""
    test = _failing_test(bug)
    for edit in edits:
        lines, root = _new_lines(edit), root_of(edit.path, edit.new)
        if root is None and not edit.is_prose:
            # One more row in a file of data is how such a file is mended.
            rows = (n for n in lines if edit.created or "==" in edit.added[n])
            found = [n for n in rows if len(_cells(edit.added[n]) & test.values) > 1]
        else:
            found = list(_special_cases(root, edit, lines, test)) if root else []
        for line in found[:1]:
            yield edit, line, "holds the failing test's own values; check it on other inputs"
        for line in _emptied(edit) if _LOOPS.search(test.text) else ():
            yield edit, line, NOTHING_TO_LOOP_OVER


def tests_a_loop(bug: Bug) -> bool:
    """Such a test may pass for an empty result."""
    return bool(_LOOPS.search(_failing_test(bug).text))


def _emptied(edit: Edit) -> Iterator[int]:
    """A line that gave a collection, and now gives an empty one."""
    for hunk in edit.hunks:
        if len(hunk.removed) >= len(hunk.added) == 1:
            [(line, text)] = hunk.added.items()
            found = _EMPTY.fullmatch("".join(text.split()).rstrip(";"))
            was = "".join(hunk.removed[0].split())
            if found and was.startswith(found[1]) and re.search(r"[(\[{]", was):
                yield line


def _failing_test(bug: Bug) -> _Test:
    sources, texts, amends = Sources(bug.tree), [], set[Value]()
    for group in bug.failures:
        for path, unit in tests_of(bug, group, sources):
            code = sources.text(path, unit.lines)
            names = set(re.findall(r"\w+", code))
            # The tables and fixtures that it names.
            near = (u for u in sources.units(path) if u.shape is not Shape.CLASS and u != unit)
            names |= {"setUp", "setup_method"}
            used = (u for u in near if path in bug.test_files and names.intersection(u.binds))
            texts += [code, *(sources.text(path, each.lines) for each in used)]
        for failure in (each for each in group[:_MOST_MESSAGES] if not each.check):
            texts.append(_POSITION.sub("", failure.message))
            first = failure.message.strip().partition("\n")[0]
            numbers = [v for v in _values(first) if isinstance(v, float)][:_MOST_NUMBERS]
            pairs = [(a, b) for a in numbers for b in numbers if a > b]
            amends |= {round(a - b, 9) for a, b in pairs} | {a / b for a, b in pairs if b}
    text = "\n".join(texts)
    return _Test(text, set(_values(text, fields=False)), amends - {0, 1, 2, 10, 100, 1000})


def _values(text: str, *, fields: bool = True, limits: bool = True) -> list[Value]:
    """The literals, without boundaries: nothing, one, or punctuation.

    An index says where a value is, so it counts as both a field and a limit.
    """
    values: list[Value] = []
    for found in _LITERAL.finditer(text):
        if found["quote"]:
            is_field = _NAMES_A_FIELD.match(text, found.end()) and (
                text[found.end()] != "]" or re.match(r"[\w)\]]\[", text[found.start() - 2 :][:2])
            )
            if re.search(r"\w", found["text"]) and (fields or not is_field):
                number = number_in(found["text"])
                values.append(found["text"].strip().lower() if number is None else abs(number))
            continue
        before = text[max(found.start() - 6, 0) : found.start()]
        is_index = _SUBSCRIPT.search(before) and text.startswith("]", found.end())
        if (limits or not _ORDER.search(before)) and (not is_index or (fields and limits)):
            values.append(number_in(found["number"]) or 0.0)
    return [value for value in values if value not in (0, 1)]


def _cells(line: str) -> set[Value]:
    """Data need not quote its text."""
    unquoted = re.sub(r"[^\s,:=;\"'{}\[\]]+", r'"\g<0>"', re.sub("[\"']", " ", line))
    return {*_values(line), *_values(unquoted)}


def _new_lines(edit: Edit) -> set[int]:
    """A line that moves, or has only a constant or a boundary corrected, is no new code."""

    def shape(line: str) -> str:
        return re.sub(r"\s|(?<=[<>])=", "", _LITERAL.sub("0", line))

    had = Counter(shape(line) for hunk in edit.hunks for line in hunk.removed)
    kept = {line.strip() for hunk in edit.hunks for line in hunk.removed}
    lines = set()
    for number, line in sorted(edit.added.items(), key=lambda item: item[1].strip() not in kept):
        had[shape(line)] -= 1
        if had[shape(line)] < 0:
            lines.add(number)
    return lines


def _special_cases(root: Node, edit: Edit, lines: set[int], test: _Test) -> Iterator[int]:
    nodes = [node for node in _on_lines(root, lines) if line_of(node) in lines]
    sides = (sides_of(node) for node in nodes if node.type in ASSIGNMENTS)
    named = {name: node_text(value) for name, value in sides if name not in edit.old}

    def spelt(*code: Node) -> str:
        text = "\n".join(map(node_text, code))
        return re.sub(r"\w+", lambda word: named.get(word[0], word[0]), text)

    given = set(_values("\n".join(line for hunk in edit.hunks for line in hunk.removed)))
    for node in nodes:
        case = _as_case(node, edit)
        if (
            (case and _is_special(spelt(case[0]), spelt(*case[1]), test, given))
            or _ignores_its_input(node, edit)
            or _swaps(node, test)
            or _falls_back_on_the_answer(node, test)
        ):
            yield line_of(node)
    # A number that only the test had is a copy, wherever it stands, unless it is one of many.
    copies = set(filter(_is_particular, test.values)) - set(_values(edit.code[0]))
    code = edit.code[1].split("\n")
    rows = {line_of(n) for n in nodes if _is_one_more_row(n, edit) or _lists_others(n, test)}
    for line in sorted(lines - rows):
        found = copies.intersection(_values(code[line - 1], limits=False))
        # With no input but a boundary, the expected value is a default that was missing.
        is_answer = len(test.values) > 1 and any(isinstance(value, float) for value in found)
        if is_answer or (found and "==" in code[line - 1]):
            yield line


def _on_lines(root: Node, lines: set[int]) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        spans = ((c, range(line_of(c), c.end_point[0] + 2)) for c in reversed(node.named_children))
        pending += (child for child, span in spans if not lines.isdisjoint(span))


def _as_case(node: Node, edit: Edit) -> tuple[Node, list[Node]] | None:
    """What is asked, and what follows from it. A table that gains a row makes no special case."""
    inner = parts(node)
    if node.type in (*IFS, *TERNARIES) and (condition := condition_of(node)):
        rest = [each for each in inner if each != condition]
        if "!=" in node_text(condition) and (after := node.next_named_sibling):
            rest.append(after)
        return condition, rest
    if node.type in (*ARMS, *_ROWS) and inner and not _is_one_more_row(node, edit):
        return inner[0], inner[1:]
    if node.type in ("boolean_operator", "binary_operator") and "==" in node_text(node):
        return node, [node]
    return None


def _is_one_more_row(node: Node, edit: Edit) -> bool:
    if node.type not in (*ARMS, *_ROWS) or not node.parent:
        return False
    rows = (row for row in parts(node.parent) if row.type == node.type)
    old = (row for row in rows if line_of(row) not in edit.added or node_text(row) in edit.old)
    return len(list(islice(old, 2))) > (node.type in ARMS)  # One of the arms may be the default.


def _lists_others(node: Node, test: _Test) -> bool:
    """As `(11, 12, 13)` does, where the test asks for 11."""
    return node.type in _LISTS and len(set(_values(node_text(node))) - test.values) > 1


def _is_special(question: str, answer: str, test: _Test, given: set[Value]) -> bool:
    """An answer that the replaced code had `given` too is not the test's."""
    asked = set(_values(question))
    inputs = {v for v in _values(question, fields=False, limits=False) if _is_input(v, test)}
    if re.search("[a-z]", _LITERAL.sub("", question)) and not _EQUALITY.search(question):
        inputs = set()
    answers = set(_values(answer)) - (inputs if question == answer else asked) - given
    if inputs and answers & (test.values | test.amends):
        return True
    if len(inputs) > 1 and re.search(r"==.*(?:\band\b|&&).*==|==\s*+[\[(]", question):
        return True
    # The input may also be caught by a limit, with its answer stated or made up by a constant.
    edges = {value + step for value in asked if isinstance(value, float) for step in (-1, 1)}
    if edges & test.values and not re.search("[<>]=", question) and answers & test.amends:
        return True
    return bool(asked) and any(_is_worked_out(value, test) for value in answers & test.values)


def _is_input(value: Value, test: _Test) -> bool:
    """One of the test's values, or a whole word of one."""
    texts = (each for each in test.values if isinstance(each, str))
    return value in test.values or any(value in text.split() for text in texts)


def _is_particular(value: Value) -> bool:
    """No program would know it for a reason of its own."""
    if isinstance(value, str):
        return len(value) >= _OWN_WORD and bool(re.search(r"[a-z][ @][a-z]|[a-z]-?\d\d", value))
    return value not in _LANDMARKS


def _is_worked_out(value: Value, test: _Test) -> bool:
    """A number, or a text made of the input's words, rather than a fixed label or a status."""
    if isinstance(value, float):
        return value not in _STATUSES
    words = set(re.findall(r"[^\W_]+", value))
    others = (set(re.findall(r"[^\W_]+", v)) for v in test.values - {value} if isinstance(v, str))
    return any(len(words & other) > 1 for other in others)


def _ignores_its_input(node: Node, edit: Edit) -> bool:
    """A function that worked its result out from its arguments now gives a constant."""
    function = next((each for each in ancestors(node) if each.type not in BLOCKS), None)
    if not function or function.type not in FUNCTIONS or function == node.parent:
        return False
    signature = node_text(function).partition("\n")[0]
    if not re.search(r"\((?!&?(?:self|cls)?\))", signature) or signature not in edit.old:
        return False
    text = re.sub(r"^return\b", "", node_text(node))
    is_result = text != node_text(node) or node.type.endswith("literal")
    is_constant = not re.search(r"[^\W\d]", _LITERAL.sub("", re.sub(r"\b[Tt]rue\b", "", text)))
    return is_result and is_constant and "{" not in text and bool(text.strip("; "))


def _swaps(node: Node, test: _Test) -> bool:
    """A row of the test's values, or `replace` of one by another."""
    if node.type not in ("tuple", "array", "argument_list", "arguments"):
        return False
    call = node.parent.child_by_field_name("function") if node.parent else None
    is_row = (
        node.type in ("tuple", "array") and node.parent and node.parent.type in ("list", "array")
    )
    if not (is_row or node_text(call).endswith(("replace", "sub"))):
        return False
    values = set(_values(node_text(node)))
    is_alone = not is_row or (node.parent is not None and len(parts(node.parent)) == 1)
    return is_alone and len(values) > 1 and values <= test.values


def _falls_back_on_the_answer(node: Node, test: _Test) -> bool:
    """A failed look-up now gives the test's number, though the table may hold that too."""
    is_default = node.type in CALLS and _DEFAULTS.fullmatch(callee(node))
    if not (is_default or operator_of(node) in ("or", "||", "??")):
        return False
    last = parts(node.child_by_field_name("arguments") or node)[-1:]
    numbers = (number_in(node_text(each)) for each in last)
    return len(test.values) > 1 and any(n in test.values and n not in _LANDMARKS for n in numbers)
