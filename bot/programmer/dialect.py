"""What one endpoint accepts, learnt from what it refuses and never from a model's name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from selfdebug.bot.programmer.completion import Completion
from selfdebug.bot.programmer.faults import Fault
from selfdebug.bot.records.run import Message

MIN_REPLY_TOKENS = 64
THINKING_TOKENS = 12_000
"""Added to a reply's cap once the model is seen to reason, since that counts against the cap."""

_SHRINK = 0.65
_SILENT_WINDOWS = (2048, 4096, 8192, 16384, 32768)
_SILENT_MARGIN = 16


@dataclass
class Dialect:
    limit_names: list[str] = field(default_factory=lambda: ["max_tokens", "max_completion_tokens"])
    """Names for the reply's cap that have not been refused; the first is in use."""
    takes_temperature: bool = True
    takes_system_role: bool = True
    reasons: bool = False
    reply_limit: int | None = None
    prompt_room: int | None = None
    """The longest prompt that is thought to fit, in estimated tokens."""

    def reply_tokens(self, wanted: int) -> int:
        wanted += THINKING_TOKENS * self.reasons
        return min(wanted, self.reply_limit or wanted)

    def request(self, prompt: Sequence[Message], limit: int, temperature: float) -> dict[str, Any]:
        if not self.takes_system_role:
            prompt = [Message("user", "\n\n".join(message.content for message in prompt))]
        request: dict[str, Any] = dict.fromkeys(self.limit_names[:1], limit)
        if self.takes_temperature:
            request["temperature"] = temperature
        return request | {"messages": [{"role": m.role, "content": m.content} for m in prompt]}

    def adapt(self, fault: Fault, limit: int) -> bool:
        """Stop sending what the fault names. False if it names nothing that is sent."""
        if self.limit_names and fault.names(self.limit_names[0]):
            if fault.reply_limit and fault.reply_limit < limit:
                self.reply_limit = fault.reply_limit
            else:
                del self.limit_names[0]
                self.reasons = True
        elif self.takes_temperature and fault.names("temperature"):
            self.takes_temperature = False
        elif self.takes_system_role and fault.refuses_system_role:
            self.takes_system_role = False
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
        if completion.finish_reason == "length" and (
            completion.reasoning or not completion.answer.strip() or "<think" in completion.content
        ):
            self.reasons = True
        # Ollama cuts a long prompt down to its window and says nothing.
        counted = completion.prompt_tokens or 0
        at_a_window = any(abs(counted - size) <= _SILENT_MARGIN for size in _SILENT_WINDOWS)
        if at_a_window and counted < prompt_tokens * _SHRINK:
            self.prompt_room = counted * 3 // 4
