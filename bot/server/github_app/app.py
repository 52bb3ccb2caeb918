"""One GitHub App, and the narrow tokens that it hands out."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_private_key
from github.Auth import AppAuth

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.addresses import repo_name, roots
from selfdebug.bot.github.client import GitHubClient, Json
from selfdebug.bot.github.errors import Refused, Reply
from selfdebug.bot.server.database.engine import Database
from selfdebug.bot.server.github_app.credentials import Credentials, read_credentials
from selfdebug.bot.server.logs import hide
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.settings import Settings

MARGIN_SECONDS = 15 * 60
"""What a token must have left when it is handed out: git cannot swap it in mid-push."""
_LEAST_USE_SECONDS = 30


class AppClient(GitHubClient):
    """Signs each request with a fresh JWT."""

    max_pages = 1000

    def __init__(self, api_url: str, server_url: str, auth: AppAuth) -> None:
        super().__init__(api_url, server_url, lambda: "app")
        self._auth = auth

    def _send(
        self,
        verb: str,
        path: str,
        query: Mapping[str, str | int],
        body: Json | None,
        headers: dict[str, str],
    ) -> Reply:
        signed = {**headers, "Authorization": f"Bearer {self._auth.token}"}
        return super()._send(verb, path, query, body, signed)


@dataclass(frozen=True)
class InstallationToken:
    token: str = field(repr=False)
    seconds: float
    """How long it lasts."""


class InstallationClient(GitHubClient):
    """Mints a token at first use, before the last one expires, and when GitHub rejects it."""

    max_pages = 1000

    def __init__(
        self,
        api_url: str,
        server_url: str,
        mint: Callable[[], InstallationToken],
        *,
        login: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(api_url, server_url, self._fresh, login=login)
        self.tokens: tuple[str, ...] = ()
        """Every one that it has had."""
        self.clock = clock
        self._mint = mint
        self._due = 0.0
        self._minting = threading.RLock()

    def token(self) -> str:
        with self._minting:
            if self.clock() >= self._due:
                self._token = None
            return super().token()

    def renew_token(self) -> bool:
        with self._minting:
            return super().renew_token()

    def _fresh(self) -> str:
        minted = self._mint()
        self.tokens += (minted.token,)
        # The floor keeps a wrong clock from minting a token for each request.
        self._due = self.clock() + max(minted.seconds - MARGIN_SECONDS, _LEAST_USE_SECONDS)
        return minted.token


_TALK = {"metadata": "read", "issues": "write", "pull_requests": "write"}
TO_REPAIR = {**_TALK, "actions": "read", "contents": "read"}
TO_PUSH = {**_TALK, "actions": "read", "contents": "write"}
TO_RERUN = {"actions": "write"}
"""Asked for only when it is needed, and only of an installation that has granted it."""
_TOKEN_SECONDS = 3600

log = logging.getLogger(__name__)


class NotServed(GitHubError):
    """The owner is not allowed, or the App no longer reaches the repo. Trying again won't help."""


@dataclass(frozen=True)
class InstalledRepo:
    installation: int
    repo_id: int
    repo: str
    """`owner/name`."""
    private: bool


@dataclass(frozen=True)
class Identity:
    slug: str
    owner: str


@dataclass(frozen=True, kw_only=True)
class _JobSettings(Settings):
    app: "App" = field(repr=False)
    client: InstallationClient = field(repr=False)

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*super().secrets, *self.app.secrets, *self.client.tokens)


