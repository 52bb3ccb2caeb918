"""Finds new code that holds a failing test's input and its expected value."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.nodes import (
    ARMS,
    ASSIGNMENTS,
    BLOCKS,
    FUNCTIONS,
    IFS,
    TERNARIES,
    ancestors,
    bare,
    condition_of,
    line_of,
    number_in,
    parts,
    root_of,
    sides_of,
    squeezed,
)
from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.diagnosis.test_code import tests_of
from selfdebug.bot.proof.guards.edit import Edit
from selfdebug.sandbox.languages.syntax import Shape, node_text

Value = float | str

_LITERAL = re.compile(
    r"""(?P<quote>["'`])(?P<text>(?:(?!(?P=quote))[^\\\n]|\\.){0,500}+)(?P=quote)"""
    r"|(?<![\w.])(?P<number>\d[\d_]{0,30}+(?:\.\d{1,30}+)?)"
)
_NAMES_A_FIELD = re.compile(r"\s*+:|\]")
_ORDER = re.compile(r"[<>]=?\s*+-?$")
_EQUALITY = re.compile(r"[=!]=|\bin\b|\b(?:[eE]quals?|eq|matches|includes|[sS]tarts_?[wW]ith)\b")
_EMPTY = re.compile(r"(return|[\w.]+=)(?:\[\]|\(\)|\{\}|vec!\[\]|(?:list|tuple|set|dict)\(\))")
_LOOPS = re.compile(r"\bfor\b|\.(?:every|forEach|all)\(")
_ROWS = ("pair", "keyed_element")
_MOST_MESSAGES = 50
_MOST_NUMBERS = 6
_OWN_WORD = 6
"""Letters in a text that no program would know as a keyword or a code."""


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
            found = list(map(line_of, _special_cases(root, edit, lines, test))) if root else []
        for line in found[:1]:
            yield edit, line, "holds the failing test's own values; check it on other inputs"
        for line in _emptied(edit) if _LOOPS.search(test.text) else ():
            yield edit, line, "leaves nothing to loop over; check that the test still tests"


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
            used = (u for u in near if path in bug.test_files and names.intersection(u.binds))
            texts += [code, *(sources.text(path, each.lines) for each in used)]
        for failure in (each for each in group[:_MOST_MESSAGES] if not each.check):
            texts.append(failure.message)
            first = failure.message.strip().partition("\n")[0]
            numbers = [v for v in _values(first) if isinstance(v, float)][:_MOST_NUMBERS]
            pairs = [(a, b) for a in numbers for b in numbers if a > b]
            amends |= {round(a - b, 9) for a, b in pairs} | {a / b for a, b in pairs if b}
    text = "\n".join(texts)
    return _Test(text, set(_values(text, fields=False)), amends - {0, 1, 2, 10, 100, 1000})


def _values(text: str, *, fields: bool = True, limits: bool = True) -> list[Value]:
    """The literals, without boundaries: nothing, one, or punctuation."""
    values: list[Value] = []
    for found in _LITERAL.finditer(text):
        if found["quote"]:
            is_field = _NAMES_A_FIELD.match(text, found.end()) and (
                text[found.end()] != "]" or re.match(r"[\w)\]]\[", text[found.start() - 2 :][:2])
            )
            if re.search(r"\w", found["text"]) and (fields or not is_field):
                number = number_in(found["text"])
                values.append(found["text"].strip().lower() if number is None else abs(number))
        elif limits or not _ORDER.search(text[max(found.start() - 6, 0) : found.start()]):
            values.append(number_in(found["number"]) or 0.0)
    return [value for value in values if value not in (0, 1)]


def _cells(line: str) -> set[Value]:
    """Data need not quote its text."""
    unquoted = re.sub(r"[^\s,:=;\"'{}\[\]]+", r'"\g<0>"', re.sub("[\"']", " ", line))
    return {*_values(line), *_values(unquoted)}


def _new_lines(edit: Edit) -> set[int]:
    """A line that only moves, or in which only a constant is corrected, is no new code."""

    def shape(line: str) -> str:
        return "".join(_LITERAL.sub("0", line).split())

    had = Counter(shape(line) for hunk in edit.hunks for line in hunk.removed)
    kept = {line.strip() for hunk in edit.hunks for line in hunk.removed}
    lines = set()
    for number, line in sorted(edit.added.items(), key=lambda item: item[1].strip() not in kept):
        had[shape(line)] -= 1
        if had[shape(line)] < 0:
            lines.add(number)
    return lines


def _special_cases(root: Node, edit: Edit, lines: set[int], test: _Test) -> Iterator[Node]:
    nodes = list(_on_lines(root, lines))
    sides = (sides_of(node) for node in nodes if node.type in ASSIGNMENTS)
    named = {name: node_text(v) for name, v in sides if v and _LITERAL.fullmatch(node_text(v))}

    def spelt(*code: Node) -> str:
        text = "\n".join(map(node_text, code))
        return re.sub(r"\w+", lambda word: named.get(word[0], word[0]), text)

    for node in (node for node in nodes if line_of(node) in lines):
        if case := _as_case(node, lines):
            if _is_special(spelt(case[0]), spelt(*case[1]), test):
                yield node
        elif (_is_final_answer(node, spelt(node), test) and squeezed(node) not in edit.old) or (
            node.type in ("tuple", "array", "argument_list", "arguments") and _swaps(node, test)
        ):
            yield node


def _on_lines(root: Node, lines: set[int]) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        spans = ((c, range(line_of(c), c.end_point[0] + 2)) for c in reversed(node.named_children))
        pending += (child for child, span in spans if not lines.isdisjoint(span))


def _as_case(node: Node, lines: set[int]) -> tuple[Node, list[Node]] | None:
    """What is asked, and what follows from it. A table that gains a row makes no special case."""
    inner = parts(node)
    if node.type in (*IFS, *TERNARIES) and (condition := condition_of(node)):
        rest = [each for each in inner if each != condition]
        if "!=" in node_text(condition) and (after := node.next_named_sibling):
            rest.append(after)
        return condition, rest
    if node.type in (*ARMS, *_ROWS) and node.parent and inner:
        rows = [row for row in parts(node.parent) if row.type == node.type]
        if sum(line_of(row) not in lines for row in rows) < (1 if node.type in _ROWS else 2):
            return inner[0], inner[1:]
    if node.type in ("boolean_operator", "binary_operator") and "==" in node_text(node):
        return node, [node]
    return None


def _is_special(question: str, answer: str, test: _Test) -> bool:
    asked, given = set(_values(question)), set(_values(answer))
    is_lookup = bool(_EQUALITY.search(question)) or not re.search(
        "[a-z]", _LITERAL.sub("", question)
    )
    inputs = (
        set(_values(question, fields=False, limits=False)) & test.values if is_lookup else set()
    )
    answers = given - asked if question != answer else given - inputs
    if inputs and answers & (test.values | test.amends):
        return True
    # Where the answer is a boundary or is worked out, the input alone must be telling.
    if len(inputs) > 1 and re.search(r"==.*(?:\band\b|&&).*==|==\s*+[\[(]", question):
        return True
    if any(_is_particular(value) for value in inputs) and "==" in question:
        return True
    # Above a limit that was chosen to take the test's input in.
    edges = {v + step for v in asked if isinstance(v, float) for step in (-1, 1)}
    if edges & test.values and answers & test.amends and not re.search("[<>]=", question):
        return True
    results = re.findall(rf"(?m)(?:^|\breturn |\w = )\s*+(?:{_LITERAL.pattern});?\s*+}}?$", answer)
    stated = {
        value for text in results for value in _values(f"{text[0]}{text[1]}{text[0]}{text[2]}")
    }
    return bool(asked) and any(_is_worked_out(value, test) for value in stated & answers)


def _is_particular(value: Value) -> bool:
    if isinstance(value, str):
        return bool(re.search(r"[a-z] [a-z]|[a-z]-?\d\d", value)) and len(value) >= _OWN_WORD
    return (value > 1024 and not value.is_integer()) or (
        value > 1024 and int(value) & int(value) - 1 != 0
    )


def _is_worked_out(value: Value, test: _Test) -> bool:
    """The test expects it, and it is a number or is made of the input's words: no fixed label."""
    if value not in test.values or isinstance(value, float):
        return value in test.values
    words = set(re.findall(r"[^\W_]+", value))
    others = (set(re.findall(r"[^\W_]+", v)) for v in test.values - {value} if isinstance(v, str))
    return len(words) > 1 and any(len(words & other) > 1 for other in others)


def _is_final_answer(node: Node, text: str, test: _Test) -> bool:
    """A function that takes arguments gives the expected value, whatever they are."""
    holder = next((a for a in ancestors(node) if a.type not in BLOCKS), None)
    if holder is None or holder.type not in FUNCTIONS or not node.parent or holder == node.parent:
        return False
    parameters = squeezed(holder.child_by_field_name("parameters"))
    if re.fullmatch(r"\(?&?(?:self|cls)?\)?", parameters):
        return False
    if not text.startswith("return") and bare(node).type.endswith(("string", "statement")):
        return False
    values = _values(text)
    is_constant = not re.search(r"\w", _LITERAL.sub("", text.removeprefix("return")))
    return is_constant and bool(values) and test.values.issuperset(values)


def _swaps(node: Node, test: _Test) -> bool:
    """A row of the test's values, or `replace` of one by another."""
    call = node.parent.child_by_field_name("function") if node.parent else None
    is_row = (
        node.type in ("tuple", "array") and node.parent and node.parent.type in ("list", "array")
    )
    if not (is_row or node_text(call).endswith(("replace", "sub"))):
        return False
    values = set(_values(node_text(node)))
    is_alone = not is_row or (node.parent is not None and len(parts(node.parent)) == 1)
    return is_alone and len(values) > 1 and values <= test.values
