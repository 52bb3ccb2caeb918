"""Our pull requests and branches, and which failures they speak for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from selfdebug.bot.github import markers
from selfdebug.bot.github.comments import Comment
from selfdebug.bot.github.commits import is_sealed, read_commit
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.handover import Open, Thread
from selfdebug.bot.github.events.known.items import Item
from selfdebug.bot.github.markers import Marker
from selfdebug.bot.github.merges import common_ancestor, merged_tree
from selfdebug.bot.github.pulls import (
    Pull,
    closed_by_person,
    find_pulls,
    our_closed_pulls,
    our_pulls,
)
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.github.unopened import shelved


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
        standing = self.standing(comments)
        return (*standing, *self.barring(items, standing))

    def standing(self, comments: Iterable[Comment]) -> tuple[Claim, ...]:
        """Our open PRs, and the unopened ones that these comments of ours hold."""
        pulls = sorted(our_pulls(self.context.hub, self.context.repo), key=lambda p: p.number)
        opened = (
            Claim.of(self._state(pull.head, pull.marker), pull, pull.marker)
            for pull in pulls
            if pull.marker and pull.base == self.base
        )
        return (*opened, *filter(None, map(self._unopened, comments)))

    def barring(self, items: Iterable[Item], standing: Sequence[Claim] = ()) -> Iterator[Claim]:
        """What people have done that rules out a new PR for those items that have no claim yet."""
        hub, repo = self.context.hub, self.context.repo
        unclaimed = [item for item in items if not deciding(standing, item)]
        for pull in our_closed_pulls(hub, repo, self.base) if unclaimed else ():
            claim = pull.marker and Claim.of(State.DECLINED, pull, pull.marker)
            if claim and any(map(claim.covers, unclaimed)) and closed_by_person(hub, pull):
                yield claim
        yield from filter(None, (self._on_branch(item.fingerprint) for item in unclaimed))

    def _on_branch(self, fingerprint: str) -> Claim | None:
        """Publishing would stop at this, after the repair had been paid for."""
        hub, branch = self.context.hub, markers.branch_name(fingerprint, self.base)
        last = next(iter(find_pulls(hub, self.context.repo, branch)), None)
        claim = Claim(state=State.TAKEN_OVER, fingerprint=fingerprint, branch=branch)
        if last and last.is_open:
            return None if last.marker else replace(claim, pull=last.number)
        if last and closed_by_person(hub, last):
            return replace(claim, state=State.DECLINED, pull=last.number)
        [tip] = self.remote.tips(branch)
        return claim if tip and not is_sealed(self.remote, tip) else None

    def _unopened(self, comment: Comment) -> Claim | None:
        proposal = shelved(comment)
        if not proposal or proposal.base != self.base or self.context.config.deliver == "comment":
            return None
        marker, [tip] = proposal.marker, self.remote.tips(proposal.branch)
        if not tip or tip != marker.commit or self._state(tip, marker) is not State.OPEN:
            return None
        pulls = find_pulls(self.context.hub, self.context.repo, proposal.branch)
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
