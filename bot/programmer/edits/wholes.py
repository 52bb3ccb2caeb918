"""Applies fenced code that holds whole files or definitions, and passes over quotations."""

import re
from collections.abc import Sequence

from selfdebug.bot.evidence.roles import looks_like_test
from selfdebug.bot.programmer.edits.draft import Draft, lines_of
from selfdebug.bot.programmer.edits.forms import Code, EditError
from selfdebug.bot.programmer.edits.matching import Fit, filled, find, similarity
from selfdebug.bot.programmer.edits.merging import (
    CLEAR_LEAD,
    imported_names,
    is_stub,
    merge,
    namesakes,
    text_of,
    uses,
)
from selfdebug.bot.programmer.edits.outline import Statement, outline
from selfdebug.bot.programmer.edits.paths import checked, ending_with, mentioned_paths

_PYTHON = ("", "py", "python", "python3")
_OUTPUT = ("console", "output", "log", "traceback", "pytb", "pycon")
_ALIKE = 0.5


def apply_code(draft: Draft, blocks: Sequence[Code], prose: str) -> None:
    placed: list[tuple[str, list[str]]] = []
    loose: list[list[str]] = []
    for block in blocks:
        if block.language in _OUTPUT:
            continue
        if path := _target(draft, block):
            placed.append((path, block.lines))
        elif block.language in _PYTHON:
            loose.append(block.lines)
    if not placed and (names := [s.name for code in loose for s in _defined(code)]):
        raise EditError(f"No file defines {names[0]}; put the file's path before the code.")
    for path, code in placed:
        if path not in draft.paths:
            draft.write(draft.create(path), code)
        elif not _is_quotation(draft, path, code):
            write_whole(draft, path, [*_needed_by(code, loose), *code], prose)


def write_whole(draft: Draft, path: str, code: list[str], prose: str) -> None:
    """Put code that quotes no old lines into a file that exists."""
    lines = draft.lines(path)
    if not filled(lines):
        draft.write(path, code)
    elif path.endswith((".py", ".pyi")):
        draft.write(path, merge(lines, code, prose, path))
    elif len(lines) <= len(code) or (len(lines) <= 3 and similarity(lines, code) >= _ALIKE):
        draft.write(path, code)
    else:
        raise EditError(
            f"{path} exists, and the text sent may be only part of it; send a search/replace block."
        )


def _defined(code: list[str]) -> list[Statement]:
    return [s for s in outline(code) if s.is_definition and not is_stub(code, s)]


def _is_quotation(draft: Draft, path: str, code: list[str]) -> bool:
    original = lines_of(draft.tree.text(path) or "")
    if find(original, code, Fit.EXACT):
        draft.already_there.append(path)
        return True
    if not path.endswith(".py") or not filled(original):
        return False
    statements = outline(code)
    names = {s.name for s in outline(original) if s.name}
    return not _defined(code) and not any(
        s.kind == "import" or (s.kind == "assignment" and s.name in names) for s in statements
    )


def _needed_by(code: list[str], loose: Sequence[list[str]]) -> list[str]:
    """The imports and helpers that the code uses, from blocks that name no file."""
    needed: list[str] = []
    for block in reversed(loose):
        for statement in reversed(outline(block)):
            text = text_of(block, statement)
            names = [statement.name] if statement.is_definition else []
            if statement.kind == "import":
                names = list(imported_names(text))
            if not is_stub(block, statement) and any(uses(needed + code, n) for n in names):
                needed = text + needed
    return needed


def _target(draft: Draft, block: Code) -> str:
    """The file that a block is for; empty if nothing says."""
    defined = _defined(block.lines) if block.language in _PYTHON or block.path else []
    if block.path:
        path = checked(block.path)
        same_ending = ending_with(path, draft.paths)
        return path if path in draft.paths else _definer(draft, same_ending, block, defined) or path
    mentions = mentioned_paths(block.lead)
    if re.search(r"(?i)\b(create|new|add|save|append)\b", block.lead):
        suffix = ".py" if block.language in _PYTHON else "." + block.language
        named = [name for name in mentions if name.endswith(suffix)]
        if named and (defined or suffix != ".py") and not ending_with(named[-1], draft.paths):
            return checked(named[-1])
    sources = sorted(path for path in draft.paths if path.endswith(".py"))
    if definer := _definer(draft, sources, block, defined):
        return definer
    known = [path for name in mentions for path in ending_with(name, sources)]
    return known[0] if defined and len(known) == 1 else ""


def _definer(draft: Draft, paths: Sequence[str], block: Code, defined: list[Statement]) -> str:
    """The one file that has the block's definitions."""
    likeness: dict[str, float] = {}
    for statement in defined:
        new = text_of(block.lines, statement)
        for path, lines in draft.readable(paths, f"{statement.kind} {statement.name}"):
            if found := namesakes(outline(lines), statement):
                best = max(similarity(text_of(lines, old), new) for _, old in found)
                likeness[path] = likeness.get(path, 0) + best
    sources = [path for path in likeness if not looks_like_test(path)] or list(likeness)
    top = max((likeness[path] for path in sources), default=0)
    close = draft.likeliest([path for path in sources if top - likeness[path] < CLEAR_LEAD])
    if len(close) > 1:
        raise EditError(
            f"{defined[0].name} is defined in {', '.join(close[:10])}; "
            "put the file's path before the code."
        )
    return close[0] if close else ""
