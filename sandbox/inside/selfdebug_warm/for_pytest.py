"""The plugin that has pytest wait and fork. PYTEST_DONT_REWRITE"""

# ruff: noqa: TID252
from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest
from _pytest._code.code import TracebackEntry
from _pytest.assertion import util

from . import blank, excerpts
from .collected import Collected
from .forks import end_candidate
from .runner import active, is_brief

Wrapper = Generator[None, Any, None]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    if others := os.environ.pop("PYTEST_PLUGINS").rpartition(",")[0]:
        os.environ["PYTEST_PLUGINS"] = others
    excerpts.patch(TracebackEntry)
    collected = blank.wait(getattr(early_config, "inipath", None) or "")
    early_config.pluginmanager.register(_Fork(collected))
    yield


class _Fork:
    def __init__(self, collected: Collected | None) -> None:
        self._collected = collected

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        _drop_progress(session.config)
        if self._collected:
            self._wait(self._collected, session)
        reporting = active()
        if is_brief():
            # No slow work lies between the tests, and each rest costs a new thread.
            vars(reporting.watchdog)["rest"] = lambda: None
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


def _drop_progress(config: Any) -> None:
    """Nobody reads the dots, and a fork ends before the summary and the cache are written."""
    readers = [config.pluginmanager.get_plugin(name) for name in ("terminalreporter", "lfplugin")]
    for hook in (config.hook.pytest_runtest_logstart, config.hook.pytest_runtest_logreport):
        for reader in readers:
            with suppress(AttributeError, ValueError):
                hook._remove_plugin(reader)


def _only_the_kind(excinfo: Any, *args: Any, **kwargs: Any) -> str:
    """For a traceback pytest parses the source of every frame, which takes longer than a test."""
    return str(excinfo.typename)
