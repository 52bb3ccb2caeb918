"""Carries out a hand-over, in a job that runs no repo code. Doing it twice changes nothing more."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import assert_never

from selfdebug.bot.config import Config
from selfdebug.bot.errors import ConfigError, GitHubError, SelfdebugError
from selfdebug.bot.github import markdown, markers, views
from selfdebug.bot.github.actions import HOW_TO_START, rerun_once, start_ci
from selfdebug.bot.github.checkout import read_config
from selfdebug.bot.github.client import ACTIONS, GitHubClient
from selfdebug.bot.github.delivery import Delivery, Status, Target
from selfdebug.bot.github.direct import commit_fix, may_commit, patch_key
from selfdebug.bot.github.issues import our_comments, upsert_comment
from selfdebug.bot.github.markers import Kind, Marker, Spend
from selfdebug.bot.github.publish import open_unopened, publish_fix, read_unopened, store_unopened
from selfdebug.bot.github.pulls import close_pull, get_pull
from selfdebug.bot.github.suggest import report, suggest
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.wording import cost
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers.dashboard import ensure_dashboard, find_dashboard, update_dashboard
from selfdebug.bot.triggers.handover import (
    CI_KEY,
    Close,
    Dashboard,
    Handover,
    Note,
    Open,
    Propose,
    Report,
    Rerun,
    Row,
    Step,
    Suggest,
    Thread,
    as_cancelled,
    status_marker,
)
from selfdebug.bot.triggers.status import CancelPoller

_NO_ISSUES = "issues are turned off, so there is no dashboard to say this on; turn them on"
_UNOPENED = "a patch is on a branch, but GitHub refused its pull request; its comment says why"


def deliver(
    client: GitHubClient, repo: str, handover: Handover, config: Config
) -> tuple[Delivery, ...]:
    """One Delivery a step, in order; an error is a FAILED one, and the later steps still run.

    A PR that is open but could not be announced gives two, so that the error hides no link.
    """
    deliverer = _Deliverer(client, repo, config)
    return tuple(delivery for step in handover.steps for delivery in deliverer.deliver(step))


def config_for(client: GitHubClient, repo: str, handover: Handover) -> Config:
    try:
        return read_config(client, repo)
    except ConfigError:
        if any(isinstance(step, Propose) for step in handover.steps):
            raise
        return Config()  # Comments need none, and may be about this very error.


@dataclass(frozen=True)
class _Deliverer:
    client: GitHubClient
    repo: str
    config: Config
    pulls: dict[str, int] = field(default_factory=dict)
    """The PRs that earlier steps left open, by fingerprint."""
    unopened: set[str] = field(default_factory=set)
    """The fingerprints whose PRs GitHub refused."""
    reruns: list[str] = field(default_factory=list)
    """What came of the reruns that no comment has told of yet."""

    def deliver(self, step: Step) -> tuple[Delivery, ...]:
        if isinstance(step, Propose | Suggest) and (cancelled := self._if_cancelled(step)):
            step = cancelled
        match step:
            case Propose():
                return self._propose(step)
            case Open():
                opened = _attempt(lambda: self._open(step))
                return (opened, *self._start_ci(opened))
            case Suggest():
                return (_attempt(lambda: self._suggest(step)),)
            case Report():
                notes = (*self._told_reruns(), *step.notes)
                return (_attempt(lambda: self._report(step.thread, step.record, notes)),)
            case Note():
                return (_attempt(lambda: self._note(step)),)
            case Rerun():
                rerun = _attempt(lambda: rerun_once(self.client, self.repo, step.run))
                self.reruns.extend([rerun.message] if rerun.status is not Status.FAILED else ())
                return (rerun,)
            case Close():
                return (_attempt(lambda: self._close(step)),)
            case Dashboard():
                return (_attempt(lambda: self._list(step)),)
            case _:
                assert_never(step)

    def _if_cancelled(self, step: Propose | Suggest) -> Report | None:
        """A `cancel` may have come since the other job last looked."""
        thread, record = step.thread, step.record
        if thread is None or thread.origin is None:
            return None
        poller = CancelPoller(self.client, self.repo, thread.origin)
        poller.look()
        if poller.found is None or self._is_delivered(thread, record):
            return None
        thread = replace(thread, answers=(*thread.answers, poller.found.key))
        return Report(record=as_cancelled(record), thread=thread)

    def _is_delivered(self, thread: Thread, record: RunRecord) -> bool:
        with suppress(GitHubError):
            said = (
                comment.marker for comment in our_comments(self.client, self.repo, thread.number)
            )
            done = (
                m for m in said if (m.outcome == Outcome.FIXED or m.needs_review) and not m.working
            )
            return any(entry.run == record.id for marker in done for entry in marker.spend)
        return False

    def _propose(self, step: Propose) -> tuple[Delivery, ...]:
        record, target = step.record, step.target
        if problem := _overreach(target, self.repo):
            message = f"the hand-over {problem}, so it was not published; run the repair again"
            return (Delivery(Status.FAILED, message),)
        fingerprint = target.fingerprint or markers.fingerprint_of(record)
        thread = step.thread or Thread(0, fingerprint)
        if target.commit and may_commit(record, self.config):
            direct = _attempt(lambda: self._commit(thread, step))
            if direct.status in (Status.COMMITTED, Status.FAILED, Status.MERGED):
                return (direct, *self._start_ci(direct))
            note = (
                f"This fix was not committed to the branch: {direct.message.partition(', so')[0]}."
            )
            target = replace(target, notes=(note, *target.notes))
        result = _attempt(lambda: publish_fix(self.client, target, record, self.config))
        self._remember(fingerprint, result)
        if result.opened:
            told = _attempt(
                lambda: (
                    self._show(thread, step, result)
                    if target.revision
                    else self._announce(thread, record, result)
                )
            )
            return (result, *[told] * (told.status is Status.FAILED), *self._start_ci(result))
        told = _attempt(lambda: self._explain(thread, step, result))
        if told.status is Status.COMMENTED:
            return (result,)
        status = Status.FAILED if told.status is Status.FAILED else result.status
        message = f"{result.message}; no comment says so either: {told.message}"
        retryable = result.retryable or told.retryable
        return (replace(result, status=status, message=message, retryable=retryable),)

    def _commit(self, thread: Thread, step: Propose) -> Delivery:
        record, key = step.record, patch_key(step.record)
        comments = our_comments(self.client, self.repo, step.target.source)
        for marker in (comment.marker for comment in comments if key in comment.marker.answered):
            if any(entry.run == record.id for entry in marker.spend):
                return Delivery(Status.MERGED, "this fix has been committed already")
            return Delivery(Status.SKIPPED, "the same change was committed before, and undone")
        result = commit_fix(self.client, step.target, record, self.config)
        if result.status is Status.COMMITTED:
            self._show(replace(thread, answers=(*thread.answers, key)), step, result)
        return result

    def _show(self, thread: Thread, step: Propose, result: Delivery) -> Delivery:
        """The proof of a commit that was added to a PR, whose description is about other work."""
        record = step.record
        marker = replace(status_marker(thread, record), holds_fix=False, spend=(Spend.of(record),))
        notes = [f"It is on this branch as {result.commit[:7]}.", *step.target.notes]
        if self.client.account.login == ACTIONS.login:
            notes.append(HOW_TO_START)
        text = views.report_body(record, notes=notes, show_patch=False)
        return self._comment(result.number, marker, text)

    def _start_ci(self, pushed: Delivery) -> tuple[Delivery, ...]:
        """Gives only a failure, as the comment says the rest."""
        key = f"starts/{pushed.commit[:12]}"

        def start() -> Delivery:
            comments = our_comments(self.client, self.repo, pushed.number)
            if any(key in comment.marker.answered for comment in comments):
                return pushed
            started = start_ci(
                self.client, self.repo, pushed.branch, pushed.commit, follow=pushed.opened
            )
            names = ", ".join(started.workflows)
            said = [f"CI was started on {pushed.commit[:7]}: {names}."] if names else []
            if not (text := " ".join([*said, *started.problems])):
                return pushed
            thread = Thread(pushed.number, CI_KEY, answers=(key,))
            return self._note(Note(thread=thread, text=text))

        result = _attempt(start) if pushed.commit else pushed
        return (result,) if result is not pushed and result.status is Status.FAILED else ()

    def _told_reruns(self) -> tuple[str, ...]:
        told = tuple(dict.fromkeys(self.reruns))
        self.reruns.clear()
        return told

    def _open(self, step: Open) -> Delivery:
        comments = our_comments(self.client, self.repo, step.kept_on)
        holding = (c for c in reversed(comments) if c.marker.unopened)
        kept = next(
            (c for c in holding if (p := read_unopened(c)) and p.branch == step.branch), None
        )
        proposal = read_unopened(kept) if kept else None
        result = open_unopened(self.client, self.repo, step.branch, proposal, self.config)
        self._remember(step.fingerprint, result)
        text = markdown.prose(f"No pull request has the patch: {result.message}.")
        if result.opened:
            text = _pointer(step.kept_on, result, bool(kept and kept.marker.needs_review))
            if kept:
                marker = replace(kept.marker, holds_fix=False, unopened=None)
                self._comment(step.kept_on, marker, text)
        if reply := step.reply:
            marker = Marker(kind=Kind.STATUS, fingerprint=reply.key, answered=reply.answers)
            self._comment(reply.number, marker, text)
        return result

    def _remember(self, fingerprint: str, result: Delivery) -> None:
        if result.opened:
            self.pulls[fingerprint] = result.number
        elif result.status is Status.BRANCH_ONLY:
            self.unopened.add(fingerprint)

    def _announce(self, thread: Thread, record: RunRecord, result: Delivery) -> Delivery:
        number = thread.number or self._dashboard_with(thread.key)
        if not number:
            return Delivery(Status.SKIPPED, "the pull request speaks for itself")
        # From here on the PR is what remembers the fix.
        marker = replace(status_marker(thread, record), settled=False, holds_fix=False)
        marker = replace(marker, spend=(Spend.of(record),))
        text = f"{_pointer(number, result, marker.needs_review)}\n\nCost: {_cost(record)}."
        return self._comment(number, marker, text)

    def _dashboard_with(self, key: str) -> int:
        """A PR needs no comment on the dashboard, but it does outdate one that is there."""
        number = find_dashboard(self.client, self.repo)
        comments = our_comments(self.client, self.repo, number) if number else []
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
        if result.refused:
            marker, text = store_unopened(result.refused, marker, step.record, result.url, notes[0])
        return self._comment(number, marker, text)

    def _suggest(self, step: Suggest) -> Delivery:
        marker, number = status_marker(step.thread, step.record), step.thread.number
        return suggest(
            self.client,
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
        return report(
            self.client, self.repo, number, record, status=marker, notes=notes, author=thread.author
        )

    def _note(self, step: Note) -> Delivery:
        number, words = self._number(step.thread), " ".join([step.text, *self._told_reruns()])
        if not number:
            return Delivery(Status.SKIPPED, single_line(f"{words} ({_NO_ISSUES})", 1000))
        if step.head and get_pull(self.client, self.repo, number).head != step.head:
            return Delivery(Status.SKIPPED, f"the pull request has moved on from {step.head[:7]}")
        text = markdown.prose(words) + (f"\n\nSee #{step.see:d}." if step.see else "")
        marker = Marker(kind=Kind.STATUS, fingerprint=step.thread.key, answered=step.thread.answers)
        if step.record:
            marker = replace(marker, spend=(Spend.of(step.record),))
            text += f"\n\nCost: {_cost(step.record)}."
        return self._comment(number, marker, text + markdown.mention(step.thread.author))

    def _close(self, step: Close) -> Delivery:
        pull = get_pull(self.client, self.repo, step.number)
        if close_pull(self.client, pull, step.reason):
            return Delivery(Status.CLOSED, f"closed {pull.url}", pull.url, pull.number, pull.branch)
        message = f"left {pull.url} as it is, since it is in a person's hands"
        return Delivery(Status.SKIPPED, message, pull.url, pull.number, pull.branch)

    def _list(self, step: Dashboard) -> Delivery:
        if not (step.rows or step.problem or find_dashboard(self.client, self.repo)):
            return Delivery(Status.SKIPPED, "nothing fails, so no dashboard is needed")
        rows = tuple(map(self._as_delivered, step.rows))
        board = update_dashboard(self.client, self.repo, replace(step, rows=rows))
        if board is None:
            return Delivery(Status.SKIPPED, "issues are turned off, so there is no dashboard")
        url = f"{self.client.server_url}/{self.repo}/issues/{board.number}"
        return Delivery(Status.LISTED, f"the dashboard is at {url}", url)

    def _as_delivered(self, row: Row) -> Row:
        if row.fingerprint in self.unopened:
            return replace(row, state="unfixed", note=_UNOPENED)
        return replace(row, pull=self.pulls.get(row.fingerprint, row.pull))

    def _number(self, thread: Thread) -> int:
        """0 if the thread is on the dashboard, and the repo cannot have one."""
        if thread.number:
            return thread.number
        board = ensure_dashboard(self.client, self.repo)
        return board.number if board else 0

    def _comment(self, number: int, marker: Marker, text: str) -> Delivery:
        comment = upsert_comment(self.client, self.repo, number, marker, text)
        return Delivery(Status.COMMENTED, f"commented at {comment.url}", comment.url, number)


def _overreach(target: Target, repo: str) -> str:
    """The job that wrote the hand-over ran repo code, so it may not steer this job's token."""
    if target.repo.lower() != repo.lower():
        return f"names a repo other than {repo}"
    if target.branch and not markers.is_branch_name(target.branch):
        return "names a branch that is not selfdebug's"
    if target.git_url:
        return "names an address to push to"
    return "names the commit's author" if target.author else ""


def _attempt(work: Callable[[], Delivery]) -> Delivery:
    try:
        return work()
    except SelfdebugError as error:
        return Delivery(Status.FAILED, single_line(str(error), 1000), retryable=error.retryable)
    except Exception as error:
        message = f"selfdebug itself failed ({error!r}); please report it with the hand-over"
        return Delivery(Status.FAILED, single_line(message, 1000))


def _pointer(thread_number: int, result: Delivery, needs_review: bool) -> str:
    where = "this pull request" if thread_number == result.number else f"#{result.number:d}"
    what = "A patch that needs review" if needs_review else "The proven fix"
    return f"{what} is in {where}: {result.url}"


def _cost(record: RunRecord) -> str:
    return cost(record.usage) if record.usage.tokens else "no model calls"
