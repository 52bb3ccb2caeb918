"""The stand-in GitHub as PyGithub sees it."""

import io
import zipfile
from datetime import UTC, datetime

import pytest
import requests
from github import Auth, Github, GithubException, InputGitAuthor, InputGitTreeElement
from github.GithubException import RateLimitExceededException

from tests.support.github import Job, StandIn, description, events, shapes
from tests.support.github.api import ROUTES, apps

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def connect(github, token=None):
    auth = Auth.Token(token or github.token())
    pauses = {"seconds_between_requests": 0, "seconds_between_writes": 0}
    return Github(base_url=github.api_url, auth=auth, retry=None, **pauses)


def refused(status, text):
    return pytest.raises(GithubException, match=f"(?s){status}.*{text}")


@pytest.fixture
def repo(github):
    repo = github.create_repo("acme/calc", {"a.py": LINES, "docs/old.md": "old\n"})
    repo.push("topic", {"a.py": LINES.replace("line 2\n", "changed\n")})
    return repo


@pytest.fixture
def api(github, repo):
    return connect(github).get_repo("acme/calc")


def test_a_pull_request_from_opening_to_merge(repo, api):
    issue = repo.open_issue()
    made = api.create_pull("main", "topic", title="Fix", body="Fixes #1", draft=True)
    made.add_to_labels("bot")
    made.create_review_request(["maintainer"])
    comment = made.create_issue_comment("Hello")
    comment.edit("Hello again")
    eyes, *_ = (comment.create_reaction(name) for name in ("eyes", "rocket", "rocket"))
    comment.delete_reaction(eyes.id)
    made.edit(title="Better")
    [pull] = repo.pulls
    assert (pull.title, pull.draft, pull.labels) == ("Better", True, ["bot"])
    assert (pull.reviewers, pull.comments[0].body) == (["maintainer"], "Hello again")
    assert pull.comments[0].reactions == ["rocket"]
    assert [(file.filename, file.additions) for file in made.get_files()] == [("a.py", 1)]
    assert [commit.author.login for commit in made.get_commits()] == ["maintainer"]
    assert [found.number for found in api.get_pulls(head="acme:topic")] == [2]
    assert list(api.get_pulls(head="eve:topic")) == []

    repo.merge(pull)
    assert api.get_pull(2).merged and issue.state == "closed"
    assert [event.event for event in made.get_issue_events()] == ["labeled", "merged", "closed"]
    assert b"changed" in api.get_contents("a.py").decoded_content


def test_pull_requests_are_refused_in_githubs_words(repo, api):
    api.create_git_ref("refs/heads/same", repo.head())
    with refused(422, "No commits between main and same"):
        api.create_pull("main", "same", title="Fix")
    with refused(422, "maximum is 65536 characters"):
        api.create_pull("main", "topic", title="Fix", body="é" * 65_537)
    repo.settings.allows_drafts = False
    with refused(422, "Draft pull requests are not supported"):
        api.create_pull("main", "topic", title="Fix", draft=True)
    made = api.create_pull("main", "topic", title="Fix", body="é" * 65_536)
    with refused(422, "A pull request already exists for acme:topic"):
        api.create_pull("main", "topic", title="Fix")
    with refused(422, "only be requested from collaborators"):
        made.create_review_request(["eve"])
    repo.settings.actions_may_open_pulls = False
    with refused(403, "GitHub Actions is not permitted to create or approve pull requests"):
        api.create_pull("same", "topic", title="Fix")


def test_mergeable_is_unknown_at_first_and_follows_the_base(repo, api):
    pull = repo.open_pull("topic")
    assert [api.get_pull(1).mergeable for _ in range(2)] == [None, True]
    repo.push("main", {"a.py": LINES.replace("line 2\n", "other\n")})
    assert [api.get_pull(1).mergeable for _ in range(2)] == [None, False]
    api.get_git_ref("heads/topic").delete()
    assert (pull.state, pull.merged) == ("closed", False)


