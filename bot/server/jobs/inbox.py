"""Stores each delivery as a new job. It is all that an answer waits for; workers do the rest."""

import queue
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from selfdebug.bot.github.client import Json
from selfdebug.bot.server.database import Database
from selfdebug.bot.server.database.tables import NEW, jobs
from selfdebug.bot.server.jobs.delivery import Delivery

_KNOWN = select(jobs.c.id, jobs.c.guid, jobs.c.content_key).where(
    jobs.c.guid.in_(bindparam("guids")) | jobs.c.content_key.in_(bindparam("keys"))
)


@dataclass(frozen=True)
class Accepted:
    job_id: str


@dataclass(frozen=True)
class Duplicate:
    job_id: str
    """Of the job that the first delivery made."""


class Inbox:
    """Threads share one. What arrives during one commit goes into the next together."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = database.insert(jobs).on_conflict_do_nothing().returning(jobs.c.id)
        self._waiting = queue.SimpleQueue[tuple[Json, Future[Accepted | Duplicate]]]()
        self._writer = ThreadPoolExecutor(1, "inbox")

    def submit(self, delivery: Delivery) -> Accepted | Duplicate:
        """Returns once the job is committed."""
        answer = Future[Accepted | Duplicate]()
        self._waiting.put(({"id": new_job_id(), "workflow": NEW, **vars(delivery)}, answer))
        self._writer.submit(self._commit_waiting)
        return answer.result()

    def _commit_waiting(self) -> None:
        batch = [self._waiting.get() for _ in range(self._waiting.qsize())]
        if not batch:
            return
        # Two servers that insert the same keys in different orders would deadlock.
        batch.sort(key=lambda waiting: waiting[0]["content_key"])
        try:
            with self._database.write() as connection:
                stored = self._store(connection, [job for job, _ in batch])
        except Exception as error:
            for _, answer in batch:
                answer.set_exception(error)
        else:
            for (_, answer), result in zip(batch, stored, strict=True):
                answer.set_result(result)

    def _store(self, connection: Connection, batch: list[Json]) -> list[Accepted | Duplicate]:
        """In two statements, since after each this thread waits for the interpreter's lock."""
        added = set(connection.scalars(self._insert, batch))
        by_guid: dict[str, str] = {}
        by_key: dict[str, str] = {}
        if refused := [job for job in batch if job["id"] not in added]:
            guids, keys = zip(*((job["guid"], job["content_key"]) for job in refused), strict=True)
            for job_id, guid, key in connection.execute(_KNOWN, {"guids": guids, "keys": keys}):
                by_guid[guid] = by_key[key] = job_id
        return [
            Accepted(job["id"])
            if job["id"] in added
            else Duplicate(by_key.get(job["content_key"]) or by_guid[job["guid"]])
            for job in batch
        ]


def new_job_id() -> str:
    """They sort by age, since the engine orders the jobs of one transaction by id."""
    return f"{time.time_ns() // 1000:013x}{secrets.token_hex(4)}"
