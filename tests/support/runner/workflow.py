"""A workflow run: whether an event starts it, its concurrency group, and its jobs in order."""

import itertools
from pathlib import Path

import yaml
from uv import find_uv_bin

from tests.support.runner.expressions import expand, holds
from tests.support.runner.job import Job


class Runner:
    def __init__(self, repo, folder, *, secrets=None, variables=None, env=None, has_uv=True):
        self.repo, self.folder = repo, Path(folder)
        self.secrets, self.variables, self.env = secrets or {}, variables or {}, env or {}
        self.tools = [Path(find_uv_bin())] if has_uv else []
        self.process = None
        """The step that is running, for a test to signal."""
        self._disks = itertools.count()

    def plan(self, workflow, event):
        """The run, with no job started."""
        return Run(self, yaml.safe_load(workflow), *event)

    def run(self, workflow, event):
        run = self.plan(workflow, event)
        run.rerun_failed()
        return run

    def new_disk(self):
        return self.folder / f"machine-{next(self._disks)}"


class Run:
    def __init__(self, runner, workflow, name, payload):
        self.runner, self.workflow, self.repo = runner, workflow, runner.repo
        self.jobs = {}
        self.artifacts = {}
        """By name, each a dict of files."""
        repo, github = self.repo, self.repo.github
        ref, sha = f"refs/heads/{repo.default_branch}", repo.head()
        if name == "push":
            ref, sha = payload["ref"], payload["after"]
        elif name == "pull_request":
            pull = repo.tracker.find(payload["number"])
            ref, sha = f"refs/pull/{pull.number}/merge", pull.merge_sha
        self.context = {
            "event": payload,
            "event_name": name,
            "repository": repo.full_name,
            "ref": ref,
            "ref_name": ref.split("/", 2)[2],
            "sha": sha,
            "run_id": github.new_id(),
            "run_attempt": 0,
            "workflow": workflow["name"],
            "api_url": github.api_url,
            "server_url": github.server_url,
        }

    @property
    def log(self):
        return "\n".join(f"--- {name}: {job.result}\n{job.log}" for name, job in self.jobs.items())

    @property
    def results(self):
        return {name: job.result for name, job in self.jobs.items()}

    @property
    def group(self):
        return expand(self.workflow["concurrency"]["group"], {"github": self.context})

    def would_start(self, name, needs=None):
        triggers = self.workflow[True]  # YAML 1.1 reads `on` as true.
        event = self.context["event_name"]
        if event not in triggers:
            return False
        types = triggers[event].get("types") if isinstance(triggers[event], dict) else None
        if types and self.context["event"].get("action") not in types:
            return False
        results = (need["result"] for need in (needs or {}).values())
        status = next((result for result in results if result != "success"), "success")
        contexts = {"github": self.context, "needs": needs or {}}
        return holds(self.workflow["jobs"][name].get("if"), contexts, status)

    def rerun_failed(self):
        """Jobs that passed keep their outputs, and the run keeps its artifacts."""
        self.context["run_attempt"] += 1
        for name, spec in self.workflow["jobs"].items():
            if name in self.jobs and self.jobs[name].result == "success":
                continue
            wanted = spec.get("needs", [])
            needs = {
                need: {"result": self.jobs[need].result, "outputs": self.jobs[need].outputs}
                for need in ([wanted] if isinstance(wanted, str) else wanted)
            }
            job = self.jobs[name] = Job(self, spec, self.runner.new_disk())
            if self.would_start(name, needs):
                job.execute(needs)
