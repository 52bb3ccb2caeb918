"""The `selfdebug` program. A command's module is imported only when the command is used."""

import atexit
import gc
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.sanitize import printable, single_line

COMMANDS = {
    "fix": "Repair failing tests or an issue, and prove the patch.",
    "sweep": "Repair every failure in a repo, one repair a cause.",
    "verify": "Prove the working tree, or replay the proof of a commit.",
    "mcp": "Offer the diagnosis and the proof to a coding agent, over MCP.",
    "failures": "Show what a CI log or JUnit report says failed.",
    "runs": "List stored runs, or show one.",
    "init": "Write the workflow and the config, from what the repo has.",
    "doctor": "Check the set-up, and give the remedy for what is wrong.",
    "solve": "Write a function from a task in words and its tests.",
    "bench": "Rate a model on published benchmarks, or on cases of your own.",
    "learn": "Make training data, train a model to debug, and measure it.",
    "serve": "Run the webhook app, a GitHub App for many repos.",
    "worker": "Run the webhook app's jobs.",
}
INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"selfdebug.bot.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="selfdebug", message="selfdebug %(version)s")
def cli() -> None:
    """Turns failing tests green, with an explained and proven patch."""


def main() -> NoReturn:
    # Imports make many objects and little garbage, and none needs collecting at the exit.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    # Unwinding, as for Ctrl-C, is what removes containers and temporary folders.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    # A stream that the caller closed is None, which no library expects.
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    try:
        sys.exit(cli.main(prog_name="selfdebug", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        sys.exit(2)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "selfdebug"
        _fail(f"{error.format_message()} See `{command} --help`.")
    except (SelfdebugError, click.ClickException) as error:
        _fail(str(error))
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)


def _fail(message: str) -> NoReturn:
    click.echo(f"selfdebug: {printable(single_line(message, 1000))}", err=True)
    sys.exit(2)
