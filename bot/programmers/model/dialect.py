"""Words a request as one endpoint takes it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

from selfdebug.bot.diagnosis.tokens import estimate_tokens
from selfdebug.bot.programmers.model.endpoint import Completion, ErrorKind, ErrorResponse
from selfdebug.bot.records.run import Message, Tool, ToolCall

MIN_REPLY_TOKENS = 64
THINKING_TOKENS = 12_000
"""Added to a reply's cap once the model is seen to reason, since that counts against the cap."""
MAX_RAISED_TOKENS = 32_000
"""Doubling the cap of a reply that was cut off stops here."""

_SHRINK = 0.65
_SILENT_WINDOWS = (2048, 4096, 8192, 16384, 32768)
_SILENT_MARGIN = 16


@dataclass
class Dialect:
    """What one endpoint accepts, learnt from what it refuses and never from a model's name."""

    effort: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    """The user's own, which win. None leaves a field out."""
    cache_hint: str = ""
    """The field that makes this server cache a conversation, if it needs one."""
    limit_names: list[str] = field(default_factory=lambda: ["max_tokens", "max_completion_tokens"])
    """Names for the reply's cap that have not been refused; the first is in use."""
    takes_temperature: bool = True
    takes_system_role: bool = True
    takes_tools: bool = True
    takes_state: bool = True
    """Whether the model's earlier reasoning may be sent back."""
    takes_chat: bool = True
    """If not, the Responses API is used."""
    streams: bool = True
    """A connection that is silent for minutes may be dropped on the way."""
    reasons: bool = False
    raised_cap: int = 0
    reply_limit: int | None = None
    prompt_room: int | None = None
    """The longest prompt that is thought to fit, in estimated tokens."""
    caches: bool = False
    _counts: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By a prompt's hash, its estimated size and Ollama's count."""

    def reply_tokens(self, wanted: int) -> int:
        wanted = max(wanted + THINKING_TOKENS * self.reasons, self.raised_cap)
        return min(wanted, self.reply_limit or wanted)

    def next_cap(self, wanted: int, limit: int) -> int:
        """For a reply that was cut off at `limit`. A model that does not think may be rambling."""
        most = MAX_RAISED_TOKENS if self.reasons else min(2 * wanted, MAX_RAISED_TOKENS)
        cap = max(self.reply_tokens(wanted), min(2 * limit, most))
        return min(cap, self.reply_limit or cap)

    def request(
        self, prompt: Sequence[Message], offered: Sequence[Tool], limit: int, temperature: float
    ) -> dict[str, Any]:
        if not self.takes_system_role:
            prompt = list(_without_system_role(prompt))
        turns = [(m, json.loads(m.state) if m.state and self.takes_state else {}) for m in prompt]
        request: dict[str, Any] = dict.fromkeys(self.limit_names[:1], limit)
        if self.takes_temperature:
            request["temperature"] = temperature
        if self.streams:
            request["stream"] = True
        if self.cache_hint == "cache_control":
            request["cache_control"] = {"type": "ephemeral"}
        elif self.cache_hint:
            request[self.cache_hint] = digest(prompt[:2])
        if self.effort:
            name = "reasoning_effort" if self.takes_chat else "reasoning"
            request[name] = self.effort if self.takes_chat else {"effort": self.effort}
        tools: list[dict[str, Any]]
        if self.takes_chat:
            request["messages"] = [chat_message(*turn) for turn in turns]
            tools = [{"type": "function", "function": asdict(tool)} for tool in offered]
            if self.streams:
                request["stream_options"] = {"include_usage": True}
        else:
            request["input"] = [item for turn in turns for item in _response_items(*turn)]
            request["store"] = False
            # Strict, the default here, would make every parameter a required one.
            tools = [{"type": "function", "strict": False} | asdict(tool) for tool in offered]
            if self.takes_state:
                request["include"] = ["reasoning.encrypted_content"]
        request |= {"tools": tools or None, **self.fields}
        return {name: value for name, value in request.items() if value is not None}

    def adapt(self, failure: ErrorResponse, request: dict[str, Any], limit: int) -> bool:
        """Stop sending what the error names. False if it names nothing that is sent."""
        if self.takes_chat and failure.refuses_chat:
            self.takes_chat, self.limit_names, self.reasons = False, ["max_output_tokens"], True
        elif self.streams and failure.refuses_streaming:
            # Also if only `stream_options` is refused: a stream without it has no token counts.
            self.streams = False
        elif "tools" in request and failure.refuses_tools:
            self.takes_tools = False
        elif failure.kind not in (ErrorKind.REQUEST, ErrorKind.TRANSIENT):
            return False
        elif self.limit_names and failure.names(self.limit_names[0]):
            if failure.reply_limit and failure.reply_limit < limit:
                self.reply_limit = failure.reply_limit
            else:
                del self.limit_names[0]
                self.reasons = True
        elif self.takes_temperature and failure.names("temperature"):
            self.takes_temperature = False
        elif self.effort and "effort" in f"{failure.param} {failure.message}".lower():
            self.effort = ""
        elif self.cache_hint and failure.names(self.cache_hint):
            self.cache_hint = ""
        elif self.takes_system_role and failure.refuses_system_role:
            self.takes_system_role = False
        elif self.takes_state and failure.refuses_state:
            self.takes_state = False
        else:
            return False
        return True

    def shrink(self, window: int | None, prompt_tokens: int, limit: int) -> bool:
        """Make room after an overflow. True if a lower cap on the reply may be enough."""
        share = max(MIN_REPLY_TOKENS, window // 4 if window else prompt_tokens // 2)
        self.reply_limit = min(share, self.reply_limit or share)
        if window and self.prompt_room is None:
            self.prompt_room = window - self.reply_limit
            if prompt_tokens > self.prompt_room:
                return False
            if limit > self.reply_limit:
                return True
        # Without a stated window, or when the estimate was too low, only trying can tell.
        self.prompt_room = int(min(prompt_tokens, self.prompt_room or prompt_tokens) * _SHRINK)
        return False

    def observe(self, completion: Completion, prompt_tokens: int) -> None:
        """Learn from a reply that came without an error."""
        # More tokens than bytes of text is thinking that the server neither shows nor itemises.
        unseen = (completion.completion_tokens or 0) > len(completion.written.encode())
        thought = completion.thinking_tokens or completion.reasoning or unseen
        silent = not (completion.answer.strip() or completion.tool_calls)
        if completion.finish_reason == "length" and (
            thought or silent or "<think" in completion.content
        ):
            self.reasons = True
        if completion.completion_tokens is None:
            self.streams = False  # Some servers count tokens only in a plain reply.
        # Ollama cuts a long prompt down to its window and says nothing.
        counted = completion.prompt_tokens or 0
        at_a_window = any(abs(counted - size) <= _SILENT_MARGIN for size in _SILENT_WINDOWS)
        if at_a_window and counted < prompt_tokens * _SHRINK:
            self.prompt_room = counted * 3 // 4

    def dropped_turns(self, prompt: Sequence[Message], size: int, completion: Completion) -> bool:
        """Ollama drops a conversation's oldest messages, the task first, and says nothing.

        Its count then grows by much less than the conversation did. Sets `prompt_room`.
        """
        if not (completion.is_ollama and (counted := completion.prompt_tokens)):
            return False
        size_before, count_before = self._counts.get(hash(tuple(before_reply(prompt))), (0, 0))
        # Chat templates leave out the thinking that came before the user's last message.
        forgotten = sum(estimate_tokens(m.state) for m in prompt) * (prompt[-1].role == "user")
        if not count_before or counted >= count_before + (size - size_before) // 3 - forgotten:
            self._counts[hash(tuple(prompt))] = size, counted
            return False
        window = 1 << max(counted, count_before, _SILENT_WINDOWS[0] - 1).bit_length()
        self.prompt_room = min(size, window * size_before // count_before) * 3 // 4
        return True


def cache_hint_for(model: str, address: str) -> str:
    """Most servers cache by themselves, and some refuse a field that they do not know."""
    host = urlsplit(address).hostname
    if host == "openrouter.ai" and "claude" in model:
        return "cache_control"
    return "prompt_cache_key" if host == "api.openai.com" else ""


def before_reply(prompt: Sequence[Message]) -> Sequence[Message]:
    """The conversation's previous prompt; empty at its start."""
    return prompt[: max((at for at, m in enumerate(prompt) if m.role == "assistant"), default=0)]


