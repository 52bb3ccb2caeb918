"""Runs a published set, with a progress bar, and reports it."""

import json
import shlex
import threading
import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import click
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from selfdebug.bot.cli.display import make_console, plain
from selfdebug.bot.cli.main import INTERRUPTED
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Reason
from selfdebug.bot.records.store import new_record, writing
from selfdebug.bot.records.wording import cost
from selfdebug.bot.research.bench import datasets
from selfdebug.bot.research.bench.samples import BenchSample, finished, identity, take_samples
from selfdebug.bot.research.bench.scores import Scores, plot, score
from selfdebug.bot.research.bench.tune import config_of, tune
from selfdebug.bot.research.solve.jsonl import FORMAT_VERSION, Journal
from selfdebug.bot.research.solve.problem import Method, Problem
from selfdebug.bot.research.solve.sandboxes import SandboxPool
from selfdebug.bot.research.solve.solver import Solver
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.settings import Settings

_OTHER_WORK = (
    "give that flag as it was (--no-fresh-start for a fresh_start_after of None), "
    "or name another folder with --out"
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    data: Path
    limit: int | None
    seed: int | None
    samples: int
    jobs: int
    out: Path | None
    tune: Path | None
    as_json: bool


def run(plan: Plan, method: Method, settings: Settings) -> int:
    if plan.tune:
        config_of(plan.tune)
    everything = datasets.load(plan.name, plan.data)
    problems = datasets.in_one_environment(datasets.pick(everything, plan.limit, plan.seed))
    folder = plan.out or settings.home / "bench" / f"{plan.name}-{new_record('').id}"
    what = identity(plan.name, everything, settings.model, method)
    resume = f"resume with --out {shlex.quote(str(folder))}"
    started, stop, interrupted = time.monotonic(), threading.Event(), False
    with (
        closing(Solver.client_for(settings)) as client,
        Journal(folder / "samples.jsonl", what, asdict(Method()), _OTHER_WORK) as book,
        SandboxPool(settings, on_warning=_warn, cancelled=stop.is_set) as lab,
    ):
        samples = finished(book, problems, plan.samples)
        try:
            _complete(samples, problems, plan, Solver(client, lab, settings, method), book, stop)
        except KeyboardInterrupt:
            interrupted = True
        except SelfdebugError as error:
            raise SelfdebugError(f"{error}; then {resume}" if samples else str(error)) from error
    order = {problem.id: place for place, problem in enumerate(problems)}
    samples.sort(key=lambda sample: (order[sample.task_id], sample.sample))
    scores = score(samples, method)
    report = {
        "format_version": FORMAT_VERSION,
        **what,
        **asdict(scores),
        "seconds": round(time.monotonic() - started, 3),
        "interrupted": interrupted,
        "folder": str(folder),
        "results": [_result(sample) for sample in samples],
    }
    title = f"{plan.name}, {counted(scores.tasks, 'task')}: {settings.model}"
    _save(folder / "report.json", json.dumps(report, indent=2) + "\n")
    _save(folder / "attempts.svg", plot(scores, title))
    if plan.as_json:
        click.echo(json.dumps(report, indent=2))
    elif samples:
        _show(scores, title, samples, time.monotonic() - started)
    _note(f"Interrupted; {resume}" if interrupted else f"Samples, report and plot: {folder}")
    if plan.tune and not interrupted:
        _tune(plan.tune, scores.fresh_start_after)
    return INTERRUPTED if interrupted else 0


def _complete(
    samples: list[BenchSample],
    problems: list[Problem],
    plan: Plan,
    solver: Solver,
    book: Journal,
    stop: threading.Event,
) -> None:
    have = {(sample.task_id, sample.sample) for sample in samples}
    wanted = [(p, n) for p in problems for n in range(plan.samples) if (p.id, n) not in have]
    if have:
        _note(f"Resuming: {counted(len(have), 'sample')} done, {len(wanted):,} to go")
    if not wanted:
        return
    if packages := problems[0].packages:
        _note(f"Preparing the {counted(len(packages), 'package')} that these tasks use")
    solver.sandboxes.environment(packages, problems[0].pins)
    console, total = make_console(stderr=True), len(have) + len(wanted)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        row, lock = bar.add_task(plan.name, total=total, completed=len(have)), threading.Lock()

        def done(sample: BenchSample) -> None:
            with lock:
                samples.append(sample)
                solved = sum(each.solved for each in samples)
                bar.update(row, advance=1, description=f"{solved} solved")
                if not console.is_terminal and len(samples) % (total // 20 + 1) == 0:
                    _note(f"{len(samples)} of {total} samples, {solved} solved")

        observer = Observer(on_warning=_warn, cancelled=stop.is_set)
        take_samples(solver, wanted, book, jobs=plan.jobs, stop=stop, observer=observer, done=done)


def _result(sample: BenchSample) -> dict[str, object]:
    return {
        "task_id": sample.task_id,
        "sample": sample.sample,
        "solved": sample.solved,
        "reason": sample.record.reason,
        "attempts": len(sample.record.rounds),
        "tests": len(sample.passed),
        "tests_passed": sum(sample.passed),
        "seen": sample.seen,
    }


def _show(scores: Scores, title: str, samples: list[BenchSample], seconds: float) -> None:
    console = make_console()
    console.print(plain(single_line(title), "bold"))
    console.print(f"Solved {scores.solved} of {scores.tasks}. In brackets, 95% intervals.\n")
    passes = Table("", "First attempt", "After debugging", box=None, pad_edge=False)
    for k, after in scores.pass_at.items():
        passes.add_row(f"pass@{k}", str(scores.first_attempt_pass_at[k]), str(after))
    attempts = Table("Attempt", "Left", "Solved", "Of those", "So far", box=None, pad_edge=False)
    for each in scores.attempts:
        if each.unsolved:
            cells = each.attempt, each.unsolved, each.solved, f"{each.normalised:.1%}", each.so_far
            attempts.add_row(*map(str, cells))
    console.print(passes, "", attempts, "")
    lines = [_decay(scores), f"The model saw {counted(scores.tests_seen, 'test')} as feedback."]
    if (unseen := scores.unseen).tests:
        kind = "held-out tests" if unseen.held_out else "tests that it did not see"
        lines[-1] += f" On the {unseen.tests:,} {kind}, pass@1 is {unseen.pass_at_1}."
    if scores.solved_afresh:
        lines.append(f"A fresh start, with no error to go by, solved {scores.solved_afresh}.")
    if stopped := sum(sample.record.reason is Reason.BUDGET for sample in samples):
        lines.append(f"{counted(stopped, 'task')} did not fit in the model's window.")
    lines.append(
        f"{cost(scores.usage)} in {counted(scores.usage.calls, 'call')}, which took "
        f"{scores.model_seconds:.1f} s in all. This run took {seconds:.1f} s."
    )
    console.print(plain("\n".join(lines)))


def _decay(scores: Scores) -> str:
    if not (decay := scores.decay):
        return "No decay can be fitted: fewer than two attempts solved anything."
    if not decay.rate:
        return "No decay: later attempts solved as large a share as earlier ones."
    line = f"Decay: {decay.initial:.1f}% · exp(-{decay.rate:.2f} t), R² = {decay.r_squared:.2f}."
    if period := scores.fresh_start_after:
        line += f" Half is lost after {counted(period, 'attempt')}: `fresh_start_after: {period}`."
    return line


def _tune(repo: Path, period: int | None) -> None:
    if period:
        _note(f"Set fresh_start_after: {period} in {tune(repo, period)}")
    else:
        _warn(
            "Warning: the config is unchanged, as this run shows no clear decay; "
            "that takes enough tasks and rounds, and no --fresh-start-after"
        )


def _save(path: Path, text: str) -> None:
    with writing(path, "fix that, and resume") as draft:
        draft.write_text(text, encoding="utf-8")


def _note(message: str) -> None:
    make_console(stderr=True).print(plain(message, "dim"), soft_wrap=True)


def _warn(message: str) -> None:
    make_console(stderr=True).print(plain(message, "yellow"))
