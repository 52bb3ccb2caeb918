"""The run record. The terminal, the JSON and the pull request are all views of it.

It is a stored format: a new field needs a default, and any other change needs a new
FORMAT_VERSION with a migration in `RunRecord._load`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from itertools import islice, takewhile
from operator import eq, not_
from typing import Annotated, Any

from pydantic import Field, model_serializer, model_validator

from selfdebug.bot.records.task import Cause, Task
from selfdebug.sandbox.contract import check_id

FORMAT_VERSION = 2
MAX_RESENT = 10_000_000
"""Messages in all of a record's prompts together. A small file could otherwise fill memory."""


class Outcome(StrEnum):
    FIXED = "fixed"
    ALREADY_GREEN = "already_green"
    NOT_FIXED = "not_fixed"
    FLAKY = "flaky"
    NOT_REPRODUCED = "not_reproduced"
    ERROR = "error"

    @property
    def exit_code(self) -> int:
        if self in (Outcome.FIXED, Outcome.ALREADY_GREEN):
            return 0
        return 2 if self is Outcome.ERROR else 1


class Reason(StrEnum):
    PROVEN = "proven"
    UNPROVEN = "unproven"
    NEEDS_REVIEW = "needs_review"
    """A patch passes the tests, but a doubt stays."""
    PASSING = "passing"
    UNSTEADY = "unsteady"
    ROUNDS = "rounds"
    BUDGET = "budget"
    REPEATS = "repeats"
    DECLINED = "declined"
    TEST_OUTDATED = "test_outdated"
    CANCELLED = "cancelled"
    INPUT = "input"
    CONFIG = "config"
    ENVIRONMENT = "environment"
    MODEL = "model"
    GITHUB = "github"
    INTERNAL = "internal"


class Remedy(StrEnum):
    """What a patch does about the failure. Only the first is a fix."""

    FIX = "fix"
    PIN = "pin"
    """It holds a dependency back."""
    REVERT = "revert"
    """It undoes the change that broke the tests."""


class Verdict(StrEnum):
    """How one round ended."""

    UNUSABLE = "unusable"
    """The reply held no edit that applies."""
    DECLINED = "declined"
    REPEATED = "repeated"
    REFUSED = "refused"
    """A guard turned the patch down, so it never ran."""
    STILL_FAILING = "still_failing"
    REGRESSED = "regressed"
    PROVEN = "proven"
    NEEDS_REVIEW = "needs_review"
    NOT_REPRODUCED = "not_reproduced"
    """The test written for an issue does not fail as it should."""
    REPRODUCED = "reproduced"
    INTERRUPTED = "interrupted"
    """The run ended, or is still going, before this round was judged."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that the server says it read from its cache."""
    completion_tokens: int = 0
    calls: int = 0
    dollars: float | None = None
    """None if the model's prices are not known."""
    estimated: bool = False
    """The server left out a count, so it was estimated from the text."""

    @property
    def tokens(self) -> int:
        """What counts towards a cap."""
        return self.prompt_tokens - self.cached_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        priced = [usage.dollars for usage in (self, other) if usage.dollars is not None]
        return Usage(
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            completion_tokens=self.completion_tokens + other.completion_tokens,
            calls=self.calls + other.calls,
            dollars=sum(priced) if priced else None,
            estimated=self.estimated or other.estimated,
        )


