"""`POST /webhook`: checks a delivery, stores it and answers. It never calls GitHub.

A 202 means that whatever the delivery calls for is on disk.
"""

import hmac
import json
import logging
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any, NoReturn
from urllib.parse import parse_qs

from flask import Blueprint, Request, Response, make_response, request
from gunicorn.http.errors import ParseException  # type: ignore[import-untyped]
from sqlalchemy import or_
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    RequestTimeout,
    ServiceUnavailable,
    Unauthorized,
)

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github import markers
from selfdebug.bot.github.client import Json
from selfdebug.bot.github.markers import BRANCH_PREFIX
from selfdebug.bot.server.database.engine import Database, cause_of
from selfdebug.bot.server.database.tables import PullState, pulls
from selfdebug.bot.server.github_app.app import App
from selfdebug.bot.server.jobs.inbox import (
    COMMENT_EVENTS,
    Accepted,
    Inbox,
    MalformedDelivery,
    NewJob,
    number_in,
    part,
)
from selfdebug.bot.triggers.comments import request_in
from selfdebug.bot.triggers.runs import NO_START, RED

# Reading the body and checking its signature.


MAX_BYTES = 25 * 1024 * 1024
MAX_DEPTH = 64
READ_SECONDS = 30.0
"""As long as GitHub Enterprise Server waits for an answer."""
_MAX_DISCARDED = 4 * MAX_BYTES
_IN_MEMORY = 512 * 1024
_CHUNK = 64 * 1024
_SIGNATURE = re.compile("sha256=([0-9a-fA-F]{64})")
_UNSIGNED = "the signature is missing or wrong; give GitHub and selfdebug the same webhook secret"
_TOO_LARGE = "the body is over 25 MB, which GitHub never sends"
_TOO_DEEP = f"the JSON is nested over {MAX_DEPTH} deep; send it as GitHub does"


def _signed_body(request: Request, secret: str) -> bytes:
    """Until its signature is known to be right, a large body waits on disk, unparsed."""
    if (request.content_length or 0) > MAX_BYTES:
        raise RequestEntityTooLarge(_TOO_LARGE)
    claimed = _SIGNATURE.fullmatch(request.headers.get("X-Hub-Signature-256", ""))
    if not (claimed and secret):
        raise Unauthorized(_UNSIGNED)
    digest = hmac.new(secret.encode(errors="surrogateescape"), digestmod="sha256")
    with SpooledTemporaryFile(_IN_MEMORY) as spool:
        for chunk in _chunks(request):
            if spool.tell() + len(chunk) > MAX_BYTES:
                raise RequestEntityTooLarge(_TOO_LARGE)
            digest.update(chunk)
            spool.write(chunk)
        if not hmac.compare_digest(digest.digest(), bytes.fromhex(claimed[1])):
            raise Unauthorized(_UNSIGNED)
        spool.seek(0)
        return spool.read()


