"""What a conversation costs, and the config's say in a request."""

from contextlib import ExitStack, closing

import pytest
from genai_prices import Usage, calc_price

from selfdebug.bot.config import Budget, Prices, parse_config
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.programmers.model.client import ModelClient, PromptTooLong
from selfdebug.bot.programmers.model.dialect import Dialect, cache_hint_for
from selfdebug.bot.programmers.model.prices import listed_prices
from selfdebug.bot.recorder import Observer, OutOfBudget, Recorder
from selfdebug.bot.records.run import Message
from selfdebug.bot.records.store import new_record
from tests.support.model import ScriptedModel

OPENING = [Message("system", "Be brief."), Message("user", "Fix it. " * 500)]


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def connect(model):
    def connect(name="never-seen-9", config="", prices=None):
        client = ModelClient(name, model.url, "", prices, config=parse_config(config.encode()))
        return stack.enter_context(closing(client))

    with ExitStack() as stack:
        yield connect


def recorder(**budget):
    made = Recorder(new_record("repo"), None, Budget(**budget), Observer(), ())
    made.begin_round("rounds")
    return made


def reply(read, cached=0, **more):
    details = {"cached_tokens": cached}
    usage = {"prompt_tokens": read, "completion_tokens": 10, "prompt_tokens_details": details}
    return {"choices": [{"message": {"content": "Go on."}}], "usage": usage, **more}


def talk(client, meter, turns=1, output="ok"):
    prompt = list(OPENING)
    for _ in range(turns):
        answer = client.complete(prompt, meter, reply_tokens=100, temperature=0.2)
        prompt += [answer.message, Message("user", output)]
    return meter.record.usage


def test_cached_tokens_do_not_use_up_the_budget_and_others_do(model, connect):
    for turn in range(20):
        model.will_send(reply(1000 + 20 * turn, turn and 980 + 20 * turn))
    usage = talk(connect(), recorder(tokens=2300), 20)
    assert usage.prompt_tokens > 20_000 and usage.tokens == 1000 + 19 * 20 + 20 * 10

    model.will_send(reply(1000)).will_send(reply(1020))
    with pytest.raises(OutOfBudget, match=r"budget\.tokens"):
        talk(connect(), recorder(tokens=2300), 20)


def test_a_known_model_costs_what_the_table_says_unless_prices_are_given(model, connect):
    model.will_send(reply(1000, 800)).will_send(reply(1000, 800))
    counts = Usage(input_tokens=1000, cache_read_tokens=800, output_tokens=10)

    listed = talk(connect("gpt-5"), recorder())
    given = talk(connect("gpt-5", prices=Prices(input=2, output=100)), recorder())

    assert listed.dollars == pytest.approx(float(calc_price(counts, "gpt-5").total_price))
    assert given.dollars == pytest.approx(0.003)


def test_a_known_model_has_a_cap_in_dollars_with_no_config(model, connect):
    for _ in range(2):
        model.will_send(reply(500_000))

    with pytest.raises(OutOfBudget, match=r"\$10 of budget\.dollars"):
        talk(connect("claude-opus-4-1"), recorder(), 3)


@pytest.mark.parametrize("name", ["gpt-oss:20b", "deepseek-r1", "mistral-small", "gemma3"])
def test_a_model_that_may_be_local_has_no_price_at_an_unknown_address(name):
    assert listed_prices(name, "http://localhost:11434/v1") is None


@pytest.mark.parametrize("cap", ["budget", "daily"])
def test_a_cap_in_dollars_that_could_not_hold_is_refused(connect, cap):
    assert connect("gpt-5", f"{cap}.dollars: 1")
    with pytest.raises(ConfigError, match=r"'never-seen-9' are not known; set prices\.input"):
        connect(config=f"{cap}.dollars: 1")


def test_the_config_sets_the_effort_and_further_fields(model, connect):
    config = """
    reasoning_effort: high
    request:
      top_p: 0.9
      timeout: 5
      temperature:
      chat_template_kwargs: {enable_thinking: false, stops: [a, 2]}
    """
    model.will_fail(400, "Use the Responses API").will_reply("Hi")

    talk(connect(config=config), recorder())

    chat, responses = model.requests
    assert (chat["reasoning_effort"], responses["reasoning"]) == ("high", {"effort": "high"})
    assert chat["max_tokens"] > 10_000
    for sent in model.requests:
        assert (sent["top_p"], sent["timeout"], "temperature" in sent) == (0.9, 5, False)
        assert sent["chat_template_kwargs"] == {"enable_thinking": False, "stops": ["a", 2]}


def test_an_effort_that_the_model_refuses_is_dropped_aloud(model, connect):
    said = []
    meter = Recorder(new_record("repo"), None, Budget(), Observer(say=said.append), ())
    meter.begin_round("rounds")
    model.will_fail(400, "Unrecognized request argument supplied: reasoning_effort")
    model.will_reply("Hi")

    talk(connect(config="reasoning_effort: low"), meter)

    assert "reasoning_effort" not in model.requests[-1]
    assert said == ["never-seen-9 refuses reasoning_effort: low; going on without it"]


def test_cache_hints_go_only_where_they_are_needed_and_stay_the_same():
    def hints(name, address, prompt=OPENING):
        request = Dialect(cache_hint=cache_hint_for(name, address)).request(prompt, (), 10, 0)
        return {key: value for key, value in request.items() if "cache" in key}

    openai, router = "https://api.openai.com/v1", "https://openrouter.ai/api/v1"
    later = [*OPENING, Message("assistant", "A"), Message("user", "B")]

    assert hints("gpt-5", openai)["prompt_cache_key"] == hints("gpt-5", openai, later).popitem()[1]
    assert hints("anthropic/claude-x", router) == {"cache_control": {"type": "ephemeral"}}
    assert hints("qwen/qwen3", router) == hints("gpt-5", "http://localhost/v1") == {}


@pytest.mark.parametrize("third", [3150, 2100])
def test_ollama_dropping_the_task_is_an_overflow(model, connect, third):
    for read in (1000, 3000, third):
        model.will_send(reply(read, system_fingerprint="fp_ollama"))
    client, meter = connect(), recorder()

    with pytest.raises(PromptTooLong):
        talk(client, meter, 3, "x" * 8000)

    assert meter.record.usage.calls == 3 and 3000 < client.prompt_room < 4096


def test_another_servers_odd_counts_are_no_overflow(model, connect):
    for _ in range(3):
        model.will_send(reply(100))

    assert talk(connect(), recorder(), 3, "x" * 8000).calls == 3
