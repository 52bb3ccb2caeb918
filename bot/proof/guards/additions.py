"""Tests that a patch adds, leaving the existing ones as they were, in any language."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from tree_sitter import Node

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.nodes import (
    ASSIGNMENTS,
    BLOCKS,
    CALLS,
    FUNCTIONS,
    ancestors,
    bare,
    callee,
    line_of,
    own_nodes,
    parts,
    root_of,
    sides_of,
    squeezed,
    words_in,
)
from selfdebug.bot.diagnosis.roles import has_inline_tests, is_test, looks_like_test
from selfdebug.bot.proof.guards.edit import Edit, edits_of
from selfdebug.bot.proof.guards.gaming import cheats
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.registry import language_for_path
from selfdebug.sandbox.languages.rules import newly_matched
from selfdebug.sandbox.languages.syntax import node_text, nodes_in

_ALTERS = "alters or removes existing test code"
_IMPORT = re.compile(r"(?:future_)?import_\w+|use_declaration|package_\w+|extern_crate\w+")
_DEFINITION = re.compile(r"\w+_(?:definition|declaration|item)|pass_statement")
_LISTS = (
    "list",
    "tuple",
    "array",
    "literal_value",
    "array_expression",
    "element_value_array_initializer",
)
_SUITE = re.compile(r"(?:test\.)?[xf]?(?:describe|suite|context)\b")
_TEST = re.compile(r"(?:await )?x?(?:describe|suite|context|it|test|specify)\b")
_HARMLESS = re.compile(
    r"sys\.path\.(?:insert|append)\(|if __name__ == .__main__.:(?!(?s:.*)\nelse)"
)
_PATCHES = re.compile(r"(?:set|del)(?:attr|item|env)|patch\w*|start|exec|eval|reload|update|spyOn")
_EACH = (
    r"(?:parametrize\((?:[^()\[\]]|[(\[][^()\[\]]*+[)\]]){0,200}?"
    r"|each\(|expand\(|params=|range|in|of)"
)
_ROW = re.compile(r"#\[(?:test_)?case\b")
_INLINE = re.compile(r"#\[(?:cfg\(test\)|(?:\w+::)?(?:rs)?test\b)")


def added_tests(changes: Changes, bug: Bug) -> tuple[str, ...]:
    """The files that gain tests, and in which no existing test changes."""
    kept = without_added_tests(changes, bug)
    return tuple(
        sorted(path for path in changes if path not in kept or kept[path] != changes[path])
    )


def without_added_tests(changes: Changes, bug: Bug) -> Changes:
    edits = edits_of(changes, bug.tree)
    added = [e for e in edits if holds_tests(e, bug) and not disturbance(e)]
    gone = {edit.path for edit in (*added, *(e for e in edits if _serves(e, added, bug)))}
    kept = {path: file for path, file in changes.items() if path not in gone}
    for edit in edits:
        file = kept.get(edit.path)
        is_mixed = has_inline_tests(edit.path) and not is_test(edit.path, bug)
        if file and is_mixed and (code := _without_inline_additions(edit)) != edit.new:
            kept[edit.path] = File(code.encode(errors="surrogateescape"), file.executable)
    return kept


def holds_tests(edit: Edit, bug: Bug) -> bool:
    """A file of tests, rather than their helper or their data, that gains something."""
    pattern = r"(?m)^[ \t]*+(?:async )?def test" if edit.is_python else edit.rules.test
    is_found = bool(pattern and re.search(pattern, edit.new))
    return is_found and is_test(edit.path, bug) and edit.name != "conftest.py"


def _serves(edit: Edit, added: list[Edit], bug: Bug) -> bool:
    """New data that only the added tests name, or the marker of their new package."""
    folder, name = posixpath.split(edit.path)
    if not edit.created or not looks_like_test(edit.path):
        return False
    if name == "__init__.py":
        is_new = not any(test.startswith(f"{folder}/") for test in bug.test_files)
        return is_new and not edit.new.strip() and any(e.path.startswith(folder) for e in added)
    stem = name.partition(".")[0]
    return not language_for_path(name) and any(stem in e.new and stem not in e.old for e in added)


def disturbance(edit: Edit) -> tuple[str, int] | None:
    """How an edit of a test file does more than add tests, and on which line."""
    old, new = root_of(edit.path, edit.old), root_of(edit.path, edit.new)
    if old is None or new is None or edit.deleted or (new.has_error and not old.has_error):
        return "cannot be read", 0
    for problem, pattern in [("acts on other tests", edit.rules.hooks), *cheats(edit.rules)]:
        if found := newly_matched(pattern, *edit.code):
            return f"{problem} (`{found[0]}`)", found[1]
    try:
        inserted = _inserted(old, new)
    except RecursionError:
        inserted = None
    if inserted is None:
        return _ALTERS, next(iter(edit.added), 0)
    if not inserted and not edit.created:
        return "adds no test", 0
    problems = ((_problem(node, edit, old), line_of(node)) for node in inserted)
    return next((each for each in problems if each[0]), None)


def _inserted(old: Node, new: Node) -> list[Node] | None:
    """The nodes that the new tree has besides the old one's; None if any of those changed."""
    if old.type != new.type or _attributes(old) != _attributes(new):
        return None
    if old.text == new.text:
        return []
    if "string" in old.type or (not old.child_count and old.parent):
        return None
    found, waiting = [], _children(old)[::-1]
    had, has = ({child.text for child in node.children} for node in (old, new))
    for child in _children(new):
        was = waiting[-1] if waiting else None
        # A node that is still there unchanged is not to be taken for its new neighbour.
        may_match = was and (
            was.text == child.text or (was.text not in has and child.text not in had)
        )
        if was and may_match and (inner := _inserted(was, child)) is not None:
            found += inner
            waiting.pop()
        else:
            found.append(child)
    return None if waiting else found


