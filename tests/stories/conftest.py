"""The `host` fixture: each story is told through the shipped workflow, and through the app."""

import threading
import uuid

import pytest
import yaml

from selfdebug.action import artifact
from selfdebug.bot.github.checkout import read_config
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.workflow import render_workflow
from selfdebug.bot.server.database.tables import calls, jobs, now
from selfdebug.bot.server.github_app.app import load_app
from selfdebug.bot.server.jobs.engine import JobWorkflow
from selfdebug.bot.server.jobs.lease import WorkerContext
from selfdebug.bot.server.jobs.steps import JobSteps
from selfdebug.bot.server.webhook import _Receiver
from selfdebug.bot.triggers.deliver import deliver
from selfdebug.bot.triggers.handover import Handover, Propose
from tests.support.action_steps import Steps
from tests.support.github.access import SCOPES
from tests.support.records import fixed_record
from tests.support.runner import Runner
from tests.support.site import Site
from tests.support.venvs import lean_venv


class Host:
    def open_fix(self, repo, **fields):
        """A ready-made fix of `add` on main, which spares the first repair."""
        record = fixed_record(repo.git_dir, at="main", **fields)
        step = Propose(record=record, target=Target(repo=repo.full_name, base="main"))
        self.publish(repo, Handover.skipped("", step))
        return repo.pulls[-1]


class Action(Host):
    """The workflow decides whether a job starts, and what its token may do."""

    def __init__(self, steps):
        self.steps, self.workflow = steps, render_workflow(workflows=["CI"])

    def tell(self, repo, event):
        """Returns what the jobs printed."""
        if not Runner(repo, self.steps.temp).plan(self.workflow, event).would_start("repair"):
            return ""
        done = self.steps.repair(repo, event, github_token=self._token(repo, "repair"))
        assert done.status == 0, done.log
        return done.log + (self._publish(repo) if done.outputs["handover"] else "")

    def publish(self, repo, handover):
        artifact.save(self.steps.results, handover, ())
        return self._publish(repo)

    def may_not_rerun(self):
        self.workflow = self.workflow.replace("      actions: write\n", "")

    def _publish(self, repo):
        done = self.steps.publish(repo, github_token=self._token(repo, "publish"))
        assert done.status == 0, done.log
        return done.log

    def _token(self, repo, job):
        granted = yaml.safe_load(self.workflow)["jobs"][job]["permissions"]
        levels = {scope.replace("-", "_"): level for scope, level in granted.items()}
        none = dict.fromkeys(SCOPES, "none") | {"metadata": "read"}
        return repo.github.token(repo=repo, **none | levels)


class App(Host):
    """From the webhook's intake to the end of the job, with no server and no engine."""

    def __init__(self, site):
        self.site, self.app = site, load_app(site.settings, site.database)
        worker = WorkerContext("worker", site.database, threading.Event())
        self.steps = JobSteps(site.settings, worker, site.queue, self.app)
        self.intake = _Receiver(site.database, self.app)

    def tell(self, repo, event):
        """Returns the job's summary."""
        name, payload = event
        taken = self.intake.take(str(uuid.uuid4()), name, self.site.app.hook.addressed(payload))
        if taken["status"] != "queued":
            return ""
        self.site.admit()
        workflow = JobWorkflow(self.site.job(taken["job"]).workflow)
        if handover := self.steps.repair(workflow):
            self.steps.deliver(workflow, handover)
        job = self.site.job(taken["job"])
        assert job.state == "done" and job.outcome != "error", job.summary
        return job.summary

    def open_fix(self, repo, **fields):
        """The app reads the day's spend from its own tables, where the repair would have put it."""
        if usage := fields.get("usage"):
            job = {"id": "earlier", "repo": repo.full_name, "repo_id": repo.id, "private": False}
            job |= {"installation": 1, "event": "workflow_run", "payload": {}, "state": "done"}
            call = {"job_id": "earlier", "repo_id": repo.id, "subject": "", "tokens": usage.tokens}
            with self.site.database.write() as connection:
                connection.execute(jobs.insert(), job)
                connection.execute(calls.insert(), call | {"day": now().date().isoformat()})
        return super().open_fix(repo, **fields)

    def publish(self, repo, handover):
        installation = self.site.app.installation_of(repo).id
        with self.app.client_for(installation, repo.full_name, repo.id, may_push=True) as gh:
            done = deliver(gh, repo.full_name, handover, read_config(gh, repo.full_name))
        assert "failed" not in [each.status for each in done], done

    def may_not_rerun(self):
        self.site.app.permissions["actions"] = "read"


@pytest.fixture
def action(tmp_path, model, isolation):
    return Action(Steps(tmp_path, model, isolation))


@pytest.fixture
def app(github, model, tmp_path, isolation):
    variables = {
        "SELFDEBUG_SANDBOX": isolation,
        "SELFDEBUG_MODEL": "scripted",
        "OPENAI_BASE_URL": model.url,
        "VIRTUAL_ENV": lean_venv(),
    }
    with Site(github, tmp_path / "site", **variables) as site:
        yield App(site)


@pytest.fixture(params=["action", "app"])
def host(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["action", pytest.param("app", marks=pytest.mark.extended)])
def slow_host(request):
    """For a story that takes too long to tell twice in every run."""
    return request.getfixturevalue(request.param)
