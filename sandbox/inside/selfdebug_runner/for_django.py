"""Keeps Django's tests in one process. Its workers cannot be watched, nor send a traceback home."""

from __future__ import annotations

from functools import wraps
from typing import Any

from .session import Session, read_request


def patch(runner: Any) -> None:
    build = runner.DiscoverRunner.build_suite

    @wraps(build)
    def build_in_one_piece(self: Any, *args: Any, **kwargs: Any) -> Any:
        if Session.active is None and read_request():
            self.parallel = 1
        return build(self, *args, **kwargs)

    runner.DiscoverRunner.build_suite = build_in_one_piece
