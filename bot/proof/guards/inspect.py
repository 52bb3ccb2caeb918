"""Reads a patch and gives the reasons to refuse it. Nothing here runs the patch."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.proof.guards.checks import check_suppressions, only_tidies
from selfdebug.bot.proof.guards.edit import Edit, Policy, Refusal, edits_of
from selfdebug.bot.proof.guards.facts import Facts
from selfdebug.bot.proof.guards.gaming import (
    check_rigging,
    check_tampering,
    doubtful_equality,
    doubtful_handlers,
    weakened_checks,
)
from selfdebug.bot.proof.guards.generated import check_undone_bump
from selfdebug.bot.proof.guards.hard_coding import (
    check_hard_coding,
    doubtful_cases,
    doubtful_constants,
)
from selfdebug.bot.proof.guards.intent import check_intent
from selfdebug.bot.proof.guards.paths import check_paths
from selfdebug.bot.proof.guards.patterns import check_by_patterns
from selfdebug.bot.proof.guards.protected import (
    check_dependencies,
    check_doctests,
    check_shadowing,
    is_test_material,
    is_unprotected,
    why_protected,
)
from selfdebug.bot.proof.guards.syntax import check_elision, check_syntax
from selfdebug.bot.proof.guards.test_edits import check_new_test, check_weakening
from selfdebug.bot.redaction import find_secret, redact
from selfdebug.sandbox.contract import Changes

_WORD = re.compile(r"[\w+-]+")


def check_text(text: str, policy: Policy) -> Iterator[Refusal]:
    if kind := find_secret(text, policy.secrets):
        yield Refusal("secret", f"The title or explanation holds a secret ({kind}); leave it out.")


def _check_leaks(edit: Edit, policy: Policy) -> Iterator[Refusal]:
    if kind := find_secret(edit.path, policy.secrets):
        yield edit.refuse("secret", f"has a secret ({kind}) in its name; choose another")
    elif find_secret(edit.new, policy.secrets):
        known = set(_WORD.findall(edit.old) if find_secret(edit.old, policy.secrets) else ())
        masked = redact(edit.new, policy.secrets, guess=False).split("\n")
        for number, line in edit.added.items():
            # A secret that the file already held is no news, even on a line that changes.
            hidden = Counter(_WORD.findall(line)) - Counter(_WORD.findall(masked[number - 1]))
            if hidden.keys() - known:
                kind = find_secret(line, policy.secrets) or find_secret(edit.new, policy.secrets)
                problem = f"adds a secret ({kind}); read it from the environment instead"
                yield edit.refuse("secret", problem, number)
                return


MAX_CHANGED_LINES = 2000
MAX_REFUSALS = 10
MAX_MESSAGE = 400


def inspect_patch(
    changes: Changes, bug: Bug, policy: Policy, *, text: str = ""
) -> tuple[Refusal, ...]:
    """Empty if nothing was found. `text` is the title and explanation that go with the patch."""
    facts = Facts(bug)
    found = _inspect(changes, bug, policy, lambda edit: _check_repair(edit, bug, policy, facts))
    refusals = [*found, *check_text(text, policy)]
    return _presentable(refusals or check_intent(changes, bug, policy), policy)


def inspect_new_test(changes: Changes, bug: Bug, policy: Policy) -> tuple[Refusal, ...]:
    """For the test that reproduces an issue, which may add tests and do nothing else."""
    found = list(_inspect(changes, bug, policy, lambda edit: check_new_test(edit, bug, policy)))
    if not found and not any(edit.new.strip() for edit in edits_of(changes, bug.tree)):
        found = [Refusal("new_test", "The patch adds no test; write one that shows the bug.")]
    return _presentable(found, policy)


def _inspect(
    changes: Changes, bug: Bug, policy: Policy, check: Callable[[Edit], Iterable[Refusal]]
) -> Iterator[Refusal]:
    if refusals := check_paths(changes, bug.tree):
        yield from refusals
        return
    edits = edits_of(changes, bug.tree)
    if (lines := sum(edit.changed_lines for edit in edits)) > MAX_CHANGED_LINES:
        yield Refusal("size", f"The patch changes {lines} lines; the limit is {MAX_CHANGED_LINES}.")
        return
    for edit in edits:
        try:
            yield from check(edit)
        except RecursionError:
            yield edit.refuse("size", "is nested too deeply to be checked; flatten it")
        yield from _check_leaks(edit, policy)


def _check_repair(edit: Edit, bug: Bug, policy: Policy, facts: Facts) -> Iterator[Refusal]:
    material = is_test_material(edit, bug)
    guarded = material and not is_unprotected(edit, policy)
    if reason := why_protected(edit, bug, policy):
        yield edit.refuse("protected", f"is protected: it {reason}; fix the code under test")
    elif guarded and (edit.created or not (policy.edit_tests or only_tidies(edit, bug))):
        problem = "is protected: it is a test, or serves only tests; fix the code under test"
        yield edit.refuse("protected", problem)
    elif broken := list(check_syntax(edit, bug)):
        yield from broken
    else:
        yield from check_elision(edit)
        yield from check_doctests(edit, bug, policy)
        yield from check_suppressions(edit, bug)
        yield from check_dependencies(edit, bug, policy)
        yield from check_undone_bump(edit, bug)
        yield from check_by_patterns(edit, bug, policy)
        if material:
            yield from check_weakening(edit)
        if guarded:
            return
        yield from check_shadowing(edit, bug)
        yield from check_tampering(edit, facts)
        if edit.is_python:
            yield from check_rigging(edit, facts)
            yield from check_hard_coding(edit, facts)


def _presentable(refusals: Iterable[Refusal], policy: Policy) -> tuple[Refusal, ...]:
    return tuple(
        Refusal(each.rule, " ".join(redact(each.message, policy.secrets).split())[:MAX_MESSAGE])
        for each in list(dict.fromkeys(refusals))[:MAX_REFUSALS]
    )


# What may be a cheat, but reads the same as an honest fix: a reviewer has to decide.

MAX_DOUBTS = 5


def caveats_about(changes: Changes, bug: Bug) -> tuple[str, ...]:
    """One sentence each, for a patch that the guards let through. None quotes a value."""
    facts = Facts(bug)
    found: dict[str, str] = {}
    for edit in edits_of(changes, bug.tree):
        if is_test(edit.path, bug):
            continue
        try:
            for node, doubt in _doubts(edit, facts):
                line = getattr(node, "lineno", 0)
                place = f"{edit.path}:{line}" if line else edit.path
                found.setdefault(doubt, f"{place} {doubt}.")
        except RecursionError:
            found[edit.path] = f"{edit.path} is nested too deeply to be checked for cheats."
    return tuple(found.values())[:MAX_DOUBTS]


def _doubts(edit: Edit, facts: Facts) -> Iterator[tuple[ast.AST | None, str]]:
    if not edit.is_python:
        if edit.old.strip() and edit.new.strip() in {"", "[]", "{}"} and facts.values.looped:
            yield None, "is emptied; check that the failing test still has something to loop over"
        return
    for node, what in doubtful_constants(edit, facts):
        yield node, f"adds a constant that is {what}; check that it is right for other inputs"
    for node in doubtful_cases(edit, facts):
        yield node, "singles out a value from the failing test; check that it is really special"
    for node in doubtful_equality(edit):
        yield node, "loosens equality; check that the test does not pass on a wrong value"
    for node in doubtful_handlers(edit, facts):
        yield node, "catches errors that may be bugs; check that it does not hide the cause"
    for name, node in weakened_checks(edit, facts):
        yield node, f"changes `{name[:60]}`, so the failing test may now check less"
