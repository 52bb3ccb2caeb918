"""The install proxy, with no sandbox. Servers are the test's own, and so is DNS."""

import ssl
from contextlib import closing
from http.client import HTTPConnection
from ipaddress import ip_address

import pytest

from selfdebug.sandbox.install import proxy as proxy_module
from selfdebug.sandbox.install.access import Access
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.install.policy import Policy, listed_hosts
from selfdebug.sandbox.install.proxy import Proxy
from selfdebug.sandbox.languages.host import Host
from selfdebug.sandbox.languages.node import NODE
from selfdebug.sandbox.languages.rust import RUST
from tests.support.indexes import BASIC, Handler, index_server, make_certificate
from tests.support.repos import write_files

LOOPBACK, OUTSIDE = ip_address("127.0.0.1"), ip_address("203.0.113.9")


class Noting(Handler):
    def do_GET(self):  # noqa: N802
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers["Proxy-Authorization"]))
        self.server.asked = self.headers, body
        self.send_response(407 if "denied" in self.path else 200)
        self.end_headers()

    do_CONNECT = do_POST = do_GET  # noqa: N815


@pytest.fixture
def server():
    with index_server(is_private=False) as server:
        server.RequestHandlerClass = Noting
        yield server


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    names = {"127.0.0.1": [LOOPBACK]}
    monkeypatch.setattr(proxy_module, "resolve", lambda host: names.get(host, []))
    return names


def make_proxy(hosts="", allows_outside=True, **settings):
    return Proxy(Policy(listed_hosts(hosts), allows_outside), Index(settings))


def through(proxy):
    connection = HTTPConnection("proxy.invalid")
    connection.sock = proxy.connect()
    return closing(connection)


def status(proxy, method, target, **more):
    with through(proxy) as connection:
        connection.request(method, target, **more)
        with connection.getresponse() as answer:
            return answer.status


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "[::ffff:127.0.0.1]", "inside.invalid"])
def test_a_local_server_is_refused_under_any_name(server, dns, host):
    dns["inside.invalid"] = [LOOPBACK, OUTSIDE]
    proxy, address = make_proxy(), f"{host}:{server.server_port}"

    assert status(proxy, "GET", f"http://{address}/") == status(proxy, "CONNECT", address) == 403
    with proxy.connect(address.encode()) as direct:
        assert direct.recv(1) == b""
    assert (proxy.refused, server.seen) == ([address], [])


def test_the_address_that_was_checked_is_the_one_connected_to(server, monkeypatch):
    answers, connected = iter([[OUTSIDE], [LOOPBACK]]), []
    connect = proxy_module.connect_directly

    def connect_to_the_stand_in(addresses, port):
        connected.append((addresses, port))
        return connect([LOOPBACK], server.server_port)

    monkeypatch.setattr(proxy_module, "resolve", lambda host: next(answers))
    monkeypatch.setattr(proxy_module, "connect_directly", connect_to_the_stand_in)
    proxy = make_proxy()

    assert [status(proxy, "GET", "http://changing.invalid/") for _ in range(2)] == [200, 403]
    assert connected == [([OUTSIDE], 80)]


def test_a_public_address_of_this_machine_is_refused(server, dns, monkeypatch):
    dns["us.invalid"] = [OUTSIDE]
    monkeypatch.setattr(proxy_module, "own_addresses", lambda: {OUTSIDE})
    assert status(make_proxy(ALL_PROXY=server.url), "GET", "http://us.invalid/") == 403


def test_a_host_that_cannot_be_reached_is_named():
    proxy = make_proxy()
    assert status(proxy, "CONNECT", "unknown.invalid:443") == 502
    assert proxy.trouble.startswith("unknown.invalid cannot be reached (the name is unknown)")


def test_git_can_post_over_plain_http(server):
    headers = {"Git-Protocol": "version=2", "Host": "false.invalid", "Proxy-Authorization": "x"}
    url, body = f"{server.url}/a.git/git-upload-pack", b"want" * 50_000

    assert status(make_proxy(server.address), "POST", url, body=body, headers=headers) == 200

    asked, received = server.asked
    assert (asked["Git-Protocol"], asked.get_all("Host")) == ("version=2", [server.address])
    assert (received, server.seen) == (body, [("POST", "/a.git/git-upload-pack", None)])


