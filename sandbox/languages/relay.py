"""Runs a test command through the relay, and tells what became of each test."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple, Unpack

from selfdebug.sandbox.contract import START, CommandRunner, Completed, Limits, Recipe, Stop
from selfdebug.sandbox.encoding import log_encoding
from selfdebug.sandbox.junit import JUnitError, Node, parse_junit
from selfdebug.sandbox.languages.contract import Framework
from selfdebug.sandbox.results import (
    MAX_ATTEMPTS,
    MAX_TEXT,
    Frame,
    RunOptions,
    Status,
    SuiteRun,
    TestResult,
    plain,
    worse,
)

# The output of one call of a test runner, as the relay in the sandbox recorded it. Untrusted.

MAX_LINE = 1 << 20


class Line(NamedTuple):
    text: str
    time: float
    hung: bool
    """A silent test process was stopped since the line before."""


@dataclass
class Transcript:
    root: str
    folder: str
    layout: str = ""
    """What the tool printed about where its packages are."""
    status: int | None = None
    """None if the runner was cut short."""
    events: list[tuple[str, float, str]] = field(default_factory=list)

    def lines(self) -> Iterator[Line]:
        rest, hung, time = "", False, 0.0
        for event, time, text in self.events:
            hung |= event == "hung"
            *whole, rest = (rest[:MAX_LINE] + text).split("\n")
            for line in whole:
                yield Line(line.removesuffix("\r"), time, hung)
                hung = False
        if rest:
            yield Line(rest, time, hung)

    def path(self, name: str, base: str = "") -> str:
        """From the repo's root; empty for what is no file of the repo's own."""
        whole = posixpath.normpath(posixpath.join(self.folder, base, name))
        is_own = whole.startswith(self.root + "/") and "/node_modules/" not in whole
        return whole[len(self.root) + 1 :] if is_own and whole[:1000].isprintable() else ""

    def frame(self, name: str, line: str | int, function: str = "", base: str = "") -> Frame:
        path = self.path(name, base)
        return Frame(path or plain(name), int(line), plain(function)[:200], bool(path))


def _read_transcripts(report: bytes, root: str) -> list[Transcript]:
    """Raises ValueError if the report is not as the relay writes it."""
    transcripts: list[Transcript] = []
    running: dict[int, Transcript] = {}
    for line in BytesIO(report):
        if not line.endswith(b"\n"):
            break  # A limit stopped the command in the middle of it.
        try:
            record = json.loads(line)
        except RecursionError:
            record = None
        match record:
            case [int(process), "begin", float(), str(text)]:
                folder, _, layout = text.partition("\n")
                running[process] = Transcript(root, folder, layout)
                transcripts.append(running[process])
            case [int(process), "end", float(), str(text)] if process in running:
                running.pop(process).status = int(text)
            case [int(process), str(event), float(time), str(text)] if process in running:
                running[process].events.append((event, time, text))
            case _:
                raise ValueError("not a record")
    return transcripts


def fields_of(line: str) -> dict[str, Any]:
    """The JSON object on a line; empty if there is none."""
    if line.startswith('{"'):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(line))
    return {}


def clipped(text: str) -> str:
    half = MAX_TEXT // 2
    return plain(text if len(text) <= MAX_TEXT else f"{text[:half]} [...] {text[-half:]}").strip()


# Reads the JUnit XML that the test command of any other runner wrote.

_MAX_JUNIT_MB = 16
_PLACE = re.compile(r"(?<![\w./@+-])([\w./@+-]{1,300}+)(?::|\", line |, line )(\d{1,9})")


def read_junit(transcript: Transcript) -> Iterator[TestResult]:
    for _, _, content in transcript.events:
        if len(content) > _MAX_JUNIT_MB << 20:
            raise JUnitError(f"is larger than {_MAX_JUNIT_MB} MB")
        # The relay carries bytes in JSON, one character each.
        data = content.encode("latin-1", "replace")
        nodes = parse_junit(data, log_encoding(data))
        yield from (_junit_result(transcript, node) for node in nodes if node.is_case)


def _junit_result(transcript: Transcript, case: Node) -> TestResult:
    file, line, time = map(case.get, ("file", "line", "time"))
    result = TestResult(
        id=plain(case.id),
        status=Status.SKIPPED if case.is_skipped else Status.PASSED,
        seconds=float(time) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,20})?", time) else 0,
        path=transcript.path(file) if file else "",
        line=int(line) if re.fullmatch(r"[0-9]{1,9}", line) else 0,
    )
    # A test that passes only on a retry proves nothing.
    failures = case.failures + case.retries
    if not (failures or case.has_failed):
        return result
    stated = failures[0].attrib if failures else {}
    details = clipped("\n".join(dedent(failure.text or "") for failure in failures))
    output = clipped("\n".join(c.text or "" for c in case.output))
    message = clipped(stated.get("message", ""))
    return replace(
        result,
        status=Status.FAILED,
        kind=plain(stated.get("type", ""))[:200] or "Failed",
        # No one knows where in its text this runner says what went wrong.
        message=details if message in details else f"{message}\n{details}".strip(),
        details=details,
        frames=_junit_frames(transcript, f"{message}\n{details or output}"),
        output=output,
    )


def _junit_frames(transcript: Transcript, text: str) -> tuple[Frame, ...]:
    """Most runners name the innermost place first."""
    places = [
        (name, line) for name, line in _PLACE.findall(text) if re.search(r"\w\.[a-z]+$", name)
    ]
    frames = dict.fromkeys(transcript.frame(name, line) for name, line in places[:50])
    return tuple(reversed([frame for frame in frames if frame.in_repo]))


MOST_NAMED = 300
"""Past this many tests, a command line is too long to name them, and all run."""
_LIMITS = {
    Stop.TIME: ("Timeout", "command_seconds"),
    Stop.MEMORY: ("OutOfMemory", "memory_mb"),
    Stop.PROCESSES: ("TooManyProcesses", "processes"),
    Stop.OUTPUT: ("TooMuchOutput", "output_mb"),
}
_START = START.format("selfdebug_relay")


@dataclass(frozen=True, kw_only=True)
class Selection:
    arguments: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """Packages or files that take the place of the command's own."""


