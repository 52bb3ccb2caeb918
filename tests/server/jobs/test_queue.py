import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest
from sqlalchemy import event, select

from selfdebug.bot.config import Config
from selfdebug.bot.recorder import OutOfBudget
from selfdebug.bot.server.database.engine import Lock
from selfdebug.bot.server.database.tables import NEW, JobState, jobs
from selfdebug.bot.server.jobs.calls import JobCalls
from selfdebug.bot.server.jobs.engine import JobWorkflow
from selfdebug.bot.server.jobs.inbox import Accepted, Duplicate, Inbox, MalformedDelivery, NewJob
from selfdebug.bot.server.jobs.lease import Lease, LeaseLost, WorkerContext
from selfdebug.bot.server.jobs.queue import PAUSES, Queue
from selfdebug.bot.server.settings import ServerSettings


def about(repo=1):
    return {"repository": {"id": repo, "full_name": f"acme/r{repo}"}, "installation": {"id": 7}}


def red(run, guid="", repo=1, **fields):
    usual = {"id": run, "run_attempt": 1, "conclusion": "failure", "workflow_id": 1}
    usual |= {"head_branch": "main", "head_sha": f"{run:040x}"}
    payload = about(repo) | {"workflow_run": usual | fields}
    return NewJob.of(guid or f"{repo}-{run}", "workflow_run", payload)


@pytest.fixture
def queue(server_settings, database):
    return Queue(server_settings, database)


@pytest.fixture
def inbox(database):
    return Inbox(database)


@pytest.fixture
def submit(inbox, queue):
    def store_and_admit(delivery):
        stored = inbox.submit(delivery)
        queue.admit()
        return stored

    return store_and_admit


@pytest.fixture
def job(database):
    def read(job_id):
        with database.read() as connection:
            return connection.execute(select(jobs).where(jobs.c.id == job_id)).mappings().one()

    return read


@pytest.fixture
def take(database, job):
    worker = WorkerContext("worker", database, threading.Event())
    return lambda job_id, state=JobState.RUNNING: Lease.take(
        worker, JobWorkflow(job(job_id).workflow), state
    )


def test_one_happening_makes_one_job_however_it_arrives(submit):
    copies = [red(5, guid) for guid in "aaaabcde"]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(submit, copies))

    [first] = [answer for answer in answers if isinstance(answer, Accepted)]
    assert answers.count(Duplicate(first.job_id)) == 7
    assert isinstance(submit(red(5, "f", run_attempt=2)), Accepted)
    assert isinstance(submit(red(6, "f")), Duplicate)


def test_deliveries_that_wait_share_a_commit_and_none_is_answered_before_it(inbox, database):
    commits = []
    event.listen(database.engine, "commit", commits.append)
    with ThreadPoolExecutor(8) as pool:
        with database.write() as connection:
            if not database.is_sqlite:
                connection.exec_driver_sql("LOCK TABLE jobs")
            answers = [pool.submit(inbox.submit, red(run)) for run in range(1, 9)]
            assert not wait(answers, timeout=0.3).done
            # With one for each delivery, a steady flood would pile them up for ever.
            assert inbox._writer._work_queue.qsize() <= 1
        assert len({answer.result().job_id for answer in answers}) == 8

    assert len(commits) < 8


def test_workers_that_admit_at_once_queue_each_job_once_and_in_order(inbox, queue, database, job):
    ids = [inbox.submit(red(run, workflow_id=run)).job_id for run in range(1, 21)]
    assert queue.cancel(ids.pop(3))

    def admit_all(_):
        while queue.admit():
            pass

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(admit_all, range(3)))

    table = "workflow_status" if database.is_sqlite else "dbos.workflow_status"
    in_order = f"SELECT workflow_uuid FROM {table} ORDER BY priority, created_at, workflow_uuid"
    with database.read() as connection:
        queued = connection.exec_driver_sql(in_order).scalars().all()
    assert queued == [job(job_id).workflow for job_id in ids]


