"""Everything known about one bug before the first attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from selfdebug.bot.records.run import Finding
from selfdebug.bot.records.task import Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.results import Lines, TestResult


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A function, or a statement outside any function, that may hold the bug."""

    path: str
    first_line: int
    last_line: int
    name: str
    """Such as `Parser.parse`, or the name that the statement binds."""
    score: float
    line_scores: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GreenCode:
    """An earlier commit on whose code some of today's failing tests were seen to pass."""

    commit: str
    files: Changes
    """Those that differ from the red tree, tests aside, as they were."""
    passed: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Bug:
    task: Task
    tree: SourceTree
    """The red tree. Once an issue has its reproducing test, the test is part of it."""
    test_files: frozenset[str]
    test_command: str
    directory: str = ""
    """Where it runs, below the repo's root."""
    checks: tuple[str, ...] = ()
    """The recipe's checks, red or not."""
    python_version: str = ""
    failures: tuple[tuple[TestResult, ...], ...] = ()
    """One group a cause, most promising first. Turning any one group green is a repair.
    Empty while an issue has no reproducing test."""
    coverage: Mapping[str, Lines] = field(default_factory=dict)
    """By test id, for failing tests and for as many passing ones as time allowed."""
    findings: tuple[Finding, ...] = ()
    blamed: Lines = field(default_factory=dict)
    """Lines of the red tree that the findings point to."""
    changed: Lines = field(default_factory=dict)
    """Lines of the red tree that are new since the last green commit, or in the task's change."""
    change_diff: str = ""
    """The diff of the task's change."""
    before_change: Changes = field(default_factory=dict)
    """The files of the task's change, as they were without it."""
    old_source: bytes = b""
    """If that change updates dependencies, their versions from before it, as a gzipped tar."""
    green: GreenCode | None = None
    suspects: tuple[Suspect, ...] = ()
    """Best first."""
