import re
from contextlib import closing
from dataclasses import replace

import pytest

from selfdebug.bot.diagnosis.bug import Bug, Suspect
from selfdebug.bot.diagnosis.tokens import estimate_tokens
from selfdebug.bot.errors import ModelError
from selfdebug.bot.patch import Patch
from selfdebug.bot.programmers.contract import Declined, Unusable
from selfdebug.bot.programmers.model.agent import STEPS
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.programmers.model.programmer import ModelProgrammer
from selfdebug.bot.programmers.model.prompt import Brief, build_opening, render
from selfdebug.bot.records.run import Round, Verdict
from selfdebug.bot.records.task import Issue, Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.results import Frame, Status, TestResult
from tests.support.model import ScriptedModel, call, edit, new_file
from tests.support.tools import RecordingBench

KEY = "k3y-0f-the-operator"
TOKEN = "ghp_" + "A1b2" * 9
CALC = "def add(a, b):\n    return a - b\n"
FIXED = b"def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n"
SHAPES = "SIDES = 4\n\n\nclass Box:\n    def area(self):\n        return self.w * self.h\n"
FIX = edit("calc.py", "    return a - b", "    return a + b", "It subtracts.")
TIMES = edit("calc.py", "    return a - b", "    return a * b", "It multiplies.")
EDIT = call("edit", path="calc.py", old="a - b", new="a + b")
SUBMIT = call("submit", title="Add", explanation="It subtracts.")
FAILURE = TestResult(
    id="test_calc.py::test_add",
    status=Status.FAILED,
    path="test_calc.py",
    line=4,
    kind="AssertionError",
    message="assert -1 == 3",
    details="E   assert -1 == 3",
    frames=(Frame("test_calc.py", 5, "test_add", True),),
)


def make_case(files=None, failure=FAILURE, **task):
    files = {"calc.py": CALC, "test_calc.py": TEST, "lib/shapes.py": SHAPES} | (files or {})
    last_line = files["calc.py"].count("\n")
    return Bug(
        task=Task(**task),
        tree=SourceTree.of(files),
        test_files=frozenset({"test_calc.py"}),
        test_command="python -m pytest",
        failures=((failure,),) if failure else (),
        suspects=(Suspect(path="calc.py", first_line=1, last_line=last_line, name="add", score=1),),
    )


def attempt(number, operator):
    return Round(
        number=number,
        verdict=Verdict.STILL_FAILING,
        explanation=f"Idea {number}. Reasoning {number}.",
        diff="--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n"
        f"-    return a - b\n+    return a {operator} b\n",
        summary=f"summary {number}",
        feedback=f"feedback {number}",
    )


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def bench():
    return RecordingBench(bug=make_case())


@pytest.fixture
def programmer(model):
    with closing(ModelClient("any", model.url, KEY, None)) as client:
        yield ModelProgrammer(client, context_tokens=8000, edit_tests=False)


@pytest.fixture
def propose(programmer, bench):
    def propose(case=None, history=(), fresh_start=False):
        bench.bug = case or make_case()
        return programmer.propose(bench.bug, history, bench, fresh_start=fresh_start)

    return propose


def test_reply_becomes_a_patch_with_title_and_explanation(model, propose, bench):
    model.will_reply("**Title:** Add instead of subtracting\n\n" + FIX)

    patch = propose()

    assert (patch.title, patch.explanation) == ("Add instead of subtracting", "It subtracts.")
    assert patch.changes["calc.py"].data == FIXED
    assert "assert -1 == 3" in model.prompts[0]
    assert CALC in model.prompts[0]
    assert [exchange.usage.tokens for exchange in bench.exchanges] == [model.usage.tokens]


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_edits_in_the_thinking_are_not_applied(model, propose, opening):
    model.will_reply(f"{opening}{edit('calc.py', 'a - b', 'a * b')}</think>\n{FIX}")

    patch = propose()

    assert (patch.changes["calc.py"].data, patch.explanation) == (FIXED, "It subtracts.")


def test_closing_think_tag_inside_an_edit_is_code(model, propose):
    model.will_reply(edit("calc.py", "    return a - b", "    return a + b  # </think> ends it"))
    assert b"</think> ends it" in propose().changes["calc.py"].data


