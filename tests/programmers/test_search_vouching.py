"""A patch from the search is in doubt unless more than the tests vouches for it."""

import re
from dataclasses import replace

import pytest

from selfdebug.bot.diagnosis.bug import GreenCode
from selfdebug.bot.programmers.contract import Declined
from selfdebug.bot.programmers.search.vouching import GUESS
from selfdebug.bot.records.run import Outcome, Reason
from selfdebug.bot.records.task import Green, Task
from selfdebug.sandbox.contract import File
from tests.support.history import BUG, CODE, RECIPE, RIGHT, TEST, History
from tests.support.search import PATH, QuickBench, propose, text_of


def sides(marked):
    """«red|green» marks what changed."""
    return [re.sub(r"«([^|]*)\|([^»]*)»", side, marked) + "\n" for side in (r"\1", r"\2")]


def after_green(marked, *checks):
    red, green = sides(marked)
    bench = QuickBench(red, *checks)
    code = GreenCode(
        commit="abc1234", files={PATH: File(green.encode())}, passed=frozenset(bench.checks)
    )
    return propose(bench, case=replace(bench.case(), green=code))


@pytest.mark.parametrize(
    ("marked", "check"),
    [
        ("def f(total):\n    return «totl|total» * 2", "f(3) == 6"),
        ("def f(s):\n    return s.«swapcsae|swapcase»()", "f('a') == 'A'"),
        ("«|import math\n\n\n»def f(n):\n    return math.sqrt(n)", "f(9) == 3"),
        ("def f(n)«|:»\n    return n", "f(9) == 9"),
        ("def f(size):\n    assert «szie|size» > 0\n    return size", "f(9) == 9"),
    ],
)
def test_an_edit_that_the_error_dictates_is_not_in_doubt(marked, check):
    red, right = sides(marked)

    patch = propose(QuickBench(red, check))

    assert (text_of(patch), patch.doubts, patch.caveats) == (right, (), ())
    assert "The error dictates this edit" in patch.explanation


@pytest.mark.parametrize(
    ("source", "check"),
    [
        ("def f(cost, costs):\n    return cosst", "f(3, 3) == 3"),
        ("def f(min_size):\n    return max_size", "f(3) == 3"),
        ("def f(rate1):\n    return rate2", "f(3) == 3"),
        ("def f(s):\n    return quote(s)", "f('a') == 'a'"),
        ("def f(d):\n    return d['colour'] + d['color']", "f({'color': 1}) == 2"),
        ("class A:\n    def color(self):\n        return 1", "A().colour() == 1"),
        ("def f(a, b):\n    return abs(a - b", "f(1, 3) == 2"),
    ],
)
def test_an_error_that_leaves_a_choice_dictates_nothing(source, check):
    assert propose(QuickBench(source + "\n", check)).doubts == (GUESS,)


@pytest.mark.parametrize(
    ("marked", "check"),
    [
        ("def f(n):\n    if n «>|>=» 50:\n        return 0\n    return 5", "f(50) == 0"),
        ("def f(n):\n    return «n // 7|(n + 6) // 7»", "f(8) == 2"),
        ("def f(s):\n«|    s = s.replace('-', ' ')\n»    return s", "f('a-b') == 'a b'"),
        ("RATE = «12|21»\ndef f(n):\n    return n * RATE", "f(2) == 42"),
        ("def f(n):\n    return n «-|+» 2\ndef g():\n    return «'new'|'old'»", "f(2) == 4"),
    ],
)
def test_a_statement_is_restored_as_the_green_commit_had_it(marked, check):
    patch = after_green(marked, check)

    assert text_of(patch).split("def g")[0] == sides(marked)[1].split("def g")[0]
    assert (patch.doubts, patch.caveats) == ((), ())
    assert "as it was in commit abc1234" in patch.explanation


@pytest.mark.parametrize(
    "marked",
    [
        "def f(n«, k=1|»):\n    m = n\n    return «m * k|m + 2»",
        "def f(n):\n    '''«Less|Plus» two.'''\n    m = n\n    return m «-|+» 2",
        "def f(n):\n«    n -= 1\n    n *= 3\n    return n|    return n + 2»",
        "def f(n):\n    return n + len(«'key'|'id'»)\ndef g(d):\n    return d[«'key'|'id'»]",
    ],
)
def test_to_restore_part_of_a_larger_change_is_a_guess(marked):
    assert GUESS in after_green(marked, "f(2) == 4").doubts


def test_a_permission_check_is_not_loosened_even_to_what_it_was():
    marked = "def f(user, doc):\n    return user['active'] «and|or» user['id'] == doc['owner']"
    checks = (
        "f({'active': True, 'id': 2, 'admin': True}, {'owner': 1}) == True",
        "f({'active': True, 'id': 1}, {'owner': 1}) == True",
    )

    for proposal in (propose(QuickBench(sides(marked)[0], *checks)), after_green(marked, *checks)):
        assert isinstance(proposal, Declined), text_of(proposal)
        assert "makes a check let more through" in proposal.explanation


def test_a_limit_is_not_raised_even_to_what_it_was():
    marked = "MOST = «3|9»\ndef f(n):\n    if n > MOST:\n        raise ValueError\n    return n"

    assert isinstance(after_green(marked, "f(8) == 8"), Declined)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["committed", "uncommitted", "red CI"])
def test_the_green_commit_is_found_in_a_real_history(repair, tmp_path, how):
    history = History(tmp_path / "stats")
    history.edit((RIGHT, BUG))
    if how != "uncommitted":
        history.change()
        history.harmless(2)
    task = Task(green=Green(commit=history.green)) if how == "red CI" else None

    record = repair(history.repo, task, programmer="search", **RECIPE)

    assert (record.outcome, record.caveats) == (Outcome.FIXED, ()), record.message
    assert f"+{RIGHT}" in record.patch
    assert f"as it was in commit {history.green[:7]}" in record.explanation


@pytest.mark.slow
def test_a_commit_that_is_only_said_to_be_green_vouches_for_nothing(repair, tmp_path):
    broken = CODE + "\n\nmean = None\n"
    history = History(tmp_path / "stats", {"stats.py": broken, "test_stats.py": TEST})
    history.change((RIGHT, BUG), ("mean = None\n", ""))
    task = Task(green=Green(commit=history.green))

    record = repair(history.repo, task, programmer="search", **RECIPE)

    assert (record.reason, record.patch, record.doubts) == (Reason.NEEDS_REVIEW, "", (GUESS,))
    assert f"+{RIGHT}" in record.unreviewed_patch


@pytest.mark.slow
def test_a_revert_that_loosens_a_check_needs_review(repair, tmp_path):
    history = History(tmp_path / "stats")
    history.change((RIGHT, f"    if len(values) < 3:\n        raise ValueError\n{RIGHT}"))
    task = Task(green=Green(commit=history.green))

    record = repair(history.repo, task, programmer="search", budget={"search_seconds": 1}, **RECIPE)

    assert (record.programmer, record.reason) == ("history", Reason.NEEDS_REVIEW)
    assert "let more through" in record.doubts[0]
