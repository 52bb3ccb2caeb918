"""Commands as a trigger: `/selfdebug` in a comment on an issue or a pull request."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from threading import RLock

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.errors import GitHubError, SelfdebugError
from selfdebug.bot.github import markers
from selfdebug.bot.github.client import Json
from selfdebug.bot.github.commits import (
    Conflict,
    Merge,
    common_ancestor,
    diff_between,
    merge_commit,
    read_commit,
)
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.issues import fetch_issue, find_issue, our_comments
from selfdebug.bot.github.markers import Conditions, Kind, Marker
from selfdebug.bot.github.pulls import Pull, get_pull, pull_from, start_of_fix
from selfdebug.bot.github.remote import Remote, full_sha
from selfdebug.bot.records.run import Outcome, Reason, RunRecord
from selfdebug.bot.records.store import new_record
from selfdebug.bot.records.task import Issue, Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.issue_test import issue_cause
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.triggers.comments import (
    Request,
    Verb,
    acknowledge,
    may_write,
    request_in,
    with_its_review,
)
from selfdebug.bot.triggers.conditions import can_get_python, config_under
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.decide import Ask, Facts, decide
from selfdebug.bot.triggers.failures import Background, change_of, ci_for_pull
from selfdebug.bot.triggers.follow import background_of_fix
from selfdebug.bot.triggers.handover import (
    Handover,
    Note,
    Thread,
    as_cancelled,
    opens_pull,
    step_for,
)
from selfdebug.bot.triggers.known_fixes import Claim, Claims, KnownFixes, State, issue_item
from selfdebug.bot.triggers.ledger import Ledger
from selfdebug.bot.triggers.status import CancelPoller, Progress, answer_cancel
from selfdebug.bot.triggers.work import RunOrder, WorkOrder, WorkResult
from selfdebug.sandbox.contract import Cancelled, SandboxError

PULL_KEY = "pull"
# Indented, or each line would get an invisible gap, and do nothing when copied.
HELP = """People with write access can start a line of a comment with:

