"""The host's side of one sandbox: sends requests to its supervisor, and distrusts the answers."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from selfdebug.sandbox.contract import (
    LINGER,
    Cancelled,
    Changes,
    Completed,
    CutShort,
    SandboxError,
    Stop,
)
from selfdebug.sandbox.inside.selfdebug_supervisor import wire
from selfdebug.sandbox.isolation.launch import MEGABYTE, Channel, Launcher, LaunchSpec

POLL_SECONDS = 0.1
GRACE_SECONDS = 30
LAST_WORDS_SECONDS = 2
RESET_SECONDS = 600
KILLED = 137


class SupervisorLost(Exception):
    """It died or stopped answering. The message is the end of its error output."""

    def __init__(self, errors: str, *, silent: bool) -> None:
        super().__init__(errors)
        self.silent = silent


@dataclass(frozen=True, kw_only=True)
class SandboxPaths:
    """Paths as commands see them."""

    root: str
    home: str
    exchange: str
    """Holds the request and the report."""
    tools: str
    directory: str
    base: str = ""
    """The tree that a reset restores. An install has none."""
    scratch: tuple[str, ...] = ()
    """The folders that a reset empties."""
    temporary: str = ""
    """A folder of the host's that the supervisor removes when it ends."""
    keeps_times: bool = False


class Session:
    """A `ResidentHost`. It starts a new supervisor whenever the last one is lost."""

    def __init__(
        self,
        launcher: Launcher,
        spec: LaunchSpec,
        paths: SandboxPaths,
        env: Mapping[str, str],
        cancelled: Callable[[], bool],
        wrap: Callable[[Channel], Channel] = lambda channel: channel,
    ) -> None:
        self.root, self.tools = paths.root, paths.tools
        self._launcher, self._spec, self._paths = launcher, spec, paths
        self._env = env
        self._cancelled, self._wrap = cancelled, wrap
        self._files = {name: f"{paths.exchange}/{name}" for name in ("request", "report")}
        self.base = paths.base
        self.has_resident = False
        self.resident_owner: object = None
        self._last_reset = _tree_request({})
        self._was_used = False
        """Since the last reset."""
        self._channel: Channel | None = None
        self._unread = bytearray()
        self._is_cancelled = False

    @property
    def resident_host(self) -> "Session":
        return self

    def cancel(self) -> None:
        self._is_cancelled = True

    def start(self) -> None:
        """Start a supervisor unless one is running, with the tree as the last reset left it."""
        if self._channel:
            return
        limits = self._spec.limits
        settings = {
            **self._files,
            "root": self.root,
            "home": self._paths.home,
            "base": self._paths.base,
            "scratch": self._paths.scratch,
            "temporary": self._paths.temporary,
            "keeps_times": self._paths.keeps_times,
            "user": self._spec.user,
            "caps": {
                "memory": limits.memory_mb * MEGABYTE,
                "processes": limits.processes,
                "output": limits.output_mb * MEGABYTE,
                "rlimits": self._launcher.rlimits(limits),
            },
        }
        self._channel = self._wrap(self._launcher.start(self._spec))
        try:
            self._ask(wire.encode(settings), RESET_SECONDS)
            if self._paths.base:
                self._ask(self._last_reset, RESET_SECONDS)
        except SupervisorLost as lost:
            cause = (str(lost).strip().splitlines() or ["it stopped answering"])[-1][:300]
            raise SandboxError(
                f"The {self._launcher.isolation} sandbox did not start ({cause}); "
                "try another `--sandbox`, or another `python` or `image` in the config.",
                str(lost),
            ) from None

    def close(self) -> str:
        channel, self._channel = self._channel, None
        self._unread.clear()
        self.has_resident = False
        return channel.close() if channel else ""

    def reset(self, changes: Changes) -> None:
        request = _tree_request(changes)
        is_needed = self._was_used or request != self._last_reset
        self._last_reset, self.has_resident, self._was_used = request, False, False
        if self._channel and is_needed:
            # What a test left may be beyond repair; a new supervisor starts clean.
            with suppress(SupervisorLost):
                self._ask(self._last_reset, RESET_SECONDS)
        self.start()

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        seconds = self._spec.limits.command_seconds if seconds is None else seconds
        payload = self._command("run", argv, env or {}, seconds)
        return self._execute(wire.encode(payload, request), seconds)[1]

    def keep(
        self, argv: Sequence[str], env: Mapping[str, str], request: bytes, seconds: float
    ) -> None:
        self._execute(wire.encode(self._command("keep", argv, env, seconds), request), seconds)

    def ask(
        self, changes: Changes, message: Mapping[str, object], seconds: float, *, importing: bool
    ) -> tuple[Mapping[str, Any] | None, Completed]:
        payload = _tree_request(
            changes, do="ask", message=message, seconds=seconds, importing=importing
        )
        return self._execute(payload, seconds)

    def _command(
        self, action: str, argv: Sequence[str], env: Mapping[str, str], seconds: float
    ) -> dict[str, object]:
        files = {f"SELFDEBUG_{name.upper()}": path for name, path in self._files.items()}
        variables = merge_env(self._env, env) | files
        return {
            "do": action,
            "argv": list(argv),
            "directory": self._paths.directory,
            "linger": variables.pop(LINGER, None) is not None,
            "env": variables,
            "seconds": seconds,
        }

    def _execute(
        self, payload: bytes, seconds: float
    ) -> tuple[Mapping[str, Any] | None, Completed]:
        self.start()
        started, self.has_resident, self._was_used = time.monotonic(), False, True
        try:
            fields, body = self._ask(payload, seconds + GRACE_SECONDS)
            completed = _completed(fields, body)
            self.has_resident = isinstance(fields.get("answer"), dict)
            return fields["answer"] if self.has_resident else None, completed
        except SupervisorLost as lost:
            # Killed with no message, it was the kernel's choice when memory ran out.
            stopped = Stop.TIME if lost.silent else None if str(lost) else Stop.MEMORY
            return None, Completed(
                exit_code=KILLED,
                output=f"The command took its sandbox down.\n{lost}",
                seconds=time.monotonic() - started,
                stopped=stopped,
                lost=True,
            )

    def _ask(self, payload: bytes, seconds: float) -> tuple[dict[str, Any], bytes]:
        channel = self._channel
        assert channel
        deadline = time.monotonic() + seconds

        def check() -> None:
            if self._is_cancelled or self._cancelled():
                raise Cancelled
            if time.monotonic() > deadline:
                raise TimeoutError

        unsent = memoryview(payload)
        try:
            while unsent:
                check()
                unsent = unsent[channel.send(unsent, POLL_SECONDS) :]
            return self._receive(channel, check)
        except (EOFError, TimeoutError, ValueError, RecursionError) as error:
            raise SupervisorLost(self.close(), silent=isinstance(error, TimeoutError)) from None
        except BaseException as stop:
            try:
                if not (unsent or self._unread or self._is_cancelled):
                    stop.__cause__ = CutShort(self._report_so_far(channel))
            finally:
                self.close()
            raise

    def _report_so_far(self, channel: Channel) -> bytes:
        deadline = time.monotonic() + LAST_WORDS_SECONDS

        def check() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        with suppress(EOFError, OSError, ValueError, RecursionError, SupervisorLost):
            channel.send(memoryview(b"\0"), POLL_SECONDS)
            return _completed(*self._receive(channel, check)).report
        return b""

    def _receive(self, channel: Channel, check: Callable[[], None]) -> tuple[dict[str, Any], bytes]:
        def read(size: int) -> bytes:
            while len(self._unread) < size:
                check()
                self._unread += channel.receive(POLL_SECONDS)
            data = bytes(self._unread[:size])
            del self._unread[:size]
            return data

        return wire.decode(read, (self._spec.limits.output_mb + 2) * MEGABYTE)


