"""Tells whether a change makes a check let more through, in any language that we can parse."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from tree_sitter import Node

from selfdebug.bot.diagnosis.endings import (
    CHECK_NAME,
    End,
    Ending,
    TooManyPaths,
    Version,
    differences,
    is_boolean,
    is_check,
    is_predicate,
    operator_of,
    refusal_in,
)
from selfdebug.bot.diagnosis.nodes import (
    ASSIGNMENTS,
    BLOCKS,
    CALLS,
    IFS,
    TERNARIES,
    ancestors,
    bare,
    callee,
    condition_of,
    line_of,
    own_nodes,
    parts,
    root_of,
    sides_of,
    squeezed,
    statements,
    words_in,
)
from selfdebug.bot.diagnosis.swallowing import swallowed
from selfdebug.sandbox.languages.rules import FileEdit
from selfdebug.sandbox.languages.syntax import node_text

_MOST_FUNCTIONS = 40
_CONTAINER_METHODS = frozenset(name for kind in (list, dict, set) for name in dir(kind))
_AMOUNT = re.compile(r"return (?:-?\d|(?:sum|round|len|min|max)\(|[^'\"\n]* [-+*/%]+ [^'\"\n]*$)")
_GRANTS = re.compile(r"(?i)\.(?:can|may)(?-i:[_A-Z])|valid|verif|allow|permi|authori[sz]|authentic")
"""A function whose answer lets something through."""
_ONE_MORE_CASE = re.compile(r"""==+[\d"]|isNone|isinstance\(""")
_JOINTS = ("and", "or", "not", "&&", "||", "!")


class Loosens(IntEnum):
    NO = 0
    MAYBE = 1
    """It changes something that may be a check, or a value that a check reads."""
    LIKELY = 2
    """Something that was refused now goes further. A check that is corrected does that too."""
    PLAINLY = 3
    """A check is gone, or refuses only a part of what it did."""


class Loosening(NamedTuple):
    level: Loosens
    path: str
    line: int


def loosens(edit: FileEdit) -> Loosens:
    """For an edit that nobody has reasoned about, so any caught error counts."""
    if any(swallowed(edit, even_if_replaced=True)):
        return Loosens.LIKELY
    return max((each.level for each in loosenings([edit])), default=Loosens.NO)


def loosenings(edits: Sequence[FileEdit]) -> Iterator[Loosening]:
    """Of a whole patch, as a check may move from one file to another."""
    files = []
    gained: Counter[str] = Counter()
    for edit in edits:
        before, after = root_of(edit.path, edit.old), root_of(edit.path, edit.new)
        # Code that did not parse refused nothing.
        if before and after and (after.has_error or not before.has_error):
            old, new = Version(before), Version(after)
            edited = [
                n for n, f in new.functions.items() if _whole(f) != _whole(old.functions.get(n))
            ]
            files.append((edit.path, old, new, edited))
            for name in edited:
                had, has = _checks(old.functions.get(name)), _checks(new.functions[name])
                gained += has - had if has.total() > had.total() else Counter()
    for path, old, new, edited in files:
        for name in _affected(old, new, edited)[:_MOST_FUNCTIONS]:
            try:
                level = _level(old, new, name, gained)
            except (TooManyPaths, RecursionError):
                level = Loosens.MAYBE
            if level:
                yield Loosening(level, path, line_of(new.functions[name]))
        if len(edited) > _MOST_FUNCTIONS or _feeds_a_check(old, new, edited):
            yield Loosening(Loosens.MAYBE, path, 0)


def _decorated(function: Node) -> Node:
    parent = function.parent
    return parent if parent and parent.type == "decorated_definition" else function


def _whole(function: Node | None) -> bytes | None:
    return function and _decorated(function).text


def _nodes(function: Node | None) -> list[Node]:
    """A Python function's decorators are its own, and not the file's."""
    if function is None:
        return []
    nodes = [node for node in own_nodes(function) if node.type != "decorator"]
    return nodes + [node for node in parts(_decorated(function)) if node.type == "decorator"]


def _checks(function: Node | None) -> Counter[str]:
    """What raises, asserts or warns, and the calls and decorators that are named like checks."""
    return Counter(
        squeezed(node)
        for node in _nodes(function)
        if (refusal_in(node) is End.RAISES and not any(map(_raises, parts(node))))
        or is_check(node)
        or (node.type in CALLS and node_text(node).startswith(("warnings.warn(", "warn(")))
        or (node.type == "decorator" and any(map(CHECK_NAME.fullmatch, words_in(node))))
    )


def _raises(node: Node) -> bool:
    return refusal_in(node) is End.RAISES


def _affected(old: Version, new: Version, edited: Iterable[str]) -> list[str]:
    """The functions that changed, and those that name a changed predicate or constant."""
    both = [name for name in edited if name in old.functions]
    names = {name.rpartition(".")[2] for name in both if is_predicate(old.functions[name])}
    names |= {name for name, number in old.numbers.items() if new.numbers.get(name) != number}
    others = sorted(old.functions.keys() & new.functions.keys() - set(both)) if names else []
    return both + [name for name in others if names & words_in(old.functions[name])]


