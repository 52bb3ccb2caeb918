"""The resident: it runs no sample itself, so each fork starts from the same state."""
# ruff: noqa: TID252 (this package has one name on the host and another inside)

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import site
import socket
from collections.abc import Callable
from typing import Any

from .sample import run_sample

PR_SET_DUMPABLE = 4
COMMON = ("collections", "functools", "heapq", "itertools", "math", "re", "string", "typing")


def main() -> None:
    wire: Any = importlib.import_module("selfdebug_supervisor.wire")
    for name in COMMON:
        importlib.import_module(name)
    site.setquit()
    line = socket.socket(fileno=int(os.environ.pop("SELFDEBUG_LINE")))
    report = os.environ.pop("SELFDEBUG_REPORT")
    reader = line.makefile("rb")
    # A sample runs as the same user, and could otherwise write to our memory.
    prctl: Callable[..., object] = getattr(ctypes.CDLL(None), "prctl", lambda *_: None)
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    gc.freeze()
    code = 0
    while True:
        line.sendall(wire.encode({"keep": [], "exit_code": code}))
        if not reader.peek(1):
            return
        job = wire.decode(reader.read, 1 << 30)[0]
        if not (pid := os.fork()):
            try:
                reader.close()
                line.close()
                prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
                run_sample(job, os.open(report, os.O_WRONLY | os.O_APPEND))
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