def _discard_rest(request: Request) -> None:
    """After a refusal. Many clients read no answer until they have sent all, and would see only
    a broken connection."""
    with suppress(HTTPException):
        for _ in islice(_chunks(request), _MAX_DISCARDED // _CHUNK):
            pass


def _chunks(request: Request) -> Iterator[bytes]:
    # gunicorn would wait for ever for a sender that falls silent.
    connection: socket.socket | None = request.environ.get("gunicorn.socket")
    deadline = time.monotonic() + READ_SECONDS
    try:
        while (left := deadline - time.monotonic()) > 0:
            if connection:
                connection.settimeout(left)
            if not (chunk := request.stream.read(_CHUNK)):
                return
            yield chunk
        raise TimeoutError
    except TimeoutError:
        raise RequestTimeout(f"the body took over {READ_SECONDS:.0f} s; send it again") from None
    except (OSError, ParseException):
        raise BadRequest("the body is cut off or wrongly chunked; send it again") from None
    finally:
        if connection:
            connection.settimeout(None)


def _parse_payload(body: bytes, mimetype: str) -> Json:
    try:
        # curl labels JSON as a form unless it is told otherwise.
        is_form = mimetype == "application/x-www-form-urlencoded" and body[:1] != b"{"
        text = _form_field(body).encode() if is_form else body
        payload = json.loads(text, parse_constant=_no_number)
    except RecursionError:
        raise BadRequest(_TOO_DEEP) from None
    except ValueError:
        payload = None
    if not isinstance(payload, dict):
        raise BadRequest("the body is no JSON object, nor a form with one in `payload`")
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _is_too_deep(payload):
        raise BadRequest(_TOO_DEEP)
    return payload


def _form_field(body: bytes) -> str:
    fields = parse_qs(body.decode(), errors="strict", max_num_fields=16)
    return fields.get("payload", [""])[0]


def _no_number(text: str) -> NoReturn:
    raise ValueError(text)


def _is_too_deep(payload: Json) -> bool:
    level: list[Any] = [payload]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return False
    return True


# Which deliveries can start a job. The job's handler makes the final decision.

PULL_EVENT = "pull_request"
ACTIONS = {
    "workflow_run": ("completed",),
    **dict.fromkeys(COMMENT_EVENTS, ("created",)),
    PULL_EVENT: ("closed", "reopened", "synchronize"),
}
"""The events that the App subscribes to, and which of their actions matter."""


def matters(event: str, action: object) -> bool:
    return action in ACTIONS.get(event, ())


def _why_no_job(event: str, payload: Json) -> str:
    """Empty if the delivery needs a job."""
    if event == "workflow_run":
        run = part(payload, event)
        is_ours = str(run.get("head_branch")).startswith(BRANCH_PREFIX)
        is_red = run.get("conclusion") in (*RED, NO_START)
        return "" if is_ours or is_red else "the run did not fail"
    try:
        request = request_in(part(payload, "comment"), 0)
    except (GitHubError, AttributeError, TypeError):
        raise MalformedDelivery("comment") from None
    return "" if request else "the comment holds no command from a person"


# Recording what became of our pull requests.


def _record_pull_state(database: Database, payload: Json) -> bool:
    """Whether it changed anything. A job writes the row of each pull request that it opens."""
    pull = part(payload, "pull_request")
    if not str(part(pull, "head").get("ref")).startswith(BRANCH_PREFIX):
        return False
    update = pulls.update().where(
        pulls.c.repo_id == number_in(payload, "repository"),
        pulls.c.number == number_in(payload, "pull_request", "number", bits=31),
    )
    if payload["action"] == "synchronize":
        if part(payload, "sender").get("type") == "Bot":
            return False
        update = update.values(changed=True)
    elif payload["action"] == "closed" and pull.get("merged"):
        update = update.values(fate=PullState.MERGED, closed=_time(pull, "closed_at"))
    else:
        # A redelivery may arrive after a newer event.
        closing = payload["action"] == "closed"
        when = _time(pull, "closed_at" if closing else "updated_at")
        update = update.where(
            pulls.c.fate != PullState.MERGED, or_(pulls.c.closed.is_(None), pulls.c.closed <= when)
        ).values(
            fate=_closed_state(pull) if closing else PullState.OPEN,
            closed=when if closing else None,
        )
    with database.write() as connection:
        return connection.execute(update).rowcount > 0


def _closed_state(pull: Json) -> PullState:
    return PullState.WITHDRAWN if markers.was_withdrawn(str(pull.get("body"))) else PullState.CLOSED


def _time(pull: Json, key: str) -> datetime:
    try:
        return datetime.fromisoformat(pull[key])
    except (KeyError, TypeError, ValueError):
        raise MalformedDelivery(f"pull_request.{key}") from None


# The route.

PATH = "/webhook"
_NOT_STORED = "the delivery could not be stored; check the database, and it will be asked for again"

log = logging.getLogger(__name__)


class _Receiver:
    def __init__(self, database: Database, app: App) -> None:
        self._database = database
        self._inbox = Inbox(database)
        self._app = app

    def take(self, guid: str, event: str, payload: Json) -> Json:
        if not matters(event, payload.get("action")):
            return _ignored("selfdebug does nothing on this event")
        owner = str(part(payload, "repository").get("full_name")).partition("/")[0]
        if not self._app.may_serve(owner):
            return _ignored("the repo's owner is not served; see SELFDEBUG_OWNERS")
        if event == PULL_EVENT:
            with _storing():
                recorded = _record_pull_state(self._database, payload)
            return (
                {"status": "recorded"}
                if recorded
                else _ignored("it changes nothing about a pull request of ours")
            )
        if reason := _why_no_job(event, payload):
            return _ignored(reason)
        delivery = NewJob.of(guid, event, payload)
        with _storing():
            stored = self._inbox.submit(delivery)
        status = "queued" if isinstance(stored, Accepted) else "duplicate"
        return {"status": status, "job": stored.job_id}


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        log.error("A delivery could not be stored: %s", cause_of(error))
        raise ServiceUnavailable(_NOT_STORED) from error


def _ignored(reason: str) -> Json:
    return {"status": "ignored", "reason": reason}


def blueprint(database: Database, app: App) -> Blueprint:
    routes = Blueprint("intake", __name__)
    intake = _Receiver(database, app)

    @routes.post(PATH)
    def receive() -> tuple[Json, int]:
        payload = _parse_payload(_signed_body(request, app.webhook_secret), request.mimetype)
        if not (event := request.headers.get("X-GitHub-Event")):
            raise BadRequest(str(MalformedDelivery("X-GitHub-Event header")))
        try:
            return intake.take(request.headers.get("X-GitHub-Delivery", ""), event, payload), 202
        except MalformedDelivery as error:
            raise BadRequest(str(error)) from None

    @routes.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        answer = make_response({"error": error.description}, error.code or 500)
        if error.code in (401, 413):
            # Its own Request, as the context is gone by then.
            answer.call_on_close(partial(_discard_rest, Request(request.environ)))
        return answer

    return routes
