"""A confined install's only way out: a web proxy on a Unix socket, which knows a few hosts.

The install has no network. Inside it, `selfdebug_confined` leads a port on loopback to the socket.
"""

import base64
import os
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any
from urllib.parse import unquote, urlsplit

from selfdebug.sandbox.install.hosts import PLAIN_HOST, Address
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.install.upstream import Origin, origin_of

QUIET_SECONDS = 180
CONNECTIONS = 128
MOST_REFUSALS = 3
CHUNK = 1 << 16
ASKED = ("Accept", "Accept-Encoding", "Authorization", "Range", "If-Range", "User-Agent")


class Proxy(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 4 * CONNECTIONS

    def __init__(self, path: Path, allowed: Collection[Address], index: Index) -> None:
        self.path, self.allowed, self.index = path, allowed, index
        self.refused: list[str] = []
        """The first hosts that were asked for in vain."""
        self._room = threading.Semaphore(CONNECTIONS)
        self.closing = threading.Event()
        # A socket's path may have only about 100 bytes, so Linux is given a short cut.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            short = Path(f"/proc/self/fd/{folder}")
            super().__init__(str(short / path.name if short.exists() else path), Handler)
        finally:
            os.close(folder)
        # The install's user may not be ours. The work folder keeps this machine's others out.
        path.chmod(0o666)

    def verify_request(self, *_: object) -> bool:
        while not self._room.acquire(timeout=0.05):
            if self.closing.is_set():
                return False
        return True

    def finish_request(self, request: Any, address: Any) -> None:
        try:
            super().finish_request(request, address)
        finally:
            self._room.release()

    def handle_error(self, *_: object) -> None:
        """The install sees a broken connection."""


class Handler(BaseHTTPRequestHandler):
    server: Proxy
    timeout = QUIET_SECONDS
    # What follows a CONNECT must stay in the socket.
    rbufsize = 0

    def do_CONNECT(self) -> None:
        if remote := self._reach(origin_of(f"https://{self.path}")):
            with closing(remote):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                sending = threading.Thread(target=_copy, args=(self.request, remote), daemon=True)
                sending.start()
                _copy(remote, self.request)
                sending.join()

    def do_GET(self) -> None:
        """Written anew, so that a second request or a false Host cannot ride along."""
        origin = origin_of(self.path) if self.path.startswith("http://") else None
        if (remote := self._reach(origin)) and origin:
            parts = urlsplit(self.path)
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            headers = {name: self.headers[name] for name in ASKED if name in self.headers}
            headers |= {"Host": origin.address, "Connection": "close"}
            if onward := self._onward(origin):
                target, headers = origin.url + target, headers | _login(onward)
            with closing(HTTPConnection(origin.host)) as connection:
                connection.sock = remote
                connection.request(self.command, target, headers=headers)
                # Not every server says that it will hang up, and the install would ask again.
                with remote.makefile("rb", 0) as answer:
                    self.wfile.write(answer.readline(CHUNK) + b"Connection: close\r\n")
                _copy(remote, self.request)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass

    def _reach(self, origin: Origin | None) -> socket.socket | None:
        """A name is looked up only once it is allowed, so DNS carries nothing out either."""
        refused = self.server.refused
        if not origin or (origin.host, origin.port) not in self.server.allowed:
            is_new = origin and PLAIN_HOST.fullmatch(origin.host) and origin.address not in refused
            if origin and is_new and len(refused) < MOST_REFUSALS:
                refused.append(origin.address)
            self.send_error(HTTPStatus.FORBIDDEN, "Not an allowed package host")
            return None
        try:
            return _connect(origin, self._onward(origin))
        except (OSError, HTTPException):
            self.send_error(HTTPStatus.BAD_GATEWAY)
            return None

    def _onward(self, origin: Origin) -> str:
        """The operator's own proxy, if that is the way there."""
        url = self.server.index.proxies(origin).get(origin.scheme, "")
        return url if not url or "://" in url else f"http://{url}"


def _connect(origin: Origin, onward: str) -> socket.socket:
    first = origin_of(onward) if onward else origin._replace(scheme="http")
    if not first:
        raise OSError("not a web proxy")
    kind = HTTPSConnection if first.scheme == "https" else HTTPConnection
    connection = kind(first.host, first.port, timeout=QUIET_SECONDS)
    if onward and origin.scheme == "https":
        if first.scheme == "https":
            raise OSError("no tunnel through a proxy that itself speaks TLS")
        connection.set_tunnel(origin.host, origin.port, _login(onward))
    connection.connect()
    assert connection.sock
    return connection.sock


def _login(proxy: str) -> dict[str, str]:
    parts = urlsplit(proxy)
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    basic = base64.b64encode(pair.encode()).decode()
    return {"Proxy-Authorization": f"Basic {basic}"} if parts.username else {}


def _copy(source: socket.socket, target: socket.socket) -> None:
    try:
        while data := source.recv(CHUNK):
            target.sendall(data)
    except TimeoutError:
        # One way falls silent during a long download the other way.
        return
    except OSError:
        pass
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


@contextmanager
def proxying(path: Path, allowed: Collection[Address], index: Index) -> Iterator[Proxy]:
    with Proxy(path, allowed, index) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
