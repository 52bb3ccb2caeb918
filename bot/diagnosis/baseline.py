"""What is red and what passes before any patch, found at no cost in tokens."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Unpack

from selfdebug.bot.ci.logs.findings import Trouble
from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.ci.workflows.job import installs
from selfdebug.bot.ci.workflows.steps import passes_on
from selfdebug.bot.diagnosis.causes import Group, as_cause, group_by_cause
from selfdebug.bot.diagnosis.failures import LIMIT_KINDS
from selfdebug.bot.diagnosis.reruns import RUNS, Reruns, findings_of, local_ids
from selfdebug.bot.diagnosis.roles import find_test_files
from selfdebug.bot.diagnosis.same_red import (
    NETWORK,
    PYTHON_PART,
    Surroundings,
    may_be_real,
    module_names,
    only_here,
    shown,
    step_named,
)
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.records.run import Finding, JobResult, Outcome, Reason
from selfdebug.bot.records.task import Cause, Failure, RedStep, Task
from selfdebug.bot.records.wording import jobs_in_brief
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Recipe, SandboxError, Step
from selfdebug.sandbox.job.first_run import Seen
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.results import (
    InOrder,
    Lines,
    RunOptions,
    Status,
    SuiteRun,
    TestResult,
    merged_lines,
)
from selfdebug.sandbox.runner.runner import WORTH_A_SANDBOX, TestRunner
from selfdebug.sandbox.seeds import HASH, Seeds, is_seed, preceded, seeded

# The first run. In a long suite, the tests that passed in CI are assumed to pass.

LONG_SECONDS = 60
LONG_TESTS = 2000
"""A suite that reaches either is never run whole if a part will do."""
NEIGHBOURS = 200
_TRACE_SECONDS = 60
_MIN_KNOWN, _MIN_COVERED = 0.9, 0.5


def first_run(runner: TestRunner, task: Task, *, whole: bool) -> SuiteRun:
    """Unless `whole`, the tests that CI has spoken for may be left unrun."""
    if not framework_of(runner.environment.recipe).lists_tests:
        return runner.run({})
    if whole or not task.reported:
        return seeded_run(runner, task, coverage=True)
    seconds = 0 if task.passed else LONG_SECONDS
    return seeded_run(
        runner,
        task,
        coverage=not task.passed,
        run_seconds=seconds,
        most_tests=LONG_TESTS,
        until_wanted=True,
    )


def seeded_run(
    runner: TestRunner, task: Task, only: list[str] | None = None, **options: Unpack[RunOptions]
) -> SuiteRun:
    recipe, seeds = runner.environment.recipe, {}
    if HASH not in recipe.env and HASH not in recipe.test:
        # Drawn here and not by Python, so that a failure which hangs on it can be had again.
        from_ci = dict(task.seeds).get(HASH, "")
        seeds[HASH] = from_ci if is_seed(HASH, from_ci) else str(secrets.randbelow(10**6))
    options |= {"seeds": seeds, "coverage_seconds": _TRACE_SECONDS}
    run = runner.run({}, only, **options)
    return replace(run, seeds={**run.seeds, **seeds})


def _presume(
    runner: TestRunner, listing: SuiteRun, task: Task
) -> tuple[SuiteRun, frozenset[str]] | None:
    """A baseline in which unrun tests pass, and those of them that CI does not vouch for.

    Presuming is safe, as a test that then fails with a patch is rerun without it. None if CI
    seems to speak of another suite.
    """
    listed = {**listing.results, **listing.unrun}
    reported = match_tests(task.reported, listed)
    named = local_ids(task.passed, listed)
    vouched = frozenset().union(*named)
    is_other_suite = sum(map(bool, named)) < _MIN_KNOWN * len(named)
    is_thin = bool(named) and len(vouched | reported) < _MIN_COVERED * len(listed)
    if not reported or is_other_suite or is_thin:
        return None
    presumed = {name: replace(test, status=Status.PASSED) for name, test in listing.unrun.items()}
    ran = listing.results
    coverage, shared = listing.coverage, listing.shared_lines
    if waiting := reported.intersection(presumed):
        near = runner.run(
            {}, _with_neighbours(waiting, list(presumed)), coverage=True, seeds=listing.seeds
        )
        ran, coverage = {**ran, **near.results}, {**coverage, **near.coverage}
        shared = merged_lines(shared, near.shared_lines)
        listing = replace(listing, seeds={**near.seeds, **listing.seeds})
        if late := [test for test in presumed if test in waiting and test not in ran]:
            limit = runner.environment.limits.command_seconds
            rest = runner.run({}, late, coverage=True, coverage_seconds=limit, seeds=listing.seeds)
            ran, coverage = {**ran, **rest.results}, {**coverage, **rest.coverage}
            shared = merged_lines(shared, rest.shared_lines)
    left = presumed.keys() - ran.keys()
    usual = fmean([test.seconds for test in ran.values() if test.kind != "Timeout"] or [0])
    baseline = replace(
        listing,
        results={**listing.results, **presumed, **ran},
        unrun={},
        coverage=coverage,
        shared_lines=shared,
        seconds=listing.seconds + usual * len(presumed),
    )
    return baseline, frozenset(left - vouched)


def _with_neighbours(tests: frozenset[str], order: list[str]) -> list[str]:
    """In the suite's order, since a test may need those before it."""
    places = [number for number, test in enumerate(order) if test in tests][:20]
    by_distance = sorted(range(len(order)), key=lambda n: min(abs(n - place) for place in places))
    near = set(by_distance[:NEIGHBOURS])
    return [test for number, test in enumerate(order) if number in near or test in tests]


