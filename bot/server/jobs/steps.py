"""A job's two steps, as in the Action: one runs repo code and cannot push, and one pushes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial

from sqlalchemy import Connection

from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github import markers
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.delivery import Delivery, Status
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.store import RunStore, to_json
from selfdebug.bot.redaction import redact
from selfdebug.bot.server.database.tables import JobState, jobs, now, pulls, runs
from selfdebug.bot.server.github_app.app import App, InstallationClient, NotServed
from selfdebug.bot.server.jobs.calls import JobCalls
from selfdebug.bot.server.jobs.engine import JobWorkflow
from selfdebug.bot.server.jobs.inbox import COMMENT_EVENTS, SWEEP
from selfdebug.bot.server.jobs.lease import OUTAGES, FencedClient, Lease, LeaseLost, WorkerContext
from selfdebug.bot.server.jobs.queue import PAUSES, Queue, StopReason, finish, storable
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.dashboard import find_dashboard
from selfdebug.bot.triggers.deliver import config_for, deliver
from selfdebug.bot.triggers.handover import (
    Dashboard,
    Handover,
    Note,
    Propose,
    Report,
    Rerun,
    Step,
    Suggest,
    as_cancelled,
)
from selfdebug.bot.triggers.pipeline import handle_event
from selfdebug.sandbox.contract import Cancelled, SandboxError
from selfdebug.sandbox.isolation.engine import OWNER_VARIABLE

log = logging.getLogger(__name__)


class JobSteps:
    """Implements `engine.Steps`."""

    def __init__(
        self, settings: ServerSettings, worker: WorkerContext, queue: Queue, app: App
    ) -> None:
        self._settings, self._worker, self._queue = settings, worker, queue
        self._app, self._secrets = app, (*settings.core.secrets, *app.secrets)

    def repair(self, workflow: JobWorkflow) -> str:
        with _holding(workflow):
            lease = Lease.take(self._worker, workflow, JobState.RUNNING)
            if lease is None:
                return ""
            handover = self._handle(lease)
            delivers = lease.write(
                lambda connection: self._should_deliver(connection, lease, handover)
            )
            return handover.to_json() if delivers else ""

    def deliver(self, workflow: JobWorkflow, handover: str) -> None:
        with _holding(workflow):
            if lease := Lease.take(self._worker, workflow, JobState.DELIVERING):
                received = Handover.from_json(handover.encode())
                self._deliver(lease, _stopped(received, lease) if lease.job["stop"] else received)

    def sweep(self) -> None:
        for pause in (*PAUSES, None):
            try:
                for found in self._app.installed_repos():
                    self._queue.hold_sweep(**asdict(found))
                return
            except (SelfdebugError, *OUTAGES) as error:
                log.warning("The repos to sweep could not be listed: %s", self._describe(error))
                if not (_is_retryable(error) and pause) or self._worker.stopping.wait(pause):
                    return

    def _handle(self, lease: Lease) -> Handover:
        job, core = lease.job, self._settings.core
        call_store, local, seen = JobCalls(lease, self._settings), RunStore(core.home), set[str]()

        def saved(record: RunRecord) -> None:
            local.path(record.id).unlink(missing_ok=True)
            call_store.follow(record)
            if not seen:
                lease.write(lambda connection: _drop_runs(connection, lease))
            seen.add(record.id)
            lease.write(lambda connection: store_run(connection, lease, record))

        def say(message: str) -> None:
            log.debug("%s", storable(message, 400), extra={"job": job["id"]})

        lowered: list[str] = []

        def bound(asked: Config) -> Config:
            config, note = self._settings.ceilings.apply(asked)
            lowered[:] = filter(None, [note])
            return config

        log.info("Started a job for %s", job["event"], extra={"job": job["id"]})
        try:
            if lease.must_stop():
                raise Cancelled
            with self._clients(lease, may_push=False) as (own, client):
                settings = self._app.settings_for(own)
                context = Context(
                    client=client,
                    repo=job["repo"],
                    settings=replace(
                        settings, environ={**core.environ, OWNER_VARIABLE: lease.name}
                    ),
                    observer=Observer(say=say, saved=saved, cancelled=lease.must_stop),
                    calls=call_store,
                    bound=bound,
                    stop_jobs=partial(self._queue.cancel_before, job["repo_id"]),
                    job_url=self._settings.job_url(job["id"]),
                    ledger=call_store.ledger,
                    is_retry=bool(job["retry_of"]),
                )
                handover = handle_event(Event(job["event"], job["payload"]), context)
                return _with_note(handover, *lowered) if lowered else handover
        except NotServed as error:
            return Handover.skipped(str(error))
        except Cancelled:
            return Handover(outcome=StopReason.CANCELLED, summary=StopReason.CANCELLED.summary)
        except Exception as error:
            return Handover(
                outcome=Outcome.ERROR, summary=self._describe(error), retryable=_is_retryable(error)
            )

    def _should_deliver(self, connection: Connection, lease: Lease, handover: Handover) -> bool:
        """Whether delivery follows. If not, the job is finished or back in the queue."""
        job = lease.job
        # A later try may find that the branch has moved, and pay for the same fixes again.
        swept_a_fix = job["event"] == SWEEP and any(record.proof for record in handover.records)
        if not (lease.stop or swept_a_fix):
            if lease.interrupted:
                self._queue.put_back(connection, job, summary="Its worker was shut down.")
                return False
            if handover.retryable and self._queue.back_off(connection, job, handover.summary):
                return False
        if handover.steps:
            return True
        self._finish(connection, lease, handover)
        return False

    def _deliver(self, lease: Lease, handover: Handover) -> None:
        """It keeps the repo's slot while it waits, or the next job would pay for the same fix."""
        for pause in (*PAUSES, None):
            done = self._try_delivery(lease, handover)
            failures = [each for each in done if each.status is Status.FAILED]
            if not (pause and any(each.retryable for each in failures)):
                break
            log.warning(
                "Delivery will be tried again: %s",
                failures[0].message,
                extra={"job": lease.job["id"]},
            )
            if self._worker.stopping.wait(pause):
                return lease.write(lambda connection: self._queue.put_back(connection, lease.job))
        reruns = (each.message for each in done if each.status in (Status.RERUN, Status.NOT_RERUN))
        handover = replace(handover, summary=" ".join([handover.summary, *reruns]))
        if failures:
            handover = replace(handover, outcome=Outcome.ERROR, summary=failures[0].message)
        return lease.write(lambda connection: self._finish(connection, lease, handover))

    def _try_delivery(self, lease: Lease, handover: Handover) -> Sequence[Delivery]:
        repo = lease.job["repo"]
        may_rerun = any(isinstance(step, Rerun) for step in handover.steps)
        try:
            with self._clients(lease, may_push=True, may_rerun=may_rerun) as (_, client):
                handover = _without_new_issue(client, repo, handover)
                done = deliver(client, repo, handover, config_for(client, repo, handover))
        except Exception as error:
            return [Delivery(Status.FAILED, self._describe(error), retryable=_is_retryable(error))]
        lease.write(lambda connection: store_pulls(connection, lease, handover, done))
        return done

    def _finish(self, connection: Connection, lease: Lease, handover: Handover) -> None:
        outcome, summary = handover.outcome, redact(handover.summary, self._secrets)
        if lease.stop:
            outcome, summary = lease.stop, StopReason(lease.stop).summary
        finish(connection, lease.job["id"], outcome, summary)
        log.info("Finished a job: %s", outcome, extra={"job": lease.job["id"]})

    @contextmanager
    def _clients(
        self, lease: Lease, *, may_push: bool, may_rerun: bool = False
    ) -> Iterator[tuple[InstallationClient, GitHubClient]]:
        job = lease.job
        own = self._app.client_for(
            job["installation"], job["repo"], job["repo_id"], may_push=may_push, may_rerun=may_rerun
        )
        with own, FencedClient(own, lease) as fenced:
            own.token()  # In a handler, NotServed would end as an error.
            yield own, fenced

    def _describe(self, error: Exception) -> str:
        if isinstance(error, (SelfdebugError, SandboxError, *OUTAGES)):
            return storable(redact(str(error), self._secrets), 1000)
        log.exception("A job failed with an internal error")
        text = f"selfdebug itself failed ({error!r}); please report it with the worker's log"
        return storable(redact(text, self._secrets), 1000)


