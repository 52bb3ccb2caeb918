"""Logins. The cookie is the key to its row's token, so the database alone reveals none."""

import base64
import hmac
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cryptography.fernet import Fernet

from selfdebug.bot.github.client import Json
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.server.dashboard.access import Grant, grants_of, login_of
from selfdebug.bot.server.database import Database
from selfdebug.bot.server.database.tables import now, sessions
from selfdebug.bot.server.github_app import App

LIFETIME = timedelta(hours=8)
"""That of GitHub's token."""
RECHECK = timedelta(minutes=5)


@dataclass(frozen=True)
class Viewer:
    login: str
    grants: dict[int, Grant]
    """By the repo's id: a name can pass to another repo."""
    csrf_token: str = field(repr=False)


def derive(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


class Sessions:
    def __init__(self, database: Database, app: App) -> None:
        self._database = database
        self._app = app

    def begin(self, token: str) -> str:
        """The cookie's value."""
        cookie = secrets.token_urlsafe(32)
        row = {
            "id": derive(cookie, "id"),
            "login": login_of(self._app, token),
            "data": {"token": _cipher(cookie).encrypt(token.encode()).decode(), **self._ask(token)},
            "expires": now() + LIFETIME,
        }
        with self._database.write() as connection:
            connection.execute(sessions.delete().where(sessions.c.expires <= now()))
            connection.execute(sessions.insert(), row)
        return cookie

    def end(self, cookie: str) -> None:
        with self._database.write() as connection:
            connection.execute(sessions.delete().where(sessions.c.id == derive(cookie, "id")))

    def viewer(self, cookie: str) -> Viewer | None:
        """Raises GitHubError when a check is due and cannot be made: old rights are never used."""
        own = sessions.c.id == derive(cookie, "id")
        with self._database.read() as connection:
            live = sessions.select().where(own, sessions.c.expires > now())
            row = connection.execute(live).first()
        if row is None:
            return None
        data = row.data
        if abs(now() - datetime.fromisoformat(data["checked"])) >= RECHECK:
            try:
                data = data | self._ask(_cipher(cookie).decrypt(data["token"]).decode())
            except Refused as refusal:
                if refusal.status != 401:
                    raise
                self.end(cookie)
                return None
            with self._database.write() as connection:
                connection.execute(sessions.update().where(own).values(data=data))
        grants = {grant[0]: Grant(*grant) for grant in data["grants"]}
        return Viewer(row.login, grants, derive(cookie, "csrf"))

    def _ask(self, token: str) -> Json:
        checked = now().isoformat()
        grants = [(each.repo_id, each.repo, each.may_write) for each in grants_of(self._app, token)]
        return {"checked": checked, "grants": grants}


def _cipher(cookie: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(derive(cookie, "token"))))
