import json
import socket
from contextlib import ExitStack, closing

import pytest

from selfdebug.bot.config import Prices
from selfdebug.bot.errors import ModelError
from selfdebug.bot.programmers.model.client import ModelClient, PromptTooLong
from selfdebug.bot.recorder import OutOfBudget
from selfdebug.bot.records.run import Message
from selfdebug.sandbox.contract import Cancelled
from tests.support.model import ScriptedModel
from tests.support.tools import RecordingBench

KEY = "k3y-0f-the-operator"
PRICES = Prices(input=2, output=10)
STREAM = ("stream", "stream_options")
AT_ONCE = {"Retry-After": "0"}


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def connect(model):
    with ExitStack() as stack:
        yield lambda url=model.url, key=KEY, prices=None: stack.enter_context(
            closing(ModelClient("never-seen-9", url, key, prices))
        )


@pytest.fixture(autouse=True)
def slept(monkeypatch):
    seconds = []
    monkeypatch.setattr("selfdebug.bot.programmers.model.client.sleep", seconds.append)
    return seconds


def ask(client, bench=None, text="Hello", **options):
    prompt = [Message("system", "Be brief."), Message("user", text)]
    return client.complete(
        prompt, bench or RecordingBench(), reply_tokens=4000, temperature=0.2, **options
    )


def completion(usage=None, **message):
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def test_without_prices_tokens_are_true_and_no_cost_is_invented(model, connect):
    bench = RecordingBench()
    model.will_send(completion({"prompt_tokens": 123, "completion_tokens": 45}, content="Hi"))

    assert ask(connect(), bench).answer == "Hi"

    [usage] = [exchange.usage for exchange in bench.exchanges]
    assert (usage.prompt_tokens, usage.completion_tokens, usage.calls) == (123, 45, 1)
    assert (usage.dollars, usage.estimated) == (None, False)
    assert set(model.requests[0]) == {"model", "messages", "max_tokens", "temperature", *STREAM}


def test_cost_follows_the_prices(model, connect):
    bench = RecordingBench()
    model.will_send(completion({"prompt_tokens": 1000, "completion_tokens": 100}, content="Hi"))
    ask(connect(prices=PRICES), bench)
    assert bench.exchanges[0].usage.dollars == pytest.approx(0.003)


def test_missing_counts_are_estimated_and_flagged(model, connect):
    bench = RecordingBench()
    model.will_reply("word " * 70, usage=False)
    ask(connect(), bench)
    usage = bench.exchanges[0].usage
    assert (usage.completion_tokens, usage.estimated) == (100, True)


def test_unsupported_parameters_are_renamed_or_dropped_and_that_is_remembered(model, connect):
    model.will_fail(400, "Unsupported", code="unsupported_parameter", param="max_tokens")
    model.will_fail(400, "'temperature' does not support 0.2 with this model.")
    model.will_fail(400, "Unsupported value", param="messages[0].role")
    model.will_reply("one", "two")
    client = connect()

    assert [ask(client).answer, ask(client).answer] == ["one", "two"]

    assert len(model.requests) == 5
    assert set(model.requests[-1]) == {"model", "messages", "max_completion_tokens", *STREAM}
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "Be brief.\n\nHello"}]


def test_reply_cap_is_lowered_to_what_the_model_supports(model, connect):
    message = "max_tokens is too large: 4000. This model supports at most 2048 completion tokens"
    model.will_fail(400, message, param="max_tokens").will_reply("Hi")
    ask(connect())
    assert model.requests[-1]["max_tokens"] == 2048


def test_model_that_spent_its_reply_on_reasoning_gets_more_room(model, connect):
    model.will_reply("", "Hi", finish_reason="length", reasoning="Let me see")
    client = connect()
    ask(client)
    ask(client)
    assert model.requests[1]["max_tokens"] > 2 * model.requests[0]["max_tokens"]


