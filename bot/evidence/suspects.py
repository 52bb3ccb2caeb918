"""Ranks the code that may hold the bug. docs/context.md gives the reason for each factor."""

import math
from dataclasses import replace

from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.outline import Shape, Unit
from selfdebug.bot.evidence.signals import Signals, gather
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.textsearch import search
from selfdebug.sandbox.results import TestResult

MOST_SUSPECTS = 60

_UNREACHED = 0.02
"""Code that never ran may be at fault for that very reason."""
_TRACED_POWER, _GUESSED_POWER = 1.3, 0.7
_LEAST_LOGIC, _MOST_LOGIC = 3, 400
# What a signal at full strength multiplies the odds by.
_FRAMED = 3
_TITLED = 12
_WORDED = 3
_NAMED = 3
_HOME = 3
_PATTERN = 4
_CHANGED = 8
_BLAMED = 1000

_LATER_GROUP = 0.6
_MOST_GROUPS = 4
_LONG_FUNCTION, _LONG_STATEMENT = 60, 10


def rank_suspects(case: Case) -> tuple[Suspect, ...]:
    """Best first, and never a test. Later groups of failures count for less."""
    sources = Sources(case.tree)
    best: dict[tuple[str, int], Suspect] = {}
    for number, group in enumerate(case.failures[:_MOST_GROUPS] or [()]):
        for suspect in _rank_group(case, group, sources):
            score = suspect.score * (_LATER_GROUP if number else 1)
            key = suspect.path, suspect.first_line
            if key not in best or score > best[key].score:
                best[key] = replace(suspect, score=score)
    ranked = sorted(best.values(), key=lambda s: (-s.score, s.path, s.first_line))
    return tuple(ranked[:MOST_SUSPECTS])


def _rank_group(case: Case, group: tuple[TestResult, ...], sources: Sources) -> list[Suspect]:
    """A score is the square root of the odds against the best suspect's."""
    gathered, query = gather(case, group, sources)
    odds = {key: _odds(signals) for key, signals in gathered.items() if signals.any}
    ranked = sorted(odds, key=lambda key: -odds[key])[:MOST_SUSPECTS]
    return [
        Suspect(
            path=path,
            first_line=unit.first_line,
            last_line=unit.last_line,
            name=unit.name,
            score=math.sqrt(odds[path, unit] / odds[ranked[0]]),
            line_scores=gathered[path, unit].line_scores
            or _matching_lines(path, unit, query, sources),
        )
        for path, unit in ranked
    ]


def _odds(signals: Signals) -> float:
    return math.prod(
        (
            (_UNREACHED + signals.reached) ** (_TRACED_POWER if signals.traced else _GUESSED_POWER),
            _LEAST_LOGIC + min(signals.logic, _MOST_LOGIC),
            _FRAMED**signals.framed,
            _TITLED**signals.titled,
            _WORDED**signals.worded,
            _NAMED**signals.named,
            _HOME**signals.home,
            _PATTERN**signals.pattern,
            _CHANGED**signals.changed,
            _BLAMED**signals.blamed,
        )
    )


def _matching_lines(path: str, unit: Unit, query: str, sources: Sources) -> dict[int, float]:
    """Where to look in a long unit that has no line in the coverage or the traceback."""
    if len(unit.lines) < (_LONG_FUNCTION if unit.shape is Shape.FUNCTION else _LONG_STATEMENT):
        return {}
    lines = sources.text(path, unit.lines).split("\n")
    matches = search(query, (("", line) for line in lines))
    return {unit.first_line + offset: score for offset, score in matches.items()}
