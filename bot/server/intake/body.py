"""From a request's bytes to a payload that GitHub signed."""

import hmac
import json
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any, NoReturn
from urllib.parse import parse_qs

from flask import Request
from gunicorn.http.errors import ParseException  # type: ignore[import-untyped]
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    RequestTimeout,
    Unauthorized,
)

from selfdebug.bot.github.client import Json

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


def signed_body(request: Request, secret: str) -> bytes:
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


def discard_rest(request: Request) -> None:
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


def payload_in(body: bytes, mimetype: str) -> Json:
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
