"""Evaluates GitHub's `${{ }}` expressions as far as what is known allows."""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from selfdebug.bot.ci.workflows.document import spend

MAX_TOKENS = 500
MAX_DEPTH = 20
MAX_TEXT = 100_000

PLACEHOLDER = re.compile(r"\$\{\{ ([^{}]*+)\}\}")
"""What `fill` leaves in the place of a value that is not known."""
_EMBEDDED = re.compile(r"\$\{\{((?:[^'}]|'[^']*+'?|\}(?!\}))*+)(\}\})?")
_TOKEN = re.compile(r"'(?:[^']|'')*+'|-?\d[\w.]*+|[A-Za-z_][\w-]*+|[=!<>]=|&&|\|\||\S")
_LEVELS = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="))
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LITERALS = {"true": True, "false": False, "null": None}
# The steps that matter are those of a run in which nothing has failed yet.
_STATUS = {"success": True, "always": True, "failure": False, "cancelled": False}


@dataclass(frozen=True)
class Unknown:
    what: str


_REFS = ([Unknown("github.ref")], [Unknown("github.event.ref")])


class Partial(dict[str, Any]):
    """A context of which only some keys are known. In a plain dict, a missing key is null."""


Scope = Mapping[str, Any]


def fill(template: str, scope: Scope) -> str:
    """The text with each expression replaced by its value, or else by a placeholder."""
    room = MAX_TEXT

    def replaced(found: re.Match[str]) -> str:
        nonlocal room
        value = evaluate(found[1], scope) if found[2] else Unknown("an unclosed expression")
        room -= len(shown := as_text(value))
        return shown if room > 0 else as_text(Unknown("an overlong value"))

    filled = _EMBEDDED.sub(replaced, template)
    spend(2 + (len(template) + len(filled)) // 10)
    return filled


def value_of(template: str, scope: Scope) -> Any:
    """Text that is one expression and no more may stand for a list or a mapping."""
    whole = _EMBEDDED.fullmatch(template.strip())
    return evaluate(whole[1], scope) if whole and whole[2] else fill(template, scope)


def holds(condition: str, scope: Scope) -> bool | Unknown:
    if not condition.strip():
        return True
    value = value_of(condition, scope) if "${{" in condition else evaluate(condition, scope)
    return value if isinstance(value, Unknown) else _is_true(value)


def unknown_in(filled: str) -> str:
    """Names the first placeholder's value; empty if there is none."""
    found = PLACEHOLDER.search(filled)
    return found[1].strip() if found else ""


def evaluate(expression: str, scope: Scope) -> Any:
    tokens = _TOKEN.findall(expression[:MAX_TEXT])
    spend(10 + 4 * len(tokens) + len(expression) // 10)
    if len(tokens) > MAX_TOKENS:
        return Unknown(f"an expression of over {MAX_TOKENS} parts")
    try:
        return _Parser(tokens, scope).whole()
    except RecursionError:
        return Unknown(f"an expression nested over {MAX_DEPTH} deep")
    except (ValueError, LookupError, TypeError):
        return Unknown("a malformed expression")


def as_text(value: Any) -> str:
    if isinstance(value, Unknown):
        return "${{ " + re.sub(r"[^\w .*-]", "", value.what)[:100] + " }}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, list | dict):
        return "Array" if isinstance(value, list) else "Object"
    return "" if value is None else str(value)


class _Parser:
    def __init__(self, tokens: list[str], scope: Scope) -> None:
        self._tokens, self._scope, self._depth = ["", *reversed(tokens)], scope, 0

    def whole(self) -> Any:
        value = self._binary()
        self._expect("")
        return value

    def _take(self, *wanted: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in wanted else ""

    def _expect(self, token: str) -> None:
        if self._tokens.pop() != token:
            raise ValueError(token)

    def _binary(self, level: int = 0) -> Any:
        if level == len(_LEVELS):
            return self._unary()
        value = self._binary(level + 1)
        while sign := self._take(*_LEVELS[level]):
            value = _combined(sign, value, self._binary(level + 1))
        return value

    def _unary(self) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise RecursionError
        if self._take("!"):
            value = self._unary()
            value = value if isinstance(value, Unknown) else not _is_true(value)
        else:
            value = self._members()
        self._depth -= 1
        return value

    def _members(self) -> Any:
        path = self._tokens[-1]
        value = self._primary()
        while sign := self._take(".", "["):
            key = self._tokens.pop() if sign == "." else self._binary()
            if sign == "[":
                self._expect("]")
            path += f".{as_text(key)}"
            value = _member(value, key, path)
        return value

    def _primary(self) -> Any:
        token = self._tokens.pop()
        if token == "(":
            value = self._binary()
            self._expect(")")
            return value
        if len(token) > 1 and token[0] == "'":
            return token[1:-1].replace("''", "'")
        if not (token[0].isalpha() or token[0] == "_"):
            return float(token)
        if not self._take("("):
            return _LITERALS.get(token, self._scope.get(token.lower(), Unknown(token)))
        arguments = []
        while not self._take(")"):
            arguments.append(self._binary())
            self._take(",")
        return _call(token, arguments)


def _member(holder: Any, key: Any, path: str) -> Any:
    if isinstance(holder, Unknown) or isinstance(key, Unknown) or key == "*":
        return Unknown(path)
    if isinstance(holder, list):
        return holder[int(key)] if _number(key) in range(len(holder)) else None
    if not isinstance(holder, dict):
        return None
    wanted = as_text(key).lower()
    missing = Unknown(path) if isinstance(holder, Partial) else None
    value = next((value for name, value in holder.items() if name.lower() == wanted), missing)
    spend((len(holder) + len(as_text(value))) // 10)
    return Unknown(what) if isinstance(value, str) and (what := unknown_in(value)) else value


def _is_true(value: Any) -> bool:
    return isinstance(value, list | dict) or bool(value)


def _number(value: Any) -> float:
    try:
        return float(value or 0)
    except (ValueError, TypeError, OverflowError):
        return math.nan


def _combined(sign: str, left: Any, right: Any) -> Any:
    if sign == "&&" and isinstance(left, Unknown):
        return left if _is_true(right) else right
    if isinstance(left, Unknown):
        return left
    if sign in ("&&", "||"):
        return right if _is_true(left) == (sign == "&&") else left
    if isinstance(right, Unknown):
        return right
    # The YAML reader does not tell true from 'true', so either equals both.
    as_texts = {type(left), type(right)} in ({str}, {str, bool})
    one, other = (as_text(v).lower() if as_texts else _number(v) for v in (left, right))
    if sign in _ORDERS:
        return _ORDERS[sign](one, other)
    return (one == other) == (sign == "==")


def _contains(holder: Any, wanted: Any) -> bool:
    if isinstance(holder, list):
        return any(_combined("==", item, wanted) is True for item in holder)
    return as_text(wanted).lower() in as_text(holder).lower()


def _format(template: Any, *values: Any) -> str:
    pieces = re.split(r"(\{\{|\}\}|\{\d{1,3}\})", as_text(template))
    pieces[1::2] = [as_text(values[int(p[1:-1])]) if p[2:] else p[0] for p in pieces[1::2]]
    return _joined(pieces, "")


def _joined(values: Any, separator: Any = ",") -> str:
    texts = [as_text(value) for value in (values if isinstance(values, list) else [values])]
    if sum(map(len, texts)) + len(texts) * len(as_text(separator)) > MAX_TEXT:
        raise ValueError("too long")
    return as_text(separator).join(texts)


def _to_json(value: Any) -> Any:
    if isinstance(value, Partial):
        return Unknown("a whole context")
    return _joined(json.dumps(value, indent=2), "")


def _case(*values: Any) -> Any:
    pairs = zip(values[:-1:2], values[1::2], strict=True)
    return next((value for condition, value in pairs if _is_true(condition)), values[-1])


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "contains": _contains,
    "startswith": lambda text, start: as_text(text).lower().startswith(as_text(start).lower()),
    "endswith": lambda text, end: as_text(text).lower().endswith(as_text(end).lower()),
    "format": _format,
    "join": _joined,
    "tojson": _to_json,
    "fromjson": lambda text: json.loads(as_text(text)),
    "case": _case,
}


def _call(name: str, arguments: list[Any]) -> Any:
    if name.lower() in _STATUS:
        return _STATUS[name.lower()]
    if name.lower() not in _FUNCTIONS:
        return Unknown(name)
    if arguments[:1] in _REFS and as_text(arguments[-1]).startswith("refs/tags"):
        return False  # Which branch is not known, but it is no tag.
    unknown = next((argument for argument in arguments if isinstance(argument, Unknown)), None)
    value = unknown or _FUNCTIONS[name.lower()](*arguments)
    spend(len(str([arguments, value])) // 4)
    return value
