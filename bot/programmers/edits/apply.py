"""Applies all of a reply's edits, or none."""

import re
from collections.abc import Sequence
from dataclasses import replace

from selfdebug.bot.diagnosis.tokens import fence
from selfdebug.bot.programmers.edits.definitions import apply_code, write_whole
from selfdebug.bot.programmers.edits.draft import (
    CodeBlock,
    Draft,
    EditError,
    FileDiff,
    Hunk,
    Replacement,
    ReplyEdit,
    checked,
    ending_with,
    existing,
    lines_of,
    mentioned_paths,
)
from selfdebug.bot.programmers.edits.matching import (
    Fit,
    Match,
    filled,
    find,
    nearest,
    replaced,
    similarity,
)
from selfdebug.bot.programmers.edits.outline import outline
from selfdebug.bot.programmers.edits.reply import read_reply
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes

MAX_LISTED_PLACES = 10
_MAX_FUZZ = 2
_ALIKE = 0.5

Place = tuple[str, Match]


def places(draft: Draft, path: str, old: list[str], loosest: Fit) -> list[Place]:
    """The closest matches in the named file, or with no name in the likeliest files."""
    if path:
        files = [(name, draft.lines(name)) for name in existing(path, draft.paths)]
    else:
        word = max(re.findall(r"\w+", "\n".join(old)), key=len, default="")
        files = list(draft.readable(sorted(draft.paths), word))
    found = [(name, match) for name, lines in files for match in find(lines, old, loosest)]
    likeliest = draft.likeliest([name for name, _ in found])
    best = min((match.fit for name, match in found if name in likeliest), default=None)
    return [(name, match) for name, match in found if name in likeliest and match.fit == best]


def _apply_replacement(draft: Draft, path: str, old: list[str], new: list[str]) -> None:
    found = places(draft, path, old, Fit.PART_OF_A_LINE)
    if not found:
        _fail_unless_applied(draft, path, old, new)
        return
    name, match = _only(draft, found)
    lines = draft.lines(name)
    # An insertion's old text is still there once it has been made.
    around = find(lines, new, Fit.EXACT) if len(filled(new)) > len(filled(old)) else []
    if any(other.start <= match.start and match.end <= other.end for other in around):
        draft.already_there.append(name)
    else:
        draft.write(name, replaced(lines, match, old, new))


def _apply_diff(draft: Draft, diff: FileDiff) -> None:
    path = diff.path
    if diff.deleted:
        draft.delete(_one_file(draft, path))
        return
    if diff.source:
        source = _one_file(draft, diff.source)
        path = draft.create(path, like=source)
        if not diff.copied:
            draft.delete(source)
    elif diff.created or (path and path not in draft.paths and _only_adds(diff)):
        path = draft.create(path)
    shift = 0
    for hunk in diff.hunks:
        moved = hunk if hunk.start is None else replace(hunk, start=hunk.start + shift)
        if hunk.old != hunk.new or hunk.final_newline is not None:
            shift += _apply_hunk(draft, path, moved)
    if diff.executable is not None:
        draft.set_executable(_one_file(draft, path), diff.executable)


def _only_adds(diff: FileDiff) -> bool:
    return bool(diff.hunks) and not any(hunk.old or hunk.start for hunk in diff.hunks)


def _one_file(draft: Draft, path: str) -> str:
    if not path:
        raise EditError("The diff names no file; start it with `--- a/path` and `+++ b/path`.")
    first, *others = existing(path, draft.paths)
    if others:
        raise EditError(f"{path} may mean {first} or {others[0]}; give the whole path.")
    return first


