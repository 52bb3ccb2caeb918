"""Flaky tests are made to fail, repaired, and proven by their failure rates."""

import pytest

from selfdebug.bot.github.views import replay_command, report_body
from selfdebug.bot.proof.steadiness import chance, runs_needed
from selfdebug.bot.records.task import Task
from tests.support import flaky
from tests.support.model import edit
from tests.support.repos import make_repo

TASK = Task(tests=(flaky.TEST,), flaky=True)
CHECK = '    assert stock.counts == {"a": 72}'
RETRY = edit(
    "test_it.py",
    CHECK,
    f"    try:\n    {CHECK}\n    except AssertionError:\n        test_it()",
)


def assert_steady(record, how):
    assert record.outcome == "fixed", (record.message, record.doubts)
    rates = record.proof.rates
    assert how in rates.how and rates.failures_before >= 5
    assert rates.runs_after >= 30 and rates.p_value < 0.01


def test_a_race_is_fixed_by_a_lock_and_not_by_a_retry(repair, model, tmp_path):
    half = edit("stock.py", flaky.COUNT, f"        with threading.Lock():\n    {flaky.COUNT}")
    model.will_reply(RETRY, half, flaky.LOCK)

    record = repair(make_repo(tmp_path, flaky.RACE), TASK, edit_tests=True)

    assert_steady(record, "busy machine")
    assert [past.verdict for past in record.rounds] == ["refused", "still_failing", "proven"]
    assert "retries" in record.rounds[0].feedback and "It is flaky" in model.prompts[0]
    assert f"--flaky {flaky.TEST}" in replay_command(record, "fix", "main")


def test_a_date_that_breaks_the_code_is_found(repair, model, tmp_path):
    model.will_reply(flaky.LEAP_DAY)

    assert_steady(repair(make_repo(tmp_path, flaky.CLOCK), TASK), "-02-29")


def test_state_that_a_test_leaks_is_mended_in_that_test_as_a_draft(repair, model, tmp_path):
    model.will_reply(flaky.RESTORE)

    record = repair(make_repo(tmp_path, flaky.LEAK), TASK, edit_tests=True)

    assert_steady(record, "after test_it.py::test_feet")
    assert record.proof.edited_tests == ("test_it.py",) and record.caveats


def test_without_edit_tests_a_change_to_the_test_is_only_suggested(repair, model, tmp_path):
    files = {
        "test_it.py": "from datetime import date\n\ndef test_it():\n"
        "    day = date.today()\n    assert str(day) == date.today().isoformat()\n"
    }
    model.will_reply(edit("test_it.py", "date.today().isoformat()", "day.isoformat()"))

    record = repair(make_repo(tmp_path, files), TASK)

    assert (record.outcome, record.reason, record.patch) == ("not_fixed", "test_outdated", "")
    assert "23:59:59" in record.message and "failed in 0 of 30" in record.message
    assert "+    assert str(day) == day.isoformat()" in report_body(record)


@pytest.mark.extended
def test_a_fix_from_the_command_line_can_be_replayed(selfdebug, model, tmp_path):
    repo = make_repo(tmp_path / "tags", flaky.SET_ORDER)
    model.will_reply(flaky.KEEP_ORDER)

    fixed = selfdebug.fix(repo, "--flaky", "test_it", "--apply")
    replayed = selfdebug("verify", "--flaky", "test_it", *selfdebug.sandbox, cwd=repo)

    for done in (fixed, replayed):
        assert done.returncode == 0 and "It is steady" in done.stdout, done.stderr


@pytest.mark.extended
def test_a_test_that_will_not_fail_costs_no_tokens(repair, model, tmp_path):
    files = {"test_it.py": "import time\n\ndef test_it():\n    assert time.time() > 0\n"}

    record = repair(make_repo(tmp_path, files), TASK)

    assert (record.outcome, model.requests) == ("not_reproduced", [])


def test_a_rarer_failure_needs_more_runs():
    assert chance(4, 4, 4) == pytest.approx(1 / 70)  # The lady tasting tea.
    assert [runs_needed(10, 10), runs_needed(5, 50), runs_needed(1, 100)] == [30, 73, 300]
