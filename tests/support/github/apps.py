"""GitHub Apps: their keys, installations and tokens."""

import functools
import secrets
import time
from dataclasses import dataclass, field
from datetime import timedelta

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.github import shapes
from tests.support.github.access import SCOPES
from tests.support.github.clock import stamp
from tests.support.github.errors import ApiError
from tests.support.github.hooks import Hook
from tests.support.github.model import Token

PERMISSIONS = {
    "actions": "write",
    "contents": "write",
    "issues": "write",
    "metadata": "read",
    "pull_requests": "write",
}
EVENTS = ("issue_comment", "pull_request", "pull_request_review_comment", "workflow_run")
MAX_JWT_SECONDS = 600


@functools.cache
def _key(number):
    """Making a key is slow, so every stand-in's nth App has the same one."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


@dataclass(eq=False)
class Installation:
    id: int
    app: "App" = field(repr=False)
    account: str
    selected: list | None
    """None is all of the account's repos, later ones too."""
    suspended: bool = False

    @property
    def repos(self):
        owned = [repo for repo in self.app.github.repos.values() if repo.owner == self.account]
        return owned if self.selected is None else self.selected

    def shape(self):
        app, github = self.app, self.app.github
        times = dict.fromkeys(("created_at", "updated_at"), stamp(app.created_at))
        # The description wants an account to have a user's fields and an enterprise's.
        as_enterprise = times | dict.fromkeys(("name", "slug"), self.account)
        return {
            **times,
            "id": self.id,
            "app_id": app.id,
            "app_slug": app.slug,
            "account": shapes.user(github, self.account) | as_enterprise,
            "target_id": github.user_id(self.account),
            "target_type": "User",
            "repository_selection": "all" if self.selected is None else "selected",
            "access_tokens_url": f"{github.api_url}/app/installations/{self.id}/access_tokens",
            "repositories_url": f"{github.api_url}/installation/repositories",
            "html_url": f"{github.server_url}/settings/installations/{self.id}",
            "permissions": app.permissions,
            "events": app.events,
            "single_file_name": None,
            "suspended_by": shapes.user(github, self.account) if self.suspended else None,
            "suspended_at": stamp(github.clock.now()) if self.suspended else None,
        }


class App:
    def __init__(self, github, owner, slug, permissions, events):
        self.github = github
        self.id = github.new_id()
        self.owner, self.slug, self.login = owner, slug, f"{slug}[bot]"
        self.permissions, self.events = dict(permissions), list(events)
        self.created_at = github.clock.now()
        self.client_id = f"Iv23li{secrets.token_hex(7)}"
        self.client_secret = secrets.token_hex(20)
        self.callback_urls = []
        self.installations = []
        self.token_lifetime = timedelta(hours=1)
        self.hook = Hook(self)
        self._key = _key(len(github.apps))
        self.pem = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        ).decode()
        github.user_id(self.login)

    @property
    def environ(self):
        """What an operator sets to be this App."""
        return {
            "GITHUB_API_URL": self.github.api_url,
            "GITHUB_SERVER_URL": self.github.server_url,
            "SELFDEBUG_APP_ID": str(self.id),
            "SELFDEBUG_PRIVATE_KEY": self.pem,
            "SELFDEBUG_WEBHOOK_SECRET": self.hook.secret,
            "SELFDEBUG_CLIENT_ID": self.client_id,
            "SELFDEBUG_CLIENT_SECRET": self.client_secret,
        }

    def install(self, account=None, repos=None):
        installation = Installation(self.github.new_id(), self, account or self.owner, repos)
        self.installations.append(installation)
        return installation

    def installation_of(self, repo):
        return next((each for each in self.installations if repo in each.repos), None)

    def installation_token(self, installation, repos, permissions):
        def covers(repo):
            return repo in installation.repos and (repos is None or repo in repos)

        text = f"ghs_{self.id}_eyJ{secrets.token_urlsafe(24)}.eyJ{secrets.token_urlsafe(90)}"
        text += f".{secrets.token_urlsafe(64)}"
        self._issue(text, self.login, permissions, covers, self.token_lifetime, installation)
        return text

    def user_token(self, login):
        """It reaches what both the person and the App can."""
        text = f"ghu_{secrets.token_hex(18)}"
        self._issue(text, login, self.permissions, self.installation_of, timedelta(hours=8))
        return text

    def _issue(self, text, login, permissions, covers, lifetime, installation=None):
        granted = dict.fromkeys(SCOPES, "none") | {"metadata": "read"} | permissions
        self.github.user_id(login)
        self.github.tokens[text] = Token(
            login,
            None,
            granted,
            app=self,
            installation=installation,
            covers=covers,
            expires_at=self.github.clock.now() + lifetime,
        )

    def shape(self):
        return {
            **shapes.ids(self.id),
            **dict.fromkeys(("created_at", "updated_at"), stamp(self.created_at)),
            "slug": self.slug,
            "name": self.slug,
            "client_id": self.client_id,
            "owner": shapes.user(self.github, self.owner),
            "description": None,
            "external_url": "https://example.com",
            "html_url": f"{self.github.server_url}/apps/{self.slug}",
            "permissions": self.permissions,
            "events": self.events,
        }


def signer_of(github, authorization):
    """The App whose JWT this is. Its times are held to real time, not to `github.clock`."""
    scheme, _, text = authorization.partition(" ")
    try:
        claims = jwt.decode(text, options={"verify_signature": False})
        named = (app for app in github.apps if str(claims["iss"]) in (str(app.id), app.client_id))
        if (app := next(named, None)) is None:
            raise ApiError(404, "Integration not found")
        jwt.decode(text, app._key.public_key(), ["RS256"], {"require": ["exp", "iat"]})
    except (jwt.PyJWTError, KeyError):
        app = None
    if app is None or scheme != "Bearer":
        raise ApiError(401, "A JSON web token could not be decoded")
    if claims["exp"] > time.time() + MAX_JWT_SECONDS:
        raise ApiError(401, "'Expiration time' claim ('exp') is too far in the future")
    return app