def _apply_hunk(draft: Draft, path: str, hunk: Hunk) -> int:
    """Returns how far the lines after the hunk now are from where its header has them."""
    if not hunk.old:
        path = _one_file(draft, path)
        lines = draft.lines(path)
        if lines and (hunk.start is None or hunk.start > len(lines)):
            raise EditError(f"A hunk for {path} has no context lines to show where it goes.")
        at = hunk.start or 0
        draft.write(path, [*lines[:at], *hunk.new, *lines[at:]], hunk.final_newline)
        return len(hunk.new)
    for fuzz in range(_MAX_FUZZ + 1):
        trimmed = _with_less_context(hunk, fuzz)
        found = places(draft, path, trimmed.old, Fit.BUT_FOR_WHITESPACE)
        if len(found) == 1 or (found and not fuzz):
            name, match = _only(draft, _settle(draft, found, hunk))
            before = draft.lines(name)
            after = replaced(before, match, trimmed.old, trimmed.new)
            draft.write(name, after, hunk.final_newline)
            return len(after) - len(before)
        if not fuzz and places(draft, path, hunk.new, Fit.EXACT):
            break
    _fail_unless_applied(draft, path, hunk.old, hunk.new)
    return 0


def _with_less_context(hunk: Hunk, fuzz: int) -> Hunk:
    """Context is often quoted from memory. Removed lines alone can still pin a hunk down."""
    if not any(sign == "-" and text.strip() for sign, text in hunk.lines):
        return hunk
    changed = [at for at, (sign, _) in enumerate(hunk.lines) if sign != " "]
    start, end = min(fuzz, changed[0]), max(len(hunk.lines) - fuzz, changed[-1] + 1)
    return replace(hunk, lines=hunk.lines[start:end])


def _settle(draft: Draft, found: list[Place], hunk: Hunk) -> list[Place]:
    """Narrow several matches to one, if the hunk's header clearly points at one."""
    if len(found) == 1 or len({name for name, _ in found}) > 1:
        return found
    if (start := hunk.start) is not None:
        first, second, *_ = sorted(found, key=lambda place: abs(place[1].start - start))
        if 3 * abs(first[1].start - start) < abs(second[1].start - start):
            return [first]
    lines = draft.lines(found[0][0])
    headings = [n for n, line in enumerate(lines) if line.strip().startswith(hunk.section)]
    if hunk.section and len(headings) == 1:
        return [place for place in found if place[1].start >= headings[0]][:1] or found
    return found


def _only(draft: Draft, found: Sequence[Place]) -> Place:
    if len(found) == 1:
        return found[0]
    listed = found[:MAX_LISTED_PLACES]
    where = ", ".join(f"{name}:{match.start + 1}" for name, match in listed)
    name, match = found[0]
    quoted = "\n".join(draft.lines(name)[match.start : match.end][:3])
    raise EditError(
        f"The text to replace matches {len(found)} places: {where}.\n{fence(quoted)}\n"
        "Name the file, and quote enough of the lines around the text to match only one."
    )


def _fail_unless_applied(draft: Draft, path: str, old: list[str], new: list[str]) -> None:
    """Old text that is missing is an error, unless the edit has evidently been made."""
    made = places(draft, path, new, Fit.BUT_FOR_WHITESPACE) if filled(new) else []
    if len(made) == 1 and similarity(old, new) >= _ALIKE:
        draft.already_there.append(made[0][0])
        return
    names = existing(path, draft.paths) if path else draft.likeliest(sorted(draft.paths))
    feedback = [f"The text to replace is not in {path or 'any file'}:", fence("\n".join(old[:8]))]
    if path and (elsewhere := places(draft, "", old, Fit.BUT_FOR_WHITESPACE)):
        feedback.append(f"It is in {elsewhere[0][0]}.")
    near = [(name, lines, nearest(lines, old)) for name, lines in draft.readable(names[:5], "")]
    shown = [(name, span, lines[span.start : span.stop]) for name, lines, span in near if span]
    if shown:
        name, span, real = max(shown, key=lambda option: similarity(option[2], old))
        feedback.append(f"The nearest real lines are {name}:{span.start + 1}-{span.stop}:")
        feedback.append(fence("\n".join(real)))
    feedback[0] = feedback[0].removesuffix(":") + "."
    raise EditError("\n".join([*feedback, "Copy the lines to replace exactly as they are."]))