```
 /selfdebug                     fix this issue, or what fails in this pull request
 /selfdebug GUIDANCE            the same, steered; on selfdebug's pull request, revise it
 /selfdebug explain [QUESTION]  diagnose, and change nothing
 /selfdebug cancel              stop the job that is running here
 /selfdebug help                show this list
```"""
_FAILURES_TOLD = 5
_UNGUIDED = "No model was used, and the search programmer cannot follow guidance."
_DECLINED = "A person closed the pull request for this, so no other is opened. Reopen it to go on."
_ASK = "The maintainer wants to understand this failure, so explain its cause fully."
_MAX_EXPLANATION = 3000


class Declined(Exception):
    """The request calls for no run. The message is the whole answer."""

    def __init__(self, text: str, see: int = 0) -> None:
        super().__init__(text)
        self.see = see


@dataclass
class Job:
    """One request being served: its status comment, its work orders, and the step that ends it."""

    context: Context
    request: Request
    run_order: RunOrder
    key: str
    """Of the status comment."""
    on_pull: bool
    digest: str = ""
    notes: list[str] = field(default_factory=list)
    _asking: RLock = field(default_factory=RLock, init=False)
    """Each sandbox's thread asks whether to stop, and an old status must not overtake a new one."""

    @property
    def explains(self) -> bool:
        return self.request.command.verb is Verb.EXPLAIN

    @property
    def ask(self) -> Ask:
        if self.explains:
            return Ask.EXPLANATION
        return Ask.GUIDED_FIX if self.request.is_guided else Ask.FIX

    @property
    def thread(self) -> Thread:
        """A `cancel` that was obeyed is answered along with the request."""
        answers = tuple(r.key for r in (*self.request.all, self._poller.found) if r)
        return Thread(self.request.number, self.key, self.digest, answers, self._poller.origin)

    def tip(self, branch: str) -> str:
        with Remote.temporary(self.context.client, self.context.repo) as remote:
            [commit] = remote.tips(branch)
        if not commit:
            raise GitHubError(f"there is no branch {branch}; push it, and give the command again")
        return commit

    def begin(self) -> None:
        if cap := self._ledger.cap_reached(self.context.config):
            raise Declined(cap)
        if self._poller.look():
            raise Cancelled
        self._progress.start()

    def order(self, commit: str, config: Config, task: Task, target: Target) -> WorkOrder:
        config = self._ledger.narrow(config)
        task = replace(task, guidance=task.guidance or self.request.guidance)
        if self.explains:
            task, config = as_question(task), config.model_copy(update={"rounds": 1})
        return WorkOrder(
            commit=commit,
            configs=(config,),
            task=task,
            ask=self.ask,
            as_given=True,
            target=target,
            thread=self.thread,
            observer=replace(self.context.observer, saved=self._saved, cancelled=self._cancelled),
        )

    def run(self, order: WorkOrder) -> WorkResult:
        result = self.run_order(order)
        if result.conflict:
            raise Declined(f"There is no merge to test: {result.conflict}.")
        self.notes += result.notes
        if any(done.record.proof for done in result.repairs) and self._poller.look():
            result.repairs = [replace(r, record=as_cancelled(r.record)) for r in result.repairs]
        return result

    def finish(
        self, record: RunRecord, target: Target | None = None, *, way: str = "pr", head: str = ""
    ) -> Handover:
        """The arguments are those of `step_for`."""
        if self.request.is_guided and record.programmer == "search" and record.rounds:
            self.notes.append(_UNGUIDED)
        thread, notes = self.thread, tuple(self.notes)
        if self.explains and (answer := diagnosis(record, thread, notes)):
            return answer
        step = step_for(record, thread, notes, way=way, target=target, head=head)
        return Handover.of(record, step)

    def reply(self, text: str, see: int = 0) -> Handover:
        summary = text.partition("\n")[0] + (f" See #{see}." if see else "")
        return Handover.skipped(summary, Note(thread=self.thread, text=text, see=see))

    def _saved(self, record: RunRecord) -> None:
        self.context.observer.saved(record)
        with self._asking:
            if self._progress.saved(record):
                self._poller.look()

    def _cancelled(self) -> bool:
        with self._asking:
            self._progress.tick()
            return self.context.observer.cancelled() or self._poller.poll()

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger.read(self.context)

    @cached_property
    def _progress(self) -> Progress:
        return Progress(self.context, self.request, self.key)

    @cached_property
    def _poller(self) -> CancelPoller:
        return CancelPoller(
            self.context.client, self.context.repo, self.request.origin(on_pull=self.on_pull)
        )


def handle(event: Event, context: Context, run_order: RunOrder) -> Handover:
    """The text is taken from the event, so a later edit changes nothing that was asked."""
    payload = event.payload
    if payload.get("action") != "created":
        return Handover.skipped("Only a new comment can give a command.")
    subject = payload.get("issue") or payload.get("pull_request") or {}
    number = subject.get("number")
    request = request_in(payload.get("comment") or {}, number) if isinstance(number, int) else None
    if request is None:
        return Handover.skipped("The comment holds no command from a person.")
    if not may_write(context.client, context.repo, request.login):
        return Handover.skipped("The comment's author has no write access to this repo.")
    acknowledge(context, request)
    on_pull = "pull_request" in payload or "pull_request" in subject
    job = Job(context, request, run_order, _status_key(context, request, on_pull), on_pull)
    try:
        return _serve(job)
    except Declined as declined:
        return job.reply(str(declined), declined.see)
    except Cancelled:
        return job.finish(as_cancelled(new_record(context.repo)))
    except (SelfdebugError, SandboxError) as error:
        return replace(_failed(job, str(error)), retryable=error.retryable)
    except Exception as error:
        return _failed(job, f"selfdebug itself failed ({error!r}); please report it")


def _serve(job: Job) -> Handover:
    context, request = job.context, job.request
    client, repo, number = context.client, context.repo, request.number
    ours = our_comments(client, repo, number)
    answered = {key for comment in ours for key in comment.marker.answered if not context.is_retry}
    if request.key in answered:
        return Handover.skipped("This command has been answered already.")
    if request.command.verb is Verb.HELP:
        return Handover.skipped("Listed the commands.", Note(thread=job.thread, text=HELP))
    if request.command.verb is Verb.CANCEL:
        return answer_cancel(context, request, job.thread, ours, on_pull=job.on_pull)
    job.request = with_its_review(context, request, answered)
    for other in job.request.joined:
        acknowledge(context, other)
    if job.on_pull:
        return serve_pull(job, client.get(f"/repos/{repo}/pulls/{number}"))
    return serve_issue(job, client.get(f"/repos/{repo}/issues/{number}"))


