import json
import os
import pty
import signal
import socket
import subprocess
import threading

import pytest

from scripts.example import make_shop
from selfdebug.bot import api
from tests.support.model import edit, new_file
from tests.support.repos import OWN_VENV, commit, git, make_repo, write_files
from tests.support.runs import BUG, FIX, PROGRAM, RIGHT, STATS, WRONG


@pytest.mark.smoke
def test_the_example_is_repaired_with_no_model(selfdebug, tmp_path):
    repo = make_shop(tmp_path / "shop")

    done = selfdebug("fix", repo, *selfdebug.sandbox)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "+    if amount >= FREE_SHIPPING_FROM:" in done.stdout
    assert git(repo, "status", "--porcelain") == ""
    [run] = json.loads(selfdebug("runs", "--json").stdout)
    assert run["id"] in selfdebug("runs").stdout and not run["caveats"]
    assert "Round 1: proven" in selfdebug("runs", run["id"][-6:]).stdout
    git(repo, "apply", stdin=selfdebug("runs", run["id"], "--patch").stdout.encode())
    assert selfdebug("fix", repo, *selfdebug.sandbox).stdout.startswith("already green")


def test_awkward_files_change_only_where_edited(selfdebug, model, tmp_path):
    files = {
        "crlf.py": b"def f():\r\n\treturn 1 - 1\r\n\r\n# end\r\n",
        "bom.py": b"\xef\xbb\xbfdef f():\n    return 1 - 1",
        "latin.py": b"# coding: latin-1\ndef f():\n    return 1 - 1  # caf\xe9\n",
        "sp ace/naïve.py": b"#!/usr/bin/env python\ndef f():\n    return 1 - 1\n",
    }
    test = f"""
        import runpy

        def test_all():
            assert all(runpy.run_path(path)["f"]() for path in {list(files)})
        """
    repo = make_repo(tmp_path / "my répo", files)
    (repo / "sp ace/naïve.py").chmod(0o755)
    commit(repo, {})
    write_files(repo, {"test_uncommitted.py": test})
    model.will_reply("".join(edit(path, "return 1 - 1", "return 1 + 1") for path in files))

    record = selfdebug.record(repo, "--apply")

    assert record["outcome"] == "fixed", record["rounds"]
    for path, data in files.items():
        assert (repo / path).read_bytes() == data.replace(b"1 - 1", b"1 + 1")
    assert os.access(repo / "sp ace/naïve.py", os.X_OK) and (repo / "test_uncommitted.py").exists()
    git(repo, "apply", "--reverse", stdin=record["patch"].encode())
    assert git(repo, "diff") == ""


def test_what_tests_write_stays_out_of_the_patch_and_the_checkout(selfdebug, model, stats):
    commit(stats, {"tests/test_litter.py": "def test_it():\n    open('litter.txt', 'w').close()\n"})
    model.will_reply(FIX)

    record = selfdebug.record(stats)

    assert record["proof"]["files"] == ["stats.py"] and record["format_version"] == 2
    assert git(stats, "status", "--porcelain", "--ignored") == ""


def test_a_log_says_which_failure_to_repair(selfdebug, model, stats, tmp_path):
    commit(stats, {"tests/test_other.py": "def test_only_red_here():\n    raise OSError\n"})
    log = tmp_path / "ci.log"
    log.write_text("FAILED tests/test_stats.py::test_mean - assert 20.25 == 27\n1 failed in 0.1s\n")
    model.will_reply(FIX)

    record = selfdebug.record(stats, "--log", log)

    assert record["outcome"] == "fixed" and "test_only_red_here" not in model.prompts[0]


def test_an_issue_is_read_from_a_file_and_its_proof_replayed(selfdebug, model, stats, tmp_path):
    commit(stats, {"tests/test_stats.py": "def test_nothing():\n    assert 1\n"})
    (tmp_path / "issue.md").write_bytes("mean is low\r\nA café saw 2.".encode("utf-16"))
    test = "from stats import mean\n\ndef test_mean():\n    assert mean([2, 4]) == 3\n"
    model.will_reply(new_file("tests/test_mean.py", test), FIX)

    done = selfdebug.fix(stats, "--issue", tmp_path / "issue.md", "--apply")

    assert "model-written" in done.stdout and "A café saw 2." in model.prompts[0]
    commit(stats, {}, "Fix the mean")
    replayed = selfdebug("verify", "HEAD", *selfdebug.sandbox, "--json", cwd=stats)
    assert json.loads(replayed.stdout)["proof"]["tree"] == git(stats, "rev-parse", "HEAD^{tree}")


def test_verify_turns_down_a_commit_that_fixes_nothing(selfdebug, stats):
    commit(stats, {"stats.py": STATS["stats.py"].replace("+ 1", "+ 2")})

    done = selfdebug("verify", "HEAD", *selfdebug.sandbox, cwd=stats)

    assert done.returncode == 1 and "does not hold" in done.stdout


def test_verify_takes_its_recipe_from_the_named_job(selfdebug, stats):
    workflow = ".github/workflows/ci.yml"
    jobs = """
        on: push
        jobs:
          test: {runs-on: ubuntu-latest, steps: [run: pytest -k spread]}
          nightly: {steps: [run: pip install pytest, run: python -m pytest -k mean]}
        """
    commit(stats, {workflow: jobs})
    commit(stats, {"stats.py": STATS["stats.py"].replace("(len(values) + 1)", "len(values)")})
    job = f"{workflow}: nightly"

    done = selfdebug("verify", "HEAD", "--job", job, *selfdebug.sandbox, "--json", cwd=stats)

    assert done.returncode == 0, done.stdout + done.stderr
    record = json.loads(done.stdout)
    assert record["proof"]["tests"] == ["tests/test_stats.py::test_mean"]
    assert record["setting"]["job"] == job and "-k mean" in record["setting"]["test_command"]


