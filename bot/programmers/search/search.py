"""The search for one group's fix. It moves a batch of tries at a time, so it can stop and go on."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.loosening import Loosens
from selfdebug.bot.programmers.contract import Tools
from selfdebug.bot.programmers.search.candidates import MIN_MERIT, Candidate, CandidateQueue
from selfdebug.bot.programmers.search.differential import Behaviour, weigh
from selfdebug.bot.programmers.search.vouching import Grounds, dictation, grounds_for, loosening_by
from selfdebug.bot.records.run import Round
from selfdebug.bot.text import rewrite
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.results import SuiteRun, TestResult, is_green


def _was_proposed(old: str, new: str, history: Sequence[Round]) -> bool:
    return any(_leads_to(past.diff, old, new) for past in history if past.diff)


def _leads_to(diff: str, old: str, new: str) -> bool:
    """Whether the diff changes the same lines, and each of its hunks ends up in `new`."""
    hunks = [
        hunk.split("\n")[1:]
        for hunk in diff.replace("\r", "").replace("\ufeff", "").split("\n@@")[1:]
    ]
    balance = Counter(new.split("\n"))
    balance.subtract(old.split("\n"))
    for line in (line for hunk in hunks for line in hunk):
        balance[line[1:]] += {"+": -1, "-": 1}.get(line[:1], 0)
    results = ("\n".join(line[1:] for line in hunk if line[:1] in (" ", "+")) for hunk in hunks)
    return bool(hunks) and not any(balance.values()) and all(text in new for text in results)


_MAX_COVERING = 150
_MAX_COMPARED = 40
_MAX_TRIED_ALONE = 24
"""An easy bug is found before more sandboxes would have started."""
_MIN_HANG_SECONDS = 1.0
_HANG_FACTOR = 20
"""A try that takes this many times as long as its test did is taken to hang."""
_MAX_NAMED = 500
"""Past this many tests, asking for the whole suite is quicker than naming each."""


class Progress(IntEnum):
    """How far a candidate got."""

    FAILED = 0
    PARTLY = 1
    """It fixes the first test, but not the rest of the group."""
    BREAKS = 2
    """It fixes the group, and breaks a test that passed."""
    REFUSED = 3
    LOOSENS = 4
    """It passes by making a check let more through."""
    DOUBTED = 5
    """It passes, but how it behaves suggests that it only fits the tests."""
    PASSED = 6


class _Trials:
    """Runs tests on the candidates for one group of failures, cheapest tests first."""

    def __init__(self, bug: Bug, group: Sequence[TestResult]) -> None:
        self._bug = bug
        self._group = sorted(group, key=lambda test: (test.seconds, test.id))
        self._red = {test.id for failures in bug.failures for test in failures}
        self._fragile: set[str] = set()
        """Tests that one candidate broke, and that the next is likely to break too."""
        self._offered = 0
        self._passed_before: dict[str, bool] = {}

    def first_test(
        self, candidates: Sequence[Changes], tools: Tools
    ) -> Generator[bool, None, None]:
        """Whether each fixes the one test that has been the hardest to fix, or is the quickest."""
        first = self._group[0]
        self._offered += len(candidates)
        if self._offered <= _MAX_TRIED_ALONE:
            yield from (is_green(self._try(each, [first.id], tools), first) for each in candidates)
            return
        # A test that hung, or a module that did not load, says nothing of the time that it needs.
        is_timed = first.kind != "Timeout" and not first.collection
        patience = _MIN_HANG_SECONDS + _HANG_FACTOR * first.seconds if is_timed else None
        with closing(tools.first_failures(candidates, [first.id], test_seconds=patience)) as trials:
            for trial in trials:
                yield is_green(trial.run, first)

    def screen(self, candidate: Candidate, changes: Changes, tools: Tools) -> Progress:
        """For a candidate that got past the first test."""
        if self._fragile and self._breaks(self._try(changes, sorted(self._fragile), tools), tools):
            return Progress.BREAKS
        if len(self._group) > 1:
            run = self._try(changes, [test.id for test in self._group], tools)
            if red := [t for t in self._group if t.id in run.failed or not is_green(run, t)]:
                # The test that tells candidates apart goes first from now on.
                telling = next((test for test in red if test.id in run.failed), red[0])
                self._group.sort(key=lambda test: test is not telling)
                return Progress.PARTLY
        nearby = self._covering(candidate, _MAX_COVERING)
        is_broken = nearby and self._breaks(self._try(changes, nearby, tools), tools)
        return Progress.BREAKS if is_broken else Progress.PASSED

    def fixes_all(self, candidate: Candidate, changes: Changes, tools: Tools) -> bool:
        """Whether it also fixes the failing tests of other groups that run its function."""
        function = candidate.code.function_around(candidate.edit)
        lines = set(range(function.lineno, (function.end_lineno or 0) + 1) if function else ())
        others = [
            test
            for test in sorted(self._red - {test.id for test in self._group})
            if lines.intersection(self._bug.coverage.get(test, {}).get(candidate.path, ()))
        ]
        return not (others and self._try(changes, others[:_MAX_COVERING], tools).failed)

    def compare(self, candidate: Candidate, changes: Changes, tools: Tools) -> Behaviour:
        failing = [test.id for test in self._group[:_MAX_COMPARED]]
        passing = self._covering(candidate, _MAX_COMPARED)
        return weigh(candidate, tools.compare(changes, passing, failing))

    def confirm(self, candidate: Candidate, changes: Changes, tools: Tools) -> int | None:
        """How many other tests pass, of all that may reach the edit; None if it breaks one."""
        covering = self._covering(candidate, len(self._bug.coverage) + 1)
        if not (covering and candidate.code.function_around(candidate.edit)):
            run = tools.trial(changes, None).run
        else:
            run = tools.trial(changes, covering if len(covering) <= _MAX_NAMED else None).run
        passed, suspected = run.passed - self._red, run.failed - self._red
        if 0 < len(suspected) <= _MAX_NAMED:
            run = tools.trial(changes, suspected).run  # A flaky test must not cost a good patch.
        return None if self._breaks(run, tools) else len(passed)

    def _try(self, changes: Changes, tests: Collection[str], tools: Tools) -> SuiteRun:
        return tools.trial(changes, tests, fail_fast=True, brief=True).run

    def _covering(self, candidate: Candidate, most: int) -> list[str]:
        """Passing tests that ran the edited line or, for code that runs on import, the file."""
        reached = {
            test: lines[candidate.path]
            for test, lines in self._bug.coverage.items()
            if candidate.path in lines and test not in self._red
        }
        line = candidate.line
        if candidate.code.function_around(candidate.edit):
            line = candidate.code.statement_at(candidate.edit.start).lineno
        covering = [test for test, lines in reached.items() if line in lines] or list(reached)
        return covering[:: len(covering) // most + 1]

    def _breaks(self, run: SuiteRun, tools: Tools) -> bool:
        """Whether a test failed that passes on the red tree, where a case may not list all."""
        failed = run.failed - self._red
        unknown = failed - self._passed_before.keys()
        if unknown and self._fragile.isdisjoint(failed):
            self._learn(unknown, tools)
        broken = {test for test in failed if self._passed_before.get(test)}
        self._fragile.update(sorted(broken)[:3])
        return bool(broken)

    def _learn(self, tests: Collection[str], tools: Tools) -> None:
        before = tools.trial({}, tests if len(tests) <= _MAX_NAMED else None).run
        for test in tests:
            # A module that the candidate keeps from loading stands for the tests in it.
            held = any(passed.startswith((f"{test}::", f"{test}.")) for passed in before.passed)
            self._passed_before[test] = test in before.passed or held


_SMALLEST_BATCH = 4
_LARGEST_BATCH = 48
_RIVAL = 0.3
"""The share of the best edit's promise that another must have, to be still worth a try."""
_FEWEST_RIVAL_TRIES = 8
_RIVAL_TRIES_AT_MERIT_1 = 15
_MAX_RIVAL_TRIES = 400
_LEAVES_RED = 0.6
"""For an edit to a function that the tests of other groups run too, and still fail in."""


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    progress: Progress
    behaviour: Behaviour | None = None
    """None until it has been compared."""
    merit: float = 0
    others_passed: int = 0


