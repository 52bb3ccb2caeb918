"""Bisects the commits since the last green one, then delta-debugs the guilty one's hunks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from selfdebug.bot.repair.history.narrow import OutOfTrials, narrowed
from selfdebug.bot.repair.history.revert import carried, undone
from selfdebug.bot.repair.history.timeline import TODAY, Timeline, Undoing, lines_of
from selfdebug.bot.repair.history.trials import Ration, Seen, seen_in
from selfdebug.bot.repair.hunks import Hunk, join_hunks
from selfdebug.bot.repair.rebuilds import RebuildFailed
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File

MOST_RUNS = 60
MOST_SKIPS = 6
MOST_REBUILT_RUNS = 4
"""Each may cost an install, and the programmer's patches draw on the same stock."""
MOST_UNDONE_ALONE = 15


@dataclass(frozen=True, kw_only=True)
class Culprit:
    commit: str | None
    """The full hash; TODAY for uncommitted work; None if the clone does not tell."""
    tree: SourceTree
    """Where `hunks` apply: the code as the commit left it."""
    hunks: list[Hunk]
    """Those that undo the harm."""
    revert: Changes
    """The same on the red tree, if it was seen to turn the tests green there."""


class Bisection:
    def __init__(self, bench: SandboxBench, timeline: Timeline) -> None:
        self._bench, self._timeline, self._red = bench, timeline, bench.case.failures[0]
        self._ration = Ration(bench, MOST_RUNS)
        self._seen: dict[frozenset[tuple[str, File | None]], Seen] = {frozenset(): Seen.RED}
        self._rebuilds = False
        self._rebuilt: set[frozenset[tuple[str, File | None]]] = set()
        self.passed_over = "the runs or the time that it may take did not suffice"

    def since(self, base: str) -> Culprit | None:
        with suppress(OutOfTrials):
            return self._search(base)
        return None

    def _search(self, base: str) -> Culprit | None:
        timeline = self._timeline
        if self._at(base) is Seen.RED:
            # Old code runs with today's dependencies for as long as that explains the failure.
            self._rebuilds = True
            if self._at(base) is Seen.RED:
                self.passed_over = "today's tests fail in the same way on the old code"
                return None
        head = timeline.snapshot.commit
        steps = [base, *timeline.commits(base, head), *[TODAY] * timeline.snapshot.uncommitted]
        if steps[-1] not in (head, TODAY):
            steps.append(TODAY)
        if span := self._span(steps):
            return self._within(span)
        self.passed_over = "today's tests were not seen to pass on any earlier code"
        return self._by_undoing_each(base)

    def _span(self, steps: Sequence[str]) -> list[str]:
        """From a green step to the next red one; the last step is known to be red."""
        low, high = 0, len(steps) - 1
        is_green, skipped = self._at(steps[0]) is Seen.GREEN, set[int]()
        while len(skipped) < MOST_SKIPS and (
            open_ := [n for n in range(low + 1, high) if n not in skipped]
        ):
            middle = open_[len(open_) // 2]
            seen = self._at(steps[middle])
            if seen is Seen.RED:
                high = middle
            elif seen is Seen.GREEN or not is_green:
                # Until one is green, a commit that the tests do not fit is older than they are.
                low, is_green = middle, seen is Seen.GREEN
            else:
                skipped.add(middle)
        return self._inside_merge(list(steps[low : high + 1])) if is_green else []

    def _inside_merge(self, span: list[str]) -> list[str]:
        """The merge itself is to blame only if each side passes alone."""
        parents = self._timeline.parents(span[-1])
        if len(span) == 2 and span[0] in parents[:1]:
            for side in parents[1:]:
                fork = self._timeline.fork_of(span[0], side)
                if fork and self._at(side) is Seen.RED:
                    return self._span([fork, *self._timeline.commits(fork, side)]) or span
        return span

    def _within(self, span: Sequence[str]) -> Culprit | None:
        undoing, state = self._timeline.undoing(span[0], span[-1]), self._timeline.state(span[-1])
        if not undoing or state is None or not undoing.hunks:
            return None

        def suffices(hunks: Sequence[Hunk]) -> bool:
            changes = {**state, **join_hunks(hunks, undoing.changes, undoing.tree)}
            return self._run(changes) is Seen.GREEN

        guilty = narrowed(self._ranked(undoing.hunks), suffices)
        revert, today = undone(guilty, undoing, self._bench.case.tree), Seen.UNCLEAR
        with suppress(OutOfTrials):
            today = self._run(revert)
        return Culprit(
            commit=self._author_of(guilty, undoing, span),
            tree=undoing.tree,
            hunks=guilty,
            revert=revert if today is Seen.GREEN else {},
        )

    def _author_of(
        self, hunks: Sequence[Hunk], undoing: Undoing, span: Sequence[str]
    ) -> str | None:
        """The first step that holds them all. There is a choice where steps had to be skipped."""
        timeline = self._timeline
        for step in span[1:]:
            if step != span[-1] and not self._holds(step, hunks, undoing):
                continue
            before = span[span.index(step) - 1]
            if before in timeline.parents(step):
                return step
            # The step before may be on another branch, or beyond a shallow clone's edge.
            with suppress(OutOfTrials):
                parents = timeline.parents(step)
                if parents and self._at(parents[0]) is Seen.GREEN:
                    return step
            break
        return None

    def _holds(self, step: str, hunks: Sequence[Hunk], undoing: Undoing) -> bool:
        state = self._timeline.state(step)
        tree = self._bench.case.tree.changed(state or {})
        for hunk in hunks:
            text = "".join(lines_of(tree, hunk.path))
            is_deletion = not hunk.whole and hunk.start == hunk.end
            still_there = is_deletion and b"".join(hunk.lines).decode("latin-1") in text
            if state is None or still_there or not carried(hunk, undoing.tree, tree):
                return False
        return True

    def _by_undoing_each(self, base: str) -> Culprit | None:
        """For tests that need a later commit in order to run at all: undo one commit at a time."""
        timeline, today = self._timeline, self._bench.case.tree
        commits = timeline.touching(base, sorted(self._reached()), MOST_UNDONE_ALONE)
        for commit in [TODAY] * timeline.snapshot.uncommitted + commits:
            parents = timeline.parents(commit)
            undoing = timeline.undoing(parents[0], commit) if parents else None
            if undoing and (guilty := self._guilty_today(undoing)):
                revert = undone(guilty, undoing, today)
                return Culprit(commit=commit, tree=undoing.tree, hunks=guilty, revert=revert)
        return None

    def _guilty_today(self, undoing: Undoing) -> list[Hunk]:
        today = self._bench.case.tree

        def suffices(hunks: Sequence[Hunk]) -> bool:
            return self._run(undone(hunks, undoing, today)) is Seen.GREEN

        hunks = self._ranked([h for h in undoing.hunks if carried(h, undoing.tree, today)])
        # The commit that brought the bug may have brought what the tests import too.
        if hunks and suffices(hunks[:1]):
            return hunks[:1]
        return narrowed(hunks, suffices) if hunks and suffices(hunks) else []

    def _reached(self) -> set[str]:
        ran = (self._bench.case.coverage.get(test.id, {}) for test in self._red)
        named = {frame.path for test in self._red for frame in test.frames if frame.in_repo}
        return named.union(*ran) - self._bench.case.test_files

    def _ranked(self, hunks: Sequence[Hunk]) -> list[Hunk]:
        suspects, reached = self._bench.case.suspects, self._reached()
        ranks = {(s.path, s.name.rpartition(".")[2]): n for n, s in [*enumerate(suspects)][::-1]}
        return sorted(
            hunks,
            key=lambda h: (ranks.get((h.path, h.symbol), len(suspects)), h.path not in reached),
        )

    def _at(self, commit: str) -> Seen:
        state = self._timeline.state(commit)
        return Seen.UNCLEAR if state is None else self._run(state)

    def _run(self, changes: Changes) -> Seen:
        bench = self._bench
        installs = {p: file for p, file in changes.items() if bench.rig.rebuilds.affects({p: file})}
        differing = {
            path: file
            for path, file in changes.items()
            if file != bench.case.tree.file(path) and (self._rebuilds or path not in installs)
        }
        if (key := frozenset(differing.items())) not in self._seen:
            if inputs := key.intersection(installs.items()):
                self._rebuilt.add(inputs)
                if len(self._rebuilt) > MOST_REBUILT_RUNS:
                    raise OutOfTrials
            self._ration.take()
            try:
                run = bench.run_tests(differing, [test.id for test in self._red], fail_fast=True)
                self._seen[key] = seen_in(run, self._red)
            except RebuildFailed:
                self._seen[key] = Seen.UNCLEAR
        return self._seen[key]
