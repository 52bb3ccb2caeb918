"""`selfdebug sweep`: every failure in a repo, one repair a cause."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import click

from selfdebug.bot.cli import options
from selfdebug.bot.cli.display import make_console, plain, progress, show_how_to_apply, show_record
from selfdebug.bot.cli.main import INTERRUPTED
from selfdebug.bot.errors import GitHubError, SelfdebugError
from selfdebug.bot.github.addresses import repo_name
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.delivery import Delivery, Status
from selfdebug.bot.github.local import remote_repo
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.store import to_json
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.workspace import Workspace, locate
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.settings import Settings
from selfdebug.bot.snapshot import find_root
from selfdebug.bot.triggers import sweep
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.deliver import deliver
from selfdebug.bot.triggers.handover import Dashboard, Row
from selfdebug.bot.triggers.pipeline import Pipeline, repair_locally
from selfdebug.sandbox.contract import SandboxError

_UNDELIVERED = (Status.FAILED, Status.BRANCH_ONLY, Status.CANNOT_PUSH, Status.MOVED)
_SHOWN = ("status", "message", "url", "number", "branch")


@dataclass
class Result:
    """Filled in as the sweep goes, so that an error or Ctrl-C hides no finished repair."""

    outcome: Outcome = Outcome.ERROR
    summary: str = "Interrupted"
    details: str = ""
    records: list[RunRecord] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    deliveries: tuple[Delivery, ...] = ()


@click.command("sweep")
@click.argument("where", default=".", metavar="[PATH|OWNER/REPO]")
@options.test_option
@click.option(
    "--programmer",
    type=click.Choice(["auto", "model", "search"]),
    help="auto is the model if one is named, else search, which needs none.",
)
@options.model_options
@click.option("--rounds", type=int, metavar="N", help="Attempts for each cause (default 6).")
@options.sandbox_option
@click.option("--pr", is_flag=True, help="Sweep the repo on GitHub that PATH is a clone of.")
@options.json_option
def command(
    where: str,
    model: str | None,
    base_url: str | None,
    sandbox: str,
    pr: bool,
    as_json: bool,
    **overrides: object,
) -> int:
    """Repair every failure in a repo, one repair a cause.

    For a PATH, it shows each patch and changes nothing. For OWNER/REPO, it sweeps the default
    branch, flaky tests and labelled issues, opens pull requests and keeps the dashboard issue;
    that needs GITHUB_TOKEN. The exit code is the worst that `fix` would give.
    """
    settings, result = options.settings_from(sandbox, model, base_url), Result()
    try:
        with progress() as observer:
            if pr or _is_repo_name(where):
                _sweep_github(where, settings, overrides, observer, result)
            else:
                _sweep_folder(Path(where), settings, overrides, observer, result)
    except (SelfdebugError, SandboxError) as error:
        secrets = settings.secrets
        result.outcome, result.summary = Outcome.ERROR, redact(str(error), secrets)
        result.details = redact(error.output, secrets) if isinstance(error, SandboxError) else ""
    except KeyboardInterrupt:
        _show(result, as_json)
        return INTERRUPTED
    _show(result, as_json)
    if result.outcome is Outcome.ERROR:
        raise SelfdebugError(result.summary)
    return result.outcome.exit_code


def _is_repo_name(where: str) -> bool:
    """A folder that exists wins over a repo of the same name."""
    try:
        return bool(repo_name(where)) and not Path(where).exists()
    except (GitHubError, OSError):
        return False


def _sweep_folder(
    path: Path,
    settings: Settings,
    overrides: Mapping[str, object],
    observer: Observer,
    result: Result,
) -> None:
    root, config = locate(path)
    records = result.records
    with Workspace(root, config.overridden(**overrides), settings, observer) as workspace:
        records.extend(repair_locally(workspace))
        baseline = workspace.baseline()
    proofs = (r.proof for r in records if r.proof and r.outcome is Outcome.FIXED)
    proven = {test for proof in proofs for test in proof.tests + proof.also_fixed}
    worst = max(records, key=lambda record: (record.outcome or Outcome.ERROR).exit_code)
    fixed = sum(proven.issuperset(cause.tests) for cause in baseline.causes)
    result.outcome, result.summary = worst.outcome or Outcome.ERROR, worst.message
    if baseline.flaky and not baseline.causes:
        result.summary += ". To repair one, run `selfdebug fix --flaky TEST`"
    if baseline.causes and result.outcome is not Outcome.ERROR:
        result.summary = f"Fixed {fixed:,} of {counted(len(baseline.causes), 'cause')} of failure"
        result.summary = redact(". ".join((result.summary, *baseline.problems)), workspace.secrets)


def _sweep_github(
    where: str,
    settings: Settings,
    overrides: Mapping[str, object],
    observer: Observer,
    result: Result,
) -> None:
    with GitHubClient.from_environ(settings.environ) as client:
        named = _is_repo_name(where)
        if not client.token():
            cause = f"{where} is no folder here, and sweeping it" if named else "sweeping a repo"
            raise GitHubError(f"{cause} on GitHub needs a token; set GITHUB_TOKEN or GH_TOKEN")
        repo = where if named else remote_repo(find_root(Path(where)), client, settings.environ)
        context = Context(
            client=client, repo=repo, settings=settings, observer=observer, overrides=overrides
        )
        _check_access(context)
        handover = sweep.handle(Event("workflow_dispatch", {}), context, Pipeline(context).run)
        result.records = list(handover.records)
        result.rows = [row for s in handover.steps if isinstance(s, Dashboard) for row in s.rows]
        observer.say("Delivering")
        result.deliveries = deliver(client, repo, handover, context.config)
    if stuck := next((d for d in result.deliveries if d.status in _UNDELIVERED), None):
        raise GitHubError(stuck.message)
    if handover.outcome not in tuple(Outcome):
        raise GitHubError(f"{repo} has no commit to sweep; push one first")
    result.outcome, result.summary = Outcome(handover.outcome), handover.summary


def _check_access(context: Context) -> None:
    """Finds out that nothing could be delivered before anything is spent."""
    if context.repository.get("archived"):
        raise GitHubError(f"{context.repo} is archived; unarchive it, or sweep a clone of it")
    if context.config.deliver != "comment":
        with Remote.temporary(context.client, context.repo) as remote:
            remote.check_push_access()


def _show(result: Result, as_json: bool) -> None:
    if as_json:
        document = {
            "outcome": result.outcome,
            "summary": result.summary,
            "records": [json.loads(to_json(record)) for record in result.records],
            "deliveries": [
                {key: getattr(each, key) for key in _SHOWN} for each in result.deliveries
            ],
        }
        sys.stdout.write(json.dumps(document, indent=2) + "\n")
        return
    console = make_console()
    for record in result.records:
        show_record(console, record)
        if record.tested_patch and not result.deliveries:
            show_how_to_apply(console, record, Path(record.repo))
        console.print()
    lines = [": ".join(filter(None, (row.state, row.what, row.note))) for row in result.rows]
    lines += [delivery.message for delivery in result.deliveries]
    for line in lines:
        console.print(plain(single_line(line, 1000)), soft_wrap=True)
    if result.details:
        console.print(plain(result.details.strip(), "dim"))
    if result.outcome is not Outcome.ERROR:
        console.print(plain(result.summary, "bold"))
