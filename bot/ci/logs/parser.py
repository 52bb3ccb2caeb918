"""What the parsers of all test runners share."""

import re
from collections import deque
from collections.abc import Iterable
from itertools import chain
from textwrap import dedent
from typing import ClassVar

from selfdebug.bot.ci.logs.findings import Tally, one_line

# Cuts one failure's output, however long, down to its error and its frames.

MAX_DETAILS = 6000
_MAX_WIDTH = 400
_EDGE = 40

EXCEPTION = re.compile(
    r"(?:\w++\.)*+\w++(?:(?<=Error)|(?<=Exception)|(?<=Warning)|(?<=Exit)|(?<=Failed))(?::|$| \[)"
)
_RELEVANT = re.compile(
    r'E(?: |$)|> |\s*+(?:File "|at |\S+:\d+[: ]|[\w.]*(?:Error|Exception)\b|thread \')'
)
_LIBRARY = re.compile(r"-packages[/\\]|[/\\][Ll]ib[/\\]python\d|node_modules|node:|/rustc/")
ERROR_WORD = re.compile(r"(?i)\b(?:error|fatal|panic|fail|failed|failure)\b")
_PLACE = re.compile(r"\s*+[^\s:]++:\d+: ")
_RULE = re.compile(r"[-=_⎯─ ]*")

_Numbered = tuple[int, str]


class Excerpt:
    """Keeps the start, the end, and the first and last lines that hold an error or a frame."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._count = 0
        self._head: list[_Numbered] = []
        self._tail: deque[_Numbered] = deque(maxlen=_EDGE)
        self._first_relevant: list[_Numbered] = []
        self._last_relevant: deque[_Numbered] = deque(maxlen=_EDGE)
        self._after_frame = False
        for line in lines:
            self.add(line)

    def add(self, line: str) -> None:
        entry = (self._count, line.rstrip()[:_MAX_WIDTH])
        self._count += 1
        (self._head if len(self._head) < _EDGE else self._tail).append(entry)
        # A Python traceback's error follows its last frame, and may have any name.
        ends_traceback = self._after_frame and line[:1].isalpha()
        self._after_frame = line.startswith('  File "') or (self._after_frame and line[:1] == " ")
        if ends_traceback or (_RELEVANT.match(line) and not _is_library_frame(line)):
            early = len(self._first_relevant) < _EDGE // 2
            (self._first_relevant if early else self._last_relevant).append(entry)

    def text(self) -> str:
        kept: dict[int, str] = {}
        room = MAX_DETAILS
        for number, line in chain(
            self._first_relevant[:5],
            list(self._last_relevant)[-5:],
            self._first_relevant,
            reversed(self._last_relevant),
            self._head[:10],
            reversed(self._tail),
            reversed(self._head),
        ):
            cost = len(line) + len("\n[…]\n")
            if number not in kept and cost <= room:
                kept[number] = line
                room -= cost
        lines = []
        for number in sorted(kept):
            if number and number - 1 not in kept:
                lines.append("[…]")
            lines.append(kept[number])
        while lines and _RULE.fullmatch(lines[-1]):
            lines.pop()
        return dedent("\n".join(lines)).strip("\n")


def _is_library_frame(line: str) -> bool:
    return not line.startswith(("E ", "> ")) and bool(_LIBRARY.search(line))


def first_line(text: str) -> str:
    """The first line that says something; one that ends in a colon takes the next with it."""
    lines = [line.strip() for line in text.split("\n") if not _RULE.fullmatch(line)][:2]
    return one_line(" ".join(lines if lines and lines[0].endswith(":") else lines[:1]))


def telling_line(text: str) -> str:
    """For output in which a test's chatter comes before its error."""
    lines = text.split("\n")
    telling = (n for n, line in enumerate(lines) if ERROR_WORD.search(line) or _PLACE.match(line))
    return first_line("\n".join(lines[next(telling, 0) :]))


