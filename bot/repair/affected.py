"""Which tests a patch can reach."""

import math
from collections.abc import Iterable
from functools import lru_cache

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.guards.parsing import parse
from selfdebug.bot.repair.importers import importers_of
from selfdebug.bot.repair.survey import Survey
from selfdebug.bot.tree import MAX_TEXT_BYTES
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.inside.selfdebug_warm.edits import Module, Unsafe
from selfdebug.sandbox.results import TestResult

_QUICK_SECONDS = 0.02


def affected_tests(changes: Changes, case: Case, survey: Survey) -> list[str] | None:
    """Of the tests that passed, the likeliest to break first. None if any of them may be."""
    if not all(path.endswith(".py") for path in changes):
        return None
    lines: dict[str, frozenset[int]] = {}
    whole_modules = []
    for path, file in changes.items():
        edited = _edited_lines(case.tree.file(path), file)
        # With no record of what ran on import, any line may have.
        if edited is None or not survey.shared_lines:
            whole_modules.append(path)
        elif edited.isdisjoint(survey.shared_lines.get(path, ())):
            lines[path] = edited
        else:
            whole_modules.append(path)
    importers = importers_of(whole_modules, case.tree)

    def is_reached(test: TestResult) -> bool:
        ran = case.coverage.get(test.id)
        if ran is None or test.id in survey.untraced:
            return True
        if any(not edited.isdisjoint(ran.get(path, ())) for path, edited in lines.items()):
            return True
        homes = (test.path, test.id.partition("::")[0], *ran) if importers else ()
        # A doctest's own text is not in the graph, unless it is part of a module.
        is_text = bool(importers) and not test.path.endswith(".py")
        return is_text or not importers.isdisjoint(homes)

    return quickest_first(filter(is_reached, passed_tests(survey)), changes, case)


def passed_tests(survey: Survey) -> list[TestResult]:
    passed = survey.baseline.passed
    return [test for test in survey.baseline.results.values() if test.id in passed]


def quickest_first(tests: Iterable[TestResult], changes: Changes, case: Case) -> list[str]:
    """Those known to run a changed file lead. Tests of like speed keep their order, and so
    their shared fixtures."""

    def rank(test: TestResult) -> tuple[bool, int]:
        speed = math.ceil(math.log(max(test.seconds / _QUICK_SECONDS, 1), 5))
        return changes.keys().isdisjoint(case.coverage.get(test.id, ())), speed

    return [test.id for test in sorted(tests, key=rank)]


def _edited_lines(old: File | None, new: File | None) -> frozenset[int] | None:
    """The old lines that lead to a difference. None if more changes than functions' bodies."""
    if not old or not new or old.executable != new.executable:
        return None
    if max(len(old.data), len(new.data)) > MAX_TEXT_BYTES:
        return None
    try:
        return frozenset().union(*(edit.lines for edit in _module(old.data).edits(new.data)))
    except (Unsafe, RecursionError):
        return None


@lru_cache(maxsize=8)
def _module(data: bytes) -> Module:
    return Module(data, parse)
