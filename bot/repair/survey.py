"""Finds out what is really red, before anything is spent on it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from selfdebug.bot.config import Config
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.evidence.causes import as_cause, group_by_cause
from selfdebug.bot.evidence.reports import match_tests
from selfdebug.bot.evidence.roles import find_test_files
from selfdebug.bot.inert import counted
from selfdebug.bot.records.run import Finding
from selfdebug.bot.records.task import Cause, Failure, Task
from selfdebug.bot.repair.baseline import (
    LONG_SECONDS,
    LONG_TESTS,
    NEIGHBOURS,
    first_run,
    presume,
    require_usable,
)
from selfdebug.bot.repair.circumstances import findings_of
from selfdebug.bot.repair.red import RUNS, Group, Reruns
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.languages.choice import is_python
from selfdebug.sandbox.results import InOrder, Lines, SuiteRun, TestResult, merged_lines
from selfdebug.sandbox.seeds import HASH, Seeds, preceded, seeded

__all__ = ["RUNS", "Group", "Survey", "take_survey", "traced"]

MAX_TRACED_FAILURES = 50
WARM_UP_TESTS = 2
_MISSING_MODULE = re.compile(r"No module named '(\w+)")


@dataclass(frozen=True, kw_only=True)
class Survey:
    baseline: SuiteRun
    test_files: frozenset[str]
    groups: tuple[Group, ...] = ()
    """The tests that failed every time, one group a cause."""
    flaky: tuple[str, ...] = ()
    order_dependent: frozenset[str] = frozenset()
    """Red after other tests, but not alone, or not in the same way."""
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For those, what must run first. One that is missing here needs the whole suite."""
    coverage: Mapping[str, Lines] = field(default_factory=dict)
    shared_lines: Lines = field(default_factory=dict)
    """Lines that run once for many tests, as on import."""
    untraced: frozenset[str] = frozenset()
    """Tests that ran more than their coverage shows."""
    from_ci: bool = False
    """The baseline's passes are mostly presumed, and its time is an estimate."""
    unvouched: frozenset[str] = frozenset()
    """Presumed to pass, though CI does not name them."""
    seeds: Seeds = field(default_factory=dict)
    """Held, because the failure comes and goes with them."""
    other_seeds: tuple[Seeds, ...] = ()
    """A fix must pass with these too."""
    command: str = ""
    """The test command, with the seeds and the order that make it fail."""
    findings: tuple[Finding, ...] = ()
    problems: tuple[str, ...] = ()
    """Why some of a monorepo's projects are missing from it."""

    @property
    def red(self) -> Group:
        return tuple(test for group in self.groups for test in group)

    @property
    def causes(self) -> tuple[Cause, ...]:
        return tuple(as_cause(group) for group in self.groups)

    @property
    def is_long(self) -> bool:
        return _is_long(self.baseline)

    def holding(self, rig: Rig) -> Rig:
        """The rig in which the red tests fail."""
        return replace(rig, seeds=self.seeds, own_baseline=not self.from_ci)

    def selection(self, tests: Iterable[TestResult | str]) -> list[str] | None:
        """What to run to see these tests fail, or None for the whole suite."""
        ids = [test if isinstance(test, str) else test.id for test in tests]
        ordered = [test for test in ids if test in self.order_dependent]
        if not ordered:
            return ids
        if not self.needs.keys() >= set(ordered):
            return None
        chains = (each for test in ordered for each in (*self.needs[test], test))
        return InOrder(dict.fromkeys([*chains, *ids]))

    def hang_seconds(self, ceiling: float) -> float:
        """How long a trial run waits for one test: well past the slowest that ever ended."""
        ended = (r.seconds for r in self.baseline.results.values() if r.kind != "Timeout")
        return min(ceiling, 5 + 5 * max(ended, default=0))


def take_survey(
    rig: Rig, tree: SourceTree, task: Task, config: Config, say: Callable[[str], None]
) -> Survey:
    recipe = rig.environment.recipe
    say(f"Running {'; '.join(filter(None, [recipe.test, *recipe.checks]))}")
    rig.expect(1)
    first = first_run(rig, task, whole=False)
    has_hunted = False
    if first.unrun:
        if presumed := presume(rig, first, task):
            say(f"Taking CI's word for the rest of {counted(len(presumed[0].results), 'test')}")
            reruns = _rerun(replace(rig, own_baseline=False), presumed[0], task, say)
            if match_tests(task.reported, reruns.red):
                return replace(_survey(reruns, tree, say), from_ci=True, unvouched=presumed[1])
            has_hunted = True
        say("CI's results do not hold here, so the whole suite runs")
        first = first_run(rig, task, whole=True)
    require_usable(first, recipe)
    if first.failed and rig.spares:
        rig.bytecode.take(rig.sandbox, tree.paths)
    elif rig.spares:
        rig.spares.release()
    say(f"{len(first.failed):,} of {counted(len(first.results), 'test')} failed")
    return _survey(_rerun(rig, first, task, say, has_hunted=has_hunted), tree, say)


def _is_long(run: SuiteRun) -> bool:
    return run.seconds > LONG_SECONDS or len(run.results) >= LONG_TESTS


