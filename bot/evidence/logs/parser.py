"""What the parsers of all test runners share."""

import re
from typing import ClassVar

from selfdebug.bot.evidence.logs.excerpt import Excerpt, first_line
from selfdebug.bot.evidence.logs.findings import Tally


class Ledger(Tally):
    """A tally that also knows what the current step has added to it."""

    def __init__(self) -> None:
        super().__init__()
        self.begin_step()

    def begin_step(self) -> None:
        self.in_step: set[str] = set()
        self.runner = ""
        self.python = ""
        self.root = ""
        """pytest's rootdir."""
        self.clean_runs = 0
        """Test runs that ended in this step before any test failed."""
        self.reruns_failures = False
        """The step's command has pytest's --last-failed."""

    def record(self, runner: str, test: str, message: str, details: str = "") -> None:
        test = self.fail(test, message, details)
        if test in self.failures:
            self.runner = self.runner if self.in_step else runner
            self.in_step.add(test)

    def run_ended(self, runner: str) -> None:
        if not self.in_step:
            self.runner = runner
            self.clean_runs += 1


class Parser:
    """Is fed the lines that match `wakes`, and every line while it is `busy`."""

    runner: ClassVar[str]
    wakes: ClassVar[re.Pattern[str]]

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    @property
    def busy(self) -> bool:
        raise NotImplementedError

    def feed(self, line: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The command's output has ended."""
        raise NotImplementedError


class BlockParser(Parser):
    """For runners that print a test's name and then its error."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.test = ""
        self._block: Excerpt | None = None

    @property
    def busy(self) -> bool:
        return self._block is not None

    def begin(self, test: str) -> None:
        self.end()
        if not self.ledger.full:
            self.test, self._block = test, Excerpt()

    def add(self, line: str) -> None:
        if self._block is not None:
            self._block.add(line)

    def end(self) -> None:
        if self._block is not None:
            details, self._block = self._block.text(), None
            self.record(details)

    def record(self, details: str) -> None:
        self.ledger.record(self.runner, self.test, self.message(details), details)

    def message(self, details: str) -> str:
        return first_line(details)

    def close(self) -> None:
        self.end()
