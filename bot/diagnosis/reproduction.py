"""A failure that has been seen here, and the sandbox in which it can be seen again."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property

from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.suspects import rank_suspects
from selfdebug.bot.recorder import Meter
from selfdebug.bot.snapshot import Snapshot
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.runner.runner import TestRunner
from selfdebug.sandbox.runner.warm import Trial
from selfdebug.sandbox.runner.warm_pool import Job, WarmPool


@dataclass(frozen=True)
class Rest:
    """The whole baseline, on its way."""

    running: Future[Baseline]
    reproduce: Callable[[], "Reproduction"]
    call_off: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    bug: Bug
    baseline: Baseline
    snapshot: Snapshot
    runner: TestRunner
    """It holds the seeds, and an issue's test, under which the bug shows."""
    warm: WarmPool
    """Speeds up `runner`. Once used, it must be closed before the workspace is."""
    meter: Meter
    rest: "Rest | None" = None
    """If `baseline` is only a first look."""

    @property
    def is_pending(self) -> bool:
        return self.rest is not None and not self.rest.running.done()

    @cached_property
    def settled(self) -> "Reproduction":
        """With the whole baseline, which it waits for. What rules on a patch uses this."""
        if not self.rest:
            return self
        whole = self.rest.reproduce()
        bug = replace(whole.bug, blamed=self.bug.blamed, old_source=self.bug.old_source)
        suspects = rank_suspects(bug) if bug.blamed else bug.suspects
        return replace(whole, bug=replace(bug, suspects=suspects))

    @property
    def hang_seconds(self) -> float:
        return self.baseline.hang_seconds(self.runner.environment.limits.test_seconds)

    def trial(
        self,
        changes: Changes,
        tests: Collection[str] | None,
        *,
        fail_fast: bool = False,
        brief: bool = False,
    ) -> Trial:
        """A quick run within the budget. With `brief`, failures may have no details."""
        self.meter.allowance()
        return self.warm.run(self.job(changes, tests, fail_fast=fail_fast, brief=brief))

    def job(
        self, changes: Changes, tests: Collection[str] | None, *, fail_fast: bool, brief: bool
    ) -> Job:
        if tests is not None and not self.baseline.order_dependent.isdisjoint(tests):
            # What must run first may itself be red.
            tests, fail_fast = self.baseline.selection(tests), False
        return Job(changes, tests, self.hang_seconds, fail_fast, brief)