@dataclass(frozen=True)
class Tool:
    """A function that a model is offered."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, so it may be anything."""


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    """For the role `tool`, the call that this answers."""
    state: Annotated[str, Field(exclude_if=not_)] = field(default="", compare=False, repr=False)
    """The model's reasoning, as JSON that its server wants back. No record keeps it."""


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """One call to a model."""

    prompt: tuple[Message, ...]
    """Whole in memory. As JSON it lacks the `resent` messages."""
    reply: str
    usage: Usage
    seconds: float = 0
    model: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    """The rest of the reply."""
    offered: tuple[Tool, ...] = ()
    purpose: str = "fix"
    """`fix`, `test` or `review`."""
    continues: int = 0
    """The number, from 1, of an earlier exchange of the run with the same tools, or 0."""
    resent: int = 0
    """The prompt begins with this many messages of that exchange's `conversation`."""

    @property
    def conversation(self) -> tuple[Message, ...]:
        return (*self.prompt, Message("assistant", self.reply, self.tool_calls))

    def following(self, earlier: Sequence["Exchange"]) -> "Exchange":
        """Linked to the latest exchange with which it shares the most."""
        shares = [(self._shared(one), number) for number, one in enumerate(earlier, 1)]
        resent, number = max(shares, default=(0, 0))
        return replace(self, continues=number if resent else 0, resent=resent)

    def _shared(self, other: "Exchange") -> int:
        same = map(eq, self.prompt, other.conversation if self.offered == other.offered else ())
        return sum(takewhile(bool, same))


def _packed(exchanges: Sequence[Exchange]) -> Iterator[Exchange]:
    for at, one in enumerate(exchanges):
        # A link does not survive a change to the rounds before it.
        if 0 < one.continues <= at and one._shared(exchanges[one.continues - 1]) >= one.resent:
            yield replace(one, prompt=one.prompt[one.resent :], offered=())
        else:
            yield replace(one, continues=0, resent=0)


def _unpacked(exchanges: Sequence[Exchange]) -> list[Exchange]:
    if sum(abs(one.resent) for one in exchanges) > MAX_RESENT:
        raise ValueError(f"its prompts hold more than {MAX_RESENT:,} messages")
    whole: list[Exchange] = []
    for one in exchanges:
        earlier = whole[one.continues - 1] if 0 < one.continues <= len(whole) else None
        start = earlier.conversation[: one.resent] if earlier else ()
        if len(start) != one.resent:
            raise ValueError(f"exchange {len(whole) + 1} resends messages that are not there")
        offered = earlier.offered if earlier else one.offered
        whole.append(replace(one, prompt=(*start, *one.prompt), offered=offered))
    return whole


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A further patch of a round that asked for several."""

    explanation: str
    diff: str
    verdict: Verdict
    summary: str


@dataclass(frozen=True, kw_only=True)
class Round:
    number: int
    verdict: Verdict
    fresh_start: bool = False
    """The programmer began again, without the last attempt in view."""
    explanation: str = ""
    diff: str = ""
    summary: str = ""
    """The verdict's reason, in one line."""
    feedback: str = ""
    """What the next round is told."""
    others: tuple[Candidate, ...] = ()
    exchanges: tuple[Exchange, ...] = ()
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What further test runs showed: the commit, release, seed or order that brings the failure."""

    summary: str
    """One sentence, for people and for the programmer."""
    details: str = ""
    """For the programmer, such as the hunks to blame."""


@dataclass(frozen=True)
class JobResult:
    """One of CI's jobs, or one leg of it."""

    name: str
    passed: bool
    """It ran here, and is green. Any other is left to CI."""
    note: str = ""
    """Why it is left to CI, or which of its steps are."""