@dataclass(kw_only=True)
class Relayed(Framework):
    """A test runner whose output, or whose report files, the relay in the sandbox passes on."""

    name: str
    program: str = ""
    """The one whose calls the relay intercepts. With none, it sends the recipe's JUnit files."""
    inside: Path | None = None
    """The language's `inside.py`, which tells the relay how to call `program`."""
    read: Callable[[Transcript], Iterable[TestResult]]
    select: Callable[[Collection[str], Collection[str]], Selection] = lambda *_: Selection()
    """From the ids to run, if not all, and those to leave out. It may choose more tests."""
    logged_name: str = "(?!)"
    """Finds, in a log's name for a test, its `file` or else its `name`, which `select` then gets
    as `::name`."""
    ends_runner: Callable[[TestResult], bool] = lambda test: False
    """Whether a failure, other than a crash or a limit, stops the tests after it."""

    @property
    def module(self) -> str:
        """The name of `inside` in the relay's package."""
        return f"for_{self.inside.parent.name}" if self.inside else ""

    def tools(self) -> dict[str, Path]:
        return {f"selfdebug_relay/{self.module}.py": self.inside} if self.inside else {}

    def guess_id(self, logged: str, directory: str, files: Collection[str]) -> str:
        parts = found.groupdict() if (found := re.search(self.logged_name, logged)) else {}
        if name := parts.get("name"):
            return f"::{name}"
        paths = (posixpath.join(folder, parts.get("file", "")) for folder in (directory, ""))
        return next((path for path in paths if path in files), "")

    def observe(self, sandbox: CommandRunner, recipe: Recipe) -> Completed:
        return _start(sandbox, replace(recipe, junit=""), self, Selection(), None, observe=True)

    def run(
        self,
        sandbox: CommandRunner,
        recipe: Recipe,
        limits: Limits,
        only: Collection[str] | None,
        **options: Unpack[RunOptions],
    ) -> SuiteRun:
        if only is not None and (not only or options.get("coverage")):
            return SuiteRun(results={}, exit_code=0, output="", seconds=0, complete=True)
        limits = replace(limits, test_seconds=options.get("test_seconds") or limits.test_seconds)
        return _run(sandbox, recipe, self, limits, only)


JUNIT = Relayed(name="JUnit", read=read_junit)
"""Any other runner, if it writes JUnit XML."""


def _run(
    sandbox: CommandRunner,
    recipe: Recipe,
    runner: Relayed,
    limits: Limits,
    only: Collection[str] | None,
) -> SuiteRun:
    named = only if only is not None and len(only) <= MOST_NAMED else ()
    selection = runner.select(named, ())
    run = latest = _attempt(sandbox, recipe, runner, limits, selection, limits.command_seconds)
    for _ in range(MAX_ATTEMPTS - 1):
        # A test that takes its program down hides those after it, so it is left out next.
        seconds_left = limits.command_seconds - run.seconds
        nothing_left = only is not None and run.results.keys() >= set(only)
        if not _culprits(runner, latest) or nothing_left or seconds_left < 1:
            break
        selection, tried = runner.select(named, _culprits(runner, run)), selection
        if selection == tried:
            break
        latest = _attempt(sandbox, recipe, runner, limits, selection, seconds_left)
        results = {name: worse(run.results.get(name), r) for name, r in latest.results.items()}
        run = replace(
            run,
            results={**run.results, **results},
            output=f"{run.output}\n{latest.output}",
            seconds=run.seconds + latest.seconds,
            out_of_time=latest.out_of_time,
        )
    if only is None:
        return run
    chosen = frozenset(only)
    return replace(run, results={n: r for n, r in run.results.items() if _is_among(r, chosen)})


