"""Lets the tools of a red step mend what they find: hooks, formatters and package managers."""

import re
from collections.abc import Callable, Iterator

from selfdebug.bot.ci.logs.commands import ECHO
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.proof.locks import program_for, renewable, renewed
from selfdebug.sandbox.checks import call_in
from selfdebug.sandbox.contract import Changes, File, Step
from selfdebug.sandbox.results import TestResult
from selfdebug.sandbox.runner.checks import REWRITES
from selfdebug.sandbox.shell import pipelines

MOST_PASSES = 4
"""A step stops at its first tool that objects, and one tool's fix may displease another."""
_SPEAKS_OF_A_LOCK = re.compile(r"(?i)(?<![a-z])lock(?:ed|file| file)?\b|\bgo\.sum\b")
# Where task runners and pre-commit keep the tools that the step has just run.
_FIND_TOOLS = """for bin in "$PWD"/.[tn]ox/*/bin "$PWD"/.venv/bin "$PWD"/node_modules/.bin \\
    "${PRE_COMMIT_HOME:-$HOME/.cache/pre-commit}"/repo*/py_env-*/bin; do PATH="$PATH:$bin"; done"""


def mend_steps(
    changes: Changes, red: Reproduction, objection_to: Callable[[Changes], str]
) -> tuple[Changes, list[Step]]:
    """`changes` with the work of each red step's tools, where that turns it green; those steps."""
    failed = {result.id: result for group in red.bug.failures for result in group if result.check}
    mended = []
    for step in red.runner.environment.recipe.steps:
        if step.id in failed and (
            green := _mend(step, failed[step.id], changes, red, objection_to)
        ):
            changes = green
            mended.append(step)
    return changes, mended


def _mend(
    step: Step,
    result: TestResult,
    changes: Changes,
    red: Reproduction,
    objection_to: Callable[[Changes], str],
) -> Changes:
    for _ in range(MOST_PASSES):
        candidate = {**changes, **renewed(_stale_locks(step, result, changes, red), changes, red)}
        if candidate == changes:
            candidate = {**changes, **_rewritten(step, result, changes, red)}
        if candidate == changes:
            break
        if objection := objection_to(candidate):
            red.meter.say(f"Not using what the step's tools wrote: {objection}")
            break
        run = red.runner.run(candidate, [step.id])
        if step.id in run.passed:
            return candidate
        changes, result = candidate, run.results.get(step.id, result)
    return {}


def _stale_locks(step: Step, result: TestResult, changes: Changes, red: Reproduction) -> list[str]:
    if not _SPEAKS_OF_A_LOCK.search(result.details):
        return []
    said = f"{step.script}\n{result.details}"
    locks = [p for p in renewable(red) if re.search(rf"(?i)\b{program_for(p)}\b", said)]
    named = {frame.path for frame in result.frames}
    near = [lock for lock in locks if lock in named or lock.rpartition("/")[0] == step.directory]
    return [lock for lock in near or locks[:1] if lock not in changes]


def _rewritten(step: Step, result: TestResult, changes: Changes, red: Reproduction) -> Changes:
    script = step.script
    for statement, *_ in pipelines(script):
        if (call := call_in(statement)) and call.fixer:
            script = script.replace(statement, f"{call.launched_fixer} || true")
    hidden = [] if script != step.script else list(dict.fromkeys(_fixers_behind(result, red)))
    if script == step.script and not hidden and result.kind != REWRITES:
        return {}
    tree = red.bug.tree.changed(changes)
    named = {frame.path for frame in result.frames}
    wanted = tree.paths if result.kind == REWRITES or not named else named & tree.paths
    command = "\n".join(["set +e", f"(\n{script}\n)", _FIND_TOOLS, *hidden])
    watched = red.runner.at_step(step.id, changes, command, fetch=wanted)
    return {
        path: File(data, old.executable)
        for path, data in watched.rewritten.items()
        if path in wanted and data is not None and (old := tree.file(path)) and old.data != data
        if path not in renewable(red)
    }


def _fixers_behind(result: TestResult, red: Reproduction) -> Iterator[str]:
    """tox, nox, make and npm print what they run. Failing that, the repo's settings tell."""
    lines = (line.removeprefix("> ") for line in result.details.split("\n"))
    calls = (call_in(line[echo.end() :] if (echo := ECHO.match(line)) else line) for line in lines)
    shown = [call.launched_fixer for call in calls if call and call.fixer and call.arguments]
    is_lint = result.frames and result.kind != REWRITES
    yield from shown[-3:] or (red.runner.environment.recipe.fixers or () if is_lint else ())
