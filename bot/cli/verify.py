"""`selfdebug verify`: proves a commit, or the working tree."""

from pathlib import Path

import click

from selfdebug.bot.ci.failed_job import CIJob, replay
from selfdebug.bot.cli import options
from selfdebug.bot.cli.options import Session
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.repair.verify import verify_commit
from selfdebug.bot.repair.workspace import locate


@click.command("verify")
@click.argument("commit", default="")
@click.option(
    "--base", metavar="COMMIT", default="", help="The red commit (default: the parent, or HEAD)."
)
@click.option("--directory", metavar="FOLDER", help="Where the tests run, from the repo's root.")
@click.option("--job", metavar="'FILE: NAME'", help="The workflow job whose steps are the recipe.")
@click.option("--flaky", metavar="TEST", multiple=True, help="Prove that it steadies this test.")
@options.test_option
@options.sandbox_option
@options.json_option
def command(
    commit: str,
    base: str,
    directory: str | None,
    job: str | None,
    flaky: tuple[str, ...],
    test: str | None,
    sandbox: str,
    as_json: bool,
) -> int:
    """Prove that COMMIT, or else the working tree, turns red tests green and breaks none.

    It needs no model and changes no file. The exit code is 0 if the proof holds, 1 if it does
    not, and 2 on an error.
    """

    def work(session: Session) -> None:
        root, config = locate(Path())
        settings = options.settings_from(sandbox)
        config = config.overridden(directory=directory)
        if job:
            workflow, _, name = job.partition(": ")
            if not name:
                raise SelfdebugError("--job names no job; write '.github/workflows/ci.yml: test'")
            config, failed = replay(config, CIJob(workflow=workflow, name=name, command=test or ""))
        else:
            config, failed = config.overridden(test=test), None
        verify_commit(root, commit, base, config, settings, session.observer, failed, flaky)

    return options.run_and_report(".", as_json, work)
