"""Remembers which images we pulled, as only those are ours to remove."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

UNUSED_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Pulled:
    """One file an image: its name and id, dated by its last use."""

    folder: Path

    def add(self, name: str, image_id: str) -> None:
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._file(name).write_text(f"{name} {image_id}")

    def used(self, name: str) -> None:
        with suppress(OSError):
            os.utime(self._file(name))

    def forget(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def unused(self) -> Iterator[tuple[str, str]]:
        for file in self.folder.glob("*"):
            with suppress(OSError, ValueError):
                if file.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    name, image_id = file.read_text().split()
                    yield name, image_id

    def _file(self, name: str) -> Path:
        return self.folder / hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]
