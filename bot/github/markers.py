"""What selfdebug remembers on GitHub: hidden markers and branch names. Both are stored formats.

A marker is the first line of a body: `<!-- selfdebug:v1 {JSON} -->`. A new field needs a default.
Readers skip the fields that they do not know, so older and newer versions can share a repo.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC
from enum import StrEnum

from pydantic import TypeAdapter, ValidationError

from selfdebug.bot.github import markdown
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.redaction import find_secret, secrets_in

VERSION = 1
BRANCH_PREFIX = "selfdebug/"
MAX_MARKER = markdown.MAX_BODY - markdown.MAX_TEXT - 2
_MAX_TESTS_LENGTH = 6000
_MAX_CONDITIONS_LENGTH = 3000
_MAX_ANSWERED = 50
_MARKER = re.compile(r"^<!-- selfdebug:v[0-9]+ (\{[^\n>]*\}) -->[ \t]*\r?$", re.MULTILINE)
# Inside strings: what could end the comment, mention someone or refer to an issue.
_RISKY = re.compile(r"[<>@#]|(?<=-)-")


class Kind(StrEnum):
    PULL = "pull"
    STATUS = "status"
    SUGGESTION = "suggestion"
    CLOSING = "closing"
    DASHBOARD = "dashboard"


@dataclass(frozen=True, kw_only=True)
class Spend:
    run: str
    day: str
    """The UTC day on which the run started, as 2026-01-31."""
    tokens: int = 0
    dollars: float | None = None
    idle: bool = False
    """The run ended before its first round, so it does not count as a repair."""

    @classmethod
    def of(cls, record: RunRecord) -> "Spend":
        day = record.started.astimezone(UTC).date().isoformat()
        usage = record.usage
        idle = not (record.rounds or record.test_rounds or usage.tokens)
        return cls(run=record.id, day=day, tokens=usage.tokens, dollars=usage.dollars, idle=idle)


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """How a proof ran the tests. Under any others, its failure may not show."""

    test: str = ""
    python: str = ""
    """As 3.12."""
    variables: tuple[str, ...] = ()
    """NAME=value, of those that the repo's config does not set."""
    directory: str = ""
    workflow: str = ""
    job: str = ""
    """The failed job of that workflow, whose steps and services were the recipe."""
    event: str = ""
    partial: bool = False
    """Something was left out, as too long or as a possible secret."""

    @classmethod
    def of(
        cls,
        record: RunRecord,
        variables: Mapping[str, str] | None = None,
        secrets: tuple[str, ...] = (),
        job: tuple[str, str, str] = ("", "", ""),
    ) -> "Conditions | None":
        """`job` is a workflow's path, a job's name and the event that started it."""
        if record.setting is None:
            return None
        room, variables = _MAX_CONDITIONS_LENGTH, variables or {}
        secrets = (*secrets, *secrets_in(variables))

        def fits(text: str) -> bool:
            nonlocal room
            size = len(_encode(text)) + 1
            if size > room or find_secret(text, secrets):
                return False
            room -= size
            return True

        texts = (record.setting.command_for(record.proof), record.setting.directory, *job)
        test, directory, workflow, name, event = shown = tuple(t if fits(t) else "" for t in texts)
        kept = tuple(filter(fits, sorted(f"{key}={value}" for key, value in variables.items())))
        version = re.match(r"[0-9]{1,2}\.[0-9]{1,2}", record.setting.python)
        return cls(
            test=test,
            python=version[0] if version else "",
            variables=kept,
            directory=directory,
            workflow=workflow,
            job=name,
            event=event,
            partial=shown != texts or len(kept) < len(variables),
        )


@dataclass(frozen=True, kw_only=True)
class Unopened:
    """A PR that GitHub did not let us open. Its description is in the comment that this marks."""

    fingerprint: str
    branch: str
    into: str
    title: str
    draft: bool = False


