"""`selfdebug learn`: makes training data, trains a model on it, and measures the result."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.table import Table

from selfdebug.bot.cli.display import make_console, plain
from selfdebug.bot.cli.options import (
    Command,
    Finite,
    json_option,
    model_options,
    sandbox_option,
    settings_from,
)
from selfdebug.bot.cli.solve import timeout_option
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github.addresses import origin_of
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.store import RunStore, from_json, read_record
from selfdebug.bot.research.bench.datasets import SETS, in_one_environment, load, pick
from selfdebug.bot.research.bench.scores import Estimate
from selfdebug.bot.research.learn import models
from selfdebug.bot.research.learn.collect import collect, relabel
from selfdebug.bot.research.learn.evaluate import Figure, Measure, Trial, evaluate
from selfdebug.bot.research.learn.export import Fates, samples_of
from selfdebug.bot.research.learn.rewards import Scorer
from selfdebug.bot.research.learn.samples import (
    FORMAT_VERSION,
    Fate,
    read_samples,
    read_tasks,
    write_samples,
    write_tasks,
)
from selfdebug.bot.research.learn.sampling import Model, ResultCache
from selfdebug.bot.research.solve.jsonl import Journal
from selfdebug.bot.research.solve.problem import Problem
from selfdebug.bot.research.solve.sandboxes import SandboxPool
from selfdebug.bot.settings import Settings

# The runs that `selfdebug learn export` reads, each with the fate of its pull request.

Runs = Iterator[tuple[RunRecord, Fate]]


def in_files(paths: Sequence[Path], settings: Settings, warn: Callable[[str], None]) -> Runs:
    """With no path, the stored runs."""
    files = [f for p in paths for f in (sorted(p.glob("*.json")) if p.is_dir() else [p])]
    with GitHubClient.from_environ(settings.environ) as client:
        fates = Fates(client, warn)
        for file in files if paths else sorted(RunStore(settings.home).paths()):
            try:
                record = read_record(file)
            except SelfdebugError as error:
                warn(f"Warning: {error}")
            else:
                yield record, fates.of(record)


def of_the_app(settings: Settings, warn: Callable[[str], None]) -> Runs:
    # The database's libraries are slow to import.
    from selfdebug.bot.server.database.engine import finished_runs
    from selfdebug.bot.server.settings import ServerSettings

    for run_id, text, fate in finished_runs(ServerSettings.from_environ(settings.environ)):
        try:
            record = from_json(text.encode(), f"the run {run_id}")
        except SelfdebugError as error:
            warn(f"Warning: {error}")
        else:
            yield record, Fate(fate) if fate in (Fate.MERGED, Fate.CLOSED) else Fate.UNKNOWN


# The flags that several commands of `selfdebug learn` share.


def number(
    flag: str, default: int | None, help: str, least: int = 1
) -> Callable[[Command], Command]:
    kind = click.IntRange(least, 1_000_000)
    return click.option(flag, type=kind, metavar="N", default=default, help=help, show_default=True)


data_argument = click.argument("data", type=click.Path(exists=True, path_type=Path))
out_option = click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder."
)
test_share_option = click.option(
    "--test-share",
    type=Finite(0, 1),
    default=0.1,
    show_default=True,
    help="Of the tasks, for `eval`.",
)
local_option = click.option(
    "--local", is_flag=True, help="Load models from folders or the Hub, in place of an endpoint."
)
reply_tokens_option = number("--reply-tokens", 512, "The longest reply.")


def training_options(command: Command) -> Command:
    for option in (
        json_option,
        number("--seed", 0, "For the adapter's start, the data's order and fresh replies.", 0),
        click.option("--learning-rate", type=Finite(0, 1, min_open=True)),
        number("--lora", 16, "The adapter's rank; 0 trains every weight.", 0),
        number("--steps", None, "By default, twice through the data."),
        out_option,
        click.option("--model", required=True, metavar="NAME", help="A folder, or on the Hub."),
        data_argument,
    ):
        command = option(command)
    return command


# What `selfdebug learn` prints when it is done, in words or as JSON.

_WORDS = {
    Measure.PASS_AT_K: "pass@{k}, {when}",
    Measure.FIXED: "refinement success, {when}",
    Measure.FIXED_WRONG_RESULT: "refinement success, {when}, on a wrong result",
    Measure.FIXED_ERROR: "refinement success, {when}, on an error",
    Measure.CUT_OFF: "replies cut off",
    Measure.FIX_REWARD: "fix reward",
    Measure.EXPLANATION_REWARD: "explanation reward",
    Measure.TOTAL_REWARD: "total reward",
    Measure.RATING: "explanation rating (model-labelled)",
    Measure.RATED: "explanations that the judge rated",
}


def show_counts(counts: Mapping[str, int], out: Path, as_json: bool) -> None:
    if as_json:
        _echo_json(counts)
        return
    for side in ("train", "test"):
        tasks, right, wrong = (counts[f"{side}_{n}"] for n in ("tasks", "verified", "failed"))
        click.echo(f"{out / side}.jsonl: tasks {tasks}, verified {right}, failed {wrong}")


def show_training(history: Sequence[Mapping[str, float]], out: Path, as_json: bool) -> None:
    if as_json:
        _echo_json({"model": str(out), "steps": history})
    else:
        click.echo(f"The model is in {out}. Serve it with: transformers serve {out}")


def show_figures(figures: Sequence[Figure], tasks: int, as_json: bool) -> None:
    if as_json:
        _echo_json({"tasks": tasks, "figures": list(map(asdict, figures))})
        return

    def shown(estimate: Estimate | None, style: str) -> str:
        if not estimate:
            return ""
        return f"{estimate.value:{style}} ({estimate.low:{style}} to {estimate.high:{style}})"

    headings = "format", "measure", "model", "tasks", "value (95%)", "gain over the model before"
    table = Table(*headings, box=None, pad_edge=False)
    for each in figures:
        style = ".1%" if each.is_rate else ".2f"
        values = shown(each.estimate, style), shown(each.gain, f"+{style}")
        when = f"round {each.round}" if each.round else "first try"
        measure = _WORDS[each.measure].format(k=each.k, when=when)
        table.add_row(*map(plain, (each.format, measure, each.model, str(each.tasks), *values)))
    make_console().print(table)


def _echo_json(report: Mapping[str, object]) -> None:
    click.echo(json.dumps({"format_version": FORMAT_VERSION, **report}, indent=2))


EMBEDDER = "sentence-transformers/all-roberta-large-v1"
_RATES = {"sft": (2e-5, 2e-4), "rl": (2e-6, 2e-5)}
"""The paper's learning rate, and ours for LoRA."""
_JUDGE_TOKENS = 1024


