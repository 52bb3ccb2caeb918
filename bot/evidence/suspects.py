"""Ranks the code that may hold the bug, by traceback, coverage, data read and text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from selfdebug.bot.evidence.bystanders import is_accessor, printing_lines
from selfdebug.bot.evidence.calls import Calls
from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.failing_code import code_paths, tests_of
from selfdebug.bot.evidence.grammars import language_of
from selfdebug.bot.evidence.outline import Shape, Unit, unit_at
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.spectrum import Place, count_runs, ochiai, places
from selfdebug.bot.evidence.textsearch import IDENTIFIER, code_names, search, words
from selfdebug.bot.evidence.tracebacks import SYNTAX_KINDS, project_frames
from selfdebug.sandbox.results import TestResult

MOST_SUSPECTS = 60

_TRACEBACK_WEIGHT = 0.6
_OUTER_FRAME = 0.6
"""A frame's score, as a share of that of the frame that it called."""
_CALLBACK_FRAME = 0.3
_TEXT_WEIGHT = 0.6
_NOT_RUN = 0.3
"""What a match in text is still worth for a function that the failing tests never entered."""
_BYSTANDER = 0.3
"""What is left of the score of an accessor, or of code that ran only to print the failure."""
_MOST_NAMESAKES = 3
_READ = 0.8
"""A statement's score, as a share of that of the line that reads its name."""
_LATER_GROUP = 0.6
_MOST_GROUPS = 4
_MOST_TESTS = 5
_MOST_FILES = 60
_MOST_FILES_BY_TEXT = 15
_MOST_SEARCHED_CHARACTERS = 8_000_000
_MOST_QUERY_CHARACTERS = 20_000
_ATTRIBUTE_READ = re.compile(r"\._?(\w+)\b(?! ?=[^=])")
# Storing an argument under its own name, as a constructor does, decides nothing.
_ATTRIBUTE_SET = re.compile(r"\s*\w+\._?(\w+) ?[-+*/|]?=(?!=| ?\1$)")
_FILE_NAME = re.compile(r"[\w./-]+")

Key = tuple[str, Unit]


def rank_suspects(case: Case) -> tuple[Suspect, ...]:
    """Best first, and never in a test file. Later groups of failures count for less."""
    sources = Sources(case.tree)
    best: dict[tuple[str, int], Suspect] = {}
    for number, group in enumerate(case.failures[:_MOST_GROUPS] or [()]):
        for suspect in _rank_group(case, group, sources):
            score = suspect.score * (_LATER_GROUP if number else 1)
            key = suspect.path, suspect.first_line
            if key not in best or score > best[key].score:
                best[key] = replace(suspect, score=score)
    ranked = sorted(best.values(), key=lambda s: (-s.score, s.path, s.first_line))
    return tuple(ranked[:MOST_SUSPECTS])


def _rank_group(case: Case, group: Sequence[TestResult], sources: Sources) -> list[Suspect]:
    failing = tests_of(case, tuple(group), sources)
    tests = "\n".join(sources.text(p, u.lines) for p, u in list(failing)[:_MOST_TESTS])
    tests = tests[:_MOST_QUERY_CHARACTERS]
    query = _query(case, group, tests)
    report = _report(case)
    covered = _coverage_scores(case, group, f"{report}\n{tests}", sources)
    scores = dict(covered)
    for place, score in _traceback_scores(case, group).items():
        scores[place] = scores.get(place, 0) + score * (_TRACEBACK_WEIGHT if covered else 1)

    scores |= _writer_scores(scores, sources)

    files = _files(case, scores, query, sources)
    starts = {(p, u): {n: 1 if n in at else 0.7 for n in u.lines} for (p, u), at in failing.items()}
    called = {} if covered else Calls(sources, case.tree.paths, files).reach(starts)
    code = code_paths(case)
    files = list(dict.fromkeys([*files, *(path for path, _ in called if path in code)]))
    keys = [(p, u) for p in files for u in sources.units(p) if not u.is_test]
    lines = {key: _scores_in(key, scores) for key in keys}
    lines |= _stray_lines(case, group, sources, scores)
    keys = list(lines)
    matches = search(query, ((u.name, sources.text(p, u.lines)) for p, u in keys))
    read = _read_scores(lines, tests, sources)
    named = _named_scores(keys, report)

    suspects = []
    for number, key in enumerate(keys):
        path, unit = key
        evidence = max([read.get(key, 0.0), 0.7 * called.get(key, 0.0), *lines[key].values()])
        text = _TEXT_WEIGHT * (matches.get(number, 0.0) + named.get(key, 0.0))
        if not language_of(path):
            text = _TEXT_WEIGHT  # It is here because the evidence names it.
        elif not evidence and (covered or unit.shape is Shape.IMPORT):
            text *= _NOT_RUN
        weight = _BYSTANDER if is_accessor(unit, sources.text(path, unit.lines)) else 1
        if evidence + text > 0:
            suspects.append(
                Suspect(
                    path=path,
                    first_line=unit.first_line,
                    last_line=unit.last_line,
                    name=unit.name,
                    score=(evidence + text) * weight,
                    line_scores=lines[key] or _matching_lines(key, query, sources),
                )
            )
    return suspects