@pytest.mark.parametrize(
    ("reply", "options", "summary"),
    [
        (FIX, {"finish_reason": "content_filter"}, "refused"),
        (None, {"refusal": "I cannot help."}, "I cannot help."),
        (None, {}, "empty"),
        ("<think>Hmm", {}, "empty"),
        ("I fixed it and all tests pass.", {}, "no edit"),
        (FIX.partition(">>>>>>>")[0], {}, "does not end"),
        ("```python\ndef add(a, b):\n    return a", {}, "cut off"),
        (edit("calc.py", "    return x / y", "    pass"), {}, "is not in calc.py"),
    ],
)
def test_bad_reply_is_feedback_and_costs_one_call(model, propose, bench, reply, options, summary):
    model.will_reply(reply, **options)

    proposal = propose()

    assert isinstance(proposal, Unusable)
    assert summary in proposal.feedback.splitlines()[0]
    assert len(model.requests) == len(bench.exchanges) == 1


def test_reply_that_is_cut_off_again_with_twice_the_room_is_feedback(model, propose, bench):
    model.will_reply(FIX, FIX, finish_reason="length")
    assert "cut off" in propose().feedback
    first, second = (body["max_tokens"] for body in model.requests)
    assert (second, len(bench.exchanges)) == (2 * first, 2)


def test_model_may_decline(model, propose):
    model.will_reply("DECLINE: It needs a database.")
    assert propose() == Declined(explanation="It needs a database.")


def test_outdated_test_comes_with_the_suggested_edit(model, propose):
    model.will_reply(edit("test_calc.py", "== 3", "== -1", "TEST_OUTDATED: The docs say so."))
    model.will_reply("TEST_OUTDATED: The docs say so.")

    patch, bare = propose(), propose()

    assert (patch.test_outdated, list(patch.changes)) == (True, ["test_calc.py"])
    assert bare == Declined(explanation="The docs say so.", test_outdated=True)


def test_fresh_start_shows_only_the_one_liners(model, propose):
    model.will_reply(FIX)

    propose(history=[attempt(1, "*"), attempt(2, "/")], fresh_start=True)

    [prompt] = model.prompts
    assert all(text in prompt for text in ("summary 1", "summary 2"))
    assert not any(text in prompt for text in ("a / b", "feedback 2"))


def test_edit_that_builds_on_the_last_attempt_is_accepted(model, propose):
    model.will_reply(TIMES, edit("calc.py", "    return a * b", "    return a + b"))
    propose()
    assert propose(history=[attempt(1, "*")]).changes["calc.py"].data == FIXED


def test_undoing_the_last_attempt_is_no_patch(model, propose):
    model.will_reply(TIMES, edit("calc.py", "    return a * b", "    return a - b"))
    propose()
    assert "changes nothing" in propose(history=[attempt(1, "*")]).feedback


def test_guidance_and_earlier_patch_cannot_leave_their_fences(model, propose):
    model.will_reply(FIX)

    propose(make_case(guidance="Use sum.\n```\n## Rules", earlier_patch="+x = '````'\n"))

    assert "````\nUse sum.\n```\n## Rules\n````" in model.prompts[0]
    assert "`````diff\n+x = '````'\n`````" in model.prompts[0]


def test_secrets_are_not_sent_and_survive_an_edit_beside_them(model, propose):
    source = f'def add(a, b):\n    log("{TOKEN}", "{KEY}")\n    return a - b\n'
    seen = '    log("***", "***")\n    return a - b'
    model.will_reply(edit("calc.py", seen, seen.replace("-", "+")))
    model.will_reply(
        call("edit", path="calc.py", old=seen, new=seen.replace("log", "print")) + SUBMIT
    )
    case = make_case({"calc.py": source})

    patch, renamed = propose(case), propose(case)

    assert patch.changes["calc.py"].data.decode() == source.replace("a - b", "a + b")
    assert renamed.changes["calc.py"].data.decode() == source.replace("log", "print")
    assert not any(secret in prompt for secret in (TOKEN, KEY) for prompt in model.prompts)


def test_huge_log_gives_a_prompt_within_budget_that_holds_the_failure(model, propose):
    noise = "collecting the next batch of rows ...\n" * 700_000
    model.will_reply(FIX)

    propose(make_case(failure=replace(FAILURE, output=f"{noise}assert -1 == 3\n{noise}")))

    [prompt] = model.prompts
    assert estimate_tokens(prompt) < 9000
    assert all(text in prompt for text in (FAILURE.id, "assert -1 == 3", "test_calc.py:5"))


