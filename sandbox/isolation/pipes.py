"""The line to a supervisor that is our own child process."""

import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from selfdebug.sandbox.contract import SandboxError

GRACE_SECONDS = 10


class PipeChannel:
    def __init__(self, argv: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # A session of its own has no terminal to type into, and gets no Ctrl-C but ours.
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                cwd="/",
                env={},
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise SandboxError(
                f"Cannot start {argv[0]} ({error.strerror}); check that it is installed."
            ) from error
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)

    def send(self, data: memoryview, seconds: float) -> int:
        if not _ready(self._input.fileno(), selectors.EVENT_WRITE, seconds):
            return 0
        try:
            return os.write(self._input.fileno(), data)
        except BrokenPipeError as error:
            raise EOFError from error

    def receive(self, seconds: float) -> bytes:
        if not _ready(self._output.fileno(), selectors.EVENT_READ, seconds):
            return b""
        if data := os.read(self._output.fileno(), 1 << 20):
            return data
        raise EOFError

    def close(self) -> str:
        self._input.close()
        self._output.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
        finally:
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
        with self._errors as errors:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4096))
            return errors.read().decode(errors="replace")


def _ready(descriptor: int, event: int, seconds: float) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, event)
        return bool(selector.select(seconds))
