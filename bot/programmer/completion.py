"""Reads a chat completion. The openai client checks nothing, so nothing here is assumed."""

import json
import re
from dataclasses import dataclass
from typing import Any

_THINKING_END = re.compile(r"</(?:think|thinking)>")
_THINKING_START = re.compile(r"\s*<(?:think|thinking)>")


@dataclass(frozen=True, kw_only=True)
class Completion:
    content: str = ""
    finish_reason: str = ""
    refusal: str = ""
    reasoning: str = ""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def answer(self) -> str:
        """The content after any thinking. Some chat templates supply the opening tag."""
        end = _THINKING_END.search(self.content)
        if _THINKING_START.match(self.content):
            return self.content[end.end() :].lstrip("\n") if end else ""
        if end and not _is_quoted(self.content, end):
            return self.content[end.end() :].lstrip("\n")
        return self.content


def _is_quoted(content: str, tag: re.Match[str]) -> bool:
    before, after = content[: tag.start()], content[tag.end() :]
    in_block = before.count("```") % 2 or before.count("<<<<<<<") > before.count(">>>>>>>")
    return bool(in_block) or "<think" in before or after[:1] in ("`", '"', "'")


def read_completion(body: bytes) -> Completion | None:
    """None if the body is not a completion."""
    streamed = body.lstrip().startswith(b"data:")
    # Some servers stream whether or not they were asked to.
    events = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
    try:
        parts = [json.loads(e) for e in (events if streamed else [body]) if e.strip() != b"[DONE]"]
    except (ValueError, RecursionError):
        return None
    lists = [_field(part, "choices") for part in parts]
    choices = [each[0] for each in lists if isinstance(each, list) and each]
    if not choices or any(_field(part, "error") for part in parts):
        return None
    messages = [_field(choice, "message") or _field(choice, "delta") for choice in choices]
    usage = next(filter(None, (_field(part, "usage") for part in reversed(parts))), None)
    return Completion(
        content=_joined(messages, "content"),
        finish_reason=_joined(choices, "finish_reason"),
        refusal=_joined(messages, "refusal"),
        reasoning=_joined(messages, "reasoning") or _joined(messages, "reasoning_content"),
        prompt_tokens=_count(_field(usage, "prompt_tokens")),
        completion_tokens=_count(_field(usage, "completion_tokens")),
    )


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which no file or request can."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _joined(objects: list[Any], name: str) -> str:
    texts = []
    for value in (_field(each, name) for each in objects):
        texts += [_field(part, "text") for part in value] if isinstance(value, list) else [value]
    return encodable("".join(text for text in texts if isinstance(text, str)))


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value >= 0 else None
