"""The repo's own formatters and linters, run to mend what they can."""

from selfdebug.bot.programmer.contract import Patch
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes


def fixers_patch(bench: SandboxBench) -> Patch | None:
    """What the fixers alone do about a red check; None if that is nothing."""
    return None


def polished(changes: Changes, bench: SandboxBench) -> Changes:
    """A programmer's patch after the fixers have been over it."""
    return changes
