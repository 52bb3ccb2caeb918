"""One GitHub App, and the narrow tokens that it hands out."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime

from github.Auth import AppAuth

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.addresses import repo_name, roots
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.server.database import Database
from selfdebug.bot.server.github_app.credentials import Credentials, read_credentials
from selfdebug.bot.server.github_app.hubs import AppHub, InstallationHub, Minted
from selfdebug.bot.server.operations.logs import hide
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.settings import Settings

_TALK = {"metadata": "read", "issues": "write", "pull_requests": "write"}
TO_REPAIR = {**_TALK, "actions": "read", "contents": "read"}
TO_PUSH = {**_TALK, "contents": "write"}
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
    hub: InstallationHub = field(repr=False)

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*super().secrets, *self.app.secrets, *self.hub.tokens)


class App:
    """Threads may share one. Making it asks GitHub nothing."""

    def __init__(self, settings: ServerSettings, credentials: Credentials) -> None:
        self.api_url, self.server_url = roots(settings.environ)
        self.webhook_secret = credentials.webhook_secret
        self.client_id = credentials.client_id
        self.client_secret = credentials.client_secret
        self.secrets = (credentials.private_key, self.webhook_secret, self.client_secret)
        self._settings = settings
        self._auth = AppAuth(credentials.app_id, credentials.private_key)
        self._identity: Identity | None = None

    def identify(self) -> Identity:
        """Asks GitHub once. What set-up stored will not do, as an App can be renamed."""
        if self._identity is None:
            with self.own_hub() as hub:
                found = hub.get("/app")
            # An enterprise that owns an App has no login.
            self._identity = Identity(found["slug"], (found.get("owner") or {}).get("login", ""))
        return self._identity

    def serves(self, owner: str) -> bool:
        own = "" if self._settings.owners else self.identify().owner
        return self._settings.allows(owner, own)

    def may_serve(self, owner: str) -> bool:
        """Never asks GitHub. While that leaves it in doubt, it is true and `hub_for` decides."""
        return self.serves(owner) if self._identity or self._settings.owners else True

    def hub_for(
        self, installation: int, repo: str, repo_id: int, *, may_push: bool
    ) -> InstallationHub:
        """Its tokens reach that repo alone. It, or its first request, may raise NotServed."""
        owner = repo_name(repo).split("/")[0]
        if not self.serves(owner):
            raise NotServed(f"{owner} is not served; to change that, add it to SELFDEBUG_OWNERS")
        permissions = TO_PUSH if may_push else TO_REPAIR
        # By id, which decides who sees the job. The name may be another repo's by now.
        return self._hub(installation, {"repository_ids": [repo_id], "permissions": permissions})

    def settings_for(self, hub: InstallationHub) -> Settings:
        """A repair's settings, whose `secrets` include the App's and each of the hub's tokens."""
        core = {each.name: getattr(self._settings.core, each.name) for each in fields(Settings)}
        return _JobSettings(**core, app=self, hub=hub)

    def installed_repos(self) -> Iterator[InstalledRepo]:
        """Those of allowed owners, less the archived and the suspended."""
        with self.own_hub() as hub:
            installations = list(hub.pages("/app/installations"))
        for each in installations:
            owner = (each.get("account") or {}).get("login", "")
            if not each.get("suspended_at") and self.serves(owner):
                try:
                    yield from self._repos_of(each["id"])
                except NotServed as error:
                    log.warning("Skipped the repos of %s: %s", owner, error)

    @contextmanager
    def own_hub(self) -> Iterator[AppHub]:
        try:
            with AppHub(self.api_url, self.server_url, self._auth) as hub:
                yield hub
        except Refused as refusal:
            if refusal.status != 401 and refusal.said != "Integration not found":
                raise
            raise GitHubError(
                f"GitHub does not accept the App's key ({refusal.said}); check SELFDEBUG_APP_ID, "
                "SELFDEBUG_PRIVATE_KEY and this machine's clock"
            ) from refusal

    def _repos_of(self, installation: int) -> Iterator[InstalledRepo]:
        with self._hub(installation, {"permissions": {"metadata": "read"}}) as hub:
            for repo in hub.pages("/installation/repositories", key="repositories"):
                if not (repo.get("archived") or repo.get("disabled")):
                    yield InstalledRepo(
                        installation, repo["id"], repo["full_name"], repo["private"]
                    )

    def _hub(self, installation: int, scope: Mapping[str, object]) -> InstallationHub:
        return InstallationHub(
            self.api_url,
            self.server_url,
            lambda: self._mint(installation, scope),
            login=f"{self.identify().slug}[bot]",
        )

    def _mint(self, installation: int, scope: Mapping[str, object]) -> Minted:
        # PyGithub's own call cannot narrow a token to a repo.
        path = f"/app/installations/{installation}/access_tokens"
        try:
            with self.own_hub() as hub:
                reply = hub.write("POST", path, dict(scope), repeatable=True)
        except Refused as refusal:
            raise NotServed(
                f"GitHub gives no token for installation {installation} ({refusal.said}); "
                "check that the App is installed on the repo, with all its permissions"
            ) from refusal
        left = datetime.fromisoformat(reply["expires_at"]) - datetime.now(UTC)
        return Minted(reply["token"], min(left.total_seconds(), _TOKEN_SECONDS))


def load_app(settings: ServerSettings, database: Database) -> App | None:
    """None until set-up has made one."""
    credentials = read_credentials(settings, database)
    if credentials is None:
        return None
    app = App(settings, credentials)
    hide(app.secrets)
    return app
