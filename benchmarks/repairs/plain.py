"""What CI itself takes on a red repo: its steps as written, in the same sandbox, unobserved."""

import time
from dataclasses import dataclass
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


@dataclass
class Plain:
    suite: float = 0
    """The red step."""
    work: float = 0
    """All steps of the jobs that a proof runs, one after another, but for those that install."""
    installs: float = 0
    """Those, if no environment was cached."""
    log: str = ""


def measure(root, settings):
    plain = Plain()
    config, step, finish = load_config(root), FirstRun._run, FirstRun._finish

    def timed(function, counts):
        def run(self, *arguments, **options):
            started = time.perf_counter()
            result = function(self, *arguments, **options)
            plain.installs += (time.perf_counter() - started) * counts(self, *arguments)
            return result

        return run

    with (
        # A step that starts tests ends there in a first run, so it too has only installed.
        patch.object(FirstRun, "_run", timed(step, lambda _, job, step: _prepares(job, step))),
        patch.object(FirstRun, "_finish", timed(finish, lambda run, _: not run.steps)),
        # Which jobs a proof runs does not hang on any test's result.
        patch.object(Jobs, "project_for", lambda jobs, task, **_: jobs.projects.project_for(task)),
        Workspace(root, config, settings) as workspace,
    ):
        home = workspace.project_for(Task())
        others = [job for job in workspace.other_projects(Task())._jobs if job is not home]
        for job in (home, *others):
            try:
                if not isinstance(job, JobResult):
                    _add(plain, job.runner)
            except SandboxError:
                continue  # A proof leaves it to CI.
    if not plain.log:
        raise RuntimeError("no step is red")
    return plain


def _prepares(job, step):
    return installs(step) or job.process is not None


def _add(plain, runner):
    for step, seen in runner.environment.steps:
        has_tests = seen.processes or step.origin == OWN_TEST
        if step.script and not (step.skip or seen.skip) and (has_tests or not installs(step)):
            done = runner.at_step(step.id, {}, step.script).completed
            plain.work += done.seconds
            if has_tests and done.exit_code and not plain.log:
                plain.suite, plain.log = done.seconds, done.output
