"""`fix --hint` and `fix --resume`: a repair that a person guides, stops and goes on with."""

from dataclasses import replace

from selfdebug.bot.cli.options import Session
from selfdebug.bot.diagnosis.tokens import fence
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.programmers.choose import choose_programmer
from selfdebug.bot.programmers.model.checkpoint import Checkpoints
from selfdebug.bot.programmers.model.prompt import render
from selfdebug.bot.records.run import Outcome, RunRecord, Verdict
from selfdebug.bot.records.store import RunStore
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.workspace import Workspace

MAX_HINT = 10_000


def steered_repair(
    workspace: Workspace, *, task: Task, session: Session, hint: str, resume: str | None
) -> RunRecord:
    """A resumed run is a new run, with a budget and rounds of its own."""
    settings, hint = workspace.settings, hint.strip()
    if len(hint) > MAX_HINT:
        raise SelfdebugError(f"the hint is over {MAX_HINT:,} characters; shorten it")
    if settings.agent and resume is not None:
        raise SelfdebugError("--resume is for selfdebug's own conversations; leave out --agent")
    needs_model = bool(hint) or resume is not None or task.flaky
    if needs_model and choose_programmer(workspace.config, settings, Task()).kind == "search":
        raise SelfdebugError("--hint, --resume and --flaky are for a model; name one with --model")
    checkpoints = Checkpoints(
        folder=settings.home / "stopped",
        run_id=lambda: session.record.id if session.record else "",
        tree=lambda: workspace.snapshot.patches.base,
    )
    earlier = None if resume is None else RunStore(settings.home).find(resume)
    if earlier:
        if earlier.outcome is Outcome.FIXED:
            raise SelfdebugError(f"run {earlier.id} is fixed; `selfdebug runs` shows its patch")
        if task.tests and (task.tests, task.flaky) != (earlier.task.tests, earlier.task.flaky):
            raise SelfdebugError(f"run {earlier.id} was about other tests; leave out --resume")
        if (
            f"\n\n{hint}\n\n" in f"\n\n{earlier.task.guidance}\n\n"
        ):  # The command was repeated as it was.
            hint = ""
        task, checkpoints = earlier.task, checkpoints.resuming(earlier.id, _news(earlier, hint))
    try:
        guidance = f"{task.guidance}\n\n{hint}".strip()
        return repair(workspace, replace(task, guidance=guidance), checkpoints=checkpoints)
    finally:
        if (record := session.record) and record.outcome is Outcome.FIXED:
            for run in filter(None, (record, earlier)):
                checkpoints.forget(run.id)
        elif record and checkpoints.holds(record.id):
            session.notes.append(f"To go on, repeat the command with --resume {record.id}")


def _news(earlier: RunRecord, hint: str) -> str:
    """What the model is told first. With nothing to tell, the calls that it last made are run."""
    last = (*earlier.test_rounds, *earlier.rounds)[-1:]
    judged = [
        past for past in last if past.verdict not in (Verdict.INTERRUPTED, Verdict.REPRODUCED)
    ]
    parts = [past.feedback or f"That round ended: {past.summary}. Try again." for past in judged]
    if hint:
        parts.append(render("guidance", text=fence(hint)))
    stopped = "The run was stopped here and now goes on. The repo's files are kept, but not /tmp."
    return "\n\n".join([stopped, *parts]) if parts else ""