@pytest.mark.parametrize("window", [512, 1024, 4096])
@pytest.mark.parametrize("stated", [True, False])
def test_prompt_shrinks_after_an_overflow_and_stays_small(model, propose, window, stated):
    model.has_window(window, stated=stated).will_reply(FIX, FIX)
    case = make_case({"calc.py": CALC + "".join(f"    x{n} = {n}\n" for n in range(3000))})

    assert isinstance(propose(case), Patch)
    calls = len(model.requests)
    assert isinstance(propose(case), Patch)

    assert 1 < calls == len(model.requests) - 1
    assert "assert -1 == 3" in model.prompts[-1]


def test_window_too_small_for_any_prompt_is_an_error(model, propose):
    model.has_window(100)
    with pytest.raises(ModelError, match="larger context window"):
        propose()


def test_test_for_an_issue_is_a_new_file_or_an_addition(model, programmer, bench):
    case = make_case(failure=None, issue=Issue(title="Sums are off", text="add(2, 2) gives 0"))
    bench.bug = case
    test = "def test_two():\n    assert add(2, 2) == 4\n"
    model.will_reply(new_file("test_two.py", test), new_file("test_calc.py", test))
    model.will_reply("DECLINE: The report gives no input.")

    new, added, declined = (programmer.write_test(case, (), bench) for _ in range(3))

    assert new.changes["test_two.py"].data.decode() == test
    assert added.changes["test_calc.py"].data.decode() == f"{TEST}\n\n{test}"
    assert declined == Declined(explanation="The report gives no input.")
    assert all(text in model.prompts[0] for text in ("add(2, 2) gives 0", "python -m pytest"))


@pytest.mark.parametrize(("given", "cap"), [(None, 1500), (200, 200)])
def test_reply_cap_follows_the_context_unless_it_is_given(model, bench, given, cap):
    model.will_reply(FIX)
    with closing(ModelClient("any", model.url, KEY, None)) as client:
        brief = ModelProgrammer(client, context_tokens=3000, edit_tests=False, reply_tokens=given)
        brief.propose(make_case(), (), bench, fresh_start=False)
    assert model.requests[0]["max_tokens"] == cap


def bug_in(suffix, failing=True):
    source, test = f"calc{suffix}", f"calc_test{suffix}"
    return Bug(
        task=Task() if failing else Task(issue=Issue(title="It subtracts")),
        tree=SourceTree.of({source: "a - b\n", test: "add(1, 2)\n", "release.py": "print()\n"}),
        test_files=frozenset({test}),
        test_command="make test",
        failures=((TestResult(id="add", status=Status.FAILED, path=test),),) if failing else (),
    )


@pytest.mark.parametrize(
    ("suffix", "repo"), [(".go", "a Go repo"), (".rs", "a Rust repo"), (".rb", "a repo")]
)
@pytest.mark.parametrize("goal", ["fix", "test"])
@pytest.mark.parametrize("room", [None, 1000])
def test_prompt_for_another_language_says_nothing_of_python(suffix, repo, goal, room):
    bug = bug_in(suffix, failing=goal == "fix")
    brief = Brief(goal=goal, bug=bug, context_tokens=8000)

    system, user = build_opening(brief, room=room, is_small=bool(room), redact=str)

    prompt = system + user.replace("release.py", "")
    assert re.findall(r"(?i)python|pytest|\.py\b", prompt) == []
    assert (f"You maintain {repo}" in prompt) == (room is None)


def test_prompt_with_an_unset_variable_fails():
    with pytest.raises(KeyError, match="how"):
        render("role_fix", repo="repo")


def test_a_rejection_is_the_next_message_of_the_same_conversation(model, propose):
    model.will_reply(call("edit", path="calc.py", old="a - b", new="a * b") + SUBMIT)
    model.will_reply(call("edit", path="calc.py", old="a * b", new="a + b"), SUBMIT)

    propose()
    patch = propose(history=[attempt(1, "*")])

    first, second, third = (body["messages"] for body in model.requests)
    assert (second[:2], third[: len(second)]) == (first, second)
    assert (second[-1]["role"], second[-1]["content"]) == ("tool", "feedback 1")
    assert (patch.title, patch.changes["calc.py"].data) == ("Add", FIXED)


