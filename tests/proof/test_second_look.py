"""What becomes of a patch that passes: doubts, the reviewer's cases, and the way back."""

import io

import pytest
from rich.console import Console

from selfdebug.bot.cli.display import show_record
from selfdebug.bot.github.views import pull_request_body
from selfdebug.bot.records.run import CaseResult
from selfdebug.bot.records.task import Failure, Task
from tests.support.model import call, edit, new_file
from tests.support.repos import make_repo

SOURCE = """\
def parse(text):
    return int(text)


def parse_all(texts):
    return [int(text) for text in texts]
"""
TESTS = """\
from sizes import parse


def test_commas():
    assert parse("1,024") == 1024
"""
ONE, ALL = "    return int(text)", "    return [int(text) for text in texts]"
NARROW = edit("sizes.py", ONE, '    return int(text.replace(",", ""))', "Commas were not dropped.")
WHOLE = NARROW + edit("sizes.py", ALL, "    return [parse(text) for text in texts]", "")
UNSIGNED = edit("sizes.py", ONE, '    return int("".join(filter(str.isdigit, text)))', "Digits.")
BROKEN = edit("sizes.py", ONE, "    return len(text)")
FINISH = call("finish")


def case(name, check):
    return call("case", name=name, command=f"python - <<'EOF'\nfrom sizes import *\n{check}\nEOF")


SIBLING = case("parse_all takes commas", "assert parse_all(['1,000']) == [1000]")
NEGATIVE = case("A sign is kept", "assert parse('-5') == -5, parse('-5')")


@pytest.fixture
def sizes(tmp_path):
    return make_repo(tmp_path / "sizes", {"sizes.py": SOURCE, "tests/test_sizes.py": TESTS})


def results(record):
    return {each.name: each.result for each in record.review.cases}


@pytest.mark.smoke
def test_a_case_that_fails_goes_back_and_is_rerun_on_the_next_patch(repair, model, sizes):
    model.will_reply(call("shell", command="echo private-thought"), NARROW, WHOLE)
    scribble = call("shell", command="echo 'X = 1' >> sizes.py; grep -c replace sizes.py")
    notes = call("finish", notes="parse_all has its own int().")
    model.will_review(scribble + SIBLING + NEGATIVE, notes, FINISH)

    record = repair(sizes)

    assert (record.outcome, record.doubts, record.caveats) == ("fixed", (), ())
    assert "[parse(text) for" in record.patch and "X = 1" not in record.patch
    assert results(record) == {"parse_all takes commas": "fixed", "A sign is kept": "holds"}
    assert "### 1. parse_all takes commas" in model.prompts[-1]
    assert "ValueError" in model.prompts[-1] and "has its own int()" in model.prompts[-1]
    first, *_, last = model.reviewer.prompts
    assert "1,024" in first and "Commas were not dropped" in first and "+    return int(" in first
    assert "private-thought" not in last and "+    return [parse(text)" in last
    assert (
        "`parse('1,024')` raised `ValueError`, and now gives `1024`." in record.review.differences
    )


@pytest.mark.parametrize(
    "then",
    [[NARROW], ["DECLINE: out of scope"], [BROKEN, BROKEN], []],
    ids=["a repeat", "a decline", "a worse attempt", "a model error"],
)
def test_a_case_that_stays_unfixed_is_listed_and_blocks_nothing(repair, model, sizes, then):
    model.will_reply(NARROW, *then).will_review(SIBLING, FINISH)

    record = repair(sizes)

    assert (record.outcome, record.caveats, model.unused) == ("fixed", (), 0)
    assert 'replace(",", "")' in record.patch and "1 related case not fixed" in record.message
    body = pull_request_body(record, branch="fix")
    assert "**Not fixed by this patch (model-written cases):**\n\n- parse" in body
    terminal = Console(file=io.StringIO())
    show_record(terminal, record)
    assert "(model-written cases):\n  parse_all takes commas" in terminal.file.getvalue()


def test_a_case_that_now_fails_in_another_way_shows_both(repair, model, sizes):
    decimal = case("A decimal is rounded", "assert parse('1.2') == 1, parse('1.2')")
    model.will_reply(UNSIGNED).will_review(decimal + FINISH, FINISH)

    [failing] = repair(sizes, rounds=1).review.cases

    assert failing.output.endswith("AssertionError: 12") and "ValueError" in failing.output_before
    assert "Check that it is right, then finish" in model.reviewer.prompts[-1]


