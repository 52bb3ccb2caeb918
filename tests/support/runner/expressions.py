"""GitHub's `${{ }}` expressions, as far as our workflows use them. Anything else is an error."""

import json
import math
import re

_TOKEN = re.compile(r"\s*('(?:[^']|'')*'|\d+|[A-Za-z_][\w-]*|==|!=|&&|\|\||[!().,])")
_EMBEDDED = re.compile(r"\$\{\{(.*?)\}\}", re.DOTALL)
_STATUS_CHECK = re.compile(r"\b(success|failure|cancelled|always)\(\)")
_LITERALS = {"true": True, "false": False, "null": None}


def text(value):
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def truthy(value):
    return isinstance(value, dict | list) or bool(value)


def _number(value):
    try:
        return float(value or 0)
    except (TypeError, ValueError):
        return math.nan


def _equal(left, right):
    if isinstance(left, str) and isinstance(right, str):
        return left.lower() == right.lower()
    return _number(left) == _number(right)


def _contains(whole, part):
    if isinstance(whole, list):
        return any(_equal(item, part) for item in whole)
    return text(part).lower() in text(whole).lower()


_FUNCTIONS = {
    "contains": _contains,
    "startsWith": lambda whole, part: text(whole).lower().startswith(text(part).lower()),
    "format": lambda pattern, *values: pattern.format(*map(text, values)),
    "fromJSON": json.loads,
}


class _Reader:
    def __init__(self, source, contexts, status):
        assert not _TOKEN.sub("", source).strip(), f"cannot read {source}"
        self.tokens = _TOKEN.findall(source)
        self.contexts = contexts
        self.functions = _FUNCTIONS | {
            "always": lambda: True,
            "success": lambda: status == "success",
            "failure": lambda: status == "failure",
            "cancelled": lambda: status == "cancelled",
        }

    def take(self, *wanted):
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else None

    def either(self):
        value = self.both()
        while self.take("||"):
            other = self.both()
            value = value if truthy(value) else other
        return value

    def both(self):
        value = self.comparison()
        while self.take("&&"):
            other = self.comparison()
            value = other if truthy(value) else value
        return value

    def comparison(self):
        value = self.term()
        while operator := self.take("==", "!="):
            value = _equal(value, self.term()) == (operator == "==")
        return value

    def term(self):
        if self.take("!"):
            return not truthy(self.term())
        value = self.atom(self.tokens.pop(0))
        while self.take("."):
            name = self.tokens.pop(0)
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def atom(self, token):
        if token == "(":
            [value] = self.arguments()
            return value
        if token.startswith("'"):
            return token[1:-1].replace("''", "'")
        if token.isdigit():
            return int(token)
        if self.take("("):
            return self.functions[token](*self.arguments())
        return _LITERALS[token] if token in _LITERALS else self.contexts[token]

    def arguments(self):
        values = []
        while not self.take(")"):
            values.append(self.either())
            self.take(",")
        return values


def evaluate(source, contexts, status="success"):
    reader = _Reader(source, contexts, status)
    value = reader.either()
    assert not reader.tokens, f"{reader.tokens} is left over in {source}"
    return value


def expand(value, contexts):
    return _EMBEDDED.sub(lambda found: text(evaluate(found[1], contexts)), text(value))


def holds(condition, contexts, status):
    """An `if:` that asks nothing of the status also needs success."""
    source = _EMBEDDED.sub(r"\1", text(condition)) or "true"
    if not _STATUS_CHECK.search(source):
        source = f"success() && ({source})"
    return truthy(evaluate(source, contexts, status))
