"""Hubs that speak as the App itself, and as one of its installations."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from github.Auth import AppAuth

from selfdebug.bot.github.client import Hub, Json
from selfdebug.bot.github.faults import Reply

MARGIN_SECONDS = 15 * 60
"""What a token must have left when it is handed out: git cannot swap it in mid-push."""
_LEAST_USE_SECONDS = 30


class AppHub(Hub):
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
class Minted:
    token: str = field(repr=False)
    seconds: float
    """How long it lasts."""


class InstallationHub(Hub):
    """Mints a token at first use, before the last one expires, and when GitHub rejects it."""

    max_pages = 1000

    def __init__(
        self,
        api_url: str,
        server_url: str,
        mint: Callable[[], Minted],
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
