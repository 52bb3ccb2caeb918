"""A job's state changes: queued, retried, stopped and finished. Nothing here runs a job."""

import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    RowMapping,
    bindparam,
    exists,
    func,
    select,
)

from selfdebug.bot.github.client import Json
from selfdebug.bot.records.run import Outcome, Reason
from selfdebug.bot.records.store import from_json, to_json
from selfdebug.bot.sanitize import printable, single_line
from selfdebug.bot.server.database.engine import Database, Lock
from selfdebug.bot.server.database.tables import (
    NEW,
    UNCHECKED_CANCELS,
    UNCHECKED_COMMANDS,
    JobState,
    calls,
    jobs,
    now,
    runs,
)
from selfdebug.bot.server.jobs.engine import EngineClient, JobWorkflow, Lane, Priority
from selfdebug.bot.server.jobs.inbox import COMMENT_EVENTS, SWEEP, new_job_id, thread_of, verb_in
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.triggers.comments import Request, Verb, request_in
from selfdebug.bot.triggers.context import Stopped

_FINISHING = (
    jobs.update()
    .where(jobs.c.id.in_(bindparam("jobs")), jobs.c.state != JobState.DONE)
    .returning(jobs.c.id, jobs.c.tries)
)


class StopReason(StrEnum):
    CANCELLED = "cancelled"
    REPLACED = "replaced"

    @property
    def summary(self) -> str:
        if self is StopReason.REPLACED:
            return "A red run on a newer commit took its place."
        return "The job was cancelled."


def finish(connection: Connection, job_id: str, outcome: str, summary: str) -> None:
    """Gives the job its outcome, unless it has one."""
    _finish_all(connection, [job_id], outcome, summary)


def _finish_all(connection: Connection, job_ids: list[str], outcome: str, summary: str) -> None:
    if not job_ids:
        return
    summary = storable(summary, 1000)
    ending = {"state": JobState.DONE, "outcome": outcome, "summary": summary, "finished": now()}
    for job_id, tries in connection.execute(_FINISHING, {"jobs": job_ids, **ending}).all():
        if tries:
            connection.execute(calls.update().where(calls.c.job_id == job_id).values(reply=""))
            _close_runs(connection, job_id, outcome, summary)


def storable(text: str, limit: int) -> str:
    """PostgreSQL takes no NUL, and neither database half of a surrogate pair."""
    return printable(single_line(text, limit))


def _close_runs(connection: Connection, job_id: str, job_outcome: str, summary: str) -> None:
    """A run whose worker died would else seem to go on for ever."""
    failed = job_outcome == Outcome.ERROR
    outcome = Outcome.ERROR if failed else Outcome.NOT_FIXED
    reason = Reason.ENVIRONMENT if failed else Reason.CANCELLED
    going = select(runs.c.id, runs.c.record).where(runs.c.job_id == job_id, runs.c.outcome == "")
    for run_id, text in connection.execute(going).all():
        record = from_json(text.encode(), f"the run {run_id}")
        text = to_json(replace(record, outcome=outcome, reason=reason, message=summary))
        values = {"outcome": outcome, "reason": reason, "record": text, "updated": now()}
        connection.execute(runs.update().where(runs.c.id == run_id).values(values))


PAUSES = (3, 15, 60, 300, 900, 2700)
"""Seconds before each further try. Together they outlast an hour's rate limit."""
UNFINISHED = (JobState.QUEUED, JobState.RUNNING, JobState.DELIVERING)
_COPIED = ("repo", "repo_id", "installation", "private", "event", "payload")
_SERIES = ("repo_id", "series", "position", "commit")
_LANES: dict[Verb | None, Lane] = {Verb.CANCEL: Lane.CANCELS, Verb.HELP: Lane.QUICK}
BATCH = 250
_HOLD_SECONDS = 0.01
"""How long admission keeps SQLite's one write lock, for which deliveries wait, then frees it."""

# Building a statement costs more than running it, so those of every job are built once.
_IS_NEW = (jobs.c.state == JobState.QUEUED) & (jobs.c.workflow == NEW)
_NEW_JOBS = (
    select(*jobs.c["id", "payload", "workflow", *_SERIES])
    .where(_IS_NEW)
    .order_by(jobs.c.id)
    .limit(BATCH)
)
# One that is locked is being changed, and to wait for it while holding others could deadlock.
_STAGES = (
    select(jobs.c.id, jobs.c.state, jobs.c.workflow)
    .where(jobs.c.id.in_(bindparam("jobs")))
    .with_for_update(skip_locked=True)
)
_ADMITTING = jobs.update().where(jobs.c.id == bindparam("job"))
_STOPPABLE = (jobs.c.state == JobState.QUEUED) | (jobs.c.state == JobState.RUNNING)
_STOPPING = (
    jobs.update()
    .where(jobs.c.id.in_(bindparam("jobs")), _STOPPABLE)
    .returning(jobs.c.id, jobs.c.state)
)
_IN_SERIES = select(*jobs.c["id", *_SERIES]).where(
    jobs.c.repo_id.in_(bindparam("repos")), jobs.c.series.in_(bindparam("series")), _STOPPABLE
)


