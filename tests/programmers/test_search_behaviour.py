"""An edit that passes the tests is still judged by what it does to other calls."""

import pytest

from selfdebug.bot.programmers.contract import Declined
from selfdebug.bot.programmers.search.candidates import Candidate
from selfdebug.bot.programmers.search.code import Code
from selfdebug.bot.programmers.search.differential import Behaviour, weigh
from selfdebug.bot.programmers.search.edits import Template, splice
from selfdebug.bot.records.run import Reason
from selfdebug.sandbox.contract import File
from tests.support.repos import make_repo
from tests.support.search import PATH, QuickBench, propose


def behaviour(source, old, new, *checks):
    """With every check taken as a passing test."""
    bench, start = QuickBench(source, *checks), source.index(old)
    edit = splice(Template.NAME, 1, (start, start + len(old)), new)
    candidate = Candidate(path=PATH, code=Code(source), edit=edit, suspicion=1, fit=1)
    changes = {PATH: File(candidate.text.encode())}
    return weigh(candidate, bench.compare(changes, list(bench.checks), []))


def test_an_edit_that_changes_nothing_for_the_passing_tests_is_trusted():
    seen = behaviour("def f(n):\n    return n > 18\n", ">", ">=", "f(3) == 0", "f(40) == 1")

    assert (seen.calls, seen.changed, seen.trust) == (2, 0, 1)
    assert seen.varied > 4


def test_an_edit_that_crashes_on_nearby_arguments_is_not():
    source = "def f(xs, n):\n    return xs[n] if 0 <= n < len(xs) else 0\n"

    seen = behaviour(source, "< len", "!= 9 + len", "f([5, 6], 1) == 6")

    assert (seen.changed, set(seen.new_errors), seen.trust) == (0, {"IndexError"}, 0)


def test_a_kind_of_error_that_the_old_code_had_too_does_not_count():
    seen = behaviour("def f(a, b):\n    return 6 / a\n", "/ a", "/ b", "f(1, 1) == 6")

    assert seen.new_errors == ()


def test_a_loop_that_no_longer_ends_is_seen():
    source = "def f(n):\n    while n > 0:\n        n -= 2\n    return n\n"

    assert "Endless" in behaviour(source, ">", "!=", "f(0) == 0").new_errors


def test_a_change_of_state_that_no_test_looks_at_is_seen_in_a_decorated_method():
    source = (
        "class Base:\n    def paid(self):\n        return 0\n\n\n"
        "class Till(Base):\n    __sum = 0\n\n    @property\n    def paid(self):\n"
        "        self.__sum += 1\n        return super().paid()\n"
    )

    seen = behaviour(source, "+= 1", "+= 2", "Till().paid == 0")

    assert (seen.calls, seen.changed) == (1, 1)
    assert 0 < seen.trust < 0.5


@pytest.mark.parametrize("given", ["(x for x in [1]), 0", "iter([1]), __import__('sys')"])
def test_arguments_that_cannot_be_copied_are_still_compared(given):
    seen = behaviour("def f(xs, _):\n    return next(xs) + 1\n", "+ 1", "+ 2", f"f({given}) == 3")

    assert (seen.calls, seen.changed) == (1, 1)


@pytest.mark.parametrize(
    ("source", "check"),
    [
        ("import random\n\n\ndef f():\n    return random.random() + 1\n", "f() > 0 == 0"),
        ("N = 1 + 1\n", "N == 3"),
    ],
    ids=["random", "no function"],
)
def test_what_cannot_be_compared_counts_for_nothing(source, check):
    assert behaviour(source, "+ 1", "+ 2", check) == Behaviour()


def test_it_declines_when_all_that_passes_is_a_check_made_dead():
    source = "def f(n):\n    if n > 100:\n        return 'many'\n    return n\n"
    bench = QuickBench(source, "f(400) == 400", "f(2) == 2")
    bench.refuses = lambda data: b"many" not in data

    declined = propose(bench, 2000)

    assert isinstance(declined, Declined)
    assert "seems only to fit them" in declined.explanation
    assert "no call reaches line 3 any more" in declined.explanation


@pytest.mark.slow
def test_in_a_real_sandbox_the_comparison_is_reported(repair, tmp_path):
    files = {
        "shop.py": "def adult(age):\n    return age > 18\n",
        "test_shop.py": "import unittest\n\nfrom shop import adult\n\n\n"
        "class T(unittest.TestCase):\n    def test_it(self):\n        assert adult(18)\n\n"
        "    def test_child(self):\n        assert not adult(17)\n",
    }

    record = repair(
        make_repo(tmp_path / "shop", files), programmer="search", budget={"search_seconds": 600}
    )

    assert record.reason is Reason.NEEDS_REVIEW
    assert "+    return age >= 18" in record.unreviewed_patch
    assert "of 1 call from passing tests, none came out differently" in record.explanation