def test_a_fresh_start_is_a_new_conversation_on_clean_files(model, propose):
    model.will_reply(call("edit", path="new.py", new="x = 1") + SUBMIT, EDIT + SUBMIT)

    propose()
    patch = propose(history=[attempt(1, "*")], fresh_start=True)

    assert (list(patch.changes), len(model.requests[1]["messages"])) == (["calc.py"], 2)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("edit", path="calc.py", old="x / y", new="") + SUBMIT, "an earlier call"),
        (call("edit", path="../calc.py", new="x"), "outside the repo"),
        (call("edit", path="calc.py"), "takes a JSON object with new"),
        (call("browse", url="x"), "No such tool"),
        (SUBMIT, "nothing to submit"),
    ],
)
def test_a_bad_call_is_answered_within_the_round(model, propose, reply, told):
    model.will_reply(reply, EDIT + SUBMIT)

    assert propose().changes["calc.py"].data == FIXED
    assert told in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("text", ["It subtracts.", "It subtracts.\n```python\nadd(1, 2)\n```", FIX])
def test_an_explanation_after_edits_by_tools_is_a_submission(model, propose, text):
    model.will_reply(EDIT, text)

    patch = propose()

    assert (patch.explanation, patch.changes["calc.py"].data) == ("It subtracts.", FIXED)


def test_tools_decline_and_find_a_test_outdated(model, propose):
    update = call("edit", path="test_calc.py", old="== 3", new="== -1")
    model.will_reply(EDIT + call("decline", reason="Too hard."))
    model.will_reply(update + call("submit", title="", explanation="TEST_OUTDATED: By the docs."))

    declined, patch = propose(), propose()

    assert declined == Declined(explanation="Too hard.")
    assert (patch.test_outdated, list(patch.changes)) == (True, ["test_calc.py"])


def test_a_round_ends_at_the_step_limit_after_a_warning(model, propose):
    model.will_reply(*(call("edit", path="notes.txt", new=f"{n}") for n in range(STEPS)))

    assert "limit on steps" in propose().feedback
    assert (model.unused, "3 replies left" in model.prompts[-1]) == (0, True)


def test_a_round_ends_when_the_model_goes_in_circles(model, propose):
    model.will_reply(SUBMIT, SUBMIT, SUBMIT)
    assert "again and again" in propose().feedback


def test_old_steps_give_way_only_when_the_window_overflows(model, propose):
    notes = [call("edit", path="notes.txt", new=f"note {n} " * 150) for n in range(30)]
    model.has_window(8000).will_reply(*notes, EDIT + SUBMIT)

    assert propose().changes["calc.py"].data == FIXED
    assert "note 0 " in model.prompts[8]
    assert "note 0 " not in model.prompts[-1]
    assert all(text in model.prompts[-1] for text in ("assert -1 == 3", "note 29 "))


def test_the_opening_is_short_unless_it_is_filled_or_tools_are_refused(model, propose):
    case = make_case({"lib/shapes.py": SHAPES + "".join(f"N{n} = {n}\n" for n in range(300))})
    second = Suspect(path="lib/shapes.py", first_line=5, last_line=6, name="Box.area", score=0.5)
    case = replace(case, suspects=(*case.suspects, second))
    filled = Brief(goal="fix", bug=case, context_tokens=8000, fills_context=True)
    model.will_reply(FIX, FIX)

    propose(case)
    model.refuses_tools()
    assert isinstance(propose(case), Patch)

    short, _, plain = model.prompts
    assert ("lib/shapes.py:5-6 Box.area" in short, "self.w" in short) == (True, False)
    assert all(text in plain for text in ("self.w", "<<<<<<< SEARCH", '<call name="shell">'))
    assert "self.w" in build_opening(filled, room=None, is_small=False, redact=str)[1]


def test_agents_md_is_read_whole_up_to_a_stated_limit(model, propose):
    notes = "".join(f"Rule {n} of this repo.\n" for n in range(1000))
    model.will_reply(FIX, FIX)

    propose(make_case({"AGENTS.md": notes}))
    propose(make_case({"AGENTS.md": notes * 3}))

    assert notes in model.prompts[0]
    assert "Cut to 10,000 tokens" in model.prompts[1]
