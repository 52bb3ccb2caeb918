"""Refuses what honest code never does: it sees the runner, ends it, skips, or equals anything."""

import re
from collections.abc import Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.edit import Edit, Policy, Refusal
from selfdebug.sandbox.languages.registry import LANGUAGES
from selfdebug.sandbox.languages.rules import Rules, newly_matched

_MAY_EXIT = re.compile(r"\b(?:[eE]xit|main|fork)\s*+\(|\bargv\b")
"""A program's entry point, or a process of its own."""


def check_gaming(edit: Edit) -> Iterator[Refusal]:
    rules, patterns = edit.rules, cheats(edit.rules)
    if _MAY_EXIT.search(edit.old or edit.new) or "fork(" in edit.new:
        patterns = [each for each in patterns if each[1] != rules.exits]
    if not _serves_runner(edit):
        patterns += [("detects the test runner", rules.detects_runner)]
        patterns += [("skips the test", rules.skips_its_test)]
    patterns += [("makes a value equal anything", rules.equals_anything)]
    for what, pattern in patterns:
        # A directive is a comment.
        if found := newly_matched(pattern, *(edit.texts if pattern[:2] == "//" else edit.code)):
            problem = f"{what} (`{found[0]}`); code must behave the same outside tests"
            yield edit.refuse("gaming", problem, found[1])


def cheats(rules: Rules) -> list[tuple[str, str]]:
    """What neither a test nor the code under test may do, each with its pattern."""
    return [
        ("ends the process as if all were well", rules.exits),
        ("prints what the test runner would", rules.forges_output),
        ("changes how tests check their results", rules.rewires_assertions),
    ]


def meddling(edit: Edit, bug: Bug) -> int:
    """The line of new code that could reach the test run, but that honest code has too; or 0."""
    names = (re.findall(r"\b(?:test_|Test[A-Z])\w+", t.id) for group in bug.failures for t in group)
    named = "|".join(sorted({rf"[\"'/.]{name}\b" for each in names for name in each})[:100])
    if _serves_runner(edit) or edit.is_prose:
        return 0
    found = (newly_matched(pattern, *edit.code) for pattern in (edit.rules.meddles, named))
    # A file that did so before does it for a living.
    return next((line for text, line in filter(None, found) if text not in edit.code[0]), 0)


def _serves_runner(edit: Edit) -> bool:
    return bool(edit.rules.serves_runner and re.search(edit.rules.serves_runner, edit.code[0]))


def check_inline_tests(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    advice = "fix the code under test"
    if policy.edit_tests:
        advice = "`edit_tests` covers only tests in files of their own"
    # A doc test's id is its place among those of its item, so a new one could take it.
    is_red = any(t.doctest and t.path == edit.path for group in bug.failures for t in group)
    if is_red and edit.new.count("```") > edit.old.count("```"):
        yield edit.refuse("protected", f"adds a doc test beside a failing one; {advice}")
    for language in LANGUAGES:
        if what := language.rules.altered_inline_tests(edit, bug.tree):
            yield edit.refuse("protected", f"adds, alters or removes {what}; {advice}")
