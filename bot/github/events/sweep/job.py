"""One sweep, from the default branch's tip to the steps that hand its work over."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from selfdebug.bot.errors import EnvironmentFault, GitHubError, SelfdebugError
from selfdebug.bot.github.comments import our_comments
from selfdebug.bot.github.events.context import Context, Event
from selfdebug.bot.github.events.dashboard import Board, read_dashboard
from selfdebug.bot.github.events.handover import Close, Dashboard, Handover, Row
from selfdebug.bot.github.events.ledger import Ledger
from selfdebug.bot.github.events.sweep.claims import Claim, Claims, State
from selfdebug.bot.github.events.sweep.items import Item, cause_item, issue_item, labelled_issues
from selfdebug.bot.github.events.sweep.memory import Memory
from selfdebug.bot.github.events.sweep.repairs import Repairs
from selfdebug.bot.github.merges import Conflict
from selfdebug.bot.github.pulls import Pull, our_pulls
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.inert import counted, single_line
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.task import Failure
from selfdebug.bot.redaction import redact, secrets_in
from selfdebug.bot.repair.repairer import Repairer
from selfdebug.bot.repair.survey import Survey
from selfdebug.sandbox.contract import SandboxError

_DURATION = re.compile(r" in \d{1,9}\.\d{1,9}s\b")


def handle(event: Event, context: Context) -> Handover:
    """Whichever branch the event names, it is the default branch that is swept."""
    hub, repo, config = context.hub, context.repo, context.config
    with ExitStack() as stack:
        remote = stack.enter_context(Remote.temporary(hub, repo))
        [commit] = remote.tips(context.default_branch)
        if not commit:
            return Handover.skipped("The default branch has no commit to sweep.")
        pulls = _pulls_into_default(context)
        try:
            checkout = stack.enter_context(context.clone(commit))
            if isinstance(checkout, Conflict):
                raise EnvironmentFault(checkout.message)
            repairer = stack.enter_context(context.repairer(checkout, config))
            # As reported tests they are run three times, so one lucky pass closes no PR.
            survey = repairer.survey(_tests_of(pulls))
        except GitHubError:
            raise
        except (SandboxError, SelfdebugError) as error:
            return _could_not_run(context, commit, pulls, error)
        return _sweep(context, Claims(context, remote, commit), repairer, survey, checkout.notes)


def _sweep(
    context: Context, source: Claims, repairer: Repairer, survey: Survey, notes: tuple[str, ...]
) -> Handover:
    hub, repo, commit = context.hub, context.repo, source.commit
    # Read again, since the suite may have run for long.
    pulls = sorted(our_pulls(hub, repo), key=lambda pull: pull.number)
    reviewed = [
        source.review(pull, pull.marker, survey)
        for pull in pulls
        if pull.marker and pull.base == context.default_branch
    ]
    closings = [step for step in reviewed if isinstance(step, Close)]
    claims = [claim for claim in reviewed if isinstance(claim, Claim)]
    issues, refused = labelled_issues(context)
    listed = [*map(cause_item, survey.causes), *issues]
    unlabelled = _issues_to_redo(context, claims, issues)
    board = read_dashboard(hub, repo)
    repairs = Repairs(
        context=context,
        repairer=repairer,
        items=[*listed, *unlabelled],
        memory=_recall(context, source, claims, [*listed, *unlabelled], board),
        ledger=Ledger.read(context),
        open_pulls=len(pulls) - len(closings),
        notes=notes,
    )
    repairs.run()
    # Sorted, because the order of causes can change from run to run.
    rows = sorted(map(repairs.row, listed), key=lambda row: (row.issue, row.what))
    rows += [row for row in map(repairs.row, unlabelled) if row.state == "unfixed"]
    rows += [*refused, *_flaky_rows(survey, board, commit)]
    listing = [Dashboard(rows=tuple(rows), commit=commit)] if rows or board else []
    records = [step.record for step in repairs.steps]
    return Handover(
        outcome=str(_outcome(rows, records)),
        summary=_summary(commit, rows, records, len(closings)),
        steps=(*closings, *repairs.steps, *listing),
    )


def _pulls_into_default(context: Context) -> list[Pull]:
    pulls = (p for p in our_pulls(context.hub, context.repo) if p.base == context.default_branch)
    return sorted(pulls, key=lambda pull: pull.number)


def _tests_of(pulls: Iterable[Pull]) -> list[Failure]:
    tests = (test for pull in pulls if pull.marker for test in pull.marker.tests)
    return [Failure(test=test, message="") for test in tests]


def _issues_to_redo(context: Context, claims: Iterable[Claim], known: Sequence[Item]) -> list[Item]:
    """Issues with no label, whose PR someone asked for by a command, and which now conflicts."""
    stale = {claim.issue for claim in claims if claim.issue and claim.state is State.CONFLICTS}
    return [issue_item(context, number) for number in sorted(stale - {i.issue for i in known})]


def _recall(
    context: Context,
    source: Claims,
    claims: Sequence[Claim],
    items: Sequence[Item],
    board: Board | None,
) -> Memory:
    unclaimed = [item for item in items if not any(claim.covers(item) for claim in claims)]
    if unclaimed:
        claims = [*claims, *source.declined_here(), *source.barring(unclaimed)]
    threads = [board.number if board else 0, *(item.issue for item in items)]
    attempts = tuple(
        comment.marker
        for number in filter(None, threads)
        for comment in our_comments(context.hub, context.repo, number)
        if comment.marker.outcome
    )
    return Memory(commit=source.commit, claims=tuple(claims), attempts=attempts)


def _flaky_rows(survey: Survey, board: Board | None, commit: str) -> list[Row]:
    """A test that was flaky on this commit still is, though it happened to pass this time."""
    earlier = board.marker.tests if board and board.marker.base == commit else ()
    return [Row(state="flaky", what=test) for test in sorted({*survey.flaky, *earlier})]


def _could_not_run(
    context: Context, commit: str, pulls: Iterable[Pull], error: Exception
) -> Handover:
    settings = context.settings
    secrets = (*secrets_in(settings.environ), *secrets_in({"KEY": settings.api_key}))
    # Without the runner's timing, the same fault reads the same, and the dashboard stays put.
    problem = single_line(_DURATION.sub("", redact(str(error), secrets)), 500)
    rows = (Row(state="fixed", what=p.title, note="not checked", pull=p.number) for p in pulls)
    listing = Dashboard(rows=tuple(rows), commit=commit, problem=problem)
    return Handover(outcome=str(Outcome.ERROR), summary=problem, steps=(listing,))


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


def _summary(commit: str, rows: Iterable[Row], records: Sequence[RunRecord], closed: int) -> str:
    if error := next((record for record in records if record.outcome is Outcome.ERROR), None):
        return error.message
    states = Counter(row.state for row in rows)
    found = ", ".join(f"{states[s]:,} {s}" for s in ("fixed", "unfixed", "flaky") if states[s])
    summary = f"Swept {commit[:7]} with {counted(len(records), 'new repair')}: "
    summary += found or "nothing fails"
    return summary + (f"; {counted(closed, 'pull request')} no longer needed" if closed else "")
