"""What a trigger leaves for the side that may push: plain data, which can cross between jobs."""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.markers import Kind, Marker
from selfdebug.bot.records.run import Outcome, Reason, RunRecord

FORMAT_VERSION = 2
MAX_BYTES = 256 * 1024 * 1024
CI_KEY = "ci"
"""Of the comment that says how CI stands on a commit of ours."""


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where and when work was asked for. A later `cancel` there stops it."""

    number: int
    on_pull: bool
    time: datetime
    collection: str = ""
    comment: int = 0
    """The command's id in that collection. Red CI has none."""


@dataclass(frozen=True)
class Thread:
    """Names one status comment, which is edited in place."""

    number: int
    """The issue or PR that it is on; 0 for the dashboard issue."""
    key: str
    """Tells it from selfdebug's other comments there."""
    digest: str = ""
    """Of the issue's text, noted in the marker so that a sweep can tell when it changes."""
    answers: tuple[str, ...] = ()
    """The commands that the step answers, noted so that a redelivered one costs nothing."""
    origin: Origin | None = None
    author: str = ""
    """Who is mentioned, since nothing else would bring them to the dashboard."""


@dataclass(frozen=True, kw_only=True)
class Propose:
    """Open or update the PR for a fix, and say so in `thread`."""

    kind: Literal["propose"] = "propose"
    record: RunRecord
    target: Target
    thread: Thread | None = None


@dataclass(frozen=True, kw_only=True)
class Open:
    """Open the PR for a fix that an earlier run pushed, but was not allowed to propose."""

    kind: Literal["open"] = "open"
    branch: str
    fingerprint: str
    kept_on: int
    """The issue or PR on which a comment holds its description."""
    reply: Thread | None = None


@dataclass(frozen=True, kw_only=True)
class Suggest:
    """Offer a fix as review suggestions on the thread's PR."""

    kind: Literal["suggest"] = "suggest"
    record: RunRecord
    thread: Thread
    head: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    """Put any outcome in a comment; a fix comes with its patch."""

    kind: Literal["report"] = "report"
    record: RunRecord
    thread: Thread
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Note:
    """Say something that no run record says."""

    kind: Literal["note"] = "note"
    thread: Thread
    text: str
    """Plain text."""
    see: int = 0
    """An issue or PR to point to."""
    record: RunRecord | None = None
    """A run that the text stands in for, so that its spend is noted."""
    head: str = ""
    """It is said only while the thread's PR is at this commit."""


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """Run a red run's failed jobs once more. The next comment says what came of that."""

    kind: Literal["rerun"] = "rerun"
    run: int


@dataclass(frozen=True, kw_only=True)
class Close:
    """Close one of our PRs, with the reason."""

    kind: Literal["close"] = "close"
    number: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Row:
    state: Literal["fixed", "unfixed", "flaky"]
    what: str
    note: str = ""
    fingerprint: str = ""
    pull: int = 0
    """Filled in from the earlier step that proposes this fingerprint, if there is one."""
    issue: int = 0


@dataclass(frozen=True, kw_only=True)
class Dashboard:
    """Make the dashboard issue list these rows."""

    kind: Literal["dashboard"] = "dashboard"
    rows: tuple[Row, ...]
    commit: str
    problem: str = ""
    """Why the suite could not run, as plain text."""


Step = Annotated[
    Propose | Open | Suggest | Report | Note | Rerun | Close | Dashboard,
    Field(discriminator="kind"),
]


@dataclass(frozen=True, kw_only=True)
class Handover:
    format_version: int = FORMAT_VERSION
    outcome: str
    """A run's outcome, or "skipped" where the event called for no run."""
    summary: str
    """One line of plain text."""
    steps: tuple[Step, ...] = ()
    retryable: bool = False
    """The summary is of a transient error."""

    @classmethod
    def skipped(cls, why: str, *steps: Step) -> "Handover":
        return cls(outcome="skipped", summary=why, steps=steps)

    @classmethod
    def of(cls, record: RunRecord, *steps: Step) -> "Handover":
        return cls(
            outcome=str(record.outcome),
            summary=record.message,
            steps=steps,
            retryable=record.retryable,
        )

    @property
    def records(self) -> tuple[RunRecord, ...]:
        carrying = (s for s in self.steps if isinstance(s, Propose | Suggest | Report | Note))
        return tuple({s.record.id: s.record for s in carrying if s.record}.values())

    def to_json(self) -> str:
        return json.dumps(TypeAdapter(Handover).dump_python(self, mode="json"), indent=2)

    @classmethod
    def from_json(cls, data: bytes) -> "Handover":
        remedy = "use the same selfdebug version in both jobs, and run them again"
        if len(data) > MAX_BYTES:
            raise SelfdebugError(f"the hand-over is larger than 256 MiB; {remedy}")
        try:
            handover = TypeAdapter(Handover).validate_json(data)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise SelfdebugError(f"the hand-over is damaged ({problem}); {remedy}") from error
        if handover.format_version > FORMAT_VERSION:
            raise SelfdebugError(f"the hand-over has a newer format; {remedy}")
        return replace(handover, format_version=FORMAT_VERSION)


# How a run ends: the step that delivers it, and what its comment remembers.


def opens_pull(way: str, *, on_pull: bool = False) -> bool:
    """`way` is the config's `deliver`. With no PR to suggest on, a fix comes as one."""
    return way in ("pr", "commit") or (way == "suggestion" and not on_pull)


def step_for(
    record: RunRecord,
    thread: Thread,
    notes: tuple[str, ...],
    *,
    way: str,
    target: Target | None,
    head: str = "",
) -> Propose | Suggest | Report:
    """`target` is None where nothing may be pushed. `head` is the tested commit of a red PR."""
    if record.proof and target and opens_pull(way, on_pull=bool(head)):
        direct = way == "commit" and bool(head)
        target = replace(target, notes=(*notes, *target.notes), commit=direct)
        return Propose(record=record, target=target, thread=thread)
    # A suggestion is committed with one click, so a patch that needs review is not one.
    if record.patch and head and way == "suggestion":
        return Suggest(record=record, thread=thread, head=head, notes=notes)
    return Report(record=record, thread=thread, notes=notes)


def as_cancelled(record: RunRecord) -> RunRecord:
    """Whoever cancels wants no fix, however late they asked. The spend stays."""
    stopped = replace(record, outcome=Outcome.NOT_FIXED, reason=Reason.CANCELLED)
    return replace(stopped.without_patch(), message="Cancelled")


def status_marker(thread: Thread, record: RunRecord) -> Marker:
    """What a report remembers of its run, so that the same work is not paid for twice."""
    cut_short = record.reason in (Reason.BUDGET, Reason.CANCELLED)
    return Marker(
        kind=Kind.STATUS,
        fingerprint=thread.key,
        base=record.commit,
        tests=record.proof.tests + record.proof.also_fixed if record.proof else (),
        outcome=str(record.outcome or ""),
        settled=record.outcome not in (None, Outcome.ERROR) and not cut_short,
        holds_fix=record.proof is not None,
        needs_review=record.needs_review,
        digest=thread.digest,
        answered=thread.answers,
    )
