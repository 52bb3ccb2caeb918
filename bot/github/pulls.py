"""Finds and closes selfdebug's pull requests."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from selfdebug.bot.github import markdown, markers
from selfdebug.bot.github.client import GitHubClient, Json
from selfdebug.bot.github.commits import common_ancestor, is_sealed
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.issues import upsert_comment
from selfdebug.bot.github.markers import Kind, Marker
from selfdebug.bot.github.remote import GitRefused, Remote, full_sha

MAX_CLOSED = 500


@dataclass(frozen=True, kw_only=True)
class Pull:
    repo: str
    number: int
    url: str
    title: str
    body: str
    branch: str
    head: str
    base: str
    is_open: bool
    merged: bool
    merged_at: str = ""
    draft: bool
    node_id: str
    marker: Marker | None
    """None unless we wrote the PR."""


def pull_from(client: GitHubClient, repo: str, item: Json) -> Pull:
    marker = markers.read(item.get("body"))
    ours = marker and marker.kind == Kind.PULL and client.is_us(item.get("user"))
    head, number = _end(item, "head"), item["number"]
    return Pull(
        repo=repo,
        number=number,
        url=item.get("html_url") or f"{client.server_url}/{repo}/pull/{number}",
        title=item.get("title") or "",
        body=item.get("body") or "",
        branch=head.get("ref") or "",
        head=head.get("sha") or "",
        base=_end(item, "base").get("ref") or "",
        is_open=item.get("state", "open") == "open",
        merged=bool(item.get("merged_at") or item.get("merged")),
        merged_at=item.get("merged_at") or "",
        draft=bool(item.get("draft")),
        node_id=item.get("node_id") or "",
        marker=marker if ours else None,
    )


def get_pull(client: GitHubClient, repo: str, number: int) -> Pull:
    return pull_from(client, repo, client.get(f"/repos/{repo}/pulls/{number}"))


def find_pulls(client: GitHubClient, repo: str, branch: str) -> list[Pull]:
    """The PRs from a branch, open or not, ours or not; newest first."""
    items = client.pages(f"/repos/{repo}/pulls", state="all", head=f"{repo.split('/')[0]}:{branch}")
    try:
        pulls = [pull_from(client, repo, item) for item in items if not _from_fork(repo, item)]
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return []  # If the repo is out of reach, the next write says so.
    return sorted((p for p in pulls if p.branch == branch), key=lambda pull: -pull.number)


def our_pulls(
    client: GitHubClient,
    repo: str,
    state: Literal["open", "closed", "all"] = "open",
    *,
    since: str = "",
) -> Iterator[Pull]:
    """Every PR with a marker of ours, last changed first, back to the UTC day `since`."""
    for item in client.pages(f"/repos/{repo}/pulls", state=state, sort="updated", direction="desc"):
        if (item.get("updated_at") or since) < since:
            return
        if not _from_fork(repo, item) and (pull := pull_from(client, repo, item)).marker:
            yield pull


def our_closed_pulls(client: GitHubClient, repo: str, base: str = "") -> Iterator[Pull]:
    """Those among the MAX_CLOSED closed PRs that changed last: into that branch, or into any."""
    path, into = f"/repos/{repo}/pulls", {"base": base} if base else {}
    items = client.pages(path, key="", state="closed", sort="updated", direction="desc", **into)
    for item in islice(items, MAX_CLOSED):
        if not _from_fork(repo, item) and (pull := pull_from(client, repo, item)).marker:
            yield pull


def start_of_fix(remote: Remote, pull: Pull, marker: Marker) -> str:
    """The commit that the PR's fix and its revisions, if they are all it holds, are a change to."""
    red, [tip] = full_sha(marker.base), remote.tips(pull.base)
    # A revision may have merged a newer base in.
    merged = common_ancestor(remote, pull.head, tip) if marker.revisions and tip else ""
    return merged if merged and common_ancestor(remote, red, merged) == red else red


def closed_by_person(client: GitHubClient, pull: Pull) -> bool:
    if pull.is_open or pull.merged:
        return False
    if not (pull.marker and pull.marker.closed):
        return True
    # A person may have reopened what we closed, and then closed it for good.
    closer = (client.find(f"/repos/{pull.repo}/issues/{pull.number}") or {}).get("closed_by")
    return bool(closer) and not client.is_us(closer)


def close_pull(client: GitHubClient, pull: Pull, reason: str) -> bool:
    """Says why, closes the PR and deletes its branch.

    Returns False, and changes nothing, if the PR is not ours, holds someone else's commit, or
    was closed, merged or reopened by a person.
    """
    pull = get_pull(client, pull.repo, pull.number)
    marker = pull.marker
    if marker is None or pull.merged or pull.is_open == marker.closed:
        return False
    with Remote.temporary(client, pull.repo) as remote:
        [tip] = remote.tips(pull.branch)
        if tip and not is_sealed(remote, tip):
            return False
        if pull.is_open:
            why = Marker(kind=Kind.CLOSING, fingerprint=marker.fingerprint)
            upsert_comment(client, pull.repo, pull.number, why, markdown.prose(reason))
            # One write for both, so that no error can leave it looking closed by a person.
            body = markers.stamp(replace(marker, closed=True), markers.text_of(pull.body))
            path = f"/repos/{pull.repo}/pulls/{pull.number}"
            client.write("PATCH", path, {"state": "closed", "body": body}, repeatable=True)
        # A later PR for the same failure has the same branch, at another commit.
        if tip and tip == marker.commit and (pull.is_open or not _in_use(client, pull)):
            with suppress(GitRefused):  # A rule may forbid it, and a spare branch harms nothing.
                remote.push("", pull.branch, expected=tip)
    return True


def _in_use(client: GitHubClient, pull: Pull) -> bool:
    return any(other.is_open for other in find_pulls(client, pull.repo, pull.branch))


def _end(item: Json, name: str) -> Json:
    end = item.get(name)
    return end if isinstance(end, dict) else {"ref": end}


def _from_fork(repo: str, item: Json) -> bool:
    # The base's name is the current one, if the repo has been renamed.
    head, base = ((_end(item, end).get("repo") or {}).get("full_name") for end in ("head", "base"))
    return bool(head) and str(head).lower() != (base or repo).lower()
