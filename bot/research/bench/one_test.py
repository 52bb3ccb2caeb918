"""Takes one test out of a commit's changes to the tests.

It adds to the old files and never cuts down the new ones, so what it overlooks stays hidden.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.registry import language_for_path
from selfdebug.sandbox.languages.syntax import Shape, Unit

_CLOSER = re.compile(r"\s*[})][\s});]*")
_ROW = re.compile(r"\s+(?:(?:pytest\.param)?[(\[{].*[)\]}]|[-\d\"'].*),\s*(?:#.*)?")
_ROWS_TRIED = 2


@dataclass(frozen=True)
class _Part:
    key: str
    """The same in the old and the new file."""
    unit: Unit
    text: str


def with_one_test(
    old: SourceTree, tests: Changes, path: str, test: Unit, test_id: str
) -> Iterator[Changes]:
    """Ways to add `test`, with the helpers and data that it names, to the old tree."""
    new = old.changed(tests)
    before, after = Sources(old), Sources(new)
    for text in _with_one_row(after.text(path, test.lines), before.lines(path), test, test_id):
        shown = [text]
        changes: dict[str, File | None] = {}
        for each in sorted(tests.keys() & new.paths, key=lambda each: each != path):
            if language_for_path(each):
                own = _Part(test.name, test, text) if each == path else None
                if merged := _merged(each, before, after, own, shown):
                    changes[each] = File(merged.encode())
            elif any(posixpath.basename(each) in piece for piece in shown):
                changes[each] = tests[each]
        yield changes


def _with_one_row(text: str, old: list[str], test: Unit, test_id: str) -> list[str]:
    """Each new row of a parametrized test is a test. Those most like `test_id` come first."""
    lines = text.split("\n")
    table = lines[: max(0, test.body_line - test.first_line)]
    added = [n for n, line in enumerate(table) if line not in old]
    rows = [n for n in added if _ROW.fullmatch(lines[n])]
    hidden = {*rows, *(n for n in added if lines[n].lstrip().startswith("#"))}
    rows.sort(key=lambda n: -len(_words(lines[n]) & _words(test_id)))
    cut = [
        "\n".join(line for n, line in enumerate(lines) if n == row or n not in hidden)
        for row in rows[:_ROWS_TRIED]
    ]
    return list(dict.fromkeys([*cut, text]))


def _merged(
    path: str, before: Sources, after: Sources, test: _Part | None, shown: list[str]
) -> str:
    """The old file with the test and what `shown` needs, which joins it. Empty if nothing."""
    old = {part.key: part for part in _parts(before, path)}
    new = _parts(after, path)
    taken = {test.key: test.text} if test else {}
    imported = _words("\n".join(p.text for p in old.values() if p.unit.shape is Shape.IMPORT))
    while needed := [p for p in new if p.key not in taken and _is_needed(p, imported, shown)]:
        taken |= {part.key: part.text for part in needed}
        shown += (part.text for part in needed if part.unit.shape is not Shape.IMPORT)
    if not taken:
        return ""
    outer = {c.name for part in new if part.key in taken for c in part.unit.classes}
    slots: defaultdict[int, list[str]] = defaultdict(list)
    slots.update({number: [line] for number, line in enumerate(before.lines(path), 1)})
    anchor = 0
    for part in new:
        text = taken.get(part.key, "")
        if part.unit.shape is Shape.IMPORT:
            for name in set(part.unit.binds) - imported - _words("\n".join(shown)):
                entry = rf"\b(?:\w+ as )?{name}\b"
                text = re.sub(rf"\s*{entry},|, {entry}", "", text)
        elif part.unit.name in outer or (not old and part.text.startswith("package ")):
            text = part.text
        if known := old.get(part.key):
            anchor = known.unit.last_line
            if text:
                slots.update({number: [] for number in known.unit.lines} | {anchor: [text]})
        elif text:
            slots[anchor] += ["", text] if any(slots.values()) else [text]
    return "".join(f"{line}\n" for number in sorted(slots) for line in slots[number])


def _is_needed(part: _Part, imported: set[str], shown: list[str]) -> bool:
    unit, used = part.unit, _words("\n".join(shown))
    if unit.shape is Shape.IMPORT:
        return not used.isdisjoint(set(unit.binds) or _words(part.text) - imported - {"import"})
    names = {*unit.binds, *(outer.binds[0] for outer in unit.classes)}
    is_test = unit.is_test or (unit.shape is Shape.FUNCTION and re.match("[Tt]est", unit.binds[0]))
    return not is_test and not used.isdisjoint(names)


def _parts(sources: Sources, path: str) -> list[_Part]:
    """The file's units in order, and the brackets that close its classes."""
    units, lines = sources.units(path), sources.lines(path)
    parts = []
    for unit in units:
        text = sources.text(path, unit.lines)
        is_named = unit.binds and unit.shape is not Shape.IMPORT
        key = unit.name if is_named else text.partition("\n")[0].partition(" import ")[0]
        parts.append(_Part(key, unit, text))
        if unit.shape is Shape.CLASS:
            last = max(each.last_line for each in units if each == unit or unit in each.classes)
            indent = len(text) - len(text.lstrip())
            for number, line in enumerate(lines[last:], last + 1):
                if line.strip() and len(line) - len(line.lstrip()) <= indent:
                    if _CLOSER.fullmatch(line):
                        closer = replace(unit, first_line=number, last_line=number)
                        parts.append(_Part(f"end of {key}", closer, line))
                    break
    # Several imports from one module must not stand in for each other.
    uses = Counter(part.key for part in parts if part.unit.shape is Shape.IMPORT)
    parts = [replace(part, key=part.text) if uses[part.key] > 1 else part for part in parts]
    return sorted(parts, key=lambda part: part.unit.first_line)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
