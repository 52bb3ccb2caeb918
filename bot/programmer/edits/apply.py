"""Applies all of a reply's edits, or none."""

from collections.abc import Sequence

from selfdebug.bot.programmer.edits.draft import Draft
from selfdebug.bot.programmer.edits.forms import Code, EditError, FileDiff, Replacement
from selfdebug.bot.programmer.edits.matching import Fit, filled
from selfdebug.bot.programmer.edits.outline import outline
from selfdebug.bot.programmer.edits.paths import checked, ending_with, mentioned_paths
from selfdebug.bot.programmer.edits.reply import read_reply
from selfdebug.bot.programmer.edits.splicing import apply_diff, apply_replacement, places
from selfdebug.bot.programmer.edits.wholes import apply_code, write_whole
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes

_MAX_MENTIONS = 50


def apply_edits(reply: str, tree: SourceTree, hints: Sequence[str] = ()) -> Changes:
    """The files that a reply changes. `hints` are likely paths, for edits that name none.

    Raises EditError, with feedback for the model, unless every edit applies and one has an effect.
    """
    parsed = read_reply(reply, tree.paths)
    mentions = mentioned_paths(parsed.prose)[:_MAX_MENTIONS]
    mentioned = [path for name in mentions for path in ending_with(name, tree.paths)]
    draft = Draft(tree, (mentioned, hints))

    quoting = [edit for edit in parsed.edits if not isinstance(edit, Code)]
    for edit in quoting:
        if isinstance(edit, FileDiff):
            apply_diff(draft, edit)
        else:
            _apply_block(draft, edit, parsed.prose)
    blocks = [edit for edit in parsed.edits if isinstance(edit, Code)]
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
            "The tests fail with that code, so the fix is something else."
        )
    if quoting:
        raise EditError("The reply changes nothing: its new text is the same as the old.")
    raise EditError("The reply holds no edit.\nSend the change as a search/replace block.")


def _apply_block(draft: Draft, block: Replacement, prose: str) -> None:
    old, new = block.readings[0]
    if filled(old):
        matching = (
            reading
            for reading in reversed(block.readings[1:])
            if places(draft, block.path, reading[0], Fit.BUT_FOR_WHITESPACE)
        )
        apply_replacement(draft, block.path, *next(matching, (old, new)))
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
