"""A job's linters stay out of the model's way, run beside the suite, and still have their say."""

import threading

import pytest

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.proof import suite, whole_ci
from selfdebug.bot.records.task import Failure, RedStep, Task
from selfdebug.bot.repair import loop, projects
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.checks import offline_linters, only_lints
from selfdebug.sandbox.contract import Step, check_id
from selfdebug.sandbox.job.first_run import FirstRun
from selfdebug.sandbox.runner import runner
from tests.support.jobs import FIX, GREEN, RED, RIGHT, TEST, UNITTEST, WORKFLOW, WRONG, workflow
from tests.support.model import edit
from tests.support.repos import make_repo

LINT = "python -m flake8"
# Stands in for the real one, which would have to be installed.
FLAKE8 = """
    import pathlib, sys, time
    if "--help" not in sys.argv:
        pathlib.Path("linted").touch()
        time.sleep(0.3)
        if "+" in pathlib.Path("calc.py").read_text():
            sys.exit("calc.py:2:1: X1 no sums here")
    """
FILES = {"flake8.py": FLAKE8, "test_calc.py": TEST + "\n    import time; time.sleep(0.3)\n"}
SUMS = "    return n + n"
LOGGED = Task(reported=(Failure(test="test_calc.Double.test_it", message="12 != 8"),))


@pytest.fixture
def open_job(settings, tmp_path):
    def open_it(files, red_step=""):
        job = CIJob(workflow=WORKFLOW, name="test", script=red_step)
        return Workspace(make_repo(tmp_path / "calc", files), Config(), settings, job=job)

    return open_it


@pytest.mark.parametrize(
    ("script", "is_offline", "reads"),
    [
        ("mypy src\nblack --check .", True, True),
        ("black .", True, False),
        ("ruff check", True, False),
        ("uv run mypy", False, False),
        ("pip install flake8 && flake8", False, False),
        ("mypy --install-types src", False, False),
        ("flake8 > report.txt", False, False),
        ("scripts/mypy", False, False),
        ("pyright", False, False),
        ("cargo clippy", False, False),
    ],
)
def test_only_a_linter_that_downloads_and_writes_nothing_may_move(
    tmp_path, script, is_offline, reads
):
    step = Step(name="", script=script)

    assert bool(offline_linters(step, tmp_path)) == is_offline
    assert only_lints(step, tmp_path) == reads


def test_settings_that_make_mypy_download_keep_it_in_the_first_run(tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\ninstall_types = true\n")

    assert not offline_linters(Step(name="", script="mypy ."), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "red"), [([UNITTEST, LINT], ""), ([LINT, UNITTEST], UNITTEST)])
def test_a_linter_waits_until_the_model_is_asked_and_then_rejects_a_patch(
    open_job, model, steps, red
):
    model.will_reply(edit("calc.py", WRONG, SUMS), FIX)

    with open_job(RED | FILES | workflow(test=steps), red) as workspace:
        record = loop.repair(workspace, LOGGED)
        machine = workspace.project_for(LOGGED).runner.environment.machine

        assert not (machine / "repo/linted").exists()
    assert [each.verdict for each in record.rounds] == ["regressed", "proven"]
    assert "no sums here" in record.rounds[0].feedback and check_id(LINT, "") in record.proof.checks


@pytest.mark.slow
def test_a_linter_that_is_missing_here_is_skipped_and_named(open_job, model):
    model.will_reply(FIX)

    with open_job(RED | workflow(test=[UNITTEST, "pydocstyle calc.py"])) as workspace:
        record = loop.repair(workspace, LOGGED)

    assert record.outcome == "fixed" and "a program is missing" in record.proof.jobs[0].note


@pytest.mark.slow
def test_a_red_linter_goes_to_the_model_before_the_tests_run(
    open_job, model, executions, monkeypatch
):
    asked, take, ran = threading.Event(), projects.take_baseline, []
    monkeypatch.setattr(projects, "take_baseline", lambda *a: asked.wait(120) and take(*a))

    def reply(prompt):
        ran.extend(executions)
        asked.set()
        return edit("calc.py", SUMS, RIGHT)

    model.will_reply(reply)
    files = GREEN | FILES | {"calc.py": f"def double(n):\n{SUMS}\n"}

    with open_job(files | workflow(test=[LINT, UNITTEST]), LINT) as workspace:
        record = loop.repair(workspace, Task(step=RedStep(script=LINT, kind="lint")))

    assert (record.outcome, record.proof.suite_ran, ran) == ("fixed", 1, []), record.message


@pytest.mark.slow
def test_a_slow_linter_runs_in_a_sandbox_of_its_own(open_job, model, monkeypatch):
    monkeypatch.setattr(suite, "WORTH_A_SHARD", 0.2)
    monkeypatch.setattr(whole_ci, "usable_cores", lambda: 2)
    linted, replay = [], runner.run_job

    def noting(sandbox, changes, *more, **options):
        run = replay(sandbox, changes, *more, **options)
        if changes and check_id(LINT, "") in run.results:
            linted.append(any(not result.check for result in run.results.values()))
        return run

    monkeypatch.setattr(runner, "run_job", noting)
    model.will_reply(edit("calc.py", WRONG, SUMS), FIX)

    with open_job(RED | FILES | workflow(test=[UNITTEST, LINT])) as workspace:
        workspace.baseline(LOGGED)
        record = loop.repair(workspace, LOGGED)

    assert [each.verdict for each in record.rounds] == ["regressed", "proven"]
    assert linted and not any(linted) and check_id(LINT, "") in record.proof.checks


@pytest.mark.slow
def test_a_linter_stays_behind_a_test_step_that_may_write_what_it_reads(
    open_job, model, monkeypatch
):
    monkeypatch.setattr(suite, "WORTH_A_SHARD", 0.2)
    monkeypatch.setattr(whole_ci, "usable_cores", lambda: 2)
    files = FILES | {"flake8.py": FLAKE8.replace('Path("calc.py")', 'Path("made.py")')}
    jobs = workflow(test=[f"cp calc.py made.py && {UNITTEST}", LINT])
    model.will_reply(edit("calc.py", WRONG, SUMS), FIX)

    with open_job(RED | files | jobs) as workspace:
        workspace.baseline(LOGGED)
        record = loop.repair(workspace, LOGGED)

    assert [each.verdict for each in record.rounds] == ["regressed", "proven"]


@pytest.mark.slow
def test_jobs_share_packages_only_if_they_install_the_same(open_job, model, monkeypatch):
    shelves, build = {}, FirstRun.build

    def noting(first, target):
        shelves[tuple(step.script.strip() for step in first.steps)] = first.shelf.folder
        return build(first, target)

    monkeypatch.setattr(FirstRun, "build", noting)
    model.will_reply(FIX)
    install = "pip --version"
    jobs = {"test": (install, UNITTEST), "lint": (install, LINT), "docs": (install, "pip list")}

    with open_job(RED | FILES | workflow(**jobs)) as workspace:
        loop.repair(workspace, LOGGED)

    assert shelves[jobs["test"]] == shelves[jobs["lint"]] != shelves[jobs["docs"]]
