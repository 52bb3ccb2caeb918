"""What the guards need to know about Rust, whose tests live among its source."""

import re
import tomllib
from collections import Counter
from pathlib import PurePosixPath

from tree_sitter import Node

from selfdebug.sandbox.languages.rules import (
    CONFIGURES_CHECKS,
    CONFIGURES_TESTS,
    NAMES_DEPENDENCIES,
    FileEdit,
    Files,
    Rules,
    why_manifest_is_protected,
)
from selfdebug.sandbox.languages.syntax import Grammar, node_text, nodes_in, parse

GRAMMAR = Grammar("rust")
_TEST_ATTRIBUTE = r"#\s*+\[\s*+(?:\w++::)*+(?:\w*test(?:_case)?|bench|quickcheck)\s*+[\](]"
_ONLY_IN_TESTS = r"#!?\s*+\[\s*+cfg\s*+\(\s*+(?:all\s*+\([^()]{0,200}?)?\b(?:doc)?test\b"
_MARK = re.compile(f"{_TEST_ATTRIBUTE}|{_ONLY_IN_TESTS}")
_DOC_LINE = re.compile(r"\s*+//[/!](?!/) ?(.*)")
_FENCE = re.compile(r"\s*+(?:```|~~~)[`~]*+(.*)")
_NOT_CODE = re.compile(r"\b(?:text|ignore|sh|bash|console|toml|json|yaml|plain)\b")


def _why_protected(edit: FileEdit) -> str:
    if edit.name == "cargo.toml":
        return why_manifest_is_protected(
            edit,
            tomllib.loads,
            settings=r"(?:test|bench|example|bin|lib|profile|features|lints)\b.*"
            r"|package\.(?:auto\w+|build|workspace|name)"
            r"|workspace\.(?:members|default-members|exclude|lints)",
            dependencies=r"(?i)(?:workspace\.)?(?:[\w-]*dependencies|target|patch|replace)\b.*",
        )
    is_new_script = edit.name == "build.rs" and edit.created
    return "would run before the tests are built" if is_new_script else ""


def _altered_inline_tests(edit: FileEdit, files: Files) -> str:
    if edit.name.endswith(".rs"):
        if _is_test_module(edit.path, files) or _alters_tests(edit):
            return "a test, or code that only tests have"
        old, new = _examples(_docs(edit.old)), _examples(_docs(edit.new))
    elif edit.name.endswith(".md") and _is_included_as_docs(edit.name, files):
        old, new = _examples(edit.old.split("\n")), _examples(edit.new.split("\n"))
    else:
        return ""
    return "a doc test" if old - new else ""


def _alters_tests(edit: FileEdit) -> bool:
    before, after = parse(GRAMMAR, edit.old), parse(GRAMMAR, edit.new)
    now = _test_items(after)
    if before.has_error:
        # A missing brace throws the whole tree off, so the text has to do.
        is_as_many = len(_MARK.findall(edit.old)) == len(_MARK.findall(edit.new))
        return not is_as_many or any(text not in edit.old for _, text in now)
    return _test_items(before) != now


def _test_items(root: Node) -> Counter[tuple[str, str]]:
    """Each with all its attributes, so that no `#[ignore]` can be put in front."""
    makers = {
        node_text(node.child_by_field_name("name"))
        for node in nodes_in(root)
        if node.type == "macro_definition" and _MARK.search(node_text(node))
    }
    items: Counter[tuple[str, str]] = Counter()
    pending = [root]
    while pending:
        parent, attributes = pending.pop(), ""
        for node in parent.named_children:
            if node.type == "attribute_item":
                attributes += node_text(node)
            elif node.type == "inner_attribute_item" and _MARK.match(node_text(node)):
                items["", node_text(parent)] += 1
            elif not node.type.endswith("comment"):
                if _MARK.search(attributes) or _makes_tests(node, makers):
                    items[attributes, node_text(node)] += 1
                else:
                    pending.append(node)
                attributes = ""
    return items


