"""Works out the value of an expression made of constants, without running it.

Values are hashable: a list is a tuple, a set a frozenset, a dict a frozenset of pairs. An object
built from constants, such as date(2020, 1, 2), is the tuple of its class's name and arguments.
"""

import ast
import base64
import codecs
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

MAX_SIZE = 10_000
MAX_DEPTH = 40
MAX_STEPS = 5_000

UNKNOWN: Any = object()
Lookup = Callable[[ast.Name], ast.expr | None]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (str, int, float, bool, chr, ord, len, abs, min, max, tuple)},
    "list": tuple,
    "set": frozenset,
    "frozenset": frozenset,
    "sum": math.fsum,
    "sorted": lambda items: tuple(sorted(items)),
    "reversed": lambda items: tuple(reversed(items)),
    "bytes": lambda items: bytes(tuple(items)),
    "approx": lambda value, *_: value,
    "Decimal": float,
    "fromhex": bytes.fromhex,
    "b64decode": base64.b64decode,
}
_TEXT_METHODS = {"join", "upper", "lower", "title", "strip", "replace", "split", "format"}
_CONSTRUCTOR = re.compile(r"[A-Z]\w*[a-z]\w*|date|datetime|time|timedelta")
_WIDE_FORMAT = re.compile(r"\d{4}|\*|\{[^{}]{0,80}[{.\[]")


class _NotConstant(Exception):
    pass


def fold(node: ast.AST | None, lookup: Lookup = lambda _: None) -> Any:
    """The value of `node`, or UNKNOWN. `lookup` gives the expression that a name stands for."""
    try:
        return _Folder(lookup).value(node, 0)
    except (_NotConstant, ArithmeticError, LookupError, TypeError, ValueError):
        return UNKNOWN


def parts(value: Any) -> Iterator[Any]:
    """The value, and everything inside it."""
    yield value
    if isinstance(value, tuple | frozenset):
        for item in value:
            yield from parts(item)


def spelling(value: Any) -> str:
    """The value as text, so that 7, 7.0 and " 7" are alike, as are "A" and "a"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and value.bit_length() > 256:
        return ""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    return str(list(value) if isinstance(value, tuple) else value).strip().lower()


def last_name(node: ast.AST) -> str:
    """`c`, for both `c` and `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _size(value: Any) -> int:
    if isinstance(value, tuple | frozenset):
        return 1 + sum(_size(item) or 1 for item in value)
    if isinstance(value, int):
        return value.bit_length()
    return len(value) if isinstance(value, str | bytes) else 1


def _require(condition: object) -> None:
    if not condition:
        raise _NotConstant


class _Folder:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._steps = 0

    def value(self, node: ast.AST | None, depth: int) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        self._steps += 1
        _require(depth < MAX_DEPTH and self._steps < MAX_STEPS)
        value = self._compute(node, lambda child: self.value(child, depth + 1))
        _require(_size(value) <= MAX_SIZE)
        return value

    def _compute(self, node: ast.AST | None, of: Callable[[ast.AST | None], Any]) -> Any:
        match node:
            case ast.Name():
                return of(self._lookup(node))
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return (frozenset if isinstance(node, ast.Set) else tuple)(map(of, items))
            case ast.Dict(keys, values):
                return frozenset(zip(map(of, keys), map(of, values), strict=True))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](of(operand))
            case ast.BinOp(left, op, right):
                return _operate(op, of(left), of(right))
            case ast.JoinedStr(values):
                return "".join(map(of, values))
            case ast.FormattedValue(value, -1, None):
                return str(of(value))
            case ast.Subscript(value, ast.Slice(lower, upper, step)):
                return of(value)[slice(*(bound and of(bound) for bound in (lower, upper, step)))]
            case ast.Subscript(value, index):
                return of(value)[of(index)]
            case ast.Call(function, arguments, keywords) if (
                not keywords or last_name(function) == "approx"
            ):
                return _call(function, [of(argument) for argument in arguments], of)
        raise _NotConstant


def _operate(op: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Pow | ast.LShift):
        _require(abs(right) <= 256)
    elif isinstance(op, ast.Mod) and isinstance(left, str | bytes):
        _require(not _WIDE_FORMAT.search(str(left)))
    elif isinstance(op, ast.Mult):
        for items, times in ((left, right), (right, left)):
            _require(not isinstance(items, str | bytes | tuple) or _size(items) * times < MAX_SIZE)
    return _OPERATORS[type(op)](left, right)


def _call(function: ast.expr, arguments: list[Any], of: Callable[[ast.AST], Any]) -> Any:
    name = last_name(function)
    if name in _FUNCTIONS and arguments:
        _require(isinstance(function, ast.Name) or name in {"approx", "fromhex", "b64decode"})
        return _FUNCTIONS[name](*arguments)
    if _CONSTRUCTOR.fullmatch(name) and arguments:
        return (name, *arguments)
    if not isinstance(function, ast.Attribute):
        raise _NotConstant
    if name in {"encode", "decode"} and arguments[1:] in (["rot13"], ["rot_13"]):
        return codecs.decode(arguments[0], "rot13")
    text = of(function.value)
    if name in {"encode", "decode"} and isinstance(text, str | bytes):
        return text.encode() if isinstance(text, str) else text.decode()
    _require(isinstance(text, str) and name in _TEXT_METHODS)
    _require(len(text) * _size(tuple(arguments)) < 100 * MAX_SIZE)
    _require(name != "format" or not _WIDE_FORMAT.search(text))
    result = getattr(text, name)(*arguments)
    return tuple(result) if isinstance(result, list) else result
