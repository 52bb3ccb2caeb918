"""Stops a test that hangs or floods its captured output."""

# ruff: noqa: TID252
from __future__ import annotations

import faulthandler
import os
import signal
import stat
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from .failures import MAX_TEXT, Place, places

_TICK_SECONDS = 0.2
_GRACE_SECONDS = 3
"""After this much more, code that will not be interrupted loses its process."""


class Interrupted(BaseException):
    """Not an Exception, so that `except Exception` in a retry loop lets it through."""


class FixtureInterrupted(Exception):
    """Around class and module fixtures, unittest survives only an Exception."""


class Watchdog:
    def __init__(self, dump_to: int, output_bytes: int, on_tick: Callable[[], None]) -> None:
        self.verdict: tuple[str, float, list[Place]] | None = None
        """The kind of limit first hit, the seconds that were allowed, and the stack then."""
        self._dump_to = dump_to
        self._output_bytes = output_bytes
        self._on_tick = on_tick
        self._error: type[BaseException] | None = None
        self._seconds = self._deadline = self._kill_at = 0.0
        # Bound now, because tests freeze the clock and fake the file system.
        self.now = time.monotonic
        self._fstat, self._truncate, self._seek = os.fstat, os.ftruncate, os.lseek
        # A child would wait at its exit for faulthandler's thread, which a fork does not copy.
        os.register_at_fork(before=self.rest, after_in_parent=self._set_last_resort)

    def arm(self, seconds: float, error: type[BaseException] = Interrupted) -> None:
        self._seconds, self._deadline, self._error = seconds, self.now() + seconds, error
        with suppress(ValueError):  # Only the main thread may handle signals.
            signal.signal(signal.SIGALRM, self._tick)
            signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        self._set_last_resort()

    def disarm(self) -> None:
        self._error = None
        signal.setitimer(signal.ITIMER_REAL, 0)
        if self._drop_flood():
            self.verdict = self.verdict or ("TooMuchOutput", 0, [])

    def rest(self) -> None:
        """Call off the last resort, before work of unknown length that is not a test's."""
        if self._kill_at:
            self._kill_at = 0.0
            faulthandler.cancel_dump_traceback_later()

    def _set_last_resort(self) -> None:
        """It takes a new thread, which is slow on a busy machine, so quick tests share one."""
        if (
            self._error
            and not self._deadline + 1 < self._kill_at <= self._deadline + _GRACE_SECONDS
        ):
            seconds = max(0, self._deadline - self.now()) + _GRACE_SECONDS
            with suppress(RuntimeError):  # No thread can start at the cap on processes.
                faulthandler.dump_traceback_later(seconds, file=self._dump_to, exit=True)
                self._kill_at = self._deadline + _GRACE_SECONDS

    def _tick(self, _: int, frame: FrameType | None) -> None:
        if not self._error:
            return
        self._on_tick()
        flooded = self._drop_flood()
        if flooded or self.now() >= self._deadline:
            kind = "TooMuchOutput" if flooded else "Timeout"
            stack = places(traceback.walk_stack(frame))[::-1]
            self.verdict = self.verdict or (kind, self._seconds, stack)
            raise self._error(kind)

    def _drop_flood(self) -> bool:
        """Captured output goes to a file, where the sandbox's own cap does not see it."""
        flooded = False
        for descriptor in (1, 2):
            with suppress(OSError):
                file = self._fstat(descriptor)
                if stat.S_ISREG(file.st_mode) and file.st_size > self._output_bytes:
                    flooded = True
                    self._truncate(descriptor, MAX_TEXT)
                    self._seek(descriptor, 0, os.SEEK_END)
        return flooded
