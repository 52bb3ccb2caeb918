"""What an isolation is asked to start, and the channel to the supervisor that it returns."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from selfdebug.sandbox.contract import Isolation, Limits

if TYPE_CHECKING:
    from selfdebug.sandbox.isolation.engine import Engine

MEGABYTE = 1 << 20
SPARE_PROCESSES = 16
"""The kernel's cap sits this far above the supervisor's, which can say what happened."""
SPARE_UIDS = range(61184, 65520)
"""The range that systemd sets aside for users that exist only while a process runs."""


class User(NamedTuple):
    uid: int
    gid: int


@dataclass(frozen=True)
class Mount:
    host: Path
    inside: str
    writable: bool = False


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    argv: tuple[str, ...]
    user: User
    limits: Limits
    mounts: tuple[Mount, ...] = ()
    scratch_mb: Mapping[str, int] = field(default_factory=dict)
    """Writable folders held in memory, and the size of each."""
    tree_mb: int = 0
    """Memory that the tree takes, on top of the command's own."""
    gateway_of: str = ""
    """The private network that it joins, and whose name it takes."""
    behind_gateway: str = ""
    """The gateway whose addresses and loopback it shares."""
    image: str = ""
    changes_image: str = ""
    """The name of a container whose root is writable, so that a new image can be made of it."""


class Channel(Protocol):
    def send(self, data: memoryview, seconds: float) -> int:
        """Send what can be sent in time, and return how much. EOFError if the other end is gone."""

    def receive(self, seconds: float) -> bytes:
        """What arrives in time, which may be nothing. EOFError if the other end is gone."""

    def close(self) -> str:
        """End every process, and return the last errors of the supervisor or the isolation."""


class Launcher(Protocol):
    @property
    def isolation(self) -> Isolation: ...

    @property
    def engine(self) -> "Engine | None":
        """Images and services need one."""

    def user(self, *, installing: bool) -> User:
        """Who runs the commands. We can always delete what an installing user writes."""

    def rlimits(self, limits: Limits) -> dict[str, int]: ...

    def start(self, spec: LaunchSpec) -> Channel: ...


def own_user() -> User:
    return User(os.getuid(), os.getgid())


def unprivileged_user() -> User:
    """The caller, or for root a user of its own, so that sandboxes share no process count."""
    if os.getuid():
        return own_user()
    uid = secrets.choice(SPARE_UIDS)
    return User(uid, uid)
