"""The other host, from which logs and artifacts are downloaded by short-lived links."""

import io
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import flask

LINK_LIFE = timedelta(minutes=1)
REFUSAL = '<?xml version="1.0" encoding="utf-8"?><Error><Code>AuthenticationFailed</Code></Error>'


@dataclass(frozen=True)
class Download:
    content: bytes | Path
    mimetype: str
    until: datetime


def redirect(github, content, mimetype):
    key = secrets.token_hex(8)
    github.downloads[key] = Download(content, mimetype, github.clock.now() + LINK_LIFE)
    return flask.Response(status=302, headers={"Location": f"{github.storage_url}/storage/{key}"})


def serve(github, request, key):
    download = github.downloads.get(key)
    if "Authorization" in request.headers or not download or github.clock.now() > download.until:
        return flask.Response(REFUSAL, 403, mimetype="application/xml")
    content = download.content
    source = content.resolve() if isinstance(content, Path) else io.BytesIO(content)
    return flask.send_file(source, download.mimetype)
