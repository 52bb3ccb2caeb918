"""A worker process, from its start to its shutdown."""

import gc
import logging
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import NamedTuple, NoReturn

from sqlalchemy import Connection, RowMapping, bindparam, func, select

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.issues import our_comments, upsert_comment
from selfdebug.bot.github.markers import Kind, Marker
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.server.database.engine import cause_of, open_database
from selfdebug.bot.server.database.tables import (
    UNCHECKED_CANCELS,
    UNCHECKED_COMMANDS,
    JobState,
    heartbeats,
    jobs,
)
from selfdebug.bot.server.github_app.app import App, load_app
from selfdebug.bot.server.jobs.engine import (
    MAX_HOURS,
    MAX_TAKEOVERS,
    Failure,
    JobEngine,
    JobWorkflow,
)
from selfdebug.bot.server.jobs.inbox import COMMENT_EVENTS, thread_of
from selfdebug.bot.server.jobs.lease import OUTAGES, WorkerContext
from selfdebug.bot.server.jobs.queue import BATCH, Queue, finish
from selfdebug.bot.server.jobs.steps import JobSteps
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.triggers.comments import may_write, request_in
from selfdebug.sandbox.contract import Isolation
from selfdebug.sandbox.isolation.engine import ENGINE_ERRORS, OWNER_LABEL, find_engine

GRACE_SECONDS = 25
_REFUSAL = "The comment's author has no write access to this repo."
_ASK_SECONDS = 0.2
"""How long commands' authors are checked before the answers are stored."""
_CLIENTS_KEPT = 100
_BEATS = 6
"""Heartbeats within the time after which a silent worker counts as dead."""
_SWEEP_SECONDS = 1
_ADMIT_SECONDS = 0.2
_ANY_WAITING = (
    select(jobs.c.id)
    .where(jobs.c.state == JobState.QUEUED, jobs.c.workflow.in_(bindparam("stages")))
    .limit(1)
)
"""An idle worker asks ten times a second, so it is one statement, built once."""
_MODEL_MODULES = ("openai.resources.chat", "genai_prices.data")
_FAILURE_MESSAGES = {
    Failure.CRASHED: "its worker kept losing the database; check that, then retry the job",
    Failure.TIMED_OUT: f"it ran for {MAX_HOURS} hours; lower the repo's budget, then retry it",
    Failure.KILLS_WORKERS: f"{MAX_TAKEOVERS + 1} workers died while running it; "
    "check their memory and logs, then retry it",
}
log = logging.getLogger(__name__)


