"""Counts, weighs and ends the processes that a command started."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
