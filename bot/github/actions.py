"""Starts CI on a commit that we pushed, and reruns a failed run."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote

from selfdebug.bot.ci.workflows.document import (
    FOLDER,
    MAX_FILES,
    Table,
    all_steps,
    items,
    mapping,
    read_document,
    triggers,
)
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.client import ACTIONS, GitHubClient, Json
from selfdebug.bot.github.delivery import Delivery, Status
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.markers import BRANCH_PREFIX
from selfdebug.bot.github.remote import Remote

HELD = "action_required"
"""The conclusion of a run that waits for a person's approval."""
FOLLOW_INPUT = "follow"
"""The input of selfdebug's own workflow that names a branch whose CI it is to wait for."""
HOW_TO_START = (
    "GitHub holds back or skips workflows for what `GITHUB_TOKEN` pushes. To start them, approve "
    "the waiting runs, or close and reopen this pull request."
)
_OLD_WORKFLOW = (
    "selfdebug's workflow is too old to follow this pull request's CI, so only a sweep looks at "
    "it. Write the workflow again with `selfdebug init --force`."
)
_MOST_STARTED = 10
_ASKS_HOW_IT_BEGAN = re.compile(r"github\.(?:event|head_ref|base_ref)|GITHUB_EVENT_|\binputs\.")
_READS_A_SECRET = re.compile(r"\bsecrets(?:\.(?!GITHUB_TOKEN\b)\w|\[|\s*\))", re.IGNORECASE)


@dataclass(frozen=True)
class Started:
    workflows: tuple[str, ...] = ()
    """Their file names."""
    problems: tuple[str, ...] = ()
    """Sentences, each with its remedy."""


def start_ci(client: GitHubClient, repo: str, branch: str, commit: str, *, follow: bool) -> Started:
    """Dispatches the workflows that the push did not start. With `follow`, we hear of their end."""
    if _is_app(client):
        return Started()
    workflows = _workflows(client, repo, commit)
    own = [document for document in workflows.values() if _is_own(document)]
    problems = [_OLD_WORKFLOW] if follow and own and not any(map(follows_pulls, own)) else []
    if client.account.login != ACTIONS.login:
        return Started(problems=tuple(problems))
    wanted = [path for path, document in workflows.items() if not why_not_dispatched(document)]
    started = []
    for path in wanted[:_MOST_STARTED]:
        try:
            if not _has_run(client, repo, path, commit):
                _dispatch(client, repo, path, branch)
                started.append(PurePosixPath(path).name)
        except Refused as refusal:
            why = _needs_permission(client) if refusal.status == 403 else refusal.said
            problems.append(f"CI could not be started: {why}. {HOW_TO_START}")
    if started and follow:
        _await_ci(client, repo, branch, workflows)
    return Started(tuple(started), tuple(dict.fromkeys(problems)))


def why_not_dispatched(workflow: Table) -> str:
    """Empty if starting it does just what it would do for a pull request, with no power to harm.

    Many workflows deploy when started by hand, and tell by asking for the event. And no person has
    read the patch yet, so it may meet no secret and no token that writes.
    """
    events = triggers(workflow)
    types = items(mapping(events.get("pull_request")).get("types"))
    on_pulls = "pull_request" in events and (not types or "synchronize" in types)
    on_every_push = "push" in events and not events["push"]
    required = (mapping(each).get("required") for each in _inputs(workflow).values())
    jobs = [mapping(job) for job in mapping(workflow.get("jobs")).values()]
    body = json.dumps([workflow.get("env"), jobs])
    # With no `permissions` the repo's default holds, which may write and which we may not read.
    grants = (job.get("permissions", workflow.get("permissions", "write")) for job in jobs)
    obstacles = {
        "has no `workflow_dispatch` trigger": "workflow_dispatch" not in events,
        "runs neither on pull requests nor on every push": not (on_pulls or on_every_push),
        "requires an input": any(str(each).lower() == "true" for each in required),
        "asks how it was started": _ASKS_HOW_IT_BEGAN.search(body),
        "reads a secret": _READS_A_SECRET.search(body),
        "lacks read-only `permissions`": any("write" in json.dumps(each) for each in grants),
        "calls another workflow": any("uses" in job for job in jobs),
        "has an `environment`": any("environment" in job for job in jobs),
        "runs on `self-hosted`": "self-hosted" in body.lower(),
    }
    return " and ".join(what for what, holds in obstacles.items() if holds)


