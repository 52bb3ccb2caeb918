"""Logs the calls that tests make to a function, and tries variations of them on copies.

This file's text is put into the repo's module and run in the sandbox, on Python 3.9 or later.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import inspect
import itertools
import json
import opcode
import os
import random
import re
import reprlib
import sys
import threading
import types
from collections.abc import Callable, Iterator
from os import close, write  # Bound now, since a test may mock them.
from os import open as open_file
from time import process_time
from typing import Any

MAX_SECONDS = 3.0
MAX_CALLS = 60
MAX_VARIATIONS = 20
MAX_STEPS = 40_000
MAX_PARTS = 3000
MAX_ITEMS = 50
MAX_LINES = 150
MAX_SHOWN = 200
PLAIN = (dict, list, set, bytearray)
EFFECTS = ("os.", "shutil.", "socket.", "subprocess.")
ADDRESS = re.compile(r"(?: at)? 0x[0-9a-fA-F]{6,}")
LAST_WORD = re.compile(r"[^\s'\",()]*$")
# Not a division by zero: right code too has arguments for which it is not defined.
BUG_ERRORS = (TypeError, AttributeError, LookupError, NameError, RecursionError)

Function = Callable[..., Any]
Entry = dict[str, Any]


class Endless(BaseException):
    pass


class Effect(BaseException):
    pass


class Watcher:
    def __init__(self, log: str, ignored: list[str], vary: bool) -> None:
        """`ignored` are the attributes that only one version of the code has."""
        self.log, self.ignored, self.vary = log, frozenset(ignored), vary
        # Shared by all modules: a call from one changed function to another is their own affair.
        self.local = vars(sys).setdefault("selfdebug_watcher", threading.local())
        self.seconds = 0.0
        self.seen: dict[str, set[str]] = {}
        self.varied: set[str] = set()
        sys.addaudithook(self.forbid_effects)

    def forbid_effects(self, event: str, details: tuple[Any, ...]) -> None:
        if getattr(self.local, "is_trial", False):
            writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or (event.startswith(EFFECTS) and event not in ("os.listdir", "os.scandir")):
                raise Effect

    def watch(self, name: str, shift: int) -> Callable[[Function], Function]:
        """`shift` is how many lines were put in above the function's body."""

        def decorate(function: Function) -> Function:
            def call(*args: Any, **kwargs: Any) -> Any:
                if getattr(self.local, "is_inside", False):
                    return function(*args, **kwargs)
                given = args, kwargs
                with self.flag("is_inside"), self.observing(name, function, shift, given) as got:
                    got.append(function(*args, **kwargs))
                return got[0]

            async def wait(*args: Any, **kwargs: Any) -> Any:
                with self.observing(name, function, shift, (args, kwargs)) as got:
                    got.append(await function(*args, **kwargs))
                return got[0]

            if inspect.isasyncgenfunction(function):
                return function
            is_async = inspect.iscoroutinefunction(function)
            return functools.wraps(function)(wait if is_async else call)

        return decorate

    @contextlib.contextmanager
    def flag(self, name: str) -> Iterator[None]:
        setattr(self.local, name, True)
        try:
            yield
        finally:
            setattr(self.local, name, False)

    @contextlib.contextmanager
    def observing(self, name: str, function: Function, shift: int, given: Any) -> Iterator[Any]:
        """Around a real call, whose result goes into the list that is yielded."""
        got: list[Any] = []
        entry = spare = None
        with self.unnoticed():
            seen = self.seen.setdefault(name, set())
            is_due = self.seconds < MAX_SECONDS and len(seen) < MAX_CALLS
            if is_due and (key := self.digest(given)) not in seen:
                seen.add(key)
                entry = {"function": name, "key": key, "call": show_call(name, given)}
                if not inspect.iscoroutinefunction(function):
                    spare = copy.deepcopy(given)
        dice, error = entry and random.getstate(), None
        try:
            yield got
        except (Exception, SystemExit) as raised:
            error = raised
            raise
        finally:
            if entry and (got or error) and dice == random.getstate():
                with self.unnoticed():
                    self.report(
                        entry, function, shift, given, spare, got[0] if got else None, error
                    )

    @contextlib.contextmanager
    def unnoticed(self) -> Iterator[None]:
        """Arguments may defy reading or copying, and the test must go on."""
        start = process_time()
        with contextlib.suppress(Exception, Effect):
            yield
        self.seconds += process_time() - start

    def report(
        self,
        entry: Entry,
        function: Function,
        shift: int,
        given: Any,
        spare: Any,
        result: Any,
        error: BaseException | None,
    ) -> None:
        again = None
        with contextlib.suppress(Exception, Effect):
            again = spare and self.attempt(function, shift, spare)
        # The test is yet to read a generator, so one that was made from the copy stands in.
        is_lazy = isinstance(result, types.GeneratorType)
        ending = again if is_lazy else self.ending(given, result, error)
        if ending:
            self.tell({**(again or {}), **entry, **ending})
        if again and self.vary:
            self.explore(entry, function, shift, spare)

    def explore(self, entry: Entry, function: Function, shift: int, given: Any) -> None:
        deadline = process_time() + MAX_SECONDS - self.seconds
        for each in itertools.islice(variations(given), MAX_VARIATIONS):
            key = self.digest(each)
            if process_time() > deadline or entry["function"] + key in self.varied:
                continue
            self.varied.add(entry["function"] + key)
            ending = self.attempt(function, shift, each)
            if ending["state"] == self.attempt(function, shift, each)["state"]:
                call = show_call(entry["function"], each)
                self.tell({**entry, **ending, "key": key, "call": call, "varied": True})

    def attempt(self, function: Function, shift: int, given: Any) -> Entry:
        """A call on a copy of the arguments, which may not act on the world or go on for ever."""
        args, kwargs = given = copy.deepcopy(given)
        lines: set[int] = set()
        steps, home = itertools.count(), function.__code__

        def trace(frame: types.FrameType, event: str, _: Any) -> Any:
            if next(steps) > MAX_STEPS:
                raise Endless
            if event == "line" and frame.f_code is home:
                lines.add(frame.f_lineno - shift)
            return trace

        result, error, outer = None, None, sys.gettrace()
        with self.flag("is_trial"):
            sys.settrace(trace)
            try:
                result = function(*args, **kwargs)
                if isinstance(result, types.GeneratorType):
                    result = list(itertools.islice(result, MAX_ITEMS))
            except (Exception, SystemExit, Endless) as raised:
                error = raised
            finally:
                sys.settrace(outer)
        return {**self.ending(given, result, error), "lines": sorted(lines)[:MAX_LINES]}

    def ending(self, given: Any, result: Any, error: BaseException | None) -> Entry:
        kind = type(error).__name__ if error else ""
        plain = [value for value in (*given[0], *given[1].values()) if type(value) in PLAIN]
        return {
            "result": self.digest(kind or (result, plain)),
            "state": self.digest(kind or (result, given)),
            "shown": kind or show(result),
            "error": kind,
            "crashed": error is not None and is_crash(error),
        }

    def digest(self, value: Any) -> str:
        text = "\0".join(outline(value, self.ignored))
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    def tell(self, entry: Entry) -> None:
        file = open_file(self.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        write(file, f"{json.dumps(entry)}\n".encode())
        close(file)


def is_crash(error: BaseException) -> bool:
    """An error that a `raise` statement makes is meant."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_meant = last and last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    return isinstance(error, Endless) or (isinstance(error, BUG_ERRORS) and not is_meant)


def show(value: Any) -> str:
    short = reprlib.Repr()
    short.maxstring = short.maxother = MAX_PARTS
    return cut(ADDRESS.sub("", short.repr(value)), MAX_SHOWN // 2)


def cut(text: str, length: int) -> str:
    """Never inside a word: a part of a secret could not be masked."""
    return text if len(text) <= length else LAST_WORD.sub("", text[:length]) + "..."


def show_call(name: str, given: Any) -> str:
    values = [*map(show, given[0]), *(f"{key}={show(value)}" for key, value in given[1].items())]
    return f"{name.rpartition(':')[2].strip()}({cut(', '.join(values), MAX_SHOWN)})"


def variations(given: Any) -> Iterator[Any]:
    """With one argument changed a little, each in turn."""
    args, kwargs = given
    values = [*args, *kwargs.values()]
    for row in itertools.zip_longest(*map(neighbours, values)):
        for index, value in enumerate(row):
            if value is not None:
                varied = [*values[:index], value, *values[index + 1 :]]
                named = {name: varied[len(args) + n] for n, name in enumerate(kwargs)}
                yield tuple(varied[: len(args)]), named


def neighbours(value: Any) -> list[Any]:
    kind = type(value)
    if kind is bool:
        return [not value]
    if kind in (int, float):
        return [value + 1, value - 1, value * 0, -value, value * 2, value // 2]
    if kind in (str, bytes, list, tuple):
        return [value[:-1], value[1:], value[:0], value[:1], value * 2, value[::-1]]
    return [{}, dict(list(value.items())[1:])] if kind is dict else []


def outline(value: Any, ignored: frozenset[str]) -> list[str]:
    """Alike for equal values, and with no address in it."""
    parts: list[str] = []
    pending, seen = [value], {}
    while pending and len(parts) < MAX_PARTS:
        item = pending.pop()
        if isinstance(item, (str, bytes, int, float, type(None))):
            # The last digits of a float change with the order of a sum.
            parts.append(f"{item:.12g}" if type(item) is float else ADDRESS.sub("", repr(item)))
            continue
        parts.append(type(item).__name__)
        if callable(item) or isinstance(item, types.ModuleType):
            continue
        if isinstance(item, dict):
            inner: list[Any] = list(itertools.islice(item.items(), MAX_PARTS))
        elif isinstance(item, (list, tuple)):
            inner = list(item[:MAX_PARTS])
        elif id(item) in seen:
            continue
        elif isinstance(item, (set, frozenset)):
            inner = [str(sorted(outline(each, ignored) for each in item))]
        else:
            inner = state_of(item, ignored)
        seen[id(item)] = item
        parts.append(str(len(inner)))
        pending += inner
    return parts


def state_of(item: Any, ignored: frozenset[str]) -> list[Any]:
    if attributes := getattr(item, "__dict__", None):
        return [(name, attributes[name]) for name in sorted(attributes) if name not in ignored]
    try:
        return list(item.__reduce_ex__(4)[1:3])
    except Exception:
        return []
