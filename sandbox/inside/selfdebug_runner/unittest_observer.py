"""Selects the tests of a unittest suite, and reports what its result object is told."""

from __future__ import annotations

import inspect
import os
import sys
import tempfile
import unittest
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .failures import MAX_TEXT, Failure, cut
from .for_script import module_name
from .for_unittest import module_file
from .selection import stable
from .session import FixtureInterrupted, Session, Test

# Collects what one test prints, for runners that do not.


class Capture:
    """It moves the descriptors and leaves sys.stdout alone, so tests notice nothing."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._real = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        self._dup2, self._write = os.dup2, os.write

    def start(self) -> None:
        _flush()
        for descriptor in self._real:
            self._dup2(self._file.fileno(), descriptor)

    def text(self) -> str:
        _flush()
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        if size <= MAX_TEXT:
            return self._file.read().decode(errors="replace")
        part = MAX_TEXT // 2 - 40
        head = self._file.read(part)
        self._file.seek(-part, os.SEEK_END)
        gap = f"\n[... {size - 2 * part} bytes cut ...]\n".encode()
        return (head + gap + self._file.read()).decode(errors="replace")

    def stop(self) -> str:
        """Pass the text on to the real output, and return it."""
        text = self.text()
        for descriptor, real in self._real.items():
            self._dup2(real, descriptor)
        self._file.seek(0)
        self._file.truncate()
        with suppress(OSError):
            self._write(2, text.encode())
        return text

    def close(self) -> None:
        self.stop()
        self._file.close()
        for real in self._real.values():
            os.close(real)


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream:
                stream.flush()


def _cases(suite: Any) -> Iterator[Any]:
    for test in suite:
        if isinstance(test, unittest.BaseTestSuite):
            yield from _cases(test)
        elif test is not None:
            yield test


def _prune(suite: Any, kept: set[int]) -> None:
    """In place, since a suite's own class may do work around its tests."""
    inner = [test for test in suite if isinstance(test, unittest.BaseTestSuite)]
    for child in inner:
        _prune(child, kept)
    kept = kept | set(map(id, inner)) if inner else kept
    suite._tests[:] = [test for test in suite if id(test) in kept]


