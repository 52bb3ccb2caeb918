"""Lists what else the suspects' files define, so that a model can call it or look it up."""

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.excerpts import printable
from selfdebug.bot.evidence.outline import Shape, Unit
from selfdebug.bot.evidence.references import is_overload
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.tokens import clip_and_fence, estimate_tokens
from selfdebug.sandbox.results import Lines

_MOST_FILES = 3
_MOST_CHARACTERS = 100
_FENCE_TOKENS = 4
_NOT_THE_HEADER = ("@", "#", "/", "*")


def outline_of_the_rest(case: Case, sources: Sources, shown: Lines, tokens: int) -> str:
    """The first lines of definitions that are not shown, nearest to each file's best suspect."""
    centres: dict[str, int] = {}
    for suspect in case.suspects[:_MOST_FILES]:
        centres.setdefault(suspect.path, suspect.first_line)
    parts: list[str] = []
    room = tokens - _FENCE_TOKENS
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
