"""What is green or red on a runner, or at the user's, is the same in the sandbox."""

import os
from dataclasses import replace

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair import loop
from selfdebug.bot.repair.workspace import Workspace
from tests.support.jobs import FIX, RED, RIGHT, TEST, UNITTEST, WRONG, workflow
from tests.support.model import edit
from tests.support.repos import git, make_repo

pytestmark = pytest.mark.slow


def asserting(*claims):
    tests = (f"    def test_{n}(self):\n        assert {each}\n" for n, each in enumerate(claims))
    head = "import os, subprocess, time, unittest\n\n\nclass Case(unittest.TestCase):\n"
    return {"test_it.py": head + "\n".join(tests)}


@pytest.fixture
def fix(settings):
    def run(repo, **shell):
        own = replace(settings, environ={**os.environ, **shell})
        with Workspace(repo, Config(), own) as workspace:
            return loop.repair(workspace, Task())

    return run


def test_a_repo_that_needs_a_runner_around_it_is_green(fix, model, tmp_path):
    tests = asserting(
        "subprocess.check_output(['git', 'describe', '--tags']) == b'v1\\n'",
        "os.environ['GITHUB_ACTIONS'] == 'true'",
        "os.path.isdir('data')",
        "time.timezone == -9 * 3600",
    )
    steps = ["mkdir data", "python -Im unittest discover"]
    repo = make_repo(tmp_path / "app", tests | workflow(test=steps))
    git(repo, "tag", "v1")

    record = fix(repo, TZ="JST-9")

    assert (record.outcome, model.requests) == (Outcome.ALREADY_GREEN, []), record.message
    assert "4 tests" in record.message


def test_what_only_the_users_checkout_has_is_named_and_costs_nothing(fix, model, tmp_path):
    repo = make_repo(
        tmp_path / "app", asserting("os.environ['SHOP_ZONE']") | workflow(t=[UNITTEST])
    )

    record = fix(repo, SHOP_ZONE="west")

    assert (record.outcome, model.requests) == (Outcome.NOT_REPRODUCED, []), record.message
    assert "SHOP_ZONE" in record.message and "`env`" in record.message


def test_a_test_that_is_skipped_for_want_of_a_variable_says_how_to_pass_it(fix, tmp_path):
    tests = asserting("True", "os.getenv('SHOP_ZONE') or self.skipTest('no zone')")

    record = fix(make_repo(tmp_path / "app", tests | workflow(t=[UNITTEST])), SHOP_ZONE="west")

    assert all(part in record.message for part in ("no zone", "SHOP_ZONE", "`env`"))


def test_a_patch_needs_review_if_the_users_variable_may_be_all_that_is_missing(
    fix, model, tmp_path
):
    files = asserting("__import__('shop').limit() == 9")
    files["shop.py"] = (
        "import os\n\nBIG = os.getenv('SHOP_BIG')\n\n\ndef limit():\n    return 9 if BIG else 3\n"
    )
    model.will_reply(
        edit("shop.py", "    return 9 if BIG else 3", "    return 3 if BIG else 9", "Swapped.")
    )

    record = fix(make_repo(tmp_path / "app", files), SHOP_BIG="1")

    assert record.outcome is Outcome.NOT_FIXED, record.message
    assert any("SHOP_BIG" in doubt for doubt in record.doubts)


def test_djangos_parallel_runner_is_watched(fix, tmp_path):
    test = asserting("True")["test_it.py"]
    files = {"test_one.py": test, "test_two.py": test, "shop.py": "SECRET_KEY = 'x'\n"}
    run = "timeout 20 python -m django test --settings shop --parallel 2"

    record = fix(
        make_repo(tmp_path / "app", files | workflow(t=["uv pip install --system django", run]))
    )

    assert record.outcome is Outcome.ALREADY_GREEN and "2 tests" in record.message, record.message


@pytest.mark.parametrize(
    ("package", "command"),
    [("unittest-parallel", "unittest-parallel -j 2"), ("green", "green -s 2")],
)
def test_a_runner_with_a_pool_of_processes_is_watched(fix, model, tmp_path, package, command):
    files = RED | {"test_other.py": asserting("True")["test_it.py"]}
    steps = [f"uv pip install --system {package}", f"timeout 60 {command}"]
    model.will_reply(FIX)

    record = fix(make_repo(tmp_path / "app", files | workflow(test=steps)))

    assert record.outcome is Outcome.FIXED, record.message
    assert (record.proof.tests, record.proof.suite_ran) == (("test_calc.Double.test_it",), 2)


def test_a_file_that_the_wheel_lacks_is_missed_behind_tox(fix, model, tmp_path):
    packaging = '[tool.setuptools]\npackages = ["words"]\n'
    files = {
        "pyproject.toml": f'[project]\nname = "words"\nversion = "1"\n{packaging}',
        "tox.ini": "[testenv]\nsetenv = LIST = all.txt\nchangedir = tests\n"
        "commands = python -m unittest\n",
        "words/__init__.py": "",
        "words/all.txt": "a\n",
        "tests/test_it.py": asserting(
            "os.environ['LIST'] in os.listdir(__import__('words').__path__[0])"
        )["test_it.py"],
    }
    repo = make_repo(tmp_path / "app", files | workflow(test=["uvx tox -e py"]))
    with_data = packaging + 'package-data = { words = ["*.txt"] }\n'
    model.will_reply(edit("pyproject.toml", packaging, with_data, "The wheel lacked the list."))

    record = fix(repo)

    assert record.outcome is Outcome.FIXED, record.message


def test_a_test_that_finds_its_package_only_after_other_files_is_not_flaky(fix, model, tmp_path):
    files = {"calc/__init__.py": RED["calc.py"], "test/test_calc.py": TEST}
    files["test/test_more.py"] = "import calc\n\n\ndef test_it():\n    assert calc.double(0) == 0\n"
    steps = ["uv pip install --system pytest", "pytest --doctest-modules"]
    wrong = edit("calc/__init__.py", WRONG, "    return n * 5", "It tripled.")
    model.will_reply(wrong, edit("calc/__init__.py", WRONG, RIGHT, "It tripled."))

    record = fix(make_repo(tmp_path / "app", files | workflow(test=steps)))

    assert (record.outcome, len(record.rounds)) == (Outcome.FIXED, 2), record.message
