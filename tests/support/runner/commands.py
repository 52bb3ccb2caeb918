"""Reads what a step tells the runner: workflow commands in its log, and its file of outputs."""

import re
from dataclasses import dataclass

_NEW_FORM = re.compile(r"\s*::([\w-]+)(?: (.*?))?::(.*)")
_OLD_FORM = re.compile(r"##\[([\w-]+)(?: (.*?))?\](.*)")
_ESCAPES = {"%0D": "\r", "%0A": "\n", "%3A": ":", "%2C": ",", "%25": "%"}


@dataclass(frozen=True)
class Command:
    name: str
    properties: dict
    data: str


def commands_in(log):
    """The new form counts at the start of a line, and the old one anywhere in any other line."""
    lines = re.split(r"[\r\n]", log)
    found = filter(None, (_NEW_FORM.match(line) or _OLD_FORM.search(line) for line in lines))
    return [
        Command(match[1], _properties(match[2] or ""), _unescape(match[3], "%0D|%0A|%25"))
        for match in found
    ]


def _properties(text):
    pairs = (pair.partition("=") for pair in text.split(",") if pair)
    return {name: _unescape(value, "|".join(_ESCAPES)) for name, _, value in pairs}


def _unescape(text, pattern):
    return re.sub(pattern, lambda found: _ESCAPES[found[0]], text)


def read_outputs(path):
    outputs, lines = {}, iter(path.read_text(encoding="utf-8").split("\n"))
    for line in filter(None, lines):
        name, sign, value = re.fullmatch(r"(.+?)(=|<<)(.*)", line).groups()
        outputs[name] = value if sign == "=" else "\n".join(iter(lines.__next__, value))
    return outputs
