"""What CI itself takes on a red repo: its steps as written, in the same sandbox, unobserved."""

import time
from dataclasses import dataclass, field
from unittest.mock import patch

from selfdebug.bot.ci.workflows.job import installs
from selfdebug.bot.config import load_config
from selfdebug.bot.records.run import JobResult
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.jobs import Jobs
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.job.first_run import FirstRun
from selfdebug.sandbox.job.steps import OWN_TEST
from tests.support.github.runnerlog import runner_log


@dataclass
class Plain:
    suite: float = 0
    """The red step."""
    work: float = 0
    """The steps of all jobs that a proof runs, one after another, but for installs."""
    cold: list[float] = field(default_factory=list)
    """Each job's steps on a new machine, the red job first. True only if nothing was cached."""
    job: str = ""
    log: str = ""


def measure(root, settings):
    plain = Plain()

    def timed(function, counts=lambda run: True):
        def call(run, *arguments, **options):
            started = time.perf_counter()
            result = function(run, *arguments, **options)
            plain.cold[-1] += (time.perf_counter() - started) * counts(run)
            return result

        return call

    with (
        patch.object(FirstRun, "_run", timed(FirstRun._run)),
        patch.object(FirstRun, "_finish", timed(FirstRun._finish, lambda run: not run.steps)),
        # Which jobs a proof runs does not hang on any test's result.
        patch.object(Jobs, "project_for", lambda jobs, task, **_: jobs.projects.project_for(task)),
        Workspace(root, load_config(root), settings) as workspace,
    ):
        home = workspace.project_for(Task())
        _add(plain, home)
        plain.job = home.name if home.runs_its_steps else ""
        for job in workspace.other_projects(Task())._jobs:
            try:
                if not (isinstance(job, JobResult) or job.name == plain.job):
                    _add(plain, job)
            except SandboxError:
                plain.cold.pop()  # A proof leaves it to CI.
    if not plain.log:
        raise RuntimeError("no step with tests is red")
    return plain


def _add(plain, job):
    plain.cold.append(0)
    for step, seen in job.runner.environment.steps:
        has_tests = bool(seen.processes) or step.origin == OWN_TEST
        if step.script and not (step.skip or seen.skip) and (has_tests or not installs(step)):
            done = job.runner.at_step(step.id, {}, step.script).completed
            plain.work += done.seconds
            plain.cold[-1] += done.seconds * has_tests  # A first run stops short of the tests.
            if has_tests and done.exit_code and not plain.log:
                plain.suite = done.seconds
                plain.log = runner_log(done.output, command=step.script, python=None)
