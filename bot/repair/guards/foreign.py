"""Guards for languages other than Python."""

from collections.abc import Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.guards.contract import Policy, Refusal
from selfdebug.bot.repair.guards.edit import Edit


def check_foreign(edit: Edit, case: Case, policy: Policy) -> Iterator[Refusal]:
    yield from ()
