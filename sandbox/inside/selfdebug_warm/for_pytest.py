"""The plugin that has pytest wait and fork. PYTEST_DONT_REWRITE"""

# ruff: noqa: TID252
from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

from . import forks, runner
from .runner import active

Wrapper = Generator[None, Any, None]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    if others := os.environ.pop("PYTEST_PLUGINS").rpartition(",")[0]:
        os.environ["PYTEST_PLUGINS"] = others
    collector = forks.wait_blank(getattr(early_config, "inipath", None) or "")
    early_config.pluginmanager.register(_Fork(collector))
    yield


class _Fork:
    def __init__(self, collector: forks.Collector | None) -> None:
        self._collector = collector

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        if self._collector:
            self._wait(self._collector, session)
        reporting = active()
        if runner.is_brief():
            for item in session.items:
                item._repr_failure_py = _only_the_kind
        outcome = yield
        reached = not outcome.excinfo or isinstance(outcome.excinfo[1], session.Failed)
        status = int(reporting.failed) if reached else 2
        reporting.end(status, reached=reached)
        forks.leave(reporting.shown_status(status) if reached else status)

    def _wait(self, collector: forks.Collector, session: Any) -> None:
        plugins = session.config.pluginmanager.get_plugins()
        id_of = next(p.id_of for p in plugins if type(p).__module__.endswith(".pytest_collection"))
        names = [id_of(item) for item in session.items]
        positions = collector.wait(names)
        reporting = active()
        session.items[:] = reporting.choose([(names[n], session.items[n]) for n in positions])
        reporting.expect([id_of(item) for item in session.items])
        session.config.option.maxfail = int(reporting.fail_fast)
        session.testsfailed, session.shouldfail = 0, False


def _only_the_kind(excinfo: Any, *args: Any, **kwargs: Any) -> str:
    """For a traceback pytest parses the source of every frame, which takes longer than a test."""
    return str(excinfo.typename)
