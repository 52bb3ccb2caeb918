"""Picks the language of a recipe, and runs its tests."""

from collections.abc import Collection
from typing import Any

from selfdebug.sandbox import suite
from selfdebug.sandbox.contract import Limits, Recipe, Sandbox
from selfdebug.sandbox.results import SuiteRun


def is_python(recipe: Recipe) -> bool:
    """Whether the tests report through our own plug-in, as coverage and the warm runner need."""
    return True


def run_tests(
    sandbox: Sandbox, recipe: Recipe, limits: Limits, only: Collection[str] | None, **options: Any
) -> SuiteRun:
    """`options` are those of `suite.run_tests`. Other languages heed the ones that they can."""
    return suite.run_tests(sandbox, recipe.test, limits, only=only, **options)
