"""Lets a model edit files that it has seen only with their secrets masked."""

from collections.abc import Callable, Sequence

from selfdebug.bot.programmer.edits import EditError, apply_edits
from selfdebug.bot.programmer.edits.draft import lines_of
from selfdebug.bot.redaction import MASK
from selfdebug.bot.text import decode, line_opcodes, rewrite
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File


def apply_to_masked(
    reply: str, tree: SourceTree, hints: Sequence[str], redact: Callable[[str], str]
) -> Changes:
    """Apply a reply to the files as the model saw them, then put the hidden text back."""
    if MASK not in reply:
        return apply_edits(reply, tree, hints)

    def masked(path: str) -> File | None:
        file, text = tree.file(path), tree.text(path)
        if file is None or text is None or (shown := redact(text)) == text:
            return file
        return File(rewrite(file.data, shown), file.executable)

    restored = dict(apply_edits(reply, SourceTree(tree.paths, masked, tree.opaque), hints))
    for path, file in restored.items():
        original, text = tree.file(path), tree.text(path)
        if file and original and text and (shown := redact(text)) != text:
            lines = _unmask(path, lines_of(text), lines_of(shown), lines_of(decode(file.data)))
            data = rewrite(original.data, "".join(line + "\n" for line in lines))
            restored[path] = File(data, file.executable)
    return restored


def _unmask(path: str, real: list[str], shown: list[str], edited: list[str]) -> list[str]:
    """Masking keeps line numbers, so `real` and `shown` go line for line."""
    lines: list[str] = []
    for tag, start, end, new_start, new_end in line_opcodes(shown, edited):
        if tag == "equal":
            lines += real[start:end]
            continue
        hidden = {
            shown[n].strip(): real[n].strip() for n in range(start, end) if shown[n] != real[n]
        }
        for line in edited[new_start:new_end]:
            if MASK in line and line.strip() in hidden:  # Only its indentation has changed.
                line = line.replace(line.strip(), hidden[line.strip()])
            elif MASK in line and hidden:
                raise EditError(
                    f"The edit changes a line of {path} in which `{MASK}` hides a secret; "
                    "keep that line as it is."
                )
            lines.append(line)
    return lines
