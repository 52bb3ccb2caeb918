"""Commands with no test ids, such as linters, which are judged by their exit code."""

from selfdebug.sandbox.checks.recipe import with_checks
from selfdebug.sandbox.checks.running import run_with_checks

__all__ = ["run_with_checks", "with_checks"]
