"""Clones the very tree that CI tested, into a folder of our own."""

import base64
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from selfdebug.bot.config import CONFIG_PATHS, Config, parse_config
from selfdebug.bot.errors import ConfigError, EnvironmentFault
from selfdebug.bot.git import GitError
from selfdebug.bot.github.addresses import repo_name
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.commits import Conflict, Merge, merge_commit
from selfdebug.bot.github.errors import one_line
from selfdebug.bot.github.lfs import fetch_lfs
from selfdebug.bot.github.remote import Remote, full_sha
from selfdebug.bot.yamlfile import MAX_BYTES

DEPTH = 50
TAG_DEPTH = 1000
"""How far back to look for a tag, from which many builds take their version."""
SUBMODULE_SECONDS = 300


@dataclass(frozen=True)
class Checkout:
    folder: Path
    commit: str
    merge: Merge | None = None
    """Set if `commit` is a merge that exists only here. Publishing needs it, as `Target.merge`."""
    notes: tuple[str, ...] = ()


def check_out(
    client: GitHubClient,
    repo: str,
    folder: Path,
    commit: str,
    *,
    merge_into: str = "",
    fork_pull: int = 0,
) -> Checkout | Conflict:
    """`commit`, or its merge with the commit `merge_into`, in a new or empty `folder`.

    `fork_pull` is the number of the fork's PR that `commit` comes from.
    """
    full_sha(commit)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise EnvironmentFault(f"{folder} is not empty; give a new folder to clone into")
    remote = Remote.create(client, repo, folder)
    remote.git.run("config", "remote.origin.url", remote.url)
    remote.git.run("config", "core.autocrlf", "false")
    if fork_pull:
        _fetch(remote, DEPTH, f"refs/pull/{fork_pull:d}/head")
    wanted = [commit, *([full_sha(merge_into)] if merge_into else [])]
    _fetch(remote, DEPTH, *wanted)
    notes = _reach_a_tag(remote, wanted)
    tested = merge_commit(remote, Merge(commit, merge_into)) if merge_into else commit
    if isinstance(tested, Conflict):
        return tested
    remote.git.run("checkout", "--quiet", "--detach", tested)
    if (folder / ".gitmodules").is_file():
        # A fork could name any private repo that the token can read, and print it from a test.
        _add_submodules(remote, with_token=not fork_pull)
    notes += fetch_lfs(remote)
    return Checkout(folder, tested, None if tested == commit else Merge(commit, merge_into), notes)


def read_config(client: GitHubClient, repo: str) -> Config:
    """From the default branch, so that the code under repair has no say in it."""
    for name in CONFIG_PATHS:
        file = client.find(f"/repos/{repo_name(repo)}/contents/{name}")
        if file is None:
            continue
        if not isinstance(file, dict) or file.get("type", "file") != "file":
            raise ConfigError(f"{name} is not a plain file; make it one")
        # GitHub sends a large file with no content, which would pass for an empty config.
        if (file.get("size") or 0) > MAX_BYTES:
            raise ConfigError(f"{name} is larger than {MAX_BYTES // 1024} KiB; shorten it")
        return parse_config(base64.b64decode(file.get("content") or ""), name)
    return Config()


def deepen_to(remote: Remote, checkout: Checkout, ancestor: str) -> None:
    """Fetch more of the history, if the clone does not reach back to that commit."""
    if not remote.has(ancestor):
        merge = checkout.merge
        _fetch(remote, TAG_DEPTH, *([merge.head, merge.base] if merge else [checkout.commit]))


def _fetch(remote: Remote, depth: int, *sources: str) -> None:
    # Tags that point into the history come along only if the fetch stores a ref.
    specs = [f"+{source}:refs/selfdebug/{index}" for index, source in enumerate(sources)]
    remote.talk("fetch", "--quiet", f"--depth={depth}", "--", remote.url, *specs)


def _reach_a_tag(remote: Remote, commits: list[str]) -> tuple[str, ...]:
    def settled() -> bool:
        whole = remote.git.text("rev-parse", "--is-shallow-repository") == "false"
        return whole or any(remote.git.maybe("describe", "--tags", sha) for sha in commits)

    if settled() or not remote.talk("ls-remote", "--tags", "--", remote.url):
        return ()
    _fetch(remote, TAG_DEPTH, *commits)
    if settled():
        return ()
    return (f"The clone has the last {TAG_DEPTH} commits, and no version tag is among them.",)


def _add_submodules(remote: Remote, *, with_token: bool) -> None:
    server = urlsplit(remote.client.server_url)
    git = remote.online(with_token=with_token)
    over_https = tuple(
        (f"url.{remote.client.server_url}/.insteadOf", prefix)
        for prefix in (f"git@{server.hostname}:", f"ssh://git@{server.hostname}/")
    )
    git = replace(git, config=(*git.config, *over_https), seconds=SUBMODULE_SECONDS)
    try:
        git.with_env(GIT_ALLOW_PROTOCOL=f"https:{server.scheme}").run(
            "submodule", "update", "--init", "--recursive", "--checkout", "--depth=1"
        )
    except GitError as error:
        named = re.search(r"submodule path '[^'\n]*?([^/'\n]+)'", error.stderr)
        which = f"the submodule {one_line(named[1])}" if named else "a submodule"
        raise EnvironmentFault(
            f"cannot fetch {which} ({one_line(str(error))}); "
            "give it an HTTPS or relative URL that the token can read"
        ) from error
