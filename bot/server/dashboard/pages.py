"""Renders the templates. Whatever they show is escaped, and rid of control characters."""

import json
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from flask import g
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from werkzeug import Response

from selfdebug.bot.records import wording
from selfdebug.bot.records.run import Exchange, RunRecord, ToolCall
from selfdebug.bot.sanitize import counted, printable
from selfdebug.bot.server.dashboard.queries import OUTCOMES, TRIGGERS

MAX_LINES, MAX_CHARACTERS = 2000, 200_000
"""Of one diff, log or reply."""
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_TRIGGER_OF = {event: trigger for trigger, events in TRIGGERS.items() for event in events}
_IN_HUNK = {"+": "added", "-": "removed"}


class Pages:
    def __init__(self, public_url: str, server_url: str) -> None:
        self._root = urlsplit(public_url).path
        self._templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_printable,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= {
            "link": self.link,
            "github": server_url,
            "outcomes": OUTCOMES,
            "triggers": TRIGGERS,
        }
        self._templates.filters |= {
            "arguments": _arguments,
            "calls_with_results": _calls_with_results,
            "clipped": clipped,
            "cost": wording.cost,
            "counted": counted,
            "diff_lines": diff_lines,
            "duration": _duration,
            "proof_rows": wording.proof_rows,
            "review_lists": wording.review_lists,
            "trigger": lambda event: _TRIGGER_OF.get(event, event),
            "words": lambda name: name.replace("_", " "),
        }

    def link(self, path: str, **query: str) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return self._root + path + (f"?{given}" if given else "")

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        page = self._templates.get_template(template).render(viewer=g.get("viewer"), **values)
        return Response(page, status, mimetype="text/html")


def clipped(text: str) -> str:
    kept = "\n".join(text[:MAX_CHARACTERS].split("\n")[:MAX_LINES])
    rest = len(text) - len(kept)
    return kept.rstrip("\n") + (f"\n… {counted(rest, 'more character')} not shown" if rest else "")


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line's CSS class, and the line."""
    in_hunk = False
    for line in clipped(diff.replace("\r\n", "\n")).split("\n"):
        # Within a hunk, `--- x` is the removal of `-- x`.
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff --git "))
        if line.startswith("@@"):
            yield "hunk", line
        elif in_hunk:
            yield _IN_HUNK.get(line[:1], "same"), line
        elif not line.startswith("index "):
            yield "file", line


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _arguments(call: ToolCall) -> str:
    try:
        return "\n".join(f"{name}: {value}" for name, value in json.loads(call.arguments).items())
    except (ValueError, AttributeError, RecursionError):
        return call.arguments


def _calls_with_results(exchange: Exchange, record: RunRecord) -> list[tuple[ToolCall, str]]:
    """A call's result is in the next prompt of its conversation, if there was one."""
    at, calls = len(exchange.prompt), exchange.tool_calls
    prompts = (one.prompt for one in record.exchanges if calls and len(one.prompt) > at)
    answers = next((p[at + 1 :] for p in prompts if p[at].tool_calls == calls), ())[: len(calls)]
    results = {answer.tool_call_id: answer.content for answer in answers}
    return [(call, results.get(call.id, "")) for call in calls]


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
