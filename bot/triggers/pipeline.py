"""An event from trigger to hand-over. Nothing here, or in a trigger, pushes.

A trigger reads its event and describes the work as a `WorkOrder`. The pipeline checks the commit
out, runs the tests, recalls what GitHub holds, asks `decide` about each cause or issue, and
repairs. The trigger then words the result as the steps of a hand-over.

The order's fields that change the path:
- `ask`: a person asked, so one repair is made, whatever was tried before.
- `as_given`: repair the task at once, without sorting its failures into causes.
- `tip_only`: stop if a newer commit has reached the branch.
- `in_job`: we are a step of the failed CI job, and use its environment.
- `background`: fetches the PR's change and the last green run, for a repair's task.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial, reduce

from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import Baseline, targets
from selfdebug.bot.diagnosis.causes import as_cause, is_plainly_one_cause
from selfdebug.bot.errors import ConfigError, EnvironmentFault, SelfdebugError
from selfdebug.bot.github.checkout import Checkout, check_out
from selfdebug.bot.github.commits import Conflict, common_ancestor
from selfdebug.bot.github.issues import Comment, our_comments
from selfdebug.bot.github.markers import Conditions, Marker
from selfdebug.bot.github.pulls import our_pulls
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.programmers.choose import choose_programmer
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.task import Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.mend_setup import setup_fault
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.triggers import commands, follow, sweep
from selfdebug.bot.triggers.conditions import conditions_of, config_under
from selfdebug.bot.triggers.context import Context, Event
from selfdebug.bot.triggers.dashboard import find_dashboard
from selfdebug.bot.triggers.decide import Ask, Facts, decide, decide_from_log
from selfdebug.bot.triggers.handover import Handover, opens_pull, status_marker
from selfdebug.bot.triggers.known_fixes import (
    Claim,
    Claims,
    Item,
    KnownFixes,
    State,
    attempts_in,
    cause_item,
)
from selfdebug.bot.triggers.ledger import Ledger
from selfdebug.bot.triggers.precedents import precedents_for
from selfdebug.bot.triggers.runs import overtaken
from selfdebug.bot.triggers.unsteady import with_unsteady
from selfdebug.bot.triggers.work import Repair, RunOrder, WorkOrder, WorkResult
from selfdebug.sandbox.contract import Cancelled, Isolation, SandboxError
from selfdebug.sandbox.files import temporary_folder

TRIGGERS: dict[str, Callable[[Event, Context, RunOrder], Handover]] = {
    "workflow_run": follow.handle_run,
    "issue_comment": commands.handle,
    "pull_request_review_comment": commands.handle,
    "schedule": follow.handle_sweep,
    "workflow_dispatch": follow.handle_sweep,
}
_ERRORS = (SandboxError, SelfdebugError, Cancelled)


def handle_event(event: Event, context: Context) -> Handover:
    trigger = TRIGGERS.get(event.name)
    if trigger is None:
        return Handover.skipped(f"selfdebug does nothing on the event {event.name}.")
    try:
        return trigger(event, context, Pipeline(context).run)
    except (SelfdebugError, SandboxError) as error:
        summary = redact(str(error), context.settings.secrets)
        return Handover(outcome="error", summary=summary, retryable=error.retryable)


class Pipeline:
    """Runs the orders of one event. They share the day's budget, and repair no test twice."""

    def __init__(self, context: Context) -> None:
        self._context = context
        # What `decide` sees. Each step that learns something replaces it with a fuller copy.
        self._facts = Facts()
        self._records: list[RunRecord] = []
        self._red_run = 0

    def run(self, order: WorkOrder) -> WorkResult:
        result = WorkResult(secrets=self._context.settings.secrets)
        self._red_run = order.red_run
        # Only the tests dealt with, and a stop, carry over from the event's earlier orders.
        self._facts = Facts(ask=order.ask, done=self._facts.done, stopped=self._facts.stopped)
        try:
            with ExitStack() as resources:
                self._run(order, result, resources)
        except _ERRORS as error:
            if not self._records:
                raise
            result.interruption = error  # What has been paid for is still handed over.
        return result

    def _run(self, order: WorkOrder, result: WorkResult, resources: ExitStack) -> None:
        context = self._context
        remote = resources.enter_context(Remote.temporary(context.client, context.repo))
        claims = Claims(context, remote, order.target.base, order.commit)

        # The names in CI's log may settle it without a sandbox.
        if order.ci and not order.ask:
            pending = claims.pending_fixes(self._comments(order))
            known = KnownFixes(commit=order.commit, claims=pending)
            self._learn(order, remote, known)
            result.skips = decide_from_log(order.task.reported, self._facts)
            if result.skips:
                return

        # Check out.
        checkout = order.checkout or resources.enter_context(_clone(context, order))
        if isinstance(checkout, Conflict):
            result.conflict = checkout.message
            return
        result.notes = checkout.notes
        if order.as_given:
            workspace = resources.enter_context(_workspace(context, order, checkout))
            task = order.background(checkout).on(order.task)
            result.repairs.append(self._repair(order, workspace, checkout, task))
            return

        # Run the tests, which costs no tokens.
        early = bool(order.task.reported) and not (order.sweep or order.unsteady)
        early &= self._has_model(context.config)
        workspace, baseline = resources.enter_context(_tested(context, order, checkout, early))
        if not isinstance(baseline, Baseline):
            if order.sweep:
                raise baseline
            result.verdict = self._keep(_error_record(workspace, order.task, checkout, baseline))
            return
        result.config, result.baseline = workspace.config, baseline
        result.secrets = workspace.secrets
        causes = (cause_item(as_cause(group)) for group in targets(order.task, baseline))
        result.items = [*with_unsteady(list(causes), order.unsteady, baseline), *order.issues]
        fault = None if result.items or order.sweep else setup_fault(workspace, order.task)
        if fault and fault.failure and self._has_model(workspace.config):
            # What is red shows only once a repair has mended the set-up. That costs tokens too.
            item = cause_item(as_cause((fault.failure,)))
            result.items = [replace(item, is_setup=True)]
        if not (result.items or order.sweep):
            # None of them is red, so this only puts the verdict on record.
            result.verdict = self._keep(repair(workspace, order.task))
            return

        # Recall. GitHub is read afresh, since the suite may have run for long.
        if order.recall:
            self._facts = order.recall(result.items)
        elif order.ask is not Ask.NAMED_RUN:
            self._recall(order, result, claims, checkout, baseline)

        # Decide and repair.
        self._repair_items(order, result, workspace, checkout)

    def _repair_items(
        self, order: WorkOrder, result: WorkResult, workspace: Workspace, checkout: Checkout
    ) -> None:
        def rank(item: Item) -> tuple[bool, bool]:
            # New work goes before retries, or what cannot be fixed would use up the caps daily.
            will_repair = decide(item, self._facts) is None
            return will_repair, bool(result.known.last_attempt(item))

        background = cache(lambda: order.background(checkout))
        for item in sorted(result.items, key=rank):
            skip = decide(item, self._facts)
            if skip is None:
                # The expensive facts are gathered only for an item that would be repaired.
                self._learn_base_and_tip(order, workspace)
                skip = decide(item, self._facts)
            if skip:
                result.skips.append(skip)
                # A later order of this event need not consider these tests again.
                self._facts = replace(self._facts, done=self._facts.done.union(item.task.tests))
                continue
            if order.ask:
                # If every cause is open to it, the repair may turn any one of them green.
                task = replace(order.task, tests=item.task.tests) if result.skips else order.task
                task = background().on(task)
                result.repairs.append(self._repair(order, workspace, checkout, task))
                return
            self._context.observer.say(redact(f"Repairing {item.what}", result.secrets))
            task = order.task if item.is_setup else result.known.task(item, result.items)
            task = task if item.issue else background().on(task)
            done = self._repair(order, workspace, checkout, task)
            if item.is_setup and done.record.proof and done.record.cause:
                item, result.baseline = cause_item(done.record.cause), workspace.baseline(task)
                result.items = [item]
            if result.baseline and result.baseline.is_partial:
                result.baseline = workspace.first_look(order.task) or workspace.baseline(order.task)
                if not targets(order.task, result.baseline):  # The other tests told another story.
                    result.items, result.verdict = [], done.record
                    return
            self._file(order, result, item, done)

    def _repair(
        self, order: WorkOrder, workspace: Workspace, checkout: Checkout, task: Task
    ) -> Repair:
        config = workspace.config if order.ask else self._ledger.narrow(workspace.config)
        if self._has_model(config):
            task = replace(task, precedents=precedents_for(self._context, task))
        record = self._keep(repair(workspace, task, config), task.tests)
        conditions = conditions_of(self._context, record, workspace.config, order.job)
        target = replace(order.target, merge=checkout.merge, conditions=conditions)
        return Repair(record, target, order.thread)

    def _has_model(self, config: Config) -> bool:
        return config.programmer != "search" and bool(config.model or self._context.settings.model)

    def _keep(self, record: RunRecord, tests: Iterable[str] = ()) -> RunRecord:
        self._records.append(record)
        # Marks its tests as dealt with, and stops the rest if they would end the same way.
        self._facts = self._facts.after(tests, record)
        return record

    def _file(self, order: WorkOrder, result: WorkResult, item: Item, done: Repair) -> None:
        """Addresses an item's repair, and counts it in the decisions that follow."""
        record, known, config = done.record, result.known, self._context.config
        own, redo = known.thread(item), known.to_redo(item)
        thread = own if item.issue else replace(order.thread, key=own.key)
        target = replace(done.target, fingerprint=own.key, branch=redo.branch if redo else "")
        if item.issue:
            target = replace(target, source=item.issue, closes=True)
        if order.tip_only and record.proof and result.baseline:
            files = {test.path for test in result.baseline.red if test.id in record.proof.tests}
            target = replace(target, undisturbed=(*record.proof.files, *sorted(files)))
        result.repairs.append(Repair(record, target, thread))

        marker = replace(status_marker(own, record), base=order.commit)
        pulls_left = self._facts.pulls_left
        if record.proof and opens_pull(config.deliver, on_pull=bool(order.pull)):
            claim = redo or Claim(state=State.OPEN, fingerprint=own.key, issue=item.issue)
            claim = replace(claim, state=State.OPEN, tests=frozenset(marker.tests), marker=marker)
            result.known = known.with_claim(claim)
            if pulls_left and not redo:
                pulls_left -= 1
        else:
            result.known = known.with_attempt(marker)
        # The next item is decided with this repair's fix or attempt, and its cost, counted.
        cap = self._ledger.cap_reached(config)
        self._facts = replace(self._facts, known=result.known, pulls_left=pulls_left, daily_cap=cap)

    # Gathering the facts that `decide` needs.

    def _recall(
        self,
        order: WorkOrder,
        result: WorkResult,
        claims: Claims,
        checkout: Checkout,
        baseline: Baseline,
    ) -> None:
        context = self._context
        comments = self._comments(order) + _comments_on(context, (i.issue for i in order.issues))
        pending = claims.pending_fixes(comments)
        if order.sweep:
            rerun = cache(partial(_baseline_under, context, order, checkout, baseline))
            review = sweep.Review(context, order.commit, baseline, rerun)
            pending, result.closings, pulls_left = review.of_all(pending, claims.remote)
            # Only a sweep caps its open PRs, and the review has just counted them.
            self._facts = replace(self._facts, pulls_left=pulls_left)
            unlabelled = sweep.issues_to_redo(context, pending, order.issues)
            comments += _comments_on(context, (item.issue for item in unlabelled))
            result.items += unlabelled
        attempts = () if order.ask else attempts_in(context, comments)
        result.known = KnownFixes(
            commit=order.commit,
            claims=(*pending, *claims.human_vetoes(result.items, pending)),
            attempts=tuple(_as_on_this_commit(each, order) for each in attempts),
        )
        self._learn(order, claims.remote, result.known, result.items)

    def _learn(
        self, order: WorkOrder, remote: Remote, known: KnownFixes, items: Iterable[Item] = ()
    ) -> None:
        """Adds the cheap facts: known fixes, the daily caps, and our fixes for a PR's base."""
        context, facts = self._context, replace(self._facts, known=known)
        if not order.ask:
            issue = next((item.task for item in items if item.issue), None)
            facts = replace(
                facts,
                daily_cap=self._ledger.cap_reached(context.config),
                needs_model=_programmer_error(context, issue) if issue else "",
            )
        if (pull := order.pull) and not facts.base:
            fixes = tuple(
                Claim.of(State.OPEN, fix, fix.marker)
                for fix in our_pulls(context.client, context.repo)
                if fix.marker and fix.base == pull.base
            )
            base = order.merge_into or common_ancestor(remote, order.commit, pull.base_commit)
            facts = replace(facts, base_fixes=fixes, base=base)
        self._facts = facts

    def _learn_base_and_tip(self, order: WorkOrder, workspace: Workspace) -> None:
        """Adds the expensive facts: what fails on a PR's base, and whether the branch moved."""
        context, facts = self._context, self._facts
        if order.pull and facts.base and facts.red_on_base is None:
            context.observer.say(f"Checking whether {order.pull.base} is red too")
            on_base = replace(
                order, commit=facts.base, merge_into="", configs=(workspace.config,), in_job=False
            )
            facts = replace(facts, red_on_base=_red_tests(context, on_base))
        if order.tip_only:
            facts = replace(facts, overtaken=overtaken(context, order.target.base, order.commit))
        self._facts = facts

    def _comments(self, order: WorkOrder) -> list[Comment]:
        context = self._context
        number = order.thread.number or find_dashboard(context.client, context.repo)
        return _comments_on(context, [number])

    @property
    def _ledger(self) -> Ledger:
        return reduce(Ledger.plus, self._records, self._ledger_at_start)

    @cached_property
    def _ledger_at_start(self) -> Ledger:
        return Ledger.read(self._context, before_run=self._red_run)


