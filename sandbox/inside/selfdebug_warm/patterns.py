"""Compiles ahead the regular expressions that forks would otherwise each compile again."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from itertools import islice
from typing import Any

_MOST_PATTERNS, _LONGEST = 200, 2000
_cache: dict[Any, Any] = vars(re).get("_cache", {})


class Patterns:
    def __init__(self) -> None:
        self._known, self._room = len(_cache), _MOST_PATTERNS

    def fresh(self) -> list[tuple[str, int]]:
        """In a fork, those that it has compiled itself."""
        with suppress(RuntimeError, ValueError):  # A test's thread may still be compiling.
            keys = islice(reversed(_cache), max(0, min(len(_cache) - self._known, self._room)))
            return [(t, int(flags)) for kind, t, flags in keys if kind is str and len(t) < _LONGEST]
        return []

    def learn(self, patterns: Any) -> None:
        # One that warns is left out, so that it warns in every fork.
        with suppress(TypeError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("error")
            for text, flags in patterns[: self._room]:
                self._room -= 1
                with suppress(Exception):
                    re.compile(text[:_LONGEST], flags)
        self._known = len(_cache)
