"""Keeps a patch from undoing a pull request that updates dependencies."""

import re
from collections import Counter
from collections.abc import Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.edit import Refusal
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.contract import Dependency
from selfdebug.sandbox.languages.registry import is_lock, read_manifest

_LOCKED_VERSION = r'^\s*"?version\b\W*\d'


def check_update(changes: Changes, bug: Bug) -> Iterator[Refusal]:
    """No line that the update took out comes back, and no package gets another version.

    That goes for every package, since holding one back can hold back what it brings along.
    """
    if not (bug.task.change and bug.task.change.is_update):
        return
    for path, new in sorted(changes.items()):
        red = bug.tree.file(path)
        old = bug.before_change.get(path, red)
        before, after = _entries(path, red), _entries(path, new)
        if (
            _puts_back(path, old, red, new)
            or before - after
            or any(map(_holds_back, after - before))
        ):
            yield Refusal(
                "update",
                f"{path}: the patch undoes or limits the update that this pull request makes; "
                "adapt the code to the new version, or decline.",
            )


def _puts_back(path: str, *files: File | None) -> bool:
    if not is_lock(path):
        old, red, new = (_lines(file, r"\d") for file in files)
        return bool((old - red) & (new - red))
    # A tool may restore any other line, and a package that the update dropped may be needed.
    old, red, new = (_lines(file, _LOCKED_VERSION) for file in files)
    return bool((old - red) & (new - red) and (red - old) & (red - new))


def _holds_back(added: Dependency) -> bool:
    return not re.fullmatch(r"\*?|>=?[^,<!|]*", added.wanted.strip())


def _entries(path: str, file: File | None) -> set[Dependency]:
    declared = read_manifest(path, decode(file.data)) if file else None
    return set(declared.entries) if declared else set()


def _lines(file: File | None, pattern: str) -> Counter[str]:
    lines = decode(file.data).split("\n") if file else []
    return Counter("".join(line.split()) for line in lines if re.search(pattern, line))
