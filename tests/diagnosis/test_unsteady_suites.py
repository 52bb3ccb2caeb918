"""Failures that hang on a seed or an order, and suites whose results vary."""

import os
import subprocess
import sys
from importlib.metadata import version
from itertools import cycle
from random import Random

import pytest

from selfdebug.bot.diagnosis.reruns import narrow
from selfdebug.bot.records.task import Failure, Task
from selfdebug.sandbox.contract import File
from selfdebug.sandbox.runner.runner import TestRunner
from selfdebug.sandbox.seeds import seeded
from tests.support.model import edit
from tests.support.repos import OWN_VENV, commit, git, make_repo
from tests.support.runs import FIX

VICTIM, POLLUTER = "test_a.py::test_empty", "test_z.py::test_apple"
FILLERS = "".join(f"def test_{n}():\n    pass\n" for n in range(8))
CART = {
    "cart.py": """
        def basket(items=[]):
            return items


        def add(item):
            items = basket()
            items.append(item)
            return items
        """,
    "test_a.py": "from cart import basket\n\ndef test_empty():\n    assert not basket()\n",
    "test_m.py": FILLERS,
    "test_z.py": "from cart import add\n\ndef test_apple():\n    assert 'apple' in add('apple')\n",
}
UNSHARE = edit("cart.py", "def basket(items=[]):\n    return items", "def basket():\n    return []")


def reported(test, **more):
    return Task(reported=(Failure(test=test, message="failed"),), **more)


def fails_by_hand(repo, record):
    """Whether the recorded command fails in a plain shell."""
    env = os.environ | {"PATH": f"{OWN_VENV / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-c", record.setting.test_command]
    return subprocess.run(command, cwd=repo, env=env, capture_output=True).returncode == 1


