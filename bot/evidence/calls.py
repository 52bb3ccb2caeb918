"""Follows names from the failing tests into the code, where no coverage says what ran."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from selfdebug.bot.evidence.grammars import family_of
from selfdebug.bot.evidence.outline import Shape, Unit
from selfdebug.bot.evidence.sources import Definition, Sources
from selfdebug.bot.evidence.textsearch import words

_HOPS = 5
_NEXT_HOP = 0.8
_ONLY_MENTIONED = 0.5
"""A function's name without a call may be a callback, or a variable that shares the name."""
_STRANGER = 0.4
"""A namesake in a class or a module that the caller's file never mentions."""
_LEAST = 0.05
_MOST_CALLERS = 40
_MOST_NAMESAKES = 20
_FILES_A_HOP = 30
_MOST_CHARACTERS_A_FILE = 300_000
_USE = re.compile(r"([^\W\d]\w*+)(!?\(|::<)?")
_COMMENT_STARTS = ("//", "/*", "* ", "# ")
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "constructor")


class Calls:
    """Goes by names alone. Each hop reads a fixed number of files, the nearest to its callers."""

    def __init__(self, sources: Sources, paths: Iterable[str], likely: Iterable[str]) -> None:
        """Of `paths`, the `likely` ones are read however far away they are."""
        self._sources = sources
        self._unread = {path: _labels(path) for path in paths if family_of(path)}
        self._defined: dict[tuple[str, str], list[Definition]] = {}
        self._mentions: dict[str, frozenset[str]] = {}
        for path in likely:
            self._read(path)

    def defining(self, names: Collection[str]) -> dict[Definition, float]:
        """What the files read so far define under these names; each for less if many do."""
        return {
            definition: len(namesakes) ** -0.5
            for (_, name), namesakes in self._defined.items()
            if name in names
            for definition in namesakes[:_MOST_NAMESAKES]
        }

    def reach(self, starts: Mapping[Definition, Mapping[int, float]]) -> dict[Definition, float]:
        """What these weighted lines lead to, each by its strongest chain of uses."""
        reached: dict[Definition, float] = {}
        callers = dict(starts)
        for _ in range(_HOPS):
            self._read_near({path for path, _ in callers})
            found: dict[Definition, float] = {}
            for (path, unit), lines in callers.items():
                for callee, score in self._used(path, lines):
                    if callee != (path, unit) and score > reached.get(callee, _LEAST):
                        reached[callee] = found[callee] = score
            best = sorted(found, key=lambda callee: -found[callee])[:_MOST_CALLERS]
            callers = {
                (path, unit): dict.fromkeys(unit.lines, _NEXT_HOP * found[path, unit])
                for path, unit in best
            }
        return reached

    def _used(self, path: str, lines: Mapping[int, float]) -> list[tuple[Definition, float]]:
        uses: dict[tuple[str, bool], float] = {}
        for line, weight in lines.items():
            text = self._sources.line(path, line).strip()[:1000]
            for name, call in () if text.startswith(_COMMENT_STARTS) else _USE.findall(text):
                uses[name, bool(call)] = max(uses.get((name, bool(call)), 0), weight)
        used = []
        for (name, is_call), weight in uses.items():
            namesakes = self._defined.get((family_of(path), name), [])[:_MOST_NAMESAKES]
            odds = [self._odds(path, *namesake) for namesake in namesakes]
            for (file, unit), odd in zip(namesakes, odds, strict=True):
                sure = 1 if is_call or unit.shape is not Shape.FUNCTION else _ONLY_MENTIONED
                used.append(((file, unit), weight * sure * odd / max(1, sum(odds)) ** 0.5))
        return used

    def _odds(self, caller: str, path: str, unit: Unit) -> float:
        owners = {word for outer in unit.classes for word in words(outer.binds[0])[:1]}
        is_known = path == caller or not self._mentioned(caller).isdisjoint(owners or _labels(path))
        return 1 if is_known else _STRANGER

    def _mentioned(self, path: str) -> frozenset[str]:
        if path not in self._mentions:
            self._mentions[path] = frozenset(words("\n".join([path, *self._sources.lines(path)])))
        return self._mentions[path]

    def _read_near(self, callers: set[str]) -> None:
        mentioned = frozenset().union(*map(self._mentioned, callers))
        folders = {path.rpartition("/")[0] for path in callers}
        families = set(map(family_of, callers))

        def distance(path: str) -> tuple[int, str]:
            stem, folder = (label in mentioned for label in self._unread[path])
            return -(2 * stem + folder + (path.rpartition("/")[0] in folders)), path

        near = sorted((p for p in self._unread if family_of(p) in families), key=distance)
        for path in (*sorted(callers), *near[:_FILES_A_HOP]):
            self._read(path)

    def _read(self, path: str) -> None:
        if self._unread.pop(path, None) is None:
            return
        if sum(map(len, self._sources.lines(path))) > _MOST_CHARACTERS_A_FILE:
            return
        for unit in self._sources.units(path):
            names = unit.binds if unit.shape in (Shape.FUNCTION, Shape.STATEMENT) else ()
            if unit.classes and names and names[0] in _CONSTRUCTORS:
                names = unit.classes[-1].binds
            for name in names:
                self._defined.setdefault((family_of(path), name), []).append((path, unit))


def _labels(path: str) -> tuple[str, str]:
    """The two words that an import of the file may spell: its own name and its folder's."""
    file = PurePosixPath(path)
    return next(iter(words(file.stem)), ""), next(iter(words(file.parent.name)), "")
