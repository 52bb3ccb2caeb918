from contextlib import closing

import pytest

from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.programmers.model.conversation import Action, Conversation
from tests.support.model import Calls, call
from tests.support.tools import RecordingBench


@pytest.fixture
def talk(model):
    actions = [
        Action("echo", "Repeat it.", {"text": ""}, lambda text: f"<{text}>" * 500),
        Action("done", "End.", {"result": ""}, lambda result: (result,), ends=True),
    ]
    with closing(ModelClient("any", model.url, "", None)) as client:
        yield Conversation(
            client=client,
            meter=RecordingBench(),
            opening=lambda room: ("Rules.", "The task."),
            actions=actions,
            read_text=lambda text: (text,),
            reply_tokens=500,
        )


def test_old_output_is_dropped_before_the_calls_that_asked_for_it(model, talk):
    model.has_window(8000).will_reply(*(call("echo", text=f"step{n}") for n in range(12)), "End")

    assert talk.turn(20) == ("End",)

    last = model.prompts[-1]
    assert all(text in last for text in ("The task.", '"step0"', "dropped to make", "<step11>"))
    assert "<step0>" in model.prompts[4] and "<step0>" not in last


def test_one_result_that_is_larger_than_the_window_is_cut(model, talk):
    model.has_window(4000).will_reply(call("echo", text="long" * 20), "End")

    assert talk.turn(5) == ("End",)
    assert "[... cut ...]" in model.prompts[-1]


def test_arguments_that_are_no_json_are_not_sent_back(model, talk):
    model.will_reply(Calls([{"name": "echo", "arguments": '{"text": '}]), "End")

    talk.turn(5)

    asked, answered = model.requests[1]["messages"][2:]
    assert asked["tool_calls"][0]["function"]["arguments"] == "{}"
    assert answered["content"] == "echo takes a JSON object with text."


def test_calls_after_the_end_of_a_turn_are_answered_but_not_run(model, talk):
    model.will_reply(call("done", result="one") + call("echo", text="late"), "End")

    assert talk.turn(5) == ("one",)
    talk.tell("Not yet.")
    talk.turn(5)

    assert [m["content"] for m in model.requests[1]["messages"][3:]] == ["Not yet.", "Not run."]


def test_a_server_that_stops_taking_tools_gets_the_same_conversation_in_text(model, talk):
    model.will_reply(call("done", result="one"), '<call name="done">two</call>')
    talk.turn(5)
    talk.tell("Not yet.")
    model.refuses_tools()

    assert talk.turn(5) == ("two",)

    *_, asked, answered = model.requests[-1]["messages"]
    assert asked == {
        "role": "assistant",
        "content": '<call name="done"><result>one</result></call>',
    }
    assert answered["role"] == "user" and "Not yet." in answered["content"]
