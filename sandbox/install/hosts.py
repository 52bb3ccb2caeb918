"""Which hosts a confined install may reach."""

import re
from collections.abc import Iterable

from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.install.routes import URL_START
from selfdebug.sandbox.install.upstream import DEFAULT_PORTS, origin_of

HOSTS_VARIABLE = "SELFDEBUG_PACKAGE_HOSTS"
"""Where `host_env` has it, even empty, installs reach only those hosts and the set indexes."""
PLAIN_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")

Address = tuple[str, int]


def listed_hosts(text: str) -> set[Address]:
    """Each is HOST, for the two web ports, or HOST:PORT, or a URL."""
    found = set()
    for word in re.findall(r"[^\s,\"']+", text):
        urls = [word] if "://" in word else [f"{scheme}://{word}" for scheme in DEFAULT_PORTS]
        for origin in map(origin_of, urls):
            if not origin or not PLAIN_HOST.fullmatch(origin.host):
                raise SandboxError(
                    f"{HOSTS_VARIABLE} holds {word.rpartition('@')[2][:60]!r}; "
                    "list whole host names, as HOST or HOST:PORT, with commas between"
                )
            found.add((origin.host, origin.port))
    return found


def hosts_in(settings: Iterable[str]) -> set[Address]:
    """Those of the URLs in a package manager's settings, its proxy aside."""
    lines = (line for text in settings for line in text.splitlines())
    kept = (line for line in lines if not re.match(r"[\w-]{0,20}proxy ?=", line))
    urls = (url for line in kept for url in URL_START.findall(line.replace("+", " ")))
    return {(origin.host, origin.port) for origin in map(origin_of, urls) if origin}
