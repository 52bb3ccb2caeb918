"""Keeps coverage.py from measuring what it would not in CI: our tools, and the standard library.

It knows that library by its folder, which for a job's Python holds only links to the real one.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

from .hooks import TOOLS


def patch(inorout: ModuleType) -> None:
    for name in {"add_stdlib_paths", "_add_stdlib_paths"} & vars(inorout).keys():
        setattr(inorout, name, partial(_add_paths, getattr(inorout, name)))


def _add_paths(add: Callable[[set[str]], None], paths: set[str]) -> None:
    add(paths)
    paths.update([str(Path(os.__file__).resolve().parent), os.path.realpath(TOOLS)])
