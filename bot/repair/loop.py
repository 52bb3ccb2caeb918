"""A repair from top to bottom: reproduce, propose, verify, look again, end."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace

from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import nothing_to_repair
from selfdebug.bot.diagnosis.causes import Group, as_cause, group_by_cause
from selfdebug.bot.diagnosis.history.regression import find_regression, label_pin_or_revert
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.diagnosis.suspects import rank_suspects
from selfdebug.bot.errors import ModelError
from selfdebug.bot.patch import Author, Patch
from selfdebug.bot.programmers.choose import choose_programmer, open_programmer
from selfdebug.bot.programmers.contract import Declined, Programmer, Unusable
from selfdebug.bot.programmers.model.checkpoint import Checkpoints
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.guards.additions import without_added_tests
from selfdebug.bot.proof.guards.edit import edits_of
from selfdebug.bot.proof.guards.protected import changes_examples, is_test_material
from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.proof.second_look import Passed, SecondLook
from selfdebug.bot.proof.verifier import Ruling, Verifier
from selfdebug.bot.recorder import OutOfBudget, Recorder
from selfdebug.bot.records.run import Candidate, Outcome, Proof, Reason, Remedy, RunRecord, Verdict
from selfdebug.bot.records.task import Task
from selfdebug.bot.records.wording import rate_rows
from selfdebug.bot.repair.attempts import Attempts, Stop
from selfdebug.bot.repair.issue_test import reproduce_issue
from selfdebug.bot.repair.mend_setup import reproduce
from selfdebug.bot.repair.tools import SandboxTools
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.sandbox.contract import SandboxError

_HEADLINES = {
    Remedy.FIX: "Fixed {}",
    Remedy.PIN: "A pin, not a fix, turns {} green",
    Remedy.REVERT: "A revert, not a fix, turns {} green",
}


def repair(
    workspace: Workspace,
    task: Task,
    config: Config | None = None,
    checkpoints: Checkpoints | None = None,
) -> RunRecord:
    """Whatever happens, the result is a run record: `recording` turns an error into an outcome.

    `config` may change the workspace's budget and programmer, but not its environment.
    """
    config = config or workspace.config
    with workspace.recording(task, config) as recorder, ExitStack() as resources:
        choice = choose_programmer(config, workspace.settings, task)
        recorder.update(programmer=choice.kind, model=choice.model)
        programmer = resources.enter_context(
            open_programmer(
                choice, config, workspace.settings, workspace.secrets, workspace.calls, checkpoints
            )
        )

        # Reproduce. A model leaves the cores free for the rest of that, and the search does not.
        meanwhile = None if choice.kind == "search" else resources
        red = reproduce(workspace, task, recorder, choice.adviser, config, meanwhile)
        policy = workspace.policy(recorder)
        if task.issue:  # It first needs a test that fails.
            with_test = reproduce_issue(
                task.issue, programmer, red, policy, recorder, config.rounds
            )
            if isinstance(with_test, Stop):
                return recorder.finish(Outcome.NOT_REPRODUCED, with_test.reason, with_test.message)
            red = with_test
        elif not red.bug.failures:
            baseline = red.baseline if task.flaky else workspace.baseline(task)
            return recorder.finish(*nothing_to_repair(red.bug.task, baseline))
        resources.enter_context(closing(red.warm))  # Sandboxes that stay open for quick checks.
        others = workspace.other_projects(task)

        # What costs no token comes first: the repo's own fixers, then a look at its history.
        verifier = Verifier(red, policy, config, others)
        tidied = verifier.fixers_patch(defaults=config.fixers is None)
        begun = _offer(tidied, verifier, recorder) if tidied else None
        if begun:
            if not begun.proven.next_red:
                return record_patch(recorder, red, begun)
            # Their work is added to every patch, so the programmer is after what is left.
            red = _aimed_at(begun.proven.next_red, red.settled)
            verifier = Verifier(red, policy, config, others)
        recorder.update(programmer=choice.kind, model=choice.model)
        red, fallback = find_regression(red, for_search=choice.kind == "search")
        recorder.update(findings=red.bug.findings)

        # Propose, verify and look again, round after round. Nothing loses a patch that passed.
        resources.enter_context(others.installing() if meanwhile else nullcontext())
        reviewer = None
        if choice.adviser and config.review:
            reviewer = resources.enter_context(workspace.reviewer(choice.adviser, red, config))
        look = SecondLook(red, reviewer, listens=choice.kind != "search")
        look.best = _kept_patch(checkpoints, verifier) or begun
        try:
            ending = _rounds(programmer, red, verifier, look, recorder, config)
        except OutOfBudget as spent:
            ending = Stop(Reason.BUDGET, f"Stopped {workspace.phase(recorder, spent)}: {spent}")
        except (ModelError, SandboxError) as error:
            if not look.best:
                raise
            recorder.warn(f"Keeping the patch that passed: {error}")
        finally:
            _keep(checkpoints, look.best)
        if look.best:
            return record_patch(recorder, red, look.best)

        # End. A pin or a revert is better than nothing, unless the test is what is wrong.
        may_fall_back = ending.reason is not Reason.TEST_OUTDATED
        if fallback and may_fall_back and (passed := _offer(fallback, verifier, recorder)):
            return record_patch(recorder, red, passed)
        _give_up(recorder, red, ending)
    return recorder.record


def _keep(checkpoints: Checkpoints | None, best: Passed | None) -> None:
    if checkpoints and best and best.patch.author is Author.PROGRAMMER:
        checkpoints.keep(best.patch, best.doubts, best.review)


def _kept_patch(checkpoints: Checkpoints | None, verifier: Verifier) -> Passed | None:
    """What passed before the run was stopped. It is proven again, but not reviewed again."""
    if not (kept := checkpoints and checkpoints.kept):
        return None
    [ruling] = verifier.verify([kept.patch])
    if isinstance(ruling.result, Rejection):
        return None
    doubts = tuple(dict.fromkeys((*kept.doubts, *ruling.result.doubts)))
    return Passed(patch=kept.patch, proven=ruling.result, doubts=doubts, review=kept.review)


def _aimed_at(failures: Group, red: Reproduction) -> Reproduction:
    ids, bug = {test.id for test in failures}, red.bug
    others = (group for group in bug.failures if ids.isdisjoint(test.id for test in group))
    bug = replace(bug, failures=(*group_by_cause(failures, bug.coverage, bug.test_files), *others))
    return replace(red, bug=replace(bug, suspects=rank_suspects(bug)))


def _rounds(
    programmer: Programmer,
    red: Reproduction,
    verifier: Verifier,
    look: SecondLook,
    recorder: Recorder,
    config: Config,
) -> Stop:
    """Why the rounds ended, which matters only if `look` has no patch."""
    tools = SandboxTools(red, verifier.policy, recorder)
    # An issue's test is frozen, whatever the programmer thinks of it.
    may_edit_tests = config.edit_tests and not red.runner.issue_test
    is_flaky = red.bug.task.flaky
    attempts = Attempts(recorder, config.rounds, config.fresh_start_after)
    for history, fresh_start in attempts:
        proposal = programmer.propose(red.bug, history, tools, fresh_start=fresh_start)
        recorder.update_round(explanation=proposal.explanation)
        if isinstance(proposal, Declined):
            stop = _decline(recorder, proposal.test_outdated)
            if look.best:
                recorder.update_round(summary="left the patch that passed as it is")
            return stop
        if isinstance(proposal, Unusable):
            rejection.unusable(proposal.feedback).record(recorder)
            continue
        if is_flaky:  # The cause may well lie in the test, and only the whole proof can tell.
            proposal = replace(proposal, test_outdated=True, alternatives=())
        elif proposal.test_outdated and not may_edit_tests:
            return _suggest(proposal, verifier, recorder)

        patches = (proposal, *proposal.alternatives)
        allowed = [
            patch for patch in patches if may_edit_tests or is_flaky or not patch.test_outdated
        ]
        best, *others = verifier.verify(allowed, round_number=len(history) + 1)
        red = red.settled
        recorder.update_round(
            explanation=best.patch.explanation, diff=best.diff, others=_as_candidates(others)
        )
        if isinstance(best.result, Proven):
            proof = best.result.proof
            if is_flaky and not may_edit_tests and _edits_tests(best.patch, red):
                return _suggest_steadier(proof, recorder)
            patch = label_pin_or_revert(replace(best.patch, changes=best.result.changes), red)
            passed = look.at(patch, best.result, round_number=len(history) + 1)
            passed.record(recorder)
            if not passed.feedback:
                break
        else:
            best.result.record(recorder)  # The next round finds its feedback in `history`.
    return attempts.stop


def _offer(patch: Patch, verifier: Verifier, recorder: Recorder) -> Passed | None:
    """A patch that is no programmer's. It takes a round only if it passes."""
    [ruling] = verifier.verify([patch])
    if isinstance(ruling.result, Rejection):
        recorder.say(f"Turned down: {ruling.result.summary}")
        return None
    recorder.begin_round("rounds", free=True)  # Even if the budget is spent.
    recorder.update_round(explanation=patch.explanation, diff=ruling.diff)
    recorder.update(programmer=patch.author.value, model="")
    passed = Passed.as_it_is(patch, ruling.result)
    passed.record(recorder)
    return passed


