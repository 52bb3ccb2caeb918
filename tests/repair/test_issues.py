from selfdebug.bot.records.task import Issue, Task
from tests.support.model import edit, new_file
from tests.support.repos import git, make_repo
from tests.support.runs import FIX, STATS

UNTESTED = STATS | {
    "tests/test_stats.py": "from stats import spread\n\n\ndef test_spread():\n    spread([1])\n"
}
ISSUE = Task(issue=Issue.from_text("mean is too low\nmean([12, 24, 45]) gives 20.25, not 27."))


def reply_with_test(assertion):
    test = f"from stats import mean\n\n\ndef test_mean():\n    assert {assertion}\n"
    return new_file("tests/test_mean.py", test, "This checks the reported example.")


def test_the_test_is_written_first_then_frozen_and_shipped(repair, model, tmp_path):
    repo = make_repo(tmp_path, UNTESTED)
    model.will_reply(
        reply_with_test("mean([12, 24, 45]) == 27"), edit("tests/test_mean.py", "27", "20.25"), FIX
    )

    record = repair(repo, ISSUE, edit_tests=True)

    assert [past.verdict for past in record.test_rounds] == ["reproduced"]
    assert [past.verdict for past in record.rounds] == ["refused", "proven"]
    assert record.proof.added_tests == ("tests/test_mean.py",)
    git(repo, "apply", "--index", stdin=record.patch.encode())
    assert git(repo, "write-tree") == record.proof.tree
    assert "== 27" in (repo / "tests/test_mean.py").read_text()


def test_a_test_that_expects_the_bug_or_is_itself_broken_is_not_kept(repair, model, tmp_path):
    model.will_reply(
        reply_with_test("mean([12, 24, 45]) == 20.25"),
        reply_with_test("maen([12, 24, 45]) == 27"),
        FIX,
    )

    record = repair(make_repo(tmp_path, UNTESTED), ISSUE)

    assert (record.outcome, record.patch, record.rounds) == ("not_reproduced", "", ())
    assert [past.summary for past in record.test_rounds[:2]] == [
        "the test does not fail on the current code",
        "the test itself is broken",
    ]
    assert record.test_rounds[2].verdict == "refused"
