"""Chooses the test code for a prompt: failing tests with their inputs, or a test to imitate."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.excerpts import Excerpts, printable
from selfdebug.bot.evidence.failing_code import tests_of
from selfdebug.bot.evidence.grammars import language_of
from selfdebug.bot.evidence.outline import Shape, Unit
from selfdebug.bot.evidence.references import References, module_name
from selfdebug.bot.evidence.sources import Definition, Sources
from selfdebug.bot.evidence.textsearch import IDENTIFIER, search, words

_MOST_TESTS = 4
_MOST_INPUTS = 20
_MOST_TEST_FILES = 300
_MOST_SUSPECTS = 5
_MODEL_TOKENS = 500
_WORDS_WEIGHT = 0.2
"""The best match with the issue's words is worth less than one use of the first suspect."""
_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class", "setup")
_FIXTURE = re.compile(r"^[ \t]*@[\w.]*fixture\b", re.MULTILINE)


def failing_tests(case: Case, sources: Sources, tokens: int) -> str:
    """The tests of the first group, the helpers in their tracebacks, and then their inputs."""
    tests = tests_of(case, case.failures[0], sources) if case.failures else {}
    wanted = {
        (path, unit): dict.fromkeys(sorted(lines), 1.0)
        for (path, unit), lines in tests.items()
        if path in case.test_files or unit.is_test
    }
    shown = list(wanted.items())[:_MOST_TESTS]
    excerpts = Excerpts(sources, tokens)
    for (path, unit), interest in shown:
        excerpts.add_unit(path, unit, interest, tokens * 2 // 3 if len(wanted) > 1 else tokens)
    for (path, unit), interest in shown[:1]:
        _add_inputs(case, sources, excerpts, (path, unit), interest)
        excerpts.add_imports(path)
    return excerpts.render()


def _add_inputs(
    case: Case, sources: Sources, excerpts: Excerpts, test: Definition, failed: Mapping[int, float]
) -> None:
    """Constants, helpers and fixtures: what the failing line uses, then what comes before it."""
    path, unit = test
    references = References(sources, case.test_files)
    named = set(IDENTIFIER.findall(case.failures[0][0].message[:500]))
    before = range(max(failed, default=unit.last_line), unit.first_line - 1, -1)
    direct = references.used_by(path, unit, failed)
    others = [*_fixtures(references, sources, test), *references.used_by(path, unit, before)]
    for inputs in (direct, others):
        floor = excerpts.room // 3 if inputs is direct else excerpts.room * 2 // 3
        for file, definition in inputs[:_MOST_INPUTS]:
            if not (file in case.test_files or definition.is_test):
                continue
            whole = _with_members(sources.units(file), definition)
            lines = sources.lines(file)
            interest = {
                number: len(shared)
                for number in whole.lines
                if (shared := named.intersection(IDENTIFIER.findall(lines[number - 1])))
            }
            excerpts.add_unit(file, whole, interest, excerpts.room - floor)


def _fixtures(references: References, sources: Sources, test: Definition) -> Iterator[Definition]:
    path, unit = test
    for name in _SET_UP if unit.classes else ():
        yield from references.defined_in(path, name, unit.classes)
    signature = sources.text(path, unit.lines).partition("def ")[2].partition(")")[0]
    conftests = [(str(folder / "conftest.py"), ()) for folder in PurePosixPath(path).parents]
    for name in IDENTIFIER.findall(signature)[1:_MOST_INPUTS]:
        nearest_first = [
            (file, found)
            for file, classes in [(path, unit.classes), (path, ()), *conftests]
            for _, found in references.defined_in(file, name, classes)
            if _FIXTURE.search(sources.text(file, found.lines))
        ]
        yield from nearest_first[:1]


def _with_members(units: Sequence[Unit], unit: Unit) -> Unit:
    if unit.shape is not Shape.CLASS:
        return unit
    ends = [member.last_line for member in units if unit in member.classes]
    return replace(unit, last_line=max(ends, default=unit.last_line))


def model_test(case: Case, sources: Sources, tokens: int) -> str:
    """From the file that best tests the suspects, while no test reproduces the issue."""
    if case.failures or case.task.issue is None:
        return ""
    suspects = case.suspects[:_MOST_SUSPECTS]
    paths = sorted(p for p in case.test_files if language_of(p) and "conftest" not in p)
    paths.sort(key=lambda path: -_kinship(suspects, path, ""))
    texts = {path: "\n".join(sources.lines(path)) for path in paths[:_MOST_TEST_FILES]}
    texts = {path: text for path, text in texts.items() if text}
    texts = {path: text for path, text in texts.items() if "def test" in text} or texts
    if not texts:
        return ""
    matches = search(f"{case.task.issue.title}\n{case.task.issue.text[:5000]}", texts.items())
    scores = {
        path: _kinship(suspects, path, text) + _WORDS_WEIGHT * matches.get(number, 0)
        for number, (path, text) in enumerate(texts.items())
    }
    path = max(scores, key=scores.__getitem__)

    excerpts = Excerpts(sources, min(tokens, _MODEL_TOKENS))
    excerpts.add_imports(path)
    functions = (unit for unit in sources.units(path) if unit.shape is Shape.FUNCTION)
    tests = [u for u in functions if u.is_test or u.binds[0].lower().startswith("test")]
    tests.sort(key=lambda test: -_kinship(suspects, test.name, sources.text(path, test.lines)))
    for test in tests[:_MOST_TESTS]:
        if excerpts.add(path, test.lines_with_headers):
            break
    for unit in sources.units(path):
        if not excerpts.add(path, range(1, unit.last_line + 1)):
            break
    return excerpts.render() or printable(path)


def _kinship(suspects: Sequence[Suspect], title: str, text: str) -> float:
    """How far a test or its file is named after the suspects, and uses them."""
    title_words = set(words(title.rpartition("/")[2]))
    score = 0.0
    for rank, suspect in enumerate(suspects, 1):
        name = suspect.name.rpartition(".")[2]
        uses = len(re.findall(rf"\b{re.escape(name)}\b", text)) if name in text else 0
        is_namesake = not title_words.isdisjoint(words(name)[:1])
        is_for_module = not title_words.isdisjoint(words(module_name(suspect.path))[:1])
        score += (uses / (uses + 2) + is_namesake + is_for_module / 2) / rank**2
    return score
