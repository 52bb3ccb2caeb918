"""A function-level task, and what its tests say of some code."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Problem:
    id: str
    text: str
    """The task as a model is given it."""
    entry_point: str = ""
    """The function that the tests call."""
    stub: str = ""
    """Code that ends where the function's body begins, if the task has some."""
    given: str = ""
    """Runs before a solution: the imports and helpers that the task shows."""
    setup: str = ""
    """Runs after a solution and before its tests."""
    tests: tuple[str, ...]
    """Each is statements that raise on failure, or `Class.method` of a unittest in `setup`.

    They run in order, and a test sees the names that earlier ones set.
    """
    public: tuple[str, ...] = ()
    """The tests that give feedback when the others are held out."""
    packages: frozenset[str] = frozenset()
    """What the tests need installed."""
    reference: str = ""
    """The published solution, whole."""
    buggy: str = ""
    """The wrong solution to start from, whole, if the task is a repair."""


@dataclass(frozen=True, kw_only=True)
class Result:
    test: str
    kind: str = ""
    """Empty for a pass. Else the exception's class, or Timeout, OutOfMemory, TooManyProcesses,
    TooMuchOutput, Exit, or NotRun after one of those."""
    message: str = ""
    trace: str = ""
    got: str = ""
    """The left side of a failed comparison."""
    loading: bool = False
    """The code failed before any test began."""

    @property
    def passed(self) -> bool:
        return not self.kind


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    """One for each test, in order."""

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if not result.passed)

    @property
    def passed(self) -> bool:
        return bool(self.results) and not self.failures

    @property
    def pass_rate(self) -> float:
        return 1 - len(self.failures) / len(self.results) if self.results else 0
