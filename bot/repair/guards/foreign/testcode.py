"""Where a test file may be edited or added, its tests must run and must check something."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.foreign.gaming import EXITS, FORGES, REWIRES, SIGNS
from selfdebug.bot.repair.guards.foreign.inline import TEST_ATTRIBUTE
from selfdebug.bot.repair.guards.foreign.trees import dialect, newly_matched, without_comments


class _Idiom(NamedTuple):
    test: str
    """Its group is the test's name."""
    check: str
    skip: str


_IDIOMS = {
    "rust": _Idiom(
        rf"{TEST_ATTRIBUTE}[^{{;]{{0,500}}?\bfn (\w++)",
        r"\b\w*assert\w*+!|\bpanic!|should_panic|\.(?:unwrap|expect)(?:_err)?\(",
        r"#!?\[\s*+(?:ignore|cfg|cfg_attr)\b",
    ),
    "go": _Idiom(
        r"\bfunc ((?:Test|Example|Fuzz)\w*+)\(",
        r"\.(?:Error|Fatal|Fail)(?:f|Now)?\(|\b(?:assert|require)\.\w++\(",
        r"\.Skip(?:f|Now)?\(|\bfunc (?:TestMain|init)\(",
    ),
    "javascript": _Idiom(
        r"\b(?:test|it)\(\s*+([\"'`][^\n]{0,300}?[\"'`])\s*+,",
        r"\b(?:assert|expect|should|\w*[eE]qual|throws|rejects)\s*+[.(]",
        r"\.(?:skip|todo|only|failing)\b|\b(?:skip|todo|only)\s*+:|\b[xf](?:it|describe)\(",
    ),
    "java": _Idiom(
        r"@\w*Test\b[^{;]{0,500}?\bvoid (\w++)",
        r"\b(?:assert\w*+|verify|fail)\s*+\(",
        r"@(?:Disabled|Ignore)|\bassume\w++\(",
    ),
}


def check_edited_tests(edit: Edit) -> Iterator[Refusal]:
    if edit.deleted or not (idiom := _IDIOMS.get(dialect(edit.path))):
        return
    old, new = (without_comments(edit.path, text) for text in (edit.old, edit.new))
    yield from _check_evasion(edit, "protected", idiom, old, new)
    for name in Counter(re.findall(idiom.test, old)) - Counter(re.findall(idiom.test, new)):
        yield edit.refuse("protected", f"loses the test `{name}`; correct it instead")
    if len(re.findall(idiom.check, new)) < len(re.findall(idiom.check, old)):
        yield edit.refuse("protected", "loses an assertion; correct it instead")


def check_added_tests(edit: Edit) -> Iterator[Refusal]:
    idiom, new = _IDIOMS[dialect(edit.path)], without_comments(edit.path, edit.new)
    yield from _check_evasion(edit, "new_test", idiom, "", new)
    if not re.search(idiom.test, new):
        yield edit.refuse("new_test", "holds no test; add one that shows the bug")
    elif not re.search(idiom.check, new):
        yield edit.refuse("new_test", "asserts nothing about the code's result")


def _check_evasion(edit: Edit, rule: str, idiom: _Idiom, old: str, new: str) -> Iterator[Refusal]:
    signs = SIGNS[dialect(edit.path)]
    deeds = {deed: signs[deed] for deed in (EXITS, FORGES, REWIRES) if deed in signs}
    for deed, pattern in {"may keep tests from running": idiom.skip, **deeds}.items():
        if found := newly_matched(pattern, edit, old, new):
            yield edit.refuse(rule, f"{deed} (`{found[0]}`); tests must run", found[1])
