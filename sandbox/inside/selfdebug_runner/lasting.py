"""Tells the calls whose effects outlast one test, or leave the traced process."""

from __future__ import annotations

import re
from dis import findlinestarts
from io import FileIO
from types import CodeType, FrameType

_LASTING_NAMES = ("<module>", "setUpClass", "setUpModule", "setup_class", "setup_module")
_MAX_LINE = 300
_KEEPS = re.compile(r"@[\w.]*(?:cache|memo|lazy|once|singleton)|global\b", re.IGNORECASE)
_TARGET = re.compile(r"(?:^|= |return )(\w+)([.\[(][^=]*)= ")
_FILLS = re.compile(r"\b(\w+)([\w.]*)\.(?:setdefault|update|append|add|extend|insert)\(")
_SHARED_PART = re.compile(r"cache|memo|__class__", re.IGNORECASE)
_PROCESS_STARTERS = {"/subprocess.py": "_execute_child"} | {
    f"/multiprocessing/popen_{method}.py": "_launch" for method in ("spawn_posix", "forkserver")
}
WATCHED_FILES = ("/_pytest/fixtures.py", *_PROCESS_STARTERS)
"""Outside the repo, only calls in these files matter."""


def lines_of(code: CodeType) -> set[int]:
    return {line for _, line in findlinestarts(code) if line}


def starts_process(code: CodeType) -> bool:
    if "os" in code.co_names and "system" in code.co_names:
        return True
    return any(
        code.co_name == name and code.co_filename.endswith(file)
        for file, name in _PROCESS_STARTERS.items()
    )


def is_fixture_setup(code: CodeType) -> bool:
    return code.co_name == "pytest_fixture_setup" and code.co_filename.endswith(WATCHED_FILES)


def is_wide_fixture(frame: FrameType) -> bool:
    return bool(getattr(frame.f_locals.get("fixturedef"), "scope", "") != "function")


class Sources:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}

    def is_lasting(self, code: CodeType) -> bool:
        """An import, a class's fixture, or a function that may keep a result for later calls."""
        if code.co_name in _LASTING_NAMES:
            return True
        if code.co_name.startswith(("test", "<")):
            return False
        own = {*code.co_varnames, *code.co_cellvars} - {"cls"}
        source = self._read(code.co_filename)
        for line in source[code.co_firstlineno - 1 : max(lines_of(code), default=0)]:
            text = line.lstrip()[:_MAX_LINE]
            if _KEEPS.match(text):
                return True
            for root, rest in (*_TARGET.findall(text), *_FILLS.findall(text)):
                is_name = root in code.co_names or root in code.co_freevars or root == "cls"
                if (is_name and root not in own) or _SHARED_PART.search(rest):
                    return True
        return False

    def _read(self, file: str) -> list[str]:
        if file not in self._lines:
            try:
                with FileIO(file) as stream:  # Not `open`, which tests mock.
                    self._lines[file] = stream.readall().decode("latin-1").split("\n")
            except OSError:
                return []
        return self._lines[file]
