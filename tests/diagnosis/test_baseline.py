"""What is decided before a token is spent."""

import sys

import pytest

from selfdebug.bot.diagnosis.reruns import Reruns
from selfdebug.bot.records.task import Failure, Task
from tests.support.model import edit
from tests.support.repos import commit, make_repo
from tests.support.runners import PatternRig
from tests.support.runs import BUG, FIX, RIGHT, STATS

GREEN = STATS | {"stats.py": STATS["stats.py"].replace(BUG, RIGHT)}


def test_a_green_repo_costs_nothing(repair, model, tmp_path):
    record = repair(make_repo(tmp_path, GREEN))

    assert (record.outcome, record.rounds, model.requests) == ("already_green", (), [])


def test_a_reported_failure_that_passes_here_is_not_reproduced(repair, model, tmp_path):
    reported = (Failure(test="tests.test_stats.test_mean", message="boom"),)

    record = repair(make_repo(tmp_path, GREEN), Task(reported=reported))

    assert (record.outcome, record.reason, model.requests) == ("not_reproduced", "passing", [])


def test_a_test_with_mixed_results_is_flaky_and_costs_nothing(repair, model, tmp_path):
    # Each run starts clean, so the command line cannot count runs; what is selected differs.
    unsteady = """
        def test_first():
            pass

        def test_unsteady(request):
            assert len(request.session.items) > 1
        """
    repo = make_repo(tmp_path, {"test_it.py": unsteady})

    reported = (Failure(test="test_it.py::test_unsteady", message=""),)

    record = repair(repo, Task(reported=reported, seconds=0.02))

    assert (record.outcome, record.flaky) == ("flaky", ("test_it.py::test_unsteady",))
    assert model.requests == []


@pytest.mark.parametrize(
    ("alone", "in_suite", "expected"),
    [("F", "F", "red"), ("F.", "F", "flaky"), (".", "F.", "flaky"), (".", "F", "red in order")],
)
def test_red_means_three_failures_of_three(alone, in_suite, expected):
    runner = PatternRig(before=alone, after="", in_suite=in_suite)

    reruns = Reruns(runner, runner.run({}))

    reruns.confirm(["t"])
    reruns.chase_order(["t"], Task())

    assert (bool(reruns.red), bool(reruns.needs), bool(reruns.flaky)) == (
        expected != "flaky",
        expected == "red in order",
        expected == "flaky",
    )


def test_a_failure_that_needs_the_suites_order_is_repaired(repair, model, tmp_path):
    files = {
        "cart.py": "def add(item, items=[]):\n    items.append(item)\n    return items\n",
        "test_cart.py": """
            from cart import add

            def test_apple():
                assert add("apple") == ["apple"]

            def test_pear():
                assert add("pear") == ["pear"]
            """,
    }
    model.will_reply(edit("cart.py", "    items.append(item)", "    items = [*items, item]"))

    record = repair(make_repo(tmp_path, files))

    assert record.proof.tests == ("test_cart.py::test_pear",)


@pytest.mark.parametrize(
    ("files", "test", "words"),
    [
        ({}, "kill -SEGV $$", "no tests ran"),
        ({}, "no-such-runner", "not found"),
        ({"tests/test_stats.py": "import left_pad\n"}, "python -m pytest", "left_pad"),
    ],
)
def test_a_broken_environment_costs_nothing(repair, model, stats, files, test, words):
    commit(stats, files)

    record = repair(stats, test=test)

    assert (record.outcome, record.reason, model.requests) == ("error", "environment", [])
    assert words in record.message


@pytest.mark.parametrize(
    "command",
    [
        "{repo}/.venv/bin/pytest {repo}/tests",
        ". .venv/bin/activate && pytest && deactivate",
        "uv run --frozen --group dev -m pytest -q",
        "poetry run pytest",
        "{python} -m pytest",
    ],
)
def test_a_command_typed_for_the_checkout_works_in_the_sandbox(repair, tmp_path, command):
    repo = make_repo(tmp_path, GREEN | {"conftest.py": ""})

    record = repair(repo, test=command.format(repo=repo, python=sys.executable))

    assert record.outcome == "already_green", record.message
    assert " /" not in f" {record.setting.test_command}"


def test_a_suite_that_runs_out_of_time_proves_nothing(repair, model, stats):
    commit(stats, {"tests/test_zzz.py": "import time\ndef test_slow():\n    time.sleep(50)\n"})

    record = repair(stats, limits={"command_seconds": 4})

    assert (record.outcome, model.requests) == ("error", [])
    assert "limits.command_seconds" in record.message


def test_emptying_a_tests_cases_does_not_mend_its_import(repair, model, tmp_path):
    test = """
        import pytest
        from ops import OPS

        def test_loads():
            pass

        @pytest.mark.parametrize("op", OPS)
        def test_op(op):
            assert op
        """
    model.will_reply(edit("ops.py", "OPS = ['a', 'b'", "OPS = []"))

    record = repair(
        make_repo(tmp_path, {"ops.py": "OPS = ['a', 'b'\n", "test_ops.py": test}), rounds=1
    )

    assert record.rounds[0].verdict == "still_failing"


def test_a_module_that_cannot_be_imported_is_repaired(repair, model, tmp_path):
    broken = GREEN | {"stats.py": GREEN["stats.py"].replace("spread(values):", "spread(values)")}
    model.will_reply(edit("stats.py", "def spread(values)", "def spread(values):"))

    record = repair(make_repo(tmp_path, broken))

    assert (record.outcome, record.proof.suite_ran) == ("fixed", 2)
    assert "SyntaxError" in model.prompts[0]


def test_the_model_is_told_which_test_hung(repair, model, stats):
    model.will_reply(edit("stats.py", BUG, "    while values:\n        pass"), FIX)

    record = repair(stats, limits={"test_seconds": 2})

    assert record.outcome == "fixed"
    assert "test_mean" in record.rounds[0].feedback and "Timeout" in record.rounds[0].summary


def test_doctests_are_repaired_and_stay_as_they_are(repair, model, tmp_path):
    source = b'def double(n):\n    """\n    >>> double(4)\n    8\n    """\n    return n + 2\n'
    model.will_reply(edit("twice.py", "    8", "    6"), edit("twice.py", "n + 2", "n * 2"))

    record = repair(make_repo(tmp_path, {"twice.py": source}), test="python -m doctest twice.py")

    assert [past.verdict for past in record.rounds] == ["refused", "proven"]
