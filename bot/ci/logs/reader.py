"""Walks a log once, hands its lines to the runners' parsers, and picks the step that failed."""

import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from selfdebug.bot.ci.logs import other_languages
from selfdebug.bot.ci.logs.commands import BARE_COMMAND, ECHO, find_test_commands
from selfdebug.bot.ci.logs.findings import Report, Trouble, summarize
from selfdebug.bot.ci.logs.lines import CUT, without_escapes
from selfdebug.bot.ci.logs.parser import RUNNER_PATH, WORKSPACE, Parser, StepTally
from selfdebug.bot.ci.logs.python import (
    DjangoParallelParser,
    DoctestParser,
    PytestParser,
    UnittestParser,
)
from selfdebug.bot.ci.logs.trouble import Diagnosis, diagnose, interruption

# One step of a job: its script, its environment and the end of its output.

_TAIL_LINES = 1000
_MAX_HEADER = 100_000
_SETTING = re.compile(r"  ([A-Za-z_]\w*):(?: (.*))?")
_TOOL_CACHE = re.compile(r"[/\\](?:Python|PyPy)[/\\](\d\.\d+)")
_SEEDS = {
    "pytest-randomly": r"Using --randomly-seed=(\d+)",
    "random-order": r"Using --random-order-seed=(\S+)",
    "PYTHONHASHSEED": r"(?:[\w.-]++:? (?:run-?test[\w-]*: |set_env |env )|  )?"
    r"PYTHONHASHSEED(?:=|: )'?(\d+)",
}
_SEED = re.compile("|".join(_SEEDS.values()))


class _Step:
    def __init__(self, title: str = "") -> None:
        self.title = title
        self.script = ""
        self.in_header = bool(title)
        self.failed = False
        self.echoed: list[str] = []
        """The last test command that a tool printed before any test failed, if there is one."""
        self.seeds: dict[str, str] = {}
        self.output: deque[str] = deque(maxlen=_TAIL_LINES)
        self._header: list[str] = []
        self._header_size = 0
        self._env: dict[str, str] = {}

    def read_header(self, line: str) -> None:
        self._header_size += len(line) + 1
        if line != "##[endgroup]" and self._header_size < _MAX_HEADER:
            self._header.append(line)
            return
        self.in_header = False
        header = self._header
        shells = [n for n, text in enumerate(header) if text.startswith("shell: ")]
        if shells:
            self.script = "\n".join(header[: shells[-1]]).strip()
            header = header[shells[-1] :]
        name = ""
        for text in header[header.index("env:") + 1 :] if "env:" in header else ():
            if setting := _SETTING.fullmatch(text):
                name = setting[1]
                self._env[name] = setting[2] or ""
            elif name and not text.startswith("  "):
                self._env[name] += f"\n{text}"

    def read_seed(self, found: re.Match[str]) -> None:
        self.seeds.update((n, v) for n, v in zip(_SEEDS, found.groups(), strict=True) if v)

    @property
    def env(self) -> dict[str, str]:
        """The variables that mean the same on another machine."""
        env = dict(self._env)
        if "PYTHONPATH" in env:
            env["PYTHONPATH"] = WORKSPACE.sub(".", env["PYTHONPATH"])
        return {
            name: value
            for name, value in env.items()
            if not ("***" in value or CUT in value or RUNNER_PATH.search(value))
        }

    @property
    def python(self) -> str:
        cached = _TOOL_CACHE.search(self._env.get("pythonLocation", ""))
        asked = re.match(r"\d\.\d+", self._env.get("UV_PYTHON", ""))
        return asked[0] if asked else cached[1] if cached else ""

    def test_command(self, clean_runs: int, rootdir: str) -> str:
        """The command that failed, given how many test runs ended well before it."""
        written = find_test_commands(self.script, self.env)
        command = written[min(clean_runs, len(written) - 1)] if written else ""
        command = command or "".join(self.echoed)
        if not command or command.startswith("cd "):
            return command
        # The log does not show a step's working-directory, but pytest's rootdir gives it away.
        rootdir = rootdir.replace("\\", "/")
        workspace = WORKSPACE.match(rootdir)
        folder = rootdir[workspace.end() + 1 :] if workspace else ""
        if folder and not folder.startswith(".") and folder.partition("/")[0] not in command:
            return f"cd {shlex.quote(folder)} && {command}"
        return "" if " ../" in command else command


