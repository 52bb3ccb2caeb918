"""A workbench that keeps what a model programmer logs, with an allowance that a test sets."""

from dataclasses import dataclass, field
from types import SimpleNamespace

from selfdebug.bot.programmers.scratch import Scratch
from selfdebug.bot.recorder import Allowance
from selfdebug.sandbox.contract import Cancelled


@dataclass
class RecordingBench:
    tokens: int = 300_000
    seconds: float = 600
    dollars: float | None = None
    cancelled: object = bool
    exchanges: list = field(default_factory=list)
    bug: object = None
    said: list = field(default_factory=list)

    def allowance(self):
        if self.cancelled():
            raise Cancelled
        spent = sum(exchange.usage.tokens for exchange in self.exchanges)
        return Allowance(tokens=self.tokens - spent, seconds=self.seconds, dollars=self.dollars)

    def log(self, exchange):
        self.exchanges.append(exchange)

    def say(self, message):
        self.said.append(message)

    def scratch(self, redact, changes):
        """It holds files, but has no sandbox in which to run a command."""
        return Scratch(SimpleNamespace(bug=self.bug), redact, changes)