def _suggest(patch: Patch, verifier: Verifier, recorder: Recorder) -> Stop:
    """A change to a test that the programmer may not make is tried, and only shown."""
    diff, objection = verifier.preview(patch)
    recorder.update_round(diff=diff)
    stop = _decline(recorder, test_outdated=True)
    tried = f"does not hold ({objection})" if objection else "makes it pass"
    return replace(stop, message=f"{stop.message}, and its suggested change {tried}")


def _edits_tests(patch: Patch, red: Reproduction) -> bool:
    edits = edits_of(without_added_tests(patch.changes, red.bug), red.bug.tree)
    return any(is_test_material(edit, red.bug) or changes_examples(edit) for edit in edits)


def _suggest_steadier(proof: Proof, recorder: Recorder) -> Stop:
    recorder.update_round(verdict=Verdict.DECLINED, summary="finds the cause in the test")
    message = "The cause lies in the test, which only `edit_tests: true` lets a patch change"
    if proof.rates:
        (_, before), (_, after) = rate_rows(proof.rates)
        message += f". It {before}. With the suggested change it {after}"
    return Stop(Reason.TEST_OUTDATED, message)


def _decline(recorder: Recorder, test_outdated: bool) -> Stop:
    summary = "holds that the test is out of date" if test_outdated else "found no fix"
    recorder.update_round(verdict=Verdict.DECLINED, summary=summary)
    reason = Reason.TEST_OUTDATED if test_outdated else Reason.DECLINED
    return Stop(reason, f"The programmer {summary}")


