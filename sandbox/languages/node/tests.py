"""Reads the events of our reporter for `node --test`. An id is `file::suite::test`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from selfdebug.sandbox.languages.relay import Relayed, Selection, Transcript, clipped, fields_of
from selfdebug.sandbox.results import MAX_FRAMES, Frame, Status, TestResult, plain

_STEP = re.compile(
    r"(?m)^ +at (?:async )?(?:([^(\n]{1,200}) \()?"
    r"((?:file://)?/[^\n]{1,500}?):(\d{1,9}):\d+\)?(?: \{)?$"
)
_SOURCE_LINE = re.compile(r"(?m)^((?:file://)?/[^\n]{1,500}):(\d{1,9})$")
_THROWN = re.compile(r"(?m)^(\w{0,80}Error)(?: \[\w+\])?: (.*)")
_MAX_DEPTH = 50


def _read(transcript: Transcript) -> Iterator[TestResult]:
    titles: list[str] = []
    printed: dict[str, list[str]] = defaultdict(list)
    hung = False
    for line in transcript.lines():
        event = fields_of(line.text)
        hung |= line.hung
        file = _unquoted(str(event.get("file", "")))
        path, name = transcript.path(file) if file else "", plain(str(event.get("name")))[:500]
        depth = min(_number(event, "nesting"), _MAX_DEPTH)
        match event.get("type"):
            case "test:stdout" | "test:stderr":
                printed[path].append(str(event.get("Output")))
            case "test:start":
                titles = [*titles[:depth], name]
            case "test:pass" | "test:fail" if not depth and transcript.path(name) == path:
                # A file passes by exiting, which says nothing about its tests.
                if event["type"] == "test:fail" and event.get("failure") != "subtestsFailed":
                    output = clipped("".join(printed[path]))
                    yield _file_failure(transcript, path, output, event.get("signal"), hung=hung)
            case "test:pass" | "test:fail":
                test = TestResult(
                    id="::".join([path, *titles[:depth], name]),
                    status=Status.SKIPPED if event.get("skipped") else Status.PASSED,
                    seconds=_number(event, "ms") / 1000,
                    path=path,
                    line=_number(event, "line"),
                    collection=event.get("suite") is True,
                )
                if event["type"] == "test:pass" or test.status is Status.SKIPPED:
                    yield from [] if test.collection else [test]
                elif event.get("failure") != "subtestsFailed":
                    yield _failure(transcript, test, event, clipped("".join(printed[path][-100:])))


def _number(event: dict[str, Any], key: str) -> int:
    value = event.get(key)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e9 else 0


def _unquoted(place: str) -> str:
    return unquote(place.removeprefix("file://")) if place.startswith("file://") else place


def _frames(transcript: Transcript, stack: str) -> tuple[Frame, ...]:
    places = [*(("", *found) for found in _SOURCE_LINE.findall(stack)[:1]), *_STEP.findall(stack)]
    frames = (transcript.frame(_unquoted(file), line, name) for name, file, line in places)
    return tuple(reversed([frame for frame in frames if frame.in_repo][:MAX_FRAMES]))


def _failure(
    transcript: Transcript, test: TestResult, event: dict[str, Any], output: str
) -> TestResult:
    stack = clipped(str(event.get("stack") or ""))
    return replace(
        test,
        status=Status.FAILED,
        kind=plain(str(event.get("kind") or "Failed"))[:200],
        message=clipped(str(event.get("message"))),
        details=stack,
        frames=_frames(transcript, stack),
        output=output,
    )


def _file_failure(
    transcript: Transcript, path: str, output: str, signal: object, *, hung: bool
) -> TestResult:
    kind, message = "Crash", f"The file ended the test runner.\n{output[-2000:]}".strip()
    if hung and signal == "SIGKILL":
        kind = "Timeout"
    elif thrown := _THROWN.search(output):
        kind, message = thrown.groups()
    return TestResult(
        id=path,
        status=Status.FAILED,
        path=path,
        kind=kind,
        message=message,
        details=output,
        frames=_frames(transcript, output),
        collection=True,
    )


def _select(only: Collection[str], skipped: Collection[str]) -> Selection:
    """Whole files: a filter by name means something else in each version of Node."""
    return Selection(targets=tuple(sorted({test.partition("::")[0] for test in only})))


NODE_TEST = Relayed(
    name="node --test",
    program="node",
    inside=Path(__file__).with_name("inside.py"),
    read=_read,
    select=_select,
    logged_name=r"^(?P<file>[^\s:]+)",
)