def repair_locally(workspace: Workspace) -> Iterator[RunRecord]:
    """The same loop for a folder on this machine, of which GitHub knows nothing."""
    baseline, facts = workspace.baseline(), Facts()
    for item in map(cause_item, baseline.causes):
        if not decide(item, facts):
            yield (record := repair(workspace, item.task))
            facts = facts.after(item.task.tests, record)
    if baseline.flaky or not baseline.causes:
        # Nothing here is red, so this only puts the verdict on record.
        yield repair(workspace, Task(tests=baseline.flaky))


def _as_on_this_commit(attempt: Marker, order: WorkOrder) -> Marker:
    """An attempt on the PR's present head counts as one on the order's commit.

    A push run tests that head and a pull_request run its merge, so the commits that they note
    differ. Both note the head as their digest.
    """
    head = order.thread.digest
    is_same_head = head and attempt.digest == head
    return replace(attempt, base=order.commit, digest="") if is_same_head else attempt


def _comments_on(context: Context, numbers: Iterable[int]) -> list[Comment]:
    client, repo = context.client, context.repo
    return [each for n in numbers if n for each in our_comments(client, repo, n)]


def _programmer_error(context: Context, task: Task) -> str:
    try:
        choose_programmer(context.config, context.settings, task)
    except ConfigError as error:
        return str(error)
    return ""


