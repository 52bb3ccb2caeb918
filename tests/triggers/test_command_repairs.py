"""`/selfdebug` through whole repairs."""

import pytest

from selfdebug.bot.github import markers
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.recorder import Observer
from selfdebug.bot.triggers.handover import Handover, Propose, Thread
from selfdebug.bot.triggers.ledger import Ledger
from tests.support.model import edit, new_file
from tests.support.records import FIX, fixed_record
from tests.support.red_ci import MEND_SLIP, WITH_A_SLIP, red_pull
from tests.support.sweeps import FIX_ADD, FIX_SHOUT, NO_FIX, ONE_BUG, SHOUT, TWO_BUGS, configured

GREEN = ONE_BUG | FIX
TEST_SHOUT = new_file("test_voice.py", TWO_BUGS["test_voice.py"])
WITH_SUM = edit("calc.py", "    return a - b", "    return sum((a, b))", "`add` subtracts.")
SHOUT_FAILS = """
=========================== short test summary info ============================
FAILED test_voice.py::test_shout - AssertionError: assert 'a' == 'A'
========================= 1 failed, 1 passed in 0.02s ==========================
"""


@pytest.fixture
def create(github):
    return lambda files: github.create_repo("acme/calc", configured(files))


def status(item):
    [ours] = [comment for comment in item.comments if markers.read(comment.body)]
    assert not markers.read(ours.body).working
    return ours


def our_pull(bot, repo):
    step = Propose(record=fixed_record(repo.git_dir), target=Target(repo="acme/calc", base="main"))
    bot.deliver(repo, Handover.skipped("", step))
    return repo.pulls[-1]


def test_issue_gets_one_pull_request_that_closes_it(bot, create, model):
    repo = create(GREEN | {"voice.py": SHOUT})
    issue = repo.open_issue("🔥 声が小さい", author="ann")
    repo.comment(issue.number, "shout('a') gives 'a'.", author="bob")
    event, saved = repo.comment(issue.number, "/selfdebug look in voice.py"), []
    model.will_reply(TEST_SHOUT, FIX_SHOUT)

    handover = bot.run(repo, event, observer=Observer(saved=saved.append))
    bot.deliver(repo, handover)
    bot.run(repo, event)

    [pull] = repo.pulls
    assert f"Fixes #{issue.number}" in pull.body
    assert "shout('a')" in repo.read(pull.head, "test_voice.py")
    assert "look in voice.py" in model.prompts[0] and "gives 'a'" in model.prompts[0]
    assert f"/pull/{pull.number}" in status(issue).body
    assert any("- Round 1: under way" in body for body in status(issue).earlier)
    assert (len(model.requests), saved[-1].outcome) == (2, "fixed")


@pytest.mark.slow
def test_issue_that_is_not_reproduced_is_tried_again_and_then_revised(bot, create, model):
    repo = create(GREEN | {"voice.py": SHOUT})
    issue = repo.open_issue("shout() is wrong")
    model.will_reply(NO_FIX)
    bot.run(repo, repo.comment(issue.number, "/selfdebug"))
    assert "What was tried" in status(issue).body and "What is needed" in status(issue).body

    model.will_reply(
        TEST_SHOUT, FIX_SHOUT, TEST_SHOUT, FIX_SHOUT.replace("text.upper()", "str.upper(text)")
    )
    bot.run(repo, repo.comment(issue.number, "/selfdebug it should give capitals"))
    bot.run(repo, repo.comment(issue.number, "/selfdebug call it on the class"))

    [pull] = repo.pulls
    assert "+def test_shout" in model.prompts[-2]
    assert "str.upper(text)" in repo.read(pull.head, "voice.py")
    assert f"Fixes #{issue.number}" in pull.body


@pytest.mark.slow
def test_red_pull_request_is_fixed_on_its_merge_revised_and_then_declined(bot, create, model):
    repo = create(GREEN)
    repo.push("topic", WITH_A_SLIP)
    red = repo.open_pull("topic")
    repo.push("main", {"notes.txt": "later"})
    model.will_reply(FIX_ADD, WITH_SUM)

    bot.run(repo, repo.comment(red.number, "/selfdebug"))
    [_, fix] = repo.pulls
    assert (fix.base, repo.read(fix.head, "notes.txt")) == ("topic", "later")

    bot.run(repo, repo.review_comment(fix.number, "/selfdebug use sum", path="calc.py", line=2))
    assert "sum((a, b))" in repo.read(fix.head, "calc.py")
    assert "calc.py, line 2" in model.prompts[1] and "+    return a + b" in model.prompts[1]

    repo.close(fix.number)
    bot.run(repo, repo.comment(red.number, "/selfdebug"))
    assert "A person closed" in status(red).body
    assert (repo.pulls, len(model.requests)) == ([red, fix], 2)


@pytest.mark.slow
def test_fork_gets_the_patch_in_a_comment(bot, create, github, model):
    repo = create(GREEN)
    fork = repo.fork("eve")
    head = fork.push("topic", WITH_A_SLIP, author="eve")
    pull = repo.open_pull("topic", fork=fork)
    github.clock.advance(minutes=1)
    model.will_reply(FIX_ADD)

    bot.run(repo, repo.comment(pull.number, "/selfdebug"))

    assert "+    return a + b" in status(pull).body and head[:7] in status(pull).body
    assert (repo.pulls, repo.branches) == ([pull], ["main"])


