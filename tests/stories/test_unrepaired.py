"""A red job that gets no patch gets one short diagnosis, where its author sees it."""

import pytest

from selfdebug.bot.github import markers
from tests.stories.test_flaky import sweep
from tests.support.github import Job
from tests.support.github.model import MAINTAINER
from tests.support.red_ci import GREEN, RED, fetches, red_main

PATH = ".github/workflows/ci.yml"
WORKFLOW = """\
name: CI
on: [push, pull_request]
jobs:
  ship:
    runs-on: ubuntu-latest
    steps:
      - run: twine upload dist/*
  smoke:
    runs-on: ubuntu-latest
    steps:
      - run: ./smoke --key ${{ secrets.SHOP_KEY }}
  build:
    runs-on: ubuntu-latest
    steps:
      - run: ./missing-installer
      - run: python -m pytest
"""
FILES = GREEN | {PATH: WORKFLOW}
MARKUP = "@ann fixes #1 <img src=x> [a](b)"
DENIED = Job(
    name="label",
    command="gh pr edit 1 --add-label a",
    output=f"Resource not accessible by integration {MARKUP}",
)
OUTDATED = Job(
    name="upload",
    log="##[error]This request has been automatically failed because it uses a deprecated "
    "version of `actions/upload-artifact: v3`.",
)
OUTAGE = Job(name="docs", output="##[error]The runner has received a shutdown signal.")
WINDOWS = Job(name="win", runs_on="windows-latest", command="nmake", output="a.c:1: error: no x")
PUBLISHING = Job(name="ship", command="twine upload dist/*", output="ERROR: File already exists")
SECRET = Job(name="smoke", command="./smoke --key ***", output="error: the key has expired")
GATE = Job(name="all-green", command='test "failure" = "success"')


def said(thread):
    [comment] = thread.comments
    return markers.text_of(comment.body)


def pull_of(repo, files=None):
    repo.push("topic", files or {"notes.txt": "more"})
    return repo.open_pull("topic")


def test_a_pull_request_gets_one_comment_for_all_its_jobs(github, model, host):
    repo = red_main(github, files=FILES)
    pull = pull_of(repo)
    jobs = [DENIED, OUTDATED, WINDOWS, PUBLISHING, SECRET, GATE]

    host.tell(repo, repo.fail_ci(jobs=jobs, pull=pull))
    host.tell(repo, repo.fail_ci(jobs=jobs, rerun=repo.runs[-1]))

    lead, *lines = said(pull).split("\n\n")
    by_job = dict(line.split(": ", 1) for line in lines)
    assert pull.head_sha[:7] in lead and "all-green" not in by_job
    assert "`pull-requests: write`" in by_job["label"]
    assert "`uses: actions/upload-artifact@v4`" in by_job["upload"]
    assert "no x" in by_job["win"] and "cannot run Windows jobs" in by_job["win"]
    assert "already exists" in by_job["ship"] and "publishes" in by_job["ship"]
    assert "has expired" in by_job["smoke"] and "secrets.SHOP_KEY" in by_job["smoke"]
    assert not any(live in said(pull) for live in ("@ann", "#1", " <img", " [a]"))
    assert not (model.requests or fetches(github) or repo.issues)


def test_on_a_branch_each_trouble_is_told_once_to_who_pushed(github, host):
    repo = red_main(github, files=FILES)

    host.tell(repo, repo.fail_ci(jobs=[OUTAGE]))
    host.tell(repo, repo.fail_ci(jobs=[OUTAGE], rerun=repo.runs[-1]))
    for number in range(2):
        head = repo.push("main", {"notes.txt": str(number)})
        host.tell(repo, repo.fail_ci(jobs=[DENIED]))

    [board] = repo.issues
    outage, denied = (markers.text_of(comment.body) for comment in board.comments)
    assert "no fault of the commit" in outage and len(repo.runs[0].attempts) == 2
    assert head[:7] in denied and denied.endswith(f"cc @{MAINTAINER}")


def test_a_release_is_diagnosed_and_never_run_again(github, host):
    repo = red_main(github, files=FILES)
    repo.store.set_ref("refs/tags/v1.0", repo.head())
    jobs = [PUBLISHING, OUTAGE, Job(output=RED)]

    host.tell(repo, repo.fail_ci(jobs=jobs, branch="v1.0", sha=repo.head(), event="release"))

    assert "already exists" in said(repo.issues[0]) and "no branch to fix" in said(repo.issues[0])
    assert len(repo.runs[0].attempts) == 1 and not fetches(github)


def test_a_workflow_that_github_refuses_is_named(github, host):
    repo = red_main(github, files=FILES)
    pull = pull_of(repo)

    host.tell(repo, repo.fail_ci(jobs=[], pull=pull, conclusion="startup_failure"))

    assert f"did not accept {PATH}" in said(pull) and "actionlint" in said(pull)


@pytest.mark.slow
def test_a_sweep_finds_the_invalid_workflow_that_started_nothing(github, host):
    repo = red_main(github, files=GREEN)
    pull = pull_of(repo, {PATH: "name: CI\njobs: [\n"})
    repo.fail_ci(jobs=[], branch="topic", workflow=PATH)

    sweep(host, repo)
    sweep(host, repo)

    assert f"did not accept {PATH}" in said(pull) and "line 2" in said(pull)


@pytest.mark.slow
def test_tests_that_fail_only_on_macos_share_the_comment(github, model, host):
    repo = red_main(github, files=GREEN)
    pull = pull_of(repo)
    jobs = [Job(name="mac", runs_on="macos-14", output=RED), DENIED]

    host.tell(repo, repo.fail_ci(jobs=jobs, pull=pull))
    host.tell(repo, repo.fail_ci(jobs=jobs, rerun=repo.runs[-1]))

    assert "cannot run macOS jobs" in said(pull) and "`pull-requests: write`" in said(pull)
    assert not model.requests


@pytest.mark.slow
def test_a_set_up_that_fails_here_is_told_with_what_ci_said(github, bot):
    files = FILES | {".github/selfdebug.yml": "setup: [./missing-installer]\n"}
    repo = github.create_repo("acme/calc", files)

    for _ in range(2):
        bot.run(repo, repo.fail_ci(RED, name="build"))

    text = said(repo.issues[0])
    assert "missing-installer" in text and "build: 1 test failed" in text
