"""Runs the guards on a patch, with no sandbox."""

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import find_test_files
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.guards.inspect import inspect_patch
from selfdebug.bot.proof.guards.signals import signals
from selfdebug.bot.records.task import Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from selfdebug.sandbox.results import Status, TestResult

CALC = '''def add(a, b):
    """
    >>> add(1, 2)
    3
    """
    total = a
    total -= b
    return total
'''
TEST = """import pytest
from calc import add


def test_it(numbers):
    assert abs(add(2, 3)) == 5


class TestMore:
    def test_zero(self):
        assert add(0, 0) == 0
"""
PYPROJECT = """[project]
name = "calc"
dependencies = ["PyYAML>=5"]

[tool.pytest.ini_options]
addopts = "-q"
"""
REPO = {
    "calc.py": CALC,
    "tests/test_calc.py": TEST,
    "pyproject.toml": PYPROJECT,
    "setup.cfg": "[metadata]\nname = calc\n\n[tool:pytest]\naddopts = -q\n",
    "setup.py": "setup(name='calc')\n",
    "README.md": "Adds.\n\n```\n>>> add(2, 2)\n4\n```\n",
    "pkg/__init__.py": "import requests\nfrom pkg import fixtures\n",
    "pkg/fixtures.py": "GAMES = 1\n",
    "pkg/testing.py": "X = 1\n",
    "helpers.py": "def check(a, b):\n    assert a == b\n",
    "scripts/ci.sh": "python -m pytest\n",
    "scripts/build.sh": "python -m build\n",
    "data.json": "{}\n",
    "chart.yaml": "a: {{ b }} c\n",
    "logo.png": b"\x89PNG\0",
}


def failure(**fields):
    usual = {"id": "tests/test_calc.py::test_it", "path": "tests/test_calc.py"}
    return TestResult(status=Status.FAILED, **usual | fields)


def case_of(files=REPO, result=None, **fields):
    results = (result or failure(),)
    return Bug(
        task=Task(),
        tree=SourceTree.of(files),
        test_files=find_test_files(SourceTree.of(files), results),
        failures=(results,),
        **{"test_command": "python -m pytest"} | fields,
    )


def changes_of(files):
    return {path: None if text is None else File(text.encode()) for path, text in files.items()}


def inspect(files, case=None, text="", **policy):
    return inspect_patch(changes_of(files), case or case_of(), Policy(**policy), text=text)


def rules(refusals):
    return {refusal.rule for refusal in refusals}


def verdict(files, case):
    if inspect(files, case):
        return "refused"
    return "doubted" if signals(changes_of(files), case) else "ready"
