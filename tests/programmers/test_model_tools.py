"""Tool calls and reasoning on the wire, shaped as each kind of server sends them."""

import json
from contextlib import closing

import pytest

from selfdebug.bot.programmers.model.client import ModelClient, ToolsRefused
from selfdebug.bot.records.run import Message, Tool, ToolCall
from tests.support.model import ScriptedModel, call
from tests.support.tools import RecordingBench

SECRET = 'pa"ss\\w0rd-of-the-operator'
SHELL = Tool("shell", "Runs a command.", {"type": "object", "properties": {"command": {}}})
OPENING = [Message("system", "Be brief."), Message("user", "Fix it.")]
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def client(model):
    with closing(ModelClient("never-seen-9", model.url, "", None, (SECRET,))) as client:
        yield client


def ask(client, prompt=OPENING, bench=None, offered=(SHELL,)):
    bench = bench or RecordingBench()
    return client.complete(prompt, bench, reply_tokens=4000, temperature=0, offered=offered)


def go_on(model, client, reply):
    """The messages with which the conversation goes on after `reply`."""
    answers = [Message("tool", "done", tool_call_id=one.id) for one in reply.tool_calls]
    model.will_reply("Done.")
    assert ask(client, [*OPENING, reply.message, *answers]).answer == "Done."
    return model.requests[-1].get("messages") or model.requests[-1]["input"]


def stream(model, *deltas):
    end = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": USAGE}
    model.will_stream(*({"choices": [{"delta": delta}]} for delta in deltas), end)


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


def test_streamed_calls_are_put_together_and_go_back_with_their_answers(model, client):
    model.will_reply(call("shell", "First.", command="ls -l") + call("shell", command="pwd"))

    reply = ask(client)

    assert model.requests[0]["tools"][0]["function"]["parameters"] == SHELL.parameters
    commands = [json.loads(one.arguments)["command"] for one in reply.tool_calls]
    assert (reply.answer, commands) == ("First.", ["ls -l", "pwd"])
    *_, said, first, second = go_on(model, client, reply)
    assert [one["id"] for one in said["tool_calls"]] == [t["tool_call_id"] for t in (first, second)]


@pytest.mark.parametrize(
    "deltas",
    [
        [piece('{"a"', "x", index=0), piece("{}", "y", index=1), piece(":1}", index=0)],
        [piece('{"a":1}', "x", id=""), piece("", "y", id="")],
        [piece('{"a":1}', "x", id="1", index=0), piece({}, "y", id="2", index=0)],
        [piece('{"a"', "x", id="1"), piece(":1}", "x", id="1"), piece("{}", "y", id="2")],
        [piece('{"a":1}', "x", id="1", index=0), piece("{}", "y", id="1", index=1)],
    ],
    ids=["interleaved", "no id or index", "one index", "repeated name", "one id"],
)
def test_two_calls_stay_two_however_a_server_labels_them(model, client, deltas):
    stream(model, *deltas)

    first, second = ask(client).tool_calls

    assert (first.name, first.arguments, second.name, second.arguments) == (
        ("x", '{"a":1}', "y", "{}")
    )
    assert first.id and second.id and first.id != second.id


def test_garbled_arguments_reach_the_caller_but_not_the_server(model, client):
    message = {"content": None, **piece('{"command": "l', "shell", id="1")}
    model.will_send({"choices": [{"message": message}], "usage": USAGE})

    reply = ask(client)

    assert reply.tool_calls == (ToolCall("1", "shell", '{"command": "l'),)
    assert go_on(model, client, reply)[2]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    "status, message",
    [
        (400, "registry.ollama.ai/library/gemma3:1b does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        (500, "tools param requires --jinja flag"),
        (500, "Unsupported param: tools"),
        (422, "Unexpected keys in the request: {'tools'}"),
        (422, "Unsupported fields in the request: {'tools'}"),
        (404, "No endpoints found that support tool use."),
        (400, "Function calling is not enabled for models/gemma-3-27b-it"),
        (400, "tools: Extra inputs are not permitted"),
    ],
)
def test_a_server_that_refuses_tools_is_asked_once(model, client, status, message):
    model.refuses_tools(message, status).will_reply("Hi")

    for _ in range(2):
        with pytest.raises(ToolsRefused):
            ask(client)

    assert not client.takes_tools
    assert ask(client, offered=()).answer == "Hi"
    assert len(model.requests) == 2


