"""Which hosts and addresses an install may reach."""

import re
import socket
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.install.index import DEFAULT_PORTS, URL_START, origin_of

HOSTS_VARIABLE = "SELFDEBUG_PACKAGE_HOSTS"
"""Where `host_env` has it, even empty, installs reach no outside host that it does not list."""
PRIVATE_VARIABLE = "SELFDEBUG_PRIVATE_HOSTS"
"""Allows hosts on this machine or a private network, and leaves outside ones as they are."""
PLAIN_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")

Address = tuple[str, int]


@dataclass(frozen=True)
class Policy:
    named: Collection[Address]
    """What the user chose, which is allowed wherever it is."""
    allows_outside: bool
    known: Collection[str] = ()
    """If there are any, the only outside hosts."""

    def refusal(self, addresses: Iterable[str]) -> str:
        names = ", ".join(addresses)
        if self.allows_outside and self.known:
            return f"a patched tree may not reach {names}, as the unpatched one did not"
        if self.allows_outside:
            return (
                f"installs may not reach {names}, on this machine or a private network; "
                f"if packages come from there, add that to the variable {PRIVATE_VARIABLE}"
            )
        return (
            f"installs may not reach {names}; "
            f"if packages come from there, add that to {HOSTS_VARIABLE}"
        )


def read_policy(host_env: Mapping[str, str], index_settings: Iterable[str]) -> Policy:
    """Both arguments must be the user's own, and hold nothing from a repo."""
    named = hosts_in(index_settings)
    for variable in (HOSTS_VARIABLE, PRIVATE_VARIABLE):
        named |= listed_hosts(host_env.get(variable, ""), variable)
    return Policy(named, allows_outside=HOSTS_VARIABLE not in host_env)


def listed_hosts(text: str, variable: str = HOSTS_VARIABLE) -> set[Address]:
    """Each is HOST, for the two web ports, or HOST:PORT, or a URL."""
    found = set()
    for word in re.findall(r"[^\s,\"']+", text):
        urls = [word] if "://" in word else [f"{scheme}://{word}" for scheme in DEFAULT_PORTS]
        is_range = re.fullmatch(r"[^/]+/\d+", word)
        for origin in map(origin_of, urls):
            if not origin or not PLAIN_HOST.fullmatch(origin.host) or is_range:
                raise SandboxError(
                    f"{variable} holds {word.rpartition('@')[2][:60]!r}; "
                    "list whole host names, as HOST or HOST:PORT, with commas between"
                )
            found.add((origin.host, origin.port))
    return found


def hosts_in(settings: Iterable[str]) -> set[Address]:
    """Those of the URLs in a package manager's settings."""
    urls = (url for text in settings for url in URL_START.findall(text.replace("+", " ")))
    return {(origin.host, origin.port) for origin in map(origin_of, urls) if origin}


# Tells outside addresses from those of this machine and of its private networks.

IP = IPv4Address | IPv6Address

# Not `is_private`, which also covers the documentation and benchmarking ranges. Package caches and
# VPN clients answer DNS queries for public names with those.
INTERNAL = tuple(
    map(
        ip_network,
        (
            *("0.0.0.0/8", "127.0.0.0/8"),  # unspecified, loopback; :: and ::1 embed the first
            *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"),
            *("169.254.0.0/16", "fe80::/10"),  # link-local
            *("100.64.0.0/10", "192.0.0.0/24", "64:ff9b:1::/48"),  # carrier NAT, VPNs, local NAT64
            *("224.0.0.0/3", "ff00::/8"),  # multicast, reserved, broadcast
            "168.63.129.16/32",  # Azure's host agent, which GitHub's runners can reach
        ),
    )
)
# Compatible, mapped, translated and NAT64 addresses all end in an IPv4 one.
ENDS_IN_IPV4 = tuple(map(ip_network, ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")))


def is_outside(address: IP, own: Collection[IP]) -> bool:
    forms = (address, *_embedded(address))
    return not any(form in own or any(form in net for net in INTERNAL) for form in forms)


def literal_address(host: str) -> IP | None:
    """The address that `host` spells without DNS, in any form that resolvers accept."""
    host = host.rstrip(".")
    if f".{host}".endswith(".localhost"):
        return IPv4Address("127.0.0.1")
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def is_loopback(host: str) -> bool:
    address = literal_address(host)
    return address is not None and address.is_loopback


def resolve(host: str) -> list[IP]:
    """In the order to try them; none if the name is unknown."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [ip_address(entry[4][0]) for entry in found]


def own_addresses() -> set[IP]:
    import psutil

    return {
        ip_address(entry.address.partition("%")[0])
        for interface in psutil.net_if_addrs().values()
        for entry in interface
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    }


def _embedded(address: IP) -> tuple[IPv4Address, ...]:
    if isinstance(address, IPv4Address):
        return ()
    if any(address in network for network in ENDS_IN_IPV4):
        return (IPv4Address(address.packed[-4:]),)
    return (address.sixtofour,) if address.sixtofour else address.teredo or ()
