"""Sandbox work beside the main thread's. It shows no progress, and can be called off."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_thread = threading.local()


@contextmanager
def background(threads: int, *, may_stop: bool = False) -> Iterator[ThreadPoolExecutor]:
    """On leaving, waiting work is dropped. Running work is stopped on an error or if `may_stop`."""
    stop = threading.Event()
    stops = (*_stops(), stop)  # Work that is called off takes its own background work with it.
    pool = ThreadPoolExecutor(threads, "background", setattr, (_thread, "stops", stops))
    try:
        yield pool
        if not may_stop:
            pool.shutdown(cancel_futures=True)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def is_in_background() -> bool:
    return bool(_stops())


def is_called_off() -> bool:
    return any(stop.is_set() for stop in _stops())


def _stops() -> tuple[threading.Event, ...]:
    return getattr(_thread, "stops", ())
