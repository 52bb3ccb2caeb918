"""Makes a flaky test fail on purpose, and measures how often it then does."""

import time
from calendar import isleap
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, timedelta
from itertools import count, cycle, islice
from typing import Unpack

from selfdebug.bot.diagnosis.baseline import Baseline, traced
from selfdebug.bot.diagnosis.reruns import narrow, source_of
from selfdebug.bot.records.run import Finding
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.results import InOrder, RunOptions, SuiteRun, TestResult
from selfdebug.sandbox.runner.runner import TestRunner
from selfdebug.sandbox.seeds import CLOCK, HASH, LOAD, Seeds

SEARCH_SECONDS = 300
"""For the search, and again for the measure of what it found."""
ENOUGH_FAILURES = 5
BATCH, MOST_RUNS = 10, 100
_FIRST_REPEATS, _LOADS, _LATE_REPEATS = 6, 5, 40
_ADVICE = (
    "Remove the cause, so that no timing, order, seed or date matters; it may lie in the test, "
    "which you may then edit. Retries, added or longer sleeps, and weaker assertions are refused."
)


@dataclass(frozen=True, kw_only=True)
class Strain:
    """A way to run a test that brings its failure out."""

    how: str
    """Completes "It fails ..."."""
    after: tuple[str, ...] = ()
    """The tests that run first."""
    load: bool = False
    moments: tuple[str, ...] = ()

    def order(self, tests: Sequence[str]) -> InOrder:
        return InOrder([*self.after, *tests])

    def seeds(self, names: Collection[str], start: int) -> Iterator[Seeds]:
        """No two runs share a seed, so that none can be fitted."""
        for number, moment in zip(count(start), cycle(self.moments or [""])):
            drawn = dict.fromkeys([*names, *[LOAD] * self.load], str(number))
            yield drawn | ({CLOCK: moment} if moment else {})


@dataclass(frozen=True, kw_only=True)
class StrainedRunner(TestRunner):
    """Runs the flaky tests as they were seen to fail, and the whole suite as usual."""

    tests: tuple[str, ...]
    strain: Strain
    example: Seeds
    """With which they failed."""
    names: tuple[str, ...]
    """Of the seeds that the runner takes."""
    failures: int
    runs: int

    @property
    def warm_command(self) -> str:
        return ""

    def run(
        self, changes: Changes, only: Collection[str] | None = None, **options: Unpack[RunOptions]
    ) -> SuiteRun:
        if only is not None and not set(only).isdisjoint(self.tests):
            options.setdefault("seeds", self.example)
        return super().run(changes, only, **options)


def awkward_moments(today: date) -> tuple[str, ...]:
    """In local time, and to come, so that nothing seems to be from the future."""
    year = today.year + 1
    leap = next(each for each in count(year) if isleap(each))
    sunday = date(year, 6, 7) - timedelta(date(year, 6, 7).isoweekday() % 7)
    return (
        f"{year}-05-14T23:59:59",
        f"{year}-12-31T23:59:59",
        f"{year}-01-31T12:30:30",
        f"{leap}-02-29T18:45:15",
        f"{year}-01-01T00:05:05",
        f"{sunday}T08:59:59",
        f"{sunday + timedelta(129)}T14:20:40",
    )


def provoke(
    runner: TestRunner,
    baseline: Baseline,
    tests: Sequence[str],
    tree: SourceTree,
    say: Callable[[str], None],
) -> tuple[TestRunner, Baseline]:
    """A runner and a baseline in which the tests are red; the given ones if they would not fail."""
    ran = (baseline.suite.passed | baseline.suite.failed).difference(baseline.lacking)
    tests = [test for test in tests if test in ran and not baseline.suite.results[test].collection]
    if not tests:
        return runner, baseline
    recipe = runner.environment.recipe
    is_python = framework_of(recipe).seeds
    names = tuple(baseline.suite.seeds) or ((HASH,) if is_python and HASH not in recipe.env else ())
    search = _Search(runner, tuple(tests), names, say)
    strain = search.find(list(baseline.suite.results), is_python=is_python)
    if strain is None:
        return runner, baseline
    # Counted afresh, since the runs that picked the strain were picked for failing.
    say(f"Counting how often it fails {strain.how}")
    search.deadline = time.monotonic() + SEARCH_SECONDS
    runs: list[bool] = []
    while not runs or (sum(runs) < ENOUGH_FAILURES and len(runs) < MOST_RUNS and search.has_time):
        runs += search.fails(strain, BATCH)
    if not any(runs):
        return runner, replace(baseline, flaky=tuple({*baseline.flaky, *tests}))
    example, red = max(reversed(search.failed), key=lambda each: len(each[1]))
    strained = StrainedRunner(
        **{each.name: getattr(runner, each.name) for each in fields(TestRunner)},
        tests=tuple(tests),
        strain=strain,
        example=example,
        names=names,
        failures=sum(runs),
        runs=len(runs),
    )
    summary = f"It is flaky: it failed in {sum(runs)} of {len(runs)} runs {strain.how}."
    earlier = (source_of(baseline.suite.results[test], tree) for test in strain.after[-3:])
    finding = Finding(summary=summary, details="\n\n".join([_ADVICE, *earlier]))
    baseline = _with_red(baseline, red, strain, finding)
    return strained, traced(strained, baseline, red, replace(baseline.suite, coverage={}))


