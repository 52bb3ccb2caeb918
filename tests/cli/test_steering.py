import json
import signal
import subprocess

from tests.support.model import call, new_file
from tests.support.repos import commit, make_repo
from tests.support.runs import BUG, FIX, PROGRAM, RIGHT, STATS

EDIT = call("edit", path="stats.py", old=BUG, new=RIGHT)
SUBMIT = call("submit", title="Divide by the count", explanation="It was one too many.")


def test_only_aims_at_one_test_and_a_hint_reaches_the_model(selfdebug, model, tmp_path):
    other = {"tests/test_a.py": "def test_other():\n    raise KeyError('unrelated')\n"}
    repo = make_repo(tmp_path / "two", STATS | other)
    model.will_reply(call("shell", command="ls tests"), FIX)

    done = selfdebug.fix(repo, "--json", "--only", "test_mean", "--hint", "Mind the divisor")
    unknown = selfdebug.fix(repo, "--only", "test_maen")

    proof = json.loads(done.stdout)["proof"]
    assert (proof["tests"], proof["suite_ran"]) == (["tests/test_stats.py::test_mean"], 3)
    assert "Mind the divisor" in model.prompts[0] and "unrelated" not in model.prompts[0]
    assert "Running: ls tests" in done.stderr
    assert unknown.returncode == 2 and "no test is named 'test_maen'" in unknown.stderr


def test_a_stopped_run_goes_on_with_its_conversation_and_files(selfdebug, model, stats):
    model.will_reply(call("shell", command="sed -i 's/ + 1//' stats.py")).will_fail(403)
    flags = ("--only", "test_mean", "--hint", "Mind the divisor")
    stopped = selfdebug.record(stats, *flags)
    model.will_reply(SUBMIT)

    (stats / "notes.txt").write_text("new")
    refused = selfdebug.fix(stats, "--resume", stopped["id"])
    (stats / "notes.txt").unlink()
    other = selfdebug.fix(stats, "--only", "test_sum", "--resume", stopped["id"])
    record = selfdebug.record(stats, *flags, "--resume", stopped["id"])

    assert other.returncode == 2 and "about other tests" in other.stderr
    assert refused.returncode == 2 and "files have changed" in refused.stderr
    assert (record["outcome"], record["usage"]["calls"]) == ("fixed", 1)
    assert model.requests[2]["messages"] == model.requests[1]["messages"]


def test_a_new_hint_counts_though_an_earlier_one_holds_its_words(selfdebug, model, stats):
    model.will_reply(call("shell", command="true")).will_fail(403)
    stopped = selfdebug.record(stats, "--hint", "Do not change the divisor")
    model.will_reply(FIX)

    record = selfdebug.record(stats, "--resume", stopped["id"], "--hint", "change the divisor")

    assert record["task"]["guidance"] == "Do not change the divisor\n\nchange the divisor"


def test_a_patch_that_passed_outlasts_the_stop_with_its_review(selfdebug, model, stats):
    model.will_reply(FIX, "DECLINE: It is right as it is.")
    model.will_review(call("doubt", text="It hides an error.") + call("finish"))
    stopped = selfdebug.record(stats, "--rounds", "1")

    record = selfdebug.record(stats, "--resume", stopped["id"])

    assert record["unreviewed_patch"] == stopped["unreviewed_patch"] != ""
    assert record["doubts"] == stopped["doubts"] and len(model.reviewer.requests) == 1


def test_an_issue_goes_on_with_its_test_the_last_feedback_and_a_hint(selfdebug, model, stats):
    commit(stats, {"tests/test_stats.py": "def test_nothing():\n    assert 1\n"})
    test = "from stats import mean\n\n\ndef test_one():\n    assert mean([4, 8]) == 6\n"
    model.will_reply(new_file("tests/test_one.py", test))
    model.will_reply(call("edit", path="stats.py", old="+ 1", new="+ 2") + SUBMIT)
    first = selfdebug.fix(stats, "--issue", "mean is too low", "--rounds", "1")
    model.will_reply(call("edit", path="stats.py", old=" + 2", new="") + SUBMIT)

    run_id = first.stdout.partition("--resume ")[2].split()[0]
    record = selfdebug.record(stats, "--resume", run_id, "--hint", "Add nothing")

    told = model.requests[-1]["messages"][-1]["content"]
    assert "still red" in told and "Add nothing" in told
    assert (record["outcome"], len(model.requests)) == ("fixed", 3)
    assert record["proof"]["added_tests"] == ["tests/test_one.py"]


def test_ctrl_c_names_the_phase_and_the_test_that_hangs(selfdebug, tmp_path):
    # With no isolation, the test can say through a pipe that it has begun.
    begun = tmp_path / "begun"
    subprocess.run(["mkfifo", begun], check=True)
    body = f"    open('{begun}', 'w').close()\n    time.sleep(99)\n"
    test = f"import time\n\n\ndef test_hangs():\n{body}"
    repo = make_repo(tmp_path / "repo", {"test_slow.py": test})
    process = subprocess.Popen(
        [PROGRAM, "fix", repo, "--sandbox", "none", "--json"],
        env=selfdebug.environ(),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    begun.read_bytes()

    process.send_signal(signal.SIGINT)

    message = json.loads(process.communicate(timeout=120)[0])["message"]
    assert message.startswith("Interrupted while reproducing the failure")
    assert "test_slow.py::test_hangs was still running" in message
