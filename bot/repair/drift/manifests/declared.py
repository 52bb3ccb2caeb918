"""What one such file asks of an install."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

MAX_REQUIREMENT = 2000
_ARCHIVE = re.compile(r"(?i)\.(?:whl|zip|egg|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst)$")


@dataclass(frozen=True)
class Entry:
    """A package from the usual index."""

    name: str
    wanted: str
    """The versions that it allows; for Python, as a standard specifier."""
    text: str = ""
    """How the file spells a standard requirement, up to its marker; or Poetry's constraint."""
    is_poetry: bool = False
    for_build: bool = False


@dataclass
class Declared:
    entries: list[Entry] = field(default_factory=list)
    """The project's own needs come before those of its extras and groups."""
    powers: dict[str, str] = field(default_factory=dict)
    """All else that decides what is fetched or run: its content, by how a message names it."""

    def add_requirements(self, lines: Iterable[str], *, for_build: bool = False) -> None:
        for line in filter(None, map(str.strip, lines)):
            found = _plain_requirement(line)
            if found is None:
                self.powers[f"`{line[:100]}`"] = line
                continue
            name, text = canonicalize_name(found.name), line.partition(";")[0].strip()
            self.entries.append(Entry(name, str(found.specifier), text, for_build=for_build))


def _plain_requirement(line: str) -> Requirement | None:
    try:
        found = Requirement(line) if len(line) <= MAX_REQUIREMENT else None
    except (InvalidRequirement, RecursionError):
        return None
    return None if not found or found.url or _ARCHIVE.search(found.name) else found


def leaves(value: object, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    """Every value of nested tables, with the keys that lead to it. An empty table counts."""
    if not isinstance(value, dict) or not value:
        yield above, value
        return
    for key, inner in value.items():
        yield from leaves(inner, (*above, str(key)))
