"""Sweeps as a trigger: every failure on the default branch, flaky tests, and labelled issues."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from random import Random

from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.errors import EnvironmentFault, GitHubError, SelfdebugError
from selfdebug.bot.github import markers
from selfdebug.bot.github.client import Json
from selfdebug.bot.github.commits import is_sealed
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.issues import find_issue
from selfdebug.bot.github.markers import Conditions, Kind, Marker
from selfdebug.bot.github.pulls import Pull, find_pulls, our_pulls
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.programmers.choose import choose_programmer
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.task import Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.dashboard import Board, read_dashboard
from selfdebug.bot.triggers.decide import Why
from selfdebug.bot.triggers.failures import sweep_background
from selfdebug.bot.triggers.handover import (
    Close,
    Dashboard,
    Handover,
    Row,
    Thread,
    opens_pull,
    step_for,
)
from selfdebug.bot.triggers.known_fixes import Claim, Item, State, cause_item, issue_item
from selfdebug.bot.triggers.unsteady import is_for_flaky_test, unsteady_in_ci
from selfdebug.bot.triggers.work import RunOrder, WorkOrder, WorkResult
from selfdebug.sandbox.contract import Cancelled, SandboxError
from selfdebug.sandbox.results import Status, TestResult, is_green

MAX_ISSUES = 50
_UNTRUSTED = "left alone, as its label was not set by someone with triage or write access"
_ISSUE_CLOSED = "The issue that this was for is closed, so it is no longer needed."
_DURATION = re.compile(r" in \d{1,9}\.\d{1,9}s\b")


def handle(event: Event, context: Context, run_order: RunOrder) -> Handover:
    """Whichever branch the event names, it is the default branch that is swept."""
    client, repo, branch = context.client, context.repo, context.default_branch
    with Remote.temporary(client, repo) as remote:
        [commit] = remote.tips(branch)
    if not commit:
        return Handover.skipped("The default branch has no commit to sweep.")
    pulls = sorted((p for p in our_pulls(client, repo) if p.base == branch), key=lambda p: p.number)
    # Read before the repairs, so that no error on GitHub can lose one that has been paid for.
    board = read_dashboard(client, repo)
    try:
        issues, refused = labelled_issues(context)
        # The search cannot mend a flaky test, so without a model those are only listed.
        has_model = choose_programmer(context.config, context.settings, Task()).kind == "model"
        unsteady = unsteady_in_ci(context)
        order = WorkOrder(
            commit=commit,
            configs=(context.config,),
            # These are run three times, so one lucky pass closes no PR.
            task=Task(watched=tuple(test for p in pulls if p.marker for test in p.marker.tests)),
            issues=tuple(issues),
            unsteady=unsteady if has_model else (),
            background=partial(sweep_background, context),
            # A sweep takes long enough for a busy branch to move every time.
            target=Target(repo=repo, base=branch, allow_moved=True),
            thread=Thread(0, ""),
            sweep=True,
        )
        result = run_order(order)
        if result.baseline is None:
            raise EnvironmentFault(result.conflict)
    except GitHubError:
        raise
    except (SandboxError, SelfdebugError) as error:
        return _could_not_run(context, commit, pulls, error)

    baseline, secrets, way = result.baseline, result.secrets, context.config.deliver
    rows = [*_rows(context, order, result), *refused]
    rows = [replace(row, what=redact(row.what, secrets)) for row in rows]
    flaky = match_tests(unsteady, baseline.suite.passed).union(baseline.flaky)
    taken = {row.what for row in rows if row.what in {redact(test, secrets) for test in flaky}}
    listed = _flaky_rows((redact(test, secrets) for test in flaky), board, commit)
    rows += [row for row in listed if row.what not in taken]
    problem = _problem(" ".join(baseline.problems), secrets)
    dashboard = Dashboard(rows=tuple(rows), commit=commit, problem=problem)
    listing = [dashboard] if rows or board or problem else []
    openings = [claim.opening() for claim in result.known.claims if claim.state is State.UNOPENED]
    records = [done.record for done in result.repairs]
    fixes = (
        step_for(done.record, done.thread, result.notes, way=way, target=done.target)
        for done in result.repairs
    )
    summary = _summary(commit, rows, records, len(result.closings), len(openings))
    is_blind = problem and not baseline.causes
    return Handover(
        outcome=str(Outcome.ERROR if is_blind else _outcome(rows, records)),
        summary=problem if is_blind else ". ".join(filter(None, (summary, problem))),
        steps=(*result.closings, *openings, *fixes, *listing),
        retryable=any(record.retryable for record in records),
    )


def _rows(context: Context, order: WorkOrder, result: WorkResult) -> list[Row]:
    most = context.config.sweep.max_open_prs
    wording = {
        Why.NEEDS_MODEL: "{}",
        Why.OPEN_PULLS_CAP: f"waiting, as the cap sweep.max_open_prs ({most}) is reached",
        Why.STOPPED: "waiting, as an earlier repair could not finish",
        Why.DAILY_CAP: "waiting. {}",
    }
    obstacles = {s.item: wording.get(s.why, "").format(s.detail) for s in result.skips}
    why = "the sweep was cancelled"
    if not isinstance(result.interruption, Cancelled):
        why = f"the sweep met an error: {_problem(str(result.interruption), result.secrets)}"
    listed, unlabelled = [], []
    for item in result.items:
        is_cut_off = result.interruption and result.known.needs_repair(item)
        obstacle = obstacles.get(item) or f"waiting, as {why}" * bool(is_cut_off)
        row = result.known.row(item, obstacle)
        if item.task.flaky and row.state == "unfixed":
            row = replace(row, state="flaky")
        if not item.issue or item in order.issues:
            listed.append(row)
        elif row.state == "unfixed":
            unlabelled.append(row)
    # Sorted, because the order of causes can change from run to run.
    return [*sorted(listed, key=lambda row: (row.issue, row.what)), *unlabelled]


def _flaky_rows(flaky: Iterable[str], board: Board | None, commit: str) -> list[Row]:
    """A test that was flaky on this commit still is, though it happened to pass this time."""
    earlier = board.marker.tests if board and board.marker.base == commit else ()
    return [Row(state="flaky", what=test) for test in sorted({*flaky, *earlier})]


def _could_not_run(
    context: Context, commit: str, pulls: Iterable[Pull], error: SandboxError | SelfdebugError
) -> Handover:
    problem = _problem(str(error), context.settings.secrets)
    rows = (
        Row(
            state="unfixed" if pull.marker and pull.marker.needs_review else "fixed",
            what=pull.title,
            note="not checked",
            pull=pull.number,
        )
        for pull in pulls
    )
    listing = Dashboard(rows=tuple(rows), commit=commit, problem=problem)
    return Handover(
        outcome=str(Outcome.ERROR), summary=problem, steps=(listing,), retryable=error.retryable
    )


def _problem(text: str, secrets: tuple[str, ...]) -> str:
    # Without the runner's timing, the same error reads the same, and the dashboard stays put.
    return single_line(_DURATION.sub("", redact(text, secrets)), 500)


def _outcome(rows: Iterable[Row], records: Iterable[RunRecord]) -> Outcome:
    """The worst that the repo is left with, whether or not this sweep had anything to do."""
    if any(record.outcome is Outcome.ERROR for record in records):
        return Outcome.ERROR
    states = {row.state for row in rows}
    if "unfixed" in states:
        return Outcome.NOT_FIXED
    if "flaky" in states:
        return Outcome.FLAKY
    return Outcome.FIXED if states else Outcome.ALREADY_GREEN


def _summary(
    commit: str, rows: Iterable[Row], records: Sequence[RunRecord], closed: int, unopened: int
) -> str:
    if error := next((record for record in records if record.outcome is Outcome.ERROR), None):
        return error.message
    states = Counter(row.state for row in rows)
    found = ", ".join(f"{states[s]:,} {s}" for s in ("fixed", "unfixed", "flaky") if states[s])
    summary = f"Swept {commit[:7]} with {counted(len(records), 'new repair')}: "
    summary += found or "nothing fails"
    summary += f"; {counted(unopened, 'pull request')} still to be opened" if unopened else ""
    return summary + (f"; {counted(closed, 'pull request')} no longer needed" if closed else "")


# The issues that a sweep takes.


def labelled_issues(context: Context) -> tuple[list[Item], list[Row]]:
    """Those to work on, oldest first; and a row for each whose label carries no authority."""
    taken, refused = [], []
    issues = list(_with_label(context))
    # A new sample each day, or issues that cannot be fixed would shut the others out for good.
    sample = Random(context.now.toordinal()).sample(issues, min(len(issues), MAX_ISSUES))
    for issue in sorted(sample, key=lambda issue: issue["number"]):
        number = issue["number"]
        if _may_triage(context, _labeller(context, number)):
            taken.append(issue_item(context, number))
        else:
            title = issue.get("title") or ""
            refused.append(Row(state="unfixed", what=title, note=_UNTRUSTED, issue=number))
    return taken, refused


def _with_label(context: Context) -> Iterator[Json]:
    label = context.config.sweep.label
    # GitHub reads an empty label as no filter, which would mean every issue.
    if not label.strip() or context.repository.get("has_issues") is False:
        return
    path = f"/repos/{context.repo}/issues"
    for issue in context.client.pages(path, labels=label, sort="created", direction="asc"):
        marker = markers.read(issue.get("body"))
        if "pull_request" not in issue and not (marker and marker.kind == Kind.DASHBOARD):
            yield issue


def _labeller(context: Context, number: int) -> str:
    """Who last set the label. An issue template sets its labels in the name of any reporter."""
    wanted, login = context.config.sweep.label.casefold(), ""
    for event in context.client.pages(f"/repos/{context.repo}/issues/{number}/events"):
        name = (event.get("label") or {}).get("name") or ""
        if event.get("event") == "labeled" and name.casefold() == wanted:
            login = (event.get("actor") or {}).get("login") or ""
    return login


def _may_triage(context: Context, login: str) -> bool:
    if not login or login.endswith("[bot]"):
        return False
    try:
        access = context.client.get(f"/repos/{context.repo}/collaborators/{login}/permission")
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False
    # `permission` shows triage as read.
    abilities = (access.get("user") or {}).get("permissions") or {}
    triages = abilities.get("triage") or access.get("role_name") == "triage"
    return bool(triages) or access.get("permission") in ("admin", "write")


def issues_to_redo(context: Context, claims: Iterable[Claim], known: Sequence[Item]) -> list[Item]:
    """Issues with no label, whose PR someone asked for by a command, and which now conflicts."""
    stale = {claim.issue for claim in claims if claim.issue and claim.state is State.CONFLICTS}
    return [issue_item(context, number) for number in sorted(stale - {i.issue for i in known})]


# Which of our pull requests are no longer needed.


@dataclass(frozen=True)
class Review:
    context: Context
    commit: str
    """The default branch's tip."""
    baseline: Baseline
    baseline_under: Callable[[Conditions], Baseline | None]
    """Runs the tests as a proof did. None if they cannot be run so."""

    def of_all(
        self, standing: Iterable[Claim], remote: Remote
    ) -> tuple[tuple[Claim, ...], list[Close], int | None]:
        """The claims that still stand, the PRs to close, and how many more may be opened."""
        context = self.context
        pulls, reviewed = list(our_pulls(context.client, context.repo)), [*map(self.of, standing)]
        claims = tuple(claim for claim in reviewed if isinstance(claim, Claim))
        closings = [step for step in reviewed if isinstance(step, Close) and step.number]
        closings += orphans(context, remote, pulls)
        taken = len(pulls) - len(closings) + sum(c.state is State.UNOPENED for c in claims)
        left = context.config.sweep.max_open_prs - taken
        return claims, closings, left if opens_pull(context.config.deliver) else None

    def of(self, claim: Claim) -> Claim | Close:
        """What a PR into the default branch now stands for, or why it is no longer needed."""
        marker = claim.marker
        if marker is None:
            return claim
        issue = find_issue(self.context.client, self.context.repo, marker.source)
        if issue and issue.get("state") == "open":
            # An issue's PR is redone from the issue, and never for a test that it happened to fix.
            tests = frozenset() if claim.state is State.CONFLICTS else claim.tests
            return replace(claim, issue=marker.source, tests=tests)
        # With `closed` in the marker, a person has reopened it, and so wants it.
        if claim.state is State.TAKEN_OVER or marker.closed:
            return claim
        if issue:
            return Close(number=claim.pull, reason=_ISSUE_CLOSED)
        if not self._is_gone(claim, marker):
            return claim
        reason = (
            f"The tests that this fixes now pass on {self.context.default_branch} at "
            f"{self.commit[:7]}, so it is no longer needed."
        )
        return Close(number=claim.pull, reason=reason)

    def _is_gone(self, claim: Claim, marker: Marker) -> bool:
        # On the very commit where they failed, a pass shows only that the environments differ.
        if marker.base == self.commit or not claim.tests.isdisjoint(self.baseline.flaky):
            return False
        if is_for_flaky_test(marker):  # Its test passes most of the time anyway.
            return False
        if any(claim.covers(cause_item(cause)) for cause in self.baseline.causes):
            return False
        conditions = marker.conditions
        if conditions and conditions.partial:
            return False
        baseline = self.baseline_under(conditions) if conditions else self.baseline
        return baseline is not None and all_pass(marker.tests, baseline)


def orphans(context: Context, remote: Remote, pulls: Iterable[Pull]) -> Iterator[Close]:
    """Fixes for a pull request that has since been closed, or merged without them."""
    for pull in pulls:
        marker = pull.marker
        watched = any(fnmatchcase(pull.base, pattern) for pattern in context.config.branches)
        if not marker or marker.closed or watched or pull.base == context.default_branch:
            continue
        theirs = find_pulls(context.client, context.repo, pull.base)
        ended = marker.source in (p.number for p in theirs) and not any(p.is_open for p in theirs)
        if ended and is_sealed(remote, pull.head):
            reason = "The pull request that this was for is closed, so it is no longer needed."
            yield Close(number=pull.number, reason=reason)


def all_pass(tests: tuple[str, ...], baseline: Baseline) -> bool:
    """They ran and passed every time. A test that is skipped or gone has not passed."""
    run = baseline.suite
    if not tests or not set(tests).isdisjoint(baseline.flaky):
        return False
    return all(is_green(run, run.results.get(test) or _as_module(test)) for test in tests)


def _as_module(test: str) -> TestResult:
    """A module has a result of its own only while it cannot be collected."""
    return TestResult(id=test, status=Status.FAILED, path=test, collection="::" not in test)
