"""What a programmer may do: run code in the sandbox, ask the guards, and spend the budget."""

from collections.abc import Collection, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace

from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.patch import Comparison
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.guards.inspect import inspect_patch
from selfdebug.bot.proof.side_by_side import compare, in_sandbox
from selfdebug.bot.recorder import Allowance, Meter
from selfdebug.bot.records.run import Exchange
from selfdebug.sandbox.contract import Changes, Completed
from selfdebug.sandbox.runner.warm import Trial


@dataclass(frozen=True)
class SandboxTools:
    """Implements `programmers.contract.Tools`."""

    _red: Reproduction
    _policy: Policy
    _meter: Meter

    def run_python(self, code: str) -> Completed:
        self.allowance()
        return self._red.runner.run_python(code)

    def trial(
        self,
        changes: Changes,
        tests: Collection[str] | None,
        *,
        fail_fast: bool = False,
        brief: bool = False,
    ) -> Trial:
        return self._red.trial(changes, tests, fail_fast=fail_fast, brief=brief)

    def first_failures(
        self,
        candidates: Iterable[Changes],
        tests: Collection[str],
        *,
        test_seconds: float | None = None,
    ) -> Generator[Trial, None, None]:
        job = self._red.job({}, tests, fail_fast=True, brief=True)
        job = replace(job, test_seconds=test_seconds or job.test_seconds)
        jobs = (replace(job, changes=changes) for changes in candidates)
        self.allowance()
        with closing(self._red.warm.stream(jobs)) as trials:
            for trial in trials:
                yield trial
                self.allowance()

    def compare(
        self, changes: Changes, passing: Collection[str], failing: Collection[str]
    ) -> Comparison:
        self.allowance()
        return compare(changes, self._red.bug.tree, passing, failing, in_sandbox(self._red))

    def objection(self, changes: Changes) -> str:
        refusals = inspect_patch(changes, self._red.bug, self._policy)
        return refusals[0].message if refusals else ""

    def allowance(self) -> Allowance:
        return self._meter.allowance()

    def log(self, exchange: Exchange) -> None:
        self._meter.log(exchange)

    def say(self, message: str) -> None:
        self._meter.say(message)
