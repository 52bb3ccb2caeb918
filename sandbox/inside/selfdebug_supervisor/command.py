"""Runs one command to its end, or to the first cap that it breaks."""
# ruff: noqa: TID252 (this package has one name on the host and another inside)

from __future__ import annotations

import os
import resource
import select
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import processes

KEPT_START = 256 * 1024
KEPT_END = 768 * 1024
WATCH_SECONDS = 0.04
HOST = 0


class HostGone(Exception):
    """The host closed our input, or died."""


class Caps(NamedTuple):
    memory: int
    processes: int
    output: int
    rlimits: Mapping[str, int]


class Output:
    """Keeps the start and the end of a stream of any length."""

    def __init__(self) -> None:
        self.size = 0
        self._start = bytearray()
        self._end = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_START - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[:-KEPT_END]

    def drain(self, pipe: int) -> None:
        while select.select([pipe], [], [], 0)[0] and (data := os.read(pipe, 1 << 20)):
            self.add(data)

    def kept(self) -> bytes:
        left_out = self.size - len(self._start) - len(self._end)
        gap = f"\n[... {left_out} bytes left out ...]\n".encode() if left_out else b""
        return bytes(self._start + gap + self._end)


class Ending(NamedTuple):
    exit_code: int
    stopped: str | None
    output: bytes


def start(order: Mapping[str, Any], caps: Caps, *descriptors: int) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        order["argv"],
        cwd=order["directory"],
        env=order["env"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=descriptors,
        start_new_session=True,
        preexec_fn=lambda: _set_rlimits(caps.rlimits),
    )
    with suppress(OSError):
        # If memory does run out, the kernel should pick the command and nothing else.
        Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
    return child


def run(order: Mapping[str, Any], caps: Caps, report: int) -> Ending:
    refusals = processes.kernel_refusals()
    try:
        child = start(order, caps)
    except (OSError, ValueError) as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        return Ending(code, None, f"{error}\n".encode(errors="replace"))
    assert child.stdout
    output = Output()
    with child.stdout as pipe:
        try:
            stopped = _watch(child, pipe.fileno(), output, report, caps, order["seconds"])
        finally:
            child.kill()
            code = child.wait()
            processes.end_all(child.pid)
        output.drain(pipe.fileno())
    stopped = cap_behind(stopped, refusals, processes.kernel_refusals(), caps, output, report)
    return Ending(code if code >= 0 else 128 - code, stopped, output.kept())


def cap_behind(
    stopped: str | None,
    refused_before: Mapping[str, int],
    refused: Mapping[str, int],
    caps: Caps,
    output: Output,
    report: int,
) -> str | None:
    """The kernel may have enforced a cap, or the output passed its own, between two looks."""
    flooded = max(output.size, os.fstat(report).st_size) > caps.output
    enforced = (cap for cap, count in refused.items() if count > refused_before[cap])
    return next(enforced, stopped or ("output" if flooded else None))


def _watch(
    child: subprocess.Popen[bytes],
    pipe: int,
    output: Output,
    report: int,
    caps: Caps,
    seconds: float,
) -> str | None:
    started = watched = time.monotonic()
    sources = [HOST, pipe]
    while child.poll() is None:
        # The end of the output usually comes just before the exit, so then look more often.
        wait = WATCH_SECONDS if pipe in sources else 0.002
        ready = select.select(sources, [], [], wait)[0]
        if HOST in ready:
            raise HostGone
        if pipe in ready:
            data = os.read(pipe, 1 << 20)
            output.add(data)
            if not data:
                sources.remove(pipe)
        now = time.monotonic()
        if max(output.size, os.fstat(report).st_size) > caps.output:
            return "output"
        if now - started > seconds:
            return "time"
        if now - watched >= WATCH_SECONDS:
            reap_orphans(child.pid)
            if broken := processes.broken_cap(caps.memory, caps.processes):
                return broken
            watched = time.monotonic()
    # A fork loop can hit the kernel's limit and give up between two looks.
    return processes.broken_cap(caps.memory, caps.processes) if processes.is_contained() else None


def reap_orphans(child: int) -> None:
    for process in processes.descendants():
        if process.parent == os.getpid() and process.pid != child:
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)


def _set_rlimits(rlimits: Mapping[str, int]) -> None:
    for name, wanted in rlimits.items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (value, value))