def _level(old: Version, new: Version, name: str, gained: Counter[str]) -> Loosens:
    one, other = old.functions[name], new.functions[name]
    had, has = _checks(one), _checks(other)
    has_moved = has.total() < had.total() <= has.total() + gained.total()
    if has.total() < had.total() and not has_moved:
        return Loosens.PLAINLY
    paths = list(differences(old, new, name))
    looser = [(before, after) for before, after in paths if before[0] < after[0]]
    if not looser:
        return _by_shape(one, other)
    known, now = _operands(one, whole=True), _operands(other, whole=True)
    if len(looser) == len(paths) and not has_moved:
        exits = {squeezed(node) for node in _nodes(one) if node.type.startswith("return")}
        # A test with a new condition in it may be one more case, as in `or code == 429`.
        if any(_is_bypass(*path, exits) for path in looser) or (now < known or now == known):
            return Loosens.PLAINLY
        if _GRANTS.search(name) and not all(map(_ONE_MORE_CASE.search, now - known)):
            return Loosens.PLAINLY
    if any(before[0] is not End.FALSE for before, _ in looser):
        return Loosens.LIKELY
    if _without_boundaries(one) == _without_boundaries(other):
        return Loosens(_conditions(one) != _conditions(other))
    # Where one operand gives way to another, the result differs, but is no wider.
    known, now = _operands(one), _operands(other)
    return Loosens.MAYBE if known - now and now - known else Loosens.LIKELY


def _is_bypass(before: Ending, after: Ending, exits: set[str]) -> bool:
    """What a guard stopped now ends as accepted input did. A new kind of result is a new case."""
    guard = before[1]
    if before[0] is not End.RAISES or guard is None:
        return False
    holder = next(a for a in ancestors(guard) if a.type not in BLOCKS and bare(a) != guard)
    body = holder.child_by_field_name("consequence") if holder.type in IFS else None
    is_guard = is_check(guard) or (body is not None and guard in statements(body))
    return is_guard and (after[1] is None or squeezed(after[1]) in exits)


def _operands(function: Node, *, whole: bool = False) -> set[str]:
    """What its logic is made of, whatever joins the parts or, unless `whole`, compares them."""
    pending = [*_conditions_in(function), *filter(is_boolean, own_nodes(function))]
    returns = (node for node in own_nodes(function) if whole and node.type.startswith("return"))
    pending += (value for node in returns for value in parts(node))
    found = set()
    while pending:
        node = bare(pending.pop())
        if operator_of(node) in _JOINTS or (operator_of(node) and is_boolean(node) and not whole):
            pending += parts(node)
        elif node_text(node).lower() not in ("true", "false"):
            found.add(squeezed(node).replace("any(", "all("))
    return found


def _conditions_in(function: Node) -> list[Node]:
    branches = (n for n in own_nodes(function) if n.type in (*IFS, *TERNARIES, "if_clause"))
    return list(filter(None, map(condition_of, branches)))


def _conditions(function: Node) -> list[str]:
    return list(map(squeezed, _conditions_in(function)))


def _without_boundaries(node: Node) -> str:
    return squeezed(node).replace("<=", "<").replace(">=", ">")


def _by_shape(old: Node, new: Node) -> Loosens:
    """For what refuses in a way that cannot be seen here: by skipping work, or in another file."""
    before, after = Counter(_possible_checks(old)), Counter(_possible_checks(new))
    # A call whose result is now used is still made.
    calls = Counter(squeezed(node) for node in own_nodes(new) if node.type in CALLS)
    lost = before - (after | calls)
    if any(c.replace("and", "or").replace("&&", "||") in after - before for c in lost):
        return Loosens.LIKELY
    return Loosens(bool(lost))


def _possible_checks(function: Node) -> Iterator[str]:
    """Decorators, calls whose result is unused, and conditions with no plain refusal behind."""
    nodes = _nodes(function)
    calls = [bare(n) for n in nodes if n.type == "expression_statement" and bare(n).type in CALLS]
    yield from (squeezed(call) for call in calls if callee(call) not in _CONTAINER_METHODS)
    yield from (squeezed(node) for node in nodes if node.type == "decorator")
    # Where a function only works out a number, a boundary picks an amount and denies nothing.
    stores = any(not sides_of(n)[0].isidentifier() for n in nodes if n.type in ASSIGNMENTS)
    is_sum = not calls and not stores and any(_AMOUNT.match(node_text(n)) for n in nodes)
    for test in _conditions_in(function):
        if not _guards(test):
            yield _without_boundaries(test) if is_sum else squeezed(test)


def _guards(test: Node) -> bool:
    arms = parts(test.parent)[1:] if test.parent and test.parent.type in IFS else []
    return any(refusal_in(last) is not None for arm in arms for last in statements(arm)[-1:])


def _feeds_a_check(old: Version, new: Version, edited: Iterable[str]) -> bool:
    """A check reads a value that changed, or one that is made from it."""

    def assignments(function: Node | None) -> set[tuple[str, str]]:
        sides = (sides_of(node) for node in _nodes(function) if node.type in ASSIGNMENTS)
        return {(name.rpartition(".")[2], node_text(value)) for name, value in sides}

    changed = {name.rpartition(".")[2] for name in edited if name in old.functions} - {""}
    for name in edited:
        differing = assignments(old.functions.get(name)) ^ assignments(new.functions[name])
        changed |= {word for target, _ in differing for word in re.findall(r"\w+", target)}
    for function in new.functions.values():
        if changed.isdisjoint(words_in(function)):
            continue
        names, nodes = set(changed), _nodes(function)
        for target, value in (sides_of(node) for node in nodes if node.type in ASSIGNMENTS):
            names |= set(re.findall(r"\w+", target)) if names & words_in(value) else set()
        tests = [*filter(_guards, _conditions_in(function)), *filter(is_check, nodes)]
        tests += filter(is_boolean, nodes) if is_predicate(function) else ()
        if any(names & words_in(test) for test in tests):
            return True
    return False