_MAX_MENTIONS = 50


def apply_edits(reply: str, tree: SourceTree, hints: Sequence[str] = ()) -> Changes:
    """The files that a reply changes. `hints` are likely paths, for edits that name none.

    Raises EditError, with feedback for the model, unless every edit applies and one has an effect.
    """
    parsed = read_reply(reply, tree.paths)
    mentions = mentioned_paths(parsed.prose)[:_MAX_MENTIONS]
    mentioned = [path for name in mentions for path in ending_with(tree.real(name), tree.paths)]
    edits = [_through_links(edit, tree) for edit in parsed.edits]
    draft = Draft(tree, (mentioned, hints))

    quoting = [edit for edit in edits if not isinstance(edit, CodeBlock)]
    for edit in quoting:
        if isinstance(edit, FileDiff):
            _apply_diff(draft, edit)
        else:
            _apply_block(draft, edit, parsed.prose)
    blocks = [edit for edit in edits if isinstance(edit, CodeBlock)]
    if quoting:
        # Beside such edits, plain code only illustrates them, unless it is for another file.
        edited = draft.changes()
        blocks = [block for block in blocks if block.path and not ending_with(block.path, edited)]
    apply_code(draft, blocks, parsed.prose)

    if changes := draft.changes():
        return changes
    if draft.already_there:
        raise EditError(
            f"The reply changes nothing: its code is already in {draft.already_there[0]}.\n"
            "The tests fail with that code, so the fix is something else.",
            is_made=True,
        )
    if quoting:
        raise EditError("The reply changes nothing: its new text is the same as the old.")
    raise EditError("The reply holds no edit.\nSend the change as a search/replace block.")


def replace_text(tree: SourceTree, path: str, old: str, new: str) -> Changes:
    """One use of the editor. With no `old`, `new` goes at the end of the file, new or not."""
    draft, path = Draft(tree, ()), tree.real(checked(path))
    old, new = (text.replace("\r\n", "\n") for text in (old, new))
    if not old.strip():
        path = path if path in draft.paths else draft.create(path)
        draft.write(path, [*draft.lines(path), *lines_of(new)], final_newline=True)
    elif (text := tree.text(path) or "").count(old) == 1:
        draft.write(path, lines_of(text.replace(old, new)))
    else:
        _apply_replacement(draft, path, lines_of(old), lines_of(new))
    if changes := draft.changes():
        return changes
    raise EditError(f"The edit changes nothing: {path} has that text already.")


def _through_links(edit: ReplyEdit, tree: SourceTree) -> ReplyEdit:
    """A traceback shows a link's name. Deleting or moving a link must not reach its target."""
    if isinstance(edit, FileDiff) and (edit.deleted or edit.created or edit.source):
        return edit
    return replace(edit, path=tree.real(edit.path))


def _apply_block(draft: Draft, block: Replacement, prose: str) -> None:
    old, new = block.readings[0]
    if filled(old):
        matching = (
            reading
            for reading in reversed(block.readings[1:])
            if places(draft, block.path, reading[0], Fit.BUT_FOR_WHITESPACE)
        )
        _apply_replacement(draft, block.path, *next(matching, (old, new)))
        return
    named = [block.path] if block.path else mentioned_paths(prose)
    if not block.path and (len(named) != 1 or not named[0].endswith(".py")):
        raise EditError("A block with an empty SEARCH needs the file's path on the line before it.")
    path = checked(named[0])
    if path not in draft.paths:
        draft.write(draft.create(path), new)
    elif path.endswith(".py") and not any(statement.name for statement in outline(new)):
        draft.write(path, [*draft.lines(path), *new])
    else:
        write_whole(draft, path, new, prose)
