"""Runs one command to its end, or to the first cap that it breaks."""

from __future__ import annotations

import os
import resource
import select
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from . import wire

# Counts, weighs and ends the processes that a command started.

PROC = Path("/proc")
CGROUP = Path("/sys/fs/cgroup")
KILL_ROUNDS = 500
KERNEL_COUNTERS = {
    "memory": ("oom_kill", ("memory.events", "memory/memory.oom_control")),
    "processes": ("max", ("pids.events", "pids/pids.events")),
}


class Process(NamedTuple):
    pid: int
    parent: int
    threads: int
    resident: int


def is_contained() -> bool:
    """True as the first process of a PID namespace, where all others are the command's."""
    return os.getpid() == 1


def descendants() -> list[Process]:
    names = os.listdir(PROC) if PROC.is_dir() else []  # noqa: PTH208
    everyone = [found for name in names if name.isdigit() and (found := _read(int(name)))]
    if is_contained():
        return [process for process in everyone if process.pid != 1]
    family: list[Process] = []
    parents = {os.getpid()}
    while parents:
        children = [process for process in everyone if process.parent in parents]
        family += children
        parents = {child.pid for child in children}
    return family


def broken_cap(memory: int, tasks: int) -> str | None:
    family = descendants()
    if sum(process.threads for process in family) > tasks:
        return "processes"
    # Resident sizes are cheap to read, but count twice what a fork shares with its parent.
    if sum(process.resident for process in family) > memory and sum(map(_share, family)) > memory:
        return "memory"
    return None


def kernel_refusals() -> dict[str, int]:
    """How often the container's own cgroup has enforced each cap. Empty if it has none."""
    counts = {}
    for cap, counter, descriptor in _counter_files():
        with suppress(OSError, ValueError):
            words = os.pread(descriptor, 4096, 0).decode().split()
            counts[cap] = int(words[words.index(counter) + 1])
    return counts


@cache
def _counter_files() -> list[tuple[str, str, int]]:
    found = []
    for cap, (counter, files) in KERNEL_COUNTERS.items() if is_contained() else ():
        for name in files:
            with suppress(OSError):
                found.append((cap, counter, os.open(CGROUP / name, os.O_RDONLY)))
    return found


def end_all(group: int) -> None:
    """Kill and reap every descendant, those that left the command's process group included."""
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    while True:
        for pid in [-1] if is_contained() else [process.pid for process in descendants()]:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.001)


def end_others(kept: set[int], rounds: int = KILL_ROUNDS) -> bool:
    """Kill every descendant but these. False if some keep ahead of us by forking."""
    for _ in range(rounds):
        if is_contained():
            others = {int(name) for name in os.listdir(PROC) if name.isdigit()} - {1}  # noqa: PTH208
        else:
            others = {process.pid for process in descendants()}
        if others <= kept:
            return True
        for pid in others - kept:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.002)
    return False


def _read(pid: int) -> Process | None:
    try:
        # The name, in brackets, may hold anything; the numbers follow the last bracket.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
        return Process(pid, int(fields[1]), int(fields[17]), resident)
    except (OSError, IndexError):
        return None


def _share(process: Process) -> int:
    try:
        words = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes().split()
        return int(words[words.index(b"Pss:") + 1]) * 1024
    except (OSError, ValueError):
        return process.resident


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


_lingering: list[tuple[int, IO[bytes]]] = []
"""Commands that may have left a server running, which a closed pipe would kill."""


def has_lingering() -> bool:
    return bool(_lingering)


def end_lingering() -> None:
    while _lingering:
        group, pipe = _lingering.pop()
        end_all(group)
        pipe.close()


