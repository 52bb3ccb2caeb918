"""What an App asks with its JWT, and what its installation and user tokens can list."""

from datetime import timedelta
from urllib.parse import urlencode

from tests.support.github import access, shapes
from tests.support.github.api.routing import Routes
from tests.support.github.clock import stamp
from tests.support.github.errors import ApiError, first, not_found

KEPT = timedelta(days=3)

routes = Routes()


@routes.add("GET /app")
def get_app(call):
    return call.app.shape() | {"installations_count": len(call.app.installations)}


@routes.add("POST /app-manifests/{code}/conversions")
def convert(call, code):
    if (app := call.github.manifest_codes.pop(code, None)) is None:
        raise not_found()
    given = {"client_secret": app.client_secret, "webhook_secret": app.hook.secret, "pem": app.pem}
    return app.shape() | given, 201


@routes.add("GET /app/installations")
def installations(call):
    return call.page(call.app.installations, lambda _, each: each.shape())


@routes.add("GET /app/installations/{installation_id}")
def installation(call, number):
    return _installation(call.app, number).shape()


@routes.add("POST /app/installations/{installation_id}/access_tokens")
def mint(call, number):
    app, body = call.app, call.body
    found = _installation(app, number)
    if found.suspended:
        raise ApiError(403, "This installation has been suspended")
    permissions = body.get("permissions") or app.permissions
    rank = access.LEVELS.index
    if any(rank(level) > rank(app.permissions.get(s, "none")) for s, level in permissions.items()):
        raise ApiError(422, "The permissions requested are not granted to this installation.")
    known = {key: repo for repo in found.repos for key in (repo.id, repo.name.lower())}
    asked = [*map(str.lower, body.get("repositories", ())), *body.get("repository_ids", ())]
    if not known.keys() >= set(asked):
        raise ApiError(
            422,
            "There is at least one repository that does not exist or is not accessible to the "
            "parent installation.",
        )
    repos = [known[key] for key in asked] or None
    text = app.installation_token(found, repos, permissions)
    reply = {
        "token": text,
        "expires_at": stamp(call.github.tokens[text].expires_at),
        "permissions": permissions,
        "repository_selection": "selected" if repos else found.shape()["repository_selection"],
    }
    return reply | ({"repositories": list(map(shapes.repository, repos))} if repos else {}), 201


@routes.add("GET /installation/repositories")
def installed_repos(call):
    if not (call.token and call.token.installation):
        raise ApiError(403, "You must authenticate with an installation access token.")
    repos = list(filter(call.token.covers, call.token.installation.repos))
    return call.page(repos, lambda _, repo: shapes.repository(repo), "repositories")


@routes.add("GET /user/installations")
def user_installations(call):
    seen = [each for each in _user_app(call).installations if _readable(call, each)]
    return call.page(seen, lambda _, each: each.shape(), "installations")


@routes.add("GET /user/installations/{installation_id}/repositories")
def user_repos(call, number):
    def shape(_, repo):
        rank = access.LEVELS.index(access.level_of(repo, call.login))
        rights = {"pull": rank >= 1, "push": rank >= 2, "admin": rank >= 3}
        return shapes.repository(repo) | {"permissions": rights}

    if not (repos := _readable(call, _installation(_user_app(call), number))):
        raise not_found()
    return call.page(repos, shape, "repositories")


@routes.add("GET /app/hook/deliveries")
def deliveries(call):
    """Newest first, paged by a cursor, so that new ones shift no page."""
    log = _kept(call)[::-1]
    if cursor := call.query.get("cursor"):
        log = log[[f"v1_{each.id}" for each in log].index(cursor) :]
    if wanted := call.query.get("status"):
        low, high = (200, 400) if wanted == "success" else (400, 600)
        log = [each for each in log if low <= each.status < high]
    size = min(int(call.query.get("per_page", 30)), call.github.page_limit)
    headers = {}
    if len(log) > size:
        query = urlencode(call.query | {"cursor": f"v1_{log[size].id}"})
        headers["Link"] = f'<{call.github.api_url}/app/hook/deliveries?{query}>; rel="next"'
    return [each.shape() for each in log[:size]], 200, headers


@routes.add("POST /app/hook/deliveries/{delivery_id}/attempts")
def redeliver(call, number):
    call.app.hook.redeliver_soon(first(each for each in _kept(call) if each.id == number))
    return {}, 202


def _kept(call):
    oldest = call.github.clock.now() - KEPT
    return [each for each in call.app.hook.deliveries if each.delivered_at >= oldest]


def _installation(app, number):
    return first(each for each in app.installations if each.id == number)


def _user_app(call):
    if not (call.token and call.token.app) or call.token.installation:
        raise ApiError(403, "You must authenticate with an access token authorized to a GitHub App")
    return call.token.app


def _readable(call, found):
    """A public repo is listed only for someone who was given a role in it."""
    return [repo for repo in found.repos if repo.collaborators.get(call.login, "none") != "none"]