def test_a_failure_by_hash_seed_is_held_and_a_fix_for_that_seed_alone_refused(
    repair, model, tmp_path
):
    def order(words, seed):
        code = f"print(list(set({words})))"
        env = {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-S", "-c", code], env=env, text=True)

    pairs = (["a", letter] for letter in "bcdefghijklmnopqrstuvwxyz")
    words = next(w for w in pairs if order(w, 1) == f"{w}\n" != order(w, 2))
    files = {
        "tags.py": "def unique(tags):\n    return list(set(tags))\n",
        "test_tags.py": f"from tags import *\ndef test_it(): assert unique({words}) == {words}",
    }
    repo = make_repo(tmp_path, files)
    model.will_reply(
        edit("tags.py", "list(set(tags))", "list(set(tags))[::-1]"),
        edit("tags.py", "list(set(tags))", "list(dict.fromkeys(tags))"),
    )

    # In a longer suite the model may be asked before the seed is found.
    record = repair(repo, reported("test_tags.py::test_it", seconds=0.1))

    assert [past.verdict for past in record.rounds] == ["still_failing", "proven"], record.message
    assert record.setting.test_command == "PYTHONHASHSEED=2 python -m pytest"
    assert "passes with PYTHONHASHSEED=1" in model.prompts[0]
    assert fails_by_hand(repo, record)


@pytest.mark.extended
def test_cis_order_is_narrowed_to_the_polluter_and_replayed(repair, model, selfdebug, tmp_path):
    repo = make_repo(tmp_path, CART)
    fillers = [f"test_m.py::test_{n}" for n in range(8)]
    task = reported(VICTIM, passed=(*fillers[:3], POLLUTER, *fillers[3:]), passed_first=6)
    model.will_reply(UNSHARE)

    record = repair(repo, task)

    assert record.outcome == "fixed", record.message
    command = record.setting.test_command
    assert command == f"python -m pytest {POLLUTER} {VICTIM} && python -m pytest"
    assert "def test_apple" in model.prompts[0] and "test_m.py::" not in model.prompts[0]
    git(repo, "apply", stdin=record.patch.encode())
    commit(repo, {})
    replay = selfdebug("verify", "HEAD", "--test", command, *selfdebug.sandbox, cwd=repo)
    assert replay.returncode == 0, replay.stdout + replay.stderr
    git(repo, "checkout", "HEAD^")
    assert fails_by_hand(repo, record)


def test_a_flaky_test_and_one_that_dislikes_tracing_mislead_nothing(
    repair, model, stats, monkeypatch
):
    others = """
        import sys
        from pathlib import Path

        def test_untraced():
            assert not sys.gettrace()

        def test_flaky(request):
            assert not Path("unlucky").exists()
            assert "+ 1" in Path("stats.py").read_text() or len(request.session.items) < 4
        """
    # Bad luck comes in every other run, and in the proof's run of the whole suite.
    luck, holding = cycle([{}, {"unlucky": File(b"")}]), TestRunner.holding
    monkeypatch.setattr(
        TestRunner, "holding", lambda runner, changes: holding(runner, changes | next(luck))
    )
    monkeypatch.setattr("selfdebug.bot.repair.workspace.installed_versions", lambda runner: ())
    commit(stats, {"tests/test_others.py": others})
    model.will_reply(FIX)

    record = repair(stats)

    assert (record.outcome, record.flaky) == ("fixed", ("tests/test_others.py::test_flaky",))
    assert (record.proof.already_failing, len(record.rounds)) == ((), 1)


@pytest.mark.extended
def test_plugins_that_shuffle_spread_or_generate_tests(repair, model, tmp_path):
    files = CART | {
        "pytest.ini": "[pytest]\nasyncio_mode = auto\n",
        "digits.py": "async def last(n):\n    return n % 10 if n % 97 != 96 else -1\n",
        "test_digits.py": """
            import asyncio
            from hypothesis import Phase, given, settings, strategies as st
            from digits import last

            async def test_awaited():
                assert await last(12) == 2

            @settings(max_examples=30, deadline=None, phases=[Phase.generate, Phase.target])
            @given(st.integers(0, 10**6))
            def test_any(n):
                assert asyncio.run(last(n)) == n % 10
            """,
    }
    repo = make_repo(tmp_path, files)
    plugins = "pytest-randomly==5.1.0 pytest-random-order==1.2.0 pytest-asyncio pytest-xdist"
    setup = [f"uv pip install {plugins} hypothesis=={version('hypothesis')}"]
    two = "python -m pytest -p no:hypothesispytest -p no:xdist test_a.py test_m.py test_z.py"
    mend = edit("digits.py", " if n % 97 != 96 else -1", "")
    model.will_reply(UNSHARE, UNSHARE, mend)

    seeds = (("pytest-randomly", "108"),)
    randomly = repair(repo, reported(VICTIM, seeds=seeds), setup=setup, test=two)
    seeds = (("random-order", "101"),)
    shuffled = f"{two} -p no:randomly --random-order"
    random_order = repair(repo, reported(VICTIM, seeds=seeds), setup=setup, test=shuffled)
    commit(repo, {"pytest.ini": files["pytest.ini"] + "addopts = -n auto -p no:randomly\n"})
    task = reported("test_digits.py::test_any")
    spread = repair(repo, task, setup=setup, test="python -m pytest test_digits.py test_m.py")

    for record in (randomly, random_order, spread):
        assert record.outcome == "fixed", record.message
    assert "--randomly-seed=" in randomly.setting.test_command
    assert "--random-order-seed=" in random_order.setting.test_command
    assert "--hypothesis-seed=" in spread.setting.test_command
    assert spread.proof.suite_ran == 10


@pytest.mark.parametrize("needed", [0, 1, 2, 3])
def test_narrowing_finds_just_the_tests_that_are_needed(needed):
    tests = [f"t{number}" for number in range(1000 if needed < 2 else 60)]
    polluters = sorted(Random(needed).sample(tests, needed), key=tests.index)

    found = narrow(tests, lambda some: bool(polluters) and set(polluters) <= set(some))

    assert found == (polluters or None)


@pytest.mark.parametrize(
    ("command", "seeds", "expected"),
    [
        ("pytest -q", {"pytest-randomly": "7"}, "pytest -q --randomly-seed=7"),
        ("python -m unittest", {"PYTHONHASHSEED": "7"}, "PYTHONHASHSEED=7 python -m unittest"),
        (
            "cd a && make",
            {"hypothesis": "7"},
            'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --hypothesis-seed=7"; cd a && make',
        ),
        ("pytest", {"random-order": "$(id)", "PYTHONHASHSEED": "9" * 10, "PATH": "1"}, "pytest"),
    ],
)
def test_seeds_are_spelt_into_the_command_if_they_are_numbers(command, seeds, expected):
    assert seeded(command, seeds) == expected
