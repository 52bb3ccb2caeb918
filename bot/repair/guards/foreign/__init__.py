"""Guards for languages other than Python."""

from collections.abc import Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.grammars import grammar_of
from selfdebug.bot.evidence.roles import looks_like_test
from selfdebug.bot.repair.guards.contract import Policy, Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.foreign.gaming import check_gaming, check_hard_coding
from selfdebug.bot.repair.guards.foreign.inline import check_inline_tests
from selfdebug.bot.repair.guards.foreign.settings import why_settled
from selfdebug.bot.repair.guards.foreign.testcode import check_added_tests, check_edited_tests
from selfdebug.bot.repair.guards.syntax import check_syntax
from selfdebug.bot.repair.guards.tidying import mends_a_check


def is_foreign(edit: Edit) -> bool:
    return bool(grammar_of(edit.path))


def check_foreign(edit: Edit, case: Case, policy: Policy) -> Iterator[Refusal]:
    if edit.is_python or mends_a_check(edit, case):
        return
    if reason := why_settled(edit):
        yield edit.refuse("protected", f"is protected: it {reason}; fix the code under test")
    elif edit.path in case.test_files or looks_like_test(edit.path):
        yield from check_edited_tests(edit)
    else:
        yield from check_inline_tests(edit, case, policy)
        yield from check_gaming(edit)
        yield from check_hard_coding(edit, case)


def check_foreign_test(edit: Edit, case: Case) -> Iterator[Refusal]:
    """An issue's test is frozen by the file, so it must have a file of its own."""
    if not edit.created or not looks_like_test(edit.path) or why_settled(edit):
        names = "tests/NAME.rs, NAME_test.go or NAME.test.js"
        yield edit.refuse("new_test", f"is not a new test file; write {names}, and no fix yet")
    elif broken := list(check_syntax(edit, case)):
        yield from broken
    else:
        yield from check_added_tests(edit)