def _is_among(result: TestResult, chosen: frozenset[str]) -> bool:
    parts = result.id.split("::")
    holders = ["::".join(parts[:end]) for end in range(1, len(parts) + 1)]
    holders.append("::" + result.id.partition("::")[2].partition("/")[0])
    return result.collection or not chosen.isdisjoint([".", result.id.partition("[")[0], *holders])


def _culprits(runner: Relayed, run: SuiteRun) -> list[str]:
    fatal = {"Crash", *(kind for kind, _ in _LIMITS.values())}
    return [
        test.id
        for test in run.failures
        if not (test.collection or test.doctest)
        and (test.kind in fatal or runner.ends_runner(test))
    ]


def _start(
    sandbox: CommandRunner,
    recipe: Recipe,
    runner: Relayed,
    selection: Selection,
    seconds: float | None,
    **more: object,
) -> Completed:
    request = {
        "root": sandbox.root,
        "start": _START,
        "command": recipe.test,
        "program": runner.program or None,
        "module": runner.module,
        "junit": recipe.junit,
        "junit_bytes": _MAX_JUNIT_MB << 20,
        "arguments": selection.arguments,
        "targets": selection.targets,
        **more,
    }
    argv = ["python", "-I", "-S", "-B", "-c", _START, sandbox.tools]
    return sandbox.run(argv, request=json.dumps(request).encode(), seconds=seconds)


def _attempt(
    sandbox: CommandRunner,
    recipe: Recipe,
    runner: Relayed,
    limits: Limits,
    selection: Selection,
    seconds: float,
) -> SuiteRun:
    done = _start(sandbox, recipe, runner, selection, seconds, test_seconds=limits.test_seconds)
    results: dict[str, TestResult] = {}
    status, problem = 0, ""
    try:
        transcripts = _read_transcripts(done.report, sandbox.root)
        for transcript in transcripts:
            found = list(runner.read(transcript))
            for result in found:
                results[result.id] = worse(results.get(result.id), _limited(result, done, limits))
            status = status or transcript.status or 0
            if transcript.status != 0 and all(r.status is not Status.FAILED for r in found):
                problem = (
                    f"The test runner failed, and names no failed test ({_how(done, status)})."
                )
        if runner.program and not transcripts:
            problem = (
                f"The test command started no `{runner.name}`, and another runner needs the "
                f"key `junit` ({_how(done, status)})."
            )
        elif not runner.program and not any(transcript.events for transcript in transcripts):
            problem = f"The test command wrote no {recipe.junit} ({_how(done, status)})."
    except JUnitError as error:
        results, problem = {}, f"The JUnit report {plain(str(error))}."
    except ValueError:
        results, problem = {}, "The test report was changed or damaged while the tests ran."
    run = SuiteRun(
        results=results,
        exit_code=done.exit_code or status,
        output=plain(done.output),
        seconds=done.seconds,
        complete=False,
        out_of_time=done.stopped is Stop.TIME,
    )
    if done.stopped:
        problem = f"The test command {_over(done.stopped, limits)}."
    elif culprits := _culprits(runner, run):
        problem = f"A test ended the test runner: {culprits[0][:300]}."
    elif unloaded := next((test for test in run.failures if test.collection), None):
        cause = unloaded.message.partition("\n")[0][:200]
        problem = f"Some tests could not run ({unloaded.path or unloaded.id}: {cause})."
    step_failed = bool(done.exit_code) and not problem
    output = run.output if results or not problem else f"{run.output.rstrip()}\n{problem}"
    return replace(
        run, complete=not problem, problem=problem, other_step_failed=step_failed, output=output
    )


def _limited(result: TestResult, done: Completed, limits: Limits) -> TestResult:
    if result.kind == "Timeout":
        message = f"The test did not finish within {limits.test_seconds:g} s (limits.test_seconds)"
        return replace(result, message=message)
    if result.kind == "Crash" and done.stopped:
        message = f"The test {_over(done.stopped, limits)}"
        return replace(result, kind=_LIMITS[done.stopped][0], message=message)
    return result


def _over(stop: Stop, limits: Limits) -> str:
    key = _LIMITS[stop][1]
    return f"hit the {stop} limit (limits.{key} is {getattr(limits, key):g})"


def _how(done: Completed, status: int) -> str:
    lines = [line.strip() for line in plain(done.output[-4000:]).splitlines() if line.strip()]
    printed = next((line for line in lines if "error" in line.lower()), "".join(lines[-1:]))
    return f"exit code {done.exit_code or status}" + (f": {printed[:200]}" if printed else "")
