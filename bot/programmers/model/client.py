"""Calls any OpenAI-compatible model, within a budget."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from time import monotonic, sleep
from typing import Protocol

from selfdebug.bot.config import Config, Prices
from selfdebug.bot.diagnosis.tokens import estimate_tokens
from selfdebug.bot.errors import ConfigError, ModelError
from selfdebug.bot.programmers.model.dialect import (
    MIN_REPLY_TOKENS,
    THINKING_TOKENS,
    Dialect,
    before_reply,
    cache_hint_for,
    digest,
)
from selfdebug.bot.programmers.model.endpoint import (
    Completion,
    Endpoint,
    ErrorKind,
    ErrorResponse,
    Unreachable,
    encodable,
    read_reply,
)
from selfdebug.bot.programmers.model.prices import listed_prices
from selfdebug.bot.recorder import Allowance, Meter, OutOfBudget
from selfdebug.bot.records.run import Exchange, Message, Tool, ToolCall, Usage
from selfdebug.bot.redaction import redact

MAX_CALL_SECONDS = 900
MAX_WAIT_SECONDS = 120
_CHECK = Allowance(tokens=20_000, seconds=120)
_PAUSES = {ErrorKind.RATE: (2, 5, 15, 30, 30, 30), ErrorKind.TRANSIENT: (1, 2, 4, 8, 15, 30, 30)}
_BRIEF_PAUSES = (0.5, 2)
"""For a server that cannot be reached, and for a check that someone is waiting on."""
_JITTER = 0.25
_TOKENS_PER_MESSAGE = 8
_MILLION = 1_000_000
_MAX_QUOTED = 240
_CLEAN_MESSAGES = 1000
_OPAQUE = ("encrypted_content", "signature", "thought_signature", "data", "id", "call_id")
"""Fields of a model's reasoning that hold no text, and that masking would only damage."""

_CAUSES_AND_REMEDIES = {
    ErrorKind.KEY: ("refused the API key", "set OPENAI_API_KEY to a key that may use {model}"),
    ErrorKind.QUOTA: ("says that the account has no quota left", "add credit or use another key"),
    ErrorKind.DAILY_QUOTA: (
        "says that the quota for the day is used up",
        "try again tomorrow or raise the account's limit",
    ),
    ErrorKind.MODEL: (
        "has no model {model}",
        "set --model or SELFDEBUG_MODEL to one that it serves",
    ),
    ErrorKind.ADDRESS: (
        "is not a chat completions API",
        "set OPENAI_BASE_URL to the API's root, which usually ends in /v1",
    ),
    ErrorKind.RATE: (
        "keeps limiting the rate of calls",
        "try again later or raise the account's limit",
    ),
    ErrorKind.TRANSIENT: (
        "is down",
        "try again later, or check that the server is running and OPENAI_BASE_URL names it",
    ),
    ErrorKind.REQUEST: ("refused the request", "check the model's name and the server's log"),
}


class PromptTooLong(Exception):
    """`ModelClient.prompt_room` now says how much may fit."""


class ToolsRefused(Exception):
    """The server takes no tools, as `ModelClient.takes_tools` now says. Ask again with none."""


class _NoAnswer(ModelError):
    """The call timed out, so the server may still charge for it."""


@dataclass(frozen=True)
class StoredCall:
    completion: Completion
    usage: Usage
    seconds: float
    next_cap: int = 0
    """If the reply was cut off and a higher cap is possible, that cap."""


@dataclass(frozen=True)
class _Request:
    prompt: tuple[Message, ...]
    reply_tokens: int
    temperature: float
    offered: tuple[Tool, ...] = ()
    purpose: str = "fix"

    @cached_property
    def size(self) -> int:
        return prompt_size(self.prompt, self.offered)


class CallStore(Protocol):
    """A job's model calls, kept where they outlive its process."""

    def recall(self, model: str, turn: str) -> StoredCall | None:
        """The next reply that an earlier try got at this turn and round, commit and cause."""

    def reserve(self, model: str, tokens: int, turn: str) -> int:
        """Sets aside the most that a call may cost, and numbers it. Raises OutOfBudget."""

    def settle(self, call: int, reply: StoredCall | None) -> None:
        """None is for a call that the server refused. One that is cut off stays unsettled."""


