"""Learns from the kernel whether anything wrote to a tree, which spares looking at every file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_WRITES = 0xFCE
"""inotify's MODIFY, ATTRIB, CLOSE_WRITE, both MOVEDs, CREATE, DELETE, and the same of itself."""


class Watch:
    """Where inotify is missing or used up, it always reports writes."""

    def __init__(self) -> None:
        self._events, self._is_whole = -1, False
        with suppress(ImportError, AttributeError, OSError):
            import ctypes

            self._library: Any = ctypes.CDLL(None)
            self._events = self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def cover(self, folders: Iterable[str]) -> None:
        self._is_whole = self._events >= 0 and all(
            self._library.inotify_add_watch(self._events, os.fsencode(folder), _WRITES) >= 0
            for folder in folders
        )
        self.saw_writes()

    def saw_writes(self) -> bool:
        """Since the last call."""
        seen = not self._is_whole
        with suppress(OSError):
            while os.read(self._events, 1 << 16):
                seen = True
        return seen

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._events)
