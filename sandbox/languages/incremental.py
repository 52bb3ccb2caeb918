"""Keeps file times honest for build tools that go by them, such as cargo and make."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import Changes, Completed, File, Sandbox

_HOUR_NS = 3600 * 10**9


def backdate(cache: Path) -> None:
    """So that every copy of the tree is newer, as it may not be the one that was compiled."""
    for name, status in files.walk(cache):
        earlier = status.st_mtime_ns - _HOUR_NS
        os.utime(cache / name, ns=(earlier, earlier), follow_symlinks=False)


class Incremental:
    """A sandbox in which a file that a reset takes back is newer than the build of its patch."""

    def __init__(self, sandbox: Sandbox, base: Path) -> None:
        self.root, self.tools = sandbox.root, sandbox.tools
        self._sandbox, self._base = sandbox, base
        self._originals: dict[str, File] = {}

    def reset(self, changes: Changes) -> None:
        # A plain copy would get the tree's first time back; a written file gets the present.
        self._sandbox.reset({**self._originals, **changes})
        for name in changes.keys() - self._originals.keys():
            path = self._base / name
            if files.is_below(path, self._base) and path.is_file():
                self._originals[name] = File(path.read_bytes(), bool(path.stat().st_mode & 0o100))

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        return self._sandbox.run(argv, env=env, request=request, seconds=seconds)
