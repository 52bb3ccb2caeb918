"""Answers the host's orders on standard input until it closes, which ends the sandbox."""

from __future__ import annotations

import io
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from . import command, tree, wire
from .command import Resident
from .tree import Watch

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
_CACHES = frozenset(("__pycache__", ".pytest_cache", ".hypothesis"))

Changes = dict[str, Optional[tree.Entry]]
Answered = tuple[Optional[dict[str, Any]], command.Ending]


class Supervisor:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._caps = command.Caps(**settings["caps"])
        self._root, self._home = Path(settings["root"]), Path(settings["home"])
        self._request, self._report = Path(settings["request"]), Path(settings["report"])
        self._scratch = [Path(folder) for folder in settings["scratch"]]
        for folder in [*self._scratch, self._report.parent]:
            folder.mkdir(parents=True, exist_ok=True)
        base, keeps_times = settings["base"], settings["keeps_times"]
        self._tree = tree.Tree(Path(base), self._root, keeps_times) if base else None
        self._resident: Resident | None = None
        self._watch: Watch | None = None
        self._emptied: dict[Path, set[str]] = {}
        """What the scratch folders hold when they count as empty: the way to their mounts."""

    def reset(self, order: Mapping[str, Any], body: bytes) -> bytes:
        assert self._tree
        self.dismiss()
        command.end_lingering()
        self._empty_scratch()
        self._tree.reset(_changes(order, body))
        return wire.encode({})

    def run(self, order: Mapping[str, Any], body: bytes) -> bytes:
        self.dismiss()
        self._put_request(body)
        answer = self._reported(lambda report: (None, command.run(order, self._caps, report)))
        if self._tree and not order["linger"]:
            self._tree.save_bytecode()
        return answer

    def keep(self, order: Mapping[str, Any], body: bytes) -> bytes:
        """Start a command that stays, until the next plain run or reset."""
        self.dismiss()
        self._put_request(body)
        assert self._tree
        self._tree.put_back_bytecode()

        def start(report: int) -> Answered:
            self._resident, self._watch = Resident(order, self._caps), Watch()
            return self._resident.ask(None, order["seconds"], report)

        return self._reported(start)

    def ask(self, order: Mapping[str, Any], body: bytes) -> bytes:
        """Make the tree as a reset would, but for cached bytecode, and pass on a message."""
        resident, changes = self._resident, _changes(order, body)
        assert resident and self._tree and self._watch
        if self._scratch_is_used():
            self._empty_scratch()
        if self._watch.saw_writes() or order["importing"] or not self._tree.rewrite(changes):
            self._restore(changes)
        self._watch.saw_writes()

        def ask(report: int) -> Answered:
            answer, ending = resident.ask(order["message"], order["seconds"], report)
            if answer is not None and order["importing"]:
                answer["left_files"] = self._keep_only_bytecode(changes)
            return answer, ending

        return self._reported(ask)

    def dismiss(self) -> None:
        if self._resident and self._watch:
            self._resident.end()
            self._watch.close()
        self._resident = self._watch = None

    def _restore(self, changes: Changes) -> set[str]:
        assert self._tree and self._watch
        differed = self._tree.reset(changes, bytecode=True)
        self._watch.cover(f"{self._root}/{folder}" for folder in self._tree.folders())
        return differed

    def _keep_only_bytecode(self, changes: Changes) -> bool:
        """Returns whether an import had left files that its tests may need."""
        assert self._tree
        self._tree.adopt_bytecode()
        left = [name for name in self._restore(changes) if _CACHES.isdisjoint(name.split("/"))]
        return self._scratch_is_used() or bool(left)

    def _scratch_is_used(self) -> bool:
        try:
            return any(set(os.listdir(path)) != names for path, names in self._emptied.items())  # noqa: PTH208
        except OSError:
            return True

    def _empty_scratch(self) -> None:
        for folder in self._scratch:
            tree.empty(folder, keep=self._root)
        tree.make_folder(self._home)
        self._emptied, pending = {}, list(self._scratch)
        while pending:
            folder = pending.pop()
            below = list(folder.iterdir())
            self._emptied[folder] = {path.name for path in below}
            pending += (p for p in below if p.is_dir() and p != self._root and not p.is_mount())

    def _put_request(self, body: bytes) -> None:
        tree.empty(self._report.parent, keep=self._root)
        self._request.write_bytes(body)

    def _reported(self, work: Callable[[int], Answered]) -> bytes:
        tree.remove(self._report)
        # Held open, so that what the command leaves under this name is never opened.
        with self._report.open("x+b") as report:
            started = time.monotonic()
            answer, ending = work(report.fileno())
            if answer is None:
                self.dismiss()
            fields = {
                "answer": answer,
                "exit_code": ending.exit_code,
                "stopped": ending.stopped,
                "left_running": command.has_lingering(),
                "seconds": time.monotonic() - started,
                "output_size": len(ending.output),
            }
            size = min(os.fstat(report.fileno()).st_size, self._caps.output)
            return wire.encode(fields, ending.output + report.read(size))


def _changes(order: Mapping[str, Any], body: bytes) -> Changes:
    contents = io.BytesIO(body)
    changes: Changes = dict.fromkeys(order["deleted"])
    for name, size, executable in order["written"]:
        changes[name] = tree.Entry("written", executable, contents.read(size))
    return changes


def main() -> None:
    settings, _ = wire.decode(_read, sys.maxsize)
    _take_position(settings["user"])
    if settings["temporary"]:
        Path(settings["temporary"]).mkdir(0o700, exist_ok=True)
    supervisor = Supervisor(settings)
    deeds = {deed: getattr(supervisor, deed) for deed in ("reset", "run", "keep", "ask")}
    try:
        answer = wire.encode({})
        while True:
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()
            order, body = wire.decode(_read, sys.maxsize)
            answer = deeds[order["do"]](order, body)
    except (command.HostGone, BrokenPipeError):
        supervisor.dismiss()
        command.end_lingering()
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
