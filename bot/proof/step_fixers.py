"""Lets the tools of a red step mend what they find: hooks, formatters and package managers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from selfdebug.bot.ci.logs.commands import ECHO
from selfdebug.bot.proof.locks import Locks
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.checks import call_in
from selfdebug.sandbox.contract import Changes, File, Step
from selfdebug.sandbox.results import TestResult
from selfdebug.sandbox.runner.checks import REWRITES
from selfdebug.sandbox.runner.runner import TestRunner
from selfdebug.sandbox.shell import pipelines

MOST_PASSES = 4
"""A step stops at its first tool that objects, and one tool's fix may displease another."""
_ECHOES_TRIED = 3
_ONLY_LOOKS = re.compile(r" (?:--?check(?:-only)?|--diff)(?!\S)")
# Where task runners and pre-commit keep the tools that the step has just run.
_FIND_TOOLS = """for bin in "$PWD"/.[tn]ox/*/bin "$PWD"/.venv/bin "$PWD"/venv/bin \\
    "$PWD"/node_modules/.bin "${PRE_COMMIT_HOME:-$HOME/.cache/pre-commit}"/repo*/py_env-*/bin
do PATH="$PATH:$bin"; done"""


@dataclass(frozen=True)
class StepFixers:
    """Of one job."""

    runner: TestRunner
    tree: SourceTree
    say: Callable[[str], None]
    objection_to: Callable[[Changes], str]

    def mend(self, changes: Changes, red: Iterable[TestResult]) -> tuple[Changes, list[Step]]:
        """`changes` with the work of each red step's tools, if that turns it green; those steps."""
        failed, mended = {result.id: result for result in red if result.check}, []
        recipe = self.runner.environment.recipe
        for step in recipe.steps:
            result = failed.get(step.id)
            if result and changes:  # What it said of another tree may no longer hold.
                run = self.runner.run(changes, [step.id])
                result = run.results[step.id] if step.id in run.failed else None
            if result and (green := self._mend(step, result, changes)):
                changes = green
                mended.append(step)
        return changes, mended

    @cached_property
    def _locks(self) -> Locks:
        return Locks(self.runner, self.tree, self.say)

    def _mend(self, step: Step, result: TestResult, changes: Changes) -> Changes:
        for _ in range(MOST_PASSES):
            written = self._locks.blamed_by(step, result, changes)
            candidate = {**changes, **(written or self._rewritten(step, result, changes))}
            if candidate == changes:
                break
            if objection := self.objection_to(candidate):
                self.say(f"Not using what the step's tools wrote: {objection}")
                break
            run = self.runner.run(candidate, [step.id])
            if step.id in run.passed:
                return candidate
            changes, result = candidate, run.results.get(step.id, result)
        return {}

    def _rewritten(self, step: Step, result: TestResult, changes: Changes) -> Changes:
        script = step.script
        for statement, *_ in pipelines(script):
            if fixer := _fixing_form(statement):
                script = script.replace(statement, f"{fixer} || true")
        hidden = [] if script != step.script else self._fixers_behind(result)
        if script == step.script and result.kind != REWRITES:
            script = ":"  # As it is, it writes nothing.
            if not hidden:
                return {}
        tree = self.tree.changed(changes)
        named = {frame.path for frame in result.frames}
        wanted = tree.paths if result.kind == REWRITES or not named else named & tree.paths
        command = "\n".join(["set +e", f"(\n{script}\n)", _FIND_TOOLS, *hidden])
        watched = self.runner.at_step(step.id, changes, command, fetch=wanted)
        return {
            path: File(data, old.executable)
            for path, data in watched.rewritten.items()
            if path in wanted and data is not None and (old := tree.file(path)) and old.data != data
            if path not in self._locks.renewable
        }

    def _fixers_behind(self, result: TestResult) -> list[str]:
        """tox, nox, make and npm print what they run. Failing that, the repo's settings tell."""
        shown = []
        for line in (line.removeprefix("> ") for line in result.details.split("\n")):
            echo = ECHO.match(line)
            command = line[echo.end() :] if echo else line
            if echo or ((call := call_in(command)) and call.arguments):
                shown.append(_fixing_form(command))
        if fixers := list(dict.fromkeys(filter(None, shown))):
            return fixers[-_ECHOES_TRIED:]
        is_lint = result.frames and result.kind != REWRITES
        return list(self.runner.environment.recipe.fixers or ()) if is_lint else []


def _fixing_form(statement: str) -> str:
    """By convention, a tool that we do not know writes once it loses its `--check`."""
    if call := call_in(statement):
        return call.launched_fixer
    writing = _ONLY_LOOKS.sub("", statement)
    return writing if writing != statement and "-check" in statement else ""
