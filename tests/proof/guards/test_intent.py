import pytest

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.github.views import report_body
from selfdebug.bot.proof.guards.intent import check_intent, undone_intent
from selfdebug.bot.records.task import Change, Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from tests.support.model import edit
from tests.support.repos import commit, git, make_repo

BEFORE = "def postage(total):\n    return 0 if total >= 50 else 5\n"
TEST = "from shop import postage\n\n\ndef test_free():\n    assert postage(60) == 0\n"
OUTDATED = "TEST_OUTDATED: " + edit("test_shop.py", "postage(60)", "postage(80)", "75 is meant.")


@pytest.fixture
def pull(tmp_path):
    repo = make_repo(tmp_path, {"shop.py": BEFORE, "test_shop.py": TEST})
    base = git(repo, "rev-parse", "HEAD")
    commit(repo, {"shop.py": BEFORE.replace("50", "75"), "NEWS.md": "Dearer postage.\n"})
    change = Change(title="Raise the bar", description="Postage is free from 75 now.", base=base)
    return repo, Task(change=change)


def test_a_test_that_a_pull_request_outdates_gets_a_suggestion_and_no_undoing(pull, repair, model):
    undo = edit("shop.py", ">= 75", ">= 50", "The bar is too high.")
    model.will_reply(undo, OUTDATED)

    record = repair(*pull)

    prompt = record.rounds[0].exchanges[0].prompt[1].content
    assert "free from 75 now" in prompt and "-    return 0 if total >= 50 else 5" in prompt
    assert [past.verdict for past in record.rounds] == ["refused", "declined"]
    assert (record.outcome, record.reason, record.patch) == ("not_fixed", "test_outdated", "")
    assert "its suggested change makes it pass" in record.message
    assert "+    assert postage(80) == 0" in report_body(record)


def test_with_edit_tests_the_outdated_test_is_changed_in_a_proven_draft(pull, repair, model):
    model.will_reply(OUTDATED)

    record = repair(*pull, edit_tests=True)

    assert (record.outcome, record.proof.edited_tests) == ("fixed", ("test_shop.py",))
    assert record.caveats


OLD = "def fee(total):\n    if total >= 0:\n        return 5\n"
RED = "def fee(total):\n    if total > 0:\n        log(total)\n        return 12\n"


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (OLD + "# mended\n", "refused"),
        (RED.replace("12", "2 + 3"), "doubted"),
        (RED.replace("> 0", ">= 0"), "doubted"),
        (RED.replace("        log(total)\n", ""), "doubted"),
        (RED.replace("log(total)", "log(str(total))"), "passed"),
    ],
)
def test_a_slip_may_be_mended_but_a_purpose_not_undone(new, verdict):
    case = Bug(
        task=Task(change=Change(title="Charge 12, and log it")),
        tree=SourceTree.of({"fee.py": RED}),
        test_files=frozenset(),
        test_command="pytest",
        before_change={"fee.py": File(OLD.encode())},
    )
    changes = {"fee.py": File(new.encode())}

    doubted = "doubted" if list(undone_intent(changes, case)) else "passed"
    assert ("refused" if list(check_intent(changes, case)) else doubted) == verdict


def test_an_edited_doctest_counts_as_an_edited_test(tmp_path, repair, model):
    code = 'def two():\n    """\n    >>> two()\n    1\n    """\n    return 2\n'
    model.will_reply("TEST_OUTDATED: " + edit("m.py", "    1", "    2", "It is two."))

    record = repair(
        make_repo(tmp_path, {"m.py": code}), test="python -m doctest m.py", edit_tests=True
    )

    assert record.proof.edited_tests == ("m.py",) and record.caveats


def test_the_fixers_may_take_out_what_a_pull_request_left_unused(tmp_path, repair, model):
    repo = make_repo(tmp_path, {"api/shop.py": BEFORE, "api/test_shop.py": TEST})
    change = Change(title="Add an import", base=git(repo, "rev-parse", "HEAD"))
    commit(repo, {"api/shop.py": "import os\n" + BEFORE})
    lint = "ruff check --select F ."

    record = repair(repo, Task(change=change), directory="api", checks=[lint])

    assert (record.outcome, record.caveats, model.requests) == ("fixed", (), [])
    assert record.setting.command_for(record.proof) == f"{lint} && python -m pytest"
