"""Fixtures that run selfdebug on a repo, in this process or as the installed program."""

import json
import os
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair import loop
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import Isolation
from selfdebug.sandbox.languages.python import tests as suite
from tests.support.model import ScriptedModel, edit
from tests.support.repos import OWN_VENV, make_repo
from tests.support.venvs import lean_venv

PROGRAM = OWN_VENV / "bin" / "selfdebug"

STATS = {
    "stats.py": """
        def mean(values):
            return sum(values) / (len(values) + 1)


        def spread(values):
            return max(values) - min(values)
        """,
    "tests/test_stats.py": """
        from stats import mean, spread


        def test_mean():
            assert mean([12, 24, 45]) == 27


        def test_spread():
            assert spread([3, 9]) == 6
        """,
}
BUG = "    return sum(values) / (len(values) + 1)"
RIGHT = "    return sum(values) / len(values)"
FIX = edit("stats.py", BUG, RIGHT, "mean() divides by one more than the number of values.")
WRONG = edit("stats.py", BUG, "    return sum(values) / (len(values) + 2)", "The divisor is low.")


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def stats(tmp_path):
    """A repo with one failing test, which FIX repairs."""
    return make_repo(tmp_path / "stats", STATS)


def scripted_settings(model, isolation, environ):
    settings = Settings.from_environ({**environ, "VIRTUAL_ENV": str(lean_venv())})
    return replace(settings.with_model("scripted", model.url), isolation=Isolation(isolation))


@pytest.fixture
def settings(model, isolation):
    return scripted_settings(model, isolation, os.environ)


@pytest.fixture
def repair(settings):
    def run(repo, task=None, observer=None, **config):
        config = Config.model_validate({"setup": [], "test": "python -m pytest", **config})
        with Workspace(repo, config, settings, observer) as workspace:
            return loop.repair(workspace, task or Task())

    return run


@pytest.fixture
def executions(monkeypatch):
    """How often each test ran, by the reports that came out of the sandboxes."""
    counts, parse = Counter(), suite.parse_report

    def counting(data, key):
        report = parse(data, key)
        counts.update(report.results.keys())
        return report

    monkeypatch.setattr(suite, "parse_report", counting)
    return counts


class Program:
    def __init__(self, isolation, model):
        self.sandbox = ["--sandbox", isolation]
        self.scripted = ["--model", "scripted", "--base-url", model.url]

    def environ(self, **more):
        return os.environ | {"VIRTUAL_ENV": str(lean_venv()), **more}

    def __call__(self, *args, cwd=None, **env):
        command = [PROGRAM, *map(str, args)]
        return subprocess.run(
            command, cwd=cwd, env=self.environ(**env), capture_output=True, text=True, timeout=600
        )

    def fix(self, repo, *args, **env):
        return self("fix", repo, *self.sandbox, *self.scripted, *args, **env)

    def record(self, repo, *args, **env):
        done = self.fix(repo, "--json", *args, **env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def selfdebug(isolation, model):
    return Program(isolation, model)
