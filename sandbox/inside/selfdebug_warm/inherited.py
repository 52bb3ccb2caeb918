"""What an import leaves in a process that a fork does not copy, or shares with other forks."""

# ruff: noqa: TID252
from __future__ import annotations

import fcntl
import os
import stat
import sys
from contextlib import suppress

from .edits import Unsafe


def descriptors() -> dict[int, os.stat_result]:
    found = {}
    for name in os.listdir("/dev/fd"):  # noqa: PTH208
        with suppress(OSError):
            found[int(name)] = os.fstat(int(name))
    return found


class State:
    def __init__(self, before: dict[int, os.stat_result]) -> None:
        """Raises Unsafe unless every fork can be given the state of this process."""
        if len(sys._current_frames()) > 1:
            raise Unsafe("the import started a thread")
        with suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            raise Unsafe("the import started a process")
        known = {(status.st_dev, status.st_ino) for status in before.values()}
        self._files: dict[int, tuple[int, int | None]] = {}
        for descriptor, status in descriptors().items():
            if (status.st_dev, status.st_ino) in known or stat.S_ISCHR(status.st_mode):
                continue
            if not stat.S_ISREG(status.st_mode):
                raise Unsafe("the import opened a socket or a pipe")
            reads_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            # The runner captures output in files that are empty and have no name.
            if not reads_only and (status.st_nlink or status.st_size):
                raise Unsafe("the import opened a file to write to")
            offset = os.lseek(descriptor, 0, os.SEEK_CUR)
            self._files[descriptor] = offset, None if reads_only else status.st_size
        self._random = sys.modules.get("random")
        self._seeded = self._random.getstate() if self._random else None

    def restore_own(self) -> None:
        if self._random:  # A fork seeds it anew.
            self._random.setstate(self._seeded)

    def restore_shared(self) -> None:
        """Only while no other fork is at work."""
        for descriptor, (offset, size) in self._files.items():
            if size is not None:
                os.ftruncate(descriptor, size)
            os.lseek(descriptor, offset, os.SEEK_SET)
