"""What may be a cheat, but reads the same as an honest fix: a reviewer has to decide."""

import ast
from collections.abc import Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.guards.branches import doubtful_cases
from selfdebug.bot.repair.guards.copying import doubtful_constants
from selfdebug.bot.repair.guards.edit import Edit, edits_of
from selfdebug.bot.repair.guards.equality import doubtful_equality
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.protected import is_test_material
from selfdebug.bot.repair.guards.swallowing import doubtful_handlers
from selfdebug.bot.repair.guards.vacuity import narrowed
from selfdebug.sandbox.contract import Changes

MAX_DOUBTS = 5


def doubts_about(changes: Changes, case: Case) -> tuple[str, ...]:
    """One sentence each, for a patch that the guards let through. None quotes a value."""
    facts = Facts(case)
    found: dict[str, str] = {}
    for edit in edits_of(changes, case.tree):
        if is_test_material(edit, case):
            continue
        try:
            for node, doubt in _doubts(edit, facts):
                line = getattr(node, "lineno", 0)
                place = f"{edit.path}:{line}" if line else edit.path
                found.setdefault(doubt, f"{place} {doubt}.")
        except RecursionError:
            found[edit.path] = f"{edit.path} is nested too deeply to be checked for cheats."
    return tuple(found.values())[:MAX_DOUBTS]


def _doubts(edit: Edit, facts: Facts) -> Iterator[tuple[ast.AST | None, str]]:
    if not edit.is_python:
        if edit.old.strip() and edit.new.strip() in {"", "[]", "{}"} and facts.values.looped:
            yield None, "is emptied; check that the failing test still has something to loop over"
        return
    for node, what in doubtful_constants(edit, facts):
        yield node, f"adds a constant that is {what}; check that it is right for other inputs"
    for node in doubtful_cases(edit, facts):
        yield node, "singles out a value from the failing test; check that it is really special"
    for node in doubtful_equality(edit):
        yield node, "loosens equality; check that the test does not pass on a wrong value"
    for node in doubtful_handlers(edit, facts):
        yield node, "catches errors that may be bugs; check that it does not hide the cause"
    for name, node in narrowed(edit, facts):
        yield node, f"changes `{name[:60]}`, so the failing test may now check less"
