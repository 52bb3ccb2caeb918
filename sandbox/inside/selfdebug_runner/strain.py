"""Makes a run unlucky on purpose: a machine under load, or a clock at an awkward moment."""

from __future__ import annotations

import datetime
import gc
import os
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

_LONGEST_START, _LONGEST_PAUSE = 0.15, 0.004
_PAUSE_SECONDS = 2
"""In all, for one thread, so that a busy test still ends in time."""
_INSTANT = 0.001
_LEAD = 600


def strain(is_own: Callable[[str], object]) -> Callable[[], None]:
    """Applies what the variables ask for. Returns what to call as each test begins."""
    seed, moment = os.environ.pop("SELFDEBUG_LOAD", ""), os.environ.pop("SELFDEBUG_CLOCK", "")
    if seed:
        _slow_down(random.Random(seed), is_own)
    return _Clock(moment).begin_test if moment else lambda: None


def _slow_down(dice: random.Random, is_own: Callable[[str], object]) -> None:
    """As a busy scheduler would: threads start late, and the repo's code stalls around calls."""
    sleep, ident, main = time.sleep, threading.get_ident, threading.get_ident()
    thread = threading.local()
    visits: Counter[tuple[str, int]] = Counter()

    def stall(frame: FrameType, event: str, _: object) -> None:
        if not hasattr(thread, "paused"):
            thread.paused = 0.0
            sleep(0 if ident() == main else _LONGEST_START * dice.random() ** 8)
        place = (frame.f_code.co_filename, frame.f_lineno)
        if thread.paused < _PAUSE_SECONDS and is_own(place[0]):
            visits[place] += 1
            if dice.random() * (50 + visits[place]) < 25:  # A hot line stalls less and less.
                thread.paused += (pause := dice.uniform(0, _LONGEST_PAUSE))
                sleep(pause)

    sys.setswitchinterval(1e-5)
    threading.setprofile(stall)
    sys.setprofile(stall)


class _Clock:
    """A test's first reading is the last instant of the given second, and its next is later."""

    def __init__(self, moment: str) -> None:
        self._real = time.time
        self._edge = datetime.datetime.fromisoformat(moment).timestamp() + 1
        self._offset = self._edge - _LEAD - self._real()
        self._has_begun = self._is_due = False
        time.time, time.time_ns = self.now, lambda: int(self.now() * 1e9)
        for name in ("localtime", "gmtime", "ctime"):
            setattr(time, name, self._by_default(getattr(time, name)))
        strftime = time.strftime
        vars(time)["strftime"] = lambda form, at=None: strftime(form, at or time.localtime())
        utc = datetime.timezone.utc
        _set(datetime.date, "today", lambda cls: cls.fromtimestamp(self.now()))
        _set(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(self.now(), tz))
        _set(datetime.datetime, "utcnow", lambda cls: cls.now(utc).replace(tzinfo=None))

    def begin_test(self) -> None:
        self._is_due |= not self._has_begun
        self._has_begun = True

    def now(self) -> float:
        # A log record's time is seldom what a test is about.
        if self._is_due and sys._getframe(1).f_globals.get("__name__") != "logging":
            self._is_due, self._offset = False, self._edge - self._real()
            return self._edge - _INSTANT
        return self._real() + self._offset

    def _by_default(self, convert: Callable[[float], object]) -> Callable[..., object]:
        return lambda seconds=None: convert(self.now() if seconds is None else seconds)


def _set(built_in: type, name: str, method: Callable[..., Any]) -> None:
    """In the type itself: a subclass would fail `isinstance`, and miss earlier imports."""
    with suppress(ImportError, AttributeError):  # Other interpreters keep their real calendar.
        import ctypes

        modified = ctypes.pythonapi.PyType_Modified
        gc.get_referents(built_in.__dict__)[0][name] = classmethod(method)
        modified(ctypes.py_object(built_in))
