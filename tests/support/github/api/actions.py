"""Workflow runs, with their jobs, logs and artifacts."""

import yaml

from tests.support.github import runshapes, storage
from tests.support.github.api.routing import Routes
from tests.support.github.ci import finish_run, zipped
from tests.support.github.errors import ApiError, first, not_found
from tests.support.github.model import Attempt

routes = Routes("actions")


def _run(call, run_id, attempt=1):
    return first(r for r in call.repo.runs if r.id == run_id and 0 < attempt <= len(r.attempts))


def _jobs(run):
    return [(run, at, job) for at, attempt in enumerate(run.attempts, 1) for job in attempt.jobs]


def _job(call, job_id):
    return first(found for run in call.repo.runs for found in _jobs(run) if found[2].id == job_id)


def _artifact(call, artifact_id):
    pairs = ((run, kept) for run in call.repo.runs for kept in run.artifacts)
    return first((run, kept) for run, kept in pairs if kept.id == artifact_id)


def _runs_of(call, workflow):
    """A workflow is named by its id or by its file."""
    runs = call.repo.runs
    return [run for run in runs if workflow in (str(run.workflow_id), run.path.rpartition("/")[2])]


def _filtered(call, runs):
    def matches(run):
        facts = {"actor": run.actor, "branch": run.branch, "event": run.event, "head_sha": run.sha}
        states = (None, run.conclusion, "completed" if run.conclusion else "in_progress")
        same = all(call.query.get(key, value) == value for key, value in facts.items())
        since = call.query.get("created", "").removeprefix(">=")  # Only `>=DAY` is understood.
        is_recent = run.attempts[0].started_at.date().isoformat() >= since
        return same and is_recent and call.query.get("status") in states

    newest_first = [run for run in reversed(runs) if matches(run)]
    return call.page(newest_first, runshapes.run, "workflow_runs")


@routes.add("GET ~/actions/runs")
def list_runs(call):
    return _filtered(call, call.repo.runs)


@routes.add("GET ~/actions/workflows")
def list_workflows(call):
    one_run_each = {run.workflow_id: run for run in call.repo.runs}
    return call.page(list(one_run_each.values()), runshapes.workflow, "workflows")


@routes.add("GET ~/actions/workflows/{workflow_id}")
def get_workflow(call, workflow):
    return runshapes.workflow(call.repo, first(_runs_of(call, workflow)))


@routes.add("GET ~/actions/workflows/{workflow_id}/runs")
def list_workflow_runs(call, workflow):
    if not (runs := _runs_of(call, workflow)):
        raise not_found()
    return _filtered(call, runs)


@routes.add("GET ~/actions/runs/{run_id}")
def get_run(call, run_id):
    return runshapes.run(call.repo, _run(call, run_id))


@routes.add("GET ~/actions/runs/{run_id}/attempts/{attempt_number}")
def get_attempt(call, run_id, number):
    return runshapes.run(call.repo, _run(call, run_id, number), number)


@routes.add("POST ~/actions/runs/{run_id}/cancel")
def cancel(call, run_id):
    attempt = _run(call, run_id).attempts[-1]
    if attempt.conclusion:
        raise ApiError(409, "Cannot cancel a workflow run that is completed.")
    for part in (attempt, *attempt.jobs):
        part.conclusion = part.conclusion or "cancelled"
    return {}, 202


@routes.add("POST ~/actions/runs/{run_id}/rerun-failed-jobs")
def rerun_failed(call, run_id):
    run = _run(call, run_id)
    if run.conclusion is None:
        raise ApiError(403, "This workflow is already running")
    run.attempts.append(Attempt(None, [], call.github.clock.now()))
    return {}, 201


@routes.add("POST ~/actions/workflows/{workflow_id}/dispatches")
def dispatch(call, name):
    repo, path, branch = call.repo, f".github/workflows/{name}", call.body["ref"]
    if not all(_has_file(repo, ref, path) for ref in (repo.default_branch, branch)):
        raise not_found()
    workflow = yaml.safe_load(repo.read(branch, path))
    triggers = workflow[True]  # YAML 1.1 reads `on` as true.
    if "workflow_dispatch" not in triggers:
        raise ApiError(422, "Workflow does not have 'workflow_dispatch' trigger")
    declared = isinstance(triggers, dict) and (triggers["workflow_dispatch"] or {}).get("inputs")
    inputs = call.body.get("inputs", {})
    if unknown := inputs.keys() - set(declared or ()):
        raise ApiError(422, f"Unexpected inputs provided: {sorted(unknown)}")
    named = {"workflow": workflow.get("name", path), "path": path, "actor": call.login}
    run = finish_run(repo, branch=branch, event="workflow_dispatch", conclusion=None, **named)
    run.inputs = inputs


def _has_file(repo, branch, path):
    entries = repo.store.entries(repo.head(branch), "-r") if repo.head(branch) else ()
    return any(entry.path == path for entry in entries)


@routes.add("GET ~/actions/runs/{run_id}/jobs")
def list_jobs(call, run_id):
    run = _run(call, run_id)
    if call.query.get("filter") == "all":
        return call.page(_jobs(run), runshapes.job, "jobs")
    return list_attempt_jobs(call, run_id, len(run.attempts))


@routes.add("GET ~/actions/runs/{run_id}/attempts/{attempt_number}/jobs")
def list_attempt_jobs(call, run_id, number):
    jobs = [found for found in _jobs(_run(call, run_id, number)) if found[1] == number]
    return call.page(jobs, runshapes.job, "jobs")


@routes.add("GET ~/actions/jobs/{job_id}")
def get_job(call, job_id):
    return runshapes.job(call.repo, _job(call, job_id))


def _download(call, run, content, mimetype):
    if call.token is None:
        raise ApiError(403, "Must have admin rights to Repository.")
    if runshapes.expired(call.repo, run):
        raise ApiError(410, "Gone")
    return storage.redirect(call.github, content, mimetype)


@routes.add("GET ~/actions/jobs/{job_id}/logs")
def job_log(call, job_id):
    run, _, job = _job(call, job_id)
    if job.log is None or job.conclusion is None:
        raise not_found()
    return _download(call, run, job.log, "text/plain")


@routes.add("GET ~/actions/runs/{run_id}/logs")
@routes.add("GET ~/actions/runs/{run_id}/attempts/{attempt_number}/logs")
def run_logs(call, run_id, number=None):
    run = _run(call, run_id, number or 1)
    jobs = run.attempts[number - 1].jobs if number else run.jobs
    files = {f"{at}_{job.name}.txt": job.log for at, job in enumerate(jobs) if job.log is not None}
    return _download(call, run, zipped(files), "application/zip")


@routes.add("GET ~/actions/runs/{run_id}/artifacts")
def list_artifacts(call, run_id):
    run, wanted = _run(call, run_id), call.query.get("name")
    pairs = [(run, kept) for kept in run.artifacts if wanted in (None, kept.name)]
    return call.page(pairs, runshapes.artifact, "artifacts")


@routes.add("GET ~/actions/artifacts/{artifact_id}")
def get_artifact(call, artifact_id):
    return runshapes.artifact(call.repo, _artifact(call, artifact_id))


@routes.add("GET ~/actions/artifacts/{artifact_id}/{archive_format}")
def download_artifact(call, artifact_id, archive_format):
    run, kept = _artifact(call, artifact_id)
    if archive_format != "zip":
        raise not_found()
    if kept.expired:
        raise ApiError(410, "Artifact has expired")
    return _download(call, run, kept.archive, "application/zip")
