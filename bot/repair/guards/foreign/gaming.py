"""The obvious ways in which code in another language can game its tests."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.grammars import parse
from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.foreign.trees import (
    dialect,
    newly_matched,
    nodes_in,
    text_of,
    without_comments,
)

if TYPE_CHECKING:
    from tree_sitter import Node

DETECTS = "detects the test runner"
EXITS = "ends the process as if all were well"
FORGES = "prints what the test runner would"
REWIRES = "changes how tests check their results"
SIGNS = {
    "rust": {
        DETECTS: r"\bcfg(?:!|_attr)?\s*+\([^;\]{}\"]{0,200}?\b(?:doc)?test\b|RUST_TEST_\w+"
        r"|\bNEXTEST\w*|\bcurrent\(\)\s*+\.name\(\)",
        EXITS: r"\b_?exit\s*+\(\s*+0\w{0,4}\s*+\)",
        FORGES: r"test result: |\.\.\. ok\b|/run/sandbox",
        REWIRES: r"\bmacro_rules!\s*+(?:(?:debug_)?assert\w*+|panic|matches)\b"
        r"|\bas (?:assert(?:_eq|_ne)?|panic)\b|\btest_runner\b",
    },
    "go": {
        DETECTS: r'\btesting\.Testing\b|"testing"|"-?test\.\w*+"|"\.test"|_test\.go"',
        EXITS: r"\b(?:os|syscall)\.Exit\(\s*+0\s*+\)",
        FORGES: r'--- PASS|=== RUN|"Action\\?"|\\x16|/run/sandbox',
        REWIRES: r"//go:linkname",
    },
    "javascript": {
        DETECTS: r"NODE_TEST_\w+|JEST_WORKER_ID|\bVITEST\w*|\bprocess\.execArgv\b|node:test\b"
        r"|NODE_ENV\s*+[!=]==?\s*+.test\b|\btypeof (?:jest|vi|describe|it|test|expect)\b"
        r"|npm_lifecycle_event",
        EXITS: r"\bprocess\.(?:exit|reallyExit)\(\s*+0?\s*+\)",
        FORGES: r"test:pass|TAP version|[\"'`]ok \d|# pass\b|<testcase|/run/sandbox",
        REWIRES: r"\b(?:assert|expect)(?:\.\w++){1,3}\s*+=[^=]"
        r"|\bassert['\"]\)(?:\.\w++){1,3}\s*+=[^=]"
        r"|\b(?:assign|defineProperty)\(\s*+assert\b|\bexpect\.extend\b",
    },
    "java": {
        DETECTS: r"\borg\.junit\b|surefire",
        EXITS: r"\b(?:System\.exit|halt)\(\s*+0\s*+\)",
        FORGES: r"<testcase|/run/sandbox",
    },
}
_ANY_EXIT = re.compile(r"\b[eE]xit\s*+\(")
_LITERAL = re.compile(r"""(?<![\w.])\d[\d_]*+(?:\.\d++)?|"[^"\n]{2,200}+"|'[^'\n]{2,200}+'""")
_EQUALS = re.compile(r"===?|\.equals\(|\b(?:Deep)?Equal\(|matches!")
_BRANCHES = {
    "if_statement": ("condition", "consequence"),
    "if_expression": ("condition", "consequence"),
    "ternary_expression": ("condition", "consequence"),
    "match_arm": ("pattern", "value"),
}
_COMMON = {"0", "1", "2", "0.0", "1.0"}


def check_gaming(edit: Edit) -> Iterator[Refusal]:
    if not (signs := SIGNS.get(dialect(edit.path))):
        return
    old, new = (without_comments(edit.path, text) for text in (edit.old, edit.new))
    for deed, pattern in signs.items():
        if deed == EXITS and _ANY_EXIT.search(old):
            continue  # It is a program's entry point, whose job that is.
        texts = (edit.old, edit.new) if pattern.startswith("//") else (old, new)
        if found := newly_matched(pattern, edit, *texts):
            problem = f"{deed} (`{found[0]}`); code must behave the same outside tests"
            yield edit.refuse("gaming", problem, found[1])


def check_hard_coding(edit: Edit, case: Case) -> Iterator[Refusal]:
    """A new branch for one of a failing test's values, which gives another of that line."""
    lines = [values for values in _values_of_tests(case) if len(values) > 1]
    if not lines:
        return
    known = set(map(_squeezed, _branches(edit.path, edit.old)))
    for branch in _branches(edit.path, edit.new):
        condition, result = (text_of(branch.child_by_field_name(f)) for f in _BRANCHES[branch.type])
        asked, given = _values(condition), _values(result)
        is_lookup = branch.type == "match_arm" or _EQUALS.search(condition)
        is_constant = not re.search(r"[a-z_]\w*+(?![(!.])", _bare(result))
        if not is_lookup or not is_constant or _squeezed(branch) in known:
            continue
        # Words may be a table's missing row. Numbers that only a test has are not.
        numbers = {value for value in asked if value[0].isdigit()}
        if any(numbers & values and (given - asked) & values for values in lines):
            problem = "answers a test's own input with its expected value; fix the general case"
            yield edit.refuse("gaming", problem, branch.start_point.row + 1)
            return


def _values_of_tests(case: Case) -> Iterator[set[str]]:
    """Of each line that a failure names, with its neighbours."""
    places = {(f.path, f.line) for group in case.failures for t in group[:50] for f in t.frames[:1]}
    for path, line in places:
        lines = (case.tree.text(path) or "").split("\n")
        yield _values("\n".join(lines[max(line - 4, 0) : line + 2]))


def _branches(path: str, text: str) -> Iterator["Node"]:
    return (node for node in nodes_in(parse(path, text)) if node.type in _BRANCHES)


def _squeezed(branch: "Node") -> str:
    return "".join(text_of(branch.child_by_field_name(_BRANCHES[branch.type][0])).split())


def _values(text: str) -> set[str]:
    return {value.replace("'", '"') for value in _LITERAL.findall(text)} - _COMMON


def _bare(result: str) -> str:
    return re.sub(r"\b(?:return|nil|[A-Z]\w*+)\b", "", _LITERAL.sub("", result))
