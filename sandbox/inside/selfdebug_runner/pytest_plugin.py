"""Turns pytest's reports, of which one test may have many, into one result a test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .failures import MAX_MESSAGE, Failure, cut
from .selection import enclosing, scope, stable
from .session import Session, Test

# What makes one run of pytest differ from the next: plugins that draw seeds or reorder.


def reorderers(config: Any) -> dict[str, bool]:
    """The plugins in use that reorder tests, and whether each is left to draw its own seed."""
    option, found = vars(config.option), {}
    if "randomly_seed" in option:
        found["pytest-randomly"] = option["randomly_seed"] == "default"
    if "random_order_seed" in option:
        given = [not option[f"random_order_{n}"].startswith("default:") for n in ("seed", "bucket")]
        if any(given) or option["random_order_enabled"]:
            found["random-order"] = not given[0]
    if option.get("numprocesses"):
        found["xdist"] = False
    return found


def drawn_seeds(config: Any, plugins: dict[str, bool]) -> dict[str, str]:
    options = {"pytest-randomly": "randomly_seed", "random-order": "random_order_seed"}
    return {
        name: str(getattr(config.option, options[name])).removeprefix("default:")
        for name, draws in plugins.items()
        if draws
    }


def hypothesis_seed(item: Any) -> int | None:
    """The seed that Hypothesis drew for a test that has just run."""
    return getattr(getattr(item, "function", None), "_hypothesis_internal_use_generated_seed", None)


# Names, selects and watches what pytest collects.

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
        wanted = selection.loads(scope(name)) or (package and name not in selection.done)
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
            session.selection.loads(name)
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


_FINISHED = (0, 1, 5)  # All passed, some failed, none collected.
_USAGE_ERROR = 4
_WORTH_WORKERS = 500


class _Brake:
    """Passes over tests. Unlike a stop, that reaches every one of them, under xdist too."""

    on = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        return self.on or None


class Reporter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._collector = Collector(session)
        self._brake = _Brake()
        self.plugins = (self._collector, self, self._brake)
        self._reorderers: dict[str, bool] = {}
        self._reports: list[Any] = []
        self._status: int | None = None
        self._interrupted = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Wrapper:
        self._collector.guard_conftests(early_config.pluginmanager)
        options = early_config.known_args_namespace
        if self._is_partial:
            options.cov_source = []  # Part of a suite never meets --cov-fail-under.
        elif getattr(options, "cov_source", None):
            self._session.give_up_tracing()  # Two tracers do not mix.
        yield

    @property
    def _is_partial(self) -> bool:
        session = self._session
        is_rest = bool(session.selection.done) and not session.is_shard
        return session.selection.only is not None or is_rest or session.may_be_cut

    def adjust(self, config: Any) -> None:
        """Override the options that would cut the run short or hide its failures."""
        options = {
            "maxfail": int(self._session.fail_fast),
            "continue_on_collection_errors": True,
            "color": "no",
            **dict.fromkeys(("lf", "stepwise", "stepwise_skip", "usepdb", "looponfail"), False),
        }
        if config.option.tbstyle in ("no", "line"):
            options["tbstyle"] = "short"
        self._reorderers = reorderers(config)
        if self._is_partial:
            options.update(cov_source=[])
        only = self._session.selection.only
        if only is not None and (self._session.in_order or len(only) < _WORTH_WORKERS):
            options.update(numprocesses=0, dist="no", distload=False, tx=[])
        if getattr(config.option, "hypothesis_seed", None):
            config.addinivalue_line("filterwarnings", "ignore:The --hypothesis-seed")
        named = (argument.partition("::")[0] for argument in config.args if "::" in argument)
        self._collector.needed_files = {path.rpartition("/")[2] for path in named}
        vars(config.option).update({k: v for k, v in options.items() if k in config.option})
        config.add_cleanup(self._end)

    def could_not_start(self, error: BaseException) -> None:
        """A plugin, or the `filterwarnings` setting, may import the repo's broken code."""
        cause = error.__cause__ or error.__context__ or error
        failure = self._session.repo.failure(cause)
        if not self._session.failed and any(frame[3] for frame in failure["frames"]):
            self._session.finish({"id": ".", "path": "", "collection": True}, "failed", failure)
        self._session.end(_USAGE_ERROR, reached=self._session.failed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self._session.dump_crashes()
        if self._reorderers and not hasattr(session.config, "workerinput"):
            seeds = drawn_seeds(session.config, self._reorderers)
            self._session.channel.send("chance", seeds=seeds, reorderers=list(self._reorderers))
        if session.config.pluginmanager.has_plugin("dsession"):
            self._session.channel.reveal()  # Each xdist worker reports its own tests.

    def pytest_collection_finish(self, session: Any) -> None:
        if not hasattr(session.config, "workerinput"):
            self._session.expect([self._collector.id_of(item) for item in session.items])

    def _describe(self, item: Any) -> Test:
        file, line, _ = item.reportinfo()
        defined_in = "" if _is_foreign_wrapper(item) else self._session.repo.relative(file)
        test: Test = {"id": self._collector.id_of(item)}
        test["path"] = defined_in or self._collector.path_of(item)
        if defined_in and line is not None:
            test["line"] = max(0, line + 1)
        if hasattr(item, "dtest"):
            test["doctest"] = True
        return test

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Wrapper:
        test, self._reports = self._describe(item), []
        if self._session.past_budget:
            self._brake.on = True
            self._session.watchdog.rest()
            self._session.leave_unrun(test)
            yield
            return
        self._session.start(test)
        outcome = yield
        may_wait = nextitem is None or hasattr(item.config, "workerinput")
        if may_wait or self._session.out_of_time:
            self._session.watchdog.rest()
        if outcome.excinfo:
            self._session.crash(test, outcome.excinfo[1])
            return
        failed = [report for report in self._reports if _failed(report)]
        if (seed := hypothesis_seed(item)) is not None:
            self._session.channel.send("chance", seeds={"hypothesis": str(seed if failed else 0)})
        if failed:
            output = "".join(f"--- {title} ---\n{text}\n" for title, text in failed[0].sections)
            self._session.finish(test, "failed", _failure(failed), output)
        else:
            status = "passed" if _passed(self._reports) else "skipped"
            self._session.finish(test, status, why=_why_skipped(self._reports))
        if self._session.out_of_time:
            item.session.shouldfail = "the time for tracing is used up"

    def _watch(self) -> Wrapper:
        with self._session.watching():
            outcome = yield
        if outcome.excinfo:
            self._session.watchdog.rest()
            self._session.free_memory(outcome.excinfo[1])

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Wrapper:
        yield from self._watch()

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Wrapper:
        # pytest prints these again at its end, where a few long ones would pass the output cap.
        sections = item._report_sections
        sections[:] = [(when, stream, cut(text)) for when, stream, text in sections]
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if call.excinfo and not report.skipped:
            report.raised = self._raised(call.excinfo.value, report.longreprtext)

    def _raised(self, error: BaseException, details: str) -> Failure:
        repo = self._session.repo
        first = error.failures[0] if type(error).__name__ == "MultipleDoctestFailures" else error  # type: ignore[attr-defined]
        if type(first).__module__ != "doctest":
            return repo.failure(error, details)
        from .for_doctest import describe_failure

        return describe_failure(repo, first, details)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome == "rerun":
            self._reports = []
        elif not hasattr(report, "node"):  # That one comes from an xdist worker.
            self._reports.append(report)

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Wrapper:
        self._session.watchdog.rest()
        yield
        self._status = int(session.exitstatus)
        if self._status == 5 and self._is_partial:
            self._status = 0
        if self._reached_end:
            session.exitstatus = self._session.shown_status(self._status)

    @property
    def _reached_end(self) -> bool:
        if self._status == _USAGE_ERROR:
            return self._session.failed  # A named test was not found, as its module is broken.
        stopped_early = self._status == 2 and self._session.fail_fast  # xdist's way to stop.
        return stopped_early or (self._status in _FINISHED and not self._interrupted)

    def _end(self) -> None:
        if Session.active is self._session:
            status = self._status or int(self._session.failed)
            self._session.end(status, reached=self._reached_end)


def _failed(report: Any) -> bool:
    """A test that raised has failed, also where a hook rewrote its outcome."""
    return bool(report.failed or (report.passed and hasattr(report, "raised")))


def _why_skipped(reports: list[Any]) -> str:
    for report in reports:
        if hasattr(report, "wasxfail"):
            return "expected to fail"
        if report.skipped and isinstance(report.longrepr, tuple):
            return str(report.longrepr[-1]).removeprefix("Skipped: ")
    return ""


def _passed(reports: list[Any]) -> bool:
    own = [report for report in reports if not hasattr(report, "context")]  # Not the subtests.
    return any(report.when == "call" for report in own) and all(report.passed for report in own)


def _failure(reports: list[Any]) -> Failure:
    first = reports[0]
    unraised = {"kind": "Failed", "message": cut(first.longreprtext, MAX_MESSAGE)}
    details = "\n\n".join(_heading(report) + report.longreprtext for report in reports[:5])
    return {**getattr(first, "raised", unraised), "details": cut(details)}


def _heading(report: Any) -> str:
    if hasattr(report, "context"):
        return f"{report.head_line}\n"
    return "" if report.when == "call" else f"ERROR at {report.when}\n"


def _is_foreign_wrapper(item: Any) -> bool:
    """A decorator without functools.wraps makes its own module look like the test's home."""
    function = getattr(item, "function", None)
    nested = "<locals>" in getattr(function, "__qualname__", "")
    return nested and getattr(function, "__module__", "") != getattr(item.module, "__name__", "")
