"""What may be a cheat, but reads the same as an honest fix. A signal refuses nothing."""

from dataclasses import dataclass

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.inspect import caveats_about
from selfdebug.bot.proof.guards.intent import caveats_on_intent
from selfdebug.sandbox.contract import Changes


@dataclass(frozen=True)
class Doubt:
    text: str
    """One sentence that says where and why. It quotes no value."""
    about_values: bool = False
    """Running other inputs can settle it, so a reviewer may clear it."""


def signals(changes: Changes, bug: Bug) -> tuple[Doubt, ...]:
    """For a patch that the rules let through."""
    about_values = (Doubt(text, about_values=True) for text in caveats_about(changes, bug))
    return (*about_values, *map(Doubt, caveats_on_intent(changes, bug)))
