"""What a programmer is handed: the sandbox, the guards and the budget, and nothing else."""

from collections.abc import Collection
from dataclasses import dataclass

from selfdebug.bot.config import Config
from selfdebug.bot.evidence.case import Case
from selfdebug.bot.programmer.contract import Allowance
from selfdebug.bot.records.run import Exchange
from selfdebug.bot.repair.guards.contract import Policy
from selfdebug.bot.repair.guards.inspect import inspect_patch
from selfdebug.bot.repair.journal import Journal
from selfdebug.bot.repair.patches import PatchMaker
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.snapshot import Snapshot
from selfdebug.bot.repair.survey import Survey
from selfdebug.sandbox.contract import Changes, Completed
from selfdebug.sandbox.results import SuiteRun


@dataclass(frozen=True, kw_only=True)
class SandboxBench:
    case: Case
    survey: Survey
    rig: Rig
    policy: Policy
    config: Config
    snapshot: Snapshot
    journal: Journal

    @property
    def patches(self) -> PatchMaker:
        return self.snapshot.patches

    def run_python(self, code: str) -> Completed:
        self.allowance()
        return self.rig.run_python(code)

    def run_tests(
        self, changes: Changes, tests: Collection[str] | None, *, fail_fast: bool = False
    ) -> SuiteRun:
        self.allowance()
        if tests is not None and self.survey.order_dependent.intersection(tests):
            tests, fail_fast = None, False
        patience = self.survey.hang_seconds(self.rig.environment.limits.test_seconds)
        return self.rig.run(changes, tests, fail_fast=fail_fast, test_seconds=patience)

    def objection(self, changes: Changes) -> str:
        refusals = inspect_patch(changes, self.case, self.policy)
        return refusals[0].message if refusals else ""

    def allowance(self) -> Allowance:
        return self.journal.allowance()

    def log(self, exchange: Exchange) -> None:
        self.journal.log(exchange)

    def say(self, message: str) -> None:
        self.journal.say(message)
