"""Runs a test command with a stand-in for its runner first on PATH, and is that stand-in.

A line of the report is `[process, event, time, text]`.
"""

from __future__ import annotations

import codecs
import glob
import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from .runners import Plan, Runner

LOOK_SECONDS = 0.25
MOST_REPORTS = 5000


def main() -> None:
    request = json.loads(Path(os.environ["SELFDEBUG_REQUEST"]).read_bytes())
    report = os.open(os.environ["SELFDEBUG_REPORT"], os.O_WRONLY | os.O_APPEND)
    if len(sys.argv) > 2:
        sys.exit(_stand_in(sys.argv[2], sys.argv[3], sys.argv[4:], request, report))
    shell = [shutil.which("bash") or "/bin/sh", "-c", request["command"]]
    if request["junit"]:
        sys.exit(_with_junit(shell, request, report))
    if request["program"]:
        _put_stand_in(request["program"], _runner(request), request["start"])
    os.execv(shell[0], shell)


def _write(report: int, event: str, text: str) -> None:
    os.write(report, json.dumps([os.getpid(), event, time.monotonic(), text]).encode() + b"\n")


def _runner(request: Mapping[str, Any]) -> Runner:
    runner: Runner = import_module(f".{request['module']}", __package__).RUNNER
    return runner


def _put_stand_in(name: str, runner: Runner, start: str) -> None:
    if not (program := shutil.which(name)):
        return
    folder = Path(tempfile.mkdtemp())
    relay = [sys.executable, "-I", "-S", "-B", "-c", start, sys.argv[1], str(folder), program]
    for file, text in runner.files.items():
        (folder / file).write_text(text)
    runs_tests = " | ".join(f'*" {word} "*' for word in runner.test_words) or "*"
    (folder / name).write_text(
        f"#!/bin/sh\n{runner.prelude}\n"
        f'case " $* " in {runs_tests}) exec {shlex.join(relay)} "$@"; esac\n'
        f'exec {shlex.quote(program)} "$@"\n'
    )
    (folder / name).chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def _stand_in(
    folder: str, program: str, given: list[str], request: Mapping[str, Any], report: int
) -> int:
    plan = _runner(request).plan(program, given, {**request, "folder": folder})
    if plan is None:
        os.execv(program, [program, *given])
    # A runner that a test starts is part of that test.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SELFDEBUG_")}
    env["PATH"] = ":".join(part for part in env["PATH"].split(":") if part != folder)
    if request.get("observe"):
        record = {"argv": [Path(program).name, *given], "directory": str(Path.cwd())}
        os.write(report, json.dumps({**record, "env": env}).encode() + b"\n")
        return 0
    if not plan.arguments:
        return 0
    _write(report, "begin", f"{Path.cwd()}\n{plan.layout}")
    argv = [program, *plan.arguments]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        _relay(child, plan, request["test_seconds"], report)
    _write(report, "end", str(child.returncode))
    # The report has the verdicts, and the rest of `a && b` must run whatever they are.
    return 0


def _relay(child: subprocess.Popen[bytes], plan: Plan, seconds: float, report: int) -> None:
    assert child.stdout
    pipe, decoder = child.stdout.fileno(), codecs.getincrementaldecoder("utf-8")("replace")
    unshown = ""
    quiet_since: dict[int, float] = {}
    while True:
        if select.select([pipe], [], [], LOOK_SECONDS)[0]:
            if not (data := os.read(pipe, 1 << 16)):
                break
            text = decoder.decode(data)
            _write(report, "said", text)
            *lines, unshown = (unshown[-(1 << 20) :] + text).split("\n")
            os.write(1, "".join(map(_readable, lines)).encode(errors="replace"))
            quiet_since = {}
        elif child.poll() is not None:
            break
        else:
            now = time.monotonic()
            tests = _descendants(child.pid, plan.test_process)
            quiet_since = {pid: quiet_since.get(pid, now) for pid in tests}
            if hung := [pid for pid in tests if now - quiet_since[pid] > seconds]:
                _write(report, "hung", "")
                _stop(min(hung), tells_where=plan.dumps_stack)
                quiet_since = {}
    os.write(1, unshown.encode(errors="replace"))


def _stop(pid: int, *, tells_where: bool) -> None:
    with suppress(OSError):
        if tells_where:
            os.kill(pid, signal.SIGQUIT)
            time.sleep(1)
        os.kill(pid, signal.SIGKILL)


def _readable(line: str) -> str:
    if line.startswith('{"'):
        with suppress(ValueError, RecursionError):
            return str(json.loads(line).get("Output", ""))
    return line + "\n"


def _descendants(ancestor: int, pattern: str) -> list[int]:
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(folder.name))
    family, found = list(children.get(ancestor, ())), []
    for pid in family:
        family += children.get(pid, ())
        with suppress(OSError):
            if re.match(pattern, os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes())):
                found.append(pid)
    return found


def _with_junit(shell: list[str], request: Mapping[str, Any], report: int) -> int:
    for stale in _junit_files(request):
        stale.unlink()
    env = {name: value for name, value in os.environ.items() if not name.startswith("SELFDEBUG_")}
    _write(report, "begin", str(Path.cwd()))
    status = subprocess.run(shell, env=env).returncode
    for file in _junit_files(request)[:MOST_REPORTS]:
        if file.is_file() and not file.is_symlink():
            with file.open("rb") as stream:
                _write(report, "file", stream.read(request["junit_bytes"] + 1).decode("latin-1"))
    _write(report, "end", str(status))
    return 0


def _junit_files(request: Mapping[str, Any]) -> list[Path]:
    """What the pattern matches within the tree, by a path with no linked folder in it."""
    root = Path(request["root"]).resolve()
    names = glob.glob(request["junit"], recursive=True)  # noqa: PTH207
    paths = [Path(os.path.abspath(name)) for name in sorted(names)]  # noqa: PTH100
    return [
        path
        for path in paths
        if root in path.parents
        and path.parent.resolve() == path.parent
        and (path.is_symlink() or not path.is_dir())
    ]
