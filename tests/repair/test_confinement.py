"""What a whole run never does, whatever the workflow says."""

from dataclasses import replace

import pytest

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair import loop
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.contract import Isolation
from tests.repair.test_jobs import FIX, RED, UNITTEST, WORKFLOW, workflow
from tests.support.indexes import index_server
from tests.support.repos import make_repo

pytestmark = [pytest.mark.slow, pytest.mark.bubblewrap]


def test_jobs_that_publish_or_deploy_never_run_and_no_test_has_the_network(
    settings, model, tmp_path
):
    """The server is the package index, so every step that runs can leave its mark there."""
    with index_server(is_private=False) as server:

        def mark(name):
            visit = f"import urllib.request as r; r.urlopen('{server.url}/mark/{name}')"
            return f'python -c "{visit}" || true'

        jobs = workflow(
            test=[mark("test"), UNITTEST, {"run": f"{mark('step')}; npm publish", "if": "env.A"}],
            lint=[mark("lint")],
            upload=[mark("upload"), "twine upload dist/*"],
            site={"steps": [mark("site")], "environment": "production"},
            wheel=[mark("wheel"), {"uses": "pypa/gh-action-pypi-publish@release/v1"}],
            deploy=[mark("deploy")],
        )
        visitor = f"import os\nos.system({mark('from-a-test')!r})"
        repo = make_repo(tmp_path / "calc", RED | jobs | {"test_visit.py": visitor})
        index = {"PIP_INDEX_URL": f"{server.url}/simple", "UV_INDEX_URL": f"{server.url}/simple"}
        settings = replace(
            settings, environ={**settings.environ, **index}, isolation=Isolation.BUBBLEWRAP
        )
        model.will_reply(FIX)

        def repair(name):
            with Workspace(repo, Config(), settings, job=CIJob(workflow=WORKFLOW, name=name)) as w:
                return loop.repair(w, Task())

        fixed, refused = repair("test"), repair("upload")

    assert fixed.outcome == "fixed", fixed.message
    assert "publishes or deploys" in refused.message
    marks = {path for _, path, _ in server.seen if path.startswith("/mark/")}
    assert marks == {"/mark/test", "/mark/lint"}
