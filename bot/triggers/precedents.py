"""What became of selfdebug's earlier fixes for failures like this one. All of it is untrusted."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github import markers
from selfdebug.bot.github.pulls import Pull, our_closed_pulls
from selfdebug.bot.records.task import Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers.comments import may_write
from selfdebug.bot.triggers.context import Context

MOST_MERGED = 2
MOST_CLOSED = 2
MOST_CHARACTERS = 600
"""Of each."""
_CLOSED_ASKED = 5
_REMARKS_READ = 100
_REMARKS_SHOWN = 3
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")
_SAY_NOTHING = """
    test tests spec fix fixes the and for not that with when passes failed failure error assert
    assertion src lib
"""
_CAUSE = re.compile(r"\*\*Cause:\*\*\s(.*?)\n\n\*\*", re.DOTALL)


def precedents_for(context: Context, task: Task) -> tuple[str, ...]:
    """Briefly, the most similar first. The past only helps, so an error just cuts it short."""
    found: list[str] = []
    with suppress(GitHubError):
        pulls = most_similar(task, list(our_closed_pulls(context.client, context.repo)))
        merged = (_merged(context, pull) for pull in pulls if pull.merged)
        found += islice(merged, MOST_MERGED)
        closed = islice((pull for pull in pulls if not pull.merged), _CLOSED_ASKED)
        found += islice(filter(None, (_closed(context, pull) for pull in closed)), MOST_CLOSED)
    return tuple(redact(text, context.settings.secrets)[:MOST_CHARACTERS] for text in found)


def most_similar(task: Task, pulls: Sequence[Pull]) -> list[Pull]:
    """Those that share a word with the task. A word counts for more the fewer of them have it."""
    reported = (f"{failure.test} {failure.message}" for failure in task.reported)
    wanted = _words(*task.tests, *reported, task.issue.title if task.issue else "")
    words = {
        pull.number: _words(pull.title, _cause(pull), *(pull.marker.tests if pull.marker else ()))
        for pull in pulls
    }
    having = Counter(word for own in words.values() for word in own)

    def likeness(pull: Pull) -> float:
        shared = wanted & words[pull.number]
        return sum(math.log(1 + len(pulls) / having[word]) for word in sorted(shared))

    return sorted(filter(likeness, pulls), key=lambda pull: (-likeness(pull), -pull.number))


def _words(*texts: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(" ".join(texts))} - set(_SAY_NOTHING.split())


def _cause(pull: Pull) -> str:
    found = _CAUSE.search(markers.text_of(pull.body))
    return single_line(found[1], 200) if found else ""


def _heading(fate: str, pull: Pull) -> str:
    return f"{fate} #{pull.number}: {single_line(pull.title, 100)}. {_cause(pull)}".rstrip()


def _merged(context: Context, pull: Pull) -> str:
    """With its lines as they were merged, which a reviewer may have changed."""
    lines = [_heading("Merged", pull)]
    for file in context.client.get(f"/repos/{pull.repo}/pulls/{pull.number}/files", per_page=3):
        patch = (file.get("patch") or "").split("\n")
        lines += [file["filename"], *(line for line in patch if line.startswith(("+", "-")))]
    return "\n".join(lines)


def _closed(context: Context, pull: Pull) -> str:
    """Empty if no one with write access said anything. Their last words come first."""
    remarks = sorted(_remarks(context, pull), reverse=True)
    writes: dict[str, bool] = {}
    lines: list[str] = []
    for _, login, text in remarks:
        if login not in writes and len(writes) < _CLOSED_ASKED:
            writes[login] = may_write(context.client, pull.repo, login)
        if writes.get(login) and len(lines) < _REMARKS_SHOWN:
            lines.append(f"A reviewer wrote: {single_line(text, 300)}")
    return "\n".join([_heading("Closed unmerged", pull), *lines]) if lines else ""


def _remarks(context: Context, pull: Pull) -> Iterator[tuple[str, str, str]]:
    """When, who and what, from the conversation, the reviews and their line comments."""
    for where in ("issues/{}/comments", "pulls/{}/reviews", "pulls/{}/comments"):
        path = f"/repos/{pull.repo}/{where.format(pull.number)}"
        for item in islice(context.client.pages(path), _REMARKS_READ):
            user, body = item.get("user") or {}, (item.get("body") or "").strip()
            is_person = user.get("login") and user.get("type") != "Bot" and not markers.read(body)
            if is_person and body not in ("", "/selfdebug"):
                yield item.get("created_at") or item.get("submitted_at") or "", user["login"], body