class App:
    """Threads may share one. Making it asks GitHub nothing."""

    def __init__(self, settings: ServerSettings, credentials: Credentials) -> None:
        self.api_url, self.server_url = roots(settings.environ)
        self.webhook_secret = credentials.webhook_secret
        self.client_id = credentials.client_id
        self.client_secret = credentials.client_secret
        self.secrets = (credentials.private_key, self.webhook_secret, self.client_secret)
        self._settings = settings
        # Given the key's text, each signature would check it again, and hold the GIL for 40 ms.
        key: Any = load_pem_private_key(credentials.private_key.encode(), None)
        self._auth = AppAuth(credentials.app_id, lambda: key)
        self._identity: Identity | None = None

    def identify(self) -> Identity:
        """Asks GitHub once. What set-up stored will not do, as an App can be renamed."""
        if self._identity is None:
            with self.own_client() as client:
                found = client.get("/app")
            # An enterprise that owns an App has no login.
            self._identity = Identity(found["slug"], (found.get("owner") or {}).get("login", ""))
        return self._identity

    def serves(self, owner: str) -> bool:
        own = "" if self._settings.owners else self.identify().owner
        return self._settings.allows(owner, own)

    def may_serve(self, owner: str) -> bool:
        """Never asks GitHub. While that leaves it in doubt, it is true and `client_for` decides."""
        return self.serves(owner) if self._identity or self._settings.owners else True

    def client_for(
        self, installation: int, repo: str, repo_id: int, *, may_push: bool, may_rerun: bool = False
    ) -> InstallationClient:
        """Its tokens reach that repo alone. It, or its first request, may raise NotServed."""
        owner = repo_name(repo).split("/")[0]
        if not self.serves(owner):
            raise NotServed(f"{owner} is not served; to change that, add it to SELFDEBUG_OWNERS")
        permissions = TO_PUSH if may_push else TO_REPAIR
        if may_rerun and self._grants(installation, TO_RERUN):
            permissions = permissions | TO_RERUN
        # By id, which decides who sees the job. The name may be another repo's by now.
        return self._client(installation, {"repository_ids": [repo_id], "permissions": permissions})

    def settings_for(self, client: InstallationClient) -> Settings:
        """A repair's settings, whose `secrets` include the App's and the client's tokens."""
        core = {each.name: getattr(self._settings.core, each.name) for each in fields(Settings)}
        return _JobSettings(**core, app=self, client=client)

    def installed_repos(self) -> Iterator[InstalledRepo]:
        """Those of allowed owners, less the archived and the suspended."""
        with self.own_client() as client:
            installations = list(client.pages("/app/installations"))
        for each in installations:
            owner = (each.get("account") or {}).get("login", "")
            if not each.get("suspended_at") and self.serves(owner):
                try:
                    yield from self._repos_of(each["id"])
                except NotServed as error:
                    log.warning("Skipped the repos of %s: %s", owner, error)

    @contextmanager
    def own_client(self) -> Iterator[AppClient]:
        try:
            with AppClient(self.api_url, self.server_url, self._auth) as client:
                yield client
        except Refused as refusal:
            if refusal.status != 401 and refusal.said != "Integration not found":
                raise
            raise GitHubError(
                f"GitHub does not accept the App's key ({refusal.said}); check SELFDEBUG_APP_ID, "
                "SELFDEBUG_PRIVATE_KEY and this machine's clock"
            ) from refusal

    def _grants(self, installation: int, permissions: Mapping[str, str]) -> bool:
        with self.own_client() as client:
            found = client.find(f"/app/installations/{installation}") or {}
        return permissions.items() <= (found.get("permissions") or {}).items()

    def _repos_of(self, installation: int) -> Iterator[InstalledRepo]:
        with self._client(installation, {"permissions": {"metadata": "read"}}) as client:
            for repo in client.pages("/installation/repositories", key="repositories"):
                if not (repo.get("archived") or repo.get("disabled")):
                    yield InstalledRepo(
                        installation, repo["id"], repo["full_name"], repo["private"]
                    )

    def _client(self, installation: int, scope: Mapping[str, object]) -> InstallationClient:
        return InstallationClient(
            self.api_url,
            self.server_url,
            lambda: self._mint(installation, scope),
            login=f"{self.identify().slug}[bot]",
        )

    def _mint(self, installation: int, scope: Mapping[str, object]) -> InstallationToken:
        # PyGithub's own call cannot narrow a token to a repo.
        path = f"/app/installations/{installation}/access_tokens"
        try:
            with self.own_client() as client:
                reply = client.write("POST", path, dict(scope), repeatable=True)
        except Refused as refusal:
            raise NotServed(
                f"GitHub gives no token for installation {installation} ({refusal.said}); "
                "check that the App is installed on the repo, with all its permissions"
            ) from refusal
        left = datetime.fromisoformat(reply["expires_at"]) - datetime.now(UTC)
        return InstallationToken(reply["token"], min(left.total_seconds(), _TOKEN_SECONDS))


def load_app(settings: ServerSettings, database: Database) -> App | None:
    """None until set-up has made one."""
    credentials = read_credentials(settings, database)
    if credentials is None:
        return None
    app = App(settings, credentials)
    hide(app.secrets)
    return app
