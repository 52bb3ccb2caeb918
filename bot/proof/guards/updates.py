"""Keeps a patch from undoing a pull request that updates dependencies."""

import re
from collections import Counter
from collections.abc import Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.edit import Refusal
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.contract import Dependency
from selfdebug.sandbox.languages.registry import read_manifest


def check_update(changes: Changes, bug: Bug) -> Iterator[Refusal]:
    """No line that the update took out comes back, and no package gets another version.

    That goes for every package, since holding one back can hold back what it brings along.
    """
    if not (bug.task.change and bug.task.change.is_update):
        return
    for path, new in sorted(changes.items()):
        red = bug.tree.file(path)
        old = bug.before_change.get(path, red)
        is_put_back = (_lines(old) - _lines(red)) & (_lines(new) - _lines(red))
        before, after = _entries(path, red), _entries(path, new)
        if is_put_back or before - after or any(map(_holds_back, after - before)):
            yield Refusal(
                "update",
                f"{path}: the patch undoes or limits the update that this pull request makes; "
                "adapt the code to the new version, or decline.",
            )


def _holds_back(added: Dependency) -> bool:
    return not re.fullmatch(r"\*?|>=?[^,<!|]*", added.wanted.strip())


def _entries(path: str, file: File | None) -> set[Dependency]:
    declared = read_manifest(path, decode(file.data)) if file else None
    return set(declared.entries) if declared else set()


def _lines(file: File | None) -> Counter[str]:
    """Those with a digit, as every version has."""
    lines = decode(file.data).split("\n") if file else []
    return Counter("".join(line.split()) for line in lines if re.search(r"\d", line))
