"""Picks the programmer for a task."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from selfdebug.bot.config import Config, Prices
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.programmers.contract import Programmer
from selfdebug.bot.programmers.model.checkpoint import Checkpoints
from selfdebug.bot.programmers.model.client import CallStore, ModelClient
from selfdebug.bot.programmers.team import Ladder
from selfdebug.bot.records.task import Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.settings import Settings

_NAME_A_MODEL = "name one with --model, SELFDEBUG_MODEL or the key `model`"


@dataclass(frozen=True)
class Choice:
    kind: Literal["model", "search", "agent"]
    model: str = ""
    adviser: str = ""
    """The model that reviews the patch and mends the set-up, for an outside agent too."""


def choose_programmer(config: Config, settings: Settings, task: Task) -> Choice:
    model = settings.model or config.model
    if settings.agent:
        # A config's model may be meant for CI, which has the key.
        can_review = settings.model or settings.api_key or settings.base_url
        return Choice("agent", adviser=model if can_review else "")
    if model and config.programmer != "search":
        return Choice("model", model, adviser=model)
    if config.programmer == "model":
        raise ConfigError(f"the model programmer needs a model; {_NAME_A_MODEL}")
    if task.issue:
        remedy = "choose the model programmer" if model else _NAME_A_MODEL
        raise ConfigError(f"it takes a model to write the test for an issue; {remedy}")
    return Choice("search")


@contextmanager
def open_programmer(
    choice: Choice,
    config: Config,
    settings: Settings,
    secrets: tuple[str, ...],
    store: CallStore | None,
    checkpoints: Checkpoints | None = None,
) -> Iterator[Programmer]:
    # Imported here, since a repair needs only one of them and each slows the start.
    if choice.kind == "search":
        from selfdebug.bot.programmers.search.programmer import SearchProgrammer

        yield SearchProgrammer(config.budget.search_seconds)
        return
    if choice.kind == "agent":
        from selfdebug.bot.programmers.outside import OutsideAgent

        mask = partial(redact, secrets=secrets)
        outside = OutsideAgent(settings.agent, settings.environ, mask, config.context_tokens)
        with closing(outside):
            yield outside
        return
    from selfdebug.bot.programmers.model.programmer import ModelProgrammer

    with ExitStack() as clients:

        def programmer(model: str, prices: Prices | None) -> Programmer:
            client = ModelClient(
                model, settings.base_url, settings.api_key, prices, secrets, store, config
            )
            agent = ModelProgrammer(
                clients.enter_context(closing(client)),
                context_tokens=config.context_tokens,
                fills_context="context_tokens" in config.model_fields_set,
                edit_tests=config.edit_tests,
                reply_tokens=config.reply_tokens,
                candidates=config.candidates,
                checkpoints=checkpoints,
            )
            return clients.enter_context(closing(agent))

        first = programmer(choice.model, config.prices)
        if config.stronger_model in ("", choice.model):
            yield first
        else:
            resumed = checkpoints.resumed if checkpoints else None
            has_climbed = resumed is not None and resumed.model == config.stronger_model
            strong = programmer(config.stronger_model, config.stronger_prices)
            yield Ladder(first, strong, has_climbed)
