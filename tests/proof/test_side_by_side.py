"""Old and new code on the calls that tests make: what is a doubt, and what must not be one."""

import subprocess
import sys
from textwrap import dedent

import pytest

from selfdebug.bot.proof.second_look import differences_in, doubts_from
from selfdebug.sandbox.contract import File
from tests.support.search import PATH, QuickBench


def look(old, new, *passing, failing=()):
    """Each call is one test. Returns the doubts, and the differences that are shown."""
    bench = QuickBench(old, *(f"{call} == 0" for call in (*passing, *failing)))
    tests, changes = list(bench.checks), {PATH: File(dedent(new).encode())}
    seen = bench.compare(changes, tests[: len(passing)], tests[len(passing) :])
    return [doubt.text for doubt in doubts_from(seen)], differences_in(seen)


def returning(value, head=""):
    return f"{head}\ndef f(x):\n    return {value}\n"


def test_another_result_for_a_passing_test_is_a_doubt():
    [doubt], _ = look(returning("x * 2"), returning("x * 3"), "f(5)")

    assert doubt.endswith("`f(5)` gave `10`, and now gives `15`.")


def test_so_is_one_that_comes_from_a_constant_or_an_awaited_call():
    constant = [returning("x * RATE", f"RATE = {n}") for n in (2, 3)]
    waited = [f"import asyncio\nasync def f(x):\n    return x * {n}\n" for n in (2, 3)]

    assert look(*constant, "f(5)")[0] == look(*waited, "asyncio.run(f(5))")[0] != []


def test_so_is_a_list_that_is_now_changed_in_place():
    [doubt], _ = look(returning("sorted(x)"), returning("x.sort() or x"), "f([2, 1])")

    assert "`f([2, 1])` leaves its result or its arguments in another state" in doubt


def test_a_variation_that_newly_crashes_is_a_doubt():
    [doubt], _ = look(returning("x[:1]"), returning("x[0]"), "f('ab')")

    assert "now crashes: `f('')` gave `''`, and now raises `IndexError`" in doubt


def test_so_is_one_that_no_longer_ends():
    counting = "def f(x):\n    while x:\n        x -= 1\n    return x\n"

    [doubt], _ = look(returning("0"), counting, "f(5)")

    assert "gave `0`, and now is stopped as too slow" in doubt


def test_a_new_error_that_is_raised_on_purpose_is_only_shown():
    strict = "def f(x):\n    if x < 0:\n        raise TypeError(x)\n    return x\n"

    doubts, shown = look(returning("x"), strict, "f(5)")

    assert (doubts, shown) == ([], ("`f(-5)` gave `-5`, and now raises `TypeError`.",))


def test_a_call_that_the_failing_test_makes_too_is_meant_to_change():
    doubts, shown = look(returning("x * 2"), returning("x * 3"), "f(5)", failing=["f(5)"])

    assert (doubts, shown[0]) == ([], "`f(5)` gave `10`, and now gives `15`.")


@pytest.mark.parametrize(
    "value",
    ["time.time_ns()", "random.random() < 0.5", "repr(object())", "object()", "os.urandom(8)"],
)
def test_what_differs_by_itself_is_no_difference(value):
    old, new = (returning(f"{value}{rest}", "import os, random, time") for rest in ("", " or 0"))

    assert look(old, new, *(f"f({n})" for n in range(12))) == ([], ())


def test_a_new_attribute_and_a_helper_that_answers_differently_are_none_either():
    old = """
        class Box:
            def __init__(self, size):
                self.size = size
        def _half(x):
            return x // 2
        def f(x):
            return Box(_half(x))
        """
    new = old.replace("= size", "= size; self.rest = 0").replace("x // 2", "divmod(x, 2)")

    assert look(old, new.replace("_half(x))", "_half(x)[0])"), "f(6)", "Box(1)") == ([], ())


def test_a_long_value_is_never_cut_inside_a_word_which_might_be_a_secret():
    [doubt], _ = look(returning("1"), returning("2"), "f('word ' * 17 + 'hunter2' * 9)")

    assert "word ...)`" in doubt and "hunter" not in doubt


def test_a_trial_call_that_would_write_a_file_is_stopped(tmp_path):
    script = (
        "from selfdebug.bot.proof.watcher import Watcher\n"
        "def save(name):\n    open(name, 'w').close()\n"
        "Watcher('log', [], True).watch('save', 0)(save)('kept')"
    )

    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "log"]
