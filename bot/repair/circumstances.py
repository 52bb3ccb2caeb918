"""Tells people and the programmer which seed or which earlier test a failure needs."""

from collections.abc import Iterator

from selfdebug.bot.evidence.outline import unit_at
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.records.run import Finding
from selfdebug.bot.repair.red import Reruns
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.results import TestResult
from selfdebug.sandbox.seeds import Seeds, seeded

_MOST_SHOWN = 3
_MOST_CHARACTERS = 2000


def findings_of(reruns: Reruns, tree: SourceTree) -> Iterator[Finding]:
    if reruns.other_seeds:
        bad, good = _spelt(reruns.rig.seeds), _spelt(reruns.other_seeds[0])
        yield Finding(
            summary=f"It fails every time with {bad}, and passes with {good}.",
            details="A fix must hold with any seed.",
        )
    if chains := [(needs, test) for test, needs in reruns.needs.items() if needs]:
        needs, test = min(chains, key=lambda chain: len(chain[0]))
        shown, sources = needs[-_MOST_SHOWN:], Sources(tree)
        more = f" and {len(needs) - len(shown):,} more" if needs != shown else ""
        yield Finding(
            summary=f"{test} fails in this way only after {', '.join(shown)}{more}.",
            details="\n\n".join(_source(reruns.first.results[each], sources) for each in shown),
        )


def _spelt(seeds: Seeds) -> str:
    return " ".join(word for word in seeded("pytest", seeds).split() if word != "pytest")


def _source(test: TestResult, sources: Sources) -> str:
    unit = unit_at(sources.units(test.path), test.line) if test.line else None
    return (
        f"# {test.path}\n{sources.text(test.path, unit.lines)[:_MOST_CHARACTERS]}" if unit else ""
    )
