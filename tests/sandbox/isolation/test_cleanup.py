"""However a run ends, it leaves nothing behind, and the user's files are as they were."""

import os
import signal
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from selfdebug.sandbox.contract import Cancelled
from selfdebug.sandbox.files import temporary_folder
from tests.support.sandboxes import BUBBLEWRAP, DOCKER, prepared, processes_named, says
from tests.support.waiting import wait_until

KINDS = ["none", BUBBLEWRAP, DOCKER]
MESS = "echo changed > calc.py; mkdir -p locked/in; chmod 0 locked/in locked"
DRIVER = """
import sys, pathlib
from tests.support.sandboxes import prepared
kind, folder, half = sys.argv[1:]
with prepared(kind, pathlib.Path(folder), {"a": ""}) as environment, environment.open() as sandbox:
    sandbox.run(["sh", "-c", f"sleep 600; : {half}{half}"])
"""
HOLDER = """
import sys
from selfdebug.sandbox.files import temporary_folder
with temporary_folder() as folder:
    (folder / "locked/in").mkdir(parents=True)
    (folder / "locked").chmod(0)
    print(folder, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_temp_folder(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr(tempfile, "tempdir", None)


def containers(kind, folder):
    if kind != "docker":
        return []
    import docker

    with closing(docker.from_env()) as client:
        return [found for found in client.api.containers(all=True) if str(folder) in str(found)]


def leftovers(kind, folder):
    return [*folder.glob("cache/*/*"), *folder.glob("temp/*"), *containers(kind, folder)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ending", [None, RuntimeError, Cancelled])
def test_nothing_is_left_however_the_run_ends(kind, ending, tmp_path):
    marker = uuid.uuid4().hex
    options = {"cancelled": lambda: bool(processes_named(marker))}
    with (
        pytest.raises(ending) if ending else nullcontext(),
        prepared(kind, tmp_path, {"calc.py": "original"}, options=options) as environment,
        environment.open() as sandbox,
    ):
        says(sandbox, MESS)
        assert leftovers(kind, tmp_path)
        assert kind != "docker" or containers(kind, tmp_path)
        if ending is Cancelled:
            sandbox.run(["sh", "-c", f"sleep 600; : {marker}"])
        elif ending:
            raise ending
    assert leftovers(kind, tmp_path) == []
    assert processes_named(marker) == []
    assert [path.read_text() for path in (tmp_path / "tree").iterdir()] == ["original"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_signal(kind, stop, tmp_path, pytestconfig):
    half = uuid.uuid4().hex
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER, kind, tmp_path, half],
        cwd=pytestconfig.rootpath,
        stderr=subprocess.DEVNULL,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as driver:
        try:
            wait_until(lambda: processes_named(half * 2))
        finally:
            driver.send_signal(stop)
    if stop == signal.SIGKILL:
        wait_until(lambda: not processes_named(half * 2) and not containers(kind, tmp_path))
        wait_until(lambda: not list(tmp_path.glob("temp/*/*")))
        # The next run clears what the killed one left.
        with prepared(kind, tmp_path) as environment, environment.open():
            pass
    assert processes_named(half * 2) == []
    assert leftovers(kind, tmp_path) == []


def next_run():
    with temporary_folder() as folder:
        (folder / "file").touch()


def test_a_temporary_folder_is_removed_only_once_its_owner_is_dead():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", HOLDER], **pipes) as owner:
        folder = Path(owner.stdout.readline().strip())
        next_run()
        assert (folder / "locked").exists()
        owner.kill()
    assert folder.exists()
    next_run()
    assert not folder.exists()


def test_only_our_own_temporary_folders_are_removed(tmp_path, monkeypatch):
    temp = tmp_path / "temp"
    (temp / "selfdebug-checkout/src").mkdir(parents=True)
    (temp / "selfdebug-symlinks.tmp").symlink_to(temp / "selfdebug-checkout")
    os.mkfifo(temp / "selfdebug-pipeline.tmp")
    before = set(temp.rglob("*"))
    next_run()
    assert set(temp.rglob("*")) == before

    (anothers := temp / "selfdebug-anothers.tmp").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: anothers.stat().st_uid + 1)
    next_run()
    assert anothers.exists()


def test_runs_that_start_together_keep_their_folders(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: next_run(), range(400)))
    assert list(tmp_path.glob("temp/*")) == []


def test_a_restarted_sandbox_is_not_taken_for_abandoned(tmp_path):
    with prepared("none", tmp_path, {"calc.py": "1"}) as environment, environment.open() as sandbox:
        sandbox._inner.close()
        sandbox._inner.start()
        next_run()
        assert says(sandbox, "cat calc.py") == "1"
