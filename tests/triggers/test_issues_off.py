"""With no dashboard issue, the day's failed CI runs stand in for the record of what was spent."""

from dataclasses import replace

import pytest

from selfdebug.bot.recorder import Observer
from selfdebug.bot.triggers.ledger import Ledger
from tests.support.red_ci import MEND_SLIP, RED, red_main, red_pull
from tests.support.sweeps import FIX_ADD

PRICES = "prices: {input: 1, output: 4}\n"


def without_issues(github, config=""):
    repo = red_main(github, config)
    repo.settings.has_issues = False
    return repo


@pytest.mark.slow
@pytest.mark.parametrize("sweep", [False, True])
def test_a_model_repairs_a_red_branch(github, bot, model, sweep):
    repo = without_issues(github, "daily: {repairs: 1}\n")
    model.will_reply(FIX_ADD)

    handover = bot.run(repo, repo.schedule() if sweep else repo.fail_ci(RED))

    assert (handover.outcome, len(model.requests)) == ("fixed", 1)
    assert [pull.base for pull in repo.pulls] == ["main"]


def test_earlier_red_runs_use_up_the_days_repairs(github, bot, model):
    repo = without_issues(github, "daily: {repairs: 2}\n")
    repo.fail_ci(RED)
    repo.fail_ci(RED, conclusion="timed_out")

    handover = bot.run(repo, repo.fail_ci(RED))

    assert (model.requests, handover.records) == ([], ())
    assert "daily.repairs (2)" in handover.summary


def test_only_todays_earlier_runs_that_could_start_a_branchs_repair_count(github, bot):
    repo, pull = red_pull(github, "workflows: [CI]\n")
    repo.push("unwatched", {"notes.txt": "new"})
    repo.fail_ci(RED)
    github.clock.advance(days=1)
    repo.fail_ci(RED, pull=pull)
    repo.fail_ci(RED, branch="topic")
    repo.fail_ci(RED, branch="unwatched")
    repo.fail_ci(RED, conclusion="success")
    repo.fail_ci(RED, event="workflow_run")
    repo.fail_ci(RED, workflow="Docs", path=".github/workflows/docs.yml")
    for _ in range(3):
        repo.fail_ci(RED)
    earlier, current, _ = repo.runs[-3:]
    assert Ledger.read(bot.context(repo)).entries == ()

    repo.settings.has_issues = False

    [counted] = Ledger.read(bot.context(repo), before_run=current.id).entries
    assert counted.run == f"ci-{earlier.id}"
    assert len(Ledger.read(bot.context(repo)).entries) == 3


@pytest.mark.parametrize(
    ("config", "dollars"),
    [
        ("budget: {tokens: 500000}\n", 10),
        (PRICES + "budget: {tokens: 500000}\n", 2),
        (PRICES + "budget: {tokens: 500000, dollars: 0.5}\n", 0.5),
    ],
)
def test_a_red_run_counts_at_the_full_budget(github, bot, config, dollars):
    repo = without_issues(github, config)
    repo.fail_ci(RED)

    [spend] = Ledger.read(bot.context(repo)).entries

    assert (spend.tokens, spend.dollars, spend.idle) == (500_000, dollars, False)


def test_a_token_that_may_not_list_runs_gets_a_warning(github, bot):
    repo, said = without_issues(github), []
    repo.private = True
    repo.fail_ci(RED)
    client = bot.client(contents="read", actions="none")

    ledger = Ledger.read(bot.context(repo, client, observer=Observer(on_warning=said.append)))

    [warning] = said
    assert ledger.entries == () and "actions: read" in warning


@pytest.mark.slow
def test_a_red_pull_request_is_still_repaired(github, bot, model):
    repo, _ = red_pull(github)
    repo.settings.has_issues = False
    model.will_reply(MEND_SLIP)

    assert bot.run(repo, repo.fail_ci(RED, pull=repo.pulls[0])).outcome == "fixed"


@pytest.mark.slow
def test_search_costs_nothing_and_still_opens_a_pull_request(github, bot, settings):
    repo = red_main(github)
    repo.settings.has_issues = False

    bot.run(repo, repo.fail_ci(RED), settings=replace(settings, model=""))

    assert [pull.base for pull in repo.pulls] == ["main"]
