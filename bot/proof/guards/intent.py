"""Keeps a patch from getting green by undoing what a pull request's author set out to do."""

import re
from collections import Counter
from collections.abc import Iterator

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.proof.guards.edit import Refusal
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.registry import language_for_path

_WAY_OUT = "reply TEST_OUTDATED if the author meant it, else fix it another way or DECLINE"
_COMMENT = re.compile(r"(?:^|\s)(?:#|//)\s.*")
_VALUE = re.compile(r"""(?<![\w.])\d[\d_]*(?:\.\d+)?(?![\w.])|"[^"\n]{3,80}"|'[^'\n]{3,80}'""")


def check_intent(changes: Changes, bug: Bug) -> Iterator[Refusal]:
    altered = _altered_code(bug) if bug.task.change else []
    if altered and all(
        path in changes and _lines(changes[path]) == _lines(bug.before_change[path])
        for path in altered
    ):
        yield Refusal("intent", f"The patch undoes all of the pull request's code; {_WAY_OUT}.")


def undone_intent(changes: Changes, bug: Bug) -> Iterator[str]:
    """To undo a part may be to mend a slip, so that is only doubted."""
    change = bug.task.change
    words = f"{change.title}\n{change.description}" if change else ""
    for path in sorted(changes.keys() & bug.before_change.keys()):
        old, red, new = bug.before_change[path], bug.tree.file(path), changes[path]
        lost = (_values(red) - _values(old)).keys() & (_values(red) - _values(new)).keys()
        if any(_is_named(value, words) for value in lost):
            yield f"It takes a value out of {path} that the pull request says that it brings in."
        elif _restored(old, red, new):
            yield f"It puts back code in {path} that the pull request changed; was that meant?"


def _altered_code(bug: Bug) -> list[str]:
    return [
        path
        for path, old in bug.before_change.items()
        if language_for_path(path)
        and not is_test(path, bug)
        and _lines(old) != _lines(bug.tree.file(path))
    ]


def _restored(old: File | None, red: File | None, new: File | None) -> bool:
    before, during, after = (Counter(_lines(file)) for file in (old, red, new))
    put_back = (before - during) & (after - during)
    only_taken_out = not (after - during) and (during - before) & (during - after)
    return bool(put_back or only_taken_out)


def _lines(file: File | None) -> list[str]:
    """Without comments and spacing, so that neither can disguise an undoing."""
    lines = decode(file.data).split("\n") if file else []
    return list(filter(None, ("".join(_COMMENT.sub("", line).split()) for line in lines)))


def _values(file: File | None) -> Counter[str]:
    lines = decode(file.data).split("\n") if file else []
    found = (value for line in lines for value in _VALUE.findall(_COMMENT.sub("", line)))
    return Counter(value.strip("\"'") for value in found)


def _is_named(value: str, words: str) -> bool:
    # A single digit turns up in any text, and so does an issue's number.
    whole = rf"(?<![\w.#]){re.escape(value)}(?!\w|\.\d)"
    return len(value) > 1 and re.search(whole, words) is not None