def _require_usable(baseline: SuiteRun, recipe: Recipe) -> None:
    if baseline.out_of_time:
        raise EnvironmentFault(
            f"the suite did not finish, so nothing can be proven ({baseline.problem}); "
            "raise that limit, narrow the command with --test, or give CI's report with --log"
        )
    tests = [result for result in baseline.results.values() if not result.check]
    only_checks = bool(baseline.results) and not tests and recipe.test in ("", *baseline.results)
    if recipe.steps and (baseline.failed or (baseline.complete and baseline.passed)):
        return
    if only_checks or any(test.status is Status.FAILED for test in tests):
        return
    last_line = single_line(baseline.output.strip().rpartition("\n")[2], 160) or "no output"
    remedy = "give a pytest, unittest or doctest command with --test or the key `test`"
    if not tests:
        place = recipe.directory or "the repo's root"
        problem = f"no tests ran in {place} (exit {baseline.exit_code}: {last_line})"
        if baseline.exit_code == 127:
            remedy = f"install that program with the key `setup`, or {remedy}"
    elif not baseline.complete:
        problem = f"the tests did not finish ({baseline.problem or last_line})"
    elif baseline.failed:
        return
    elif baseline.exit_code:
        problem = f"no test failed, yet the command exits {baseline.exit_code} ({last_line})"
    elif not any(test.status is Status.PASSED for test in tests):
        problem = "no tests ran: every one was skipped"
    else:
        return
    raise SandboxError(f"{problem}; {remedy}", baseline.output[-4000:])


# The baseline: which tests fail every time.

MAX_TRACED_FAILURES = 50
WARM_UP_TESTS = 2
_MISSING_MODULE = re.compile(r"No module named '(\w+)")


