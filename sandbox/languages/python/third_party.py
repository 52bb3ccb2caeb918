"""Which files of a job's machine are other people's Python packages, untouched since install."""

import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from selfdebug.sandbox import files
from selfdebug.sandbox.languages.python.site_packages import Distribution

_PYTHON = "machine/python/default/"
_UV_CACHE = "machine/home/.cache/uv/"
_RECORD = re.compile(rf"({_PYTHON}.*-packages)/[^/]+\.dist-info/RECORD")
_BYTECODE = re.compile(r"__pycache__/([^/.]+)\.[^/]+\.pyc$")
# What leads to an unpacked package is shared only if that came from an index.
_FROM_AN_INDEX = re.compile(rf"{_UV_CACHE}(?:archive-v\d+|(?:wheels|sdists)-v\d+/(?:pypi|index))/")


def third_party(kept: Path, tree: Path) -> Callable[[str], bool]:
    """Those in the job's own Python, and those that uv keeps to fill other environments."""
    sizes = {name: status.st_size for name, status in files.walk(kept, _is_elsewhere)}
    paths = (name.split("/") for name, _ in files.walk(tree) if name.endswith(".py"))
    own = {"/".join(parts[start:]) for parts in paths for start in range(len(parts))}
    installed: set[str] = set()
    for record in filter(None, map(_RECORD.fullmatch, sizes)):
        listed = Distribution((kept / record[0]).parent).sizes()
        is_local = f"{posixpath.dirname(record[0])}/direct_url.json" in sizes
        whole = {posixpath.normpath(f"{record[1]}/{name}"): size for name, size in listed.items()}
        if not is_local and own.isdisjoint(listed) and _is_untouched(whole, sizes):
            installed.update(whole)

    def is_shared(name: str) -> bool:
        if name.startswith(_PYTHON):
            return name in installed or _BYTECODE.sub(r"\1.py", name) in installed
        return bool(_FROM_AN_INDEX.match(name))

    return is_shared


def _is_elsewhere(name: str) -> bool:
    return not (_PYTHON.startswith(f"{name}/") or name.startswith(_PYTHON))


def _is_untouched(recorded: Mapping[str, str], sizes: Mapping[str, int]) -> bool:
    """A step that patches a package would otherwise patch it twice."""
    return all(not size or size == str(sizes.get(name)) for name, size in recorded.items())