def test_reply_that_fills_the_cap_counts_as_cut_off(model, connect):
    model.will_send(completion({"prompt_tokens": 9, "completion_tokens": 4000}, content="Hi"))
    assert ask(connect()).finish_reason == "length"


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"message": "Too long, limit 2048", "code": "context_length_exceeded"}),
        (400, {"message": "This model's maximum context length is 2048 tokens.", "code": 400}),
        (400, {"message": "Too big", "type": "exceed_context_size_error", "n_ctx": 2048}),
        (429, {"message": "Request too large: Limit 2048, Requested 9000", "code": "rate_limit"}),
    ],
)
def test_each_shape_of_overflow_teaches_the_window(model, connect, status, error):
    model.will_fail(status, **error)
    client = connect()
    with pytest.raises(PromptTooLong):
        ask(client, text="word " * 4000)
    assert client.prompt_room == 1536


def test_overflow_from_the_reply_cap_alone_keeps_the_prompt(model, connect):
    model.has_window(2048).will_reply("Hi")
    assert ask(connect()).answer == "Hi"
    assert [body["max_tokens"] for body in model.requests] == [4000, 512]


@pytest.mark.parametrize(("counted", "room"), [(4096, 3072), (100, None)])
def test_prompt_cut_in_silence_is_noticed_by_its_count(model, connect, counted, room):
    model.will_send(completion({"prompt_tokens": counted, "completion_tokens": 1}, content="Hi"))
    client = connect()
    ask(client, text="word " * 8000)
    assert client.prompt_room == room


def test_rate_limit_and_brief_outage_are_waited_out(model, connect):
    model.will_fail(429, "Slow down", code="rate_limit_exceeded", times=3, headers=AT_ONCE)
    model.will_fail(503, headers=AT_ONCE).will_reply("Hi")
    assert ask(connect()).answer == "Hi"


