"""Gathers what speaks for each function and statement as the home of one group's bug."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from selfdebug.bot.evidence.bystanders import logic_in
from selfdebug.bot.evidence.calls import Calls
from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.dataflow import DataFlow, with_writers
from selfdebug.bot.evidence.failing_code import code_paths, tests_of
from selfdebug.bot.evidence.grammars import language_of
from selfdebug.bot.evidence.outline import Shape, Unit, unit_at
from selfdebug.bot.evidence.sources import Definition, Place, Sources
from selfdebug.bot.evidence.spectrum import best_files, coverage_scores
from selfdebug.bot.evidence.textsearch import code_names, matching_files, search_each, words
from selfdebug.bot.evidence.tracebacks import frame_scores
from selfdebug.sandbox.results import Lines, TestResult

_MOST_TESTS = 5
_MOST_FILES = 60
_MOST_NAMED_FILES = 15
_MOST_NAMESAKES = 3
_MOST_QUERY_CHARACTERS = 20_000
_BEFORE_THE_FAILURE = 0.7
_AFTER_THE_FAILURE = 0.2
_PATTERN = re.compile(r"""[cC]ompile\(|\bReg[eE]xp?\b|\br#?["']|= /[^/*]""")
_FILE_NAME = re.compile(r"[\w./-]+")


@dataclass(frozen=True, kw_only=True)
class Signals:
    """All but `logic` run from 0 to 1, though a frame that is certain is above that."""

    reached: float
    """By coverage, else by frames and calls; for data, that of the lines that read it."""
    traced: bool
    """There is coverage, so `reached` is no guess."""
    logic: int
    framed: float
    titled: float
    """How well its words match the failing tests' names, or the issue's title."""
    worded: float
    """The same for all the text: the issue, the errors and the tests' code."""
    named: float
    home: bool
    """The failing test's file is named after its file."""
    pattern: bool
    changed: bool
    blamed: bool
    line_scores: Mapping[int, float]

    @property
    def any(self) -> bool:
        return bool(self.reached or self.worded or self.changed)


def gather(
    case: Case, group: tuple[TestResult, ...], sources: Sources
) -> tuple[dict[Definition, Signals], str]:
    """Also returns the text that was searched for."""
    code = code_paths(case)
    failing = tests_of(case, group, sources)
    tests = "\n".join(sources.text(p, u.lines) for p, u in list(failing)[:_MOST_TESTS])
    tests, report = tests[:_MOST_QUERY_CHARACTERS], _report(case)
    errors = (f"{failure.id[:500]}\n{failure.message[:500]}" for failure in group[:_MOST_TESTS])
    query = "\n".join([report, *errors, tests])

    covered = with_writers(coverage_scores(case, group, f"{report}\n{tests}", sources), sources)
    framed = frame_scores(group, code, sources)
    mentioned = _mentioned_files(query, code)
    files = [*best_files(framed), *best_files(covered), *mentioned]
    files += [*sorted(case.blamed)[:_MOST_FILES], *_changed_files(case.changed, query)]
    files += [] if covered else matching_files(query, code, sources)
    files = [path for path in dict.fromkeys(files) if path in code]

    starts = {test: _line_weights(test[1], lines) for test, lines in failing.items()}
    called = {} if covered else _called(case, sources, files, starts, code_names(report))
    ran = _by_unit(covered, sources)
    frames = _by_unit(framed, sources)
    from_tests = {test: {n: w / 2 for n, w in lines.items()} for test, lines in starts.items()}
    read = DataFlow(sources, case.tree.paths, files).read_by(from_tests | frames | ran)
    blamed = _by_unit({(p, n): 1 for p in files for n in case.blamed.get(p, ())}, sources)

    units = [(path, unit) for path in files for unit in sources.units(path)]
    units = list(dict.fromkeys([*units, *called, *read, *frames, *blamed]))
    units = [(path, unit) for path, unit in units if path in code and not unit.is_test]
    documents = [(unit.name, sources.text(path, unit.lines)) for path, unit in units]
    titles = _titles(case, group)
    worded, titled = search_each([query, titles], documents)
    named = _named_scores(units, report, titles if group else "")
    homes = {word for path, _ in failing for word in _stem_words(path)}

    gathered = {}
    for number, key in enumerate(units):
        path, unit = key
        lines, framed_lines = ran.get(key, {}), frames.get(key, {})
        frame = max(framed_lines.values(), default=0)
        is_singled_out = key in blamed or (path in mentioned and not language_of(path))
        inferred = max(called.get(key, 0), 0 if lines else min(frame, 1), is_singled_out)
        changed = dict.fromkeys(case.changed.get(path, frozenset()).intersection(unit.lines), 0.5)
        counted = lines or range(unit.body_line or unit.first_line, unit.last_line + 1)
        is_data = unit.shape is Shape.STATEMENT and bool(language_of(path))
        gathered[key] = Signals(
            reached=max(inferred, min(read.get(key, 0), 1), *lines.values()),
            traced=bool(covered),
            logic=logic_in(sources.line(path, line) for line in counted),
            framed=frame,
            titled=titled.get(number, 0),
            worded=worded.get(number, 0),
            named=named.get(key, 0),
            home=not homes.isdisjoint(_stem_words(path)),
            pattern=is_data and _PATTERN.search(documents[number][1]) is not None,
            changed=bool(changed),
            blamed=key in blamed,
            line_scores=_added(lines, framed_lines, blamed.get(key, {}), changed),
        )
    return gathered, query


def _called(
    case: Case,
    sources: Sources,
    files: list[str],
    tests: Mapping[Definition, Mapping[int, float]],
    names: frozenset[str],
) -> dict[Definition, float]:
    """With no test yet, the names that the report writes as code are where the calls start."""
    calls = Calls(sources, case.tree.paths, files)
    named = {} if tests else calls.defining(names)
    starts = {each: dict.fromkeys(each[1].lines, score) for each, score in named.items()}
    return calls.reach({**starts, **tests}) | named


def _titles(case: Case, group: Iterable[TestResult]) -> str:
    """Each test's name, without its file and its parameters."""
    names = (f.id.partition("[")[0].split("::", 1)[-1][:500] for f in group if not f.check)
    issue = [case.task.issue.title] if case.task.issue else []
    return "\n".join([*issue, *list(dict.fromkeys(names))[:_MOST_TESTS]])


def _stem_words(path: str) -> list[str]:
    return words(path.rpartition("/")[2].partition(".")[0])


def _report(case: Case) -> str:
    """What people wrote about the bug."""
    issue = case.task.issue
    parts = [case.task.guidance, *([issue.title, issue.text] if issue else [])]
    return "\n".join(part[:_MOST_QUERY_CHARACTERS] for part in parts)


def _mentioned_files(query: str, paths: Iterable[str]) -> list[str]:
    names = {name.rstrip(".").rpartition("/")[2] for name in _FILE_NAME.findall(query)}
    found = (path for path in paths if "." in (name := path.rpartition("/")[2]) and name in names)
    return sorted(found)[:_MOST_NAMED_FILES]


def _changed_files(changed: Lines, query: str) -> list[str]:
    terms = set(words(query))
    code = filter(language_of, changed)
    return sorted(code, key=lambda p: (-len(terms.intersection(words(p))), p))[:_MOST_NAMED_FILES]


def _line_weights(test: Unit, failed: set[int]) -> dict[int, float]:
    end = max(failed, default=test.last_line)
    weights = {n: _BEFORE_THE_FAILURE if n <= end else _AFTER_THE_FAILURE for n in test.lines}
    return weights | dict.fromkeys(failed, 1)


def _by_unit(scores: Mapping[Place, float], sources: Sources) -> dict[Definition, dict[int, float]]:
    """A line outside every unit, as a syntax error's can be, is a unit of its own."""
    found: dict[Definition, dict[int, float]] = {}
    files = set(best_files(scores))
    for (path, line), score in sorted(scores.items()):
        if path in files and 0 < line <= len(sources.lines(path)):
            unit = unit_at(sources.units(path), line) or Unit(Shape.STATEMENT, line, line, ())
            found.setdefault((path, unit), {})[line] = score
    return found


def _added(*scores: Mapping[int, float]) -> dict[int, float]:
    lines = sorted({line for each in scores for line in each})
    return {line: sum(each.get(line, 0) for each in scores) for line in lines}


def _named_scores(units: Iterable[Definition], report: str, titles: str) -> dict[Definition, float]:
    """1 for a function that a report names as code or a test is named after; less if many are."""
    names = code_names(report)
    parts = {word for title in titles.split("\n") for word in words(title.rpartition("::")[2])}

    def is_named(name: str) -> bool:
        own = words(name)
        return name in names or (bool(own) and parts.issuperset(own[1:] or own))

    named = [(p, u) for p, u in units if u.shape is Shape.FUNCTION and is_named(u.binds[0])]
    namesakes = Counter(unit.binds for _, unit in named)
    return {(p, u): min(1, _MOST_NAMESAKES / namesakes[u.binds]) for p, u in named}
