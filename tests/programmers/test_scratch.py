import os
import signal
import sys
from contextlib import closing
from functools import partial

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.programmers import scratch as module
from selfdebug.bot.programmers.scratch import Scratch
from selfdebug.bot.recorder import Recorder
from selfdebug.bot.records.task import Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.contract import File
from tests.support.model import ScriptedModel
from tests.support.repos import make_repo
from tests.support.runs import STATS, scripted_settings

pytestmark = pytest.mark.bubblewrap

PASSWORD = "Wq7-zebra41x"
DB = f'connect(port=1, password="{PASSWORD}")\n'


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scratch")
    repo = make_repo(
        folder / "repo",
        STATS | {".gitignore": "out/\n*.gen\n", "db.py": DB, "dos.txt": b"a\r\nb\r\n"},
    )
    environ = {"SELFDEBUG_HOME": str(folder / "home"), "PATH": "/usr/bin:/bin", "OWN": "private"}
    config = Config.model_validate({"setup": [], "test": "python -m pytest"})
    with ScriptedModel() as model:
        settings = scripted_settings(model, "bubblewrap", environ)
    with Workspace(repo, config, settings) as workspace:
        yield workspace.reproduce(Task(), Recorder.unsaved("scratch"))


@pytest.fixture
def shell(red):
    with closing(Scratch(red, partial(redact, secrets=[PASSWORD]))) as scratch:
        yield scratch


def test_files_stay_between_commands_and_become_the_patch(shell):
    shell.run("sed -i 's/ + 1//' stats.py; echo kept >/tmp/note; rm db.py")

    assert "2 passed" in shell.run("python -m pytest -q")
    assert "New in the repo, and so in the patch: a/b.sh" in shell.run(
        "mkdir a; echo hi >a/b.sh; chmod +x a/b.sh"
    )
    assert shell.run("cat /tmp/note; exit 3") == "kept\n[Exit code 3]"
    assert sorted(shell.changes) == ["a/b.sh", "db.py", "stats.py"]
    assert (shell.changes["a/b.sh"], shell.changes["db.py"]) == (File(b"hi\n", True), None)


def test_an_undone_change_litter_and_ignored_files_are_no_part_of_it(shell):
    shell.run("cp stats.py /tmp; echo >>stats.py; echo >new.py")
    shell.run("cp /tmp/stats.py .; rm new.py; mkdir out; touch out/a b.gen stats.py.orig .coverage")

    assert shell.changes == {}


def test_it_starts_from_changes_and_takes_others_without_losing_tmp(red):
    with closing(Scratch(red, redact, {"new.py": File(b"one\n")})) as shell:
        assert shell.run("cp new.py /tmp; cat new.py") == "one"
        shell.put({"db.py": File(b"two\n")})

        assert shell.run("cat /tmp/new.py db.py; test ! -e new.py") == "one\ntwo"
        assert list(shell.changes) == ["db.py"]


def test_links_pipes_and_huge_or_binary_files_are_left_out_by_name(shell):
    said = shell.run(
        "ln -sf /etc/passwd stats.py; ln -s / top; mkfifo pipe; yes | head -c 3000000 >big; "
        "head -c 9 /dev/zero >zeros"
    )

    assert "big, pipe, stats.py, top, zeros" in said
    assert shell.changes == {}


def test_limits_say_that_they_cut(shell, monkeypatch):
    assert "characters cut here" in shell.run("seq 100000")
    assert shell.run("sleep 999 & echo started") == "started"
    monkeypatch.setattr(module, "COMMAND_SECONDS", 2)
    assert shell.run("echo so far; sleep 999") == "so far\n[Stopped at the limit of 2 seconds]"


@pytest.mark.parametrize("command", ["chmod 0 tests", "cd ..; rm -rf repo"])
def test_a_command_that_breaks_the_sandbox_loses_no_earlier_work(shell, command):
    shell.run("echo work >new.py")

    assert "broke the sandbox" in shell.run(command)
    assert shell.run("cat new.py; ls tests") == "work\ntest_stats.py"
    assert list(shell.changes) == ["new.py"]


def test_a_lost_supervisor_loses_no_earlier_work(shell):
    shell.run("echo work >new.py")
    os.killpg(shell._sandbox._inner._channel._process.pid, signal.SIGKILL)

    assert "broke the sandbox" in shell.run("true")
    assert shell.run("cat new.py") == "work"


def test_it_sees_nothing_of_the_host(shell):
    interfaces = "python -c 'import socket; print(socket.if_nameindex())'"

    assert (
        shell.run(f"echo $OWN; ls {__file__} {sys.prefix}/../pyproject.toml").count("No such") == 2
    )
    assert "private" not in shell.run("env")
    assert shell.run(interfaces) == "[(1, 'lo')]"


def test_a_secret_is_masked_and_a_copied_mask_gets_its_value_back(shell):
    assert shell.run("cat db.py") == DB.replace(PASSWORD, "***").strip()

    shell.run("""echo 'connect(port=2, password="***")' >db.py""")

    assert shell.changes["db.py"].data.decode() == DB.replace("=1", "=2")
    assert shell.run("grep -c zebra db.py") == "1"


def test_a_mask_that_stands_for_nothing_is_undone(shell):
    assert "were undone" in shell.run("""echo 'password = "***"' >new.py""")
    assert shell.changes == {}
    assert "No such file" in shell.run("cat new.py")


def test_a_file_keeps_its_line_endings_unless_they_are_the_change(shell):
    shell.run("printf 'a\\nc\\n' >dos.txt")
    assert shell.changes["dos.txt"].data == b"a\r\nc\r\n"

    shell.run("printf 'a\\nc\\n' >dos.txt")
    assert shell.changes["dos.txt"].data == b"a\nc\n"
