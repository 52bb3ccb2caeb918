"""One job: its empty disk, its token and its steps."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.github.access import SCOPES
from tests.support.runner.actions import ACTIONS, ActionFailed, check_allowed
from tests.support.runner.commands import commands_in, read_outputs
from tests.support.runner.expressions import expand, holds

PROJECT = Path(__file__).resolve().parents[3]
DOWNLOADS = Path(tempfile.gettempdir()) / f"selfdebug-test-downloads-{os.getuid()}"
STEP_SECONDS = 900
MAX_SUMMARY_BYTES = 2**20
_OF_THE_MACHINE = ("PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA_", "DOCKER_")
_SHELL = ("bash", "--noprofile", "--norc", "-eo", "pipefail")


class Job:
    def __init__(self, run, spec, disk):
        self.run, self.spec, self.disk = run, spec, disk
        self.github = run.repo.github
        self.workspace = disk / "work" / run.repo.name / run.repo.name
        self.temp = disk / "work" / "_temp"
        self.result = "skipped"
        self.log = self.summary = ""
        self.outputs = {}
        self.steps = {}
        """The `steps` context."""
        self.action_outputs = {}
        """Those of the last composite action, whether or not its step has an id."""
        self._numbers = itertools.count()

    @property
    def commands(self):
        return commands_in(self.log)

    def execute(self, needs):
        granted = self.spec.get("permissions", self.run.workflow["permissions"])
        levels = dict.fromkeys(SCOPES, "none") | {"metadata": "read"}
        levels |= {scope.replace("-", "_"): level for scope, level in granted.items()}
        self.token = self.github.token(repo=self.run.repo, **levels)
        self._lay_out_disk()
        contexts = {
            "github": self.run.context | {"token": self.token},
            "runner": {"temp": str(self.temp), "os": "Linux"},
            "secrets": self.run.runner.secrets,
            "vars": self.run.runner.variables,
            "needs": needs,
            "steps": self.steps,
        }
        for uses in self._named(self.spec["steps"]):
            check_allowed(uses, self.github)
        self.result = self._steps(self.spec["steps"], contexts, {})
        self.outputs = _expanded(self.spec.get("outputs"), contexts)
        self.github.expire(self.token)

    def _lay_out_disk(self):
        home, tools, event = self.disk / "home", self.disk / "tools", self.temp / "event.json"
        cached = self.disk / "toolcache/Python/{}.{}.{}".format(*sys.version_info)
        for folder in (self.workspace, self.temp, home, tools, cached):
            folder.mkdir(parents=True)
        (cached / "x64").symlink_to(sys.base_prefix)
        for program in self.run.runner.tools:
            (tools / program.name).symlink_to(program)
        context = self.run.context
        event.write_text(json.dumps(context["event"]))
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_OF_THE_MACHINE) or name.upper().endswith("_PROXY")
        }
        self.env = inherited | {
            **{f"GITHUB_{name.upper()}": str(v) for name, v in context.items() if name != "event"},
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_WORKSPACE": str(self.workspace),
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": str(self.temp),
            "RUNNER_TOOL_CACHE": str(self.disk / "toolcache"),
            "CI": "true",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PATH": f"{tools}:{Path(shutil.which('git')).parent}:/usr/bin:/bin",
            "UV_CACHE_DIR": str(DOWNLOADS / "uv"),
            "PIP_CACHE_DIR": str(DOWNLOADS / "pip"),
            "UV_PYTHON_DOWNLOADS": "never",
            **self.run.runner.env,
        }

    def _named(self, steps):
        for uses in (step["uses"] for step in steps if "uses" in step):
            yield uses
            if not uses.startswith("actions/"):
                yield from self._named(self._fetch(uses)[1]["runs"]["steps"])

    def _fetch(self, uses):
        root = self.disk / "work" / "_actions" / "selfdebug"
        if not root.exists():
            for name in ("action", "bot", "sandbox"):
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(PROJECT / name, root / name, ignore=ignore)
            for name in ("action.yml", "requirements.txt", "pyproject.toml"):
                shutil.copy(PROJECT / name, root)
        folder = root.joinpath(*uses.partition("@")[0].split("/")[2:])
        return folder, yaml.safe_load((folder / "action.yml").read_text())

    def _steps(self, steps, contexts, env):
        """A composite action has a status of its own, which starts as success."""
        status = "success"
        for step in steps:
            outcome, outputs = "skipped", {}
            if holds(step.get("if"), contexts, status):
                passed, outputs = self._step(step, contexts, env)
                outcome = "success" if passed else "failure"
            if outcome == "failure" and not step.get("continue-on-error"):
                status = "failure"
            contexts["steps"][step.get("id")] = {"outcome": outcome, "outputs": outputs}
        return status

    def _step(self, step, contexts, env):
        env = env | _expanded(step.get("env"), contexts)
        if "run" in step:
            return self._script(expand(step["run"], contexts), env)
        inputs = _expanded(step.get("with"), contexts)
        name, _, version = step["uses"].partition("@")
        if not name.startswith("actions/"):
            return self._composite(step["uses"], inputs, contexts, env)
        try:
            ACTIONS[name](self, version, inputs)
        except ActionFailed as error:
            self.log += f"{name}: {error}\n"
            return False, {}
        return True, {}

    def _composite(self, uses, given, outer, env):
        folder, action = self._fetch(uses)
        assert given.keys() <= action["inputs"].keys(), f"{uses} lacks one of {list(given)}"
        contexts = {"github": outer["github"], "runner": outer["runner"], "steps": {}}
        defaults = {name: spec["default"] for name, spec in action["inputs"].items()}
        contexts["inputs"] = _expanded(defaults, contexts) | given
        env = env | {"GITHUB_ACTION_PATH": str(folder)}
        status = self._steps(action["runs"]["steps"], contexts, env)
        values = {name: spec["value"] for name, spec in action["outputs"].items()}
        self.action_outputs = _expanded(values, contexts)
        return status == "success", self.action_outputs

    def _script(self, script, env):
        files = self.temp / f"step-{next(self._numbers)}"
        files.mkdir()
        names = ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV", "GITHUB_PATH")
        for name in names:
            (files / name).touch()
        (files / "script.sh").write_text(script)
        with (files / "log").open("wb") as log:
            process = self.run.runner.process = subprocess.Popen(
                [*_SHELL, files / "script.sh"],
                cwd=self.workspace,
                env=self.env | env | {name: str(files / name) for name in names},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            process.wait(STEP_SECONDS)
        finally:
            process.kill()
        self.log += (files / "log").read_bytes().decode()
        summary = (files / "GITHUB_STEP_SUMMARY").read_bytes()
        assert len(summary) <= MAX_SUMMARY_BYTES, "the runner drops so large a summary"
        self.summary += summary.decode()
        self.env |= read_outputs(files / "GITHUB_ENV")
        for folder in (files / "GITHUB_PATH").read_text().splitlines():
            self.env["PATH"] = f"{folder}:{self.env['PATH']}"
        return process.returncode == 0, read_outputs(files / "GITHUB_OUTPUT")


def _expanded(values, contexts):
    return {name: expand(value, contexts) for name, value in (values or {}).items()}
