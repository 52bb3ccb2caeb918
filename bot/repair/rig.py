"""Runs the repo's tests and checks on a tree plus changes, each time from a clean copy."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from selfdebug.bot.repair.rebuilds import Rebuilds
from selfdebug.sandbox.checks import run_with_checks
from selfdebug.sandbox.contract import Changes, Completed, Environment, Sandbox
from selfdebug.sandbox.languages.choice import run_tests
from selfdebug.sandbox.results import InOrder, SuiteRun
from selfdebug.sandbox.seeds import Seeds, seeded

SNIPPET_SECONDS = 20


@dataclass(frozen=True)
class Rig:
    environment: Environment
    sandbox: Sandbox
    rebuilds: Rebuilds
    base: Changes = field(default_factory=dict)
    """Part of the red tree: the test that reproduces an issue."""
    seeds: Seeds = field(default_factory=dict)
    """Held in every run that names no others."""
    own_baseline: bool = True
    """False if tests are presumed to pass on CI's word, and may well fail here."""

    @property
    def test_command(self) -> str:
        return seeded(self.environment.recipe.test, self.seeds)

    def run(
        self,
        changes: Changes,
        only: Collection[str] | None = None,
        *,
        fail_fast: bool = False,
        seeds: Seeds | None = None,
        **options: Any,
    ) -> SuiteRun:
        """`options` are those of `suite.run_tests`."""
        sandbox = self.holding(changes)
        recipe, limits = self.environment.recipe, self.environment.limits
        options["seeds"] = self.seeds if seeds is None else seeds

        def tests(chosen: Collection[str] | None) -> SuiteRun:
            if isinstance(only, InOrder) and chosen is not None:
                chosen = InOrder(chosen)
            return run_tests(sandbox, recipe, limits, chosen, fail_fast=fail_fast, **options)

        return run_with_checks(
            sandbox,
            recipe,
            limits,
            tests,
            only,
            fail_fast=fail_fast,
            changes={**self.base, **changes},
        )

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