# The package versions that a CI log says were installed.

MAX_PACKAGES = 5000

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_VERSION = r"\d[A-Za-z0-9.+!]{0,63}"
_START = r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,18}Z)?[ \t]{0,8}"
_PAIR = re.compile(rf"({_NAME})(?:-|==)({_VERSION})")
_LIST = re.compile(
    _START + r"(?:Successfully installed|[\w.-]{1,60}+:? installed:"
    # tox 4 gives no word for its list.
    rf"|[\w.-]{{1,60}}+:(?= {_NAME}=={_VERSION},)) (.*)"
)
_ONE = re.compile(
    rf"{_START}(?:(?:[+~] )?({_NAME})==({_VERSION})"
    rf"|[-•*] (?:Installing|Updating|Downgrading) ({_NAME}) \((?:\S{{1,64}} -> )?({_VERSION})\)"
    r"(?:: [\w .%]{1,30})?"
    rf"|Requirement already satisfied: ({_NAME})(?![\w.-]).{{0,2000}} \(({_VERSION})\))\s*+$"
)
_TABLE = re.compile(_START + r"Package ++Version(?: ++(?:Editable|Location).*)?\s*+$")
_ROW = re.compile(rf"{_START}(?:({_NAME}) ++({_VERSION})(?:\s|$)|-++ )")
_MAY_NAME_VERSION = re.compile(r"==|nstall|ating |grading |satisfied|Package ").search


class _VersionReader:
    """A later mention of a package replaces an earlier one, as a later install does."""

    def __init__(self) -> None:
        self._found: dict[str, str] = {}
        self._in_table = False

    @property
    def versions(self) -> tuple[str, ...]:
        return tuple(f"{name}=={version}" for name, version in sorted(self._found.items()))

    def watch(self, lines: Iterable[str]) -> Iterator[str]:
        """The same lines, for a log that can be read only once."""
        for line in lines:
            if self._in_table or _MAY_NAME_VERSION(line):
                self._read(without_escapes(line).lstrip("\ufeff"))
            yield line

    def _read(self, line: str) -> None:
        if self._in_table and (row := _ROW.match(line)):
            if row[1]:
                self._note(row[1], row[2])
            return
        self._in_table = bool(_TABLE.match(line))
        if one := _ONE.match(line):
            self._note(*filter(None, one.groups()))
        elif listed := _LIST.match(line):
            for word in listed[1].replace(",", " ").split():
                if pair := _PAIR.fullmatch(word):
                    self._note(pair[1], pair[2])

    def _note(self, name: str, version: str) -> None:
        name = re.sub(r"[-_.]+", "-", name).lower()
        if name in self._found or len(self._found) < MAX_PACKAGES:
            self._found[name] = version


# The whole log.

_PARSERS: tuple[type[Parser], ...] = (
    UnittestParser,
    DjangoParallelParser,
    DoctestParser,
    other_languages.JestParser,
    other_languages.VitestParser,
    other_languages.MochaParser,
    other_languages.NodeParser,
    other_languages.TapParser,
    other_languages.GoParser,
    other_languages.CargoParser,
    other_languages.NextestParser,
    other_languages.MavenParser,
    other_languages.GradleParser,
)
_MAX_KEPT_STEPS = 20
_STEP_START = "##[group]Run "
_CLEAN_UP = ("Post job cleanup.", "Cleaning up orphan processes")
_STEP_FAILED = re.compile(
    r"(?:##\[error\]|Error: )(?:Process completed with exit code|The operation was cancel"
    r"|The (?:action|job|runner|hosted runner|self-hosted runner)\b)"
)
_TRAVIS_END = re.compile(r'The command "(.+)" (?:failed and )?exited with (\d+)')
_PYTHON = re.compile(r"(?:Successfully set ?up CPython \(|Using CPython |Python )(\d\.\d+)\.\d")
_PYTHON_PATH = re.compile(r"/lib/python(\d\.\d+)/|[/\\]Python[/\\](\d\.\d+)\.")
_COMMIT = re.compile(r"(?:commit |')?([0-9a-f]{40})'?")
_MERGE = re.compile(r"HEAD is now at [0-9a-f]+ Merge ([0-9a-f]{40}) into ([0-9a-f]{40})")
_TOOK = re.compile(r"(?:=* ?\d+ (?:failed|passed|error)|Ran \d).{0,200}? in (\d{1,6}\.\d{1,6}) ?s")
_LAST_FAILED = re.compile(r" --(?:lf|last-failed)\b")
_JOB_LINE = re.compile(
    "|".join(
        [r"##\[|Post job|Cleaning up orphan"]
        + [p.pattern for p in (_STEP_FAILED, _TRAVIS_END, _PYTHON, _SEED, ECHO, BARE_COMMAND)]
    )
)


