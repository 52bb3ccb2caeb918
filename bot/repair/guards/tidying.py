"""When a test file may change because a formatter or a linter complains of it."""

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.guards.edit import Edit


def mends_a_check(edit: Edit, case: Case) -> bool:
    return False
