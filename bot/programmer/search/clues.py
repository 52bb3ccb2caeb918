"""Reads from the failures the strings that an edit may need."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from selfdebug.bot.evidence.outline import parse
from selfdebug.sandbox.results import TestResult

_STRING = r"""(?:'(?:[^'\\\n]|\\.){0,300}+'|"(?:[^"\\\n]|\\.){0,300}+")"""
_COMPARISON = re.compile(rf"({_STRING}) [=!]= b?({_STRING})")
_MOST_FAILURES = 5
_MOST_TEXTS = 40
_MOST_DIFFERENCES = 4
_LONGEST_SOURCE = 4000


@dataclass(frozen=True)
class Difference:
    """Where two compared strings part. Which of them the test expected is not known."""

    before: str
    one: str
    other: str
    after: str


def texts(group: Sequence[TestResult], tests: str) -> tuple[str, ...]:
    sources = []
    for failure in group[:_MOST_FAILURES]:
        sources += [value for frame in reversed(failure.frames) for _, value in frame.values]
        sources.append(failure.message)
    found = (
        literal
        for source in [*sources, tests]
        for literal in re.findall(_STRING, source[:_LONGEST_SOURCE])
    )
    return tuple(filter(None, map(_value, list(dict.fromkeys(found))[:_MOST_TEXTS])))


def differences(group: Sequence[TestResult]) -> tuple[Difference, ...]:
    found = (
        difference
        for failure in group[:_MOST_FAILURES]
        for one, other in _COMPARISON.findall(failure.message[:_LONGEST_SOURCE])[:1]
        for difference in _between(_value(one), _value(other))
    )
    return tuple(dict.fromkeys(found))[:_MOST_DIFFERENCES]


def _between(one: str, other: str) -> Iterator[Difference]:
    for kind, start, end, other_start, other_end in SequenceMatcher(None, one, other).get_opcodes():
        if kind != "equal":
            yield Difference(one[:start], one[start:end], other[other_start:other_end], one[end:])


def _value(literal: str) -> str:
    match parse(literal):
        case ast.Module(body=[ast.Expr(ast.Constant(str(value)))]):
            return value
    return ""
