"""The JSON of users, repos, commits, issues and pull requests."""

from urllib.parse import quote

from tests.support.github.clock import stamp
from tests.support.github.model import Pull, is_bot
from tests.support.github.store import SIGNATURE

USER_LINKS = "events followers following gists organizations received_events repos starred"
REPO_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
    contributors deployments downloads events forks git_commits git_refs git_tags hooks
    issue_comment issue_events issues keys labels languages merges milestones notifications pulls
    releases stargazers statuses subscribers subscription tags teams trees"""
REPO_COUNTS = """forks forks_count network_count size stargazers_count subscribers_count watchers
    watchers_count"""
REPO_FLAGS = "disabled has_discussions has_downloads has_pages has_projects has_wiki is_template"
REACTIONS = ("+1", "-1", "laugh", "confused", "heart", "hooray", "eyes", "rocket")


def ids(number):
    return {"id": number, "node_id": f"N_{number}"}


def _links(url, names):
    return {f"{name}_url": f"{url}/{name}" for name in names.split()}


def user(github, login):
    if login is None:
        return None
    url = f"{github.api_url}/users/{quote(login)}"
    return {
        **ids(github.user_id(login)),
        **_links(url, f"{USER_LINKS} subscriptions"),
        "login": login,
        "type": "Bot" if is_bot(login) else "User",
        "url": url,
        "html_url": f"{github.server_url}/{quote(login)}",
        "avatar_url": f"{github.server_url}/{quote(login)}.png",
        "gravatar_id": "",
        "site_admin": False,
    }


def repository(repo):
    open_items = sum(item.state == "open" for item in repo.tracker.items)
    return {
        **ids(repo.id),
        **_links(repo.url, REPO_LINKS),
        **dict.fromkeys(REPO_COUNTS.split(), 0),
        **dict.fromkeys(REPO_FLAGS.split(), False),
        **dict.fromkeys(("description", "homepage", "language", "license", "mirror_url")),
        **dict.fromkeys(("created_at", "updated_at"), stamp(repo.created_at)),
        "pushed_at": stamp(repo.pushed_at),
        **dict.fromkeys(("clone_url", "git_url", "ssh_url"), repo.clone_url),
        "name": repo.name,
        "full_name": repo.full_name,
        "owner": user(repo.github, repo.owner),
        "private": repo.private,
        "visibility": "private" if repo.private else "public",
        "fork": repo.parent is not None,
        "url": repo.url,
        "html_url": repo.html_url,
        "svn_url": repo.html_url,
        "default_branch": repo.default_branch,
        "has_issues": repo.settings.has_issues,
        "archived": repo.settings.archived,
        "open_issues": open_items,
        "open_issues_count": open_items,
        "topics": [],
    }


def git_commit(repo, made):
    def person(who):
        return {"name": who.name, "email": who.email, "date": stamp(who.date)}

    def link(sha):
        url = f"{repo.url}/git/commits/{sha}"
        return {"sha": sha, "url": url, "html_url": f"{repo.html_url}/commit/{sha}"}

    return {
        **link(made.sha),
        "node_id": f"C_{made.sha}",
        "author": person(made.author),
        "committer": person(made.committer),
        "message": made.message,
        "tree": {"sha": made.tree, "url": f"{repo.url}/git/trees/{made.tree}"},
        "parents": [link(parent) for parent in made.parents],
        "verification": {
            "verified": made.verified,
            "reason": "valid" if made.verified else "unsigned",
            "signature": SIGNATURE if made.verified else None,
            "payload": None,
            "verified_at": stamp(made.committer.date) if made.verified else None,
        },
    }


def commit(repo, made):
    def account(who):
        # GitHub goes by the address alone, so anyone can commit under anyone's account.
        name, _, host = who.email.partition("@")
        login = name.rpartition("+")[2] if host == "users.noreply.github.com" else None
        login = "web-flow" if who.email == "noreply@github.com" else login
        return user(repo.github, login)

    inner, url = git_commit(repo, made), f"{repo.url}/commits/{made.sha}"
    details = ("author", "committer", "message", "tree", "url", "verification")
    return {
        **{key: inner[key] for key in ("sha", "node_id", "html_url")},
        "url": url,
        "comments_url": f"{url}/comments",
        "commit": {key: inner[key] for key in details} | {"comment_count": 0},
        "author": account(made.author),
        "committer": account(made.committer),
        "parents": [
            parent | {"url": f"{repo.url}/commits/{parent['sha']}"} for parent in inner["parents"]
        ],
    }


def changed_file(repo, change, sha):
    added, removed, path = change.count("+"), change.count("-"), quote(change.path)
    return {
        "sha": change.sha,
        "filename": change.path,
        "status": change.status,
        "additions": added,
        "deletions": removed,
        "changes": added + removed,
        "blob_url": f"{repo.html_url}/blob/{sha}/{path}",
        "raw_url": f"{repo.html_url}/raw/{sha}/{path}",
        "contents_url": f"{repo.url}/contents/{path}?ref={sha}",
    } | ({"patch": change.patch} if change.patch else {})


def label(repo, name):
    known = repo.tracker.label(name)
    return {
        **ids(known.id),
        "url": f"{repo.url}/labels/{quote(known.name, safe='')}",
        "name": known.name,
        "color": known.color,
        "description": known.description,
        "default": False,
        "archived_at": None,
        "archived_by": None,
    }


def reaction(repo, made):
    who = user(repo.github, made.author)
    return ids(made.id) | {
        "user": who,
        "content": made.content,
        "created_at": stamp(made.created_at),
    }


def _post(repo, post, url, html_url):
    # Someone who may only read is a COLLABORATOR too: the association is no permission.
    association = "COLLABORATOR" if post.author in repo.collaborators else "NONE"
    counts = {name: post.reactions.count(name) for name in REACTIONS}
    return {
        **ids(post.id),
        "url": url,
        "html_url": html_url,
        "user": user(repo.github, post.author),
        "body": post.body,
        "created_at": stamp(post.created_at),
        "updated_at": stamp(post.updated_at),
        "author_association": "OWNER" if post.author == repo.owner else association,
        "reactions": {"url": f"{url}/reactions", "total_count": len(post.reacted), **counts},
    }


def page_of(repo, item):
    return f"{repo.html_url}/{'pull' if isinstance(item, Pull) else 'issues'}/{item.number}"


def _item(repo, item, url):
    assignees = [user(repo.github, login) for login in item.assignees]
    return {
        **_post(repo, item, url, page_of(repo, item)),
        "number": item.number,
        "title": item.title,
        "state": item.state,
        "locked": item.locked,
        "active_lock_reason": None,
        "labels": [label(repo, name) for name in item.labels],
        "assignee": assignees[0] if assignees else None,
        "assignees": assignees,
        "milestone": None,
        "closed_at": stamp(item.closed_at),
        "comments_url": f"{repo.url}/issues/{item.number}/comments",
    }


def issue(repo, item):
    url = f"{repo.url}/issues/{item.number}"
    shape = _item(repo, item, url) | {
        **_links(url, "events labels timeline"),
        "repository_url": repo.url,
        "comments": len(item.comments),
        "state_reason": item.state_reason,
        "closed_by": user(repo.github, item.closed_by),
    }
    if isinstance(item, Pull):
        shape |= {"draft": item.draft, "pull_request": _pull_links(repo, item)}
    return shape


def _pull_links(repo, item):
    page = page_of(repo, item)
    return {
        "url": f"{repo.url}/pulls/{item.number}",
        "html_url": page,
        "diff_url": f"{page}.diff",
        "patch_url": f"{page}.patch",
        "merged_at": stamp(item.closed_at) if item.merged else None,
    }


def comment(repo, made):
    url = f"{repo.url}/issues/comments/{made.id}"
    page = f"{page_of(repo, repo.tracker.find(made.number))}#issuecomment-{made.id}"
    issue_url = f"{repo.url}/issues/{made.number}"
    return _post(repo, made, url, page) | {"issue_url": issue_url, "performed_via_github_app": None}


def _hrefs(**urls):
    return {name: {"href": url} for name, url in urls.items()}


def pull(repo, item):
    """As lists give it: with no `merged`, `mergeable` or counts."""

    def end(source, branch, sha):
        names = {"label": f"{source.owner}:{branch}", "ref": branch, "sha": sha}
        return names | {"repo": repository(source), "user": user(repo.github, source.owner)}

    url = f"{repo.url}/pulls/{item.number}"
    related = {
        "issue": f"{repo.url}/issues/{item.number}",
        "comments": f"{repo.url}/issues/{item.number}/comments",
        "commits": f"{url}/commits",
        "statuses": f"{repo.url}/statuses/{item.head_sha}",
        "review_comments": f"{url}/comments",
        "review_comment": f"{repo.url}/pulls/comments{{/number}}",
    }
    shape = _item(repo, item, url) | {
        **_pull_links(repo, item),
        **{f"{name}_url": link for name, link in related.items()},
        "_links": _hrefs(self=url, html=page_of(repo, item), **related),
        "head": end(item.head_repo, item.head, item.head_sha),
        "base": end(repo, item.base, item.base_sha),
        "draft": item.draft,
        "merge_commit_sha": item.merge_sha,
        "auto_merge": None,
        "requested_reviewers": [user(repo.github, login) for login in item.reviewers],
        "requested_teams": [],
    }
    del shape["reactions"]
    return shape


def full_pull(repo, item):
    changes = repo.tracker.changes(item)
    mergeable = bool(item.merge_sha) if item.mergeable_known and not item.merged else None
    return pull(repo, item) | {
        "merged": item.merged,
        "merged_by": user(repo.github, item.closed_by) if item.merged else None,
        "mergeable": mergeable,
        "mergeable_state": {None: "unknown", True: "clean", False: "dirty"}[mergeable],
        "maintainer_can_modify": False,
        "comments": len(item.comments),
        "review_comments": len(item.review_comments),
        "commits": len(repo.tracker.commits(item)),
        "changed_files": len(changes),
        "additions": sum(change.count("+") for change in changes),
        "deletions": sum(change.count("-") for change in changes),
    }


def review(repo, item, made):
    url, page = f"{repo.url}/pulls/{item.number}", f"{page_of(repo, item)}#review-{made.id}"
    post = _post(repo, made, url, page)
    kept = ("id", "node_id", "user", "body", "html_url", "author_association")
    return {key: post[key] for key in kept} | {
        "state": made.state,
        "commit_id": made.commit,
        "submitted_at": post["created_at"],
        "pull_request_url": url,
        "_links": _hrefs(html=page, pull_request=url),
    }


def review_comment(repo, made):
    url, pull_url = f"{repo.url}/pulls/comments/{made.id}", f"{repo.url}/pulls/{made.number}"
    page = f"{repo.html_url}/pull/{made.number}#discussion_r{made.id}"
    position = made.hunk.count("\n")
    place = {"commit_id": made.commit, "line": made.line, "start_line": made.start_line}
    place["position"] = position
    return {
        **_post(repo, made, url, page),
        **place,
        **{f"original_{key}": value for key, value in place.items()},
        **({"in_reply_to_id": made.in_reply_to} if made.in_reply_to else {}),
        "path": made.path,
        "side": made.side,
        "start_side": made.side if made.start_line else None,
        "diff_hunk": made.hunk,
        "pull_request_review_id": made.review_id,
        "pull_request_url": pull_url,
        "_links": _hrefs(self=url, html=page, pull_request=pull_url),
    }
