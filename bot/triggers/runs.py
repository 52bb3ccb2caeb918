"""Workflow runs: where one is red, and whether it is repaired unasked."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import quote

from selfdebug.bot.github.client import Json
from selfdebug.bot.github.markers import BRANCH_PREFIX
from selfdebug.bot.github.remote import full_sha
from selfdebug.bot.triggers.context import Context

RED = ("failure", "timed_out")
NO_START = "startup_failure"
_OWN_WORKFLOW = "selfdebug"
_EVENTS = ("push", "pull_request", "schedule", "workflow_dispatch", "repository_dispatch")
"""After any other, such as issue_comment, a run's commit need not be the code that it tested."""
_UPDATERS = ("dependabot", "renovate")
_ASK = "someone with write access can comment /selfdebug on it"


@dataclass(frozen=True, kw_only=True)
class Build:
    """What CI tests."""

    event: str
    branch: str
    """Or a tag's name: GitHub does not tell them apart."""
    commit: str
    head_repo: str
    """Empty for a fork that has been deleted."""
    repo: str
    url: str

    @property
    def from_fork(self) -> bool:
        return not self.head_repo or self.head_repo.lower() != self.repo.lower()


@dataclass(frozen=True, kw_only=True)
class Run(Build):
    id: int
    attempt: int
    workflow: str
    workflow_id: int
    path: str
    conclusion: str
    """Empty until it has ended."""
    author: str = ""
    """The person whose push or schedule started it."""
    started: str = ""
    """When its latest attempt began."""

    @classmethod
    def of(cls, item: Json) -> "Run":
        actor = item.get("actor") or {}
        return cls(
            author=(actor.get("type") == "User" and actor.get("login")) or "",
            id=int(item["id"]),
            attempt=int(item.get("run_attempt") or 1),
            workflow=item.get("name") or "",
            workflow_id=int(item.get("workflow_id") or 0),
            path=(item.get("path") or "").partition("@")[0],
            event=item.get("event") or "",
            conclusion=(item.get("status") == "completed" and item.get("conclusion")) or "",
            branch=item.get("head_branch") or "",
            commit=full_sha(item.get("head_sha") or ""),
            head_repo=(item.get("head_repository") or {}).get("full_name") or "",
            repo=(item.get("repository") or {}).get("full_name") or "",
            url=item.get("html_url") or "",
            started=item.get("run_started_at") or "",
        )


@dataclass(frozen=True, kw_only=True)
class RedPull:
    number: int
    head: str
    base: str
    base_commit: str
    draft: bool

    @classmethod
    def of(cls, item: Json) -> "RedPull":
        return cls(
            number=int(item["number"]),
            head=item["head"]["sha"],
            base=item["base"]["ref"],
            base_commit=item["base"]["sha"],
            draft=bool(item.get("draft")),
        )


def read_run(context: Context, run_id: int, attempt: int = 0) -> Run:
    """By default, its latest attempt."""
    path = f"/repos/{context.repo}/actions/runs/{run_id:d}"
    return Run.of(context.client.get(f"{path}/attempts/{attempt:d}" if attempt else path))


def branch_tip(context: Context, branch: str) -> str:
    """Empty if there is no such branch."""
    ref = context.client.find(f"/repos/{context.repo}/git/ref/heads/{quote(branch)}")
    return str(ref["object"]["sha"]) if isinstance(ref, dict) else ""


def is_own_workflow(context: Context, run: Run) -> bool:
    running = context.settings.environ.get("GITHUB_WORKFLOW_REF", "").partition("@")[0]
    names = (run.workflow.lower(), PurePosixPath(run.path).stem.lower())
    return _OWN_WORKFLOW in names or running == f"{context.repo}/{run.path}"


def is_watched_workflow(context: Context, run: Run) -> bool:
    def fits(name: str) -> bool:
        patterns = context.config.workflows
        # `workflows: Build, test` may also be one workflow's name.
        return any(fnmatchcase(name, pattern) for pattern in (*patterns, ", ".join(patterns)))

    if not context.config.workflows or fits(run.workflow) or fits(PurePosixPath(run.path).name):
        return True
    # With `run-name`, a run can go by another name than its workflow's.
    workflow = context.client.find(f"/repos/{context.repo}/actions/workflows/{run.workflow_id:d}")
    return fits((workflow or {}).get("name") or run.workflow)


def tests_a_branch(context: Context, run: Run) -> bool:
    """Whether it is CI that we watch."""
    is_ci = run.event in _EVENTS and not is_own_workflow(context, run)
    return is_ci and is_watched_workflow(context, run)


def is_update(pull: Json) -> bool:
    """By its branch too, since a Renovate that the repo hosts itself has an account of its own."""
    login, branch = str((pull.get("user") or {}).get("login")), str(pull["head"]["ref"])
    return any(login == f"{bot}[bot]" or branch.startswith(f"{bot}/") for bot in _UPDATERS)