class Search:
    def __init__(self, bug: Bug, group: Sequence[TestResult]) -> None:
        self.group = group
        self.attempts: list[Attempt] = []
        self.finalists: list[Attempt] = []
        """Best first. They passed the screening, and have yet to face all that reach them."""
        self.seconds = 0.0
        self.exhausted = False
        self.trials = _Trials(bug, group)
        self._bug = bug
        self._seen: set[tuple[str, int]] = set()
        self._last_find = 0
        self._no_rivals_left = False

    @property
    def is_settled(self) -> bool:
        """Whether it has a patch and has looked far enough past it: the weaker, the further."""
        if not self.finalists:
            return False
        patience = _RIVAL_TRIES_AT_MERIT_1 / self.finalists[0].merit
        tries = len(self.attempts) - self._last_find
        enough = min(max(patience, _FEWEST_RIVAL_TRIES), _MAX_RIVAL_TRIES)
        return self._no_rivals_left or tries >= enough

    def advance(self, history: Sequence[Round], tools: Tools, is_late: Callable[[], bool]) -> None:
        batch = self._next_batch(history)
        self._no_rivals_left = bool(self.finalists) and not batch
        self.exhausted = not (batch or self.finalists)
        verdicts = []
        with closing(self.trials.first_test([changes for *_, changes in batch], tools)) as stream:
            for verdict in stream:
                verdicts.append(verdict)
                if is_late():
                    break
        for index, (candidate, priority, changes) in enumerate(batch):
            # Once the time is up, only the best of those that got this far is followed up.
            if index >= len(verdicts) or (verdicts[index] and any(verdicts[:index]) and is_late()):
                self._seen.discard((candidate.path, hash(candidate.text)))
                self._queue.add(candidate, priority)
            elif verdicts[index]:
                self._follow_up(candidate, priority, changes, tools)
            else:
                self.attempts.append(Attempt(candidate, Progress.FAILED))

    def take_best(self, tools: Tools) -> Attempt | None:
        """The best finalist that the comparison, the guards and the other tests accept."""
        while self.finalists:
            self._vet(tools)
            if self.finalists:
                best = self.finalists.pop(0)
                passed = self.trials.confirm(best.candidate, self.changes_of(best.candidate), tools)
                if passed is not None:
                    return replace(best, others_passed=passed)
                self.attempts[self.attempts.index(best)] = replace(best, progress=Progress.BREAKS)
        return None

    def grounds_for(self, chosen: Candidate) -> Grounds:
        passing = (each.candidate for each in self.attempts if each.progress >= Progress.REFUSED)
        return grounds_for(self._bug, self.group, chosen, list(passing))

    def changes_of(self, candidate: Candidate) -> Changes:
        file = self._file(candidate)
        return {candidate.path: File(rewrite(file.data, candidate.text), file.executable)}

    @cached_property
    def _queue(self) -> CandidateQueue:
        return CandidateQueue(self._bug, self.group)

    def _loosens(self, candidate: Candidate) -> bool:
        """A check with a misspelt name in it only crashed, so to fix that loosens nothing."""
        is_looser = loosening_by(candidate) >= Loosens.LIKELY
        return is_looser and not dictation(self._bug, self.group, candidate)

    def _file(self, candidate: Candidate) -> File:
        return self._bug.tree.file(candidate.path) or File(b"")

    def _next_batch(self, history: Sequence[Round]) -> list[tuple[Candidate, float, Changes]]:
        """Small at first, since an easy bug is found within a few tries."""
        size = min(max(len(self.attempts) // 2, _SMALLEST_BATCH), _LARGEST_BATCH)
        best = self.finalists[0] if self.finalists else None
        floor = _RIVAL * best.candidate.promise * best.merit / best.candidate.merit if best else 0
        batch: list[tuple[Candidate, float, Changes]] = []
        while len(batch) < size and (taken := self._queue.take(above=floor)):
            if changes := self._if_worth_a_run(taken[0], history):
                batch.append((*taken, changes))
        return batch

    def _if_worth_a_run(self, candidate: Candidate, history: Sequence[Round]) -> Changes | None:
        old, new = candidate.code.text, candidate.text
        key = candidate.path, hash(new)
        if new == old or key in self._seen:
            return None
        self._seen.add(key)
        if not candidate.code.compiles_with(candidate.edit) or _was_proposed(old, new, history):
            return None
        try:
            return self.changes_of(candidate)
        except UnicodeEncodeError:
            return None

    def _follow_up(
        self, candidate: Candidate, priority: float, changes: Changes, tools: Tools
    ) -> None:
        attempt = Attempt(candidate, self.trials.screen(candidate, changes, tools))
        self._queue.promote(candidate)
        is_whole = attempt.progress is Progress.PASSED and self.trials.fixes_all(
            candidate, changes, tools
        )
        if attempt.progress is not Progress.BREAKS and not is_whole:
            for repeat in candidate.repeats():
                self._queue.add(repeat, max(priority, repeat.merit))
        if attempt.progress is Progress.PASSED:
            attempt = replace(attempt, merit=candidate.merit * (1 if is_whole else _LEAVES_RED))
        self.attempts.append(attempt)
        if attempt.progress is Progress.PASSED:
            leader = self.finalists[:1]
            self.finalists.append(attempt)
            self._vet(tools)
            if self.finalists[:1] != leader:
                self._last_find = len(self.attempts)

    def _vet(self, tools: Tools) -> None:
        """Put first a finalist that the costly checks have seen. They can only lower its merit."""
        while self.finalists:
            self.finalists.sort(key=lambda attempt: -attempt.merit)
            if self.finalists[0].behaviour:
                return
            unvetted = self.finalists.pop(0)
            candidate = unvetted.candidate
            if self._loosens(candidate):
                vetted = replace(unvetted, progress=Progress.LOOSENS)
            elif tools.objection(self.changes_of(candidate)):
                vetted = replace(unvetted, progress=Progress.REFUSED)
            else:
                behaviour = self.trials.compare(candidate, self.changes_of(candidate), tools)
                merit = unvetted.merit * behaviour.trust
                progress = Progress.PASSED if merit >= MIN_MERIT else Progress.DOUBTED
                vetted = Attempt(candidate, progress, behaviour, merit)
            self.attempts[self.attempts.index(unvetted)] = vetted
            if vetted.progress is Progress.PASSED:
                self.finalists.append(vetted)
