"""Shows local variables without running any of the repo's code.

A `__repr__` may hang, change state or print an address, so only the standard library's are called,
and only on values that hold no other object. Anything else is shown by its class and attributes.
"""

from __future__ import annotations

import inspect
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
