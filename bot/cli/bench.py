"""`selfdebug bench`: rates a model or the search. Late imports keep `--help` quick."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.table import Table

from selfdebug.bot.cli import options
from selfdebug.bot.cli.display import make_console, plain, progress
from selfdebug.bot.cli.main import INTERRUPTED
from selfdebug.bot.cli.solve import fresh_start_period, method_options
from selfdebug.bot.records.run import Outcome, Reason
from selfdebug.bot.research.solve.problem import Method, Module
from selfdebug.bot.sanitize import counted, single_line

if TYPE_CHECKING:
    from selfdebug.bot.research.bench.repos import Rating, Totals

_DATASETS = {
    "humaneval": "HumanEval: complete a function from its docstring.",
    "humaneval-et": "HumanEval-ET: the same tasks, with extended tests.",
    "mbpp": "MBPP, full or sanitized: write a function from a sentence.",
    "mbpp-et": "MBPP-ET: the same tasks, with extended tests.",
    "humanevalfix": "HumanEvalFix: repair a function that has a bug.",
    "bigcodebench": "BigCodeBench: complete a function that uses libraries.",
}
_COUNT = click.IntRange(min=1)
_PATH = click.Path(path_type=Path)


def _dataset_command(name: str) -> click.Command:
    @click.command(name, help=_DATASETS[name], short_help=_DATASETS[name])
    @click.option("--data", type=_PATH, required=True, metavar="FILE", help="The published file.")
    @click.option("--limit", type=_COUNT, metavar="N", help="Only the first N tasks.")
    @click.option("--seed", type=int, metavar="N", help="Pick those tasks at random.")
    @click.option(
        "--samples",
        type=click.IntRange(1, 1000),
        default=1,
        metavar="N",
        help="For each task, for pass@k; 1 by default.",
    )
    @click.option(
        "--temperature",
        type=options.Finite(0, 2),
        metavar="T",
        help="By default 0.2, or 0.8 with more than one sample.",
    )
    @click.option(
        "--hold-out", is_flag=True, help="Keep some tests from the rounds, and score on them too."
    )
    @click.option(
        "--without",
        type=click.Choice([module.value for module in Module]),
        multiple=True,
        help="Switch a module off. May be repeated.",
    )
    @click.option(
        "--jobs",
        type=click.IntRange(1, 256),
        default=4,
        metavar="N",
        help="Samples at once; 4 by default.",
    )
    @click.option(
        "--out", type=_PATH, metavar="FOLDER", help="Where results go. A run there is resumed."
    )
    @click.option(
        "--tune", type=_PATH, metavar="REPO", help="Set its fresh_start_after from the decay."
    )
    @method_options
    def command(
        *,
        model: str | None,
        base_url: str | None,
        sandbox: str,
        rounds: int,
        fresh_start_after: int | None,
        no_fresh_start: bool,
        without: tuple[str, ...],
        hold_out: bool,
        timeout: int,
        reply_tokens: int,
        temperature: float | None,
        **plan: Any,
    ) -> int:
        from selfdebug.bot.cli.bench_run import Plan, run

        if temperature is None:
            temperature = 0.8 if plan["samples"] > 1 else Method.temperature
        # Fresh starts would bend the decay that --tune fits.
        is_plain = no_fresh_start or bool(plan["tune"] and fresh_start_after is None)
        method = Method(
            rounds=rounds,
            fresh_start_after=fresh_start_period(fresh_start_after, never=is_plain),
            without=tuple(module for module in Module if module in without),
            hold_out=hold_out,
            timeout=timeout,
            reply_tokens=reply_tokens,
            temperature=temperature,
        )
        return run(Plan(name=name, **plan), method, options.settings_from(sandbox, model, base_url))

    return command


COMMANDS = [_dataset_command(name) for name in _DATASETS]


@click.group("bench", commands=COMMANDS)
def command() -> None:
    """Rate a model on published benchmarks, or on cases of your own."""


@command.command("repos")
@click.argument("folder", type=_PATH, required=False)
@click.option(
    "--from-history", type=_PATH, metavar="REPO", help="Make the cases from its fix commits."
)
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="With --from-history, only commits from that day on.",
)
@options.model_options
@click.option(
    "--limit",
    type=_COUNT,
    metavar="N",
    help="Only the first N cases; from a history, 10 by default.",
)
@options.sandbox_option
@options.json_option
def repos(
    folder: Path | None,
    from_history: Path | None,
    since: datetime | None,
    model: str | None,
    base_url: str | None,
    limit: int | None,
    sandbox: str,
    as_json: bool,
) -> int:
    """Repair each red git repo in FOLDER, or a repo's past bugs, and report how it went.

    A NAME.diff beside the repo NAME holds its real fix, to compare with. No repo is changed. The
    exit code is 0, or 2 if a case ended in an error or there is none.
    """
    from selfdebug.bot.cli import bench_history
    from selfdebug.bot.research.bench.repos import find_cases, rate, total

    settings = options.settings_from(sandbox, model, base_url)
    if from_history and not folder:
        return bench_history.run(from_history, settings, limit or 10, since, as_json)
    if not folder or from_history or since:
        raise click.UsageError("give either FOLDER, or --from-history REPO with any --since")
    cases = find_cases(folder)[:limit]
    ratings: list[Rating] = []
    try:
        for number, case in enumerate(cases, 1):
            with progress() as observer:
                ratings.append(rate(case, settings, observer))
            _announce(ratings[-1], f"{number}/{len(cases)}")
    except KeyboardInterrupt:
        pass
    interrupted = len(ratings) < len(cases)
    if as_json:
        report = {"cases": [asdict(each) for each in ratings], "total": asdict(total(ratings))}
        click.echo(
            json.dumps({"format_version": 1, **report, "interrupted": interrupted}, indent=2)
        )
    elif ratings:
        _show(ratings, total(ratings))
    return INTERRUPTED if interrupted else 2 if total(ratings).errors else 0


def _announce(rating: "Rating", place: str) -> None:
    console = make_console(stderr=True)
    why = "" if rating.outcome is Outcome.FIXED else f": {rating.message}"
    console.print(plain(single_line(f"{place} {rating.name} {_outcome(rating)}{why}", 800)))
    if rating.warning:
        console.print(plain(single_line(f"Warning: {rating.warning}", 800), "yellow"))


def _outcome(rating: "Rating") -> str:
    is_held = rating.reason is Reason.NEEDS_REVIEW
    return str(rating.reason if is_held else rating.outcome).replace("_", " ")


def _show(ratings: Sequence["Rating"], totals: "Totals") -> None:
    console = make_console()
    headings = ["Case", "Outcome", "Rounds", "Tokens", "Seconds"]
    headings += ["Rank", "Shown at", "Same patch"] if totals.compared else []
    table = Table(*headings, box=None, pad_edge=False)
    for rating in ratings:
        cells = [single_line(rating.name), _outcome(rating), str(rating.rounds)]
        cells += [f"{rating.tokens:,}", f"{rating.seconds:.1f}"]
        if real := rating.real_fix:
            shown = " ".join(f"{n // 1000}k" for n, held in real.in_prompt.items() if held)
            cells += [str(real.rank or "none"), shown or "none", "yes" if real.same_patch else "no"]
        table.add_row(*map(plain, cells))
    console.print(table)
    lines = [
        f"\nFixed {totals.fixed} of {totals.cases} in {counted(totals.rounds, 'round')} and "
        f"{totals.tokens:,} tokens; median {totals.median_seconds:.1f} s a case."
    ]
    if totals.needs_review:
        lines.append(f"In {totals.needs_review} more, a patch passes the tests but needs review.")
    if totals.compared:
        held = ", ".join(f"{count} at {n:,} tokens" for n, count in totals.in_prompt.items())
        lines += [
            f"Of {totals.compared} with a real fix, the patch is the same in {totals.same_patch}.",
            f"The fault ranks first in {totals.ranked_first}, "
            f"and in the top five in {totals.ranked_top_five}.",
            f"The first prompt shows all of the fix in {held}.",
        ]
    console.print(plain("\n".join(lines)))