def _status_key(context: Context, request: Request, on_pull: bool) -> str:
    """The other verbs answer beside the status comment, which a running job may be using."""
    if request.command.verb is not Verb.FIX:
        return request.command.verb.value
    if on_pull:
        return PULL_KEY
    # A sweep's key too, so each knows what the other has tried.
    url = f"{context.client.server_url}/{context.repo}/issues/{request.number}"
    return issue_cause(Issue(title="", url=url)).fingerprint


def _failed(job: Job, problem: str) -> Handover:
    """It answers no command, so running the job again tries again."""
    problem = single_line(redact(problem, job.context.settings.secrets), 1000)
    step = Note(thread=replace(job.thread, answers=()), text=f"selfdebug could not run: {problem}")
    return Handover(outcome=str(Outcome.ERROR), summary=problem, steps=(step,))


# On an issue: reproduce it in a test, fix it, and close it with a pull request.


def serve_issue(job: Job, issue: Json) -> Handover:
    context, number = job.context, job.request.number
    client, repo = context.client, context.repo
    if issue.get("state") == "closed":
        raise Declined("This issue is closed. Reopen it, and give the command again.")
    marker = markers.read(issue.get("body"))
    if marker and marker.kind == Kind.DASHBOARD and client.is_us(issue.get("user")):
        raise Declined("The dashboard reports no bug of its own. To refresh it, run a sweep.")
    item, base = issue_item(context, number), context.default_branch
    job.digest = item.digest
    tip = job.tip(base)
    # Decided before the status comment appears, since an issue needs no test run for it.
    with Remote.temporary(client, repo) as remote:
        claims = Claims(context, remote, base, tip).on([item], our_comments(client, repo, number))
    skip = decide(item, Facts(ask=job.ask, known=KnownFixes(commit=tip, claims=claims)))
    if skip and skip.claim:
        return follow_up(job, skip.claim)
    job.begin()
    target = Target(
        repo=repo,
        base=base,
        fingerprint=item.fingerprint,
        allow_moved=True,
        source=number,
        closes=True,
    )
    [done] = job.run(job.order(tip, context.config, item.task, target)).repairs
    return job.finish(done.record, done.target, way=context.config.deliver)


# On a person's pull request: repair what fails in its merge with the base.


def serve_pull(job: Job, item: Json) -> Handover:
    context = job.context
    pull = pull_from(context.client, context.repo, item)
    if pull.merged:
        raise Declined("This pull request is merged. Open an issue, and give the command there.")
    if not pull.is_open:
        raise Declined("This pull request is closed. Reopen it, and give the command again.")
    fork = pull.number if _is_from_fork(item) else 0
    if pull.marker and not fork:
        return revise(job, pull, pull.marker)
    if fork and not head_was_seen(job.request, item):
        raise Declined(
            f"The fork may have changed since the command was written, so its commit "
            f"{pull.head[:7]} was not run. Read that commit, and give the command in a new comment."
        )
    job.begin()
    ci = ci_for_pull(context, item)
    task, config = (ci.task, ci.config) if ci else (Task(), context.config)
    base = ci.merge_into if ci else job.tip(pull.base)
    merged = f", merged with {pull.base} at {base[:7]}" if base else ""
    job.notes.append(f"This is about commit {pull.head[:7]}{merged}.")
    job.notes += ci.notes if ci else ()
    proposes = opens_pull(config.deliver, on_pull=True) and not fork and not job.explains
    target = Target(repo=context.repo, base=pull.branch, allow_moved=True, source=pull.number)
    order = replace(
        job.order(pull.head, config, task, target),
        merge_into=base,
        fork_pull=fork,
        job=ci.job if ci else None,
        as_given=not proposes,
        background=lambda checkout: Background(change=change_of(context, pull.number, checkout)),
    )
    result = job.run(order)
    if result.verdict:
        return job.finish(result.verdict)
    claims = list(dict.fromkeys(skip.claim for skip in result.skips if skip.claim))
    unopened = [claim for claim in claims if claim.state is State.UNOPENED]
    if result.repairs:
        [done] = result.repairs
        record = done.record
        if record.proof and record.remaining:
            job.notes.append(
                f"This leaves {counted(len(record.remaining), 'other cause')} of failure."
            )
        to = done.target if proposes else None
        handover = job.finish(record, to, way=config.deliver, head=pull.head)
    else:
        job.notes.clear()
        claim = unopened.pop(0) if unopened else min(claims, key=lambda each: each.state.value)
        handover = follow_up(job, claim)
    # The fixes for other causes may still need their pull requests.
    return replace(handover, steps=(*(claim.opening() for claim in unopened), *handover.steps))


