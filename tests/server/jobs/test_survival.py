"""Whatever dies, an accepted delivery ends in one outcome and at most one pull request."""

import signal
from contextlib import closing, suppress

import pytest

from selfdebug.bot.records.store import from_json
from selfdebug.sandbox.isolation.engine import OWNER_LABEL
from tests.support.github import PUSH
from tests.support.images import base_image
from tests.support.model import call, edit
from tests.support.red_ci import RED, RIGHT_ADD, failing
from tests.support.sweeps import ADD, CONFIG, FIX_ADD, ONE_BUG

WRONG = edit("calc.py", "    return a - b", "    return a * b", "`add` should multiply.")
CONFIG_PATH = ".github/selfdebug.yml"
TWO_ROUNDS = ONE_BUG | {CONFIG_PATH: CONFIG.replace("rounds: 1", "rounds: 2")}


def assert_one_fix(site, repo, rounds):
    [job], [run], [fate], [pull] = (
        site.wait_until_idle(),
        site.rows("runs"),
        site.rows("pulls"),
        repo.pulls,
    )
    assert (job.outcome, run.outcome, run.rounds) == ("fixed", "fixed", rounds), job.summary
    assert repo.read(pull.head, "calc.py") == RIGHT_ADD
    assert (fate.number, fate.run_id) == (pull.number, run.id)
    assert job.pull_request == run.pull_request == fate.url != ""
    return from_json(run.record.encode(), "the run")


def engine_table(site, name):
    return name if site.database.is_sqlite else f"dbos.{name}"


@pytest.mark.bubblewrap
@pytest.mark.slow
def test_killing_the_server_and_then_the_worker_at_each_step(site, github, model, held):
    repo = github.create_repo("acme/calc", TWO_ROUNDS, private=True)
    second_round = held(WRONG)
    model.will_reply(WRONG, second_round, FIX_ADD).will_review(call("finish"))

    server = site.serve()
    assert site.deliver(repo.fail_ci(RED)).status == 202
    server.kill()

    worker = site.worker()
    site.wait_for(second_round.asked.is_set)
    worker.kill()
    [so_far] = site.rows("runs")
    assert (so_far.outcome, so_far.rounds) == ("", 2)

    def start_a_worker_to_die(method, path, when=lambda request: True, **options):
        doomed = site.worker()
        github.on(method, path, lambda r: when(r) and doomed.kill(), times=None, **options)
        site.wait_for(lambda: not doomed.running)
        assert doomed.popen.returncode == -signal.SIGKILL, doomed.output
        github.recover()

    start_a_worker_to_die(
        "POST", "/access_tokens$", lambda r: r.body["permissions"]["contents"] == "write"
    )
    assert repo.branches == ["main"]
    assert all(
        github.tokens[r.token].permissions["contents"] == "read"
        for r in github.requests
        if r.token in github.tokens
    )
    start_a_worker_to_die("POST", PUSH, after=True)
    assert (len(repo.branches), repo.pulls) == (2, [])
    start_a_worker_to_die("POST", "/pulls$", after=True)
    site.worker()

    record = assert_one_fix(site, repo, rounds=2)
    # The first round was not asked for again; the call that the kill cut off was.
    assert (len(model.requests), len(model.reviewer.requests), record.usage.calls) == (3, 1, 3)
    first, cut_off, last, review = sorted(site.rows("calls"))
    assert first.tokens + last.tokens + review.tokens == record.usage.tokens == model.usage.tokens
    assert cut_off.tokens > 0
    assert not list((site.settings.home / "runs").iterdir())
    with site.database.read() as connection:
        stored = connection.exec_driver_sql(
            f"SELECT * FROM {engine_table(site, 'operation_outputs')}"
        )
        stored = str([tuple(row) for row in stored])
    assert record.id in stored
    assert not any(token in stored for token in github.tokens)


@pytest.mark.bubblewrap
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.slow
def test_the_database_crashes_twice_and_the_worker_is_shut_down(
    site, github, model, postgres, held
):
    repo = github.create_repo("acme/calc", TWO_ROUNDS)
    first_round, second_round = held(WRONG), held(WRONG)
    model.will_reply(first_round, second_round, FIX_ADD)
    job_id = site.submit(repo.fail_ci(RED))

    def restart_the_database_under(worker):
        site.wait_for(lambda: "Waiting for the database" in worker.output)
        postgres.start()

    worker = site.worker()
    site.wait_for(first_round.asked.is_set)
    postgres.crash()
    first_round.released.set()
    restart_the_database_under(worker)

    site.wait_for(second_round.asked.is_set)
    assert worker.stop() == 0
    assert (site.job(job_id).state, site.rows("heartbeats")) == ("queued", [])

    github.on("POST", PUSH, lambda _: postgres.crash(), after=True)
    restart_the_database_under(site.worker())

    assert_one_fix(site, repo, rounds=2)
    assert len(model.requests) == 3


