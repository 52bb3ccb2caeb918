"""A command on an issue: reproduce it in a test, fix it, and close it with a pull request."""

from selfdebug.bot.github import markers
from selfdebug.bot.github.client import Json
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.events.command.job import Declined, Job
from selfdebug.bot.github.events.command.revise import DECLINED, follow_up
from selfdebug.bot.github.events.handover import Handover
from selfdebug.bot.github.events.sweep.items import issue_item
from selfdebug.bot.github.markers import Kind
from selfdebug.bot.github.pulls import closed_by_person, find_pulls


def serve_issue(job: Job, issue: Json) -> Handover:
    context, number = job.context, job.request.number
    if issue.get("state") == "closed":
        raise Declined("This issue is closed. Reopen it, and give the command again.")
    marker = markers.read(issue.get("body"))
    if marker and marker.kind == Kind.DASHBOARD and context.hub.is_us(issue.get("user")):
        raise Declined("The dashboard reports no bug of its own. To refresh it, run a sweep.")
    item, base = issue_item(context, number), context.default_branch
    job.digest = item.digest
    pulls = find_pulls(context.hub, context.repo, item.fingerprint, base)
    if existing := next((pull for pull in pulls if pull.is_open), None):
        return follow_up(job, existing)
    if pulls and not job.explains and closed_by_person(context.hub, pulls[0]):
        raise Declined(DECLINED, pulls[0].number)
    job.begin()
    with job.bench(job.tip(base), context.config) as bench:
        record = job.repair(bench, item.task)
    if context.config.deliver == "comment":
        return job.finish(record)
    target = Target(
        repo=context.repo,
        base=base,
        fingerprint=item.fingerprint,
        allow_moved=True,
        source=number,
        closes=True,
    )
    return job.finish(record, target)
