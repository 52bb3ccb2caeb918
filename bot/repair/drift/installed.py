"""What an environment has installed, read as data from the names of its folders."""

import os
import re
from collections.abc import Iterable, Mapping

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from selfdebug.sandbox.contract import Environment
from selfdebug.sandbox.environment import Installed
from selfdebug.sandbox.toolchain.packages import Distribution

Versions = Mapping[str, Version]
"""By canonical name."""

_PIN = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]{0,99})==([\w.+!]{1,64})", re.ASCII)


def parse_versions(pins: Iterable[str]) -> Versions:
    """These come from logs and go into commands, so all else than `name==version` is dropped."""
    versions: dict[str, Version] = {}
    for found in filter(None, map(_PIN.fullmatch, pins)):
        try:
            versions[canonicalize_name(found[1])] = Version(found[2])
        except InvalidVersion:
            continue
    return versions


def as_pins(versions: Versions) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in sorted(versions.items()))


def distributions_of(environment: Environment) -> dict[str, Distribution]:
    """Those from an index: neither the repo's own, nor one from a folder or a URL."""
    if not isinstance(environment, Installed):
        return {}
    return {
        found.name: found
        for found in reversed(environment.packages.distributions())
        if not os.path.lexists(found.path / "direct_url.json")
    }


def versions_of(environment: Environment) -> Versions:
    found = distributions_of(environment)
    return parse_versions(f"{name}=={each.version}" for name, each in found.items())
