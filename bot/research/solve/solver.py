"""One problem's rounds: ask the model, test its code, and feed the error back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from selfdebug.bot.config import Budget
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.programmers.model.client import ModelClient, PromptTooLong
from selfdebug.bot.programmers.model.endpoint import Completion
from selfdebug.bot.recorder import Observer, OutOfBudget, Recorder
from selfdebug.bot.records.run import Outcome, Reason, RunRecord, Verdict
from selfdebug.bot.records.store import RunStore, new_record
from selfdebug.bot.repair.attempts import Attempts
from selfdebug.bot.research.solve.problem import Method, Module, Problem, Report
from selfdebug.bot.research.solve.prompt import Failed, build_prompt, feedback, read_reply, summary
from selfdebug.bot.research.solve.sandboxes import InstallFailed, SandboxPool
from selfdebug.bot.research.solve.source import meaning, requirements, try_parse
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.settings import Settings
from selfdebug.bot.text import split_lines

# The rounds and the cap on a reply bound the cost. A slow server must not lower a score.
_BUDGET = Budget(tokens=10**8, minutes=24 * 60)
_FRESH_TEMPERATURE = 0.8
"""From the first fresh start on. At a low one, a small model copies the code that it is shown."""


@dataclass(frozen=True, kw_only=True)
class Solution:
    record: RunRecord
    code: str
    """The last that was tested; empty if none was."""
    packages: frozenset[str]
    report: Report
    """Of that code, on all of the problem's tests."""
    seen: tuple[str, ...]
    """The tests that were quoted to the model as feedback."""


@dataclass(frozen=True)
class Solver:
    client: ModelClient
    sandboxes: SandboxPool
    settings: Settings
    method: Method

    @staticmethod
    def client_for(settings: Settings) -> ModelClient:
        if not settings.model:
            raise SelfdebugError("this needs a model; name one with --model or SELFDEBUG_MODEL")
        return ModelClient(
            settings.model, settings.base_url, settings.api_key, None, settings.secrets
        )

    def solve(
        self, problem: Problem, observer: Observer, store: RunStore | None = None
    ) -> Solution:
        """Raises SelfdebugError or Cancelled."""
        record = replace(
            new_record("solve"),
            title=single_line(problem.id, 120),
            programmer="model",
            model=self.client.model,
        )
        recorder = Recorder(record, store, _BUDGET, observer, self.settings.secrets)
        try:
            return _Solving(self, problem, recorder).run()
        except SelfdebugError as error:
            recorder.finish(Outcome.ERROR, Reason(error.reason), str(error))
            raise


