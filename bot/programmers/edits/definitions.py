"""Applies fenced code that quotes no old lines: whole files, and whole Python definitions."""

import ast
import re
import symtable
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from textwrap import dedent

from selfdebug.bot.diagnosis.roles import looks_like_test
from selfdebug.bot.programmers.edits.draft import (
    CodeBlock,
    Draft,
    EditError,
    checked,
    ending_with,
    lines_of,
    mentioned_paths,
)
from selfdebug.bot.programmers.edits.matching import (
    Fit,
    Reindenter,
    filled,
    find,
    indent_of,
    similarity,
)
from selfdebug.bot.programmers.edits.outline import (
    Statement,
    definitions,
    lines_in_data_strings,
    outline,
    parses,
)
from selfdebug.sandbox.languages.python.syntax import parse_quietly

_PYTHON = ("", "py", "python", "python3")
_OUTPUT = ("console", "output", "log", "traceback", "pytb", "pycon")
_ALIKE = 0.5
_NEARLY_ALL = 0.9
_CLEAR_LEAD = 0.1
"""How much more similar one of several definitions of a name must be, to be the one meant."""
_OMISSION = re.compile(
    r"(?i)\s*(?:\.\.\.\s*(?:#|$)|#\s*\(?(?:\.\.\.|…|rest of|(?:other|existing) (?:code|methods)))"
)
_EXAMPLE = re.compile(r"\s*(?:if __name__ *==|assert\b|[\w.]+\(|\.\.\.|pass\b)")
_USE_A_BLOCK = "send the change as a search/replace block."


def apply_code(draft: Draft, blocks: Sequence[CodeBlock], prose: str) -> None:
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
            write_whole(draft, draft.create(path), code, prose, loose)
        elif not _is_quotation(draft, path, code):
            write_whole(draft, path, code, prose, loose)


def write_whole(
    draft: Draft, path: str, code: list[str], prose: str, loose: Sequence[list[str]] = ()
) -> None:
    """`loose` is the reply's blocks that name no file, which may hold imports and helpers."""
    lines = draft.lines(path)
    if path.endswith((".py", ".pyi")):
        if whole := _as_whole_file(lines, code) if filled(lines) else code:
            lines, code = whole, []
        draft.write(path, _merge(lines, code, loose, prose, path))
    elif len(filled(lines)) <= len(filled(code)) or (
        len(lines) <= 3 and similarity(lines, code) >= _ALIKE
    ):
        draft.write(path, code)
    else:
        raise EditError(f"{path} exists, and the text sent may be only part of it; {_USE_A_BLOCK}")


# Which file a block is for


def _target(draft: Draft, block: CodeBlock) -> str:
    """Empty if nothing says which."""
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


def _definer(draft: Draft, paths: Sequence[str], block: CodeBlock, defined: list[Statement]) -> str:
    """The one file that has the block's definitions."""
    scores: dict[str, float] = {}
    for new in defined:
        for path, lines in draft.readable(paths, f"{new.kind} {new.name}"):
            if found := _same_name(outline(lines), new):
                best = max(similarity(old.text(lines), new.text(block.lines)) for _, old in found)
                scores[path] = scores.get(path, 0) + best
    sources = [path for path in scores if not looks_like_test(path)] or list(scores)
    top = max((scores[path] for path in sources), default=0)
    close = draft.likeliest([path for path in sources if top - scores[path] < _CLEAR_LEAD])
    if len(close) > 1:
        raise EditError(
            f"{defined[0].name} is defined in {', '.join(close[:10])}; "
            "put the file's path before the code."
        )
    return close[0] if close else ""


def _defined(code: list[str]) -> list[Statement]:
    return [s for s in outline(code) if s.is_definition and not _is_stub(code, s)]


def _is_stub(code: list[str], statement: Statement) -> bool:
    """Whether a definition's body is left out, as in `class Cart: ...`."""
    text = "\n".join(line.partition("#")[0].rstrip() for line in statement.text(code))
    only_dots = len(statement.members) <= 1 and not any(s.members for s in statement.members)
    return statement.is_definition and only_dots and bool(re.search(r":\s*(\.\.\.\s*)?\Z", text))


def _is_quotation(draft: Draft, path: str, code: list[str]) -> bool:
    original = lines_of(draft.tree.text(path) or "")
    if find(original, code, Fit.EXACT):
        draft.already_there.append(path)
        return True
    if not path.endswith(".py") or not filled(original):
        return False
    names = {s.name for s in outline(original) if s.name}
    return not _defined(code) and not any(
        s.kind == "import" or (s.kind == "assignment" and s.name in names) for s in outline(code)
    )


