"""CI's other jobs: where else a failure is looked for, and what else a patch must keep green."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial, reduce
from pathlib import Path

from selfdebug.bot.ci.environment import machine_for
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.recipe import read_text
from selfdebug.bot.ci.workflows.job import JobRecipe, Known
from selfdebug.bot.ci.workflows.reader import all_jobs
from selfdebug.bot.config import Config
from selfdebug.bot.config import Project as RecipeKeys
from selfdebug.bot.diagnosis.baseline import Baseline, targets
from selfdebug.bot.errors import EnvironmentFault, SelfdebugError
from selfdebug.bot.proof.whole_ci import WholeCI, cannot_run, result_of
from selfdebug.bot.records.run import JobResult
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.monorepo import names_project
from selfdebug.bot.repair.projects import Project, Projects, joined
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import SandboxError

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


@dataclass(frozen=True)
class Jobs:
    """The tree's projects, and beyond them the jobs of its workflows."""

    projects: Projects
    config: Config
    failed: CIJob | None
    make: Callable[..., Project]
    _made: dict[tuple[str, str], Project] = field(default_factory=dict)
    _errors: dict[str, Exception] = field(default_factory=dict)

    def project_for(self, task: Task) -> Project:
        """The first in which the task finds something red."""
        try:
            home = self.projects.project_for(task)
        except _CANNOT_RUN as error:
            if error.retryable or task.issue or not (red := self._red_job(task)):
                raise
            return red
        if task.issue or not self._may_search or targets(task, home.baseline(task)):
            return home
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
        listed = [self._result(job, baseline) for job, baseline in searched]
        if own and own[0].steps:
            listed.insert(0, self._result(self.projects.projects[0], own[0]))
        listed += (cannot_run(name, error) for name, error in self._errors.items())
        listed += (job for job in self._further if isinstance(job, JobResult))
        every = [*own, *(baseline for _, baseline in searched)]
        if len(every) == 1:
            return replace(every[0], jobs=tuple(listed))
        stepped = next((each for each in every if each.ci_step), None)
        return replace(
            reduce(joined, (replace(each, groups=targets(task, each)) for each in every)),
            steps=stepped.steps if stepped else (),
            ci_step=stepped.ci_step if stepped else "",
            jobs=tuple(listed),
        )

    def besides(self, task: Task) -> WholeCI:
        home = self.project_for(task)
        also_red = self.failed.also_red if self.failed else ()
        others = self._plan(self._chosen(home, also_red))
        return WholeCI(home, home.baseline(task), self.projects.besides(home), others, also_red)

    @property
    def _may_search(self) -> bool:
        """A command, a folder or a job that the user names is all that is asked about."""
        return not names_project(self.config, self.failed) and self.config.setup is None

    def _red_job(self, task: Task) -> Project | None:
        return next((job for job, baseline in self._search(task) if targets(task, baseline)), None)

    def _search(self, task: Task) -> Iterator[tuple[Project, Baseline]]:
        for job in self._further:
            if isinstance(job, JobResult) or job.name in self._errors:
                continue
            try:
                if not job.has_baseline:
                    job.say(f"Running CI's job {job.name}")
                    job.require_its_python()
                yield job, job.baseline(task)
            except _CANNOT_RUN as error:
                if error.retryable:
                    raise
                self._errors[job.name] = error

    @cached_property
    def _further(self) -> list[Project | JobResult]:
        """One leg of each other job, and then the oldest and newest Python of those that test."""
        if not self._may_search:
            return []
        home = self.projects.projects[0]
        chosen = self._chosen(home, ())
        for legs in self._by_job.values() if not self.config.python else ():
            tested = [leg for leg in legs if leg.tests and not leg.skip and _version(leg)]
            same = [leg for leg in (*chosen, home.replayed) if leg and _key(leg) == _key(legs[0])]
            for end in (min(tested, key=_version), max(tested, key=_version)) if tested else ():
                if all(leg.python != end.python for leg in same):
                    chosen.append(end)
                    same.append(end)
        return self._plan(chosen)

    def _chosen(self, home: Project, also_red: Sequence[str]) -> list[JobRecipe]:
        """One leg of each job but `home`'s, and the red legs."""
        own = home.replayed
        chosen = []
        for legs in self._by_job.values():
            is_home = own is not None and _key(own) == _key(legs[0])
            in_run = self.failed is not None and self.failed.workflow == legs[0].origin.file
            red = [leg for leg in legs if in_run and leg.name in also_red]
            chosen += red or ([] if is_home else [min(legs, key=lambda leg: bool(leg.skip))])
        return chosen

    def _plan(self, legs: Sequence[JobRecipe]) -> list[Project | JobResult]:
        planned: list[Project | JobResult] = []
        for leg in legs:
            is_full = sum(isinstance(each, Project) for each in planned) >= MOST_JOBS
            why = self._why_not(leg) or f"only {MOST_JOBS} jobs are run" * is_full
            planned.append(JobResult(leg.name, False, why) if why else self._project(leg))
        return planned

    def _why_not(self, leg: JobRecipe) -> str:
        if leg.skip:
            return leg.skip
        if all(step.skip or not step.script for step in leg.steps):
            return "it has no step that can run here"
        names = (leg.name, leg.origin.job)
        if any(fnmatchcase(name, glob) for glob in self.config.skip_jobs for name in names):
            return "`skip_jobs` names it"
        return "nothing is installed for it" if self.config.setup == () else ""

    def _project(self, leg: JobRecipe) -> Project:
        """The config's recipe is for the tests that it names, and not for other jobs."""
        key = (leg.origin.file, leg.name)
        if key not in self._made:
            own = RecipeKeys.model_fields.keys() - _FOR_EVERY_JOB
            kept = {name: getattr(self.config, name) for name in self.config.model_fields_set - own}
            failed = self.failed or CIJob()
            is_same_file = failed.workflow == leg.origin.file
            job = CIJob(
                workflow=leg.origin.file,
                name=leg.name,
                event=failed.event,
                trusted_workflow=failed.trusted_workflow if is_same_file else b"",
            )
            config = Config().model_copy(update=kept | {"projects": ()})
            self._made[key] = self.make(config=config, job=job, uses=frozenset([""]))
        return self._made[key]

    @cached_property
    def _by_job(self) -> dict[object, list[JobRecipe]]:
        first = self.projects.projects[0]
        root, event = first.source.folder, self.failed.event if self.failed else "push"
        machine = machine_for(first.source, self.config.recipe, first.options)
        known = Known(event=event, has_python=machine.has_python, read=partial(read_text, root))
        by_job: dict[object, list[JobRecipe]] = {}
        for leg in all_jobs(root, known):
            by_job.setdefault(_key(leg), []).append(leg)
        return by_job

    @staticmethod
    def _result(job: Project, baseline: Baseline) -> JobResult:
        steps = job.runner.environment.recipe.steps
        return result_of(job.name, baseline.suite, steps, {*baseline.lacking, *baseline.flaky})


def _key(leg: JobRecipe) -> object:
    """The same for all legs of a job. A job that calls a workflow stands for several."""
    return leg.origin, leg.name.partition(" / ")[2].partition(" (")[0]


def _version(leg: JobRecipe) -> list[int]:
    parts = leg.python.split(".")
    return [int(part) for part in parts] if all(map(str.isdecimal, parts)) else []
