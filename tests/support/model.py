"""A scripted model behind a real OpenAI-compatible server on loopback."""

import json
import threading
from collections import deque
from dataclasses import dataclass

from flask import Flask, Response, request
from werkzeug.serving import WSGIRequestHandler, make_server


def edit(path, search, replace, explanation="The code gives the wrong result; this corrects it."):
    """A reply that explains, then changes `search` to `replace` in one file."""
    search, replace = (_ended(text) for text in (search, replace))
    block = f"<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n"
    return f"{explanation}\n\n{path}\n```\n{block}```\n"


def new_file(path, content, explanation="This adds the file that is missing."):
    """A reply that explains, then creates one file."""
    return edit(path, "", content, explanation)


@dataclass
class Calls:
    """A reply that calls tools. Add two to call both in one turn."""

    functions: list
    text: str = ""

    def __add__(self, other):
        return Calls(self.functions + other.functions, self.text + other.text)


def call(name, /, saying="", **arguments):
    """A reply that calls one tool, as in `call("shell", command="ls")`."""
    return Calls([{"name": name, "arguments": json.dumps(arguments)}], saying)


def _ended(text):
    return text if text.endswith("\n") or not text else text + "\n"


@dataclass
class Totals:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    calls: int = 0

    @property
    def tokens(self):
        return self.prompt_tokens + self.completion_tokens


class _Quiet(WSGIRequestHandler):
    def log(self, *args):
        pass


class ScriptedModel:
    """Answers each request with the next thing queued, and with a 400 once the queue is empty."""

    def __init__(self, api_key=None):
        self.api_key = api_key
        self.requests = []
        """The JSON body of every request, refused ones included."""
        self.headers = []
        self.paths = []
        self.usage = Totals()
        """The sum of the counts that the server reported."""
        self._window = None
        self._tools_error = None
        self.reviewer = None
        """Once `will_review` is called, the scripted model that answers the reviewer."""
        self._queue = deque()
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        app = Flask(__name__)
        app.post("/v1/chat/completions")(self._answer)
        app.post("/v1/responses")(self._answer)
        self._server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self._thread.daemon = True
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._server.shutdown()
        self._thread.join()

    @property
    def prompts(self):
        return [_prompt(body) for body in self.requests]

    @property
    def unused(self):
        """How many queued answers nobody has asked for."""
        return len(self._queue)

    def has_window(self, tokens, *, stated=True):
        """From now on, refuse any request whose prompt and reply may not fit in `tokens`."""
        message = f"This model's maximum context length is {tokens} tokens." if stated else "No."
        self._window = tokens, message
        return self

    def refuses_tools(self, message="scripted does not support tools", status=400):
        """From now on, refuse any request that offers tools, as Ollama does for some models."""
        self._tools_error = status, message
        return self

    def will_reply(self, *replies, finish_reason="stop", delay=0, usage=True, **message_fields):
        """Queue replies: texts, `call(...)`s, or functions from the prompt's text to either.

        Tool calls are streamed if the request asks for a stream.

        `usage=False` leaves the token counts out; other keywords, such as `refusal`, join the
        reply's message.
        """

        def answer(reply, body):
            self._closing.wait(delay)
            text = reply(_prompt(body)) if callable(reply) else reply
            message = {"role": "assistant", "content": text, **message_fields}
            reason = finish_reason
            if isinstance(text, Calls):
                message["content"] = text.text or None
                message["tool_calls"] = [
                    {"id": f"call_{len(self.requests)}_{n}", "type": "function", "function": one}
                    for n, one in enumerate(text.functions)
                ]
                reason = "tool_calls" if reason == "stop" else reason
            completion = {
                "id": f"scripted-{len(self.requests)}",
                "object": "chat.completion",
                "created": 0,
                "model": body["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            }
            if usage:
                completion["usage"] = self._count(_prompt(body), _text(message))
            if "tool_calls" in message and body.get("stream"):
                return Response(_stream(completion), mimetype="text/event-stream")
            return Response(json.dumps(completion), mimetype="application/json")

        self._queue.extend(lambda body, reply=reply: answer(reply, body) for reply in replies)
        return self

    def will_review(self, *replies, **how):
        """Queue replies for the reviewer. With none, its calls are refused and not counted."""
        self.reviewer = self.reviewer or ScriptedModel()
        self.reviewer.usage = self.usage
        self.reviewer.will_reply(*replies, **how)
        return self

    def will_fail(self, status, message="Scripted failure", *, times=1, headers=None, **fields):
        """Queue an HTTP error; `fields`, such as `code` and `param`, join its error object."""
        self._queue.extend([lambda body: _error(status, message, headers, **fields)] * times)
        return self

    def will_send(self, content, *, status=200, content_type="application/json"):
        """Queue any body at all: text as it is, anything else as JSON."""
        data = content if isinstance(content, str | bytes) else json.dumps(content)
        self._queue.append(lambda body: Response(data, status, content_type=content_type))
        return self

    def will_stream(self, *events, start="", end="data: [DONE]\n\n"):
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self.will_send(start + lines + end, content_type="text/event-stream")

    def _answer(self):
        if not _prompt(request.get_json()).startswith("You review a patch"):
            return self._next_answer()
        return self.reviewer._next_answer() if self.reviewer else _error(400, "None is scripted")

    def _next_answer(self):
        body = request.get_json()
        with self._lock:
            self.requests.append(body)
            self.paths.append(request.path)
            self.headers.append(dict(request.headers))
            key = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if self.api_key is not None and key != self.api_key:
                return _error(401, f"Incorrect API key provided: {key}", code="invalid_api_key")
            if self._tools_error and body.get("tools"):
                return _error(*self._tools_error)
            if problem := _unanswered(body.get("messages", ())):
                return _error(400, problem)
            needed = len(_prompt(body)) // 4 + body.get("max_tokens", 0)
            if self._window and needed > self._window[0]:
                return _error(400, self._window[1], code="context_length_exceeded")
            if not self._queue:
                return _error(400, "The scripted model has no reply left in its queue")
            answer = self._queue.popleft()
        return answer(body)

    def _count(self, prompt, reply):
        prompt_tokens, completion_tokens = len(prompt) // 4 + 1, len(reply) // 4 + 1
        with self._lock:
            self.usage.prompt_tokens += prompt_tokens
            self.usage.completion_tokens += completion_tokens
            self.usage.calls += 1
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        }


def _prompt(body):
    return "\n\n".join(map(_text, body.get("messages") or body["input"]))


def _text(message):
    parts = message.get("content") or message.get("output") or message.get("arguments") or ""
    text = parts if isinstance(parts, str) else "".join(part["text"] for part in parts)
    return text + "".join(one["function"]["arguments"] for one in message.get("tool_calls", ()))


def _unanswered(messages):
    """Real servers want each tool call answered at once, and no other answer."""
    waiting = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool" and message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
        elif waiting or message["role"] == "tool":
            return f"Each call needs one answer, right after it. Waiting: {waiting}"
        else:
            waiting = [one["id"] for one in message.get("tool_calls", ())]
    return ""


def _stream(completion):
    [choice] = completion["choices"]
    deltas = [{key: value for key, value in choice["message"].items() if key != "tool_calls"}]
    for index, one in enumerate(choice["message"]["tool_calls"]):
        name, arguments = one["function"]["name"], one["function"]["arguments"]
        pieces = [one | {"function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": part}} for part in (arguments[:5], arguments[5:])]
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}]
    events += [{"choices": [], "usage": completion.get("usage")}]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def _error(status, message, headers=None, **fields):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    body = json.dumps({"error": error | fields})
    return Response(body, status, headers, mimetype="application/json")
