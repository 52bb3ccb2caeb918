"""Runs a WSGI application under gunicorn, and beside it one other process if need be."""

import gc
import logging
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

from gunicorn.app.base import BaseApplication  # type: ignore[import-untyped]
from gunicorn.arbiter import Arbiter  # type: ignore[import-untyped]

from selfdebug.bot.errors import EnvironmentFault

THREADS = 64
_GRACE_SECONDS = 15
_CHILD_GRACE_SECONDS = 40
_RESTART_SECONDS = 5
_NICENESS = 3
"""With more, a worker starves while it holds SQLite's write lock, for which deliveries wait."""

log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise EnvironmentFault(
            f"cannot listen on {host} port {port} ({cause}); give another --host or --port"
        ) from None


def lower_priority(leader: int) -> None:
    """Of a session that has just begun. Linux shares the CPU among sessions first."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, leader, os.nice(0) + _NICENESS)
        Path(f"/proc/{leader}/autogroup").write_text(str(_NICENESS))


class ChildProcess:
    """A child process that gives way to the server, and is started again when it dies."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        self._command, self._environ = command, environ
        self._process: subprocess.Popen[bytes] | None = None
        self._due = 0.0

    def keep_alive(self) -> None:
        if (self._process and self._process.poll() is None) or time.monotonic() < self._due:
            return
        if self._process:
            log.warning("The worker has died; starting another")
        self._process = subprocess.Popen(
            self._command, env=self._environ, stdin=subprocess.DEVNULL, start_new_session=True
        )
        lower_priority(self._process.pid)
        self._due = time.monotonic() + _RESTART_SECONDS

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(_CHILD_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()


class _Application(BaseApplication):  # type: ignore[misc]
    def __init__(self, make: Callable[[], WSGIApplication], options: dict[str, Any]) -> None:
        self.load = make
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)


class _Arbiter(Arbiter):  # type: ignore[misc]
    child: ChildProcess | None = None

    def manage_workers(self) -> None:
        super().manage_workers()
        if self.child:
            self.child.keep_alive()


def run_server(
    make: Callable[[], WSGIApplication],
    listener: socket.socket,
    child: ChildProcess | None = None,
) -> None:
    """Ends the process. On SIGTERM it first answers what it has taken, then stops the child.

    `make` is called after the fork.
    """
    options: dict[str, Any] = {
        "bind": f"fd://{listener.detach()}",
        "worker_class": "gthread",
        "workers": 1,
        "threads": THREADS,
        "timeout": 120,
        "graceful_timeout": _GRACE_SECONDS,
        "loglevel": "warning",
        "control_socket_disable": True,
        # Else each full collection walks all that was imported, while every request waits.
        "post_worker_init": lambda _: gc.freeze(),
        "post_fork": lambda _, __: _keep_to_one_core(),
    }
    if child:
        options["on_exit"] = lambda _: child.stop()
    arbiter = _Arbiter(_Application(make, options))
    arbiter.child = child
    arbiter.run()


def _keep_to_one_core() -> None:
    """Threads share the GIL anyway, and on a busy machine it is slow to pass between cores."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, [random.choice([*os.sched_getaffinity(0)])])
