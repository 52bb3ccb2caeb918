"""Runs a job again, offline: all its steps, or only its test processes where that will do."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Unpack

from selfdebug.sandbox.checks import split_checks
from selfdebug.sandbox.contract import Changes, Completed, SandboxError, Step
from selfdebug.sandbox.job.environment import Environment, JobSandbox
from selfdebug.sandbox.job.first_run import Seen
from selfdebug.sandbox.job.steps import OWN, OWN_TEST, Pass, Place, TestProcess
from selfdebug.sandbox.languages.registry import framework_of
from selfdebug.sandbox.results import InOrder, RunOptions, Status, SuiteRun, TestResult, joined
from selfdebug.sandbox.runner.checks import Watched, judge, watch

_NOTHING = SuiteRun(results={}, exit_code=0, output="", seconds=0, complete=True)
# In CI a patch is committed, and /tmp is as earlier steps left it.
_BEGIN = """
[ "$1" -ef "$TMPDIR" ] || cp -Rp "$1"/. "$TMPDIR"
git add --update && git --literal-pathspecs add --force --pathspec-from-file="$SELFDEBUG_REQUEST" \\
    --pathspec-file-nul --ignore-errors
git diff --cached --quiet ||
    git -c user.name=sandbox -c user.email=sandbox@sandbox.invalid commit --quiet --message Patch
"""
_WARM = re.compile(
    r"(?:(?:-m |\S*/)coverage run (?:\S+ )*?)?(?:(-m (?:pytest|unittest))|\S*/pytest)"
)


def needs_steps(job: Environment, changes: Changes) -> bool:
    """Whether the tests may see `changes` only after the steps have built or installed them."""
    if job.venv:
        return False
    if not all(each.python for each in job.processes) or job.facts.edits_tree or job.services:
        return True
    if any(seen.left_running for seen in job.facts.steps):
        return True
    packaged = {posixpath.dirname(name) for name in job.copies.values()}
    return any(
        not name.endswith(".py")
        or (name not in job.source_files and not packaged.isdisjoint(_folders_of(name)))
        for name in changes
    )


def _folders_of(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def warm_command(job: Environment) -> str:
    """The job's one test process as a plain command, if a warm runner can stand in for it."""
    if job.venv:
        return job.recipe.test
    if len(job.processes) != 1 or job.copies or needs_steps(job, {}):
        return ""
    words = shlex.join(job.processes[0].argv[1:])
    found = _WARM.match(words)
    return (f"python {found[1]}" if found[1] else "pytest") + words[found.end() :] if found else ""


def green_first_run(sandbox: JobSandbox) -> SuiteRun | None:
    """The first run's results, if they are all there is to know: no test waits, and none is red."""
    job, steps, results = sandbox.job, sandbox.new_pass(), {}
    if job.venv or job.processes or job.written != job.recipe.steps:
        return None
    for written, seen in job.steps:
        if seen.is_deferred or (seen.failure and not seen.skip):
            return None
        if steps.filled(written):
            name, status = written.id, Status.SKIPPED if seen.skip else Status.PASSED
            results[name] = TestResult(
                id=name, step=name, status=status, message=seen.skip, check=True
            )
        steps.note(written, seen.told, ())
    return replace(_NOTHING, results=results)


def run_job(
    sandbox: JobSandbox,
    changes: Changes,
    only: Collection[str] | None,
    **options: Unpack[RunOptions],
) -> SuiteRun:
    """The sandbox has just been reset to `changes`. `only` and `skip` also take steps' ids."""
    job = sandbox.job
    ids = {step.id for step in job.written if step.origin != OWN_TEST}
    tests = None if only is None else [name for name in only if name not in ids]
    asked = ids if only is None else ids.intersection(only)
    if tests is not None and isinstance(only, InOrder):
        tests = InOrder(tests)
    if skip := options.get("skip"):
        asked = asked.difference(skip)
        options["skip"] = [name for name in skip if name not in ids]
    follows_tests = False
    for step, seen in job.steps[: len(job.recipe.steps)]:
        if step.id in asked and (seen.processes or (follows_tests and seen.failure)):
            tests = None  # Its exit code speaks of all the tests, as a coverage gate's does.
        follows_tests |= bool(seen.processes)
    while True:
        known = len(job.runs_once)
        run = _Replay(sandbox, sandbox.new_pass(), changes, tests, asked, options).run()
        if len(job.runs_once) == known:
            return run
        sandbox.reset(changes)  # The step that failed may have undone its earlier work.


