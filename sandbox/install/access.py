"""An install's way to the package indexes: the proxy, and a forwarder if an index is private."""

import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from selfdebug.sandbox import files
from selfdebug.sandbox.inside.selfdebug_confined.serve import PORT
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.install.policy import is_loopback, read_policy
from selfdebug.sandbox.isolation.launch import Channel
from selfdebug.sandbox.languages.registry import LANGUAGES
from selfdebug.sandbox.stage import Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.install.forwarder import Forwarder
    from selfdebug.sandbox.install.proxy import Proxy

# Where a repo names indexes and packages by URL.
NAMES_URLS = re.compile(r"\.(txt|in|pip|sh|toml|cfg|ini|lock)$|(^|/)Makefile$")
NOT_FOUND = re.compile(r"\b40[13]\b|No matching distribution|No solution found|Unable to find")
WANTS_LOGIN = re.compile(r"\b401 (Unauthorized|Client Error|Error, Credentials)")
IGNORES_PROXY = re.compile(
    r"Could not resolve host|failure in name resolution|Network is unreachable|EAI_AGAIN"
    r"|unable to look up"
)
_PROXY_NAMES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_PROXY_URL = f"http://127.0.0.1:{PORT}"


@dataclass(frozen=True)
class Access:
    index: Index
    """As the install sees it, with no login."""
    forwarder: "Forwarder | None" = None
    proxy: "Proxy | None" = None
    """The install has no other network. Only `--sandbox none` goes without."""

    def with_proxy(self, env: dict[str, str]) -> dict[str, str]:
        if not self.proxy:
            return env
        proxies = dict.fromkeys(_PROXY_NAMES, _PROXY_URL)
        for language in LANGUAGES:
            proxies |= language.proxy_variables(_PROXY_URL, env)
        # A workflow or an image may exempt hosts from its proxy, but only loopback has another way.
        exempt = {
            name: ",".join(filter(is_loopback, re.split(r"[\s,]+", env[name])))
            for name in env.keys() & {"no_proxy", "NO_PROXY"}
        }
        return env | proxies | exempt

    @property
    def was_used(self) -> bool:
        """Since `begin_step`."""
        return bool(self.proxy and self.proxy.was_used)

    def supervisor(self, stage: Stage, tools: str) -> tuple[str, ...]:
        if not self.proxy:
            return stage.supervisor(tools)
        return (*stage.program("selfdebug_confined", tools), *self.proxy.loopback_targets)

    def channel(self, channel: Channel) -> Channel:
        return self.proxy.share(channel) if self.proxy else channel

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
            self.proxy.trouble, self.proxy.was_used = "", False

    def network_problem(self, output: str) -> str:
        """Cause and remedy, if a step seems to have failed because an index is out of reach."""
        if self.forwarder and self.forwarder.trouble:
            return f"the package index {self.forwarder.trouble}"
        if self.proxy and self.proxy.refused:
            return self.proxy.policy.refusal(self.proxy.refused)
        if self.proxy and self.proxy.trouble:
            return self.proxy.trouble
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
        if self.proxy and IGNORES_PROXY.search(output):
            return (
                "an install reaches the network only through the proxy in its HTTPS_PROXY; "
                "use https:// URLs in place of ssh:// and git://, and tools that use a proxy"
            )
        return ""


@contextmanager
def open_access(index: Index, stage: Stage) -> Iterator[Access]:
    for name in index.passwords_without_url:
        stage.options.say(f"Not using {name}: give that index's URL too, as UV_INDEX=name=URL")
    with ExitStack() as held:
        access = Access(index.without_logins())
        if index.private:
            from selfdebug.sandbox.install.forwarder import LOOPBACK, forwarding

            forwarder = held.enter_context(forwarding(index))
            access = Access(index.behind(forwarder.routes), forwarder)
            # The user's own proxy cannot reach our forwarder.
            index = index.bypassing(LOOPBACK)
        if stage.is_isolated:
            from selfdebug.sandbox.install.proxy import Proxy

            mirrors = stage.kit.mirrors
            settings = [
                *index.urls,
                *access.index.urls,
                *mirrors.env.values(),
                *mirrors.files.values(),
            ]
            policy = read_policy(stage.options.host_env, settings)
            proxy = Proxy(replace(policy, known=stage.options.known_hosts), index)
            access = replace(access, index=access.index.without_proxies(), proxy=proxy)
        yield access
