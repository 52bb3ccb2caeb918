"""Delivers a patch that passed as the one pull request for its failure.

It needs the run record and a token, and nothing else. Each step looks before it writes, so a
delivery that is cut off anywhere is finished by calling it again.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

from selfdebug.bot.config import Config, PullRequest
from selfdebug.bot.errors import GitHubError
from selfdebug.bot.git import GitError
from selfdebug.bot.github import commits, markdown, markers, views
from selfdebug.bot.github.addresses import repo_name
from selfdebug.bot.github.client import ACTIONS, GitHubClient, Json
from selfdebug.bot.github.commits import (
    Commit,
    Conflict,
    Draft,
    common_ancestor,
    merge_commit,
    merged_tree,
    read_commit,
)
from selfdebug.bot.github.delivery import Delivery, Proposal, Status, Target
from selfdebug.bot.github.errors import Refused, one_line
from selfdebug.bot.github.issues import Comment
from selfdebug.bot.github.markers import Conditions, Kind, Marker, Spend, Unopened, is_branch_name
from selfdebug.bot.github.pulls import Pull, closed_by_person, find_pulls, pull_from
from selfdebug.bot.github.remote import GitRefused, Remote, full_sha
from selfdebug.bot.records.run import Outcome, Proof, RunRecord

# Puts a proven fix on its branch, and overwrites nobody's work in doing so.

_RACES = 3
_WANTS_SIGNATURES = re.compile(r"verified signature|signed commit|must be signed", re.IGNORECASE)
_BARS_WORKFLOWS = re.compile(r"refusing to allow .{0,80} workflow")
_UNSIGNED = (
    "This repo wants signed commits, but GitHub signs them only for an app's token or Actions'. "
    "Squash this pull request, or sign its commit, to merge it."
)


@dataclass(frozen=True)
class Pushed:
    commit: str
    base: str
    """The commit's parent."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class FixBranch:
    remote: Remote
    name: str
    target: Target
    record: RunRecord
    config: Config
    may_merge: bool = True
    """The branch is ours, so the base that CI merged it with may be merged in."""

    def push(self, *, may_change: bool = True) -> Pushed | Delivery:
        """A Delivery says why the fix is not on the branch."""
        parent = self._tested_commit()
        tree = commits.proven_tree(self.remote.git, parent, self.record)
        if parent != self._start and not self.may_merge:
            parent, tree = self._start, self._without_merge(tree)
        if not tree:
            return self._stop(Status.CANNOT_PUSH, "the fix needs the base's newer commits")
        for _ in range(_RACES):
            base_tip, tip = self.remote.tips(self.target.base, self.name)
            if not base_tip:
                return self._stop(Status.MOVED, f"{self.target.base} is gone, so it needs no fix")
            current = self._read(tip) if tip else None
            # Before any other check: this finishes a delivery that was cut off after its push.
            if current and self._holds_fix(current, tree, parent):
                return Pushed(tip, current.parents[0], self._moved_notes(base_tip))
            if not may_change or (current and not current.is_sealed and not self.target.on_top):
                return self._stop(
                    Status.TAKEN_OVER,
                    f"{self.name} or its pull request holds someone else's work, so it was left "
                    "alone; merge or delete that branch, or apply the patch by hand",
                )
            draft = self._draft(tree, parent, current)
            if stale := self._staleness(draft, base_tip, tip):
                return self._stop(Status.MOVED, f"{stale}, so nothing was pushed; repair it again")
            if result := self._try_push(draft, tip, self._moved_notes(base_tip)):
                return result
        raise GitHubError(f"{self.name} keeps changing; try again when the other jobs have ended")

    @property
    def _start(self) -> str:
        """Where the branch under repair was when it was tested."""
        return full_sha(self.target.merge.head if self.target.merge else self.record.commit)

    def _tested_commit(self) -> str:
        if self.target.merge is None:
            self.remote.fetch(self._start)
            return self._start
        merged = merge_commit(self.remote, self.target.merge)
        if isinstance(merged, Conflict):
            raise GitHubError(merged.message)
        return merged

    def _without_merge(self, proven: str) -> str:
        """The patched head's tree, if its merge with the base is the tree that was proven."""
        git, merge = self.remote.git, self.target.merge
        try:
            tree = commits.patched_tree(git, self._start, self.record)
        except GitError:
            return ""
        trial = commits.make_commit(git, tree, (self._start,), "Trial", commits.SELFDEBUG, 0)
        return tree if merge and merged_tree(git, trial, merge.base) == proven else ""

    def _read(self, sha: str) -> Commit:
        self.remote.fetch(sha)
        return read_commit(self.remote.git, sha)

    def _holds_fix(self, current: Commit, tree: str, parent: str) -> bool:
        if current.tree != tree or len(current.parents) != 1:
            return False
        if current.parents == (parent,) or parent == self._start:
            return current.parents == (parent,)
        # A merge that was made through the API has a hash of its own.
        theirs, ours = self._read(current.parents[0]), self._read(parent)
        return (theirs.tree, theirs.parents) == (ours.tree, ours.parents)

    def _draft(self, tree: str, parent: str, current: Commit | None) -> Draft:
        author = self.target.author or commits.identity_of(self.remote.client)
        sealed = current is None or current.is_sealed
        return commits.draft_commit(self.record, self.config, tree, parent, author, sealed=sealed)

    def _staleness(self, draft: Draft, base_tip: str, tip: str) -> str:
        if self.target.on_top:
            return "" if tip == self._start else f"{self.name} has moved since it was tested"
        if base_tip == self._start:
            return ""
        moved = f"{self.target.base} has moved from {self._start[:7]} to {base_tip[:7]}"
        if not self.target.allow_moved:
            return f"{moved} since the test"
        if common_ancestor(self.remote, self._start, base_tip) != self._start:
            return f"{moved} by a force push"
        merged = merged_tree(self.remote.git, base_tip, draft.make(self.remote.git))
        if merged == self._read(base_tip).tree:
            return f"{moved} and has this change already"
        if not merged:
            return f"{moved} and now conflicts with the fix"
        changed = (each.path for each in commits.changes(self.remote.git, self._start, base_tip))
        disturbed = next((path for path in changed if path in self.target.undisturbed), "")
        return disturbed and f"{moved} and has changed {one_line(disturbed)}"

    def _moved_notes(self, base_tip: str) -> tuple[str, ...]:
        if self.target.on_top or base_tip == self._start:
            return ()
        return (
            f"The proof is for {self._start[:7]}. The base has since moved to {base_tip[:7]}, "
            "and the fix was not tested with those commits.",
        )

    def _try_push(self, draft: Draft, tip: str, notes: tuple[str, ...]) -> Pushed | Delivery | None:
        """None if the branch has changed under us, and so needs another look."""
        try:
            if not self._signatures_demanded():
                try:
                    commit = draft.make(self.remote.git)
                    self.remote.push(commit, self.name, expected=tip)
                    return Pushed(commit, draft.parent, notes)
                except GitRefused as refusal:
                    if not _WANTS_SIGNATURES.search(refusal.stderr):
                        raise
            return self._push_signed(draft, tip, notes)
        except (GitRefused, Refused) as refusal:
            said = refusal.stderr if isinstance(refusal, GitRefused) else refusal.said
            if _BARS_WORKFLOWS.search(said):
                return self._stop(
                    Status.CANNOT_PUSH,
                    "the push would bring workflow changes from the base, which takes the "
                    "permission `workflows`; update the branch from its base, and repair it again",
                )
            if self.remote.tips(self.name) == [tip]:
                raise
            return None

    def _push_signed(self, draft: Draft, tip: str, notes: tuple[str, ...]) -> Pushed:
        remote = self.remote
        commit, signed = commits.upload(remote, draft, parent_is_local=draft.parent != self._start)
        if tip:
            # The API can force a branch, but only git can force it on a condition.
            remote.fetch(commit.sha, depth=3)
            remote.push(commit.sha, self.name, expected=tip)
        else:
            ref = {"ref": f"refs/heads/{self.name}", "sha": commit.sha}
            remote.client.write("POST", f"/repos/{remote.repo}/git/refs", ref, repeatable=True)
        return Pushed(commit.sha, commit.parents[0], notes if signed else (*notes, _UNSIGNED))

    def _signatures_demanded(self) -> bool:
        if self.config.pull_request.signed:
            return True
        path = f"/repos/{self.target.repo}/rules/branches/{quote(self.target.base, safe='')}"
        try:
            return any(
                r.get("type") == "required_signatures" for r in self.remote.client.pages(path)
            )
        except GitHubError:  # Older servers and some plans have no rules.
            return False

    def _stop(self, status: Status, message: str) -> Delivery:
        return Delivery(status, message, branch=self.name)


