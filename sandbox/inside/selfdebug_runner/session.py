"""One runner's run, from its start to its end. The adapters for each runner drive it."""

# ruff: noqa: TID252
from __future__ import annotations

import faulthandler
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

from .channel import Channel, read_request
from .failures import Failure, Repo, cut, is_runner
from .selection import Selection
from .tracing import Tracer
from .watchdog import Interrupted, Watchdog

T = TypeVar("T")
Test = dict[str, Any]
"""id, path, line, and the flags collection and doctest."""

_RESERVE_BYTES = 16 << 20


class Session:
    active: ClassVar[Session | None] = None
    """Runners are patched for the whole process, so this is how a nested one knows to keep out."""

    @classmethod
    def claim(cls, *, provisional: bool = False) -> Session | None:
        """A new session, or None inside another. A provisional one gives way to the next."""
        if cls.active and cls.active.provisional:
            cls.active.leave_import()
            cls.active.end(0)
        request = None if cls.active else read_request()
        if request is None:
            return None
        cls.active = cls(request, provisional)
        return cls.active

    def __init__(self, request: dict[str, Any], provisional: bool) -> None:
        self.provisional = provisional
        self.repo = Repo(request["root"])
        self.selection = Selection(request["only"], request["done"])
        self.fail_fast: bool = request["fail_fast"]
        self.test_seconds: float = request["test_seconds"]
        self.in_order: bool = request.get("in_order", False)
        self.failed = False
        self.channel = Channel(request["key"])
        self.watchdog = Watchdog(self.channel.fileno(), request["output_bytes"], self._tick)
        self._import_seconds: float = request["import_seconds"]
        self._trace_seconds: float | None = request["coverage_seconds"]
        self._tracer = None if self._trace_seconds is None else Tracer(self.repo.relative)
        if self.selection.only is None and sys.gettrace():
            self.give_up_tracing()  # The command measures its own coverage.
        self._run_seconds: float | None = request.get("run_seconds")
        self._most_tests: int | None = request.get("most_tests")
        self._began = self.watchdog.now()
        self._first_start: float | None = None
        self._started = 0.0
        self._imports: list[Test] = []
        self._unfinished: set[str] = set()
        self._getpid, self.exit = os.getpid, os._exit
        # Given back when a test runs out of memory, so that its failure can still be written.
        self._reserve = bytes(_RESERVE_BYTES)
        self.channel.hide()
        self.channel.send("begin")
        self.dump_crashes()

    def dump_crashes(self) -> None:
        faulthandler.enable(self.channel.fileno())

    @property
    def traces(self) -> bool:
        return self._tracer is not None

    def give_up_tracing(self) -> None:
        self._tracer = None

    @property
    def may_be_cut(self) -> bool:
        return self._run_seconds is not None

    @property
    def past_budget(self) -> bool:
        """From here on, tests are only listed."""
        seconds = self._run_seconds
        return seconds is not None and self.watchdog.now() - self._began >= seconds

    @property
    def out_of_time(self) -> bool:
        """A run of chosen tests that is only there for tracing ends with it."""
        return self._traced_enough and self.selection.only is not None

    @property
    def _traced_enough(self) -> bool:
        if self._trace_seconds is None or self._first_start is None:
            return False
        return self.watchdog.now() - self._first_start > self._trace_seconds

    @property
    def should_stop(self) -> bool:
        return self.out_of_time or (self.fail_fast and self.failed)

    def choose(self, tests: Sequence[tuple[str, T]]) -> list[T]:
        ranked = [(self.selection.rank(name), test) for name, test in tests]
        chosen = [(rank, test) for rank, test in ranked if rank is not None]
        if self.in_order:
            chosen.sort(key=lambda pair: pair[0])
        self._began = self.watchdog.now()  # A slow collection must leave time for tests.
        if self._most_tests and len(chosen) >= self._most_tests:
            self._run_seconds = 0
        return [test for _, test in chosen]

    def expect(self, names: Sequence[str]) -> None:
        self._unfinished.update(names)

    def leave_unrun(self, test: Test) -> None:
        self._unfinished.discard(test["id"])
        self.channel.send("unrun", **test)

    def start(self, test: Test) -> None:
        self.watchdog.verdict = None
        self._started = self.watchdog.now()
        self.channel.send("start", **test)

    def arm(self) -> None:
        """Watch, and trace, the test code that runs next."""
        self.watchdog.arm(self.test_seconds)
        if self._tracer and not self._traced_enough:
            self._first_start = self._first_start or self.watchdog.now()
            self._tracer.start()

    def disarm(self) -> None:
        self.watchdog.disarm()
        if self._tracer:
            self._tracer.stop()

    @contextmanager
    def watching(self) -> Iterator[None]:
        process = self._getpid()
        self.arm()
        try:
            yield
        finally:
            self.disarm()
            self.end_stray_fork(process)

    def end_stray_fork(self, process: int) -> None:
        """A child that a test forked must not go on to run the rest of the suite."""
        if self._getpid() != process:
            self.exit(1)

    def free_memory(self, error: BaseException | None) -> None:
        if isinstance(error, MemoryError):
            self._reserve = b""
            traceback.clear_frames(error.__traceback__)

    def enter_import(self, name: str, path: str) -> Test:
        module = {"id": name, "path": path, "collection": True}
        self._imports.append(module)
        self.start(module)
        self.watchdog.arm(self._import_seconds)
        self.trace_shared()
        return module

    def trace_shared(self) -> None:
        """Trace what runs next on behalf of many tests."""
        if self._tracer and not self._traced_enough and not self.past_budget:
            self._tracer.start(shared=True)

    def leave_import(self) -> None:
        self.watchdog.disarm()
        self._imports.pop()
        if self._imports:
            self.channel.send("start", **self._imports[-1])
            self.watchdog.arm(self._import_seconds)
        else:
            self.idle()

    def idle(self) -> None:
        if self._tracer:
            self._tracer.stop()
        self.watchdog.rest()
        self.channel.send("idle")

    def limit_hit(self) -> Failure | None:
        """What the watchdog stopped, even if the test then swallowed the interruption."""
        verdict, self.watchdog.verdict = self.watchdog.verdict, None
        if verdict is None:
            return None
        kind, seconds, stack = verdict
        steps = traceback.format_list([(*at, None) for at in stack if not is_runner(at[0])])
        return {
            "kind": kind,
            "allowed": seconds,
            "details": cut("".join(["Stopped at (most recent call last):\n", *steps])),
            "frames": self.repo.frames(stack),
        }

    def finish(
        self, test: Test, status: str, failure: Failure | None = None, output: str = ""
    ) -> None:
        failure = self.limit_hit() or failure
        fields: dict[str, Any] = {**test, "status": status}
        fields["seconds"] = round(self.watchdog.now() - self._started, 5)
        if failure:
            self.failed = True
            fields.update(failure, status="failed", output=cut(output))
        if self._tracer and not test.get("collection"):
            lines = self._tracer.take()
            if lines or not self._traced_enough:
                fields.update(self._tracer.notes(), lines=lines)
            if lines and self._traced_enough:
                fields["untraced"] = True
        self._unfinished.discard(test["id"])
        self.channel.send("result", **fields)

    def crash(self, test: Test, error: BaseException) -> None:
        """Record what a test raised that ends the whole runner."""
        failure = self.repo.failure(error)
        if not isinstance(error, Interrupted):
            failure.update(kind="Crash", message=f"{failure['kind']}: {failure['message']}")
        self.finish(test, "failed", failure)

    def end(self, status: int, *, reached: bool = True) -> None:
        self.disarm()
        self.watchdog.rest()
        whole = reached and (self.should_stop or not self._unfinished)
        self.channel.send("end", status=status, whole=whole)
        faulthandler.disable()
        self.channel.close()
        self.channel.reveal()
        Session.active = None

    def shown_status(self, status: int) -> int:
        """Failed tests must not keep the next runner of `a && b` from running.

        The host takes the true status from the report.
        """
        return status if self.fail_fast and self.failed else 0

    def _tick(self) -> None:
        if self._tracer and self._traced_enough:
            self._tracer.stop()
