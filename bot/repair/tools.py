"""What a programmer may do: run code in the sandbox, ask the guards, and spend the budget."""

from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate

from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.patch import Comparison
from selfdebug.bot.programmers.scratch import Scratch
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.affected import affected_tests, passed_tests, quickest_first
from selfdebug.bot.proof.breaks import not_green
from selfdebug.bot.proof.guards.additions import added_tests, without_added_tests
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.guards.inspect import inspect_patch
from selfdebug.bot.proof.guards.paths import check_paths
from selfdebug.bot.proof.guards.signals import signals
from selfdebug.bot.proof.side_by_side import compare, in_sandbox
from selfdebug.bot.recorder import Allowance, Meter
from selfdebug.bot.records.run import Exchange
from selfdebug.bot.sanitize import counted
from selfdebug.bot.snapshot import Snapshot
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.runner.rebuilds import RebuildFailed
from selfdebug.sandbox.runner.warm import Trial

QUICK_SECONDS = 30
QUICK_TESTS = 2000


@dataclass(frozen=True)
class SandboxTools:
    """Implements `programmers.contract.Tools`."""

    _red: Reproduction
    _policy: Policy
    _meter: Meter

    @property
    def snapshot(self) -> Snapshot:
        return self._red.snapshot

    def scratch(self, redact: Callable[[str], str], changes: Changes) -> Scratch:
        return Scratch(self._red, redact, changes)

    def check(self, changes: Changes) -> tuple[bool, str]:
        self.allowance()
        bug = self._red.settled.bug
        policy = replace(self._policy, edit_tests=bug.task.flaky)  # The cause may lie in the test.
        refusals = changes and (
            check_paths(changes, bug.tree) or inspect_patch(changes, bug, policy)
        )
        if refusals:
            return False, rejection.refused(refusals).feedback
        try:
            return self._run_tests(changes)
        except RebuildFailed as error:
            return False, rejection.install_feedback(error)

    def _run_tests(self, changes: Changes) -> tuple[bool, str]:
        red = self._red.settled
        bug, baseline, runner = red.bug, red.baseline, red.runner
        run = runner.run(changes, baseline.selection(t for group in bug.failures for t in group))
        left = [not_green(run, group) for group in bug.failures]
        if all(left):
            return False, rejection.still_failing(run, left[0]).feedback
        tests, left_out = self._affected(changes)
        runs = [runner.run(changes, tests)] if tests else []
        if (added := added_tests(changes, bug)) and framework_of(
            runner.environment.recipe
        ).lists_tests:
            runs.append(runner.run(changes, added))
        for run in runs:
            if broken := run.failed.difference(baseline.suite.failed, baseline.flaky):
                return False, rejection.regressed(run, broken).feedback
            if not run.complete:
                return False, rejection.ends_badly(run, "the test run does not end").feedback
        passed = counted(len({test for run in runs for test in run.passed}), "other test")
        rest = f" {left_out:,} more run once you submit." if left_out else ""
        return True, f"The failure is fixed, and {passed} passed.{rest}"

    def _affected(self, changes: Changes) -> tuple[list[str], int]:
        """The likeliest tests that fit into a quick run, and how many do not."""
        bug, baseline = self._red.settled.bug, self._red.settled.baseline
        source = without_added_tests(changes, bug)
        tests = affected_tests(source, bug, baseline)
        if tests is None:
            tests = quickest_first(passed_tests(baseline), source, bug)
        times = accumulate(baseline.suite.results[test].seconds for test in tests[:QUICK_TESTS])
        count = sum(seconds <= QUICK_SECONDS for seconds in times)
        return tests[:count], len(tests) - count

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
        red = self._red
        return compare(changes, red.bug.tree, passing, failing, in_sandbox(red, red.runner))

    def objection(self, changes: Changes) -> str:
        refusals = inspect_patch(changes, self._red.bug, self._policy)
        if refusals:
            return refusals[0].message
        return next((doubt.text for doubt in signals(changes, self._red.bug)), "")

    def call_off(self) -> None:
        if self._red.rest:
            self._red.rest.call_off()

    def allowance(self) -> Allowance:
        return self._meter.allowance()

    def log(self, exchange: Exchange) -> None:
        self._meter.log(exchange)

    def say(self, message: str) -> None:
        self._meter.say(message)