def run_worker(settings: ServerSettings) -> None:
    """Call it in a process's main thread. It returns after SIGTERM or SIGINT."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        # A handler may take no lock, which setting an Event does.
        signal.signal(number, lambda number, _: signals.append(number))
    database = open_database(settings)
    if load_app(settings, database) is None:
        log.info("The worker waits for set-up, or needs SELFDEBUG_APP_ID and SELFDEBUG_PRIVATE_KEY")
    while (app := load_app(settings, database)) is None:
        time.sleep(1)
        if signals:
            return
    worker = WorkerContext(secrets.token_hex(6), database, threading.Event())
    queue = Queue(settings, database)
    engine = JobEngine(settings, worker.id, JobSteps(settings, worker, queue, app))
    supervisor = Supervisor(settings, worker, queue, engine, app)
    # A thread with SQLite's write lock keeps deliveries waiting, so no slow import, full collection
    # or busy repair may hold it up for long.
    if settings.core.api_key or settings.core.base_url:
        for name in _MODEL_MODULES:
            import_module(name)
    gc.freeze()
    sys.setswitchinterval(0.001)
    supervisor.register()
    try:
        engine.start()
        supervisor.start_tasks()
        log.info("The worker %s takes jobs, %d at a time", worker.id, settings.jobs)
        while not signals:
            worker.stopping.wait(0.2)
        log.info("The worker is handing its jobs back")
    finally:
        worker.stopping.set()
        engine.stop(GRACE_SECONDS)
        try:
            supervisor.unregister()
        except OUTAGES as error:
            log.warning("The worker could not sign off: %s", cause_of(error))


class Supervisor:
    """A worker's background tasks: its heartbeat, admitting jobs, and recovering dead workers'."""

    def __init__(
        self,
        settings: ServerSettings,
        worker: WorkerContext,
        queue: Queue,
        engine: JobEngine,
        app: App,
    ) -> None:
        self._settings, self._worker, self._queue, self._engine = settings, worker, queue, engine
        self._database, self._app = worker.database, app
        self._seconds = settings.takeover_seconds / _BEATS
        self._last_beat = self._steady_since = time.monotonic()
        self._unregistering = threading.Event()
        self._heartbeat = _repeater(self._beat, self._seconds, self._unregistering)

    def register(self) -> None:
        """Before any job is taken, since a worker with no heartbeat counts as dead."""
        self._beat()
        self._heartbeat.start()

    def start_tasks(self) -> None:
        author_check = AuthorCheck(self._worker, self._queue, self._app)
        stopping = self._worker.stopping
        _repeater(self._take_over, self._seconds, stopping).start()
        _repeater(self._admit_jobs, _ADMIT_SECONDS, stopping).start()
        _repeater(author_check.check_cancels, _ADMIT_SECONDS, stopping).start()
        _repeater(author_check.check_commands, _ADMIT_SECONDS, stopping).start()
        _repeater(self._release_sweeps, _SWEEP_SECONDS, stopping).start()
        if self._settings.core.isolation is not Isolation.BUBBLEWRAP:
            _repeater(self._remove_containers, self._seconds, stopping).start()

    def unregister(self) -> None:
        """Whatever this worker still holds is then taken over at once."""
        self._unregistering.set()
        self._heartbeat.join(5)
        with self._database.write() as connection:
            connection.execute(heartbeats.delete().where(heartbeats.c.worker == self._worker.id))

    def _beat(self) -> None:
        clock = self._database.clock
        times = {"beat": clock, "expires": clock + self._settings.takeover_seconds}
        row = self._database.insert(heartbeats)
        row = row.values(worker=self._worker.id, host=socket.gethostname(), **times)
        with self._database.write() as connection:
            connection.execute(row.on_conflict_do_update(index_elements=["worker"], set_=times))
        if not self._is_beating():
            self._steady_since = time.monotonic()
        self._last_beat = time.monotonic()

    def _is_beating(self) -> bool:
        return time.monotonic() - self._last_beat < self._settings.takeover_seconds / 2

    def _take_over(self) -> None:
        busy = self._engine.busy_workers()
        with self._database.write() as connection:
            # After an outage all heartbeats are old, so the others get time to show themselves.
            if self._is_beating() and time.monotonic() - self._steady_since > 2 * self._seconds:
                expired = heartbeats.c.expires < self._database.clock
                connection.execute(heartbeats.delete().where(expired))
            dead = busy - {self._worker.id, *connection.scalars(select(heartbeats.c.worker))}
        if dead:
            log.warning("Taking over the jobs of %s", ", ".join(sorted(dead)))
            self._engine.take_over(dead)
        for workflow in self._engine.stranded():
            self._replace(workflow, None)
        for workflow, failure in self._engine.failed():
            self._replace(workflow, failure)

    def _replace(self, workflow: JobWorkflow, failure: Failure | None) -> None:
        """The engine will not go on with `workflow`, so its job needs another, or an outcome."""
        why = ""
        with self._database.write() as connection:
            job = _job_in(connection, workflow)
            if job and failure is None:
                self._queue.put_back(connection, job)
            elif job and failure:
                lost = "its worker lost its hold on it"
                if not (failure is Failure.CRASHED and self._queue.back_off(connection, job, lost)):
                    why = f"The job failed, as {_FAILURE_MESSAGES[failure]}"
                    finish(connection, job["id"], Outcome.ERROR, why)
        self._engine.drop(workflow)
        if job and why and job["event"] in COMMENT_EVENTS:
            try:
                _end_status_comment(self._app, job, why)
            except GitHubError as error:
                log.warning("The status comment was not ended: %s", error, extra={"job": job["id"]})

    def _admit_jobs(self) -> None:
        while self._queue.admit() and not self._worker.stopping.is_set():
            pass

    def _release_sweeps(self) -> None:
        working = jobs.c.state.in_((JobState.RUNNING, JobState.DELIVERING))
        mine = select(func.count()).where(working, jobs.c.worker == self._worker.id)
        with self._database.read() as connection:
            room = self._settings.jobs - (connection.scalar(mine) or 0)
        if room > 0:
            self._queue.release_sweeps(room)

    def _remove_containers(self) -> None:
        """Those of leases that have ended. Another app may share the engine, and keeps its own."""
        docker = find_engine(self._settings.environ)
        if docker is None:
            return
        with closing(docker):
            listed = docker.api.containers(all=True, filters={"label": OWNER_LABEL})
            for found in listed:
                if self._has_ended(found["Labels"][OWNER_LABEL]):
                    with suppress(*ENGINE_ERRORS):
                        docker.api.remove_container(found["Id"], v=True, force=True)
            docker.remove_abandoned()

    def _has_ended(self, lease: str) -> bool:
        job_id, _, tries = lease.partition("/")
        with self._database.read() as connection:
            job = connection.execute(jobs.select().where(jobs.c.id == job_id)).first()
        return job is not None and (job.state != JobState.RUNNING or str(job.tries) != tries)


def _end_status_comment(app: App, job: RowMapping, why: str) -> None:
    """Replaces the comment that says that the job is still working on its command."""
    payload, repo = job["payload"], job["repo"]
    number = thread_of(payload)
    request = request_in(payload["comment"], number)
    with app.client_for(job["installation"], repo, job["repo_id"], may_push=False) as client:
        client.sleep = _never_wait
        for comment in our_comments(client, repo, number):
            if request and comment.marker.working == request.key:
                marker = Marker(kind=Kind.STATUS, fingerprint=comment.marker.fingerprint)
                upsert_comment(client, repo, number, marker, f"{why}.")


def _job_in(connection: Connection, workflow: JobWorkflow) -> RowMapping | None:
    current = jobs.select().where(
        jobs.c.id == workflow.job_id, jobs.c.workflow == workflow.id, jobs.c.state != JobState.DONE
    )
    return connection.execute(current.with_for_update()).mappings().first()


def _repeater(task: Callable[[], None], seconds: float, until: threading.Event) -> threading.Thread:
    name = task.__name__.strip("_").replace("_", " ")

    def repeat() -> None:
        while not until.wait(seconds):
            try:
                task()
            except Exception as error:
                if not until.is_set():
                    log.warning("Could not %s, and will try again: %s", name, cause_of(error))

    return threading.Thread(target=repeat, name=name, daemon=True)


class _Author(NamedTuple):
    installation: int
    repo: str
    repo_id: int
    login: str

    @classmethod
    def of(cls, job: RowMapping) -> "_Author":
        login = str(job["payload"]["comment"]["user"]["login"])
        return cls(job["installation"], job["repo"], job["repo_id"], login)


class AuthorCheck:
    """Checks who wrote each command before it is queued, so that strangers cannot fill the queue.

    The job's handler asks again, so a command that cannot be checked here is let through.
    """

    def __init__(self, worker: WorkerContext, queue: Queue, app: App) -> None:
        self._worker, self._queue, self._app = worker, queue, app

    def check_cancels(self) -> None:
        """The newest first, and one author at a time, so that no backlog delays one."""
        while self._check(UNCHECKED_CANCELS, 0, newest_first=True):
            pass

    def check_commands(self) -> None:
        while self._check(UNCHECKED_COMMANDS, _ASK_SECONDS, newest_first=False):
            pass

    def _check(self, stages: Sequence[str], seconds: float, *, newest_first: bool) -> bool:
        """Whether more may be waiting."""
        with self._worker.database.read() as connection:
            if not connection.scalar(_ANY_WAITING, {"stages": stages}):
                return False
        with ExitStack() as clients:

            @cache
            def client_for(installation: int, repo: str, repo_id: int) -> GitHubClient:
                client = self._app.client_for(installation, repo, repo_id, may_push=False)
                client.sleep = _never_wait
                return clients.enter_context(client)

            def is_stranger(author: _Author) -> bool:
                try:
                    return not may_write(client_for(*author[:3]), author.repo, author.login)
                except GitHubError:
                    return False

            while client_for.cache_info().currsize < _CLIENTS_KEPT:
                claims = (self._claim(stage, newest_first) for stage in stages)
                waiting = next(filter(None, claims), None)
                if waiting is None or self._worker.stopping.is_set():
                    return False
                self._decide(waiting, is_stranger, seconds)
        return True

    def _claim(self, stage: str, newest_first: bool) -> list[RowMapping]:
        """The next jobs, less those that another live worker is checking."""
        me = self._worker.id
        others = select(heartbeats.c.worker).where(heartbeats.c.worker != me)
        free = (
            jobs.c.state == JobState.QUEUED,
            jobs.c.workflow == stage,
            jobs.c.worker.not_in(others),
        )
        needed = jobs.c["id", "installation", "repo", "repo_id", "payload", "workflow", "worker"]
        first = select(*needed).where(*free).limit(BATCH)
        first = first.order_by(jobs.c.id.desc() if newest_first else jobs.c.id)
        with self._worker.database.read() as connection:
            waiting = connection.execute(first).mappings().all()
        unclaimed = {job["id"] for job in waiting if job["worker"] != me}
        if unclaimed:
            locked = select(jobs.c.id).where(jobs.c.id.in_(unclaimed), *free)
            locked = locked.with_for_update(skip_locked=True)
            claim = jobs.update().where(jobs.c.id.in_(locked)).values(worker=me)
            with self._worker.database.write() as connection:
                unclaimed -= set(connection.scalars(claim.returning(jobs.c.id)))
        return [job for job in waiting if job["id"] not in unclaimed]

    def _decide(
        self, waiting: Sequence[RowMapping], is_stranger: Callable[[_Author], bool], seconds: float
    ) -> None:
        """One answer serves all the commands of its author that were written before it."""
        until, answers = time.monotonic() + seconds, {}
        for author in dict.fromkeys(map(_Author.of, waiting)):
            answers[author] = is_stranger(author)
            if time.monotonic() >= until:
                break
        # None may pass an earlier command whose author is still to be checked.
        in_turn = takewhile(lambda job: _Author.of(job) in answers, waiting)
        self._queue.enqueue([job for job in in_turn if not answers[_Author.of(job)]])
        self._queue.refuse([job for job in waiting if answers.get(_Author.of(job))], _REFUSAL)


def _never_wait(seconds: float) -> NoReturn:
    """One repo's rate limit must not hold up a background task, which serves all repos."""
    raise GitHubError(f"GitHub can be asked again only in {seconds:.0f} s")
