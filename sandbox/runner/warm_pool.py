"""Warm runners, one to a sandbox and as many as there are cores, with a cold run as fallback."""

import threading
from collections import deque
from collections.abc import Collection, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import islice

from selfdebug.sandbox.contract import Cancelled, Changes, Sandbox, SandboxError
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.results import InOrder, SuiteRun
from selfdebug.sandbox.runner.runner import TestRunner, usable_cores
from selfdebug.sandbox.runner.warm import NotWarm, Trial, WarmRunner, Way, plain_command

MOST_SANDBOXES = 16
MOST_BORROWED_STARTS = 2
"""Each cold command ends a warm runner that borrows its sandbox. After this, it gets its own."""
_TEST_OVERHEAD, _WORTH_A_FORK, _WORTH_A_SANDBOX = 0.001, 0.05, 1.5
"""In seconds."""
_TURNS = 4


@dataclass(frozen=True)
class Job:
    changes: Changes
    tests: Collection[str] | None
    test_seconds: float
    fail_fast: bool = False
    brief: bool = False
    maybe_once: bool = False


class WarmPool:
    """Called from one thread. Nothing starts before it is needed."""

    def __init__(self, runner: TestRunner, baseline: SuiteRun) -> None:
        self.cores = min(usable_cores(), MOST_SANDBOXES)
        self._runner, self._checks = (
            runner,
            frozenset(test.id for test in baseline.results.values() if test.check),
        )
        self._known = baseline.results
        self._command = plain_command(runner.warm_command)
        self._obstacle = self._why_never()
        self._borrowed = None if self._obstacle else self._start(runner.sandbox)
        self._idle: list[WarmRunner] = []
        self._own = 0
        """Sandboxes that are open, or on their way."""
        self._most = self.cores
        self._changed = threading.Condition()
        self._sandboxes = ExitStack()
        self._workers, self._openers = (ThreadPoolExecutor(self.cores) for _ in range(2))

    def split(self, job: Job) -> list[Job]:
        """Parts of like length, as many as pay. Neighbouring tests stay together."""
        known = self._known
        if self._why_cold(job) or not job.tests or not known.keys() >= set(job.tests):
            return [job]
        seconds = {test: known[test].seconds + _TEST_OVERHEAD for test in job.tests}
        total, is_open = sum(seconds.values()), self._own + bool(self._borrowed)
        worthwhile = max(min(is_open, total / _WORTH_A_FORK), total / _WORTH_A_SANDBOX)
        count = min(self.cores, int(worthwhile))
        if count < 2:
            return [job]
        parts, spent = [InOrder() for _ in range(count)], 0.0
        for test, length in seconds.items():
            # Dealt out in several turns, so that each part begins with likely failures.
            parts[int(spent / total * count * _TURNS) % count].append(test)
            spent += length
        return [replace(job, tests=part) for part in parts if part]

    def run(self, job: Job) -> Trial:
        return self.run_all([job])[0]

    def run_all(self, jobs: Sequence[Job]) -> list[Trial]:
        """The caller waits, so the cold runner's sandbox can work too."""
        if self._borrowed and self._borrowed.starts > MOST_BORROWED_STARTS:
            self._borrowed = None
        lent = [self._borrowed] if self._borrowed else []
        reasons = [self._why_cold(job) for job in jobs]
        if len(jobs) == 1:
            return [self._settle(jobs[0], reasons[0] or self._attempt(jobs[0], lent))]
        started = [self._begin(job, why, lent) for job, why in zip(jobs, reasons, strict=True)]
        try:
            wait(started)
        finally:
            wait([future for future in started if not future.cancel()])
        return [
            self._settle(job, future.result()) for job, future in zip(jobs, started, strict=True)
        ]

    def stream(self, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        """In order. Workers run a little ahead, and leave the cold sandbox to the caller."""
        source = iter(jobs)
        pending: deque[tuple[Job, Future[Trial | str]]] = deque()
        try:
            while True:
                for job in islice(source, 4 * self.cores - len(pending)):
                    pending.append((job, self._begin(job, self._why_cold(job), [])))
                if not pending:
                    return
                job, future = pending.popleft()
                yield self._settle(job, future.result())
        finally:
            for _, future in pending:
                future.cancel()

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        self._openers.shutdown(cancel_futures=True)
        self._obstacle = "the warm runners are closed"
        self._sandboxes.close()

    def _why_never(self) -> str:
        if not framework_of(self._runner.environment.recipe).warm:
            return "the tests are not Python's"
        if not self._runner.sandbox.resident_host:
            return "services must be reset for each run"
        return "" if self._command else "the test command is not one pytest or unittest alone"

    def _why_cold(self, job: Job) -> str:
        if self._obstacle:
            return self._obstacle
        if self._checks and (job.tests is None or not self._checks.isdisjoint(job.tests)):
            return "a check is a command of its own"
        if job.tests is not None and not job.tests:
            return "no test was named"
        if self._runner.needs_steps(job.changes):
            return "the job's steps must run first"
        return (
            "the patch needs another environment"
            if self._runner.rebuilds.affects(job.changes)
            else ""
        )

    def _start(self, sandbox: Sandbox) -> WarmRunner:
        assert sandbox.resident_host and self._command
        return WarmRunner(
            sandbox.resident_host,
            self._command,
            self._runner.environment.limits,
            self._runner.issue_test,
        )

    def _begin(self, job: Job, why_cold: str, lent: list[WarmRunner]) -> Future[Trial | str]:
        if not why_cold:
            return self._workers.submit(self._attempt, job, lent)
        settled: Future[Trial | str] = Future()
        settled.set_result(why_cold)
        return settled

    def _attempt(self, job: Job, lent: list[WarmRunner]) -> Trial | str:
        """The trial, or why it must run cold. `lent` holds the borrowed runner while it is free."""
        with self._changed:
            if not (lent or self._idle) and self._own < self._most:
                self._own += 1
                self._openers.submit(self._open)
            self._changed.wait_for(lambda: lent or self._idle or not self._own)
            home = lent or self._idle
            if not home:
                return "no further sandbox could be opened"
            runner = home.pop()
        try:
            return runner.run(
                job.changes,
                job.tests,
                brief=job.brief,
                maybe_once=job.maybe_once,
                fail_fast=job.fail_fast,
                test_seconds=job.test_seconds,
            )
        except NotWarm as why:
            return str(why)
        finally:
            with self._changed:
                home.append(runner)
                self._changed.notify_all()

    def _open(self) -> None:
        runner = None
        try:
            with suppress(SandboxError, Cancelled):
                runner = self._start(self._sandboxes.enter_context(self._runner.environment.open()))
        finally:
            with self._changed:
                if runner:
                    self._idle.insert(0, runner)
                else:
                    self._own = self._most = self._own - 1
                self._changed.notify_all()

    def _settle(self, job: Job, warm: Trial | str) -> Trial:
        if isinstance(warm, Trial):
            return warm
        run = self._runner.run(
            job.changes, job.tests, fail_fast=job.fail_fast, test_seconds=job.test_seconds
        )
        return Trial(job.changes, run, Way.COLD, warm)
