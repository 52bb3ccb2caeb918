"""The output of the test runners for JavaScript, Go, Rust and Java."""

import re
from textwrap import dedent

from selfdebug.bot.ci.logs.findings import MAX_FAILURES, MAX_NAME
from selfdebug.bot.ci.logs.parser import BlockParser, Excerpt, StepTally, first_line, telling_line

# The output of jest, vitest, mocha and node --test.

_NESTED = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "
_SCRIPT = r"\S+\.(?:[cm]?[jt]sx?|vue|svelte|coffee)"
_MAX_DEPTH = 20


def _is_indented(line: str) -> bool:
    return line[:1] in ("", " ", "\t")


class JestParser(BlockParser):
    runner = "jest"
    starts = re.compile(r" ?(?:FAIL|PASS) |  ● |Tests: +\d")
    _FILE = re.compile(rf" ?(FAIL|PASS) ++(?:[^\s>]+ ++){{0,3}}?({_SCRIPT})(?: \([^)]*\))*\s*$")
    _NOT_TESTS = ("Console", "Validation Warning", "Deprecation Warning", "Cannot log after")
    _ERROR = re.compile(r"    \w*Error\b")

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        self._file = self._previous = ""

    def feed(self, line: str) -> None:
        previous, self._previous = self._previous, line
        if file := self._FILE.match(line):
            self.end()
            self._file = file[2].replace("\\", "/")
            self.awaits_test = file[1] == "FAIL"
        elif line.startswith("Tests: "):
            self.close()
            self.tally.run_ended(self.runner)
        elif not self.awaits_test:
            return
        elif line.startswith("  ● "):
            self._begin_titled(line[4:].strip())
        elif not _is_indented(line):
            self.end()
        else:
            # jest-light-runner prints the title bare, right above the error.
            bare_title = not _is_indented(previous) and not self._FILE.match(previous)
            if bare_title and self._ERROR.match(line):
                self._begin_titled(previous)
            self.add(line)

    def _begin_titled(self, title: str) -> None:
        if title.startswith(self._NOT_TESTS):
            self.end()
        elif title == "Test suite failed to run":
            self.begin(self._file)
        else:
            self.begin(self._file + _NESTED + title)


class VitestParser(BlockParser):
    runner = "vitest"
    starts = re.compile(rf" FAIL  (?:\S+ ++| \S+  )?({_SCRIPT}(?: > .+|(?= \[ )))| Test Files  \d")

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        # Tests with one and the same error are listed together above it.
        self._sharing: list[str] = []
        self._has_error = False

    def feed(self, line: str) -> None:
        found = self.starts.match(line)
        if found and found[1]:
            if self.busy and not self._has_error and len(self._sharing) < 1000:
                self._sharing.append(found[1])
            else:
                self.begin(found[1])
                self._has_error = False
        elif found:
            self.end()
            self.tally.run_ended(self.runner)
        elif line.startswith("⎯⎯"):
            self.end()
        else:
            self._has_error = True
            self.add(line)

    def record(self, details: str) -> None:
        for test in (self.test, *self._sharing):
            self.tally.record(self.runner, test, self.message(details), details)
        self._sharing = []


class MochaParser(BlockParser):
    runner = "mocha"
    starts = re.compile(r"  \d+ (?:(failing)$|passing \()")
    _NUMBERED = re.compile(r"  (\d{1,9})\)(?: |$)(.*)")

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        self._next = 0
        self._title: list[str] = []

    @property
    def busy(self) -> bool:
        return self._next > 0

    def feed(self, line: str) -> None:
        if totals := self.starts.match(line):
            self.close()
            self.tally.run_ended(self.runner)
            self._next = 1 if totals[1] else 0
        elif (numbered := self._NUMBERED.match(line)) and int(numbered[1]) == self._next:
            self._next += 1
            self._title = []
            self._extend_title(numbered[2])
        elif self._title:
            self._extend_title(line)
        elif _is_indented(line):
            self.add(line)
        elif line.startswith(("npm ", "---", "===", "error ")):
            self.close()

    def _extend_title(self, line: str) -> None:
        """A title takes a line for each suite, and ends in a colon."""
        self._title.append(line.strip())
        if line.rstrip().endswith(":") or len(self._title) > _MAX_DEPTH:
            self.begin(" ".join(filter(None, self._title)).removesuffix(":"))
            self._title = []

    def close(self) -> None:
        self.end()
        self._next, self._title = 0, []


