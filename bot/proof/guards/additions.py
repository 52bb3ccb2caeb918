"""Tests that a patch adds, leaving the existing ones as they were."""

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import looks_like_test
from selfdebug.sandbox.contract import Changes


def added_tests(changes: Changes, bug: Bug) -> tuple[str, ...]:
    """The files that gain tests, and in which no existing test changes."""
    return tuple(sorted(p for p in changes if p not in bug.tree.paths and looks_like_test(p)))


def without_added_tests(changes: Changes, bug: Bug) -> Changes:
    added = added_tests(changes, bug)
    return {path: file for path, file in changes.items() if path not in added}
