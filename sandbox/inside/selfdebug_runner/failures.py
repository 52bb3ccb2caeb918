"""Exceptions as plain data of bounded size, with paths relative to the repo."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Iterable
from itertools import islice
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from .arrival import installed_copies
from .hooks import TOOLS

# Shows local variables without running any of the repo's code.
#
# A `__repr__` may hang, change state or print an address, so only the standard library's are
# called, and only on values that hold no other object. The rest are shown by class and attributes.

MAX_VARIABLES = 20
MAX_CHARACTERS = 160
_MAX_ITEMS = 6
_MAX_DEPTH = 2
_MAX_BITS = 256
_CODE = (type, ModuleType, FunctionType, MethodType, BuiltinFunctionType)
_BRACKETS = ((list, "[", "]"), (tuple, "(", ")"), (set, "{", "}"), (frozenset, "{", "}"))
_PLAIN = {
    *(f"builtins.{name}" for name in ("NoneType", "bool", "float", "complex", "range")),
    *(f"datetime.{name}" for name in ("date", "timedelta", "timezone")),
    *(f"pathlib.{name}" for name in ("PosixPath", "PurePosixPath", "PureWindowsPath")),
    *("decimal.Decimal", "re.Pattern", "re.Match"),
}
_CLOCKS = {"datetime.datetime", "datetime.time"}
# A metaclass can override these attributes, but not the descriptors of `type` itself.
_NAME, _MODULE, _BASES, _MEMBERS = (
    vars(type)[name].__get__ for name in ("__name__", "__module__", "__mro__", "__dict__")
)


def values_in(frame: FrameType) -> list[tuple[str, str]]:
    """A function's variables, arguments first. A module or a class body has none."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return []
    variables = (
        (name, value)
        for name, value in list(frame.f_locals.items())
        if type(name) is str and name.isidentifier() and not issubclass(type(value), _CODE)
    )
    return [(name, show(value)) for name, value in islice(variables, MAX_VARIABLES)]


def show(value: object, depth: int = _MAX_DEPTH) -> str:
    try:
        text = _show(value, type(value), depth)
    except Exception:  # Another thread may change a container as it is read.
        text = f"<{_NAME(type(value))}>"
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 3] + "..."


def _show(value: Any, kind: type, depth: int) -> str:
    name = _NAME(kind)
    module = _MODULE(kind) if type(_MODULE(kind)) is str else ""
    full_name = f"{module.partition('.')[0]}.{name}"
    if full_name in _PLAIN:
        return repr(value)
    if full_name in _CLOCKS:
        zone = "" if value.tzinfo is None else f" {show(value.tzinfo, 0)}"
        return f"<{name} {value.replace(tzinfo=None).isoformat()}{zone}>"
    if issubclass(kind, _CODE):
        return f"<class {_NAME(value)}>" if issubclass(kind, type) else f"<{name}>"
    content = _content(value, kind, depth)
    if content and module == "builtins":
        return content
    attributes = {} if content else _attributes(value, kind)
    if "_name_" in attributes and "_value_" in attributes:
        return f"{name}({show(attributes['_name_'], 0)})"
    if depth and attributes:
        shown = (f"{key}={show(each, depth - 1)}" for key, each in attributes.items())
        content = _joined(shown, len(attributes))
    return f"{name}({content})" if content else f"<{name}>"


def _content(value: Any, kind: type, depth: int) -> str:
    """A built-in value, read by the built-in's own methods, which a subclass cannot replace."""
    base: Any
    for base in (str, bytes, bytearray):
        if issubclass(kind, base):
            return repr(base.__getitem__(value, slice(MAX_CHARACTERS)))
    if issubclass(kind, float):
        return float.__repr__(value)
    if issubclass(kind, int):
        bits = int.bit_length(value)
        return int.__repr__(value) if bits <= _MAX_BITS else f"<int of {bits} bits>"
    if issubclass(kind, dict):
        pairs = (f"{show(k, 0)}: {show(v, depth - 1)}" for k, v in dict.items(value))
        return "{" + _joined(pairs if depth else (), dict.__len__(value)) + "}"
    for base, opening, closing in _BRACKETS:
        if issubclass(kind, base):
            length = base.__len__(value)
            items: Iterable[str] = (show(each, depth - 1) for each in base.__iter__(value))
            if not depth or (opening == "{" and length > _MAX_ITEMS**2):
                items = ()
            elif opening == "{":
                items = sorted(items)  # A set's order differs from run to run.
            return opening + _joined(items, length) + closing if length else repr(base())
    return ""


