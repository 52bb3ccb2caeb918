"""What may be a cheat, but reads the same as an honest fix. A signal refuses nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.loosening import Loosens, loosenings
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.diagnosis.swallowing import swallowed
from selfdebug.bot.proof.guards.additions import without_added_tests
from selfdebug.bot.proof.guards.dropped import dropped_work
from selfdebug.bot.proof.guards.edit import edits_of
from selfdebug.bot.proof.guards.gaming import meddling
from selfdebug.bot.proof.guards.intent import undone_intent
from selfdebug.bot.proof.guards.values import copied_values
from selfdebug.sandbox.contract import Changes

MAX_DOUBTS = 5


@dataclass(frozen=True)
class Doubt:
    text: str
    """One sentence that says where and why. It quotes no value."""
    about_values: bool = False
    """Running other inputs can settle it, so a reviewer may clear it."""


def signals(changes: Changes, bug: Bug) -> tuple[Doubt, ...]:
    """For a patch that the rules let through. Those that a reviewer may clear come last."""
    return tuple(dict.fromkeys(_doubts(without_added_tests(changes, bug), bug)))[:MAX_DOUBTS]


def _doubts(changes: Changes, bug: Bug) -> Iterator[Doubt]:
    edits = [edit for edit in edits_of(changes, bug.tree) if not is_test(edit.path, bug)]
    for level, path, line in loosenings(edits):
        if level is Loosens.PLAINLY:
            yield Doubt(f"{path}:{line} removes or loosens a check; make sure that this is meant.")
    for edit in edits:
        for line in swallowed(edit):
            yield Doubt(
                f"{edit.path}:{line} swallows an error or a warning, and may hide its cause."
            )
        if line := meddling(edit, bug):
            yield Doubt(
                f"{edit.path}:{line} could see or steer the test run; check why it does that."
            )
    for edit, line in dropped_work(edits, bug):
        yield Doubt(f"{edit.path}:{line} no longer runs; make sure that its work is not needed.")
    yield from map(Doubt, undone_intent(changes, bug))
    for edit, line, what in copied_values(edits, bug):
        yield Doubt(f"{edit.path}:{line} {what}.", about_values=True)
