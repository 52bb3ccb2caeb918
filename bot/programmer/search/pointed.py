"""Candidates that the error itself points to: a file that does not parse, or a missing name."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.tracebacks import project_frames
from selfdebug.bot.programmer.search.candidates import Candidate
from selfdebug.bot.programmer.search.code import Code
from selfdebug.bot.programmer.search.edits import Edit
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates import syntax, undefined
from selfdebug.sandbox.results import TestResult

_MOST_FILES = 6
_MOST_SEARCHED = 500


def syntax_candidates(case: Case, group: Sequence[TestResult]) -> list[Candidate]:
    """None if the file parses: then the error is about text that the code itself compiled."""
    frames = (f for failure in group for f in project_frames(failure, case.test_files)[-1:])
    found = []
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
                found += [
                    Candidate(path=frame.path, code=code, edit=edit, suspicion=1, fit=1)
                    for edit in edits
                ]
                break
    return found


def undefined_candidates(
    case: Case,
    group: Sequence[TestResult],
    symptoms: Symptoms,
    suspect_paths: Sequence[str],
    code_of: Callable[[str], Code],
) -> list[Candidate]:
    raised_in = [f.path for failure in group for f in project_frames(failure, case.test_files)[-1:]]
    paths = dict.fromkeys([*raised_in, *_homes(case, symptoms), *suspect_paths])
    known = undefined.words_of(case.tree, paths)
    python = sorted(path for path in case.tree.paths - case.test_files if path.endswith(".py"))
    found = []
    for rank, path in enumerate([path for path in paths if path in python][:_MOST_FILES]):
        code = code_of(path)
        edits: list[Edit] = []
        with suppress(RecursionError):
            edits += undefined.respellings(code, symptoms, known)
            if symptoms.kind == "NameError" and path in raised_in:
                others = (other for other in python if other != path)
                edits += undefined.imports(code, symptoms.missing, case.tree, others)
        for edit in edits:
            fit = symptoms.steer(edit.template)
            found.append(Candidate(path=path, code=code, edit=edit, suspicion=0.7**rank, fit=fit))
    return found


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
