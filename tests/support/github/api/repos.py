"""Users, repos, branches, commits and file contents."""

import base64
import time
from urllib.parse import quote

import flask

from tests.support.github import access, shapes
from tests.support.github.api.routing import Routes, hourly_limit
from tests.support.github.errors import ApiError, first, not_found
from tests.support.github.model import is_bot

INLINE_LIMIT = 1024 * 1024

routes = Routes("contents")


@routes.add("GET /rate_limit")
def rate_limit(call):
    if call.github.enterprise:
        raise not_found("Rate limiting is not enabled.")
    core = hourly_limit(call.token, time.time())
    return {"rate": core, "resources": {"core": core, "search": core}}


@routes.add("GET /user")
def own_user(call):
    if call.token is None or is_bot(call.login):
        raise access.denied(call.token)
    return get_user(call, call.login)


@routes.add("GET /users/{username}")
def get_user(call, login):
    if not _exists(call.github, login):
        raise not_found()
    return {
        **shapes.user(call.github, login),
        **dict.fromkeys(("bio", "blog", "company", "email", "hireable", "location", "name")),
        **dict.fromkeys(("followers", "following", "public_gists", "public_repos"), 0),
        **dict.fromkeys(("created_at", "updated_at"), "2020-01-01T00:00:00Z"),
    }


def _exists(github, login):
    return login in github.users or any(login in r.collaborators for r in github.repos.values())


def _abilities(role):
    ladder = ["none", "read", "triage", "write", "maintain", "admin"]
    names = ("pull", "triage", "push", "maintain", "admin")
    return {name: ladder.index(role) > step for step, name in enumerate(names)}


@routes.add("GET ~", "metadata")
def get_repo(call):
    shape = shapes.repository(call.repo)
    if call.repo.parent:
        shape |= dict.fromkeys(("parent", "source"), shapes.repository(call.repo.parent))
    if call.token:
        # These describe a person's role; they say nothing of an installation's scopes.
        role = "none" if is_bot(call.login) else call.repo.role(call.login)
        shape["permissions"] = _abilities(role)
    return shape


@routes.add("GET ~/collaborators/{username}/permission", "metadata")
def permission(call, login):
    if call.token is None:
        raise access.denied(None)
    if is_bot(login) or not _exists(call.github, login):
        raise not_found(f"{login} is not a user")
    role = call.repo.role(login)
    who = shapes.user(call.github, login) | {"role_name": role, "permissions": _abilities(role)}
    return {"permission": access.level_of(call.repo, login), "role_name": role, "user": who}


@routes.add("GET ~/actions/permissions/workflow", "administration")
def workflow_permissions(call):
    allowed = call.repo.settings.actions_may_open_pulls
    return {"default_workflow_permissions": "read", "can_approve_pull_request_reviews": allowed}


@routes.add("GET ~/rules/branches/{branch}", "metadata")
def branch_rules(call, branch):
    return call.page(_rules(call.repo, branch), _rule)


def _rules(repo, branch):
    rules = {
        "required_signatures": access.needs_signatures(repo, branch),
        "pull_request": branch in repo.settings.protected,
    }
    return [kind for kind, applies in rules.items() if applies]


def _rule(repo, kind):
    source = {"ruleset_source_type": "Repository", "ruleset_source": repo.full_name}
    return {"type": kind, "ruleset_id": repo.id, **source}


def _branch(repo, name):
    sha = repo.head(name)
    tip = {"sha": sha, "url": f"{repo.url}/commits/{sha}"}
    return {"name": name, "commit": tip, "protected": bool(_rules(repo, name))}


@routes.add("GET ~/branches")
def list_branches(call):
    return call.page(call.repo.branches, _branch)


@routes.add("GET ~/branches/{branch}")
def get_branch(call, name):
    repo, url = call.repo, f"{call.repo.url}/branches/{quote(name)}"
    if not (sha := repo.head(name)):
        raise not_found("Branch not found")
    return _branch(repo, name) | {
        "commit": shapes.commit(repo, call.store.commit(sha)),
        "protection": {"enabled": False},
        "protection_url": f"{url}/protection",
        "_links": {"self": url, "html": f"{repo.html_url}/tree/{quote(name)}"},
    }