def test_a_call_that_the_server_could_not_parse_is_no_refusal(model, client):
    model.will_fail(500, "error parsing tool call: unexpected end", headers={"Retry-After": "0"})
    model.will_reply(call("shell", command="ls"))

    assert ask(client).tool_calls and client.takes_tools


def test_reasoning_goes_back_in_the_field_in_which_it_came(model, client):
    signature = {"google": {"thought_signature": "c2ln"}}
    thought = {"type": "reasoning.text", "index": 0}
    stream(
        model,
        {"reasoning_content": "Look ", "reasoning_details": [thought | {"text": "Look "}]},
        {"reasoning_content": "first.", "reasoning_details": [thought | {"text": "first."}]},
        {"reasoning_details": [thought | {"text": "", "signature": "s"}]},
        piece("{}", "shell", id="1", extra_content=signature),
    )
    bench = RecordingBench()

    said = go_on(model, client, ask(client, bench=bench))[2]

    assert said["reasoning_content"] == "Look first." and "reasoning" not in said
    assert said["reasoning_details"] == [thought | {"text": "Look first.", "signature": "s"}]
    assert said["tool_calls"][0]["extra_content"] == signature


def test_reasoning_that_a_server_will_not_take_back_is_left_out(model, client):
    stream(model, {"reasoning": "Hm."}, piece("{}", "shell", id="1"))
    reply = ask(client)
    model.will_fail(400, "'messages.2' : property 'reasoning' is unsupported")

    assert "reasoning" not in go_on(model, client, reply)[2]
    assert model.requests[-2]["messages"][2]["reasoning"] == "Hm."


@pytest.mark.parametrize("encrypted", ["gAAAA", None])
def test_the_responses_api_gets_its_reasoning_items_back(model, client, encrypted):
    function = {"type": "function_call", "call_id": "c1", "name": "shell", "arguments": "{}"}
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted}
    output = [thought, function | {"id": "fc_1"}]
    model.will_fail(400, "Function tools are not supported here. Please use /v1/responses instead.")
    usage = {"input_tokens": 10, "output_tokens": 5}
    model.will_stream({"response": {"status": "completed", "output": output, "usage": usage}})

    items = go_on(model, client, ask(client))

    answer = {"type": "function_call_output", "call_id": "c1", "output": "done"}
    assert items[2:] == [*(output if encrypted else [function]), answer]
    request = model.requests[-1]
    assert (request["store"], request["include"]) == (False, ["reasoning.encrypted_content"])
    assert request["tools"][0]["name"] == "shell"


def test_a_server_with_no_system_role_still_gets_the_turns(model, client):
    model.will_fail(400, "System role not supported").will_reply("Hi")

    ask(client, [*OPENING, Message("assistant", "A"), Message("user", "B")], offered=())

    assert [(turn["role"], turn["content"]) for turn in model.requests[-1]["messages"]] == [
        ("user", "Be brief.\n\nFix it."),
        ("assistant", "A"),
        ("user", "B"),
    ]


def test_a_secret_in_a_call_is_neither_logged_nor_sent_back(model, client):
    model.will_reply(call("shell", command=f"echo {SECRET}"))
    bench = RecordingBench()

    sent = go_on(model, client, ask(client, bench=bench))[2]["tool_calls"][0]["function"]

    for arguments in (sent["arguments"], bench.exchanges[0].tool_calls[0].arguments):
        command = json.loads(arguments)["command"]
        assert command.startswith("echo ") and "w0rd" not in command
