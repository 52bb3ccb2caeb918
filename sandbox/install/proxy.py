"""An install's only way out: a web proxy that checks every address before it connects.

The install has no network. Inside it, `selfdebug_confined` leads a port on loopback here. Redirects
are left to the install, so their targets are checked like any other.
"""

import base64
import selectors
import socket
import ssl
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from selfdebug.sandbox.inside.selfdebug_confined.streams import (
    CHUNK,
    CONNECTIONS,
    SUPERVISOR,
    Multiplexer,
)
from selfdebug.sandbox.install.index import Index, Origin, origin_of
from selfdebug.sandbox.install.policy import (
    IP,
    PLAIN_HOST,
    Policy,
    is_loopback,
    is_outside,
    literal_address,
    own_addresses,
    resolve,
)
from selfdebug.sandbox.isolation.launch import Channel

# Connections to servers, direct or through the user's own proxy.

CONNECT_SECONDS = 10
QUIET_SECONDS = 180
_RELAY_BYTES = 1 << 16


def connect_directly(addresses: Iterable[IP], port: int) -> socket.socket:
    failure = OSError("the name is unknown")
    for address in addresses:
        try:
            remote = socket.create_connection((str(address), port), CONNECT_SECONDS)
        except OSError as error:
            failure = error
        else:
            remote.settimeout(QUIET_SECONDS)
            remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return remote
    raise failure


def _connect_through(proxy: str, origin: Origin, index: Index) -> socket.socket:
    """A tunnel to an https origin; for an http one, a connection to the proxy itself.

    The proxy gets the name, as its own rules go by names and its DNS may be the only one.
    """
    if not (server := origin_of(proxy)):
        raise OSError("its URL must start with http:// or https://")
    with ExitStack() as on_failure:
        address = (server.host, server.port)
        remote = on_failure.enter_context(socket.create_connection(address, QUIET_SECONDS))
        if server.scheme == "https":
            secured = _tls(index.trust(server)).wrap_socket(remote, server_hostname=server.host)
            remote = on_failure.enter_context(secured)
        if origin.scheme == "https":
            headers = {"Host": origin.authority, **_proxy_login(proxy)}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            remote.sendall(f"CONNECT {origin.authority} HTTP/1.1\r\n{lines}\r\n".encode())
            with closing(HTTPResponse(remote)) as answer:
                answer.begin()
            if answer.status != HTTPStatus.OK:
                raise OSError(f"it answered {answer.status}")
        on_failure.pop_all()
    return remote


def _proxy_login(proxy: str) -> dict[str, str]:
    parts = urlsplit(proxy)
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    basic = base64.b64encode(pair.encode()).decode()
    return {"Proxy-Authorization": f"Basic {basic}"} if parts.username else {}


def _relay(one: socket.socket, other: socket.socket) -> None:
    """Copy both ways until both have ended. One thread does it, as a TLS socket allows no more."""
    with selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_READ, (one, other))
        selector.register(other, selectors.EVENT_READ, (other, one))
        while selector.get_map() and (ready := selector.select(QUIET_SECONDS)):
            for source, target in (key.data for key, _ in ready):
                if data := source.recv(_RELAY_BYTES):
                    target.sendall(data)
                    continue
                selector.unregister(source)
                # A TLS socket's own method would stop decrypting what is still to come.
                with suppress(OSError):
                    socket.socket.shutdown(target, socket.SHUT_WR)