class ModelClient:
    """Raises ModelError at once if the URL or the key cannot be right.

    With a `store`, a repair that starts again replays its earlier calls instead of paying twice.
    Prompts cannot be compared, as test output differs between runs, so a call is known by the
    reply that it follows.

    Without `prices`, the model's listed ones are used. `config` gives further request fields.
    """

    def __init__(
        self,
        model: str,
        base_url: str,
        api_key: str,
        prices: Prices | None,
        secrets: tuple[str, ...] = (),
        store: CallStore | None = None,
        config: Config | None = None,
    ) -> None:
        self.model = model
        self._secrets = secrets
        self._store = store
        self._key = api_key.strip()
        self._given_prices = prices
        self._endpoint = Endpoint(base_url.strip(), self._key)
        self._dialect = Dialect(cache_hint=cache_hint_for(model, self._endpoint.address))
        # Each call resends its conversation.
        self._clean = lru_cache(_CLEAN_MESSAGES)(self._masked_message)
        if config:
            self._configure(config)

    def _configure(self, config: Config) -> None:
        self._dialect.effort = config.reasoning_effort or ""
        self._dialect.reasons = config.reasoning_effort not in (None, "none")
        self._dialect.fields = config.request_fields
        if (config.budget.dollars or config.daily.dollars) and not self._prices:
            key = "stronger_prices" if self.model == config.stronger_model else "prices"
            raise ConfigError(
                f"a cap in dollars needs prices, and those of {self.model!r} are not known; "
                f"set {key}.input and {key}.output"
            )

    @cached_property
    def _prices(self) -> Prices | None:
        return self._given_prices or listed_prices(self.model, self._endpoint.address)

    @property
    def prompt_room(self) -> int | None:
        """The longest prompt thought to fit the model's window; None until one has not."""
        return self._dialect.prompt_room

    @property
    def takes_tools(self) -> bool:
        """True until the server refuses them."""
        return self._dialect.takes_tools

    def close(self) -> None:
        self._endpoint.close()

    def redact(self, text: str) -> str:
        """The text as the model would see it."""
        return redact(encodable(text), [self._key, *self._secrets])

    def check(self) -> None:
        """Make one tiny call. Raises ModelError if it fails."""
        try:
            request = _Request((Message("user", "Say OK."),), 16, 0.2)
            self._call(request, lambda: _CHECK, lambda line: None, patient=False)
        except (OutOfBudget, PromptTooLong) as error:
            raise ModelError(
                f"{self._endpoint.address} did not answer a tiny prompt; check the server's log"
            ) from error

    def complete(
        self,
        prompt: Sequence[Message],
        meter: Meter,
        *,
        reply_tokens: int,
        temperature: float,
        raise_cap: bool = False,
        offered: Sequence[Tool] = (),
        purpose: str = "fix",
    ) -> Completion:
        """Ask, and log each call. Raises ModelError, OutOfBudget, PromptTooLong or ToolsRefused.

        With `raise_cap`, a reply that is cut off is asked for again with a higher cap.
        """
        sent = tuple(replace(self._clean(turn), state=turn.state) for turn in prompt)
        request = _Request(sent, reply_tokens, temperature, tuple(offered), purpose)
        while True:
            meter.allowance()
            call = self._store.recall(self.model, self._turn(request)) if self._store else None
            call = call or self._pay_for(request, meter)
            meter.log(self._exchange(request, call))
            self._dialect.caches |= bool(call.usage.cached_tokens)
            if self._dialect.dropped_turns(sent, request.size, call.completion):
                meter.say("Ollama dropped a part of the prompt; raise OLLAMA_CONTEXT_LENGTH")
                raise PromptTooLong
            if not (raise_cap and call.next_cap):
                return call.completion
            self._dialect.raised_cap = max(self._dialect.raised_cap, call.next_cap)
            meter.say(f"The reply was cut off; asking again for up to {call.next_cap:,} tokens")

    def _turn(self, request: _Request) -> str:
        """Keeps apart the conversations of one round: each candidate's, and the reviewer's."""
        at = len(before_reply(request.prompt))
        marks = ("review " * (request.purpose == "review"), "text " * (not self.takes_tools))
        return "".join(marks) + (f"{digest([request.prompt[at]])} " if at else "")

    def _exchange(self, request: _Request, call: StoredCall) -> Exchange:
        return Exchange(
            prompt=tuple(replace(turn, state="") for turn in request.prompt),
            reply=self.redact(call.completion.content or call.completion.refusal),
            tool_calls=self._masked(call.completion),
            offered=request.offered,
            purpose=request.purpose,
            usage=call.usage,
            seconds=call.seconds,
            model=self.model,
        )

    def _masked_message(self, turn: Message) -> Message:
        return replace(turn, content=self.redact(turn.content), tool_calls=self._masked(turn))

    def _masked(self, turn: Message | Completion) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(call.id, self.redact(call.name), redact_json(call.arguments, self.redact))
            for call in turn.tool_calls
        )

    def _pay_for(self, request: _Request, meter: Meter) -> StoredCall:
        store, size = self._store, request.size
        # Any model may turn out to reason in mid-call, which raises the reply's cap.
        longest = max(request.reply_tokens + THINKING_TOKENS, self._dialect.raised_cap)
        affordable = self._affordable(request, meter.allowance())
        longest = min(longest, affordable)
        number = store.reserve(self.model, size + longest, self._turn(request)) if store else 0
        started, lost, effort = monotonic(), Usage(), self._dialect.effort

        def charge(part: Completion) -> None:
            nonlocal lost
            usage = self._usage(request, part)
            lost += usage
            meter.log(self._exchange(request, StoredCall(part, usage, 0)))

        try:
            answer, limit = self._call(request, meter.allowance, meter.say, charge=charge)
        except (ModelError, PromptTooLong, ToolsRefused) as error:
            if store and not (isinstance(error, _NoAnswer) or lost.calls):
                store.settle(number, None)
            raise
        if self._dialect.effort != effort:
            meter.say(f"{self.model} refuses reasoning_effort: {effort}; going on without it")
        call = StoredCall(answer, self._usage(request, answer), monotonic() - started)
        if answer.finish_reason == "length":
            cap = self._dialect.next_cap(request.reply_tokens, limit)
            if min(cap, affordable - call.usage.tokens) > limit:
                call = replace(call, next_cap=cap)
        if store:
            kept = Completion(
                content=self.redact(answer.content),
                refusal=self.redact(answer.refusal),
                finish_reason=answer.finish_reason,
                tool_calls=self._masked(answer),
                state=redact_json(answer.state, self.redact, _OPAQUE),
            )
            store.settle(number, replace(call, completion=kept, usage=call.usage + lost))
            # A later try sees the masked reply, so this one must act on the same.
            call = replace(call, completion=replace(kept, state=answer.state))
        return call

    def _call(
        self,
        request: _Request,
        allowance: Callable[[], Allowance],
        say: Callable[[str], None],
        *,
        patient: bool = True,
        charge: Callable[[Completion], None] = lambda part: None,
    ) -> tuple[Completion, int]:
        """The reply, and the cap that it was asked for with. `charge` gets a broken stream."""
        dialect, size = self._dialect, request.size
        pauses = {kind: iter(seconds) for kind, seconds in _PAUSES.items()}
        brief = iter(_BRIEF_PAUSES)
        while True:
            if request.offered and not dialect.takes_tools:
                raise ToolsRefused
            limit = dialect.reply_tokens(request.reply_tokens)
            limit = min(limit, self._affordable(request, allowance()))
            body = dialect.request(request.prompt, request.offered, limit, request.temperature)
            result = self._send(body | {"model": self.model}, allowance)
            if isinstance(result, Completion):
                # Not every server admits that it stopped at the cap.
                if result.completion_tokens == limit or result.finish_reason == "max_tokens":
                    result = replace(result, finish_reason="length")
                dialect.observe(result, size)
                return result, limit
            if (part := result.streamed) is not None:
                # A plain reply is whole or is not paid for, and its errors are easier to read.
                dialect.streams = False
                if part.written or part.reasoning:
                    charge(part)
            kind = result.kind
            if kind is ErrorKind.FILTERED:
                return Completion(refusal=result.message, prompt_tokens=0, completion_tokens=0), 0
            if kind is ErrorKind.OVERFLOW:
                if not dialect.shrink(result.window, size, limit):
                    raise PromptTooLong
            elif dialect.adapt(result, body, limit):
                continue
            elif kind in pauses and (
                pause := next(pauses[kind] if patient and result.status else brief, None)
            ):
                self._wait(result, pause, allowance, say)
            else:
                raise self._error(result)

    def _affordable(self, request: _Request, left: Allowance) -> int:
        """How long a reply the budget can pay for, after the prompt."""
        # A cache that has worked is counted on for tokens, but never for dollars.
        cached = prompt_size(before_reply(request.prompt)) if self._dialect.caches else 0
        prompt_tokens = request.size - cached
        tokens = left.tokens - prompt_tokens
        if tokens < MIN_REPLY_TOKENS:
            raise OutOfBudget(
                f"the next model call needs about {prompt_tokens + MIN_REPLY_TOKENS:,} tokens and "
                f"{left.tokens:,} are left; raise budget.tokens"
            )
        if left.dollars is None or self._prices is None:
            return tokens
        spare = left.dollars * _MILLION - request.size * max(
            self._prices.input, self._prices.cache_write or 0
        )
        if spare < MIN_REPLY_TOKENS * self._prices.output:
            raise OutOfBudget(
                f"the next model call costs more than the ${left.dollars:.4f} that is left; "
                "raise budget.dollars"
            )
        return int(min(tokens, spare / self._prices.output)) if self._prices.output else tokens

    def _send(
        self, request: dict[str, object], allowance: Callable[[], Allowance]
    ) -> Completion | ErrorResponse:
        seconds = min(allowance().seconds, MAX_CALL_SECONDS)
        try:
            response = self._endpoint.post(request, seconds, allowance)
        except TimeoutError:
            if seconds < MAX_CALL_SECONDS:
                raise OutOfBudget(
                    "time ran out during a model call; raise budget.minutes"
                ) from None
            raise _NoAnswer(
                f"{self._endpoint.address} gave no answer in {MAX_CALL_SECONDS // 60} minutes; "
                "use a faster model or a lower context_tokens",
                retryable=True,
            ) from None
        except Unreachable as error:
            return ErrorResponse(status=None, message=str(error))
        return read_reply(response)

    def _wait(
        self,
        failure: ErrorResponse,
        pause: float,
        allowance: Callable[[], Allowance],
        say: Callable[[str], None],
    ) -> None:
        seconds = failure.retry_after
        if (
            seconds is None
        ):  # With jitter, so that calls that failed together do not retry together.
            seconds = round(pause * random.uniform(1 - _JITTER, 1 + _JITTER), 1)
        if seconds > min(MAX_WAIT_SECONDS, allowance().seconds):
            raise self._error(failure)
        say(f"The model's server is busy or down; trying again in {seconds:g} s")
        while seconds > 0:
            sleep(min(1, seconds))
            seconds -= 1
            allowance()

    def _error(self, failure: ErrorResponse) -> ModelError:
        cause, remedy = (
            text.format(model=repr(self.model)) for text in _CAUSES_AND_REMEDIES[failure.kind]
        )
        status = f"HTTP {failure.status}" if failure.status else "no connection"
        if failure.status != 401:  # That message tends to quote the key, or a part of it.
            said = failure.message.replace(self._key, "***") if self._key else failure.message
            said = "".join(filter(str.isprintable, " ".join(self.redact(said).split())))
            status += f": {said[:_MAX_QUOTED]}"
        address = self.redact(self._endpoint.address)
        return ModelError(
            f"the model server at {address} {cause} ({status}); {remedy}",
            retryable=failure.kind in (ErrorKind.RATE, ErrorKind.TRANSIENT),
        )

    def _usage(self, request: _Request, completion: Completion) -> Usage:
        read, written = completion.prompt_tokens, completion.completion_tokens
        estimated = read is None or written is None
        if read is None:
            read = request.size
        if written is None:
            written = estimate_tokens(completion.reasoning + completion.written)
        dollars = None
        if prices := self._prices:
            dollars = read * prices.input + written * prices.output
            for tokens, price in (
                (completion.cached_tokens, prices.cache_read),
                (completion.cache_write_tokens, prices.cache_write),
            ):
                dollars += 0 if price is None else tokens * (price - prices.input)
        return Usage(
            prompt_tokens=read,
            cached_tokens=completion.cached_tokens,
            completion_tokens=written,
            calls=1,
            dollars=dollars and dollars / _MILLION,
            estimated=estimated,
        )


def prompt_size(prompt: Sequence[Message], offered: Sequence[Tool] = ()) -> int:
    """In estimated tokens, as `ModelClient.prompt_room` is."""
    texts = [turn.content for turn in prompt] + [json.dumps(asdict(tool)) for tool in offered]
    texts += [call.name + call.arguments for turn in prompt for call in turn.tool_calls]
    return sum(estimate_tokens(text) + _TOKENS_PER_MESSAGE for text in texts)


def redact_json(text: str, mask: Callable[[str], str], opaque: Sequence[str] = ()) -> str:
    """Masks each string inside: escapes would hide a secret, and a mask could eat a quote."""

    def masked(value: object) -> object:
        if isinstance(value, dict):
            return {mask(key): v if key in opaque else masked(v) for key, v in value.items()}
        if isinstance(value, list):
            return list(map(masked, value))
        return mask(value) if isinstance(value, str) else value

    try:
        document = json.loads(text)
        clean = masked(document)
    except (ValueError, RecursionError):
        return mask(text)
    return text if clean == document else json.dumps(clean)
