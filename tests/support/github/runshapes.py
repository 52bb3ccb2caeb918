"""The JSON of workflows, runs, jobs and artifacts."""

from datetime import timedelta
from pathlib import Path

from tests.support.github import shapes
from tests.support.github.clock import stamp

RETENTION = timedelta(days=90)


def expired(repo, made):
    return made.expired or repo.github.clock.now() > made.attempts[-1].started_at + RETENTION


def _progress(conclusion):
    return {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}


def workflow(repo, made):
    page = f"{repo.html_url}/actions/workflows/{made.path.rpartition('/')[2]}"
    return {
        **shapes.ids(made.workflow_id),
        **dict.fromkeys(("created_at", "updated_at"), stamp(repo.created_at)),
        "name": made.workflow,
        "path": made.path,
        "state": "active",
        "url": f"{repo.url}/actions/workflows/{made.workflow_id}",
        "html_url": page,
        "badge_url": f"{page}/badge.svg",
    }


def run(repo, made, number=None):
    number = number or len(made.attempts)
    attempt, url = made.attempts[number - 1], f"{repo.url}/actions/runs/{made.id}"
    commit = repo.store.commit(made.sha)
    return {
        **shapes.ids(made.id),
        **_progress(attempt.conclusion),
        **{f"{name}_url": f"{url}/{name}" for name in ("jobs", "logs", "artifacts", "cancel")},
        **dict.fromkeys(("actor", "triggering_actor"), shapes.user(repo.github, made.actor)),
        **dict.fromkeys(("run_started_at", "updated_at"), stamp(attempt.started_at)),
        "created_at": stamp(made.attempts[0].started_at),
        "name": made.workflow,
        "display_title": commit.message.partition("\n")[0],
        "path": made.path,
        "event": made.event,
        "run_number": made.number,
        "run_attempt": number,
        "head_branch": made.branch,
        "head_sha": made.sha,
        "head_commit": {
            "id": commit.sha,
            "tree_id": commit.tree,
            "message": commit.message,
            "timestamp": stamp(commit.committer.date),
            "author": {"name": commit.author.name, "email": commit.author.email},
            "committer": {"name": commit.committer.name, "email": commit.committer.email},
        },
        "repository": shapes.repository(repo),
        "head_repository": shapes.repository(made.head_repo),
        "pull_requests": _pulls(repo, made),
        "url": url,
        "html_url": f"{repo.html_url}/actions/runs/{made.id}",
        "rerun_url": f"{url}/rerun",
        "previous_attempt_url": f"{url}/attempts/{number - 1}" if number > 1 else None,
        "workflow_id": made.workflow_id,
        "workflow_url": f"{repo.url}/actions/workflows/{made.workflow_id}",
        "check_suite_id": made.id,
        "check_suite_node_id": f"S_{made.id}",
        "check_suite_url": f"{repo.url}/check-suites/{made.id}",
    }


def _pulls(repo, made):
    """Any open pull request from the run's branch, whatever started the run; none for a fork."""
    source = {"id": repo.id, "url": repo.url, "name": repo.name}
    return [
        {
            "id": pull.id,
            "number": pull.number,
            "url": f"{repo.url}/pulls/{pull.number}",
            "head": {"ref": pull.head, "sha": pull.head_sha, "repo": source},
            "base": {"ref": pull.base, "sha": pull.base_sha, "repo": source},
        }
        for pull in repo.pulls
        if pull.head_repo is made.head_repo is repo
        and (pull.head, pull.state) == (made.branch, "open")
    ]


def job(repo, placed):
    made, number, ran = placed
    started = stamp(made.attempts[number - 1].started_at)
    times = {"started_at": started, "completed_at": started if ran.conclusion else None}
    return {
        **shapes.ids(ran.id),
        **_progress(ran.conclusion),
        **times,
        "created_at": started,
        "name": ran.name,
        "run_id": made.id,
        "run_attempt": number,
        "run_url": f"{repo.url}/actions/runs/{made.id}",
        "workflow_name": made.workflow,
        "head_branch": made.branch,
        "head_sha": made.sha,
        "url": f"{repo.url}/actions/jobs/{ran.id}",
        "html_url": f"{repo.html_url}/actions/runs/{made.id}/job/{ran.id}",
        "check_run_url": f"{repo.url}/check-runs/{ran.id}",
        "steps": [
            {"number": at, "name": name, **_progress(conclusion), **times}
            for at, (name, conclusion) in enumerate(ran.steps, 1)
        ],
        "labels": ran.labels,
        **dict.fromkeys(("runner_id", "runner_group_id"), 1),
        **dict.fromkeys(("runner_name", "runner_group_name"), "GitHub Actions"),
    }


def artifact(repo, placed):
    made, kept = placed
    url, created = f"{repo.url}/actions/artifacts/{kept.id}", made.attempts[-1].started_at
    archive = kept.archive
    return {
        **shapes.ids(kept.id),
        **dict.fromkeys(("created_at", "updated_at"), stamp(created)),
        "name": kept.name,
        "size_in_bytes": archive.stat().st_size if isinstance(archive, Path) else len(archive),
        "url": url,
        "archive_download_url": f"{url}/zip",
        "expired": kept.expired or expired(repo, made),
        "expires_at": stamp(created + RETENTION),
        "workflow_run": {"id": made.id, "head_sha": made.sha},
    }
