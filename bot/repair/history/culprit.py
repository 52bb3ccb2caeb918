"""Finds the commit, and the hunks of it, that broke the tests."""

from selfdebug.bot.programmer.contract import Patch
from selfdebug.bot.repair.lead import Lead
from selfdebug.bot.repair.workbench import SandboxBench


def culprit_lead(bench: SandboxBench) -> Lead | None:
    return None


def labelled_if_revert(patch: Patch, bench: SandboxBench) -> Patch:
    return patch
