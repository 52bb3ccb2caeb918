"""Commands from the inbox to their answer, in this process and with no sandbox."""

from unittest.mock import Mock

import pytest

from selfdebug.bot.github import markers
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.issues import upsert_comment
from selfdebug.bot.github.markers import Kind, Marker
from selfdebug.bot.records.store import new_record
from selfdebug.bot.server.database.tables import JobState
from selfdebug.bot.server.github_app.app import load_app
from selfdebug.bot.server.jobs.engine import Failure, JobWorkflow
from selfdebug.bot.server.jobs.lease import Lease
from selfdebug.bot.server.jobs.worker import Supervisor
from selfdebug.bot.triggers.handover import Handover, Propose, Report, Thread
from tests.support.red_ci import RED

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
GREEDY = "budget: {tokens: 1000000000000}\nstronger_model: dear\n"


@pytest.fixture
def repo(github):
    return github.create_repo("acme/calc", {".github/selfdebug.yml": GREEDY})


def queued(site):
    """Each job that the engine has, and its lane."""
    table = "workflow_status" if site.database.is_sqlite else "dbos.workflow_status"
    with site.database.read() as connection:
        rows = connection.exec_driver_sql(f"SELECT workflow_uuid, queue_name FROM {table}")
        return {JobWorkflow(workflow).job_id: lane for workflow, lane in rows}


def test_a_writers_cancel_is_checked_first_and_no_strangers_command_is_queued(
    site, repo, monkeypatch
):
    number = repo.open_issue().number

    def flood(name):
        texts = ("/selfdebug", "/selfdebug help", "/selfdebug cancel")
        return [site.submit(repo.comment(number, text, author=name)) for text in texts]

    strangers = flood("early")
    red, asked = site.submit(repo.fail_ci(RED)), site.submit(repo.comment(number, "/selfdebug"))
    cancel = site.submit(repo.comment(number, "/selfdebug cancel"))
    strangers += flood("late")
    ended_before, enqueue = [], site.queue.enqueue

    def spy(waiting):
        ended_before.extend([job.id for job in site.rows("jobs") if job.finished] for _ in waiting)
        enqueue(waiting)

    monkeypatch.setattr(site.queue, "enqueue", spy)

    site.author_check.check_cancels()
    assert (queued(site), ended_before) == ({cancel: "cancels"}, [[]])

    site.admit()
    assert queued(site) == {cancel: "cancels", red: "repairs", asked: "repairs"}
    assert {site.job(job).outcome for job in strangers} == {"skipped"}


def test_one_question_settles_an_authors_waiting_commands_and_no_later_one(
    site, github, repo, monkeypatch
):
    monkeypatch.setattr("selfdebug.bot.server.jobs.worker._ASK_SECONDS", 600)
    number = repo.open_issue().number

    def command():
        return site.submit(repo.comment(number, "/selfdebug", author="stranger"))

    def questions():
        return sum(request.path.endswith("/permission") for request in github.requests)

    flood = [command() for _ in range(5)]
    site.admit()
    assert ({site.job(job).outcome for job in flood}, questions()) == ({"skipped"}, 1)

    command()
    site.admit()
    assert questions() == 2


def test_a_writers_command_does_not_pass_one_that_is_still_unchecked(site, repo, monkeypatch):
    monkeypatch.setattr("selfdebug.bot.server.jobs.worker._ASK_SECONDS", 0)
    monkeypatch.setattr("selfdebug.bot.server.jobs.worker.may_write", lambda *_: True)
    number = repo.open_issue().number
    asked = [site.submit(repo.comment(number, "/selfdebug", author=name)) for name in "aba"]
    order = []
    enqueue = site.queue.enqueue
    monkeypatch.setattr(site.queue, "enqueue", lambda jobs: order.extend(jobs) or enqueue(jobs))

    site.admit()

    assert [job["id"] for job in order] == asked


@only_sqlite
def test_a_cancel_stops_the_earlier_commands_of_its_thread_at_once(site, repo, worker, run):
    issue, other = repo.open_issue(), repo.open_issue()
    running, waiting, elsewhere = (
        site.submit(repo.comment(where.number, "/selfdebug")) for where in (issue, issue, other)
    )
    cancel = site.submit(repo.comment(issue.number, "/selfdebug cancel"))
    later = site.submit(repo.comment(issue.number, "/selfdebug"))
    site.admit()
    lease = Lease.take(worker, JobWorkflow(site.job(running).workflow), JobState.RUNNING)

    assert run(cancel).summary == "Cancelled the earlier commands."

    assert lease.must_stop()
    assert [site.job(job).outcome for job in (waiting, elsewhere, later)] == ["cancelled", "", ""]


@only_sqlite
def test_a_strangers_cancel_that_could_not_be_checked_cancels_nothing(site, github, repo, run):
    number = repo.open_issue().number
    asked = site.submit(repo.comment(number, "/selfdebug"))
    cancel = site.submit(repo.comment(number, "/selfdebug cancel", author="stranger"))
    github.fail("GET", "/permission$", times=None)
    site.admit()
    github.recover()
    assert queued(site).keys() == {asked, cancel}

    assert "no write access" in run(cancel).summary
    assert (site.job(asked).state, site.job(asked).stop) == ("queued", "")


@only_sqlite
def test_a_handler_gets_the_bounded_config_and_each_answer_says_so(site, repo, steps, monkeypatch):
    def handle(event, context):
        assert (context.config.budget.tokens, context.config.stronger_model) == (3_000_000, "")
        record = new_record(context.repo)
        proposal = Propose(record=record, target=Target(repo=context.repo, base="main"))
        return Handover.skipped("Done.", proposal, Report(record=record, thread=Thread(1, "key")))

    monkeypatch.setattr("selfdebug.bot.server.jobs.steps.handle_event", handle)
    job_id = site.submit(repo.fail_ci(RED))
    site.admit()

    handover = Handover.from_json(steps.repair(JobWorkflow(site.job(job_id).workflow)).encode())

    proposal, report = handover.steps
    [note] = report.notes
    assert "budget.tokens is lowered to 3,000,000" in note
    assert "stronger_model is ignored" in note
    assert (proposal.target.notes, handover.summary) == ((note,), f"Done. {note}")


@only_sqlite
def test_a_job_that_the_engine_gives_up_ends_its_own_status_comment(site, repo, worker):
    issue = repo.open_issue()
    event = repo.comment(issue.number, "/selfdebug")
    job_id = site.submit(event)
    site.admit()
    job, app = site.job(job_id), load_app(site.settings, site.database)
    with app.client_for(job.installation, job.repo, job.repo_id, may_push=False) as client:
        for key, command in (("fix", event[1]["comment"]["id"]), ("explain", 1)):
            marker = Marker(kind=Kind.STATUS, fingerprint=key, working=f"issues/{command}")
            upsert_comment(client, job.repo, issue.number, marker, "Working.")
    supervisor = Supervisor(site.settings, worker, site.queue, Mock(), app)

    supervisor._replace(JobWorkflow(job.workflow), Failure.TIMED_OUT)

    _, own, other = (comment.body for comment in issue.comments)
    assert site.job(job_id).outcome == "error"
    assert "it ran for 6 hours" in own and not markers.read(own).working
    assert "Working." in other
