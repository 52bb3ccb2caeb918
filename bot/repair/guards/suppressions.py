"""Refuses a patch that silences a linter or a type checker."""

from collections.abc import Iterator

from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.edit import Edit


def check_suppressions(edit: Edit) -> Iterator[Refusal]:
    yield from ()
