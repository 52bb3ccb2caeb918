"""The package versions that an environment has, and commands that install others."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from selfdebug.sandbox.job.environment import Environment
from selfdebug.sandbox.languages.python.site_packages import Distribution, distributions_in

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
    return {
        found.name: found
        for found in reversed(distributions_in(environment.site_packages))
        if not os.path.lexists(found.path / "direct_url.json")
    }


def versions_of(environment: Environment) -> Versions:
    found = distributions_of(environment)
    return parse_versions(f"{name}=={each.version}" for name, each in found.items())


# Setup commands that put chosen versions into an environment.

RELEASES_FILE = '"$VIRTUAL_ENV/share/selfdebug-releases"'
# A lone module's bytecode outlives it, and passes for that of a successor of equal size and second.
_DROP_BYTECODE = 'rm -rf "$VIRTUAL_ENV"/lib/*/site-packages/__pycache__'


def installing(versions: Versions, *, with_dependencies: bool = False) -> tuple[str, ...]:
    """It takes what can be had: a log's list may contradict itself, or name a withdrawn release."""
    if not versions:
        return ()
    pins = shlex.join(as_pins(versions))
    together = f"uv pip install {'' if with_dependencies else '--no-deps '}{pins}"
    each = f'for pin in {pins}; do uv pip install --no-deps "$pin" || true; done'
    return (f"{together} || {each}; {_DROP_BYTECODE}",)


def listing_releases(name: str) -> str:
    """Only an install reaches the index, so it leaves the answer where tests can read it."""
    ask = f"python -I -m pip index versions {shlex.quote(name)}"
    return f'mkdir -p "$VIRTUAL_ENV/share" && {{ {ask} > {RELEASES_FILE} || true; }}'