def merge_env(under: Mapping[str, str], over: Mapping[str, str]) -> dict[str, str]:
    env = {**under, **over}
    if under.get("PYTHONPATH") and "PYTHONPATH" in over:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [over["PYTHONPATH"], under["PYTHONPATH"]]))
    return env


def _tree_request(changes: Changes, **more: object) -> bytes:
    for name in changes:
        parts = PurePosixPath(name).parts
        if not parts or "/".join(parts) != name or ".." in parts or "\0" in name:
            raise SandboxError(f"Cannot change {name!r}; give a plain path below the repo's root.")
    written = {name: file for name, file in changes.items() if file is not None}
    payload = {
        "do": "reset",
        "deleted": [name for name in changes if name not in written],
        "written": [(name, len(file.data), file.executable) for name, file in written.items()],
    }
    return wire.encode(payload | more, b"".join(file.data for file in written.values()))


def _completed(fields: Mapping[str, Any], body: bytes) -> Completed:
    try:
        output_size = int(fields["output_size"])
        return Completed(
            exit_code=int(fields["exit_code"]),
            output=body[:output_size].decode(errors="replace"),
            seconds=float(fields["seconds"]),
            stopped=Stop(fields["stopped"]) if fields["stopped"] else None,
            report=body[output_size:],
            left_running=bool(fields["left_running"]),
        )
    except (KeyError, TypeError, ValueError, OverflowError):
        raise SupervisorLost("Its answer made no sense.", silent=False) from None


@contextmanager
def running(session: Session) -> Iterator[Session]:
    try:
        session.start()
        yield session
    finally:
        session.close()
