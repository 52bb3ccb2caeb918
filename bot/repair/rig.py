"""Runs the repo's tests and checks on a tree plus changes, each time from a clean copy."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from selfdebug.bot.repair.rebuilds import Rebuilds
from selfdebug.sandbox.checks import run_with_checks
from selfdebug.sandbox.contract import Changes, Completed, Environment, Sandbox
from selfdebug.sandbox.languages.choice import run_tests
from selfdebug.sandbox.results import SuiteRun

SNIPPET_SECONDS = 20


@dataclass(frozen=True)
class Rig:
    environment: Environment
    sandbox: Sandbox
    rebuilds: Rebuilds
    base: Changes = field(default_factory=dict)
    """Part of the red tree: the test that reproduces an issue."""

    def run(
        self,
        changes: Changes,
        only: Collection[str] | None = None,
        *,
        fail_fast: bool = False,
        coverage: bool = False,
        test_seconds: float | None = None,
    ) -> SuiteRun:
        sandbox = self.holding(changes)
        recipe, limits = self.environment.recipe, self.environment.limits

        def tests(chosen: Collection[str] | None) -> SuiteRun:
            return run_tests(
                sandbox,
                recipe,
                limits,
                chosen,
                fail_fast=fail_fast,
                coverage=coverage,
                test_seconds=test_seconds,
            )

        return run_with_checks(sandbox, recipe, limits, tests, only, fail_fast=fail_fast)

    def holding(self, changes: Changes) -> Sandbox:
        """A sandbox just reset to the red tree plus `changes`, with the dependencies they name."""
        sandbox = self.rebuilds.sandbox_for(changes) or self.sandbox
        sandbox.reset({**self.base, **changes})
        return sandbox

    def run_python(self, code: str) -> Completed:
        return self.holding({}).run(
            ["sh", "-c", 'exec python - < "$SELFDEBUG_REQUEST"'],
            request=code.encode(errors="replace"),
            seconds=SNIPPET_SECONDS,
        )

    @contextmanager
    def fresh(self) -> Iterator["Rig"]:
        """The same rig in a sandbox where no candidate has run."""
        with self.environment.open() as sandbox, self.rebuilds.fresh() as rebuilds:
            yield replace(self, sandbox=sandbox, rebuilds=rebuilds)