def test_stream_is_read(model, connect):
    chunks = [{"choices": [{"delta": {"content": text}}]} for text in ("H", "i")]
    chunks.append({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    model.will_send(events, content_type="text/event-stream")
    reply = ask(connect())
    assert (reply.answer, reply.prompt_tokens) == ("Hi", 7)


def test_content_in_parts_or_with_half_a_character_is_read(model, connect):
    model.will_send(completion(content=[{"type": "text", "text": "Hi \ud83d"}]))
    assert ask(connect(), text="\udce9").answer == "Hi \ufffd"


def test_filtered_prompt_is_a_refusal(model, connect):
    model.will_fail(400, "The prompt was filtered", code="content_filter", param="prompt")
    assert ask(connect()).refusal == "The prompt was filtered"


@pytest.mark.parametrize(
    ("script", "words", "calls"),
    [
        (lambda m: setattr(m, "api_key", "other"), "refused the API key.*OPENAI_API_KEY", 1),
        (lambda m: m.will_fail(404, "The model x does not exist"), "no model.*--model", 1),
        (lambda m: m.will_fail(429, "No", code="insufficient_quota"), "quota.*add credit", 1),
        (lambda m: m.will_fail(429, headers={"Retry-After": "3600"}), "rate.*later", 1),
        (lambda m: m.will_fail(500, f"a\n{KEY}", times=9, headers=AT_ONCE), "down.*running", 3),
        (lambda m: m.will_send("<html>\n</html>", content_type="text/html"), "web page.*/v1", 1),
        (lambda m: m.will_send({"error": {"message": "Odd"}}), "Odd.*log", 1),
        (lambda m: m.will_send({"error": {"message": "No", "code": 402}}), "quota", 1),
        (lambda m: m.will_send([]), "refused the request", 1),
        (lambda m: None, "no reply left", 1),
    ],
)
def test_fault_is_one_line_with_cause_and_remedy(model, connect, script, words, calls):
    script(model)

    with pytest.raises(ModelError, match=words) as raised:
        connect().check()

    assert "\n" not in str(raised.value)
    assert KEY not in str(raised.value)
    assert len(model.requests) == calls


def test_server_that_is_down_is_named_without_its_password(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"at http://{address} is down"):
            connect(f"http://me:pw@{address}").check()


@pytest.mark.parametrize(
    ("url", "key", "words"),
    [
        ("", "", "no API key.*OPENAI_BASE_URL"),
        ("localhost:8080", "", "not a web address"),
        ("http://127.0.0.1:port/v1", "", "not a web address"),
        ("", "“quoted”", "the key alone"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_call(url, key, words):
    with pytest.raises(ModelError, match=words):
        ModelClient("any", url, key, None)


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions", "?api-version=1"])
def test_keyless_server_works_with_its_url_as_people_paste_it(model, connect, ending):
    model.will_reply("OK")
    connect(model.url + ending, key="").check()
    assert model.usage.calls == 1


@pytest.mark.parametrize(
    ("bench", "key"),
    [(RecordingBench(tokens=900), "budget.tokens"), (RecordingBench(dollars=0.001), "dollars")],
)
def test_call_that_the_budget_cannot_pay_for_is_not_started(model, connect, bench, key):
    with pytest.raises(OutOfBudget, match=key):
        ask(connect(prices=PRICES), bench, "word " * 1000)
    assert model.requests == []


@pytest.mark.parametrize("bench", [RecordingBench(tokens=500), RecordingBench(dollars=0.005)])
def test_reply_is_capped_by_what_is_left(model, connect, bench):
    model.will_reply("Hi")
    ask(connect(prices=PRICES), bench)
    assert 400 < model.requests[0]["max_tokens"] < 500


def test_slow_call_ends_with_the_time_budget(model, connect):
    model.will_reply("late", delay=600)
    with pytest.raises(OutOfBudget, match=r"budget\.minutes"):
        ask(connect(), RecordingBench(seconds=0.2))


def test_cancelling_ends_a_call_in_flight(model, connect):
    model.will_reply("late", delay=600)
    with pytest.raises(Cancelled):
        ask(connect(), RecordingBench(cancelled=lambda: bool(model.requests)))


def cut_off(**usage):
    choice = {"message": {"content": "The bug"}, "finish_reason": "length"}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, **usage}}


def delta(text, finish_reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 2, "total_tokens": 4096},
        {"total_tokens": 4096},
        {"completion_tokens": 3996, "completion_tokens_details": {"reasoning_tokens": 3994}},
        {"completion_tokens": 3996},
    ],
)
def test_hidden_thinking_is_counted_and_given_room(model, connect, usage):
    bench = RecordingBench()
    model.will_send(cut_off(**usage)).will_reply("Hi")
    assert ask(connect(), bench, raise_cap=True).answer == "Hi"
    assert bench.exchanges[0].usage.completion_tokens == 3996
    assert [body["max_tokens"] for body in model.requests] == [4000, 16_000]


@pytest.mark.parametrize(
    ("tokens", "raise_cap", "caps"),
    [(300_000, True, [4000, 16_000, 32_000]), (7000, True, [4000]), (300_000, False, [4000])],
)
def test_raising_the_cap_has_an_end(model, connect, tokens, raise_cap, caps):
    for cap in caps:
        model.will_send(cut_off(completion_tokens=cap))
    reply = ask(connect(), RecordingBench(tokens=tokens), raise_cap=raise_cap)
    assert reply.finish_reason == "length"
    assert [body["max_tokens"] for body in model.requests] == caps


def test_restarted_job_replays_a_raised_cap_and_reserves_for_it(model):
    class Store:
        def __init__(self, earlier):
            self.earlier, self.settled, self.reserved = list(earlier), [], []

        def recall(self, model, turn):
            return self.earlier.pop(0) if self.earlier else None

        def reserve(self, model, tokens, turn):
            self.reserved.append(tokens)

        def settle(self, call, reply):
            self.settled.append(reply)

    def answer(store):
        with closing(ModelClient("any", model.url, KEY, None, store=store)) as client:
            return ask(client, raise_cap=True).answer

    model.will_send(cut_off(completion_tokens=4000)).will_send(cut_off(completion_tokens=16_000))
    model.will_reply("Hi")
    first = Store([])
    assert answer(first) == answer(Store(first.settled)) == "Hi"
    assert len(model.requests) == 3
    assert first.reserved[-1] > 32_000


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "37s"}]
    return [
        {"error": {"code": 429, "message": "You exceeded your current quota", "details": details}}
    ]


