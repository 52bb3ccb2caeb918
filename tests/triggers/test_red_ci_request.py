"""`selfdebug fix --run URL`."""

import json

import pytest

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.triggers.red_ci import RunAddress, parse_run_url
from tests.support.github import Job
from tests.support.red_ci import RED, RIGHT_ADD, red_main, red_pull
from tests.support.sweeps import FIX_ADD

HUB = GitHubClient("https://api.github.com", "https://github.com", lambda: "")


@pytest.fixture
def fix(github, selfdebug, tmp_path):
    def run(repo, *args, path=tmp_path, end=""):
        url = f"{repo.html_url}/actions/runs/{repo.runs[-1].id}{end}"
        server = {"GITHUB_API_URL": github.api_url, "GITHUB_SERVER_URL": github.server_url}
        token = github.token("maintainer")
        return selfdebug.fix(path, "--run", url, "--json", *args, GITHUB_TOKEN=token, **server)

    return run


@pytest.mark.parametrize(
    ("url", "address"),
    [
        (" https://github.com/a/b/actions/runs/7/\n", RunAddress("a/b", 7)),
        ("github.com/a/b/actions/runs/7/attempts/2", RunAddress("a/b", 7, attempt=2)),
        ("https://github.com/a/b/actions/runs/7/job/9?pr=1#step:4:1", RunAddress("a/b", 7, job=9)),
    ],
)
def test_urls_are_read_as_people_copy_them(url, address):
    assert parse_run_url(url, HUB) == address


@pytest.mark.parametrize(
    ("url", "word"),
    [
        ("", "not the URL"),
        ("https://github.com/a/b/pull/7", "not the URL"),
        ("https://github.com/a/../actions/runs/7", "not a repo"),
        ("https://github.com@other.invalid/a/b/actions/runs/7", "is on https://other.invalid"),
    ],
)
def test_other_urls_are_refused(url, word):
    with pytest.raises(SelfdebugError, match=word):
        parse_run_url(url, HUB)


def test_job_that_no_patch_can_mend_is_a_one_line_error(github, fix):
    repo = red_main(github)
    denied = "HTTP 403: Resource not accessible by integration"
    repo.fail_ci(jobs=[Job("test", RED), Job("label", denied, command="gh pr edit 1")])

    done = fix(repo, end=f"/job/{repo.runs[-1].jobs[1].id}")

    [line] = [line for line in done.stderr.splitlines() if "a patch can mend" in line]
    assert "label" in line
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (2, "error")


@pytest.mark.extended
def test_overtaken_draft_is_fixed_and_applied_with_no_write(github, model, fix, tmp_path):
    repo, pull = red_pull(github, draft=True)
    repo.fail_ci(RED, pull=pull)
    folder = repo.clone(tmp_path / "mine", "topic")
    repo.push("topic", {"notes.txt": "more"})
    model.will_reply(FIX_ADD)

    done = fix(repo, "--apply", path=folder)

    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (0, "fixed"), done.stderr
    assert (folder / "calc.py").read_text() == RIGHT_ADD and not github.writes


@pytest.mark.slow
def test_pr_needs_no_checkout(github, model, fix):
    repo = red_main(github)
    repo.fail_ci(RED)
    model.will_reply(FIX_ADD)

    done = fix(repo, "--pr")

    [pull] = repo.pulls
    assert json.loads(done.stdout)["pull_request"].endswith(f"/pull/{pull.number}")


@pytest.mark.extended
def test_fix_for_a_fork_is_a_comment(github, model, fix):
    repo, pull = red_pull(github, fork=True)
    repo.fail_ci(RED, pull=pull)
    model.will_reply(FIX_ADD)

    done = fix(repo, "--pr")

    assert json.loads(done.stdout)["repo"] == f"acme/calc#{pull.number}", done.stderr
    assert "+    return a + b" in pull.comments[0].body and repo.branches == ["main"]
