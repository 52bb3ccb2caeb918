"""The model is asked before the whole suite has run, and the proof loses nothing by that."""

import threading

import pytest

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.logs.reader import read_log
from selfdebug.bot.ci.test_names import spellings
from selfdebug.bot.config import Config
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.repair import loop, projects
from selfdebug.bot.repair.tools import SandboxTools
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.runner.runner import TestRunner as Runner
from tests.support import jobs
from tests.support.languages import needs
from tests.support.model import call, edit
from tests.support.red_ci import ADD_TEST, failing, red_main
from tests.support.repos import make_repo
from tests.support.runs import BUG, FIX, RIGHT, STATS
from tests.support.sweeps import FIX_ADD, ONE_BUG

RED = "tests/test_stats.py::test_mean"
LOGGED = Task(reported=(Failure(test=RED, message="assert 20.25 == 27"),))
SIZES = {
    "sizes.py": "SIZES = range(3)\nHAS_ZLIB = True\n",
    "tests/test_sizes.py": """
        import pytest
        import sizes

        @pytest.mark.parametrize("n", sizes.SIZES)
        def test_square(n):
            assert n * n >= n

        @pytest.mark.skipif(not sizes.HAS_ZLIB, reason="no zlib")
        def test_packed():
            assert sizes.SIZES
        """,
}


@pytest.fixture
def held_baseline(monkeypatch):
    """The whole baseline waits for this event, as a slow suite would."""
    go, take = threading.Event(), projects.take_baseline

    def held(*arguments):
        assert go.wait(120)
        return take(*arguments)

    monkeypatch.setattr(projects, "take_baseline", held)
    yield go
    go.set()


@pytest.fixture
def ran_before(model, executions, held_baseline):
    """Scripts a reply, and gives the tests that will have run when the model is asked."""

    def will_reply(text):
        def reply(prompt):
            ran.update(executions)
            held_baseline.set()
            return text

        ran = {}
        model.will_reply(reply)
        return ran

    return will_reply


def after(event, text):
    return Observer(say=lambda line: event.set() if line.startswith(text) else None)


def test_given_a_log_only_its_tests_run_before_the_model_is_asked(
    repair, model, tmp_path, ran_before
):
    ran = ran_before(FIX)

    record = repair(make_repo(tmp_path, STATS | SIZES), LOGGED)

    assert ran == {RED: 2} and BUG in model.prompts[0]
    proof = record.proof
    assert (record.outcome, proof.suite_ran, proof.passed_before) == ("fixed", 6, 5)
    assert not proof.baseline_from_ci


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("SIZES = range(3)", "SIZES = range(2)", "test_square[2]"),
        ("HAS_ZLIB = True", "HAS_ZLIB = False", "test_packed"),
    ],
)
def test_a_suite_that_ran_ahead_of_the_baseline_hides_no_lost_test(
    repair, model, tmp_path, held_baseline, old, new, lost
):
    model.will_reply(FIX + edit("sizes.py", old, new, ""))
    repo = make_repo(tmp_path, STATS | SIZES)

    record = repair(repo, LOGGED, after(held_baseline, "Waiting for the rest"), rounds=1)

    assert record.outcome == "not_fixed" and lost in record.rounds[0].feedback


def test_a_patch_that_comes_early_runs_the_suite_once_beside_the_baseline(
    repair, model, tmp_path, held_baseline, monkeypatch
):
    whole_runs, run = [], Runner.run

    def noting(runner, changes, only=None, **options):
        found = run(runner, changes, only, **options)
        if only is None:
            whole_runs.append(bool(changes))
            held_baseline.set()
        return found

    monkeypatch.setattr(Runner, "run", noting)
    model.will_reply(FIX)

    record = repair(make_repo(tmp_path, STATS), LOGGED)

    assert (record.outcome, whole_runs) == ("fixed", [True, False])