def test_an_admission_that_is_cut_off_loses_no_job(inbox, queue, database, job):
    def cut_off(connection, cursor, statement, *_):
        if "workflow_input" in statement:
            raise KeyboardInterrupt

    job_id = inbox.submit(red(1)).job_id
    event.listen(database.engine, "before_cursor_execute", cut_off)
    with pytest.raises(KeyboardInterrupt):
        queue.admit()
    event.remove(database.engine, "before_cursor_execute", cut_off)
    assert job(job_id).workflow == NEW

    queue.admit()
    assert JobWorkflow(job(job_id).workflow).job_id == job_id


def test_only_an_older_commit_of_the_same_workflow_and_branch_is_replaced(submit, job):
    spared = [
        red(1, workflow_id=2),
        red(2, head_branch="topic\0"),
        red(3, head_repository={"full_name": "eve/r1"}),
        red(4, repo=2),
        red(7, head_sha=f"{8:040x}"),
    ]
    spared_ids = [submit(delivery).job_id for delivery in spared]
    newer = submit(red(8)).job_id
    submit(red(9, conclusion="success", run_attempt=2))
    submit(red(6))
    assert {job(job_id).state for job_id in (*spared_ids, newer)} == {"queued"}

    submit(red(10))
    assert job(newer).outcome == "replaced"


def test_a_backlog_of_red_runs_takes_few_statements_and_only_the_newest_are_queued(
    inbox, queue, submit, database, job, take
):
    running = take(submit(red(1)).job_id)
    backlog = [red(run, repo=repo) for run in range(2, 52) for repo in (1, 2)]
    with ThreadPoolExecutor(50) as pool:
        *older, first, second = (stored.job_id for stored in pool.map(inbox.submit, backlog))
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))

    assert not queue.admit()

    assert len(statements) < 30
    assert {(job(each).outcome, job(each).workflow) for each in older} == {("replaced", NEW)}
    assert take(first) and take(second)
    assert running.must_stop() and running.stop == "replaced"


def test_a_job_that_changed_since_it_was_read_is_neither_queued_nor_refused(inbox, queue, job):
    cancelled, taken = read = [job(inbox.submit(red(1, repo=repo)).job_id) for repo in (1, 2)]
    queue.cancel(cancelled.id)
    queue.admit()
    before = [job(cancelled.id), job(taken.id)]

    queue.enqueue(read)
    queue.refuse(read, "No.")

    assert [job(cancelled.id), job(taken.id)] == before


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_model_call_does_not_wait_for_admission(submit, server_settings, database, take):
    call_store = JobCalls(take(submit(red(1)).job_id), server_settings)
    with ThreadPoolExecutor(1) as pool, database.write() as connection:
        database.lock(connection, Lock.ADMISSION)
        assert pool.submit(call_store.reserve, "model", 1).result(20)


def test_a_job_has_one_holder_and_one_outcome(queue, submit, database, job, take):
    job_id = submit(red(1)).job_id
    assert queue.retry(job_id) is None
    frozen, successor = take(job_id), take(job_id, JobState.DELIVERING)
    assert frozen.must_stop()
    with pytest.raises(LeaseLost):
        frozen.confirm()
    assert not queue.cancel(job_id)
    assert not successor.must_stop()

    for tries_left in (*PAUSES, 0):
        with database.write() as connection:
            assert queue.back_off(connection, job(job_id), "GitHub is down") == bool(tries_left)
    with pytest.raises(LeaseLost):
        successor.confirm()

    assert queue.cancel(job_id)
    assert take(job_id) is None
    assert not queue.cancel(job_id)
    assert queue.retry(job_id) == queue.retry(job_id) != job_id
    assert job(job_id).outcome == "cancelled"