@dataclass(frozen=True)
class _Outcome:
    """What is kept of a step that failed or had failing tests."""

    failed: bool
    tests: frozenset[str]
    diagnosis: Diagnosis | None
    facts: Report


def read_log(lines: Iterable[str]) -> Report:
    reader, installs = _Reader(), _VersionReader()
    reader.read(installs.watch(lines))
    return replace(reader.report(), versions=installs.versions)


class _Reader:
    def __init__(self) -> None:
        self._tally = StepTally()
        self._pytest = PytestParser(self._tally)
        self._others = [parser(self._tally) for parser in _PARSERS]
        self._busy: list[Parser] = []
        self._step = _Step()
        self._outcomes: list[_Outcome] = []
        self._last_passed: Report | None = None
        self._job_ended = self._in_checkout = self._checked_out = False
        self._python = self._tested = ""
        self._merge: tuple[str, str] | None = None

    def read(self, lines: Iterable[str]) -> None:
        # Most lines concern nobody, and one match tells so.
        starts_other = re.compile("|".join(parser.starts.pattern for parser in _PARSERS)).match
        starts_pytest, is_job_line, pytest = (
            PytestParser.starts.match,
            _JOB_LINE.match,
            self._pytest,
        )
        for line in lines:
            if self._step.in_header:
                self._read_header(line)
                continue
            self._step.output.append(line)
            if self._in_checkout:
                self._read_checkout(line)
            if is_job_line(line):
                if self._read_job_line(line):
                    continue
                # A problem matcher marks lines of ordinary output.
                line = line.removeprefix("##[error]").removeprefix("##[warning]")
            if pytest.busy or starts_pytest(line):
                pytest.feed(line)
                if pytest.in_tracebacks:
                    continue
            if starts_other(line):
                self._feed(
                    [p for p in self._others if p in self._busy or p.starts.match(line)], line
                )
            elif self._busy:
                self._feed(self._busy, line)

    def _feed(self, parsers: list[Parser], line: str) -> None:
        for parser in parsers:
            parser.feed(line)
        self._busy = [parser for parser in parsers if parser.busy]

    def _read_header(self, line: str) -> None:
        self._step.read_header(line)
        if not self._step.in_header:
            self._tally.reruns_failures = bool(_LAST_FAILED.search(self._step.script))

    def _read_checkout(self, line: str) -> None:
        if merge := _MERGE.fullmatch(line):
            self._merge = (merge[1], merge[2])
        elif commit := _COMMIT.fullmatch(line):
            before = list(self._step.output)[-2:-1]
            if before and " log -1" in before[0]:
                self._tested, self._in_checkout = commit[1], False

    def _read_job_line(self, line: str) -> bool:
        """Whether the line is the CI service's own, and so no part of a runner's output."""
        step = self._step
        if line.startswith(_STEP_START) or line in _CLEAN_UP:
            step.output.pop()
            self._job_ended = line in _CLEAN_UP
            self._next_step("" if self._job_ended else line.removeprefix(_STEP_START))
        elif travis := _TRAVIS_END.match(line):
            step.script, step.failed, self._job_ended = travis[1], travis[2] != "0", True
            self._next_step("")
        elif _STEP_FAILED.match(line):
            step.failed = True
        else:
            # An action has no exit code in the log: its error line is all that shows it failed.
            step.failed |= line.startswith("##[error]") and not (step.script or self._job_ended)
            self._read_setup(line)
            return line.startswith(("##[group]", "##[endgroup]", "##[debug]"))
        return True

    def _read_setup(self, line: str) -> None:
        if self._pytest.in_tracebacks:
            return
        if python := _PYTHON.match(line):
            self._python = python[1]
        elif seed := _SEED.match(line):
            if not self._tally.in_step:
                self._step.read_seed(seed)
        elif "test" in line:
            self._read_echo(line)

    def _read_echo(self, line: str) -> None:
        echo = ECHO.match(line)
        if echo is None and (self._pytest.busy or self._busy or not BARE_COMMAND.match(line)):
            return
        command = line[echo.end() :] if echo else line
        if echo and echo["folder"]:
            command = f"cd {echo['folder']} && {command}"
        if found := find_test_commands(command, {}):
            self._close_parsers()
            self._tally.reruns_failures = bool(_LAST_FAILED.search(command))
            if not self._tally.in_step:
                self._step.echoed = found[-1:]

    def _close_parsers(self) -> None:
        for parser in (self._pytest, *self._others):
            parser.close()
        self._busy = []

    def _next_step(self, title: str) -> None:
        self._end_step()
        self._step = _Step(title)
        self._tally.begin_step()
        # Only the first checkout is believed: after it, the repository's code can print anything.
        self._in_checkout = title.startswith("actions/checkout@") and not self._checked_out
        self._checked_out |= self._in_checkout

    def _end_step(self, *, suspect: bool = False) -> None:
        step, tally = self._step, self._tally
        cut_short = self._pytest.busy
        self._close_parsers()
        if len(self._outcomes) >= _MAX_KEPT_STEPS or not (step.failed or suspect or tally.runner):
            return
        tests = frozenset(tally.in_step & tally.failures.keys())
        finished = bool(tally.runner) and not cut_short
        diagnosis = None
        if tests:
            diagnosis = interruption(list(step.output), tests_finished=finished)
        elif step.failed or suspect:
            script = step.script or step.title
            diagnosis = diagnose(list(step.output), script, tests_finished=finished)
            if finished and not step.failed and diagnosis.trouble is Trouble.UNKNOWN:
                diagnosis = None
        if tests or diagnosis:
            self._outcomes.append(_Outcome(step.failed, tests, diagnosis, self._facts(tests)))
        else:
            self._last_passed = Report(runner=tally.runner, python=tally.python or step.python)

    def _facts(self, tests: frozenset[str]) -> Report:
        step, tally = self._step, self._tally
        details = tally.failures[min(tests)].details if tests else ""
        path = _PYTHON_PATH.search(details)
        totals = list(filter(None, map(_TOOK.match, step.output)))
        seeds = {name: value for name, value in step.env.items() if name == "PYTHONHASHSEED"}
        return Report(
            runner=tally.runner,
            step=step.script,
            action="" if step.script else step.title,
            test_command=step.test_command(tally.clean_runs, tally.root),
            env=step.env,
            python=tally.python or (path and (path[1] or path[2])) or step.python or self._python,
            seeds=seeds | step.seeds,
            seconds=sum(float(found[1]) for found in totals) if totals else None,
        )

    def report(self) -> Report:
        # A log with no verdict is plain output, or was cut off.
        has_verdict = self._job_ended or any(outcome.failed for outcome in self._outcomes)
        self._end_step(suspect=not has_verdict)
        outcomes = self._decisive()
        tests = frozenset[str]().union(*(outcome.tests for outcome in outcomes))
        failures = tuple(f for name, f in self._tally.failures.items() if name in tests)
        facts = outcomes[0].facts if outcomes else self._last_passed or Report()
        diagnosis = outcomes[0].diagnosis if outcomes else None
        sentence = diagnosis.sentence if diagnosis else ""
        return replace(
            facts,
            failures=failures,
            flaky=self._tally.flaky,
            trouble=diagnosis.trouble if diagnosis else None,
            trouble_summary=sentence,
            summary=summarize(failures, self._tally.flaky, sentence),
            details=diagnosis.details if diagnosis else "",
            advice=diagnosis.advice if diagnosis else "",
            python=facts.python or self._python,
            tested=self._tested,
            merge=self._merge,
        )

    def _decisive(self) -> list[_Outcome]:
        """The steps that explain the result, the main one first."""
        still_failing = self._tally.failures.keys()
        with_tests = [o for o in self._outcomes if not still_failing.isdisjoint(o.tests)]
        troubled = [o for o in self._outcomes if o.diagnosis and not o.tests]
        known = [o for o in troubled if o.diagnosis and o.diagnosis.trouble is not Trouble.UNKNOWN]
        # Failed tests in a step that passed were tolerated, unless nothing else explains the job.
        return (
            [outcome for outcome in with_tests if outcome.failed]
            or [outcome for outcome in known if outcome.failed][:1]
            or with_tests
            or known[:1]
            or troubled[:1]
        )
