from operator import attrgetter

import pytest

from selfdebug.bot.config import Config, Prices, known_keys, parse_config
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.programmers.choose import choose_programmer
from selfdebug.bot.records.task import Task
from selfdebug.bot.server.settings import VARIABLES
from tests.support.server import read


def bounded(text, **variables):
    config, note = read(**variables).ceilings.apply(parse_config(text.encode()))
    # Handlers derive further configs, which must be valid and keep the bounds.
    assert config.overridden(test=config.test).model_dump() == config.model_dump()
    return config, note


def test_every_number_in_a_config_has_a_ceiling_or_is_bounded_by_one():
    # In order: by limits.command_seconds, by rounds, and by daily.repairs.
    indirectly = {"budget.proof_seconds", "fresh_start_after", "sweep.max_open_prs"}
    keys = (key for key in known_keys() if "prices." not in key and "services." not in key)
    numbers = {key for key in keys if type(attrgetter(key)(Config())) in (int, float)}

    assert numbers - indirectly - VARIABLES.keys() == set()


def test_the_default_config_is_within_the_default_ceilings():
    assert bounded("") == (Config(), "")


@pytest.mark.parametrize(
    ("key", "asked", "most"),
    [
        ("budget.tokens", 10**12, 3_000_000),
        ("budget.minutes", 10**6, 60),
        ("budget.search_seconds", 10**6, 600),
        ("daily.tokens", 10**12, 10_000_000),
        ("daily.repairs", 10**6, 50),
        ("rounds", 100, 20),
        ("candidates", 16, 4),
        ("context_tokens", 10**9, 64_000),
        ("reply_tokens", 10**9, 32_000),
        ("limits.memory_mb", 10**6, 4096),
        ("limits.processes", 10**6, 4096),
        ("limits.output_mb", 10**6, 256),
        ("limits.test_seconds", 10**6, 1200),
        ("limits.command_seconds", 10**6, 3600),
        ("limits.service_seconds", 10**6, 600),
    ],
)
def test_a_value_past_its_default_ceiling_is_lowered_and_named(key, asked, most):
    text = key.replace(".", ":\n  ")

    config, note = bounded(f"{text}: {asked}")

    assert attrgetter(key)(config) == most
    assert note.endswith(f"config: {key} is lowered to {most:,} ({VARIABLES[key]}).")
    assert bounded(f"{text}: {most}")[1] == ""


def test_a_lower_ceiling_also_holds_for_keys_that_the_repo_left_out():
    variables = {"MAX_BUDGET_TOKENS": "50,000", "MAX_REPLY_TOKENS": "1000", "MAX_ROUNDS": "30"}

    config, note = bounded("rounds: 25\nbudget: {minutes: 5}", **variables)

    assert (config.budget.tokens, config.budget.minutes) == (50_000, 5)
    assert (config.reply_tokens, config.rounds, note) == (1000, 25, "")


@pytest.mark.parametrize(
    ("variables", "first", "stronger", "told"),
    [
        ({}, "", "", "model is ignored"),
        ({"MODEL": "small"}, "small", "", "model is replaced by small"),
        ({"MODELS": "org/large:8b"}, "org/large:8b", "", "stronger_model is ignored"),
        ({"MODEL": "small", "MODELS": "huge"}, "small", "huge", "model is replaced by small"),
    ],
)
def test_only_the_operators_models_are_called(variables, first, stronger, told):
    config, note = bounded("model: org/large:8b\nstronger_model: huge", **variables)

    assert choose_programmer(config, read(**variables).core, Task()).model == first
    assert config.stronger_model == stronger
    assert told in note


def test_dollars_are_counted_at_the_operators_prices():
    free = "{input: 0, output: 0}"
    text = f"stronger_model: big\nprices: {free}\nstronger_prices: {free}\nbudget: {{dollars: 99}}"
    variables = {"MODELS": "small=0.15/0.6, big = 3/15", "MAX_BUDGET_DOLLARS": "0.50"}

    config, note = bounded(text, MODEL="small", MAX_DAILY_DOLLARS="4", **variables)

    assert config.prices == Prices(input=0.15, output=0.6)
    assert config.stronger_prices == Prices(input=3, output=15)
    assert (config.budget.dollars, config.daily.dollars) == (0.5, 4)
    assert "prices are replaced" in note
    assert "budget.dollars is lowered to 0.5 " in note
    assert bounded("", **variables) == (Config(), "")


def test_a_known_model_needs_no_prices_and_a_repo_cannot_lower_them():
    config, _ = bounded("prices: {input: 0, output: 0}", MODEL="gpt-5", DAILY_DOLLARS="5")

    assert config.prices.output > config.prices.input > 0


def test_a_repo_sends_only_the_request_fields_that_the_operator_lists():
    text = "request: {top_p: 0.9, service_tier: priority}"

    config, note = bounded(text, REQUEST_FIELDS="top_k, top_p")

    assert config.request_fields == {"top_p": 0.9} and "SELFDEBUG_REQUEST_FIELDS" in note
    assert bounded(text)[0].request == {}


@pytest.mark.parametrize("cap", ["DAILY_DOLLARS", "MAX_BUDGET_DOLLARS", "MAX_DAILY_DOLLARS"])
def test_a_cap_in_dollars_that_could_not_hold_stops_the_start(cap):
    with pytest.raises(ConfigError, match="no prices for small"):
        read(MODEL="small", MODELS="big=3/15", **{cap: "5"})
