"""`selfdebug fix --run URL`: repairs what a GitHub Actions run tested, in a clone of its own."""

from collections.abc import Mapping
from dataclasses import replace

from selfdebug.bot.cli.options import Session
from selfdebug.bot.errors import GitHubError, SelfdebugError
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.delivery import Status
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.store import RunStore
from selfdebug.bot.settings import Settings
from selfdebug.bot.triggers.context import Context
from selfdebug.bot.triggers.deliver import deliver
from selfdebug.bot.triggers.handover import Handover, Propose, Report, Suggest
from selfdebug.bot.triggers.pipeline import Pipeline
from selfdebug.bot.triggers.red_ci import parse_run_url, repair_run
from selfdebug.bot.triggers.work import WorkOrder, WorkResult


def fix_run(
    url: str,
    settings: Settings,
    overrides: Mapping[str, object],
    session: Session,
    *,
    pr: bool,
    hint: str,
) -> RunRecord:
    with GitHubClient.from_environ(settings.environ) as client:
        address = parse_run_url(url, client)
        if not client.token():
            raise GitHubError("GitHub shows logs only to a token; set GITHUB_TOKEN or GH_TOKEN")
        context = Context(
            client=client,
            repo=address.repo,
            settings=settings,
            observer=session.observer,
            overrides=overrides,
        )

        def run_order(order: WorkOrder) -> WorkResult:
            if order.fork_pull and settings.agent:
                raise SelfdebugError(
                    "the run is for a fork, whose code an agent would run outside the sandbox; "
                    "leave out --agent"
                )
            return Pipeline(context).run(replace(order, task=replace(order.task, guidance=hint)))

        repaired = repair_run(context, address, run_order, to_publish=pr)
        session.record = repaired.record
        session.notes += repaired.notes
        if pr and repaired.step:
            _publish(context, repaired.step, session)
        return session.record


def _publish(context: Context, step: Propose | Suggest | Report, session: Session) -> None:
    session.observer.say("Publishing the fix")
    deliveries = deliver(
        context.client, context.repo, Handover.of(step.record, step), context.config
    )
    first = deliveries[0]
    if first.opened:
        session.record = replace(step.record, pull_request=first.url)
        RunStore(context.settings.home).save(session.record)
    elif first.status is Status.COMMENTED:
        session.notes.append("The branch is a fork's, so the patch is in a comment.")
    else:
        raise GitHubError(first.message)
    session.notes += [delivery.message for delivery in deliveries]