def _tls(trust: str | bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if isinstance(trust, str):
        context.load_verify_locations(*((None, trust) if Path(trust).is_dir() else (trust,)))
    elif not trust:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


MOST_REFUSALS = 3
MOST_IN_VAIN = 300
"""Requests in a row that get nowhere. Turned away, npm asks again for ever."""
NOT_PASSED_ON = ("host", "connection", "keep-alive", "upgrade", "te", "expect", "proxy-")


class Refused(Exception):
    """The policy does not allow that host."""


class Proxy:
    def __init__(self, policy: Policy, index: Index) -> None:
        self.policy, self._index = policy, index
        self.refused: list[str] = []
        """The first hosts that were refused."""
        self.trouble = ""
        """Which connection last failed, and the remedy."""
        self.was_used = False
        self.in_vain = 0
        self.reached: set[str] = set()
        self._room = threading.Semaphore(2 * CONNECTIONS)
        self._resolved: dict[str, list[IP]] = {}

    @property
    def loopback_targets(self) -> list[str]:
        """The allowed servers that the install knows by a loopback address."""
        return sorted(
            Origin("https", host, port).authority
            for host, port in self.policy.named
            if is_loopback(host)
        )

    def share(self, channel: Channel) -> Channel:
        """The same channel, with the connections that arrive over it served here."""
        return _SharedChannel(channel, self)

    def connect(self, target: bytes = b"") -> socket.socket:
        """A connection to the proxy, or through it to `target` if that is a HOST:PORT."""
        theirs, ours = socket.socketpair()
        self.was_used = True
        if self._room.acquire(blocking=False):
            threading.Thread(target=self._serve, args=(ours, target), daemon=True).start()
        else:
            ours.close()
        return theirs

    def reach(self, origin: Origin | None, upstream: str) -> socket.socket:
        if not origin or not PLAIN_HOST.fullmatch(origin.host):
            raise Refused
        if (origin.host, origin.port) in self.policy.named:
            addresses = [] if upstream else resolve(origin.host)
        else:
            addresses = self._checked_addresses(origin, upstream)
        self.reached.add(origin.host)
        try:
            if upstream:
                return _connect_through(upstream, origin, self._index)
            return connect_directly(addresses, origin.port)
        except (OSError, HTTPException) as error:
            cause = error if isinstance(error, OSError) else "it does not speak HTTP"
            way = " through your proxy" if upstream else ""
            self.trouble = (
                f"{origin.address} cannot be reached{way} ({cause}); "
                "check the URL, the network and the proxy settings"
            )
            raise

    def upstream(self, origin: Origin | None) -> str:
        """The user's own proxy, if that is the way there."""
        url = self._index.proxies(origin).get(origin.scheme, "") if origin else ""
        return url if not url or "://" in url else f"http://{url}"

    def _checked_addresses(self, origin: Origin, upstream: str) -> list[IP]:
        # Under a list of hosts no other name is looked up, so DNS carries nothing out either.
        if self.policy.allows_outside and origin.host in (self.policy.known or [origin.host]):
            addresses, own = self._look_up(origin.host, upstream), own_addresses()
            if all(is_outside(address, own) for address in addresses):
                return addresses
        if origin.address not in self.refused and len(self.refused) < MOST_REFUSALS:
            self.refused.append(origin.address)
        raise Refused

    def _look_up(self, host: str, upstream: str) -> list[IP]:
        if literal := literal_address(host):
            return [literal]
        if not upstream:
            return resolve(host)
        # Behind a proxy, each query for an outside name may take until it times out.
        if host not in self._resolved:
            self._resolved[host] = resolve(host.rstrip("."))
        return self._resolved[host]

    def _serve(self, client: socket.socket, target: bytes) -> None:
        try:
            # The install sees a broken connection; a traceback on our terminal would add nothing.
            with client, suppress(OSError, ValueError, HTTPException, Refused):
                if target:
                    client.settimeout(QUIET_SECONDS)
                    with self.reach(origin_of(f"https://{target.decode()}"), "") as remote:
                        _relay(client, remote)
                else:
                    server: Any = self
                    _ProxyHandler(client, ("", 0), server)
        finally:
            self._room.release()


class _ProxyHandler(BaseHTTPRequestHandler):
    server: Proxy  # type: ignore[assignment]
    timeout = QUIET_SECONDS
    # What follows the headers must stay in the socket.
    rbufsize = 0

    def do_CONNECT(self) -> None:
        if remote := self._reach(origin_of(f"https://{self.path}")):
            with remote:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _relay(self.request, remote)

    def do_GET(self) -> None:
        """Written anew, so that a second request or a false Host cannot ride along."""
        size = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not size.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
            return
        origin = origin_of(self.path) if self.path.startswith("http://") else None
        if not (remote := self._reach(origin)) or not origin:
            return
        parts = urlsplit(self.path)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        asked = {name.lower(): value for name, value in self.headers.items()}
        headers = {name: asked[name] for name in asked if not name.startswith(NOT_PASSED_ON)}
        headers |= {"Host": origin.address, "Connection": "close"}
        if "content-length" in headers:
            headers["content-length"] = size
        if upstream := self.server.upstream(origin):
            target, headers = origin.url + target, headers | _proxy_login(upstream)
        with closing(HTTPConnection(origin.host, origin.port)) as connection:
            connection.sock = remote
            connection.request(self.command, target, headers=headers)
            unsent = int(size)
            while unsent and (data := self.request.recv(min(unsent, _RELAY_BYTES))):
                remote.sendall(data)
                unsent -= len(data)
            # Not every server says that it will hang up, and the install would ask again.
            with remote.makefile("rb", 0) as answer:
                self.wfile.write(answer.readline(_RELAY_BYTES) + b"Connection: close\r\n")
            while data := remote.recv(_RELAY_BYTES):
                self.wfile.write(data)

    # git fetches with POST.
    do_HEAD = do_POST = do_GET  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass

    def _reach(self, origin: Origin | None) -> socket.socket | None:
        self.server.in_vain += 1
        try:
            remote = self.server.reach(origin, self.server.upstream(origin))
            self.server.in_vain = 0
            return remote
        except Refused:
            self.send_error(HTTPStatus.FORBIDDEN, "Not an allowed package host")
        except (OSError, HTTPException):
            self.send_error(HTTPStatus.BAD_GATEWAY)
        return None


_POLL_SECONDS = 0.05


class _SharedChannel:
    """The channel to `selfdebug_confined`, which also carries the install's connections."""

    def __init__(self, channel: Channel, proxy: Proxy) -> None:
        self._channel, self._proxy = channel, proxy
        self._unread = bytearray()
        self._is_closed = False
        self._writing = threading.Lock()
        self._supervisor, other_end = socket.socketpair()
        streams = Multiplexer(self._read, self._write)
        streams.attach(SUPERVISOR, other_end)
        self._reader = threading.Thread(target=streams.run, args=(proxy.connect,), daemon=True)
        self._reader.start()

    def send(self, data: memoryview, seconds: float) -> int:
        self._supervisor.settimeout(seconds)
        try:
            return self._supervisor.send(data)
        except TimeoutError:
            return 0
        except OSError as error:
            raise EOFError from error

    def receive(self, seconds: float) -> bytes:
        if self._proxy.in_vain > MOST_IN_VAIN:
            raise EOFError  # That ends the command, and the next gets a new supervisor.
        self._supervisor.settimeout(seconds)
        try:
            if data := self._supervisor.recv(CHUNK):
                return data
        except TimeoutError:
            return b""
        except OSError as error:
            raise EOFError from error
        raise EOFError

    def close(self) -> str:
        # No thread may use the channel's descriptors once their numbers can be given out again.
        self._is_closed = True
        self._reader.join()
        self._supervisor.close()
        with self._writing:
            said = self._channel.close()
        is_stopped, self._proxy.in_vain = self._proxy.in_vain > MOST_IN_VAIN, 0
        return "It kept asking for a host that it cannot reach." if is_stopped else said

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            if self._is_closed:
                raise EOFError
            self._unread += self._channel.receive(_POLL_SECONDS)
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def _write(self, data: bytes) -> None:
        unsent = memoryview(data)
        with self._writing:
            while unsent and not self._is_closed:
                unsent = unsent[self._channel.send(unsent, _POLL_SECONDS) :]
