"""Flags and endings that several commands share."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console

from selfdebug.bot.cli.display import make_console, plain, progress, show_how_to_apply, show_record
from selfdebug.bot.cli.main import INTERRUPTED
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Outcome, Reason, RunRecord
from selfdebug.bot.records.store import failed_record, to_json
from selfdebug.bot.sanitize import printable
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import Isolation

Command = TypeVar("Command", bound=Callable[..., Any])

path_argument = click.argument("path", default=".", type=click.Path(path_type=Path))
test_option = click.option("--test", metavar="CMD", help="The command that runs the tests.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on stdout.")
sandbox_option = click.option(
    "--sandbox",
    type=click.Choice([isolation.value for isolation in Isolation]),
    default="auto",
    help="What isolates repo code. auto is Docker, else bubblewrap; none isolates nothing.",
)


class Finite(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def model_options(command: Command) -> Command:
    url = click.option("--base-url", metavar="URL", help="Its endpoint, or OPENAI_BASE_URL.")
    name = click.option("--model", metavar="NAME", help="The model, or SELFDEBUG_MODEL.")
    return name(url(command))


def settings_from(sandbox: str, model: str | None = None, base_url: str | None = None) -> Settings:
    settings = Settings.from_environ(os.environ).with_model(model, base_url)
    return replace(settings, isolation=Isolation(sandbox))


@dataclass
class Session:
    """One command's run: what it has reached so far, and what to add when showing it."""

    observer: Observer = field(default_factory=Observer)
    record: RunRecord | None = None
    notes: list[str] = field(default_factory=list)
    root: Path | None = None
    """The checkout that a patch is for."""
    is_applied: bool = False


def run_and_report(repo: str, as_json: bool, work: Callable[[Session], None]) -> int:
    """Show progress while `work` runs, then its record, however it ended. Returns the exit code."""
    session, late_error, interrupted = Session(), None, False

    def has_model_answered() -> bool:
        """From then on a pipe gets progress too. An error before that stays one line."""
        return bool(session.record and session.record.usage.calls)

    try:
        with progress(logs=has_model_answered) as observer:
            session.observer = replace(observer, saved=lambda r: setattr(session, "record", r))
            work(session)
    except SelfdebugError as error:
        # An error in delivery leaves the repair's own outcome, and its patch, as they are.
        late_error = error if session.record and session.record.outcome else None
        session.record = session.record if late_error else failed_record(repo, error)
    except KeyboardInterrupt:
        interrupted = True
    record = session.record
    if record is None:
        return INTERRUPTED
    _report(record, session, as_json)
    if late_error or record.outcome is Outcome.ERROR:
        raise late_error or SelfdebugError(record.message)
    return INTERRUPTED if interrupted or not record.outcome else record.outcome.exit_code


def _show_next_step(console: Console, session: Session, record: RunRecord) -> None:
    if record.tested_patch and record.programmer and not record.pull_request:
        show_how_to_apply(console, record, session.root)
    elif record.outcome is Outcome.ERROR and record.rounds and record.rounds[-1].exchanges:
        # The disk that failed the run may also have failed to keep its record.
        console.print("The model's last reply, untested:")
        console.file.write(printable(record.rounds[-1].exchanges[-1].reply) + "\n")


def _report(record: RunRecord, session: Session, as_json: bool) -> None:
    console = make_console(stderr=as_json)
    if as_json:
        sys.stdout.write(to_json(record) + "\n")
    elif record.outcome is not Outcome.ERROR:
        show_record(console, record)
    elif record.details and (record.setting is None or record.reason is Reason.INTERNAL):
        console.print(plain(record.details.strip(), "dim"))
    for note in session.notes:
        console.print(plain(note), soft_wrap=True)
    if session.is_applied:
        console.print("Applied to your files.")
    elif not as_json:
        _show_next_step(console, session, record)