@pytest.mark.slow
@pytest.mark.parametrize(("banned", "verdict"), [("import", "proven"), ("'n . 2'", "regressed")])
def test_other_jobs_take_an_early_patch_before_the_baseline_is_whole(
    settings, model, tmp_path, held_baseline, monkeypatch, banned, verdict
):
    patched_runs, run = [], Runner.run

    def noting(runner, changes, only=None, **options):
        found = run(runner, changes, only, **options)
        if changes and not runner.environment.processes:
            patched_runs.append(held_baseline.is_set())
            held_baseline.set()
        return found

    monkeypatch.setattr(Runner, "run", noting)
    model.will_reply(jobs.FIX)
    files = jobs.RED | jobs.workflow(test=[jobs.UNITTEST], style=[f"! grep {banned} calc.py"])
    job = CIJob(workflow=jobs.WORKFLOW, name="test")
    task = Task(reported=(Failure(test="test_calc.Double.test_it", message=""),))

    with Workspace(make_repo(tmp_path, files), Config(rounds=1), settings, job=job) as workspace:
        record = loop.repair(workspace, task)

    assert (record.rounds[0].verdict, patched_runs[0]) == (verdict, False)
    assert verdict == "regressed" or len(patched_runs) == 1


def test_a_failure_that_the_log_leaves_out_is_still_part_of_its_cause(repair, model, tmp_path):
    more = "from stats import mean\n\ndef test_pair():\n    assert mean([2, 4]) == 3\n"
    half = edit("stats.py", BUG, "    return sum(values) / max(len(values), len('abc'))")
    model.will_reply(half, FIX)

    record = repair(make_repo(tmp_path, STATS | {"tests/test_two.py": more}), LOGGED)

    assert "test_pair" not in model.prompts[0] and "test_pair" in record.rounds[0].feedback
    assert (record.outcome, len(record.proof.tests)) == ("fixed", 2)


def test_a_test_that_fails_only_alone_is_no_bug_to_repair(repair, model, tmp_path):
    heals = "import stats\n\ndef test_a():\n    stats.mean.__code__ = (lambda v: 27).__code__\n"
    model.will_reply(FIX)

    record = repair(make_repo(tmp_path, STATS | {"tests/test_a.py": heals}), LOGGED)

    assert (record.outcome, record.patch, record.proof) == ("flaky", "", None)


def test_the_models_own_check_waits_for_the_whole_baseline(
    repair, model, tmp_path, held_baseline, monkeypatch
):
    answers, check = [], SandboxTools.check
    monkeypatch.setattr(SandboxTools, "check", lambda *a: answers.append(check(*a)) or answers[-1])
    mend = f"sed -i 's|{BUG}|{RIGHT}|' stats.py"
    model.will_reply(call("shell", command=mend), call("test"), call("decline", reason="Enough."))

    repair(make_repo(tmp_path, STATS), LOGGED, after(held_baseline, "Waiting for the rest"))

    assert held_baseline.is_set() and [passes for passes, _ in answers] == [True]


@pytest.mark.slow
def test_with_no_log_a_slow_suite_is_left_once_its_first_failure_repeats(
    repair, tmp_path, ran_before
):
    # At the first one's pace, the others would take a minute.
    slow = """
        import time, pytest

        @pytest.mark.parametrize("n", range(100))
        def test_slow(n):
            time.sleep(0 if n else 2.1)
        """

    ran = ran_before(FIX)

    record = repair(make_repo(tmp_path, STATS | {"tests/test_wait.py": slow}))

    assert ran[RED] == 2 and "tests/test_wait.py::test_slow[1]" not in ran
    assert (record.outcome, record.proof.passed_before) == ("fixed", 101)


@pytest.mark.slow
@pytest.mark.parametrize(("harm", "outcome"), [("", "fixed"), ("SIZES = range(2)", "not_fixed")])
def test_given_a_log_a_patch_does_not_wait_for_a_slow_baseline(
    repair, model, tmp_path, harm, outcome
):
    # Only the unpatched suite is slow, and would take a minute.
    slow = """
        import inspect, time, pytest, stats

        @pytest.mark.parametrize("n", range(100))
        def test_slow(n):
            time.sleep(0.6 * ("+ 1" in inspect.getsource(stats)))
        """
    late = {"sizes.py": SIZES["sizes.py"], "tests/test_z.py": SIZES["tests/test_sizes.py"]}
    model.will_reply(FIX + (harm and edit("sizes.py", "SIZES = range(3)", harm, "")))
    repo = make_repo(tmp_path, STATS | late | {"tests/test_wait.py": slow})

    record = repair(repo, LOGGED, rounds=1)

    assert record.outcome == outcome, record.message
    if harm:
        assert "test_square[2]" in record.rounds[0].feedback
    else:
        assert record.proof.baseline_from_ci and record.proof.suite_ran == 106


