"""Forks of the runner, and the messages between each and its parent."""

from __future__ import annotations

import gc
import os
import re
import select
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .runner import renew, wire

Message = dict[str, Any]

_LOOK_SECONDS = 0.05
_parent: list[Line] = []
"""In a candidate's fork, the line to its parent."""


class Line:
    """One end of a pair of sockets."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)

    def send(self, message: Message) -> None:
        data = memoryview(wire.encode(message))
        while data:
            data = data[os.write(self.descriptor, data) :]

    def receive(self) -> Message:
        """Raises EOFError once the other end is gone."""
        return wire.decode(self._read, 1 << 30)[0]

    def close(self) -> None:
        os.close(self.descriptor)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            part = os.read(self.descriptor, size - len(data))
            if not part:
                raise EOFError
            data += part
        return data


class Fork:
    """Like os.fork, this returns twice: `pid` is 0 in the fork, which has closed `others`."""

    def __init__(self, others: Iterable[Line]) -> None:
        ours, theirs = (Line(end.detach()) for end in socket.socketpair())
        gc.freeze()  # Or the collector would write to every page, and so copy it.
        self.pid = os.fork()
        self.line = ours if self.pid else theirs
        self._status: int | None = None
        for line in [theirs] if self.pid else [ours, *others]:
            line.close()

    def is_alive(self) -> bool:
        self._reap(os.WNOHANG)
        return self._status is None

    def answer(self) -> Message:
        """Its next message, or else how it ended."""
        # Not just a wait for the line to close, as what it forked may hold that open.
        while not (ready := self._has_news(_LOOK_SECONDS)) and self.is_alive():
            pass
        with suppress(EOFError, OSError, ValueError):
            if ready or self._has_news(0):
                return self.line.receive()
        self._reap(0)
        code = os.waitstatus_to_exitcode(self._status or 0)
        return {"exit_code": code if code >= 0 else 128 - code}

    def kill(self) -> None:
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        self._reap(0)
        self.line.close()

    def _has_news(self, seconds: float) -> bool:
        return bool(select.select([self.line.descriptor], [], [], seconds)[0])

    def _reap(self, options: int) -> None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, options)
            self._status = status if pid else None


def begin_candidate(parent: Line, request: Message) -> None:
    _parent.append(parent)
    # Cached bytecode is the unpatched tree's, and is to stay so.
    sys.dont_write_bytecode = True
    renew(request)


def end_candidate(code: int) -> NoReturn:
    """Without the interpreter's clean-up, and ahead of the kernel's: both outlast most tests."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream:
                stream.flush()
    parent = _parent[0]
    with suppress(OSError):
        parent.send({"exit_code": code})
        os.read(parent.descriptor, 1)  # The parent may look at our memory, and then kills us.
    os._exit(code)


# Copies, while a fork is idle, the pages of memory that it would otherwise copy as it works.
#
# Reference counts make Python write to all that it reads. In a virtual machine, those copies are
# about half of a short test's time.

_POPULATE_WRITE = 23  # From Linux 5.14. It changes no byte, and older kernels refuse it.
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MOST_PAGES = 4000
_LARGEST_REGION = 1 << 28
_LEARNS_FROM = 3
"""The first forks are unlike the rest, as their parent is still filling its caches."""
_IS_OWN = bytes(byte & 1 for byte in range(256))
"""The lowest bit of a pagemap entry's top byte says that no other process has the page."""


class Pages:
    def __init__(self) -> None:
        self._runs: list[tuple[int, int]] = []
        self._forks = 0

    def learn_from(self, pid: int) -> None:
        """`pid` is a fork that has done its work."""
        self._forks += 1
        if self._forks == _LEARNS_FROM:
            with suppress(ImportError, AttributeError, OSError, ValueError):
                import ctypes

                self._advise: Any = ctypes.CDLL(None).madvise
                self._advise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
                runs = _written(pid)
                if sum(size for _, size in runs) <= _MOST_PAGES * _PAGE:
                    self._runs = runs

    def copy_ahead(self) -> None:
        for start, size in self._runs:
            self._advise(start, size, _POPULATE_WRITE)


def _written(pid: int) -> list[tuple[int, int]]:
    runs = []
    with Path(f"/proc/{pid}/pagemap").open("rb", buffering=0) as pagemap:
        for region in Path("/proc/self/maps").read_text("latin-1").splitlines():
            span, access = region.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if access == "rw-p" and end - start <= _LARGEST_REGION:
                pagemap.seek(start // _PAGE * 8)
                own = pagemap.read((end - start) // _PAGE * 8)[7::8].translate(_IS_OWN)
                for run in re.finditer(b"\x01+", own):
                    runs.append((start + run.start() * _PAGE, len(run[0]) * _PAGE))
    return runs
