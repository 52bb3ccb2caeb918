"""Red CI as a trigger: a failed run, a step in a failed job, or a run that a person names."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from selfdebug.bot.ci.logs.findings import Trouble
from selfdebug.bot.config import Config
from selfdebug.bot.errors import EnvironmentFault, GitHubError, SelfdebugError
from selfdebug.bot.git import Git
from selfdebug.bot.github import markers
from selfdebug.bot.github.addresses import origin_of, repo_name
from selfdebug.bot.github.checkout import Checkout
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.commits import Merge, read_commit
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.remote import Remote, full_sha
from selfdebug.bot.records.run import Outcome, Reason, RunRecord
from selfdebug.bot.redaction import redact
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.decide import Ask, Skip, Why
from selfdebug.bot.triggers.failures import (
    CiFailure,
    FailedJob,
    build_background,
    failures_of,
    lacks_python,
    not_red_here,
    read_failed_jobs,
    unchecked,
)
from selfdebug.bot.triggers.handover import (
    Handover,
    Note,
    Origin,
    Propose,
    Report,
    Rerun,
    Step,
    Suggest,
    Thread,
    step_for,
)
from selfdebug.bot.triggers.known_fixes import Claim, State
from selfdebug.bot.triggers.runs import (
    RED,
    Build,
    RedPull,
    Run,
    admit,
    branch_tip,
    find_pull,
    is_red_release,
    read_run,
)
from selfdebug.bot.triggers.status import CancelPoller
from selfdebug.bot.triggers.unrepaired import diagnoses, unrepairable, unstarted_runs, why_no_job
from selfdebug.bot.triggers.work import RunOrder, WorkOrder, WorkResult
from selfdebug.sandbox.contract import Cancelled, Toolchain

IN_JOB_EVENTS = ("push", "pull_request")
MAX_FAILURES = 5
"""Each way in which a run's jobs failed may take a sandbox of its own."""
_TOO_MANY = f"Only {MAX_FAILURES} kinds of failure in a run are taken."
_TAG = "A tag has no branch to fix."
_WORST_FIRST = (
    Outcome.ERROR,
    Outcome.NOT_FIXED,
    Outcome.FIXED,
    Outcome.FLAKY,
    Outcome.NOT_REPRODUCED,
)
_RUN_PATH = re.compile(
    r"/([^/]+/[^/]+)/actions/runs/([0-9]{1,18})"
    r"(?:/attempts/([0-9]{1,4}))?(?:/jobs?/([0-9]{1,18}))?(?:/workflow|/usage)?/?"
)

# A `workflow_run` event.


def run_in(event: Event, context: Context) -> Run:
    hint = event.payload.get("workflow_run")
    if not (isinstance(hint, dict) and isinstance(hint.get("id"), int)):
        raise SelfdebugError("the event names no workflow run; pass GitHub's payload as it came")
    return read_run(context, hint["id"])


def handle_run(run: Run, context: Context, run_order: RunOrder) -> Handover:
    if _passed_on_retry(context, run):
        summary = f"The run failed, then passed on attempt {run.attempt}, so the failure is flaky."
        return Handover(outcome=str(Outcome.FLAKY), summary=summary)
    pull = admit(context, run)
    if isinstance(pull, str) and not is_red_release(context, run):
        return Handover.skipped(single_line(pull))

    failed_jobs = read_failed_jobs(context, run)
    is_tag = isinstance(pull, str)
    if isinstance(pull, str):
        pull, failed_jobs = None, [replace(job, barred=job.barred or _TAG) for job in failed_jobs]
    answer = _Answer(context, run, pull, run.workflow_id)
    failures = failures_of(context, run, pull, failed_jobs)
    results, undone = [], unrepairable(failed_jobs)
    for failure in failures[:MAX_FAILURES]:
        results.append(result := run_order(unasked_order(context, run, pull, failure)))
        answer.add(result, partial(_notes, context, failed_jobs, failure, result))
        if result.verdict or result.conflict:
            undone.append(replace(failure.failed, barred=answer.left_unsaid(result)))
        if result.interruption:
            break
        if result.items:
            answer.summarize(*not_red_here(failure, result.red))
    undone += (replace(failure.failed, barred=_TOO_MANY) for failure in failures[MAX_FAILURES:])
    # A release that stopped halfway may have published a part already.
    is_rerun = not is_tag and may_pass_again(run, failed_jobs, results)
    said = diagnoses(undone, is_rerun=is_rerun) if failed_jobs else [why_no_job(context, run)]
    answer.diagnose(run, undone, said)
    handover = answer.handover()
    return replace(handover, steps=(*[Rerun(run=run.id)] * is_rerun, *handover.steps))


