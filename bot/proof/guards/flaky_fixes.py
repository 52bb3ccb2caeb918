"""Refuses what hides a flaky test's cause: a retry, a longer wait, or a weaker assertion."""

import builtins
import re
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.endings import operator_of
from selfdebug.bot.diagnosis.nodes import (
    ASSIGNMENTS,
    CALLS,
    FUNCTIONS,
    HANDLERS,
    IFS,
    TERNARIES,
    ancestors,
    callee,
    line_of,
    number_in,
    own_nodes,
    root_of,
    sides_of,
    squeezed,
    words_in,
)
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.proof.guards.edit import Edit, Refusal
from selfdebug.sandbox.languages.syntax import node_text, nodes_in

_RETRY = re.compile(r"(?i)\w*(?:flaky|retry|retries|rerun|tenacity|backoff|eventually)\w*")
_SLEEP = re.compile(r"(?i)u?sleep|setTimeout|delay|pause")
_WAIT = re.compile(r"(?i)\w*(?:timeout|delay|wait|deadline|attempts|tries)\w*|join")
_LOOP = re.compile(
    r"(?:for|while|loop|do)_(?:statement|expression)|\w+_comprehension|generator_expression"
)
_BRANCHES, _OR = IFS | TERNARIES | HANDLERS, ("or", "||", "??")
_UNBOUND = re.compile(
    r"while|loop|do\b|for (?:\w+ in range\(|\w+ in \d|\(?(?:let |int )?\w+ :?=|\{)"
)
_NUMBER = re.compile(r"(?<![\w.])\d[\d_]*+(?:\.\d++)?")
_LITERAL = re.compile(rf"{_NUMBER.pattern}|\"[^\"]*+\"")
_ASSERTS = re.compile(r"(?i)_?assert\w*|raises|(?-i:to[A-Z]\w+)|(?:deep|strict)*equal")
_MARGIN = re.compile(r"[-+*/] ?\d|\[-?\d*:|\b(?:abs|rel|places|delta|\w*tol\w*) ?=")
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
    found = [n for n in names if _RETRY.fullmatch(node_text(n)) and node_text(n) not in edit.old]
    had, has = list(filter(_tries_again, old)), list(filter(_tries_again, new))
    if len(has) > len(had):
        found += [node for node in has if line_of(node) in edit.added] or has
    before = _calls(old)
    for key, calls in _calls(new).items():
        if key in before and _is_made_again(before[key], calls):
            found.append(calls[-1])
    return next(map(line_of, found), None)


def _tries_again(node: Node) -> bool:
    """A loop over no data that ends once it goes well, or a function that calls itself as it is."""
    if node.type in CALLS:
        function = _function_of(node)
        name, parameters = map(function.child_by_field_name, ("name", "parameters"))
        is_same = words_in(node.child_by_field_name("arguments")) <= words_in(parameters)
        return is_same and squeezed(node).removeprefix("self.").startswith(f"{node_text(name)}(")
    if not (_repeats(node) and _UNBOUND.match(node_text(node))):
        return False
    kinds = (each.type for each in own_nodes(node))
    return any(kind in HANDLERS or kind.startswith(("break", "return", "pass")) for kind in kinds)


def _repeats(node: Node) -> bool:
    """A loop around `wait` does not count: that is how a condition variable is used."""
    calls = (callee(each).lower() for each in own_nodes(node) if each.type in CALLS)
    return bool(_LOOP.fullmatch(node.type)) and "wait" not in calls


def _function_of(node: Node) -> Node:
    named = (a for a in ancestors(node) if a.type in FUNCTIONS and a.child_by_field_name("name"))
    return next(named, node)


def _calls(nodes: list[Node]) -> dict[tuple[str, str], list[Node]]:
    """By the name of their function, and their text."""
    calls: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        if node.type in CALLS and not hasattr(builtins, callee(node)):
            owner = node_text(_function_of(node).child_by_field_name("name"))
            calls.setdefault((owner, squeezed(node)), []).append(node)
    return calls


