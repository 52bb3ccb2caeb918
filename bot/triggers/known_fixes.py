"""What GitHub already holds for each failure, and so whether it needs a repair.

A row is made only from what GitHub will remember, so the next sweep writes the same dashboard.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from selfdebug.bot.github import markers
from selfdebug.bot.github.commits import common_ancestor, is_sealed, merged_tree, read_commit
from selfdebug.bot.github.issues import Comment, fetch_issue
from selfdebug.bot.github.markers import Marker
from selfdebug.bot.github.publish import read_unopened
from selfdebug.bot.github.pulls import (
    Pull,
    closed_by_person,
    find_pulls,
    our_closed_pulls,
    our_pulls,
)
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.task import Cause, Task
from selfdebug.bot.repair.issue_test import issue_cause
from selfdebug.bot.triggers.context import Context
from selfdebug.bot.triggers.handover import Open, Row, Thread

# What may need a repair: a cause of failure, or an issue.


@dataclass(frozen=True, kw_only=True)
class Item:
    fingerprint: str
    what: str
    """Its name on the dashboard. An error's words can differ from run to run, so it has none."""
    task: Task
    issue: int = 0
    digest: str = ""
    is_setup: bool = False
    """It fails only here, and hides what failed in CI."""


def cause_item(cause: Cause) -> Item:
    first, *others = cause.tests
    what = f"{first} (and {len(others):,} more)" if others else first
    return Item(fingerprint=cause.fingerprint, what=what, task=Task(tests=cause.tests))


def issue_item(context: Context, number: int) -> Item:
    issue = fetch_issue(context.client, context.repo, number)
    text = f"{issue.title}\n{issue.text}".encode(errors="replace")
    return Item(
        fingerprint=issue_cause(issue).fingerprint,
        what=issue.title,
        task=Task(issue=issue),
        issue=number,
        digest=hashlib.sha256(text).hexdigest()[:12],
    )


# Our pull requests and branches, and which failures they speak for.


class State(Enum):
    """Of several claims on one failure, the one whose state comes first here decides."""

    OPEN = auto()
    TAKEN_OVER = auto()
    UNOPENED = auto()
    """The fix is on our branch, and still applies, but GitHub refused its PR."""
    CONFLICTS = auto()
    """Or it no longer applies for another reason, and so is to be redone."""
    DECLINED = auto()


@dataclass(frozen=True, kw_only=True)
class Claim:
    state: State
    fingerprint: str
    pull: int = 0
    branch: str = ""
    tests: frozenset[str] = frozenset()
    issue: int = 0
    marker: Marker | None = None
    """Of its PR, opened or not."""
    kept_on: int = 0
    """The issue or PR on which a comment holds the PR that is unopened."""

    @classmethod
    def of(cls, state: State, pull: Pull, marker: Marker) -> "Claim":
        return cls(
            state=state,
            fingerprint=marker.fingerprint,
            pull=pull.number,
            branch=pull.branch,
            tests=frozenset(marker.tests),
            marker=marker,
        )

    def covers(self, item: Item) -> bool:
        """One shared test is enough: a cause's fingerprint changes when it gains or loses one."""
        if item.issue and item.issue == self.issue:
            return True
        return item.fingerprint == self.fingerprint or not self.tests.isdisjoint(item.task.tests)

    def opening(self, reply: Thread | None = None) -> Open:
        return Open(
            branch=self.branch, fingerprint=self.fingerprint, kept_on=self.kept_on, reply=reply
        )


def deciding(claims: Iterable[Claim], item: Item) -> Claim | None:
    covering = (claim for claim in claims if claim.covers(item))
    return min(covering, key=lambda claim: (claim.state.value, claim.pull), default=None)


