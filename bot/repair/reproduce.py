"""Turns an issue into a failing test, which is then frozen and ships with the fix."""

import hashlib
from dataclasses import replace

from selfdebug.bot.evidence.causes import as_cause
from selfdebug.bot.evidence.errors import describe_failures, one_line
from selfdebug.bot.evidence.suspects import rank_suspects
from selfdebug.bot.inert import counted, single_line
from selfdebug.bot.programmer.contract import Declined, Patch, Programmer, Unusable
from selfdebug.bot.records.run import Outcome, Reason, RunRecord, Verdict
from selfdebug.bot.records.task import Cause, Issue, Task
from selfdebug.bot.repair import rejection
from selfdebug.bot.repair.baseline import first_run
from selfdebug.bot.repair.breaks import apparent_breaks, confirm_breaks
from selfdebug.bot.repair.guards.inspect import inspect_new_test
from selfdebug.bot.repair.red import Reruns
from selfdebug.bot.repair.rejection import FEEDBACK_TOKENS, Rejection
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.survey import Survey, traced
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.languages.choice import is_python
from selfdebug.sandbox.results import SuiteRun, TestResult

MAX_ATTEMPTS = 3
_SLIPS = {"NameError", "UnboundLocalError", "ModuleNotFoundError", "FixtureLookupError"}


def issue_cause(issue: Issue) -> Cause:
    """An issue's fingerprint comes from the issue, as its test differs from run to run."""
    identity = issue.url.lower() or f"{issue.title}\n{issue.text}"
    fingerprint = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12]
    return Cause(fingerprint=fingerprint, summary=single_line(issue.title, 200), failures=())


def reproduce_issue(
    issue: Issue, programmer: Programmer, bench: SandboxBench, attempts: int
) -> SandboxBench | RunRecord:
    """A bench whose red tree holds the new test, or the finished record if there is none."""
    journal, attempts = bench.journal, min(attempts, MAX_ATTEMPTS)
    reason, why = Reason.ROUNDS, f"No test reproduced the issue in {counted(attempts, 'attempt')}"
    for number in range(1, attempts + 1):
        history = journal.record.test_rounds
        journal.begin_round("test_rounds")
        bench.say(f"Writing a test that reproduces the issue, attempt {number} of {attempts}")
        proposal = programmer.write_test(bench.case, history, bench)
        journal.update_round(explanation=proposal.explanation)
        if isinstance(proposal, Declined):
            journal.update_round(verdict=Verdict.DECLINED, summary="wrote no test")
            reason, why = Reason.DECLINED, "The programmer could not write a test from the issue"
            break
        result = _judge(proposal, bench)
        if isinstance(result, SandboxBench):
            red = result.case.failures[0]
            journal.update_round(verdict=Verdict.REPRODUCED, summary=one_line(red[0]))
            journal.update(cause=replace(issue_cause(issue), failures=as_cause(red).failures))
            bench.say(f"Reproduced: {one_line(red[0])}")
            return result
        journal.update_round(
            verdict=result.verdict, summary=result.summary, feedback=result.feedback
        )
        bench.say(f"Turned down: {result.summary}")
    explanation = journal.record.test_rounds[-1].explanation
    message = f"{why}; it needs an example with its actual and its expected result"
    return journal.finish(Outcome.NOT_REPRODUCED, reason, message, explanation=explanation)


def _judge(proposal: Patch | Unusable, bench: SandboxBench) -> SandboxBench | Rejection:
    if isinstance(proposal, Unusable):
        return rejection.unusable(proposal.feedback)
    if refusals := inspect_new_test(proposal.changes, bench.case, bench.policy):
        return rejection.refused(refusals)
    bench.journal.update_round(diff=bench.patches.diff(proposal.changes))
    return with_failing_test(bench, proposal.changes)


def with_failing_test(bench: SandboxBench, test: Changes) -> SandboxBench | Rejection:
    """Make `test` part of the red tree, if it fails steadily and disturbs no other test."""
    before, rig = bench.survey, replace(bench.rig, base=test)
    run = _with_new_tests(rig, before)
    new = [r for r in run.results.values() if r.id not in before.baseline.results]
    failing = [r for r in new if r.id in run.failed]
    if slips := [r for r in failing if _is_a_slip(r, test)]:
        detail = describe_failures(slips, FEEDBACK_TOKENS)
        return _not_reproduced("the test itself is broken", detail)
    if not new:
        command = bench.case.test_command
        return _not_reproduced("no new test ran", f"Put it where `{command}` collects it.")
    if not failing:
        return _not_reproduced(
            "the test does not fail on the current code", "It must assert the right behaviour."
        )
    suspects = apparent_breaks(before.baseline, run).difference(before.flaky, (r.id for r in new))
    if broken := confirm_breaks(bench.rig, test, suspects):
        return _not_reproduced("the test disturbs other tests", "\n".join(sorted(broken)[:8]))
    reruns = Reruns(rig, run)
    reruns.confirm({r.id for r in failing})
    red = tuple(reruns.red.values())
    if len(red) < len(failing) or reruns.needs:
        return _not_reproduced("the test does not fail every time", "Make it deterministic.")

    survey = replace(
        before,
        baseline=run,
        test_files=before.test_files.union(test),
        groups=(red, *before.groups),
    )
    survey = traced(rig, survey, red, run)
    case = replace(
        bench.case,
        tree=bench.case.tree.changed(test),
        test_files=survey.test_files,
        failures=(red,),
        coverage=survey.coverage,
        suspects=(),
    )
    return replace(bench, rig=rig, survey=survey, case=replace(case, suspects=rank_suspects(case)))


def _with_new_tests(rig: Rig, before: Survey) -> SuiteRun:
    """Of a long suite only the changed files run; the proof sees to the rest."""
    if before.is_long and is_python(rig.environment.recipe):
        part = rig.run({}, list(rig.base), coverage=True)
        if part.complete and part.results.keys() - before.baseline.results.keys():
            results = {**before.baseline.results, **part.results}
            coverage = {**before.baseline.coverage, **part.coverage}
            return replace(before.baseline, results=results, coverage=coverage)
    return first_run(rig, Task(), whole=True)


def _is_a_slip(result: TestResult, test: Changes) -> bool:
    """Whether it fails from a mistake of its own, before it reaches the reported bug."""
    in_own_code = not result.frames or result.frames[-1].path in test
    return result.collection or (result.kind in _SLIPS and in_own_code)


def _not_reproduced(summary: str, detail: str) -> Rejection:
    feedback = f"That does not reproduce the issue: {summary}.\n{detail}"
    return Rejection(Verdict.NOT_REPRODUCED, summary, feedback)