@pytest.mark.bubblewrap
@pytest.mark.extended
def test_a_job_that_kills_every_worker_is_given_up_and_an_upgrade_strands_none(site, github):
    deadly, begun = (
        site.submit(repo.comment(repo.open_issue("Hi", "").number, "/selfdebug help"))
        for repo in (github.create_repo(name, ONE_BUG) for name in ("acme/one", "acme/two"))
    )
    site.admit()
    workflows = engine_table(site, "workflow_status")
    versions = engine_table(site, "application_versions")
    with site.database.write() as connection:
        for statement in (
            f"UPDATE {workflows} SET status = 'PENDING', executor_id = 'gone'",
            f"UPDATE {workflows} SET recovery_attempts = 6"
            f" WHERE workflow_uuid = '{site.job(deadly).workflow}'",
            f"UPDATE {workflows} SET application_version = '0'"
            f" WHERE workflow_uuid = '{site.job(begun).workflow}'",
            f"INSERT INTO {versions} (version_id, version_name) VALUES ('0', '0')",
        ):
            connection.exec_driver_sql(statement)

    site.worker()

    assert site.ended(deadly).outcome == "error"
    assert "6 workers died" in site.job(deadly).summary
    assert site.ended(begun).summary == "Listed the commands."


def containers_of(job_id):
    import docker

    with closing(docker.from_env()) as client:
        listed = client.api.containers(all=True, filters={"label": OWNER_LABEL})
    return {c["Id"] for c in listed if c["Labels"][OWNER_LABEL].startswith(job_id)}


def in_docker(body):
    test = "import time, unittest\nfrom calc import add\n\n\nclass Add(unittest.TestCase):\n"
    test += f"    def test_add(self):\n        {body}\n"
    config = f"image: {base_image()}\nsetup: []\ntest: python3 -m unittest\n"
    config += "limits: {test_seconds: 900}\n"
    return {"calc.py": ADD, "test_calc.py": test, CONFIG_PATH: config}


@pytest.mark.docker
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.extended
def test_a_frozen_workers_containers_go_and_it_doubles_nothing(site, github, model, held):
    site.variables |= {"SELFDEBUG_SANDBOX": "docker", "SELFDEBUG_IMAGES": base_image()}
    files = in_docker("self.assertEqual(add(2, 3), 5)")
    repo = github.create_repo("acme/calc", {CONFIG_PATH: files[CONFIG_PATH]})
    repo.push("topic", files)
    topic = repo.open_pull("topic")
    late = held(FIX_ADD)
    model.will_reply(late, FIX_ADD)
    job_id = site.submit(repo.comment(topic.number, "/selfdebug"))

    frozen = site.worker()
    site.wait_for(late.asked.is_set)
    frozen.signal(signal.SIGSTOP)
    left_behind = containers_of(job_id)
    assert left_behind
    other = site.worker()
    assert site.ended(job_id).outcome == "fixed", site.job(job_id).summary
    site.wait_for(lambda: not containers_of(job_id))

    before = len(github.requests), site.rows("jobs"), site.rows("runs")
    late.released.set()
    frozen.signal(signal.SIGCONT)
    site.wait_for(lambda: "no longer holds the job" in frozen.output)
    assert (len(github.requests), site.rows("jobs"), site.rows("runs")) == before
    _command, status = topic.comments
    _topic, fix = repo.pulls
    assert f"The proven fix is in #{fix.number}" in status.body
    assert len(model.requests) == 2

    # It still takes new work, and a cancel ends a test that would run for ten minutes.
    assert other.stop() == 0
    hanging = github.create_repo("acme/slow", in_docker("time.sleep(600)"))
    job_id = site.submit(hanging.fail_ci(failing("test_calc.py::Add::test_add")))
    site.wait_for(lambda: any("unittest" in line for line in processes_of(job_id)))
    assert site.queue.cancel(job_id)
    assert site.ended(job_id).outcome == "cancelled"
    assert not containers_of(job_id)
    assert hanging.issues == []


def processes_of(job_id):
    import docker

    with closing(docker.from_env()) as client:
        for container in containers_of(job_id):
            with suppress(docker.errors.APIError):
                yield from map(str, client.api.top(container)["Processes"] or ())
