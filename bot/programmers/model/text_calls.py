"""Tool calls written as text, for a server that takes no tools."""

import json
import re
from collections.abc import Sequence

from selfdebug.bot.diagnosis.tokens import fence
from selfdebug.bot.records.run import Message, Tool, ToolCall

_START = re.compile(r"^[ \t]*<call name=[\"']?(\w{1,64})[\"']?>", re.MULTILINE)
_HOW = "To use a tool, end your reply with its call, values as they are, and wait for the result:"


def read(text: str, tools: Sequence[Tool], turn: int) -> tuple[str, tuple[ToolCall, ...]]:
    """The text before the calls, and the calls. After edits, which are final, there are none."""
    parameters = {tool.name: list(tool.parameters["properties"]) for tool in tools}
    before, *parts = _START.split(text)
    if "<<<<<<< SEARCH" in before:
        return before, ()
    return before, tuple(
        ToolCall(f"t{turn:06}{n:02}", name, json.dumps(_arguments(body, parameters.get(name, []))))
        for n, (name, body) in enumerate(zip(parts[::2], parts[1::2], strict=True))
    )


def written_out(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """The same conversation in plain text, in which the roles take turns."""
    plain: list[Message] = []
    for message in messages:
        role, parts = message.role, [message.content]
        parts += (_call(call.name, json.loads(call.arguments)) for call in message.tool_calls)
        if role == "system" and tools:
            parts += [_HOW, *map(_described, tools)]
        elif role == "tool":
            role, parts = "user", [f"Result:\n{fence(message.content)}"]
        if plain and plain[-1].role == role:
            parts.insert(0, plain.pop().content)
        plain.append(Message(role, "\n\n".join(filter(None, parts))))
    return plain


def _arguments(body: str, names: Sequence[str]) -> dict[str, str]:
    body = body.partition("</call>")[0]
    found = {}
    for name in names:
        _, opens, rest = body.partition(f"<{name}>")
        if opens:
            found[name] = rest.partition(f"</{name}>")[0].removeprefix("\n")
    return found or dict.fromkeys(names[:1], body.strip())


def _call(name: str, arguments: dict[str, object]) -> str:
    values = "".join(f"<{key}>{value}</{key}>" for key, value in arguments.items())
    return f'<call name="{name}">{values}</call>'


def _described(tool: Tool) -> str:
    properties = tool.parameters["properties"]
    meanings = {name: schema.get("description", "…") for name, schema in properties.items()}
    return f"{_call(tool.name, meanings)}\n{tool.description}"
