"""`fix` on one job of the workflows, on another Python, and in the user's time zone."""

import os

import pytest

from selfdebug.sandbox.languages.python.interpreters import HostPythons
from tests.support.jobs import FIX, GREEN, RED, TRIM, UNITTEST, WORKFLOW, workflow
from tests.support.repos import make_repo

pytestmark = pytest.mark.slow


def test_only_the_named_job_is_repaired(selfdebug, model, tmp_path):
    repo = make_repo(tmp_path, RED | TRIM | workflow(test=[UNITTEST], lint=["sh trim.sh"]))

    record = selfdebug.record(repo, "--job", "lint")

    assert (record["outcome"], model.requests) == ("fixed", []), record["message"]
    assert record["proof"]["files"] == ["NOTES.md"]
    assert [job["passed"] for job in record["proof"]["jobs"]] == [True, False]


def test_python_replaces_that_of_the_job(selfdebug, model, tmp_path):
    pythons = HostPythons(os.environ, ())
    versions = [f"3.{n}" for n in range(10, 15) if any(pythons.matching(f"3.{n}"))]
    if len(versions) < 2:
        pytest.skip("needs two Pythons")
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": versions[0]}}
    repo = make_repo(tmp_path, RED | workflow(test=[python, UNITTEST]))
    model.will_reply(FIX)

    record = selfdebug.record(repo, "--python", versions[1])

    assert record["outcome"] == "fixed", record["message"]
    assert record["setting"]["python"].startswith(f"{versions[1]}.")
    assert f"not {versions[0]}" in record["proof"]["jobs"][0]["note"]


@pytest.mark.parametrize("flags", [(), ("--job", "clock")])
def test_with_no_red_run_every_job_has_the_users_time_zone(selfdebug, model, tmp_path, flags):
    jobs = workflow(test=[UNITTEST], clock=['test "$TZ" = UTC || sh trim.sh'])

    record = selfdebug.record(make_repo(tmp_path, GREEN | TRIM | jobs), *flags, TZ="Asia/Tokyo")

    assert record["outcome"] == "fixed", record["message"]
    assert record["setting"]["job"] == f"{WORKFLOW}: clock"