# Opens or updates the pull request for a fix that is on its branch.

ACTIONS_SETTING = (
    '"Allow GitHub Actions to create and approve pull requests" under Settings > Actions > General'
)
_TO_DRAFT = (
    "mutation($id: ID!) "
    "{ convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }"
)


def _about(pull: Pull, status: Status, message: str) -> Delivery:
    return Delivery(status, message, pull.url, pull.number, pull.branch)


@dataclass(frozen=True)
class _Proposer:
    remote: Remote
    proposal: Proposal
    wanted: PullRequest

    @property
    def client(self) -> GitHubClient:
        return self.remote.client

    def deliver(self, existing: Pull | None) -> Delivery:
        try:
            pull = existing or self._open()
        except Refused as refusal:
            if refusal.status != 403:
                raise
            return self._branch_only(refusal)
        notes = self._decorate(pull) if pull.marker and pull.marker.unfinished else ()
        changed = self._update(pull, notes)
        if existing is None:
            status, done = Status.OPENED, "opened the draft" if pull.draft else "opened"
        elif changed:
            status, done = Status.UPDATED, "updated"
        else:
            status, done = Status.UNCHANGED, "this fix is already in"
        delivery = _about(pull, status, "; ".join([f"{done} {pull.url}", *notes]))
        return replace(delivery, commit=self.proposal.marker.commit)

    def _open(self) -> Pull:
        def look() -> Pull | None:
            pulls = find_pulls(self.client, self.remote.repo, self.proposal.branch)
            return next((pull for pull in pulls if pull.is_open), None)

        if pull := look():
            return pull
        try:
            pull = self._create(draft=self.proposal.draft)
        except Refused as refusal:
            # Another job's, or our own from a request whose answer was lost.
            if "already exists" in refusal.said and (pull := self.client.wait_for(look)):
                return pull
            raise
        with suppress(GitHubError):  # Or the next job could miss it, and pay for the same fix.
            self.client.wait_for(look)
        return pull

    def _create(self, *, draft: bool) -> Pull:
        proposal, repo = self.proposal, self.remote.repo
        unfinished = bool(self.wanted.labels or self.wanted.reviewers)
        fields = self._fields(replace(proposal.marker, unfinished=unfinished), ())
        fields |= {"head": proposal.branch, "base": proposal.base, "draft": draft}
        try:
            # Safe to repeat: GitHub refuses a second open PR from one branch into one base.
            made = self.client.write("POST", f"/repos/{repo}/pulls", fields, repeatable=True)
        except Refused as refusal:
            if draft and refusal.status == 422 and "draft" in refusal.said.lower():
                return self._create(draft=False)  # The body still shows the caveats.
            raise
        self.client.note_author(made)
        return replace(pull_from(self.client, repo, made), branch=proposal.branch)

    def _update(self, pull: Pull, notes: tuple[str, ...]) -> bool:
        if pull.marker is None:
            return False
        source = self.proposal.marker.source or pull.marker.source
        revisions = max(self.proposal.marker.revisions, pull.marker.revisions)
        marker = replace(self.proposal.marker, source=source, revisions=revisions)
        marker = marker.after(pull.marker)
        if markers.render(marker) == markers.render(pull.marker):
            return False
        if self.remote.tips(self.proposal.branch) != [marker.commit]:
            return False  # A later job has pushed, and the body is for it to write.
        path = f"/repos/{pull.repo}/pulls/{pull.number}"
        self.client.write("PATCH", path, self._fields(marker, notes), repeatable=True)
        if self.proposal.draft and not pull.draft and pull.marker.commit != marker.commit:
            self.client.graphql(_TO_DRAFT, id=pull.node_id)
        return True

    def _fields(self, marker: Marker, notes: tuple[str, ...]) -> Json:
        text = views.with_notes(self.proposal.text, notes)
        return {"title": self.proposal.title, "body": markers.stamp(marker, text)}

    def _decorate(self, pull: Pull) -> tuple[str, ...]:
        """Asks for labels and reviewers. A fix is worth more than either, so errors are notes."""
        wanted = self.wanted
        requests: list[tuple[str, str, Json]] = []
        if wanted.labels:
            labels = {"labels": list(wanted.labels)}
            requests.append(("add the labels", f"issues/{pull.number}/labels", labels))
        # One at a time: GitHub refuses a whole list for one name that it does not accept.
        for reviewer in wanted.reviewers:
            organisation, _, name = reviewer.removeprefix("@").rpartition("/")
            who = {"team_reviewers" if organisation else "reviewers": [name]}
            path = f"pulls/{pull.number}/requested_reviewers"
            requests.append((f"ask {name} for a review", path, who))
        notes = []
        for purpose, path, fields in requests:
            try:
                self.client.write("POST", f"/repos/{pull.repo}/{path}", fields, repeatable=True)
            except GitHubError as error:
                notes.append(f"could not {purpose}: {error}")
        return tuple(notes)

    def _branch_only(self, refusal: Refused) -> Delivery:
        branch = self.proposal.branch
        span = f"{quote(self.proposal.base)}...{branch}"
        url = f"{self.client.server_url}/{self.remote.repo}/compare/{span}?expand=1"
        why = str(refusal)
        if "not permitted to create" in refusal.said:
            why = f"Actions may not open pull requests here; turn on {ACTIONS_SETTING}"
        message = f"the fix is on the branch {branch}, but {why}, or open it at {url}"
        return Delivery(Status.BRANCH_ONLY, message, url, branch=branch, refused=self.proposal)


