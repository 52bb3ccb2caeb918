"""The reporter's parts. Its package is a neighbour that no relative import reaches."""

from __future__ import annotations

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

__all__ = ["active", "is_brief", "renew", "selection", "tracing", "wire"]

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
    repo = current.repo
    session.Session.__init__(current, request, False)
    current.repo = repo  # It has paths cached, and knows where the command began.
