"""HTTP to the chat completions or Responses API: sends a request, reads the reply or the error."""

import json
import re
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from selfdebug.bot.errors import ModelError
from selfdebug.bot.records.run import Message, ToolCall

if TYPE_CHECKING:
    from openai import OpenAI

OPENAI_URL = "https://api.openai.com/v1"
MAX_RESPONSE_BYTES = 64 * 1024 * 1024
"""A stream takes some hundred bytes for each token."""
_CONNECT_SECONDS = 10
_POLL_SECONDS = 1
_NO_KEY = "not-needed"
"""The client insists on a key, though local servers have none."""


class Unreachable(Exception):
    """No HTTP response came. The message says why."""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    retry_after: str = ""


@cache
def preload() -> None:
    """Import the client in the background. It takes seconds, so begin when there is a wait."""

    def load() -> None:
        # Whatever fails here fails again in the first call, which reports it.
        with suppress(Exception):
            import genai_prices.data  # noqa: F401
            import openai

            with openai.OpenAI(api_key=_NO_KEY) as client:
                client.chat.completions.with_streaming_response  # noqa: B018

    threading.Thread(target=load, name="import openai", daemon=True).start()


class Endpoint:
    def __init__(self, base_url: str, api_key: str) -> None:
        if not base_url and not api_key:
            raise ModelError(
                "no API key for the model; set OPENAI_API_KEY, or OPENAI_BASE_URL for a server "
                "that needs no key"
            )
        if not re.fullmatch(r"[!-~]*", api_key):
            raise ModelError(
                "the API key holds a space or an unusual character; set OPENAI_API_KEY to the "
                "key alone"
            )
        url, query = _split_url(base_url or OPENAI_URL)
        self.address = re.sub(r"//[^/]*@", "//", url)
        """For messages: it has no password and no query."""
        self._url, self._query, self._key = url, query, api_key or _NO_KEY
        self._client: OpenAI | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _connect(self) -> "OpenAI":
        import openai

        with self._lock:
            self._client = self._client or openai.OpenAI(
                base_url=self._url, api_key=self._key, default_query=self._query, max_retries=0
            )
            return self._client

    def post(
        self, request: Mapping[str, Any], seconds: float, poll: Callable[[], object]
    ) -> Response:
        """Raises TimeoutError after `seconds`, Unreachable, or whatever `poll` raises.

        The client's own timeout is for each read, and cannot be interrupted, so a thread waits.
        """
        outcome: Future[Response] = Future()

        def exchange() -> None:
            try:
                outcome.set_result(self._post(request, seconds))
            except BaseException as error:
                outcome.set_exception(error)

        deadline = time.monotonic() + seconds
        threading.Thread(target=exchange, name="model call", daemon=True).start()
        while not wait([outcome], min(_POLL_SECONDS, max(0, deadline - time.monotonic()))).done:
            if time.monotonic() >= deadline:
                raise TimeoutError
            poll()
        return outcome.result()

    def _post(self, request: Mapping[str, Any], seconds: float) -> Response:
        import openai

        # A little later than the caller's deadline, so that a slow reply is never a lost one.
        timeout = openai.Timeout(seconds + _POLL_SECONDS, connect=_CONNECT_SECONDS)
        client = self._connect()
        is_chat = "messages" in request
        api: Any = client.chat.completions if is_chat else client.responses
        # As a body, no field can be taken for one of the client's own options.
        required: dict[str, Any] = {"model": request["model"]} | (
            {"messages": []} if is_chat else {}
        )
        create = api.with_streaming_response.create
        body = bytearray()
        try:
            with create(**required, extra_body=request, timeout=timeout) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        break
        except openai.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after", "")
            return Response(error.status_code, error.response.content, retry_after)
        except Exception as error:  # Once the body is being read, the transport's errors are bare.
            cause = error.__cause__ or error
            raise Unreachable(str(cause) or type(cause).__name__) from error
        if len(body) > MAX_RESPONSE_BYTES:
            raise ModelError(
                f"{self.address} sent more than {MAX_RESPONSE_BYTES // 2**20} MB; check that "
                "OPENAI_BASE_URL is a chat completions API"
            )
        return Response(200, bytes(body))