class NodeParser(BlockParser):
    """node --test at a terminal, which lists its failures again at the end."""

    runner = "node"
    starts = re.compile(r"✖ failing tests:|\N{INFORMATION SOURCE} tests \d")
    _TEST = re.compile(r"✖ (.+?)(?: \([\d.]+ms\))?$")

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        self._file = ""

    def feed(self, line: str) -> None:
        if self.starts.match(line):
            self.tally.run_ended(self.runner)
            self.awaits_test, self._file = line.startswith("✖"), ""
        elif line.startswith("test at "):
            self._file = line.removeprefix("test at ").rsplit(":", 2)[0]
        elif test := self._TEST.match(line):
            is_file = not self._file or test[1].endswith(self._file)
            self.begin(test[1] if is_file else self._file + _NESTED + test[1])
        elif _is_indented(line):
            self.add(line)
        else:
            self.close()


class TapParser(BlockParser):
    """The Test Anything Protocol: node --test in a pipe, tape, bats."""

    runner = "tap"
    starts = re.compile(r"( *+)(?:# Subtest: (.+)|not ok \d+ (?:- )?(.+))|# pass +\d")
    _DIRECTIVE = re.compile(r"(?<!\\)# (?:TODO|SKIP)", re.IGNORECASE)
    _ERROR = re.compile(r"^(?:error|message): (?:[|>]-?\n)?", re.MULTILINE)

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        self._suites: list[str] = []

    def feed(self, line: str) -> None:
        found = self.starts.match(line)
        if not found:
            if line.strip() == "..." or not (_is_indented(line) or line.startswith("# ")):
                self.end()
            elif line.strip() != "---":
                self.add(line)
            return
        self.end()
        outer = self._suites[: min(len(found[1] or "") // 4, _MAX_DEPTH)]
        if found[2]:
            self._suites = [*outer, found[2]]
        elif not found[3]:
            self.tally.run_ended(self.runner)
        elif not self._DIRECTIVE.search(found[3]):
            self.begin(_NESTED.join([*outer, found[3]]).replace("\\#", "#"))

    def record(self, details: str) -> None:
        if "failureType: 'subtestsFailed'" not in details:
            super().record(details)

    def message(self, details: str) -> str:
        error = self._ERROR.search(details)
        return first_line(dedent(details[error.end() :]) if error else details).strip("'")


# The output of go test, cargo test, cargo nextest, Maven and Gradle.

_MAX_RUNNING = 100
_PANIC = re.compile(r"panicked at (?:[^\n]*:\d+:\n\s*)?(.+)")


class GoParser(BlockParser):
    runner = "go"
    starts = re.compile(
        r" *+--- (FAIL|PASS|SKIP): (\S+)|=== (?:RUN|CONT|NAME) +(\S+)|(?:ok  |FAIL)\t(\S+)"
        r"|=== FAIL: \S+ (\S+)"
    )

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        # With -v, a test's output comes before its verdict, mixed with that of parallel tests.
        self._running: dict[str, Excerpt] = {}
        self._speaking: Excerpt | None = None
        self._package = 0
        self._failed_in: dict[str, int] = {}
        self._namesakes: list[tuple[str, str]] = []

    @property
    def busy(self) -> bool:
        return self._speaking is not None or super().busy

    def feed(self, line: str) -> None:
        found = self.starts.match(line)
        if not found:
            if self._speaking is not None:
                self._speaking.add(line)
            elif line in ("FAIL", "PASS") or line.startswith(("DONE ", "exit status")):
                self.end()
            else:
                self.add(line)
            return
        self.end()
        self._speaking = None
        if found[3]:
            if len(self._running) >= _MAX_RUNNING:
                del self._running[next(iter(self._running))]
            self._speaking = self._running.setdefault(found[3], Excerpt())
        elif found[4]:
            self._end_package(found[4])
        elif found[5]:
            self._failed_in.pop(found[5], None)
            self.begin(found[5])
        else:
            self._judge(found[1], found[2])

    def _judge(self, verdict: str, test: str) -> None:
        earlier = self._running.pop(test, None)
        if verdict == "FAIL":
            self.begin(test)
            for line in earlier.text().splitlines() if earlier else ():
                self.add(line)

    def record(self, details: str) -> None:
        test = self.test[:MAX_NAME]
        if len(self._failed_in) >= MAX_FAILURES:
            return
        if self._failed_in.setdefault(test, self._package) == self._package:
            super().record(details)
        elif len(self._namesakes) < _MAX_RUNNING:
            self._namesakes.append((test, details))

    def _end_package(self, package: str) -> None:
        """A test whose name another package has used is listed under its package."""
        for test, details in self._namesakes:
            self.tally.record(self.runner, f"{package}.{test}", self.message(details), details)
        self._package += 1
        self._namesakes = []
        self._running.clear()
        self.tally.run_ended(self.runner)

    def message(self, details: str) -> str:
        testify = re.search(r"^[ \t]*+Error: +\t(.+)", details, re.MULTILINE)
        return testify[1] if testify else telling_line(details) or "failed, or a subtest did"

    def close(self) -> None:
        self.end()
        self._speaking = None


class _RustParser(BlockParser):
    def message(self, details: str) -> str:
        panic = _PANIC.search(details)
        return panic[1] if panic else telling_line(details)


class CargoParser(_RustParser):
    runner = "cargo"
    starts = re.compile(r"---- (.+) stdout ----|test (.+) \.\.\. FAILED|(test result: )|failures:$")

    def feed(self, line: str) -> None:
        found = self.starts.match(line)
        if not found:
            self.add(line)
            return
        self.end()
        if found[1]:
            self.begin(found[1])
        elif found[2]:
            self.tally.record(self.runner, found[2].removesuffix(" - should panic"), "failed")
        elif found[3]:
            self.tally.run_ended(self.runner)


class NextestParser(_RustParser):
    runner = "nextest"
    starts = re.compile(
        r" ++(?:TRY \d+ )?(FAIL|PASS|FLAKY \d+/\d+|SIG[A-Z]+|ABORT|TIMEOUT|TMT|SKIP|SLOW|Summary)"
        r" \[[ >\d.]+s\] (?:\([ \d/─]+\) )? *+(.+)"
    )

    def feed(self, line: str) -> None:
        found = self.starts.match(line)
        if not found:
            self.add(line)
            return
        self.end()
        verdict, test = found[1], " ".join(found[2].split())
        if verdict == "Summary":
            self.tally.run_ended(self.runner)
        elif verdict.startswith("FLAKY") or (verdict == "PASS" and " TRY " in line):
            self.tally.passed_later(test)
        elif verdict not in ("PASS", "SKIP", "SLOW"):
            self.begin(test)


class MavenParser(BlockParser):
    runner = "maven"
    starts = re.compile(r"(?:\[(?:ERROR|WARNING|INFO)\] )?(?:Tests run: |Flake|\S.*<<< [FE])")
    _FAILED = re.compile(r"(?:\[ERROR\] )?(\S.*?) (?: |-- )Time elapsed: .*<<< (?:FAILURE|ERROR)!")
    _METHOD_FIRST = re.compile(r"([^(]+)\(([\w$]+(?:\.[\w$]+)+)\)")
    _FLAKE = re.compile(r"(?:\[WARNING\] )?([\w$]+\.\S+)\s*$")

    def feed(self, line: str) -> None:
        if "Tests run: " in line:
            self.close()
            self.tally.run_ended(self.runner)
        elif "<<< " in line and (failed := self._FAILED.match(line)):
            self.begin(self._name(failed[1]))
        elif line.rstrip().endswith(("Flakes:", "Flaked tests:")):
            self.end()
            self.awaits_test = True
        elif self.awaits_test and (flake := self._FLAKE.match(line)):
            self.tally.passed_later(self._name(flake[1]))
        elif line.startswith(("[INFO]", "[ERROR]", "[WARNING]", "Running ", "Results")):
            self.end()
        else:
            self.add(line)

    def _name(self, printed: str) -> str:
        old_style = self._METHOD_FIRST.fullmatch(printed)
        if not old_style or "." in old_style[1].partition("[")[0]:
            return printed
        return f"{old_style[2]}.{old_style[1]}"


class GradleParser(BlockParser):
    runner = "gradle"
    starts = re.compile(r"[\w.$]++(?: [^>]++|\[[^>]++| )> .+ FAILED$")

    def feed(self, line: str) -> None:
        if self.starts.match(line):
            self.begin(line.removesuffix(" FAILED").strip())
        elif _is_indented(line):
            self.add(line)
        else:
            self.end()
