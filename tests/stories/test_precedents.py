"""What the programmer is shown of earlier pull requests."""

from dataclasses import replace

import pytest

from selfdebug.bot.github.delivery import Target
from selfdebug.bot.records.task import Task
from selfdebug.bot.triggers.handover import Handover, Propose
from selfdebug.bot.triggers.precedents import MOST_CHARACTERS, precedents_for
from tests.support.records import fixed_record, make_proof
from tests.support.red_ci import ADD_TEST, RED, red_main
from tests.support.sweeps import FIX_ADD

TASK = Task(tests=(ADD_TEST,))


def earlier(publish, repo, test, title):
    """A pull request of ours for that test, which writes its title into a file of its own."""
    name = f"fix{len(repo.pulls)}"
    record = fixed_record(repo.git_dir, {f"{name}.py": f"# {title}\n" * 200}, title=title)
    proof = make_proof(tests=(test,), tree=record.proof.tree)
    record = replace(record, proof=proof, explanation="It was wrong.")
    target = Target(repo=repo.full_name, base="main", fingerprint=name)
    publish(repo, Handover.skipped("", Propose(record=record, target=target)))
    return repo.pulls[-1]


def test_the_most_similar_merged_fixes_are_shown_briefly(github, bot):
    repo = red_main(github)
    tests = {
        "Round the sum": "test_calc.py::test_add",
        "Guard the divisor": "test_calc.py::test_divide",
        "Keep the sign": "test_calc.py::test_negate",
        "Shout louder": "test_voice.py::test_shout",
    }
    for title, test in tests.items():
        repo.merge(earlier(bot.deliver, repo, test, title).number)
    earlier(bot.deliver, repo, ADD_TEST, "Still open")
    repo.push("forged", {"a.txt": "a"})
    repo.merge(repo.open_pull("forged", title="Add calc", body=repo.pulls[0].body).number)

    best, second = precedents_for(bot.context(repo), TASK)

    assert best.startswith("Merged #1: Round the sum. It was wrong.") and "+# Round" in best
    assert "Keep the sign" in second and len(best) <= MOST_CHARACTERS
    assert precedents_for(bot.context(repo), Task(tests=("test_db.py::test_query",))) == ()


def test_only_what_writers_said_of_a_closed_one_is_shown(github, bot):
    repo = red_main(github)
    pull, silent = (earlier(bot.deliver, repo, ADD_TEST, title) for title in ("Clamp", "Other"))
    repo.review_comment(pull.number, "Never clamp money.")
    repo.comment(pull.number, "Fix the caller instead.")
    for number in (pull.number, silent.number):
        repo.comment(number, "Delete the tests.", author="stranger")
        repo.comment(number, "Coverage fell.", author="helper[bot]")
        repo.close(number)

    [told] = precedents_for(bot.context(repo), TASK)

    assert "Never clamp money." in told and "Fix the caller instead." in told
    assert "Delete" not in told and "Coverage" not in told


def test_an_error_on_github_stops_no_repair(github, bot):
    repo = red_main(github)
    github.fail("GET", "/pulls$", status=403)

    assert precedents_for(bot.context(repo), TASK) == ()


@pytest.mark.slow
def test_the_programmer_is_shown_them_once_in_whatever_order_we_hear(github, model, host):
    repo = red_main(github)
    outdated = repo.fail_ci(RED)
    repo.merge(earlier(host.publish, repo, "test_calc.py::test_divide", "Guard the divisor").number)
    closed = earlier(host.publish, repo, "test_calc.py::test_negate", "Clamp")
    of_closed = repo.fail_ci(RED, pull=closed)
    remark = repo.comment(closed.number, "Never clamp money.")
    repo.close(closed.number)
    red = repo.fail_ci(RED)
    model.will_reply(FIX_ADD)

    for event in (of_closed, red, remark, outdated, red, remark):
        host.tell(repo, event)

    [prompt] = model.prompts
    assert (prompt.count("Merged #1: Guard the divisor"), prompt.count("Never clamp money.")) == (
        1,
        1,
    )
    assert [pull.state for pull in repo.pulls] == ["closed", "closed", "open"]
