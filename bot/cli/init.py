"""`selfdebug init`: write the workflow and the config."""

import os
from pathlib import Path

import click

from selfdebug.bot.cli.display import make_console, plain
from selfdebug.bot.cli.options import path_argument
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.setup.scaffold import FileAction, InitRequest, scaffold

_LINES = {
    FileAction.WROTE: ("Wrote {}", "green"),
    FileAction.REPLACED: ("Replaced {}", "green"),
    FileAction.UNCHANGED: ("{} is up to date", ""),
    FileAction.KEPT: ("Kept your {}", ""),
    FileAction.DIFFERS: ("Kept your {}, which differs; pass --force to replace it", "yellow"),
}


@click.command("init")
@path_argument
@click.option("--model", metavar="NAME", default="", help="The model that the workflow uses.")
@click.option("--base-url", metavar="URL", default="", help="Its endpoint, if not OpenAI's.")
@click.option(
    "--action",
    metavar="REF",
    default="",
    help="The Action, as OWNER/REPO@COMMIT. By default, where this copy came from.",
)
@click.option("--force", is_flag=True, help="Replace a workflow that differs.")
def command(path: Path, model: str, base_url: str, action: str, force: bool) -> int:
    """Write the workflow and the config for the repo at PATH, from what it has.

    A config that is there is always kept. Exits with 1 if a differing workflow was kept, or
    if the workflow cannot work yet.
    """
    request = InitRequest(
        path=path,
        model=model.strip(),
        base_url=base_url.strip(),
        action=action.strip(),
        force=force,
    )
    done = scaffold(request, os.environ)
    console = make_console()

    def say(line: str, style: str = "") -> None:
        console.print(plain(single_line(line, 2000), style), soft_wrap=True)

    for file, change in done.files.items():
        line, style = _LINES[change]
        say(line.format(file), style)
    if done.watched:
        say(f"Workflows that run tests: {', '.join(done.watched)}")
    for note in done.notes:
        say(f"Note: {note}", "yellow")
    for missing in done.missing:
        say(f"Missing: {missing}", "red")
    if FileAction.DIFFERS in done.files.values():
        return 1
    console.print()
    say("Next:", "bold")
    for number, step in enumerate(done.steps, 1):
        say(f"{number}. {step}")
    return 1 if done.missing else 0
