"""CI's other jobs: where else a failure is looked for, and what else a patch must keep green."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial, reduce
from itertools import takewhile
from pathlib import Path

from selfdebug.bot.ci.environment import machine_for
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.recipe import Machine, read_text, resolve
from selfdebug.bot.ci.workflows.document import read_document, read_file, triggers
from selfdebug.bot.ci.workflows.job import NOT_TESTS, JobRecipe, Known, installs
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
from selfdebug.sandbox.languages.python.interpreters import HostPythons, satisfies
from selfdebug.sandbox.results import TestResult

MOST_JOBS = 20
_CANNOT_RUN = (SandboxError, EnvironmentFault)
_FOR_EVERY_JOB = {"env"}


def find_job(root: Path, name: str, python: str = "", environ: Mapping[str, str] = {}) -> CIJob:
    """By its key, by its name as GitHub shows it, or as `WORKFLOW PATH: NAME`."""
    workflow, _, rest = name.partition(": ")
    if rest and workflow.endswith((".yml", ".yaml")):
        return CIJob(workflow=workflow, name=rest, was_run=False)
    pythons = HostPythons(environ, (root,))
    has_python = cache(lambda version: any(pythons.matching(version)))
    legs = all_jobs(root, Known(has_python=has_python, read=partial(read_text, root)))
    named = [leg for leg in legs if name in (leg.name, leg.origin.job)]
    if not named:
        known = single_line(", ".join(dict.fromkeys(leg.origin.job for leg in legs)), 300)
        remedy = f"give one of {known}" if known else "leave out --job"
        raise SelfdebugError(f"no workflow has a job named {single_line(name, 100)!r}; {remedy}")
    leg = min(named, key=lambda leg: (bool(leg.skip), bool(python) and leg.python != python))
    if leg.skip and not leg.steps:
        raise SelfdebugError(f"the job {leg.origin.job} cannot run, as {leg.skip}; leave out --job")
    key = name if name == leg.origin.job else ""
    return CIJob(workflow=leg.origin.file, name=leg.name, was_run=False, key=key)


def as_written(config: Config) -> Config:
    """The config's recipe is for the tests that it names, and not for CI's other work."""
    own = RecipeKeys.model_fields.keys() - _FOR_EVERY_JOB
    kept = {name: getattr(config, name) for name in config.model_fields_set - own}
    return Config().model_copy(update=kept | {"projects": ()})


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
    _made: dict[tuple[str, str, str], Project] = field(default_factory=dict)
    _begun: set[Project] = field(default_factory=set)
    _left: dict[Project, JobResult] = field(default_factory=dict)
    """The jobs in which the search can trust nothing."""

    def project_for(self, task: Task, *, early: bool = False) -> Project:
        """The first in which the task finds something red; if `early`, at a first look."""
        try:
            home = self.projects.project_for(task, early=early)
            if (early and home.first_look(task)) or task.issue:
                return home
            if targets(task, home.baseline(task)):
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
        ran = [(each, each.baseline(task)) for each in tested if each.stands_for_its_job]
        listed = [result_of(job, b.suite, {*b.lacking, *b.flaky}) for job, b in (*ran, *searched)]
        unread = (p.leg for p in tested if p.job and p.leg and not p.leg.steps)
        listed += (JobResult(leg.name, False, leg.skip) for leg in unread if leg.skip)
        listed += self._left.values()
        listed += (job for job in self._further if isinstance(job, JobResult))
        every = [*own, *(baseline for _, baseline in searched)]
        red_here = tuple(job.name for job in self._left if job.has_baseline)
        every[0] = replace(every[0], jobs=tuple(listed), red_here=red_here)
        if len(every) == 1:
            return every[0]
        stepped = next((each for each in every if each.ci_step), None)
        # What a further job lacks here is told in its result, and leaves the tree green.
        rest = (replace(each, groups=targets(task, each), lacking={}) for each in every[1:])
        return replace(
            reduce(joined, rest, every[0]),
            steps=stepped.steps if stepped else (),
            ci_step=stepped.ci_step if stepped else "",
        )

    def besides(self, task: Task) -> WholeCI:
        home = self.project_for(task, early=True)
        also_red = self.failed.also_red if self.failed else ()
        # What the search has built costs little more, and was seen to be green.
        built = [p for p in (*self.projects.tested, *self._made.values()) if p.has_baseline]
        built = [p for p in built if p is not home and p not in self._left and p.runs_its_steps]
        built = [p for p in built if p.stands_for_its_job]
        legs = self._one_of_each([home, *built], also_red)
        others = [*built, *self._plan(self._as_our_pull_request(legs, also_red))]
        asked = () if self.may_search else self._further
        others += (leg for leg in asked if leg is not home and leg not in others)
        unusable = [p for p in self.projects.searched if p not in self.projects.tested]
        but = built + (unusable if home not in self.projects.projects else [])
        touched_by = partial(self.projects.touched_by, home=home, but=but)
        is_reported = bool(task.reported or task.issue)
        baseline = partial(home.baseline, task)
        return WholeCI(home, baseline, touched_by, others, also_red, is_reported=is_reported)

    # The search, where no log names a job.

    def _red_job(self, task: Task) -> Project | None:
        return next((job for job, baseline in self._search(task) if targets(task, baseline)), None)

    def _search(self, task: Task) -> Iterator[tuple[Project, Baseline]]:
        for job in self._further:
            if isinstance(job, JobResult) or job in self._left:
                continue
            try:
                if job not in self._begun:
                    self._begun.add(job)
                    job.say(f"Running CI's job {job.name}")
                green = job.green_at_first
                baseline = (
                    Baseline(suite=green, test_files=frozenset()) if green else job.baseline(task)
                )
            except _CANNOT_RUN as error:
                if error.retryable:
                    raise
                self._left[job] = cannot_run(job.name, error)
                continue
            red = targets(task, baseline)
            if red and not task.step and not self._is_the_repos(red[0][0], job):
                note = f"{shown(red[0][0].id)} fails here: {cause_of(red[0][0])}"
                self._left[job] = JobResult(job.name, False, single_line(note, 200))
            else:
                yield job, baseline

    def _is_the_repos(self, failure: TestResult, job: Project) -> bool:
        """Where the tests work another way, a job that cannot get going may lack something here."""
        earlier = takewhile(lambda pair: pair[0].id != failure.step, job.runner.environment.steps)
        if self.projects.tested and any(seen.skip and installs(step) for step, seen in earlier):
            return False
        if not failure.check:
            # Where `setup` makes it pass, the job's own install is what does not work here.
            own = [p.unpatched for p in self.projects.tested if not p.runs_its_steps]
            files = {run.results[test].path for run in own for test in run.passed}
            return self.config.setup is None or (bool(own) and failure.path not in files)
        return bool(failure.frames) or not (self.projects.tested and is_before_the_work(failure))

    @cached_property
    def _further(self) -> list[Project | JobResult]:
        """One leg of each other job, and then the oldest and newest Python of those that test."""
        if not self.may_search:
            legs = self._other_legs_of(self.failed.key) if self.failed and self.failed.key else []
            return self._plan([(leg, self._event) for leg in legs], legs)
        legs = self._one_of_each(self.projects.tested, ())
        tried = [*legs, *(p.leg for p in self.projects.tested if p.leg and p.stands_for_its_job)]
        ends = [] if self.config.python else list(self._ends(tried))
        return self._plan([(leg, self._event) for leg in (*legs, *ends)], ends)

    def _other_legs_of(self, key: str) -> list[JobRecipe]:
        """Those on a Python that is at hand come first."""
        ran = (p.leg for p in self.projects.tested if p.leg and p.stands_for_its_job)
        done, python = {(leg.key, leg.name) for leg in ran}, self.config.python
        legs = [x for x in self._legs if x.origin.job == key and (x.key, x.name) not in done]
        legs = [x for x in legs if not x.python or satisfies(x.python, python)]
        return sorted(legs, key=lambda leg: not self._machine.has_python(leg.python))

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
        covered = {_work_of(p.leg) for p in done if p.leg and p.stands_for_its_job}
        chosen = []
        for work, legs in _by_work(self._legs).items():
            in_run = self.failed is not None and self.failed.workflow == legs[0].origin.file
            red = [leg for leg in legs if in_run and leg.name in also_red]
            chosen += red or ([] if work in covered else [min(legs, key=lambda x: bool(x.skip))])
        return chosen

    def _as_our_pull_request(
        self, legs: Sequence[JobRecipe], also_red: Sequence[str]
    ) -> list[tuple[JobRecipe, str]]:
        """Each with its event. A job is added if our own change starts further steps of it."""
        known = {(leg.key, leg.name): _steps_of(leg) for leg in self._legs}
        added = [
            (leg, event)
            for event in ("pull_request", "push")
            if event != self._event
            for alike in _by_work(self._legs_on(event)).values()
            if not (leg := min(alike, key=lambda each: bool(each.skip))).skip
            and _steps_of(leg) - known.get((leg.key, leg.name), set())
            and event == self._event_of_ours(leg.origin.file)
        ]
        wider = {(leg.key, leg.name): _steps_of(leg) for leg, _ in added}

        def is_within_one(leg: JobRecipe) -> bool:
            return (leg.key, leg.name) in wider and _steps_of(leg) <= wider[leg.key, leg.name]

        kept = (leg for leg in legs if leg.name in also_red or not is_within_one(leg))
        return [*((leg, self._event) for leg in kept), *added]

    def _event_of_ours(self, workflow: str) -> str:
        on = triggers(read_document(read_file(self._root, workflow), workflow))
        return "pull_request" if "pull_request" in on else "push"

    def _plan(
        self, legs: Sequence[tuple[JobRecipe, str]], ends: Sequence[JobRecipe] = ()
    ) -> list[Project | JobResult]:
        planned: list[Project | JobResult] = []
        for leg, event in legs:
            is_full = sum(isinstance(each, Project) for each in planned) >= MOST_JOBS
            if why := self._why_not(leg) or f"only {MOST_JOBS} jobs are run" * is_full:
                planned.append(JobResult(leg.name, False, why))
            else:
                planned.append(self._project(leg, event, needs_its_python=leg in ends))
        return planned

    def _why_not(self, leg: JobRecipe) -> str:
        if leg.skip:
            return leg.skip
        names = (leg.name, leg.origin.job)
        is_named = any(fnmatchcase(name, glob) for glob in self.config.skip_jobs for name in names)
        return "`skip_jobs` names it" if is_named else ""

    def _project(self, leg: JobRecipe, event: str, *, needs_its_python: bool) -> Project:
        key = (leg.origin.file, leg.name, event)
        if key not in self._made:
            failed = self.failed or CIJob()
            is_same_file = failed.workflow == leg.origin.file
            job = CIJob(
                workflow=leg.origin.file,
                name=leg.name,
                event=event,
                was_run=bool(failed.workflow) and failed.was_run,
                started=failed.started,
                trusted_workflow=failed.trusted_workflow if is_same_file else b"",
            )
            self._made[key] = self.make(
                config=as_written(self.config),
                job=job,
                uses=frozenset([""]),
                needs_its_python=needs_its_python or leg.name in failed.also_red,
                title="" if event == self._event else f"{leg.name} on {event}",
            )
        return self._made[key]

    @cached_property
    def _machine(self) -> Machine:
        first = self.projects.projects[0]
        machine = machine_for(first.source, self.config.recipe, first.options)
        return replace(machine, has_python=cache(machine.has_python))

    @property
    def _root(self) -> Path:
        return self.projects.projects[0].source.folder

    @property
    def _event(self) -> str:
        return self.failed.event if self.failed else "push"

    @cached_property
    def _legs(self) -> list[JobRecipe]:
        return self._legs_on(self._event)

    def _legs_on(self, event: str) -> list[JobRecipe]:
        has_python, read = self._machine.has_python, partial(read_text, self._root)
        return all_jobs(self._root, Known(event=event, has_python=has_python, read=read))


def _steps_of(leg: JobRecipe) -> set[object]:
    return {(s.script, s.directory, *s.env.items()) for s in leg.steps if not s.skip}


def _by_work(legs: Sequence[JobRecipe]) -> dict[object, list[JobRecipe]]:
    by_work: dict[object, list[JobRecipe]] = {}
    for leg in legs:
        by_work.setdefault(_work_of(leg), []).append(leg)
    return by_work


def _work_of(leg: JobRecipe) -> object:
    """The same for the legs of a job, but for one that lints, say, where the others test."""
    said = " ".join(text for step in leg.steps for text in (step.script, *step.env.values()))
    return leg.key, frozenset(NOT_TESTS.findall(said.lower()))


def _version(leg: JobRecipe) -> list[int]:
    parts = leg.python.split(".")
    return [int(part) for part in parts] if all(map(str.isdecimal, parts)) else []