def _as_whole_file(lines: list[str], code: list[str]) -> list[str] | None:
    """The file's new text, if the code is all of it and not some of its definitions."""
    old, new = outline(lines), outline(code)
    omits = any(_OMISSION.match(line) for line in set(code) - set(lines))
    if omits or not old or all(_is_example(code, s) for s in new) or indent_of(code[new[0].start]):
        return None
    real, given = filled(lines), filled(code)
    same_ends = (real[0], real[-1]) == (given[0], given[-1])
    if same_ends and len(old) > 1 and len(given) >= _NEARLY_ALL * len(real):
        return code
    dropped = _imports(lines).keys() - _imports(code).keys()
    if (
        all(s.kind == "def" for s in new)
        or not _covers(new, old)
        or (dropped and not _imports(code))
        or dropped & {*_global_names(code), "*", "annotations"}
        or any(line.startswith("#") and line not in code for line in lines)
    ):
        return None
    if any(s.kind == "other" for s in old):
        return code
    return code[: max(s.end for s in new if not _is_example(code, s))]


def _covers(new: Sequence[Statement], old: Sequence[Statement]) -> bool:
    """Whether each old statement but the imports has its counterpart, in classes too."""
    left = list(new)
    for each in (s for s in old if s.kind != "import"):
        match = next((s for s in left if (s.kind, s.name) == (each.kind, each.name)), None)
        if not match or (each.kind == "class" and not _covers(match.members, each.members)):
            return False
        left.remove(match)
    return True


def _is_example(code: list[str], statement: Statement) -> bool:
    return statement.kind == "other" and bool(_EXAMPLE.match(code[statement.start]))


# Replacing definitions by name


def _merge(
    lines: list[str], code: list[str], loose: Sequence[list[str]], prose: str, path: str
) -> list[str]:
    """Each definition replaces the one of its name. What else came with it is put beside it."""
    if not parses(code):
        raise EditError(f"The code for {path} has a syntax error; correct it, or {_USE_A_BLOCK}")
    used = _global_names(lines).union(*(_global_names(s.text(code)) for s in _defined(code)))
    code = [*_needed_from(loose, used, _bound(lines) | _bound(code)), *code]
    old, new = outline(lines), outline(code)
    anchor = next((s for s in new if s.is_definition and _same_name(old, s)), None)
    last = max((s.start for s in new if s.is_definition), default=len(code))
    # The anchor goes last, since new code is placed by the definition that it replaces.
    for each in sorted(new, key=lambda s: s is anchor):
        if found := _same_name(outline(lines), each):
            lines = _replace(lines, _choose(found, lines, each.text(code), prose, path), code, each)
        elif each.kind == "assignment" and each.start > last and each.name not in used:
            continue  # Part of an example.
        elif each.name:
            lines = _insert(lines, code, each, anchor, prose, path)
        elif each.kind == "other" and not (
            _is_example(code, each) or find(lines, each.text(code), Fit.BUT_FOR_WHITESPACE)
        ):
            line = code[each.start].strip()
            raise EditError(f"It is not clear where `{line}` goes in {path}; {_USE_A_BLOCK}")
    return _add_imports(lines, _imports(code))


def _same_name(old: Sequence[Statement], new: Statement) -> list[tuple[str, Statement]]:
    named = definitions(old) if new.is_definition else [(s.name, s) for s in old if s.name]
    return [(name, s) for name, s in named if (s.kind, s.name) == (new.kind, new.name)]


def _choose(
    found: list[tuple[str, Statement]], lines: list[str], new: list[str], prose: str, path: str
) -> Statement:
    """Of several of one name: the one whose class the prose names, or else the most similar."""
    words = set(re.findall(r"\w+", prose))
    found = [(n, s) for n, s in found if "." in n and n.split(".")[-2] in words] or found
    scored = sorted(((similarity(s.text(lines), new), s) for _, s in found), key=lambda p: -p[0])
    if len(scored) == 1 or scored[0][0] - scored[1][0] >= _CLEAR_LEAD:
        return scored[0][1]
    where = ", ".join(f"{name} at line {s.header + 1}" for name, s in found[:10])
    raise EditError(
        f"{path} defines {found[0][1].name} more than once: {where}.\n"
        "Send a search/replace block, or the method under its `class` line."
    )


def _replace(lines: list[str], old: Statement, code: list[str], new: Statement) -> list[str]:
    if _is_stub(code, new):
        return lines
    is_partial = any(_OMISSION.match(line) for line in set(new.text(code)) - set(lines))
    if old.kind == "def" and is_partial:
        raise EditError(f"Part of {new.name} is left out; send all of it, or {_USE_A_BLOCK}")
    if old.kind == "class" and (is_partial or not _covers(new.members, old.members)):
        return _replace_members(lines, old, code, new)
    # A definition that comes without decorators keeps those that it has.
    start = old.start if new.start < new.header else old.header
    return [*lines[:start], *_indented(code, new, lines[old.header], lines), *lines[old.end :]]


def _replace_members(
    lines: list[str], old: Statement, code: list[str], new: Statement
) -> list[str]:
    """Only some of a class's members were sent, so the others stay."""
    if not old.members or old.members[0].start == old.header:
        raise EditError(f"It is not clear which parts of {old.name} change; {_USE_A_BLOCK}")
    for member in (s for s in new.members if s.name):
        current = next((s for _, s in definitions(outline(lines)) if s.header == old.header), old)
        if same := [(s.name, s) for s in current.members if s.name == member.name]:
            target = _choose(same, lines, member.text(code), "", old.name)
            lines = _replace(lines, target, code, member)
        elif not _is_stub(code, member):
            added = _indented(code, member, lines[current.members[0].start], lines)
            lines = [*lines[: current.end], "", *added, *lines[current.end :]]
    # Likewise the class keeps its bases and decorators, unless it comes with others.
    if "(" in code[new.header]:
        head = replace(new, start=new.header, end=_header_end(code, new))
        added = _indented(code, head, lines[old.header], lines)
        lines = [*lines[: old.header], *added, *lines[_header_end(lines, old) :]]
    if new.start < new.header:
        added = _indented(code, replace(new, end=new.header), lines[old.header], lines)
        lines = [*lines[: old.start], *added, *lines[old.header :]]
    return lines


