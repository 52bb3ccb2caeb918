"""A tree's projects, each with its own sandbox, and which of them a task is about."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from threading import Lock
from typing import Any, TypeVar

from selfdebug.bot.ci.environment import machine_for, portable, prepare_like_ci
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.recipe import resolve
from selfdebug.bot.ci.workflows.job import JobRecipe, commands_of, folder_of
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import Baseline, take_baseline, targets
from selfdebug.bot.diagnosis.first_look import take_first_look
from selfdebug.bot.diagnosis.history.dependency_bisect import like_red_run
from selfdebug.bot.diagnosis.same_red import Surroundings
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.records.task import Task
from selfdebug.bot.tree import SourceTree, is_within
from selfdebug.sandbox.contract import Changes, SandboxError, SandboxOptions, Source, Step
from selfdebug.sandbox.job.steps import OWN
from selfdebug.sandbox.languages.python.interpreters import satisfies
from selfdebug.sandbox.results import SuiteRun
from selfdebug.sandbox.runner.job import green_first_run
from selfdebug.sandbox.runner.rebuilds import Rebuilds
from selfdebug.sandbox.runner.runner import SandboxPool, TestRunner, can_spare

T = TypeVar("T")

_SAME_TESTS = re.compile(
    r"^(?:(?:uv|poetry|pdm|pipenv) run )?(?:python3? -m )?"
    r"| (?:-[qv]+|-r[a-z]+|--verbose|--quiet|--(?:color|tb|durations)=\S+)(?= |$)"
)
"""With or without these, a command runs the same tests and judges them alike."""


class _slow_property(cached_property[T]):  # noqa: N801
    """Before Python 3.12 all instances share a lock, so one install would hold up every other."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