@pytest.mark.slow
def test_persons_commit_on_our_branch_is_never_replaced(bot, create, model):
    repo = create(ONE_BUG)
    pull = our_pull(bot, repo)
    theirs = repo.push(pull.head, {"voice.py": SHOUT})
    bot.run(repo, repo.comment(pull.number, "/selfdebug use sum"))
    assert (repo.head(pull.head), model.requests) == (theirs, [])
    assert "A person has pushed" in status(pull).body

    theirs = repo.push(pull.head, {"test_voice.py": TWO_BUGS["test_voice.py"]})
    model.will_reply(FIX_SHOUT)
    bot.run(repo, repo.comment(pull.number, "/selfdebug"))

    assert repo.log(pull.head)[1].sha == theirs
    assert "upper" in repo.read(pull.head, "voice.py")


@pytest.mark.slow
def test_explain_gives_a_diagnosis_and_no_patch(bot, create, model):
    repo = create(GREEN)
    repo.push("topic", WITH_A_SLIP)
    pull = repo.open_pull("topic")
    model.will_reply(FIX_ADD)

    handover = bot.run(repo, repo.comment(pull.number, "/selfdebug explain why minus one?"))

    assert "why minus one?" in model.prompts[0]
    assert "`add` subtracts." in status(pull).body and "a + b" not in status(pull).body
    assert (repo.pulls, handover.records[0].patch) == ([pull], "")
    assert [spend.tokens for spend in Ledger.read(bot.context(repo)).entries] == [
        model.usage.tokens
    ]


@pytest.mark.slow
def test_cancel_during_a_revision_leaves_the_pull_request_as_it_was(bot, create, model):
    repo = create(ONE_BUG)
    pull = our_pull(bot, repo)
    before = repo.head(pull.head)

    def reply(_):
        repo.review_comment(pull.number, "/selfdebug cancel")
        return WITH_SUM

    model.will_reply(reply)
    [record] = bot.run(repo, repo.comment(pull.number, "/selfdebug use sum")).records

    assert (record.reason, repo.head(pull.head)) == ("cancelled", before)
    assert "It was cancelled." in status(pull).body


@pytest.mark.slow
def test_cancel_stops_the_next_round_from_spending(bot, create, model):
    repo = create(ONE_BUG)
    repo.push("topic", {"notes.txt": "new"})
    pull = repo.open_pull("topic")

    def reply(_):
        repo.comment(pull.number, "/selfdebug cancel")
        return FIX_ADD.replace("a + b", "a * b")

    model.will_reply(reply, FIX_ADD)
    [record] = bot.run(
        repo, repo.comment(pull.number, "/selfdebug"), overrides={"rounds": 3}
    ).records

    assert (record.reason, model.unused, repo.pulls) == ("cancelled", 1, [pull])


@pytest.mark.slow
def test_two_jobs_for_one_comment_fix_what_ci_reports_in_one_pull_request(bot, create, model):
    repo = create(TWO_BUGS)
    repo.push("topic", {"notes.txt": "new"})
    red = repo.open_pull("topic")
    repo.fail_ci(SHOUT_FAILS, pull=red)
    event = repo.comment(red.number, "/selfdebug")
    model.will_reply(FIX_SHOUT, FIX_SHOUT)

    for handover in [bot.handle(repo, event), bot.handle(repo, event)]:
        bot.deliver(repo, handover)
    bot.run(repo, repo.comment(red.number, "/selfdebug"))

    [_, fix] = repo.pulls
    assert "upper" in repo.read(fix.head, "voice.py")
    assert status(red).body.endswith(f"See #{fix.number}.")
    assert len(model.requests) == 2


@pytest.mark.slow
def test_retargeted_pull_request_is_revised_and_redone_in_place(bot, create, model):
    repo = create(GREEN)
    repo.push("topic", WITH_A_SLIP)
    red = repo.open_pull("topic")
    fix = bot.propose(repo, "topic", source=red.number)
    repo.merge(red.number)
    repo.retarget(fix.number, "main")
    repo.delete_branch("topic")
    model.will_reply(WITH_SUM, edit("calc.py", "    return a * b", "    return b + a"))

    bot.run(repo, repo.comment(fix.number, "/selfdebug use sum"))
    assert "sum((a, b))" in repo.read(fix.head, "calc.py")

    repo.push("main", {"calc.py": "def add(a, b):\n    return a * b\n"})
    bot.run(repo, repo.schedule())
    assert "b + a" in repo.read(fix.head, "calc.py")
    assert (repo.pulls, fix.state) == ([red, fix], "open")


@pytest.mark.slow
def test_fix_can_come_as_a_suggestion(bot, github, model):
    repo, pull = red_pull(github, "deliver: suggestion\n")
    model.will_reply(MEND_SLIP)

    bot.run(repo, repo.comment(pull.number, "/selfdebug"))

    assert "```suggestion\n    return b + a" in pull.review_comments[0].body
    assert "It was red" in status(pull).body and repo.branches == ["main", "topic"]


@pytest.mark.slow
def test_command_on_a_pull_opens_the_fix_that_was_refused(bot, github, model):
    repo, red = red_pull(github)
    repo.settings.actions_may_open_pulls = False
    bot.propose(repo, "topic", Thread(red.number, "pull"))
    repo.settings.actions_may_open_pulls = True

    bot.run(repo, repo.comment(red.number, "/selfdebug"))

    [_, fix] = repo.pulls
    assert f"/pull/{fix.number}" in status(red).body and not model.requests
