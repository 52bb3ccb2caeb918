"""Finds out what is really red, before anything is spent on it."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from selfdebug.bot.config import Config
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.evidence.causes import as_cause, group_by_cause
from selfdebug.bot.evidence.reports import match_tests
from selfdebug.bot.evidence.roles import find_test_files
from selfdebug.bot.evidence.tracebacks import LIMIT_KINDS
from selfdebug.bot.inert import counted, single_line
from selfdebug.bot.records.task import Cause, Task
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Recipe, SandboxError
from selfdebug.sandbox.results import Lines, SuiteRun, TestResult

RUNS = 3
"""How often a test must fail to count as red, and pass to count as green."""
MAX_TRACED_FAILURES = 50
WARM_UP_TESTS = 2
_INSTALLS_AS_IT_TESTS = re.compile(r"\b(?:tox|nox|hatch)\b")
_MISSING_MODULE = re.compile(r"No module named '(\w+)")

Group = tuple[TestResult, ...]


@dataclass(frozen=True, kw_only=True)
class Survey:
    baseline: SuiteRun
    test_files: frozenset[str]
    groups: tuple[Group, ...] = ()
    """The tests that failed every time, one group a cause."""
    flaky: tuple[str, ...] = ()
    order_dependent: frozenset[str] = frozenset()
    """Red in the whole suite, but not alone, or not in the same way."""
    coverage: Mapping[str, Lines] = field(default_factory=dict)

    @property
    def red(self) -> Group:
        return tuple(test for group in self.groups for test in group)

    @property
    def causes(self) -> tuple[Cause, ...]:
        return tuple(as_cause(group) for group in self.groups)

    def selection(self, tests: Iterable[TestResult]) -> list[str] | None:
        """What to run to see these tests fail: themselves, or None for the whole suite."""
        ids = [test.id for test in tests]
        return None if self.order_dependent.intersection(ids) else ids

    def hang_seconds(self, ceiling: float) -> float:
        """How long a trial run waits for one test: well past the slowest that ever ended."""
        ended = (r.seconds for r in self.baseline.results.values() if r.kind != "Timeout")
        return min(ceiling, 5 + 5 * max(ended, default=0))


def take_survey(
    rig: Rig, tree: SourceTree, task: Task, config: Config, say: Callable[[str], None]
) -> Survey:
    reported = task.reported
    say(f"Running {rig.environment.recipe.test}")
    baseline = rig.run({})
    _require_a_usable(baseline, rig.environment.recipe)
    test_files = find_test_files(tree.paths, baseline.results.values())
    say(f"{len(baseline.failed):,} of {counted(len(baseline.results), 'test')} failed")

    in_question = baseline.failed | (match_tests(reported, baseline.results) & baseline.passed)
    red, order_dependent, flaky = confirm_red(rig, baseline, in_question)
    _require_test_dependencies(red, tree, test_files)
    survey = Survey(
        baseline=baseline, test_files=test_files, flaky=flaky, order_dependent=order_dependent
    )
    if not red:
        return survey
    say(f"{counted(len(red), 'test')} failed {RUNS} times of {RUNS}; tracing what ran")
    coverage = trace(rig, survey, red)
    return replace(survey, groups=group_by_cause(red, coverage, test_files), coverage=coverage)


def confirm_red(
    rig: Rig, first: SuiteRun, tests: Collection[str]
) -> tuple[Group, frozenset[str], tuple[str, ...]]:
    """Rerun `tests`. Returns the red ones, those of them that need the suite, and the flaky."""
    if not tests:
        return (), frozenset(), ()
    reruns = [rig.run({}, tests) for _ in range(RUNS - 1)]
    alone = [run.failed for run in reruns]
    failed_first = first.failed.intersection(tests)
    always = failed_first.intersection(*alone)
    in_suite_only = failed_first.difference(*alone)
    for _ in range(RUNS - 1):
        if in_suite_only:
            in_suite_only &= rig.run({}).failed
    red = always | in_suite_only
    flaky = failed_first.union(*alone).intersection(tests) - red
    # One that fails alone in another way needs what an earlier test sets up.
    needs_others = {
        t for t in always if _symptom(first.results[t]) != _symptom(reruns[0].results[t])
    }
    red_results = tuple(result for result in first.failures if result.id in red)
    return red_results, in_suite_only | needs_others, tuple(sorted(flaky))


def _symptom(test: TestResult) -> object:
    if test.kind in LIMIT_KINDS or test.kind == "RecursionError":
        return "runaway"  # Where one is stopped is chance.
    return test.kind, [frame for frame in test.frames if frame.in_repo][-1:]


def trace(rig: Rig, survey: Survey, red: Group) -> Mapping[str, Lines]:
    """Per-test coverage. Tracing has a time limit, so the red tests' neighbours go first."""
    red_files = {test.path for test in red}
    passing = sorted(
        (survey.baseline.results[test] for test in survey.baseline.passed),
        key=lambda test: (test.path not in red_files, test.seconds > 0.1, test.path, test.line),
    )
    # What only the first test runs, such as filling a cache, must not look like a red test's own.
    warm_up, rest = passing[:WARM_UP_TESTS], passing[WARM_UP_TESTS:]
    if any(test.seconds > 0.1 for test in warm_up):
        warm_up, rest = [], passing
    order = [test.id for test in (*warm_up, *red[:MAX_TRACED_FAILURES], *rest)]
    patience = survey.hang_seconds(rig.environment.limits.test_seconds)
    return rig.run({}, order, coverage=True, test_seconds=patience).coverage


def _require_a_usable(baseline: SuiteRun, recipe: Recipe) -> None:
    if baseline.out_of_time:
        raise EnvironmentFault(
            f"the suite did not finish, so nothing can be proven ({baseline.problem}); "
            "raise that limit, or narrow the command with --test"
        )
    if baseline.failed:
        return
    last_line = single_line(baseline.output.strip().rpartition("\n")[2], 160) or "no output"
    remedy = "give a pytest, unittest or doctest command with --test or the key `test`"
    if not baseline.results:
        place = recipe.directory or "the repo's root"
        problem = f"no tests ran in {place} (exit {baseline.exit_code}: {last_line})"
        if launcher := _INSTALLS_AS_IT_TESTS.search(recipe.test):
            remedy = f"{launcher[0]} needs a network, so give the command that it runs with --test"
        elif baseline.exit_code == 127:
            remedy = f"install that program with the key `setup`, or {remedy}"
    elif not baseline.complete:
        problem = f"the tests did not finish ({baseline.problem or last_line})"
    elif baseline.exit_code:
        problem = f"no test failed, yet the command exits {baseline.exit_code} ({last_line})"
    elif not baseline.passed:
        problem = "no tests ran: every one was skipped"
    else:
        return
    raise SandboxError(f"{problem}; {remedy}", baseline.output[-4000:])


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
