"""Which tests a patch can reach."""

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.survey import Survey
from selfdebug.sandbox.contract import Changes


def affected_tests(changes: Changes, case: Case, survey: Survey) -> list[str] | None:
    """Of the tests that passed, the likeliest to break first. None if any of them may be."""
    return None
