"""Why a patch was turned down, in words for the next round."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from selfdebug.bot.diagnosis.failures import describe_failures, one_line
from selfdebug.bot.diagnosis.tokens import clip, fence
from selfdebug.bot.proof.breaks import SAMPLE
from selfdebug.bot.proof.guards.edit import Refusal
from selfdebug.bot.recorder import Recorder
from selfdebug.bot.records.run import Verdict
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.results import Status, SuiteRun, TestResult

FEEDBACK_TOKENS = 1200
MAX_LISTED = 8
_INSTALL_OUTPUT = 2500


@dataclass(frozen=True)
class Rejection:
    verdict: Verdict
    summary: str
    feedback: str
    tests: frozenset[str] = frozenset()
    """The tests that turned it down."""
    failures: tuple[TestResult, ...] = ()
    """The results of those that failed."""

    def record(self, recorder: Recorder) -> None:
        """As the end of the current round."""
        recorder.update_round(verdict=self.verdict, summary=self.summary, feedback=self.feedback)
        recorder.say(f"Turned down: {self.summary}")


def unusable(feedback: str) -> Rejection:
    return Rejection(Verdict.UNUSABLE, single_line(feedback.partition("\n")[0]), feedback)


def refused(refusals: Sequence[Refusal]) -> Rejection:
    reasons = "\n".join(f"- {refusal.message}" for refusal in refusals[:MAX_LISTED])
    feedback = f"The patch was refused without being run:\n{reasons}"
    return Rejection(Verdict.REFUSED, single_line(refusals[0].message), feedback)


def install_feedback(error: SandboxError) -> str:
    shown = f"\n\nThe end of the output:\n{fence(error.output[-_INSTALL_OUTPUT:])}"
    return f"With the patch applied, {error}.{shown if error.output else ''}"


def lock_by_hand() -> Rejection:
    summary = "the lock file is not what its package manager writes"
    feedback = (
        f"The patch was refused: {summary}. Change the manifest, and the lock follows; or change "
        "only a package's version in the lock, to get the newest that the manifest allows."
    )
    return Rejection(Verdict.REFUSED, summary, feedback)


def unfinished(next_red: Sequence[TestResult]) -> str:
    return (
        "That turns the red step green, and the job goes on to fail in another. Keep your "
        "change, mend this too, and submit the whole patch.\n\n"
        + describe_failures(next_red, FEEDBACK_TOKENS)
    )


def never_red(what_ran: str) -> Rejection:
    summary = "no test fails steadily without the patch"
    advice = f"Add a test that fails without it. Before the patch: {what_ran}"
    return Rejection(Verdict.NOT_REPRODUCED, summary, advice)


def still_failing(run: SuiteRun, red: Sequence[TestResult]) -> Rejection:
    # A module that now imports is no longer a result itself; its failing tests stand for it.
    modules = tuple(test.path for test in red if test.collection)
    inside = [t.id for t in run.failures if t.path in modules] or sorted(run.failed)
    stand_ins = inside if modules else []
    tests = {test.id for test in red if test.id in run.results or not stand_ins} | {*stand_ins}
    return _reject(Verdict.STILL_FAILING, f"{counted(len(tests), 'test')} still red", run, tests)


def regressed(run: SuiteRun, broken: Collection[str]) -> Rejection:
    at_least = "at least " if len(broken) >= SAMPLE else ""
    headline = f"it fixes the failure but breaks {at_least}{counted(len(broken), 'other test')}"
    return _reject(Verdict.REGRESSED, headline, run, broken)


def adds_failing_tests(run: SuiteRun, tests: Collection[str]) -> Rejection:
    headline = f"{counted(len(tests), 'test')} that it adds failed"
    return _reject(Verdict.REGRESSED, headline, run, tests)


def leans_on_its_tests() -> Rejection:
    summary = "the tests pass only beside those that the patch adds"
    feedback = f"{summary.capitalize()}. The change to the source must be enough by itself."
    return Rejection(Verdict.STILL_FAILING, summary, feedback)


def ends_badly(run: SuiteRun, headline: str) -> Rejection:
    return _reject(Verdict.REGRESSED, headline, run, ())


def _reject(verdict: Verdict, headline: str, run: SuiteRun, tests: Collection[str]) -> Rejection:
    failed = [test for test in run.failures if test.id in tests]
    absent = [
        f"{test} {'was skipped or marked to fail' if test in run.results else 'did not run'}"
        for test in sorted(tests)
        if test not in run.results or run.results[test].status is Status.SKIPPED
    ]
    parts = [f"With the patch applied, {headline}."]
    if failed:
        parts.append(describe_failures(failed, FEEDBACK_TOKENS))
    if absent:
        parts.append("Only a test that runs and passes counts:\n" + "\n".join(absent[:MAX_LISTED]))
    if run.problem:
        parts.append(run.problem)
    if not failed and (run.other_step_failed or not run.complete):
        parts.append("The end of the output:\n" + fence(clip(run.output, FEEDBACK_TOKENS // 2)))
    first = [*(f"{test.id}: {one_line(test)}" for test in failed[:1]), *absent, run.problem][0]
    summary = single_line(f"{headline}: {first}" if first else headline)
    return Rejection(verdict, summary, "\n\n".join(parts), frozenset(tests), tuple(failed))