def run(order: Mapping[str, Any], caps: Caps, report: int) -> Ending:
    refusals = kernel_refusals()
    try:
        child = start(order, caps)
    except (OSError, ValueError) as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        return Ending(code, None, f"{error}\n".encode(errors="replace"))
    assert child.stdout
    output = Output()
    pipe, lingers = child.stdout, False
    try:
        stopped = _watch(child, pipe.fileno(), output, report, caps, order["seconds"])
        lingers = order["linger"] and not stopped
    finally:
        child.kill()
        code = child.wait()
        reap_orphans(child.pid)
        _lingering.append((child.pid, pipe))
        if not lingers:
            end_all(child.pid)
    output.drain(pipe.fileno())
    if not (lingers and descendants()):
        end_lingering()
    stopped = cap_behind(stopped, refusals, kernel_refusals(), caps, output, report)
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
            if os.read(HOST, 1):  # The host is stopping, and wants the report so far.
                return "time"
            raise HostGone
        for _, earlier in _lingering:
            Output().drain(earlier.fileno())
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
            if broken := broken_cap(caps.memory, caps.processes):
                return broken
            watched = time.monotonic()
    # A fork loop can hit the kernel's limit and give up between two looks.
    return broken_cap(caps.memory, caps.processes) if is_contained() else None


def reap_orphans(child: int) -> None:
    for process in descendants():
        if process.parent == os.getpid() and process.pid != child:
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)


def _set_rlimits(rlimits: Mapping[str, int]) -> None:
    for name, wanted in rlimits.items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (value, value))


# A command that stays, and answers one message after another. The caps hold for each answer.


ANSWER_SECONDS = 5
"""For an answer that has begun, or that is due since its work was stopped."""
MAX_ANSWER = 1 << 16


class Resident:
    def __init__(self, order: Mapping[str, Any], caps: Caps) -> None:
        self._caps = caps
        self._line, theirs = socket.socketpair()
        self._line.settimeout(ANSWER_SECONDS)
        with theirs:
            env = {**order["env"], "SELFDEBUG_LINE": str(theirs.fileno())}
            self._child = start({**order, "env": env}, caps, theirs.fileno())
        assert self._child.stdout
        self._pipe = self._child.stdout
        self._refusals = kernel_refusals()
        self._first: set[int] = set()
        """The runner, and the shells around it."""
        self._kept: set[int] = set()

    def ask(
        self, message: Mapping[str, Any] | None, seconds: float, report: int
    ) -> tuple[dict[str, Any] | None, Ending]:
        """The answer is None if it is gone. Its first answer comes unasked."""
        output, stopped = Output(), None
        try:
            if message:
                self._line.sendall(wire.encode(message))
            stopped = self._wait(output, seconds, report)
            if stopped:
                end_others(self._kept, rounds=3)
            answer = wire.decode(self._read, MAX_ANSWER)[0]
            self._first = self._first or {process.pid for process in descendants()}
            self._kept = self._first.union(answer.pop("keep"))
            code = int(answer.pop("exit_code", 0))
            # Idle forks are spared now, but one of them is the next to be at work.
            if not end_others(self._kept.union(answer.pop("idle", ()))):
                raise EOFError
        except (OSError, EOFError, ValueError, KeyError, TypeError, RecursionError):
            return None, Ending(0, stopped, output.kept())
        output.drain(self._pipe.fileno())
        before, self._refusals = self._refusals, kernel_refusals()
        stopped = cap_behind(stopped, before, self._refusals, self._caps, output, report)
        return answer, Ending(code, stopped, output.kept())

    def end(self) -> None:
        self._line.close()
        self._child.kill()
        self._child.wait()
        end_all(self._child.pid)
        self._pipe.close()

    def _wait(self, output: Output, seconds: float, report: int) -> str | None:
        started = watched = time.monotonic()
        pipe, line = self._pipe.fileno(), self._line.fileno()
        while True:
            ready = select.select([HOST, pipe, line], [], [], WATCH_SECONDS)[0]
            if HOST in ready:
                raise HostGone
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
            if now - watched >= WATCH_SECONDS:
                reap_orphans(self._child.pid)
                if broken := broken_cap(self._caps.memory, self._caps.processes):
                    return broken
                watched = time.monotonic()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self._line.recv(size - len(data))):
                raise EOFError
            data += part
        return data
