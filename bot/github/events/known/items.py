"""What may need a repair: a cause of failure, or an issue."""

import hashlib
from dataclasses import dataclass

from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.issues import fetch_issue
from selfdebug.bot.records.task import Cause, Task
from selfdebug.bot.repair.reproduce import issue_cause


@dataclass(frozen=True, kw_only=True)
class Item:
    fingerprint: str
    what: str
    """Its name on the dashboard. An error's words can differ from run to run, so it has none."""
    task: Task
    issue: int = 0
    digest: str = ""


def cause_item(cause: Cause) -> Item:
    first, *others = cause.tests
    what = f"{first} (and {len(others):,} more)" if others else first
    return Item(fingerprint=cause.fingerprint, what=what, task=Task(tests=cause.tests))


def issue_item(context: Context, number: int) -> Item:
    issue = fetch_issue(context.hub, context.repo, number)
    text = f"{issue.title}\n{issue.text}".encode(errors="replace")
    return Item(
        fingerprint=issue_cause(issue).fingerprint,
        what=issue.title,
        task=Task(issue=issue),
        issue=number,
        digest=hashlib.sha256(text).hexdigest()[:12],
    )
