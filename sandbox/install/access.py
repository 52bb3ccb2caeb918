"""An install's way to the package indexes.

It is direct, but for a forwarder if an index is private, and a proxy if the hosts are limited.
"""

import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import Isolation
from selfdebug.sandbox.install.hosts import HOSTS_VARIABLE, hosts_in, listed_hosts
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.stage import Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.install.forwarder import Forwarder
    from selfdebug.sandbox.install.proxy import Proxy

# Where a repo names indexes and packages by URL.
NAMES_URLS = re.compile(r"\.(txt|in|pip|sh|toml|cfg|ini|lock)$|(^|/)Makefile$")
NOT_FOUND = re.compile(r"\b40[13]\b|No matching distribution|No solution found|Unable to find")
WANTS_LOGIN = re.compile(r"\b401 (Unauthorized|Client Error|Error, Credentials)")
HOST_OF_MACHINE = "host.docker.internal"
# Cargo's and npm's own variables win over a proxy in their settings files.
PROXY_VARIABLES = (
    *("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"),
    *("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
    *("CARGO_HTTP_PROXY", "npm_config_proxy", "npm_config_https_proxy"),
)


@dataclass(frozen=True)
class Access:
    index: Index
    """As the install sees it, with no login."""
    forwarder: "Forwarder | None" = None
    proxy: "Proxy | None" = None
    """If there is one, the install has no other network."""

    def localise(self, text: str) -> str:
        return self.forwarder.routes.localise(text) if self.forwarder else text

    def localise_tree(self, tree: Path) -> None:
        """Lead the install's own copy of requirements and lock files to the forwarder."""
        if not self.forwarder:
            return
        for name, status in files.walk(tree):
            path = tree / name
            if not stat.S_ISREG(status.st_mode) or not NAMES_URLS.search(name):
                continue
            # Poetry refuses a lock file once the sources that it was made from have changed.
            if path.name == "pyproject.toml" and path.with_name("poetry.lock").exists():
                continue
            content = files.read_small(path)
            if (local := self.forwarder.routes.localise_file(content)) != content:
                path.write_bytes(local)

    def readable(self, output: str) -> str:
        return self.index.redact(
            self.forwarder.routes.restore(output) if self.forwarder else output
        )

    def begin_step(self) -> None:
        if self.forwarder:
            self.forwarder.trouble = ""
        if self.proxy:
            self.proxy.refused.clear()

    def blame(self, output: str) -> str:
        """Cause and remedy, if a step seems to have failed for want of an index."""
        if self.forwarder and self.forwarder.trouble:
            return f"the package index {self.forwarder.trouble}"
        if self.proxy and self.proxy.refused:
            return (
                f"installs may not reach {', '.join(self.proxy.refused)}; "
                f"if packages come from there, add that to {HOSTS_VARIABLE}"
            )
        if self.index.withheld and NOT_FOUND.search(output):
            return (
                f"a fork's code gets no login for the package index {self.index.withheld[0]}; "
                "review it, and push it to a branch of the repo itself"
            )
        if WANTS_LOGIN.search(output):
            return (
                "a server wants a login, and gets one only as an index that you name; "
                "give its URL and login in PIP_EXTRA_INDEX_URL"
            )
        return ""


@contextmanager
def open_access(index: Index, stage: Stage, work: Path) -> Iterator[Access]:
    for name in index.homeless_passwords:
        stage.options.say(f"Not using {name}: give that index's URL too, as UV_INDEX=name=URL")
    is_confined = HOSTS_VARIABLE in stage.options.host_env and stage.is_isolated
    with ExitStack() as held:
        access = Access(index.without_logins())
        if index.private:
            from selfdebug.sandbox.install.forwarder import forwarding

            place = {} if is_confined else _host_place(stage)
            forwarder = held.enter_context(forwarding(index, **place))
            access = Access(index.behind(forwarder.routes), forwarder)
        if is_confined:
            from selfdebug.sandbox.install.proxy import proxying

            allowed = listed_hosts(stage.options.host_env[HOSTS_VARIABLE])
            allowed |= hosts_in([*index.urls, *access.index.urls])
            if kit := stage.kit:
                allowed |= hosts_in(
                    [kit.mirrors.env.get("GOPROXY", ""), *kit.mirrors.files.values()]
                )
            socket = held.enter_context(files.temporary_folder(work)) / "proxy"
            # The operator's own proxy cannot reach our forwarder.
            onward = index.bypassing("127.0.0.1") if index.private else index
            proxy = held.enter_context(proxying(socket, allowed, onward))
            access = replace(access, index=access.index.without_proxies(), proxy=proxy)
        yield access


def _host_place(stage: Stage) -> dict[str, str]:
    """Where a container finds the host without being let onto the host's network."""
    if stage.launcher.isolation != Isolation.DOCKER:
        return {}
    from selfdebug.sandbox.isolation.engine import Engine

    assert isinstance(stage.launcher, Engine)
    if stage.launcher.is_in_machine:
        return {"name": HOST_OF_MACHINE}
    return {"address": stage.launcher.bridge_address()}
