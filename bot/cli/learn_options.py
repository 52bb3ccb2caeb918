"""The flags that several commands of `selfdebug learn` share."""

from collections.abc import Callable
from pathlib import Path

import click

from selfdebug.bot.cli.options import Command, Finite, json_option


def number(
    flag: str, default: int | None, help: str, least: int = 1
) -> Callable[[Command], Command]:
    kind = click.IntRange(least, 1_000_000)
    return click.option(flag, type=kind, metavar="N", default=default, help=help, show_default=True)


data_argument = click.argument("data", type=click.Path(exists=True, path_type=Path))
out_option = click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder."
)
test_share_option = click.option(
    "--test-share",
    type=Finite(0, 1),
    default=0.1,
    show_default=True,
    help="Of the tasks, for `eval`.",
)
local_option = click.option(
    "--local", is_flag=True, help="Load models from folders or the Hub, in place of an endpoint."
)
reply_tokens_option = number("--reply-tokens", 512, "The longest reply.")


def training_options(command: Command) -> Command:
    for option in (
        json_option,
        click.option("--learning-rate", type=Finite(0, 1, min_open=True)),
        number("--lora", 16, "The adapter's rank; 0 trains every weight.", 0),
        number("--steps", None, "By default, twice through the data."),
        out_option,
        click.option("--model", required=True, metavar="NAME", help="A folder, or on the Hub."),
        data_argument,
    ):
        command = option(command)
    return command