def handle_unstarted(context: Context, run_order: RunOrder) -> list[Step]:
    """For a sweep, since no event tells the Action of an invalid workflow file."""
    runs = unstarted_runs(context)
    return [step for run in runs for step in handle_run(run, context, run_order).steps]


def may_pass_again(run: Run, jobs: Sequence[FailedJob], results: Sequence[WorkResult]) -> bool:
    """A first attempt failed from an outage or from flakiness, and nothing of it is red here."""
    if run.attempt > 1 or any(each.items or each.skips or each.interruption for each in results):
        return False
    reasons = {result.verdict.reason for result in results if result.verdict}
    had_outage = any(job.report.trouble is Trouble.INFRASTRUCTURE for job in jobs)
    return had_outage or not reasons.isdisjoint((Reason.UNSTEADY, Reason.PASSING))


def _passed_on_retry(context: Context, run: Run) -> bool:
    if run.conclusion != "success" or run.attempt == 1:
        return False
    return read_run(context, run.id, run.attempt - 1).conclusion in RED


def _order(
    context: Context, build: Build, pull: RedPull | None, failure: CiFailure | None = None
) -> WorkOrder:
    order = WorkOrder(
        commit=build.commit,
        red_run=build.id if isinstance(build, Run) else 0,
        configs=(context.config,),
        background=partial(build_background, context, build, pull, failure),
        target=Target(
            repo=context.repo,
            base=build.branch,
            allow_moved=True,
            source=pull.number if pull else 0,
            notes=(f"The red run is {build.url}",),
        ),
        thread=_thread(build, pull, ""),
    )
    if failure is None:
        return order
    return replace(
        order,
        merge_into=failure.merge_into,
        configs=_configs(context, failure),
        job=failure.job,
        ci=failure,
        task=failure.task,
    )


def unasked_order(
    context: Context, build: Build, pull: RedPull | None, failure: CiFailure | None = None
) -> WorkOrder:
    """It gives way to a newer commit and, on a pull request, to a red base and to `cancel`."""
    order = replace(_order(context, build, pull, failure), pull=pull, tip_only=True)
    if pull is None:
        return order
    origin = Origin(number=pull.number, on_pull=True, time=context.now)
    poller, stopped = CancelPoller(context.client, context.repo, origin), context.observer.cancelled
    observer = replace(context.observer, cancelled=lambda: stopped() or poller.poll())
    return replace(order, thread=replace(order.thread, origin=origin), observer=observer)


def _thread(build: Build, pull: RedPull | None, key: str) -> Thread:
    return Thread(pull.number, key, build.commit[:12]) if pull else Thread(0, key)


def _follows_ci_python(context: Context, failure: CiFailure) -> bool:
    return bool(failure.failed.report.python) and not (
        context.config.python or context.config.image
    )


def _configs(context: Context, failure: CiFailure) -> tuple[Config, ...]:
    """With CI's Python, if it is here or an image may bring it; failing that, with any."""
    config = failure.config
    may_pull = context.settings.toolchain is Toolchain.IMAGE
    if not (_follows_ci_python(context, failure) and (config.python or may_pull)):
        return (config,)
    return tuple(
        config.overridden(python=version) for version in (failure.failed.report.python, "")
    )


def _notes(
    context: Context,
    failed_jobs: Sequence[FailedJob],
    failure: CiFailure,
    result: WorkResult,
    record: RunRecord,
) -> tuple[str, ...]:
    """How the run here differs from CI's."""
    if result.config is None:
        return failure.notes
    lacking = lacks_python(failure.failed)
    notes = [note for note in (*result.notes, *failure.notes) if note != lacking]
    if _follows_ci_python(context, failure) and not result.config.python:
        notes.append(lacking)
    notes = [*unchecked(failed_jobs, failure, record), *notes, *not_red_here(failure, result.red)]
    return tuple(redact(note, result.secrets) for note in notes)


