"""Where a fix is to go, and what became of it."""

from dataclasses import dataclass, field
from enum import StrEnum

from selfdebug.bot.github.commits import Identity, Merge
from selfdebug.bot.github.markers import Conditions, Marker


@dataclass(frozen=True, kw_only=True)
class Target:
    repo: str
    """`owner/name`."""
    base: str
    """The branch that the PR goes into. For a red PR, that PR's own branch."""
    merge: Merge | None = None
    """The parents of `record.commit`, if that is a merge that only the testing job had."""
    fingerprint: str = ""
    """Stands in for the record's, so that a revision reaches the PR that it revises."""
    branch: str = ""
    """Of the PR to update. Once GitHub has retargeted it, `base` no longer gives the name."""
    on_top: bool = False
    """`record.commit` is the tip of our own branch, so the fix adds to it, replacing nothing."""
    revision: int = 0
    """Which revision of the PR on `branch` this is. The PR's description stays the first fix's."""
    commit: bool = False
    """The fix may go straight onto `base`, the branch of the PR `source`, if the config agrees."""
    allow_moved: bool = False
    """Go on if the base has newer commits, as long as the fix still merges cleanly."""
    undisturbed: tuple[str, ...] = ()
    """Paths that those newer commits must have left alone."""
    conditions: Conditions | None = None
    """By default, what the record tells, which is no variables."""
    source: int = 0
    """The number of the issue or PR that the work came from."""
    closes: bool = False
    """Merging the PR closes `source`."""
    notes: tuple[str, ...] = ()
    """For the PR's body, as plain text."""
    author: Identity | None = None
    """By default, the token's account."""
    git_url: str = ""
    """By default, the repo's URL on the client's server."""


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A pull request as it should be, for a fix that is on its branch."""

    branch: str
    base: str
    title: str
    text: str
    """Finished Markdown."""
    draft: bool
    marker: Marker


class Status(StrEnum):
    OPENED = "opened"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    """The PR already had this fix."""
    BRANCH_ONLY = "branch_only"
    """The fix is pushed, but this token may not open a PR. The URL is a compare link."""
    MOVED = "moved"
    """What was tested is no longer the tip, so the repair must be run again."""
    DECLINED = "declined"
    """A person closed the PR for this failure."""
    MERGED = "merged"
    TAKEN_OVER = "taken_over"
    """The branch or its PR holds someone else's work."""
    CANNOT_PUSH = "cannot_push"
    """The push would carry workflow changes from the base. A comment can still take the patch."""
    COMMITTED = "committed"
    """The fix is on the red PR's own branch."""
    RERUN = "rerun"
    NOT_RERUN = "not_rerun"
    SUGGESTED = "suggested"
    COMMENTED = "commented"
    CLOSED = "closed"
    LISTED = "listed"
    """The dashboard issue is up to date."""
    SKIPPED = "skipped"
    """The step was not needed, or the repo has no place for it."""
    FAILED = "failed"
    """An error stopped the step. Delivering the same hand-over again may finish it."""


@dataclass(frozen=True)
class Delivery:
    status: Status
    message: str
    """One line of plain text: what happened and, if need be, what to do."""
    url: str = ""
    number: int = 0
    """Of the PR that `url` leads to."""
    branch: str = ""
    commit: str = ""
    """The one that holds the fix."""
    refused: Proposal | None = field(default=None, repr=False)
    """With BRANCH_ONLY, the PR that is still to be opened."""
    retryable: bool = False
    """With FAILED, whether the error is transient."""

    @property
    def opened(self) -> bool:
        """A PR with this fix is now open."""
        return self.status in (Status.OPENED, Status.UPDATED, Status.UNCHANGED)
