"""`selfdebug bench repos --from-history`: the run and its report."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import click
from rich.table import Table

from selfdebug.bot.cli.display import make_console, plain, progress
from selfdebug.bot.cli.main import INTERRUPTED
from selfdebug.bot.research.bench.history import CHECKS_PER_CASE, Graded, History, PassedOver, total
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.settings import Settings


def run(repo: Path, settings: Settings, limit: int, since: datetime | None, as_json: bool) -> int:
    history, errors = History(repo, settings), make_console(stderr=True)
    cases: list[Graded] = []
    passed_over: list[PassedOver] = []
    interrupted = False
    try:
        for commit in history.commits(since):
            if len(cases) == limit:
                break
            if history.checked == CHECKS_PER_CASE * limit:
                stop = f"Stopped after checking {history.checked} commits; raise --limit to go on."
                errors.print(plain(stop))
                break
            with progress(f"Checking {commit[:10]}") as observer:
                result = history.rate(commit, observer)
            if isinstance(result, Graded):
                cases.append(result)
                line = f"{len(cases)}/{limit} {commit[:10]} {_verdict(result)}"
                errors.print(plain(single_line(line, 800)))
            else:
                passed_over.append(result)
                if result.details:
                    errors.print(plain(f"{commit[:10]} passed over: {result.details}", "yellow"))
    except KeyboardInterrupt:
        interrupted = True
    if as_json:
        report = {
            "format_version": 1,
            "cases": [asdict(case) for case in cases],
            "passed_over": [asdict(each) for each in passed_over],
            "total": asdict(total(cases)),
            "interrupted": interrupted,
        }
        click.echo(json.dumps(report, indent=2))
    else:
        _show(cases, passed_over)
    if not cases and not interrupted:
        remedy = "give an earlier --since" if since else "fetch more history, or try another repo"
        errors.print(plain(f"No commit makes a case; {remedy}."))
    return INTERRUPTED if interrupted else 2 if total(cases).errors or not cases else 0


def _verdict(case: Graded) -> str:
    if not case.green:
        return f"not green: {case.repair.message}"
    if case.right:
        return "right"
    return f"green but wrong: fails {counted(len(case.failing), 'test')}, such as {case.failing[0]}"


def _show(cases: Sequence[Graded], passed_over: Sequence[PassedOver]) -> None:
    console, totals = make_console(), total(cases)
    if cases:
        headings = ("Commit", "Green", "Right", "Review", "Tokens", "Seconds", "Subject")
        table = Table(*headings, box=None, pad_edge=False)
        for case in cases:
            marks = (
                "yes" if mark else "no" for mark in (case.green, case.right, case.needs_review)
            )
            spent = f"{case.repair.tokens:,}", f"{case.repair.seconds:.1f}"
            table.add_row(*map(plain, (case.commit[:10], *marks, *spent, case.subject)))
        console.print(table)
        summary = (
            f"\nOf {counted(totals.cases, 'case')}: {totals.green} green, {totals.right} right, "
            f"{totals.needs_review} in need of review, {totals.wrong_but_fixed} called fixed but "
            f"wrong.\nThe repairs took {totals.tokens:,} tokens and {totals.seconds:.0f} s. "
            f"Reviews took {totals.review_tokens:,} of those tokens."
        )
        console.print(plain(summary))
    if passed_over:
        console.print(plain(f"Passed over {counted(len(passed_over), 'commit')}:"))
        for why, count in Counter(each.why for each in passed_over).most_common():
            console.print(plain(f"{count:>5}  {why}"))