def digest(messages: Sequence[Message]) -> str:
    said = [(m.content, [astuple(call) for call in m.tool_calls]) for m in messages]
    return hashlib.sha256(json.dumps(said).encode()).hexdigest()[:20]


def _without_system_role(prompt: Sequence[Message]) -> Iterator[Message]:
    """Such a server also wants the roles to alternate."""
    for from_user, turns in groupby(prompt, lambda turn: turn.role in ("system", "user")):
        if from_user:
            yield Message("user", "\n\n".join(turn.content for turn in turns))
        else:
            yield from turns


def chat_message(message: Message, state: dict[str, Any]) -> dict[str, Any]:
    turn = {"role": message.role, "content": message.content, **state.get("message", {})}
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        turn["content"] = message.content or None
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": _function(call)}
            | state.get("calls", {}).get(call.id, {})
            for call in message.tool_calls
        ]
    return turn


def _response_items(message: Message, state: dict[str, Any]) -> list[dict[str, Any]]:
    if "output" in state:
        return list(state["output"])
    if call_id := message.tool_call_id:
        return [{"type": "function_call_output", "call_id": call_id, "output": message.content}]
    calls = [{"type": "function_call", "call_id": c.id} | _function(c) for c in message.tool_calls]
    said = [{"role": message.role, "content": message.content}]
    return (said if message.content or not calls else []) + calls


def _function(call: ToolCall) -> dict[str, str]:
    return {"name": call.name, "arguments": well_formed(call).arguments}


def well_formed(call: ToolCall) -> ToolCall:
    """Servers parse earlier calls, so one that the model garbled would fail every later request."""
    try:
        is_object = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    return call if is_object else replace(call, arguments="{}")
