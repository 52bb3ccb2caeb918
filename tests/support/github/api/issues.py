"""Issues, and the comments, labels and reactions that pull requests share with them."""

from tests.support.github import shapes
from tests.support.github.api.routing import Routes
from tests.support.github.clock import stamp
from tests.support.github.errors import ApiError, first, invalid, not_found
from tests.support.github.model import Pull, Reaction

routes = Routes("issues", "pull_requests")


def _item(call, number):
    item = call.tracker.find(number)
    call.require("pull_requests" if isinstance(item, Pull) else "issues")
    if not isinstance(item, Pull) and not call.repo.settings.has_issues:
        raise ApiError(410, "Issues are disabled for this repo")
    return item


def _all_comments(call):
    return [comment for item in call.tracker.items for comment in item.comments]


def _comment(call, comment_id):
    comment = first(comment for comment in _all_comments(call) if comment.id == comment_id)
    _item(call, comment.number)
    return comment


def _names(labels):
    return [label["name"] if isinstance(label, dict) else label for label in labels]


@routes.add("GET ~/issues")
def list_issues(call):
    query = call.query
    wanted = {name.strip().lower() for name in query.get("labels", "").split(",") if name}
    items = [
        item
        for item in (call.tracker.items if call.repo.settings.has_issues else call.repo.pulls)
        if query.get("state", "open") in ("all", item.state)
        and query.get("creator", item.author).lower() == item.author.lower()
        and wanted <= {name.lower() for name in item.labels}
    ]
    return call.page(call.ordered(call.since(items), "desc"), shapes.issue)


@routes.add("POST ~/issues", "issues")
def create_issue(call):
    issue = call.tracker.open_issue(call.login, str(call.body["title"]), call.body.get("body"))
    _triage(call, issue)
    return shapes.issue(call.repo, issue), 201


def _triage(call, item):
    if not call.is_writer:
        return  # GitHub drops these fields without a word.
    item.assignees = call.body.get("assignees", item.assignees)
    if "labels" in call.body:
        names = [call.tracker.label(name).name for name in _names(call.body["labels"])]
        for name in [name for name in item.labels if name not in names]:
            call.tracker.remove_label(item, name, call.login)
        call.tracker.add_labels(item, names, call.login)


@routes.add("GET ~/issues/{issue_number}")
def get_issue(call, number):
    return shapes.issue(call.repo, _item(call, number))


@routes.add("PATCH ~/issues/{issue_number}")
def update_issue(call, number):
    item = _item(call, number)
    call.require_writer(unless_author_of=item)
    call.tracker.edit(item, call.login, call.body)
    _triage(call, item)
    return shapes.issue(call.repo, item)


@routes.add("GET ~/issues/{issue_number}/events")
def list_events(call, number):
    return call.page(_item(call, number).events, _event)


def _event(repo, event):
    shape = {
        **shapes.ids(event.id),
        **dict.fromkeys(("commit_id", "commit_url", "performed_via_github_app")),
        "url": f"{repo.url}/issues/events/{event.id}",
        "event": event.event,
        "actor": shapes.user(repo.github, event.actor),
        "created_at": stamp(event.created_at),
    }
    if event.label:
        shape["label"] = {"name": event.label, "color": repo.tracker.label(event.label).color}
    return shape


@routes.add("GET ~/issues/{issue_number}/comments")
def list_comments(call, number):
    return call.page(call.since(_item(call, number).comments), shapes.comment)


@routes.add("GET ~/issues/comments")
def list_repo_comments(call):
    if "sort" not in call.query:
        call.query = {key: value for key, value in call.query.items() if key != "direction"}
    return call.page(call.ordered(call.since(_all_comments(call)), "asc"), shapes.comment)


@routes.add("POST ~/issues/{issue_number}/comments")
def create_comment(call, number):
    item = _item(call, number)
    if item.locked:
        raise ApiError(403, "Unable to create comment because issue is locked.")
    return shapes.comment(call.repo, call.tracker.comment(item, call.login, call.body["body"])), 201