def _split_url(base_url: str) -> tuple[str, dict[str, str]]:
    """The API's root, and the query that goes with each request, such as Azure's api-version."""
    try:
        url = urlsplit(base_url)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]*", base_url):
        raise ModelError(
            "the model's base URL is not a web address; set OPENAI_BASE_URL or --base-url to one "
            "such as http://localhost:8080/v1"
        )
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return f"{url.scheme}://{url.netloc}{path}", dict(parse_qsl(url.query))


# Completions. The openai client validates nothing, so no field is assumed.

_THINKING_END = re.compile(r"</(?:think|thinking)>")
_THINKING_START = re.compile(r"\s*<(?:think|thinking)>")


@dataclass(frozen=True, kw_only=True)
class Completion:
    content: str = ""
    finish_reason: str = ""
    refusal: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    state: str = ""
    """As in `Message`."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    """Includes thinking, shown or not."""
    cached_tokens: int = 0
    """The part of the prompt that the server read from its cache."""
    cache_write_tokens: int = 0
    thinking_tokens: int = 0
    is_ollama: bool = False

    @property
    def message(self) -> Message:
        """The turn to add to the conversation. It carries the reasoning to the next call."""
        return Message("assistant", self.content, self.tool_calls, state=self.state)

    @property
    def written(self) -> str:
        return self.content + "".join(call.name + call.arguments for call in self.tool_calls)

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


def _documents(body: bytes) -> list[Any]:
    """A stream's events or the one JSON body, whichever was asked for. Raises ValueError."""
    events = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    try:
        return [json.loads(text) for text in events or [body] if text not in (b"", b"[DONE]")]
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _error_in(document: object) -> Any:
    if _field(document, "type") == "error":
        return _field(document, "error") or document
    return _field(document, "error") or _field(document, "response", "error")


def read_reply(response: Response) -> "Completion | ErrorResponse":
    try:
        parts = _documents(response.body) if response.status == 200 else []
    except ValueError:
        parts = []
    is_stream = response.status == 200 and re.search(rb"(?m)^data:", response.body)
    completion = _read_chat(parts) or _read_response(parts)
    if any(map(_error_in, parts)):
        failure = _read_error(response)
    elif not is_stream:
        return completion or _read_error(response)
    elif completion and (
        completion.finish_reason or re.search(rb"(?m)^data: ?\[DONE]", response.body)
    ):
        return completion
    else:
        failure = ErrorResponse(status=None, message="the reply's stream broke off")
    return replace(failure, streamed=completion or Completion()) if is_stream else failure


def _read_chat(parts: list[Any]) -> Completion | None:
    choices = [choice for part in parts for choice in _items(part, "choices")[:1]]
    if not choices:
        return None
    messages = [_field(choice, "message") or _field(choice, "delta") for choice in choices]
    calls = _merged_calls(messages)
    completion = Completion(
        content=_joined(messages, "content"),
        is_ollama=_last(parts, "system_fingerprint") == "fp_ollama",
        tool_calls=tuple(_tool_call(call["id"], call) for call in calls),
        state=_chat_state(messages, calls),
        finish_reason=str(_last(choices, "finish_reason") or ""),
        refusal=_joined(messages, "refusal"),
        reasoning=_joined(messages, "reasoning") or _joined(messages, "reasoning_content"),
    )
    return _with_usage(completion, _last(parts, "usage"), "prompt", "completion")


def _merged_calls(messages: list[Any]) -> list[dict[str, Any]]:
    """A stream sends each call in pieces, by index. Some servers give every call the same one."""
    calls: list[dict[str, Any]] = []
    for message in messages:
        begun = len(calls)
        for piece in _items(message, "tool_calls"):
            index, name = _field(piece, "index"), _field(piece, "function", "name")
            given = _field(piece, "id")
            call = next((one for one in reversed(calls) if one["index"] == index), None)
            is_whole = index is None and (len(calls) > begun or not given)
            if call is None or (name and (is_whole or (given and given != call["given"]))):
                # An answer names its call by id, and some servers send none, or one for all.
                is_usable = given and all(one["id"] != str(given) for one in calls)
                own = str(given) if is_usable else f"call_{secrets.token_hex(8)}"
                call = {"index": index, "given": given, "id": own, "name": "", "arguments": ""}
                calls.append(call)
            call["name"] = call["name"] or name
            call["arguments"] += _json_text(_field(piece, "function", "arguments"))
            if extra := _field(piece, "extra_content"):
                call["extra_content"] = extra
    return calls