def _children(node: Node) -> list[Node]:
    """Commas and brackets come and go with the layout."""
    ignored = (",", "(", ")", ";", "attribute_item")
    return [c for c in node.children if c.type not in ignored and not c.type.endswith("comment")]


def _attributes(item: Node) -> list[str]:
    """Rust's, which stand before their item. Those that only add a case are left out."""
    found, node = [], item.prev_named_sibling
    while node and node.type.endswith(("attribute_item", "comment")):
        found += [squeezed(node)] * (node.type == "attribute_item")
        node = node.prev_named_sibling
    return [text for text in found if not _ROW.match(text)]


def _problem(node: Node, edit: Edit, old: Node) -> str:
    text, above = node_text(node), list(ancestors(node))
    if _is_row(node, edit):
        return ""
    is_import = any(_IMPORT.fullmatch(each.type) for each in (node, *above))
    if not is_import and not _is_scope(above):
        return _ALTERS
    if not is_import and _acts_on_load(node):
        return "runs or patches something on import; do that inside the test"
    if edit.created:
        return ""
    if edit.rules.local_hooks and not is_import and re.match(edit.rules.local_hooks, text):
        return "adds a fixture or hook that existing tests would get too"
    names = _bound(node, is_import)
    if is_import and (not names or "*" in text) and edit.is_python:
        return "imports names that existing tests may rely on"
    # Importing again what the file already imports changes nothing.
    known = _imported(old, node) if is_import else set()
    taken = _names_in(old, above) & names - known
    return f"redefines `{min(taken)}`, which existing tests rely on" if taken else ""


def _is_scope(above: list[Node]) -> bool:
    """The file, a class, a module or a suite; not the inside of a test or of a statement."""
    holder = next((each for each in above if each.type not in BLOCKS), above[-1])
    if holder.type in FUNCTIONS:
        call = holder.parent and holder.parent.parent
        return bool(call and call.type in CALLS and _SUITE.match(node_text(call)))
    return not holder.parent or holder.type in (
        "class_definition",
        "class_body",
        "declaration_list",
    )


def _is_row(node: Node, edit: Edit) -> bool:
    """One more case in a table that a test goes through."""
    table = node.parent
    if table is None or table.type not in _LISTS:
        return False
    if table.parent and table.parent.type == "composite_literal":
        table = table.parent
    holder = next(each for each in ancestors(table) if bare(each) != table)
    if holder.type in ASSIGNMENTS:
        name = re.escape(sides_of(holder)[0])
        loops = rf"\b{_EACH}\s*+&?{name}\b|\b{name}\.forEach\b"
        rest, count = re.subn(loops, "", edit.code[1])
        return count > 0 and not re.search(rf"\b{name}\b(?!\s*+(?::[^=\n]*+)?=[^=])", rest)
    before = edit.new.encode(errors="replace")[max(table.start_byte - 300, 0) : table.start_byte]
    return bool(
        re.search(rf"\b(?:{_EACH}|\w+Source\((?:\w+ = )?)\s*+&?$", before.decode(errors="ignore"))
    )


def _acts_on_load(node: Node) -> bool:
    core, text = bare(node), node_text(node)
    if core.type == "string" or _HARMLESS.match(text) or (_TEST.match(text) and core.type in CALLS):
        return False
    if node.type == "class_definition":
        return any(map(_acts_on_load, parts(parts(node)[-1])))
    if core.type in FUNCTIONS or node.type == "decorated_definition":
        return False
    if core.type not in ASSIGNMENTS and not _DEFINITION.fullmatch(node.type):
        return not text.startswith(("#![", "proptest!", "export {"))
    return any(
        (each.type in CALLS and bool(_PATCHES.fullmatch(callee(each))))
        or (each.type in ASSIGNMENTS and bool(re.match(r"[\w$]+[.\[]", sides_of(each)[0])))
        for each in own_nodes(node)
    )


