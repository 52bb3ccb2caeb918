"""Test ids that stay the same from run to run, and the choice of tests by them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from hashlib import blake2b

_MAX_ID = 1000
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}|\b0x(?:7f|55|56|ff|aa)[0-9a-f]{10}\b")
_MOCK_ID = re.compile(r"(?<= id=')\d{9,}(?='>)")
_SEPARATOR = re.compile(r"::|[/.\[]")


def stable(name: str, root: str) -> str:
    name = _MOCK_ID.sub("...", _ADDRESS.sub("0x...", name))
    name = name.replace(root + "/", "").encode(errors="backslashreplace").decode()
    if len(name) > _MAX_ID:
        return f"{name[:_MAX_ID]}...{blake2b(name.encode(), digest_size=8).hexdigest()}"
    return name


def scope(name: str) -> str:
    """What an id stands for: a conftest.py stands for its folder, and the root is ""."""
    folder, _, file = name.rpartition("/")
    return folder if file == "conftest.py" or name == "." else name


def enclosing(name: str) -> list[str]:
    """The id itself, then each function, class, module and folder that holds it."""
    plain = name.partition("[")[0]
    # Dots divide only unittest's ids; in the others they belong to file names.
    dotted = "::" not in plain and "/" not in plain
    ends = [m.start() for m in _SEPARATOR.finditer(plain) if dotted or m[0] != "."]
    return [name, plain, *(plain[:end] for end in reversed(ends)), ""]


class Selection:
    def __init__(self, only: Sequence[str] | None, done: Sequence[str], loads_all: bool) -> None:
        self.only, self._loads_all = only, loads_all
        self.done = frozenset(done)
        """What an earlier go of this run has reported."""
        self._ranks = {scope(name): rank for rank, name in reversed(list(enumerate(only or ())))}
        self._holders = {outer for name in self._ranks for outer in enclosing(name)}

    def rank(self, name: str) -> int | None:
        """A test's place in the order asked for, or None if it is not to run."""
        if name in self.done:
            return None
        if self.only is None:
            return 0
        return next((self._ranks[outer] for outer in enclosing(name) if outer in self._ranks), None)

    def reaches(self, name: str) -> bool:
        """Whether a module or folder may hold a test that is to run."""
        return name not in self.done and (name in self._holders or self.rank(name) is not None)

    def loads(self, name: str) -> bool:
        """Whether a module or folder is to be collected."""
        return self.reaches(name) or (self._loads_all and name not in self.done)