def run_at_step(
    sandbox: JobSandbox, step_id: str, changes: Changes, command: str, fetch: Collection[str]
) -> Watched:
    """A command in a step's place. What earlier steps installed is there, and they do not run."""
    job, steps = sandbox.job, sandbox.new_pass()
    _begin(steps, changes)
    for written, seen in job.steps:
        if written.id == step_id:
            step = steps.filled(written) or written
            script = steps.command(replace(step, script=command, shell=Step.shell))
            return watch(steps.place(step), script, fetch, _files(job, changes))
        steps.note(written, seen.told, seen.processes)
    return watch(steps.at_end(), command, fetch, _files(job, changes))


def _is_replaced(job: Environment, step: Step, seen: Seen) -> bool:
    """The config's own tests take the place of the job's."""
    has_own = any(each.origin == OWN_TEST and did.processes for each, did in job.steps)
    return has_own and bool(seen.processes) and step.origin not in OWN


def _begin(steps: Pass, changes: Changes) -> None:
    written = "".join(f"{name}\0" for name, file in changes.items() if file)
    steps.place(Step(name="")).run(
        ["/bin/sh", "-c", _BEGIN, "sh", f"{steps.places.machine}/tmp"],
        request=written.encode(errors="surrogateescape"),
    )


def _files(job: Environment, changes: Changes) -> list[str]:
    return sorted(job.source_files.union(changes))


