"""Pull requests and their reviews."""

import flask

from tests.support.github import reviews, shapes
from tests.support.github.api.issues import reactions
from tests.support.github.api.routing import Routes
from tests.support.github.errors import ApiError, first, invalid
from tests.support.github.model import ACTIONS_BOT

routes = Routes("pull_requests")


def _pull(call, number):
    return first(pull for pull in call.repo.pulls if pull.number == number)


def _review_comment(call, comment_id):
    comments = (comment for pull in call.repo.pulls for comment in pull.review_comments)
    return first(comment for comment in comments if comment.id == comment_id)


@routes.add("GET ~/pulls")
def list_pulls(call):
    query = call.query
    # A head with no owner is ignored, not refused, so every pull request comes back.
    owner, _, branch = query.get("head", "").rpartition(":")
    pulls = [
        pull
        for pull in call.repo.pulls
        if query.get("state", "open") in ("all", pull.state)
        and query.get("base", pull.base) == pull.base
        and (not owner or (owner.lower(), branch) == (pull.head_repo.owner.lower(), pull.head))
    ]
    direction = "desc" if query.get("sort", "created") == "created" else "asc"
    return call.page(call.ordered(pulls, direction), shapes.pull)


@routes.add("GET ~/commits/{commit_sha}/pulls")
def pulls_with_commit(call, sha):
    def has_commit(pull):
        return sha in [pull.merge_sha, *(commit.sha for commit in call.tracker.commits(pull))]

    pulls = [pull for pull in call.repo.pulls if pull.state == "open" or pull.merged]
    return call.page([pull for pull in pulls if has_commit(pull)], shapes.pull)


@routes.add("POST ~/pulls")
def create_pull(call):
    if call.login == ACTIONS_BOT and not call.repo.settings.actions_may_open_pulls:
        raise ApiError(403, "GitHub Actions is not permitted to create or approve pull requests.")
    body = call.body
    head_repo, head = call.repo.locate(body["head"])
    pull = call.tracker.open_pull(
        call.login,
        body.get("title", ""),
        body.get("body"),
        head_repo=head_repo,
        head=head.removeprefix("refs/heads/"),
        base=body["base"].removeprefix("refs/heads/"),
        draft=body.get("draft", False),
    )
    return shapes.full_pull(call.repo, pull), 201


@routes.add("GET ~/pulls/{pull_number}")
def get_pull(call, number):
    pull = _pull(call, number)
    if call.accepts("diff"):
        diff = call.store.run("diff-tree", "-p", call.tracker.fork_point(pull), pull.head_sha)
        return flask.Response(diff, mimetype="application/vnd.github.diff")
    shape = shapes.full_pull(call.repo, pull)
    # Asking is what starts GitHub's own check, so the first answer is null.
    pull.mergeable_known = True
    return shape


@routes.add("PATCH ~/pulls/{pull_number}")
def update_pull(call, number):
    pull = _pull(call, number)
    call.require_writer(unless_author_of=pull)
    base = call.body.get("base", pull.base)
    if base != pull.base and (pull.state == "closed" or not call.repo.head(base)):
        raise invalid("PullRequest", "invalid", field="base")
    call.tracker.edit(pull, call.login, call.body)
    if base != pull.base:
        pull.base = base
        call.repo.refs_moved(call.login)
    return shapes.full_pull(call.repo, pull)


@routes.add("GET ~/pulls/{pull_number}/commits")
def list_commits(call, number):
    return call.page(call.tracker.commits(_pull(call, number))[:250], shapes.commit)


@routes.add("GET ~/pulls/{pull_number}/files")
def list_files(call, number):
    pull = _pull(call, number)
    changes = call.tracker.changes(pull)[:3000]
    return call.page(changes, lambda repo, change: shapes.changed_file(repo, change, pull.head_sha))


@routes.add("GET ~/pulls/{pull_number}/requested_reviewers")
def list_reviewers(call, number):
    users = [shapes.user(call.github, login) for login in _pull(call, number).reviewers]
    return {"users": users, "teams": []}


@routes.add("POST ~/pulls/{pull_number}/requested_reviewers")
def request_reviewers(call, number):
    pull, people = _pull(call, number), call.body.get("reviewers", [])
    call.require_writer()
    if pull.author in people:
        raise ApiError(422, "Review cannot be requested from pull request author.")
    if not set(people) <= set(call.repo.collaborators):
        raise ApiError(
            422,
            "Reviews may only be requested from collaborators. One or more of the users or teams "
            f"you specified is not a collaborator of the {call.repo.full_name} repository.",
        )
    teams = call.body.get("team_reviewers", [])
    pull.reviewers = list(dict.fromkeys([*pull.reviewers, *people]))
    pull.team_reviewers = list(dict.fromkeys([*pull.team_reviewers, *teams]))
    return shapes.pull(call.repo, pull), 201


@routes.add("GET ~/pulls/{pull_number}/reviews")
def list_reviews(call, number):
    pull = _pull(call, number)
    return call.page(pull.reviews, lambda repo, review: shapes.review(repo, pull, review))


@routes.add("POST ~/pulls/{pull_number}/reviews")
def create_review(call, number):
    pull, body = _pull(call, number), call.body
    review = reviews.review(
        call.tracker,
        pull,
        call.login,
        body=body.get("body", ""),
        event=body.get("event"),
        commit=body.get("commit_id"),
        drafts=body.get("comments", []),
    )
    return shapes.review(call.repo, pull, review)


@routes.add("GET ~/pulls/{pull_number}/comments")
def list_review_comments(call, number):
    comments = call.since(_pull(call, number).review_comments)
    return call.page(call.ordered(comments, "asc"), shapes.review_comment)


@routes.add("POST ~/pulls/{pull_number}/comments")
def create_review_comment(call, number):
    if "in_reply_to" in call.body:
        return reply(call, number, call.body["in_reply_to"])
    pull, commit = _pull(call, number), call.body["commit_id"]
    review = reviews.review(call.tracker, pull, call.login, commit=commit, drafts=[call.body])
    return shapes.review_comment(call.repo, review.comments[0]), 201


@routes.add("POST ~/pulls/{pull_number}/comments/{comment_id}/replies")
def reply(call, number, comment_id):
    pull = _pull(call, number)
    comment = reviews.reply(call.tracker, pull, call.login, comment_id, call.body["body"])
    return shapes.review_comment(call.repo, comment), 201


@routes.add("GET ~/pulls/comments/{comment_id}")
def get_review_comment(call, comment_id):
    return shapes.review_comment(call.repo, _review_comment(call, comment_id))


@routes.add("PATCH ~/pulls/comments/{comment_id}")
def update_review_comment(call, comment_id):
    comment = _review_comment(call, comment_id)
    call.require_writer(unless_author_of=comment)
    call.tracker.edit_comment(comment, call.body["body"])
    return shapes.review_comment(call.repo, comment)


@routes.add("GET ~/pulls/comments/{comment_id}/reactions")
@routes.add("POST ~/pulls/comments/{comment_id}/reactions")
def review_comment_reactions(call, comment_id):
    return reactions(call, _review_comment(call, comment_id))
