"""Chooses the suspect code for a prompt, with the small definitions that it depends on."""

from collections.abc import Collection

from selfdebug.bot.evidence.bystanders import is_accessor, is_getter, is_word_list
from selfdebug.bot.evidence.case import Case, Suspect
from selfdebug.bot.evidence.excerpts import Excerpts, printable
from selfdebug.bot.evidence.outline import Shape, Unit, unit_at
from selfdebug.bot.evidence.references import References
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.tokens import estimate_tokens

_LEADERS = 3
_WORTH_SHOWING = 0.12
"""As a share of the best suspect's score. Code below it would only distract."""
_SMALL_FILE_TOKENS = 400
_CONSTANT_TOKENS = 100
_HELPER_TOKENS = 200
_SAMPLE_TOKENS = 200
_MOST_DULL = 3
_HOPS = 2
_MOST_DEPENDENCIES = 40


def suspect_code(case: Case, sources: Sources, tokens: int) -> str:
    """Excerpts run in the order of their file, so a first line gives the ranking."""
    leaders = [f"{s.name[:60]} (line {s.first_line})" for s in case.suspects[:_LEADERS]]
    guess = f"A rough guess at where to start, often wrong: {printable(', '.join(leaders))}.\n\n"
    guess = guess if tokens >= 500 else ""
    packer = _Packer(case, sources, tokens - estimate_tokens(guess))
    dull = []
    for rank, suspect in enumerate(case.suspects):
        if rank >= _LEADERS and suspect.score < _WORTH_SHOWING * case.suspects[0].score:
            break
        if rank >= _LEADERS and packer.is_dull(suspect):
            dull.append(suspect)
        else:
            packer.add(suspect, rank)
    for suspect in dull[:_MOST_DULL]:
        packer.add_sample(suspect)
    code = packer.excerpts.render()
    return code and guess + code


class _Packer:
    def __init__(self, case: Case, sources: Sources, tokens: int) -> None:
        self.excerpts = Excerpts(sources, tokens)
        self._sources = sources
        self._tokens = tokens
        self._references = References(sources, case.tree.paths - case.test_files)
        failing = (failure.id for group in case.failures for failure in group)
        self._runs = [case.coverage[test] for test in failing if test in case.coverage]

    def add(self, suspect: Suspect, rank: int) -> None:
        path, unit, tokens = suspect.path, self._unit(suspect), self._tokens
        # No suspect may crowd out the next ones, and the likelier get more room.
        most = max(tokens // (rank + 3), min(tokens, 400))
        if unit.shape is Shape.STATEMENT and path.endswith(".py") and self._runs:
            # Coverage cannot tell which row of a table matters, so it is whole if it can be.
            self.excerpts.add(path, unit.lines_with_headers, tokens // 4)
        if not self.excerpts.add_unit(path, unit, suspect.line_scores, most):
            return
        self._add_dependencies(path, unit, suspect, most // 2)
        if rank < _LEADERS:
            self.excerpts.add_imports(path)
            whole = range(1, len(self._sources.lines(path)) + 1)
            self.excerpts.add(path, whole, min(_SMALL_FILE_TOKENS, tokens // 8))

    def is_dull(self, suspect: Suspect) -> bool:
        unit = self._unit(suspect)
        text = self._sources.text(suspect.path, unit.lines)
        return is_getter(unit, text) or is_word_list(text)

    def add_sample(self, suspect: Suspect) -> None:
        unit = self._unit(suspect)
        self.excerpts.add_unit(suspect.path, unit, suspect.line_scores, _SAMPLE_TOKENS)

    def _unit(self, suspect: Suspect) -> Unit:
        around = unit_at(self._sources.units(suspect.path), suspect.first_line)
        shape, classes = (around.shape, around.classes) if around else (Shape.STATEMENT, ())
        return Unit(shape, suspect.first_line, suspect.last_line, (), classes)

    def _add_dependencies(self, path: str, unit: Unit, suspect: Suspect, most: int) -> None:
        """Small functions take `most` tokens together. A constant is so cheap that it is extra."""
        floor = self.excerpts.room - most
        lines = sorted(unit.lines, key=lambda line: -suspect.line_scores.get(line, 0))
        used = self._references.used_by(path, unit, self.excerpts.among(path, lines))
        for _ in range(_HOPS):
            added = [d for d in used[:_MOST_DEPENDENCIES] if self._add_definition(*d, floor)]
            used = [d for p, u in added for d in self._references.used_by(p, u, u.lines)]
        for definition in used[:_MOST_DEPENDENCIES]:
            self._add_definition(*definition, self.excerpts.room)

    def _add_definition(self, path: str, unit: Unit, floor: int) -> bool:
        if unit.shape is Shape.STATEMENT:
            return self.excerpts.add(path, unit.lines_with_headers, _CONSTANT_TOKENS)
        most = min(_HELPER_TOKENS, self.excerpts.room - floor)
        return (
            unit.shape is Shape.FUNCTION
            and self._may_have_run(path, unit.lines)
            and not is_accessor(unit, self._sources.text(path, unit.lines))
            and self.excerpts.add(path, unit.lines_with_headers, most)
        )

    def _may_have_run(self, path: str, lines: Collection[int]) -> bool:
        return not self._runs or any(
            not run[path].isdisjoint(lines) for run in self._runs if path in run
        )
