"""Runs the repo's tests on a tree plus changes, each time from a clean copy."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from selfdebug.sandbox.contract import Changes, Completed, Environment, Sandbox
from selfdebug.sandbox.results import SuiteRun
from selfdebug.sandbox.suite import run_tests

SNIPPET_SECONDS = 20


@dataclass(frozen=True)
class Rig:
    environment: Environment
    sandbox: Sandbox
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
        self.sandbox.reset({**self.base, **changes})
        return run_tests(
            self.sandbox,
            self.environment.recipe.test,
            self.environment.limits,
            only=only,
            fail_fast=fail_fast,
            coverage=coverage,
            test_seconds=test_seconds,
        )

    def run_python(self, code: str) -> Completed:
        self.sandbox.reset(self.base)
        return self.sandbox.run(
            ["sh", "-c", 'exec python - < "$SELFDEBUG_REQUEST"'],
            request=code.encode(errors="replace"),
            seconds=SNIPPET_SECONDS,
        )

    @contextmanager
    def fresh(self) -> Iterator["Rig"]:
        """The same rig in a sandbox where no candidate has run."""
        with self.environment.open() as sandbox:
            yield replace(self, sandbox=sandbox)
