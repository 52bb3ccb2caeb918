"""Installs that may reach the package hosts alone. Every server here is the test's own."""

import json
import socket
import ssl
from contextlib import closing
from http.client import HTTPConnection

import pytest

from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.install.hosts import HOSTS_VARIABLE, hosts_in, listed_hosts
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.install.proxy import proxying
from selfdebug.sandbox.isolation.engine import find_engine
from tests.sandbox.boxes import BUBBLEWRAP, IMAGE, make_wheel, prepared, says
from tests.support.indexes import BASIC, index_server, make_certificate

# Notes which of the servers answer it: directly, by the proxy, or through a tunnel.
BUILD_SCRIPT = """
import http.client, json, os, socket, sys, urllib.request
from contextlib import suppress

reached = []
proxy = os.environ.get("http_proxy", "").removeprefix("http://")
for name, address in zip(("database", "app"), sys.argv[1:]):
    with suppress(OSError):
        socket.create_connection(address.split(":"), 10).close()
        reached.append(name)
    if proxy:
        with suppress(OSError):
            urllib.request.urlopen(f"http://{address}/healthz", timeout=10)
            reached.append(f"{name} by the proxy")
        with suppress(OSError):
            tunnel = http.client.HTTPConnection(proxy, timeout=10)
            tunnel.set_tunnel(address)
            tunnel.connect()
            reached.append(f"{name} through a tunnel")
json.dump(reached, open("reached.json", "w"))
"""


def was_called(listener):
    listener.setblocking(False)
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def own_address(kind):
    """Where a container on the engine's bridge would find this machine."""
    if kind == "bubblewrap":
        return "127.0.0.1"
    with closing(find_engine({})) as engine:
        return engine.bridge_address()


@pytest.mark.parametrize("kind", [BUBBLEWRAP, IMAGE])
@pytest.mark.slow
def test_a_build_script_gets_its_packages_and_reaches_nothing_else(tmp_path, kind):
    with (
        index_server() as private,
        index_server(is_private=False) as listed,
        socket.create_server((own_address(kind), 0)) as app,
        socket.create_server((own_address(kind), 0)) as database,
    ):
        for name, index in (("helper", private), ("other", listed)):
            [wheel] = make_wheel(tmp_path / name, name, {f"{name}.py": ""}).iterdir()
            index.publish(name, wheel)
        probe = "python build.py {}:{} {}:{}".format(*database.getsockname(), *app.getsockname())
        other = f"pip install --index-url {listed.url}/simple other"
        index = {"PIP_INDEX_URL": f"{private.with_login}/simple", "UV_HTTP_RETRIES": "0"}

        def install(hosts, *setup):
            files, host_env = {"build.py": BUILD_SCRIPT}, index | {HOSTS_VARIABLE: hosts}
            with (
                prepared(kind, tmp_path, files, host_env=host_env, setup=setup) as environment,
                environment.open() as sandbox,
            ):
                return says(sandbox, "ls $VIRTUAL_ENV/lib/*/*/; cat reached.json").splitlines()

        *installed, reached = install(listed.address, "uv pip install helper", other, probe)

        assert {"helper.py", "other.py"} <= set(installed)
        assert json.loads(reached) == []
        assert not was_called(database) and not was_called(app)

        # The script does find them when nothing confines it.
        assert json.loads(install(None, probe)[-1]) == ["database", "app"]
        assert was_called(database) and was_called(app)


@pytest.mark.bubblewrap
def test_an_install_that_needs_another_host_names_it(tmp_path):
    with index_server(is_private=False) as unlisted:
        setup = (f"uv pip install --index-url {unlisted.url}/simple other",)
        refusal = f"may not reach {unlisted.address}; .* add that to {HOSTS_VARIABLE}"
        with (
            pytest.raises(SandboxError, match=refusal),
            prepared("bubblewrap", tmp_path, host_env={HOSTS_VARIABLE: ""}, setup=setup),
        ):
            pass
        assert unlisted.seen == []


def through(proxy, monkeypatch):
    monkeypatch.chdir(proxy.path.parent)
    connection = HTTPConnection("proxy.invalid")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(proxy.path.name)
    return closing(connection)


def test_tls_passes_through_unopened(tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path)
    tls = ssl.create_default_context(cafile=certificate)
    tls.load_cert_chain(certificate)
    with (
        index_server(is_private=False, certificate=certificate) as index,
        proxying(tmp_path / "proxy", listed_hosts(index.address), Index({})) as proxy,
        through(proxy, monkeypatch) as connection,
    ):
        index.serve("/big", bytes(3 << 20))
        connection.sock.sendall(f"CONNECT {index.address} HTTP/1.1\r\n\r\n".encode())
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 200")
        connection.sock = tls.wrap_socket(connection.sock, server_hostname="127.0.0.1")
        connection.request("GET", "/big")

        assert connection.getresponse().read() == bytes(3 << 20)


def test_the_operators_proxy_is_the_way_on_for_allowed_hosts_alone(tmp_path, monkeypatch):
    with index_server(is_private=False) as onward:
        handler, seen = onward.RequestHandlerClass, []

        def note(request):
            seen.append((request.command, request.path, request.headers["Proxy-Authorization"]))
            request.send_response(200)
            request.end_headers()

        onward.RequestHandlerClass = type(
            "Noting", (handler,), {"do_GET": note, "do_CONNECT": note}
        )
        index = Index({"ALL_PROXY": onward.with_login})
        with proxying(tmp_path / "proxy", listed_hosts("packages.invalid"), index) as proxy:
            for method, target, status in [
                ("GET", "http://packages.invalid/simple/a/?b=c", 200),
                ("CONNECT", "PACKAGES.invalid:443", 200),
                ("CONNECT", "packages.invalid:5432", 403),
                ("GET", "http://packages.invalid@other.invalid/", 403),
                ("GET", "http://packages.invalid.other.invalid/", 403),
                ("GET", "/simple/", 403),
                ("PUT", "http://packages.invalid/upload", 501),
            ]:
                with through(proxy, monkeypatch) as connection:
                    connection.request(method, target)
                    assert connection.getresponse().status == status, target

    assert seen == [
        ("GET", "http://packages.invalid/simple/a/?b=c", f"Basic {BASIC}"),
        ("CONNECT", "packages.invalid:443", f"Basic {BASIC}"),
    ]


def test_hosts_are_read_as_people_write_them():
    assert listed_hosts(' "A.example,\r\n b.example:8443 https://c.example/simple/"') == {
        *(("a.example", 80), ("a.example", 443), ("b.example", 8443), ("c.example", 443))
    }
    cargo = 'source."m".registry = "sparse+https://crates.example/index/"\n'
    npm = "registry=http://npm.example:4873/\nhttps-proxy=http://gate.example:3128\n"
    assert hosts_in([cargo, npm, "https://go.example,direct"]) == {
        *(("crates.example", 443), ("npm.example", 4873), ("go.example", 443))
    }


@pytest.mark.parametrize("text", ["*", "*.example", "a.example:http", "ftp://a.example"])
def test_what_names_no_single_host_is_refused(text):
    with pytest.raises(SandboxError, match="list whole host names"):
        listed_hosts(text)
