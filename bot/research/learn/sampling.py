"""Samples replies from a model, and stores them and their test reports for the next run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Protocol

from pydantic import TypeAdapter

from selfdebug.bot.errors import ModelError
from selfdebug.bot.programmers.model.client import MAX_CALL_SECONDS, ModelClient, PromptTooLong
from selfdebug.bot.recorder import Allowance
from selfdebug.bot.records.run import Exchange, Message
from selfdebug.bot.research.learn.samples import Prompt, digest, turns_of
from selfdebug.bot.research.solve.jsonl import Journal, validated
from selfdebug.bot.research.solve.problem import Problem, Report
from selfdebug.bot.research.solve.sandboxes import SandboxPool
from selfdebug.sandbox.contract import Cancelled

# Sampling


@dataclass(frozen=True)
class Request:
    key: str
    prompt: tuple[Message, ...]


@dataclass(frozen=True)
class Reply:
    key: str
    text: str
    cut_off: bool = False


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[Reply]:
        """In the order in which they end. A prompt that is too long gets an empty reply."""


class EndpointSampler:
    """One call for each reply, since not every server takes `n`."""

    def __init__(self, client: ModelClient, reply_tokens: int, jobs: int) -> None:
        self._client = client
        self._reply_tokens = reply_tokens
        self._jobs = jobs

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[Reply]:
        meter, first_error = _Unmetered(), None
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                calls = [pool.submit(self._ask, each, temperature, meter) for each in requests]
                # After an error, the replies that have come are still handed on.
                for call in as_completed(calls):
                    try:
                        yield call.result()
                    except (ModelError, Cancelled) as error:
                        first_error = first_error if isinstance(error, Cancelled) else error
            finally:
                meter.closed.set()
        if first_error:
            raise first_error

    def _ask(self, request: Request, temperature: float, meter: "_Unmetered") -> Reply:
        if meter.failed.is_set():
            raise Cancelled
        try:
            completion = self._client.complete(
                request.prompt, meter, reply_tokens=self._reply_tokens, temperature=temperature
            )
        except PromptTooLong:
            return Reply(request.key, "", cut_off=True)
        except ModelError:
            meter.failed.set()
            raise
        return Reply(request.key, completion.answer, completion.finish_reason == "length")


class _Unmetered:
    """No budget and no record: the cache keeps the replies."""

    def __init__(self) -> None:
        self.closed, self.failed = threading.Event(), threading.Event()

    def allowance(self) -> Allowance:
        if self.closed.is_set():
            raise Cancelled
        return Allowance(tokens=1 << 40, seconds=MAX_CALL_SECONDS)

    def log(self, exchange: Exchange) -> None:
        pass

    def say(self, message: str) -> None:
        pass


# Caching


@dataclass
class Model:
    name: str
    identity: str
    """Differs whenever the replies may."""
    load: Callable[[], Sampler]

    @cached_property
    def sampler(self) -> Sampler:
        return self.load()

    def unload(self) -> None:
        vars(self).pop("sampler", None)


def request(prompt: Prompt, which: object, temperature: float) -> Request:
    """The key leaves the model out, so that models that are compared get the same random draws."""
    return Request(digest(turns_of(prompt), which if temperature else None, temperature), prompt)


@dataclass(frozen=True)
class _Entry:
    key: str
    reply: Reply | None = None
    report: Report | None = None


_ENTRY = TypeAdapter(_Entry)


class ResultCache:
    def __init__(
        self, journal: Journal, sandboxes: SandboxPool, seconds: int, say: Callable[[str], None]
    ) -> None:
        self._journal = journal
        self._sandboxes = sandboxes
        self._seconds = seconds
        self._say = say
        entries = [validated(row, _ENTRY, journal.path, number) for number, row in journal.rows]
        self._replies = {each.key: each.reply for each in entries if each.reply}
        self._reports = {each.key: each.report for each in entries if each.report}

    def recall(self, model: Model, asked: Request) -> Reply | None:
        return self._replies.get(digest(model.identity, asked.key))

    def ask(self, model: Model, requests: Sequence[Request], temperature: float) -> list[Reply]:
        if new := [each for each in dict.fromkeys(requests) if not self.recall(model, each)]:
            for count, reply in enumerate(model.sampler.sample(new, temperature), 1):
                key = digest(model.identity, reply.key)
                self._journal.add(asdict(_Entry(key, reply=reply)))
                self._replies[key] = reply
                self._tell(f"Replies from {model.name}", count, len(new))
        return [self._replies[digest(model.identity, each.key)] for each in requests]

    def run(self, problem: Problem, code: str) -> Report:
        pins = filter(None, astuple(problem.pins))
        key = digest(problem.given, problem.setup, problem.tests, code, self._seconds, *pins)
        if key not in self._reports:
            report = self._sandboxes.run(problem, code, seconds=self._seconds)
            self._journal.add(asdict(_Entry(key, report=report)))
            self._reports[key] = report
        return self._reports[key]

    def run_all(self, trials: Sequence[tuple[Problem, str]]) -> list[Report]:
        distinct, pool = list(dict.fromkeys(trials)), ThreadPoolExecutor(self._sandboxes.cores)
        try:
            for count, _ in enumerate(pool.map(lambda trial: self.run(*trial), distinct), 1):
                self._tell("Tested", count, len(distinct))
        finally:
            pool.shutdown(cancel_futures=True)
        return [self.run(*trial) for trial in trials]

    def _tell(self, what: str, count: int, total: int) -> None:
        if total >= 50 and count % (total // 10) == 0:
            self._say(f"{what}: {count} of {total}")