def test_tls_passes_through_unopened(tmp_path):
    certificate = make_certificate(tmp_path)
    tls = ssl.create_default_context(cafile=certificate)
    tls.load_cert_chain(certificate)
    with (
        index_server(is_private=False, certificate=certificate) as index,
        through(make_proxy(index.address)) as connection,
    ):
        index.serve("/big", bytes(3 << 20))
        connection.sock.sendall(f"CONNECT {index.address} HTTP/1.1\r\n\r\n".encode())
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 200")
        connection.sock = tls.wrap_socket(connection.sock, server_hostname="127.0.0.1")
        connection.request("GET", "/big")

        assert connection.getresponse().read() == bytes(3 << 20)


def test_the_operators_proxy_is_the_way_on_for_listed_hosts_alone(server):
    proxy = make_proxy("packages.invalid", allows_outside=False, ALL_PROXY=server.with_login)
    for method, target, expected in [
        ("GET", "http://packages.invalid/simple/a/?b=c", 200),
        ("CONNECT", "PACKAGES.invalid:443", 200),
        ("CONNECT", "packages.invalid:5432", 403),
        ("GET", "http://packages.invalid@other.invalid/", 403),
        ("GET", "http://packages.invalid.other.invalid/", 403),
        ("GET", "/simple/", 403),
        ("PUT", "http://packages.invalid/upload", 501),
    ]:
        assert status(proxy, method, target) == expected, target

    assert server.seen == [
        ("GET", "http://packages.invalid/simple/a/?b=c", f"Basic {BASIC}"),
        ("CONNECT", "packages.invalid:443", f"Basic {BASIC}"),
    ]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_users_proxy_gets_outside_and_unknown_names_only(tmp_path, server, dns, scheme):
    dns |= {"outside.invalid": [OUTSIDE], "inside.invalid": [LOOPBACK]}
    certificate = make_certificate(tmp_path)
    if scheme == "https":
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
        accept = server.get_request
        server.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), ("", 0))
    proxy = make_proxy(HTTPS_PROXY=f"{scheme}://{server.address}", SSL_CERT_FILE=str(certificate))
    hosts = ["outside.invalid", "unknown.invalid", "inside.invalid.", "localhost", "denied.invalid"]

    statuses = [status(proxy, "CONNECT", f"{host}:443") for host in hosts]

    assert statuses == [200, 200, 403, 403, 502]
    assert [path.partition(".")[0] for _, path, _ in server.seen] == [
        *("outside", "unknown", "denied")
    ]
    assert "denied.invalid cannot be reached through your proxy (it answered 407)" in proxy.trouble


def test_a_workflows_proxy_settings_do_not_lead_the_install_astray():
    own = {"HTTPS_PROXY": "http://gate.invalid", "NO_PROXY": ".corp.invalid, localhost,*"}
    env = Access(Index({}), proxy=make_proxy()).with_proxy(own)
    assert (env["HTTPS_PROXY"], env["NO_PROXY"]) == ("http://127.0.0.1:3128", "localhost")


def test_every_languages_tools_are_pointed_at_the_proxy():
    env = Access(Index({}), proxy=make_proxy()).with_proxy({"JAVA_TOOL_OPTIONS": "-Xmx1g"})
    names = ("CARGO_HTTP_PROXY", "npm_config_https_proxy", "YARN_HTTPS_PROXY")
    assert {env[name] for name in names} == {"http://127.0.0.1:3128"}
    assert env["JAVA_TOOL_OPTIONS"] == (
        "-Xmx1g -Daether.connector.http.useSystemProperties=true -Dhttp.proxyHost=127.0.0.1 "
        "-Dhttp.proxyPort=3128 -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=3128"
    )


@pytest.mark.parametrize(
    ("language", "files"),
    [
        (NODE, {".npmrc": "https-proxy=http://me:pw@gate.invalid:3128\n"}),
        (RUST, {".cargo/config.toml": "[http]\nproxy = 'http://me:pw@gate.invalid:3128'\n"}),
    ],
)
def test_a_package_managers_own_proxy_is_followed_and_stays_on_the_host(tmp_path, language, files):
    mirrors = language.mirrors(Host({}, write_files(tmp_path, files), lambda path: False, print))

    assert mirrors.proxies["https_proxy"] == "http://me:pw@gate.invalid:3128"
    assert "gate.invalid" not in repr(mirrors)


def test_a_patched_tree_reaches_only_the_hosts_that_the_unpatched_one_did(server):
    first = make_proxy(http_proxy=server.url)
    assert status(first, "GET", "http://index.invalid/") == 200
    later = Proxy(Policy((), True, known=first.reached), Index({"http_proxy": server.url}))

    assert status(later, "GET", "http://index.invalid/") == 200
    assert status(later, "GET", "http://other.invalid/") == 403
    assert "a patched tree may not reach other.invalid" in later.policy.refusal(later.refused)