class _Answer:
    """Words what came of a red build, as steps and as one summary."""

    def __init__(
        self, context: Context, build: Build, pull: RedPull | None, workflow_id: int = 0
    ) -> None:
        self._context, self._build, self._pull = context, build, pull
        self._workflow_key = f"ci-{workflow_id}"
        """For what has no fingerprint, since no test was red here."""
        self._secrets = context.settings.secrets
        self._records: list[RunRecord] = []
        self._steps: dict[str, Step] = {}
        """By the key of their status comment, so that none overwrites another."""
        self._sentences: list[str] = []

    def add(self, result: WorkResult, notes: Callable[[RunRecord], tuple[str, ...]]) -> None:
        self._secrets = (*self._secrets, *result.secrets)
        if result.conflict:
            self.summarize(f"{result.conflict}.")
        if record := result.verdict:
            self._keep(record)
            thread = _thread(self._build, self._pull, self._workflow_key)
            report = Report(record=record, thread=thread, notes=notes(record))
            self._steps.setdefault(thread.key, report)
            if not self._pull:
                self.summarize(*report.notes)
        way, head = self._context.config.deliver, self._build.commit if self._pull else ""
        for done in result.repairs:
            self._keep(done.record)
            self._steps[done.thread.key] = step_for(
                done.record, done.thread, notes(done.record), way=way, target=done.target, head=head
            )
        for skip in result.skips:
            self._explain(skip)
        if error := result.interruption:
            why = "the job was cancelled" if isinstance(error, Cancelled) else error
            self.summarize(f"The rest was not done: {why}.")

    def summarize(self, *sentences: str) -> None:
        self._sentences += sentences

    def comment(self, sentence: str, key: str = "", see: int = 0) -> None:
        """In the summary and on the pull request, whose author can act on it."""
        self.summarize(sentence + (f" See #{see}." if see else ""))
        if self._pull:
            thread = _thread(self._build, self._pull, key or self._workflow_key)
            note = Note(thread=thread, text=redact(sentence, self._secrets), see=see)
            self._steps.setdefault(thread.key, note)

    def left_unsaid(self, result: WorkResult) -> str:
        """Why the result holds no patch, unless the workflow's comment is its record."""
        shown = self._steps.get(self._workflow_key)
        if isinstance(shown, Report) and shown.record is result.verdict:
            return ""
        return (result.verdict.message if result.verdict else result.conflict).rstrip(".") + "."

    def diagnose(self, run: Run, jobs: Sequence[FailedJob], said: Sequence[str]) -> None:
        """All goes in the workflow's one comment, since a job's summary reaches nobody."""
        if not said:
            return
        self.summarize(*said)
        lead = f"{run.workflow} is red on {run.commit[:7]}, in {run.url}"
        lines = [redact(line, self._secrets) for line in (lead, *said)]
        thread = _thread(run, self._pull, self._workflow_key)
        if not self._pull:
            # An edit notifies nobody, so on the dashboard each new trouble has its own comment.
            kinds = sorted({f"{job.name} {job.report.trouble}" for job in jobs})
            digest = hashlib.sha256(ascii((run.branch, kinds)).encode()).hexdigest()[:8]
            thread = Thread(0, f"{self._workflow_key}-{digest}", author=run.author)
        shown = self._steps.get(self._workflow_key)
        if isinstance(shown, Report):
            step: Step = replace(shown, thread=thread, notes=(*lines, *shown.notes))
        else:
            earlier = [shown.text] if isinstance(shown, Note) else []
            step = Note(thread=thread, text="\n\n".join([*lines, *earlier]))
        self._steps[self._workflow_key] = step

    def handover(self) -> Handover:
        summary = redact(" ".join(dict.fromkeys(self._sentences)), self._secrets)
        handover = Handover.skipped(single_line(summary, 1000), *self._steps.values())
        outcomes = {record.outcome for record in self._records}
        worst = next((outcome for outcome in _WORST_FIRST if outcome in outcomes), None)
        retryable = any(record.retryable for record in self._records)
        return replace(handover, outcome=str(worst), retryable=retryable) if worst else handover

    def _keep(self, record: RunRecord) -> None:
        self._records.append(record)
        self.summarize(record.message.rstrip(".") + ".")

    def _explain(self, skip: Skip) -> None:
        commit, subject = self._build.commit[:7], skip.claim or skip.item
        match skip.why:
            case Why.CLAIMED if skip.claim:
                self._claimed(skip.claim)
            case Why.ATTEMPTED if skip.item:
                self.summarize(f"{skip.item.what} was already attempted on {commit}.")
            case Why.DAILY_CAP:
                self.comment(f"A failure on {commit} was not repaired. {skip.detail}")
            case Why.OVERTAKEN:
                self.summarize(skip.detail)
            case Why.RED_ON_BASE if self._pull and subject:
                fix = skip.claim.pull if skip.claim else 0
                remedy = "A pull request for it is open; once that is merged" if fix else ""
                sentence = (
                    f"The same tests fail on {self._pull.base}, so this pull request is not the "
                    f"cause. {remedy or 'Once it is fixed'}, update this branch."
                )
                self.comment(sentence, subject.fingerprint, fix)

    def _claimed(self, claim: Claim) -> None:
        needs_review = claim.marker and claim.marker.needs_review
        what = "A patch that needs review" if needs_review else "The fix"
        if claim.state is State.DECLINED:
            text = f"A person closed #{claim.pull}, the fix for this, so no other is opened."
        elif claim.state is State.TAKEN_OVER:
            where = f"#{claim.pull}" if claim.pull else "its branch"
            text = f"A person is working on the fix in {where}, so it is left alone."
        elif claim.state is State.UNOPENED:
            text = f"{what} is already on {claim.branch}, and needs only its pull request."
            self._steps[claim.branch] = claim.opening()
        else:
            text = f"{what} is already in #{claim.pull}."
        self.summarize(text)


