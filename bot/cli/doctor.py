"""`selfdebug doctor`: check the set-up, and give the remedy for what is wrong."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click
from rich.text import Text

from selfdebug.bot.cli.display import make_console, plain
from selfdebug.bot.cli.options import (
    json_option,
    model_options,
    path_argument,
    sandbox_option,
    settings_from,
)
from selfdebug.bot.sanitize import counted
from selfdebug.bot.setup.doctor import NOT_CHECKED, Finding, Status, examine

_COLOURS = {Status.OK: "green", Status.WARNING: "yellow", Status.PROBLEM: "bold red"}


@click.command("doctor")
@path_argument
@click.option("--run", is_flag=True, help="Also run CI's jobs in the sandbox, as a repair would.")
@model_options
@sandbox_option
@json_option
def command(
    path: Path, run: bool, model: str | None, base_url: str | None, sandbox: str, as_json: bool
) -> int:
    """Check git, the sandbox, the config, the model, the token and the repo at PATH.

    It changes nothing, and makes one tiny call to the model. Exits with 1 if it finds a problem.
    """
    console, findings = make_console(), {}
    for name, finding in examine(path, settings_from(sandbox, model, base_url), run=run):
        findings[name] = finding
        if not as_json and finding.detail != NOT_CHECKED:
            console.print(_line(name, finding), soft_wrap=True)
            for line in _details(finding):
                console.print(line, soft_wrap=True)
    unchecked = [name for name, finding in findings.items() if finding.detail == NOT_CHECKED]
    counts = Counter(finding.status for name, finding in findings.items() if name not in unchecked)
    problems, warnings = counts[Status.PROBLEM], counts[Status.WARNING]
    if as_json:
        checks = [{"name": name, **asdict(finding)} for name, finding in findings.items()]
        click.echo(json.dumps({"ok": not problems, "checks": checks}, indent=2))
    else:
        untried = "" if run else ". The recipe was only read; --run tries it"
        total = f"{counted(problems, 'problem')}, {counted(warnings, 'warning')}"
        left = f". Not checked: {', '.join(unchecked)}" if unchecked else ""
        console.print(plain(f"\n{total}{left}{untried}"), soft_wrap=True)
    return 1 if problems else 0


def _line(name: str, finding: Finding) -> Text:
    return Text.assemble(
        (f"{finding.status:<9}", _COLOURS[finding.status]),
        (f"{name:<16}", "bold"),
        plain("; ".join(filter(None, (finding.detail, finding.remedy)))),
    )


def _details(finding: Finding) -> Iterator[Text]:
    for part in finding.parts:
        origin = plain(part.origin and f"  ({part.origin})", "dim")
        yield Text.assemble(f"{'':<11}{part.key:<14}", plain(part.value), origin)
    for gap in finding.gaps:
        yield Text.assemble((f"{'':<11}{'not as in CI':<14}", "yellow"), plain(gap))
