"""Runs a reviewer's cases on the old and on the new tree, so that what they show is observed."""

from collections.abc import Callable

from selfdebug.bot.diagnosis.tokens import clip, fence
from selfdebug.bot.programmers.scratch import run_script
from selfdebug.bot.records.run import Case, CaseResult
from selfdebug.sandbox.contract import Changes, Completed
from selfdebug.sandbox.results import plain
from selfdebug.sandbox.runner.runner import TestRunner

CASE_SECONDS = 60
_OUTPUT_TOKENS = 250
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
        self._passed_before: dict[str, bool] = {}

    def run(self, name: str, command: str, changes: Changes) -> Case:
        if command not in self._passed_before:
            self._passed_before[command] = self._run(command, {}).exit_code == 0
        before, after = self._passed_before[command], self._run(command, changes)
        if before and after.exit_code:
            # A regression must repeat, as chance or the clock may decide a case.
            before, after = self._run(command, {}).exit_code == 0, self._run(command, changes)
        limit = f"\n[Stopped by the limit on {after.stopped}.]" if after.stopped else ""
        output = clip(self._redact(plain(after.output)).strip(), _OUTPUT_TOKENS) + limit
        result = _RESULTS[before, after.exit_code == 0]
        return Case(
            name=name, command=command, result=result, output="" if result.passes else output
        )

    def _run(self, command: str, changes: Changes) -> Completed:
        return run_script(self._runner.holding(changes), command, CASE_SECONDS)


def describe(case: Case, *, command: bool = True) -> str:
    parts = [f"### {case.name}\n{MEANINGS[case.result].capitalize()}."]
    if command:
        parts.append(fence(case.command, "sh"))
    if case.output:
        parts.append(f"Its output with the patch:\n{fence(case.output)}")
    return "\n".join(parts)