def test_a_spent_budget_ends_with_the_patch_that_passed(repair, model, sizes):
    model.will_reply(NARROW, WHOLE).will_review(SIBLING, call("finish", notes="Long. " * 20_000))

    record = repair(sizes, budget={"tokens": 25_000})

    assert (record.outcome, model.unused) == ("fixed", 1)
    assert results(record) == {"parse_all takes commas": CaseResult.NOT_FIXED}


def test_a_regression_is_a_doubt_and_goes_back_twice_at_most(repair, model, sizes):
    same_fault = [UNSIGNED.replace('""', spelling) for spelling in ('""', "''", "str()", '"" ')]
    model.will_reply(*same_fault).will_review(NEGATIVE, FINISH, FINISH, FINISH)

    record = repair(sizes)

    assert (record.outcome, record.needs_review, record.patch) == ("not_fixed", True, "")
    assert record.doubts == ("A reviewer's case passed before, and fails now: A sign is kept",)
    assert (len(record.rounds), model.unused) == (3, 1)


def test_a_later_patch_with_a_doubt_does_not_replace_one_without(repair, model, sizes):
    model.will_reply(NARROW, UNSIGNED, UNSIGNED).will_review(SIBLING + NEGATIVE, FINISH, FINISH)

    record = repair(sizes)

    assert record.outcome == "fixed" and 'replace(",", "")' in record.patch
    assert record.explanation == "Commas were not dropped."


def test_an_earlier_patch_must_stand_up_to_the_cases_written_since(repair, model, sizes):
    more = UNSIGNED + edit("sizes.py", ALL, "    return [parse(text) for text in texts]", "")
    model.will_reply(UNSIGNED, more, "DECLINE: no").will_review(SIBLING, FINISH, NEGATIVE, FINISH)

    record = repair(sizes)

    assert record.needs_review and results(record)["A sign is kept"] == CaseResult.REGRESSED
    assert "[parse(text) for" in record.unreviewed_patch


def test_a_late_objection_to_the_same_patch_counts(repair, model, sizes):
    model.will_reply(NARROW, NARROW.replace("Commas were", "All is well now. Commas were"))
    model.will_review(SIBLING, FINISH, call("doubt", text="Not all is well.") + FINISH)

    record = repair(sizes)

    assert record.needs_review and "Not all is well" in record.doubts[0]


def test_the_programmer_may_answer_that_a_case_is_wrong(repair, model, sizes):
    answer = UNSIGNED.replace("Digits.", "Digits only: a size has no sign.")
    model.will_reply(UNSIGNED, answer)
    model.will_review(NEGATIVE, FINISH, call("withdraw", number=1) + FINISH)

    record = repair(sizes)

    assert (record.outcome, record.review.cases) == ("fixed", ())
    assert "a size has no sign" in model.reviewer.prompts[-1]


def test_an_objection_stays_unless_a_later_look_ends_without_it(repair, model, sizes):
    model.will_reply(NARROW, WHOLE, "DECLINE: no")
    model.will_review(call("doubt", text="It hides <b>an error</b>, @all.") + FINISH, "")

    record = repair(sizes)

    assert record.needs_review and "It hides" in record.doubts[0]
    body = pull_request_body(record, branch="fix")
    assert " <b>" not in body and " @all" not in body


def test_an_objection_that_ends_in_prose_does_not_stick_to_the_next_patch(repair, model, sizes):
    model.will_reply(NARROW, WHOLE)
    model.will_review(call("doubt", text="It hides an error."), "That is all.", FINISH)

    record = repair(sizes)

    assert (record.outcome, record.review.note, model.reviewer.unused) == ("fixed", "", 0)


@pytest.mark.parametrize("reply", [NARROW, "DECLINE: no", call("submit", title="", explanation="")])
def test_a_review_that_cannot_be_read_costs_one_call_and_is_noted(repair, model, sizes, reply):
    model.will_reply(NARROW).will_review(reply, reply)

    record = repair(sizes)

    assert (record.outcome, record.caveats, record.usage.calls) == ("fixed", (), 2)
    assert record.review.note == "The review did not finish: the reply was no review."


