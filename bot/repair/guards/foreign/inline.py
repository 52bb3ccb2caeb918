"""Rust keeps tests among its source. They stay as they are, while the rest may change."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.grammars import parse
from selfdebug.bot.repair.guards.contract import Policy, Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.foreign.trees import nodes_in, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

TEST_ATTRIBUTE = r"#\s*+\[\s*+(?:\w++::)*+(?:\w*test(?:_case)?|bench|quickcheck)\s*+[\](]"
_ONLY_IN_TESTS = r"#!?\s*+\[\s*+cfg\s*+\(\s*+(?:all\s*+\([^()]{0,200}?)?\b(?:doc)?test\b"
_MARK = re.compile(f"{TEST_ATTRIBUTE}|{_ONLY_IN_TESTS}")
_DOC_LINE = re.compile(r"\s*+//[/!](?!/) ?(.*)")
_FENCE = re.compile(r"\s*+(?:```|~~~)[`~]*+(.*)")
_NOT_CODE = re.compile(r"\b(?:text|ignore|sh|bash|console|toml|json|yaml|plain)\b")


def check_inline_tests(edit: Edit, case: Case, policy: Policy) -> Iterator[Refusal]:
    advice = "fix the code under test"
    if policy.edit_tests:
        advice = "`edit_tests` covers only tests in files of their own"
    if edit.name.endswith(".rs"):
        if _is_test_module(edit.path, case) or _alters_tests(edit):
            problem = f"adds, alters or removes a test, or code that only tests have; {advice}"
            yield edit.refuse("protected", problem)
        old, new = _examples(_docs(edit.old)), _examples(_docs(edit.new))
    elif edit.name.endswith(".md") and _is_included_as_docs(edit.name, case):
        old, new = _examples(edit.old.split("\n")), _examples(edit.new.split("\n"))
    else:
        return
    # An example's id is its place among those of its item, so a new one could take it.
    if old - new or (old and new - old):
        yield edit.refuse("protected", f"adds, alters or removes a doc test; {advice}")


def _alters_tests(edit: Edit) -> bool:
    before, after = parse(edit.path, edit.old), parse(edit.path, edit.new)
    now = _test_items(after)
    if before and before.has_error:
        # A missing brace throws the whole tree off, so the text has to do.
        is_as_many = len(_MARK.findall(edit.old)) == len(_MARK.findall(edit.new))
        return not is_as_many or any(text not in edit.old for _, text in now)
    return _test_items(before) != now


def _test_items(root: "Node | None") -> Counter[tuple[str, str]]:
    """Each with all its attributes, so that no `#[ignore]` can be put in front."""
    makers = {
        text_of(node.child_by_field_name("name"))
        for node in nodes_in(root)
        if node.type == "macro_definition" and _MARK.search(text_of(node))
    }
    items: Counter[tuple[str, str]] = Counter()
    pending = [root] if root else []
    while pending:
        parent, attributes = pending.pop(), ""
        for node in parent.named_children:
            if node.type == "attribute_item":
                attributes += text_of(node)
            elif node.type == "inner_attribute_item" and _MARK.match(text_of(node)):
                items["", text_of(parent)] += 1
            elif not node.type.endswith("comment"):
                if _MARK.search(attributes) or _makes_tests(node, makers):
                    items[attributes, text_of(node)] += 1
                else:
                    pending.append(node)
                attributes = ""
    return items


def _makes_tests(node: "Node", makers: set[str]) -> bool:
    if node.type not in ("macro_definition", "macro_invocation"):
        return False
    return text_of(node.child_by_field_name("macro")) in makers or bool(_MARK.search(text_of(node)))


def _is_test_module(path: str, case: Case) -> bool:
    """Its module, or one above it, is declared as `#[cfg(test)] mod name;`."""
    file = PurePosixPath(path)
    for module in [file.with_suffix(""), *file.parents][:-1]:
        declared = rf"{_ONLY_IN_TESTS}[^;{{]{{0,300}}?\bmod {re.escape(module.name)};"
        parents = [module.with_name(name) for name in ("lib.rs", "main.rs", "mod.rs")]
        texts = map(case.tree.text, [*map(str, parents), f"{module.parent}.rs"])
        if any(re.search(declared, text) for text in texts if text):
            return True
    return False


def _is_included_as_docs(name: str, case: Case) -> bool:
    included = re.compile(rf'(?i)doc\s*+=\s*+include_str!\("[^"]{{0,200}}{re.escape(name)}"')
    sources = (path for path in case.tree.paths if path.endswith(".rs"))
    return any(included.search(case.tree.text(path) or "") for path in sources)


def _docs(text: str) -> list[str]:
    lines, in_block = [], False
    for line in text.split("\n"):
        in_block = in_block or line.lstrip().startswith(("/**", "/*!"))
        doc = _DOC_LINE.match(line)
        lines.append(line.lstrip(" *") if in_block else doc[1] if doc else "")
        in_block = in_block and "*/" not in line
    return lines


def _examples(lines: list[str]) -> Counter[tuple[str, ...]]:
    blocks: list[list[str]] = []
    fenced = indented = False
    for before, line in zip(["", *lines], lines, strict=False):
        if fence := _FENCE.match(line):
            fenced = not fenced
            blocks += [[fence[1]]] * fenced
        elif fenced:
            blocks[-1].append(line)
        elif indented := line.startswith("    ") and (indented or not before.strip()):
            blocks.append(["", line])
    return Counter(tuple(block) for block in blocks if not _NOT_CODE.search(block[0]))
