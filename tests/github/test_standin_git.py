"""The stand-in GitHub as git sees it."""

import base64
import os
import random
import subprocess

import pytest

from tests.support.github import PUSH
from tests.support.repos import GIT_ENV, commit, git, make_repo

WORKFLOW = ".github/workflows/ci.yml"


def remote(folder, token, *args):
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    header = ["-c", f"http.extraHeader=Authorization: Basic {basic}"] if token else []
    env = os.environ | GIT_ENV | {"GIT_TERMINAL_PROMPT": "0"}
    command = ["git", *header, *args]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture
def repo(github):
    return github.create_repo("acme/calc", {"a.py": "one\n", WORKFLOW: "on: push\n"})


@pytest.fixture
def work(repo, tmp_path):
    folder = repo.clone(tmp_path / "work", depth=1)
    commit(folder, {"a.py": "two\n"})
    return folder


def push(work, token, ref="refs/heads/fix"):
    return remote(work, token, "push", "origin", f"HEAD:{ref}")


def test_a_push_larger_than_gits_buffer_arrives(github, repo, work):
    sha = commit(work, {"big.bin": random.Random(1).randbytes(1_200_000)})
    assert push(work, github.token()).returncode == 0
    assert (repo.branches, repo.head("fix")) == (["fix", "main"], sha)


def test_a_push_needs_a_live_token_that_may_write_this_repo(github, repo, work):
    expired = github.token()
    github.expire(expired)
    for token in (github.token(contents="read"), github.token(repo="a/b"), github.token("eve")):
        assert "Permission to acme/calc.git denied" in push(work, token).stderr
    for token in (None, expired):
        assert "could not read Username" in push(work, token).stderr
    repo.settings.archived = True
    assert "archived" in push(work, github.token()).stderr
    assert repo.branches == ["main"]


def test_a_private_repo_is_fetched_by_sha_only_with_access(github, tmp_path):
    source = make_repo(tmp_path / "source", {"a.py": "one\n"})
    middle = commit(source, {"a.py": "two\n"})
    commit(source, {"a.py": "three\n"})
    repo = github.create_repo("acme/secret", source, private=True)
    git(tmp_path, "init", "--quiet")
    fetch = ("fetch", "--depth=1", repo.clone_url, middle)
    assert "not found" in remote(tmp_path, github.token(repo="a/b"), *fetch).stderr
    assert remote(tmp_path, github.token(contents="read"), *fetch).returncode == 0
    assert git(tmp_path, "rev-list", "FETCH_HEAD") == middle


def test_workflow_changes_need_their_own_permission(github, repo, work):
    commit(work, {WORKFLOW: "on: pull_request\n"})
    reason = f"(refusing to allow a GitHub App to create or update workflow `{WORKFLOW}`"
    assert reason in push(work, github.token()).stderr
    assert repo.head("fix") is None
    assert push(work, github.token("app[bot]", workflows="write")).returncode == 0


def test_rules_refuse_unsigned_commits_and_protected_branches(github, repo, work):
    repo.settings.protected = {"main"}
    assert "through a pull request" in push(work, github.token(), "main").stderr
    repo.settings.signatures_required = True
    assert "must have verified signatures" in push(work, github.token()).stderr
    assert (repo.branches, len(repo.log())) == (["main"], 1)


def test_pull_refs_follow_a_fork_and_its_base_and_take_no_push(github, repo, work):
    fork = repo.fork("eve")
    fork.push("topic", {"b.py": "new\n"})
    repo.open_pull("eve:topic")
    head, base = fork.push("topic", {"b.py": "newer\n"}), repo.push("main", {"c.py": ""})
    assert remote(work, None, "fetch", "origin", "refs/pull/1/*:refs/pr/*").returncode == 0
    assert git(work, "rev-parse", "refs/pr/head") == head
    assert git(work, "log", "-1", "--format=%s", "refs/pr/merge") == f"Merge {head} into {base}"
    assert "hidden ref" in push(work, github.token(), "refs/pull/1/head").stderr


@pytest.mark.parametrize("after_effect", [False, True])
def test_a_failed_push_may_have_taken_effect(github, repo, work, after_effect):
    github.fail("POST", PUSH, after_effect=after_effect)
    assert "502" in push(work, github.token()).stderr
    assert ("fix" in repo.branches) == after_effect
    assert push(work, github.token()).returncode == 0
