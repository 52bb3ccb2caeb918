"""Event payloads: the stand-in's own facts, laid over a real payload where there is one."""

import json

from tests.support.github import runshapes, shapes
from tests.support.github.model import MAINTAINER
from tests.support.shared import SHARED

SAMPLES = SHARED / "data/github/webhooks"


def workflow_run(repo, run):
    action = "completed" if run.conclusion else "requested"
    fields = {"workflow_run": runshapes.run(repo, run), "workflow": runshapes.workflow(repo, run)}
    return _event(repo, "workflow_run", run.actor, action=action, **fields)


def issue_comment(repo, comment, action, sender):
    issue = shapes.issue(repo, repo.tracker.find(comment.number))
    fields = {"issue": issue, "comment": shapes.comment(repo, comment)}
    if action == "edited":
        fields["changes"] = {"body": {"from": comment.earlier[-1]}}
    return _event(repo, "issue_comment", sender, action=action, **fields)


def review_comment(repo, comment):
    pull = shapes.pull(repo, repo.tracker.find(comment.number))
    fields = {"pull_request": pull, "comment": shapes.review_comment(repo, comment)}
    return _event(repo, "pull_request_review_comment", comment.author, action="created", **fields)


def pull_request(repo, pull, action, sender):
    fields = {"number": pull.number, "pull_request": shapes.full_pull(repo, pull)}
    return _event(repo, "pull_request", sender, action=action, **fields)


def labeled(repo, issue, name, sender):
    fields = {"issue": shapes.issue(repo, issue), "label": shapes.label(repo, name)}
    return _event(repo, "issues", sender, action="labeled", **fields)


def schedule(repo, cron):
    return _event(repo, "schedule", MAINTAINER, schedule=cron)


def dispatch(repo, inputs, sender, workflow):
    ref = f"refs/heads/{repo.default_branch}"
    name, payload = _event(repo, "workflow_dispatch", sender, ref=ref, workflow=workflow)
    return name, payload | {"inputs": inputs}


def _event(repo, name, sender, **fields):
    fields |= {"repository": shapes.repository(repo), "sender": shapes.user(repo.github, sender)}
    sample = _sample(repo, f"{name}.{fields['action']}" if "action" in fields else name)
    # The round trip leaves no two parts of the payload sharing one dict.
    return name, json.loads(json.dumps(_overlay(sample, fields)))


def _sample(repo, name):
    file = SAMPLES / f"{name}.json"
    if not file.exists():
        return {}
    text = file.read_text(encoding="utf-8").replace("https://api.github.com", repo.github.api_url)
    sample = json.loads(text.replace("https://github.com", repo.github.server_url))
    # An Action's payload has no installation, and these repos belong to no organization.
    return {key: sample[key] for key in sample.keys() - {"installation", "organization"}}


def _overlay(under, over):
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlay(under.get(key), value) for key, value in over.items()}
