"""Runs the checks after the tests, and joins their results."""

from collections.abc import Callable, Collection
from dataclasses import replace

from selfdebug.sandbox.checks.verdict import check_id, judge
from selfdebug.sandbox.checks.watch import watch
from selfdebug.sandbox.contract import Changes, Limits, Recipe, Sandbox, SandboxError
from selfdebug.sandbox.results import Status, SuiteRun

RunTests = Callable[[Collection[str] | None], SuiteRun]


def run_with_checks(
    sandbox: Sandbox,
    recipe: Recipe,
    limits: Limits,
    run_tests: RunTests,
    only: Collection[str] | None,
    *,
    fail_fast: bool,
    changes: Changes,
) -> SuiteRun:
    """The tests and the checks among `only`, or all of them.

    The sandbox has just been reset to `changes`. Without any, a check that cannot work raises
    SandboxError; with some, they may be to blame, so it only fails.
    """
    if not recipe.checks:
        return run_tests(only)
    checks = {check_id(command, recipe.directory): command for command in recipe.checks}
    tests = None if only is None else [name for name in only if name not in checks]
    is_used = bool(recipe.test) and tests != []
    run = SuiteRun(results={}, exit_code=0, output="", seconds=0, complete=True)
    if is_used:
        run = run_tests(tests)
    for name, command in checks.items():
        if (only is not None and name not in only) or (fail_fast and run.failed):
            continue
        if is_used:
            sandbox.reset(changes)
        is_used = True
        watched = watch(sandbox, command)
        result, fault = judge(command, watched, sandbox.root, recipe.directory)
        if fault and not changes:
            shown = " ".join(command.split())[:200]
            raise SandboxError(f"the check `{shown}` {fault}", result.details[-4000:])
        run = replace(
            run,
            results={**run.results, name: result},
            exit_code=run.exit_code or int(result.status is Status.FAILED),
            seconds=run.seconds + result.seconds,
        )
    return run
