"""A run record, and a run in progress, as the terminal shows them."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Outcome, Proof, RunRecord
from selfdebug.bot.records.store import RunStore
from selfdebug.bot.records.wording import CI_JOBS, cost, proof_rows, review_lists
from selfdebug.bot.sanitize import counted, printable, single_line
from selfdebug.bot.settings import data_folder

COLOURS = {Outcome.FIXED: "green", Outcome.ALREADY_GREEN: "green", Outcome.ERROR: "red"}
_DIFF_STYLES = {"+++": "bold", "---": "bold", "+": "green", "-": "red", "@@": "cyan"}


def plain(text: str, style: str = "") -> Text:
    """Text objects are never read as rich's markup."""
    return Text(printable(text), style=style)


def make_console(*, stderr: bool = False) -> Console:
    # Piped output is not wrapped: a break could put untrusted text at the start of a line.
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, highlight=False, width=None if stream.isatty() else 100_000)


@contextmanager
def progress(
    first: str = "Reading the repo", logs: Callable[[], bool] = lambda: False
) -> Iterator[Observer]:
    """Steps go to stderr as they happen, on a terminal or while `logs`; warnings always do."""
    console = make_console(stderr=True)
    current = ""

    def say(message: str) -> None:
        nonlocal current
        if console.is_terminal:
            if current:
                console.print(plain(f"· {current}", "dim"), no_wrap=True, overflow="ellipsis")
            current = single_line(message)
            spinner.update(plain(current))
        elif logs():
            console.print(plain(f"· {single_line(message)}"))

    @cache  # Several jobs may give the same warning.
    def warn(message: str) -> None:
        console.print(plain(message, "yellow"))

    with console.status(first) as spinner:
        yield Observer(say=say, on_warning=warn)


def show_record(console: Console, record: RunRecord, *, in_full: bool = False) -> None:
    colour = COLOURS.get(record.outcome, "yellow") if record.outcome else "yellow"
    outcome = (record.outcome or "unfinished").replace("_", " ")
    message = record.message.removeprefix("Fixed ")
    console.print(Text.assemble((f"{outcome}: ", f"bold {colour}"), plain(message)))
    for section in _sections(record, in_full):
        console.print()
        # A diff must stay as it is, to be copied.
        console.print(section, soft_wrap=isinstance(section, Text) and section.no_wrap)


def _sections(record: RunRecord, in_full: bool) -> Iterator[RenderableType]:
    if record.needs_review:
        yield Group(*(plain(f"Needs review: {doubt}", "yellow") for doubt in record.doubts))
    if record.title:
        yield plain(record.title, "bold")
    if record.explanation:
        yield plain(record.explanation.strip())
    for found in record.findings:
        yield plain(found.summary)
    if record.diff:
        yield coloured_diff(record.diff)
    if record.proof:
        yield _proof(record.proof)
    for heading, points in review_lists(record.review) if record.review else ():
        yield Group(plain(f"{heading}:", "bold"), *(plain(f"  {point}") for point in points))
    if record.caveats:
        yield Group(*(plain(f"Note: {caveat}", "yellow") for caveat in record.caveats))
    if record.remaining:
        causes = (plain(f"  {cause.tests[0]}: {cause.summary}") for cause in record.remaining[:10])
        yield Group(plain(f"Also red ({len(record.remaining)}):", "bold"), *causes)
    if (in_full or not record.proof) and (record.rounds or record.test_rounds):
        yield Group(*_rounds(record, in_full))
    if record.details:
        yield plain(record.details.strip(), "dim")
    yield plain(_footer(record), "dim")


def coloured_diff(diff: str) -> Text:
    lines = [
        Text(line, next((s for mark, s in _DIFF_STYLES.items() if line.startswith(mark)), ""))
        for line in printable(diff).rstrip("\n").split("\n")
        if not line.startswith(("diff --git ", "index "))
    ]
    return Text("\n", no_wrap=True).join(lines)


def _proof(proof: Proof) -> Table:
    table = Table.grid(padding=(0, 2))
    for claim, evidence in proof_rows(proof):
        is_open = claim == CI_JOBS and not all(job.passed for job in proof.jobs)
        mark = ("· ", "yellow") if is_open else ("✓ ", "green")
        table.add_row(Text.assemble(mark, claim), plain(evidence))
    return table


def _rounds(record: RunRecord, in_full: bool) -> Iterator[RenderableType]:
    for label, rounds in (("Test", record.test_rounds), ("Round", record.rounds)):
        for past in rounds:
            summary = past.summary or past.verdict
            yield Text.assemble((f"{label} {past.number}: ", "bold"), plain(summary))
            if in_full and past.diff and past.diff != record.diff:
                yield Padding.indent(coloured_diff(past.diff), 2)


def show_how_to_apply(console: Console, record: RunRecord, root: Path | None) -> None:
    """The command that applies a stored run's patch; or the patch, if it could not be stored."""
    if not RunStore(data_folder(os.environ)).holds(record):
        console.print("The run could not be saved, so keep this patch:")
        # Rich would turn tabs into spaces. A lone CR could hide text, but one before LF cannot.
        console.file.write("\r\n".join(map(printable, record.tested_patch.split("\r\n"))))
        return
    lead = "Once you have reviewed it, to apply it" if record.needs_review else "To apply it"
    # From a folder below the root, `git apply` silently skips the files outside it.
    git = "git" if root in (None, Path.cwd()) else f"git -C {shlex.quote(str(root))}"
    command = f"selfdebug runs {record.id} --patch | {git} apply"
    console.print(plain(f"{lead}: {command}"), soft_wrap=True)


def _footer(record: RunRecord) -> str:
    parts = [f"run {record.id}", f"{record.seconds:.1f} s"]
    if record.rounds:
        parts.append(
            f"{counted(len(record.rounds), 'round')} by {record.model or record.programmer}"
        )
    if record.usage.calls:
        parts.append(cost(record.usage))
    if record.setting:
        parts.append(f"sandbox: {record.setting.isolation}")
    return " · ".join([*parts, *filter(None, [record.pull_request])])
