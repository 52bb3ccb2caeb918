"""The reporter's parts. Its package is a neighbour that no relative import reaches."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from selfdebug.sandbox.inside.selfdebug_runner import selection, session, tracing
    from selfdebug.sandbox.inside.selfdebug_supervisor import wire
else:
    selection, session, tracing = (
        import_module(f"selfdebug_runner.{name}") for name in ("selection", "session", "tracing")
    )
    wire = import_module("selfdebug_supervisor.wire")

__all__ = ["Line", "active", "is_brief", "renew", "selection", "tracing"]

_request: dict[str, Any] = {}


def active() -> session.Session:
    assert session.Session.active
    return session.Session.active


def is_brief() -> bool:
    """Whether the host wants only verdicts."""
    return bool(_request.get("brief"))


def renew(request: dict[str, Any]) -> None:
    """Begin the report anew, in place, as the reporting plugins hold on to the session."""
    _request.update(request)
    current = active()
    current.channel.close()
    current.channel.reveal()
    session.Session.__init__(current, request, False)


class Line:
    """One end of a pair of sockets."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)

    def send(self, message: dict[str, Any]) -> None:
        data = memoryview(wire.encode(message))
        while data:
            data = data[os.write(self.descriptor, data) :]

    def receive(self) -> dict[str, Any]:
        """Raises EOFError once the other end is gone."""
        return wire.decode(self._read, 1 << 30)[0]

    def close(self) -> None:
        os.close(self.descriptor)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            part = os.read(self.descriptor, size - len(data))
            if not part:
                raise EOFError
            data += part
        return data
