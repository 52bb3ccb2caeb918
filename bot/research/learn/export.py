"""Turns stored runs into samples: the conversation up to a patch, and its result."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github import markers
from selfdebug.bot.github.addresses import origin_of, parse_issue_url
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.pulls import get_pull
from selfdebug.bot.programmers.model.client import redact_json
from selfdebug.bot.programmers.model.dialect import before_reply
from selfdebug.bot.programmers.model.endpoint import Completion, encodable
from selfdebug.bot.records.run import Candidate, Exchange, Message, Round, RunRecord, Verdict
from selfdebug.bot.redaction import redact
from selfdebug.bot.research.learn.samples import Fate, Kind, Sample, digest

_FAILED = (
    Verdict.UNUSABLE,
    Verdict.REPEATED,
    Verdict.REFUSED,
    Verdict.STILL_FAILING,
    Verdict.REGRESSED,
)
_OPENING = 60


def samples_of(record: RunRecord, fate: Fate, secrets: Sequence[str]) -> Iterator[Sample]:
    """One for each reply that was judged. Declines, reviews and the search give none."""

    def clean(text: str) -> str:
        return redact(encodable(text), secrets)

    def cleaned(turn: Message) -> Message:
        calls = (replace(c, arguments=redact_json(c.arguments, clean)) for c in turn.tool_calls)
        return replace(turn, content=clean(turn.content), tool_calls=tuple(calls))

    task = _task_of(record)
    # A conversation also holds stand-ins for replies that could not be used.
    written = {_answered(exchange)[-1] for exchange in record.exchanges}
    for past in record.rounds:
        unclaimed = _last_of_each_conversation(past)
        attempts: list[Round | Candidate] = [past, *past.others]
        for attempt in attempts:
            proven = attempt.verdict is Verdict.PROVEN
            if not unclaimed or not (proven or attempt.verdict in _FAILED):
                continue
            exchange = max(reversed(unclaimed), key=partial(_likeness, attempt))
            unclaimed.remove(exchange)
            if not exchange.prompt or exchange.prompt[-1].role not in ("user", "tool"):
                continue
            yield Sample(
                messages=tuple(map(cleaned, _answered(exchange))),
                tools=exchange.offered,
                earlier_turns=tuple(at for at, m in enumerate(exchange.prompt) if m in written),
                task=task,
                bug=digest(task, record.commit),
                kind=Kind.FIX if exchange.tool_calls else Kind.EXPLAINED,
                code=clean("\n".join(_lines(attempt.diff, "+ "))),
                passed=float(proven),
                fate=fate if proven else Fate.UNKNOWN,
                author=exchange.model,
            )


class Fates:
    """Asks only the configured GitHub. An error stops the requests for that repo."""

    def __init__(self, hub: GitHubClient, warn: Callable[[str], None]) -> None:
        self._hub = hub
        self._warn = warn
        self._out_of_reach: set[str] = set()

    def of(self, record: RunRecord) -> Fate:
        address = parse_issue_url(record.pull_request)
        if not address or address.repo in self._out_of_reach:
            return Fate.UNKNOWN
        try:
            if address.server_url != origin_of(self._hub.server_url):
                raise GitHubError("they are on another server; set GITHUB_API_URL to it")
            pull = get_pull(self._hub, address.repo, address.number)
        except GitHubError as error:
            self._out_of_reach.add(address.repo)
            self._warn(f"Warning: the fate of {address.repo}'s pull requests is unknown: {error}")
            return Fate.UNKNOWN
        if pull.merged:
            return Fate.MERGED
        # Not `pull.marker`: whoever exports is seldom the bot's account.
        return Fate.UNKNOWN if pull.is_open or markers.was_withdrawn(pull.body) else Fate.CLOSED


def _answered(exchange: Exchange) -> tuple[Message, ...]:
    """With no thinking, as the conversation goes on."""
    answer = Completion(content=exchange.reply).answer
    return (*exchange.prompt, Message("assistant", answer, exchange.tool_calls))


def _last_of_each_conversation(past: Round) -> list[Exchange]:
    own = [exchange for exchange in past.exchanges if exchange.purpose != "review"]
    # By the reply alone, since an old part of a conversation may have been shortened.
    follows = [(e.prompt, e.prompt[len(before_reply(e.prompt)) :][:1]) for e in own]
    return [
        exchange
        for at, exchange in enumerate(own)
        if not any(
            reply == _answered(exchange)[-1:] and prompt != exchange.prompt
            for prompt, reply in follows[at + 1 :]
        )
    ]


def _task_of(record: RunRecord) -> str:
    # The repo's name comes last, as it differs between two checkouts of one failure.
    if record.cause:
        return record.cause.fingerprint
    if issue := record.task.issue:
        return digest(issue.url, issue.title)
    return digest(record.repo, record.title)


def _lines(diff: str, marks: str) -> list[str]:
    lines = (line for line in diff.splitlines() if not line.startswith("+++ "))
    return [line[1:] for line in lines if line.startswith(tuple(marks))]


def _likeness(attempt: Round | Candidate, exchange: Exchange) -> int:
    """A round with several candidates does not record which reply made which."""
    traces = [attempt.explanation.partition("\n")[0][:_OPENING], *_lines(attempt.diff, "+")]
    said = exchange.reply + "".join(call.arguments for call in exchange.tool_calls)
    return sum(t.strip() in said or json.dumps(t.strip())[1:-1] in said for t in traces)
