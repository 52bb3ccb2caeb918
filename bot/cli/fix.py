"""`selfdebug fix`: from a red repo to an explained, proven patch."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import click

from selfdebug.bot.ci.failed_job import CIJob, logged_job, reported_task
from selfdebug.bot.ci.reports import read_report
from selfdebug.bot.cli import options
from selfdebug.bot.cli.options import Session
from selfdebug.bot.cli.steering import steered_repair
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.history.last_green import named_green
from selfdebug.bot.errors import GitHubError, SelfdebugError
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.store import RunStore
from selfdebug.bot.records.task import Issue, Task
from selfdebug.bot.repair.apply import WorkingTree, apply_to_clone
from selfdebug.bot.repair.jobs import find_job
from selfdebug.bot.repair.workspace import Workspace, locate
from selfdebug.bot.settings import Settings
from selfdebug.bot.snapshot import find_root
from selfdebug.sandbox.encoding import decode_text

MAX_ISSUE_BYTES = 1024 * 1024
# One word with a folder or an extension, or several that end as a text file's name does.
_PATH = re.compile(
    r"[\w.~:@+-]*+(?:[/\\][\w.~:@+-]*+)++|[\w.~@+-]*\.[A-Za-z]\w{0,7}"
    r"|(?:[\w.~:-]*+[/\\][^\n]*|[\w-]++ [\w()-]++)\.(?i:md|markdown|txt|rst|log|docx?)"
)
_CLASHES = {
    "--issue": ("--run", "--log"),
    "--log": ("--run",),
    "--last-green": ("--issue", "--run"),
    "--only": ("--issue", "--run"),
    "--flaky": ("--issue", "--run", "--log", "--last-green", "--only"),
    "--resume": ("--run",),
    "--job": ("--run",),
}


@click.command("fix")
@options.path_argument
@options.test_option
@click.option("--issue", metavar="TEXT|FILE|URL", help="A bug report to reproduce and fix.")
@click.option("--run", metavar="URL", help="A failed GitHub Actions run or job; needs no clone.")
@click.option(
    "--log",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A CI log or JUnit report; repair what it says failed.",
)
@click.option(
    "--last-green",
    metavar="COMMIT|FILE",
    multiple=True,
    help="The last commit that passed, or that run's log: finds what broke the tests since.",
)
@click.option(
    "--only",
    metavar="TEST",
    multiple=True,
    help="Repair this test, class or file alone; the whole suite still runs in the proof.",
)
@click.option("--job", "job_name", metavar="NAME", help="Repair this job of the workflows.")
@click.option("--python", metavar="X.Y", help="Run on this Python, in place of CI's.")
@click.option(
    "--flaky",
    metavar="TEST",
    multiple=True,
    help="Make this flaky test fail on purpose, and repair the cause.",
)
@click.option("--hint", metavar="TEXT", default="", help="Tell the model what you know or want.")
@click.option("--resume", metavar="ID", help="Go on with a stopped run's conversation and files.")
@click.option(
    "--programmer",
    type=click.Choice(["auto", "model", "search"]),
    help="auto is the model if one is named, else search, which needs none.",
)
@click.option(
    "--agent",
    metavar="'COMMAND'",
    help="Your own coding agent as the programmer. It runs as you, with the task on stdin.",
)
@options.model_options
@click.option("--rounds", type=int, metavar="N", help="The programmer's attempts (default 6).")
@click.option("--context-tokens", type=int, metavar="N", help="Open with this much code.")
@options.sandbox_option
@click.option("--apply", is_flag=True, help="Write the proven patch into your files.")
@click.option("--pr", is_flag=True, help="Open a pull request with it; needs GITHUB_TOKEN.")
@options.json_option
def command(
    path: Path,
    issue: str | None,
    run: str | None,
    log: Path | None,
    last_green: tuple[str, ...],
    only: tuple[str, ...],
    flaky: tuple[str, ...],
    job_name: str | None,
    hint: str,
    resume: str | None,
    agent: str | None,
    model: str | None,
    base_url: str | None,
    sandbox: str,
    apply: bool,
    pr: bool,
    as_json: bool,
    **overrides: object,
) -> int:
    """Repair the failing tests or CI steps of the git repo at PATH, and prove the patch.

    Your files change only with --apply. The exit code is 0 if fixed or already green, 1 if not
    fixed, flaky or not reproduced, and 2 on an error.
    """
    _refuse_clashes(click.get_current_context())
    settings = options.settings_from(sandbox, model, base_url)
    if agent is not None:
        _check_agent(agent, overrides["programmer"])
        if run is None:  # A run is checked by itself.
            _refuse_a_forks_job(settings.environ.get("GITHUB_EVENT_PATH", ""))
        settings = replace(settings, agent=agent)

    def work_on_run(session: Session) -> None:
        from selfdebug.bot.cli.fix_run import fix_run

        session.root = root = find_root(path) if apply else None
        record = fix_run(run or "", settings, overrides, session, pr=pr, hint=hint)
        if record.outcome is Outcome.FIXED and root:
            apply_to_clone(root, record)
            session.is_applied = True

    def work(session: Session) -> None:
        root, config = locate(path)
        config = config.overridden(**overrides)
        job, task = _job_and_task(issue, log)
        if job_name is not None:
            named = find_job(root, job_name, config.python, settings.environ)
            script = task.step.script if task.step else ""
            job = replace(
                job or named, workflow=named.workflow, name=named.name, key=named.key, script=script
            )
        task = replace(
            task, green=named_green(root, last_green), tests=only or flaky, flaky=bool(flaky)
        )
        steered = partial(steered_repair, task=task, session=session, hint=hint, resume=resume)
        session.root = root
        tested = WorkingTree.read(root, settings.home.resolve()) if apply else None
        if pr:
            record = _repair_and_open_pr(root, config, job, settings, steered, session)
        else:
            with Workspace(root, config, settings, session.observer, job=job) as workspace:
                record = steered(workspace)
        if record.outcome is Outcome.FIXED and tested:
            tested.apply(record.patch)
            session.is_applied = True

    return options.run_and_report(str(path), as_json, work if run is None else work_on_run)


def _refuse_clashes(context: click.Context) -> None:
    given = [
        option.opts[0]
        for option in context.command.params
        if context.params.get(option.name or "") not in (None, ())
    ]
    for flag, other in product(given, given):
        if other in _CLASHES.get(flag, ()):
            raise click.UsageError(f"{flag} does not go with {other}; leave one out.")


def _job_and_task(issue: str | None, log: Path | None) -> tuple[CIJob | None, Task]:
    if log is None:
        return None, Task(issue=None if issue is None else _read_issue(issue))
    report = read_report(log)
    return logged_job(report), reported_task(report, str(log))


def _check_agent(agent: str, programmer: object) -> None:
    if not agent.strip():
        raise click.UsageError("--agent names no command.")
    if programmer in ("model", "search"):
        raise click.UsageError("--agent and --programmer each name a programmer; give one.")


def _refuse_a_forks_job(event_path: str) -> None:
    """In GitHub Actions. A fork that was deleted is null, and a comment does not say."""
    try:
        event = json.loads(Path(event_path).read_bytes())
        if "pull_request" in event.get("issue", ()):
            source = None
        elif run := event.get("workflow_run"):
            source = run["head_repository"]
        else:
            source = event["pull_request"]["head"]["repo"]
        if source and source["id"] == event["repository"]["id"]:
            return
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return
    raise SelfdebugError(
        "this job may be for a fork, whose code an agent would run outside the sandbox; "
        "leave out --agent, or name the red run with --run"
    )


def _repair_and_open_pr(
    root: Path,
    config: Config,
    job: CIJob | None,
    settings: Settings,
    repair: Callable[[Workspace], RunRecord],
    session: Session,
) -> RunRecord:
    from selfdebug.bot.github.local import open_pull_request, plan_pull_request

    target = plan_pull_request(root, settings.environ)
    # The tree that is tested must be the one that is pushed, so untracked files stay out.
    with Workspace(root, config, settings, session.observer, job=job, untracked=False) as workspace:
        if workspace.snapshot.uncommitted:
            raise SelfdebugError(
                "files marked skip-worktree or assume-unchanged have local edits, which a pull "
                "request would publish; undo them, or leave out --pr"
            )
        record = repair(workspace)
    if not record.tested_patch:
        return record
    session.observer.say("Opening the pull request")
    delivery = open_pull_request(target, record, config)
    if not delivery.opened:
        raise GitHubError(delivery.message)
    session.record = replace(record, pull_request=delivery.url)
    session.notes.append(delivery.message)
    RunStore(settings.home).save(session.record)
    return session.record


def _read_issue(given: str) -> Issue:
    one_word = len(given.split()) == 1
    if one_word and given.strip().startswith(("http://", "https://")):
        from selfdebug.bot.github.issues import read_issue

        return read_issue(given.strip(), os.environ)
    # os.path, unlike Path, answers False for a text too long to be a file name.
    if not os.path.exists(given) or os.path.isdir(given):  # noqa: PTH110, PTH112
        if not _PATH.fullmatch(given.strip()):
            return Issue.from_text(given)
        problem = "is a folder" if os.path.isdir(given) else "does not exist"  # noqa: PTH112
        raise SelfdebugError(f"{given} {problem}; give a file, a URL or a sentence about the bug")
    try:
        with Path(given).open("rb") as file:
            data = file.read(MAX_ISSUE_BYTES + 1)
    except OSError as error:
        raise SelfdebugError(f"cannot read {given}: {error.strerror}; make it readable") from error
    if len(data) > MAX_ISSUE_BYTES:
        raise SelfdebugError(f"{given} is larger than 1 MiB; shorten it, or pass a log with --log")
    try:
        return Issue.from_text(decode_text(data))
    except UnicodeError as error:
        raise SelfdebugError(f"{given} {error}") from error