@click.group("learn")
def command() -> None:
    """Teach a model to explain and fix bugs (LeDex). To resume a command, run it again."""


@command.command("collect")
@click.argument("name", metavar="SET", type=click.Choice(list(SETS)))
@click.option("--data", required=True, type=click.Path(path_type=Path), help="The set's file.")
@out_option
@model_options
@local_option
@click.option("--teacher", metavar="NAME", help="Explains and fixes, in place of the model.")
@click.option("--teacher-url", metavar="URL", help="The teacher's endpoint, if it is another.")
@number("--solutions", 20, "First solutions for each task.", 0)
@number("--refinements", 10, "Explained fixes for each wrong solution.", 0)
@number("--seed-bugs", 0, "Bugs to put into each reference solution; this needs no model.", 0)
@number("--limit", None, "Take only the first N tasks.")
@test_share_option
@reply_tokens_option
@timeout_option
@sandbox_option
@json_option
def collect_command(name: str, data: Path, out: Path, test_share: float, **flags: Any) -> None:
    """Sample wrong solutions and fixes for a benchmark's tasks, and label each by its tests."""
    settings = settings_from(flags["sandbox"], flags["model"], flags["base_url"])
    if not (settings.model or flags["teacher"] or flags["seed_bugs"]):
        raise click.UsageError("Give --model, --teacher or --seed-bugs.")
    problems = in_one_environment(pick(load(name, data), flags["limit"], None))
    with ExitStack() as held:
        model = _model(settings.model, settings, flags, held) if settings.model else None
        teacher = model
        if flags["teacher"]:
            elsewhere = _at(flags["teacher_url"], "SELFDEBUG_TEACHER_KEY", settings)
            teacher = models.served(flags["teacher"], elsewhere, flags["reply_tokens"], held)
        samples = collect(
            problems,
            held.enter_context(_notebook(out, problems, settings, flags["timeout"])),
            model=model,
            teacher=teacher,
            **{count: flags[count] for count in ("solutions", "refinements", "seed_bugs")},
        )
    write_tasks(out, problems, test_share)
    show_counts(write_samples(out, samples, test_share, problems), out, flags["as_json"])