class Observer:
    def __init__(self, session: Session, suite: Any, result: Any) -> None:
        self._session = session
        self._result = result
        self._capture = Capture()
        self._process = os.getpid()
        self._running: Any = None
        self._previous: Any = None
        self._status, self._why = "skipped", ""
        self._failures: list[Failure] = []
        self._output = ""

        chosen = session.choose([(self._name(test), test) for test in _cases(suite)])
        if session.in_order:
            suite._tests[:] = chosen
        elif session.selection.only is not None or session.selection.done:
            _prune(suite, set(map(id, chosen)))
        self._waiting = deque(chosen)
        session.expect([self._name(test) for test in chosen])

    @contextmanager
    def attached(self) -> Iterator[None]:
        listeners = {
            "startTest": self._start,
            "stopTest": self._stop,
            "addSuccess": self._pass,
            "addSkip": self._skip,
            "addError": self._fail,
            "addFailure": self._fail,
            "addSubTest": self._subtest,
            "addUnexpectedSuccess": self._unexpected_success,
        }
        names = [name for name in listeners if hasattr(self._result, name)]
        for name in names:
            setattr(self._result, name, _both(listeners[name], getattr(self._result, name)))
        self._result.failfast = self._session.fail_fast
        self._await_next()
        try:
            yield
        except BaseException as error:
            self._session.disarm()
            blamed = self._running or (self._waiting[0] if self._waiting else self._previous)
            if blamed is not None:
                self._session.crash(self._describe(blamed), error)
            raise
        finally:
            self._session.disarm()
            self._session.idle()
            self._capture.close()
            for name in names:
                delattr(self._result, name)

    def _name(self, test: Any) -> str:
        return self._stable(getattr(test, "load_name", None) or test.id())

    def _stable(self, name: str) -> str:
        head, dot, rest = name.partition(".")
        script = getattr(sys.modules["__main__"], "__file__", "")
        if head == "__main__" and script:
            name = module_name(self._session.repo.relative(script)) + dot + rest
        return stable(name, self._session.repo.root)

    def _describe(self, test: Any) -> Test:
        relative = self._session.repo.relative
        described: Test = {"id": self._name(test)}
        if hasattr(test, "load_error"):
            file = module_file(test.load_name)
            return {**described, "path": relative(file) if file else "", "collection": True}
        if hasattr(test, "_dt_test"):
            path, line = relative(test._dt_test.filename), (test._dt_test.lineno or 0) + 1
            return {**described, "path": path, "line": line, "doctest": True}
        with suppress(AttributeError, ValueError):
            code = inspect.unwrap(getattr(test, test._testMethodName)).__code__
            if relative(code.co_filename):
                return {
                    **described,
                    "path": relative(code.co_filename),
                    "line": code.co_firstlineno,
                }
        module_path = getattr(sys.modules.get(type(test).__module__), "__file__", None)
        return {**described, "path": relative(module_path) if module_path else ""}

    def _await_next(self) -> None:
        """Class and module fixtures run between tests. They count as part of the next one."""
        if self._session.past_budget:
            while self._waiting:
                self._session.leave_unrun(self._describe(self._waiting.popleft()))
        if self._session.should_stop or self._session.past_budget:
            self._result.stop()
        upcoming = self._waiting[0] if self._waiting else self._previous
        if upcoming is not None:
            self._session.start(self._describe(upcoming))
            self._session.watchdog.arm(self._session.test_seconds, FixtureInterrupted)
            self._session.trace_shared()

    def _start(self, test: Any) -> None:
        if not self._waiting or self._waiting[0] is not test:
            self._session.start(self._describe(test))
        self._running, self._status, self._failures = test, "skipped", []
        self._capture.start()
        self._session.arm()

    def _stop(self, test: Any) -> None:
        self._session.disarm()
        self._session.end_stray_fork(self._process)
        if isinstance(sys.exc_info()[1], KeyboardInterrupt):
            return  # It is on its way out of the runner, and `attached` reports it.
        output = self._capture.stop()
        if self._running is not test:  # Python 3.12.1 does not start a test that is skipped.
            self._status, self._failures = "skipped", []
        described = self._describe(test)
        if isinstance(getattr(test, "load_error", None), (SystemExit, KeyboardInterrupt)):
            self._session.crash(described, test.load_error)
        elif self._failures:
            details = cut("\n".join(failure["details"] for failure in self._failures))
            failure = {**self._failures[0], "details": details}
            self._session.finish(described, "failed", failure, self._output)
        else:
            self._session.finish(described, self._status, output=output, why=self._why)
        self._why = ""
        if self._waiting and self._waiting[0] is test:
            self._waiting.popleft()
        else:
            self._waiting = deque(other for other in self._waiting if other is not test)
        self._running, self._previous = None, test
        self._await_next()

    def _pass(self, test: Any) -> None:
        self._status = "passed"

    def _skip(self, test: Any, reason: str) -> None:
        self._why = str(reason)
        if not isinstance(test, unittest.TestCase):
            self._fixture_ended(test, None)
        elif test is not self._running and self._running is not None:
            self._status = "passed"  # One skipped subtest withholds addSuccess from the rest.

    def _fail(self, test: Any, raised: Any, heading: str = "") -> None:
        error = getattr(test, "load_error", None) or raised[1]
        self._session.free_memory(error)
        if self._running is None:
            self._fixture_ended(test, self._session.repo.failure(error))
        elif len(self._failures) < 5:
            failure = self._session.repo.failure(error)
            self._record({**failure, "details": heading + failure["details"]})

    def _subtest(self, test: Any, subtest: Any, raised: Any) -> None:
        if raised:
            self._fail(test, raised, f"{subtest}\n")

    def _unexpected_success(self, test: Any) -> None:
        message = "it passed, but is marked as an expected failure"
        self._record({"kind": "UnexpectedSuccess", "message": message, "details": message})

    def _record(self, failure: Failure) -> None:
        if not self._failures:
            self._output = self._capture.text()
        # A flood can fill the disk between two ticks, and unittest is about to print.
        self._session.watchdog.check_output()
        self._failures.append(failure)

    def _fixture_ended(self, holder: Any, failure: Failure | None) -> None:
        """Give the outcome of a fixture, named as in `setUpClass (a.B)`, to its tests."""
        self._session.disarm()
        failure = self._session.limit_hit() or failure
        fixture, _, owner = holder.id().partition(" (")
        prefix = self._stable(owner.rstrip(")")) + "."
        tests = []
        if fixture.startswith("setUp"):
            while self._waiting and self._name(self._waiting[0]).startswith(prefix):
                tests.append(self._waiting.popleft())
        if not tests and failure and self._previous is not None:
            tests = [self._previous]
        for test in tests:
            self._session.finish(self._describe(test), "skipped", failure, why=self._why)
            self._previous = test
        self._why = ""
        self._await_next()


def _both(listener: Any, original: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        listener(*args, *kwargs.values())
        return original(*args, **kwargs)

    return call
