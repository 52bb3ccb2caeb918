"""Knows code that runs without being likely to cause a failure: it prints, or does little."""

import re
from collections import Counter
from collections.abc import Iterable

from selfdebug.bot.evidence.sources import Place, Sources
from selfdebug.bot.evidence.textsearch import IDENTIFIER

_ASKS_FOR_REPR = re.compile(r"(?i:(?<![a-z])repr(?![a-z]))|!r\b|%r|>>>")
_NAME = re.compile(r"\w+(?:[. ]\w+)*")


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


def logic_in(lines: Iterable[str]) -> int:
    """How much there is to get wrong: words and signs, with lines of one shape counted once."""
    shapes = {_NAME.sub("w", line.strip()[:500]) for line in lines}
    return sum(len(s) - s.count(" ") for s in shapes if not s.startswith(("#", "//", "/*", "* ")))