def _report(case: Case) -> str:
    """What people wrote about the bug."""
    issue = case.task.issue
    parts = [case.task.guidance, *([issue.title, issue.text] if issue else [])]
    return "\n".join(part[:_MOST_QUERY_CHARACTERS] for part in parts)


def _query(case: Case, group: Sequence[TestResult], tests: str) -> str:
    parts = []
    for failure in group[:_MOST_TESTS]:
        parts += [failure.id, failure.message[:500]]
    return "\n".join([_report(case), *(part[:_MOST_QUERY_CHARACTERS] for part in parts), tests])


def _named_scores(keys: Iterable[Key], report: str) -> dict[Key, float]:
    """1 for a function that the report names as code, and less if many have that name."""
    names = code_names(report)
    named = [(p, u) for p, u in keys if u.shape is Shape.FUNCTION and u.binds[0] in names]
    namesakes = Counter(unit.binds for _, unit in named)
    return {(p, u): min(1, _MOST_NAMESAKES / namesakes[u.binds]) for p, u in named}


def _coverage_scores(
    case: Case, group: Sequence[TestResult], told: str, sources: Sources
) -> dict[Place, float]:
    """Ochiai's measure, scaled so that the best line has 1."""
    paths = [places(case.coverage[f.id], case.test_files) for f in group if f.id in case.coverage]
    failed = Counter(place for path in paths for place in path)
    failing = {failure.id for failures in case.failures for failure in failures}
    passed = count_runs(failed, (lines for t, lines in case.coverage.items() if t not in failing))
    scores = {place: ochiai(n, passed[place], len(paths)) for place, n in failed.items()}
    # Passing tests report nothing, so the lines that print would always look the most suspect.
    printing = printing_lines(failed, told, sources) & scores.keys()
    usual = max((score for place, score in scores.items() if place not in printing), default=1.0)
    for place in printing:
        scores[place] = _BYSTANDER * min(scores[place], usual)
    best = max(scores.values(), default=1.0)
    return {place: score / best for place, score in scores.items()}


def _traceback_scores(case: Case, group: Sequence[TestResult]) -> dict[Place, float]:
    scores: dict[Place, float] = {}
    for failure in group:
        frames = project_frames(failure, case.test_files)
        inward = dict.fromkeys((frame.path, frame.line) for frame in reversed(frames))
        certainty = 2.0 if failure.kind in SYNTAX_KINDS else 1.0
        innermost = next((frame for frame in reversed(failure.frames) if frame.in_repo), None)
        if innermost and innermost.path in case.test_files:
            # The test's own callback raised: these frames only carried the bad value to it.
            certainty = _CALLBACK_FRAME
        for depth, place in enumerate(inward):
            scores[place] = max(scores.get(place, 0), certainty * _OUTER_FRAME**depth)
    return scores


