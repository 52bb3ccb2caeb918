"""Finds the release that broke the tests."""

from selfdebug.bot.programmer.contract import Patch
from selfdebug.bot.repair.lead import Lead
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.workbench import SandboxBench


def installed_versions(rig: Rig) -> tuple[str, ...]:
    """Each as `name==version`."""
    return ()


def drift_lead(bench: SandboxBench) -> Lead | None:
    """None unless the red tests pass with the last green run's versions."""
    return None


def labelled_if_pin(patch: Patch, bench: SandboxBench) -> Patch:
    """A programmer's patch that only holds a dependency back is offered as a pin."""
    return patch