@contextmanager
def _holding(workflow: JobWorkflow) -> Iterator[None]:
    try:
        yield
    except LeaseLost:
        log.warning("This worker no longer holds the job", extra={"job": workflow.job_id})
        raise RuntimeError("the worker lost its hold on the job") from None


def _is_retryable(error: Exception) -> bool:
    if isinstance(error, SelfdebugError | SandboxError):
        return error.retryable
    return isinstance(error, OUTAGES)


def _with_note(handover: Handover, note: str) -> Handover:
    """In the job's summary, and in each pull request and comment about a repair."""

    def noted(step: Step) -> Step:
        match step:
            case Propose(target=target):
                return replace(step, target=replace(target, notes=(note, *target.notes)))
            case Suggest() | Report():
                return replace(step, notes=(note, *step.notes))
            case Note():
                # First, since the text may end in a model's open code fence.
                return replace(step, text=f"{note}\n\n{step.text}")
        return step

    summary = f"{handover.summary.removesuffix('.')}. {note}"
    return replace(handover, summary=summary, steps=tuple(map(noted, handover.steps)))


def _without_new_issue(client: GitHubClient, repo: str, handover: Handover) -> Handover:
    """A sweep that cannot run opens no issue: an operator's error would open one in every repo."""
    could_not_run = handover.outcome == Outcome.ERROR and not handover.records
    kept = tuple(step for step in handover.steps if not isinstance(step, Dashboard))
    if could_not_run and kept != handover.steps and not find_dashboard(client, repo):
        return replace(handover, steps=kept)
    return handover


