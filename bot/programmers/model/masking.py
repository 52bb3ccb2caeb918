"""Lets a model edit files that it has seen only with their secrets masked."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from selfdebug.bot.programmers.edits.apply import apply_edits, replace_text
from selfdebug.bot.programmers.edits.draft import EditError, lines_of
from selfdebug.bot.redaction import MASK
from selfdebug.bot.text import decode, line_opcodes, rewrite
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.registry import language_for_path

# Bytes that are not UTF-8 are shown as U+FFFD, and are put back as secrets are.
_HIDDEN = re.compile(f"{re.escape(MASK)}|\ufffd+")
_LONE_MASK = re.compile(rf"(?<!\*){re.escape(MASK)}(?!\*)")
_LONGEST_NAME = 100
_LAST_WORD = re.compile(r"\W*+(\w*+)")


class _Line(NamedTuple):
    shown: str
    real: str


def apply_to_masked(
    reply: str, tree: SourceTree, hints: Sequence[str], redact: Callable[[str], str]
) -> Changes:
    """Apply a reply to the files as the model saw them, then put the hidden text back."""
    if not _HIDDEN.search(reply):
        return apply_edits(reply, tree, hints)
    return _restored(apply_edits(reply, _as_seen(tree, redact), hints), tree, redact)


def replace_in_masked(
    tree: SourceTree, path: str, old: str, new: str, redact: Callable[[str], str]
) -> Changes:
    """The same for one use of the editor."""
    if not _HIDDEN.search(old + new):
        return replace_text(tree, path, old, new)
    return _restored(replace_text(_as_seen(tree, redact), path, old, new), tree, redact)


def unmasked(
    changes: Changes, tree: SourceTree, redact: Callable[[str], str], hidden: Collection[str] = ()
) -> Changes:
    """Files that a command wrote, with the hidden text back where it copied a mask.

    `hidden` holds the names whose values the model has seen masked. Raises EditError.
    """
    seen: dict[str, File] = {}
    for path, file in changes.items():
        if file is None or not _HIDDEN.search(text := decode(file.data)):
            continue
        shown = {line.real: line.shown for line in _lines(tree.text(path) or "", redact)}
        if any(_HIDDEN.search(line) for line in lines_of(text) if line not in shown):
            text = "\n".join(shown.get(line, line) for line in text.split("\n"))
            seen[path] = File(rewrite(file.data, text), file.executable)
    return {**changes, **_restored(seen, tree, redact, hidden)}


def masked_names(text: str) -> set[str]:
    """The word before each mask."""
    starts = (mask.start() for mask in _LONE_MASK.finditer(text))
    return {_name(text[max(0, start - _LONGEST_NAME) : start]) for start in starts}


def _as_seen(tree: SourceTree, redact: Callable[[str], str]) -> SourceTree:
    def masked(path: str) -> File | None:
        file, text = tree.file(path), tree.text(path)
        if file is None or text is None or (shown := redact(text)) == text:
            return file
        return File(shown.encode(), file.executable)

    return SourceTree(tree.paths, masked, tree.opaque, tree.links)


def _restored(
    seen: Changes, tree: SourceTree, redact: Callable[[str], str], hidden: Collection[str] = ()
) -> Changes:
    changes = dict(seen)
    before = {path: _lines(tree.text(path) or "", redact) for path in changes}
    # A line may move, to another file too.
    movable = [line for lines in before.values() for line in lines if line.shown != line.real]
    for path, file in changes.items():
        if file is None:
            continue
        text = decode(file.data)
        lines = list(_unmask(path, before[path], lines_of(text), movable))
        added = set(lines).difference(line.real for line in before[path])
        names = {name for line in added for name in masked_names(line)}
        if names and (not names.isdisjoint(hidden) or _can_only_be_a_mask(tree, redact)):
            raise _unknown_mask(path)
        if lines != lines_of(text) or any(line.shown != line.real for line in before[path]):
            original = tree.file(path) or file
            try:
                data = rewrite(original.data, "".join(line + "\n" for line in lines))
            except UnicodeEncodeError as error:
                raise EditError(f"{path} is not UTF-8; write new text in ASCII.") from error
            changes[path] = File(data, file.executable)
    return changes


def _lines(text: str, redact: Callable[[str], str]) -> list[_Line]:
    """Masking keeps line numbers, so the two texts go line for line."""
    text = "".join(line + "\n" for line in lines_of(text))
    return list(map(_Line, lines_of(redact(text)), lines_of(text)))


def _unmask(path: str, old: list[_Line], edited: list[str], movable: list[_Line]) -> Iterator[str]:
    meanings: dict[str, set[str]] = defaultdict(set)
    for line in movable:
        meanings[line.shown.strip()].add(line.real.strip())
    for tag, start, end, new_start, new_end in line_opcodes([each.shown for each in old], edited):
        if tag == "equal":
            yield from (line.real for line in old[start:end])
            continue
        replaced = [line for line in old[start:end] if line.shown != line.real]
        new = edited[new_start:new_end]
        values = [value for line in replaced for value in _hidden_in(line)]
        in_order = len(values) == sum(len(_HIDDEN.findall(line)) for line in new)
        # Of lines that look alike, a diff cannot tell which one was meant to go.
        lost_a_twin = not in_order and any(len(meanings[e.shown.strip()]) > 1 for e in replaced)
        if lost_a_twin or any(not line.shown.strip() for line in replaced):
            raise EditError(
                f"The edit changes lines of {path} in which `{MASK}` hides a secret that cannot "
                "be told from another, or that runs over several lines; keep those lines."
            )
        for text in new:
            if len(reals := meanings.get(text.strip(), set())) == 1 and text.strip():
                values = [value for value in values if value.line.strip() != text.strip()]
                yield text.replace(text.strip(), min(reals))
            else:
                yield _refill(path, text, values, in_order)


class _Value(NamedTuple):
    line: str
    before: str
    text: str


def _hidden_in(line: _Line) -> Iterator[_Value]:
    """What each mask on the line stands for."""
    masks = list(_HIDDEN.finditer(line.shown))
    first, *between = _HIDDEN.split(line.shown)
    start = len(first)
    for mask, after in zip(masks, between, strict=True):
        is_last = mask is masks[-1]
        end = len(line.real) - len(after) if is_last else line.real.find(after, start + 1)
        yield _Value(line.shown, line.shown[: mask.start()], line.real[start:end])
        start = end + len(after)


def _refill(path: str, line: str, values: list[_Value], in_order: bool) -> str:
    """Each mask takes the value of the same name out of `values`, or else the next one."""

    def fill(mask: re.Match[str]) -> str:
        if not values:
            return mask[0]
        before = line[: mask.start()]
        named = [value for value in values if _name(value.before) == _name(before)]
        if not (named or in_order or len({value.text for value in values}) == 1):
            raise _unknown_mask(path)
        best = max(named or values[:1], key=lambda value: _likeness(value.before, before))
        if in_order:
            values.remove(best)
        return best.text

    return _HIDDEN.sub(fill, line)


def _name(before: str) -> str:
    found = _LAST_WORD.match(before[::-1])
    return found[1] if found else ""


def _likeness(one: str, other: str) -> int:
    return len(commonprefix([one[::-1], other[::-1]]))  # noqa: RUF071 (these are not paths)


def _can_only_be_a_mask(tree: SourceTree, redact: Callable[[str], str]) -> bool:
    """False where the code has `***` of its own, or where nothing was hidden."""
    code = (tree.text(path) or "" for path in tree.paths if language_for_path(path))
    if any(map(_LONE_MASK.search, code)):
        return False
    texts = (tree.text(path) or "" for path in tree.paths)
    return any(redact(text).count(MASK) > text.count(MASK) for text in texts)


def _unknown_mask(path: str) -> EditError:
    return EditError(
        f"The edit writes `{MASK}` into {path}, but that only hides a secret from you; use the "
        "name that holds the value. For three real stars, repeat one in code."
    )