# Checking out and running the tests.


@contextmanager
def _clone(context: Context, order: WorkOrder) -> Iterator[Checkout | Conflict]:
    with temporary_folder() as folder:
        yield check_out(
            context.client,
            context.repo,
            folder,
            order.commit,
            merge_into=order.merge_into,
            fork_pull=order.fork_pull,
        )


def _workspace(
    context: Context, order: WorkOrder, checkout: Checkout, config: Config | None = None
) -> Workspace:
    """A fork gets a cache of its own, and none of the operator's credentials for indexes."""
    settings, fork_pull = context.settings, order.fork_pull
    if fork_pull and settings.isolation is Isolation.NONE:
        raise EnvironmentFault(
            "with no sandbox, a fork's code could read the token; use docker or bubblewrap"
        )
    return Workspace(
        checkout.folder,
        config or order.configs[0],
        replace(settings, index_credentials=False) if fork_pull else settings,
        order.observer or context.observer,
        job=order.job,
        name=f"{context.repo}#{fork_pull}" if fork_pull else context.repo,
        # By id, since a deleted repo's name can be taken by a stranger.
        cache_scope=f"{context.repository['id']}#{fork_pull}",
        branch=order.target.branch or order.target.base,
        own_checkout=checkout is order.checkout,
        # The job's earlier steps may have changed its files.
        commit=checkout.commit if order.in_job else "",
        calls=context.calls,
    )


