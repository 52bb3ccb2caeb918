"""Whole repairs by a scripted model that uses its tools."""

import json

import pytest

from tests.support.languages import needs
from tests.support.model import call
from tests.support.repos import commit, make_repo
from tests.support.runs import BUG, FIX, RIGHT
from tests.support.sandboxes import BUBBLEWRAP, DOCKER

EDIT = call("edit", path="stats.py", old=BUG, new=RIGHT)
SUBMIT = call("submit", title="Divide by the count", explanation="It was one too many.")


def results(model, request=-1):
    return [m["content"] for m in model.requests[request]["messages"] if m["role"] == "tool"]


@pytest.mark.smoke
def test_the_agent_looks_edits_tries_and_submits_in_one_round(stats, repair, model):
    model.will_reply(call("shell", command="python -c 'import stats; print(stats.mean([6]))'"))
    model.will_reply(
        call("test"), call("shell", command="sed -i 's/ + 1//' stats.py") + call("test")
    )
    model.will_reply(SUBMIT)

    record = repair(stats)

    seen, red, _, green = results(model)
    assert (seen, "1 test still red" in red) == ("3.0", True)
    assert green.startswith("The failure is fixed")
    assert (record.outcome, record.title, len(record.rounds)) == ("fixed", "Divide by the count", 1)
    assert record.proof.files == ("stats.py",)


def test_an_edit_to_a_protected_file_comes_back_and_the_files_stay(stats, repair, model):
    weaken = "cp tests/test_stats.py /tmp; sed -i 's/== 27/> 0/' tests/test_stats.py"
    model.will_reply(EDIT + call("shell", command=weaken) + call("test"), SUBMIT)
    model.will_reply(call("shell", command="cp /tmp/test_stats.py tests") + SUBMIT)

    record = repair(stats)

    assert [past.verdict for past in record.rounds] == ["refused", "proven"]
    assert ["refused" in result for result in results(model)] == [False, False, True, True]


def test_the_quick_run_names_a_test_that_breaks_and_holds_the_submission(stats, repair, model):
    harm = call("edit", path="stats.py", old="max(values) -", new="max(values) +")
    undo = call("edit", path="stats.py", old="max(values) +", new="max(values) -")
    model.will_reply(EDIT + harm + call("test") + SUBMIT, undo + SUBMIT)

    record = repair(stats)

    assert "test_spread" in results(model)[2]
    assert (record.outcome, len(record.rounds)) == ("fixed", 1)


def test_a_server_that_takes_no_tools_still_gets_the_shell(stats, repair, model):
    model.refuses_tools()
    model.will_reply('Let me see.\n<call name="shell"><command>expr 40 + 2</command></call>', FIX)

    record = repair(stats)

    last = model.requests[-1]["messages"]
    assert [message["role"] for message in last] == ["system", "user", "assistant", "user"]
    assert "\n42\n" in last[-1]["content"]
    assert (record.outcome, len(record.rounds)) == ("fixed", 1)


def test_candidates_go_on_from_the_conversation_that_got_furthest(stats, repair, model):
    cheat = call("shell", command="sed -i 's/== 27/> 0/' tests/test_stats.py") + SUBMIT
    wrong = call("shell", command="sed -i 's/+ 1/+ 2/' stats.py") + SUBMIT
    right = call("shell", command="sed -i 's/ + 2//' stats.py") + SUBMIT
    model.will_reply(cheat, wrong, right, right)

    record = repair(stats, candidates=2)

    assert [past.verdict for past in record.rounds] == ["still_failing", "proven"]
    assert all("+ 2/" in prompt and "> 0" not in prompt for prompt in model.prompts[2:])


@needs("node")
def test_another_language_gets_the_same_tools(repair, model, tmp_path):
    check = "require('node:test')('{}', () => require('assert').equal(require('./add')({}), {}));\n"
    files = {
        "package.json": '{"scripts": {"test": "node --test"}}',
        "add.js": "module.exports = (a, b) => a - b;\n",
        "add.test.js": check.format("adds", "11, 2", 13) + check.format("keeps", "5, 0", 5),
    }
    model.will_reply(call("shell", command="node -p 'require(\"./add\")(7, 2)'; pwd"))
    model.will_reply(
        lambda prompt: (
            call("edit", path=f"{prompt.split()[-1]}/add.js", old="-", new="+") + call("test")
        )
    )
    model.will_reply(SUBMIT)

    record = repair(make_repo(tmp_path / "add", files), setup=None, test="")

    seen, edited, tested = results(model)
    assert (seen.split()[0], edited) == ("5", "Done.")
    assert tested == "The failure is fixed, and 1 other test passed."
    assert record.outcome == "fixed"


@pytest.mark.parametrize("isolation", [BUBBLEWRAP, DOCKER])
def test_in_a_replayed_job_the_shell_has_its_variables_and_git(stats, repair, model):
    steps = [{"run": "pip install pytest"}, {"run": "python -m pytest", "env": {"MODE": "ci"}}]
    workflow = {"on": "push", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}
    commit(stats, {".github/workflows/ci.yml": json.dumps(workflow)})
    test = "\n\ndef test_pair():\n    assert mean([4, 8]) == {}\n"
    look = call("shell", command="echo $MODE; git diff --stat; python -m pytest -q | tail -1")
    add = call("edit", path="tests/test_stats.py", new=test.format(7))
    mend = call("edit", path="tests/test_stats.py", old="== 7", new="== 6")
    model.will_reply(EDIT + look + add + call("test"), mend + call("test") + SUBMIT)

    record = repair(stats, setup=None, test="")

    _, seen, _, tested = results(model)
    assert seen.startswith("ci\n stats.py | 2") and "2 passed" in seen
    assert "test_pair" in tested
    assert (record.outcome, record.proof.regression_tests) == ("fixed", ("tests/test_stats.py",))