def _as_candidates(rulings: Sequence[Ruling]) -> tuple[Candidate, ...]:
    return tuple(
        Candidate(
            explanation=ruling.patch.explanation,
            diff=ruling.diff,
            verdict=ruling.result.verdict,
            summary=ruling.result.summary,
        )
        for ruling in rulings
        if isinstance(ruling.result, Rejection)
    )


def record_patch(recorder: Recorder, red: Reproduction, passed: Passed) -> RunRecord:
    """End with a patch that passed: as a fix or, if a doubt stays, in need of review."""
    red = red.settled
    patch, proven, doubts = passed.patch, passed.proven, passed.doubts
    proof, record, bug = proven.proof, recorder.record, red.bug
    mended = [group for group in bug.failures if group[0].id in proof.tests]
    # The cause is the one that the run began with, though the aim may have moved on since.
    first = record.cause.tests[0] if record.cause else ""
    group = next((group for group in mended if group[0].id == first), mended[0])
    left = ([t for t in group if t.id in proof.already_failing] for group in red.baseline.groups)
    remaining = tuple(as_cause(group) for group in left if group)

    noun = "failing check" if all(test.check for test in group) else "failing test"
    headline = "A patch turns {} green, but needs review" if doubts else _HEADLINES[patch.remedy]
    message = headline.format(counted(len(proof.tests), noun))
    if remaining:
        message += f"; {counted(len(remaining), 'other cause')} of failure left"
    if passed.unmet:
        message += f"; {counted(len(passed.unmet), 'related case')} not fixed"

    exact = red.snapshot.patches.patch(proven.changes)
    calls = (exchange for past in record.rounds[: passed.round] for exchange in past.exchanges)
    models = [exchange.model for exchange in calls if exchange.purpose != "review"]
    return recorder.finish(
        Outcome.NOT_FIXED if doubts else Outcome.FIXED,
        Reason.NEEDS_REVIEW if doubts else Reason.PROVEN,
        message,
        title=single_line(patch.title or _default_title(proven), 100),
        explanation=patch.explanation,
        remedy=patch.remedy,
        model=models[-1] if models else record.model,
        patch="" if doubts else exact,
        unreviewed_patch=exact if doubts else "",
        doubts=doubts,
        diff=red.snapshot.patches.diff(proven.changes),
        caveats=(*patch.caveats, *proven.caveats),
        proof=proof,
        review=passed.review,
        cause=record.cause if bug.task.issue and record.cause else as_cause(group),
        remaining=remaining,
        flaky=proof.flaky,
    )


def _default_title(proven: Proven) -> str:
    written = {*proven.proof.added_tests, *proven.proof.regression_tests}
    changed = sorted(proven.proof.files, key=written.__contains__)
    test = proven.proof.tests[0].partition("[")[0].rpartition("::")[2]
    return f"Fix {changed[0]} so that {test} passes"


def _give_up(recorder: Recorder, red: Reproduction, stop: Stop) -> None:
    rounds, cause = recorder.record.rounds, as_cause(red.settled.bug.failures[0])
    refused = next((past for past in reversed(rounds) if past.verdict is Verdict.REFUSED), None)
    why = f" Round {refused.number} was refused: {refused.summary.rstrip('.')}." if refused else ""
    recorder.finish(
        Outcome.NOT_FIXED,
        stop.reason,
        f"{stop.message}.{why} Still red: {cause.tests[0]}: {cause.summary}",
        explanation=next((past.explanation for past in reversed(rounds) if past.explanation), ""),
        diff=rounds[-1].diff if stop.reason is Reason.TEST_OUTDATED else "",
    )
