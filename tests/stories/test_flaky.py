"""Sweeps and the tests that CI's history shows to be flaky."""

import pytest

from selfdebug.bot.server.jobs.engine import JobWorkflow
from selfdebug.bot.triggers.unsteady import unsteady_in_ci
from tests.support import flaky
from tests.support.red_ci import failing, red_main


def sweep(host, repo):
    if not hasattr(host, "site"):
        host.tell(repo, repo.schedule())
        return
    host.steps.sweep()
    host.site.queue.release_sweeps(1)
    [job] = [job for job in host.site.rows("jobs") if job.state != "done"]
    workflow = JobWorkflow(job.workflow)
    if handover := host.steps.repair(workflow):
        host.steps.deliver(workflow, handover)


def red_then_green(repo, *tests, **options):
    red = repo.fail_ci(failing(*tests), **options)
    return red, repo.fail_ci(conclusion="success", rerun=repo.runs[-1])


@pytest.mark.slow
def test_a_flaky_test_gets_one_pull_request_which_stays_until_it_is_merged(github, model, host):
    repo = red_main(github, files=flaky.SET_ORDER)
    red, green = red_then_green(repo, flaky.TEST)
    model.will_reply(flaky.KEEP_ORDER)

    for event in (green, red, red):
        host.tell(repo, event)
    assert (model.requests, len(repo.runs[0].attempts)) == ([], 2)

    sweep(host, repo)
    sweep(host, repo)
    repo.push("main", {"README.md": "Tags.\n"})
    sweep(host, repo)

    [pull] = repo.pulls
    assert (pull.state, pull.draft, len(model.requests)) == ("open", False, 1)
    assert "It was flaky" in pull.body and "Fisher" in pull.body and "--flaky" in pull.body
    assert "fromkeys" in repo.read(pull.head, "tags.py")

    repo.merge(pull.number)
    sweep(host, repo)

    [board] = repo.issues
    assert flaky.TEST not in board.body and not board.comments and len(repo.pulls) == 1


@pytest.mark.extended
@pytest.mark.parametrize("may_edit", [True, False])
def test_a_cause_in_the_test_comes_as_a_draft_or_else_as_a_suggestion(
    github, model, host, may_edit
):
    repo = red_main(github, "edit_tests: true\n" * may_edit, flaky.LEAK)
    red_then_green(repo, flaky.TEST)
    model.will_reply(flaky.RESTORE)

    sweep(host, repo)
    sweep(host, repo)

    [board] = repo.issues
    [told] = [*repo.pulls, *board.comments]
    assert flaky.TEST in board.body and "failed in 0 of 30" in told.body
    assert len(model.requests) == 1
    if may_edit:
        assert told.draft and "monkeypatch.setitem" in repo.read(told.head, "test_it.py")
    else:
        assert not repo.pulls and "+    monkeypatch.setitem" in told.body
        assert "edit_tests: true" in told.body


def test_only_red_and_then_green_on_the_same_code_counts(github, bot):
    repo = red_main(github)
    red_then_green(repo, "t.py::test_rerun")
    red_then_green(repo, "t.py::test_rerun")
    red_then_green(repo, *(f"t.py::test_outage_{n}" for n in range(9)))
    repo.fail_ci(failing("t.py::test_same_commit"), workflow="Nightly", event="schedule")
    repo.fail_ci(conclusion="success", workflow="Nightly", event="schedule")
    repo.fail_ci(failing("t.py::test_mended"), attempt=2)
    repo.push("main", {"a.txt": "a"})
    repo.fail_ci(conclusion="success")
    repo.fail_ci(failing("t.py::test_broke_later"))
    fork = repo.fork("eve")
    fork.push("topic", {"b.txt": "b"})
    red_then_green(repo, "t.py::test_forged", pull=repo.open_pull("topic", fork=fork))

    found = [failure.test for failure in unsteady_in_ci(bot.context(repo))]

    assert found == ["t.py::test_rerun", "t.py::test_same_commit"]
