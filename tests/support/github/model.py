"""What GitHub remembers. People are logins, and labels are names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

ACTIONS_BOT = "github-actions[bot]"
MAINTAINER = "maintainer"


def is_bot(login):
    return login.endswith("[bot]")


@dataclass
class Settings:
    actions_may_open_pulls: bool = True
    """True here so that most tests need not set it; a new repo on GitHub has it off."""
    has_issues: bool = True
    allows_drafts: bool = True
    archived: bool = False
    signatures_required: bool = False
    signed_branches: str = "*"
    """A glob for the branches to which `signatures_required` applies."""
    protected: set[str] = field(default_factory=set)
    """Branches that change only through a pull request."""


@dataclass
class Token:
    login: str
    repo: str | None
    permissions: dict[str, str]
    expired: bool = False
    used: int = 0
    app: object = None
    installation: object = None
    covers: Callable | None = None
    """For an App's tokens: whether it reaches a repo."""
    expires_at: datetime | None = None

    def is_dead(self, now):
        withdrawn = self.installation and (
            self.installation.suspended or self.installation not in self.app.installations
        )
        return self.expired or withdrawn or (self.expires_at and now >= self.expires_at)


@dataclass
class Reaction:
    id: int
    author: str
    content: str
    created_at: datetime


@dataclass(kw_only=True, eq=False)
class Post:
    id: int
    author: str
    body: str | None
    created_at: datetime
    updated_at: datetime
    reacted: list[Reaction] = field(default_factory=list)

    @property
    def reactions(self):
        return [reaction.content for reaction in self.reacted]


@dataclass(kw_only=True, eq=False)
class Comment(Post):
    number: int
    earlier: list[str] = field(default_factory=list)
    """The bodies that edits replaced, oldest first."""


@dataclass(kw_only=True, eq=False)
class ReviewComment(Comment):
    review_id: int
    commit: str
    path: str
    hunk: str
    line: int
    side: str = "RIGHT"
    start_line: int | None = None
    in_reply_to: int | None = None


@dataclass(kw_only=True, eq=False)
class Review(Post):
    state: str
    commit: str
    comments: list[ReviewComment] = field(default_factory=list)


@dataclass
class IssueEvent:
    id: int
    event: str
    actor: str
    created_at: datetime
    label: str | None = None


@dataclass(kw_only=True, eq=False)
class Issue(Post):
    number: int
    title: str
    state: str = "open"
    state_reason: str | None = None
    closed_at: datetime | None = None
    closed_by: str | None = None
    locked: bool = False
    labels: list[str] = field(default_factory=list)
    assignees: list[str] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    events: list[IssueEvent] = field(default_factory=list, repr=False)


@dataclass(kw_only=True, eq=False)
class Pull(Issue):
    head: str
    base: str
    head_repo: object = field(repr=False)
    draft: bool = False
    merged: bool = False
    head_sha: str = ""
    base_sha: str = ""
    merge_sha: str | None = None
    """The trial merge, or once merged the real one; None while there is a conflict."""
    mergeable_known: bool = False
    reviewers: list[str] = field(default_factory=list)
    team_reviewers: list[str] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)
    review_comments: list[ReviewComment] = field(default_factory=list)


@dataclass
class Label:
    id: int
    name: str
    color: str = "ededed"
    description: str = ""


@dataclass
class RanJob:
    id: int
    name: str
    conclusion: str | None
    steps: list[tuple[str, str]]
    """Each step's name and conclusion."""
    labels: list[str]
    log: bytes | Path | None = field(repr=False)


@dataclass
class Artifact:
    id: int
    name: str
    archive: bytes | Path = field(repr=False)
    expired: bool = False


@dataclass
class Attempt:
    conclusion: str | None
    """None while it runs."""
    jobs: list[RanJob]
    started_at: datetime


@dataclass(kw_only=True, eq=False)
class Run:
    id: int
    number: int
    workflow: str
    workflow_id: int
    path: str
    event: str
    actor: str
    branch: str | None
    sha: str
    head_repo: object = field(repr=False)
    checkout: dict = field(repr=False)
    """What its jobs check out, as `runner_log` takes it. A re-run checks out the same."""
    inputs: dict = field(default_factory=dict)
    """Of a run that was dispatched."""
    attempts: list[Attempt] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    expired: bool = False
    """Its logs and artifacts are past their retention."""

    @property
    def conclusion(self):
        return self.attempts[-1].conclusion

    @property
    def jobs(self):
        return self.attempts[-1].jobs
