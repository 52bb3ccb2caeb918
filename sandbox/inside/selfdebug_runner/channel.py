"""The request from the host, and the signed records that go back to it."""

# ruff: noqa: TID252
from __future__ import annotations

import json
import os
from hashlib import blake2b
from pathlib import Path
from typing import Any

from .hooks import TOOLS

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
        others = [p for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p != TOOLS]
        for name in _VARIABLES:
            os.environ.pop(name, None)
        if any(others):
            os.environ["PYTHONPATH"] = os.pathsep.join(others)

    def reveal(self) -> None:
        """Let the next runner report too."""
        paths = filter(None, (TOOLS, os.environ.get("PYTHONPATH")))
        os.environ.update(self._variables, PYTHONPATH=os.pathsep.join(paths))

    def close(self) -> None:
        self._file.close()
