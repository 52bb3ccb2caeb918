"""A worker's hold on a job. Once that is lost, it changes nothing here or on GitHub."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection, RowMapping, case, exc, func, literal, select

from selfdebug.bot.github.client import Account, GitHubClient
from selfdebug.bot.server.database.engine import Database, cause_of
from selfdebug.bot.server.database.tables import JobState, UtcDateTime, jobs, now
from selfdebug.bot.server.jobs.engine import JobWorkflow

T = TypeVar("T")
OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
_POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


class LeaseLost(BaseException):
    """Not an Exception, which a handler would catch and report on GitHub."""


@dataclass(frozen=True)
class WorkerContext:
    """What all of one worker's jobs share."""

    id: str
    database: Database
    stopping: threading.Event

    def write(self, work: Callable[[Connection], T]) -> T:
        """One transaction, which waits for the database if that is down."""
        return self._patiently(self.database.write, work)

    def read(self, work: Callable[[Connection], T]) -> T:
        """It too waits for the database."""
        return self._patiently(self.database.read, work)

    def _patiently(
        self,
        connect: Callable[[], AbstractContextManager[Connection]],
        work: Callable[[Connection], T],
    ) -> T:
        while True:
            try:
                with connect() as connection:
                    return work(connection)
            except OUTAGES as error:
                log.warning("Waiting for the database: %s", cause_of(error))
                if self.stopping.wait(1):
                    raise LeaseLost from error


class Lease:
    def __init__(self, worker: WorkerContext, job: RowMapping) -> None:
        self.worker, self.job = worker, job
        self.interrupted = False
        """The work was cut short because the worker is shutting down."""
        self.stop: str = job["stop"]
        """The outcome that it was told to stop with, as last read."""
        self._lost = False
        self._due = 0.0
        same = (jobs.c[name] == job[name] for name in ("id", "tries", "workflow"))
        self._stop_if_held = select(jobs.c.stop).where(jobs.c.state != JobState.DONE, *same)
        self._locking = self._stop_if_held.with_for_update()

    @classmethod
    def take(cls, worker: WorkerContext, workflow: JobWorkflow, state: JobState) -> "Lease | None":
        """Ends any earlier lease. None if the job is done, or has a later workflow."""
        taking = jobs.update().where(
            jobs.c.id == workflow.job_id,
            jobs.c.workflow == workflow.id,
            jobs.c.state != JobState.DONE,
        )
        taking = taking.values(
            # Once delivery has begun, a cancel comes too late, whoever takes over.
            state=case((jobs.c.state == JobState.DELIVERING, jobs.c.state), else_=state.value),
            worker=worker.id,
            tries=jobs.c.tries + 1,
            started=func.coalesce(jobs.c.started, literal(now(), UtcDateTime)),
        )
        job = worker.write(lambda c: c.execute(taking.returning(jobs)).mappings().first())
        return cls(worker, job) if job else None

    @property
    def name(self) -> str:
        return f"{self.job['id']}/{self.job['tries']}"

    def write(self, work: Callable[[Connection], T]) -> T:
        def fenced(connection: Connection) -> T:
            self._confirm(connection)
            return work(connection)

        return self.worker.write(fenced)

    def confirm(self) -> None:
        """Without SQLite's write lock, for which deliveries wait."""
        self.worker.read(self._confirm)

    def _confirm(self, connection: Connection) -> None:
        stop = connection.scalar(self._locking)
        if stop is None:
            raise LeaseLost
        self.stop = stop

    def must_stop(self) -> bool:
        """Cheap enough for a tight loop. Tests go on while the database is down."""
        if time.monotonic() >= self._due:
            try:
                with self.worker.database.read() as connection:
                    stop = connection.scalar(self._stop_if_held)
                self.stop, self._lost = stop or self.stop, stop is None
            except OUTAGES:
                pass
            self._due = time.monotonic() + _POLL_SECONDS
        self.interrupted |= self.worker.stopping.is_set()
        return bool(self.stop) or self._lost or self.interrupted


class FencedClient(GitHubClient):
    """Every request, git's too, asks for the token first, so that is where the lease is checked."""

    def __init__(self, client: GitHubClient, lease: Lease) -> None:
        super().__init__(client.api_url, client.server_url, client.token, sleep=client.sleep)
        self._client, self._lease = client, lease

    def token(self) -> str:
        token = self._client.token()
        self._lease.confirm()
        return token

    def renew_token(self) -> bool:
        return self._client.renew_token()

    @property
    def account(self) -> Account:
        return self._client.account
