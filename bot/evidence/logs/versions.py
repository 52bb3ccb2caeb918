"""The package versions that a CI log says were installed."""

import re
from collections.abc import Iterable, Iterator

from selfdebug.bot.evidence.logs.lines import without_escapes

MOST_PACKAGES = 5000

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_VERSION = r"\d[A-Za-z0-9.+!]{0,63}"
_START = r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,18}Z)?[ \t]{0,8}"
_PAIR = re.compile(rf"({_NAME})(?:-|==)({_VERSION})")
_LIST = re.compile(
    _START + r"(?:Successfully installed|[\w.-]{1,60}+:? installed:"
    # tox 4 gives no word for its list.
    rf"|[\w.-]{{1,60}}+:(?= {_NAME}=={_VERSION},)) (.*)"
)
_ONE = re.compile(
    rf"{_START}(?:(?:[+~] )?({_NAME})==({_VERSION})"
    rf"|[-•*] (?:Installing|Updating|Downgrading) ({_NAME}) \((?:\S{{1,64}} -> )?({_VERSION})\)"
    r"(?:: [\w .%]{1,30})?"
    rf"|Requirement already satisfied: ({_NAME})(?![\w.-]).{{0,2000}} \(({_VERSION})\))\s*+$"
)
_TABLE = re.compile(_START + r"Package ++Version(?: ++(?:Editable|Location).*)?\s*+$")
_ROW = re.compile(rf"{_START}(?:({_NAME}) ++({_VERSION})(?:\s|$)|-++ )")
_WORTH_A_LOOK = re.compile(r"==|nstall|ating |grading |satisfied|Package ").search


class VersionReader:
    """A later mention of a package replaces an earlier one, as a later install does."""

    def __init__(self) -> None:
        self._found: dict[str, str] = {}
        self._in_table = False

    @property
    def versions(self) -> tuple[str, ...]:
        return tuple(f"{name}=={version}" for name, version in sorted(self._found.items()))

    def passing_on(self, lines: Iterable[str]) -> Iterator[str]:
        """The same lines, for a log that can be read only once."""
        for line in lines:
            if self._in_table or _WORTH_A_LOOK(line):
                self._read(without_escapes(line).lstrip("\ufeff"))
            yield line

    def _read(self, line: str) -> None:
        if self._in_table and (row := _ROW.match(line)):
            if row[1]:
                self._note(row[1], row[2])
            return
        self._in_table = bool(_TABLE.match(line))
        if one := _ONE.match(line):
            self._note(*filter(None, one.groups()))
        elif listed := _LIST.match(line):
            for word in listed[1].replace(",", " ").split():
                if pair := _PAIR.fullmatch(word):
                    self._note(pair[1], pair[2])

    def _note(self, name: str, version: str) -> None:
        name = re.sub(r"[-_.]+", "-", name).lower()
        if name in self._found or len(self._found) < MOST_PACKAGES:
            self._found[name] = version


def versions_in(lines: Iterable[str]) -> tuple[str, ...]:
    """Each as `name==version`, from the output of pip, uv, Poetry or tox."""
    reader = VersionReader()
    for _ in reader.passing_on(lines):
        pass
    return reader.versions
