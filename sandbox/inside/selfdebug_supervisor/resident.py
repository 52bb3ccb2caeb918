"""A command that stays, and answers one message after another. The caps hold for each answer."""
# ruff: noqa: TID252 (this package has one name on the host and another inside)

from __future__ import annotations

import os
import select
import socket
import time
from collections.abc import Mapping
from typing import Any

from . import command, processes, wire

ANSWER_SECONDS = 5
"""For an answer that has begun, or that is due since its work was stopped."""
MAX_ANSWER = 1 << 16


class Resident:
    def __init__(self, order: Mapping[str, Any], caps: command.Caps) -> None:
        self._caps = caps
        self._line, theirs = socket.socketpair()
        self._line.settimeout(ANSWER_SECONDS)
        with theirs:
            env = {**order["env"], "SELFDEBUG_LINE": str(theirs.fileno())}
            self._child = command.start({**order, "env": env}, caps, theirs.fileno())
        assert self._child.stdout
        self._pipe = self._child.stdout
        self._refusals = processes.kernel_refusals()
        self._first: set[int] = set()
        """The runner, and the shells around it."""
        self._kept: set[int] = set()

    def ask(
        self, message: Mapping[str, Any] | None, seconds: float, report: int
    ) -> tuple[dict[str, Any] | None, command.Ending]:
        """The answer is None if it is gone. Its first answer comes unasked."""
        output, stopped = command.Output(), None
        try:
            if message:
                self._line.sendall(wire.encode(message))
            stopped = self._wait(output, seconds, report)
            if stopped:
                processes.end_others(self._kept, rounds=3)
            answer = wire.decode(self._read, MAX_ANSWER)[0]
            self._first = self._first or {process.pid for process in processes.descendants()}
            self._kept = self._first.union(answer.pop("keep"))
            code = int(answer.pop("exit_code", 0))
            # Idle forks are spared now, but one of them is the next to be at work.
            if not processes.end_others(self._kept.union(answer.pop("idle", ()))):
                raise EOFError
        except (OSError, EOFError, ValueError, KeyError, TypeError, RecursionError):
            return None, command.Ending(0, stopped, output.kept())
        output.drain(self._pipe.fileno())
        before, self._refusals = self._refusals, processes.kernel_refusals()
        stopped = command.cap_behind(stopped, before, self._refusals, self._caps, output, report)
        return answer, command.Ending(code, stopped, output.kept())

    def end(self) -> None:
        self._line.close()
        self._child.kill()
        self._child.wait()
        processes.end_all(self._child.pid)
        self._pipe.close()

    def _wait(self, output: command.Output, seconds: float, report: int) -> str | None:
        started = watched = time.monotonic()
        pipe, line = self._pipe.fileno(), self._line.fileno()
        while True:
            ready = select.select([command.HOST, pipe, line], [], [], command.WATCH_SECONDS)[0]
            if command.HOST in ready:
                raise command.HostGone
            if line in ready:
                return None
            if pipe in ready:
                if not (data := os.read(pipe, 1 << 20)):
                    raise EOFError
                output.add(data)
            now = time.monotonic()
            if max(output.size, os.fstat(report).st_size) > self._caps.output:
                return "output"
            if now - started > seconds:
                return "time"
            if now - watched >= command.WATCH_SECONDS:
                command.reap_orphans(self._child.pid)
                if broken := processes.broken_cap(self._caps.memory, self._caps.processes):
                    return broken
                watched = time.monotonic()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self._line.recv(size - len(data))):
                raise EOFError
            data += part
        return data
