"""Which of the repo's lines a test runs."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

_TOOL_ID = 4  # Python reserves 0 to 2 and 5 for debuggers, coverage, profilers and optimisers.


class Tracer:
    def __init__(self, relative: Callable[[str], str]) -> None:
        self._relative = relative
        self._lines: defaultdict[str, set[int]] = defaultdict(set)
        self._line_tracers: dict[str, Any] = {}
        self._tracing = False
        self._displaced: Any = None
        self._monitoring: Any = getattr(sys, "monitoring", None)
        if self._monitoring:
            if not self._monitoring.get_tool(_TOOL_ID):
                self._monitoring.use_tool_id(_TOOL_ID, "lines")
            events = self._monitoring.events
            self._events = events.LINE | events.PY_START
            self._monitoring.register_callback(_TOOL_ID, events.LINE, self._line)
            self._monitoring.register_callback(_TOOL_ID, events.PY_START, self._enter)

    def start(self) -> None:
        if self._tracing:
            return
        self._tracing = True
        if self._monitoring:
            self._monitoring.set_events(_TOOL_ID, self._events)
        else:
            self._displaced = sys.gettrace()
            threading.settrace(self._call)
            sys.settrace(self._call)

    def stop(self) -> None:
        if not self._tracing:
            return
        self._tracing = False
        if self._monitoring:
            self._monitoring.set_events(_TOOL_ID, 0)
        else:
            sys.settrace(self._displaced)
            threading.settrace(None)

    def take(self) -> dict[str, str]:
        """The lines since the last call: for each path, a hexadecimal number with a bit a line."""
        self.stop()
        masks = {}
        for path, lines in list(self._lines.items()):
            if lines:
                masks[path] = format(sum(1 << line for line in lines.copy() if line), "x")
                lines.clear()
        if self._monitoring:
            self._monitoring.restart_events()
        return masks

    def _line(self, code: CodeType, line: int) -> object:
        path = self._relative(code.co_filename)
        if path:
            self._lines[path].add(line)
        return self._monitoring.DISABLE

    def _enter(self, code: CodeType, offset: int) -> object:
        """A function that is all on one line may raise no line event."""
        first = code.co_firstlineno
        if self._relative(code.co_filename) and all(
            n in (first, None) for *_, n in code.co_lines()
        ):
            return self._line(code, first)
        return self._monitoring.DISABLE

    def _call(self, frame: FrameType, event: str, argument: object) -> Any:
        file = frame.f_code.co_filename
        if file not in self._line_tracers:
            path = self._relative(file)
            self._line_tracers[file] = _line_tracer(self._lines[path].add) if path else None
        return self._line_tracers[file]


def _line_tracer(add: Callable[[int], None]) -> Any:
    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            add(frame.f_lineno)
        return trace

    return trace
