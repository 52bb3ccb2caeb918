"""Packs what is known about a bug into Markdown, within a budget of tokens."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from selfdebug.bot.diagnosis.bug import Bug, Suspect
from selfdebug.bot.diagnosis.failures import describe_failures, list_failures
from selfdebug.bot.diagnosis.outline import Definition, Sources
from selfdebug.bot.diagnosis.references import References, is_overload, module_name
from selfdebug.bot.diagnosis.test_code import code_paths, tests_of
from selfdebug.bot.diagnosis.textsearch import IDENTIFIER, search, words
from selfdebug.bot.diagnosis.tokens import clip_and_fence, estimate_tokens, fence
from selfdebug.sandbox.languages.registry import grammar_for_path, language_for_path
from selfdebug.sandbox.languages.syntax import Shape, Unit, unit_at
from selfdebug.sandbox.results import Frame, Lines, TestResult

_WINDOW = 6
"""Lines on each side of a line of interest."""
_MOST_WINDOWS = 40
_SMALL_GAP = 3
"""A gap of this many lines costs less to show than a new heading does."""
_MOST_IMPORT_TOKENS = 200
_HEADING = re.compile(r"### (.+) \(lines (\d{1,9})-(\d{1,9})\)")


class Excerpts:
    def __init__(self, sources: Sources, tokens: int) -> None:
        self._sources = sources
        self._tokens = tokens
        self._shown: dict[str, frozenset[int]] = {}
        self._costs: dict[str, int] = {}

    @property
    def room(self) -> int:
        return self._tokens - sum(self._costs.values())

    def add(self, path: str, lines: Iterable[int], most: int | None = None) -> bool:
        """Show all of these lines too, if they fit the room left and cost at most `most`."""
        length = len(self._sources.lines(path))
        shown = self._shown.get(path, frozenset()) | {n for n in lines if 1 <= n <= length}
        if shown == self._shown.get(path):
            return True
        cost = estimate_tokens(self._render(path, shown) + "\n\n")
        allowed = self.room if most is None else min(most, self.room)
        if not shown or cost - self._costs.get(path, 0) > allowed:
            return False
        self._shown[path], self._costs[path] = shown, cost
        return True

    def add_unit(self, path: str, unit: Unit, interest: Mapping[int, float], most: int) -> bool:
        """A whole unit under its class line or, if that costs too much, its best windows."""
        if self.add(path, unit.code_lines, most):
            return True
        start = [line for line in unit.lines_with_headers if line < unit.first_line + 2]
        floor = self.room - most
        best = sorted(interest, key=lambda line: (-interest[line], line)) or unit.lines[::_WINDOW]
        added = False
        for line in best[:_MOST_WINDOWS]:
            window = [n for n in range(line - _WINDOW, line + _WINDOW + 1) if n in unit.lines]
            if not self.add(path, [*start, *window], self.room - floor):
                # With nothing else to show, one line is better than none.
                return added or (not self._shown and self.add(path, [line], most))
            added = True
        return added

    def add_imports(self, path: str, most: int = _MOST_IMPORT_TOKENS) -> None:
        units = self._sources.units(path)
        lines = [n for u in units if u.shape is Shape.IMPORT and not u.classes for n in u.lines]
        self.add(path, lines, min(most, _MOST_IMPORT_TOKENS))

    def among(self, path: str, lines: Iterable[int]) -> list[int]:
        """Those of the lines that are shown."""
        return [line for line in lines if line in self._shown.get(path, ())]

    def render(self) -> str:
        return "\n\n".join(self._render(path, shown) for path, shown in self._shown.items())

    def _render(self, path: str, shown: frozenset[int]) -> str:
        grammar = grammar_for_path(path)
        language = grammar.name if grammar else ""
        return "\n\n".join(
            f"### {printable(path)} (lines {span[0]}-{span[-1]})\n"
            + fence(self._sources.text(path, span) + "\n", language)
            for span in _spans(shown)
        )


def lines_shown(prompt: str) -> Lines:
    """Which lines of which files a prompt shows. A heading inside a fence is only text."""
    shown: dict[str, set[int]] = {}
    ticks = ""
    for line in prompt.split("\n"):
        if ticks:
            ticks = "" if line == ticks else ticks
        elif line.startswith("```"):
            ticks = line[: len(line) - len(line.lstrip("`"))]
        elif found := _HEADING.fullmatch(line):
            shown.setdefault(found[1], set()).update(range(int(found[2]), int(found[3]) + 1))
    return {path: frozenset(lines) for path, lines in shown.items()}


def printable(path: str) -> str:
    """A file's name may hold a line break, and must not start a line of its own in a prompt."""
    return path if path.isprintable() else ascii(path)


