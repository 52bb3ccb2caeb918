"""The values in a runner's account of a failure, which may come from data files or generators."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from selfdebug.bot.repair.guards.folding import UNKNOWN, fold
from selfdebug.bot.repair.guards.parsing import parse
from selfdebug.sandbox.results import TestResult

MAX_REPORT_CHARS = 20_000

_LITERAL = re.compile(
    r"'(?:[^'\\\n]|\\.){0,500}+'|\"(?:[^\"\\\n]|\\.){0,500}+\"|(?<![\w.])-?\d++(?:\.\d++)?(?!\w)"
    r"|\[[^\[\]\n]{0,500}+\]|\b(?:True|False|None)\b"
)
_CALL = re.compile(r"(?m)^(?:E?[ +]*+(?:where|and) [^\n(]*+\(| *+\w++ ?= ?)(.*)")
_COMPARISON = re.compile(r"(?i) (?:==|!=|is) |\bexpected\b")
_DOCTEST_OUTPUT = re.compile(r"(?m)^Got:\n *+(.+)")


def compared_values(result: TestResult) -> tuple[list[Any], list[Any]]:
    """The two sides of the failed comparison. By custom, the first is what the code gave."""
    if result.doctest and (got := _DOCTEST_OUTPUT.search(result.details[:MAX_REPORT_CHARS])):
        return list(_literals(got[1])), []
    headline = result.message[:MAX_REPORT_CHARS].partition("\n")[0]
    if found := _COMPARISON.search(headline):
        return list(_literals(headline[: found.start()])), list(_literals(headline[found.end() :]))
    return [], []


def reported_inputs(result: TestResult) -> Iterator[Any]:
    account = f"{result.message[:MAX_REPORT_CHARS]}\n{result.details[:MAX_REPORT_CHARS]}"
    for arguments in _CALL.findall(account):
        yield from _literals(arguments)


def evaluate(text: str) -> Any:
    match parse(text):
        case ast.Module([ast.Expr(value)]):
            return fold(value)
    return UNKNOWN


def _literals(text: str) -> Iterator[Any]:
    return (value for value in map(evaluate, _LITERAL.findall(text)) if value is not UNKNOWN)
