"""Carries out a hand-over, in a job that runs no repo code. Doing it twice changes nothing more."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import assert_never

from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github import markdown, markers, views
from selfdebug.bot.github.client import Hub
from selfdebug.bot.github.comments import our_comments, upsert_comment
from selfdebug.bot.github.delivery import Delivery, Status, Target
from selfdebug.bot.github.events.dashboard import ensure_dashboard, find_dashboard, update_dashboard
from selfdebug.bot.github.events.handover import (
    Close,
    Dashboard,
    Handover,
    Note,
    Propose,
    Report,
    Step,
    Suggest,
    Thread,
)
from selfdebug.bot.github.markers import Kind, Marker, Spend
from selfdebug.bot.github.publish import publish_fix
from selfdebug.bot.github.pulls import close_pull, get_pull
from selfdebug.bot.github.suggest import report, suggest
from selfdebug.bot.inert import counted, single_line
from selfdebug.bot.records.run import Outcome, Reason, RunRecord

_NO_ISSUES = "issues are turned off, so there is no dashboard to say this on; turn them on"


def deliver(hub: Hub, repo: str, handover: Handover, config: Config) -> tuple[Delivery, ...]:
    """One Delivery a step, in order; a fault is a FAILED one, and the later steps still run.

    A PR that is open but could not be announced gives two, so that the fault hides no link.
    """
    courier = _Courier(hub, repo, config)
    return tuple(delivery for step in handover.steps for delivery in courier.carry(step))


def status_marker(thread: Thread, record: RunRecord) -> Marker:
    """What a report remembers of its run, so that the same work is not paid for twice."""
    cut_short = record.reason in (Reason.BUDGET, Reason.CANCELLED)
    return Marker(
        kind=Kind.STATUS,
        fingerprint=thread.key,
        base=record.commit,
        tests=record.proof.tests + record.proof.also_fixed if record.proof else (),
        outcome=str(record.outcome or ""),
        settled=record.outcome not in (None, Outcome.ERROR) and not cut_short,
        digest=thread.digest,
        answered=thread.answers,
    )


@dataclass(frozen=True)
class _Courier:
    hub: Hub
    repo: str
    config: Config
    pulls: dict[str, int] = field(default_factory=dict)
    """The PRs that earlier steps left open, by fingerprint."""

    def carry(self, step: Step) -> tuple[Delivery, ...]:
        match step:
            case Propose():
                return self._propose(step)
            case Suggest():
                return (_attempt(lambda: self._suggest(step)),)
            case Report():
                return (_attempt(lambda: self._report(step.thread, step.record, step.notes)),)
            case Note():
                return (_attempt(lambda: self._note(step)),)
            case Close():
                return (_attempt(lambda: self._close(step)),)
            case Dashboard():
                return (_attempt(lambda: self._list(step)),)
            case _:
                assert_never(step)

    def _propose(self, step: Propose) -> tuple[Delivery, ...]:
        record, target = step.record, step.target
        if problem := _overreach(target, self.repo):
            message = f"the hand-over {problem}, so it was not published; run the repair again"
            return (Delivery(Status.FAILED, message),)
        fingerprint = target.fingerprint or markers.fingerprint_of(record)
        thread = step.thread or Thread(0, fingerprint)
        result = _attempt(lambda: publish_fix(self.hub, target, record, self.config))
        if result.opened:
            self.pulls[fingerprint] = result.number
            told = _attempt(lambda: self._announce(thread, record, result))
            return (result, told) if told.status is Status.FAILED else (result,)
        told = _attempt(lambda: self._explain(thread, step, result))
        if told.status is Status.COMMENTED:
            return (result,)
        status = Status.FAILED if told.status is Status.FAILED else result.status
        message = f"{result.message}; no comment says so either: {told.message}"
        return (replace(result, status=status, message=message),)

    def _announce(self, thread: Thread, record: RunRecord, result: Delivery) -> Delivery:
        number = thread.number or self._dashboard_with(thread.key)
        if not number:
            return Delivery(Status.SKIPPED, "the pull request speaks for itself")
        # From here on the PR is what remembers the fix.
        marker = replace(status_marker(thread, record), settled=False, spend=(Spend.of(record),))
        where = "this pull request" if number == result.number else f"#{result.number:d}"
        text = f"The proven fix is in {where}: {result.url}\n\nCost: {_cost(record)}."
        return self._comment(number, marker, text)

    def _dashboard_with(self, key: str) -> int:
        """A PR needs no comment on the dashboard, but it does outdate one that is there."""
        number = find_dashboard(self.hub, self.repo)
        comments = our_comments(self.hub, self.repo, number) if number else []
        return number if any(comment.marker.fingerprint == key for comment in comments) else 0

    def _explain(self, thread: Thread, step: Propose, result: Delivery) -> Delivery:
        notes = (f"No pull request has this fix: {result.message}.", *step.target.notes)
        marker = status_marker(thread, step.record)
        if result.status in (Status.FAILED, Status.MOVED):
            marker = replace(marker, settled=False, answered=())
        number = self._number(thread)
        if not number:
            return Delivery(Status.SKIPPED, _NO_ISSUES)
        marker = replace(marker, spend=(Spend.of(step.record),))
        text = views.report_body(step.record, notes=notes)
        if result.status is Status.BRANCH_ONLY:
            # In a note, a URL is shown as code. This one is ours, and is there to be clicked.
            text = f"[Open the pull request]({result.url})\n\n{text}"
        return self._comment(number, marker, text)

    def _suggest(self, step: Suggest) -> Delivery:
        marker, number = status_marker(step.thread, step.record), step.thread.number
        return suggest(
            self.hub,
            self.repo,
            number,
            step.record,
            head=step.head,
            status=marker,
            notes=step.notes,
        )

    def _report(self, thread: Thread, record: RunRecord, notes: tuple[str, ...]) -> Delivery:
        number = self._number(thread)
        if not number:
            return Delivery(Status.SKIPPED, single_line(f"{record.message} ({_NO_ISSUES})", 1000))
        marker = status_marker(thread, record)
        return report(self.hub, self.repo, number, record, status=marker, notes=notes)

    def _note(self, step: Note) -> Delivery:
        number = self._number(step.thread)
        if not number:
            return Delivery(Status.SKIPPED, single_line(f"{step.text} ({_NO_ISSUES})", 1000))
        text = markdown.prose(step.text) + (f"\n\nSee #{step.see:d}." if step.see else "")
        marker = Marker(kind=Kind.STATUS, fingerprint=step.thread.key, answered=step.thread.answers)
        if step.record:
            marker = replace(marker, spend=(Spend.of(step.record),))
            text += f"\n\nCost: {_cost(step.record)}."
        return self._comment(number, marker, text)

    def _close(self, step: Close) -> Delivery:
        pull = get_pull(self.hub, self.repo, step.number)
        if close_pull(self.hub, pull, step.reason):
            return Delivery(Status.CLOSED, f"closed {pull.url}", pull.url, pull.number, pull.branch)
        message = f"left {pull.url} as it is, since it is in a person's hands"
        return Delivery(Status.SKIPPED, message, pull.url, pull.number, pull.branch)

    def _list(self, step: Dashboard) -> Delivery:
        if not (step.rows or step.problem or find_dashboard(self.hub, self.repo)):
            return Delivery(Status.SKIPPED, "nothing fails, so no dashboard is needed")
        rows = (replace(r, pull=self.pulls.get(r.fingerprint, r.pull)) for r in step.rows)
        board = update_dashboard(self.hub, self.repo, replace(step, rows=tuple(rows)))
        if board is None:
            return Delivery(Status.SKIPPED, "issues are turned off, so there is no dashboard")
        url = f"{self.hub.server_url}/{self.repo}/issues/{board.number}"
        return Delivery(Status.LISTED, f"the dashboard is at {url}", url)

    def _number(self, thread: Thread) -> int:
        """0 if the thread is on the dashboard, and the repo cannot have one."""
        if thread.number:
            return thread.number
        board = ensure_dashboard(self.hub, self.repo)
        return board.number if board else 0

    def _comment(self, number: int, marker: Marker, text: str) -> Delivery:
        comment = upsert_comment(self.hub, self.repo, number, marker, text)
        return Delivery(Status.COMMENTED, f"commented at {comment.url}", comment.url, number)


def _overreach(target: Target, repo: str) -> str:
    """The job that wrote the hand-over ran repo code, so it may not steer this job's token."""
    if target.repo.lower() != repo.lower():
        return f"names a repo other than {repo}"
    if target.git_url:
        return "names an address to push to"
    return "names the commit's author" if target.author else ""


def _attempt(work: Callable[[], Delivery]) -> Delivery:
    try:
        return work()
    except SelfdebugError as error:
        message = str(error)
    except Exception as error:
        message = f"selfdebug itself failed ({error!r}); please report it with the hand-over"
    return Delivery(Status.FAILED, single_line(message, 1000))


def _cost(record: RunRecord) -> str:
    usage = record.usage
    if not usage.tokens:
        return "no model calls"
    tokens = f"{'about ' if usage.estimated else ''}{counted(usage.tokens, 'token')}"
    return tokens if usage.dollars is None else f"{tokens}, ${usage.dollars:.4f}"