def _header_end(lines: list[str], definition: Statement) -> int:
    numbers = range(definition.header, definition.end)
    ends = (n for n in numbers if lines[n].partition("#")[0].rstrip().endswith(":"))
    return next(ends, definition.header) + 1


def _insert(
    lines: list[str],
    code: list[str],
    new: Statement,
    anchor: Statement | None,
    prose: str,
    path: str,
) -> list[str]:
    """Put a constant or a definition that the file lacks beside the one that `anchor` replaces."""
    head = " ".join(code[new.start : _header_end(code, new)])
    is_method = new.kind == "def" and re.search(r"\(\s*(self|cls)\b|@staticmethod", head)
    added = _indented(code, new, "x", lines)
    if anchor is None:
        if is_method:
            raise EditError(f"No class in {path} has {new.name}; send it under its `class` line.")
        return [*lines, "", "", *added]
    old = outline(lines)
    beside = _choose(_same_name(old, anchor), lines, anchor.text(code), prose, path)
    if is_method:
        added = _indented(code, new, lines[beside.header], lines)
        return [*lines[: beside.end], "", *added, *lines[beside.end :]]
    outer = next(s for s in old if s.start <= beside.start < s.end)
    if new.start > anchor.start:
        return [*lines[: outer.end], "", "", *added, *lines[outer.end :]]
    return [*lines[: outer.start], *added, "", "", *lines[outer.start :]]


def _indented(code: list[str], statement: Statement, like: str, lines: list[str]) -> list[str]:
    """The statement, indented as the line `like` is."""
    given = statement.text(code)
    reindent = Reindenter([(given[0], like)], given, lines)
    data, present = lines_in_data_strings(given), set(lines)
    return [
        line
        if at in data and (line in present or reindent(line) not in present)
        else reindent(line)
        for at, line in enumerate(given)
    ]


# Imports and helpers


def _needed_from(loose: Sequence[list[str]], used: set[str], bound: set[str]) -> list[str]:
    """The statements of the loose blocks that bind a name which is used and not bound."""
    offered = [s.text(block) for block in loose for s in outline(block) if not _is_stub(block, s)]
    binders = {name.split(".")[0]: at for at, text in enumerate(offered) for name in _bound(text)}
    needed = set()
    while found := {binders.pop(name) for name in binders.keys() & (used - bound)}:
        needed |= found
        used = used.union(*(_global_names(offered[at]) for at in found))
    return [line for at in sorted(needed) for line in offered[at]]


def _bound(lines: list[str]) -> set[str]:
    return {*_imports(lines), *(s.name for s in outline(lines) if s.name)}


def _global_names(lines: list[str]) -> set[str]:
    """The module's names that the code reads; all its words if this interpreter cannot tell."""
    text = dedent("\n".join(lines))
    try:
        with warnings.catch_warnings(action="ignore"):
            scopes = [symtable.symtable(text, "", "exec")]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set(re.findall(r"\w+", text))
    for scope in scopes:
        scopes += scope.get_children()
    symbols = (symbol for scope in scopes for symbol in scope.get_symbols())
    return {each.get_name() for each in symbols if each.is_referenced() and each.is_global()}


def _imports(lines: list[str]) -> dict[str, str]:
    """Each name that a top-level import binds, with an import of that name alone."""
    found = {}
    for statement in (s for s in outline(lines) if s.kind == "import"):
        try:
            nodes = parse_quietly("\n".join(statement.text(lines)).strip()).body
        except (SyntaxError, ValueError):
            continue
        for node in (n for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)):
            for alias in list(node.names):
                node.names = [alias]
                found[alias.asname or alias.name] = ast.unparse(node)
    return found


def _add_imports(lines: list[str], wanted: dict[str, str]) -> list[str]:
    bound, old = _bound(lines), outline(lines)
    missing = [line for name, line in wanted.items() if name not in bound]
    if not missing:
        return lines
    has_docstring = bool(old) and old[0].kind == "string"
    imports = list(takewhile(lambda s: s.kind == "import", old[has_docstring:]))
    if imports:
        first, end = imports[0].start, imports[-1].end
        future = [line for line in missing if "__future__" in line]
        others = [line for line in missing if line not in future]
        return [*lines[:first], *future, *lines[first:end], *others, *lines[end:]]
    if has_docstring:
        return [*lines[: old[0].end], "", *missing, *lines[old[0].end :]]
    at = old[0].start if old else len(lines)
    return [*lines[:at], *missing, "", "", *lines[at:]]
