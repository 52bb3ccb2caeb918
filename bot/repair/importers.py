"""The import graph of a tree, erring towards too many edges.

A file is taken to import every module whose name it has as a word. That also catches the names in
strings, as in `mock.patch("a.b")`, and needs no parser for the repo's version of Python.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath
from weakref import WeakKeyDictionary

from selfdebug.bot.tree import SourceTree

_WORD = re.compile(r"\w+")
_COMPUTES_NAMES = frozenset(("import_module", "__import__", "pkgutil", "runpy", "entry_points"))
_LOADED_FOR_FOLDER = ("__init__.py", "conftest.py")
_ANY = ""

_graphs: WeakKeyDictionary[SourceTree, dict[str, list[str]]] = WeakKeyDictionary()


def importers_of(paths: Collection[str], tree: SourceTree) -> frozenset[str]:
    """The Python files whose import may run one of `paths`, those included."""
    if not paths:
        return frozenset()
    if tree not in _graphs:
        _graphs[tree] = _mentions(tree, {_name(path) for path in _modules(tree)})
    mentions = _graphs[tree]
    if unknown := {_name(path) for path in paths if path not in tree.paths}:
        mentions = mentions | _mentions(tree, unknown)
    pending = [*paths, *mentions.get(_ANY, ())]
    found: set[str] = set()
    while pending:
        path = pending.pop()
        if path not in found:
            found.add(path)
            pending += mentions.get(_name(path), ())
            folder, slash, name = path.rpartition("/")
            if name in _LOADED_FOR_FOLDER:
                pending += (other for other in _modules(tree) if other.startswith(folder + slash))
    return frozenset(found)


def _modules(tree: SourceTree) -> list[str]:
    return [path for path in tree.paths if path.endswith(".py")]


def _name(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "__main__") else file.stem


def _mentions(tree: SourceTree, names: set[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in _modules(tree):
        text = tree.text(path)
        words = set(_WORD.findall(text or ""))
        if text is None or not words.isdisjoint(_COMPUTES_NAMES):
            found[_ANY].append(path)
        for name in words & names:
            found[name].append(path)
    return dict(found)
