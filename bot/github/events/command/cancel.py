"""Both ends of `cancel`. Jobs share nothing but the thread, so the running one reads it."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.comments import Comment
from selfdebug.bot.github.events.command.parse import Verb
from selfdebug.bot.github.events.command.request import Request, may_write, request_in
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.handover import Handover, Note, Thread

POLL_SECONDS = 10
SILENCE = timedelta(minutes=20)
"""A job that has not touched its status for this long is taken for dead."""
_RUN = re.compile(r"\[Follow the job\]\(\S+?/actions/runs/([0-9]{1,20})")


@dataclass
class Lookout:
    """Watches the thread for a writer's `cancel` that is later than the request."""

    context: Context
    request: Request
    on_pull: bool
    clock: Callable[[], float] = time.monotonic
    found: Request | None = None
    _due: float = 0
    _polls: int = 0
    _ignored: set[str] = field(default_factory=set)

    def poll(self) -> bool:
        """Cheap enough for a tight loop: it reads one list of comments each POLL_SECONDS."""
        if not self.found and self.clock() >= self._due:
            self._polls += 1
            self._read(self._collections[self._polls % len(self._collections)])
        return self.found is not None

    def look(self) -> bool:
        """Asks now, as before a step that costs."""
        for collection in self._collections:
            if not self.found:
                self._read(collection)
        return self.found is not None

    @property
    def _collections(self) -> tuple[str, ...]:
        return ("issues", "pulls") if self.on_pull else ("issues",)

    def _read(self, collection: str) -> None:
        number = self.request.number
        path = f"/repos/{self.context.repo}/{collection}/{number}/comments"
        since = (self.request.written - timedelta(seconds=1)).astimezone(UTC)
        with suppress(GitHubError):
            for comment in self.context.hub.pages(path, since=f"{since:%Y-%m-%dT%H:%M:%SZ}"):
                if (later := request_in(comment, number)) and self._cancels(later):
                    self.found = later
                    break
        self._due = self.clock() + POLL_SECONDS

    def _cancels(self, later: Request) -> bool:
        if later.command.verb is not Verb.CANCEL or not later.follows(self.request):
            return False
        if later.login not in self._ignored and may_write(self.context, later.login):
            return True
        self._ignored.add(later.login)
        return False


def answer_cancel(context: Context, reply: Thread, ours: Sequence[Comment]) -> Handover:
    working = [comment for comment in ours if comment.marker.working]
    if not working:
        text = "Nothing is running here, so there is nothing to cancel."
        return Handover.skipped(text, Note(thread=reply, text=text))
    text = "The job stopped before it finished. Give the command again to start anew."
    cleared = [
        Note(thread=Thread(reply.number, c.marker.fingerprint, answers=reply.answers), text=text)
        for c in working
        if _is_abandoned(context, c)
    ]
    if len(cleared) < len(working):
        return Handover.skipped("The running job will see this, and stop.", *cleared)
    return Handover.skipped("Cleared the status of a job that had stopped.", *cleared)


def _is_abandoned(context: Context, status: Comment) -> bool:
    hub, repo = context.hub, context.repo
    if link := _RUN.search(status.body):
        with suppress(GitHubError):
            return bool(hub.get(f"/repos/{repo}/actions/runs/{link[1]}")["status"] == "completed")
    changed = hub.get(f"/repos/{repo}/issues/comments/{status.id}")["updated_at"]
    return context.now - datetime.fromisoformat(changed) > SILENCE
