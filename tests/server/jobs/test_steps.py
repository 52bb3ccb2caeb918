"""A job's steps, called in this process, with no engine and no sandbox."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from selfdebug.bot.errors import ModelError
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.recorder import Allowance, OutOfBudget
from selfdebug.bot.records.run import Message, Outcome, Proof, Tool
from selfdebug.bot.records.store import new_record
from selfdebug.bot.server.database.tables import JobState
from selfdebug.bot.server.github_app.app import load_app
from selfdebug.bot.server.jobs.calls import JobCalls
from selfdebug.bot.server.jobs.engine import JobWorkflow
from selfdebug.bot.server.jobs.lease import Lease
from selfdebug.bot.triggers.dashboard import ensure_dashboard
from selfdebug.bot.triggers.handover import Handover, Report, Thread
from tests.support.model import call
from tests.support.red_ci import RED
from tests.support.tools import RecordingBench

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def repo(github):
    return github.create_repo("acme/calc", {".github/selfdebug.yml": "rounds: many\n"})


@pytest.fixture
def sweep(site, steps, repo):
    steps.sweep()
    site.queue.release_sweeps(1)
    [job] = site.rows("jobs")
    return job.id


def test_a_retry_answers_again_and_an_uninstalled_repo_is_skipped(site, repo, run):
    job_id = site.submit(repo.comment(repo.open_issue().number, "/selfdebug help"))
    assert run(job_id).summary == "Listed the commands."
    assert run(site.queue.retry(job_id)).summary == "Listed the commands."

    site.app.installation_of(repo).selected = []
    job = run(site.queue.retry(job_id))
    assert job.outcome == "skipped"
    assert "check that the App is installed" in job.summary


def test_a_sweep_that_cannot_run_says_so_only_on_a_dashboard_that_exists(site, repo, sweep, run):
    job = run(sweep)
    assert (job.outcome, repo.issues) == ("error", [])
    assert "rounds" in job.summary

    app = load_app(site.settings, site.database)
    with app.client_for(job.installation, job.repo, job.repo_id, may_push=False) as gh:
        ensure_dashboard(gh, job.repo)
    run(site.queue.retry(sweep))
    assert "The tests could not run" in repo.issues[0].body


@pytest.mark.parametrize("shut_down", [False, True])
def test_a_sweep_that_is_cut_short_goes_on_only_with_a_proven_fix(
    site, worker, steps, sweep, monkeypatch, shut_down
):
    counts = dict.fromkeys(
        ("red_runs", "green_runs", "suite_ran", "suite_total", "passed_before"), 1
    )
    proofs = [None, Proof(tests=("test_add",), files=(), hunks_needed=1, tree="", **counts)]

    def handle(event, context):
        if shut_down:
            worker.stopping.set()
            assert context.observer.cancelled()
            worker.stopping.clear()
        record = replace(new_record(context.repo), proof=proofs.pop(0))
        summary = "Cancelled" if shut_down else "No Docker engine answers"
        step = Report(record=record, thread=Thread(0, "key"))
        return Handover(
            outcome=Outcome.ERROR, summary=summary, steps=(step,), retryable=not shut_down
        )

    monkeypatch.setattr("selfdebug.bot.server.jobs.steps.handle_event", handle)

    assert steps.repair(JobWorkflow(site.job(sweep).workflow)) == ""
    assert site.job(sweep).state == "queued"
    assert "test_add" in steps.repair(JobWorkflow(site.job(sweep).workflow))


@pytest.mark.parametrize(("status", "state"), [(502, "queued"), (403, "done")])
@pytest.mark.parametrize("trigger", ["sweep", "red run", "command"])
def test_only_a_fault_that_may_pass_puts_the_job_back(
    site, github, repo, run, request, monkeypatch, trigger, status, state
):
    monkeypatch.setattr("selfdebug.bot.github.client.PAUSES", ())
    if trigger == "sweep":
        job_id = request.getfixturevalue("sweep")
    elif trigger == "red run":
        job_id = site.submit(repo.fail_ci(RED))
    else:
        job_id = site.submit(repo.comment(repo.open_issue().number, "/selfdebug"))
    github.fail("GET", "/contents/", status=status, times=None)

    job = run(job_id)

    assert (job.state, job.faults) == (state, int(state == "queued"))
    assert f"with {status}" in job.summary


def test_a_call_is_charged_for_all_that_it_may_have_cost(site, worker, sweep, model, monkeypatch):
    lease = Lease.take(worker, JobWorkflow(site.job(sweep).workflow), JobState.RUNNING)
    call_store = JobCalls(lease, site.settings)

    def charged(tokens_left, ending):
        left = Allowance(tokens=tokens_left, seconds=600)
        tools = SimpleNamespace(allowance=lambda: left, say=print)
        client = ModelClient("scripted", model.url, "", None, store=call_store)
        with closing(client), pytest.raises(ending):
            client.complete([Message("user", "Hi")], tools, reply_tokens=1000, temperature=0)
        return sum(row.tokens for row in site.rows("calls"))

    assert charged(10, OutOfBudget) == 0
    model.will_fail(401)
    assert charged(50_000, ModelError) == 0
    model.will_reply("Too late.", delay=600)
    monkeypatch.setattr("selfdebug.bot.programmers.model.client.MAX_CALL_SECONDS", 0.05)
    assert 13_000 < charged(50_000, ModelError) < 13_100


def test_a_later_try_replays_each_conversation_in_any_order(site, worker, sweep, model):
    lease = Lease.take(worker, JobWorkflow(site.job(sweep).workflow), JobState.RUNNING)
    shell = Tool("shell", "Runs a command.", {"type": "object"})

    def play(order):
        """Two candidates and a reviewer. What their commands print differs between tries."""
        talks = {name: [Message("user", "Go.")] for name in "abr"}
        store = JobCalls(lease, site.settings)
        with closing(ModelClient("scripted", model.url, "", None, store=store)) as client:
            for name in order:
                reply = client.complete(
                    talks[name],
                    RecordingBench(),
                    reply_tokens=100,
                    temperature=0,
                    offered=[shell],
                    purpose="review" if name == "r" else "fix",
                )
                answer = Message("tool", order, tool_call_id=reply.tool_calls[0].id)
                talks[name] += [reply.message, answer]
        return {name: [(m.tool_calls, m.state) for m in talk[1::2]] for name, talk in talks.items()}

    for n in range(6):
        model.will_reply(call("shell", command=f"echo {n}"), reasoning_content=f"Thought {n}.")

    first = play("ababrr")

    assert play("raarbb") == first and "Thought 5." in first["r"][1][1]
    assert len(model.requests) == len(site.rows("calls")) == 6