def _resolve(call, name):
    source, ref = call.repo.locate(name)
    if not (sha := source and source.store.resolve(ref)):
        raise not_found()
    if source is not call.repo:
        call.store.fetch(source.git_dir, sha)
    return sha


@routes.add("GET ~/commits")
def list_commits(call):
    tip = _resolve(call, call.query.get("sha", call.repo.default_branch))
    limits = [f"--{key}={call.query[key]}" for key in ("since", "until") if key in call.query]
    paths = [call.query["path"]] if "path" in call.query else []
    return call.page(call.store.log(*limits, tip, "--", *paths), shapes.commit)


@routes.add("GET ~/commits/{ref}")
def get_commit(call, ref):
    if not (sha := call.store.resolve(ref)):
        raise ApiError(422, f"No commit found for SHA: {ref}")
    commit = call.store.commit(sha)
    changes = call.store.changes(commit.parents[0] if commit.parents else None, sha)
    files = [shapes.changed_file(call.repo, change, sha) for change in changes]
    return shapes.commit(call.repo, commit) | {"files": files}


@routes.add("GET ~/compare/{basehead}")
def compare(call, basehead):
    repo, store = call.repo, call.store
    base, head = (_resolve(call, name) for name in basehead.partition("...")[::2])
    if not (fork_point := store.merge_base(base, head)):
        raise not_found(f"No common ancestor between {base} and {head}.")
    ahead, behind = store.log("--reverse", f"{base}..{head}"), store.log(f"{head}..{base}")
    commits, status, headers = call.page(ahead, shapes.commit)
    if not call.query.keys() & {"page", "per_page"}:
        commits, headers = [shapes.commit(repo, commit) for commit in ahead[-250:]], {}
    page = f"{repo.html_url}/compare/{quote(basehead)}"
    body = {
        **dict.fromkeys(("html_url", "permalink_url"), page),
        "url": f"{repo.url}/compare/{quote(basehead)}",
        "diff_url": f"{page}.diff",
        "patch_url": f"{page}.patch",
        "base_commit": shapes.commit(repo, store.commit(base)),
        "merge_base_commit": shapes.commit(repo, store.commit(fork_point)),
        "status": ("identical", "ahead", "behind", "diverged")[bool(ahead) + 2 * bool(behind)],
        "ahead_by": len(ahead),
        "behind_by": len(behind),
        "total_commits": len(ahead),
        "commits": commits,
        "files": [shapes.changed_file(repo, c, head) for c in store.changes(fork_point, head)],
    }
    return body, status, headers


@routes.add("GET ~/contents/{path}")
def contents(call, path):
    ref, path = call.query.get("ref", call.repo.default_branch), path.strip("/")
    if not (sha := call.store.resolve(ref)):
        raise not_found(f"No commit found for the ref {ref}")
    entries = call.store.entries(sha, "-r", "-t")
    entry = first(entry for entry in entries if entry.path == path) if path else None
    if entry is None or entry.type == "tree":
        inside = [entry for entry in entries if entry.path.rpartition("/")[0] == path]
        return [_content(call.repo, entry, ref) for entry in inside]
    shape = _content(call.repo, entry, ref)
    if entry.type == "commit":
        return shape | {"type": "submodule", "submodule_git_url": call.repo.clone_url}
    data = call.store.blob(entry.sha)
    if call.accepts("raw"):
        return flask.Response(data, mimetype="application/vnd.github.raw")
    if shape["type"] == "symlink":
        return shape | {"target": data.decode()}
    if len(data) > INLINE_LIMIT:
        return shape | {"encoding": "none", "content": ""}
    return shape | {"encoding": "base64", "content": base64.encodebytes(data).decode()}


def _content(repo, entry, ref):
    url = f"{repo.url}/contents/{quote(entry.path)}?ref={quote(ref)}"
    git_url = f"{repo.url}/git/{entry.type}s/{entry.sha}"
    page = f"{repo.html_url}/blob/{quote(ref)}/{quote(entry.path)}"
    return {
        "type": {"040000": "dir", "120000": "symlink"}.get(entry.mode, "file"),
        "name": entry.path.rpartition("/")[2],
        "path": entry.path,
        "sha": entry.sha,
        "size": len(repo.store.blob(entry.sha)) if entry.type == "blob" else 0,
        "url": url,
        "git_url": git_url,
        "html_url": page,
        "download_url": None,
        "_links": {"self": url, "git": git_url, "html": page},
    }