@dataclass(frozen=True, kw_only=True)
class Rates:
    """How often a flaky test failed without the patch. With it, it never did."""

    how: str
    """How it was run, both times."""
    failures_before: int
    runs_before: int
    runs_after: int
    p_value: float
    """Of Fisher's exact test, one-sided."""


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What was observed. A run has one only if its patch passed: fixed, or in need of review."""

    tests: tuple[str, ...]
    """The tests that were red and are green."""
    also_fixed: tuple[str, ...] = ()
    """Red tests of other causes, not aimed at, that passed when the whole suite ran."""
    red_runs: int
    green_runs: int
    rates: Rates | None = None
    suite_ran: int
    """Tests that ran on the patched tree, skipped ones aside."""
    suite_total: int
    """The same, skipped ones included."""
    suite_unrun: int = 0
    """Tests for which `budget.proof_seconds` did not suffice. They are not in `suite_total`."""
    baseline_from_ci: bool = False
    """What passed before is taken from CI's report, not from a run of ours."""
    checks: tuple[str, ...] = ()
    """The ids of the commands that passed, judged by their exit code alone."""
    projects: tuple[str, ...] = ()
    """The folders of the other projects whose tests ran too. The counts include them."""
    passed_before: int
    """Tests that passed before the patch. Each that ran still does, or is in `flaky`."""
    already_failing: tuple[str, ...] = ()
    left_to_ci: tuple[str, ...] = ()
    """Tests and steps that are red only here, as for want of a network."""
    jobs: tuple[JobResult, ...] = ()
    flaky: tuple[str, ...] = ()
    """Unrelated tests that gave mixed results, and so vetoed nothing."""
    files: tuple[str, ...]
    added_tests: tuple[str, ...] = ()
    """Files in which the model wrote a test that reproduces the issue."""
    regression_tests: tuple[str, ...] = ()
    """Files in which the patch adds tests of its own. It also passes without them."""
    edited_tests: tuple[str, ...] = ()
    """Existing test files that the patch changes, which takes `edit_tests: true`."""
    tidied_tests: tuple[str, ...] = ()
    """Test files that a red check named, and that mean the same as before."""
    hunks_needed: int
    """0 for the work of the repo's fixers, which is taken whole."""
    hunks_dropped: int = 0
    """Only in stored runs: a patch is delivered whole."""
    hunks_unneeded: tuple[str, ...] = ()
    """`path:line` of each hunk that no test covers: the tests pass with it undone."""
    tree: str
    """The git hash of the tree that was tested."""


class CaseResult(StrEnum):
    HOLDS = "holds"
    """It passes with and without the patch."""
    FIXED = "fixed"
    NOT_FIXED = "not_fixed"
    """It fails with and without the patch."""
    REGRESSED = "regressed"

    @property
    def passes(self) -> bool:
        return self in (CaseResult.HOLDS, CaseResult.FIXED)


@dataclass(frozen=True, kw_only=True)
class Case:
    """A check that the reviewer wrote, and that selfdebug ran on both trees."""

    name: str
    command: str
    result: CaseResult
    output: str = ""
    """With the patch, if it fails."""
    output_before: str = ""
    """Without the patch, if it fails there in another way."""


