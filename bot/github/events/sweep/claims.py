"""Our pull requests and branches: which failures they speak for, and which have had their day."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import Enum, auto

from selfdebug.bot.github import markers
from selfdebug.bot.github.client import Json
from selfdebug.bot.github.commits import read_commit
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.handover import Close
from selfdebug.bot.github.events.sweep.items import Item
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.github.markers import Marker
from selfdebug.bot.github.merges import Conflict, Merge, merge_commit
from selfdebug.bot.github.pulls import Pull, closed_by_person, find_pulls, our_pulls
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.repair.survey import Survey
from selfdebug.sandbox.results import Status, TestResult
from selfdebug.sandbox.suite import is_green

_ISSUE_CLOSED = "The issue that this was for is closed, so it is no longer needed."


class State(Enum):
    """Of several claims on one failure, the one whose state comes first here decides."""

    OPEN = auto()
    TAKEN_OVER = auto()
    CONFLICTS = auto()
    DECLINED = auto()


@dataclass(frozen=True, kw_only=True)
class Claim:
    state: State
    fingerprint: str
    pull: int = 0
    tests: frozenset[str] = frozenset()
    issue: int = 0

    def covers(self, item: Item) -> bool:
        """One shared test is enough: a cause's fingerprint changes when it gains or loses one."""
        if item.issue and item.issue == self.issue:
            return True
        return item.fingerprint == self.fingerprint or not self.tests.isdisjoint(item.task.tests)


@dataclass(frozen=True)
class Claims:
    context: Context
    remote: Remote
    commit: str
    """The default branch's tip."""

    def review(self, pull: Pull, marker: Marker, survey: Survey) -> Claim | Close:
        """What an open PR into the default branch now stands for, or why it is to be closed."""
        issue = self._issue(marker.source)
        if not self._is_sealed(pull.head):
            state = State.TAKEN_OVER
        # With `closed` in the marker, a person has reopened it, and so wants it.
        elif not marker.closed and (reason := self._obsolete(marker, issue, survey)):
            return Close(number=pull.number, reason=reason)
        else:
            state = State.CONFLICTS if self._conflicts(pull, marker) else State.OPEN
        is_open = issue is not None and issue.get("state") == "open"
        claim = _claim(state, pull, marker, marker.source if is_open else 0)
        # An issue's PR is redone from the issue, and never for a test that it happened to fix.
        return replace(claim, tests=frozenset()) if is_open and state is State.CONFLICTS else claim

    def declined_here(self) -> Iterator[Claim]:
        """PRs for this very commit that a person closed, with every cause that they fixed."""
        hub, base = self.context.hub, self.context.default_branch
        for pull in our_pulls(hub, self.context.repo, "closed", since=self._eve_of_commit()):
            marker = pull.marker
            here = marker and (pull.base, marker.base) == (base, self.commit)
            if marker and here and closed_by_person(hub, pull):
                yield _claim(State.DECLINED, pull, marker)

    def barring(self, items: Iterable[Item]) -> Iterator[Claim]:
        """What would stop a PR for one of these from being opened, after it had been paid for."""
        hub, repo, base = self.context.hub, self.context.repo, self.context.default_branch
        for fingerprint in (item.fingerprint for item in items):
            last = next(iter(find_pulls(hub, repo, fingerprint, base)), None)
            if last and last.is_open and last.marker is None:
                yield Claim(state=State.TAKEN_OVER, fingerprint=fingerprint, pull=last.number)
            elif last and closed_by_person(hub, last):
                yield Claim(state=State.DECLINED, fingerprint=fingerprint, pull=last.number)
            else:
                [tip] = self.remote.tips(markers.branch_name(fingerprint, base))
                if tip and not self._is_sealed(tip):
                    yield Claim(state=State.TAKEN_OVER, fingerprint=fingerprint)

    def _obsolete(self, marker: Marker, issue: Json | None, survey: Survey) -> str:
        if issue is not None:
            return _ISSUE_CLOSED if issue.get("state") == "closed" else ""
        # On the very commit where they failed, a pass shows only that the environments differ.
        if marker.base == self.commit or not all_pass(marker.tests, survey):
            return ""
        if any(cause.fingerprint == marker.fingerprint for cause in survey.causes):
            return ""
        return (
            f"The tests that this fixes now pass on {self.context.default_branch} at "
            f"{self.commit[:7]}, so it is no longer needed."
        )

    def _conflicts(self, pull: Pull, marker: Marker) -> bool:
        # GitHub's own `mergeable` is null until some time after it is first asked for.
        if marker.base == self.commit:
            return False
        return isinstance(merge_commit(self.remote, Merge(pull.head, self.commit)), Conflict)

    def _is_sealed(self, commit: str) -> bool:
        self.remote.fetch(commit)
        return read_commit(self.remote.git, commit).is_sealed

    def _issue(self, number: int) -> Json | None:
        if not number:
            return None
        try:
            issue: Json = self.context.hub.get(f"/repos/{self.context.repo}/issues/{number}")
        except Refused as refusal:
            if refusal.status not in (301, 404, 410):  # Moved, deleted, or issues are off.
                raise
            return None
        return None if "pull_request" in issue else issue

    def _eve_of_commit(self) -> str:
        """A UTC day before which no PR for this commit can have changed."""
        self.remote.fetch(self.commit)
        said = self.remote.git.text("log", "-1", "--no-show-signature", "--format=%ct", self.commit)
        made = datetime.fromtimestamp(min(float(said or 0), self.context.now.timestamp()), UTC)
        return (made - timedelta(days=1)).date().isoformat()


def all_pass(tests: tuple[str, ...], survey: Survey) -> bool:
    """They ran and passed every time. A test that is skipped or gone has not passed."""
    run = survey.baseline
    if not tests or not set(tests).isdisjoint(survey.flaky):
        return False
    return all(is_green(run, run.results.get(test) or _as_module(test)) for test in tests)


def _as_module(test: str) -> TestResult:
    """A module has a result of its own only while it cannot be collected."""
    return TestResult(id=test, status=Status.FAILED, path=test, collection="::" not in test)


def _claim(state: State, pull: Pull, marker: Marker, issue: int = 0) -> Claim:
    return Claim(
        state=state,
        fingerprint=marker.fingerprint,
        pull=pull.number,
        tests=frozenset(marker.tests),
        issue=issue,
    )
