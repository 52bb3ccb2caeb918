import shlex
from dataclasses import replace

import pytest
from hypothesis import given, settings

from selfdebug.bot.github import markdown
from selfdebug.bot.github.views import pull_request_body, replay_command, report_body
from selfdebug.bot.records.run import (
    Case,
    CaseResult,
    Outcome,
    Reason,
    Review,
    Round,
    Usage,
    Verdict,
)
from selfdebug.bot.records.task import Issue, Task
from tests.support.markdown import LIVE, PARSER, hostile
from tests.support.records import make_proof, make_record

BODY = """\
**Cause:** `add` subtracts its arguments.

**Fix:** Add the arguments (`calc.py`)

| Proof | Observed |
|---|---|
| ✅ It was red | `test_calc.py::test_add` failed in 3 of 3 runs before the patch |
| ✅ It is green | passed in 3 of 3 runs, in a fresh sandbox |
| ✅ Nothing else broke | 40 of 42 tests ran (2 skipped); none of the 39 that passed before broke |
| ✅ The tests were not touched | no existing test, fixture or config changed |
| ✅ Tests cover it | 1 file; 1 hunk that the tests fail without |

No rule found a secret, or code that games the test runner.

Replay the proof:

```sh
git fetch origin fix && selfdebug verify FETCH_HEAD --base abc --test pytest
```

<details><summary>Rounds and cost</summary>
"""


def test_the_body_gives_cause_fix_and_proof_before_the_fold():
    body = pull_request_body(make_record(), branch="fix", base="abc")
    assert body.startswith(BODY)
    assert "1,200 tokens in 1 call" in body
    assert "$" not in body


def test_the_body_owns_up_to_everything_that_weakens_the_proof():
    proof = make_proof(
        added_tests=("new.py",),
        edited_tests=("old.py",),
        hunks_unneeded=("calc.py:9",),
        already_failing=tuple("abcdefg"),
        flaky=("moody",),
    )
    usage = Usage(prompt_tokens=5, calls=1, dollars=0.25, estimated=True)
    record = make_record(proof=proof, caveats=("From a template.",), usage=usage)
    body = pull_request_body(
        record, branch="b", notes=["Not run: 3.9"], closes=4, actions_token=True
    )
    for expected in [
        "`new.py` is model-written",
        "⚠️ Tests were edited | `old.py`",
        "no test covers `calc.py:9`",
        "not fixed here: `a`, `b`, `c`, `d`, `e` and 2 more",
        "`moody`",
        "> - From a template.",
        "Not run: 3.9",
        "\nFixes #4\n",
        "CI may not have run",
        "about 5 tokens, $0.2500 in 1 call",
    ]:
        assert expected in body
    assert "not touched" not in body


def test_the_replay_command_is_quoted_for_a_shell():
    command = "pytest -k 'a or b'; echo $HOME"
    record = make_record(setting=replace(make_record().setting, test_command=command))
    assert shlex.split(replay_command(record, "b", "abc"))[-2:] == ["--test", command]


def test_giving_up_tells_the_cause_each_attempt_the_error_and_the_reason():
    rounds = (
        Round(number=1, verdict=Verdict.REGRESSED, explanation="Sign.", summary="broke test_sub"),
        Round(number=2, verdict=Verdict.STILL_FAILING, explanation="Rounding."),
    )
    record = make_record(
        outcome=Outcome.NOT_FIXED, reason=Reason.ROUNDS, proof=None, explanation="", rounds=rounds
    )
    shown = report_body(record).partition("<details>")[0]
    assert "**Suspected cause:** Rounding." in shown
    assert "| 1 | Sign. | regressed: broke test_sub |\n| 2 | Rounding. | still failing |" in shown
    assert "assert -1 == 5" in shown
    assert "It used all of its attempts" in shown


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"outcome": Outcome.NOT_FIXED, "reason": Reason.TEST_OUTDATED, "diff": "+x"}, "diff\n+x"),
        (
            {"outcome": Outcome.NOT_REPRODUCED, "task": Task(issue=Issue(title="t"))},
            "piece of code",
        ),
        ({"outcome": Outcome.NOT_REPRODUCED, "rounds": ()}, "What was tried:** `pytest`"),
        ({"outcome": Outcome.ERROR, "details": "x" * 9000 + "no such wheel"}, "no such wheel"),
        ({"outcome": Outcome.FLAKY, "flaky": ("moody",)}, "failed in others:** `moody`"),
        ({"outcome": None}, "did not finish"),
        ({"patch": "-a\r\n+b\r\n"}, "cannot hold this patch exactly"),
    ],
)
def test_each_outcome_has_its_report(fields, expected):
    assert expected in report_body(make_record(**fields))


def record_full_of(text, outcome, many=1):
    texts = (text,) * many
    lists = ("tests", "files", "flaky", "already_failing", "added_tests", "hunks_unneeded")
    lists += ("regression_tests",)
    words = ("id", "title", "explanation", "message", "details", "model", "patch", "diff")
    return make_record(
        outcome=outcome,
        proof=make_proof(**dict.fromkeys(lists, texts)),
        caveats=texts,
        review=Review(
            differences=texts,
            cases=(Case(name=text, command=text, result=CaseResult.NOT_FIXED, output=text),) * many,
            cleared=texts,
            note=text,
        ),
        rounds=(Round(number=1, verdict=Verdict.REFUSED, explanation=text, summary=text),) * many,
        setting=replace(make_record().setting, test_command=text, python=text),
        **dict.fromkeys(words, text),
    )


def bodies_full_of(text, many=1):
    fixed, failed = (record_full_of(text, o, many) for o in (Outcome.FIXED, Outcome.NOT_FIXED))
    notes = [text] * many
    yield pull_request_body(fixed, branch="b", notes=notes)
    yield from (report_body(record, notes=notes) for record in (fixed, failed))


@settings(max_examples=60)
@given(hostile)
def test_no_field_of_a_record_escapes(text):
    for body in bodies_full_of(text):
        tokens = PARSER.parse(body)
        html = [token.content for token in tokens if token.type == "html_block"]
        assert len(html) in (2, 4) and {tag.strip() for tag in html[1::2]} == {"</details>"}
        for child in (child for token in tokens for child in token.children or ()):
            assert child.type not in ("html_inline", "image", "link_open")
            assert child.type != "text" or not LIVE.search(child.content)


@pytest.mark.parametrize("piece", ["`", "<", "😀", "` "])
def test_a_huge_record_fits(piece):
    for body in bodies_full_of(piece * 20_000, many=30):
        assert markdown.length(body) <= markdown.MAX_TEXT
