"""Reads the events of `go test -json`. An id is `package::Test/subtest`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import dedent

from selfdebug.sandbox.languages.relay import Relayed, Selection, Transcript, clipped, fields_of
from selfdebug.sandbox.results import MAX_FRAMES, Frame, Status, TestResult

_VERDICTS = {"pass": Status.PASSED, "fail": Status.FAILED, "skip": Status.SKIPPED}
_FRAMING = re.compile(r"(?m)^ *+(?:=== [A-Z]+ |--- [A-Z]+: |FAIL\b|PASS$|exit status ).*\n?")
_LOGGED = re.compile(r"(?m)^[ \t]*+(?:vet: )?([^\s:]{1,500}\.go):(\d{1,9}):")
_PANIC = re.compile(r"(?m)^(?:panic: |fatal error: |SIGQUIT: )(.*)")
_STEP = re.compile(r"(?m)^(\S{1,500})\(.{0,500}\)\n\t(.{1,500}\.go):(\d{1,9})")


@dataclass
class _Test:
    """Or, with no name, a package."""

    printed: list[str] = field(default_factory=list)
    status: Status | None = None
    seconds: float = 0
    hung: bool = False
    build: str = ""

    @property
    def report(self) -> str:
        return clipped(dedent(_FRAMING.sub("", "".join(self.printed))))


def _read(transcript: Transcript) -> Iterator[TestResult]:
    packages: dict[str, dict[str, _Test]] = defaultdict(lambda: defaultdict(_Test))
    builds: dict[str, _Test] = defaultdict(_Test)
    for line in transcript.lines():
        event = fields_of(line.text)
        if "Package" not in event:
            # Before Go 1.24, the compiler's errors and their verdict are plain text.
            if unbuilt := re.fullmatch(r"FAIL\t(\S+) \[\w+ failed\]", line.text):
                packages[unbuilt[1]][""].status = Status.FAILED
            printed = event.get("Output", "") if event else line.text + "\n"
            builds[str(event.get("ImportPath", ""))].printed.append(str(printed))
            continue
        test = packages[str(event["Package"])][str(event.get("Test", ""))]
        test.printed.append(str(event.get("Output", "")))
        test.hung |= line.hung
        if (verdict := _VERDICTS.get(str(event.get("Action")))) and test.status != Status.FAILED:
            test.status, test.build = verdict, str(event.get("FailedBuild", ""))
            test.seconds = seconds if isinstance(seconds := event.get("Elapsed"), float) else 0
    for package, tests in packages.items():
        folder, whole = _folder(transcript.layout, package), tests.pop("", _Test())
        results = list(_tests(transcript, package, folder, tests, whole))
        yield from results
        if whole.status is Status.FAILED and all(r.status != Status.FAILED for r in results):
            yield _package_failure(transcript, package, folder, whole, builds[whole.build].report)


def _folder(layout: str, package: str) -> str:
    modules = (line.partition(" ") for line in layout.splitlines())
    holders = [
        (name, folder) for name, _, folder in modules if f"{package}/".startswith(f"{name}/")
    ]
    name, folder = max(holders, default=(package, "."))
    return folder + package.removeprefix(name)


def _tests(
    transcript: Transcript, package: str, folder: str, tests: dict[str, _Test], whole: _Test
) -> Iterator[TestResult]:
    results = {}
    for name, test in tests.items():
        result = TestResult(
            id=f"{package}::{name}", status=test.status or Status.FAILED, seconds=test.seconds
        )
        if result.status is Status.FAILED:
            result = _explained(transcript, result, test.report, folder)
        if test.status is None:
            result = replace(result, kind="Timeout" if test.hung or whole.hung else "Crash")
        results[name] = result
    # A test fails with its subtests, and a subtest's panic is reported under its test.
    for name, result in reversed(results.items()):
        parent = results.get(above := name.rpartition("/")[0])
        if parent and result.status is parent.status is Status.FAILED:
            if not parent.message:
                results[above] = replace(result, id=parent.id, seconds=parent.seconds)
            elif not result.message:
                results[name] = replace(parent, id=result.id, seconds=result.seconds)
    yield from results.values()


def _explained(transcript: Transcript, test: TestResult, report: str, folder: str) -> TestResult:
    if panic := _PANIC.search(report):
        kind, message, frames = "panic", panic[1], _stack(transcript, report[panic.end() :])
        message = message.partition(" [recovered")[0]
    else:
        logged = _LOGGED.findall(report)[:1]
        frames = [transcript.frame(name, line, base=folder) for name, line in logged]
        kind, message = "Failed", report
    own = next((f for f in frames if f.in_repo and f.path.endswith("_test.go")), None)
    test = replace(test, path=own.path, line=own.line) if own else test
    return replace(test, kind=kind, message=message, details=report, frames=tuple(frames))


def _stack(transcript: Transcript, dump: str) -> list[Frame]:
    """Of the first goroutine that is in the repo's code."""
    for goroutine in dump.split("\n\n"):
        frames = [
            transcript.frame(path, line, function.rpartition("/")[2].partition(".")[2])
            for function, path, line in reversed(_STEP.findall(goroutine))
        ]
        if own := [frame for frame in frames if frame.in_repo]:
            return own[-MAX_FRAMES:]
    return []


def _package_failure(
    transcript: Transcript, package: str, folder: str, whole: _Test, errors: str
) -> TestResult:
    result = TestResult(id=package, status=Status.FAILED, collection=True)
    if whole.report or not errors:
        result = _explained(transcript, result, whole.report, folder)
        return replace(result, kind="Timeout") if whole.hung else result
    frames = [transcript.frame(name, line) for name, line in _LOGGED.findall(errors)[:20]]
    return replace(
        result,
        path=next((frame.path for frame in frames if frame.in_repo), ""),
        kind="CompileError",
        message=re.sub(r"(?m)^# .*\n", "", errors),
        frames=tuple(reversed(frames)),
    )


def _select(only: Collection[str], skipped: Collection[str]) -> Selection:
    """A subtest runs with the whole of its test, whose other parts it may depend on."""

    def pattern(tests: Collection[str]) -> str:
        names = {test.partition("::")[2].partition("/")[0] for test in tests}
        return "" if "" in names or not names else f"^({'|'.join(map(re.escape, sorted(names)))})$"

    flags = {"-run": pattern(only), "-skip": pattern(skipped)}
    packages = {test.partition("::")[0] for test in skipped or only}
    packages = set() if "" in packages else packages
    return Selection(
        arguments=tuple(f"{flag}={value}" for flag, value in flags.items() if value),
        targets=tuple(sorted(package for package in packages if not package.startswith("-"))),
    )


def _is_panic(test: TestResult) -> bool:
    """A test program does not outlive one."""
    return test.kind == "panic" and "\ngoroutine " in test.details


GO_TEST = Relayed(
    name="go test",
    program="go",
    inside=Path(__file__).with_name("inside.py"),
    read=_read,
    select=_select,
    logged_name=r"(?:^|\.|::)(?P<name>(?:Test|Example|Fuzz)\w*)(?:/|$)",
    ends_runner=_is_panic,
)