def follows_pulls(own_workflow: Table) -> bool:
    """The first release's does not."""
    return FOLLOW_INPUT in _inputs(own_workflow)


def rerun_once(client: GitHubClient, repo: str, run_id: int) -> Delivery:
    """Only a first attempt is rerun, so no event, however often it comes, gets a third."""
    path = f"/repos/{repo}/actions/runs/{run_id:d}"
    url = f"{client.server_url}/{repo}/actions/runs/{run_id:d}"
    try:
        run = client.get(path)
        if run.get("run_attempt", 1) == 1:
            if why := _why_not_rerun(client, repo, run):
                return Delivery(Status.NOT_RERUN, f"The failed jobs were not rerun: {why}.", url)
            client.write("POST", f"{path}/rerun-failed-jobs")
            branch = run["head_branch"]
            if client.account.login == ACTIONS.login and branch.startswith(BRANCH_PREFIX):
                _await_ci(client, repo, branch, _workflows(client, repo, run["head_sha"]))
    except Refused as refusal:
        lacks = refusal.status in (403, 404) and re.search("not accessible|Not Found", refusal.said)
        why = _needs_permission(client) if lacks else refusal.said
        return Delivery(
            Status.NOT_RERUN, f"Run the failed jobs again; selfdebug cannot: {why}.", url
        )
    return Delivery(Status.RERUN, "The failed jobs are being run once more.", url)


def _why_not_rerun(client: GitHubClient, repo: str, run: Json) -> str:
    """The jobs that waited for the failed ones run too, and one of them may deploy."""
    branch = run.get("head_branch") or ""
    if run["event"].endswith("_dispatch") and not branch.startswith(BRANCH_PREFIX):
        return "whoever started that run decides whether it is safe to repeat"
    with Remote.temporary(client, repo) as remote:
        is_tip = branch and remote.tips(branch) == [run["head_sha"]]
    return "" if is_tip else "the branch has moved on"


def _await_ci(client: GitHubClient, repo: str, branch: str, workflows: dict[str, Table]) -> None:
    """A run that GITHUB_TOKEN started ends with no `workflow_run` event, so one of ours waits."""
    ours = (path for path, each in workflows.items() if _is_own(each) and follows_pulls(each))
    if own := next(ours, ""):
        with suppress(Refused):  # The next sweep then looks.
            default = client.get(f"/repos/{repo}")["default_branch"]
            _dispatch(client, repo, own, default, **{FOLLOW_INPUT: branch})


def _needs_permission(client: GitHubClient) -> str:
    if _is_app(client):
        return "the App needs the permission Actions, read and write"
    return "the job that publishes needs the permission `actions: write`"


def _is_app(client: GitHubClient) -> bool:
    return client.account.is_bot and client.account.login != ACTIONS.login


def _workflows(client: GitHubClient, repo: str, commit: str) -> dict[str, Table]:
    found = {}
    with Remote.temporary(client, repo) as remote:
        remote.fetch(commit)
        paths = remote.git.entries("ls-tree", "-z", "--name-only", commit, f"{FOLDER}/")
        for path in [path for path in paths if path.endswith((".yml", ".yaml"))][:MAX_FILES]:
            data = remote.git.run("cat-file", "-p", f"{commit}:{path}")
            with suppress(ConfigError):  # GitHub cannot run it either.
                found[path] = read_document(data, path)
    return found


def _is_own(workflow: Table) -> bool:
    jobs = map(mapping, mapping(workflow.get("jobs")).values())
    steps = (step for job in jobs for step in all_steps(job.get("steps")))
    return any(mapping(step.get("with")).get("mode") == "repair" for step in steps)


def _inputs(workflow: Table) -> Table:
    return mapping(mapping(triggers(workflow).get("workflow_dispatch")).get("inputs"))


def _has_run(client: GitHubClient, repo: str, path: str, commit: str) -> bool:
    runs = client.pages(f"/repos/{repo}/actions/runs", key="workflow_runs", head_sha=commit)
    return any(run["path"].partition("@")[0] == path and run["conclusion"] != HELD for run in runs)


def _dispatch(client: GitHubClient, repo: str, path: str, branch: str, **inputs: str) -> None:
    name = quote(PurePosixPath(path).name)
    body = {"ref": branch, **({"inputs": inputs} if inputs else {})}
    client.write("POST", f"/repos/{repo}/actions/workflows/{name}/dispatches", body)
