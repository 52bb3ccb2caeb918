"""Names, selects and watches what pytest collects."""

# ruff: noqa: TID252
from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .selection import enclosing, scope, stable
from .session import Session, Test

Wrapper = Generator[None, Any, None]
_HAS_PATHLIB_HOOKS = hasattr(pytest, "version_tuple")  # From pytest 7.


class Collector:
    def __init__(self, session: Session) -> None:
        self.ids: dict[Any, str] = {}
        self.needed_files: set[str] = set()
        """pytest runs nothing if a test on its command line is not found."""
        self._session = session
        self._seen: Counter[str] = Counter()
        self._broken_folders: set[str] = set()

    def path_of(self, node: Any) -> str:
        return self._session.repo.relative(getattr(node, "path", None) or node.fspath)

    def _name(self, node: Any) -> str:
        """The node id, with its path counted from the repo's root wherever pytest's own is."""
        own_path, separator, rest = node.nodeid.partition("::")
        return stable((self.path_of(node) or own_path) + separator + rest, self._session.repo.root)

    def _is_broken(self, name: str) -> bool:
        return bool(self._broken_folders and self._broken_folders.intersection(enclosing(name)))

    def guard_conftests(self, manager: Any) -> None:
        """pytest gives up at a conftest.py that fails. Give up on its folder only."""
        load = manager._importconftest

        def load_guarded(file: Any, *args: Any, **kwargs: Any) -> Any:
            session = self._session
            path = session.repo.relative(file) or str(file)
            if path in session.selection.done:
                self._broken_folders.add(scope(path))
            if self._is_broken(path):
                return ModuleType("conftest")
            conftest = session.enter_import(path, path)
            try:
                return load(file, *args, **kwargs)
            except (pytest.skip.Exception, pytest.UsageError):
                raise
            except BaseException as error:
                session.watchdog.disarm()
                if session.selection.reaches(scope(path)):
                    self._fail(conftest, error)
                self._broken_folders.add(scope(path))
                return ModuleType("conftest")
            finally:
                session.leave_import()

        manager._importconftest = load_guarded

    def _fail(self, module: Test, error: BaseException, details: str = "", out: str = "") -> None:
        if type(error).__name__ in ("CollectError", "ConftestImportFailure"):
            error = error.__cause__ or error.__context__ or error
        if isinstance(error, (SystemExit, KeyboardInterrupt, pytest.exit.Exception)):
            self._session.crash(module, error)
        else:
            self._session.free_memory(error)
            self._session.finish(module, "failed", self._session.repo.failure(error, details), out)

    def _ignores(self, file: Any) -> bool | None:
        path = self._session.repo.relative(file)
        if not path or (path.endswith("__init__.py") and not _HAS_PATHLIB_HOOKS):
            return None
        name = stable(path, self._session.repo.root)
        selection = self._session.selection
        # Before pytest 8, a package is collected through its __init__.py.
        package = Path(name).name == "__init__.py" and selection.reaches(name.rpartition("/")[0])
        wanted = selection.reaches(scope(name)) or (package and name not in selection.done)
        return True if self._is_broken(name) or not wanted else None

    if _HAS_PATHLIB_HOOKS:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
            return self._ignores(collection_path)

    else:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, path: Any) -> bool | None:  # type: ignore[misc]
            return self._ignores(path)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        session, name = self._session, self._name(collector)
        if isinstance(collector, pytest.Session):
            yield
            return
        unwanted = isinstance(collector, pytest.File) and not (
            session.selection.reaches(name)
            or name.endswith("__init__.py")
            or Path(name).name in self.needed_files
        )
        if unwanted or name in session.selection.done or self._is_broken(name):
            collector.collect = list  # A file on the command line cannot be ignored.
        module = session.enter_import(name, self.path_of(collector))
        outcome = yield
        session.watchdog.disarm()
        if outcome.excinfo:
            self._fail(module, outcome.excinfo[1])
        elif outcome.get_result().failed and session.selection.reaches(name):
            report = outcome.get_result()
            self._fail(module, report.call.excinfo.value, report.longreprtext)
        elif session.watchdog.verdict:
            session.finish(module, "failed")
        session.leave_import()

    def pytest_itemcollected(self, item: Any) -> None:
        self.id_of(item)

    def id_of(self, item: Any) -> str:
        if item not in self.ids:
            name = self._name(item)
            self._seen[name] += 1
            # Ids that differed only in an address are told apart by their order in the file.
            twin = self._seen[name] > 1 and "..." in name
            self.ids[item] = f"{name}#{self._seen[name]}" if twin else name
        return self.ids[item]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Wrapper:
        yield
        named = [(self.id_of(item), item) for item in items]
        items[:] = self._session.choose([pair for pair in named if not self._is_broken(pair[0])])