def find_pull(context: Context, build: Build, state: str = "open") -> RedPull | None:
    """A run's own list of PRs is empty for a fork, and need not hold the one that started it."""
    if not (build.head_repo and build.branch):
        return None
    head = f"{build.head_repo.partition('/')[0]}:{build.branch}"
    items = context.client.pages(f"/repos/{context.repo}/pulls", state=state, head=head)

    def rank(pull: RedPull) -> tuple[int, ...]:
        is_aside = pull.base != context.default_branch
        return pull.head != build.commit, pull.draft, is_aside, -pull.number

    pulls = (RedPull.of(item) for item in items if item["head"]["ref"] == build.branch)
    return min(pulls, key=rank, default=None)


# Which builds are repaired unasked. Nothing here reads a log or fetches code.


def admit(context: Context, build: Build) -> RedPull | str | None:
    """The red pull request, None for a red branch, or a sentence on why it is left alone."""
    if refusal := _refusal(context, build):
        return refusal
    if _is_of_watched_branch(context, build):
        return overtaken(context, build.branch, build.commit) or None
    pull = find_pull(context, build)
    if pull is None and build.event == "pull_request":
        return "The pull request is no longer open."
    if pull is None:
        return (
            f"{build.branch} is not the default branch, has no open pull request, and is not "
            "among the config's `branches`."
        )
    if pull.draft:
        return f"The pull request is a draft; {_ASK}."
    return _newer(build.commit, pull.head) or pull


def is_red_release(context: Context, run: Run) -> bool:
    """A watched run for a tag, which has no branch to fix."""
    if run.conclusion not in RED or run.from_fork or run.event not in ("push", "release"):
        return False
    if is_own_workflow(context, run) or not (run.branch and is_watched_workflow(context, run)):
        return False
    tag = context.client.find(f"/repos/{context.repo}/git/ref/tags/{quote(run.branch)}")
    return isinstance(tag, dict)


def red_branch_runs(context: Context, day: str) -> Iterator[Run]:
    """The failed runs since that UTC day began which may have started a repair of a branch."""
    path = f"/repos/{context.repo}/actions/runs"
    for status in RED:  # The filter takes one value.
        items = context.client.pages(path, key="workflow_runs", status=status, created=f">={day}")
        for run in map(Run.of, items):
            if run.from_fork or run.event not in _EVENTS or not _is_of_watched_branch(context, run):
                continue
            # As a step of a failed job, selfdebug is in the workflow that it repairs.
            if is_own_workflow(context, run) or is_watched_workflow(context, run):
                yield run


def _is_of_watched_branch(context: Context, build: Build) -> bool:
    return build.event != "pull_request" and (
        build.branch == context.default_branch
        or any(fnmatchcase(build.branch, pattern) for pattern in context.config.branches)
    )


def overtaken(context: Context, branch: str, commit: str) -> str:
    """A sentence, unless the commit is the tip of the branch."""
    tip = branch_tip(context, branch)
    return _newer(commit, tip) if tip else f"{branch} is a tag, or a branch that is gone."


def _newer(commit: str, tip: str) -> str:
    if tip == commit:
        return ""
    return f"The run on {commit[:7]} is overtaken by {tip[:7]}, whose own run decides."


def _refusal(context: Context, build: Build) -> str:
    # A step in a failed job has no finished run, and its author has chosen the workflow.
    run = build if isinstance(build, Run) else None
    if run and (reason := _not_red(run)):
        return reason
    if build.from_fork:
        return f"The run is for a fork's pull request, whose code is not run unasked; {_ASK}."
    if build.branch.startswith(BRANCH_PREFIX):
        return f"The run is for selfdebug's own pull request; {_ASK}."
    if run and is_own_workflow(context, run):
        return "The run is of selfdebug's own workflow."
    if build.event == "merge_group" or build.branch.startswith("gh-readonly-queue/"):
        return "The run is for a merge queue, which has no branch to fix."
    if build.event not in _EVENTS or not build.branch:
        return f"The run was started by {build.event}, and so is not the test of a branch."
    if run and not is_watched_workflow(context, run):
        return f"The workflow {run.workflow} is not among the config's `workflows`."
    return ""


def _not_red(run: Run) -> str:
    if run.conclusion in (*RED, NO_START):
        return ""
    return {
        "": "The run has not finished, or is being run again.",
        "success": "The run passed.",
        "cancelled": (
            "The run was cancelled, or a job outlived its `timeout-minutes`. To have a hang "
            "repaired, set that limit on the test step."
        ),
    }.get(run.conclusion, f"The run ended as {run.conclusion}, which is no failure.")