def _joined(items: Iterable[str], length: int) -> str:
    shown = list(islice(items, _MAX_ITEMS))
    return ", ".join(shown + [f"...{length - len(shown)} more"] * (length > len(shown)))


def _attributes(value: object, kind: type) -> dict[str, object]:
    """What is stored in the instance's dictionary and slots; never a property."""
    found: dict[str, object] = {}
    for base in _BASES(kind):
        members = _MEMBERS(base)
        if type(stored := members.get("__dict__")) is GetSetDescriptorType:
            pairs = islice(dict.items(stored.__get__(value)), 100)
            found.update((key, each) for key, each in pairs if type(key) is str)
        for key, slot in members.items() if "__slots__" in members else ():
            if type(slot) is MemberDescriptorType:
                try:
                    found[key] = slot.__get__(value)
                except AttributeError:
                    continue
    return found


# ruff: noqa: PTH100, PTH118


Failure = dict[str, Any]
"""kind, message, details and frames, as in the host's TestResult, and the frames' values."""
Place = tuple[str, int, str]
"""A file, a line and a function."""

MAX_TEXT = 16_000
MAX_MESSAGE = 4_000
MAX_FRAMES = 80
_INNER_FRAMES_WITH_VALUES = 2
_RUNNERS = (
    TOOLS,
    "/_pytest/",
    "/pytest/__main__.py",
    "/bin/pytest",
    "/pluggy/",
    *(f"/unittest/{name}.py" for name in ("case", "loader", "suite", "runner", "main", "__main__")),
    "/doctest.py",
    "/runpy.py",
    "/importlib/__init__.py",
    "<frozen importlib",
    "<frozen runpy",
)


def cut(text: str, limit: int = MAX_TEXT) -> str:
    """Shorten long lines first, so that one huge value does not push out the lines around it."""
    if len(text) > limit:
        lines = _cut_middle(text, 200 * limit).split("\n")
        text = "\n".join(_cut_middle(line, limit // 8) for line in lines)
    return _cut_middle(text, limit)


def _cut_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2 - 20
    return f"{text[:half]} [... {len(text) - 2 * half} characters cut ...] {text[-half:]}"


def places(steps: Iterable[tuple[FrameType, int]]) -> list[Place]:
    return [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in steps]


def places_of(error: BaseException) -> list[Place]:
    found = places(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and isinstance(error.filename, str):
        found.append((error.filename, error.lineno or 0, "<module>"))
    return found


class Repo:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self._prefixes = (self.root + os.sep, root + os.sep)
        self._start = os.path.abspath("")
        self._known = installed_copies()

    def relative(self, file: object) -> str:
        """The path from the repo's root; empty for other packages, wherever they are."""
        name = str(file)
        if name not in self._known:
            full = os.path.normpath(os.path.join(self._start, name)) + os.sep
            inside = [full[len(p) : -1] or "." for p in self._prefixes if full.startswith(p)]
            foreign = name.startswith("<") or "/site-packages/" in full
            self._known[name] = inside[0] if inside and not foreign else ""
        return self._known[name]

    def frames(self, stack: Iterable[Place]) -> list[tuple[str, int, str, bool]]:
        frames = []
        for file, line, function in stack:
            path = self.relative(file)
            if path or not is_runner(file):
                frames.append((path or file, line, function, bool(path)))
        half = MAX_FRAMES // 2
        return frames if len(frames) <= MAX_FRAMES else frames[:half] + frames[-half:]

    def failure(self, error: BaseException, details: str = "") -> Failure:
        try:
            message = str(error)
        except Exception:
            message = "(its message cannot be printed)"
        return {
            "kind": type(error).__name__,
            "message": cut(message, MAX_MESSAGE),
            "details": cut(details or _traceback(error)),
            "frames": self.frames(places_of(error)),
            "values": self._values(error),
        }

    def _values(self, error: BaseException) -> list[tuple[str, int, list[tuple[str, str]]]]:
        """The path, line and variables of the repo's outermost frame and its innermost ones."""
        steps = [
            (path, line, frame)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (path := self.relative(frame.f_code.co_filename))
        ]
        chosen = steps[:1] + steps[1:][-_INNER_FRAMES_WITH_VALUES:]
        return [(path, line, values_in(frame)) for path, line, frame in chosen]


def is_runner(file: str) -> bool:
    return any(part in file for part in _RUNNERS)


def _traceback(error: BaseException) -> str:
    account = traceback.TracebackException.from_exception(error)
    account.stack[:] = [step for step in account.stack if not is_runner(step.filename)]
    return "".join(account.format())