@dataclass(frozen=True, kw_only=True)
class Review:
    """What the second look found, beside the record's doubts."""

    differences: tuple[str, ...] = ()
    """Calls on which the old and the new code differ, one sentence each."""
    cases: tuple[Case, ...] = ()
    cleared: tuple[str, ...] = ()
    """Doubts that the reviewer cleared, each with its reason."""
    note: str = ""
    """Why the reviewer did not finish."""

    def named(self, result: CaseResult) -> list[str]:
        return [case.name for case in self.cases if case.result is result]


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Where and how the tests ran."""

    isolation: str
    toolchain: str
    python: str
    test_command: str
    checks: tuple[str, ...] = ()
    job: str = ""
    """The failed job whose steps were the recipe, as `WORKFLOW PATH: NAME`."""
    setup: tuple[str, ...] = ()
    amendment: str = ""
    """What the model added to make the set-up work, as keys of the config."""
    directory: str = ""
    versions: tuple[str, ...] = ()
    """The installed packages, each as `name==version`."""

    def command_for(self, proof: Proof | None) -> str:
        """One `test` command under which all that the proof turned green is run."""
        red = [c for c in self.checks if proof and check_id(c, self.directory) in proof.tests]
        return " && ".join(filter(None, (*red, self.test_command)))


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    format_version: int = FORMAT_VERSION
    id: str
    outcome: Outcome | None = None
    """None while the run is going, or if its process was killed."""
    reason: Reason | None = None
    message: str = ""
    """The outcome in one line; for an error, its cause and remedy."""
    details: str = ""
    """For an error, the end of the failing step's output. From `verify`, why the proof fails."""
    retryable: bool = False
    """For an error, whether it may pass by itself, as an outage or a rate limit does."""
    title: str = ""
    """The fix in one line."""
    explanation: str = ""
    findings: tuple[Finding, ...] = ()
    remedy: Remedy = Remedy.FIX
    patch: str = ""
    """For `git apply`; empty unless fixed. A change that is not UTF-8 is in git's binary form."""
    unreviewed_patch: str = ""
    """With `needs_review`, what `patch` would hold. It is offered, and never applied."""
    doubts: tuple[str, ...] = ()
    """Why it needs review."""
    diff: str = ""
    """The same change for reading. With `test_outdated`, the suggested change to the test."""
    caveats: tuple[str, ...] = ()
    """What a reviewer should know that does not weaken the proof. Any makes the PR a draft."""
    proof: Proof | None = None
    review: Review | None = None
    cause: Cause | None = None
    """What was repaired, or attempted."""
    remaining: tuple[Cause, ...] = ()
    flaky: tuple[str, ...] = ()
    started: datetime
    seconds: float = 0
    repo: str
    commit: str = ""
    uncommitted: bool = False
    """The tested tree held work that is not in `commit`."""
    task: Task = field(default_factory=Task)
    setting: Setting | None = None
    programmer: str = ""
    model: str = ""
    usage: Usage = field(default_factory=Usage)
    review_usage: Usage = field(default_factory=Usage)
    """The reviewer's part of `usage`."""
    test_rounds: tuple[Round, ...] = ()
    """Attempts to reproduce an issue in a test."""
    rounds: tuple[Round, ...] = ()
    pull_request: str = ""
    """Its URL, once delivered."""

    @property
    def tested_patch(self) -> str:
        """The exact patch that passed the tests, whether or not it needs review."""
        return self.patch or self.unreviewed_patch

    @property
    def needs_review(self) -> bool:
        """A patch passes the tests, but a doubt stays."""
        return self.reason is Reason.NEEDS_REVIEW

    @property
    def exchanges(self) -> list[Exchange]:
        return [one for past in (*self.test_rounds, *self.rounds) for one in past.exchanges]

    def _with_exchanges(self, exchanges: Iterable[Exchange]) -> "RunRecord":
        left = iter(exchanges)
        test_rounds, rounds = (
            tuple(replace(r, exchanges=tuple(islice(left, len(r.exchanges)))) for r in stage)
            for stage in (self.test_rounds, self.rounds)
        )
        return replace(self, test_rounds=test_rounds, rounds=rounds)

    # On the class, since hand-overs and bench samples hold records too.

    @model_serializer(mode="wrap")
    def _dump(self, dump: Callable[["RunRecord"], Any]) -> Any:
        return dump(self._with_exchanges(_packed(self.exchanges)))

    @model_validator(mode="wrap")
    @classmethod
    def _load(cls, data: object, load: Callable[[object], "RunRecord"]) -> "RunRecord":
        if isinstance(data, RunRecord):
            return data
        record = load(data)
        if record.format_version > FORMAT_VERSION:
            raise ValueError(f"a run has the newer format {record.format_version}")
        if record.format_version == FORMAT_VERSION:
            return record._with_exchanges(_unpacked(record.exchanges))
        # Version 1 has whole prompts, and tells a call's purpose only by where it stands.
        tests = sum(len(past.exchanges) for past in record.test_rounds)
        return replace(record, format_version=FORMAT_VERSION)._with_exchanges(
            replace(one, purpose="test" if at < tests else "fix")
            for at, one in enumerate(record.exchanges)
        )

    def without_patch(self) -> "RunRecord":
        return replace(
            self, patch="", unreviewed_patch="", diff="", doubts=(), proof=None, review=None
        )