def _tool_call(call_id: object, function: object) -> ToolCall:
    name, arguments = _field(function, "name") or "", _json_text(_field(function, "arguments"))
    return ToolCall(encodable(str(call_id)), encodable(str(name)), encodable(arguments) or "{}")


def _json_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _chat_state(messages: list[Any], calls: list[dict[str, Any]]) -> str:
    """Each server gets its reasoning back in the field in which it came."""
    fields = {
        "reasoning_content": _joined(messages, "reasoning_content"),  # DeepSeek, llama.cpp
        "reasoning": _joined(messages, "reasoning"),  # Ollama, vLLM
        "reasoning_details": _merged_details(messages),  # OpenRouter
        "extra_content": _last(messages, "extra_content"),  # Gemini's thought signature
    }
    said = {name: value for name, value in fields.items() if value}
    signed = {c["id"]: {"extra_content": c["extra_content"]} for c in calls if "extra_content" in c}
    return _state({"message": said, "calls": signed}) if said or signed else ""


def _merged_details(messages: list[Any]) -> list[dict[str, Any]]:
    """A signature covers a whole block of thinking, which a stream sends in pieces."""
    blocks: list[dict[str, Any]] = []
    for piece in (one for message in messages for one in _items(message, "reasoning_details")):
        name = str(_field(piece, "type")).removeprefix("reasoning.")
        last = blocks[-1] if blocks else {}
        goes_on = all(last.get(key) == _field(piece, key) for key in ("type", "index"))
        if name in ("text", "summary") and goes_on and not last.get("signature"):
            last |= {k: v for k, v in piece.items() if v} | {name: _joined([last, piece], name)}
        elif isinstance(piece, dict):
            blocks.append(dict(piece))
    return blocks


def _state(parts: dict[str, Any]) -> str:
    return encodable(json.dumps(parts, ensure_ascii=False))


def _read_response(parts: list[Any]) -> Completion | None:
    """The last event of a Responses stream repeats the whole reply."""
    response = _last(parts, "response") or (parts[-1] if parts else None)
    status = _field(response, "status")
    if status not in ("completed", "incomplete"):
        return None
    output = _items(response, "output")
    messages, calls, thoughts = (
        [item for item in output if _field(item, "type") == kind]
        for kind in ("message", "function_call", "reasoning")
    )
    # The server stores nothing, so it knows a thought only by its encrypted content.
    resumable = status == "completed" and all(one.get("encrypted_content") for one in thoughts)
    contents = [part for message in messages for part in _items(message, "content")]
    filtered = _field(response, "incomplete_details", "reason") == "content_filter"
    early = "content_filter" if filtered else "length"
    completion = Completion(
        content=_joined(contents, "text"),
        tool_calls=tuple(_tool_call(call.get("call_id"), call) for call in calls),
        state=_state({"output": output}) if thoughts and resumable else "",
        finish_reason="stop" if status == "completed" else early,
        refusal=_joined(contents, "refusal"),
    )
    return _with_usage(completion, _field(response, "usage"), "input", "output")


def _with_usage(completion: Completion, usage: object, prompt: str, reply: str) -> Completion:
    read, written, total = (_count(usage, f"{name}_tokens") for name in (prompt, reply, "total"))
    # Gemini and xAI count thinking in the total alone.
    hidden = max(0, total - read - (written or 0)) if total and read else 0
    details = _field(usage, f"{prompt}_tokens_details")
    cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    cached = min(cached or _count(usage, "cached_tokens") or 0, read or 0)
    return replace(
        completion,
        prompt_tokens=read,
        completion_tokens=(written or 0) + hidden or written,
        cached_tokens=cached,
        cache_write_tokens=min(_count(details, "cache_write_tokens") or 0, (read or 0) - cached),
        thinking_tokens=_count(usage, f"{reply}_tokens_details", "reasoning_tokens") or hidden,
    )


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which no file or request can."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _field(value: object, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _items(value: object, *path: str) -> list[Any]:
    items = _field(value, *path)
    return items if isinstance(items, list) else []


