"""Runs a reviewer's cases on the old and on the new tree, so that what they show is observed."""

import re
from collections.abc import Callable
from dataclasses import replace

from selfdebug.bot.diagnosis.tokens import clip, fence
from selfdebug.bot.programmers.scratch import run_script
from selfdebug.bot.records.run import Case, CaseResult
from selfdebug.sandbox.contract import Changes, Completed
from selfdebug.sandbox.results import plain
from selfdebug.sandbox.runner.runner import TestRunner

CASE_SECONDS = 60
_OUTPUT_TOKENS = 250
_OUTER_FRAMES = re.compile(r'^  File ".*\n(?:    .*\n){0,4}(?=  File ")', re.MULTILINE)
_RESULTS = {
    (True, True): CaseResult.HOLDS,
    (False, True): CaseResult.FIXED,
    (False, False): CaseResult.NOT_FIXED,
    (True, False): CaseResult.REGRESSED,
}
MEANINGS = {
    CaseResult.HOLDS: "passes with and without the patch",
    CaseResult.FIXED: "fails without the patch, and passes with it",
    CaseResult.NOT_FIXED: "not fixed: it fails with and without the patch",
    CaseResult.REGRESSED: "a regression: it passes without the patch, and fails with it",
}


class Cases:
    """A case passes if its command exits 0. Each run starts from a clean copy of the tree."""

    def __init__(self, runner: TestRunner, redact: Callable[[str], str]) -> None:
        self._runner, self._redact = runner, redact
        self._before: dict[str, Completed] = {}

    def run(self, name: str, command: str, changes: Changes) -> Case:
        if command not in self._before:
            self._before[command] = self._run(command, {})
        before, after = self._before[command], self._run(command, changes)
        if after.exit_code and not before.exit_code:
            # A regression must repeat, as chance or the clock may decide a case.
            before, after = self._run(command, {}), self._run(command, changes)
        result = _RESULTS[before.exit_code == 0, after.exit_code == 0]
        case = Case(name=name, command=command, result=result)
        if result.passes:
            return case
        old, new = self._shown(before), self._shown(after)
        is_other = before.exit_code and old.splitlines()[-1:] != new.splitlines()[-1:]
        return replace(case, output=new, output_before=old if is_other else "")

    def _shown(self, done: Completed) -> str:
        text = _OUTER_FRAMES.sub("", self._redact(plain(done.output))).strip()
        limit = f"\n[Stopped by the limit on {done.stopped}.]" if done.stopped else ""
        return clip(text, _OUTPUT_TOKENS) + limit

    def _run(self, command: str, changes: Changes) -> Completed:
        return run_script(self._runner.holding(changes), command, CASE_SECONDS)


def describe(number: int, case: Case, *, command: bool) -> str:
    parts = [f"### {number}. {case.name}\n{MEANINGS[case.result].capitalize()}."]
    if command:
        parts.append(fence(case.command, "sh"))
    if case.output:
        parts.append(f"Its output with the patch:\n{fence(case.output)}")
    if case.output_before:
        parts.append(f"Without the patch it fails in another way:\n{fence(case.output_before)}")
    return "\n".join(parts)