@command.command("export")
@click.argument("runs", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--from-app", is_flag=True, help="Read the webhook app's runs, of all its repos.")
@out_option
@test_share_option
@json_option
def export_command(
    runs: tuple[Path, ...], from_app: bool, out: Path, test_share: float, as_json: bool
) -> None:
    """Make training data from the stored runs, or from RUNS: records, or folders of them."""
    if runs and from_app:
        raise click.UsageError("Give RUNS or --from-app, not both.")
    settings = Settings.from_environ(os.environ)
    if (out / "train.tasks.jsonl").exists():
        raise SelfdebugError(f"{out} holds the data of `learn collect`; name another folder")
    found = of_the_app(settings, _say) if from_app else in_files(runs, settings, _say)
    samples = [each for run, fate in found for each in samples_of(run, fate, settings.secrets)]
    if not samples:
        raise SelfdebugError("no run holds a model's attempt; run `selfdebug fix --model` first")
    show_counts(write_samples(out, samples, test_share), out, as_json)


@command.command("sft")
@training_options
@number("--batch", 128, "Samples in a step.")
def sft_command(data: Path, out: Path, as_json: bool, **flags: Any) -> None:
    """Fine-tune on the verified samples in DATA: a folder of data, or a file of chats."""
    models.require_training()
    samples = read_samples(data, "train")
    from selfdebug.bot.research.learn.training.devices import is_main
    from selfdebug.bot.research.learn.training.run import Plan
    from selfdebug.bot.research.learn.training.sft import fine_tune

    history = fine_tune(samples, Plan(**_plan("sft", flags)), out, _say)
    if is_main():
        show_training(history, out, as_json)


@command.command("rl")
@training_options
@number("--batch", 64, "Prompts in a step, each with all its replies.")
@number("--rollouts", 0, "Fresh replies to each prompt; 0 uses the stored ones.", 0)
@number("--updates", 4, "Updates from each step's replies (PPO epochs).")
@click.option("--kl", type=Finite(0), default=0.05, show_default=True, help="The KL penalty.")
@click.option("--embedder", default=EMBEDDER, show_default=True, help="Compares explanations.")
@click.option("--separate", is_flag=True, help="Keep the fix's reward from the explanation.")
@click.option("--centre", is_flag=True, help="Subtract the mean reward of a prompt's replies.")
@reply_tokens_option
@timeout_option
@sandbox_option
def rl_command(
    data: Path, out: Path, sandbox: str, timeout: int, as_json: bool, **flags: Any
) -> None:
    """Go on from the SFT model with PPO, on successful and failed replies."""
    models.require_training()
    samples = read_samples(data, "train")
    plan = _plan("rl", flags)
    from selfdebug.bot.research.learn.training.devices import is_main
    from selfdebug.bot.research.learn.training.ppo import Options, reinforce
    from selfdebug.bot.research.learn.training.run import Plan

    with ExitStack() as held:
        run_tests = None
        if flags["rollouts"]:
            tasks = read_tasks(data, "train")
            samples = [sample for sample in samples if sample.task in tasks]
            if is_main():
                settings = settings_from(sandbox)
                notebook = held.enter_context(_notebook(data, tasks.values(), settings, timeout))
                run_tests = partial(relabel, tasks=tasks, cache=notebook)
        history = reinforce(samples, Plan(**plan), Options(**flags), out, _say, run_tests)
    if is_main():
        show_training(history, out, as_json)


@command.command("eval")
@data_argument
@click.argument("names", metavar="MODEL...", nargs=-1, required=True)
@click.option("--base-url", metavar="URL", help="The models' endpoint, or OPENAI_BASE_URL.")
@local_option
@click.option("--stored", is_flag=True, help="Refine DATA's wrong solutions, not a model's own.")
@number("--samples", 10, "Solutions for each task, or with --stored, tries at each bug.")
@number("--debug-rounds", 3, "Rounds of debugging after the first try.")
@click.option("--temperature", type=Finite(0, 2), default=0.8, show_default=True)
@click.option("--embedder", metavar="NAME", help="With --stored, also reward the explanations.")
@click.option("--judge", metavar="NAME", help="A model at an endpoint, to rate explanations.")
@click.option("--judge-url", metavar="URL", help="The judge's endpoint, if it is another.")
@number("--limit", None, "Take only the first N tasks.")
@reply_tokens_option
@timeout_option
@sandbox_option
@json_option
def eval_command(data: Path, names: tuple[str, ...], limit: int | None, **flags: Any) -> None:
    """Measure models on DATA's held-out tasks, each against the one before it."""
    settings = settings_from(flags["sandbox"], None, flags["base_url"])
    tasks = read_tasks(data, "test")
    sampling = {name: flags[name] for name in ("samples", "temperature")}
    trial = Trial(problems=tasks, rounds=flags["debug_rounds"], **sampling)
    if flags["stored"]:
        trial = trial.on_stored(read_samples(data, "test"))
    elif flags["embedder"]:
        raise click.UsageError("--embedder needs --stored.")
    trial = trial.limited(limit)
    if not trial.problems:
        raise SelfdebugError(f"{data} has nothing held out; collect with a larger --test-share")
    if trial.stored:
        trial = replace(trial, scorer=Scorer(trial.stored, models.embedder(flags["embedder"])))
    with ExitStack() as held:
        if flags["judge"]:
            elsewhere = _at(flags["judge_url"], "SELFDEBUG_JUDGE_KEY", settings)
            judge = models.served(flags["judge"], elsewhere, _JUDGE_TOKENS, held)
            trial = replace(trial, judge=judge)
        compared = [_model(name, settings, flags, held) for name in names]
        notebook = held.enter_context(_notebook(data, tasks.values(), settings, flags["timeout"]))
        figures = evaluate(compared, trial, notebook)
    show_figures(figures, len(trial.problems), flags["as_json"])


def _model(name: str, settings: Settings, flags: Mapping[str, Any], held: ExitStack) -> Model:
    if flags["local"]:
        return models.local(name, flags["reply_tokens"])
    return models.served(name, settings, flags["reply_tokens"], held)


def _at(url: str | None, key_variable: str, settings: Settings) -> Settings:
    """One server's key is never sent to another."""
    if not url or origin_of(url) == origin_of(settings.base_url):
        return settings.with_model(None, url)
    return replace(settings, base_url=url, api_key=settings.environ.get(key_variable, ""))


@contextmanager
def _notebook(
    folder: Path, problems: Iterable[Problem], settings: Settings, seconds: int
) -> Iterator[ResultCache]:
    with Journal(folder / "notebook.jsonl", {"of": "learn"}) as book, SandboxPool(settings) as lab:
        # Before any token is spent, in case there is no sandbox or a package is missing.
        for needs in {(problem.packages, problem.pins) for problem in problems}:
            lab.environment(*needs)
        yield ResultCache(book, lab, seconds, _say)


def _plan(stage: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Takes the flags that both kinds of training have out of `flags`."""
    names = "model", "batch", "steps", "lora", "learning_rate", "seed"
    plan = {name: flags.pop(name) for name in names}
    return plan | {"learning_rate": plan["learning_rate"] or _RATES[stage][bool(plan["lora"])]}


def _say(message: str) -> None:
    make_console(stderr=True).print(plain(message), soft_wrap=True)