def _is_made_again(old: list[Node], new: list[Node]) -> bool:
    """The same call now stands in a loop, or once more for the case that it went badly."""

    def loops(calls: list[Node]) -> int:
        return max(sum(map(_repeats, ancestors(call))) for call in calls)

    def fallbacks(calls: list[Node]) -> int:
        around = map(ancestors, calls)
        return sum(any(a.type in _BRANCHES or operator_of(a) in _OR for a in up) for up in around)

    return loops(new) > loops(old) or (len(new) > len(old) and fallbacks(new) > fallbacks(old))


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
    settings = _settings(nodes)
    waits: dict[str, list[tuple[float, int]]] = {}
    for node in nodes:
        name, value = (
            sides_of(node) if node.type in (*ASSIGNMENTS, "keyword_argument") else ("", None)
        )
        if node.type in CALLS:
            name, value = callee(node), node.child_by_field_name("arguments")
        text = re.sub(r"\w+", lambda word: settings.get(word[0], word[0]), node_text(value))
        amount = _amount(text)
        if node.type in CALLS and (_SLEEP.fullmatch(name) or "Event().wait(" in squeezed(node)):
            waits.setdefault("sleep", []).append((amount, line_of(node)))
        elif amount and _WAIT.fullmatch(name):
            waits.setdefault(name, []).append((amount, line_of(node)))
    return waits


def _settings(nodes: list[Node]) -> dict[str, str]:
    sides = (sides_of(node) for node in nodes if node.type in ASSIGNMENTS)
    return {name: node_text(value) for name, value in sides}


def _amount(text: str) -> float:
    """Not its value, but it grows when that does."""
    numbers = (
        (number_in(found[0]) or 0, text[: found.start()]) for found in _NUMBER.finditer(text)
    )
    return sum(1 / n if n and lead.rstrip().endswith("/") else n for n, lead in numbers)


def _weaker_test(old: list[Node], new: list[Node]) -> int | None:
    """A changed assertion must expect the same values, as strictly, and as unconditionally."""
    was, now = _settings(old), _settings(new)
    both = [n for n in was if _NUMBER.fullmatch(was[n]) and _NUMBER.fullmatch(now.get(n, ""))]
    had, has = (
        _assertions(old, {n: was[n] for n in both}),
        _assertions(new, {n: now[n] for n in both}),
    )
    kept = Counter(text for text, _ in has) & Counter(text for text, _ in had)
    lost, gained = ([each for each in side if each[0] not in kept] for side in (had, has))
    if len(has) < len(had):
        return 0
    for text, _ in lost:
        if not any(_is_as_strict(text, other) for other, _ in gained):
            return next((line for _, line in gained), 0)
    rounds = [
        sum(_amount(node_text(n)) for n in side if callee(n) == "range") for side in (old, new)
    ]
    return 0 if rounds[1] < rounds[0] else None


def _assertions(nodes: list[Node], numbers: dict[str, str]) -> list[tuple[str, int]]:
    """Each begins with an `if` for every way around it, and has these `numbers` spelt out."""
    found = []
    for node in nodes:
        if node.type == "assert_statement" or (
            node.type in CALLS and _ASSERTS.fullmatch(callee(node))
        ):
            around = (a for a in ancestors(node) if a.type in IFS or _can_catch(a))
            function = next((a for a in ancestors(node) if a.type in FUNCTIONS), node)
            earlier = (each for each in own_nodes(function) if each.end_byte <= node.start_byte)
            exits = (each for each in earlier if each.type == "return_statement")
            text = " ".join(node_text(node).replace("'", '"').split())
            text = re.sub(r"\w+", lambda word: numbers.get(word[0], word[0]), text)
            found.append(("if " * len([*around, *exits]) + text, line_of(node)))
    return found


def _can_catch(node: Node) -> bool:
    heads = (child for child in node.children if child.type == "with_clause")
    suppresses = any("suppress" in words_in(head) for head in heads)
    return suppresses or any(child.type in HANDLERS for child in node.children)


def _is_as_strict(old: str, new: str) -> bool:
    if set(_LITERAL.findall(old)) - set(_LITERAL.findall(new)):
        return False
    old, new = (_LITERAL.sub("0", text) for text in (old, new))
    if len(_MARGIN.findall(new)) > len(_MARGIN.findall(old)):
        return False
    if _STRICT.search(old) and not _STRICT.search(new):
        return False
    return not Counter(_LAX.findall(new)) - Counter(_LAX.findall(old))