def publish_fix(
    client: GitHubClient, target: Target, record: RunRecord, config: Config
) -> Delivery:
    proof = proof_of(record)
    fingerprint = target.fingerprint or markers.fingerprint_of(record)
    branch = target.branch or markers.branch_name(fingerprint, target.base)
    pulls = find_pulls(client, repo_name(target.repo), branch)
    existing = next((pull for pull in pulls if pull.is_open), None)
    if target.revision and not (existing and existing.marker):
        return Delivery(Status.SKIPPED, "the pull request to revise is no longer open")
    if pulls and not existing and (settled := _settled(client, pulls[0], record)):
        return settled
    with Remote.temporary(client, target.repo, target.git_url) as remote:
        ours = existing is None or existing.marker is not None
        pushed = FixBranch(remote, branch, target, record, config).push(may_change=ours)
        if isinstance(pushed, Delivery):
            return _about(existing, pushed.status, pushed.message) if existing else pushed
        if target.revision and existing and existing.marker:
            revised = _revised(existing, existing.marker, target.revision, pushed, record)
            return _Proposer(remote, revised, config.pull_request).deliver(existing)
        marker = Marker(
            kind=Kind.PULL,
            fingerprint=fingerprint,
            commit=pushed.commit,
            base=pushed.base,
            tree=proof.tree,
            tests=proof.tests + proof.also_fixed,
            conditions=target.conditions or Conditions.of(record),
            source=target.source,
            needs_review=record.needs_review,
            spend=(Spend.of(record),),
        )
        text = views.pull_request_body(
            record,
            branch=branch,
            base=pushed.base,
            notes=(*pushed.notes, *target.notes),
            closes=target.source if target.closes else 0,
            actions_token=client.account.login == ACTIONS.login,
        )
        title = " ".join(commits.fill(config.pull_request.title, record).split())
        proposal = Proposal(
            branch=branch,
            base=target.base,
            title=title[: markdown.MAX_TITLE],
            text=text,
            draft=bool(record.caveats) or record.needs_review,
            marker=marker,
        )
        return _Proposer(remote, proposal, config.pull_request).deliver(existing)


