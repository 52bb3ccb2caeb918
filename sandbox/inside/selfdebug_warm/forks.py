"""The two points at which the runner waits and forks. Each function returns only in a fork.

blank      the runner and its plugins are loaded, and none of the repo's modules
  fresh      imports the patched tree, runs some tests and ends
  collected  has imported and collected part of the unpatched tree
    swapped    takes the patch's functions, runs some tests and ends
"""

# ruff: noqa: TID252
from __future__ import annotations

import gc
import linecache
import os
import socket
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from . import inherited
from .edits import Unsafe
from .runner import Line, active, renew, selection, tracing
from .swap import Imported, Swap

Order = dict[str, Any]

_SETTINGS = frozenset(
    ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", ".pytest.ini", "pytest.toml")
) | {".pytest.toml", "sitecustomize.py", "usercustomize.py"}


def wait_blank(settings_file: object = "") -> Collector | None:
    """Returns a Collector in a fork that is to collect and wait again, and None in a fresh one."""
    line = Line(int(os.environ.pop("SELFDEBUG_LINE")))
    relative = active().repo.relative
    files = [getattr(module, "__file__", "") for module in list(sys.modules.values())]
    loaded = {relative(file) for file in (*files, settings_file) if file}
    collected: dict[str, tuple[int, Line]] = {}
    gc.freeze()
    answer: Order = {}
    try:
        while True:
            line.send({**answer, "keep": [os.getpid(), *(pid for pid, _ in collected.values())]})
            order = line.receive()
            if any(p in loaded or p.rpartition("/")[2] in _SETTINGS for p in order["changed"]):
                answer = {"unsafe": "the runner read a changed file as it started"}
            elif order["do"] == "swap":
                collected[order["name"]][1].send(order)
                answer = collected[order["name"]][1].receive()
            elif order["do"] == "fresh":
                if not (child := os.fork()):
                    _begin_candidate(order, line, *(other for _, other in collected.values()))
                    return None
                answer = _ending(child)
            else:
                _drop(collected.pop(order["name"], None))
                ours, theirs = (Line(end.detach()) for end in socket.socketpair())
                if not (child := os.fork()):
                    for other in (line, ours, *(other for _, other in collected.values())):
                        other.close()
                    return Collector(theirs, order["request"])
                theirs.close()
                answer = _await_collection(child, ours)
                if "unsafe" not in answer:
                    collected[order["name"]] = child, ours
    except (EOFError, OSError):
        os._exit(1)


def _await_collection(child: int, line: Line) -> Order:
    try:
        answer = line.receive()
    except (EOFError, OSError):
        answer = {"unsafe": "the tests could not be collected"}
    if "unsafe" in answer:
        _drop((child, line))
    return answer


def _drop(collected: tuple[int, Line] | None) -> None:
    if collected:
        collected[1].close()
        os.waitpid(collected[0], 0)


def _ending(child: int) -> Order:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {"exit_code": code if code >= 0 else 128 - code}


def _begin_candidate(order: Order, *lines: Line) -> None:
    for line in lines:
        line.close()
    # Cached bytecode is the unpatched tree's, and is to stay so.
    sys.dont_write_bytecode = True
    renew(order["request"])


def leave(code: int) -> NoReturn:
    """End a fork without the interpreter's clean-up, which takes longer than most tests."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream:
                stream.flush()
    os._exit(code)


class Collector:
    """Watches an import and a collection, to know afterwards what can be swapped."""

    def __init__(self, line: Line, request: dict[str, Any]) -> None:
        renew(request)
        self._line = line
        self._before = inherited.descriptors()
        self._tracer = tracing.Tracer(active().repo.relative)
        self._tracer.start(shared=True)

    def wait(self, tests: Sequence[str]) -> list[int]:
        """Returns, in a swapped fork, the positions of the tests that it is to run."""
        session = active()
        session.watchdog.disarm()
        session.watchdog.rest()
        ran = self._tracer.notes().get("shared", {})
        held = defaultdict(list)
        for position, test in enumerate(tests):
            # Beside a module that failed to import, only a test's own id is sure to be whole.
            for name in [test] if session.failed else set(selection.enclosing(test)):
                held[name].append(position)
        answer: Order = {}
        try:
            try:
                state = inherited.State(self._before)
            except Unsafe as why:
                self._line.send({"unsafe": str(why)})
                os._exit(0)
            imported = Imported(session.repo.root, session.repo.relative, ran)
            gc.freeze()
            while True:
                self._line.send(answer)
                order = self._line.receive()
                names = [selection.scope(name) for name in order["request"]["only"]]
                try:
                    if not all(name in held for name in names):
                        raise Unsafe("a test was not collected on the unpatched tree")
                    swaps = _plan(imported, order)
                except Unsafe as why:
                    answer = {"unsafe": str(why)}
                    continue
                if not (child := os.fork()):
                    _begin_candidate(order, self._line)
                    state.restore()
                    _forget_sources(order["changed"])
                    for function, code in swaps:
                        function.__code__ = code
                    return sorted({position for name in names for position in held[name]})
                answer = _ending(child)
        except (EOFError, OSError):
            os._exit(1)


def _plan(imported: Imported, order: Order) -> list[Swap]:
    base = order["base"]
    return [swap for path in order["changed"] for swap in imported.plan(path, f"{base}/{path}")]


def _forget_sources(paths: Sequence[str]) -> None:
    relative = active().repo.relative
    for file in [file for file in linecache.cache if relative(file) in paths]:
        del linecache.cache[file]
