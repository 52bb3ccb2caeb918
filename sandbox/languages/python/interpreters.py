"""Finds the host's own Python interpreters. Nothing that the repo controls is run."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.files import read_small

OLDEST = (3, 9)
PROGRAM_NAME = re.compile(r"python(3(\.\d+)?)?|pypy3")
PROBE_VARIABLES = ("PATH", "HOME", "PYENV_", "ASDF_", "MISE_", "XDG_", "LD_LIBRARY_PATH")
_PROBE_KEPT_SECONDS = 300
"""One repair asks many times, but a worker outlives an upgrade of its Pythons."""
PROBE = """
import json, os, platform, site, sys
library = os.path.dirname(os.__file__)
print(json.dumps({
    "executable": sys.executable, "prefix": sys.prefix,
    "version": "%d.%d.%d" % sys.version_info[:3],
    "sites": [p for p in site.getsitepackages() if os.path.isdir(p)],
    "site_name": os.path.basename(library),
    "uncompiled_library": "" if os.path.isdir(library + "/unittest/__pycache__") else library,
    "implementation": platform.python_implementation(),
}))
"""


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    executable: str
    prefix: str
    version: str
    implementation: str
    site_name: str
    """The folder below a virtual environment's `lib`, such as python3.12."""
    sites: tuple[str, ...]
    """Its own package folders."""
    uncompiled_library: str = ""
    """The folder of its standard library, if that comes without bytecode."""

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def is_supported(self) -> bool:
        return version_numbers(self.version) >= OLDEST


def parse_probe(output: bytes | str) -> Interpreter | None:
    try:
        facts = json.loads(output.splitlines()[-1])
        sites = tuple(map(str, facts.pop("sites")))
        return Interpreter(sites=sites, **{name: str(value) for name, value in facts.items()})
    except (ValueError, IndexError, KeyError, TypeError, AttributeError):
        return None


def version_numbers(text: str) -> tuple[int, ...]:
    found = re.search(r"\d{1,4}(\.\d{1,4}){0,2}", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def satisfies(version: str, wanted: str) -> bool:
    """Whether a version is the wanted "3.12", "3.12.1" or "3.x", or within ">=3.10"."""
    if not wanted.lstrip().startswith(tuple("<>=!~")):
        numbers = version_numbers(wanted)
        return not wanted or (bool(numbers) and version_numbers(version)[: len(numbers)] == numbers)
    try:
        return SpecifierSet(wanted).contains(version)
    except InvalidSpecifier:
        return True


class HostPythons:
    def __init__(self, host_env: Mapping[str, str], repo_folders: tuple[Path, ...]) -> None:
        self._env = host_env
        self._repo_folders = [Path(os.path.realpath(folder)) for folder in repo_folders]
        self.home = Path(host_env.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111

    def in_repo(self, path: Path) -> bool:
        spellings = (
            path,
            Path(os.path.realpath(path.parent), path.name),
            Path(os.path.realpath(path)),
        )
        return any(p.is_relative_to(folder) for p in spellings for folder in self._repo_folders)

    def path_folders(self) -> list[Path]:
        folders = map(Path, self._env.get("PATH", os.defpath).split(os.pathsep))
        return [folder for folder in folders if folder.is_absolute()]

    def probe(self, program: Path) -> Interpreter | None:
        """Ask an interpreter about itself, with no site packages and so no .pth file run."""
        if self.in_repo(program) or not os.access(program, os.X_OK):
            return None
        # A shim goes by its own name. Anything else is resolved, which leaves a venv behind.
        program = program if program.parent.name == "shims" else Path(os.path.realpath(program))
        env = {name: self._env[name] for name in self._env if name.startswith(PROBE_VARIABLES)}
        folders = [str(folder) for folder in self.path_folders() if not self.in_repo(folder)]
        env["PATH"] = os.pathsep.join(folders)
        return _ask(program, tuple(env.items()), time.monotonic() // _PROBE_KEPT_SECONDS)

    def choose(self, wanted: str, requires: str = "", preferred: str = "") -> Interpreter:
        """The configured version; else the preferred one, or the first that the project allows."""
        for condition in [wanted] if wanted else [*filter(None, [preferred]), requires]:
            for found in self.matching(condition):
                if wanted or satisfies(found.version, requires):
                    return found
        raise SandboxError(
            f"No Python {wanted or requires or '3'} was found on this machine (3.9 is the oldest "
            "that works); install one, or set `python` or `image` in the config."
        )

    def matching(self, wanted: str) -> Iterator[Interpreter]:
        minor = version_numbers(wanted)[:2] if wanted[:1].isalnum() else ()
        for program in self._programs():
            # A name such as python3.12 or 3.12.1/bin/python saves us from asking.
            hint = re.search(r"(?<![\d.])3\.\d+", "/".join(program.parts[-4:]))
            if hint and len(minor) == 2 and version_numbers(hint[0]) != minor:
                continue
            found = self.probe(program)
            if not found or not found.is_supported or not satisfies(found.version, wanted):
                continue
            if wanted.startswith("pypy") == (found.implementation == "PyPy"):
                yield found

    def _programs(self) -> Iterator[Path]:
        folders = [folder for folder in self.path_folders() if not self.in_repo(folder)]
        yield from (folder / name for folder in folders for name in ("python", "python3"))
        yield Path(os.path.realpath(sys.executable))
        env, home = self._env, self.home
        data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
        stores = [
            (Path(env.get("PYENV_ROOT") or home / ".pyenv", "versions"), "*/bin/python3"),
            (Path(env.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python"), "*/bin/python3"),
            (Path(env.get("RUNNER_TOOL_CACHE") or "/opt/hostedtoolcache"), "P*/*/*/bin/python3"),
            *((folder, "python3.*") for folder in folders if folder.name != "shims"),
            (Path("/usr/bin"), "python3*"),
        ]
        for store, pattern in stores:
            programs = store.glob(pattern) if os.access(store, os.R_OK) else ()
            named = [program for program in programs if PROGRAM_NAME.fullmatch(program.name)]
            yield from sorted(
                named, key=lambda p: version_numbers(str(p.relative_to(store))), reverse=True
            )


@lru_cache(maxsize=64)
def _ask(program: Path, env: tuple[tuple[str, str], ...], period: float) -> Interpreter | None:
    try:
        done = subprocess.run(
            [program, "-I", "-S", "-c", PROBE],
            cwd="/",
            env=dict(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return parse_probe(done.stdout)


def pinned_version(*folders: Path) -> str:
    """The version in a `.python-version` file, as digits and nothing else."""
    for folder in folders:
        words = read_small(folder / ".python-version").decode("utf-8-sig", "replace").split()
        if numbers := version_numbers(words[0] if words else ""):
            return ".".join(map(str, numbers[:2]))
    return ""