def _stopped(handover: Handover, lease: Lease) -> Handover:
    """No fix goes out. Only a command is answered, since its status says that work goes on."""

    def answer(step: Step) -> Iterator[Step]:
        if isinstance(step, Propose | Suggest | Report) and step.thread:
            yield Report(record=as_cancelled(step.record), thread=step.thread)
        elif isinstance(step, Note):
            yield step

    steps = handover.steps if lease.job["event"] in COMMENT_EVENTS else ()
    return replace(handover, steps=tuple(kept for step in steps for kept in answer(step)))


# Storing what a job makes: its runs as they grow, and its pull requests.


def store_run(connection: Connection, lease: Lease, record: RunRecord) -> None:
    job = lease.job
    values = {
        "outcome": record.outcome or "",
        "reason": record.reason or "",
        "title": storable(record.title, 300),
        "remedy": record.remedy,
        "programmer": record.programmer,
        "model": storable(record.model, 300),
        "rounds": len(record.rounds),
        "tokens": record.usage.tokens,
        "dollars": record.usage.dollars,
        "seconds": record.seconds,
        "idle": markers.Spend.of(record).idle,
        "pull_request": record.pull_request,
        "updated": now(),
        "record": to_json(record),
    }
    fixed = {name: job[name] for name in ("repo", "repo_id", "private", "event")}
    fixed |= {"id": record.id, "job_id": job["id"], "started": record.started}
    row = lease.worker.database.insert(runs).values(**fixed, **values)
    connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=values))


def _drop_runs(connection: Connection, lease: Lease) -> None:
    """Deletes the runs of earlier tries. The new try's runs repeat them, with their cost."""
    connection.execute(runs.delete().where(runs.c.job_id == lease.job["id"]))


def store_pulls(
    connection: Connection, lease: Lease, handover: Handover, deliveries: Sequence[Delivery]
) -> None:
    job = lease.job
    proposed = {_branch(step): step.record for step in handover.steps if isinstance(step, Propose)}
    for opened in (each for each in deliveries if each.opened):
        record = proposed.get(opened.branch)
        if record:
            store_run(connection, lease, replace(record, pull_request=opened.url))
        values = {"url": opened.url, **({"run_id": record.id} if record else {})}
        fixed = {name: job[name] for name in ("repo", "repo_id", "private")}
        row = lease.worker.database.insert(pulls).values(number=opened.number, **fixed, **values)
        keys = ["repo_id", "number"]
        connection.execute(row.on_conflict_do_update(index_elements=keys, set_=values))
        connection.execute(
            jobs.update().where(jobs.c.id == job["id"]), {"pull_request": opened.url}
        )


def _branch(step: Propose) -> str:
    target = step.target
    fingerprint = target.fingerprint or markers.fingerprint_of(step.record)
    return target.branch or markers.branch_name(fingerprint, target.base)
