"""A conversation with a model that acts through tools. The programmer and the reviewer share it.

Messages are only ever added, so that a server can cache the start, until the window overflows.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from selfdebug.bot.diagnosis.tokens import clip
from selfdebug.bot.errors import ModelError
from selfdebug.bot.programmers.model import text_calls
from selfdebug.bot.programmers.model.client import (
    ModelClient,
    PromptTooLong,
    ToolsRefused,
    prompt_size,
)
from selfdebug.bot.programmers.model.dialect import well_formed
from selfdebug.bot.programmers.model.endpoint import Completion
from selfdebug.bot.recorder import Meter
from selfdebug.bot.records.run import Message, Tool, ToolCall

T = TypeVar("T")

MIN_PROMPT_TOKENS = 200
SMALL_WINDOW = 2500
"""Below this many tokens there is no room for tools, or for what they print."""
MOST_CALLS = 20
"""In one reply."""
MOST_REPEATS = 3
_WARN_AT = 3
_KEPT_OF_UNUSED = 200
_SLACK = 0.7
"""Shortening breaks the server's cache, so it makes room for several steps at once."""
_DROPPED = "[Old output, dropped to make room]"


class ToolError(Exception):
    """Its message is the call's result. Later calls of the reply do not end the turn."""


@dataclass(frozen=True)
class Action(Generic[T]):
    """A tool and what it does. `run` gets each parameter as a keyword argument, always a string.

    It returns the text for the model or, if `ends` is set, it may return the turn's result.
    """

    name: str
    description: str
    parameters: Mapping[str, str]
    """What each means; empty where its name says it all."""
    run: Callable[..., str | T]
    ends: bool = False
    optional: Sequence[str] = ()
    """Parameters that are empty if they are left out."""
    in_text: bool = True
    """It is also offered, in words, through a server that takes no tools."""

    @property
    def tool(self) -> Tool:
        properties = {
            name: {"type": "string", **({"description": meaning} if meaning else {})}
            for name, meaning in self.parameters.items()
        }
        required = [name for name in self.parameters if name not in self.optional]
        schema = {"type": "object", "properties": properties, "required": required}
        return Tool(self.name, self.description, schema)


@dataclass(frozen=True)
class Stuck:
    """The turn ended with no result. The first line of `feedback` stands alone as a summary."""

    feedback: str


Opening = Callable[[int | None], tuple[str, str]]
"""The system prompt and the first message, within so many tokens if the window is known."""


