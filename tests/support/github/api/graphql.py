"""The two things that only GraphQL offers: who an installation is, and a pull request's draft
state. Queries are recognised, not parsed, and any other is reported as a problem."""

import re

from tests.support.github import access, shapes
from tests.support.github.api.routing import Routes

VIEWER = re.compile(r"\s*(?:query\s*)?\{\s*viewer\s*\{([\w\s,]+)\}\s*\}\s*")
DRAFT_CHANGE = re.compile(
    r"(convertPullRequestToDraft|markPullRequestReadyForReview)"
    r"\(\s*input:\s*(?:\{\s*pullRequestId:\s*)?\$(\w+)"
)

routes = Routes()


@routes.add("POST /graphql")
def graphql(call):
    if call.token is None:
        raise access.denied(None)
    query = call.body["query"]
    if viewer := VIEWER.fullmatch(query):
        known = {"login": call.login, "databaseId": call.github.user_id(call.login)}
        return {"data": {"viewer": {name: known[name] for name in re.findall(r"\w+", viewer[1])}}}
    if change := DRAFT_CHANGE.search(query):
        given = call.body["variables"][change[2]]
        node_id = given["pullRequestId"] if isinstance(given, dict) else given
        return _set_draft(call, change[1], node_id)
    call.github.problems.append(f"POST /graphql: no such query: {query}")
    return {"errors": [{"message": "The stand-in does not know this query"}]}


def _set_draft(call, mutation, node_id):
    def refused(kind, message):
        # GraphQL refuses with a 200.
        return {"data": {mutation: None}, "errors": [{"type": kind, "message": message}]}

    repos = [repo for repo in call.github.repos.values() if access.can_see(call.token, repo)]
    nodes = {shapes.ids(pull.id)["node_id"]: (repo, pull) for repo in repos for pull in repo.pulls}
    if node_id not in nodes:
        return refused("NOT_FOUND", f"Could not resolve to a node with the global id of {node_id}")
    repo, pull = nodes[node_id]
    scopes = ("contents", "pull_requests")
    if not all(access.allows(call.token, repo, scope, "write") for scope in scopes):
        return refused("FORBIDDEN", access.denied(call.token).body["message"])
    draft = mutation == "convertPullRequestToDraft"
    if draft and not repo.settings.allows_drafts:
        return refused("UNPROCESSABLE", "Draft pull requests are not supported in this repository.")
    pull.draft = draft
    repo.tracker.touch(pull)
    return {"data": {mutation: {"clientMutationId": None, "pullRequest": {"isDraft": draft}}}}
