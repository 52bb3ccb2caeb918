"""What the rounds ask of a programmer, and what a programmer may run."""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.patch import Comparison, Patch
from selfdebug.bot.programmers.scratch import Scratch
from selfdebug.bot.recorder import Meter
from selfdebug.bot.records.run import Round
from selfdebug.bot.snapshot import Snapshot
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.runner.warm import Trial


@dataclass(frozen=True, kw_only=True)
class Declined:
    explanation: str
    test_outdated: bool = False


@dataclass(frozen=True, kw_only=True)
class Unusable:
    feedback: str
    """Its first line stands alone as a summary."""
    explanation: str = ""


Proposal = Patch | Declined | Unusable


class ModelTools(Meter, Protocol):
    """The tools that a model uses."""

    def scratch(self, redact: Callable[[str], str], changes: Changes) -> Scratch:
        """A shell on the bug's tree plus `changes`. Close it when done."""

    def check(self, changes: Changes) -> tuple[bool, str]:
        """Whether a patch passes the guards and a quick run of the tests, and that in words."""


class Tools(ModelTools, Protocol):
    """A programmer's only way to act."""

    @property
    def snapshot(self) -> Snapshot:
        """The unpatched files and their history, to copy from."""

    def trial(
        self,
        changes: Changes,
        tests: Collection[str] | None,
        *,
        fail_fast: bool = False,
        brief: bool = False,
    ) -> Trial:
        """Run some tests, or with None all. With `brief`, failures may have no details."""

    def first_failures(
        self,
        candidates: Iterable[Changes],
        tests: Collection[str],
        *,
        test_seconds: float | None = None,
    ) -> Generator[Trial, None, None]:
        """Brief trials that stop at a failure: on all cores, in order. Close it when done."""

    def compare(
        self, changes: Changes, passing: Collection[str], failing: Collection[str]
    ) -> Comparison:
        """The old and the new code side by side, on the calls that these tests make."""

    def objection(self, changes: Changes) -> str:
        """Why the guards would refuse a patch; empty if they would not."""

    def call_off(self) -> None:
        """The repair is ending: stop whatever another thread's `check` waits for."""


class Programmer(Protocol):
    """It serves one repair, and may remember its earlier rounds."""

    def propose(
        self, bug: Bug, history: Sequence[Round], tools: Tools, *, fresh_start: bool
    ) -> Proposal:
        """Explain the bug and patch it. `history` is every earlier round, oldest first."""

    def write_test(self, bug: Bug, history: Sequence[Round], tools: Tools) -> Proposal:
        """Add a test that fails for the reason that the bug's issue reports."""
