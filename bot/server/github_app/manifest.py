"""Creates the App by GitHub's manifest flow."""

import re
from urllib.parse import urlencode

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.client import Hub, Json
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.server.github_app.app import TO_PUSH, TO_REPAIR
from selfdebug.bot.server.github_app.credentials import Credentials
from selfdebug.bot.server.intake.triage import ACTIONS

CREATED_PATH = "/setup/created"
_MAX_NAME = 34
_START_AGAIN = "open the set-up link and start again"


def manifest(public_url: str, organization: str) -> Json:
    return {
        # Names are unique on a server. GitHub lets its creator change this one.
        "name": f"selfdebug {organization}"[:_MAX_NAME].strip(),
        "description": "Turns red CI green, with an explained and proven patch.",
        "url": public_url,
        "hook_attributes": {"url": f"{public_url}/webhook"},
        "redirect_url": public_url + CREATED_PATH,
        "callback_urls": [f"{public_url}/login/callback"],
        "public": False,
        "default_permissions": TO_REPAIR | TO_PUSH,
        "default_events": sorted(ACTIONS),
    }


def form_url(server_url: str, organization: str, state: str) -> str:
    account = f"/organizations/{organization}" if organization else ""
    return f"{server_url}{account}/settings/apps/new?{urlencode({'state': state})}"


def convert(api_url: str, server_url: str, code: str) -> tuple[Credentials, str]:
    """The new App's credentials, and its page. GitHub takes a code once, within an hour."""
    if not re.fullmatch(r"[\w-]{1,200}", code, re.ASCII):
        raise GitHubError(f"GitHub sent no code; {_START_AGAIN}")
    try:
        with Hub(api_url, server_url, lambda: "") as hub:
            made = hub.write("POST", f"/app-manifests/{code}/conversions")
    except Refused as refusal:
        raise GitHubError(f"GitHub refused the code ({refusal.said}); {_START_AGAIN}") from None
    if not made.get("webhook_secret"):
        raise GitHubError(f"GitHub made the App with no webhook secret; delete it, {_START_AGAIN}")
    credentials = Credentials(
        app_id=str(made["id"]),
        private_key=made["pem"],
        webhook_secret=made["webhook_secret"],
        client_id=made["client_id"],
        client_secret=made["client_secret"],
    )
    return credentials, made["html_url"]
