"""What red CI learns from the pull request, the last green run and CI's own report."""

import pytest

from selfdebug.bot.github.checkout import check_out
from selfdebug.bot.triggers.failures import failures_of, read_failed_jobs, sweep_background
from selfdebug.bot.triggers.runs import read_run
from tests.support.model import edit
from tests.support.red_ci import GREEN, RED, red_main
from tests.support.sweeps import ADD, CONFIG, FIX_ADD, NO_FIX

INSTALLED = "Successfully installed attrs-23.1.0\n1 passed in 0.01s"
JUNIT = """<testsuite><testcase classname="test_calc" name="test_zero"/>
<testcase classname="test_calc" name="test_add"><failure message="no"/></testcase></testsuite>"""


@pytest.mark.slow
def test_a_revert_names_the_commit_since_the_last_green_run(github, model, bot):
    repo = red_main(github, files=GREEN)
    repo.fail_ci(INSTALLED, conclusion="success")
    repo.push("main", {"a.py": "A = 1\n"})
    culprit = repo.push("main", {"calc.py": ADD})
    repo.push("main", {"b.py": "B = 1\n"})
    model.will_reply(NO_FIX)

    [record] = bot.run(repo, repo.fail_ci(RED)).records

    [pull] = repo.pulls
    assert record.task.green.versions == ("attrs==23.1.0",)
    assert culprit[:7] in model.prompts[0] and culprit[:7] in pull.body
    assert "**Revert, not a fix:**" in pull.body


@pytest.mark.slow
def test_a_pull_requests_purpose_is_not_undone(github, model, bot):
    repo = red_main(github, files=GREEN)
    repo.push("main", {".github/selfdebug.yml": CONFIG.replace("rounds: 1", "rounds: 2")})
    repo.push("topic", {"calc.py": ADD})
    red = repo.open_pull("topic", title="Subtract", body="From now on `add` takes away.")
    test = GREEN["test_calc.py"]
    outdated = edit("test_calc.py", test, test.replace("==", "<"), "It takes away now.")
    model.will_reply(FIX_ADD, f"TEST_OUTDATED: {outdated}")

    [record] = bot.run(repo, repo.fail_ci(RED, pull=red)).records

    assert "From now on `add` takes away." in model.prompts[0]
    assert [past.verdict for past in record.rounds] == ["refused", "declined"]
    assert repo.pulls == [red] and "The test looks out of date" in red.comments[0].body


def test_the_passes_come_from_the_report_that_has_the_logs_failures(github, bot):
    repo = red_main(github)
    other = JUNIT.replace("test_add", "test_other").replace("test_zero", "test_wrong")
    artifacts = {"junit-a": {"a.xml": JUNIT}, "junit-b": {"b.xml": other}}
    event = repo.fail_ci(RED, artifacts=artifacts)
    context = bot.context(repo)

    [leg] = read_failed_jobs(context, read_run(context, event[1]["workflow_run"]["id"]))

    assert leg.report.passed == ("test_calc.test_zero",)


def test_the_job_is_dated_by_its_run(github, bot):
    repo = red_main(github)
    sent = repo.fail_ci(RED)[1]["workflow_run"]
    github.clock.advance(hours=3)
    context = bot.context(repo)
    run = read_run(context, sent["id"])

    [failure] = failures_of(context, run, None, read_failed_jobs(context, run))

    assert failure.job.started == sent["run_started_at"]


def test_a_sweeps_last_green_run_is_not_selfdebugs_own(github, bot, tmp_path):
    repo = red_main(github, files=GREEN)
    green = repo.head("main")
    repo.fail_ci(INSTALLED, conclusion="success")
    tip = repo.push("main", {"calc.py": ADD})
    repo.fail_ci("", conclusion="success", workflow="selfdebug", path=".github/workflows/s.yml")
    context = bot.context(repo)

    checkout = check_out(context.client, repo.full_name, tmp_path / "clone", tip)
    found = sweep_background(context, checkout).green

    assert (found.commit, found.versions) == (green, ("attrs==23.1.0",))