@dataclass(frozen=True, kw_only=True)
class Baseline:
    suite: SuiteRun
    """The run on the unpatched tree."""
    test_files: frozenset[str]
    groups: tuple[Group, ...] = ()
    """The tests that failed every time, one group a cause."""
    flaky: tuple[str, ...] = ()
    lacking: Mapping[str, str] = field(default_factory=dict)
    """What is red only for want of something here, and so in no group: what, and the remedy."""
    unpassed: tuple[str, ...] = ()
    """Variables of the user's shell for want of which tests may be skipped."""
    steps: tuple[str, ...] = ()
    """The ids of the job's steps, in order; none if the recipe is no workflow's job."""
    ci_step: str = ""
    """The one that failed in CI."""
    work_left: TestResult | None = None
    """A step for want of which a job with no passing test has shown nothing."""
    jobs: tuple[JobResult, ...] = ()
    """The jobs that were looked at, if several were."""
    red_here: tuple[str, ...] = ()
    """Those of them that fail here, maybe for want of something that CI has."""
    order_dependent: frozenset[str] = frozenset()
    """Red after other tests, but not alone, or not in the same way."""
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For those, what must run first. One that is missing here needs the whole suite."""
    coverage: Mapping[str, Lines] = field(default_factory=dict)
    shared_lines: Lines = field(default_factory=dict)
    """Lines that run once for many tests, as on import."""
    untraced: frozenset[str] = frozenset()
    """Tests that ran more than their coverage shows."""
    is_partial: bool = False
    """Only enough has run to ask a programmer. Nothing can be proven against it."""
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
        return _is_long(self.suite)

    @property
    def sandboxes_for_proof(self) -> int:
        return 2 if self.suite.seconds > WORTH_A_SANDBOX else 1

    def holding(self, runner: TestRunner) -> TestRunner:
        """The runner in which the red tests fail."""
        return replace(runner, seeds=self.seeds, own_baseline=not self.from_ci)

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
        ended = (r.seconds for r in self.suite.results.values() if r.kind != "Timeout")
        return min(ceiling, 5 + 5 * max(ended, default=0))


def take_baseline(
    runner: TestRunner,
    here: Surroundings,
    task: Task,
    say: Callable[[str], None],
    first: SuiteRun | None = None,
) -> Baseline:
    """`first` is a run of the whole suite, if one has been made."""
    recipe = runner.environment.recipe
    if not first:
        announce(runner, say)
        first = first_run(runner, task, whole=False)
    has_searched = False
    if first.unrun:
        if presumed := _presume(runner, first, task):
            say(f"Using CI's results for the rest of {counted(len(presumed[0].results), 'test')}")
            reruns = _rerun(replace(runner, own_baseline=False), presumed[0], task, say)
            if match_tests(task.reported, reruns.red):
                return replace(
                    summarise(reruns, here, task, say), from_ci=True, unvouched=presumed[1]
                )
            has_searched = True
        say("CI's results do not hold here, so the whole suite runs")
        first = first_run(runner, task, whole=True)
    _require_usable(first, recipe)
    if runner.spares and not first.failed:
        runner.spares.release()
    say(f"{len(first.failed):,} of {counted(len(first.results), 'test')} failed")
    return summarise(_rerun(runner, first, task, say, has_searched=has_searched), here, task, say)


def announce(runner: TestRunner, say: Callable[[str], None]) -> None:
    recipe = runner.environment.recipe
    say(f"Running {'; '.join(filter(None, [recipe.test, *recipe.checks]))}")
    runner.expect(1)


def _is_long(run: SuiteRun) -> bool:
    return run.seconds > LONG_SECONDS or len(run.results) >= LONG_TESTS


def _rerun(
    runner: TestRunner,
    first: SuiteRun,
    task: Task,
    say: Callable[[str], None],
    *,
    has_searched: bool = False,
) -> Reruns:
    ran = first.passed | first.failed
    reported = match_tests(task.reported, first.results) & ran
    watched = match_tests([Failure(test=test, message="") for test in task.watched], ran)
    reruns = Reruns(runner, first)
    reruns.confirm(first.failed | reported | watched)
    wanted = reported if task.reported else first.failed
    unsteady = (wanted & first.failed if has_searched else wanted).difference(reruns.red)
    has_red = not wanted.isdisjoint(reruns.red)
    if unsteady and not has_red:
        say("Looking for a seed or an order with which it fails every time")
        reruns.chase_seed(unsteady, task)
    if unsteady and not reruns.other_seeds and not (has_red and _is_long(first)):
        reruns.chase_order(unsteady, task)
    reruns.narrow_set_up()
    return reruns


def summarise(
    reruns: Reruns, here: Surroundings, task: Task, say: Callable[[str], None]
) -> Baseline:
    runner, suite, tree = reruns.runner, reruns.baseline, here.tree
    recipe, red = runner.environment.recipe, tuple(reruns.red.values())
    test_files = find_test_files(tree, (r for r in suite.results.values() if not r.check))
    command = recipe.test
    if reruns.own_order:
        command = preceded(command, reruns.own_order, recipe.directory, suite.reorderers)
    # The replay has only the command, so a seed in the environment goes into it too.
    is_open = framework_of(recipe).seeds and HASH not in command
    fixed = {HASH: recipe.env.get(HASH, "")} if is_open else {}
    baseline = Baseline(
        suite=suite,
        test_files=test_files,
        flaky=reruns.flaky,
        unpassed=here.wanted_by([r for r in suite.results.values() if r.status is Status.SKIPPED]),
        steps=tuple(step.id for step in recipe.steps),
        ci_step=step_named(task.step, recipe.steps),
        work_left=work_left(suite, runner.environment.steps),
        order_dependent=frozenset(reruns.needs),
        needs={test: needs for test, needs in reruns.needs.items() if needs},
        seeds=runner.seeds,
        other_seeds=reruns.other_seeds,
        command=seeded(command, {**fixed, **runner.seeds}),
    )
    if not red:
        return baseline
    say(f"{counted(len(red), 'test')} failed {RUNS} times of {RUNS}")
    baseline = traced(runner, baseline, red, reruns.first)
    lacks = {t.id: here.lack(t, baseline.coverage.get(t.id, {}), task.reported) for t in red}
    unable = {step.id: step.skip or seen.skip for step, seen in runner.environment.steps}
    left_out = {name: why for name, why in (*unable.items(), *lacks.items()) if why}
    rest, python = [t for t in red if not lacks[t.id]], runner.environment.python_version
    lacks |= only_here(rest, recipe, task, tree, left_out, python)
    red = tuple(test for test in red if not lacks[test.id])
    # If CI lacks the package too, the repo's own list of dependencies is at fault.
    if not (recipe.steps and any(_MISSING_MODULE.search(f.message) for f in task.reported)):
        _require_test_dependencies(red, tree, test_files)
    return replace(
        baseline,
        groups=group_by_cause(red, baseline.coverage, test_files),
        lacking={test: lack for test, lack in lacks.items() if lack},
        findings=tuple(findings_of(reruns, tree)),
    )


def work_left(run: SuiteRun, steps: Iterable[tuple[Step, Seen]]) -> TestResult | None:
    """In a job where no test passed: a step that could not run, or its last if that did not pass.

    Installs only prepare for the work, and uploads only pass it on.
    """
    work = [
        (run.results[step.id], seen.skip and not (step.skip or installs(step)))
        for step, seen in steps
        if step.id in run.results and not passes_on(step)
    ]
    unable = [result for result, is_unable in work if is_unable]
    left = [*unable, *(result for result, _ in work[-1:] if result.id not in run.passed)]
    return left[0] if left and not run.has_passed_tests else None


def traced(runner: TestRunner, baseline: Baseline, red: Group, first: SuiteRun) -> Baseline:
    """With the coverage of `first`, and of a run of its own if that did not see `red` fail."""
    runs = [first]
    traceable = [test for test in red if not (test.check or test.collection)][:MAX_TRACED_FAILURES]
    unseen = [t for t in traceable if t.id not in first.coverage or t.id not in first.failed]
    if unseen and framework_of(runner.environment.recipe).coverage:
        patience = baseline.hang_seconds(runner.environment.limits.test_seconds)
        order = _tracing_order(baseline, traceable, first)
        runs.append(runner.run({}, order, coverage=True, test_seconds=patience))
    coverage = {test: lines for run in runs for test, lines in run.coverage.items()}
    for test, needs in baseline.needs.items():
        # What a polluter ran is part of the failure.
        coverage[test] = merged_lines(*(coverage.get(each, {}) for each in (*needs, test)))
    return replace(
        baseline,
        coverage=coverage,
        shared_lines=merged_lines(*(run.shared_lines for run in runs)),
        untraced=frozenset(t.id for run in runs for t in run.results.values() if t.untraced),
    )


def _tracing_order(baseline: Baseline, red: list[TestResult], first: SuiteRun) -> list[str]:
    """Tracing has a time limit, so the red tests' neighbours go first."""
    red_files = {test.path for test in red}
    untraced = (baseline.suite.results[t] for t in baseline.suite.passed - first.coverage.keys())
    passing = sorted(
        (test for test in untraced if not test.check),
        key=lambda test: (test.path not in red_files, test.seconds > 0.1, test.path, test.line),
    )
    if baseline.is_long:
        passing = passing[: max(0, NEIGHBOURS - len(first.coverage))]
    # What only the first test runs, such as filling a cache, must not look like a red test's own.
    warm_up, rest = passing[:WARM_UP_TESTS], passing[WARM_UP_TESTS:]
    if baseline.needs or any(test.seconds > 0.1 for test in warm_up):
        warm_up, rest = [], passing
    failing = baseline.selection(red) or [test.id for test in red]
    return [*(test.id for test in warm_up), *failing, *(test.id for test in rest)]


