"""The pages that a browser passes through. `github.visitor` is signed in, and agrees at once."""

import base64
import hashlib
import json
import re
import secrets
from urllib.parse import urlencode

import flask

EVENT_NEEDS = {
    "workflow_run": "actions",
    "issue_comment": "issues",
    "issues": "issues",
    "pull_request": "pull_requests",
    "pull_request_review_comment": "pull_requests",
}
MANIFEST_KEYS = """name url hook_attributes redirect_url callback_urls setup_url description public
    default_events default_permissions request_oauth_on_install setup_on_update"""


def _back(url, **query):
    given = {name: value for name, value in query.items() if value is not None}
    return flask.redirect(url + ("&" if "?" in url else "?") + urlencode(given))


def new_app(github, request, organization=None):
    manifest = json.loads(flask.request.form["manifest"])
    permissions = manifest.get("default_permissions", {})
    events = manifest.get("default_events", [])
    assert manifest.keys() <= set(MANIFEST_KEYS.split()), "the manifest has an unknown key"
    assert manifest["url"] and len(manifest.get("name", "")) <= 34
    assert all(EVENT_NEEDS[event] in permissions for event in events), "an event lacks its scope"
    owner = organization or github.visitor
    slug = re.sub("[^a-z0-9]+", "-", manifest.get("name", "app").lower())
    app = github.create_app(owner, slug, permissions=permissions, events=events)
    app.hook.url = manifest["hook_attributes"]["url"]
    app.callback_urls = manifest.get("callback_urls", [])
    code = secrets.token_hex(20)
    github.manifest_codes[code] = app
    return _back(manifest["redirect_url"], code=code, state=request.query.get("state"))


def _client(github, client_id):
    return next((app for app in github.apps if app.client_id == client_id), None)


def authorize(github, request):
    query = request.query
    app = _client(github, query.get("client_id"))
    if app is None:
        return flask.Response("Not Found", 404)
    url = query.get("redirect_uri") or next(iter(app.callback_urls), None)
    if url not in app.callback_urls:
        return flask.Response("The redirect_uri is not associated with this application.", 400)
    if github.visitor is None:
        return _back(url, error="access_denied", state=query.get("state"))
    code = secrets.token_hex(10)
    github.login_codes[code] = (app, github.visitor, url, query.get("code_challenge"))
    return _back(url, code=code, state=query.get("state"))


def access_token(github, request):
    """Refusals come with a 200, and as a form unless JSON is asked for."""
    given = flask.request.get_json(silent=True) or flask.request.values
    answer = _exchange(github, given)
    if "json" in request.headers.get("Accept", ""):
        return flask.jsonify(answer)
    return flask.Response(urlencode(answer), mimetype="application/x-www-form-urlencoded")


def _exchange(github, given):
    client = _client(github, given.get("client_id"))
    if client is None or given.get("client_secret") != client.client_secret:
        return {"error": "incorrect_client_credentials"}
    app, login, url, challenge = github.login_codes.pop(given.get("code"), (None,) * 4)
    digest = hashlib.sha256(given.get("code_verifier", "").encode()).digest()
    proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
    if app is not client or challenge not in (None, proof):
        return {"error": "bad_verification_code"}
    if given.get("redirect_uri", url) != url:
        return {"error": "redirect_uri_mismatch"}
    return {
        "access_token": app.user_token(login),
        "expires_in": 8 * 3600,
        "refresh_token": f"ghr_{secrets.token_hex(38)}",
        "refresh_token_expires_in": 184 * 86400,
        "scope": "",
        "token_type": "bearer",
    }


PAGES = (
    ("/settings/apps/new", "POST", new_app),
    ("/organizations/<organization>/settings/apps/new", "POST", new_app),
    ("/login/oauth/authorize", "GET", authorize),
    ("/login/oauth/access_token", "POST", access_token),
)
