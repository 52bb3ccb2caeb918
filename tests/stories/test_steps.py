"""A red step that runs no test, in a job that does not work here at first."""

import pytest

from tests.support.github import Job
from tests.support.jobs import FIX, RED, TRIM, UNITTEST, workflow
from tests.support.model import call

pytestmark = pytest.mark.slow

HOOK = 'cat "$HOME/cache/key" && sh trim.sh'


def test_one_pull_request_turns_the_job_green(github, host, model):
    windows = {"runs-on": "windows-latest", "steps": [UNITTEST]}
    jobs = workflow(test=['echo 1 > "$HOME/cache/key"', HOOK, UNITTEST], other=windows)
    repo = github.create_repo("acme/calc", RED | TRIM | jobs)
    model.will_reply(call("amend", commands='mkdir -p "$HOME/cache"'), FIX)

    said = host.tell(repo, repo.fail_ci(jobs=[Job("test", "Fixing NOTES.md", command=HOOK)]))

    assert len(repo.pulls) == 1, said
    [pull] = repo.pulls
    assert not pull.draft and "prepare:" in pull.body and "it runs on Windows" in pull.body
    assert repo.read(pull.head, "NOTES.md") == "Doubles.\n"
    assert "n * 2" in repo.read(pull.head, "calc.py")
