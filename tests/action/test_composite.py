"""action.yml's own wiring and install, on events that need no sandbox."""

import shutil

import pytest
from uv import find_uv_bin

from selfdebug.bot.github.workflow import DEFAULT_ACTION, render_workflow
from tests.support.records import RED
from tests.support.runner import Runner

pytestmark = pytest.mark.slow

ONE_JOB = f"""
name: selfdebug
on:
  issue_comment:
permissions: {{contents: write, issues: write, pull-requests: write}}
jobs:
  all:
    steps:
      - uses: {DEFAULT_ACTION}
        with: {{api-key: key-of-the-input}}
"""


def asking_for_help(github):
    repo = github.create_repo("acme/calc", RED)
    return repo, repo.comment(repo.open_issue().number, "/selfdebug help")


def test_one_step_answers_without_an_artifact_and_installs_without_secrets(
    enterprise_github, tmp_path
):
    repo, event = asking_for_help(enterprise_github)
    seen, watched_uv = tmp_path / "seen", tmp_path / "uv"
    watched_uv.write_text(f'#!/bin/sh\nenv >> "{seen}"\nexec "{find_uv_bin()}" "$@"\n')
    watched_uv.chmod(0o755)
    runner = Runner(repo, tmp_path, env={"DEPLOY_PASSWORD": "secret-of-the-job"})
    runner.tools = [watched_uv]

    run = runner.run(ONE_JOB, event)

    job = run.jobs["all"]
    assert (job.result, job.action_outputs["outcome"], run.artifacts) == ("success", "skipped", {})
    assert "explain" in repo.issues[0].comments[-1].body
    assert "UV_CACHE_DIR=" in seen.read_text()
    for secret in ("secret-of-the-job", "key-of-the-input", job.token):
        assert secret not in seen.read_text()
    assert list((job.disk / "home").iterdir()) == []


def test_a_handover_that_cannot_be_saved_fails_the_job_with_the_remedy(enterprise_github, tmp_path):
    repo, event = asking_for_help(enterprise_github)
    run = Runner(repo, tmp_path).run(render_workflow(workflows=["CI"]), event)
    assert run.results == {"repair": "failure", "publish": "skipped"}
    [error] = run.jobs["repair"].commands
    assert error.name == "error" and "/action/enterprise" in error.data


def test_a_runner_with_no_python_and_no_way_to_get_one_says_so(github, tmp_path):
    repo, event = asking_for_help(github)
    tools = tmp_path / "tools"
    tools.mkdir()
    for program in ("bash", "cat", "dirname", "mkdir", "rm", find_uv_bin()):
        (tools / program.rpartition("/")[2]).symlink_to(shutil.which(program))
    runner = Runner(repo, tmp_path, env={"PATH": str(tools), "RUNNER_TOOL_CACHE": str(tools)})

    job = runner.run(ONE_JOB, event).jobs["all"]

    assert (job.result, job.action_outputs["outcome"]) == ("failure", "error")
    assert "Found no Python 3.11 or later" in job.commands[0].data