@dataclass(kw_only=True, eq=False)
class Project:
    """Its sandbox and its baseline are each made on first use."""

    config: Config
    """With this project's recipe."""
    job: CIJob | None
    """The failed job, if it ran in this project."""
    uses: frozenset[str]
    """The folders whose files its tests depend on, its own included."""
    tree: SourceTree
    source: Source
    options: SandboxOptions
    resources: ExitStack
    needs_its_python: bool = False
    """It is a further leg of a job, and would say nothing new on another Python."""
    title: str = ""
    """In place of the job's name."""
    _baseline: Baseline | None = field(default=None, init=False)
    _first_look: tuple[Task, Baseline] | None = field(default=None, init=False)
    _taking: Lock = field(default_factory=Lock, init=False)
    _no_services: SandboxError | None = field(default=None, init=False)

    @property
    def say(self) -> Callable[[str], None]:
        return self.options.say

    @property
    def name(self) -> str:
        return self.title or (self.job and self.job.name) or getattr(self.leg, "name", "")

    @cached_property
    def leg(self) -> JobRecipe | None:
        """The workflow's job that it runs, or that its own recipe is in place of."""
        machine = machine_for(self.source, self.config.recipe, self.options)
        return resolve(self.source.folder, self.config, self.job, machine).job

    @property
    def runs_its_steps(self) -> bool:
        """False with the key `setup`, in the user's own environment, or on a guess."""
        ran = {step.id for step in self.runner.environment.recipe.steps}
        written = {step.id for step in self.leg.steps} if self.leg else set()
        return bool(written) and ran >= written

    @cached_property
    def stands_for_its_job(self) -> bool:
        """A command that is given in place of the job's must plainly be the same."""
        leg, environment = self.leg, self.runner.environment
        recipe, given = environment.recipe, self.runner.rebuilds.given.test
        own = _work_in([Step(name="", script=recipe.test, directory=recipe.directory)])
        if self.runs_its_steps:
            replaced = [step for step, seen in environment.steps if seen.processes and given]
            replaced = [step for step in replaced if step.origin not in OWN]
            return not replaced or bool(own and own == _work_in(replaced))
        # In the user's own environment, or on a guess, nobody vouches for the install.
        if leg is None or not has_own_recipe(self.config):
            return False
        return bool(own) and own == _work_in(step for step in leg.steps if not step.skip)

    @property
    def speaks_for_ci(self) -> bool:
        return not (self.leg and self.leg.system)

    @property
    def unlike_ci(self) -> str:
        if not (leg := self.leg):
            return ""
        used = self.runner.environment.python_version
        differences = (
            f"it ran on Linux, not {leg.system}" if leg.system else "",
            "" if satisfies(used, leg.python) else f"on Python {used}, not {leg.python}",
            *self.runner.environment.facts.unlike_ci,
            "" if self.runs_its_steps else "not installed as in CI",
        )
        return "; ".join(filter(None, differences))

    @cached_property
    def surroundings(self) -> Surroundings:
        # A server's own variables are none of the repo's business.
        shell = self.options.host_env if self.source.origin else {}
        recipe = self.runner.environment.recipe
        passed = {*recipe.env, *(name for step in recipe.steps for name in step.env)}
        unpassed = {name: value for name, value in shell.items() if name not in passed}
        return Surroundings(
            tree=self.tree,
            folder=self.source.folder,
            unpassed=unpassed,
            checkout=self.source.origin,
            root=self.runner.environment.facts.root,
        )

    @_slow_property
    def runner(self) -> TestRunner:
        config, job = self.config, self.job
        options = replace(self.options, needs_its_python=self.needs_its_python)
        if self.source.origin:
            test = config.test or (job.command if job else "")
            test, environ = portable(test, self.source.origin, config.directory, options.host_env)
            options = replace(options, host_env=environ)
            if job and not config.test:
                job = replace(job, command=test)
            else:
                config = config.model_copy(update={"test": test})
        enter = self.resources.enter_context
        prepared = enter(prepare_like_ci(self.source, config, job, options))
        environment, recipe = prepared.environment, prepared.recipe
        self._no_services = prepared.no_services
        rebuilds = enter(closing(Rebuilds(self.source, recipe, options, environment)))
        spares = enter(closing(SandboxPool(environment))) if can_spare(environment) else None
        if spares and (environment.venv or environment.processes):
            spares.stock(1)  # A rerun or the patch will want one.
        runner = TestRunner(environment, enter(environment.open()), rebuilds, spares=spares)
        if spares:
            # They then close beside the runner's sandbox, and not after it.
            self.resources.callback(spares.release)
        return runner

    @property
    def has_baseline(self) -> bool:
        return bool(self._baseline or self._first_look)

    @_slow_property
    def green_at_first(self) -> SuiteRun | None:
        return green_first_run(self.runner.sandbox)

    @_slow_property
    def unpatched(self) -> SuiteRun:
        known = self._baseline
        return known.suite if known and not known.from_ci else self.runner.run({})

    def first_look(self, task: Task) -> tuple[Task, Baseline] | None:
        """A part of the baseline, with the task that it is for. None if the whole is known."""
        if not (self._baseline or self._first_look):
            runner = self.runner
            # Without its services, a test that fails says nothing.
            take = take_baseline if self._no_services else take_first_look
            found = take(runner, self.surroundings, task, self.say)
            if found.is_partial:
                self._first_look = task, found
            else:
                self._baseline = self._like_ci(task, found)
        return None if self._baseline else self._first_look

    def baseline(self, task: Task) -> Baseline:
        """Waits for a thread that is taking it."""
        with self._taking:
            if self._baseline is None:
                task = self._first_look[0] if self._first_look else task
                # After a first look, the runner's own sandbox is the programmer's.
                with self.runner.fresh() if self._first_look else nullcontext(self.runner) as own:
                    found = take_baseline(own, self.surroundings, task, self.say)
                self._baseline = self._like_ci(task, found)
        if self._no_services and any(not test.check for test in self._baseline.red):
            raise self._no_services
        return self._baseline

    def _like_ci(self, task: Task, found: Baseline) -> Baseline:
        """A cached or borrowed environment may be older than the release that broke CI."""
        is_missed = task.versions and not targets(task, found)
        like_ci = is_missed and like_red_run(self.runner, task.versions)
        if like_ci and (runner := self.resources.enter_context(like_ci)):
            self.runner = runner
            return take_baseline(runner, self.surroundings, task, self.say)
        return found


