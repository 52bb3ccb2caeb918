"""Reads what `cargo test` says. An id is the root file of a test's target, then its name."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from selfdebug.sandbox.languages.relay import (
    Line,
    Relayed,
    Selection,
    Transcript,
    clipped,
    fields_of,
)
from selfdebug.sandbox.results import MAX_FRAMES, Frame, Status, TestResult, plain

BUILD = "."
"""The id of a build that failed, which stands for every test."""
_BINARY = re.compile(r" {5}Running .{1,1000} \((.{1,1000})\)| {3}Doc-tests \S+")
_TEST = re.compile(r"test (.{1,1000}?)(?: - should panic| - compile(?: fail)?)? \.\.\. ?(.*)")
_HEADING = re.compile(r"---- (.{1,1000}) stdout ----")
_TOTALS = re.compile(r"test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored;.*")
_DOCTEST = re.compile(r"(.+?) - (.*)\(line (\d{1,9})\)")
_PLACE = r"([^\s:][^\n:]{0,500}):(\d{1,9}):\d{1,9}"
_PANIC = re.compile(rf"(?m)^thread '.{{0,1000}}?' (?:\(\d+\) )?panicked at {_PLACE}:$")
_STEP = re.compile(rf"(?m)^ {{1,4}}\d{{1,4}}: (.{{1,1000}})\n {{13}}at {_PLACE}$")
_NOTED = re.compile(rf"(?:--> |did not panic as expected at ){_PLACE}")
_BACKTRACE = re.compile(r"(?m)^(?:stack backtrace:|note: run with `RUST_BACKTRACE)")


@dataclass
class _Binary:
    """One test program's part of the output."""

    target: str
    """Its root file, from the repo's root; empty for doc tests."""
    package: str
    verdicts: dict[str, Status | None] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    reports: dict[str, list[str]] = field(default_factory=dict)
    hung: set[str] = field(default_factory=set)
    rest: list[str] = field(default_factory=list)
    totals: tuple[int, ...] | None = None
    begun: bool = False
    latest: str = ""
    _time: float = 0
    _report: list[str] | None = None

    def feed(self, line: Line, text: str) -> None:
        if totals := _TOTALS.fullmatch(text):
            self.totals, self._report = tuple(map(int, totals.groups())), None
        elif heading := _HEADING.fullmatch(text):
            self._report = self.reports.setdefault(heading[1], [])
        elif text == "failures:":
            self._report = []
        elif self._report is not None:
            self._report.append(text)
        elif test := _TEST.fullmatch(text):
            self.latest, self.rest = test[1], []
            self.verdicts.setdefault(test[1], None)
            self.seconds[test[1]] = line.time - self._time
            self._judge(test[2])
        elif re.fullmatch(r"running \d+ tests?", text):
            self.begun = True
        else:
            self._judge(text)
        if line.hung:
            self.hung.add(self.latest)
        self._time = line.time

    def _judge(self, text: str) -> None:
        """What a test writes past the capture comes between its name and its verdict."""
        verdict = self.verdicts.get(self.latest, Status.SKIPPED)
        if text.endswith("FAILED") and verdict is not Status.SKIPPED:
            self.verdicts[self.latest] = Status.FAILED
        elif verdict is None and text.endswith("ok"):
            self.verdicts[self.latest] = Status.PASSED
        elif verdict is None and (text == "ignored" or text.startswith("ignored, ")):
            self.verdicts[self.latest] = Status.SKIPPED
        else:
            self.rest.append(text)


def _read(transcript: Transcript) -> Iterator[TestResult]:
    workspace = posixpath.dirname(transcript.layout.strip())
    programs: dict[str, tuple[str, str]] = {}
    binaries: list[_Binary] = []
    before: list[str] = []
    for line in transcript.lines():
        text = plain(line.text)
        if not binaries and (facts := fields_of(text)):
            match facts:
                case {"executable": str(file), "target": {"src_path": str(source)}}:
                    package = posixpath.dirname(str(facts.get("manifest_path")))
                    programs[posixpath.basename(file)] = transcript.path(source), package
        elif started := _BINARY.fullmatch(text):
            name = posixpath.basename(started[1] or "")
            binaries.append(_Binary(*programs.get(name, ("", workspace))))
        elif binaries:
            binaries[-1].feed(line, text)
        else:
            before.append(text)
    if not binaries and transcript.status:
        yield from _build_failure(transcript, "\n".join(before), workspace)
    for binary in binaries:
        yield from _results(transcript, binary, workspace)


def _build_failure(transcript: Transcript, output: str, workspace: str) -> Iterator[TestResult]:
    errors = [part for part in re.split(r"(?m)^(?=error|warning)", output) if part[:5] == "error"]
    places = [found for error in errors[:50] if (found := _NOTED.search(error))]
    frames = [transcript.frame(place[1], place[2], base=workspace) for place in places]
    # Otherwise no patch is to blame: a linker or a dependency is missing.
    if frames := [frame for frame in frames if frame.in_repo]:
        yield TestResult(
            id=BUILD,
            status=Status.FAILED,
            path=frames[0].path,
            kind="CompileError",
            message=clipped("".join(errors)),
            frames=tuple(reversed(frames)),
            collection=True,
        )


