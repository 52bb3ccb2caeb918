"""What a sweep decides before it spends, from real PRs and a given run of the suite."""

import pytest

from selfdebug.bot.github import markers
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.events.handover import Close, Handover, Propose
from selfdebug.bot.github.events.sweep.claims import Claim, Claims, State, all_pass
from selfdebug.bot.github.events.sweep.items import Item, labelled_issues
from selfdebug.bot.github.events.sweep.memory import Memory
from selfdebug.bot.github.markers import Kind, Marker
from selfdebug.bot.github.pulls import our_pulls
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.survey import Survey
from selfdebug.sandbox import results
from tests.support.records import FINGERPRINT, OTHER_FIX, TEST, fixed_record

ITEM = Item(fingerprint=FINGERPRINT, what=TEST, task=Task(tests=(TEST,)))
BRANCH = markers.branch_name(FINGERPRINT, "main")


def survey(statuses, flaky=()):
    ran = {t: results.TestResult(id=t, status=results.Status(s)) for t, s in statuses.items()}
    run = results.SuiteRun(results=ran, exit_code=0, output="", seconds=0, complete=True)
    return Survey(baseline=run, test_files=frozenset(), flaky=flaky)


GREEN, RED = survey({TEST: "passed"}), survey({TEST: "failed"})


@pytest.fixture
def propose(bot, calc):
    def open_pull(**fields):
        target = Target(repo=calc.full_name, base="main", **fields)
        step = Propose(record=fixed_record(calc.git_dir), target=target)
        bot.deliver(calc, Handover.skipped("", step))
        return calc.pulls[-1] if calc.pulls else None

    return open_pull


@pytest.fixture
def claims(bot, hub, calc):
    with Remote.temporary(hub, calc.full_name) as remote:
        yield lambda: Claims(bot.context(calc, hub), remote, calc.head())


@pytest.fixture
def review(hub, calc, claims):
    def of_the_open_pull(survey):
        [pull] = our_pulls(hub, calc.full_name)
        return claims().review(pull, pull.marker, survey)

    return of_the_open_pull


@pytest.mark.parametrize(
    ("tests", "run", "passes"),
    [
        ((TEST,), GREEN, True),
        ((TEST,), RED, False),
        ((TEST,), survey({TEST: "skipped"}), False),
        ((TEST,), survey({TEST + "_more": "passed"}), False),
        ((TEST,), survey({TEST: "passed"}, flaky=(TEST,)), False),
        ((), GREEN, False),
        (("test_calc.py",), GREEN, True),
        (("test_calc.py",), RED, False),
    ],
)
def test_failure_is_gone_only_if_its_tests_ran_and_passed(tests, run, passes):
    assert all_pass(tests, run) is passes


def test_pull_request_is_closed_only_for_a_pass_on_a_later_commit(calc, propose, review):
    propose()
    assert review(GREEN).state is State.OPEN

    calc.push("main", {"notes.txt": "new"})

    assert review(RED).state is State.OPEN
    assert calc.head()[:7] in review(GREEN).reason


def test_person_s_commit_stops_both_closing_and_redoing(calc, propose, review):
    propose()
    calc.push("main", OTHER_FIX)
    assert review(RED).state is State.CONFLICTS

    calc.push(BRANCH, {"mine.txt": "work"}, author="ann")

    assert review(RED).state is review(GREEN).state is State.TAKEN_OVER


def test_pull_request_for_an_issue_lasts_as_long_as_the_issue(calc, propose, review):
    issue = calc.open_issue()
    propose(source=issue.number, closes=True)
    calc.push("main", {"notes.txt": "new"})
    assert review(GREEN).issue == issue.number

    calc.close(issue.number)

    assert isinstance(review(RED), Close)


def test_declined_pull_request_bars_its_failure_and_for_now_all_that_it_fixed(
    calc, propose, claims
):
    calc.close(propose().number)
    assert [claim.tests for claim in claims().declined_here()] == [{TEST}]

    calc.push("main", {"notes.txt": "new"})

    assert list(claims().declined_here()) == []
    assert [claim.state for claim in claims().barring([ITEM])] == [State.DECLINED]


def test_person_s_commit_bars_a_branch_that_has_no_pull_request(calc, propose, claims):
    calc.settings.actions_may_open_pulls = False
    propose()
    assert list(claims().barring([ITEM])) == []

    calc.push(BRANCH, {"mine.txt": "work"}, author="ann")

    assert [claim.state for claim in claims().barring([ITEM])] == [State.TAKEN_OVER]


@pytest.mark.parametrize(
    ("fields", "again"),
    [
        ({}, False),
        ({"base": "older"}, True),
        ({"settled": False}, True),
        ({"digest": "edited"}, True),
        ({"fingerprint": "other"}, True),
        ({"fingerprint": "other", "tests": (TEST,)}, False),
    ],
)
def test_attempt_is_repeated_only_after_a_change_or_if_cut_short(fields, again):
    usual = {"kind": Kind.STATUS, "fingerprint": FINGERPRINT, "base": "tip", "settled": True}
    memory = Memory(commit="tip", attempts=(Marker(**usual | fields),))

    assert memory.needs_repair(ITEM) is again


def test_open_pull_request_covers_its_tests_under_any_fingerprint():
    claim = Claim(state=State.OPEN, fingerprint="other", pull=4, tests=frozenset({TEST, "more"}))
    declined = Claim(state=State.DECLINED, fingerprint=FINGERPRINT, pull=2)
    memory = Memory(commit="tip", claims=(declined, claim))

    assert not memory.needs_repair(ITEM)
    assert (memory.row(ITEM).state, memory.row(ITEM).pull) == ("fixed", 4)


def test_only_issues_labelled_by_a_trusted_person_are_taken(bot, hub, calc):
    calc.collaborators |= {"tess": "triage", "rita": "read"}
    for labeller in ("maintainer", "tess", "rita", "eve", "labeler[bot]"):
        calc.label(calc.open_issue(labeller, author="eve").number, "SelfDebug", by=labeller)
    calc.open_issue("No label")
    calc.close(calc.open_issue("Closed", labels=["selfdebug"]).number)
    calc.open_issue("Board", markers.stamp(Marker(kind=Kind.DASHBOARD), ""), labels=["selfdebug"])
    calc.push("topic", {"notes.txt": "new"})
    calc.label(calc.open_pull("topic").number, "selfdebug")

    taken, refused = labelled_issues(bot.context(calc, hub))

    assert [item.what for item in taken] == ["maintainer", "tess"]
    assert [row.what for row in refused] == ["rita", "eve", "labeler[bot]"]


def test_empty_label_takes_no_issue(bot, hub, calc):
    calc.open_issue(labels=["bug"])

    assert labelled_issues(bot.context(calc, hub, overrides={"sweep": {"label": ""}})) == ([], [])
