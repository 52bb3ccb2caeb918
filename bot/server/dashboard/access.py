"""What GitHub says about a person: who they are, and which repos they can read or write."""

import base64
import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlencode

import requests

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.client import PAUSES, Hub
from selfdebug.bot.github.faults import RateLimited, Refused, one_line
from selfdebug.bot.server.github_app import App

_SILENCE_SECONDS = 15


@dataclass(frozen=True)
class Grant:
    """A repo that the person can read."""

    repo_id: int
    repo: str
    may_write: bool


class UserHub(Hub):
    max_pages = 1000

    def __init__(self, app: App, token: str) -> None:
        super().__init__(app.api_url, app.server_url, lambda: token, sleep=_pause)


def authorize_url(app: App, callback: str, state: str, verifier: str) -> str:
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    query = {
        **_client(app, callback),
        "state": state,
        "code_challenge": challenge.decode().rstrip("="),
        "code_challenge_method": "S256",
    }
    return f"{app.server_url}/login/oauth/authorize?{urlencode(query)}"


def exchange(app: App, callback: str, code: str, verifier: str) -> str:
    """The person's token. The refresh token that comes with it is dropped."""
    form = {"client_secret": app.client_secret, "code": code, "code_verifier": verifier}
    try:
        reply = requests.post(
            f"{app.server_url}/login/oauth/access_token",
            data=_client(app, callback) | form,
            headers={"Accept": "application/json"},
            timeout=_SILENCE_SECONDS,
            allow_redirects=False,
        ).json()
    except requests.RequestException:
        raise GitHubError("GitHub did not answer the login; try again") from None
    reply = reply if isinstance(reply, dict) else {}
    if not isinstance(token := reply.get("access_token"), str):
        error = one_line(str(reply.get("error", "no token")))
        remedy = "check SELFDEBUG_CLIENT_SECRET" if "credentials" in error else "log in again"
        raise GitHubError(f"GitHub refused the login ({error}); {remedy}")
    return token


def login_of(app: App, token: str) -> str:
    with UserHub(app, token) as hub:
        return str(hub.get("/user")["login"])


def grants_of(app: App, token: str) -> list[Grant]:
    with UserHub(app, token) as hub:
        return [
            grant
            for installation in hub.pages("/user/installations", key="installations")
            if app.may_serve((installation.get("account") or {}).get("login", ""))
            for grant in _grants_in(hub, installation["id"])
        ]


def _grants_in(hub: Hub, installation: int) -> Iterator[Grant]:
    path = f"/user/installations/{installation}/repositories"
    try:
        for repo in hub.pages(path, key="repositories"):
            rights = repo.get("permissions") or {}
            if rights.get("pull", True):
                yield Grant(repo["id"], repo["full_name"], rights.get("push") is True)
    except Refused as refusal:
        # One organisation's single sign-on or suspension must not shut the person out of the rest.
        if refusal.status not in (403, 404):
            raise


def _client(app: App, callback: str) -> dict[str, str]:
    """With no callback, GitHub takes the App's first."""
    return {"client_id": app.client_id, **({"redirect_uri": callback} if callback else {})}


def _pause(seconds: float) -> None:
    """The thread that would sit out a rate limit is needed for deliveries."""
    if seconds > max(PAUSES):
        raise RateLimited("your rate limit on GitHub is used up; try again in a few minutes")
    time.sleep(seconds)