def python_error(text: str) -> str:
    """The error that ends a pytest or a plain traceback, or "" if the text has neither."""
    marked: list[str] = []
    plain = ""
    in_marked = in_frames = False
    for line in text.split("\n"):
        is_marked = line.lstrip().startswith("E ") or line == "E"
        if is_marked and not in_marked:
            marked = []
        if is_marked:
            marked.append(line.lstrip()[1:].strip())
        elif in_frames and line[:1].isalpha():
            plain = line
        if line != "[…]":
            in_marked = is_marked
            in_frames = line.startswith('  File "') or (in_frames and line[:1] in (" ", ""))
    if marked and marked[0].startswith('File "'):
        # A syntax error shows its place first.
        marked = [line for line in marked if EXCEPTION.match(line)] or marked
    return first_line("\n".join(marked)) or one_line(plain)


# The base classes, and the tally that they fill.


class StepTally(Tally):
    """A tally that also knows what the current step has added to it."""

    def __init__(self) -> None:
        super().__init__()
        self.begin_step()

    def begin_step(self) -> None:
        self.in_step: set[str] = set()
        self.runner = ""
        self.python = ""
        self.root = ""
        """pytest's rootdir."""
        self.clean_runs = 0
        """Test runs that ended in this step before any test failed."""
        self.reruns_failures = False
        """The step's command has pytest's --last-failed."""

    def record(self, runner: str, test: str, message: str, details: str = "") -> None:
        test = self.fail(test, message, details)
        if test in self.failures:
            self.runner = self.runner if self.in_step else runner
            self.in_step.add(test)

    def run_ended(self, runner: str) -> None:
        if not self.in_step:
            self.runner = runner
            self.clean_runs += 1


class Parser:
    """Is fed the lines that match `starts`, and every line while it is `busy`."""

    runner: ClassVar[str]
    starts: ClassVar[re.Pattern[str]]

    def __init__(self, tally: StepTally) -> None:
        self.tally = tally

    @property
    def busy(self) -> bool:
        raise NotImplementedError

    def feed(self, line: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The command's output has ended."""
        raise NotImplementedError


class BlockParser(Parser):
    """For runners that print a test's name and then its error."""

    def __init__(self, tally: StepTally) -> None:
        super().__init__(tally)
        self.test = ""
        self.awaits_test = False
        """The last lines announced tests, so the next ones matter though no block is open."""
        self._block: Excerpt | None = None

    @property
    def busy(self) -> bool:
        return self.awaits_test or self._block is not None

    def begin(self, test: str) -> None:
        self.end()
        if not self.tally.full:
            self.test, self._block = test, Excerpt()

    def add(self, line: str) -> None:
        if self._block is not None:
            self._block.add(line)

    def end(self) -> None:
        if self._block is not None:
            details, self._block = self._block.text(), None
            self.record(details)

    def record(self, details: str) -> None:
        self.tally.record(self.runner, self.test, self.message(details), details)

    def message(self, details: str) -> str:
        return first_line(details)

    def close(self) -> None:
        self.end()
        self.awaits_test = False


# Paths of the CI machine, as paths in the repository.

_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?")
WORKSPACE = re.compile(
    r"(?:/(?:home|Users)/runner/work|/__w|[A-Z]:/a|/home/travis/build)/(?!_)[^/\s]+/[^/\s:'\"]+"
    r"|/github/workspace"
)
RUNNER_PATH = re.compile(
    r"/(?:home|Users)/(?:runner|travis)|hostedtoolcache|/__[wt]/|/github/(?:home|workspace)"
    r"|/_work/|\b[A-Z]:[\\/]"
)
_TEST_FILE = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_tests?)\.py$")


def in_repository(path: str, root: str = "") -> str:
    path, root = path.replace("\\", "/"), root.replace("\\", "/").rstrip("/") + "/"
    if installed := _INSTALLED.match(path):
        return path[installed.end() :]
    if root != "/" and path.startswith(root):
        return path.removeprefix(root)
    workspace = WORKSPACE.match(path)
    return path[workspace.end() + 1 :] if workspace else path


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path))
