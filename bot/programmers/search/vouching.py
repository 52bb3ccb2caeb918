"""Decides whether more than the tests vouches for an edit."""

import ast
import builtins
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.failures import project_frames
from selfdebug.bot.diagnosis.loosening import Loosens, loosens
from selfdebug.bot.programmers.search.candidates import Candidate, restores
from selfdebug.bot.programmers.search.code import Code
from selfdebug.bot.programmers.search.edits import Template
from selfdebug.bot.programmers.search.symptoms import Symptoms
from selfdebug.bot.programmers.search.templates.names import BUILT_IN_NAMES, homes_of, words_of
from selfdebug.sandbox.languages.rules import FileEdit
from selfdebug.sandbox.results import TestResult

_CLOSE = 0.75
_SHORTEST_WORD = 3


def dictation(bug: Bug, group: Sequence[TestResult], candidate: Candidate) -> str:
    """How the error dictates the edit; empty if it does not."""
    symptoms, code, edit = Symptoms.of(group), candidate.code, candidate.edit
    [(start, end), text], name = edit.splices[0], symptoms.missing
    if edit.template is Template.SYNTAX:
        is_colon = start == end and text == ":"
        return "the line lacks its colon" if is_colon else ""
    if edit.template not in (Template.IMPORT, Template.SPELLING) or _is_bound(name, code):
        return ""
    others = sorted(p for p in bug.tree.paths - bug.test_files if p.endswith(".py"))
    if symptoms.kind == "NameError":
        known = {node.id for node in code.all_nodes if isinstance(node, ast.Name)}
        known |= {*dir(builtins), *_bound_names(code)}
        homes = homes_of(name, bug.tree, others)
    elif symptoms.kind == "AttributeError" and _has_one_owner(name, code):
        known, homes = words_of(bug.tree, others) | BUILT_IN_NAMES, set()
    else:
        return ""
    close = get_close_matches(name, sorted(known - {name}), 2, _CLOSE)
    if edit.template is Template.IMPORT:
        is_only = len(homes) == 1 and not any(_is_typo(name, other) for other in close)
        return f"`{name}` is not defined, and only one module has it" if is_only else ""
    if code.text[start:end] == name and close == [text] and not homes and _is_typo(name, text):
        return f"`{name}` does not exist, and `{text}` is the only name close to it"
    return ""


def _is_bound(name: str, code: Code) -> bool:
    """Then it is no misspelling, but is out of scope or not set yet."""
    attributes = (node for node in code.all_nodes if isinstance(node, ast.Attribute))
    is_set = any(node.attr == name and isinstance(node.ctx, ast.Store) for node in attributes)
    return is_set or name in _bound_names(code)


def _bound_names(code: Code) -> set[str]:
    names = set()
    for node in code.all_nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.alias(asname=str(name)):
                names.add(name)
            case _ if defined := getattr(node, "name", None):
                names.add(defined)
    return names


def _has_one_owner(name: str, code: Code) -> bool:
    """The error speaks of one object; another may really have the attribute."""
    uses = (n for n in code.all_nodes if isinstance(n, ast.Attribute) and n.attr == name)
    return len({(ast.dump(use.value), code.function_of(use)) for use in uses}) == 1


def _is_typo(wrong: str, right: str) -> bool:
    """One letter added, dropped or changed, or two swapped: `get` is no typo of `set`."""
    ones, others = wrong.split("_"), right.split("_")
    words = [pair for pair in zip(ones, others, strict=False) if pair[0] != pair[1]]
    if len(ones) != len(others) or len(words) != 1 or min(map(len, words[0])) < _SHORTEST_WORD:
        return False
    head = _common_start(*words[0])
    tail = _common_start(*(word[head:][::-1] for word in words[0]))
    one, other = (word[head : len(word) - tail] for word in words[0])
    is_one_edit = max(len(one), len(other)) == 1 or (len(one) == 2 and one == other[::-1])
    return head > 0 and is_one_edit and (one + other).isalpha()


def _common_start(one: str, other: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


GUESS = (
    "A search over repair templates found this patch, and nothing but the tests vouches for it. "
    "It may only fit the tests, so check that it does what the code is meant to do."
)
MAY_LOOSEN = "It may make a check let more through, so make sure that this is meant."


@dataclass(frozen=True)
class Grounds:
    reason: str = ""
    """What vouches for the edit, as a sentence."""
    doubts: tuple[str, ...] = ()


def grounds_for(
    bug: Bug, group: Sequence[TestResult], chosen: Candidate, rivals: Sequence[Candidate]
) -> Grounds:
    """`rivals` are the other edits that made the failing tests pass."""
    if how := dictation(bug, group, chosen):
        return Grounds(f"The error dictates this edit: {how}.")
    risky = loosening_by(chosen) or any(_was_refused(bug, failure) for failure in group)
    doubts = (MAY_LOOSEN,) if risky else ()
    if (
        bug.green
        and all(test.id in bug.green.passed for test in group)
        and restores(bug, chosen)
        and not any(restores(bug, rival) for rival in rivals if not _is_same(rival, chosen))
    ):
        commit = bug.green.commit[:7]
        return Grounds(
            f"This restores the statement as it was in commit {commit}, where the failing tests "
            "pass. Nothing else in its function has changed since.",
            doubts,
        )
    return Grounds(doubts=(GUESS, *doubts))


def loosening_by(candidate: Candidate) -> Loosens:
    if not candidate.code.module:
        return Loosens.NO
    return loosens(FileEdit(candidate.path, candidate.code.text, candidate.text))


def _was_refused(bug: Bug, failure: TestResult) -> bool:
    """Whether the test ended at one of the project's own checks, wherever the edit is."""
    return any(
        isinstance(node, ast.Raise | ast.Assert)
        and node.lineno <= frame.line <= (node.end_lineno or 0)
        for frame in project_frames(failure, bug.test_files)[-1:]
        for node in Code(bug.tree.text(frame.path) or "").all_nodes
    )


def _is_same(one: Candidate, other: Candidate) -> bool:
    modules = (each.code.module_with(each.edit) for each in (one, other))
    return one.path == other.path and len({m and ast.dump(m) for m in modules}) == 1