def test_sweeps_enter_the_queue_only_as_there_is_room(queue, submit, database, take):
    submit(red(1, repo=1))
    for repo in (1, 2, 3, 4, 5, 2):
        queue.hold_sweep(repo=f"acme/r{repo}", repo_id=repo, installation=7, private=True)

    def sweeps(*where):
        listed = select(jobs.c.repo_id, jobs.c.id).where(jobs.c.event == "schedule", *where)
        with database.read() as connection:
            return sorted(connection.execute(listed))

    queue.release_sweeps(2)
    queue.release_sweeps(2)
    released = dict(sweeps(jobs.c.workflow != ""))
    assert (len(sweeps()), list(released)) == (5, [2, 3])
    take(released[2])
    queue.release_sweeps(2)
    assert list(dict(sweeps(jobs.c.workflow != ""))) == [2, 3, 4]


def test_calls_made_at_once_cannot_pass_a_cap(submit, server_settings, take):
    settings = replace(server_settings, daily_tokens=101_000, repo_daily_tokens=50_000)
    ids = [submit(red(1, repo=repo)).job_id for repo in range(1, 10)]
    first, *others = (JobCalls(take(job_id), settings) for job_id in ids)

    def may_call(call_store):
        try:
            return bool(call_store.reserve("model", 20_000))
        except OutOfBudget as stop:
            return str(stop)

    call = first.reserve("model", 40_000)
    assert "SELFDEBUG_REPO_DAILY_TOKENS (50,000)" in may_call(first)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(may_call, others)).count(True) == 3
    assert "SELFDEBUG_DAILY_TOKENS (101,000)" in others[0].ledger().cap_reached(Config())

    first.settle(call, None)
    assert others[0].ledger().cap_reached(Config()) == ""


def test_the_cap_in_dollars_counts_calls_that_are_under_way(submit, database_url, take):
    variables = {"DATABASE_URL": database_url, "DAILY_DOLLARS": "1.5", "MODELS": "large=10/40"}
    settings = ServerSettings.from_environ({f"SELFDEBUG_{k}": v for k, v in variables.items()})
    one, other = (JobCalls(take(submit(red(1, repo=repo)).job_id), settings) for repo in (1, 2))

    call = one.reserve("large", 20_000)
    with pytest.raises(OutOfBudget, match=r"SELFDEBUG_DAILY_DOLLARS \(1.5\)"):
        other.reserve("large", 20_000)
    one.settle(call, None)
    assert other.reserve("large", 20_000)


def test_the_default_caps_need_no_price(submit, server_settings, take):
    *spenders, last = (
        JobCalls(take(submit(red(1, repo=repo)).job_id), server_settings) for repo in range(1, 5)
    )
    for call_store in spenders:
        call_store.reserve("model", 10_000_000)
        with pytest.raises(OutOfBudget, match="SELFDEBUG_REPO_DAILY_TOKENS"):
            call_store.reserve("model", 1)
    with pytest.raises(OutOfBudget, match=r"SELFDEBUG_DAILY_TOKENS \(30,000,000\)"):
        last.reserve("model", 1)


def test_any_text_in_a_comment_is_stored(submit, job):
    comment = {"id": 1, "body": "/selfdebug \0 \ud800 \N{SNOWMAN}", "user": None, "html_url": "x"}
    payload = about() | {"comment": comment, "issue": {"number": 3, "body": "Long."}}

    stored = job(submit(NewJob.of("a", "issue_comment", payload)).job_id).payload

    assert (stored["comment"]["body"], stored["issue"]) == (comment["body"], {"number": 3})


@pytest.mark.parametrize(
    "damage",
    [
        {"installation": None},
        {"repository": {"id": 1, "full_name": "acme/calc/../x"}},
        {"repository": {"id": 2**63, "full_name": "acme/calc"}},
        {"workflow_run": []},
        {"workflow_run": {"id": True}},
    ],
)
def test_a_damaged_payload_is_refused(damage):
    with pytest.raises(MalformedDelivery):
        NewJob.of("a", "workflow_run", about() | {"workflow_run": {"id": 1}} | damage)
