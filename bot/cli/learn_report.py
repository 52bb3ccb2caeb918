"""What `selfdebug learn` prints when it is done, in words or as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import click
from rich.table import Table

from selfdebug.bot.bench.stats import Estimate
from selfdebug.bot.cli.display import make_console, plain
from selfdebug.bot.learn.evaluate import Figure, Measure
from selfdebug.bot.learn.files import FORMAT_VERSION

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
