"""Passes suspicion from lines that ran to the data that they read, which coverage cannot see."""

import re
from collections.abc import Iterable, Iterator, Mapping

from selfdebug.bot.evidence.outline import Shape, Unit
from selfdebug.bot.evidence.references import References
from selfdebug.bot.evidence.sources import Definition, Place, Sources

_PASSED_ON = 0.8
_REGISTERED = 0.5
_HOPS = 3
_MOST_NAMESAKES = 10
_CHAIN = re.compile(r"""(?<![\w'"])\.?[^\W\d]\w*+(?:\.\w++)*+( ?=[^=])?""")
_ATTRIBUTE_READ = re.compile(r"\._?(\w+)\b(?! ?=[^=])")
# Storing an argument under its own name, as a constructor does, decides nothing.
_ATTRIBUTE_SET = re.compile(r"\s*\w+\._?(\w+) ?[-+*/|]?=(?!=| ?\1$)")


def with_writers(scores: Mapping[Place, float], sources: Sources) -> dict[Place, float]:
    """A line that set an attribute shares the suspicion of the lines in its file that read it."""
    read: dict[tuple[str, str], float] = {}
    for (path, line), score in scores.items():
        for name in _ATTRIBUTE_READ.findall(sources.line(path, line)):
            read[path, name] = max(read.get((path, name), 0), score)
    raised = dict(scores)
    for (path, line), score in scores.items():
        if written := _ATTRIBUTE_SET.match(sources.line(path, line)):
            raised[path, line] = max(score, _PASSED_ON * read.get((path, written[1]), 0))
    return raised


def _reads_in(text: str) -> Iterator[tuple[str, bool, str]]:
    """For each name that is read: the name before it, whether a dot is between, and itself."""
    for chain in _CHAIN.finditer(text):
        names = chain[0][: -len(chain[1])].split(".")[:-1] if chain[1] else chain[0].split(".")
        for number, name in enumerate(names):
            if name:
                yield names[number - 1] if number else "", number > 0, name


class DataFlow:
    """Tables, patterns and class attributes are set on import, so they count when they are read."""

    def __init__(self, sources: Sources, paths: Iterable[str], ran: Iterable[str]) -> None:
        self._sources = sources
        self._references = References(sources, paths)
        self._members: dict[str, list[Definition]] = {}
        self._statements = [
            (path, unit)
            for path in ran
            if path.endswith(".py")
            for unit in sources.units(path)
            if unit.shape is Shape.STATEMENT
        ]
        for path, unit in self._statements:
            for name in unit.binds if unit.classes else ():
                self._members.setdefault(name, []).append((path, unit))

    def read_by(self, readers: Mapping[Definition, Mapping[int, float]]) -> dict[Definition, float]:
        """Each statement gets the score of its best reader, and passes less of it on."""
        read = self._registrations(readers)
        for _ in range(_HOPS):
            found: dict[Definition, float] = {}
            for (path, unit), lines in readers.items():
                for statement, score in self._reads(path, unit, lines):
                    if score > read.get(statement, 0) and statement != (path, unit):
                        read[statement] = found[statement] = score
            readers = {
                (path, unit): dict.fromkeys(unit.lines, _PASSED_ON * score)
                for (path, unit), score in found.items()
            }
        return read

    def _registrations(
        self, readers: Mapping[Definition, Mapping[int, float]]
    ) -> dict[Definition, float]:
        """An alias or a dispatch table may be why a function ran, though no line names it."""
        ran = {
            (path, unit.binds[0]): max(lines.values())
            for (path, unit), lines in readers.items()
            if lines and unit.shape is Shape.FUNCTION
        }
        found = {}
        for path, unit in self._statements:
            uses = _reads_in(self._sources.text(path, unit.lines)[:5000])
            scores = (ran.get((path, name), 0) for _, dot, name in uses if not dot)
            found[path, unit] = _REGISTERED * max(scores, default=0)
        return {statement: score for statement, score in found.items() if score}

    def _reads(
        self, path: str, unit: Unit, lines: Mapping[int, float]
    ) -> Iterator[tuple[Definition, float]]:
        uses: dict[tuple[str, bool, str], float] = {}
        for line, score in lines.items() if path.endswith(".py") else ():
            for use in _reads_in(self._sources.line(path, line)[:1000]):
                uses[use] = max(uses.get(use, 0), score)
        for (owner, dot, name), score in uses.items():
            found = self._references.resolve(path, unit, owner, name) if owner or not dot else []
            if not found and (dot or (unit.classes and unit.shape is Shape.STATEMENT)):
                # The attribute of a base class, or of an object whose class is unknown.
                found = self._members.get(name, [])[:_MOST_NAMESAKES]
                score /= max(1, len(found))
            yield from ((each, score) for each in found if each[1].shape is Shape.STATEMENT)