class Queue:
    """Threads may share one."""

    def __init__(self, settings: ServerSettings, database: Database) -> None:
        self._database = database
        self._client = EngineClient(settings, database)

    def admit(self) -> bool:
        """Puts the oldest new jobs into the queue. Whether more may be waiting."""
        with self._database.read() as connection:
            waiting = connection.execute(_NEW_JOBS).mappings().all()
            outdated = _outdated_by(connection, waiting)
        # First, so that a job which is replaced before its turn costs the engine nothing.
        for start in range(0, len(outdated), BATCH):
            with self._database.write() as connection:
                self._database.lock(connection, Lock.ADMISSION)
                _stop(connection, outdated[start : start + BATCH], StopReason.REPLACED)
        self.enqueue(waiting)
        return len(waiting) == BATCH

    def enqueue(self, waiting: Sequence[RowMapping]) -> None:
        """Gives each job its first workflow, in order."""
        left = deque(waiting)
        while left:
            with self._database.write() as connection:
                if left[0]["workflow"] == NEW:  # Commands need not wait: one worker has each.
                    self._database.lock(connection, Lock.ADMISSION)
                left = deque(_unchanged(connection, left))
                until, admitted = time.monotonic() + _HOLD_SECONDS, []
                while left:
                    job = left.popleft()
                    workflow = self._enqueue_new(connection, job["id"], job)
                    admitted.append({"job": job["id"], "workflow": workflow.id, "worker": ""})
                    if self._database.is_sqlite and time.monotonic() > until:
                        break
                if admitted:
                    connection.execute(_ADMITTING, admitted)
            if left:
                time.sleep(_HOLD_SECONDS)

    def refuse(self, waiting: Sequence[RowMapping], why: str) -> None:
        """Ends jobs that have had no workflow."""
        if waiting:
            with self._database.write() as connection:
                job_ids = [job["id"] for job in _unchanged(connection, waiting)]
                _finish_all(connection, job_ids, "skipped", why)

    def retry(self, job_id: str) -> str | None:
        """The id of a new job for the same event, or of one that is under way.

        None unless the job is done.
        """
        with self._database.write() as connection:
            job = connection.execute(jobs.select().where(jobs.c.id == job_id)).mappings().first()
            if job is None or job["state"] != JobState.DONE:
                return None
            self._database.lock(connection, job["repo_id"])
            first = job["retry_of"] or job_id
            under_way = select(jobs.c.id).where(
                _unfinished(job["repo_id"]), jobs.c.retry_of == first
            )
            copy = {name: job[name] for name in (*_COPIED, "series", "position", "commit")}
            return connection.scalar(under_way) or self._add(connection, copy | {"retry_of": first})

    def cancel(self, job_id: str) -> bool:
        """False if it is too late: the job is delivering, or done."""
        with self._database.write() as connection:
            return bool(_stop(connection, [job_id], StopReason.CANCELLED))

    def cancel_before(self, repo_id: int, cancel: Request) -> Stopped:
        """Stops the repairs that earlier commands in the same thread asked for."""
        commands = select(jobs.c.id, jobs.c.payload).where(
            _unfinished(repo_id),
            jobs.c.event.in_(COMMENT_EVENTS),
            # Those are many in a flood. One that passes its check sees the cancel as it starts.
            jobs.c.workflow != UNCHECKED_COMMANDS[-1],
            jobs.c.workflow.not_in(UNCHECKED_CANCELS),
        )
        with self._database.read() as connection:
            found = connection.execute(commands).all()
        keys = {}
        for job_id, payload in found:
            number = thread_of(payload)
            asked = request_in(payload["comment"], number) if number == cancel.number else None
            repairs = asked and asked.command.verb in (Verb.FIX, Verb.EXPLAIN)
            if asked and repairs and cancel.follows(asked.origin(on_pull=False)):
                keys[job_id] = asked.key
        with self._database.write() as connection:
            states = _stop(connection, keys, StopReason.CANCELLED)
        waiting = (keys[job_id] for job_id, state in states.items() if state == JobState.QUEUED)
        return Stopped(count=len(states), ended=frozenset(waiting))

    def hold_sweep(self, *, repo: str, repo_id: int, installation: int, private: bool) -> None:
        """It waits outside the queue, where thousands would crowd out what people wait for."""
        waiting = select(jobs.c.id).where(_unfinished(repo_id), jobs.c.event == SWEEP)
        job = dict(zip(_COPIED, (repo, repo_id, installation, private, SWEEP, {}), strict=True))
        with self._database.write() as connection:
            self._database.lock(connection, repo_id)
            if not connection.scalar(waiting):
                connection.execute(jobs.insert(), {"id": new_job_id(), **job})

    def release_sweeps(self, room: int) -> None:
        """Lets held sweeps into the queue, for repos that are idle, until `room` are waiting."""
        other = jobs.alias()
        busy = exists().where(
            other.c.repo_id == jobs.c.repo_id, other.c.state.in_(UNFINISHED), other.c.workflow != ""
        )
        sweeps = (jobs.c.state == JobState.QUEUED) & (jobs.c.event == SWEEP) & (jobs.c.tries == 0)
        held = jobs.select().where(sweeps, jobs.c.workflow == "", ~busy).order_by(jobs.c.created)
        with self._database.read() as connection:
            if connection.execute(held.limit(1)).first() is None:
                return
        with self._database.write() as connection:
            self._database.lock(connection, Lock.SWEEPS)
            waiting = connection.scalar(select(func.count()).where(sweeps, jobs.c.workflow != ""))
            chosen = held.limit(max(0, room - (waiting or 0))).with_for_update(of=jobs)
            for job in connection.execute(chosen).mappings().all():
                self.put_back(connection, job)

    def put_back(
        self, connection: Connection, job: RowMapping, delay: float = 0, **values: Any
    ) -> None:
        """Gives the job a new workflow, which ends any that it had."""
        workflow = JobWorkflow.new(job["id"])
        values |= {"state": JobState.QUEUED, "workflow": workflow.id, "worker": ""}
        connection.execute(jobs.update().where(jobs.c.id == job["id"]).values(values))
        lane = _lane(job["payload"])
        self._client.enqueue(connection, workflow, lane, job["repo_id"], Priority.RESUMED, delay)

    def back_off(self, connection: Connection, job: RowMapping, error: str) -> bool:
        """Puts the job back, with a longer pause each time. False once it has had all its tries."""
        if job["faults"] >= len(PAUSES):
            return False
        summary = storable(f"It will try again: {error}", 1000)
        pause = PAUSES[job["faults"]]
        self.put_back(connection, job, pause, faults=job["faults"] + 1, summary=summary)
        return True

    def _add(self, connection: Connection, job: Json) -> str:
        workflow = self._enqueue_new(connection, new_job_id(), job)
        connection.execute(jobs.insert(), {"id": workflow.job_id, "workflow": workflow.id, **job})
        return workflow.job_id

    def _enqueue_new(
        self, connection: Connection, job_id: str, job: Json | RowMapping
    ) -> JobWorkflow:
        workflow, lane = JobWorkflow.new(job_id), _lane(job["payload"])
        self._client.enqueue(connection, workflow, lane, job["repo_id"], Priority.NEW, 0)
        return workflow