@contextmanager
def _tested(
    context: Context, order: WorkOrder, checkout: Checkout, early: bool = False
) -> Iterator[tuple[Workspace, Baseline | BaseException]]:
    """Under the first config with which the tests run; failing that, with the last one's error."""
    for tried, config in enumerate(order.configs, 1):
        with _workspace(context, order, checkout, config) as workspace:
            try:
                part = workspace.first_look(order.task) if early else None
                # Each cause gets its own repair, and only the other tests tell causes apart.
                if part and not is_plainly_one_cause(part.red, part.coverage, part.test_files):
                    part = None
                found: Baseline | BaseException = part or workspace.baseline(order.task)
            except _ERRORS as error:
                if tried < len(order.configs) and not isinstance(error, Cancelled):
                    if order.in_job:
                        context.observer.say("The tests do not run in the job's environment")
                    continue
                found = error
            yield workspace, found
            return


def _error_record(
    workspace: Workspace, task: Task, checkout: Checkout, error: BaseException
) -> RunRecord:
    """The record that a repair would have left, without building the environment again."""
    with workspace.recording(task, workspace.config) as recorder:
        recorder.update(commit=checkout.commit)
        raise error  # `recording` catches it, and makes it the record's outcome.
    return recorder.record


def _red_tests(context: Context, order: WorkOrder) -> frozenset[str]:
    """Empty if the tests cannot run."""
    with _clone(context, order) as checkout:
        if isinstance(checkout, Checkout):
            with _tested(context, order, checkout) as (_, baseline):
                if isinstance(baseline, Baseline):
                    return frozenset(test.id for test in baseline.red)
    return frozenset()


def _baseline_under(
    context: Context, order: WorkOrder, checkout: Checkout, usual: Baseline, conditions: Conditions
) -> Baseline | None:
    """Runs the tests as an earlier proof did. None if they cannot be run so."""
    try:
        config, job = config_under(conditions, context.config)
        if config.recipe == context.config.recipe and not job:
            return usual
        with _workspace(context, replace(order, job=job), checkout, config) as workspace:
            return workspace.baseline(order.task)
    except (SandboxError, SelfdebugError) as error:
        problem = redact(str(error), context.settings.secrets)
        context.observer.say(f"A pull request stays open, as its proof cannot be rerun: {problem}")
        return None