@pytest.fixture
def watched(tmp_path):
    """A test passes without looking at what `parse` gives."""
    tests = TESTS + "\n\ndef test_sign():\n    parse('-5')\n"
    return make_repo(tmp_path / "sizes", {"sizes.py": SOURCE, "tests/test_sizes.py": tests})


def test_with_no_reviewer_a_difference_still_goes_back(repair, model, watched):
    model.will_reply(UNSIGNED, NARROW).will_review(FINISH)

    record = repair(watched, review=False)

    assert [past.verdict for past in record.rounds] == ["needs_review", "proven"]
    assert "`parse('-5')` gave `-5`, and now gives `5`" in model.prompts[-1]
    assert (record.outcome, model.reviewer.unused) == ("fixed", 1)


def test_a_reviewer_may_clear_a_doubt_about_values(repair, model, watched):
    model.will_reply(UNSIGNED)
    model.will_review(call("clear", number=1, reason="Sizes are unsigned.") + FINISH)

    record = repair(watched)

    assert record.outcome == "fixed"
    assert record.review.cleared[0].endswith("now gives `5`. The reviewer: Sizes are unsigned.")


def test_what_was_cleared_for_one_patch_is_asked_again_for_the_next(repair, model, watched):
    later = UNSIGNED + edit("sizes.py", ALL, "    return [parse(text) for text in texts]", "")
    clear = call("clear", number=1, reason="Sizes are unsigned.")
    model.will_reply(UNSIGNED, later, "DECLINE: no").will_review(clear + SIBLING, FINISH, FINISH)

    repair(watched)

    follow_up = model.reviewer.requests[2]["messages"][-1]["content"]
    assert "A call that a passing test makes" in follow_up, follow_up


def test_a_module_that_ci_loads_and_that_did_not_load_here_is_a_doubt(repair, model, tmp_path):
    files = {"sizes.py": SOURCE, "tests/test_sizes.py": TESTS, "tests/test_gpu.py": "import cuda\n"}
    in_ci = Task(reported=(Failure(test="tests/test_sizes.py::test_commas", message=""),))
    model.will_reply(NARROW, WHOLE)

    record = repair(make_repo(tmp_path / "sizes", files), in_ci)

    assert (record.needs_review, model.unused) == (True, 1)
    assert record.doubts[0].endswith("tests/test_gpu.py.")


def regression_test(body):
    return new_file("tests/test_more.py", f"import sizes\n\n{body}", "")


def test_added_tests_must_pass_and_are_labelled(repair, model, sizes):
    check = "def test_more():\n    assert sizes.parse('2,000') == {}\n"
    model.will_reply(*(NARROW + regression_test(check.format(n)) for n in (2, 2000)))

    record = repair(sizes)

    assert record.rounds[0].summary.startswith("1 test that it adds failed")
    assert (record.outcome, record.caveats) == ("fixed", ())
    assert record.proof.regression_tests == ("tests/test_more.py",)
    assert "`tests/test_more.py` are model-written" in pull_request_body(record, branch="fix")


def test_an_added_test_may_not_be_what_turns_the_red_one_green(repair, model, sizes):
    hook = edit("sizes.py", ONE, "    return int(text.replace(parse.__doc__ or ' ', ''))")
    setter = new_file("commas.py", "import sizes\n\nsizes.parse.__doc__ = ','\n", "")
    tests = f"import commas\n{TESTS}\n\ndef test_more():\n    assert parse('7') == 7"
    model.will_reply(hook + setter + edit("tests/test_sizes.py", TESTS.strip(), tests, ""))

    record = repair(sizes, rounds=1)

    assert (record.reason, record.tested_patch) == ("rounds", "")
    assert record.rounds[0].summary == "the tests pass only beside those that the patch adds"


def test_a_test_that_passes_because_nothing_is_left_to_check_is_doubted(repair, model, tmp_path):
    files = {
        "shop.py": "def prices():\n    return [3, -4]\n",
        "test_shop.py": "from shop import prices\n\ndef test_it():\n"
        "    assert all(each > 0 for each in prices())\n",
    }
    nothing, signs = "[n for n in (3, -4) if n > 9]", "[abs(n) for n in (3, -4)]"
    model.will_reply(*(edit("shop.py", "[3, -4]", new) for new in (nothing, signs)))

    record = repair(make_repo(tmp_path, files), review=False)

    assert [past.verdict for past in record.rounds] == ["needs_review", "proven"]
    assert "nothing to loop over" in record.rounds[0].feedback
