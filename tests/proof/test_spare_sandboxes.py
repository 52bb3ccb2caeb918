"""Spare sandboxes, which let the runs of a proof go side by side."""

import os
import time
from contextlib import contextmanager

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import File
from tests.support.repos import make_repo
from tests.support.venvs import lean_venv

FILES = {
    "calc.py": "ANSWER = 1\n",
    "test_calc.py": """
        import calc

        def test_answer():
            assert calc.ANSWER == 2
        """,
}
ANSWER = "test_calc.py::test_answer"


@contextmanager
def started(tmp_path, files):
    environ = os.environ | {"VIRTUAL_ENV": str(lean_venv()), "SELFDEBUG_HOME": str(tmp_path)}
    repo = make_repo(tmp_path / "repo", files)
    with Workspace(
        repo, Config(test="python -m pytest"), Settings.from_environ(environ)
    ) as workspace:
        runner = workspace._projects.project_for(Task()).runner
        if not runner.spares:
            pytest.skip("needs two cores")
        yield runner, workspace.baseline()
    assert list((tmp_path / "cache/work").iterdir()) == []


@pytest.mark.docker
def test_fresh_sandboxes_work_and_stop_together(tmp_path):
    patch = {"calc.py": File(b"ANSWER = 2\n")}

    def interrupted(runner):
        time.sleep(0.3)
        raise KeyboardInterrupt

    with started(tmp_path, FILES) as (runner, _):
        used = []
        runs = [
            lambda runner, c=c: used.append(runner.sandbox) or runner.run(c) for c in ({}, patch)
        ]
        red, green = runner.side_by_side(*runs)
        assert (red.failed, green.passed, len(set(used))) == ({ANSWER}, {ANSWER}, 2)

        with pytest.raises(KeyboardInterrupt):
            runner.side_by_side(interrupted, lambda runner: runner.sandbox.run(["sleep", "1000"]))


@pytest.mark.docker
def test_a_failure_that_shows_only_on_compiling_is_red(tmp_path):
    test = """
        def test_answer(recwarn):
            import calc
            assert not recwarn.list
        """
    files = {"calc.py": "A = 1\nB = A is 1\n", "test_calc.py": test}
    with started(tmp_path, files) as (_, baseline):
        assert ([red.id for red in baseline.red], baseline.flaky) == ([ANSWER], ())
        assert not baseline.order_dependent