# A step in a job whose tests have just failed.


def handle_in_job(event: Event, context: Context, run_order: RunOrder, folder: Path) -> Handover:
    """The job's `folder` is only read. If it does not hold the event's commit, that is cloned."""
    if event.payload.get("deleted"):
        return Handover.skipped("The push deleted a branch, so there is nothing to repair.")
    build = _build_of(event, context)
    pull = admit(context, build)
    if isinstance(pull, str):
        return Handover.skipped(single_line(pull))
    checkout = _checked_out(folder, build)
    if checkout:
        base = checkout.merge.base if checkout.merge else ""
    else:
        context.observer.say(
            f"The workspace is not at {build.commit[:7]}, so that commit is cloned"
        )
        base = pull.base_commit if pull and build.event == "pull_request" else ""
    # In the job's environment or, if the tests cannot run there, in one built as configured.
    as_it_is = context.config.overridden(setup=(), image="", python="")
    fallback = () if as_it_is.recipe == context.config.recipe else (context.config,)
    order = replace(
        unasked_order(context, build, pull),
        merge_into=base,
        configs=(as_it_is, *fallback),
        in_job=True,
        checkout=checkout,
    )
    result = run_order(order)
    if result.verdict:
        # The job may have failed in a step that is no test, so this is worth no comment.
        return Handover.of(result.verdict)
    answer = _Answer(context, build, pull)
    answer.add(result, lambda _: result.notes)
    return answer.handover()


def _build_of(event: Event, context: Context) -> Build:
    payload = event.payload
    if event.name == "pull_request":
        head = (payload.get("pull_request") or {}).get("head") or {}
        branch, commit = head.get("ref"), head.get("sha")
        head_repo = (head.get("repo") or {}).get("full_name")
    else:
        branch = str(payload.get("ref") or "").removeprefix("refs/heads/")
        commit, head_repo = payload.get("after"), context.repo
    return Build(
        event=event.name,
        branch=branch or "",
        commit=full_sha(commit or ""),
        head_repo=head_repo or "",
        repo=context.repo,
        url=context.job_url,
    )


def _checked_out(folder: Path, build: Build) -> Checkout | None:
    if not (folder / ".git").exists():
        return None
    git = Git(folder)
    commit = git.maybe("rev-parse", "--verify", "--quiet", "HEAD")
    if commit == build.commit:
        return Checkout(folder, commit)
    # The commit itself names its parents, though a shallow clone lacks them.
    parents = read_commit(git, commit).parents if commit and build.event == "pull_request" else ()
    if len(parents) == 2 and parents[1] == build.commit:
        return Checkout(folder, commit, Merge(head=build.commit, base=parents[0]))
    return None