def _bound(node: Node, is_import: bool) -> set[str]:
    """The names that a statement, or a part of an import, brings into its scope."""
    if is_import:
        text = re.sub(r"^from \S+ import|\bfrom\s+[\"'].*|^(?:import|use)\b", "", node_text(node))
        text = re.sub(r"[\w./]++::|[\w.]++ as |\"[^\"]*/|(?<=\w)\.[\w.]+", "", text)
        return set(re.findall(r"\w+", text)) - {"type", "static", "self", "as"}
    core = bare(node.child_by_field_name("definition") or node)
    if name := core.child_by_field_name("name"):
        return set() if core.child_by_field_name("receiver") else {node_text(name)}
    if core.type in CALLS:  # Two tests with one title would be one in the report.
        return {squeezed(title) for title in parts(parts(core)[-1])[:1]}
    declared = (n for n in own_nodes(core) if n.type in ASSIGNMENTS)
    return {word for each in declared for word in re.findall(r"\w+", sides_of(each)[0])}


def _imported(old: Node, node: Node) -> set[str]:
    statement = next(each for each in (node, *ancestors(node)) if _IMPORT.fullmatch(each.type))
    origin = squeezed(statement.child_by_field_name("module_name"))
    alike = (n for n in nodes_in(old) if n.type == statement.type and " as " not in node_text(node))
    same = (n for n in alike if squeezed(n.child_by_field_name("module_name")) == origin)
    return (
        {word for each in same for word in words_in(each)}
        if statement.type.endswith("statement")
        else set()
    )


def _names_in(old: Node, above: list[Node]) -> set[str]:
    """What the old code of that scope defines or reads. A function's own variables are free."""
    holder = next((each for each in above if each.type not in BLOCKS), above[-1])
    if holder.type in ("class_body", "declaration_list") and holder.parent:
        holder = holder.parent
    head = node_text(holder).partition("\n")[0]
    scopes = [n for n in nodes_in(old) if n.type == holder.type and node_text(n).startswith(head)]
    if holder.type in FUNCTIONS and holder.parent:
        title = squeezed(parts(holder.parent)[0])
        scopes = [n for n in scopes if n.parent and squeezed(parts(n.parent)[0]) == title]
    names = set()
    for scope in scopes if holder.parent and not _IMPORT.fullmatch(holder.type) else [old]:
        for node in nodes_in(scope):
            if node.type in CALLS and _TEST.match(node_text(node)):
                names |= _bound(node, False) if _scope_of(node) == scope else set()
            elif node.type.endswith("identifier") and not _is_apart(node, scope):
                names.add(node_text(node))
    return names


def _scope_of(node: Node) -> Node:
    return next(each for each in ancestors(node) if each.type in FUNCTIONS or not each.parent)


def _is_apart(name: Node, scope: Node) -> bool:
    """A function's variable or, seen from the file, a member of a class or an object."""
    parent, function = name.parent, _scope_of(name)
    if parent is None:
        return False
    if not scope.parent and name in map(
        parent.child_by_field_name, ("attribute", "property", "field")
    ):
        return True
    if parent.type == "keyword_argument":
        return name == parent.child_by_field_name("name")
    if function == parent:
        return not scope.parent and any("class" in each.type for each in ancestors(parent))
    local = (sides_of(each)[0] for each in own_nodes(function) if each.type in ASSIGNMENTS)
    return function != scope and bool(function.parent) and node_text(name) in local


def _without_inline_additions(edit: Edit) -> str:
    """The new source with its tests as they were, if they only gained more."""
    old, new = (dict(_inline_tests(edit.path, text)) for text in (edit.old, edit.new))
    code = edit.new
    for name, text in new.items():
        if text != (was := old.get(name, "")) and (was or not text.endswith(";")):
            is_free = was or not re.search(rf"\b{re.escape(name)}\b", edit.old) or name == "tests"
            gains = not disturbance(replace(edit, old=was, new=text, created=not was))
            if is_free and gains and re.search(edit.rules.test, text):
                code = code.replace(text, was, 1)
    return code


def _inline_tests(path: str, text: str) -> Iterator[tuple[str, str]]:
    """The name and the text, attributes included, of each test or module of tests."""
    root, start = root_of(path, text), None
    data = text.encode(errors="replace")
    for node in parts(root) if root else ():
        if node.type == "attribute_item":
            start = node.start_byte if start is None else start
            continue
        whole = data[start : node.end_byte].decode(errors="replace") if start is not None else ""
        if _INLINE.match(whole) and node.type in ("mod_item", "function_item"):
            yield node_text(node.child_by_field_name("name")), whole
        start = None
