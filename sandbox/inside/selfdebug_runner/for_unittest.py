"""Hooks unittest's program, loader and suites, which most other runners build on too."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import wraps
from pathlib import Path
from typing import Any

from .selection import enclosing
from .session import Session


def patch(unittest: Any) -> None:
    hooks = _Hooks(unittest.loader)
    _wrap(unittest.TestProgram, "__init__", hooks.program)
    _wrap(unittest.TestSuite, "run", hooks.run_suite)
    _wrap(unittest.TestLoader, "_find_test_path", hooks.discover_path)
    _wrap(unittest.TestLoader, "loadTestsFromName", hooks.load_name)
    _wrap(unittest.loader, "_make_failed_test", _keep_error)


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def _keep_error(make: Any, name: str, *args: Any) -> Any:
    """unittest keeps only the text of an import's error."""
    suite, message = make(name, *args)
    for test in suite:
        test.load_name, test.load_error = name, sys.exc_info()[1] or args[0]
    return suite, message


def module_file(name: str) -> Path | None:
    """The file of the longest start of a dotted name that is a module, found without importing."""
    for module in filter(None, enclosing(name)):
        for folder in sys.path:
            base = Path(folder, *module.split("."))
            for file in (Path(f"{base}.py"), base / "__init__.py"):
                if len(base.name) < 200 and file.is_file():
                    return file
    return None


class _Hooks:
    def __init__(self, loader_module: Any) -> None:
        self._loader_module = loader_module
        self._program: Session | None = None
        """The session of unittest.main, while it neither imports a module nor runs a test."""
        self._files_suffice: dict[str, bool] = {}

    def program(self, init: Any, *args: Any, **kwargs: Any) -> None:
        session = Session.claim()
        if session is None:
            return init(*args, **kwargs)  # type: ignore[no-any-return]
        self._program, reached = session, False
        try:
            init(*args, **kwargs)
            reached = True
        except SystemExit as leaving:
            reached = hasattr(args[0], "result")
            if reached:
                leaving.code = session.shown_status(int(session.failed))
            raise
        finally:
            self._program = None
            session.end(int(session.failed), reached=reached)
        return None

    @contextmanager
    def _repo_code(self) -> Iterator[None]:
        program, self._program = self._program, None
        try:
            yield
        finally:
            self._program = program

    def run_suite(self, run: Any, suite: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        own = None if self._program else Session.claim()
        session = self._program or own
        if session is None:
            return run(suite, result, *args, **kwargs)
        from .unittest_observer import Observer

        reached = False
        try:
            with self._repo_code(), Observer(session, suite, result).attached():
                outcome = run(suite, result, *args, **kwargs)
            reached = True
            return outcome
        finally:
            if own:
                own.end(int(own.failed), reached=reached)

    def discover_path(
        self, find: Any, loader: Any, path: str, pattern: str, *args: Any, **kwargs: Any
    ) -> Any:
        session, file = self._program, Path(path)
        is_module = file.suffix == ".py" and fnmatch(file.name, pattern)
        if session is None or not (is_module or (file / "__init__.py").is_file()):
            return find(loader, path, pattern, *args, **kwargs)
        name = loader._get_name_from_path(path)
        unrelated = is_module and not session.selection.loads(name)
        if name in session.selection.done or (unrelated and self._may_skip(session, pattern)):
            return None, False
        with self._importing(session, name, file if is_module else file / "__init__.py"):
            return find(loader, path, pattern, *args, **kwargs)

    def _may_skip(self, session: Session, pattern: str) -> bool:
        """Not if a wanted test is named after a module that another one loads, as doctests are."""
        if pattern not in self._files_suffice:
            files = map(module_file, session.selection.only or ())
            self._files_suffice[pattern] = all(f and fnmatch(f.name, pattern) for f in files)
        return self._files_suffice[pattern]

    def load_name(self, load: Any, loader: Any, name: str, module: Any = None) -> Any:
        session = self._program
        if session is None or module is not None:
            return load(loader, name, module)
        if name in session.selection.done:
            return loader.suiteClass()
        with self._importing(session, name, module_file(name)):
            try:
                suite = load(loader, name, module)
            except BaseException:  # Given a name, unittest survives only an ImportError.
                suite, _ = self._loader_module._make_failed_import_test(name, loader.suiteClass)
        for test in suite:
            if hasattr(test, "load_error"):
                test.load_name = name
        return suite

    @contextmanager
    def _importing(self, session: Session, name: str, file: Path | None) -> Iterator[None]:
        module = session.enter_import(name, session.repo.relative(file) if file else "")
        try:
            with self._repo_code():
                yield
        finally:
            session.watchdog.disarm()
            if session.watchdog.verdict:
                session.finish(module, "failed")
            session.leave_import()
