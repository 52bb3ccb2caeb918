"""Programmers made of others: several candidates at once, and a stronger model held back."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.errors import ModelError
from selfdebug.bot.patch import Patch
from selfdebug.bot.programmers.contract import Declined, ModelTools, Programmer, Proposal, Tools
from selfdebug.bot.programmers.scratch import Scratch
from selfdebug.bot.recorder import Allowance, OutOfBudget
from selfdebug.bot.records.run import Exchange, Round, Usage
from selfdebug.sandbox.contract import Cancelled, Changes

CHEAP_TESTS = 2


@dataclass
class Ladder:
    cheap: Programmer
    strong: Programmer
    has_climbed: bool = False

    def propose(
        self, bug: Bug, history: Sequence[Round], tools: Tools, *, fresh_start: bool
    ) -> Proposal:
        if not (fresh_start or self.has_climbed):
            proposal = self.cheap.propose(bug, history, tools, fresh_start=False)
            if not isinstance(proposal, Declined) or proposal.test_outdated:
                return proposal
        return self._climb(tools).propose(bug, history, tools, fresh_start=fresh_start)

    def write_test(self, bug: Bug, history: Sequence[Round], tools: Tools) -> Proposal:
        if len(history) < CHEAP_TESTS and not self.has_climbed:
            proposal = self.cheap.write_test(bug, history, tools)
            if not isinstance(proposal, Declined):
                return proposal
        return self._climb(tools).write_test(bug, history, tools)

    def _climb(self, tools: Tools) -> Programmer:
        tools.say("Asking the stronger model")
        self.has_climbed = True
        return self.strong


def best_of(
    attempt: Callable[[ModelTools, int], Proposal],
    count: int,
    tools: ModelTools,
    cancel: Callable[[], None],
) -> Proposal:
    """Make `count` attempts at once. Each gets an equal share of the budget, so the caps hold.

    `cancel` ends the commands that they are running.
    """
    left, lock, stop = tools.allowance(), threading.Lock(), threading.Event()
    share = replace(
        left, tokens=left.tokens // count, dollars=left.dollars and left.dollars / count
    )

    errors: list[ModelError] = []

    def one(number: int) -> Proposal | None:
        try:
            return attempt(_Share(tools, share, lock, stop), number)
        except OutOfBudget:
            return None
        except ModelError as error:
            # The other replies are paid for, and may hold the fix.
            errors.append(error)
            return None

    with ThreadPoolExecutor(count) as pool:
        try:
            proposals = [proposal for proposal in pool.map(one, range(count)) if proposal]
        except BaseException:
            stop.set()
            cancel()
            raise
    if not proposals:
        if errors:
            raise errors[0]
        return attempt(tools, 0)
    # One reply's finding that the test is out of date counts only if no other fixes the code.
    patches = sorted((p for p in proposals if isinstance(p, Patch)), key=lambda p: p.test_outdated)
    if patches:
        return replace(patches[0], alternatives=tuple(patches[1:]))
    return min(proposals, key=lambda proposal: isinstance(proposal, Declined))


@dataclass
class _Share:
    tools: ModelTools
    share: Allowance
    lock: threading.Lock
    stop: threading.Event
    spent: Usage = field(default_factory=Usage)

    def scratch(self, redact: Callable[[str], str], changes: Changes) -> Scratch:
        return self.tools.scratch(redact, changes)

    def check(self, changes: Changes) -> tuple[bool, str]:
        with self.lock:
            return self.tools.check(changes)

    def allowance(self) -> Allowance:
        if self.stop.is_set():
            raise Cancelled
        dollars = self.share.dollars and self.share.dollars - (self.spent.dollars or 0)
        tokens = self.share.tokens - self.spent.tokens
        return replace(self.tools.allowance(), tokens=tokens, dollars=dollars)

    def log(self, exchange: Exchange) -> None:
        with self.lock:
            self.spent += exchange.usage
            self.tools.log(exchange)

    def say(self, message: str) -> None:
        with self.lock:
            self.tools.say(message)
