"""Applies the templates to the suspect code, and ranks the edits by place, template and error."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.spectrum import count_runs
from selfdebug.bot.evidence.suspects import rank_suspects
from selfdebug.bot.evidence.tracebacks import project_frames
from selfdebug.bot.programmer.search import (
    guards,
    names,
    operators,
    statements,
    syntax,
    undefined,
    values,
)
from selfdebug.bot.programmer.search.code import Code, Function, Located
from selfdebug.bot.programmer.search.edits import Edit
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.sandbox.results import TestResult

_TEMPLATES = (
    operators.comparisons,
    operators.arithmetic,
    operators.logic,
    values.constants,
    values.bounds,
    values.conversions,
    names.look_alikes,
    names.wrong_names,
    names.arguments,
    statements.returns,
    statements.exceptions,
    statements.deletions,
    guards.early_exits,
    guards.inline_guards,
)
_MOST_SUSPECTS = 15
_MOST_NODES = 400
"""In one suspect, from its likeliest lines."""
_MOST_FILES = 6
_MOST_SEARCHED = 500
_MOST_CANDIDATES = 3000
_RIVAL_NATURALNESS = 0.25
_BROAD_EDIT_PENALTY = 0.35
_SAME_LINE = 0.93
"""Each edit of a line makes the next one less likely, so that no line takes all the time."""


@dataclass(frozen=True)
class Candidate:
    path: str
    where: str
    """The suspect's name; empty for an edit that the error itself points to."""
    code: Code
    edit: Edit
    score: float

    @property
    def line(self) -> int:
        return self.code.line_at(self.edit.start)

    @property
    def text(self) -> str:
        return self.edit.apply(self.code.text)

    @property
    def naturalness(self) -> float:
        return self.edit.prior / (1 + max(0, self.edit.growth) / 40)

    def rivals(self, other: "Candidate") -> bool:
        """Whether it is in the same suspect, and natural enough to be worth naming beside it."""
        same_place = (self.path, self.where) == (other.path, other.where)
        return same_place and self.naturalness >= _RIVAL_NATURALNESS * other.naturalness


def rank_candidates(case: Case, group: Sequence[TestResult]) -> list[Candidate]:
    """Best first. Some may not compile, which is cheaper to find out just before a try."""
    symptoms = Symptoms.of(group)
    if symptoms.is_syntax and (found := list(_syntax_candidates(case, group))):
        return _spread(found, symptoms)
    suspects = [s for s in _suspects(case, group) if s.path.endswith(".py")][:_MOST_SUSPECTS]
    paths = dict.fromkeys([*(s.path for s in suspects), *_homes(case, symptoms)])
    codes = {path: Code(case.tree.text(path) or "") for path in paths}
    traced = any(failure.id in case.coverage for failure in group)
    red = {failure.id for failures in case.failures for failure in failures}
    passing = [lines for test, lines in case.coverage.items() if test not in red]
    found = list(_undefined_candidates(case, group, symptoms, codes)) if symptoms.missing else []
    for rank, suspect in enumerate(suspects):
        code = codes[suspect.path]
        lines = range(suspect.first_line, suspect.last_line + 1)
        code = code if code.module else code.narrowed(lines)
        likelihood = (suspect.score / (suspects[0].score or 1)) ** 1.5 / (1 + 0.1 * rank)
        passes = count_runs(((suspect.path, line) for line in lines), passing)
        with suppress(RecursionError):
            for node, share in _likely_nodes(code, suspect, traced):
                # An edit that changes the result for most inputs would break the passing tests.
                broad = (1 + passes[suspect.path, node.lineno]) ** -_BROAD_EDIT_PENALTY
                for edit in (e for template in _TEMPLATES for e in template(code, node, symptoms)):
                    score = likelihood * share * (1 if edit.narrow else broad)
                    found.append(Candidate(suspect.path, suspect.name, code, edit, score))
    return _spread(found, symptoms)


def _suspects(case: Case, group: Sequence[TestResult]) -> Sequence[Suspect]:
    if len(case.failures) == 1 and case.suspects:
        return case.suspects
    others = {f.id for failures in case.failures for f in failures} - {f.id for f in group}
    coverage = {test: lines for test, lines in case.coverage.items() if test not in others}
    return rank_suspects(replace(case, failures=(tuple(group),), coverage=coverage, suspects=()))


