"""What a repair costs on a long suite, counted in executions of tests."""

import io

import pytest

from selfdebug.bot.ci.reports import read_stream
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.reruns import local_ids
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.repair.workspace import Workspace
from tests.support.model import edit
from tests.support.repos import commit, make_repo
from tests.support.runs import BUG, FIX, STATS

RED = "tests/test_stats.py::test_mean"
OFFLINE = "tests/test_wire.py::test_online"
CASES = """
    import pytest
    from sizes import SIZES

    @pytest.mark.parametrize("n", SIZES)
    def test_square(n):
        assert n * n >= n
    """
# It gets the mean of three values right, and no other.
HALF_RIGHT = edit("stats.py", BUG, "    return sum(values) / max(len(values), len('abc'))")


def generated(folder, files, cases):
    tests = {f"tests/test_part{number:03}.py": CASES for number in range(files)}
    more = {
        "sizes.py": f"SIZES = range({cases})\n",
        "tests/test_wire.py": "import os\n\ndef test_online():\n    assert os.getenv('ONLINE')\n",
        "tests/test_zero.py": "from stats import mean\ndef test_nil(): assert not mean([0])\n",
        "tests/test_ints.py": "from stats import mean\ndef test_low(): assert mean([3]) > 1\n",
    }
    passed = [f"{path}::test_square[{n}]" for path in tests for n in range(cases)]
    passed += ["tests/test_stats.py::test_spread", "tests/test_zero.py::test_nil", OFFLINE]
    return make_repo(folder, STATS | tests | more), [*passed, "tests/test_ints.py::test_low"]


def junit_task(passed):
    def case(test, body=""):
        path, name = test.split("::")
        module = path.removesuffix(".py").replace("/", ".")
        return f'<testcase classname="{module}" name="{name}">{body}</testcase>'

    cases = "".join([*map(case, passed), case(RED, '<failure message="assert 20 == 27"/>')])
    xml = f'<testsuite name="pytest">{cases}</testsuite>'
    report = read_stream(io.BytesIO(xml.encode()), "junit.xml")
    return Task(reported=report.failures, passed=report.passed, passed_first=report.passed_first)


@pytest.mark.extended
def test_two_patches_on_ten_thousand_tests_cost_one_run(repair, model, tmp_path, executions):
    repo, passed = generated(tmp_path, 51, 196)
    stray = edit("stats.py", "max(values) - min(values)", "-min(values) + max(values)", "")
    model.will_reply(HALF_RIGHT, FIX + stray)

    record = repair(repo, junit_task(passed))

    assert [past.verdict for past in record.rounds] == ["regressed", "proven"], record.message
    proof = record.proof
    assert (proof.suite_ran, proof.suite_unrun, proof.baseline_from_ci) == (10_001, 0, True)
    assert (proof.already_failing, proof.flaky, proof.passed_before) == ((OFFLINE,), (), 9999)
    assert proof.hunks_unneeded == ("stats.py:6",)
    assert len(executions) == 10_001
    assert executions.total() < 10_500, executions.most_common(9)


def test_a_partial_proof_runs_affected_tests_and_misses_no_vanished_one(repair, model, tmp_path):
    repo, _ = generated(tmp_path, 1, 2000)
    slow = "import time\n\ndef test_slow():\n    time.sleep(6)\n"
    commit(repo, {"tests/test_aaa.py": slow})
    fewer = edit("sizes.py", "2000", "1999", "And sizes.py has one too many.")
    model.will_reply(FIX + fewer, FIX)
    log_only = Task(reported=(Failure(test=RED, message="assert 20 == 27"),))

    record = repair(repo, log_only, budget={"proof_seconds": 6})

    assert "test_square[1999] did not run" in record.rounds[0].feedback, record.message
    proof = record.proof
    assert proof.suite_unrun > 1700 and proof.suite_total + proof.suite_unrun == 2006
    assert proof.suite_ran >= 3 and proof.passed_before < 300
    assert (record.outcome, record.reason, record.patch) == ("not_fixed", "needs_review", "")
    assert f"{proof.suite_unrun:,} of 2,006 tests did not run" in record.doubts[0]


def test_a_suite_that_outlasts_one_command_still_runs_whole(repair, model, tmp_path):
    slow = """
        import time, pytest

        @pytest.mark.parametrize("n", range(22))
        def test_slow(n):
            time.sleep(1)
        """
    last = """
        import subprocess

        def test_last():
            subprocess.run("! grep abc stats.py", shell=True, check=True)
        """
    files = {"tests/test_zlow.py": slow, "tests/test_zz.py": last}
    files["tests/test_w.py"] = CASES.replace("from sizes import SIZES", "SIZES = range(200)")
    repo = make_repo(tmp_path, STATS | files)
    passed = [f"tests/test_w.py::test_square[{n}]" for n in range(200)]
    passed += [f"tests/test_zlow.py::test_slow[{n}]" for n in range(22)]
    model.will_reply(HALF_RIGHT)

    record = repair(repo, junit_task(passed), rounds=1, limits={"command_seconds": 20})

    assert record.outcome == "not_fixed" and "test_last" in record.rounds[0].summary


@pytest.mark.parametrize("kept", ["a few", "others"])
def test_a_thin_or_foreign_report_gives_way_to_our_own_baseline(settings, tmp_path, kept):
    repo, passed = generated(tmp_path, 1, 10)
    named = passed[:2] if kept == "a few" else [f"tests/test_old.py::test_{n}" for n in "abc"]
    task = junit_task(named if kept == "a few" else passed + named)

    with Workspace(repo, Config(setup=[], test="python -m pytest"), settings) as workspace:
        survey = workspace.baseline(task)

    assert (survey.from_ci, survey.suite.failed) == (False, {RED, OFFLINE})


def test_names_from_another_folder_or_dialect_are_matched():
    ids = ["api/tests/test_a.py::T::test_x[a.b]", "api/tests/test_b.py::T::test_x[a.b]", "m.C.test"]
    names = ["tests/test_b.py::T::test_x[a.b]", "tests.test_a.T.test_x[a.b]", "m.C.test", "m.gone"]

    assert local_ids(names, ids) == [{ids[1]}, {ids[0]}, {ids[2]}, set()]


def test_with_cis_baseline_a_missed_threshold_is_a_doubt(repair, model, tmp_path):
    repo, passed = generated(tmp_path, 1, 10)
    model.will_reply(HALF_RIGHT.replace("max(len(values), len('abc'))", "len(values)  # abc"))
    command = "python -m pytest && ! grep abc stats.py  # --fail-under"

    record = repair(repo, junit_task(passed), test=command)

    assert record.proof.baseline_from_ci and record.proof.already_failing == (OFFLINE,)
    assert (record.reason, record.patch) == ("needs_review", "")
