"""Reads a patch and gives the reasons to refuse it. Nothing here runs the patch."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.additions import disturbance, holds_tests, without_added_tests
from selfdebug.bot.proof.guards.checks import check_suppressions, only_tidies
from selfdebug.bot.proof.guards.edit import Edit, Policy, Refusal, edits_of
from selfdebug.bot.proof.guards.flaky_fixes import check_flaky_fix
from selfdebug.bot.proof.guards.gaming import check_gaming, check_inline_tests
from selfdebug.bot.proof.guards.generated import check_undone_bump
from selfdebug.bot.proof.guards.intent import check_intent
from selfdebug.bot.proof.guards.paths import check_paths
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
from selfdebug.bot.proof.guards.updates import check_update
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
    repairs = cache(
        lambda: {e.path: e for e in edits_of(without_added_tests(changes, bug), bug.tree)}
    )

    def check(edit: Edit) -> Iterator[Refusal]:
        if repair := repairs().get(edit.path):
            return _check_repair(repair, bug, policy)
        return _check_added_tests(edit, bug, policy)

    refusals = [*_inspect(changes, bug, policy, check), *check_text(text, policy)]
    refusals = refusals or list(check_update(changes, bug))
    return _presentable(refusals or check_intent(changes, bug), policy)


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


def _check_added_tests(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    if reason := why_protected(edit, bug, policy):
        yield edit.refuse("protected", f"is protected: it {reason}; fix the code under test")
    yield from check_syntax(edit, bug)
    yield from check_shadowing(edit, bug)


def _check_repair(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    material = is_test_material(edit, bug)
    guarded = material and not is_unprotected(edit, policy)
    if reason := why_protected(edit, bug, policy):
        yield edit.refuse("protected", f"is protected: it {reason}; fix the code under test")
    elif guarded and (edit.created or not (policy.edit_tests or only_tidies(edit, bug))):
        if holds_tests(edit, bug) and (found := disturbance(edit)):
            problem = f"{found[0]}; tests are protected, and may only be added"
            yield edit.refuse("protected", problem, found[1])
        else:
            problem = "is protected: it is a test, or serves only tests; fix the code under test"
            yield edit.refuse("protected", problem)
    elif broken := list(check_syntax(edit, bug)):
        yield from broken
    else:
        yield from check_elision(edit)
        yield from check_flaky_fix(edit, bug)
        yield from check_doctests(edit, bug, policy)
        yield from check_suppressions(edit, bug)
        yield from check_dependencies(edit, bug, policy)
        yield from check_undone_bump(edit, bug)
        if material and not only_tidies(edit, bug):
            yield from check_weakening(edit)
        if not guarded:
            yield from check_shadowing(edit, bug)
        if not (guarded or only_tidies(edit, bug)):
            yield from check_inline_tests(edit, bug, policy)
            yield from check_gaming(edit)


def _presentable(refusals: Iterable[Refusal], policy: Policy) -> tuple[Refusal, ...]:
    return tuple(
        Refusal(each.rule, " ".join(redact(each.message, policy.secrets).split())[:MAX_MESSAGE])
        for each in list(dict.fromkeys(refusals))[:MAX_REFUSALS]
    )