def _spread(found: Sequence[Candidate], symptoms: Symptoms) -> list[Candidate]:
    weighed = [
        replace(c, score=c.score * c.edit.prior * symptoms.steer(c.edit.template)) for c in found
    ]
    earlier: Counter[tuple[str, int]] = Counter()
    spread = []
    for candidate in sorted(weighed, key=lambda c: -c.score):
        place = candidate.path, candidate.line
        spread.append(replace(candidate, score=candidate.score * _SAME_LINE ** earlier[place]))
        earlier[place] += 1
    return sorted(spread, key=lambda c: -c.score)[:_MOST_CANDIDATES]


def _likely_nodes(code: Code, suspect: Suspect, traced: bool) -> list[tuple[Located, float]]:
    """Each node with its share of the suspicion. Lines that no failing test ran have none."""
    scores = suspect.line_scores
    best = max(scores.values(), default=0)
    shares = []
    for node in code.editable(range(suspect.first_line, suspect.last_line + 1)):
        statement = code.statement_of(node)
        score = _score(node, statement, suspect)
        in_body = code.function_of(statement) is not None
        if score or not (traced and in_body and best):
            shares.append((node, 0.3 + 0.7 * score / best if best else 1.0))
    return sorted(shares, key=lambda pair: -pair[1])[:_MOST_NODES]


def _score(node: Located, statement: ast.stmt, suspect: Suspect) -> float:
    scores = suspect.line_scores
    own = scores.get(node.lineno) or (
        0 if isinstance(statement, Function) else scores.get(statement.lineno, 0)
    )
    if own and isinstance(statement, ast.If | ast.While | ast.For | ast.Try):
        # Passing tests run a condition too, yet it is what lets the failing ones into a branch.
        inside = range(statement.lineno, (statement.end_lineno or 0) + 1)
        return max(own, 0.9 * max(score for line, score in scores.items() if line in inside))
    return own


def _syntax_candidates(case: Case, group: Sequence[TestResult]) -> Iterator[Candidate]:
    """Nothing if the file parses: then the error is about text that the code itself compiled."""
    frames = (f for failure in group for f in project_frames(failure, case.test_files)[-1:])
    for frame in dict.fromkeys(frames):
        whole = Code(case.tree.text(frame.path) or "")
        if whole.module:
            continue
        around = (s for s in case.suspects if s.path == frame.path)
        spans = (range(s.first_line, s.last_line + 1) for s in around)
        # The rest of the file may be too new for this interpreter to vouch for.
        for code in [whole, *(whole.narrowed(span) for span in spans if frame.line in span)]:
            edits = list(filter(code.compiles_with, syntax.slips(code, frame.line)))
            if edits and not code.module:
                yield from (
                    Candidate(path=frame.path, where="", code=code, edit=e, score=1) for e in edits
                )
                break


def _homes(case: Case, symptoms: Symptoms) -> list[str]:
    """The files of the module or class that the error says lacks a name."""
    found = re.search(r"(?:from|module|object) '([\w.]+)'|'(\w+)' object", symptoms.message)
    if not (found and symptoms.missing):
        return []
    owner = found[1] or found[2]
    stem = owner.replace(".", "/")
    python = sorted(path for path in case.tree.paths - case.test_files if path.endswith(".py"))
    modules = [p for p in python if f"/{p}".endswith((f"/{stem}.py", f"/{stem}/__init__.py"))]
    defines = re.compile(rf"class {re.escape(owner)}\b")
    classes = (p for p in python[:_MOST_SEARCHED] if defines.search(case.tree.text(p) or ""))
    return (modules or list(classes))[:_MOST_FILES]


def _undefined_candidates(
    case: Case, group: Sequence[TestResult], symptoms: Symptoms, codes: dict[str, Code]
) -> Iterator[Candidate]:
    raised_in = [f.path for failure in group for f in project_frames(failure, case.test_files)[-1:]]
    paths = dict.fromkeys([*raised_in, *_homes(case, symptoms), *codes])
    known = undefined.words_of(case.tree, codes)
    python = sorted(path for path in case.tree.paths - case.test_files if path.endswith(".py"))
    for rank, path in enumerate([path for path in paths if path in codes][:_MOST_FILES]):
        code = codes[path]
        edits: list[Edit] = []
        with suppress(RecursionError):
            edits += undefined.respellings(code, symptoms, known)
            if symptoms.kind == "NameError" and path in raised_in:
                others = (other for other in python if other != path)
                edits += undefined.imports(code, symptoms.missing, case.tree, others)
        for edit in edits:
            yield Candidate(path=path, where="", code=code, edit=edit, score=0.7**rank)
