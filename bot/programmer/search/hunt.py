"""The search for one group's fix. It moves one try at a time, so it can stop and go on."""

from collections.abc import Sequence
from dataclasses import dataclass

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.programmer.contract import Workbench
from selfdebug.bot.programmer.search.candidates import Candidate, rank_candidates
from selfdebug.bot.programmer.search.history import was_proposed
from selfdebug.bot.programmer.search.trials import Reach, Trials
from selfdebug.bot.records.run import Round
from selfdebug.bot.text import rewrite
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.results import TestResult

_NEAR_MISS = 3.0
"""A line where some edit mended a test is this much likelier to hold the bug."""


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    changes: Changes
    reach: Reach


class Hunt:
    def __init__(self, case: Case, group: Sequence[TestResult]) -> None:
        self.group = group
        self.attempts: list[Attempt] = []
        self.finalists: list[Attempt] = []
        """They passed the screening, and have yet to face the whole suite."""
        self.seconds = 0.0
        self.exhausted = False
        self.trials = Trials(case, group)
        self._case = case
        self._waiting: list[Candidate] | None = None
        self._seen: set[tuple[str, int]] = set()
        self._warm: set[tuple[str, int]] = set()

    def try_next(
        self, history: Sequence[Round], bench: Workbench, rival_of: Candidate | None = None
    ) -> bool:
        """Try the best candidate left, or the best in the same code as `rival_of`, if any."""
        while candidate := self._take(rival_of):
            if changes := self._changes(candidate, history):
                attempt = Attempt(candidate, changes, self.trials.screen(candidate, changes, bench))
                self.attempts.append(attempt)
                if attempt.reach is not Reach.FAILED:
                    self._warm.add((candidate.path, candidate.line))
                if attempt.reach is Reach.PASSED:
                    self.finalists.append(attempt)
                return True
        return False

    def _take(self, rival_of: Candidate | None) -> Candidate | None:
        if self._waiting is None:
            self._waiting = rank_candidates(self._case, self.group)
        self.exhausted = not self._waiting
        promise = {
            index: c.score * (_NEAR_MISS if (c.path, c.line) in self._warm else 1)
            for index, c in enumerate(self._waiting)
            if rival_of is None or c.rivals(rival_of)
        }
        return self._waiting.pop(max(promise, key=promise.__getitem__)) if promise else None

    def _changes(self, candidate: Candidate, history: Sequence[Round]) -> Changes | None:
        """None for a candidate that is not worth a run."""
        path, old, new = candidate.path, candidate.code.text, candidate.text
        file, key = self._case.tree.file(path), (path, hash(new))
        if file is None or new == old or key in self._seen:
            return None
        self._seen.add(key)
        if not candidate.code.compiles_with(candidate.edit) or was_proposed(old, new, history):
            return None
        try:
            return {path: File(rewrite(file.data, new), file.executable)}
        except UnicodeEncodeError:
            return None
