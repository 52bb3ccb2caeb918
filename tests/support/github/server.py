"""The HTTP side: listens, logs each request, applies arranged trouble and checks the exchange."""

import contextlib
import functools
import socket
import threading
import time
import traceback
from email.utils import format_datetime

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.github import apps, description, githttp, storage, web
from tests.support.github.api import ROUTES
from tests.support.github.api.routing import Call, hourly_limit
from tests.support.github.errors import ApiError, not_found
from tests.support.github.faults import Request

API_PREFIX = "/api/v3"


class Listener:
    def __init__(self, github, *, api_only):
        def application(environ, start_response):
            environ["standin"] = github
            if api_only:
                environ["PATH_INFO"] = API_PREFIX + environ["PATH_INFO"]
            elif environ["PATH_INFO"] == "/api/graphql":
                environ["PATH_INFO"] = API_PREFIX + "/graphql"
            environ["standin.serves_api"] = api_only or github.enterprise
            return _app()(environ, start_response)

        class Handler(WSGIRequestHandler):
            def log(self, *args):
                pass

            def date_time_string(self, timestamp=None):
                return format_datetime(github.clock.now(), usegmt=True)

        self._server = make_server(
            "127.0.0.1", 0, application, threaded=True, request_handler=Handler
        )
        self.port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()


@functools.cache
def _app():
    """One app serves every stand-in, since compiling its routes is the slow part of a start."""
    app = flask.Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = False

    def add(rule, method, handler):
        view = functools.partial(_exchange, handler)
        app.add_url_rule(rule, f"{method} {rule}", view, methods=[method])

    for route in ROUTES:
        for rule in route.rules():
            add(API_PREFIX + rule, route.method, functools.partial(_api, route))
    add("/<owner>/<name>/info/refs", "GET", githttp.serve)
    add("/<owner>/<name>/git-upload-pack", "POST", githttp.serve)
    add("/<owner>/<name>/git-receive-pack", "POST", githttp.serve)
    add("/<owner>/<name>/info/lfs/objects/batch", "POST", githttp.serve_lfs)
    add("/storage/<key>", "GET", storage.serve)
    for page in web.PAGES:
        add(*page)
    app.register_error_handler(HTTPException, lambda _: _exchange(_unknown))
    return app


def _exchange(handler, **arguments):
    github = flask.request.environ["standin"]
    request = _describe(github)
    github.requests.append(request)
    try:
        fault = github.rules.apply(request, after=False)
        if not fault:
            reply = handler(github, request, **arguments)
            request.status = reply.status_code
            fault = github.rules.apply(request, after=True)
    except Exception:
        github.problems.append(f"{request.method} {request.path}: {traceback.format_exc()}")
        return _refuse(ApiError(500, "The stand-in crashed"))
    if fault:
        request.status = fault.status
        return _faulty(fault)
    return reply


def _describe(github):
    incoming = flask.request
    credentials = incoming.authorization
    text = credentials and (credentials.token or credentials.password or credentials.username)
    token = github.tokens.get(text)
    incoming.get_data()
    is_api = incoming.path.startswith(API_PREFIX)
    return Request(
        method=incoming.method,
        path=incoming.path.removeprefix(API_PREFIX),
        query=incoming.args.to_dict(),
        body=incoming.get_json(force=True, silent=True) if is_api else None,
        login=token and token.login,
        token=text or None,
        headers=dict(incoming.headers),
    )


def _api(route, github, request, **arguments):
    if not flask.request.environ["standin.serves_api"]:
        return _unknown(github, request)
    where = f"{request.method} {request.path}"
    token = github.tokens.get(request.token)
    try:
        app = None
        if route.needs_jwt:
            app = apps.signer_of(github, request.headers.get("Authorization", ""))
        elif request.token and (token is None or token.is_dead(github.clock.now())):
            raise ApiError(401, "Bad credentials")
        if breaches := description.check_request(route, request.query, request.body):
            github.problems += [f"{where}: request: {breach}" for breach in breaches]
            raise ApiError(422, f"Invalid request.\n\n{breaches[0]}")
        with github.lock:
            reply = _reply(route.answer(Call(github, request, token, app), arguments))
    except ApiError as error:
        reply = _refuse(error)
    breaches = description.check_reply(route, reply.status_code, reply.get_json(silent=True))
    github.problems += [f"{where}: reply: {breach}" for breach in breaches]
    if request.method == "GET" and reply.status_code == 200:
        reply.add_etag(weak=True)
        if request.headers.get("If-None-Match") == reply.headers["ETag"]:
            reply = flask.Response(status=304, headers={"ETag": reply.headers["ETag"]})
    if token and not github.enterprise:
        token.used += reply.status_code != 304
        for name, value in hourly_limit(token, time.time()).items():
            reply.headers[f"X-RateLimit-{name.title()}"] = str(value)
    return reply


def _reply(result):
    return flask.Response(status=204) if result is None else flask.make_response(result)


def _refuse(error):
    return flask.make_response(error.body, error.status, error.headers)


def _unknown(github, request):
    github.problems.append(f"{request.method} {request.path}: no such route")
    return _refuse(not_found())


def _faulty(fault):
    if fault.status is None:
        with contextlib.suppress(OSError):
            flask.request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return flask.Response(status=500)
    if fault.body is not None:
        return flask.Response(fault.body, fault.status, fault.headers)
    return _refuse(ApiError(fault.status, fault.message, headers=fault.headers))
