"""No isolation: a temporary copy, a scrubbed environment and the supervisor's caps."""

from selfdebug.sandbox.contract import Isolation, Limits
from selfdebug.sandbox.isolation.launch import Cell, Channel, User, own_user
from selfdebug.sandbox.isolation.pipes import PipeChannel


class Unconfined:
    isolation = Isolation.NONE

    def user(self, *, installing: bool) -> User:
        return own_user()

    def rlimits(self, limits: Limits) -> dict[str, int]:
        return {"RLIMIT_CORE": 0}

    def start(self, cell: Cell) -> Channel:
        return PipeChannel(cell.argv)
