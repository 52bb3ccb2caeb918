"""`deliver: commit`: puts a fix straight onto the branch of the pull request that it repairs."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from selfdebug.bot.config import Config
from selfdebug.bot.github import commits
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.delivery import Delivery, Status, Target
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.publish import FixBranch
from selfdebug.bot.github.pulls import find_pulls
from selfdebug.bot.github.remote import GitRefused, Remote, full_sha
from selfdebug.bot.patch import Author
from selfdebug.bot.records.run import Remedy, RunRecord
from selfdebug.sandbox.languages.registry import is_lock


def may_commit(record: RunRecord, config: Config) -> bool:
    """`config` is the default branch's, as the job that pushes has read it for itself."""
    proof = record.proof
    if config.deliver != "commit" or not (proof and record.patch):
        return False
    if record.doubts or record.caveats or proof.edited_tests or record.remedy is not Remedy.FIX:
        return False
    if record.review and record.review.note:  # A review that broke off may have missed a doubt.
        return False
    return _is_of_listed_kind(proof.files, record, config)


def _is_of_listed_kind(paths: Iterable[str], record: RunRecord, config: Config) -> bool:
    by_tools = "fixers" if record.programmer == Author.FIXERS else "all"
    kinds = {"lock_files" if is_lock(path) else by_tools for path in paths}
    return "all" in config.commit_kinds or kinds <= set(config.commit_kinds)


def patch_key(record: RunRecord) -> str:
    """A comment notes it, so that a commit which someone has undone is not made again."""
    lines = (line for line in record.patch.split("\n") if line.startswith(("+", "-")))
    digest = hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()
    return f"commits/{digest[:12]}"


def commit_fix(client: GitHubClient, target: Target, record: RunRecord, config: Config) -> Delivery:
    """Unless it is COMMITTED, nothing was pushed, and the message says why."""
    repo, branch = target.repo, target.base
    shared = (client.get(f"/repos/{repo}")["default_branch"], *config.branches)
    if branch == shared[0] or any(fnmatchcase(branch, pattern) for pattern in shared[1:]):
        return Delivery(Status.SKIPPED, f"{branch} is the default branch, or among `branches`")
    pulls = find_pulls(client, repo, branch)  # It leaves forks out.
    pull = next((p for p in pulls if p.is_open and p.number == target.source), None)
    if pull is None:
        return Delivery(Status.SKIPPED, "its pull request is no longer open")
    with Remote.temporary(client, repo) as remote:
        head = full_sha(target.merge.head if target.merge else record.commit)
        remote.fetch(head)
        if commits.read_commit(remote.git, head).is_a_fix:
            return Delivery(
                Status.SKIPPED, "the branch's last commit is already one of selfdebug's"
            )
        onto = FixBranch(
            remote, branch, replace(target, on_top=True), record, config, may_merge=False
        )
        try:
            pushed = onto.push()
        except (GitRefused, Refused) as refusal:
            if refusal.retryable:
                raise
            return Delivery(Status.CANNOT_PUSH, f"GitHub refused the push to {branch}")
    if isinstance(pushed, Delivery):
        return pushed
    message = f"committed the fix to {pull.url} as {pushed.commit[:7]}"
    return Delivery(Status.COMMITTED, message, pull.url, pull.number, branch, pushed.commit)
