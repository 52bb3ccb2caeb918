"""Reads a patch and gives the reasons to refuse it. Nothing here runs the patch."""

from collections.abc import Callable, Iterable, Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.guards.contract import Policy, Refusal
from selfdebug.bot.repair.guards.dependencies import check_dependencies
from selfdebug.bot.repair.guards.doctests import check_doctests
from selfdebug.bot.repair.guards.edit import Edit, edits_of
from selfdebug.bot.repair.guards.elision import check_elision
from selfdebug.bot.repair.guards.facts import Facts
from selfdebug.bot.repair.guards.foreign import check_foreign
from selfdebug.bot.repair.guards.hardcoding import check_hard_coding
from selfdebug.bot.repair.guards.intent import check_intent
from selfdebug.bot.repair.guards.leaks import check_leaks, check_text
from selfdebug.bot.repair.guards.paths import check_paths
from selfdebug.bot.repair.guards.protected import is_test_material, why_fixed
from selfdebug.bot.repair.guards.reproduction import check_new_test
from selfdebug.bot.repair.guards.rigging import check_rigging
from selfdebug.bot.repair.guards.shadowing import check_shadowing
from selfdebug.bot.repair.guards.suppressions import check_suppressions
from selfdebug.bot.repair.guards.syntax import check_syntax
from selfdebug.bot.repair.guards.tampering import check_tampering
from selfdebug.bot.repair.guards.tidying import mends_a_check
from selfdebug.bot.repair.guards.weakening import check_weakening
from selfdebug.sandbox.contract import Changes

MAX_CHANGED_LINES = 2000
MAX_REFUSALS = 10
MAX_MESSAGE = 400


def inspect_patch(
    changes: Changes, case: Case, policy: Policy, *, text: str = ""
) -> tuple[Refusal, ...]:
    """Empty if nothing was found. `text` is the title and explanation that go with the patch."""
    facts = Facts(case)
    found = _inspect(changes, case, policy, lambda edit: _check_repair(edit, case, policy, facts))
    refusals = [*found, *check_text(text, policy)]
    return _presentable(refusals or check_intent(changes, case, policy), policy)


def inspect_new_test(changes: Changes, case: Case, policy: Policy) -> tuple[Refusal, ...]:
    """For the test that reproduces an issue, which may add tests and do nothing else."""
    found = list(_inspect(changes, case, policy, lambda edit: check_new_test(edit, case, policy)))
    if not found and not any(edit.new.strip() for edit in edits_of(changes, case.tree)):
        found = [Refusal("new_test", "The patch adds no test; write one that shows the bug.")]
    return _presentable(found, policy)


def _inspect(
    changes: Changes, case: Case, policy: Policy, check: Callable[[Edit], Iterable[Refusal]]
) -> Iterator[Refusal]:
    if refusals := check_paths(changes, case.tree):
        yield from refusals
        return
    edits = edits_of(changes, case.tree)
    if (lines := sum(edit.changed_lines for edit in edits)) > MAX_CHANGED_LINES:
        yield Refusal("size", f"The patch changes {lines} lines; the limit is {MAX_CHANGED_LINES}.")
        return
    for edit in edits:
        try:
            yield from check(edit)
        except RecursionError:
            yield edit.refuse("size", "is nested too deeply to be checked; flatten it")
        yield from check_leaks(edit, policy)


def _check_repair(edit: Edit, case: Case, policy: Policy, facts: Facts) -> Iterator[Refusal]:
    is_test = is_test_material(edit, case)
    if reason := why_fixed(edit, case, policy):
        yield edit.refuse("protected", f"is protected: it {reason}; fix the code under test")
    elif is_test and (edit.created or not (policy.edit_tests or mends_a_check(edit, case))):
        problem = "is protected: it is a test, or serves only tests; fix the code under test"
        yield edit.refuse("protected", problem)
    elif broken := list(check_syntax(edit, case)):
        yield from broken
    else:
        yield from check_elision(edit)
        yield from check_doctests(edit, case, policy)
        yield from check_suppressions(edit, case)
        yield from check_dependencies(edit, case, policy)
        yield from check_foreign(edit, case, policy)
        if is_test:
            yield from check_weakening(edit)
            return
        yield from check_shadowing(edit, case)
        yield from check_tampering(edit, facts)
        if edit.is_python:
            yield from check_rigging(edit, facts)
            yield from check_hard_coding(edit, facts)


def _presentable(refusals: Iterable[Refusal], policy: Policy) -> tuple[Refusal, ...]:
    return tuple(
        Refusal(each.rule, " ".join(redact(each.message, policy.secrets).split())[:MAX_MESSAGE])
        for each in list(dict.fromkeys(refusals))[:MAX_REFUSALS]
    )
