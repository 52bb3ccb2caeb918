import json
from dataclasses import replace

import pytest

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.recorder import Recorder
from selfdebug.bot.records.run import Exchange, Message, Tool, ToolCall, Usage
from selfdebug.bot.records.store import from_json, to_json
from selfdebug.bot.triggers.handover import Handover
from tests.support.formats import V1

SHELL = (Tool("shell", "The tool's description.", {"type": "object"}),)
USAGE = Usage(prompt_tokens=100, cached_tokens=80, completion_tokens=5, calls=1)


class Talk:
    def __init__(self, recorder, name, purpose="fix"):
        self.recorder, self.name, self.purpose = recorder, name, purpose
        self.prompt = (Message("system", "The role."), Message("user", f"<{name} task>"))

    def turn(self):
        at = f"{self.name} {len(self.prompt)}"
        exchange = Exchange(
            prompt=self.prompt,
            reply=f"<{at} reply>",
            tool_calls=(ToolCall("same id", "shell", f"<{at} call>"),),
            offered=SHELL,
            purpose=self.purpose,
            usage=USAGE,
        )
        self.recorder.log(exchange)
        result = Message("tool", f"<{at} result>", tool_call_id="same id")
        self.prompt = (*exchange.conversation, result)
        return exchange


@pytest.fixture
def played():
    """Two candidates and a reviewer take turns, over three rounds."""
    recorder, sent = Recorder.unsaved("repo"), []
    talks = [Talk(recorder, "a"), Talk(recorder, "b"), Talk(recorder, "review", "review")]
    for _ in range(3):
        recorder.begin_round("rounds")
        sent += [talk.turn() for _ in range(2) for talk in talks]
    return recorder.record, sent


def test_each_message_is_stored_once_and_every_prompt_comes_back(played):
    record, sent = played

    text = to_json(record)

    said = {turn.content for exchange in sent for turn in exchange.conversation}
    said |= {exchange.tool_calls[0].arguments for exchange in sent} | {SHELL[0].description}
    assert {text.count(each) for each in said} == {1}
    read = from_json(text.encode(), "it")
    assert [one.prompt for one in read.exchanges] == [one.prompt for one in sent]
    assert read == record


def test_a_hand_over_holds_its_records_the_same_way(played):
    record, _ = played
    step = Handover.from_json((V1 / "handover.json").read_bytes()).steps[0]

    text = Handover.of(record, replace(step, record=record)).to_json()

    assert text.count("The role.") == 1
    assert Handover.from_json(text.encode()).records == (record,)


def test_the_review_is_counted_apart_and_cached_tokens_spend_nothing(played):
    record, _ = played

    assert (record.usage.calls, record.review_usage.calls) == (18, 6)
    assert (record.usage.tokens, record.usage.cached_tokens) == (18 * 25, 18 * 80)


def test_a_record_that_lost_a_round_keeps_its_other_prompts(played):
    record, sent = played

    read = from_json(to_json(replace(record, rounds=record.rounds[1:])).encode(), "it")

    assert [one.prompt for one in read.exchanges] == [one.prompt for one in sent[6:]]


@pytest.mark.parametrize("link", [{"continues": 99}, {"resent": 50}, {"resent": 10**9}])
def test_a_broken_link_is_one_clear_error(played, link):
    stored = json.loads(to_json(played[0]))
    stored["rounds"][1]["exchanges"][0] |= link

    with pytest.raises(SelfdebugError, match=r"it is damaged at rounds .* restore or delete it"):
        from_json(json.dumps(stored).encode(), "it")