def _require_test_dependencies(red: Group, tree: SourceTree, test_files: frozenset[str]) -> None:
    """No patch to the source fixes a test file that imports a package which is not installed."""
    own_names = module_names(tree)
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


# Which failures a task is about.

MOST_REASONS = 6


def targets(task: Task, baseline: Baseline) -> tuple[Group, ...]:
    """The groups of which the repair must turn one green."""
    if task.tests:
        named = tuple(test for test in baseline.red if test.id in task.tests)
        return (named,) if named else ()
    if task.reported:
        # What fails only here, for want of a network say, is not what CI complains of.
        reported = match_tests(task.reported, (test.id for test in baseline.red))
        return tuple(group for group in baseline.groups if any(t.id in reported for t in group))
    if task.step:
        return _in_red_step(task.step, baseline)
    # Later steps may be red because of the first.
    by_step = (_in_step(step, baseline) for step in baseline.steps)
    return next(filter(None, by_step), baseline.groups)


def _in_step(step: str, baseline: Baseline) -> tuple[Group, ...]:
    return tuple(group for group in baseline.groups if any(t.step == step for t in group))


def _in_red_step(named: RedStep, baseline: Baseline) -> tuple[Group, ...]:
    """CI named no test, so only a whole command, or what stops a whole run, explains it."""
    groups = _in_step(baseline.ci_step, baseline) if baseline.steps else baseline.groups
    if named.kind == Trouble.UNKNOWN and baseline.steps:
        return groups  # Its runner's output may be one that we cannot read.
    if named.kind not in (Trouble.TIMEOUT, Trouble.CRASH, Trouble.STARTUP, Trouble.BUILD):
        return tuple(group for group in groups if group[0].check)
    return tuple(
        group
        for group in groups
        if any(t.collection or t.kind in LIMIT_KINDS or (t.check and t.step) for t in group)
    )


