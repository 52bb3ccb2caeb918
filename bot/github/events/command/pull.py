"""A command on a person's pull request: repair what fails in its merge with the base."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.causes import as_cause
from selfdebug.bot.github.client import Json
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.events.command.job import Bench, Declined, Job
from selfdebug.bot.github.events.command.request import Request
from selfdebug.bot.github.events.command.revise import DECLINED, follow_up, revise
from selfdebug.bot.github.events.handover import Handover
from selfdebug.bot.github.events.red_ci import ci_for_pull
from selfdebug.bot.github.pulls import Pull, closed_by_person, pull_from
from selfdebug.bot.inert import counted
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.task import Cause, Task
from selfdebug.bot.repair.journal import Journal
from selfdebug.bot.repair.triage import targets
from selfdebug.sandbox.contract import SandboxError


def serve_pull(job: Job, item: Json) -> Handover:
    context = job.context
    pull = pull_from(context.hub, context.repo, item)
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
    opens_pull = config.deliver == "pr" and not fork and not job.explains
    with job.bench(pull.head, config, merge_into=base, fork_pull=fork) as bench:
        result = (
            _repair_unclaimed(job, bench, task, pull) if opens_pull else job.repair(bench, task)
        )
    if isinstance(result, Pull):
        job.notes.clear()
        return follow_up(job, result)
    if result.proof and result.remaining:
        job.notes.append(f"This leaves {counted(len(result.remaining), 'other cause')} of failure.")
    if not opens_pull:
        return job.finish(result, suggest_on=pull.head if config.deliver == "suggestion" else "")
    target = Target(
        repo=context.repo,
        base=pull.branch,
        merge=bench.checkout.merge,
        allow_moved=True,
        source=pull.number,
    )
    return job.finish(result, target)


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


def _repair_unclaimed(job: Job, bench: Bench, task: Task, pull: Pull) -> RunRecord | Pull:
    """Repairs the first cause that no PR speaks for. Failing that, an open PR that does."""
    hub, repo = job.context.hub, job.context.repo
    items = hub.pages(f"/repos/{repo}/pulls", state="all", base=pull.branch)
    ours = [fix for fix in (pull_from(hub, repo, item) for item in items) if fix.marker]
    standing = [fix for fix in ours if fix.is_open or closed_by_person(hub, fix)]
    if not standing:
        return job.repair(bench, task)
    try:
        survey = bench.repairer.survey(task.reported)
    except (SandboxError, SelfdebugError) as error:
        return _as_record(bench, task, error)
    causes = [as_cause(group) for group in targets(task, survey)]
    claims = [_claim_on(cause, standing) for cause in causes]
    if None in claims:
        return job.repair(bench, replace(task, tests=causes[claims.index(None)].tests))
    claim = max(filter(None, claims), key=lambda fix: fix.is_open, default=None)
    if claim and not claim.is_open:
        raise Declined(DECLINED, claim.number)
    return claim or job.repair(bench, task)


def _claim_on(cause: Cause, fixes: Sequence[Pull]) -> Pull | None:
    """One shared test is enough: a cause's fingerprint changes when it gains or loses one."""
    covering = (
        fix
        for fix in fixes
        if fix.marker
        and (fix.marker.fingerprint == cause.fingerprint or {*fix.marker.tests} & {*cause.tests})
    )
    return max(covering, key=lambda fix: (fix.is_open, fix.number), default=None)


def _as_record(bench: Bench, task: Task, error: Exception) -> RunRecord:
    """The record that a repair would have left, without building the environment again."""

    def fail(_: Journal) -> NoReturn:
        raise error

    return bench.repairer.run(task, bench.config, fail)
