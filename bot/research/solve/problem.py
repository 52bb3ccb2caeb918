"""A function-level task, how it is solved, and what its tests say of some code."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Pins:
    """The versions that a set's tests were written for."""

    python: str = ""
    constraints: str = ""
    """As pip reads them."""


UNPINNED = Pins()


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
    pins: Pins = UNPINNED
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


# How problems are solved. The defaults are PyCapsule's, but for fresh starts.

SECONDS = 10
"""For loading the code and all of its tests together."""


class Module(StrEnum):
    PROMPT_INFERENCE = "prompt-inference"
    SIGNATURE_CONVERSION = "signature-conversion"
    EXAMPLE_CALL_REMOVAL = "example-call-removal"
    REQUIREMENTS = "requirements"
    ERROR_HANDLING = "error-handling"


@dataclass(frozen=True, kw_only=True)
class Method:
    rounds: int = 6
    fresh_start_after: int | None = 0
    """0 starts afresh only when the code or its error repeats. None never does, as in the paper."""
    without: tuple[Module, ...] = ()
    hold_out: bool = False
    """Only a problem's public tests run before its last attempt is made."""
    timeout: float = SECONDS
    reply_tokens: int = 2048
    temperature: float = 0.2