@dataclass(frozen=True)
class Projects:
    projects: Sequence[Project]
    searched: Sequence[Project]
    """Where failures are looked for: all, unless a path or a command names one."""
    _errors: dict[str, SandboxError] = field(default_factory=dict)
    """Of the projects whose tests cannot run, by folder."""

    @property
    def tested(self) -> list[Project]:
        ran = (project for project in self.searched if project.has_baseline)
        return [project for project in ran if project.config.directory not in self._errors]

    def project_for(self, task: Task, *, early: bool = False) -> Project:
        """The first in which the task finds something red; if `early`, at a first look."""
        concerned = self._concerned(task)
        if len(concerned) == 1 or task.issue:
            return concerned[0]
        # Where nothing names the failure, a flaky one could hide another project's.
        early &= bool(task.reported or task.tests or task.step)
        for project, baseline in self._baselines(concerned, task, early=early):
            if targets(task, baseline):
                return project
        if errors := self._errors_of(concerned):
            raise errors[0]
        return concerned[0]

    def baseline(self, task: Task) -> Baseline:
        """Raises only if no project's tests can run."""
        concerned = self._concerned(task)
        if len(concerned) == 1:
            return concerned[0].baseline(task)
        baselines = [baseline for _, baseline in self._baselines(concerned, task)]
        errors = self._errors_of(concerned)
        if not baselines:
            raise errors[0]
        return replace(reduce(joined, baselines), steps=(), problems=tuple(map(str, errors)))

    def touched_by(self, changes: Changes, home: Project, but: Sequence[object]) -> list[Project]:
        """The others that use a changed file. One outside every project may matter to all."""
        config = home.config
        is_listed = any(project.directory == config.directory for project in config.projects)
        is_project = config.directory or is_listed or not (home.job and home.job.workflow)
        others = [each for each in self.projects if each is not home and each not in but]
        folders = [each.config.directory for each in ([home, *others] if is_project else others)]
        if any(not any(is_within(path, folder) for folder in folders) for path in changes):
            return others
        return [p for p in others if any(is_within(path, u) for path in changes for u in p.uses)]

    def _baselines(
        self, projects: Sequence[Project], task: Task, *, early: bool = False
    ) -> Iterator[tuple[Project, Baseline]]:
        for project in projects:
            folder = project.config.directory
            if folder in self._errors:
                continue
            name = f"Project {folder or '.'}"
            if not project.has_baseline:
                project.say(name)
            try:
                look = project.first_look(task) if early else None
                yield project, look[1] if look else project.baseline(task)
            except (SandboxError, EnvironmentFault) as error:
                if error.retryable:  # An outage says nothing about this project.
                    raise
                output = error.output if isinstance(error, SandboxError) else ""
                self._errors[folder] = SandboxError(f"{name}: {error}", output)
                project.say(f"{name} is left out, as its tests cannot run: {error}")

    def _errors_of(self, projects: Sequence[Project]) -> list[SandboxError]:
        return [
            error for project in projects if (error := self._errors.get(project.config.directory))
        ]

    def _concerned(self, task: Task) -> Sequence[Project]:
        if len(self.searched) == 1:
            return self.searched
        if task.issue:
            text = f"{task.issue.title}\n{task.issue.text}\n{task.guidance}"
            return sorted(self.searched, key=lambda project: -_mentions(text, project))
        tests = (*task.tests, *(failure.test for failure in task.reported))
        holders = [project for project in self.searched if _holds_any(project, tests)]
        # A name without a path, as in Rust or Go, may be any project's.
        return holders if holders and all(_has_path(test) for test in tests) else self.searched


def has_own_recipe(config: Config) -> bool:
    return config.setup is not None or bool(config.test)


def _work_in(steps: Iterable[Step]) -> list[tuple[str, str]]:
    lines = ((step, " ".join(line.split())) for step in steps for line in commands_of(step))
    return [(folder_of(step), _SAME_TESTS.sub("", line)) for step, line in lines]


def _has_path(test: str) -> bool:
    return bool(posixpath.splitext(test.partition("::")[0])[1])


def _holds_any(project: Project, tests: Iterable[str]) -> bool:
    """A log names a test from the job's own folder, which may be the project's or the root."""
    folder, paths = project.config.directory, project.tree.paths
    files = {test.partition("::")[0].replace("\\", "/") for test in tests}
    return any(
        (file in paths and is_within(file, folder)) or posixpath.join(folder, file) in paths
        for file in files
    )


def _mentions(text: str, project: Project) -> int:
    folder = project.config.directory
    inside = (path for path in project.tree.paths if is_within(path, folder))
    stems = {posixpath.splitext(posixpath.basename(path))[0] for path in inside}
    words = set(re.findall(r"[\w-]+", text))
    return 10 * (posixpath.basename(folder) in words) + len(words & stems)


def joined(first: Baseline, other: Baseline) -> Baseline:
    results = {**first.suite.results, **other.suite.results}
    return replace(
        first,
        suite=replace(first.suite, results=results),
        test_files=first.test_files | other.test_files,
        groups=first.groups + other.groups,
        needs={**first.needs, **other.needs},
        flaky=first.flaky + other.flaky,
        lacking={**first.lacking, **other.lacking},
        order_dependent=first.order_dependent | other.order_dependent,
    )
