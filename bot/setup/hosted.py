"""The checks of the token and of the repo's settings on GitHub. They only read."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.addresses import repo_name
from selfdebug.bot.github.client import Hub, Json
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.github.local import remote_repo
from selfdebug.bot.github.publish import ACTIONS_SETTING
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.setup.checks import Finding, Status, from_fault, ok, problem, warning


@dataclass(frozen=True)
class Hosted:
    """A repo that the token can see."""

    hub: Hub
    name: str
    about: Json

    @property
    def default_branch(self) -> str:
        return str(self.about.get("default_branch") or "main")

    def read(self, path: str) -> bytes | None:
        """A file of the default branch."""
        file = self.hub.find(f"/repos/{self.name}/contents/{quote(path)}")
        return base64.b64decode(file.get("content") or "") if isinstance(file, dict) else None


def connect(hub: Hub, root: Path, environ: Mapping[str, str]) -> Hosted | Finding:
    """Asks no server unless there are both a token and a remote on that server."""
    if not hub.token():
        return warning(
            "none is set; the Action brings its own",
            "set GITHUB_TOKEN for `fix --pr` and to check the repo's settings",
        )
    try:
        name = remote_repo(root, hub, environ)
    except GitHubError as error:
        return from_fault(error, Status.WARNING)
    about = hub.get(f"/repos/{name}") or {}
    return Hosted(hub, repo_name(about.get("full_name") or name), about)


def check_token(repo: Hosted) -> Finding:
    account = repo.hub.account
    who = account.login or "the token"
    # For a bot's token these flags mean nothing, and for a person's they ignore its scopes.
    if (repo.about.get("permissions") or {}).get("push") is False and not account.is_bot:
        return problem(f"{who} may not push to {repo.name}", "use an account with write access")
    try:
        with Remote.temporary(repo.hub, repo.name) as remote:
            remote.check_push_access()
    except GitHubError as error:
        refusal = from_fault(error)
        return problem(f"{who} {refusal.detail}", refusal.remedy)
    return ok(f"{who} can push to {repo.name}")


def check_archived(repo: Hosted) -> Finding:
    if repo.about.get("archived"):
        return problem(f"{repo.name} is archived", "unarchive it under Settings > General")
    return ok("not archived")


def check_pull_requests(repo: Hosted) -> Finding:
    try:
        allowed = repo.hub.get(f"/repos/{repo.name}/actions/permissions/workflow") or {}
    except Refused as refusal:
        if refusal.status not in (403, 404):
            raise
        return warning(
            "unknown whether Actions may open them, as only an admin's token can ask",
            f"see that {ACTIONS_SETTING} is on",
        )
    if allowed.get("can_approve_pull_request_reviews"):
        return ok("Actions may open them")
    return problem("Actions may not open them with its own token", f"turn on {ACTIONS_SETTING}")


def check_issues(repo: Hosted) -> Finding:
    if repo.about.get("has_issues") is False:
        return warning(
            "turned off, so a sweep has no dashboard",
            "turn on Issues under Settings > General > Features",
        )
    return ok("turned on")


def check_signatures(repo: Hosted) -> Finding:
    branch = repo.default_branch
    try:
        rules = list(repo.hub.pages(f"/repos/{repo.name}/rules/branches/{quote(branch, safe='')}"))
    except Refused as refusal:  # Older servers and some plans have no rules.
        if refusal.status not in (403, 404):
            raise
        return warning(
            f"unknown whether {branch} requires them", "if it does, set `pull_request.signed`"
        )
    if not any(rule.get("type") == "required_signatures" for rule in rules):
        return ok(f"no ruleset requires them on {branch}")
    if repo.hub.account.is_bot:
        return ok(f"required on {branch}; GitHub signs this account's commits")
    return warning(
        f"required on {branch}, and GitHub signs the Action's commits but not this token's",
        "squash or sign what `fix --pr` opens from here",
    )