@dataclass(kw_only=True)
class Conversation(Generic[T]):
    """Between two turns, `tell` the model what came of the first."""

    client: ModelClient
    meter: Meter
    opening: Opening
    actions: Sequence[Action[T]]
    read_text: Callable[[str], str | T]
    """For a reply with no call: the turn's result, or what to tell the model."""
    reply_tokens: int
    temperature: float = 0.2
    purpose: str = "fix"
    messages: list[Message] = field(default_factory=list)
    """The whole state. Given a copy, another conversation goes on where this one is."""
    on_message: Callable[[], None] = lambda: None

    @property
    def is_small(self) -> bool:
        return (self.client.prompt_room or SMALL_WINDOW) < SMALL_WINDOW

    @property
    def offers_tools(self) -> bool:
        """False once the conversation is in plain text."""
        return self.client.takes_tools and not self.is_small

    def turn(self, steps: int) -> T | Stuck:
        """Ask and act until there is a result, with `steps` model calls at most."""
        asked = 0
        while True:
            if self._is_waiting and (result := self._act(steps - asked)) is not None:
                return result
            completion = self._ask()
            asked += 1
            if problem := _problem_with(completion):
                # Half a call is not valid JSON, and servers refuse to take that back.
                self._add(Message("assistant", completion.answer[:_KEPT_OF_UNUSED] + "…"))
                return Stuck(problem)
            self._add(self._reply(completion))

    def tell(self, text: str) -> None:
        """Answers the call or the reply that ended the turn."""
        for number, call in enumerate(self._open_calls() or [None]):
            self._answer(call, "Not run." if number else text)
        self.on_message()

    # Acting.

    @property
    def _is_waiting(self) -> bool:
        return bool(self.messages) and bool(
            self.messages[-1].role == "assistant" or self._open_calls()
        )

    def _open_calls(self) -> list[ToolCall]:
        """Of the last reply. Each message that follows it answers one."""
        replies = [n for n, message in enumerate(self.messages) if message.role == "assistant"]
        if not replies:
            return []
        return list(self.messages[replies[-1]].tool_calls[len(self.messages) - 1 - replies[-1] :])

    def _reply(self, completion: Completion) -> Message:
        text, calls = completion.answer, completion.tool_calls
        if not (calls or self.offers_tools):
            tools = [action.tool for action in self.actions]
            text, calls = text_calls.read(text, tools, len(self.messages))
        calls = tuple(map(well_formed, calls[:MOST_CALLS]))
        return replace(completion.message, content=text, tool_calls=calls)

    def _act(self, steps_left: int) -> T | Stuck | None:
        calls, has_failed = self._open_calls(), False
        if not calls:
            result = self.read_text(self.messages[-1].content)
            if not isinstance(result, str):
                return result
            self.tell(result)
        for call in calls:
            try:
                result = self._run(call, has_failed)
            except ToolError as error:
                result, has_failed = str(error), True
            if not isinstance(result, str):
                return result
            if steps_left == _WARN_AT and call is calls[-1]:
                result += f"\n[{steps_left} replies left: finish now]"
            self._answer(call, result)
            self.on_message()
        if self._goes_in_circles():
            return Stuck("The same reply came again and again.\nDo something else, or finish.")
        if steps_left <= 0:
            return Stuck("The limit on steps was reached with no result.\nFinish now.")
        return None

    def _run(self, call: ToolCall, has_failed: bool) -> str | T:
        action = next((action for action in self.actions if action.name == call.name), None)
        if action is None:
            raise ToolError(f"No such tool; there are {', '.join(a.name for a in self.actions)}.")
        if action.ends and has_failed:
            raise ToolError("Not run, since an earlier call of this reply failed.")
        given = json.loads(call.arguments)
        if missing := [n for n in action.tool.parameters["required"] if given.get(n) is None]:
            raise ToolError(f"{call.name} takes a JSON object with {' and '.join(missing)}.")
        self.meter.allowance()
        return action.run(**{name: _as_text(given.get(name)) for name in action.parameters})

    def _goes_in_circles(self) -> bool:
        last = [
            (m.content, [(call.name, call.arguments) for call in m.tool_calls])
            for m in self.messages
            if m.role == "assistant"
        ][-MOST_REPEATS:]
        return last == last[:1] * MOST_REPEATS

    def _answer(self, call: ToolCall | None, text: str) -> None:
        answer = Message("tool", text, tool_call_id=call.id) if call else Message("user", text)
        self.messages.append(answer)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.on_message()

    # Asking.

    def _ask(self) -> Completion:
        client = self.client
        while (room := client.prompt_room) is None or room >= MIN_PROMPT_TOKENS:
            if not self._has_begun:
                self.messages[:2] = self._open(room)
            if room is not None and prompt_size(*self._request()) > room:
                self._shorten(room)
            prompt, offered = self._request()
            try:
                return client.complete(
                    prompt,
                    self.meter,
                    reply_tokens=self.reply_tokens,
                    temperature=self.temperature,
                    raise_cap=True,
                    offered=offered,
                    purpose=self.purpose,
                )
            except ToolsRefused:
                self.meter.say("The model's server takes no tools; going on in plain text")
            except PromptTooLong:
                self.meter.say("The prompt is too long for the model; shortening it")
        raise ModelError(
            f"even the shortest prompt is too long for the model {client.model!r}; start its "
            "server with a larger context window, or use another model"
        )

    @property
    def _has_begun(self) -> bool:
        return len(self.messages) > 2

    def _request(self) -> tuple[list[Message], list[Tool]]:
        return self._for_the_server(self.messages)

    def _for_the_server(self, messages: Sequence[Message]) -> tuple[list[Message], list[Tool]]:
        if self.offers_tools:
            return list(messages), [action.tool for action in self.actions]
        tools = [action.tool for action in self.actions if action.in_text and not self.is_small]
        return text_calls.written_out(messages, tools), []

    def _open(self, room: int | None) -> list[Message]:
        if room is not None:
            room -= prompt_size(*self._for_the_server([Message("system", ""), Message("user", "")]))
        system, first = self.opening(room)
        return [Message("system", system), Message("user", first)]

    def _shorten(self, room: int) -> None:
        """Old output goes first, then old steps, and only then a part of the opening."""
        messages = self.messages
        starts = [n for n, message in enumerate(messages) if message.role == "assistant"]
        if not starts:
            return
        share = max(room // 2, room - prompt_size(*self._for_the_server(messages[:2])))
        for n, message in enumerate(messages[: starts[-1]]):
            is_long = message.role == "tool" and len(message.content) > 10 * len(_DROPPED)
            if is_long and prompt_size(messages[2:]) > share * _SLACK:
                messages[n] = replace(message, content=_DROPPED)
        first = next((n for n in starts if prompt_size(messages[n:]) <= share), starts[-1])
        kept = messages[first:]
        if prompt_size(kept) > share:
            each = share // len(kept) - prompt_size([Message("tool", "")])
            kept = [_within(message, each) for message in kept]
        messages[2:] = kept
        if (excess := prompt_size(*self._request()) - room) > 0:
            messages[:2] = self._open(prompt_size(*self._for_the_server(messages[:2])) - excess)


def _within(message: Message, tokens: int) -> Message:
    if prompt_size([message]) <= tokens:
        return message
    calls = tuple(replace(call, arguments="{}") for call in message.tool_calls)
    return replace(message, content=clip(message.content, tokens), tool_calls=calls)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _problem_with(completion: Completion) -> str:
    """Why nothing in the reply can be used; empty if something may be."""
    if completion.refusal or completion.finish_reason == "content_filter":
        reason = " ".join(completion.refusal.split())[:300] or "a content filter stopped it"
        return f"The model refused to answer: {reason}\nThe task is only about this repo's code."
    if completion.finish_reason in ("length", "error"):
        return (
            "The reply was cut off before its end, so none of it was used.\n"
            "Think and explain briefly, and send small edits, not whole files."
        )
    if not (completion.tool_calls or completion.answer.strip()):
        return "The reply was empty.\nGo on with the task."
    return ""