def _unchanged(connection: Connection, waiting: Collection[RowMapping]) -> list[RowMapping]:
    """Locks those that, since they were read, no other worker has taken and nobody has stopped."""
    found = connection.execute(_STAGES, {"jobs": [job["id"] for job in waiting]})
    stages = {job_id: workflow for job_id, state, workflow in found if state == JobState.QUEUED}
    return [job for job in waiting if stages.get(job["id"]) == job["workflow"]]


def _outdated_by(connection: Connection, new: Iterable[RowMapping]) -> list[str]:
    """The jobs for earlier red runs of the same workflows and branches, on other commits."""
    in_order = sorted((job for job in new if job["series"]), key=lambda job: job["position"])
    newest = {(job["repo_id"], job["series"]): job for job in in_order}
    if not newest:
        return []
    repos, series = (list(set(each)) for each in zip(*newest, strict=True))
    return [
        job.id
        for job in connection.execute(_IN_SERIES, {"repos": repos, "series": series})
        if (last := newest.get((job.repo_id, job.series)))
        and job.position < last["position"]
        and job.commit != last["commit"]
    ]


def _stop(connection: Connection, job_ids: Iterable[str], stop: StopReason) -> dict[str, str]:
    """Each job's state. A running one keeps its repo's slot until its sandbox is killed."""
    found = connection.execute(_STOPPING, {"jobs": list(job_ids), "stop": stop}).all()
    queued = [job.id for job in found if job.state == JobState.QUEUED]
    _finish_all(connection, queued, stop, stop.summary)
    return {job.id: job.state for job in found}


def _lane(payload: Json) -> Lane:
    """`cancel` and `help` need no sandbox, and must not wait for the job that they are about."""
    return _LANES.get(verb_in(payload), Lane.REPAIRS)


def _unfinished(repo_id: int) -> ColumnElement[bool]:
    return (jobs.c.repo_id == repo_id) & jobs.c.state.in_(UNFINISHED)
