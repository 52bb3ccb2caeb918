"""`selfdebug solve`: writes a function from a task in words."""

import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from selfdebug.bot.cli import options
from selfdebug.bot.cli.display import make_console, plain, progress
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.store import RunStore, to_json
from selfdebug.bot.records.wording import cost
from selfdebug.bot.research.solve.problem import Method
from selfdebug.bot.sanitize import counted, printable

if TYPE_CHECKING:
    from selfdebug.bot.research.solve.solver import Solution

MAX_FILE_BYTES = 1 << 20
_FILE_NAME = re.compile(r"[\w./~-]+\.[a-z]{2,4}", re.ASCII)

timeout_option = click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=Method.timeout,
    metavar="SECONDS",
    help="For the code and all of its tests; 10 by default.",
)


def method_options(command: options.Command) -> options.Command:
    flags: list[Callable[[options.Command], options.Command]] = [
        options.model_options,
        click.option(
            "--rounds",
            type=click.IntRange(1, 100),
            default=Method.rounds,
            metavar="N",
            help="Attempts: one, and by default five to debug it.",
        ),
        click.option(
            "--fresh-start-after",
            type=click.IntRange(min=0),
            metavar="N",
            help="Begin again after N failed attempts. By default, only once they repeat.",
        ),
        click.option(
            "--no-fresh-start", is_flag=True, help="Always go on from the last, as in the paper."
        ),
        timeout_option,
        click.option(
            "--reply-tokens",
            type=click.IntRange(min=64),
            default=Method.reply_tokens,
            metavar="N",
            help="The longest reply; 2048 by default.",
        ),
        options.sandbox_option,
        options.json_option,
    ]
    for flag in reversed(flags):
        command = flag(command)
    return command


def fresh_start_period(given: int | None, *, never: bool) -> int | None:
    if never and given is not None:
        raise click.UsageError("Give --fresh-start-after or --no-fresh-start, not both.")
    return given if never or given is not None else Method.fresh_start_after


@click.command("solve")
@click.argument("task")
@click.option(
    "--example",
    "examples",
    multiple=True,
    metavar="CONDITION",
    help="Such as 'f(1) == 2'. May be repeated.",
)
@click.option(
    "--tests",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Asserts, test_ functions or unittest cases.",
)
@method_options
def command(
    task: str,
    examples: tuple[str, ...],
    tests: Path | None,
    model: str | None,
    base_url: str | None,
    rounds: int,
    fresh_start_after: int | None,
    no_fresh_start: bool,
    timeout: int,
    reply_tokens: int,
    sandbox: str,
    as_json: bool,
) -> int:
    """Write Python code for TASK, a text or a file, and debug it until its tests pass.

    The >>> examples and assert lines in TASK are tests too. The code alone goes to stdout. The
    exit code is 0, or 1 if no attempt passed.
    """
    from selfdebug.bot.research.solve.jsonl import read_text
    from selfdebug.bot.research.solve.request import make_problem
    from selfdebug.bot.research.solve.sandboxes import SandboxPool
    from selfdebug.bot.research.solve.solver import Solver

    if os.path.isfile(task):  # noqa: PTH113 (Path raises for a text too long to be a name)
        task = read_text(Path(task), MAX_FILE_BYTES)
    elif _FILE_NAME.fullmatch(task):
        raise SelfdebugError(f"there is no file {task}; correct its name, or put the task in words")
    test_file = read_text(tests, MAX_FILE_BYTES) if tests else ""
    problem = make_problem(task, examples, test_file, str(tests or ""))
    settings = options.settings_from(sandbox, model, base_url)
    method = Method(
        rounds=rounds,
        fresh_start_after=fresh_start_period(fresh_start_after, never=no_fresh_start),
        timeout=timeout,
        reply_tokens=reply_tokens,
    )
    with (
        closing(Solver.client_for(settings)) as client,
        progress("Opening the sandbox") as observer,
        SandboxPool(settings, say=observer.say, on_warning=observer.warn) as lab,
    ):
        solver = Solver(client, lab, settings, method)
        solution = solver.solve(problem, observer, RunStore(settings.home))
    _show(solution, as_json)
    return 0 if solution.report.passed else 1


def _show(solution: "Solution", as_json: bool) -> None:
    record, passed = solution.record, solution.report.passed
    code = solution.code if passed else ""
    if as_json:
        tests = [asdict(result) | {"passed": result.passed} for result in solution.report.results]
        more = {"code": code, "requirements": sorted(solution.packages), "tests": tests}
        click.echo(json.dumps(json.loads(to_json(record)) | more, indent=2))
        return
    sys.stdout.buffer.write((printable(code) if sys.stdout.isatty() else code).encode())
    sys.stdout.flush()
    console = make_console(stderr=True)
    verdict, colour = ("solved", "green") if passed else ("not solved", "yellow")
    console.print(plain(f"{verdict}: {record.message}", colour))
    if passed and solution.packages:
        console.print(plain(f"It needs {', '.join(sorted(solution.packages))}."))
    parts = [f"run {record.id}", counted(len(record.rounds), "round"), cost(record.usage)]
    console.print(plain(" · ".join(parts), "dim"))