def _last(objects: list[Any], name: str) -> Any:
    return next(filter(None, (_field(each, name) for each in reversed(objects))), None)


def _joined(objects: list[Any], name: str) -> str:
    texts = []
    for value in (_field(each, name) for each in objects):
        texts += [_field(part, "text") for part in value] if isinstance(value, list) else [value]
    return encodable("".join(text for text in texts if isinstance(text, str)))


def _count(usage: object, *path: str) -> int | None:
    value = _field(usage, *path)
    return value if isinstance(value, int) and value >= 0 else None


# Errors, which each kind of server words in its own way

_MAX_MESSAGE = 2000
_OVERFLOW = re.compile(
    r"(?i)context[ _-](?:length|size|window)|request too large|prompt is too long"
    r"|maximum (?:model|prompt) length|too many (?:input )?tokens|input (?:is )?too long"
    r"|input token count|max_model_len|`inputs` tokens"
)
_WINDOW = re.compile(
    r"(?i)(?:context (?:length|size|window)(?: is| of)?(?: only)? \(?|limit:? |tokens > "
    r"|must be <= |model length (?:is|of) |allowed \()(\d{3,8})\b"
)
_REPLY_LIMIT = re.compile(
    r"(?i)(?:at most|less than or equal to|<=|maximum(?: value)?(?: is| of)?|\[1,| >) `?(\d{2,7})\b"
)
_SYSTEM_ROLE = re.compile(r"(?i)\bsystem'? (?:role|message|prompt)|'system'|developer instruction")
_NO_TOOLS = re.compile(
    r"(?i)(?:support|accept|unsupported|unrecognized|unexpected|unknown)\b.{0,60}"
    r"\b(?:tools|tool[ _-](?:use|call|choice)|function[ _-]call)"
    r"|\b(?:tools|tool[ _-](?:use|call\w*|choice)|function[ _-]call\w*)\b.{0,60}"
    r"(?:requires --|unsupported|not (?:\w+ )?(?:supported|enabled|allowed|permitted))"
)
_STATE = re.compile(r"(?i)signature|encrypted|extra_content|\breasoning(?:_content|_details)?\b")
_NO_QUOTA = re.compile(r"(?i)insufficient[_ ](?:quota|balance|credit)|credit balance")
_DAILY_QUOTA = re.compile(r"(?i)per[ _-]?day|\bdaily\b")
_TOO_LARGE = re.compile(r"(?i)request too large|context[ _-](?:length|size|window)")
_RESPONSES_ONLY = re.compile(
    r"(?i)v1/responses|responses (?:api|endpoint)|not a chat model"
    r"|(?:not supported in|not accessible via) the \S*chat/completions|chatCompletion operation"
)
_SECONDS = re.compile(r"\d{1,9}(\.\d+)?")
_STATUS_OF_CODE = {"server_error": 500, "overloaded_error": 529, "rate_limit_exceeded": 429}
_NO_MODEL = re.compile(
    r"(?i)model_not_found|DeploymentNotFound|(?:unknown|invalid|no such|valid|pinned to) model"
    r"|\bmodel\b.{0,200}(?:not found|not exist)|is pinned to"
)


class ErrorKind(Enum):
    KEY = auto()
    QUOTA = auto()
    DAILY_QUOTA = auto()
    MODEL = auto()
    ADDRESS = auto()
    OVERFLOW = auto()
    FILTERED = auto()
    RATE = auto()
    TRANSIENT = auto()
    """The server is in trouble, perhaps only for a moment."""
    REQUEST = auto()