# A run that a person names by its URL. No filter applies, but a fork is still a fork.


@dataclass(frozen=True)
class RunAddress:
    repo: str
    run: int
    attempt: int = 0
    job: int = 0


@dataclass(frozen=True)
class Repaired:
    record: RunRecord
    notes: tuple[str, ...] = ()
    step: Propose | Suggest | Report | None = None
    """What would publish the fix, if there is one."""


def parse_run_url(url: str, client: GitHubClient) -> RunAddress:
    url = url.strip()
    url = url if "://" in url else f"https://{url}"
    origin = origin_of(url)
    found = _RUN_PATH.fullmatch(urlsplit(url).path) if origin else None
    if not found:
        raise SelfdebugError(
            "that is not the URL of a run or a job; give one such as "
            f"{client.server_url}/OWNER/NAME/actions/runs/123"
        )
    if origin != origin_of(client.server_url):
        raise GitHubError(
            f"that run is on {origin}, not {client.server_url}; if it is a server that your token "
            "is for, set GITHUB_SERVER_URL and GITHUB_API_URL to it"
        )
    return RunAddress(repo_name(found[1]), *(int(number or 0) for number in found.groups()[1:]))


def repair_run(
    context: Context, address: RunAddress, run_order: RunOrder, *, to_publish: bool
) -> Repaired:
    """Reads from GitHub, and writes nothing there."""
    run, pull, failed_jobs = _read_address(context, address)
    failures = failures_of(context, run, pull, failed_jobs)
    if not failures:
        said = diagnoses(unrepairable(failed_jobs) or failed_jobs[:1])
        raise SelfdebugError(
            f"the run shows nothing that a patch can mend. {' '.join(said)}"
            if said
            else "no job of the run failed; give a run or a job that did"
        )
    if to_publish and not run.from_fork:
        _check_publishable(context, run)
    failure, fork_pull = failures[0], pull.number if pull and run.from_fork else 0
    context.observer.say(f"Cloning {context.repo} at {run.commit[:7]}")
    order = replace(_order(context, run, pull, failure), ask=Ask.NAMED_RUN, fork_pull=fork_pull)
    result = run_order(order)
    if result.conflict:
        raise EnvironmentFault(result.conflict)
    record = result.repairs[0].record if result.repairs else result.verdict
    assert record is not None  # A person asked, so there is a repair or a verdict.
    notes = _notes(context, failed_jobs, failure, result, record) if result.baseline else ()
    step = None
    if record.proof:
        thread = _thread(run, pull, markers.fingerprint_of(record))
        target = None if fork_pull else result.repairs[0].target
        step = step_for(record, thread, notes, way="pr", target=target)
    others = (f"{f.failed.name} failed in another way; give that job's URL." for f in failures[1:])
    return Repaired(record, (*notes, *others), step)


def _read_address(
    context: Context, address: RunAddress
) -> tuple[Run, RedPull | None, list[FailedJob]]:
    jobs, run_id, attempt = None, address.run, address.attempt
    if address.job:
        job = context.client.get(f"/repos/{context.repo}/actions/jobs/{address.job}")
        jobs, run_id, attempt = [job], job["run_id"], job.get("run_attempt") or 0
    run = read_run(context, run_id, attempt)
    pull = None
    if run.event == "pull_request" or run.from_fork:
        pull = find_pull(context, run, "all")
    elif run.branch != context.default_branch:
        pull = find_pull(context, run)
    if run.from_fork and pull is None:
        raise GitHubError(
            "the run is for a fork whose pull request cannot be found; check its code out "
            "yourself, and give the log with --log"
        )
    return run, pull, read_failed_jobs(context, run, jobs)


def _check_publishable(context: Context, run: Run) -> None:
    """Finds out that no pull request could be opened before anything is spent."""
    if not (run.branch and branch_tip(context, run.branch)):
        raise GitHubError("the run is for a tag, or a branch that is gone; leave out --pr")
    with Remote.temporary(context.client, context.repo) as remote:
        remote.check_push_access()
