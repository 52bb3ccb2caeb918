"""What the guards need to know about a language: what is protected, and what cheats look like."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

CONFIGURES_TESTS = "configures the tests"
CONFIGURES_CHECKS = "configures a linter, a formatter or a type checker"
NAMES_DEPENDENCIES = "names dependencies, which a patch may change only for Python"


@dataclass(frozen=True)
class FileEdit:
    """One file's text before and after a patch."""

    path: str
    old: str
    new: str
    created: bool = False
    deleted: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2].lower()


class Files(Protocol):
    """The repo before the patch."""

    paths: frozenset[str]

    def text(self, path: str) -> str | None: ...


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Each pattern is a regular expression. An empty one matches nothing."""

    protected: Mapping[str, str] = field(default_factory=dict)
    """By reason, a pattern for a file's name, or its folder and name, in lower case."""
    settings_files: tuple[str, ...] = ()
    """Files that hold the settings of tests among other things."""
    why_protected: Callable[[FileEdit], str] = lambda edit: ""
    """For any file whose content decides: the reason against this edit, if there is one."""
    altered_inline_tests: Callable[[FileEdit, Files], str] = lambda edit, files: ""
    """For any file that is no test file: which kind of test in it the edit changes, if any."""
    steers_install: str = ""
    """Finds, in a path in lower case, a file that changes what an install fetches or runs."""
    suppressions: str = ""
    """Finds what silences a linter, in any case. Spaces in this pattern are ignored."""
    stub: str = ""
    """Matches a statement that stands in for missing code."""
    free_layout: bool = False
    """Two files with the same tokens mean the same."""

    # Ways in which the code under test can cheat.
    detects_runner: str = ""
    exits: str = ""
    forges_output: str = ""
    rewires_assertions: str = ""
    equals_anything: str = ""
    skips_its_test: str = ""
    serves_runner: str = ""
    """A file that already matches is a plugin or a helper, and may know about the runner."""

    # What only raises a doubt.
    swallows: str = ""
    """Drops an error or a warning, other than in a handler."""
    meddles: str = ""
    """Has honest uses, but can also reach the test run."""

    # How its tests are written.
    new_test_file: str = ""
    """An example of a name, for messages."""
    test: str = ""
    """Its group is the test's name."""
    assertion: str = ""
    skip: str = ""
    hooks: str = ""
    """Finds what a new test may not bring, since it acts on tests of other files too."""
    local_hooks: str = ""
    """Matches the start of a statement that acts on the tests beside it."""


def newly_matched(pattern: str, old: str, new: str) -> tuple[str, int] | None:
    """The text and line of a match that `new` has more often than `old`."""

    def squeezed(found: re.Match[str]) -> str:
        return "".join(found[0].split())

    if not pattern:
        return None
    found = list(re.finditer(pattern, new))
    gained = Counter(map(squeezed, found)) - Counter(map(squeezed, re.finditer(pattern, old)))
    fresh = [match for match in found if squeezed(match) in gained][:100]
    places = [(" ".join(m[0].split())[:80], new.count("\n", 0, m.start()) + 1) for m in fresh]
    known, lines = set(old.split("\n")), new.split("\n")
    return min(places, key=lambda place: lines[place[1] - 1] in known, default=None)


def alters_settings(section: str) -> str:
    return f"has settings of tests or checks in {section}, which the patch alters"


def why_manifest_is_protected(
    edit: FileEdit, load: Callable[[str], Any], *, settings: str, dependencies: str
) -> str:
    """Both patterns match a dotted key of one or two parts."""
    try:
        old, new = _two_levels(load, edit.old), _two_levels(load, edit.new)
    except (ValueError, RecursionError, AttributeError):
        return "holds test settings, and cannot be read"
    for key in sorted(key for key in old | new if old.get(key) != new.get(key)):
        if re.fullmatch(settings, key):
            return alters_settings(f"`{key[:80]}`")
        if re.fullmatch(dependencies, key):
            return NAMES_DEPENDENCIES
    return ""


def _two_levels(load: Callable[[str], Any], text: str) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in (load(text) if text else {}).items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    return flat