def test_quota_for_a_minute_is_waited_out_and_one_for_a_day_is_not(model, connect, slept):
    model.will_send(gemini_limit("RequestsPerMinute"), status=429).will_reply("Hi")
    model.will_send(gemini_limit("RequestsPerDayPerProject"), status=429)
    assert ask(connect()).answer == "Hi"
    with pytest.raises(ModelError, match="quota for the day"):
        ask(connect())
    assert sum(slept) == 37


def test_too_many_tokens_a_minute_keeps_the_prompt(model, connect):
    model.will_fail(429, "Too many tokens, please wait before trying again.").will_reply("Hi")
    client = connect()
    assert (ask(client).answer, client.prompt_room) == ("Hi", None)


def test_outage_gets_over_a_minute_and_the_providers_reason(model, connect, slept):
    model.will_fail(529, "Provider returned error", times=9, metadata={"raw": "Overloaded"})
    with pytest.raises(ModelError, match="Overloaded") as raised:
        ask(connect())
    assert raised.value.retryable
    assert 60 < sum(slept) < 120


def test_refused_connection_is_not_waited_for(connect, slept):
    with socket.socket() as unused, pytest.raises(ModelError, match="no connection"):
        unused.bind(("127.0.0.1", 0))
        ask(connect(f"http://127.0.0.1:{unused.getsockname()[1]}/v1"))
    assert sum(slept) < 4


def test_cancelling_ends_a_wait(model, connect, slept):
    model.will_fail(503, headers={"Retry-After": "60"})
    with pytest.raises(Cancelled):
        ask(connect(), RecordingBench(cancelled=lambda: bool(slept)))
    assert slept == [1]


@pytest.mark.parametrize("streamed", [False, True])
def test_model_that_refuses_chat_gets_the_responses_api(model, connect, streamed):
    refusal = "This model is only supported in v1/responses and not in v1/chat/completions."
    model.will_fail(404, refusal, param="model").will_fail(400, "No", param="temperature")
    message = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    usage = {"input_tokens": 9, "output_tokens": 70, "input_tokens_details": {"cached_tokens": 4}}
    response = {"status": "completed", "output": [{"type": "reasoning"}, message], "usage": usage}
    if streamed:
        events = {"response": {"status": "in_progress"}}, {"delta": "Hi"}, {"response": response}
        model.will_stream(*events, start="event: response.created\n", end="")
    else:
        model.will_send(response)

    reply = ask(connect())

    assert (reply.answer, reply.completion_tokens, reply.cached_tokens) == ("Hi", 70, 4)
    assert model.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    sent = model.requests[-1]
    assert set(sent) == {"model", "input", "max_output_tokens", "stream", "store", "include"}
    assert (sent["max_output_tokens"], sent["store"]) == (16_000, False)


@pytest.mark.parametrize(
    "script",
    [
        lambda m: m.will_fail(400, "Your organization must be verified", param="stream"),
        lambda m: m.will_send({"detail": "Unsupported fields: {'stream_options'}"}, status=422),
        lambda m: m.will_fail(501, "Streaming is not implemented"),
    ],
)
def test_server_that_refuses_streaming_is_asked_plainly(model, connect, script):
    script(model).will_reply("Hi")
    assert ask(connect()).answer == "Hi"
    assert model.requests[0]["stream_options"] == {"include_usage": True}
    assert not set(STREAM) & set(model.requests[1])


@pytest.mark.parametrize(
    "events",
    [
        [],
        [{"error": {"code": 502, "message": "Lost"}}],
        [{"type": "error", "code": "server_error"}],
    ],
)
def test_stream_that_breaks_off_is_asked_again(model, connect, events):
    model.will_stream(delta("Half"), *events, end="")
    model.will_stream(delta("H"), delta("i", "stop"), delta("", "stop"), start=": waiting\n\n")
    bench = RecordingBench()
    reply = ask(connect(), bench)
    assert (reply.answer, reply.finish_reason) == ("Hi", "stop")
    assert [(call.reply, call.usage.tokens > 0) for call in bench.exchanges] == [
        ("Half", True),
        ("Hi", True),
    ]
    assert "stream" not in model.requests[1]