def uncovered(aimed_at: tuple[Group, ...], baseline: Baseline) -> tuple[Group, ...]:
    """What CI will meet next, in later steps. One that points at no file may be an after-effect."""
    steps = {test.step for group in aimed_at for test in group}
    last = max((n for n, step in enumerate(baseline.steps) if step in steps), default=None)
    later = () if last is None else baseline.steps[last + 1 :]
    return tuple(
        group
        for group in baseline.groups
        if group not in aimed_at and all(test.step in later and test.frames for test in group)
    )


def nothing_to_repair(task: Task, baseline: Baseline) -> tuple[Outcome, Reason, str]:
    flaky = frozenset(baseline.flaky)
    if task.reported:
        flaky = match_tests(task.reported, flaky)
    elif task.tests:
        flaky = flaky.intersection(task.tests)
    if flaky:
        message = f"{counted(len(flaky), 'test')} both passed and failed on the same code"
        return Outcome.FLAKY, Reason.UNSTEADY, f"{message}: {', '.join(sorted(flaky)[:5])}"
    lacking = baseline.lacking
    if task.reported or task.tests or task.step:
        wanted = match_tests(task.reported, lacking).union(task.tests)
        # A step that fails on the way there is the likelier cause.
        steps = baseline.steps[: (*baseline.steps, baseline.ci_step).index(baseline.ci_step) + 1]
        lacking = {test: lack for test, lack in lacking.items() if test in wanted or test in steps}
    elif (left := baseline.work_left) and not baseline.suite.has_passed_tests:
        lacking = lacking or {left.id: f"cannot run here: {left.message}"}
    elif _is_green(baseline):
        return Outcome.ALREADY_GREEN, Reason.PASSING, _what_ran(baseline)
    if lacking:
        # What the user can supply comes first.
        test, lack = min(lacking.items(), key=lambda item: item[1] == NETWORK)
        others = sum(other == lack for other in lacking.values()) - 1
        alike = f", like {counted(others, 'other')}," if others else ""
        return Outcome.NOT_REPRODUCED, Reason.ENVIRONMENT, f"{shown(test)}{alike} {lack}"
    passed = baseline.suite.passed
    if passing := match_tests(task.reported, passed) | passed.intersection(task.tests):
        why = "so the failure is flaky or depends on CI's environment"
        if task.flaky:
            why = "whatever was tried to make it fail; the cause may lie outside the repo"
        message = f"{counted(len(passing), 'reported test')} passed every time here, {why}"
        return Outcome.NOT_REPRODUCED, Reason.PASSING, message
    if task.step and not (task.reported or task.tests):
        return Outcome.NOT_REPRODUCED, *_step_is_not_red(task.step, baseline)
    message = "The reported tests did not run here; set `test` and `setup` to what CI runs"
    return Outcome.NOT_REPRODUCED, Reason.ENVIRONMENT, message


