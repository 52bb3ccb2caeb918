"""Copies, while a fork is idle, the pages of memory that it would otherwise copy as it works.

Reference counts make Python write to all that it reads. In a virtual machine, those copies are
about half of a short test's time.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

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
        for region in Path("/proc/self/maps").read_text().splitlines():
            span, access = region.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if access == "rw-p" and end - start <= _LARGEST_REGION:
                pagemap.seek(start // _PAGE * 8)
                own = pagemap.read((end - start) // _PAGE * 8)[7::8].translate(_IS_OWN)
                for run in re.finditer(b"\x01+", own):
                    runs.append((start + run.start() * _PAGE, len(run[0]) * _PAGE))
    return runs
