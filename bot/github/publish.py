"""Delivers a proven fix as the one pull request for its failure.

It needs the run record and a token, and nothing else. Each step looks before it writes, so a
delivery that is cut off anywhere is finished by calling it again.
"""

from dataclasses import dataclass, replace
from urllib.parse import quote

from selfdebug.bot.config import Config
from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github import commits, markdown, markers, views
from selfdebug.bot.github.addresses import repo_name
from selfdebug.bot.github.branches import FixBranch, Pushed
from selfdebug.bot.github.client import ACTIONS, Hub, Json
from selfdebug.bot.github.delivery import Delivery, Status, Target
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.github.markers import Kind, Marker, Spend
from selfdebug.bot.github.pulls import Pull, closed_by_person, find_pulls, pull_from
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.run import Outcome, Proof, RunRecord

ACTIONS_SETTING = (
    '"Allow GitHub Actions to create and approve pull requests" under Settings > Actions > General'
)
_TO_DRAFT = (
    "mutation($id: ID!) "
    "{ convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }"
)


def publish_fix(hub: Hub, target: Target, record: RunRecord, config: Config) -> Delivery:
    proof = proof_of(record)
    fingerprint = target.fingerprint or markers.fingerprint_of(record)
    branch = markers.branch_name(fingerprint, target.base)
    pulls = find_pulls(hub, repo_name(target.repo), fingerprint, target.base)
    existing = next((pull for pull in pulls if pull.is_open), None)
    if pulls and not existing and (settled := _settled(hub, pulls[0], record)):
        return settled
    with Remote.temporary(hub, target.repo, target.git_url) as remote:
        ours = existing is None or existing.marker is not None
        pushed = FixBranch(remote, branch, target, record, config).push(may_change=ours)
        if isinstance(pushed, Delivery):
            return _about(existing, pushed.status, pushed.message) if existing else pushed
        marker = Marker(
            kind=Kind.PULL,
            fingerprint=fingerprint,
            commit=pushed.commit,
            base=pushed.base,
            tree=proof.tree,
            tests=proof.tests + proof.also_fixed,
            source=target.source,
            spend=(Spend.of(record),),
        )
        return _Proposal(remote, target, record, config, branch, pushed, marker).deliver(existing)


def proof_of(record: RunRecord) -> Proof:
    if record.outcome is not Outcome.FIXED or record.proof is None or not record.patch:
        raise GitHubError("this run has no proven fix to publish; report its outcome instead")
    return record.proof


def _settled(hub: Hub, last: Pull, record: RunRecord) -> Delivery | None:
    if closed_by_person(hub, last):
        message = f"a person closed {last.url}, so no other is opened; reopen it to get the fix"
        return _about(last, Status.DECLINED, message)
    # On any later commit, the failure has come back.
    if last.merged and last.marker and last.marker.base == record.commit:
        return _about(last, Status.MERGED, f"a fix for this commit is merged: {last.url}")
    return None


def _about(pull: Pull, status: Status, message: str) -> Delivery:
    return Delivery(status, message, pull.url, pull.number, pull.branch)


@dataclass(frozen=True)
class _Proposal:
    """The pull request for a fix that is on its branch."""

    remote: Remote
    target: Target
    record: RunRecord
    config: Config
    branch: str
    pushed: Pushed
    marker: Marker

    @property
    def hub(self) -> Hub:
        return self.remote.hub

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
        return _about(pull, status, "; ".join([f"{done} {pull.url}", *notes]))

    def _open(self) -> Pull:
        def look() -> Pull | None:
            target = self.target
            pulls = find_pulls(self.hub, target.repo, self.marker.fingerprint, target.base)
            return next((pull for pull in pulls if pull.is_open), None)

        try:
            return self.hub.ensure(look, lambda: self._create(draft=bool(self.record.caveats)))
        except Refused as refusal:
            if refusal.status == 422 and (rival := look()):
                return rival
            raise

    def _create(self, *, draft: bool) -> Pull:
        wanted = self.config.pull_request
        marker = replace(self.marker, unfinished=bool(wanted.labels or wanted.reviewers))
        fields = self._fields(marker, ()) | {"head": self.branch, "base": self.target.base}
        path = f"/repos/{self.target.repo}/pulls"
        try:
            made = self.hub.write("POST", path, fields | {"draft": draft})
        except Refused as refusal:
            if draft and refusal.status == 422 and "draft" in refusal.said.lower():
                return self._create(draft=False)  # The body still shows the caveats.
            raise
        self.hub.note_author(made)
        return replace(pull_from(self.hub, self.target.repo, made), branch=self.branch)

    def _update(self, pull: Pull, notes: tuple[str, ...]) -> bool:
        if pull.marker is None:
            return False
        source = self.marker.source or pull.marker.source
        marker = replace(self.marker, source=source).after(pull.marker)
        if markers.render(marker) == markers.render(pull.marker):
            return False
        if self.remote.tips(self.branch) != [self.pushed.commit]:
            return False  # A later job has pushed, and the body is for it to write.
        path = f"/repos/{pull.repo}/pulls/{pull.number}"
        self.hub.write("PATCH", path, self._fields(marker, notes), repeatable=True)
        if self.record.caveats and not pull.draft and pull.marker.commit != marker.commit:
            self.hub.graphql(_TO_DRAFT, id=pull.node_id)
        return True

    def _fields(self, marker: Marker, notes: tuple[str, ...]) -> Json:
        text = views.pull_request_body(
            self.record,
            branch=self.branch,
            base=self.pushed.base,
            notes=(*self.pushed.notes, *notes, *self.target.notes),
            closes=self.target.source if self.target.closes else 0,
            actions_token=self.hub.account.login == ACTIONS.login,
        )
        title = " ".join(commits.fill(self.config.pull_request.title, self.record).split())
        return {"title": title[: markdown.MAX_TITLE], "body": markers.stamp(marker, text)}

    def _decorate(self, pull: Pull) -> tuple[str, ...]:
        """Asks for labels and reviewers. A fix is worth more than either, so faults are notes."""
        wanted = self.config.pull_request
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
                self.hub.write("POST", f"/repos/{pull.repo}/{path}", fields, repeatable=True)
            except GitHubError as error:
                notes.append(f"could not {purpose}: {error}")
        return tuple(notes)

    def _branch_only(self, refusal: Refused) -> Delivery:
        span = f"{quote(self.target.base)}...{self.branch}"
        url = f"{self.hub.server_url}/{self.target.repo}/compare/{span}?expand=1"
        why = str(refusal)
        if "not permitted to create" in refusal.said:
            why = f"Actions may not open pull requests here; turn on {ACTIONS_SETTING}"
        message = f"the fix is on the branch {self.branch}, but {why}, or open it at {url}"
        return Delivery(Status.BRANCH_ONLY, message, url, branch=self.branch)
