"""What GitHub remembers of a failure: our pull requests for it, and our earlier attempts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from selfdebug.bot.evidence.reports import match_tests
from selfdebug.bot.github import markers
from selfdebug.bot.github.comments import our_comments
from selfdebug.bot.github.commits import read_commit
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.dashboard import find_dashboard
from selfdebug.bot.github.events.red_ci.runs import Place
from selfdebug.bot.github.events.sweep.claims import Claim, State
from selfdebug.bot.github.events.sweep.memory import Memory
from selfdebug.bot.github.markers import Marker
from selfdebug.bot.github.merges import common_ancestor, merged_tree
from selfdebug.bot.github.pulls import Pull, closed_by_person, find_pulls, our_pulls
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.task import Cause, Failure


@dataclass(frozen=True)
class Known:
    context: Context
    place: Place
    remote: Remote

    def open_claims(self, branch: str) -> tuple[Claim, ...]:
        """Our open PRs into a branch. Only those into the red one can be told to be stale."""
        red = branch == self.place.run.branch
        return tuple(
            _claim(self._state(pull) if red else State.OPEN, pull, pull.marker.fingerprint)
            for pull in our_pulls(self.context.hub, self.context.repo)
            if pull.marker and pull.base == branch
        )

    def memory(self, causes: Iterable[Cause]) -> Memory:
        run = self.place.run
        claims = (*self.open_claims(run.branch), *self._barring(causes))
        return Memory(commit=run.commit, claims=claims, attempts=tuple(self._attempts()))

    def _barring(self, causes: Iterable[Cause]) -> Iterator[Claim]:
        """What would stop a PR from being opened, after it had been paid for."""
        hub, repo, base = self.context.hub, self.context.repo, self.place.run.branch
        for fingerprint in (cause.fingerprint for cause in causes):
            last = next(iter(find_pulls(hub, repo, fingerprint, base)), None)
            if last and last.is_open:
                if last.marker is None:
                    yield _claim(State.TAKEN_OVER, last, fingerprint)
            elif last and closed_by_person(hub, last):
                yield _claim(State.DECLINED, last, fingerprint)
            else:
                [tip] = self.remote.tips(markers.branch_name(fingerprint, base))
                if tip and not self._is_sealed(tip):
                    yield Claim(state=State.TAKEN_OVER, fingerprint=fingerprint)

    def _attempts(self) -> Iterator[Marker]:
        hub, repo, run = self.context.hub, self.context.repo, self.place.run
        number = self.place.number or find_dashboard(hub, repo)
        digest = self.place.workflow_thread.digest
        for comment in our_comments(hub, repo, number) if number else ():
            marker = comment.marker
            if marker.outcome:
                on_this_head = digest and marker.digest == digest
                yield replace(marker, base=run.commit, digest="") if on_this_head else marker

    def _state(self, pull: Pull) -> State:
        if not self._is_sealed(pull.head):
            return State.TAKEN_OVER
        return State.OPEN if self._applies(pull.head) else State.CONFLICTS

    def _applies(self, fix: str) -> bool:
        """It merges, changes something, and brings back no commit that a force push dropped."""
        git, commit = self.remote.git, self.place.run.commit
        if not common_ancestor(self.remote, fix, commit):
            return False
        brought = git.text("rev-list", "--first-parent", "--no-merges", f"{commit}..{fix}").split()
        changes = merged_tree(git, fix, commit) not in ("", read_commit(git, commit).tree)
        return changes and all(map(self._is_sealed, brought))

    def _is_sealed(self, commit: str) -> bool:
        self.remote.fetch(commit)
        return read_commit(self.remote.git, commit).is_sealed


def all_among(reported: Sequence[Failure], tests: Iterable[str]) -> bool:
    """Whether each test that CI names is one of these."""
    known = frozenset(tests)
    return bool(reported) and all(match_tests([failure], known) for failure in reported)


def _claim(state: State, pull: Pull, fingerprint: str) -> Claim:
    tests = frozenset(pull.marker.tests if pull.marker else ())
    return Claim(state=state, fingerprint=fingerprint, pull=pull.number, tests=tests)