@routes.add("GET ~/issues/comments/{comment_id}")
def get_comment(call, comment_id):
    return shapes.comment(call.repo, _comment(call, comment_id))


@routes.add("PATCH ~/issues/comments/{comment_id}")
def update_comment(call, comment_id):
    comment = _comment(call, comment_id)
    call.require_writer(unless_author_of=comment)
    call.tracker.edit_comment(comment, call.body["body"])
    return shapes.comment(call.repo, comment)


@routes.add("DELETE ~/issues/comments/{comment_id}")
def delete_comment(call, comment_id):
    comment = _comment(call, comment_id)
    call.require_writer(unless_author_of=comment)
    call.tracker.find(comment.number).comments.remove(comment)


def reactions(call, post):
    """Lists a post's reactions, or adds one. The same reaction twice is one reaction."""
    if call.request.method == "GET":
        wanted = call.query.get("content")
        return call.page([r for r in post.reacted if wanted in (None, r.content)], shapes.reaction)
    content = call.body["content"]
    if content not in shapes.REACTIONS:
        raise invalid("Reaction", "invalid", field="content")
    for known in post.reacted:
        if (known.author, known.content) == (call.login, content):
            return shapes.reaction(call.repo, known)
    post.reacted.append(
        Reaction(call.github.new_id(), call.login, content, call.github.clock.now())
    )
    return shapes.reaction(call.repo, post.reacted[-1]), 201


@routes.add("GET ~/issues/{issue_number}/reactions")
@routes.add("POST ~/issues/{issue_number}/reactions")
def issue_reactions(call, number):
    return reactions(call, _item(call, number))


@routes.add("GET ~/issues/comments/{comment_id}/reactions")
@routes.add("POST ~/issues/comments/{comment_id}/reactions")
def comment_reactions(call, comment_id):
    return reactions(call, _comment(call, comment_id))


@routes.add("DELETE ~/issues/comments/{comment_id}/reactions/{reaction_id}")
def delete_reaction(call, comment_id, reaction_id):
    reacted = _comment(call, comment_id).reacted
    reacted.remove(first(r for r in reacted if (r.id, r.author) == (reaction_id, call.login)))


@routes.add("GET ~/issues/{issue_number}/labels")
def list_item_labels(call, number):
    return call.page(_item(call, number).labels, shapes.label)


@routes.add("POST ~/issues/{issue_number}/labels")
def add_labels(call, number):
    item = _item(call, number)
    call.require_writer()
    labels = call.body["labels"] if isinstance(call.body, dict) else call.body
    call.tracker.add_labels(item, _names(labels), call.login)
    return [shapes.label(call.repo, name) for name in item.labels]


@routes.add("DELETE ~/issues/{issue_number}/labels/{name}")
def remove_label(call, number, name):
    item = _item(call, number)
    call.require_writer()
    known = call.tracker.labels.get(name.lower())
    if known is None or known.name not in item.labels:
        raise not_found("Label does not exist")
    call.tracker.remove_label(item, known.name, call.login)
    return [shapes.label(call.repo, name) for name in item.labels]


@routes.add("GET ~/labels")
def list_labels(call):
    return call.page(sorted(call.tracker.labels), shapes.label)


@routes.add("GET ~/labels/{name}")
def get_label(call, name):
    if name.lower() not in call.tracker.labels:
        raise not_found()
    return shapes.label(call.repo, name)


@routes.add("POST ~/labels")
def create_label(call):
    call.require_writer()
    if call.body["name"].lower() in call.tracker.labels:
        raise invalid("Label", "already_exists", field="name")
    label = call.tracker.label(call.body["name"])
    label.color = call.body.get("color", label.color)
    label.description = call.body.get("description", "")
    return shapes.label(call.repo, label.name), 201