class _Solving:
    def __init__(self, solver: Solver, problem: Problem, recorder: Recorder) -> None:
        self._solver, self._method = solver, solver.method
        self._problem, self._recorder = problem, recorder
        self._tests = problem.public if solver.method.hold_out else problem.tests
        self._start: Failed | None = None
        self._last: Failed | None = None
        self._seen: dict[str, None] = {}
        self._sent: set[str] = set()
        self._code, self._packages, self._report = "", frozenset[str](), Report(())

    def run(self) -> Solution:
        problem, method, recorder = self._problem, self._method, self._recorder
        # Before any token is spent, in case there is no sandbox.
        self._solver.sandboxes.environment(problem.packages, problem.pins)
        if problem.buggy:
            self._start = self._last = self._failed(problem.buggy, self._test(problem.buggy))
        try:
            attempts = Attempts(recorder, method.rounds, method.fresh_start_after, patient=True)
            passed = any(self._attempt(fresh) for _, fresh in attempts)
            reason, why = Reason.PASSING if passed else attempts.stop.reason, attempts.stop.message
        except OutOfBudget as stop:
            reason, why = Reason.BUDGET, f"Stopped: {stop}"
        report = self._report
        if method.hold_out or not report.results:
            report = self._test(self._code, self._packages, problem.tests)
        last = recorder.record.rounds[-1]
        if report.passed:
            message = f"{counted(len(report.results), 'test')} passed"
            diff = _as_diff(self._code)
            recorder.finish(
                Outcome.FIXED, reason, message, patch=diff, diff=diff, explanation=last.explanation
            )
        elif reason is Reason.PASSING:
            recorder.finish(Outcome.NOT_FIXED, Reason.UNPROVEN, "It fails a held-out test")
        else:
            recorder.finish(Outcome.NOT_FIXED, reason, f"{why}. {last.summary}".strip())
        return Solution(
            record=recorder.record,
            code=self._code,
            packages=self._packages,
            report=report,
            seen=tuple(self._seen),
        )

    def _attempt(self, fresh: bool) -> bool:
        """Whether the tests pass."""
        without = self._method.without
        completion = self._ask(self._start if fresh else self._last)
        keep_examples = Module.EXAMPLE_CALL_REMOVAL in without
        reply = read_reply(completion.answer, self._problem, keep_examples=keep_examples)
        code = reply.code
        self._recorder.update_round(explanation=reply.explanation, diff=_as_diff(code))
        if completion.finish_reason == "length" and not (code and try_parse(code)):
            self._unusable("", "The reply was cut off", "Be brief, and send all the code.")
            return False
        if not code:
            self._unusable("", "The reply held no code", "Send it in a ```python block.")
            return False
        packages = requirements(code, reply.requirements)
        packages = frozenset() if Module.REQUIREMENTS in without else packages
        try:
            report = self._test(code, packages)
        except InstallFailed as error:
            self._recorder.warn(f"Warning: {error}")
            names = ", ".join(sorted(packages - self._problem.packages))
            self._unusable(code, f"{names} could not be installed", "Do without.")
            return False
        self._code, self._packages, self._report = code, packages, report
        if report.passed:
            self._recorder.update_round(verdict=Verdict.PROVEN, summary="its tests pass")
            return True
        verdict = Verdict.REPEATED if meaning(code) in self._sent else Verdict.STILL_FAILING
        self._sent.add(meaning(code))
        self._reject(verdict, summary(report), self._failed(code, report))
        return False

    def _ask(self, last: Failed | None) -> Completion:
        method = self._method
        was_stuck = any(each.fresh_start for each in self._recorder.record.rounds)
        temperature = max(method.temperature, _FRESH_TEMPERATURE if was_stuck else 0)
        # If the last attempt does not fit in the model's window, the task alone may.
        for shown in dict.fromkeys((last, None)):
            try:
                completion = self._solver.client.complete(
                    build_prompt(self._problem, shown, method),
                    self._recorder,
                    reply_tokens=method.reply_tokens,
                    temperature=temperature,
                )
            except PromptTooLong:
                continue
            if shown and shown.test:
                self._seen[shown.test] = None
            return completion
        raise OutOfBudget("the task is too long for the model's window")

    def _test(
        self, code: str, packages: frozenset[str] = frozenset(), tests: Sequence[str] = ()
    ) -> Report:
        return self._solver.sandboxes.run(
            self._problem,
            code,
            tests=tests or self._tests,
            packages=packages,
            seconds=self._method.timeout,
        )

    def _failed(self, code: str, report: Report) -> Failed:
        if report.passed:
            return Failed(code, "This code has a bug that the tests at hand do not show. Find it.")
        first = report.failures[0]
        refined = Module.ERROR_HANDLING not in self._method.without
        text = feedback(report, self._problem.setup, refined=refined)
        return Failed(code, text, "" if first.loading else first.test)

    def _unusable(self, code: str, why: str, advice: str) -> None:
        self._reject(Verdict.UNUSABLE, why, Failed(code, f"{why}. {advice}"))

    def _reject(self, verdict: Verdict, why: str, failed: Failed) -> None:
        self._last = failed
        self._recorder.update_round(verdict=verdict, summary=why, feedback=failed.feedback)
        self._recorder.say(f"Turned down: {why}")


def _as_diff(code: str) -> str:
    """The code as a new file, which is how a run record holds it."""
    lines = split_lines(code)
    head = f"--- /dev/null\n+++ b/solution.py\n@@ -0,0 +1,{len(lines)} @@\n"
    return head + "".join(f"+{line}" for line in lines) if lines else ""