@dataclass(frozen=True)
class Claims:
    """The claims on the failures of one branch."""

    context: Context
    remote: Remote
    base: str
    commit: str
    """That branch's tip."""

    def on(self, items: Sequence[Item], comments: Iterable[Comment]) -> tuple[Claim, ...]:
        pending = self.pending_fixes(comments)
        return (*pending, *self.human_vetoes(items, pending))

    def pending_fixes(self, comments: Iterable[Comment]) -> tuple[Claim, ...]:
        """Our open PRs, and the unopened ones that these comments of ours hold."""
        pulls = sorted(our_pulls(self.context.client, self.context.repo), key=lambda p: p.number)
        opened = (
            Claim.of(self._state(pull.head, pull.marker), pull, pull.marker)
            for pull in pulls
            if pull.marker and pull.base == self.base
        )
        return (*opened, *filter(None, map(self._unopened, comments)))

    def human_vetoes(self, items: Iterable[Item], pending: Sequence[Claim] = ()) -> Iterator[Claim]:
        """What people have done that rules out a new PR for those items that have no claim yet."""
        client, repo = self.context.client, self.context.repo
        unclaimed = [item for item in items if not deciding(pending, item)]
        for pull in our_closed_pulls(client, repo, self.base) if unclaimed else ():
            claim = pull.marker and Claim.of(State.DECLINED, pull, pull.marker)
            if claim and any(map(claim.covers, unclaimed)) and closed_by_person(client, pull):
                yield claim
        yield from filter(None, (self._on_branch(item.fingerprint) for item in unclaimed))

    def _on_branch(self, fingerprint: str) -> Claim | None:
        """Publishing would stop at this, after the repair had been paid for."""
        client, branch = self.context.client, markers.branch_name(fingerprint, self.base)
        last = next(iter(find_pulls(client, self.context.repo, branch)), None)
        claim = Claim(state=State.TAKEN_OVER, fingerprint=fingerprint, branch=branch)
        if last and last.is_open:
            return None if last.marker else replace(claim, pull=last.number)
        if last and closed_by_person(client, last):
            return replace(claim, state=State.DECLINED, pull=last.number)
        [tip] = self.remote.tips(branch)
        return claim if tip and not is_sealed(self.remote, tip) else None

    def _unopened(self, comment: Comment) -> Claim | None:
        proposal = read_unopened(comment)
        if not proposal or proposal.base != self.base or self.context.config.deliver == "comment":
            return None
        marker, [tip] = proposal.marker, self.remote.tips(proposal.branch)
        if not tip or tip != marker.commit or self._state(tip, marker) is not State.OPEN:
            return None
        pulls = find_pulls(self.context.client, self.context.repo, proposal.branch)
        if any(pull.is_open or pull.head == tip for pull in pulls):
            return None
        return Claim(
            state=State.UNOPENED,
            fingerprint=marker.fingerprint,
            branch=proposal.branch,
            tests=frozenset(marker.tests),
            marker=marker,
            kept_on=comment.number,
        )

    def _state(self, fix: str, marker: Marker) -> State:
        if not is_sealed(self.remote, fix):
            return State.TAKEN_OVER
        # GitHub's own `mergeable` is null until some time after it is first asked for.
        return State.OPEN if marker.base == self.commit or self._applies(fix) else State.CONFLICTS

    def _applies(self, fix: str) -> bool:
        """It merges, changes something, and brings back no commit that the branch has dropped."""
        git, commit = self.remote.git, self.commit
        if not common_ancestor(self.remote, fix, commit):
            return False
        brought = git.text("rev-list", "--first-parent", "--no-merges", f"{commit}..{fix}").split()
        changes = merged_tree(git, fix, commit) not in ("", read_commit(git, commit).tree)
        return changes and all(is_sealed(self.remote, each) for each in brought)


# What is already known of each item, and so whether it needs a repair and how it is listed.

_ENDINGS: dict[str, str] = {
    Outcome.NOT_REPRODUCED: "it could not be reproduced",
    Outcome.ERROR: "the repair ended in an error",
}


