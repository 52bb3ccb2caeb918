"""Finds the local tests that a log's names mean."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from selfdebug.bot.records.task import Failure
from selfdebug.sandbox.languages.registry import LANGUAGES

_SEPARATOR = re.compile(r"\.py(?=::|$)|::|[./\\]")
_UNITTEST_STYLE = re.compile(r"(\w+) \(([\w.]+)\)")
_NO_PART = ("", "()", "__init__")
_FIXTURES = ("setUpClass", "tearDownClass", "setUpModule", "tearDownModule")


@dataclass(frozen=True)
class _Name:
    text: str
    parts: tuple[str, ...]
    parameters: str
    inside_file: int | None
    """How many parts follow the file's, if the spelling shows where that is."""


def match_tests(reported: Iterable[Failure], local_ids: Iterable[str]) -> frozenset[str]:
    """The local ids meant. A name that fits several tests equally well means all of them."""
    by_last: defaultdict[str, list[_Name]] = defaultdict(list)
    by_part: defaultdict[str, list[_Name]] = defaultdict(list)
    exact = set(local_ids)
    for local in map(_parse, exact):
        for part in local.parts[-1:]:
            by_last[part].append(local)
        for part in set(local.parts[:-1]):
            by_part[part].append(local)
    matched: set[str] = set()
    for failure in reported:
        name = _parse(failure.test)
        if failure.test in exact:
            matched.add(failure.test)
        elif name.parts:
            last = name.parts[-1]
            matched |= _same_tests(name, by_last[last]) or _tests_inside(name, by_part[last])
    return frozenset(matched)


def spellings(text: str) -> list[str]:
    """The ids that a Python runner may have for a name: as given, as unittest's, as pytest's."""
    name = _parse(text)
    parts = name.parts
    as_paths = (
        "::".join(["/".join(parts[:end]) + ".py", *parts[end:]]) + name.parameters
        for end in range(len(parts), max(0, len(parts) - 3), -1)
    )
    return [text, ".".join(parts) + name.parameters, *as_paths] if parts else []


def _parse(text: str) -> _Name:
    plain = text
    for language in LANGUAGES:
        plain = language.ci.plain_test_name(plain)
    name, bracket, parameters = plain.partition("[")
    if found := _UNITTEST_STYLE.match(name):
        name = f"{found[2].removesuffix('.' + found[1])}.{found[1]}"
    parts = [part for part in _SEPARATOR.split(name) if part not in _NO_PART + _FIXTURES]
    inside_file = name.count("::") - name.count("::()") if "::" in name else None
    return _Name(text, tuple(parts), bracket + parameters, inside_file)


def _same_tests(name: _Name, candidates: list[_Name]) -> set[str]:
    scores = {
        local.text: score
        for local in candidates
        if _same_parameters(name, local) and (score := _likeness(name, local))
    }
    best = max(scores.values(), default=0)
    return {text for text, score in scores.items() if score == best}


def _same_parameters(name: _Name, local: _Name) -> bool:
    if name.parameters == local.parameters or not (name.parameters and local.parameters):
        return True
    # pytest doubles the backslashes of a Windows path in an id.
    return name.parameters.replace("\\\\", "/") == local.parameters


def _likeness(name: _Name, local: _Name) -> int:
    """0 for another test; otherwise, the more the two share, the higher."""
    shared = _shared_end(name.parts, local.parts)
    if name.parts == local.parts:
        return 2 * shared + 3
    # One has a longer path, or each has its own way to the same folder and file.
    inside_file = local.inside_file or name.inside_file
    if shared == min(len(name.parts), len(local.parts)) or (
        inside_file and shared > inside_file + 1
    ):
        is_whole_heading = len(name.parts) == local.inside_file
        return 2 * shared + 1 + is_whole_heading
    if name.inside_file == 1:
        # A stack dump names the file and the function, but not the class.
        file, local_file = name.parts[:-1], local.parts[: -(local.inside_file or 2)]
        if 0 < _shared_end(file, local_file) == min(len(file), len(local_file)):
            return 1
    return 0


def _tests_inside(name: _Name, candidates: list[_Name]) -> set[str]:
    """A folder, file or class that could not be loaded stands for every test in it."""
    return {
        local.text
        for local in candidates
        for end in range(1, len(local.parts))
        if _shared_end(name.parts, local.parts[:end]) == min(len(name.parts), end)
    }


def _shared_end(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    shorter = min(len(first), len(second))
    return next((n for n in range(shorter) if first[-1 - n] != second[-1 - n]), shorter)
