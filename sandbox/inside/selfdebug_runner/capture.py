"""Collects what one test prints, for runners that do not."""

# ruff: noqa: TID252
from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress

from .failures import MAX_TEXT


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
