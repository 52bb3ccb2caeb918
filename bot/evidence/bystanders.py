"""Knows code that runs or matches a failure's words without being likely to cause it."""

import re
from collections import Counter
from collections.abc import Iterable

from selfdebug.bot.evidence.outline import Shape, Unit
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.spectrum import Place
from selfdebug.bot.evidence.textsearch import IDENTIFIER

_ASKS_FOR_REPR = re.compile(r"(?i:(?<![a-z])repr(?![a-z]))|!r\b|%r|>>>")
_ACCESS = re.compile(r"return self\._?(\w+)|self\._?(\w+) = \w+")
_GETTER = re.compile(r"return self\.\w+(?: or self\.\w+)*")
_DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)
_WORDS = re.compile(r"[\w .-]+")
_MOST_ACCESSOR_LINES = 30
_LEAST_TABLE_ROWS = 20
_ALIKE_ROWS = 0.8


def printing_lines(ran: Iterable[Place], told: str, sources: Sources) -> set[Place]:
    """The lines of `__repr__` and of its helpers, which a runner calls to report a failure.

    `told` is the test's code and the issue. If these ask for a `repr`, there are none.
    """
    if _ASKS_FOR_REPR.search(told):
        return set()
    paths: dict[str, set[int]] = {}
    for path, line in ran:
        paths.setdefault(path, set()).add(line)
    found: set[Place] = set()
    for path, lines in paths.items():
        if not any("def __repr__" in line for line in sources.lines(path)):
            continue
        units = [u for u in sources.units(path) if not lines.isdisjoint(u.lines)]
        printers = [unit for unit in units if unit.binds == ("__repr__",)]
        rest = "\n".join(sources.text(path, u.lines) for u in units if u not in printers)
        mentions = Counter(IDENTIFIER.findall(f"{rest}\n{told}"))
        called = IDENTIFIER.findall("\n".join(sources.text(path, u.lines) for u in printers))
        # A helper's one other mention is its own `def`.
        helpers = [u for u in units if any(n in called and mentions[n] == 1 for n in u.binds)]
        found |= {(path, line) for unit in (*printers, *helpers) for line in unit.lines}
    return found


def is_accessor(unit: Unit, text: str) -> bool:
    """A method that only returns or stores the attribute that it is named after."""
    access = _ACCESS.fullmatch(_only_statement(unit, text))
    names = (name.removeprefix("get_").removeprefix("set_") for name in unit.binds)
    return access is not None and any(name in access.groups() for name in names)


def is_getter(unit: Unit, text: str) -> bool:
    """A method that returns an attribute, or the first of several that is set."""
    return _GETTER.fullmatch(_only_statement(unit, text)) is not None


def is_word_list(text: str) -> bool:
    """A long table whose rows differ only in their words, so that a few rows tell all."""
    rows = [_WORDS.sub("w", line.strip()) for line in text.split("\n")]
    shapes = Counter(row for row in rows if row and not row.startswith("#"))
    most = max(shapes.values(), default=0)
    return most >= _LEAST_TABLE_ROWS and most >= _ALIKE_ROWS * shapes.total()


def _only_statement(unit: Unit, text: str) -> str:
    """The body of a function that has one line of code; else empty."""
    if unit.shape is not Shape.FUNCTION or len(unit.lines) > _MOST_ACCESSOR_LINES:
        return ""
    lines = [line.strip() for line in _DOCSTRING.sub("", text).split("\n")]
    body = [line for line in lines if line and not line.startswith(("@", "def ", "#"))]
    return body[0] if len(body) == 1 else ""
