"""Maven and Gradle run many tasks in one step, and end by naming the one that failed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_VERDICT = re.compile(
    r"\[ERROR\] Failed to execute goal (?:[^\s:]+:(?P<goal>\S+) (?:(?P<id>\(\S+\)) )?)?"
    r"(?:on project (?P<project>[^\s:]+))?:? ?|^Execution failed for task '(?P<task>.+)'\.$"
    r"|^\* What went wrong:$"
)
_GOAL_START = re.compile(r"\[INFO\] --- \S+ (\(\S+\) @ \S+)")


@dataclass(frozen=True)
class FailedTask:
    name: str
    lines: Sequence[str]
    """The step's output, without that of the goals that passed: their errors were tolerated."""
    reason: int
    """The number of the line that best says why."""


def failed_task(output: Sequence[str]) -> FailedTask | None:
    verdicts = [(n, found) for n, line in enumerate(output) if (found := _VERDICT.search(line))]
    if not verdicts:
        return None
    end, verdict = verdicts[-1]
    own: list[str] = []
    is_own = not any(map(_GOAL_START.match, output))
    for line in output[:end]:
        if goal := _GOAL_START.match(line):
            is_own = goal[1] == f"{verdict['id']} @ {verdict['project']}"
            own = [] if is_own else own  # A script may have tried the build before.
        if is_own:
            own.append(line)
    lines = [*own, output[end][verdict.end() :], *output[end + 1 :]]
    # A goal's verdict may only say to look above.
    errors = (n for n, line in enumerate(own) if re.match(r"\[ERROR\] +\S|\[WARN.* failed", line))
    name = verdict["goal"] or verdict["task"] or ""
    return FailedTask(name, lines, next(errors, len(own)))
