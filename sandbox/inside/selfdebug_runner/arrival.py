"""Runs at the start of every Python process of a job, so it imports next to nothing."""

# pathlib is slow to import.
# ruff: noqa: PTH108, PTH109, PTH110, PTH123

from __future__ import annotations

import os
import sys

from . import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_TESTS = {"--version", "-V", "--help", "-h", "--collect-only", "--co"}
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2")

_process: dict[str, Any] = {}
"""This process as it began. Empty outside a job."""


def start(exchange: str, machine: str, wheels: str) -> None:
    argv = getattr(sys, "orig_argv", None) or _read("/proc/self/cmdline").split("\0")[:-1]
    _process.update(argv=argv, env=dict(os.environ), exchange=exchange, machine=machine)
    try:
        _process["directory"] = os.getcwd()
    except OSError:
        return
    if any("pip" in word for word in argv[1:5]) and os.access(wheels, os.W_OK):
        _keep_downloads(wheels)
    # tox and its like drop our variables, and so do we for the processes that a test starts.
    if not _is_below_a_runner(exchange):
        os.environ.update(
            SELFDEBUG_REQUEST=f"{exchange}/request", SELFDEBUG_REPORT=f"{exchange}/report"
        )
        hooks.install()
        if '"observe"' in _read(f"{exchange}/request", 100):
            import signal

            signal.signal(signal.SIGVTALRM, lambda *_: tell_and_exit())


def tell_and_exit() -> None:
    """In a job's first run, which has a network, a test process only says how it was started."""
    if not _process or not _NO_TESTS.isdisjoint(sys.argv):
        return
    if pool := sys.modules.get("multiprocessing"):
        _leave_pool(pool)
    import json

    record = {name: _process[name] for name in ("env", "directory")}
    record["argv"] = [sys.executable, *(_process["argv"] or ["", *sys.argv])[1:]]
    record["sites"] = [path for path in sys.path if path.endswith("-packages")]
    record["python"] = "{}.{}.{}".format(*sys.version_info)
    with open(os.environ["SELFDEBUG_REPORT"], "a", encoding="utf-8") as report:
        report.write(json.dumps(record) + "\n")
    os._exit(0)


def _leave_pool(multiprocessing: Any) -> None:
    """A pool waits for a worker that has left. So its owner tells, as the test process."""
    import contextlib
    import signal

    for worker in multiprocessing.active_children():
        worker.kill()
    if owner := multiprocessing.parent_process():
        with contextlib.suppress(ProcessLookupError):
            os.kill(owner.pid, signal.SIGVTALRM)
        owner.join()
        os._exit(0)


def installed_copies() -> dict[str, str]:
    """The repo's files by the paths of their installed copies."""
    import json

    text = _read(f"{_process['machine']}/copies.json") if _process else ""
    return dict(json.loads(text or "{}"))


def mark_runner(is_running: bool) -> None:
    if _process:
        marker = f"{_process['exchange']}/runner-{os.getpid()}"
        if is_running:
            os.close(os.open(marker, os.O_CREAT))
        elif os.path.exists(marker):
            os.unlink(marker)


def _is_below_a_runner(exchange: str) -> bool:
    parent = str(os.getppid())
    while parent not in ("", "0", "1"):
        if os.path.exists(f"{exchange}/runner-{parent}"):
            return True
        parent = "".join(_read(f"/proc/{parent}/stat").rpartition(")")[2].split()[1:2])
    return False


def _keep_downloads(wheels: str) -> None:
    """pip has no offline mode, so what it unpacks is kept for it to find again."""
    seen = set()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        path = arguments[0] if event == "open" else None
        if not isinstance(path, str) or "/pip-unpack-" not in path or path in seen:
            return
        if path.endswith(_ARCHIVES) and arguments[1] == "r":
            import shutil

            seen.add(path)
            shutil.copy(path, wheels)

    sys.addaudithook(on_event)


def _read(path: str, size: int = -1) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(size))
    except OSError:
        return ""
