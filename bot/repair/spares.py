"""Sandboxes that open before they are needed and close after, while other work goes on."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from selfdebug.sandbox.contract import Environment, Isolation, Sandbox
from selfdebug.sandbox.languages.choice import is_python

_THREADS = 4

_Opening = Future[tuple[Sandbox, ExitStack]]


def can_spare(environment: Environment) -> bool:
    """Services and compilers' caches are dear to have twice, and unconfined runs share ports."""
    recipe = environment.recipe
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    is_light = is_python(recipe) and not recipe.services
    return is_light and environment.isolation is not Isolation.NONE and (cores or 1) > 1


class Spares:
    """Called from one thread. Each sandbox is lent once, with nothing run in it."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._stock: deque[_Opening] = deque()
        self._pool = ThreadPoolExecutor(_THREADS, "spare sandbox")

    def stock(self, count: int) -> None:
        while len(self._stock) < count:
            self._stock.append(self._pool.submit(self._open))

    @contextmanager
    def lend(self) -> Iterator[Sandbox]:
        self.stock(1)
        opening = self._stock.popleft()
        try:
            yield opening.result()[0]
        finally:
            self._pool.submit(_close, opening)

    def release(self) -> None:
        while self._stock:
            self._pool.submit(_close, self._stock.popleft())

    def close(self) -> None:
        self.release()
        self._pool.shutdown()

    def _open(self) -> tuple[Sandbox, ExitStack]:
        held = ExitStack()
        return held.enter_context(self._environment.open()), held


def _close(opening: _Opening) -> None:
    if not opening.exception():
        opening.result()[1].close()
