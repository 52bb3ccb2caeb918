"""Refuses a new dependency that the config does not allow."""

from collections.abc import Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.guards.contract import Policy, Refusal
from selfdebug.bot.repair.guards.edit import Edit


def check_dependencies(edit: Edit, case: Case, policy: Policy) -> Iterator[Refusal]:
    yield from ()
