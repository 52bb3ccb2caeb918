"""Tells red from flaky, and finds the seed or the order under which a failure is steady."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.diagnosis.failures import LIMIT_KINDS
from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.records.run import Finding
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.languages.syntax import unit_at
from selfdebug.sandbox.results import InOrder, SuiteRun, TestResult
from selfdebug.sandbox.runner.runner import WORTH_A_SANDBOX, TestRunner
from selfdebug.sandbox.seeds import HYPOTHESIS, XDIST, Seeds, is_seed, seeded

MAX_TRIALS = 40
_NEAREST = 200


def narrow(before: Sequence[str], fails_after: Callable[[list[str]], bool]) -> list[str] | None:
    """In their order. None if it does not fail even after all of them."""
    trials = 0

    def fails(places: list[int]) -> bool:
        nonlocal trials
        trials += 1
        return fails_after([before[place] for place in sorted(places)])

    def needed(kept: list[int], places: list[int]) -> list[int]:
        if len(places) == 1 or trials >= MAX_TRIALS:
            return places
        early, late = places[: len(places) // 2], places[len(places) // 2 :]
        for half in (late, early):
            if fails(kept + half):
                return needed(kept, half)
        of_early = needed(kept + late, early)
        return of_early + needed(kept + of_early, late)

    everyone = list(range(len(before)))
    tries = [everyone[-_NEAREST:], everyone] if len(before) > _NEAREST else [everyone]
    enough = next((places for places in tries if places and fails(places)), None)
    return None if enough is None else [before[place] for place in needed([], enough)]


RUNS = 3
"""How often a test must fail to count as red, and pass to count as green."""
MAX_SEEDS = 10
MAX_NARROWED = 3
_SEARCH_SECONDS = 120
# Whether each further run has the failing seed. A coin passes for a seed once in a thousand.
_CROSS_CHECK = (True, False, False, True, False, True, True, True, False, False)
_HYPOTHESIS_SEED = re.compile(r"(?:--hypothesis-seed=|@seed\()([0-9]{1,40})")


@dataclass
class Reruns:
    """Reruns of the tests that failed in `first`, or in CI."""

    runner: TestRunner
    first: SuiteRun
    red: dict[str, TestResult] = field(default_factory=dict)
    needs: dict[str, tuple[str, ...] | None] = field(default_factory=dict)
    """For a red test that fails so only after others: those, or None for the whole suite."""
    own_order: list[str] = field(default_factory=list)
    """Tests that fail in this order, which is not the one that the command steadily gives."""
    other_seeds: tuple[Seeds, ...] = ()
    _trials: list[tuple[Seeds, SuiteRun]] = field(default_factory=list)
    _cleared: dict[str, TestResult] = field(default_factory=dict)

    @property
    def flaky(self) -> tuple[str, ...]:
        failed = self.first.failed.union(*(run.failed for _, run in self._trials))
        seen = {test for _, run in self._trials for test in run.results} | self.first.failed
        return tuple(sorted((failed & seen) - self.red.keys() - self._cleared.keys()))

    @property
    def baseline(self) -> SuiteRun:
        return replace(self.first, results={**self.first.results, **self._cleared, **self.red})

    def confirm(self, tests: Collection[str]) -> None:
        """Red is what fails every time, alone as in the suite and whatever the seeds."""
        if not tests:
            return
        reruns = self._rerun(tests)
        self.compare(tests, reruns)
        self._clear_tracing(self.first.failed.intersection(*(run.passed for run in reruns)))

    def compare(self, tests: Collection[str], reruns: Sequence[SuiteRun]) -> None:
        for test in self.first.failures:
            if test.id in tests and all(test.id in run.failed for run in reruns):
                self.red[test.id] = test
                if all(_symptom(test) != _symptom(run.results[test.id]) for run in reruns):
                    self.needs[test.id] = None  # It needs what an earlier test sets up.

    def _rerun(self, tests: Collection[str]) -> list[SuiteRun]:
        seeds = [self._numbered(n) for n in range(1, RUNS)]
        runs = [partial(_run, tests, each) for each in seeds]
        is_slow = self.first.seconds > WORTH_A_SANDBOX
        reruns = [*self.runner.side_by_side(*runs)] if is_slow else [r(self.runner) for r in runs]
        self._trials += zip(seeds, reruns, strict=True)
        return reruns

    def _clear_tracing(self, tests: frozenset[str]) -> None:
        """A test that fails only when it is traced has passed."""
        seeds, untraced = self._trials[0]
        tests = tests.intersection(self.first.coverage)
        for _ in range(RUNS):
            if tests:
                tests &= self.runner.run({}, tests, coverage=True, seeds=seeds).failed
        self._cleared = {test: untraced.results[test] for test in tests}

    def chase_seed(self, tests: Collection[str], task: Task) -> None:
        """Hold the seeds with which one of `tests` fails, if it passes with others."""
        tests = set(tests).difference(self._cleared)
        if not tests or not self.first.seeds:
            return
        if from_ci := self._seeds_of_ci(task):
            self._try(tests, {**self.first.seeds, **from_ci})
            self._trials.insert(0, self._trials.pop())
        if not self._mixed(tests) and not tests.isdisjoint(self.flaky):
            again = self._try(tests, self.first.seeds)
            tests -= again.failed ^ self.first.failed
        for number in range(RUNS, MAX_SEEDS + 1):
            spent = sum(run.seconds for _, run in self._trials)
            unseen = tests.difference(self.flaky)
            if unseen and not self._mixed(tests) and spent < _SEARCH_SECONDS:
                self._try(unseen, self._numbered(number))
        if mixed := self._mixed(tests):
            self._cross_check(mixed[0], tests)

    def _cross_check(self, example: str, tests: set[str]) -> None:
        bad, shown = next((seeds, run) for seeds, run in self._trials if example in run.failed)
        good = next(seeds for seeds, run in self._trials if example in run.passed)
        tests = tests & shown.failed
        for is_bad in _CROSS_CHECK:
            run = self.runner.run({}, tests, seeds=bad if is_bad else good)
            tests &= run.failed if is_bad else run.passed
            if not tests:
                return
        self.red |= {test: shown.results[test] for test in sorted(tests)}
        self.runner = replace(self.runner, seeds=bad)
        self.other_seeds = (good, *(self._numbered(MAX_SEEDS + n) for n in range(1, RUNS + 1)))

    def chase_order(self, tests: Collection[str], task: Task) -> None:
        """Find what must run before those of `tests` that pass alone."""
        passing = set(tests).intersection(*(run.passed for _, run in self._trials[: RUNS - 1]))
        victims = [test for test in self.first.results if test in passing]
        victims = [test for test in victims if test not in self.red and test not in self._cleared]
        for victim in victims[:MAX_NARROWED]:
            if victim not in self.red:
                any(self._pin(victim, victims, *way) for way in self._orders(victim, task))
        # Importing a test file can pollute too, and no choice of tests shows that.
        left = self.first.failed.intersection(victims).difference(self.red)
        whole = replace(self.runner, seeds=self.runner.seeds or self._shuffling(self.first.seeds))
        for _ in range(RUNS - 1):
            left = left & whole.run({}).failed if left and self.runner.own_baseline else frozenset()
        if left:
            self.runner = whole
            self.red |= {test: self.first.results[test] for test in sorted(left)}
            self.needs |= dict.fromkeys(left)

    def narrow_set_up(self) -> None:
        """A test that fails otherwise when alone is run after the earlier ones of its file."""
        for test in [test for test, needs in self.needs.items() if needs is None][:MAX_NARROWED]:
            red, order = self.red[test], list(self.first.results)
            earlier = order[: order.index(test)]
            before = tuple(t for t in earlier if self.first.results[t].path == red.path)
            again = self.runner.run({}, InOrder([*before, test])) if before else None
            if again and test in again.failed and _symptom(again.results[test]) == _symptom(red):
                self.needs[test] = before

    def _orders(self, victim: str, task: Task) -> Iterator[tuple[list[str], Seeds | None]]:
        """Tests that may have run before it, and the seeds with which the command has them so."""
        order = list(self.first.results)
        is_steady = XDIST not in self.first.reorderers
        if victim in self.first.failed:
            seeds = self._shuffling(self.first.seeds)
            is_steady = is_steady and self.runner.seeds in ({}, seeds)
            yield order[: order.index(victim)], seeds if is_steady else None
            return
        if seeds := self._shuffling(self._seeds_of_ci(task)):
            as_in_ci = list(self.runner.run({}, seeds=seeds, run_seconds=0).unrun)
            if victim in as_in_ci:
                is_steady = is_steady and self.runner.seeds in ({}, seeds)
                yield as_in_ci[: as_in_ci.index(victim)], seeds if is_steady else None
        if task.passed:
            is_first = victim in local_ids([task.reported[0].test], order)[0]
            names = task.passed[: task.passed_first] if is_first else task.passed
            yield [t for ids in local_ids(names, order) for t in sorted(ids) if t != victim], None
        elif self.first.reorderers:
            yield [test for test in order if test != victim], None

    def _pin(self, victim: str, victims: list[str], order: list[str], seeds: Seeds | None) -> bool:
        runner = replace(self.runner, seeds=seeds) if seeds else self.runner
        before = narrow(
            order, lambda some: victim in runner.run({}, InOrder([*some, victim])).failed
        )
        if before is None:
            return False
        others = [test for test in victims if test not in (victim, *before, *self.red)]
        runs = [runner.run({}, InOrder([*before, victim, *others])) for _ in range(RUNS)]
        failed = runs[0].failed.intersection([victim, *others], *(run.failed for run in runs))
        if victim not in failed or victim not in runner.run({}, [victim]).passed:
            self._trials.append((runner.seeds, runs[0]))
            return False
        self.runner = runner
        self.red |= {test: runs[0].results[test] for test in sorted(failed)}
        self.needs |= {t: (*before, victim) if t != victim else tuple(before) for t in failed}
        if seeds is None:
            self.own_order += [test for test in (*before, victim) if test not in self.own_order]
        return True

    def _try(self, tests: Collection[str], seeds: Seeds) -> SuiteRun:
        self._trials.append((seeds, self.runner.run({}, tests, seeds=seeds)))
        return self._trials[-1][1]

    def _mixed(self, tests: Collection[str]) -> list[str]:
        runs = [run for _, run in self._trials]
        failed, passed = set[str](), set[str]()
        for run in runs:
            failed, passed = failed | run.failed, passed | run.passed
        return sorted(failed.intersection(passed, tests))

    def _numbered(self, number: int) -> Seeds:
        return dict.fromkeys(self.first.seeds, str(number))

    def _shuffling(self, seeds: Seeds) -> Seeds:
        return {name: seed for name, seed in seeds.items() if name in self.first.reorderers}

    def _seeds_of_ci(self, task: Task) -> Seeds:
        """Those that something here would use."""
        found = (_HYPOTHESIS_SEED.search(failure.details) for failure in task.reported)
        seeds = {HYPOTHESIS: next((seed[1] for seed in found if seed), ""), **dict(task.seeds)}
        return {n: seed for n, seed in seeds.items() if n in self.first.seeds and is_seed(n, seed)}


def _run(tests: Collection[str], seeds: Seeds, runner: TestRunner) -> SuiteRun:
    return runner.run({}, tests, seeds=seeds)


def _symptom(test: TestResult) -> object:
    if test.kind in LIMIT_KINDS or test.kind == "RecursionError":
        return "runaway"  # Where one is stopped is chance.
    return test.kind, [frame for frame in test.frames if frame.in_repo][-1:]


_MOST_SHOWN = 3
_MOST_CHARACTERS = 2000


def findings_of(reruns: Reruns, tree: SourceTree) -> Iterator[Finding]:
    if reruns.other_seeds:
        bad, good = _as_options(reruns.runner.seeds), _as_options(reruns.other_seeds[0])
        yield Finding(
            summary=f"It fails every time with {bad}, and passes with {good}.",
            details="A fix must hold with any seed.",
        )
    if chains := [(needs, test) for test, needs in reruns.needs.items() if needs]:
        needs, test = min(chains, key=lambda chain: len(chain[0]))
        shown = needs[-_MOST_SHOWN:]
        more = f" and {len(needs) - len(shown):,} more" if needs != shown else ""
        yield Finding(
            summary=f"{test} fails in this way only after {', '.join(shown)}{more}.",
            details="\n\n".join(source_of(reruns.first.results[each], tree) for each in shown),
        )


def _as_options(seeds: Seeds) -> str:
    return " ".join(word for word in seeded("pytest", seeds).split() if word != "pytest")


def source_of(test: TestResult, tree: SourceTree) -> str:
    sources = Sources(tree)
    unit = unit_at(sources.units(test.path), test.line) if test.line else None
    return (
        f"# {test.path}\n{sources.text(test.path, unit.lines)[:_MOST_CHARACTERS]}" if unit else ""
    )


def local_ids(names: Iterable[str], ids: Iterable[str]) -> list[frozenset[str]]:
    """What each of CI's names stands for here, in time that grows only with their number."""

    def ending(name: str) -> str:
        function, _, case = name.partition("[")
        return f"{function.replace('::', '.').rpartition('.')[2]}[{case}"

    known, alike = set(ids), defaultdict(list)
    for test in known:
        alike[ending(test)].append(test)

    def meant(name: str) -> frozenset[str]:
        if name in known:
            return frozenset([name])
        candidates = alike.get(ending(name), [])
        file = name.partition("::")[0]
        nearer = [test for test in candidates if file in test] or candidates
        return match_tests([Failure(test=name, message="")], nearer)

    return [meant(name) for name in names]