def _revised(pull: Pull, old: Marker, number: int, pushed: Pushed, record: RunRecord) -> Proposal:
    proof = proof_of(record)
    note = f"{pushed.commit[:7]} revises this patch, as CI was red; a comment has its proof."
    return Proposal(
        branch=pull.branch,
        base=pull.base,
        title=pull.title,
        text=views.with_notes(markers.text_of(pull.body), [note]),
        draft=bool(record.caveats),
        marker=replace(
            old,
            commit=pushed.commit,
            tree=proof.tree,
            revisions=number,
            spend=(Spend.of(record),),
        ),
    )


def proof_of(record: RunRecord) -> Proof:
    patch = record.patch if record.outcome is Outcome.FIXED else record.unreviewed_patch
    if record.proof is None or not patch:
        raise GitHubError("this run has no proven fix to publish; report its outcome instead")
    return record.proof


def _settled(client: GitHubClient, last: Pull, record: RunRecord) -> Delivery | None:
    if closed_by_person(client, last):
        message = f"a person closed {last.url}, so no other is opened; reopen it to get the fix"
        return _about(last, Status.DECLINED, message)
    # On any later commit, the failure has come back.
    if last.merged and last.marker and last.marker.base == record.commit:
        return _about(last, Status.MERGED, f"a fix for this commit is merged: {last.url}")
    return None


