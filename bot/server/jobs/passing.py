"""Tells faults that pass by themselves from those that need a person.

A hand-over carries a fault as its one line, so that line is what is read. A wrong guess costs a
few more tries at most.
"""

import re

from selfdebug.bot.github.events.handover import Handover
from selfdebug.bot.records.run import Outcome

PAUSES = (3, 15, 60, 300, 900, 2700)
"""Seconds before each further try. Together they outlast an hour's rate limit."""
_PASSING = re.compile(
    r"try again when GitHub has recovered|no answer from \S{1,300} \(|rate limit is used up"
    r"|(?:error:|HTTP) (?:5\d\d|429)\b.{0,300}the token and the network"
    r"|(?:early EOF|Connection reset|Empty reply|unexpected disconnect|Failed to connect"
    r"|Could not resolve host).{0,300}the token and the network"
    r"|the model server at \S{1,300} (?:is down|keeps limiting)|gave no answer in \d"
    r"|No Docker engine answers"
)


def is_passing(message: str) -> bool:
    return bool(_PASSING.search(message[:2000]))


def passing_fault(handover: Handover) -> str:
    """The fault that a later try may not meet; empty if there is none."""
    faults = [record.message for record in handover.records if record.outcome is Outcome.ERROR]
    if handover.outcome == Outcome.ERROR:
        faults.append(handover.summary)
    return next(filter(is_passing, faults), "")
