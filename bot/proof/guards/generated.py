"""Files that a tool writes from the source. A stale one is renewed, and its source stays."""

import posixpath
import re
from collections.abc import Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import is_test, looks_like_test
from selfdebug.bot.proof.guards.edit import Edit, Refusal
from selfdebug.sandbox.languages.registry import is_lock

_HEAD = 600
_SAYS_SO = re.compile(r"(?i)\bdo not (?:edit|modify)\b|@generated|\b(?:auto-?|code |is )generated")
_HOLDS_COMMANDS = re.compile(
    r"(?i)(?:^|/)(?:(?:gnu)?makefile|\.?justfile|taskfile\.ya?ml|package\.json|pyproject\.toml"
    r"|tox\.ini|\.pre-commit-config\.yaml|(?:readme|contributing|agents)[^/]*|[^/]*\.(?:mk|sh))$"
    r"|^\.github/workflows/"
)
_WRITES = r"(?:>|\btee|\s-o|--(?:out[\w-]*|file|write|dest\w*))[ =]*+[\"']?(?:\./)?"
_EXPECTED = re.compile(
    r"(?i)golden|snap(?:shots?)?\b|expected|approved|fixtures?/|cassettes|\.ambr$"
)
_VERSION = re.compile(r"(?<![\w.])v?(\d{1,9}(?:\.\d{1,9}){1,3})(?![\d.])")
_NAMES_OWN_VERSION = re.compile(r"(?i)(?:version|release)\w*+[\"']?[^=:\n]{0,20}[=:](?!=)")


def is_generated(path: str, bug: Bug) -> bool:
    """It says so, or a command of the repo's writes it. What only tests expect does not count."""
    if path not in bug.tree.paths or is_test(path, bug) or looks_like_test(path):
        return False
    if _EXPECTED.search(path):
        return False
    if _SAYS_SO.search((bug.tree.text(path) or "")[:_HEAD]):
        return True
    for holder in filter(_HOLDS_COMMANDS.search, bug.tree.paths):
        names = {path, posixpath.relpath(path, posixpath.dirname(holder) or ".")}
        name = f"(?:{'|'.join(map(re.escape, names))})"
        if re.search(rf"(?m){_WRITES}{name}(?![\w.])|^{name}:", bug.tree.text(holder) or ""):
            return True
    return False


def check_undone_bump(edit: Edit, bug: Bug) -> Iterator[Refusal]:
    """The project's version goes back to the one that a stale file still holds."""
    for hunk in edit.hunks:
        before = [version for line in hunk.removed for version in _own_versions(line)]
        for number, line in hunk.added.items():
            for version in _own_versions(line):
                is_lower = before and _order(version) < min(map(_order, before))
                if is_lower and (stale := _holder_of(version, edit.path, bug)):
                    problem = (
                        f"takes the version back to {version}, which only hides that {stale} "
                        "is stale; keep the version, and renew that file"
                    )
                    yield edit.refuse("intent", problem, number)
                    return


def _own_versions(line: str) -> list[str]:
    named = _NAMES_OWN_VERSION.search(line)
    # In `name = { version = "1.2" }`, it is a dependency's.
    return _VERSION.findall(line[named.end() :]) if named and "{ " not in line else []


def _order(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _holder_of(version: str, edited: str, bug: Bug) -> str:
    """A lock or generated file with that version, of which the failure speaks."""
    failures = [failure for group in bug.failures for failure in group]
    said = "\n".join(f"{f.id}\n{f.details}\n{bug.tree.text(f.path) or ''}" for f in failures)
    for path in sorted(bug.tree.paths - {edited}):
        is_named = posixpath.basename(path) in said
        is_made = is_named and (is_lock(path) or is_generated(path, bug))
        if is_made and version in _VERSION.findall(bug.tree.text(path) or ""):
            return path
    return ""