def _with_red(
    baseline: Baseline, red: tuple[TestResult, ...], strain: Strain, finding: Finding
) -> Baseline:
    results = {test.id: test for test in red}
    others = (tuple(t for t in group if t.id not in results) for group in baseline.groups)
    needs = dict.fromkeys(results, strain.after) if strain.after else {}
    return replace(
        baseline,
        suite=replace(baseline.suite, results={**baseline.suite.results, **results}),
        groups=(red, *filter(None, others)),
        flaky=tuple(test for test in baseline.flaky if test not in results),
        order_dependent=baseline.order_dependent.difference(results).union(needs),
        needs={**{t: n for t, n in baseline.needs.items() if t not in results}, **needs},
        other_seeds=(),
        findings=(finding,),
    )


@dataclass
class _Search:
    runner: TestRunner
    tests: tuple[str, ...]
    names: tuple[str, ...]
    say: Callable[[str], None]
    deadline: float = field(default_factory=lambda: time.monotonic() + SEARCH_SECONDS)
    failed: list[tuple[Seeds, tuple[TestResult, ...]]] = field(default_factory=list)
    _runs: int = 0

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def fails(self, strain: Strain, times: int) -> Iterator[bool]:
        for seeds in islice(strain.seeds(self.names, self._runs + 1), times):
            self._runs += 1
            run = self.runner.run({}, strain.order(self.tests), seeds=seeds)
            if red := tuple(run.results[test] for test in self.tests if test in run.failed):
                self.failed.append((seeds, red))
            yield bool(red)

    def find(self, suite: list[str], *, is_python: bool) -> Strain | None:
        """The cheapest ways first."""
        alone = Strain(how="on its own" + ", each with another seed" * bool(self.names))
        loaded = Strain(how="with its threads and calls stalled, as on a busy machine", load=True)
        self.say("Trying to make it fail: by repeating it, then by load, order and clock")
        plain = sum(self.fails(alone, _FIRST_REPEATS)) / _FIRST_REPEATS
        if plain >= 0.5:
            return alone
        if is_python:
            under_load = sum(self.fails(loaded, _LOADS)) / _LOADS
            if plain or under_load:
                # A seed fails as often under load, so load is blamed only if it adds much.
                return loaded if not plain or under_load == 1 else alone
            if found := self._by_order(suite) or self._by_clock():
                return found
        late = (not self.has_time or failed for failed in self.fails(alone, _LATE_REPEATS))
        return alone if plain or (any(late) and self.failed) else None

    def _by_order(self, suite: list[str]) -> Strain | None:
        def fails_after(before: list[str]) -> bool:
            return self.has_time and all(self.fails(Strain(how="", after=tuple(before)), 2))

        others = [
            test for test in suite if test not in self.tests and not test.startswith("check: ")
        ]
        # A later test may undo what an earlier one left, so the other way round is tried too.
        before = narrow(others, fails_after) or narrow(others[::-1], fails_after)
        if not before:
            return None
        more = f" and {len(before) - 3:,} more" if len(before) > 3 else ""
        return Strain(how=f"after {', '.join(before[-3:])}{more}", after=tuple(before))

    def _by_clock(self) -> Strain | None:
        moments = awkward_moments(date.today())
        tries = (Strain(how="", moments=(moment,)) for moment in moments if self.has_time)
        bad = tuple(each.moments[0] for each in tries if all(self.fails(each, 2)))
        how = f"with the clock at the last instant of {' or '.join(bad[:2]).replace('T', ' ')}"
        return Strain(how=how, moments=bad) if bad else None
