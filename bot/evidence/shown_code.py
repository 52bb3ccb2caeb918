"""Chooses the suspect code for a prompt, with the small definitions that it depends on."""

from collections.abc import Collection

from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.excerpts import Excerpts, printable
from selfdebug.bot.evidence.failing_code import code_paths
from selfdebug.bot.evidence.outline import Shape, Unit, unit_at
from selfdebug.bot.evidence.references import References
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.tokens import estimate_tokens

_LEADERS = 3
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


def suspect_code(case: Case, sources: Sources, tokens: int) -> str:
    """Excerpts run in the order of their file, so a first line gives the ranking."""
    if not case.suspects:
        return ""
    names = [f"{s.name[:60]} (line {s.first_line})" for s in case.suspects[:_LEADERS]]
    guess = f"A rough guess at where to start, often wrong: {printable(', '.join(names))}.\n\n"
    guess = guess if tokens >= 500 else ""
    packer = _Packer(case, sources, tokens - estimate_tokens(guess))
    leaders, least = case.suspects[:_LEADERS], _WORTH_SHOWING * case.suspects[0].score
    rest = [(n, s) for n, s in enumerate(case.suspects) if n >= _LEADERS and s.score >= least]

    # The leaders go in whatever they cost; the rest by what they promise for their size.
    shown = [suspect for rank, suspect in enumerate(leaders) if packer.add(suspect, rank)]
    for suspect in shown:
        packer.add_surroundings(suspect, int(tokens * _SURROUNDINGS_SHARE))
    for rank, suspect in sorted(rest, key=lambda each: -packer.worth(each[1], each[0])):
        packer.add(suspect, rank)
    for suspect in shown:
        packer.add_surroundings(suspect, tokens // 4)
    code = packer.excerpts.render()
    return code and guess + code


class _Packer:
    def __init__(self, case: Case, sources: Sources, tokens: int) -> None:
        self.excerpts = Excerpts(sources, tokens)
        self._sources = sources
        self._tokens = tokens
        self._references = References(sources, code_paths(case))
        failing = (failure.id for group in case.failures for failure in group)
        self._runs = [case.coverage[test] for test in failing if test in case.coverage]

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
