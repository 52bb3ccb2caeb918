"""The versions that a lock file of uv, Poetry or PDM holds."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from packaging.utils import canonicalize_name

from selfdebug.sandbox.recipes.catalogue import PYTEST_PARTS
from selfdebug.sandbox.recipes.folder import Folder, entries, table, texts
from selfdebug.sandbox.recipes.needs import named

_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")


def locked_versions(folder: Folder, wanted: Iterable[str]) -> list[str]:
    """Constraints for the wanted packages and for all that they bring."""
    lock = next((folder.toml(name) for name in _LOCK_FILES if folder.is_file(name)), {})
    packages: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for package in map(table, entries(lock.get("package"))):
        packages[canonicalize_name(str(package.get("name")))].append(package)

    reached, waiting = set(), list(wanted)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += [other for package in packages[name] for other in _brought_by(package)]
    pins = [pin for name in sorted(reached - PYTEST_PARTS) for pin in _pins(name, packages[name])]
    return [str(requirement) for requirement in named(pins).requirements]


def _brought_by(package: dict[str, Any]) -> frozenset[str]:
    listed = package.get("dependencies")
    by_uv = [str(entry.get("name")) for entry in entries(listed) if isinstance(entry, dict)]
    return named([*by_uv, *table(listed), *texts(listed)]).names


def _pins(name: str, packages: list[dict[str, Any]]) -> Iterable[str]:
    forked = len({str(package.get("version")) for package in packages}) > 1
    for package in packages:
        source = table(package, "source")
        from_index = not source or "registry" in source or source.get("type") == "legacy"
        markers = texts(package.get("resolution-markers")) or texts(package.get("markers"))
        if from_index and "version" in package and (markers or not forked):
            condition = " ; " + " or ".join(f"({marker})" for marker in markers) if forked else ""
            yield f"{name}=={package['version']}{condition}"
