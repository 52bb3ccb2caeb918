"""Makes finished workflow runs from a test's description of them."""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.github.model import MAINTAINER, Artifact, Attempt, RanJob, Run
from tests.support.github.runnerlog import runner_log

EXIT_CODES = {"success": 0, "failure": 1}


@dataclass(frozen=True)
class Job:
    name: str = "test"
    output: str | None = ""
    """What the command printed, to be wrapped as a runner's log. None is a lost log."""
    command: str = "python -m pytest"
    python: str | None = "3.11"
    """A matrix entry named python or python-version takes its place."""
    install: str | None = None
    matrix: dict[str, str] = field(default_factory=dict)
    runs_on: str = "ubuntu-latest"
    """A matrix entry named os takes its place."""
    conclusion: str | None = None
    """By default the run's."""
    log: str | bytes | Path | None = None
    """A whole log, served as it is. A file is streamed."""
    steps: list[tuple[str, str]] | None = None
    """Names and conclusions, in place of those that the log implies."""


def finish_run(
    repo,
    output=None,
    *,
    jobs=None,
    branch=None,
    pull=None,
    sha=None,
    conclusion="failure",
    artifacts=None,
    attempt=None,
    rerun=None,
    workflow="CI",
    path=".github/workflows/ci.yml",
    event=None,
    actor=None,
    **job,
):
    """A run on a branch's tip (or `sha`), or on the merge of `pull` (a number or a Pull).

    Give `jobs`, or the fields of the one `Job`. `artifacts` maps a name to a dict of files, or to
    a zip as bytes or a Path. `attempt=N` makes a new run whose attempts all ended alike, while
    `rerun=run` adds an attempt to a known run, or ends the one that is going. With
    `conclusion=None` the run is still going.
    """
    pull = pull and repo.tracker.find(pull)
    run = rerun or _start(repo, pull, branch, sha, workflow, path, event, actor)
    if run.attempts and run.conclusion is None:
        run.attempts.pop()
    jobs = [Job(output=output or "", **job)] if jobs is None else jobs
    for _ in range(attempt - len(run.attempts) if attempt else 1):
        ran = [_ran(repo.github, job, job.conclusion or conclusion, run.checkout) for job in jobs]
        run.attempts.append(Attempt(conclusion, ran, repo.github.clock.now()))
    for name, content in (artifacts or {}).items():
        archive = zipped(content) if isinstance(content, dict) else content
        run.artifacts.append(Artifact(repo.github.new_id(), name, archive))
    return run


def _start(repo, pull, branch, sha, workflow, path, event, actor):
    branch = pull.head if pull else branch or repo.default_branch
    sha = sha or (pull.head_sha if pull else repo.head(branch))
    assert sha, f"{repo.full_name} has no branch {branch}"
    checkout = {"repo": repo.full_name, "sha": sha, "branch": branch}
    if pull:
        assert pull.merge_sha, "GitHub starts no run for a pull request that conflicts"
        checkout |= {"sha": pull.merge_sha, "merge": (pull.number, pull.head_sha, pull.base_sha)}
    earlier = [run for run in repo.runs if (run.workflow, run.path) == (workflow, path)]
    run = Run(
        id=repo.github.new_id(),
        number=len(earlier) + 1,
        workflow=workflow,
        workflow_id=earlier[0].workflow_id if earlier else repo.github.new_id(),
        path=path,
        event=event or ("pull_request" if pull else "push"),
        actor=actor or (pull.author if pull else MAINTAINER),
        branch=branch,
        sha=sha,
        head_repo=pull.head_repo if pull else repo,
        checkout=checkout,
    )
    repo.runs.append(run)
    return run


def _ran(github, job, conclusion, checkout):
    python = job.matrix.get("python-version") or job.matrix.get("python") or job.python
    log = job.log
    if log is None and job.output is not None:
        log = runner_log(
            job.output,
            command=job.command,
            python=python,
            install=job.install,
            exit_code=EXIT_CODES.get(conclusion),
            started=github.clock.now(),
            **checkout,
        )
    before = ["actions/checkout@v6", python and "actions/setup-python@v6", job.install]
    steps = [
        ("Set up job", "success"),
        *((_step_name(step), "success") for step in before if step),
        (_step_name(job.command), conclusion),
        ("Complete job", "success"),
    ]
    return RanJob(
        id=github.new_id(),
        name=f"{job.name} ({', '.join(job.matrix.values())})" if job.matrix else job.name,
        conclusion=conclusion,
        steps=steps if job.steps is None else job.steps,
        labels=[job.matrix.get("os", job.runs_on)],
        log=log.encode() if isinstance(log, str) else log,
    )


def _step_name(script):
    return "Run " + script.strip().partition("\n")[0]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content.read_bytes() if isinstance(content, Path) else content)
    return buffer.getvalue()