ADDS = {
    "go": (
        {
            "go.mod": "module m\ngo 1.21\n",
            "a.go": "package m\n\nfunc Add(a, b int) int {\n\treturn a - b\n}\n",
            "a_test.go": 'package m\nimport "testing"\nfunc TestOther(t *testing.T) {}\n'
            "func TestAdd(t *testing.T) { if Add(1, 1) != 2 { t.Fail() } }\n",
        },
        "TestAdd",
        edit("a.go", "\treturn a - b", "\treturn a + b"),
    ),
    "cargo": (
        {
            "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n",
            "tests/it.rs": "#[test]\nfn other() {}\n#[test]\n"
            "fn adds() {\n    assert_eq!(m::add(1, 1), 2);\n}\n",
        },
        "adds",
        edit("src/lib.rs", "    a - b", "    a + b"),
    ),
    "node": (
        {
            "package.json": '{"scripts": {"test": "node --test"}}',
            "add.js": "exports.add = (a, b) => a - b;\n",
            "other.test.js": "require('node:test')('other', () => {});\n",
            "add.test.js": "require('node:test')('adds', () => "
            "require('assert').equal(require('./add').add(1, 1), 2));\n",
        },
        "add.test.js \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} adds",
        edit("add.js", "exports.add = (a, b) => a - b;", "exports.add = (a, b) => a + b;"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("program", [pytest.param(name, marks=needs(name)) for name in ADDS])
def test_other_languages_run_only_the_logs_tests_first(
    repair, tmp_path, ran_before, monkeypatch, program
):
    files, logged, fix = ADDS[program]
    looks, take = [], projects.take_first_look
    monkeypatch.setattr(projects, "take_first_look", lambda *a: looks.append(take(*a)) or looks[-1])
    ran_before(fix)
    task = Task(reported=(Failure(test=logged, message=""),))

    record = repair(make_repo(tmp_path, files), task, setup=None, test="")

    assert [(look.is_partial, len(look.suite.results)) for look in looks] == [(True, 1)]
    assert (record.outcome, record.proof.suite_ran) == ("fixed", 2), record.message


def slowly(log):
    return log.replace("in 0.02s", "in 61.20s (0:01:01)")


def test_a_slow_red_run_becomes_a_pull_request_after_a_first_look(bot, github, ran_before):
    ran, repo = ran_before(FIX_ADD), red_main(github, files=ONE_BUG | SIZES)

    handover = bot.run(repo, repo.fail_ci(slowly(failing(ADD_TEST))))

    assert (ran, handover.outcome, len(repo.pulls)) == ({ADD_TEST: 2}, "fixed", 1)


def test_a_red_run_that_the_whole_suite_shows_flaky_is_run_again(bot, github, model):
    heals = "import calc\n\ndef test_a():\n    calc.add.__code__ = (lambda a, b: a + b).__code__\n"
    repo = red_main(github, files=ONE_BUG | {"test_a.py": heals})
    model.will_reply(FIX_ADD)

    handover = bot.run(repo, repo.fail_ci(slowly(failing(ADD_TEST))))

    assert (handover.outcome, handover.steps[0].kind, repo.pulls) == ("flaky", "rerun", [])


@pytest.mark.parametrize(
    ("totals", "seconds"),
    [
        ("=== 1 failed, 9 passed in 61.20s (0:01:01) ===", 61.2),
        ("1 failed in 0.5 seconds\nRan 3 tests in 2.000s", 2.5),
        ("", None),
    ],
)
def test_a_log_says_how_long_its_tests_took(totals, seconds):
    log = f"=== short test summary info ===\nFAILED {RED} - boom\n{totals}"

    assert read_log(log.split("\n")).seconds == seconds


@pytest.mark.parametrize(
    ("logged", "local"),
    [
        ("tests.test_a.T.test_x[a.b]", "tests/test_a.py::T::test_x[a.b]"),
        ("tests.test_a.test_x", "tests/test_a.py::test_x"),
        ("tests\\test_a.py::test_x", "tests/test_a.py::test_x"),
        ("test_x (tests.test_a.T)", "tests.test_a.T.test_x"),
        ("tests/test_a.py", "tests/test_a.py"),
    ],
)
def test_a_logs_name_is_tried_as_each_runner_would_spell_it(logged, local):
    assert local in spellings(logged)