# Keeps a pull request that GitHub refused in a comment, and opens it from there later.

# A patch above it can hold these words too, but no description can.
_DIVIDER = "<!-- selfdebug:description -->"
_LEAST_ROOM = 2000


def store_unopened(
    proposal: Proposal, status: Marker, record: RunRecord, url: str, problem: str
) -> tuple[Marker, str]:
    """The marker and text of a status comment that holds all it takes to open the PR."""
    pull = proposal.marker
    unopened = Unopened(
        fingerprint=pull.fingerprint,
        branch=proposal.branch,
        into=proposal.base,
        title=proposal.title,
        draft=proposal.draft,
    )
    marker = replace(
        status,
        # It is the branch that spares another repair, and only for as long as it serves.
        settled=False,
        unopened=unopened,
        commit=pull.commit,
        base=pull.base,
        tree=pull.tree,
        conditions=pull.conditions,
        source=pull.source,
    )
    room = max(_LEAST_ROOM, markdown.MAX_TEXT - markdown.length(proposal.text) - 100)
    intro = views.unopened_intro(record, url, problem, room)
    return marker, "\n\n".join([intro, "---", _DIVIDER, proposal.text])


def read_unopened(comment: Comment) -> Proposal | None:
    status, unopened = comment.marker, comment.marker.unopened
    _, divider, text = comment.body.replace("\r\n", "\n").rpartition(_DIVIDER)
    if not (unopened and divider and is_branch_name(unopened.branch)):
        return None
    marker = Marker(
        kind=Kind.PULL,
        fingerprint=unopened.fingerprint,
        commit=status.commit,
        base=status.base,
        tree=status.tree,
        tests=status.tests,
        conditions=status.conditions,
        source=status.source,
        needs_review=status.needs_review,
    )
    note = f"This was tested on {status.base[:7]}, opened later, and not tested again."
    return Proposal(
        branch=unopened.branch,
        base=unopened.into,
        title=unopened.title,
        text=views.with_notes(text.strip(), [note]),
        draft=unopened.draft,
        marker=marker,
    )


def open_unopened(
    client: GitHubClient, repo: str, branch: str, proposal: Proposal | None, config: Config
) -> Delivery:
    """With no proposal left, an earlier delivery has opened it, or its comment is deleted."""
    last = next(iter(find_pulls(client, repo, branch)), None)
    existing = last if last and last.is_open else None
    with Remote.temporary(client, repo) as remote:
        if proposal and remote.tips(branch) == [proposal.marker.commit]:
            if last and not existing and last.head == proposal.marker.commit:
                return _about(last, Status.SKIPPED, f"{last.url} had this fix, and is closed")
            return _Proposer(remote, proposal, config.pull_request).deliver(existing)
    if existing:
        return _about(existing, Status.UNCHANGED, f"this fix is already in {existing.url}")
    return Delivery(Status.SKIPPED, f"{branch} or its comment has changed, so nothing was opened")