def _spans(lines: frozenset[int]) -> Iterator[range]:
    first = last = 0
    for line in sorted(lines):
        if first and line - last > _SMALL_GAP + 1:
            yield range(first, last + 1)
            first = 0
        first, last = first or line, line
    if first:
        yield range(first, last + 1)


# Suspect code, with the small definitions that it depends on.

_LEADERS = 3
_MOST_LEADS = 6
_LEAD_TOKENS = 500
_TINY_FILE_TOKENS = 200
_WORTH_SHOWING = 0.02
"""As a share of the best suspect's score. Code below it would only distract."""
_FIRST_SHARE = 0.6
_LEAST_TOKENS = 300
_HEADING_TOKENS = 20
_SMALL_FILE_TOKENS = 400
_CONSTANT_TOKENS = 100
_HELPER_TOKENS = 200
_SURROUNDINGS_SHARE = 0.05
_AROUND_A_STRAY = 3
_HOPS = 2
_MOST_DEPENDENCIES = 40
_TEST_TOKENS_READ = 4000
_MOST_NAMED = 20
_MOST_NAMESAKES = 2
_QUOTED_FILE = re.compile(r"""["']([\w./-]{1,200}\.\w{1,12})(?=\\?["'])""")


def suspect_code(bug: Bug, sources: Sources, tokens: int) -> str:
    """Excerpts run in the order of their file, so a first line gives the ranking."""
    if not bug.suspects:
        return ""
    names = [f"{s.name[:60]} (line {s.first_line})" for s in bug.suspects[:_LEADERS]]
    guess = f"A rough guess at where to start, often wrong: {printable(', '.join(names))}.\n\n"
    guess = guess if tokens >= 500 else ""
    packer = _Packer(bug, sources, tokens - estimate_tokens(guess))
    leaders, least = bug.suspects[:_LEADERS], _WORTH_SHOWING * bug.suspects[0].score
    rest = [(n, s) for n, s in enumerate(bug.suspects) if n >= _LEADERS and s.score >= least]

    # The leaders go in whatever they cost; the rest by what they promise for their size.
    shown = [suspect for rank, suspect in enumerate(leaders) if packer.add(suspect, rank)]
    _add_named_files(bug, sources, packer.excerpts, tokens // 3)
    for suspect in shown:
        packer.add_surroundings(suspect, int(tokens * _SURROUNDINGS_SHARE))
    for rank, suspect in sorted(rest, key=lambda each: -packer.worth(each[1], each[0])):
        packer.add(suspect, rank)
    for suspect in shown:
        packer.add_surroundings(suspect, tokens // 4)
    code = packer.excerpts.render()
    return code and guess + code


def _leads(bug: Bug, sources: Sources, tokens: int) -> str:
    """For a model that can read on: where the suspects are, and the code of the first alone."""
    least = _WORTH_SHOWING * bug.suspects[0].score if bug.suspects else 0
    suspects = [suspect for suspect in bug.suspects[:_MOST_LEADS] if suspect.score >= least]
    places = (f"{s.path}:{s.first_line}-{s.last_line} {s.name[:60]}".strip() for s in suspects)
    listed = _block("\n".join(map(printable, places)), tokens // 2)
    tokens -= estimate_tokens(listed + "\n\n")
    packer = _Packer(bug, sources, min(tokens, 2 * _LEAD_TOKENS))
    _add_named_files(bug, sources, packer.excerpts, _LEAD_TOKENS)
    for suspect in suspects[:1]:
        packer.add_first(suspect)
    return "\n\n".join(filter(None, [listed, packer.excerpts.render()]))


def _add_named_files(bug: Bug, sources: Sources, excerpts: Excerpts, tokens: int) -> None:
    """Templates and the like that the failing tests or their helpers name: coverage misses them."""
    tests = failing_tests(bug, sources, _TEST_TOKENS_READ)
    others = sorted(path for path in code_paths(bug) if not language_for_path(path))
    floor = excerpts.room - tokens
    for name in list(dict.fromkeys(_QUOTED_FILE.findall(tests)))[:_MOST_NAMED]:
        name = bug.tree.real(name.removeprefix("./").lstrip("/"))
        for path in [p for p in others if f"/{p}".endswith(f"/{name}")][:_MOST_NAMESAKES]:
            lines = sources.lines(path)
            matches = search(tests, (("", line) for line in lines))
            interest = {offset + 1: score for offset, score in matches.items()}
            whole = Unit(Shape.STATEMENT, 1, len(lines), ())
            excerpts.add_unit(path, whole, interest, excerpts.room - floor)


class _Packer:
    def __init__(self, bug: Bug, sources: Sources, tokens: int) -> None:
        self.excerpts = Excerpts(sources, tokens)
        self._sources = sources
        self._tokens = tokens
        self._references = References(sources, code_paths(bug))
        failing = (failure.id for group in bug.failures for failure in group)
        self._runs = [bug.coverage[test] for test in failing if test in bug.coverage]

    def worth(self, suspect: Suspect, rank: int) -> float:
        """The odds that it holds the bug, for each token that it takes."""
        code = (self._sources.line(suspect.path, n) for n in self._unit(suspect).code_lines)
        cost = min(estimate_tokens("\n".join(code)), self._most(rank))
        return suspect.score**2 / (cost + _HEADING_TOKENS)

    def add(self, suspect: Suspect, rank: int) -> bool:
        path, unit = suspect.path, self._unit(suspect)
        if rank == 0:  # Its docstring says what it should do.
            self.excerpts.add(path, unit.lines_with_headers, self._tokens // 3)
        return self.excerpts.add_unit(path, unit, suspect.line_scores, self._most(rank))

    def add_first(self, suspect: Suspect) -> None:
        """All of a tiny file, or of a short suspect. Pieces of one would only be read again."""
        path, unit, excerpts = suspect.path, self._unit(suspect), self.excerpts
        whole = range(1, len(self._sources.lines(path)) + 1)
        if not excerpts.add(path, whole, _TINY_FILE_TOKENS):
            excerpts.add(path, unit.lines_with_headers, _LEAD_TOKENS)

    def add_surroundings(self, suspect: Suspect, most: int) -> None:
        """What it uses, its docstring, its file's imports, and all of a small file."""
        path, unit, excerpts = suspect.path, self._unit(suspect), self.excerpts
        floor = excerpts.room - most
        lines = sorted(unit.lines, key=lambda line: -suspect.line_scores.get(line, 0))
        used = self._references.used_by(path, unit, excerpts.among(path, lines))
        excerpts.add_imports(path, most // 2)
        for _ in range(_HOPS):
            added = [d for d in used[:_MOST_DEPENDENCIES] if self._add_definition(*d, floor)]
            used = [d for p, u in added for d in self._references.used_by(p, u, u.lines)]
        excerpts.add(path, unit.lines, excerpts.room - floor)
        whole = range(1, len(self._sources.lines(path)) + 1)
        excerpts.add(path, whole, min(_SMALL_FILE_TOKENS, excerpts.room - floor))

    def _most(self, rank: int) -> int:
        """No suspect may crowd out the next ones, and the likelier get more room."""
        share = _FIRST_SHARE / (rank + 1) ** 0.5
        return max(int(self._tokens * share), min(self._tokens, _LEAST_TOKENS))

    def _unit(self, suspect: Suspect) -> Unit:
        around = unit_at(self._sources.units(suspect.path), suspect.first_line)
        if around and around.last_line == suspect.last_line:
            return around
        first, last = suspect.first_line - _AROUND_A_STRAY, suspect.last_line + _AROUND_A_STRAY
        return Unit(Shape.STATEMENT, max(1, first), last, ())

    def _add_definition(self, path: str, unit: Unit, floor: int) -> bool:
        if unit.shape is Shape.CLASS:
            return False
        if unit.shape is Shape.FUNCTION and not self._may_have_run(path, unit.lines):
            return False
        most = _HELPER_TOKENS if unit.shape is Shape.FUNCTION else _CONSTANT_TOKENS
        return self.excerpts.add(path, unit.code_lines, min(most, self.excerpts.room - floor))

    def _may_have_run(self, path: str, lines: Collection[int]) -> bool:
        return not self._runs or any(
            not run[path].isdisjoint(lines) for run in self._runs if path in run
        )


# What else the suspects' files define, so that a model can call it or look it up.

_MOST_FILES = 3
_MOST_CHARACTERS = 100
_BARE_FENCE_TOKENS = 4
_NOT_THE_HEADER = ("@", "#", "/", "*")


def _outline_of_the_rest(bug: Bug, sources: Sources, shown: Lines, tokens: int) -> str:
    """The first lines of definitions that are not shown, nearest to each file's best suspect."""
    centres: dict[str, int] = {}
    for suspect in bug.suspects[:_MOST_FILES]:
        centres.setdefault(suspect.path, suspect.first_line)
    parts: list[str] = []
    room = tokens - _BARE_FENCE_TOKENS
    for number, (path, centre) in enumerate(centres.items()):
        hidden = [
            unit
            for unit in sources.units(path)
            if unit.shape is Shape.FUNCTION
            and not (unit.is_test or is_overload(sources.line(path, unit.first_line)))
            and unit.first_line not in shown.get(path, ())
        ]
        hidden.sort(key=lambda unit: abs(unit.first_line - centre))
        share = room if number == len(centres) - 1 else room * 2 // 3
        part = _listed(path, hidden, sources, share)
        room -= estimate_tokens(part + "\n")
        parts.append(part)
    text = "\n".join(filter(None, parts))
    return text and clip_and_fence(text, tokens)


def _listed(path: str, units: list[Unit], sources: Sources, tokens: int) -> str:
    entries: dict[int, str] = {}
    tokens -= estimate_tokens(printable(path) + "\n")
    for unit in units:
        new = dict(_entry(path, each, sources) for each in (*unit.classes, unit))
        tokens -= sum(estimate_tokens(new[line] + "\n") for line in new.keys() - entries.keys())
        if tokens < 0:
            break
        entries |= new
    return "\n".join([printable(path), *(entries[n] for n in sorted(entries))]) if entries else ""


def _entry(path: str, unit: Unit, sources: Sources) -> tuple[int, str]:
    headers = (
        n for n in unit.lines if not sources.line(path, n).lstrip().startswith(_NOT_THE_HEADER)
    )
    line = next(headers, unit.first_line)
    header = sources.line(path, line).strip()[:_MOST_CHARACTERS]
    return line, f"{line}: {'  ' * len(unit.classes)}{header}"


# Test code: the failing tests with their inputs, or a test to imitate.

_MOST_TESTS = 4
_MOST_INPUTS = 20
_MOST_TEST_FILES = 300
_MOST_SUSPECTS = 5
_MODEL_TOKENS = 500
_WORDS_WEIGHT = 0.2
"""The best match with the issue's words is worth less than one use of the first suspect."""
_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class", "setup")
_FIXTURE = re.compile(r"^[ \t]*@[\w.]*fixture\b", re.MULTILINE)


def failing_tests(bug: Bug, sources: Sources, tokens: int, *, fill: bool = True) -> str:
    """The tests of the first group, the helpers in their tracebacks, and with `fill` the inputs."""
    tests = tests_of(bug, bug.failures[0], sources) if bug.failures else {}
    wanted = {
        (path, unit): dict.fromkeys(sorted(lines), 1.0)
        for (path, unit), lines in tests.items()
        if path in bug.test_files or unit.is_test
    }
    shown = list(wanted.items())[:_MOST_TESTS]
    excerpts = Excerpts(sources, tokens)
    for (path, unit), interest in shown:
        most = tokens * 2 // 3 if len(wanted) > 1 else tokens
        # A test's docstring says what is meant.
        if not excerpts.add(path, unit.lines_with_headers, most):
            excerpts.add_unit(path, unit, interest, most)
    for (path, unit), interest in shown[:1] if fill else ():
        _add_inputs(bug, sources, excerpts, (path, unit), interest)
        excerpts.add_imports(path)
    return excerpts.render()


def _add_inputs(
    bug: Bug, sources: Sources, excerpts: Excerpts, test: Definition, failed: Mapping[int, float]
) -> None:
    """Constants, helpers and fixtures: what the failing line uses, then what comes before it."""
    path, unit = test
    references = References(sources, bug.test_files)
    named = set(IDENTIFIER.findall(bug.failures[0][0].message[:500]))
    before = range(max(failed, default=unit.last_line), unit.first_line - 1, -1)
    direct = references.used_by(path, unit, failed)
    others = [*_fixtures(references, sources, test), *references.used_by(path, unit, before)]
    for inputs in (direct, others):
        floor = excerpts.room // 3 if inputs is direct else excerpts.room * 2 // 3
        for file, definition in inputs[:_MOST_INPUTS]:
            if not (file in bug.test_files or definition.is_test):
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


def model_test(bug: Bug, sources: Sources, tokens: int) -> str:
    """From the file that best tests the suspects, while no test reproduces the issue."""
    if bug.failures or bug.task.issue is None:
        return ""
    suspects = bug.suspects[:_MOST_SUSPECTS]
    paths = sorted(p for p in bug.test_files if language_for_path(p) and "conftest" not in p)
    paths.sort(key=lambda path: -_kinship(suspects, path, ""))
    texts = {path: "\n".join(sources.lines(path)) for path in paths[:_MOST_TEST_FILES]}
    texts = {path: text for path, text in texts.items() if text}
    texts = {path: text for path, text in texts.items() if "def test" in text} or texts
    if not texts:
        return ""
    matches = search(f"{bug.task.issue.title}\n{bug.task.issue.text[:5000]}", texts.items())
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


# Local variables.

_NEARBY_LINES = 5


def _frames_with_values(bug: Bug) -> list[Frame]:
    """Of the failure that the prompt describes first."""
    frames = bug.failures[0][0].frames if bug.failures else ()
    return [frame for frame in frames if frame.values]


def _local_values(bug: Bug, sources: Sources, tokens: int, terse: bool = False) -> str:
    """First those that a failing line or the lines just above it use, innermost frame first.

    With `terse`, only those of the failing lines themselves, outside the tests.
    """
    frames = _frames_with_values(bug)
    wanted = []
    for number, frame in enumerate(frames):
        above = (sources.line(frame.path, frame.line - back) for back in range(_NEARBY_LINES))
        used = [set(IDENTIFIER.findall(line)) for line in above]
        for name, value in frame.values:
            distance = next((n for n, names in enumerate(used) if name in names), _NEARBY_LINES)
            if terse and (distance or name == "self" or frame.path in bug.test_files):
                continue
            wanted.append((distance, -number, f"    {name} = {printable(value)}"))
    shown: dict[int, list[str]] = {}
    room = tokens - _BARE_FENCE_TOKENS
    for _, key, line in sorted(wanted, key=lambda each: each[:2]):
        frame = frames[-key]
        heading = [] if -key in shown else [f"{frame.path}:{frame.line} in {frame.function}"]
        if (cost := estimate_tokens("\n".join([*heading, line, ""]))) <= room:
            shown.setdefault(-key, heading).append(line)
            room -= cost
    text = "\n".join(line for number in sorted(shown) for line in shown[number])
    return text and clip_and_fence(text, tokens)


# The whole context.

_FENCE_TOKENS = 6
_MOST_OTHER_GROUPS = 8
_VALUES_SHARE = 0.04
_OUTLINE_SHARE = 0.03
_ROOMY = 3000
MOST_NOTES_TOKENS = 10_000
_NOTES, _VALUES = "The repo's AGENTS.md", "Local variables at the failure"
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,16}\b|(?<= id=')\d{8,20}(?=')")
_GOAL = (
    "The failures are grouped by likely cause. The goal is to turn one whole group green, "
    "best this first one, and to break no passing test.\n"
)

Writer = Callable[[int], str]
"""Writes a section's body within so many tokens."""


def pack_context(
    bug: Bug, tokens: int, *, fill: bool = True, whole_notes: bool = False, list_files: bool = True
) -> str:
    """Each section may use a share of the budget, and the suspect code gets all that is left.

    Without `fill` the suspects are only listed, but for the first. With `whole_notes`, AGENTS.md
    comes on top of the budget.
    """
    sources = Sources(bug.tree)
    room = tokens

    def section(title: str, share: float, write: Writer) -> str:
        nonlocal room
        heading = f"## {title}\n"
        allowed = min(room, int(tokens * share)) - estimate_tokens(heading + "\n\n")
        body = write(allowed) if allowed > 0 else ""
        if not body or estimate_tokens(body) > allowed:
            return ""
        room -= estimate_tokens(f"{heading}{body}\n\n")
        return heading + body

    # A small budget goes mostly to the error, as nothing can be done without it.
    error_share = 0.2 if tokens >= 2000 else 0.4
    issue_share = 0.15 if bug.failures else 0.35
    if whole_notes:
        notes = _agent_notes(bug, MOST_NOTES_TOKENS)
        notes = notes and f"## {_NOTES}\n{notes}"
    else:
        notes = section(_NOTES, 0.08, lambda n: _agent_notes(bug, n))
    command = f"cd {shlex.quote(bug.directory)}\n" * bool(bug.directory) + bug.test_command
    before = [
        section("Issue", issue_share, lambda n: _issue(bug, n)),
        section("Test command", 0.08, lambda n: _block(command, min(n, 100), "sh")),
        section("Failing tests", error_share, lambda n: _first_group(bug, n, not fill)),
        section("Other groups of failures", 0.07, lambda n: _other_groups(bug, n)),
        section(
            "Source of the failing tests",
            0.18 if fill else 0.5,
            lambda n: failing_tests(bug, sources, n, fill=fill),
        ),
        section("An existing test file, as a model", 0.12, lambda n: model_test(bug, sources, n)),
    ]
    if not fill:
        code = section("Suspects, by a rough ranking", 1, lambda n: _leads(bug, sources, n))
        values = section(_VALUES, _VALUES_SHARE / 3, lambda n: _local_values(bug, sources, n, True))
        return "\n\n".join(filter(None, [notes, *before, code, values]))
    files = section("Files", 0.02, lambda n: _file_list(bug, n)) if list_files else ""
    # Values may differ from run to run, so they come last, and their length moves nothing else.
    for_values = min(room, int(tokens * _VALUES_SHARE)) if _frames_with_values(bug) else 0
    room -= for_values
    for_outline = int(tokens * _OUTLINE_SHARE) if tokens >= _ROOMY else 0
    code = section("Suspect code", 1, lambda n: suspect_code(bug, sources, n - for_outline))
    rest = section(
        "Other definitions in those files, by line",
        2 * _OUTLINE_SHARE,
        lambda n: _outline_of_the_rest(bug, sources, lines_shown(code), n),
    )
    room = for_values
    values = section(_VALUES, 1, lambda n: _local_values(bug, sources, n))
    return "\n\n".join(filter(None, [notes, *before, code, rest, files, values]))


def _block(text: str, tokens: int, language: str = "") -> str:
    return clip_and_fence(text, tokens, language) if text.strip() else ""


def _issue(bug: Bug, tokens: int) -> str:
    issue = bug.task.issue
    if issue is None:
        return ""
    # A report that came without a title has its own start, perhaps cut short, as one.
    start = " ".join(issue.text[:2000].split()).lstrip("# ")
    repeats = start.startswith(issue.title.removesuffix("…").strip())
    whole = issue.text if repeats else f"{issue.title}\n\n{issue.text}"
    return _block(whole.strip(), tokens)


def _steady(group: Iterable[TestResult]) -> list[TestResult]:
    """Memory addresses differ from run to run. Each gets a number, so that they still compare."""
    steady = []
    for failure in group:
        seen: dict[str, str] = {}

        def number(found: re.Match[str], seen: dict[str, str] = seen) -> str:
            return seen.setdefault(found[0], str(len(seen) + 1))

        texts = {name: getattr(failure, name) for name in ("message", "details", "output")}
        changes: dict[str, Any] = {name: _ADDRESS.sub(number, text) for name, text in texts.items()}
        steady.append(replace(failure, **changes))
    return steady


def _first_group(bug: Bug, tokens: int, terse: bool) -> str:
    if not bug.failures:
        return ""
    goal = _GOAL if len(bug.failures) > 1 else ""
    tokens -= estimate_tokens(goal)
    return goal + _block(
        describe_failures(_steady(bug.failures[0]), tokens - _FENCE_TOKENS, terse=terse), tokens
    )


def _other_groups(bug: Bug, tokens: int) -> str:
    others = bug.failures[1:]
    shown = others[: min(_MOST_OTHER_GROUPS, max(1, tokens // 80))]
    parts = [
        f"Group {number}:\n{list_failures(_steady(group), (tokens - 20) // len(shown) - 5)}"
        for number, group in enumerate(shown, 2)
    ]
    if len(others) > len(shown):
        parts.append(f"... and {len(others) - len(shown)} more groups")
    return _block("\n".join(parts), tokens)


def _agent_notes(bug: Bug, tokens: int) -> str:
    """The root's AGENTS.md, then those on the way to the first suspect."""
    folders = PurePosixPath(bug.suspects[0].path if bug.suspects else "file").parents
    notes = (bug.tree.text(str(folder / "AGENTS.md")) for folder in reversed(folders))
    text = "\n\n".join(filter(None, notes))
    is_cut = estimate_tokens(fence(text, "markdown")) > tokens
    cut = f"Cut to {tokens:,} tokens:\n" if is_cut else ""
    block = _block(text, tokens - estimate_tokens(cut), "markdown")
    return block and cut + block


def _file_list(bug: Bug, tokens: int) -> str:
    """Files of code, those beside the suspects first."""
    near = {suspect.path.rpartition("/")[0] for suspect in bug.suspects[:3]}
    paths = sorted(
        (path for path in bug.tree.paths if language_for_path(path)),
        key=lambda p: (p.rpartition("/")[0] not in near, p in bug.test_files, p.count("/"), p),
    )
    shown: list[str] = []
    room = tokens - _FENCE_TOKENS - estimate_tokens(f"... and {len(paths)} more")
    for path in map(printable, paths):
        room -= estimate_tokens(path + "\n")
        if room < 0:
            break
        shown.append(path)
    more = [f"... and {len(paths) - len(shown)} more"] if len(shown) < len(paths) else []
    return fence("\n".join([*sorted(shown), *more])) if shown else ""