def head_was_seen(request: Request, item: Json) -> bool:
    """Whether the fork's head is one that the command's writer can have read.

    Only GitHub's own clock counts, since a commit's dates are whatever its author says. Within
    one second the order is unknown.
    """
    head = item["head"]
    if request.place and request.place.commit == head["sha"]:
        return True
    pushed = (head.get("repo") or {}).get("pushed_at")
    return isinstance(pushed, str) and datetime.fromisoformat(pushed) < request.written


def _is_from_fork(item: Json) -> bool:
    """A fork that has been deleted leaves no repo."""
    head, base = ((item[end].get("repo") or {}).get("full_name") for end in ("head", "base"))
    return not head or head != base


# On a failure that a pull request or a branch already has a fix for.


def follow_up(job: Job, claim: Claim) -> Handover:
    if claim.state is State.DECLINED:
        raise Declined(_DECLINED, claim.pull)
    if claim.state is State.UNOPENED:
        summary = f"The fix is already on {claim.branch}, and needs only its pull request."
        return Handover.skipped(summary, claim.opening(job.thread))
    if not claim.pull:
        raise Declined(f"A person has pushed to `{claim.branch}`. Merge or delete it to go on.")
    pull = get_pull(job.context.client, job.context.repo, claim.pull)
    if pull.marker is None:
        raise Declined("A person has opened a pull request for this.", pull.number)
    if not (job.request.is_guided or job.explains or claim.state is State.CONFLICTS):
        text = "A pull request for this is open. To change it, add guidance after the command."
        raise Declined(text, pull.number)
    return revise(job, pull, pull.marker)


# On one of our own pull requests: make the fix again, and prove it again.


@dataclass(frozen=True)
class Start:
    """The tree that a revision starts from."""

    commit: str
    merge_into: str = ""
    earlier_patch: str = ""
    on_top: bool = False


def revise(job: Job, pull: Pull, marker: Marker) -> Handover:
    context = job.context
    if job.explains:
        elsewhere = pull.number if pull.number != job.request.number else 0
        return job.reply(restatement(context, pull, full_sha(marker.commit)), elsewhere)
    job.begin()
    with Remote.temporary(context.client, context.repo) as remote:
        start = _start(remote, pull, marker, job.tip(pull.base))
    closes = find_issue(context.client, context.repo, marker.source) is not None
    ci = ci_for_pull(context, context.client.get(f"/repos/{context.repo}/pulls/{pull.number}"))
    task = ci.task if ci else Task()
    if start.on_top:
        job.notes.append(
            f"A person has pushed to this branch, so nothing on it is replaced. Its tip, "
            f"{start.commit[:7]}, was tested, and only what fails there can get a commit on top."
        )
    else:
        task = Task(
            tests=() if closes else marker.tests,
            issue=fetch_issue(context.client, context.repo, marker.source) if closes else None,
            guidance=_guidance(job, task),
            earlier_patch=start.earlier_patch,
        )
    config, failed = (ci.config, ci.job) if ci else (context.config, None)
    if marker.conditions and not (ci and (start.on_top or closes)):
        config, failed = _as_proven(job, marker.conditions, context.config)
    target = Target(
        repo=context.repo,
        base=pull.base,
        fingerprint=marker.fingerprint,
        branch=pull.branch,
        on_top=start.on_top,
        allow_moved=True,
        source=marker.source,
        closes=closes,
    )
    order = replace(
        job.order(start.commit, config, task, target),
        job=failed,
        merge_into=start.merge_into,
        background=partial(background_of_fix, context, marker),
    )
    [done] = job.run(order).repairs
    # A patch that needs review replaces no proven one, and goes onto no person's commit.
    if not done.record.proof or (
        done.record.needs_review and (start.on_top or not marker.needs_review)
    ):
        job.notes.append("The pull request stays as it was.")
        return job.finish(done.record)
    return job.finish(done.record, done.target)


