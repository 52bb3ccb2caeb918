"""The runner's second wait: part of the unpatched tree is imported, and its tests collected."""

# ruff: noqa: TID252
from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Callable, Sequence

from . import inherited
from .edits import Unsafe
from .forks import Fork, Line, Message, begin_candidate
from .pages import Pages
from .patterns import Patterns
from .plans import Step
from .runner import active, renew, selection, tracing
from .swap import Imported

_MOST_PREPARED = 20


class Collected:
    """Watches an import and a collection, to know afterwards what can be swapped."""

    def __init__(self, line: Line, request: Message) -> None:
        renew(request)
        self._line = line
        self._before = inherited.descriptors()
        self._held: defaultdict[str, list[int]] = defaultdict(list)
        self._prepared: set[int] = set()
        self._pages = Pages()
        self._tracer = tracing.Tracer(active().repo.relative)
        self._tracer.start(shared=True)

    def wait(self, tests: Sequence[str], prepare: Callable[[int], object]) -> list[int]:
        """Returns only in a swapped fork, with the positions of the tests that it is to run.

        `prepare` fills caches for the test at a position, so that each fork need not.
        """
        session = active()
        session.watchdog.disarm()
        session.watchdog.rest()
        ran = self._tracer.notes().get("shared", {})
        for position, test in enumerate(tests):
            # Beside a module that failed to import, only a test's own id is sure to be whole.
            for name in [test] if session.failed else set(selection.enclosing(test)):
                self._held[name].append(position)
        try:
            try:
                self._state = inherited.State(self._before)
            except Unsafe as why:
                self._line.send({"unsafe": str(why)})
                os._exit(0)
            self._imported = Imported(session.repo.relative, ran)
            self._patterns = Patterns()
            self._line.send({"ready": True})
            return self._be_candidate(self._serve(prepare))
        except (EOFError, OSError):
            os._exit(1)

    def _serve(self, prepare: Callable[[int], object]) -> Line:
        """One fork is always made ahead, while the last is at work. It returns its line."""
        spare: Fork | None = None
        last: Fork | None = None
        while True:
            order = self._line.receive()
            try:
                has_learnt = self._learn(order, prepare)
            except Unsafe as why:
                self._line.send({"unsafe": str(why), "idle": [f.pid for f in (spare, last) if f]})
                continue
            if spare and (has_learnt or not spare.is_alive()):
                spare.end()
                spare = None
            working = spare or Fork([self._line, *([last.line] if last else [])])
            if not working.pid:
                return working.line
            working.line.send(order)
            if not (spare := Fork([self._line, working.line, *([last.line] if last else [])])).pid:
                self._pages.copy_ahead()
                return spare.line
            if last:
                last.end()
            answer, last = working.answer(), working
            if "exit_code" in answer:
                self._pages.learn_from(working.pid)
            working.kill()
            patterns = answer.pop("patterns", None)
            self._line.send({**answer, "idle": [spare.pid, last.pid]})
            if patterns:
                self._patterns.learn(patterns)

    def _learn(self, order: Message, prepare: Callable[[int], object]) -> bool:
        """Do here what would be the same in every fork. Returns whether there was any."""
        positions = self._positions(order)
        unprepared = set(positions) - self._prepared if len(positions) <= _MOST_PREPARED else set()
        for position in unprepared:
            prepare(position)
        self._prepared |= unprepared
        return bool(unprepared)

    def _positions(self, order: Message) -> list[int]:
        names = [selection.scope(name) for name in order["request"]["only"]]
        if not all(name in self._held for name in names):
            raise Unsafe("a test was not collected on the unpatched tree")
        return sorted({position for name in names for position in self._held[name]})

    def _be_candidate(self, parent: Line) -> list[int]:
        self._state.restore_own()
        order = parent.receive()
        try:
            swaps = [
                swap
                for path, steps in order["plan"].items()
                for swap in self._imported.swaps(path, [Step(*step) for step in steps])
            ]
        except Unsafe as why:
            parent.send({"unsafe": str(why)})
            os._exit(0)
        self._state.restore_shared()
        relative = active().repo.relative
        for file in [file for file in linecache.cache if relative(file) in order["changed"]]:
            del linecache.cache[file]
        for function, code in swaps:
            function.__code__ = code
        begin_candidate(parent, order["request"], lambda: {"patterns": self._patterns.fresh()})
        return self._positions(order)