@dataclass(frozen=True, kw_only=True)
class ErrorResponse:
    status: int | None
    """None if no response came."""
    message: str
    codes: str = ""
    param: str = ""
    stated_window: int | None = None
    retry_after: float | None = None
    is_page: bool = False
    """The body was not JSON."""
    streamed: Completion | None = None
    """What a stream had sent before it failed."""

    @property
    def kind(self) -> ErrorKind:
        if self.status is None:
            return ErrorKind.TRANSIENT
        words = f"{self.codes} {self.message}"
        # A rate limit may speak of quotas and of too many tokens, and still pass in a minute.
        limited = self.status == 429
        too_large = _TOO_LARGE if limited else _OVERFLOW
        tests = (
            (ErrorKind.KEY, self.status == 401 or bool(re.search("(?i)api.key not valid", words))),
            (ErrorKind.QUOTA, self.status == 402 or bool(_NO_QUOTA.search(words))),
            (ErrorKind.OVERFLOW, self.status == 413 or bool(too_large.search(words))),
            (ErrorKind.DAILY_QUOTA, limited and bool(_DAILY_QUOTA.search(words))),
            (ErrorKind.RATE, limited),
            (ErrorKind.MODEL, not self.is_page and bool(_NO_MODEL.search(words))),
            (ErrorKind.KEY, self.status == 403),
            (ErrorKind.FILTERED, "content_filter" in self.codes or "invalid_prompt" in self.codes),
            (
                ErrorKind.TRANSIENT,
                self.status in (408, 409) or (self.status >= 500 and self.status != 501),
            ),
            (ErrorKind.ADDRESS, self.status in (404, 405, 501) or self.is_page),
        )
        return next((kind for kind, holds in tests if holds), ErrorKind.REQUEST)

    @property
    def window(self) -> int | None:
        """The most tokens that the server takes in one call, if it says."""
        stated = _WINDOW.search(self.message)
        return self.stated_window or (int(stated[1]) if stated else None)

    @property
    def reply_limit(self) -> int | None:
        stated = _REPLY_LIMIT.search(self.message)
        return int(stated[1]) if stated else None

    @property
    def refuses_system_role(self) -> bool:
        return self.param.endswith(".role") or bool(_SYSTEM_ROLE.search(self.message))

    @property
    def refuses_tools(self) -> bool:
        named = self.param == "tools" or _NO_TOOLS.search(self.message)
        return bool(named) and self.status in (400, 404, 422, 500, 501)

    @property
    def refuses_state(self) -> bool:
        return self.status in (400, 422) and bool(_STATE.search(f"{self.param} {self.message}"))

    @property
    def refuses_chat(self) -> bool:
        return not self.is_page and bool(_RESPONSES_ONLY.search(self.message))

    @property
    def refuses_streaming(self) -> bool:
        named = re.search(r"(?i)\b(?:stream|include_usage)", f"{self.param} {self.message}")
        return bool(named) and self.status in (400, 422, 500, 501)

    def names(self, parameter: str) -> bool:
        return self.param == parameter if self.param else parameter in self.message


def _read_error(response: Response) -> ErrorResponse:
    status, wait = response.status, _seconds(response.retry_after)
    try:
        parts = _documents(response.body)
    except ValueError:
        parts = []
    if not parts:
        text = response.body[:_MAX_MESSAGE].decode(errors="replace").strip()
        is_page = text.startswith("<") or status == 200
        message = "a web page" if text.startswith("<") else text or "nothing"
        return ErrorResponse(status=status, message=message, retry_after=wait, is_page=is_page)
    if isinstance(parts[0], list) and parts[0]:
        parts = parts[0]
    error = next(filter(None, map(_error_in, parts)), parts[0])
    code, kind, window = (_field(error, name) for name in ("code", "type", "n_ctx"))
    if status == 200:  # Gateways and streams put the real status in the body.
        status = code if isinstance(code, int) else _STATUS_OF_CODE.get(str(code or kind), status)
    message = str(_field(error, "message") or _field(error, "detail") or error)
    # OpenRouter's own message is only "Provider returned error".
    if raw := _field(error, "metadata", "raw"):
        message += f": {raw}"
    # Gemini names the quota that ran out, and when to come back, in Google's error details.
    details = _items(error, "details")
    quotas = [_field(one, "quotaId") for detail in details for one in _items(detail, "violations")]
    delay = _seconds(str(_last(details, "retryDelay")).removesuffix("s"))
    return ErrorResponse(
        status=status,
        message=message[:_MAX_MESSAGE],
        codes=" ".join(map(str, (code, kind, *quotas))),
        param=str(_field(error, "param") or ""),
        stated_window=window if isinstance(window, int) else None,
        retry_after=delay if wait is None else wait,
    )


def _seconds(text: str) -> float | None:
    return float(text) if _SECONDS.fullmatch(text) else None