@dataclass(frozen=True, kw_only=True)
class Marker:
    kind: str
    """A `Kind`, unless a newer version wrote it."""
    fingerprint: str = ""
    commit: str = ""
    """The commit that we pushed."""
    base: str = ""
    """The red commit that it repairs."""
    tree: str = ""
    """The tree that was proven."""
    tests: tuple[str, ...] = ()
    """The failing tests: of very many, the first."""
    conditions: Conditions | None = None
    source: int = 0
    """The number of the issue or PR that the work came from."""
    spend: tuple[Spend, ...] = ()
    """Oldest first. Past a hundred or so, the oldest are dropped."""
    revisions: int = 0
    """How often the PR was revised, unasked, for its own red CI."""
    closed: bool = False
    """We closed this PR, and not a person."""
    unfinished: bool = False
    """Its labels and reviewers are still to be asked for."""
    outcome: str = ""
    """Of the run that a comment reports."""
    settled: bool = False
    """That run reached its end: neither an error nor a cap cut it short."""
    holds_fix: bool = False
    """The comment has a proven fix that no PR has, so only another fix for it may replace it."""
    needs_review: bool = False
    """The patch passes the tests, but a doubt stays."""
    unopened: Unopened | None = None
    digest: str = ""
    """Of the issue's text, as that run read it."""
    working: str = ""
    """The command that a job is still working on."""
    answered: tuple[str, ...] = ()
    """The latest commands that have had their last word here, oldest first."""

    def after(self, *earlier: "Marker | None") -> "Marker":
        """This marker, with the spend and answers of those that it replaces. A run counts once.

        If it reports no run of its own, it also keeps the last outcome.
        """
        every = [marker for marker in (*earlier, self) if marker]
        last = next((marker for marker in reversed(every) if marker.outcome), self)
        spend = distinct_spend(entry for marker in every for entry in marker.spend)
        answered = tuple(dict.fromkeys(key for marker in every for key in marker.answered))
        return replace(
            self,
            spend=spend,
            answered=answered[-_MAX_ANSWERED:],
            outcome=last.outcome,
            settled=last.settled,
            needs_review=last.needs_review,
            base=last.base,
            tests=last.tests,
            digest=last.digest,
        )


def distinct_spend(entries: Iterable[Spend]) -> tuple[Spend, ...]:
    """One entry a run, though it may be noted in several places and at several stages."""
    by_run: dict[str, Spend] = {}
    for entry in entries:
        if entry.run not in by_run or entry.tokens >= by_run[entry.run].tokens:
            by_run[entry.run] = entry
    return tuple(sorted(by_run.values(), key=lambda entry: entry.day))


def render(marker: Marker) -> str:
    tests, room = [], _MAX_TESTS_LENGTH
    for test in marker.tests:
        room -= len(_encode(test)) + 1
        if room < 0:
            break
        tests.append(test)
    fields = {name: value for name, value in asdict(marker).items() if value}
    if marker.tests:
        fields["tests"] = tests
    for entry in fields.get("spend", ()):
        if not entry["idle"]:
            del entry["idle"]
    while True:
        text = f"<!-- selfdebug:v{VERSION} {_encode(fields)} -->"
        if len(text) <= MAX_MARKER or not fields.get("spend"):
            return text
        fields["spend"] = fields["spend"][1:]


def read(body: str | None) -> Marker | None:
    """The first marker in a body. Trust it only if the client's `is_us` holds for its author."""
    found = _MARKER.search(body or "")
    try:
        return TypeAdapter(Marker).validate_python(json.loads(found[1])) if found else None
    except (ValidationError, ValueError, RecursionError):
        return None


def was_withdrawn(body: str | None) -> bool:
    """Whether we closed this PR of ours. Unlike a person's closing, that is no verdict on it."""
    marker = read(body)
    return bool(marker and marker.closed)


def stamp(marker: Marker, text: str) -> str:
    """A body that fits GitHub. The marker comes first, so nothing in `text` can pass for it."""
    head = render(marker) + "\n\n"
    room = markdown.MAX_BODY - len(head)
    lines = text.split("\n")
    for count, line in enumerate(lines):
        room -= markdown.length(line) + 1
        if room < -1:
            # Cutting within a line could let the contents of inline code out.
            return head + "\n".join(lines[:count])
    return head + text


def text_of(body: str | None) -> str:
    """A body without its marker."""
    return _MARKER.sub("", body or "", count=1).replace("\r\n", "\n").strip()


def branch_name(fingerprint: str, base: str) -> str:
    """One branch for one failure on one base."""
    return f"{BRANCH_PREFIX}{_slug(base)}-{_slug(fingerprint)}"


def is_branch_name(name: str) -> bool:
    """Whether `branch_name` can have made it."""
    return bool(re.fullmatch(f"{BRANCH_PREFIX}[a-z0-9_-]+", name))


def fingerprint_of(record: RunRecord) -> str:
    if record.cause:
        return record.cause.fingerprint
    return _digest("\n".join(sorted(record.proof.tests if record.proof else ())), 12)


def _slug(text: str) -> str:
    # Lower case only: a clone on macOS or Windows cannot tell other names apart.
    slug = "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:40].rstrip("-")
    return slug if text and slug == text else f"{slug}_{_digest(text, 6)}"


def _digest(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:digits]


def _encode(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), sort_keys=True)
    return _RISKY.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