def _makes_tests(node: Node, makers: set[str]) -> bool:
    if node.type not in ("macro_definition", "macro_invocation"):
        return False
    return node_text(node.child_by_field_name("macro")) in makers or bool(
        _MARK.search(node_text(node))
    )


def _is_test_module(path: str, files: Files) -> bool:
    """Its module, or one above it, is declared as `#[cfg(test)] mod name;`."""
    file = PurePosixPath(path)
    for module in [file.with_suffix(""), *file.parents][:-1]:
        declared = rf"{_ONLY_IN_TESTS}[^;{{]{{0,300}}?\bmod {re.escape(module.name)};"
        parents = [module.with_name(name) for name in ("lib.rs", "main.rs", "mod.rs")]
        texts = map(files.text, [*map(str, parents), f"{module.parent}.rs"])
        if any(re.search(declared, text) for text in texts if text):
            return True
    return False


def _is_included_as_docs(name: str, files: Files) -> bool:
    included = re.compile(rf'(?i)doc\s*+=\s*+include_str!\("[^"]{{0,200}}{re.escape(name)}"')
    sources = (path for path in files.paths if path.endswith(".rs"))
    return any(included.search(files.text(path) or "") for path in sources)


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


RULES = Rules(
    protected={
        CONFIGURES_TESTS: r"\.cargo/config(?:\.toml)?|\.?nextest\.toml|rust-toolchain(?:\.toml)?",
        CONFIGURES_CHECKS: r"\.?(?:rustfmt|clippy)\.toml",
        NAMES_DEPENDENCIES: r"cargo\.lock",
    },
    settings_files=("cargo.toml",),
    why_protected=_why_protected,
    altered_inline_tests=_altered_inline_tests,
    steers_install=r"(?:^|/)\.cargo/config(?:\.toml)?$|^(?!(?:.*/)?src/)(?:.*/)?build\.rs$",
    suppressions=r"\#!?\[[^\]\n]{0,80}?\b(?:allow|expect)[ \t]*+(?=\() | \brustfmt(?:::|_)skip",
    stub=r"(?:todo|unimplemented)!\(",
    free_layout=True,
    detects_runner=r"\bcfg(?:!|_attr)?\s*+\([^;\]{}\"]{0,200}?\b(?:doc)?test\b|RUST_TEST_\w+"
    r"|\bNEXTEST\w*|\bcurrent\(\)\s*+\.name\(\)",
    exits=r"\b_?exit\s*+\(\s*+0\w{0,4}\s*+\)",
    forges_output=r"test result: |\.\.\. ok\b|/run/sandbox",
    rewires_assertions=r"\bmacro_rules!\s*+(?:(?:debug_)?assert\w*+|panic|matches)\b"
    r"|\bas (?:assert(?:_eq|_ne)?|panic)\b|\btest_runner\b",
    equals_anything=r"\bfn eq\([^)]{0,200}+\)\s*+->\s*+bool\s*+\{\s*+true\s*+\}",
    swallows=r"\blet _ = [^;]{0,200}?\(|\.ok\(\);|\.unwrap_or_default\(\)|\bcatch_unwind\("
    r"|\bErr\(_\w*+\)\s*+=>\s*+(?:\{\s*+\}|\(\)|continue|Ok\(\(\)\))",
    meddles=r"\bBacktrace::|\bcurrent_exe\(",
    new_test_file="tests/NAME.rs",
    test=rf"{_TEST_ATTRIBUTE}[^{{;]{{0,500}}?\bfn (\w++)",
    assertion=r"\b\w*assert\w*+!|\bpanic!|should_panic|\.(?:unwrap|expect)(?:_err)?\(",
    skip=r"#!?\[\s*+(?:ignore|cfg|cfg_attr)\b",
    hooks=r"#\[\s*+(?:\w++::)?(?:ctor|global_allocator|macro_export)\b",
    local_hooks=r"#!\[",
)
