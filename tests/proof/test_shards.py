"""A suite in shards gives the verdict that it would give as one."""

import pytest

from selfdebug.bot.proof import proof, suite, whole_ci
from selfdebug.sandbox.results import Status, SuiteRun
from selfdebug.sandbox.results import TestResult as Result
from tests.support.model import edit
from tests.support.repos import make_repo
from tests.support.runs import BUG, FIX, RIGHT, STATS

WAITS = """
    import os, time, pytest

    def test_wait():
        time.sleep(0.3)

    def test_quiet():
        if "TERSE" in os.environ and "{0}" == "{1}":
            {2}
    """


@pytest.fixture
def sharded(repair, tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "WORTH_A_SHARD", 0.2)
    monkeypatch.setattr(whole_ci, "usable_cores", lambda: 2)

    in_shards = proof.run_in_shards

    def run(victim="", harm="pass"):
        files = {f"tests/test_{name}.py": WAITS.format(name, victim, harm) for name in "xy"}
        plans = []
        monkeypatch.setattr(proof, "run_in_shards", lambda *a: plans.append(a[2]) or in_shards(*a))
        record = repair(make_repo(tmp_path, STATS | files), rounds=1)
        assert [len(shards) for shards in plans] == [2]
        return record

    return run


def test_each_test_runs_in_some_shard(sharded, model, executions):
    model.will_reply(FIX)

    record = sharded()

    assert (record.outcome, record.proof.suite_ran) == ("fixed", 6)
    assert executions["tests/test_x.py::test_wait"] == executions["tests/test_y.py::test_wait"] == 2


@pytest.mark.parametrize(("victim", "harm"), [("x", "assert False"), ("y", "pytest.skip()")])
def test_what_a_patch_leaves_behind_shows_in_either_shard(sharded, model, victim, harm):
    leaks = f"    import os\n    os.environ['TERSE'] = 'yes'\n{RIGHT}"
    model.will_reply(edit("stats.py", BUG, leaks))

    record = sharded(victim, harm)

    assert record.rounds[0].verdict == "regressed"
    assert f"test_{victim}.py::test_quiet" in record.rounds[0].feedback


def timed(**seconds):
    results = {
        name: Result(id=name, path=name[0], status=Status.PASSED, seconds=length)
        for name, length in seconds.items()
    }
    return SuiteRun(results=results, exit_code=0, output="", seconds=0, complete=True)


def test_files_stay_whole_and_those_that_reach_the_patch_belong_to_no_shard():
    before = timed(a1=9, a2=1, b1=4, b2=4, c1=5, d1=3)

    assert suite.plan_shards(before, {"a2"}, 2) == [{"b1", "b2"}, {"c1", "d1"}]


@pytest.mark.parametrize(("seconds", "cores"), [({"a": 2, "b": 2}, 4), ({"a": 9, "b": 9}, 1)])
def test_a_suite_stays_whole_where_shards_save_little(seconds, cores):
    assert suite.plan_shards(timed(**seconds), set(), cores) == []
