"""The self-debugging loop: propose, check, prove, and feed back what went wrong."""

from collections.abc import Sequence
from dataclasses import replace

from selfdebug.bot.evidence.causes import as_cause
from selfdebug.bot.inert import counted, single_line
from selfdebug.bot.programmer.contract import Declined, Patch, Programmer, Unusable
from selfdebug.bot.records.run import Outcome, Reason, Round, RunRecord, Verdict
from selfdebug.bot.repair import rejection
from selfdebug.bot.repair.executor import Executor
from selfdebug.bot.repair.guards.inspect import inspect_patch
from selfdebug.bot.repair.guards.paths import check_paths
from selfdebug.bot.repair.monorepo.neighbours import Neighbours
from selfdebug.bot.repair.proof import Proven, Prover
from selfdebug.bot.repair.rejection import Rejection
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes


def needs_fresh_start(history: Sequence[Round], period: int) -> bool:
    """Debugging decays, so begin again after `period` failed attempts, or once they repeat."""
    last_start = max((n for n, past in enumerate(history) if past.fresh_start), default=0)
    streak = history[last_start:]
    if not streak:
        return False
    tested = streak[-1].verdict in (Verdict.STILL_FAILING, Verdict.REGRESSED)
    same_error = tested and any(past.summary == streak[-1].summary for past in streak[:-1])
    return same_error or streak[-1].verdict is Verdict.REPEATED or 0 < period <= len(streak)


def is_going_in_circles(history: Sequence[Round]) -> bool:
    return [past.verdict for past in history[-2:]] == [Verdict.REPEATED] * 2