def _start(remote: Remote, pull: Pull, marker: Marker, base_tip: str) -> Start:
    remote.fetch(pull.head)
    tip = read_commit(remote.git, pull.head)
    if not tip.is_sealed:
        return Start(pull.head, on_top=True)
    red = start_of_fix(remote, pull, marker) if marker.revisions else tip.parents[0]
    start = Start(red, earlier_patch=diff_between(remote, red, pull.head))
    parents = read_commit(remote.git, red).parents
    if len(parents) == 2 and not _contains(remote, base_tip, red):
        # Our own merge of a red PR with its base. Publishing makes it again from its parents.
        start = replace(start, commit=parents[0], merge_into=parents[1])
    if start.commit == base_tip:
        return start
    conflicts = isinstance(merge_commit(remote, Merge(pull.head, base_tip)), Conflict)
    # A fix on a commit that the base has left behind could not be merged.
    if conflicts or not _contains(remote, base_tip, start.commit):
        return replace(start, commit=base_tip)
    return start


def _contains(remote: Remote, tip: str, commit: str) -> bool:
    return common_ancestor(remote, commit, tip) == commit


def _as_proven(job: Job, conditions: Conditions, config: Config) -> tuple[Config, CIJob | None]:
    """The failure may show under no other command, variables or Python."""
    if conditions.python and not can_get_python(job.context, conditions.python):
        job.notes.append(f"The earlier proof ran on Python {conditions.python}, which is not here.")
        conditions = replace(conditions, python="")
    return config_under(conditions, config)


def _guidance(job: Job, red_in_ci: Task) -> str:
    failures = [f"{f.test}: {f.message}" for f in red_in_ci.reported[:_FAILURES_TOLD]]
    told = ["", "With the earlier patch, CI reports:", *failures] if failures else []
    return "\n".join([job.request.guidance, *told]).strip()


# `explain`: a repair of one round, of which only the diagnosis is kept.


def as_question(task: Task) -> Task:
    question = f" Answer this in your explanation: {task.guidance}" if task.guidance else ""
    return replace(task, guidance=_ASK + question)


def diagnosis(record: RunRecord, thread: Thread, notes: tuple[str, ...]) -> Handover | None:
    """None if the run ended with neither a diagnosis nor a patch, so its report says it all."""
    if not (record.proof or (record.rounds and record.explanation)):
        return None
    if record.reason is Reason.CANCELLED:
        return None
    if record.proof:
        weight = "A trial patch based on this made the tests pass. Give the bare command for a fix."
    else:
        weight = "No patch has confirmed this, so take it as a lead."
    failure = f"Diagnosis of: {record.cause.summary}" if record.cause else "Diagnosis:"
    explanation = record.explanation[:_MAX_EXPLANATION] or record.title
    # Ours come first: a fence left open in the explanation would swallow whatever follows.
    parts = (failure, f"Nothing was changed. {weight}", *notes, explanation)
    kept = replace(
        record.without_patch(),
        outcome=Outcome.NOT_FIXED,
        reason=Reason.UNPROVEN,
        message="Explained the failure, and changed nothing",
    )
    return Handover.of(kept, Note(thread=thread, text="\n\n".join(parts), record=kept))


def restatement(context: Context, pull: Pull, commit: str) -> str:
    """From the commit's message, which has the PR's explanation as plain text."""
    message: str = context.client.get(f"/repos/{context.repo}/git/commits/{commit}")["message"]
    without_trailers = message.strip().rpartition("\n\n")[0]
    return "Nothing was run or changed. This is the diagnosis behind the patch:\n\n" + (
        without_trailers or pull.title
    )