def _results(transcript: Transcript, binary: _Binary, workspace: str) -> Iterator[TestResult]:
    if binary.totals is None and binary.verdicts.get(binary.latest) is Status.PASSED:
        binary.verdicts[binary.latest] = None  # The `ok` may be the test's own last word.
    counts = Counter(binary.verdicts.values())
    tally = tuple(counts[status] for status in (Status.PASSED, Status.FAILED, Status.SKIPPED))
    # Doc tests come in two batches, each with totals of its own.
    is_forged = bool(binary.target) and binary.totals not in (None, tally)
    printed = clipped("\n".join(binary.rest))
    for name, result in _named(transcript, binary, workspace):
        verdict = Status.FAILED if name in binary.reports else binary.verdicts[name]
        if verdict is None:
            kind = "Timeout" if name in binary.hung else "Crash"
            message = f"The test ended the test runner.\n{printed}"
            yield replace(result, kind=kind, message=message, output=printed)
        elif verdict is Status.FAILED:
            report = "\n".join(binary.reports.get(name, ()))
            failure = _failure(transcript, result, name, report, binary.package, workspace)
            yield replace(failure, kind="Timeout") if name in binary.hung else failure
        elif not is_forged:
            yield replace(result, status=verdict)
    broke_off = binary.totals is None and (binary.begun or "to rerun pass" in printed)
    if is_forged or (broke_off and not counts[None]):
        problem = "'s totals are not those of its tests" if is_forged else " ended early"
        yield TestResult(
            id=binary.target or BUILD,
            status=Status.FAILED,
            path=binary.target,
            kind="Crash",
            message=f"The test program{problem}.\n{printed}".strip(),
            collection=True,
        )


def _named(
    transcript: Transcript, binary: _Binary, workspace: str
) -> Iterator[tuple[str, TestResult]]:
    """A doc test is numbered within its item, as a patch may shift the line that names it."""
    seen: Counter[str] = Counter()
    docs = {name: found for name in binary.verdicts if (found := _DOCTEST.fullmatch(name))}
    for name in sorted(binary.verdicts, key=lambda name: int(docs[name][3]) if name in docs else 0):
        result = TestResult(
            id=f"{binary.target}::{name}",
            status=Status.FAILED,
            seconds=binary.seconds[name],
            path=binary.target,
        )
        if doc := docs.get(name):
            path = transcript.path(doc[1], workspace)
            title = f"{path} - {doc[2]}".rstrip()
            seen[title] += 1
            test = title + (f"[{seen[title]}]" if seen[title] > 1 else "")
            result = replace(result, id=test, path=path, line=int(doc[3]), doctest=True)
        yield name, result


def _failure(
    transcript: Transcript, test: TestResult, name: str, report: str, package: str, workspace: str
) -> TestResult:
    report = clipped(report)
    panic = _PANIC.search(report)
    message = _BACKTRACE.split(report[panic.end() :] if panic else report)[0].strip()
    kind = "AssertionError" if message.startswith("assertion") else "panic" if panic else "Failed"
    printed = report[: panic.start()] if panic and not test.doctest else ""
    test = replace(test, kind=kind, message=message, output=printed.strip())
    if test.doctest:
        return replace(test, frames=(Frame(test.path, test.line, "", True),) * bool(test.path))
    # The test's own frame has no name, so that failed assertions in one file count as one cause.
    steps = [
        transcript.frame(path, line, "" if function.endswith(f"::{name}") else function, package)
        for function, path, line in reversed(_STEP.findall(report))
        if not function.endswith(f"::{name}::{{{{closure}}}}")
    ]
    frames = [frame for frame in steps if frame.in_repo][-MAX_FRAMES:]
    if not frames and (place := panic or _NOTED.search(report)):
        frames = [transcript.frame(place[1], place[2], base=workspace)]
    own = next((frame for frame in frames if frame.in_repo and not frame.function), None)
    test = replace(test, path=own.path, line=own.line) if own else test
    return replace(test, details=report, frames=tuple(frames))


def _select(only: Collection[str], skipped: Collection[str]) -> Selection:
    if skipped:
        names = (_name(test) for test in skipped)
        skips = [word for name in names for word in ("--skip", name)]
        wanted = {_name(test) for test in only}
        return Selection(arguments=("--exact", *skips, *([] if "" in wanted else sorted(wanted))))
    filters = {_filter(test) for test in only}
    return Selection(arguments=() if "" in filters else tuple(sorted(filters)))


def _name(test: str) -> str:
    """Within its target; empty for a whole target, or for an example in the docs."""
    return "" if " -" in test else test.partition("::")[2]


def _filter(test: str) -> str:
    """One word of its name, as rustdoc splits a filter at spaces; empty for a whole target."""
    if " -" not in test:
        return _name(test)
    path, _, item = test.partition(" -")
    words: list[str] = re.findall(r"\w+", item.partition("[")[0])
    return words[-1] if words else path.rpartition("/")[2]


CARGO_TEST = Relayed(
    name="cargo test",
    program="cargo",
    inside=Path(__file__).with_name("inside.py"),
    read=_read,
    select=_select,
    logged_name=r"(?:^|\.rs::)(?P<name>\w+(?:::\w+)*)$",
)
