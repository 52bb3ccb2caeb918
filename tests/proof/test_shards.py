"""A suite in shards gives the verdict that it would give as one."""

import pytest

from selfdebug.bot.proof import suite, whole_ci
from selfdebug.bot.recorder import Observer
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

    def run(victim="", harm="pass"):
        files = {f"tests/test_{name}.py": WAITS.format(name, victim, harm) for name in "xy"}
        said = []
        repo = make_repo(tmp_path, STATS | files)
        record = repair(repo, observer=Observer(say=said.append), rounds=1)
        return record, [line for line in said if "shards" in line]

    return run


def test_each_test_runs_in_some_shard(sharded, model, executions):
    model.will_reply(FIX)

    record, said = sharded()

    assert (record.outcome, record.proof.suite_ran) == ("fixed", 6)
    assert said == ["Running the suite in 2 shards"]
    assert executions["tests/test_x.py::test_wait"] == executions["tests/test_y.py::test_wait"] == 2


@pytest.mark.parametrize(("victim", "harm"), [("x", "assert False"), ("y", "pytest.skip()")])
def test_what_a_patch_leaves_behind_shows_in_either_shard(sharded, model, victim, harm):
    leaks = f"    import os\n    os.environ['TERSE'] = 'yes'\n{RIGHT}"
    model.will_reply(edit("stats.py", BUG, leaks))

    record, said = sharded(victim, harm)

    assert record.rounds[0].verdict == "regressed"
    assert f"test_{victim}.py::test_quiet" in record.rounds[0].feedback
    assert said[-1] == "The shards show a difference, so the suite runs as one"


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
