import threading

import pytest

from selfdebug.bot.server.github_app.app import load_app
from selfdebug.bot.server.jobs.engine import JobWorkflow
from selfdebug.bot.server.jobs.lease import WorkerContext
from selfdebug.bot.server.jobs.steps import JobSteps
from tests.support.server import PATIENCE_SECONDS
from tests.support.site import Site
from tests.support.venvs import lean_venv


class Held:
    """A model's reply that does not come until the test says so."""

    def __init__(self, text):
        self.text, self.asked, self.released = text, threading.Event(), threading.Event()

    def __call__(self, prompt):
        self.asked.set()
        self.released.wait(PATIENCE_SECONDS)
        return self.text


@pytest.fixture
def held():
    made = []
    yield lambda text: made.append(Held(text)) or made[-1]
    for reply in made:
        reply.released.set()


@pytest.fixture
def site(github, model, tmp_path, database_url):
    variables = {
        "SELFDEBUG_DATABASE_URL": database_url,
        "SELFDEBUG_SANDBOX": "bubblewrap",
        "SELFDEBUG_TAKEOVER_SECONDS": "3",
        "SELFDEBUG_SWEEP_SCHEDULE": "",
        "SELFDEBUG_MODEL": "scripted",
        "OPENAI_BASE_URL": model.url,
        "VIRTUAL_ENV": lean_venv(),
    }
    with Site(github, tmp_path, **variables) as deployment:
        yield deployment


@pytest.fixture
def worker(site):
    return WorkerContext("worker", site.database, threading.Event())


@pytest.fixture
def steps(site, worker):
    return JobSteps(site.settings, worker, site.queue, load_app(site.settings, site.database))


@pytest.fixture
def run(site, steps):
    def both_steps(job_id):
        site.admit()
        workflow = JobWorkflow(site.job(job_id).workflow)
        if handover := steps.repair(workflow):
            steps.deliver(workflow, handover)
        return site.job(job_id)

    return both_steps
