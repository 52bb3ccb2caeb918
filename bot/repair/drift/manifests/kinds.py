"""Knows these files by name."""

import re
from collections.abc import Callable

from selfdebug.bot.repair.drift.manifests import foreign, python
from selfdebug.bot.repair.drift.manifests.declared import Declared
from selfdebug.bot.repair.drift.manifests.setup_py import read_setup_py

Reader = Callable[[str], Declared]

_PYTHON: dict[str, Reader] = {
    "pyproject.toml": python.read_pyproject,
    "setup.cfg": python.read_setup_cfg,
    "setup.py": read_setup_py,
    "pipfile": python.read_pipfile,
}
_FOREIGN: dict[str, Reader] = {
    "cargo.toml": foreign.read_cargo,
    "go.mod": foreign.read_go_mod,
    "package.json": foreign.read_package_json,
}
_REQUIREMENTS_WORD = re.compile(r"(?<![a-z])(?:requirements?|constraints|reqs)(?![a-z])")
_LOCK = re.compile(
    r"(?:uv|poetry|pdm|pipfile|cargo|yarn|bun|requirements[\w-]*)\.lock|pylock\.(?:.*\.)?toml"
    r"|(?:package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|go\.sum"
)


def _name(path: str) -> str:
    return path.rpartition("/")[2].lower()


def is_lock(path: str) -> bool:
    return bool(_LOCK.fullmatch(_name(path)))


def is_for_python(path: str) -> bool:
    return _name(path) in _PYTHON or _is_requirements(path)


def is_manifest(path: str, exists: Callable[[str], bool]) -> bool:
    folder = path.rpartition("/")[0]
    if _name(path) == "setup.py" and folder and exists(f"{folder}/__init__.py"):
        return False  # A module of a package, like any other.
    return _name(path) in _FOREIGN or is_for_python(path)


def _is_requirements(path: str) -> bool:
    near = "/".join(path.lower().split("/")[-2:])
    return near.endswith((".txt", ".in", ".pip")) and bool(_REQUIREMENTS_WORD.search(near))


def read_manifest(path: str, text: str) -> Declared | None:
    """None if it does not parse."""
    read = (_PYTHON | _FOREIGN).get(_name(path), python.read_requirements)
    try:
        return read(text)
    except (ValueError, RecursionError):
        return None
