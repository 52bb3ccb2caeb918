"""Set-up mode: whoever holds the printed link may create the App, by GitHub's manifest flow."""

import functools
import hmac
import json
import re
import secrets
from urllib.parse import urlencode, urlsplit

from flask import Blueprint, Response, render_template, request
from sqlalchemy.exc import SQLAlchemyError

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.addresses import roots
from selfdebug.bot.github.client import GitHubClient, Json
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.server.database.engine import Database
from selfdebug.bot.server.github_app.app import TO_PUSH, TO_REPAIR, TO_RERUN
from selfdebug.bot.server.github_app.credentials import Credentials, store_credentials
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.server.webhook import ACTIONS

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
        "default_permissions": TO_REPAIR | TO_PUSH | TO_RERUN,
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
        with GitHubClient(api_url, server_url, lambda: "") as client:
            made = client.write("POST", f"/app-manifests/{code}/conversions")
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


PATH = "/setup"
_USE_THE_LINK = "selfdebug has no GitHub App yet; open the link that `selfdebug serve` printed."
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "strict-origin",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'",
}


def blueprint(settings: ServerSettings, database: Database, token: str) -> Blueprint:
    routes = Blueprint("setup", __name__, template_folder="templates")
    api_url, server_url = roots(settings.environ)
    state = secrets.token_urlsafe(32)
    # GitHub tells the key once, so a reload must find it here if storing it failed.
    converted = functools.cache(functools.partial(convert, api_url, server_url))

    @routes.get(PATH)
    def start() -> Response:
        if not _given("token", token):
            return _page(403, problem=_USE_THE_LINK)
        organization = request.args.get("organization", "").strip().removeprefix("@")
        if not re.fullmatch(r"[\w-]{0,100}", organization, re.ASCII):
            return _page(400, problem="That is no organisation's name; give the one in its URL.")
        public_url = settings.public_url or request.host_url.rstrip("/")
        return _page(
            200,
            token=token,
            organization=organization,
            action=form_url(server_url, organization, state),
            manifest=json.dumps(manifest(public_url, organization)),
            public_url=public_url,
            is_local=urlsplit(public_url).hostname in ("localhost", "127.0.0.1", "::1"),
        )

    @routes.get(CREATED_PATH)
    def created() -> Response:
        if not _given("state", state):
            return _page(403, problem=_USE_THE_LINK)
        try:
            credentials, page = converted(request.args.get("code", ""))
            if not store_credentials(settings, database, credentials):
                return _page(409, problem="Another App was set up first; delete this one.")
        except GitHubError as error:
            return _page(502, problem=f"{error}.")
        except SQLAlchemyError:
            return _page(503, problem="The App could not be stored; fix the database and reload.")
        return _page(200, install=f"{page}/installations/new")

    @routes.route("/", defaults={"_": ""})
    @routes.route("/<path:_>", methods=["GET", "POST"])
    def unavailable(_: str) -> Response:
        return Response(_USE_THE_LINK + "\n", 503, mimetype="text/plain")

    return routes


def _given(name: str, secret: str) -> bool:
    return hmac.compare_digest(request.args.get(name, "").encode(), secret.encode())


def _page(status: int, **values: object) -> Response:
    return Response(render_template("setup.html", **values), status, _HEADERS)
