"""Tests samples of code in sandboxes that stay open. Nothing carries over between samples."""

import json
import secrets
import shlex
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self

from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.research.solve.problem import SECONDS, UNPINNED, Pins, Problem, Report, Result
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import (
    START,
    Completed,
    Recipe,
    ResidentHost,
    SandboxError,
    SandboxOptions,
    Source,
    Stop,
)
from selfdebug.sandbox.files import temporary_folder
from selfdebug.sandbox.job.environment import Environment
from selfdebug.sandbox.prepare import prepare
from selfdebug.sandbox.runner.runner import usable_cores

_START_SECONDS = 60
_ENV = {
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",
}
_STOPS = {
    Stop.TIME: ("Timeout", "it did not end within {seconds:g} s"),
    Stop.MEMORY: ("OutOfMemory", "it used too much memory"),
    Stop.PROCESSES: ("TooManyProcesses", "it started too many processes"),
    Stop.OUTPUT: ("TooMuchOutput", "it printed too much"),
    None: ("Exit", "it ended the process, with status {code}"),
}


class InstallFailed(EnvironmentFault):
    """Other packages, or none, may still work."""


@dataclass(frozen=True)
class _OpenSandbox:
    environment: Environment
    session: ResidentHost
    held: ExitStack


class SandboxPool:
    """Any number of threads may call `run`. One sample runs on each core, so limits stay fair."""

    def __init__(
        self,
        settings: Settings,
        *,
        say: Callable[[str], None] = lambda message: None,
        on_warning: Callable[[str], None] | None = None,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._options = SandboxOptions(
            cache=settings.home / "cache",
            host_env=settings.environ,
            isolation=settings.isolation,
            toolchain=settings.toolchain,
            index_credentials=settings.index_credentials,
            say=say,
            on_warning=on_warning,
            cancelled=cancelled,
        )
        self.cores = usable_cores()
        self._turns = threading.Semaphore(self.cores)
        self._lock, self._installing = threading.Lock(), threading.Lock()
        self._held = ExitStack()
        self._environments: dict[tuple[frozenset[str], Pins], Environment | EnvironmentFault] = {}
        self._idle: list[_OpenSandbox] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for sandbox in self._idle:
            self._held.push(sandbox.held)
        self._held.close()

    def run(
        self,
        problem: Problem,
        code: str,
        *,
        tests: Sequence[str] | None = None,
        packages: Collection[str] = (),
        seconds: float = SECONDS,
    ) -> Report:
        """Run the problem's tests, or `tests`. Raises EnvironmentFault or Cancelled."""
        tests = problem.tests if tests is None else tests
        # Lines without the mark are not the runner's.
        mark = secrets.token_hex(8)
        job = {"given": problem.given, "code": code, "setup": problem.setup, "tests": tests}
        try:
            with self._session(problem.packages.union(packages), problem.pins) as session:
                _, done = session.ask({}, job | {"mark": mark}, seconds, importing=False)
        except SandboxError as error:
            raise EnvironmentFault(str(error)) from error
        return _report(tests, done, mark, seconds)

    def environment(
        self, packages: frozenset[str] = frozenset(), pins: Pins = UNPINNED
    ) -> Environment:
        """One that has these packages and no others. They are installed once, then cached."""
        if (packages, pins) not in self._environments:
            with self._installing:
                if (packages, pins) not in self._environments:
                    self._environments[packages, pins] = self._prepare(packages, pins)
        if isinstance(found := self._environments[packages, pins], EnvironmentFault):
            raise found
        return found

    def _prepare(self, packages: frozenset[str], pins: Pins) -> Environment | EnvironmentFault:
        source = Source(folder=self._held.enter_context(temporary_folder()), cache_scope="solve")
        install = ["uv", "pip", "install"]
        if pins.constraints:
            (source.folder / "constraints.txt").write_text(pins.constraints, "utf-8")
            install += ["--constraint", "constraints.txt"]
        setup = (shlex.join([*install, "--", *sorted(packages)]),) if packages else ()
        recipe = Recipe(setup=setup, test="python", python=pins.python)
        try:
            return self._held.enter_context(prepare(source, recipe, self._options))
        except SandboxError as error:
            return (InstallFailed if packages else EnvironmentFault)(str(error))

    @contextmanager
    def _session(self, packages: frozenset[str], pins: Pins) -> Iterator[ResidentHost]:
        environment = self.environment(packages, pins)
        with self._turns:
            sandbox = self._take(environment) or _open(environment)
            try:
                if not sandbox.session.has_resident:
                    _start_resident(sandbox.session, bare=not packages)
                yield sandbox.session
            except BaseException:
                sandbox.held.close()
                raise
            with self._lock:
                self._idle.append(sandbox)
                oldest = self._idle.pop(0) if len(self._idle) > 2 * self.cores else None
            if oldest:
                oldest.held.close()

    def _take(self, environment: Environment) -> _OpenSandbox | None:
        with self._lock:
            found = [n for n, each in enumerate(self._idle) if each.environment is environment]
            return self._idle.pop(found[-1]) if found else None


def _open(environment: Environment) -> _OpenSandbox:
    held = ExitStack()
    session = held.enter_context(environment.open()).resident_host
    assert session
    return _OpenSandbox(environment, session, held)


def _start_resident(session: ResidentHost, *, bare: bool) -> None:
    session.reset({})
    # A result must not depend on what the caller's own Python happens to have installed.
    python = ["python", "-S"] if bare else ["python"]
    argv = [*python, "-c", START.format("selfdebug_samples"), session.tools]
    session.keep(argv, _ENV, b"", _START_SECONDS)
    if not session.has_resident:
        raise SandboxError("The sandbox's Python did not start; try another `--sandbox`.")


def _report(tests: Sequence[str], done: Completed, mark: str, seconds: float) -> Report:
    """A test passes only if the runner says so: the exit status counts for nothing."""
    told: list[Result] = []
    for line in done.report.decode(errors="replace").split("\n"):
        if line.startswith(mark):
            with suppress(ValueError, AttributeError, RecursionError):
                said = json.loads(line[len(mark) :])
                kind, message, trace, got = (
                    str(said.get(key, "")).encode(errors="replace").decode()
                    for key in ("kind", "message", "trace", "got")
                )
                told.append(Result(test="", kind=kind, message=message, trace=trace, got=got))
    kind, why = _STOPS[done.stopped]
    message = f"{kind}: {why.format(seconds=seconds, code=done.exit_code)}"
    loading, *results = *told, Result(test="", kind=kind, message=message)
    if not loading.passed:
        results = [replace(loading, loading=True)] * len(tests)
    results += [Result(test="", kind="NotRun", message="an earlier test ended the run")] * len(
        tests
    )
    return Report(tuple(replace(r, test=test) for test, r in zip(tests, results, strict=False)))
