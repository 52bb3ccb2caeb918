"""What a look at the past adds to a case."""

from dataclasses import dataclass, field

from selfdebug.bot.programmer.contract import Patch
from selfdebug.bot.records.run import Finding
from selfdebug.sandbox.results import Lines


@dataclass(frozen=True, kw_only=True)
class Lead:
    finding: Finding
    blamed: Lines = field(default_factory=dict)
    fallback: Patch | None = None
    """A pin or a revert, to offer as such if the programmer finds no fix."""
