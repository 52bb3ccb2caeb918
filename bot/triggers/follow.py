"""CI on selfdebug's own pull requests: says when it is green, and revises the patch when it is red.

An event only says which pull request to look at. What is done depends on the runs that GitHub now
lists for its head, so events may come twice, late or in any order.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import islice

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github.actions import FOLLOW_INPUT, HELD, HOW_TO_START
from selfdebug.bot.github.checkout import Checkout
from selfdebug.bot.github.commits import common_ancestor, diff_between, is_sealed
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.issues import Comment, find_issue, our_comments
from selfdebug.bot.github.markers import BRANCH_PREFIX, Marker
from selfdebug.bot.github.pulls import Pull, find_pulls, our_pulls, start_of_fix
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.redaction import redact
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers import red_ci, sweep
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.dashboard import find_dashboard
from selfdebug.bot.triggers.decide import Ask, Facts
from selfdebug.bot.triggers.failures import (
    Background,
    CiFailure,
    FailedJob,
    change_of,
    failures_of,
    read_failed_jobs,
)
from selfdebug.bot.triggers.handover import (
    CI_KEY,
    Close,
    Handover,
    Note,
    Propose,
    Report,
    Rerun,
    Thread,
)
from selfdebug.bot.triggers.known_fixes import Claims, Item, KnownFixes, attempts_in
from selfdebug.bot.triggers.ledger import Ledger
from selfdebug.bot.triggers.runs import RED, RedPull, Run, tests_a_branch
from selfdebug.bot.triggers.work import Repair, RunOrder, WorkOrder, WorkResult
from selfdebug.sandbox.contract import Cancelled, SandboxError

MAX_REVISIONS = 2
POLL_SECONDS = 30
MAX_POLLS = 120
_POLLS_FOR_A_START = 4
_RUNS_READ = 100
_NAMED = 5
_REVISION_KEY = "revision-"
_NO_VERDICT = ("skipped", "neutral", "stale")
_STATES = {"success": "Passed", "": "Still running", HELD: "Waiting for approval"}
_ASK = "For another try, comment `/selfdebug` with a hint."
_TAKEN_OVER = (
    "Someone else has pushed to this branch, so it is left alone. For a commit on top, comment "
    "`/selfdebug`."
)
_GUIDANCE = (
    "The earlier patch is already applied, and with it CI fails as shown. Change what it got "
    "wrong or left undone, and keep what it fixed."
)


def handle_run(event: Event, context: Context, run_order: RunOrder) -> Handover:
    """A `workflow_run` event. On any branch but ours, it is a matter of red CI."""
    run = red_ci.run_in(event, context)
    if run.from_fork or not run.branch.startswith(BRANCH_PREFIX):
        return red_ci.handle_run(run, context, run_order)
    if not tests_a_branch(context, run):
        return Handover.skipped(f"The run of {run.workflow} is not CI that selfdebug watches.")
    return _follow(context, run.branch, run_order, run)


def handle_sweep(event: Event, context: Context, run_order: RunOrder) -> Handover:
    """A sweep, which also catches up on CI whose end no event told of; or a wait for such CI."""
    if branch := (event.payload.get("inputs") or {}).get(FOLLOW_INPUT):
        return _follow(context, str(branch), run_order, wait=True)
    swept = sweep.handle(event, context, run_order)
    closed = {step.number for step in swept.steps if isinstance(step, Close)}
    redone = {step.target.branch for step in swept.steps if isinstance(step, Propose)}
    steps = list(swept.steps)
    try:
        with suppress(Refused):
            steps += red_ci.handle_unstarted(context, run_order)
        for pull in list(our_pulls(context.client, context.repo)):
            if context.observer.cancelled():
                break
            if pull.marker and pull.number not in closed and pull.branch not in redone:
                spent = Handover.skipped("", *steps).records
                follower = _Follower(context, pull, pull.marker, run_order, spent)
                with suppress(Refused):  # Actions is off, or closed to this token.
                    steps += follower.act(follower.runs()).steps
    except (SelfdebugError, SandboxError, Cancelled) as error:
        # What the sweep has paid for is still handed over.
        problem = redact(str(error), context.settings.secrets)
        context.observer.say(f"CI on the open pull requests was not followed: {problem}")
    return replace(swept, steps=tuple(steps))


def background_of_fix(context: Context, marker: Marker, checkout: Checkout) -> Background:
    """A revision may no more undo the pull request that it is for than the first patch could."""
    path = f"/repos/{context.repo}/pulls/{marker.source:d}"
    if not (marker.source and context.client.find(path)):
        return Background()
    into = Checkout(checkout.folder, checkout.merge.base) if checkout.merge else checkout
    paths = tuple(file["filename"] for file in context.client.pages(f"{path}/files"))
    return Background(change=replace(change_of(context, marker.source, into), paths=paths))


def _follow(
    context: Context, branch: str, run_order: RunOrder, *told: Run, wait: bool = False
) -> Handover:
    pulls = find_pulls(context.client, context.repo, branch)
    pull = next((pull for pull in pulls if pull.is_open), None)
    if not (pull and pull.marker):
        return Handover.skipped("selfdebug's own pull request from that branch is not open.")
    follower = _Follower(context, pull, pull.marker, run_order)
    runs = follower.runs(*told)
    for polls in range(MAX_POLLS if wait else 0):
        going = [run for run in runs if run.conclusion != HELD]
        if all(run.conclusion for run in going) if going else polls >= _POLLS_FOR_A_START:
            break
        context.client.sleep(POLL_SECONDS)
        runs = follower.runs()
    return follower.act(runs)


@dataclass(frozen=True)
class _Follower:
    context: Context
    pull: Pull
    marker: Marker
    run_order: RunOrder
    spent: Sequence[RunRecord] = ()
    """By this job, and so not yet noted on GitHub."""

    def runs(self, *told: Run) -> list[Run]:
        """The latest run of each workflow and event on the head. A list can lag behind `told`."""
        context, pull = self.context, self.pull
        path = f"/repos/{context.repo}/actions/runs"
        items = context.client.pages(path, key="workflow_runs", head_sha=pull.head)
        every = sorted(
            (*map(Run.of, islice(items, _RUNS_READ)), *told), key=lambda run: (run.id, run.attempt)
        )
        latest = {
            (run.workflow_id, run.event): run
            for run in every
            if (run.commit, run.branch, run.from_fork) == (pull.head, pull.branch, False)
        }
        runs = [run for run in latest.values() if tests_a_branch(context, run)]
        # One that we started stands in for the same workflow's run that waits for approval.
        begun = {run.workflow_id for run in runs if run.conclusion != HELD}
        return [
            run
            for run in runs
            if run.conclusion not in _NO_VERDICT
            and not (run.conclusion == HELD and run.workflow_id in begun)
        ]

    def act(self, runs: Sequence[Run]) -> Handover:
        if not runs:
            return Handover.skipped(f"No CI has run on {self.pull.head[:7]}.")
        red = [run for run in runs if run.conclusion in RED]
        if not red:
            note = self._note(self._progress(runs))
            return Handover.skipped(note.text, note)
        answered = {key for comment in self._comments for key in comment.marker.answered}
        answers: list[_Answer] = []
        for run in red:
            if _key(run) not in answered or self.context.is_retry:
                answers.append(self._answer(run))
                if answers[-1].record:  # CI on the revision will show what is left.
                    break
        if not answers:
            return Handover.skipped(f"The red CI on {self.pull.head[:7]} has had its answer.")
        said = (f"{answer.run.workflow}: {answer.text}" for answer in answers)
        note = self._note(
            "\n\n".join([f"CI is red on {self.pull.head[:7]}: {_names(red)} failed.", *said]),
            *(_key(answer.run) for answer in answers if answer.is_final),
        )
        reruns = (Rerun(run=answer.run.id) for answer in answers if answer.may_pass_again)
        last = answers[-1]
        note = replace(note, see=max(answer.see for answer in answers))
        steps = (*reruns, note, *filter(None, [last.step]))
        handover = Handover.of(last.record, *steps) if last.record else Handover.skipped("", *steps)
        return replace(handover, summary=single_line(note.text, 1000))

    def _progress(self, runs: Sequence[Run]) -> str:
        commit = self.pull.head[:7]
        if all(run.conclusion == "success" for run in runs):
            return f"CI is green on {commit}: {_names(runs)} passed."
        groups: dict[str, list[Run]] = {}
        for run in runs:
            groups.setdefault(_STATES.get(run.conclusion, "Ended with no result"), []).append(run)
        parts = [f"{state}: {_names(group)}." for state, group in sorted(groups.items())]
        how = [HOW_TO_START] if _STATES[HELD] in groups else []
        return " ".join([f"CI has not finished on {commit}.", *parts, *how])

    def _note(self, text: str, *answers: str) -> Note:
        thread = Thread(self.pull.number, CI_KEY, answers=answers)
        text = redact(text, self.context.settings.secrets)
        return Note(thread=thread, text=text, head=self.pull.head)

    def _answer(self, run: Run) -> "_Answer":
        context = self.context
        with Remote.temporary(context.client, context.repo) as remote:
            if self.marker.commit != self.pull.head or not is_sealed(remote, self.pull.head):
                return _Answer(run, _TAKEN_OVER)
            start = start_of_fix(remote, self.pull, self.marker)
            patch = diff_between(remote, start, self.pull.head)
        jobs = read_failed_jobs(context, run)
        failures = failures_of(context, run, self._red_pull, jobs)[: red_ci.MAX_FAILURES]
        left = _what_is_left(jobs)
        if failures and self._revisions >= MAX_REVISIONS:
            return _Answer(run, f"{left} All {MAX_REVISIONS} revisions are used up. {_ASK}")
        ledger = reduce(Ledger.plus, self.spent, Ledger.read(context, before_run=run.id))
        if failures and (cap := ledger.cap_reached(context.config)):
            return _Answer(run, f"{left} {cap}", is_final=False)
        results: list[WorkResult] = []
        for failure in failures:
            results.append(result := self.run_order(self._order(run, failure, patch, ledger)))
            if result.repairs:
                return self._revised(run, result.repairs[0], left, result.notes)
            if result.interruption:
                raise result.interruption
            if (record := result.verdict) and record.outcome is Outcome.ERROR:
                return _Answer(run, f"{left} {record.message}.", is_final=False, record=record)
        why = dict.fromkeys(sentence for result in results for sentence in self._why_not(result))
        text = redact(" ".join([left, *why]), [s for result in results for s in result.secrets])
        fixes = (skip.claim.pull for result in results for skip in result.skips if skip.claim)
        again = red_ci.may_pass_again(run, jobs, results)
        return _Answer(run, text, may_pass_again=again, see=next(fixes, 0))

    def _order(self, run: Run, failure: CiFailure, patch: str, ledger: Ledger) -> WorkOrder:
        order = red_ci.unasked_order(self.context, run, self._red_pull, failure)
        key = f"{_REVISION_KEY}{run.id}-{run.attempt}"
        return replace(
            order,
            ask=Ask.REVISION,
            configs=tuple(map(ledger.narrow, order.configs)),
            task=replace(order.task, guidance=_GUIDANCE, earlier_patch=patch),
            background=partial(background_of_fix, self.context, self.marker),
            recall=partial(self._recall, failure.merge_into),
            tip_only=False,
            target=Target(
                repo=self.context.repo,
                base=self.pull.base,
                fingerprint=self.marker.fingerprint,
                branch=self.pull.branch,
                on_top=True,
                revision=self._revisions + 1,
            ),
            thread=replace(order.thread, key=key, answers=(_key(run),)),
        )

    def _recall(self, merged_with: str, items: Sequence[Item]) -> Facts:
        """What tells the failures that the patch caused or left from those of its base."""
        context, pull, marker = self.context, self.pull, self.marker
        client, repo = context.client, context.repo
        number = marker.source or find_dashboard(client, repo)
        comments = our_comments(client, repo, number) if number else []
        with Remote.temporary(client, repo) as remote:
            base = merged_with or start_of_fix(remote, pull, marker)
            claims = Claims(context, remote, pull.base, base).on(items, comments)
            # The base's other failures are left to this patch only while nothing has come since.
            has_moved = common_ancestor(remote, base, marker.base) != base
        is_for_issue = find_issue(client, repo, marker.source) is not None
        known = KnownFixes(
            commit=marker.base,
            claims=tuple(claim for claim in claims if claim.branch != pull.branch),
            attempts=tuple(attempts_in(context, comments)),
        )
        return Facts(
            ask=Ask.REVISION,
            known=known,
            aimed_at=frozenset(marker.tests),
            base=base if has_moved or is_for_issue else "",
        )

    def _revised(self, run: Run, done: Repair, left: str, notes: tuple[str, ...]) -> "_Answer":
        record, count = done.record, f"Revision {self._revisions + 1} of {MAX_REVISIONS}"
        # The revision's own comment answers the run, unless its delivery has to be tried again.
        answer = partial(_Answer, run, is_final=False, record=record)
        if record.patch:
            target = replace(done.target, notes=notes)
            step = Propose(record=record, target=target, thread=done.thread)
            return answer(f"{left} {count} is proven, and has a comment of its own.", step=step)
        thread = replace(done.thread, answers=()) if record.retryable else done.thread
        notes = ("The pull request stays as it was.", *notes)
        report = Report(record=record, thread=thread, notes=notes)
        return answer(f"{left} {count} gave no proven fix. {_ASK}", step=report)

    def _why_not(self, result: WorkResult) -> Iterator[str]:
        if result.conflict:
            yield f"{result.conflict}."
        elif result.verdict:
            yield f"{result.verdict.message.rstrip('.')}."
        elif not result.skips:
            yield "It does not fail here, so no revision could be proven."
        for skip in result.skips:
            what = skip.item.what if skip.item else "It"
            yield f"{what} fails on {self.pull.base} too, so this patch is not the cause."

    @cached_property
    def _comments(self) -> list[Comment]:
        return our_comments(self.context.client, self.context.repo, self.pull.number)

    @cached_property
    def _red_pull(self) -> RedPull:
        path = f"/repos/{self.context.repo}/pulls/{self.pull.number}"
        return RedPull.of(self.context.client.get(path))

    @property
    def _revisions(self) -> int:
        """Those that were paid for. The PR itself counts the pushed ones, should a comment go."""
        ours = (c.marker for c in self._comments if c.marker.fingerprint.startswith(_REVISION_KEY))
        paid = sum(
            any(e.tokens or not (e.idle or marker.outcome == Outcome.ERROR) for e in marker.spend)
            for marker in ours
        )
        return max(paid, self.marker.revisions)


@dataclass(frozen=True)
class _Answer:
    """What came of one red run."""

    run: Run
    text: str
    is_final: bool = True
    """The run needs no second look."""
    may_pass_again: bool = False
    see: int = 0
    """Another PR of ours, which is for that failure."""
    record: RunRecord | None = None
    step: Propose | Report | None = None


def _key(run: Run) -> str:
    return f"runs/{run.id}.{run.attempt}"


def _names(runs: Iterable[Run]) -> str:
    return ", ".join(dict.fromkeys(single_line(run.workflow, 100) for run in runs))


def _what_is_left(jobs: Sequence[FailedJob]) -> str:
    def of(job: FailedJob) -> str:
        tests = [single_line(failure.test, 200) for failure in job.report.failures]
        more = " and others" if len(tests) > _NAMED else ""
        return f"{job.name}: {', '.join(tests[:_NAMED])}{more} failed" if tests else job.says

    return " ".join(f"{of(job).rstrip('.')}." for job in jobs[:_NAMED]) or "No job of it failed."
