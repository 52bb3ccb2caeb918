"""The plugin that has pytest wait and fork. PYTEST_DONT_REWRITE"""

# ruff: noqa: TID252
from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.assertion import util

from . import blank
from .collected import Collected
from .forks import end_candidate
from .runner import active, is_brief

Wrapper = Generator[None, Any, None]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    if others := os.environ.pop("PYTEST_PLUGINS").rpartition(",")[0]:
        os.environ["PYTEST_PLUGINS"] = others
    collected = blank.wait(getattr(early_config, "inipath", None) or "")
    early_config.pluginmanager.register(_Fork(collected))
    yield


class _Fork:
    def __init__(self, collected: Collected | None) -> None:
        self._collected = collected

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        if self._collected:
            self._wait(self._collected, session)
        reporting = active()
        if is_brief():
            for item in session.items:
                item._repr_failure_py = _only_the_kind
        outcome = yield
        reached = not outcome.excinfo or isinstance(outcome.excinfo[1], session.Failed)
        status = int(reporting.failed) if reached else 2
        reporting.end(status, reached=reached)
        end_candidate(reporting.shown_status(status) if reached else status)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if is_brief():
            util._reprcompare = None  # It would work out a diff of the values.

    def _wait(self, collected: Collected, session: Any) -> None:
        plugins = session.config.pluginmanager.get_plugins()
        id_of = next(p.id_of for p in plugins if type(p).__module__.endswith(".pytest_collection"))
        items = session.items
        names = [id_of(item) for item in items]
        self._kept = items, names  # Freeing them would copy every page that they are on.
        positions = collected.wait(names, lambda position: items[position].location)
        reporting = active()
        session.items = reporting.choose([(names[n], items[n]) for n in positions])
        reporting.expect([id_of(item) for item in session.items])
        session.config.option.maxfail = int(reporting.fail_fast)
        session.testsfailed, session.shouldfail = 0, False


def _only_the_kind(excinfo: Any, *args: Any, **kwargs: Any) -> str:
    """For a traceback pytest parses the source of every frame, which takes longer than a test."""
    return str(excinfo.typename)