@dataclass(frozen=True, kw_only=True)
class KnownFixes:
    commit: str
    claims: tuple[Claim, ...] = ()
    attempts: tuple[Marker, ...] = ()
    """The markers of our reports, oldest first."""

    def claim_on(self, item: Item) -> Claim | None:
        return deciding(self.claims, item)

    def to_redo(self, item: Item) -> Claim | None:
        claim = self.claim_on(item)
        return claim if claim and claim.state is State.CONFLICTS else None

    def thread(self, item: Item) -> Thread:
        """Its key is the fingerprint that the fix goes by: for a redo, that of the old PR."""
        return Thread(item.issue, (self.to_redo(item) or item).fingerprint, item.digest)

    def task(self, item: Item, items: Iterable[Item]) -> Task:
        """The item's task; for a PR that is redone, all that it fixed and that still fails."""
        redo = self.to_redo(item)
        if item.issue or item.task.flaky or redo is None:
            return item.task
        return Task(tests=tuple(t for each in items if redo.covers(each) for t in each.task.tests))

    def last_attempt(self, item: Item) -> Marker | None:
        """Its own report, unless another's patch for this commit fixes it too."""
        key, own = self.thread(item).key, None
        for attempt in self.attempts:
            fixes_it = not set(attempt.tests).isdisjoint(item.task.tests)
            if fixes_it and attempt.settled and attempt.base == self.commit:
                return attempt
            own = attempt if attempt.fingerprint == key else own
        return own

    def needs_repair(self, item: Item) -> bool:
        if self.claim_on(item) and not self.to_redo(item):
            return False
        last = self.last_attempt(item)
        return not (
            last and last.settled and (last.base, last.digest) == (self.commit, item.digest)
        )

    def with_claim(self, claim: Claim) -> "KnownFixes":
        others = (known for known in self.claims if known.fingerprint != claim.fingerprint)
        return replace(self, claims=(*others, claim))

    def with_attempt(self, attempt: Marker) -> "KnownFixes":
        others = (known for known in self.attempts if known.fingerprint != attempt.fingerprint)
        return replace(self, attempts=(*others, attempt))

    def row(self, item: Item, obstacle: str = "") -> Row:
        """`obstacle` says why this sweep did not try it."""
        row, claim = Row(state="unfixed", what=item.what, issue=item.issue), self.claim_on(item)
        if claim:
            row = replace(row, pull=claim.pull, fingerprint=claim.fingerprint)
        if claim and claim.state in (State.OPEN, State.UNOPENED):  # Delivery corrects a refusal.
            if claim.marker and claim.marker.needs_review:
                return replace(row, note="a patch passes the tests, but needs review")
            return replace(row, state="fixed")
        if claim and claim.state is State.TAKEN_OVER:
            return replace(row, note="a person is working on its branch, so it is left alone")
        if claim and claim.state is State.DECLINED:
            return replace(row, note="a person closed it, so no other is opened")
        attempt = self.last_attempt(item)
        if attempt and attempt.outcome == Outcome.FIXED and not self.needs_repair(item):
            note = "it conflicts; a comment has a new patch" if claim else ""
            return replace(row, state="fixed", note=note)
        note = obstacle or _ending(attempt, item)
        return replace(row, note=f"it conflicts; {note}" if claim else note)


def attempts_in(context: Context, comments: Iterable[Comment]) -> Iterator[Marker]:
    for marker in (comment.marker for comment in comments if comment.marker.outcome):
        yield replace(marker, settled=False) if context.is_retry else marker


def _ending(attempt: Marker | None, item: Item) -> str:
    ending = _ENDINGS.get(attempt.outcome if attempt else "", "no fix was proven")
    if attempt and attempt.needs_review:
        ending = "a patch passes the tests, but needs review"
    where = "the comment there" if item.issue else "the comments below"
    again = "" if attempt and attempt.settled else "; the next sweep tries again"
    return f"{ending} (see {where}){again}"