def _rerun(
    rig: Rig, first: SuiteRun, task: Task, say: Callable[[str], None], *, has_hunted: bool = False
) -> Reruns:
    ran = first.passed | first.failed
    reported = match_tests(task.reported, first.results) & ran
    watched = match_tests([Failure(test=test, message="") for test in task.watched], ran)
    reruns = Reruns(rig, first)
    reruns.confirm(first.failed | reported | watched)
    wanted = reported if task.reported else first.failed
    unsteady = (wanted & first.failed if has_hunted else wanted).difference(reruns.red)
    has_red = not wanted.isdisjoint(reruns.red)
    if unsteady and not has_red:
        say("Looking for a seed or an order with which it fails every time")
        reruns.chase_seed(unsteady, task)
    if unsteady and not reruns.other_seeds and not (has_red and _is_long(first)):
        reruns.chase_order(unsteady, task)
    reruns.narrow_set_up()
    return reruns


def _survey(reruns: Reruns, tree: SourceTree, say: Callable[[str], None]) -> Survey:
    rig, baseline = reruns.rig, reruns.baseline
    recipe, red = rig.environment.recipe, tuple(reruns.red.values())
    test_files = find_test_files(tree.paths, (r for r in baseline.results.values() if not r.check))
    _require_test_dependencies(red, tree, test_files)
    command = recipe.test
    if reruns.own_order:
        command = preceded(command, reruns.own_order, recipe.directory, baseline.reorderers)
    # The replay has only the command, so a seed in the environment goes into it too.
    is_open = is_python(recipe) and HASH not in command
    fixed = {HASH: recipe.env.get(HASH, "")} if is_open else {}
    survey = Survey(
        baseline=baseline,
        test_files=test_files,
        flaky=reruns.flaky,
        order_dependent=frozenset(reruns.needs),
        needs={test: needs for test, needs in reruns.needs.items() if needs},
        seeds=rig.seeds,
        other_seeds=reruns.other_seeds,
        command=seeded(command, {**fixed, **rig.seeds}),
    )
    if not red:
        return survey
    say(f"{counted(len(red), 'test')} failed {RUNS} times of {RUNS}")
    survey = traced(rig, survey, red, reruns.first)
    groups = group_by_cause(red, survey.coverage, test_files)
    return replace(survey, groups=groups, findings=tuple(findings_of(reruns, tree)))


def traced(rig: Rig, survey: Survey, red: Group, first: SuiteRun) -> Survey:
    """With the coverage of `first`, and of a run of its own if that did not see `red` fail."""
    runs = [first]
    traceable = [test for test in red if not (test.check or test.collection)][:MAX_TRACED_FAILURES]
    unseen = [t for t in traceable if t.id not in first.coverage or t.id not in first.failed]
    if unseen and is_python(rig.environment.recipe):
        patience = survey.hang_seconds(rig.environment.limits.test_seconds)
        order = _tracing_order(survey, traceable, first)
        runs.append(rig.run({}, order, coverage=True, test_seconds=patience))
    coverage = {test: lines for run in runs for test, lines in run.coverage.items()}
    for test, needs in survey.needs.items():
        # What a polluter ran is part of the failure.
        coverage[test] = merged_lines(*(coverage.get(each, {}) for each in (*needs, test)))
    return replace(
        survey,
        coverage=coverage,
        shared_lines=merged_lines(*(run.shared_lines for run in runs)),
        untraced=frozenset(t.id for run in runs for t in run.results.values() if t.untraced),
    )


def _tracing_order(survey: Survey, red: list[TestResult], first: SuiteRun) -> list[str]:
    """Tracing has a time limit, so the red tests' neighbours go first."""
    red_files = {test.path for test in red}
    untraced = (survey.baseline.results[t] for t in survey.baseline.passed - first.coverage.keys())
    passing = sorted(
        (test for test in untraced if not test.check),
        key=lambda test: (test.path not in red_files, test.seconds > 0.1, test.path, test.line),
    )
    if survey.is_long:
        passing = passing[: max(0, NEIGHBOURS - len(first.coverage))]
    # What only the first test runs, such as filling a cache, must not look like a red test's own.
    warm_up, rest = passing[:WARM_UP_TESTS], passing[WARM_UP_TESTS:]
    if survey.needs or any(test.seconds > 0.1 for test in warm_up):
        warm_up, rest = [], passing
    failing = survey.selection(red) or [test.id for test in red]
    return [*(test.id for test in warm_up), *failing, *(test.id for test in rest)]


def _require_test_dependencies(red: Group, tree: SourceTree, test_files: frozenset[str]) -> None:
    """No patch to the source mends a test file that imports a package which is not installed."""
    own_names = {part.removesuffix(".py") for path in tree.paths for part in path.split("/")}
    missing = set()
    for test in red:
        found = _MISSING_MODULE.search(test.message)
        importer = next((frame.path for frame in reversed(test.frames) if frame.in_repo), "")
        if not found or found[1] in own_names or importer not in test_files:
            return
        missing.add(found[1])
    if missing:
        raise EnvironmentFault(
            f"the tests import {', '.join(sorted(missing))}, which is not installed; "
            "install it in the repo's .venv, or with the key `setup` in .github/selfdebug.yml"
        )