@dataclass
class _Replay:
    sandbox: JobSandbox
    steps: Pass
    changes: Changes
    tests: Collection[str] | None
    asked: Collection[str]
    """The steps whose results are wanted."""
    options: RunOptions

    def run(self) -> SuiteRun:
        job, run = self.sandbox.job, _NOTHING
        is_quick = not (self.asked or needs_steps(job, self.changes))
        wanted = [
            number
            for number, (step, seen) in enumerate(job.steps)
            if step.id in self.asked
            or ((seen.processes or step.origin == OWN_TEST) and self.tests != [])
        ]
        if not is_quick and job.recipe.steps:
            _begin(self.steps, self.changes)
        for number, (written, seen) in enumerate(job.steps):
            if number > max(wanted, default=-1) or (self.options.get("fail_fast") and run.failed):
                break
            told, known = seen.told, len(job.runs_once)
            step = self.steps.filled(written)
            if step is None or _is_replaced(job, step, seen):
                part = _NOTHING
            elif step.origin in OWN and not (is_quick and seen.processes):
                part = self._own(step, run) if number in wanted else _NOTHING
            elif seen.processes and (is_quick or number in job.runs_once or number not in wanted):
                part = self._processes(seen.processes) if number in wanted else _NOTHING
            elif why := step.skip or seen.skip or job.runs_once.get(number):
                part = self._only(TestResult(id="", status=Status.SKIPPED, message=why), written)
            elif is_quick or (number not in wanted and self._is_needless(step, seen)):
                part = _NOTHING
            else:
                part = (self._tests if seen.processes else self._check)(number, step, seen, run)
                told = self.steps.listen()
            if len(job.runs_once) > known:
                break
            self.steps.note(written, told, seen.processes)
            if written.origin not in OWN:
                results = {name: replace(r, step=written.id) for name, r in part.results.items()}
                part = replace(part, results=results)
            if part != _NOTHING:
                part = replace(part, out_of_time=run.out_of_time or part.out_of_time)
                run = part if run is _NOTHING else joined(run, part)
        return run

    def _own(self, step: Step, before: SuiteRun) -> SuiteRun:
        """A check that cannot work raises SandboxError, unless a patch may be to blame."""
        job, place = self.sandbox.job, self.steps.place(step)
        if step.origin == OWN_TEST:
            return self._suite(place, step.script)
        if job.venv and before is not _NOTHING:
            self.sandbox.reset(self.changes)
        watched = watch(place, step.script, (), None if job.venv else _files(job, self.changes))
        result, problem = judge(step.script, watched, self.sandbox.root, step.directory)
        if problem and not self.changes:
            shown = " ".join(step.script.split())[:200]
            raise SandboxError(f"the check `{shown}` {problem}", result.details[-4000:])
        return self._only(result, step)

    @property
    def _is_patched(self) -> bool:
        return self.sandbox.job.is_patched_by(self.changes)

    def _is_needless(self, step: Step, seen: Seen) -> bool:
        """For a later step's sake, a linter need not run, nor a download that builds nothing."""
        job = self.sandbox.job
        builds = job.facts.builds_package or (self.changes and job.stage.kit.language.virtualenv)
        is_download = seen.was_online and not (builds or seen.left_running)
        return is_download or not split_checks(step.script)[1]

    def _processes(self, processes: Collection[TestProcess]) -> SuiteRun:
        run = _NOTHING
        for each in processes:
            env = {**each.env, **self.steps.forced}
            place = Place(self.steps.sandbox, self.sandbox.root, each.directory, env)
            run = joined(run, self._suite(place, shlex.join(each.argv)))
            if self.options.get("fail_fast") and run.failed:
                break
        return run

    def _suite(self, place: Place, command: str) -> SuiteRun:
        job = self.sandbox.job
        recipe = replace(job.recipe, test=command)
        return framework_of(recipe).run(place, recipe, job.limits, self.tests, **self.options)

    def _tests(self, number: int, step: Step, seen: Seen, before: SuiteRun) -> SuiteRun:
        run = self._suite(self.steps.place(step), self.steps.command(step, again=True))
        if run.exit_code and not (run.results or run.unrun or run.complete or self._is_patched):
            # It may never have reached its tests, for want of a network. They then run alone.
            alone = self._processes(seen.processes)
            if alone.results or alone.unrun:
                self.sandbox.job.runs_once[number] = run.problem
        is_whole = self.tests is None and not (run.unrun or self.options.get("skip"))
        if run.failed or not is_whole or self.sandbox.job.recipe.steps[number].id not in self.asked:
            # The rest of the step may fail for want of the other tests.
            return run if is_whole else replace(run, other_step_failed=False)
        if not run.complete and run.results:
            return run
        done = Completed(exit_code=run.exit_code, output=run.output, seconds=0)
        files = frozenset(_files(self.sandbox.job, self.changes))
        result = self._judged(step, Watched(done, files, {}))
        own = self._only(result, self.sandbox.job.recipe.steps[number]).results
        return replace(
            run,
            results={**run.results, **own},
            other_step_failed=False,
            complete=run.complete or result.status is Status.FAILED,
        )

    def _check(self, number: int, step: Step, seen: Seen, before: SuiteRun) -> SuiteRun:
        job, command = self.sandbox.job, self.steps.command(step, again=True)
        if seen.is_deferred and self.options.get("hurry") and before.failed:
            listed = self._only(TestResult(id="", status=Status.PASSED), job.recipe.steps[number])
            return replace(_NOTHING, unrun=listed.results)
        watched = watch(self.steps.place(step), command, (), _files(job, self.changes))
        result = self._judged(step, watched)
        follows_tests = any(each.processes for each in job.facts.steps[:number])
        is_cut = before.unrun or self.tests is not None or self.options.get("skip")
        has_red_test = any(not test.check for test in before.failures)
        passed_at_first = not (seen.failure or seen.is_deferred)
        if result.status is not Status.FAILED:
            pass
        elif passed_at_first and not self._is_patched and (seen.was_online or not follows_tests):
            why = f"it ran once, and cannot run again offline ({result.message[:200]})"
            job.runs_once[number] = why
        elif follows_tests and not step.was_red and (has_red_test or (is_cut and seen.failure)):
            return _NOTHING  # As a coverage gate does, it may need all the tests to have passed.
        elif seen.failure and seen.was_online and not (self._is_patched or follows_tests):
            # Offline, it fails in other words than in CI.
            first = replace(watched.completed, output=seen.failure)
            result = self._judged(step, replace(watched, completed=first))
        return self._only(result, job.recipe.steps[number])

    def _judged(self, step: Step, watched: Watched) -> TestResult:
        result = judge("", watched, self.sandbox.root, step.directory)[0]
        if result.status is Status.FAILED and step.may_fail:
            return replace(result, status=Status.SKIPPED, message="it fails, and is allowed to")
        return result

    def _only(self, result: TestResult, step: Step) -> SuiteRun:
        if step.id not in self.asked:
            return _NOTHING
        return replace(
            _NOTHING,
            results={step.id: replace(result, id=step.id, check=True)},
            exit_code=int(result.status is Status.FAILED),
            seconds=result.seconds,
        )