@pytest.mark.parametrize("fixture", ["github", "enterprise_github"])
def test_graphql_names_an_installation_and_changes_drafts(request, fixture):
    github = request.getfixturevalue(fixture)
    repo = github.create_repo("acme/calc", {"a.py": ""})
    repo.push("topic", {"a.py": "new"})
    pull = repo.open_pull("topic")
    client = connect(github, github.token("app[bot]"))
    _, reply = client.requester.graphql_query("query { viewer { login } }", {})
    assert (reply["data"], github.writes) == ({"viewer": {"login": "app[bot]"}}, [])
    reader = connect(github, github.token(contents="read"))
    with pytest.raises(GithubException, match="not accessible by integration"):
        reader.get_repo("acme/calc").get_pull(1).convert_to_draft()
    client.get_repo("acme/calc").get_pull(1).convert_to_draft()
    assert pull.draft


def test_a_rerun_checks_out_the_same_merge_until_it_is_pruned(repo):
    pull = repo.open_pull("topic")
    merge = pull.merge_sha
    repo.fail_ci(pull=pull)
    repo.push("main", {"b.py": ""})
    [run] = repo.runs
    assert repo.fail_ci(rerun=run)[1]["workflow_run"]["run_attempt"] == 2
    assert merge.encode() in run.jobs[0].log and repo.store.kind(merge) == "commit"
    repo.prune()
    assert (repo.store.kind(merge), repo.store.kind(pull.merge_sha)) == (None, "commit")


def test_review_comments_must_sit_on_the_diff(repo, api):
    pull = repo.open_pull("topic")
    made = api.get_pull(1)
    with refused(422, "Line could not be resolved"):
        made.create_review(event="COMMENT", comments=[{"path": "a.py", "line": 6, "body": "No"}])
    draft = {"path": "a.py", "start_line": 2, "line": 5, "body": "Yes"}
    made.create_review(event="COMMENT", comments=[draft])
    [comment] = made.get_review_comments()
    comment.create_reaction("eyes")
    made.create_review_comment_reply(comment.id, "Done")
    first, second = pull.review_comments
    assert (first.reactions, second.in_reply_to, second.line) == (["eyes"], first.id, 5)
    assert [review.state for review in made.get_reviews()] == ["COMMENTED"] * 2


def test_commits_made_through_the_api_are_signed_for_a_nameless_bot(repo, api):
    repo.settings.signatures_required = True
    parent = api.get_git_commit(repo.head())
    blob = api.create_git_blob("AP8=", "base64")
    elements = [
        InputGitTreeElement("bin/run", "100755", "blob", sha=blob.sha),
        InputGitTreeElement("docs/old.md", "100644", "blob", sha=None),
    ]
    tree = api.create_git_tree(elements, parent.tree)
    named = api.create_git_commit("Fix", tree, [parent], InputGitAuthor("A", "a@example.invalid"))
    with refused(422, "must have verified signatures"):
        api.create_git_ref("refs/heads/fix", named.sha)
    signed = api.create_git_commit("Fix\n\nBecause.", tree, [parent])
    api.create_git_ref("refs/heads/fix", signed.sha)
    [commit] = repo.log("main..fix")
    assert (commit.verified, commit.message) == (True, "Fix\n\nBecause.")
    files = {entry.path: entry.mode for entry in repo.store.entries("fix", "-r")}
    assert files == {"a.py": "100644", "bin/run": "100755"}
    assert api.get_branch("fix").commit.commit.verification.verified
    assert api.compare("topic", "fix").status == "diverged"
    with refused(422, "not a fast forward"):
        api.get_git_ref("heads/topic").edit(signed.sha)
    api.get_git_ref("heads/topic").edit(signed.sha, force=True)
    assert repo.head("topic") == signed.sha


def test_lists_are_filtered_and_paged_under_an_enterprise_prefix(enterprise_github):
    github = enterprise_github
    github.page_limit = 2
    repo = github.create_repo("acme/calc", {"a.py": ""})
    github.clock.set(datetime(2030, 1, 1, tzinfo=UTC))
    for number in range(1, 6):
        repo.comment(repo.open_issue(labels=["odd"] * (number % 2)), f"On day {number}")
        github.clock.advance(days=1)
    repo.push("topic", {"a.py": "new"})
    repo.open_pull("topic", author="ann")
    api = connect(github).get_repo("acme/calc")
    assert github.api_url == f"{github.server_url}/api/v3"
    assert [issue.number for issue in api.get_issues()] == [6, 5, 4, 3, 2, 1]
    assert github.requests[-1].path == f"/repositories/{repo.id}/issues"
    assert [issue.number for issue in api.get_issues(labels=["ODD"])] == [5, 3, 1]
    assert [bool(issue.pull_request) for issue in api.get_issues(creator="ann")] == [True]
    recent = api.get_issues_comments(since=datetime(2030, 1, 4, tzinfo=UTC))
    assert [comment.body for comment in recent] == ["On day 4", "On day 5"]


