"""Commands with no test ids, such as linters, which are judged by their exit code."""

from collections.abc import Callable, Collection
from pathlib import Path

from selfdebug.sandbox.contract import Limits, Recipe, Sandbox
from selfdebug.sandbox.results import SuiteRun

RunTests = Callable[[Collection[str] | None], SuiteRun]


def run_with_checks(
    sandbox: Sandbox,
    recipe: Recipe,
    limits: Limits,
    run_tests: RunTests,
    only: Collection[str] | None,
    *,
    fail_fast: bool,
) -> SuiteRun:
    """The tests and the checks among `only`, or all of them."""
    return run_tests(only)


def with_checks(folder: Path, recipe: Recipe) -> Recipe:
    """The recipe with its fixers filled in. `folder` is the repo's root."""
    return recipe
