"""CI's other jobs: where else a failure is looked for, and what else a patch must keep green."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial, reduce
from pathlib import Path

from selfdebug.bot.ci.environment import machine_for
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.recipe import Machine, read_text, resolve
from selfdebug.bot.ci.workflows.job import (
    NOT_TESTS,
    JobRecipe,
    Known,
    commands_of,
    looks_like_tests,
)
from selfdebug.bot.ci.workflows.reader import all_jobs
from selfdebug.bot.config import Config
from selfdebug.bot.config import Project as RecipeKeys
from selfdebug.bot.diagnosis.baseline import Baseline, targets
from selfdebug.bot.diagnosis.same_red import cause_of, is_before_the_work, shown
from selfdebug.bot.errors import EnvironmentFault, SelfdebugError
from selfdebug.bot.proof.whole_ci import WholeCI, cannot_run, result_of
from selfdebug.bot.records.run import JobResult
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.projects import Project, Projects, joined
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.results import TestResult

MOST_JOBS = 20
_CANNOT_RUN = (SandboxError, EnvironmentFault)
_FOR_EVERY_JOB = {"env"}


def find_job(root: Path, name: str, python: str = "") -> CIJob:
    """By its key, by its name as GitHub shows it, or as `WORKFLOW PATH: NAME`."""
    workflow, _, rest = name.partition(": ")
    if rest and workflow.endswith((".yml", ".yaml")):
        return CIJob(workflow=workflow, name=rest)
    legs = all_jobs(root, Known(read=partial(read_text, root)))
    named = [leg for leg in legs if name in (leg.name, leg.origin.job)]
    if not named:
        known = single_line(", ".join(dict.fromkeys(leg.origin.job for leg in legs)), 300)
        remedy = f"give one of {known}" if known else "leave out --job"
        raise SelfdebugError(f"no workflow has a job named {single_line(name, 100)!r}; {remedy}")
    leg = min(named, key=lambda leg: (bool(leg.skip), bool(python) and leg.python != python))
    return CIJob(workflow=leg.origin.file, name=leg.name)


def as_written(config: Config) -> Config:
    """The config's recipe is for the tests that it names, and not for CI's other work."""
    own = RecipeKeys.model_fields.keys() - _FOR_EVERY_JOB
    kept = {name: getattr(config, name) for name in config.model_fields_set - own}
    return Config().model_copy(update=kept | {"projects": ()})


def has_own_recipe(config: Config) -> bool:
    return config.setup is not None or bool(config.test)


def is_not_about_tests(root: Path, failed: CIJob | None) -> bool:
    """A step that runs no tests failed, or the job has none."""
    if not (failed and failed.workflow):
        return False
    leg = resolve(root, Config(), failed, Machine(has_python=lambda _: False)).job
    if not (leg and leg.steps):
        return False
    return bool(failed.script and not failed.command) or not leg.tests


@dataclass(frozen=True)
class Jobs:
    """The tree's projects, and beyond them the jobs of its workflows."""

    projects: Projects
    config: Config
    failed: CIJob | None
    make: Callable[..., Project]
    may_search: bool
    """False if the user names a command, a folder or a job: that is all that is asked about."""
    _made: dict[tuple[str, str], Project] = field(default_factory=dict)
    _left: dict[Project, JobResult] = field(default_factory=dict)
    """The jobs in which the search can trust nothing."""

    def project_for(self, task: Task) -> Project:
        """The first in which the task finds something red."""
        try:
            home = self.projects.project_for(task)
            if task.issue or not self.may_search or targets(task, home.baseline(task)):
                return home
        except _CANNOT_RUN as error:
            if error.retryable or task.issue or not (red := self._red_job(task)):
                raise
            return red
        return self._red_job(task) or home

    def baseline(self, task: Task) -> Baseline:
        """Of all of them. Raises only if the tests cannot run, and no job is red."""
        try:
            own = [self.projects.baseline(task)]
        except _CANNOT_RUN as error:
            if error.retryable or not self._red_job(task):
                raise
            own = []
        searched = list(self._search(task))
        tested = self.projects.tested if own else []
        ran = [(project, project.baseline(task)) for project in tested if project.runs_its_steps]
        listed = [result_of(job, b.suite, {*b.lacking, *b.flaky}) for job, b in (*ran, *searched)]
        listed += self._left.values()
        listed += (job for job in self._further if isinstance(job, JobResult))
        every = [*own, *(baseline for _, baseline in searched)]
        if len(every) == 1:
            return replace(every[0], jobs=tuple(listed))
        stepped = next((each for each in every if each.ci_step), None)
        # What a further job lacks here is told in its result, and leaves the tree green.
        rest = (replace(each, groups=targets(task, each), lacking={}) for each in every[1:])
        return replace(
            reduce(joined, rest, every[0]),
            steps=stepped.steps if stepped else (),
            ci_step=stepped.ci_step if stepped else "",
            jobs=tuple(listed),
        )

    def besides(self, task: Task) -> WholeCI:
        home = self.project_for(task)
        also_red = self.failed.also_red if self.failed else ()
        # What the search has built costs little more, and was seen to be green.
        built = [p for p in (*self.projects.tested, *self._made.values()) if p.has_baseline]
        built = [p for p in built if p is not home and p not in self._left and p.runs_its_steps]
        others = [*built, *self._plan(self._one_of_each([home, *built], also_red))]
        unusable = [p for p in self.projects.searched if p not in self.projects.tested]
        but = built + (unusable if home not in self.projects.projects else [])
        return WholeCI(
            home, home.baseline(task), self.projects.besides(home, but), others, also_red
        )

    # The search, where no log names a job.

    def _red_job(self, task: Task) -> Project | None:
        return next((job for job, baseline in self._search(task) if targets(task, baseline)), None)

    def _search(self, task: Task) -> Iterator[tuple[Project, Baseline]]:
        for job in self._further:
            if isinstance(job, JobResult) or job in self._left:
                continue
            try:
                if not job.has_baseline:
                    job.say(f"Running CI's job {job.name}")
                baseline = job.baseline(task)
            except _CANNOT_RUN as error:
                if error.retryable:
                    raise
                self._left[job] = cannot_run(job.name, error)
                continue
            red = targets(task, baseline)
            if red and not task.step and not self._is_the_repos(red[0][0]):
                note = f"{shown(red[0][0].id)} fails here: {cause_of(red[0][0])}"
                self._left[job] = JobResult(job.name, False, single_line(note, 200))
            else:
                yield job, baseline

    def _is_the_repos(self, failure: TestResult) -> bool:
        """Where the tests work another way, a job that cannot get going may lack something here."""
        if not failure.check:
            return not has_own_recipe(self.config)
        return bool(failure.frames) or not (self.projects.tested and is_before_the_work(failure))

    @cached_property
    def _further(self) -> list[Project | JobResult]:
        """One leg of each other job, and then the oldest and newest Python of those that test."""
        if not self.may_search:
            return []
        legs = self._one_of_each(self.projects.tested, ())
        if has_own_recipe(self.config):
            return self._plan([leg for leg in legs if leg.skip or not _only_tests(leg)])
        tried = [*legs, *(p.leg for p in self.projects.tested if p.leg and p.runs_its_steps)]
        ends = [] if self.config.python else list(self._ends(tried))
        return self._plan([*legs, *ends], ends)

    def _ends(self, tried: Sequence[JobRecipe]) -> Iterator[JobRecipe]:
        """Also among the Pythons that are installed, as another may not be had."""
        tested = [leg for leg in self._legs if leg.tests and not leg.skip and _version(leg)]
        done = {(leg.key, leg.python) for leg in tried}
        for key in dict.fromkeys(leg.key for leg in tested):
            legs = [leg for leg in tested if leg.key == key]
            for some in ([leg for leg in legs if self._machine.has_python(leg.python)], legs):
                for end in (max(some, key=_version), min(some, key=_version)) if some else ():
                    if (key, end.python) not in done:
                        done.add((key, end.python))
                        yield end

    # Choosing legs.

    def _one_of_each(self, done: Sequence[Project], also_red: Sequence[str]) -> list[JobRecipe]:
        """A leg for each job that `done` does not stand for, and the red legs."""
        covered = {_work_of(p.leg) for p in done if p.leg and _stands_for(p, p.leg)}
        by_work: dict[object, list[JobRecipe]] = {}
        for leg in self._legs:
            by_work.setdefault(_work_of(leg), []).append(leg)
        chosen = []
        for work, legs in by_work.items():
            in_run = self.failed is not None and self.failed.workflow == legs[0].origin.file
            red = [leg for leg in legs if in_run and leg.name in also_red]
            chosen += red or ([] if work in covered else [min(legs, key=lambda x: bool(x.skip))])
        return chosen

    def _plan(
        self, legs: Sequence[JobRecipe], ends: Sequence[JobRecipe] = ()
    ) -> list[Project | JobResult]:
        planned: list[Project | JobResult] = []
        for leg in legs:
            is_full = sum(isinstance(each, Project) for each in planned) >= MOST_JOBS
            if why := self._why_not(leg) or f"only {MOST_JOBS} jobs are run" * is_full:
                planned.append(JobResult(leg.name, False, why))
            else:
                planned.append(self._project(leg, needs_its_python=leg in ends))
        return planned

    def _why_not(self, leg: JobRecipe) -> str:
        if leg.skip:
            return leg.skip
        names = (leg.name, leg.origin.job)
        is_named = any(fnmatchcase(name, glob) for glob in self.config.skip_jobs for name in names)
        return "`skip_jobs` names it" if is_named else ""

    def _project(self, leg: JobRecipe, *, needs_its_python: bool) -> Project:
        key = (leg.origin.file, leg.name)
        if key not in self._made:
            failed = self.failed or CIJob()
            is_same_file = failed.workflow == leg.origin.file
            job = CIJob(
                workflow=leg.origin.file,
                name=leg.name,
                event=failed.event,
                trusted_workflow=failed.trusted_workflow if is_same_file else b"",
            )
            self._made[key] = self.make(
                config=as_written(self.config),
                job=job,
                uses=frozenset([""]),
                needs_its_python=needs_its_python or leg.name in failed.also_red,
            )
        return self._made[key]

    @cached_property
    def _machine(self) -> Machine:
        first = self.projects.projects[0]
        machine = machine_for(first.source, self.config.recipe, first.options)
        return replace(machine, has_python=cache(machine.has_python))

    @cached_property
    def _legs(self) -> list[JobRecipe]:
        root = self.projects.projects[0].source.folder
        event, read = self.failed.event if self.failed else "push", partial(read_text, root)
        return all_jobs(root, Known(event=event, has_python=self._machine.has_python, read=read))


def _stands_for(project: Project, leg: JobRecipe) -> bool:
    """The config's `setup` and `test` stand for an install and one test command, and no more."""
    if not project.runs_its_steps:
        return has_own_recipe(project.config) and _only_tests(leg)
    replaced = filter(looks_like_tests, leg.steps if project.config.test else ())
    return sum(len(commands_of(step)) for step in replaced) <= 1


def _only_tests(leg: JobRecipe) -> bool:
    return leg.tests and sum(len(commands_of(step)) for step in leg.steps if not step.skip) == 1


def _work_of(leg: JobRecipe) -> object:
    """The same for the legs of a job, but for one that lints, say, where the others test."""
    said = " ".join(text for step in leg.steps for text in (step.script, *step.env.values()))
    return leg.key, frozenset(NOT_TESTS.findall(said.lower()))


def _version(leg: JobRecipe) -> list[int]:
    parts = leg.python.split(".")
    return [int(part) for part in parts] if all(map(str.isdecimal, parts)) else []
