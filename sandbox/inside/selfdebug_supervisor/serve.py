"""Answers the host's orders on standard input until it closes, which ends the sandbox."""
# ruff: noqa: TID252 (this package has one name on the host and another inside)

from __future__ import annotations

import io
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import command, tree, wire

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._caps = command.Caps(**settings["caps"])
        self._root, self._home = Path(settings["root"]), Path(settings["home"])
        self._request, self._report = Path(settings["request"]), Path(settings["report"])
        self._scratch = [Path(folder) for folder in settings["scratch"]]
        for folder in [*self._scratch, self._report.parent]:
            folder.mkdir(parents=True, exist_ok=True)
        self._tree = tree.Tree(Path(settings["base"]), self._root) if settings["base"] else None

    def reset(self, order: Mapping[str, Any], body: bytes) -> bytes:
        assert self._tree
        contents = io.BytesIO(body)
        changes: dict[str, tree.Entry | None] = dict.fromkeys(order["deleted"])
        for name, size, executable in order["written"]:
            changes[name] = tree.Entry("written", executable, contents.read(size))
        for folder in self._scratch:
            tree.empty(folder, keep=self._root)
        tree.make_folder(self._home)
        self._tree.reset(changes)
        return wire.encode({})

    def run(self, order: Mapping[str, Any], body: bytes) -> bytes:
        tree.empty(self._report.parent, keep=self._root)
        self._request.write_bytes(body)
        # Held open, so that what the command leaves under this name is never opened.
        with self._report.open("x+b") as report:
            started = time.monotonic()
            ending = command.run(order, self._caps, report.fileno())
            fields = {
                "exit_code": ending.exit_code,
                "stopped": ending.stopped,
                "seconds": time.monotonic() - started,
                "output_size": len(ending.output),
            }
            size = min(os.fstat(report.fileno()).st_size, self._caps.output)
            return wire.encode(fields, ending.output + report.read(size))


def main() -> None:
    settings, _ = wire.decode(_read, sys.maxsize)
    _take_position(settings["user"])
    if settings["temporary"]:
        Path(settings["temporary"]).mkdir(0o700, exist_ok=True)
    try:
        supervisor = Supervisor(settings)
        answer = wire.encode({})
        while True:
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()
            order, body = wire.decode(_read, sys.maxsize)
            answer = {"reset": supervisor.reset, "run": supervisor.run}[order["do"]](order, body)
    except (command.HostGone, BrokenPipeError):
        # Ours to clear, as a host that was killed cannot.
        if settings["temporary"]:
            tree.remove(Path(settings["temporary"]))


def _read(size: int) -> bytes:
    data = sys.stdin.buffer.read(size)
    if len(data) < size:
        raise command.HostGone
    return data


def _take_position(user: list[int] | None) -> None:
    """Give up root, and put ourselves out of the reach of commands that run as the same user."""
    if user and os.getuid() != user[0]:
        os.setgroups([])
        os.setgid(user[1])
        os.setuid(user[0])
    os.umask(0o022)
    # The first process of a namespace gets only the signals that it has a handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
