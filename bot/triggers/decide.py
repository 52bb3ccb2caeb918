"""Decides whether a failure or an issue is repaired now. Nothing here reads or runs anything."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.records.run import Reason, RunRecord
from selfdebug.bot.records.task import Failure
from selfdebug.bot.triggers.known_fixes import Claim, Item, KnownFixes, State, deciding

STOPS_ALL = (Reason.MODEL, Reason.CONFIG, Reason.CANCELLED)
"""What ends one repair for such a reason would end the next too."""


class Ask(Enum):
    """What was asked for. Earlier attempts do not hold it back; its trigger checks caps."""

    FIX = auto()
    GUIDED_FIX = auto()
    EXPLANATION = auto()
    NAMED_RUN = auto()
    REVISION = auto()
    """No person asks for this one: CI is red on a pull request of ours."""


class Why(Enum):
    DONE = auto()
    """This job has already repaired it, fixed it along the way, or skipped it."""
    CLAIMED = auto()
    ATTEMPTED = auto()
    NEEDS_MODEL = auto()
    OPEN_PULLS_CAP = auto()
    STOPPED = auto()
    DAILY_CAP = auto()
    RED_ON_BASE = auto()
    OVERTAKEN = auto()


@dataclass(frozen=True)
class Skip:
    why: Why
    item: Item | None = None
    """None if it was decided from CI's log, before any test ran."""
    claim: Claim | None = None
    """The existing fix: for the item, or for the red base."""
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that a decision rests on. With the defaults, nothing holds a repair back."""

    ask: Ask | None = None
    known: KnownFixes = field(default_factory=lambda: KnownFixes(commit=""))
    done: frozenset[str] = frozenset()
    """The tests that this job has dealt with."""
    stopped: bool = False
    daily_cap: str = ""
    """Says which cap is reached."""
    pulls_left: int | None = None
    """How many more pull requests may be opened; None for no limit."""
    needs_model: str = ""
    """Says why no issue can be repaired."""
    base_fixes: tuple[Claim, ...] = ()
    """Our open PRs into a red PR's base. One may be for a failure that is long gone."""
    base: str = ""
    """The commit of that base which CI tested with."""
    red_on_base: frozenset[str] | None = None
    """None until the tests have run there."""
    aimed_at: frozenset[str] = frozenset()
    """The tests that the patch under revision set out to fix."""
    overtaken: str = ""
    """Says which commit has replaced the red one."""

    @property
    def proven_on_base(self) -> tuple[Claim, ...]:
        """The fixes that show the tested base to be red."""
        return tuple(fix for fix in self.base_fixes if fix.marker and fix.marker.base == self.base)

    def after(self, tests: Iterable[str], record: RunRecord) -> "Facts":
        fixed = record.proof.tests + record.proof.also_fixed if record.proof else ()
        stopped = self.stopped or record.reason in STOPS_ALL
        return replace(self, done=self.done.union(tests, fixed), stopped=stopped)


def decide(item: Item, facts: Facts) -> Skip | None:
    """Why the item is not repaired; None if it is."""
    known, tests = facts.known, item.task.tests
    claim = known.claim_on(item)
    if facts.ask is Ask.REVISION:
        is_known = claim or not known.needs_repair(item)
        is_the_bases = is_known or (facts.red_on_base or frozenset()).issuperset(tests)
        is_left = not facts.aimed_at.isdisjoint(tests)
        return Skip(Why.RED_ON_BASE, item, claim) if is_the_bases and not is_left else None
    if facts.ask:
        return Skip(Why.CLAIMED, item, claim) if claim and _answers(claim, facts.ask) else None
    if tests and facts.done.issuperset(tests):
        return Skip(Why.DONE, item)
    if claim and claim.state is not State.CONFLICTS:
        # An open fix with no number is this job's own, and not delivered yet.
        is_own = claim.state is State.OPEN and not claim.pull
        return Skip(Why.DONE if is_own else Why.CLAIMED, item, claim)
    if not known.needs_repair(item):
        return Skip(Why.ATTEMPTED, item)
    if item.issue and facts.needs_model:
        return Skip(Why.NEEDS_MODEL, item, detail=facts.needs_model)
    # A fix that conflicts is redone in the pull request that it has.
    if not claim and facts.pulls_left is not None and facts.pulls_left <= 0:
        return Skip(Why.OPEN_PULLS_CAP, item)
    if limit := _limit(facts):
        return replace(limit, item=item)
    for fix in facts.proven_on_base:
        if fix.fingerprint == item.fingerprint or fix.tests.issuperset(tests):
            return Skip(Why.RED_ON_BASE, item, fix)
    if facts.red_on_base and facts.red_on_base.issuperset(tests):
        return Skip(Why.RED_ON_BASE, item, deciding(facts.base_fixes, item))
    return Skip(Why.OVERTAKEN, item, detail=facts.overtaken) if facts.overtaken else None


def decide_from_log(reported: Sequence[Failure], facts: Facts) -> list[Skip]:
    """The same from the test names in CI's log, which can spare a sandbox. Empty means go on."""
    own = [claim for claim in facts.known.claims if claim.state is not State.CONFLICTS]
    claimed = frozenset(test for claim in own for test in claim.tests)
    covered = claimed.union(facts.done, *(fix.tests for fix in facts.proven_on_base))
    if not (reported and all(match_tests([failure], covered) for failure in reported)):
        limit = _limit(facts)
        return [limit] if limit else []
    skips = [Skip(Why.CLAIMED, claim=c) for c in own if match_tests(reported, c.tests)]
    inherited = (fix for fix in facts.proven_on_base if match_tests(reported, fix.tests - claimed))
    return [*skips, *(Skip(Why.RED_ON_BASE, claim=fix) for fix in inherited)] or [Skip(Why.DONE)]


def _limit(facts: Facts) -> Skip | None:
    """What holds back every repair."""
    if facts.stopped:
        return Skip(Why.STOPPED)
    return Skip(Why.DAILY_CAP, detail=facts.daily_cap) if facts.daily_cap else None


def _answers(claim: Claim, ask: Ask) -> bool:
    """Whether an existing fix takes the place of the repair that a person asked for."""
    if ask is Ask.EXPLANATION:
        return bool(claim.pull) and claim.state is not State.DECLINED
    if ask is Ask.GUIDED_FIX:
        return claim.state is not State.UNOPENED
    return ask is Ask.FIX