def test_verify_refuses_a_workflow_with_no_job_name(selfdebug, stats):
    done = selfdebug("verify", "HEAD", "--job", ".github/workflows/ci.yml", cwd=stats)

    assert done.returncode == 2 and "--job names no job" in done.stdout + done.stderr


def test_piped_stderr_gets_the_warnings_and_no_progress(selfdebug, stats):
    write_files(stats, {"prod.env": "PASSWORD=Kp2-otter93y\n"})

    done = selfdebug("fix", stats, "--sandbox", "none", "--test", "no-such-runner")

    left_out, no_sandbox, error = done.stderr.splitlines()
    assert left_out.startswith("Left out as credentials") and left_out.endswith("prod.env")
    assert no_sandbox.startswith("Warning: no sandbox") and "no-such-runner" in error


def test_a_terminal_gets_live_progress_and_colour(selfdebug, model, stats):
    model.will_reply(edit("stats.py", BUG, RIGHT, "[red]markup[/oops] and \x1b]0;title\x07"))
    reader, terminal = pty.openpty()
    command = [PROGRAM, "fix", stats, *selfdebug.sandbox, *selfdebug.scripted]
    env = selfdebug.environ(TERM="xterm", NO_COLOR="", COLUMNS="120")
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        with os.fdopen(reader, "rb", buffering=0) as screen, pytest.raises((OSError, EOFError)):
            while chunk := screen.read(4096):
                shown += chunk
            raise EOFError

    assert process.returncode == 0
    assert shown.index(b"Round 1 of 6") < shown.index(b"\x1b[32m+    return sum")
    assert b"[red]markup[/oops]" in shown and b"\x1b]0;" not in shown


@pytest.mark.parametrize(
    ("sandbox", "stop"),
    [
        pytest.param("docker", signal.SIGINT, marks=pytest.mark.docker),
        pytest.param("bubblewrap", signal.SIGTERM, marks=pytest.mark.bubblewrap),
    ],
)
def test_an_interrupted_run_leaves_only_its_record(
    selfdebug, model, stats, tmp_path, sandbox, stop
):
    asked, scratch = threading.Event(), tmp_path / "scratch"
    scratch.mkdir()
    model.will_reply(lambda prompt: asked.set() or WRONG, FIX)
    command = [PROGRAM, "fix", stats, "--sandbox", sandbox, *selfdebug.scripted, "--json"]
    process = subprocess.Popen(
        command,
        env=selfdebug.environ(TMPDIR=str(scratch)),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert asked.wait(300) and any(scratch.iterdir())

    process.send_signal(stop)

    record = json.loads(process.communicate(timeout=120)[0])
    assert (process.returncode, record["reason"]) == (130, "cancelled")
    assert list(scratch.iterdir()) == []
    assert git(stats, "status", "--porcelain", "--ignored") == ""


def assert_one_line(done, *words):
    [line] = [line for line in done.stderr.splitlines() if not line.lower().startswith("warning")]
    assert done.returncode == 2 and all(word in line for word in words), line


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        (None, [], ["not a git repo", "git init"]),
        ({"README.md": "hello\n"}, [], ["no tests found", "--test"]),
        ({".github/selfdebug.yml": "tset: pytest\n"}, [], ["tset", "did you mean 'test'"]),
        (STATS, ["--rounds", "0"], ["rounds"]),
        (STATS, ["--sandbox", "jail"], ["jail", "--help"]),
        (STATS, ["--log", "missing.log"], ["missing.log"]),
        (STATS, ["--issue", " "], ["issue is empty"]),
        (STATS, ["--issue", "it crashes", "--programmer", "search"], ["takes a model"]),
        (STATS, ["--pr"], ["GITHUB_"]),
    ],
)
def test_bad_input_gets_one_line_with_cause_and_remedy(selfdebug, tmp_path, files, flags, words):
    repo = make_repo(tmp_path, files) if files else tmp_path

    assert_one_line(selfdebug.fix(repo, *flags), *words)


def test_a_wrong_key_is_named_but_not_shown(selfdebug, model, stats):
    model.api_key = "the-right-key"

    done = selfdebug.fix(stats, "--json", OPENAI_API_KEY="Wr0ng-key-9137")

    assert_one_line(done, "OPENAI_API_KEY")
    assert json.loads(done.stdout)["outcome"] == "error"
    assert "Wr0ng-key-9137" not in done.stdout + done.stderr


def test_a_model_that_is_down_is_named(selfdebug, stats):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"

        assert_one_line(selfdebug.fix(stats, "--base-url", f"http://{address}/v1"), address)


def test_python_callers_get_the_same_repair(model, stats, isolation, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(OWN_VENV))
    model.will_reply(FIX)

    result = api.fix(stats, model="scripted", base_url=model.url, sandbox=isolation)

    assert (result.outcome, json.loads(result.json)["patch"]) == ("fixed", result.patch)
    assert f"+{RIGHT}" in result.patch and result.remedy == "fix"
    assert api.fix(stats / "missing").outcome == "error"