def test_tokens_reach_only_what_they_were_given(github, repo, api):
    github.create_repo("acme/secret", {"a.py": ""}, private=True)
    token = github.token(repo=repo, issues="read")
    client = connect(github, token)
    with refused(403, "Resource not accessible by integration") as caught:
        client.get_repo("acme/calc").create_issue("No")
    assert caught.value.headers["x-accepted-github-permissions"] == "issues=write"
    with refused(404, "Not Found"):
        client.get_repo("acme/secret")
    with refused(403, "not accessible"):
        client.get_user().complete()
    assert connect(github, github.token("ann")).get_user().login == "ann"
    github.expire(token)
    with refused(401, "Bad credentials"):
        client.get_repo("acme/calc")
    repo.collaborators |= {"may": "maintain", "tri": "triage"}
    levels = [api.get_collaborator_permission(login) for login in ("acme", "may", "tri", "ann")]
    assert levels == ["admin", "write", "read", "read"]
    repo.settings.has_issues = False
    with refused(410, "disabled"):
        api.create_issue("No")


def test_logs_and_artifacts_come_from_a_host_that_refuses_tokens(github, repo, api, tmp_path):
    (tmp_path / "job.log").write_bytes(b"whole log")
    pull = repo.open_pull("topic")
    jobs = [Job(output="1 failed", matrix={"python": "3.12"}), Job(log=tmp_path / "job.log")]
    _, payload = repo.fail_ci(pull=pull, jobs=jobs, attempt=2, artifacts={"junit": {"r.xml": "x"}})
    run = api.get_workflow_run(payload["workflow_run"]["id"])
    leg, other = run.jobs()
    assert (run.run_attempt, leg.name, len(list(run.jobs("all")))) == (2, "test (3.12)", 4)
    log = requests.get(leg.logs_url()).content.decode()
    assert f"Merge {repo.head('topic')} into {repo.head()}\n" in log
    assert "Z 1 failed\n" in log and "CPython (3.12." in log
    link, headers = other.logs_url(), {"Authorization": f"Bearer {github.token()}"}
    assert link.startswith("http://localhost:") and requests.get(link).content == b"whole log"
    assert requests.get(link, headers=headers).status_code == 403
    [artifact] = run.get_artifacts()
    archive = requests.get(artifact.archive_download_url, headers=headers).content
    assert zipfile.ZipFile(io.BytesIO(archive)).read("r.xml") == b"x"
    github.clock.advance(days=91)
    assert requests.get(link).status_code == 403
    assert requests.get(artifact.archive_download_url, headers=headers).status_code == 410


def test_a_forks_run_names_no_pull_request(repo, api):
    repo.fork("eve").push("topic", {"b.py": ""})
    run = repo.fail_ci(pull=repo.open_pull("eve:topic"))[1]["workflow_run"]
    assert (run["pull_requests"], run["head_repository"]["full_name"]) == ([], "eve/calc")
    repo.fail_ci(conclusion=None)
    [going] = api.get_workflow_runs(status="in_progress")
    assert going.cancel() and repo.runs[-1].conclusion == "cancelled"


def test_faults_and_callbacks_strike_at_the_chosen_request(github, repo, api):
    issue, seen = repo.open_issue(), []
    made = api.get_issue(1)
    github.fail("POST", "/comments$")
    github.fail("POST", "/comments$", status=None, after_effect=True)
    github.on("POST", "/comments$", lambda request: seen.append(request.body), times=None)
    with refused(502, "Server Error"):
        made.create_comment("Lost")
    with pytest.raises(requests.ConnectionError):
        made.create_comment("Kept")
    assert ([comment.body for comment in issue.comments], seen) == (["Kept"], [{"body": "Kept"}])
    for secondary in (False, True):
        github.rate_limit(secondary=secondary)
        with pytest.raises(RateLimitExceededException):
            api.get_issue(1)
    github.rate_limit(secondary=True, status=429, seconds=7)
    assert requests.get(repo.url).headers["Retry-After"] == "7"
    assert [request.status for request in github.writes] == [502, None]