class Rounds:
    def __init__(self, programmer: Programmer, bench: SandboxBench, neighbours: Neighbours) -> None:
        self._programmer = programmer
        self._bench = bench
        self._config = bench.config
        self._neighbours = neighbours
        self._journal = bench.journal
        self._executor = Executor(bench)
        self._prover = Prover(bench)
        self._tried: list[tuple[Changes, int, Rejection]] = []

    def run(self) -> RunRecord:
        for number in range(1, self._config.rounds + 1):
            history = self._journal.record.rounds
            if is_going_in_circles(history):
                return self._give_up(Reason.REPEATS, "The programmer keeps sending the same patch")
            fresh = needs_fresh_start(history, self._config.fresh_start_after)
            self._journal.begin_round("rounds", fresh_start=fresh)
            self._bench.say(f"Round {number} of {self._config.rounds}{', afresh' if fresh else ''}")

            proposal = self._programmer.propose(
                self._bench.case, history, self._bench, fresh_start=fresh
            )
            self._journal.update_round(explanation=proposal.explanation)
            if isinstance(proposal, Declined):
                return self._decline(proposal)
            if isinstance(proposal, Unusable):
                self._reject(rejection.unusable(proposal.feedback))
                continue
            result = self._judge(proposal, number)
            if isinstance(result, Proven):
                return self._accept(proposal, result)
            if isinstance(result, Declined):
                return self._decline(result)
            self._reject(result)
        return self._give_up(Reason.ROUNDS, f"No fix in {counted(self._config.rounds, 'round')}")

    def _judge(self, patch: Patch, number: int) -> Proven | Rejection | Declined:
        if refusals := check_paths(patch.changes, self._bench.case.tree):
            return rejection.refused(refusals)
        self._journal.update_round(diff=self._diff(patch.changes))
        # An issue's test is frozen, whatever the programmer thinks of it.
        may_edit_tests = self._config.edit_tests and not self._bench.rig.base
        if patch.test_outdated and not may_edit_tests:
            return Declined(explanation=patch.explanation, test_outdated=True)
        for changes, earlier, verdict in self._tried:
            if changes == patch.changes:
                summary = f"the same patch as in round {earlier}"
                return Rejection(
                    Verdict.REPEATED, summary, f"That is {summary}. {verdict.feedback}"
                )
        result = self._test(patch)
        if isinstance(result, Rejection):
            self._tried.append((patch.changes, number, result))
        return result

    def _test(self, patch: Patch) -> Proven | Rejection:
        case, words = self._bench.case, f"{patch.title}\n{patch.explanation}"
        policy = replace(self._bench.policy, edit_tests=patch.test_outdated)
        if refusals := inspect_patch(patch.changes, case, policy, text=words):
            return rejection.refused(refusals)
        self._bench.say(f"Testing a patch to {', '.join(sorted(patch.changes))}")
        fixed = self._executor.check(patch.changes)
        if isinstance(fixed, Rejection):
            return fixed
        minimal = self._prover.shrink(patch.changes, fixed, patch.explanation)
        # What is left after dropping hunks is a new patch, as far as the guards know.
        if minimal.dropped and (refusals := inspect_patch(minimal.changes, case, policy)):
            return rejection.refused(refusals)
        return self._prover.prove(minimal, fixed)

    def _diff(self, changes: Changes) -> str:
        return self._bench.patches.diff(changes, on_top_of=self._bench.rig.base)

    def _reject(self, verdict: Rejection) -> None:
        self._executor.remember(verdict)
        self._journal.update_round(
            verdict=verdict.verdict, summary=verdict.summary, feedback=verdict.feedback
        )
        self._bench.say(f"Turned down: {verdict.summary}")

    def _accept(self, patch: Patch, proven: Proven) -> RunRecord:
        self._journal.update_round(verdict=Verdict.PROVEN, summary="proven")
        return record_fix(self._bench, patch, proven)

    def _decline(self, declined: Declined) -> RunRecord:
        outdated = declined.test_outdated
        summary = "holds that the test is out of date" if outdated else "found no fix"
        self._journal.update_round(verdict=Verdict.DECLINED, summary=summary)
        return self._give_up(
            Reason.TEST_OUTDATED if outdated else Reason.DECLINED,
            f"The programmer {summary}",
            diff=self._journal.record.rounds[-1].diff,
        )

    def _give_up(self, reason: Reason, why: str, diff: str = "") -> RunRecord:
        record = self._journal.record
        explanation = next((r.explanation for r in reversed(record.rounds) if r.explanation), "")
        cause = as_cause(self._bench.case.failures[0])
        message = f"{why}. Still red: {cause.tests[0]}: {cause.summary}"
        return self._journal.finish(
            Outcome.NOT_FIXED, reason, message, explanation=explanation, diff=diff
        )


def record_fix(bench: SandboxBench, patch: Patch, proven: Proven) -> RunRecord:
    proof, record = proven.proof, bench.journal.record
    cause = as_cause(next(group for group in bench.case.failures if group[0].id in proof.tests))
    if bench.case.task.issue and record.cause:
        cause = record.cause
    left = ([t for t in group if t.id in proof.already_failing] for group in bench.survey.groups)
    remaining = tuple(as_cause(group) for group in left if group)
    message = f"Fixed {counted(len(proof.tests), 'failing test')}"
    if remaining:
        message += f"; {counted(len(remaining), 'other cause')} of failure left"
    return bench.journal.finish(
        Outcome.FIXED,
        Reason.PROVEN,
        message,
        title=single_line(patch.title or _plain_title(proven), 100),
        explanation=patch.explanation,
        patch=bench.patches.patch(proven.changes),
        diff=bench.patches.diff(proven.changes),
        caveats=patch.caveats + proven.caveats,
        proof=proof,
        cause=cause,
        remaining=remaining,
        flaky=proof.flaky,
    )


def _plain_title(proven: Proven) -> str:
    """For a programmer that gave none."""
    changed = [path for path in proven.proof.files if path not in proven.proof.added_tests]
    test = proven.proof.tests[0].partition("[")[0].rpartition("::")[2]
    return f"Fix {changed[0]} so that {test} passes"
