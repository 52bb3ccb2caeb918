"""`selfdebug verify`: replays the proof of a commit."""

from pathlib import Path

import click

from selfdebug.bot.cli import options
from selfdebug.bot.cli.options import Session
from selfdebug.bot.repair.local import locate
from selfdebug.bot.repair.replay import replay


@click.command("verify")
@click.argument("commit")
@click.option("--base", metavar="COMMIT", default="", help="The red commit (default: its parent).")
@options.test_option
@options.sandbox_option
@options.json_option
def command(commit: str, base: str, test: str | None, sandbox: str, as_json: bool) -> int:
    """Prove that COMMIT turns red tests green and breaks none, in the current repo.

    It needs no model and changes no file. The exit code is 0 if the proof holds, 1 if it does
    not, and 2 on an error.
    """

    def work(session: Session) -> None:
        root, config = locate(Path())
        settings = options.settings_from(sandbox)
        replay(root, commit, base, config.overridden(test=test), settings, session.watcher)

    return options.run_and_report(".", as_json, work)