def _is_green(baseline: Baseline) -> bool:
    """Beside tests that pass, a step that cannot work here is only skipped."""
    suite = baseline.suite
    if any(may_be_real(suite.results[test], lack) for test, lack in baseline.lacking.items()):
        return False
    return bool(suite.passed) and all(
        lack == NETWORK
        or (suite.has_passed_tests and (suite.results[test].check or lack == PYTHON_PART))
        for test, lack in baseline.lacking.items()
    )


def _step_is_not_red(named: RedStep, baseline: Baseline) -> tuple[Reason, str]:
    said, here = named.summary.rstrip("."), baseline.suite.results.get(baseline.ci_step)
    if here and here.status is Status.SKIPPED:
        return Reason.ENVIRONMENT, f"{said}. That step cannot run here: {here.message}"
    if baseline.steps and not baseline.ci_step:
        return Reason.ENVIRONMENT, f"{said}. No step like it runs here; name its job with --job"
    if named.kind in (Trouble.TIMEOUT, Trouble.CRASH):
        return Reason.PASSING, f"{said}. No test hangs or dies here; run the job again"
    unrun = next((job.note for job in baseline.jobs if not job.passed), "")
    if unrun and not any(result.check for result in baseline.suite.results.values()):
        why = f"Its job did not run here, as {unrun}; add the step's command to `checks`"
        return Reason.ENVIRONMENT, f"{said}. {why}"
    return Reason.PASSING, f"{said}. It passes here; run the job again, or pin the tool's version"


def _what_ran(baseline: Baseline) -> str:
    results = baseline.suite.results.values()
    passed = [result for result in results if result.status is Status.PASSED]
    checks = sum(result.check for result in passed)
    ran = counted(len(passed) - checks, "test") + (f" and {counted(checks, 'step')}" * bool(checks))
    skipped = {r.id: r.message for r in results if r.status is Status.SKIPPED}
    by_reason: dict[str, list[str]] = {}
    for test, reason in {**baseline.lacking, **skipped}.items():
        by_reason.setdefault(single_line(reason.partition(";")[0], 100), []).append(test)
    told = [
        (shown(tests[0]) if len(tests) == 1 else f"{len(tests):,}") + f" ({why})" * bool(why)
        for why, tests in by_reason.items()
    ]
    more = f"; and for {counted(len(told) - MOST_REASONS, 'other reason')}" * (
        len(told) > MOST_REASONS
    )
    left = f". Skipped: {'; '.join(told[:MOST_REASONS])}{more}" if told else ""
    if baseline.unpassed:
        names = ", ".join(baseline.unpassed[:MOST_REASONS])
        left += f". To give tests your shell's {names}, use `env` in .github/selfdebug.yml"
    jobs = f". CI's jobs {jobs_in_brief(baseline.jobs)}" if baseline.jobs else ""
    verdict = "Nothing fails:"
    if baseline.red_here:
        names = single_line(", ".join(baseline.red_here), 200)
        verdict = f"Red here, maybe for want of something that CI has: {names}. Elsewhere"
    return f"{verdict} {ran} passed{left}{jobs}"
