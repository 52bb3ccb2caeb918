"""Where this copy of selfdebug came from, as the `uses:` value of its Action."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from selfdebug.bot.gitcmd import Git
from selfdebug.bot.github.addresses import parse_remote
from selfdebug.bot.github.workflow import DEFAULT_ACTION

_ARCHIVE = re.compile(
    r"https://github\.com/([\w.-]+/[\w.-]+)/archive/(?:refs/(?:heads|tags)/)?([\w./+-]+)"
    r"\.(?:zip|tar\.gz)",
    re.ASCII,
)


@dataclass(frozen=True)
class Origin:
    action: str
    doubt: str = ""
    """What a person must check before GitHub can run it."""


UNKNOWN = Origin(
    DEFAULT_ACTION,
    f"Check `uses: {DEFAULT_ACTION}` before you commit. It is a placeholder, and the Action "
    "gets your secrets. Name a copy of selfdebug that you trust: repeat this "
    "command with `--force --action OWNER/REPO@COMMIT` added.",
)


def own_origin() -> Origin:
    try:
        return origin_from(distribution("selfdebug").read_text("direct_url.json") or "")
    except PackageNotFoundError:
        return UNKNOWN


def origin_from(direct_url: str) -> Origin:
    """`direct_url` is the installer's note of the URL or folder that it installed from."""
    try:
        note = json.loads(direct_url)
        url, commit = str(note["url"]), note.get("vcs_info", {}).get("commit_id")
    except (ValueError, LookupError, TypeError, AttributeError):
        return UNKNOWN
    if archive := _ARCHIVE.fullmatch(url):
        return Origin(f"{archive[1]}@{archive[2]}")
    if url.startswith("file:"):
        return _of_clone(Path(unquote(urlsplit(url).path)), commit or "HEAD")
    repo = _on_github(url)
    return Origin(f"{repo}@{commit}") if repo and commit else UNKNOWN


def _of_clone(folder: Path, revision: str) -> Origin:
    # A plain folder may lie inside some other project's clone.
    if not (folder / ".git").exists():
        return UNKNOWN
    git = Git(folder)
    commit = git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
    remotes = sorted(git.maybe("remote").split(), key=lambda remote: remote != "origin")
    repos = {remote: _on_github(git.maybe("config", f"remote.{remote}.url")) for remote in remotes}
    repos = {remote: repo for remote, repo in repos.items() if repo}
    if not (commit and repos):
        return UNKNOWN
    for remote, repo in repos.items():
        if git.maybe("for-each-ref", "--count=1", f"--contains={commit}", f"refs/remotes/{remote}"):
            return Origin(f"{repo}@{commit}")
    repo = next(iter(repos.values()))
    return Origin(
        f"{repo}@{commit}", f"Push {commit[:7]} to {repo}: the workflow runs that commit."
    )


def _on_github(url: str) -> str:
    address = parse_remote(url)
    return address.repo if address and address.host == "github.com" else ""
