"""Runs the Action's Python steps with no runner."""

import io
import json
import os
from dataclasses import dataclass

from selfdebug.action.main import run_step
from tests.support.runner import commands_in, read_outputs
from tests.support.venvs import lean_venv


@dataclass
class Done:
    status: int
    log: str
    outputs: dict
    summary: str

    @property
    def commands(self):
        return commands_in(self.log)


class Steps:
    """The Action's two Python steps, in this process, with what action.yml would give them."""

    def __init__(self, folder, model, isolation):
        self.temp, self.workspace = folder / "temp", folder / "workspace"
        self.results = self.temp / "results"
        self.results.mkdir(parents=True)
        self.workspace.mkdir()
        self.inputs = {"model": "scripted", "base_url": model.url, "sandbox": isolation}

    def environ(self, repo, event, **inputs):
        github, (name, payload) = repo.github, event
        (self.temp / "event.json").write_text(json.dumps(payload))
        for file in ("output", "summary"):
            (self.temp / file).write_text("")
        inputs = {"github_token": github.token(), **self.inputs, **inputs}
        return os.environ | {
            **{f"INPUT_{key.upper()}": value for key, value in inputs.items()},
            "GITHUB_API_URL": github.api_url,
            "GITHUB_SERVER_URL": github.server_url,
            "GITHUB_REPOSITORY": repo.full_name,
            "GITHUB_RUN_ID": "7",
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(self.temp / "event.json"),
            "GITHUB_OUTPUT": str(self.temp / "output"),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "GITHUB_WORKSPACE": str(self.workspace),
            "RUNNER_TEMP": str(self.temp),
            "SELFDEBUG_FOLDER": str(self.results),
            "VIRTUAL_ENV": str(lean_venv()),
        }

    def run(self, step, environ):
        log = io.StringIO()
        return self.done(run_step(step, environ, log), log.getvalue())

    def done(self, status, log):
        summary = (self.temp / "summary").read_text(encoding="utf-8")
        return Done(status, log, read_outputs(self.temp / "output"), summary)

    def repair(self, repo, event, **inputs):
        for file in list(self.results.iterdir()):
            file.unlink()
        return self.run("repair", self.environ(repo, event, **inputs))

    def publish(self, repo, **inputs):
        return self.run("publish", self.environ(repo, ("push", {}), **inputs))
