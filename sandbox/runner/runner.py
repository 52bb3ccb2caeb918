"""Runs the repo's tests and checks on a tree plus changes, each time from a clean copy."""

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Unpack

from selfdebug.sandbox.contract import (
    Changes,
    Isolation,
    SandboxError,
)
from selfdebug.sandbox.job.environment import Environment, JobSandbox
from selfdebug.sandbox.languages.registry import language_of
from selfdebug.sandbox.results import RunOptions, SuiteRun
from selfdebug.sandbox.runner.checks import Watched
from selfdebug.sandbox.runner.job import needs_steps, run_at_step, run_job, warm_command
from selfdebug.sandbox.runner.rebuilds import Rebuilds
from selfdebug.sandbox.seeds import Seeds, seeded

MOST_AT_ONCE = 4
"""Jobs or shards. Each may take all the memory that a sandbox is allowed."""

_Opening = Future[tuple[JobSandbox, ExitStack]]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def can_spare(environment: Environment) -> bool:
    """Services and build caches are expensive to have twice, and unconfined runs share ports."""
    recipe = environment.recipe
    is_light = language_of(recipe).virtualenv and not recipe.junit and not recipe.services
    return is_light and environment.isolation is not Isolation.NONE and usable_cores() > 1


class SandboxPool:
    """Opens sandboxes before they are needed and closes them after, in the background.

    Each sandbox is lent once, with nothing run in it.
    """

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._stock: deque[_Opening] = deque()
        self._pool = ThreadPoolExecutor(MOST_AT_ONCE, "spare sandbox")
        self._lock = threading.RLock()

    def stock(self, count: int) -> None:
        with self._lock:
            while len(self._stock) < count:
                self._stock.append(self._pool.submit(self._open))

    @contextmanager
    def lend(self) -> Iterator[JobSandbox]:
        with self._lock:
            self.stock(1)
            opening = self._stock.popleft()
        try:
            yield opening.result()[0]
        finally:
            self._pool.submit(_close, opening)

    def release(self) -> None:
        with self._lock:
            while self._stock:
                self._pool.submit(_close, self._stock.popleft())

    def close(self) -> None:
        self.release()
        self._pool.shutdown()

    def _open(self) -> tuple[JobSandbox, ExitStack]:
        with ExitStack() as held:
            sandbox = held.enter_context(self._environment.open())
            sandbox.reset({})  # That of a job without tests starts only at its first use.
            return sandbox, held.pop_all()


def _close(opening: _Opening) -> None:
    if not opening.exception():
        opening.result()[1].close()


WORTH_A_SANDBOX = 1
"""The seconds of a suite, from which a second sandbox saves more than it costs."""

Run = Callable[["TestRunner"], SuiteRun]


@dataclass(frozen=True)
class TestRunner:
    environment: Environment
    sandbox: JobSandbox
    rebuilds: Rebuilds
    issue_test: Changes = field(default_factory=dict)
    """Part of the red tree: the test that reproduces an issue."""
    seeds: Seeds = field(default_factory=dict)
    """Held in every run that names no others."""
    own_baseline: bool = True
    """False if tests are presumed to pass on CI's word, and may well fail here."""
    elsewhere: frozenset[str] = frozenset()
    """Steps that another sandbox runs, and that a run of everything therefore leaves out."""
    spares: SandboxPool | None = None
    """Of `environment`. None where sandboxes are opened one at a time."""

    @property
    def test_command(self) -> str:
        return seeded(self.environment.recipe.test, self.seeds)

    def run(
        self,
        changes: Changes,
        only: Collection[str] | None = None,
        **options: Unpack[RunOptions],
    ) -> SuiteRun:
        options.setdefault("seeds", self.seeds)
        if self.elsewhere and only is None:
            options["skip"] = self.elsewhere.union(options.get("skip", ()))
        return run_job(self.holding(changes), {**self.issue_test, **changes}, only, **options)

    @property
    def warm_command(self) -> str:
        return seeded(warm_command(self.environment), self.seeds)

    def needs_steps(self, changes: Changes) -> bool:
        """Whether the tests see `changes` only after a job's earlier steps have run."""
        return needs_steps(self.environment, changes)

    def at_step(
        self,
        step_id: str,
        changes: Changes,
        command: str,
        fetch: Collection[str] = (),
        *,
        online: bool = False,
    ) -> Watched:
        """Runs a command in a step's place, and fetches those files if it rewrites them.

        Code in `changes` must not run `online`, where a job has the install proxy.
        """
        whole = {**self.issue_test, **changes}
        if online:
            with self.environment.open(online=True) as connected:
                connected.reset(whole)
                return run_at_step(connected, step_id, whole, command, fetch)
        return run_at_step(self.holding(changes), step_id, whole, command, fetch)

    def holding(self, changes: Changes) -> JobSandbox:
        """A sandbox just reset to the red tree plus `changes`, with the dependencies they name."""
        sandbox = self.rebuilds.sandbox_for(changes) or self.sandbox
        sandbox.reset({**self.issue_test, **changes})
        return sandbox

    @contextmanager
    def fresh(self) -> Iterator["TestRunner"]:
        """The same runner in a sandbox where no candidate has run."""
        opening = self.spares.lend() if self.spares else self.environment.open()
        with opening as sandbox, self.rebuilds.fresh() as rebuilds:
            yield replace(self, sandbox=sandbox, rebuilds=rebuilds)

    def has_room_for(self, changes: Changes) -> bool:
        """Whether several sandboxes may run them at once."""
        return bool(self.spares) and not self.rebuilds.affects(changes)

    def expect(self, sandboxes: int) -> None:
        """Begin to open those that `fresh` and `side_by_side` will want."""
        if self.spares:
            self.spares.stock(sandboxes)

    def side_by_side(self, here: Run, there: Run) -> tuple[SuiteRun, SuiteRun]:
        """The second in a fresh sandbox, if one can be had. Neither may need a rebuild."""
        if not (spares := self.spares):
            return here(self), there(self)
        lent: Future[JobSandbox] = Future()

        def in_a_spare() -> SuiteRun | None:
            with ExitStack() as held:
                try:
                    lent.set_result(held.enter_context(spares.lend()))
                except SandboxError:
                    return None
                return there(replace(self, sandbox=lent.result()))

        with ThreadPoolExecutor(1, "second sandbox") as pool:
            try:
                theirs = pool.submit(in_a_spare)
                return here(self), theirs.result() or there(self)
            finally:
                lent.add_done_callback(lambda opened: opened.result().cancel())
