"""One runner's run, from its start to its end. The adapters for each runner drive it."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import stat
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar, TypeVar

from . import arrival
from .failures import (
    MAX_TEXT,
    Failure,
    Place,
    Repo,
    cut,
    is_runner,
    places,
)
from .hooks import TOOLS
from .selection import Selection
from .strain import strain
from .tracing import Tracer

# The request from the host, and the signed records that go back to it.

_VARIABLES = ("SELFDEBUG_REQUEST", "SELFDEBUG_REPORT", "PYTHONPATH")


def read_request() -> dict[str, Any] | None:
    """None in a process that a test started, or that was not started to run tests."""
    try:
        request = json.loads(Path(os.environ["SELFDEBUG_REQUEST"]).read_bytes())
    except (KeyError, OSError, ValueError):
        return None
    return request if isinstance(request, dict) and "key" in request else None


class Channel:
    """One runner's records. Each is signed together with the signature before it."""

    def __init__(self, key: str) -> None:
        self._key = bytes.fromhex(key)
        self._name = os.urandom(4).hex()
        self._signature = self._name
        self._file = Path(os.environ["SELFDEBUG_REPORT"]).open("ab", buffering=0)  # noqa: SIM115
        self._variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        # Bound now, because tests mock these.
        self._encode = json.JSONEncoder(separators=(",", ":")).encode
        self._getpid = os.getpid
        self._owner = os.getpid()

    def fileno(self) -> int:
        return self._file.fileno()

    def send(self, event: str, **fields: object) -> None:
        if self._getpid() != self._owner:
            return
        body = self._encode({"event": event, **fields})
        signed = (self._signature + body).encode()
        self._signature = blake2b(signed, key=self._key, digest_size=12).hexdigest()
        self._file.write(f"{self._name} {self._signature} {body}\n".encode())

    def hide(self) -> None:
        """Keep our variables from tests, and so from any runner that a test starts."""
        arrival.mark_runner(True)
        others = [p for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p != TOOLS]
        for name in _VARIABLES:
            os.environ.pop(name, None)
        if any(others):
            os.environ["PYTHONPATH"] = os.pathsep.join(others)

    def reveal(self) -> None:
        """Let the next runner report too."""
        arrival.mark_runner(False)
        paths = filter(None, (TOOLS, os.environ.get("PYTHONPATH")))
        os.environ.update(self._variables, PYTHONPATH=os.pathsep.join(paths))

    def close(self) -> None:
        self._file.close()


# Stops a test that hangs or floods its captured output.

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
        self.check_output()

    def check_output(self) -> None:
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


T = TypeVar("T")
Test = dict[str, Any]
"""id, path, line, and the flags collection and doctest."""

_RESERVE_BYTES = 16 << 20
_TO_JUDGE_THE_PACE, _WORTH_A_CUT = 2, 10
"""In seconds."""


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
        if request.get("observe"):
            arrival.tell_and_exit()
            return None
        cls.active = cls(request, provisional)
        return cls.active

    def __init__(self, request: dict[str, Any], provisional: bool) -> None:
        self.provisional = provisional
        self.repo = Repo(request["root"])
        self.selection = Selection(request["only"], request["done"], "loads_all" in request)
        self.fail_fast: bool = request["fail_fast"]
        self.test_seconds: float = request["test_seconds"]
        self.in_order: bool = request.get("in_order", False)
        self.is_shard: bool = request.get("is_shard", False)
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
        self._hurries: bool = request.get("hurry", False)
        self._until_wanted: bool = request.get("until_wanted", False)
        self._access = os.access  # Bound now, because tests fake the file system.
        self._finished = 0
        self._began = self.watchdog.now()
        self._first_start: float | None = None
        self._started = 0.0
        self._imports: list[Test] = []
        self._unfinished: set[str] = set()
        self._getpid, self.exit = os.getpid, os._exit
        # Given back when a test runs out of memory, so that its failure can still be written.
        self._reserve = bytes(_RESERVE_BYTES)
        self._on_test = strain(self.repo.relative)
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
        self._on_test()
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
        self,
        test: Test,
        status: str,
        failure: Failure | None = None,
        output: str = "",
        why: str = "",
    ) -> None:
        failure = self.limit_hit() or failure
        fields: dict[str, Any] = {**test, "status": status}
        fields["seconds"] = round(self.watchdog.now() - self._started, 5)
        if why and status == "skipped":
            fields["message"] = why[:200]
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
        if (self._hurries or self._until_wanted) and not test.get("collection"):
            self._cut_if_long()

    def _cut_if_long(self) -> None:
        self._finished += 1
        spent = self.watchdog.now() - self._began
        left = spent / self._finished * len(self._unfinished)
        if spent < _TO_JUDGE_THE_PACE or left < _WORTH_A_CUT:
            return
        # A hurried run starts over in the background, so the cut must save more than it wastes.
        is_hurried = self._hurries and self.failed and left > spent
        if is_hurried or (self._until_wanted and self._access(f"{TOOLS}/wanted", os.F_OK)):
            self._run_seconds = 0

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