def _writer_scores(scores: Mapping[Place, float], sources: Sources) -> dict[Place, float]:
    """A line that set an attribute shares the suspicion of the lines in its file that read it."""
    texts = {(path, line): sources.text(path, range(line, line + 1)) for path, line in scores}
    read: dict[tuple[str, str], float] = {}
    for (path, line), text in texts.items():
        for name in _ATTRIBUTE_READ.findall(text):
            read[path, name] = max(read.get((path, name), 0), min(scores[path, line], 1))
    return {
        (path, line): max(scores[path, line], _READ * read.get((path, written[1]), 0))
        for (path, line), text in texts.items()
        if (written := _ATTRIBUTE_SET.match(text))
    }


def _files(case: Case, scores: Mapping[Place, float], query: str, sources: Sources) -> list[str]:
    """The files worth parsing: those that ran, that the evidence names or that match its words."""
    allowed = code_paths(case)
    ran = dict.fromkeys(path for path, _ in sorted(scores, key=lambda p: (-scores[p], p)))
    mentioned = {name.rstrip(".").rpartition("/")[2] for name in _FILE_NAME.findall(query)}
    named = sorted(p for p in allowed if "." in (n := p.rpartition("/")[2]) and n in mentioned)

    terms = set(words(query))
    python = sorted(path for path in allowed if language_of(path))
    python.sort(key=lambda path: (path not in ran, -len(terms.intersection(words(path)))))
    documents, room = [], _MOST_SEARCHED_CHARACTERS
    for path in python:
        documents.append((path, "\n".join(sources.lines(path))))
        room -= len(documents[-1][1])
        if room < 0:
            break
    if len(documents) > _MOST_FILES_BY_TEXT:
        matches = search(query, documents)
        python = [python[number] for number in sorted(matches, key=lambda n: -matches[n])]
    chosen = [*list(ran)[:_MOST_FILES], *named[:_MOST_FILES_BY_TEXT], *python[:_MOST_FILES_BY_TEXT]]
    return [path for path in dict.fromkeys(chosen) if path in allowed]


def _scores_in(key: Key, scores: Mapping[Place, float]) -> dict[int, float]:
    path, unit = key
    return {line: scores[path, line] for line in unit.lines if (path, line) in scores}


def _stray_lines(
    case: Case, group: Sequence[TestResult], sources: Sources, scores: Mapping[Place, float]
) -> dict[Key, dict[int, float]]:
    """Frames outside every unit, as a syntax error's position can be."""
    return {
        (frame.path, Unit(Shape.STATEMENT, frame.line, frame.line, ())): {
            frame.line: scores[frame.path, frame.line]
        }
        for failure in group
        for frame in project_frames(failure, case.test_files)[-1:]
        if 0 < frame.line <= len(sources.lines(frame.path))
        and not unit_at(sources.units(frame.path), frame.line)
    }


def _read_scores(
    lines: Mapping[Key, Mapping[int, float]], tests: str, sources: Sources
) -> dict[Key, float]:
    """Tables and constants are set on import, so coverage misses them: follow their names."""
    names = dict.fromkeys(IDENTIFIER.findall(tests), 0.5)

    def note(text: str, score: float) -> None:
        for name in IDENTIFIER.findall(text):
            names[name] = max(names.get(name, 0), score)

    for (path, _), scored in lines.items():
        for line, score in scored.items():
            note(sources.text(path, range(line, line + 1)), min(score, 1))
    statements = [key for key in lines if key[1].shape is Shape.STATEMENT]
    read = _bound_scores(statements, names)
    for (path, unit), score in read.items():
        note(sources.text(path, unit.lines), score)
    return _bound_scores(statements, names)


def _bound_scores(statements: Iterable[Key], names: Mapping[str, float]) -> dict[Key, float]:
    return {
        (path, unit): _READ * max(names.get(name, 0) for name in unit.binds)
        for path, unit in statements
        if not names.keys().isdisjoint(unit.binds)
    }


def _matching_lines(key: Key, query: str, sources: Sources) -> dict[int, float]:
    """Where to look in a long unit that has no line in the coverage or the traceback."""
    path, unit = key
    if len(unit.lines) < 10 or (unit.shape is Shape.FUNCTION and len(unit.lines) < 60):
        return {}
    lines = sources.text(path, unit.lines).split("\n")
    matches = search(query, (("", line) for line in lines))
    return {unit.first_line + offset: score for offset, score in matches.items()}
