"""`selfdebug failures`: what a CI log or a JUnit report says failed."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from selfdebug.bot.ci.logs.findings import Report
from selfdebug.bot.ci.reports import read_report, read_stream
from selfdebug.bot.sanitize import printable


@click.command("failures")
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print the failures as a JSON list.")
def command(file: str, as_json: bool) -> None:
    """Show what a CI log or JUnit report says failed.

    FILE may also be a zip or gzip of them, or - for standard input.
    """
    if file == "-":
        report = read_stream(sys.stdin.buffer, "standard input")
    else:
        report = read_report(Path(file))
    if not as_json:
        click.echo(printable(_described(report)))
        return
    # The escape keeps the value, and stops a CI runner from seeing a command in it.
    listed = json.dumps(_entries(report), indent=2)
    click.echo(listed.replace("##[", "#\\u0023["))
    if report.trouble or report.flaky or not report.failures:
        click.echo(printable(report.summary), err=True)


def _entries(report: Report) -> list[dict[str, str]]:
    """The failed tests, or else the step that is red for another reason."""
    if report.failures or not report.trouble or report.is_any_text:
        return [asdict(failure) for failure in report.failures]
    step = report.step.strip().partition("\n")[0] or report.action or report.trouble
    entry = {"test": f"step: {step}", "message": report.summary, "details": report.details}
    return [entry | {"kind": report.trouble} | ({"advice": report.advice} if report.advice else {})]


def _described(report: Report) -> str:
    facts = {
        "Runner": report.runner,
        "Command": report.test_command,
        "Step": "" if report.test_command else report.step.replace("\n", "\n  "),
        "Python": report.python,
        "Commit": report.tested,
        "Seeds": ", ".join(f"{name}={seed}" for name, seed in report.seeds.items()),
    }
    tests = [f"FAILED {failure.test}\n  {failure.message}" for failure in report.failures]
    paragraphs = (
        "\n".join([*tests, *(f"FLAKY {test}" for test in report.flaky)]),
        report.details,
        "\n".join(f"{label}: {value}" for label, value in facts.items() if value),
        report.summary,
        report.advice,
    )
    return "\n\n".join(filter(None, paragraphs))