def test_every_read_answers(github, repo):
    pull = repo.open_pull("topic")
    repo.label(repo.open_issue(), "bug")
    repo.comment(pull, "Hello")
    repo.review_comment(pull, "Hello")
    repo.fail_ci(artifacts={"junit": {}})
    [run] = repo.runs
    values = {"owner": "acme", "repo": "calc", "username": "acme", "name": "bug", "path": "docs"}
    values |= {"branch": "main", "basehead": "main...topic", "ref": "heads/main"}
    values |= {"commit_sha": pull.head_sha, "file_sha": repo.store.entries("main")[0].sha}
    values |= {"run_id": run.id, "job_id": run.jobs[0].id, "workflow_id": "ci.yml"}
    values |= {"artifact_id": run.artifacts[0].id, "archive_format": "zip"}
    values |= dict.fromkeys(("issue_number", "pull_number", "attempt_number"), 1)
    headers = {"Authorization": f"token {github.token('acme')}"}
    for route in ROUTES:
        # An App's routes refuse a personal token; tests/server reads them.
        if route.method == "GET" and route not in apps.routes:
            [comment] = pull.review_comments if "/pulls/" in route.template else pull.comments
            url = github.api_url + route.template.format(comment_id=comment.id, **values)
            assert requests.get(url, headers=headers).status_code == 200, route.name


@pytest.mark.shared
@pytest.mark.parametrize("over_samples", [True, False])
def test_payloads_fit_their_description(repo, monkeypatch, tmp_path, over_samples):
    if not over_samples:
        monkeypatch.setattr(events, "SAMPLES", tmp_path)
    pull, issue = repo.open_pull("topic"), repo.open_issue()
    made = [repo.fail_ci(pull=pull), repo.comment(pull, "Hi"), repo.comment(issue, "Hi")]
    made += [repo.edit_comment(issue.comments[0], "Ho"), repo.review_comment(pull, "Hi")]
    for name, payload in [*made, repo.label(issue, "bug")]:
        hook = f"{name}-{payload['action']}".replace("_", "-")
        assert description.check_webhook(hook, payload) == []
        assert "https://api.github.com" not in str(payload)


@pytest.mark.shared
def test_only_operations_that_the_description_lacks_are_excused():
    lacking = {route.name for route in ROUTES if not description.operation_of(route)}
    assert lacking == set(description.UNDESCRIBED)


@pytest.mark.shared
def test_bad_requests_and_bad_replies_are_noticed(tmp_path, monkeypatch):
    with StandIn(tmp_path) as github:
        repo = github.create_repo("acme/calc", {"a.py": ""})
        headers = {"Authorization": f"token {github.token()}"}
        assert requests.post(f"{repo.url}/issues", json={}, headers=headers).status_code == 422
        requests.get(f"{repo.url}/pulls?state=merged")
        requests.get(f"{repo.url}/pulls?labels=bug")
        whole = shapes.repository
        monkeypatch.setattr(shapes, "repository", lambda repo: whole(repo) | {"name": None})
        requests.get(repo.url)
    expected = ["'title' is a required", "'merged' is not one of", "'labels'", "reply: $.name"]
    assert all(text in found for text, found in zip(expected, github.problems, strict=True))


def test_unknown_routes_and_failed_callbacks_are_noticed(tmp_path):
    with StandIn(tmp_path) as github:
        assert requests.get(f"{github.api_url}/nothing").status_code == 404
        assert requests.get(f"{github.server_url}/api/v3/rate_limit").status_code == 404
        github.on("GET", "/rate_limit", lambda request: 1 / 0)
        assert requests.get(f"{github.api_url}/rate_limit").status_code == 500
    expected = ["no such route", "no such route", "ZeroDivisionError"]
    assert all(text in found for text, found in zip(expected, github.problems, strict=True))
