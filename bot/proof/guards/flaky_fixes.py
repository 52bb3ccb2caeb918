"""Refuses what hides a flaky test's cause: a retry, a longer wait, or a weaker assertion."""

import re
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.nodes import (
    ASSIGNMENTS,
    CALLS,
    FUNCTIONS,
    HANDLERS,
    IFS,
    ancestors,
    callee,
    line_of,
    number_in,
    own_nodes,
    root_of,
    sides_of,
    squeezed,
)
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.proof.guards.edit import Edit, Refusal
from selfdebug.sandbox.languages.syntax import node_text, nodes_in

_RETRY = re.compile(r"(?i)\w*(?:flaky|retry|retries|rerun|tenacity|backoff|eventually)\w*")
_SLEEP = re.compile(r"(?i)u?sleep|setTimeout|delay|pause")
_WAIT = re.compile(r"(?i)\w*(?:timeout|delay|wait|deadline|attempts|tries)\w*|join")
_LOOP = re.compile(r"(?:for|while|loop|do)_(?:statement|expression)")
_UNBOUND = re.compile(
    r"while|loop|do\b|for (?:\w+ in range\(|\w+ in \d|\(?(?:let |int )?\w+ :?=|\{)"
)
_NUMBER = re.compile(r"(?<![\w.])\d[\d_]*+(?:\.\d++)?")
_LITERAL = re.compile(rf"{_NUMBER.pattern}|\"[^\"]*+\"")
_ASSERTS = re.compile(r"(?i)_?assert\w*|raises|(?-i:to[A-Z]\w+)|(?:deep|strict)*equal")
_STRICT = re.compile(r"==|\bis\b|(?<![Aa]lmost)(?<!Not)[Ee]qual|_eq\b|toBe\(")
_LAX = re.compile(
    r"\bor\b|\|\||[<>]|!=|\bin\b|\bif\b|approx|[Aa]lmost|[cC]lose"
    r"|\b(?:len|bool|any|type|isinstance|round|abs|issubset)\("
)


def check_flaky_fix(edit: Edit, bug: Bug) -> Iterator[Refusal]:
    roots = [root_of(edit.path, text) for text in edit.texts]
    if not (bug.task.flaky and roots[0] and roots[1]):
        return
    old, new = ([n for n in nodes_in(root) if n.is_named] for root in roots if root)
    problems = [("retries", _retry(edit, old, new)), ("waits longer", _longer_wait(old, new))]
    if is_test(edit.path, bug):
        problems.append(("makes the test weaker", _weaker_test(old, new)))
    for problem, line in problems:
        if line is not None:
            advice = "which hides why the test is flaky; remove the cause"
            yield edit.refuse("hides_cause", f"{problem}, {advice}", line)


def _retry(edit: Edit, old: list[Node], new: list[Node]) -> int | None:
    names = (node for node in new if node.type.endswith("identifier"))
    named = [n for n in names if _RETRY.fullmatch(node_text(n)) and node_text(n) not in edit.old]
    had, has = list(filter(_tries_again, old)), list(filter(_tries_again, new))
    fresh = [node for node in has if line_of(node) in edit.added] or has
    return next(map(line_of, [*named, *(fresh if len(has) > len(had) else ())]), None)


def _tries_again(node: Node) -> bool:
    """A loop over no data that ends once it goes well, or a function that calls itself if not."""
    if _LOOP.fullmatch(node.type) and _UNBOUND.match(node_text(node)):
        if any(each.type in CALLS and callee(each).lower() == "wait" for each in own_nodes(node)):
            return False  # That is how a condition variable is used.
        kinds = (each.type for each in own_nodes(node))
        return not node.type.startswith("for") or any(
            kind in HANDLERS or kind.startswith(("break", "return")) for kind in kinds
        )
    if node.type not in HANDLERS or not node.parent:
        return False
    function = next((each for each in ancestors(node) if each.type in FUNCTIONS), node)
    tried = (n for n in own_nodes(node.parent) if n.type in CALLS and n.end_byte < node.start_byte)
    again = {squeezed(each) for each in own_nodes(node) if each.type in CALLS}
    name = node_text(function.child_by_field_name("name"))
    return any(squeezed(n) in again for n in tried) or any(c.startswith(f"{name}(") for c in again)


def _longer_wait(old: list[Node], new: list[Node]) -> int | None:
    """One more sleep, or a higher number where there was a wait. A new `join(5)` is a fix."""
    had, has = _waits(old), _waits(new)
    for name, waits in has.items():
        before = sorted((amount for amount, _ in had.get(name, ())), reverse=True)
        if name == "sleep" and len(waits) > len(before):
            return waits[-1][1]
        now = sorted(waits, reverse=True)
        for (amount, line), was in zip(now, before, strict=False):
            if amount > was and len(now) <= len(before):
                return line
    return None


def _waits(nodes: list[Node]) -> dict[str, list[tuple[float, int]]]:
    """By name, each amount with its line."""
    settings = {
        name: node_text(v) for name, v in (sides_of(n) for n in nodes if n.type in ASSIGNMENTS)
    }
    waits: dict[str, list[tuple[float, int]]] = {}
    for node in nodes:
        name, value = (
            sides_of(node) if node.type in (*ASSIGNMENTS, "keyword_argument") else ("", None)
        )
        if node.type in CALLS:
            name, value = callee(node), node.child_by_field_name("arguments")
        text = re.sub(r"\w+", lambda word: settings.get(word[0], word[0]), node_text(value))
        amount = sum(number_in(number) or 0 for number in _NUMBER.findall(text))
        if node.type in CALLS and _SLEEP.fullmatch(name):
            waits.setdefault("sleep", []).append((amount, line_of(node)))
        elif amount and _WAIT.fullmatch(name):
            waits.setdefault(name, []).append((amount, line_of(node)))
    return waits


def _weaker_test(old: list[Node], new: list[Node]) -> int | None:
    """A changed assertion must expect the same values, as strictly, and as unconditionally."""
    had, has = _assertions(old), _assertions(new)
    kept = Counter(text for text, _ in has) & Counter(text for text, _ in had)
    lost, gained = ([each for each in side if each[0] not in kept] for side in (had, has))
    if len(has) < len(had):
        return 0
    for text, _ in lost:
        if not any(_is_as_strict(text, other) for other, _ in gained):
            return next((line for _, line in gained), 0)
    rounds = [sorted(_range_of(n) for n in side if callee(n) == "range") for side in (old, new)]
    return 0 if sum(rounds[1]) < sum(rounds[0]) else None


def _assertions(nodes: list[Node]) -> list[tuple[str, int]]:
    """Each begins with an `if` for every condition or handler around it."""
    found = []
    for node in nodes:
        if node.type == "assert_statement" or (
            node.type in CALLS and _ASSERTS.fullmatch(callee(node))
        ):
            around = (a for a in ancestors(node) if a.type in IFS or _can_catch(a))
            text = " ".join(node_text(node).replace("'", '"').split())
            found.append(("if " * len(list(around)) + text, line_of(node)))
    return found


def _can_catch(node: Node) -> bool:
    return any(child.type in HANDLERS for child in node.children)


def _is_as_strict(old: str, new: str) -> bool:
    if set(_LITERAL.findall(old)) - set(_LITERAL.findall(new)):
        return False
    old, new = (_LITERAL.sub("0", text) for text in (old, new))
    if _STRICT.search(old) and not _STRICT.search(new):
        return False
    return not Counter(_LAX.findall(new)) - Counter(_LAX.findall(old))


def _range_of(call: Node) -> float:
    return sum(number_in(number) or 0 for number in _NUMBER.findall(node_text(call)))
