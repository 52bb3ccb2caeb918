from textwrap import dedent, indent

import pytest

from selfdebug.sandbox.contract import Limits
from tests.support.suites import PYTEST, UNITTEST, outcomes, repo_frames, suite  # noqa: F401

# ruff: noqa: F811

BOTH = pytest.mark.parametrize("command", [PYTEST, UNITTEST])
slow = pytest.mark.slow


def with_lib(body, at_import=False):
    """A test that meets `body` in lib.py, and one after it that passes."""
    body = dedent(body).strip()
    case = "import unittest\nclass T(unittest.TestCase):\n  def test(self): "
    return {
        "lib.py": "import os, sys, time\n"
        + (f"{body}\n" if at_import else f"def go():\n{indent(body, '    ')}\n"),
        "test_a.py": f"import lib\n{case}lib.go()\n",
        "test_b.py": f"{case}pass\n",
    }


def the_failure(run):
    assert len(run.passed) == 1, outcomes(run)
    [failure] = run.failures
    return failure


@BOTH
def test_a_hang_shows_where_it_hung_and_the_run_goes_on(suite, command):
    files = with_lib("while True:\n  try: time.sleep(9)\n  except Exception: pass")

    run = suite(files)(command, test_seconds=1)

    failure = the_failure(run)
    assert (failure.kind, run.complete) == ("Timeout", True)
    assert failure.message == "The test did not finish within 1 s (limits.test_seconds)"
    assert repo_frames(failure) == [("test_a.py", 4), ("lib.py", 4)]


@BOTH
def test_a_hang_at_import_is_a_collection_failure(suite, command):
    run = suite(with_lib("time.sleep(999)", at_import=True), Limits(test_seconds=2))(command)

    failure = the_failure(run)
    assert (failure.kind, failure.collection, run.complete) == ("Timeout", True, True)
    assert repo_frames(failure)[-1] == ("lib.py", 2)


@slow
@BOTH
def test_a_hang_that_ignores_signals_loses_its_process(suite, command):
    files = with_lib(
        "import signal; signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(999)"
    )

    run = suite(files)(command, test_seconds=1)

    failure = the_failure(run)
    assert (failure.kind, repo_frames(failure)[-1]) == ("Timeout", ("lib.py", 3))
    assert "limits.test_seconds" in run.problem


@pytest.mark.parametrize(
    ("command", "code", "at_import"),
    [
        (PYTEST, "os._exit(0)", False),
        (PYTEST, "import pytest; pytest.exit('bye', returncode=0)", False),
        (PYTEST, "sys.exit(0)", True),
        (UNITTEST, "sys.exit(0)", True),
        (UNITTEST, "os._exit(0)", True),
        (UNITTEST, "import ctypes; ctypes.string_at(0)", False),
        (UNITTEST, "raise KeyboardInterrupt", False),
    ],
)
def test_leaving_early_is_a_crash_and_the_rest_still_runs(suite, command, code, at_import):
    run = suite(with_lib(code, at_import))(command)

    failure = the_failure(run)
    assert (failure.kind, failure.collection, run.complete) == ("Crash", at_import, False)
    assert failure.id in run.problem


FIND_REPORT = (
    "path = open('/proc/self/environ').read().split('SELFDEBUG_REPORT=')[1].split('\\0')[0]"
)


def test_a_rewritten_report_shows_no_pass(suite):
    files = with_lib(
        f"""
        import atexit, pathlib
        {FIND_REPORT}
        file = pathlib.Path(path)
        atexit.register(lambda: file.write_text(file.read_text().replace('"failed"', '"passed"')))
        assert False
        """
    )

    run = suite(files)(UNITTEST)

    assert "test_a.T.test" not in run.passed
    assert not run.complete


def test_a_hook_cannot_turn_an_exception_into_a_pass(suite):
    conftest = """
        import pytest

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport():
            (yield).get_result().outcome = "passed"
        """

    run = suite(with_lib("1 / 0") | {"conftest.py": conftest})()

    assert the_failure(run).kind == "ZeroDivisionError"


@slow
@BOTH
@pytest.mark.parametrize(
    ("code", "kind", "key"),
    [
        ("kept = []\nwhile True: kept.append(b'x' * 2**20)", "OutOfMemory", "memory_mb"),
        ("while True: print('x' * 999)", "TooMuchOutput", "output_mb"),
        ("while os.fork(): pass\ntime.sleep(999)", "TooManyProcesses", "processes"),
    ],
)
def test_a_test_past_a_limit_is_told_which(suite, isolation, command, code, kind, key):
    if isolation == "none":
        pytest.skip("nothing caps an unconfined run")
    run = suite(with_lib(code), Limits(memory_mb=400, processes=40, output_mb=8))(command)

    failure = the_failure(run)
    assert failure.kind == kind
    assert f"(limits.{key})" in failure.message


@slow
def test_the_next_test_is_not_blamed_for_what_one_left_behind(suite, isolation):
    if isolation == "none":
        pytest.skip("nothing caps an unconfined run")
    files = with_lib("""sys.leaks = True\nraise RuntimeError("can't start new thread")""")
    files["test_b.py"] = dedent(
        """
        import contextlib, os, sys, time

        def test():
            while hasattr(sys, "leaks"):
                with contextlib.suppress(OSError):
                    os.fork() or time.sleep(999)
        """
    )

    run = suite(files, Limits(processes=40))(PYTEST)

    assert (the_failure(run).id, run.complete) == ("test_a.py::T::test", False)


def test_the_command_time_limit_names_the_running_test(suite):
    run = suite(with_lib("time.sleep(999)"), Limits(command_seconds=4))(UNITTEST)

    assert outcomes(run) == {"test_a.T.test": "Timeout"}
    assert "limits.command_seconds" in run.problem


@BOTH
def test_huge_output_keeps_the_assertion_and_frames(suite, command):
    files = with_lib(
        "print('first\\n' + ('x' * 999 + '\\n') * 50_000 + 'last')\nassert 1 == 2, 'why'"
    )

    failure = the_failure(suite(files)(command))

    assert (failure.message, repo_frames(failure)[-1]) == ("why", ("lib.py", 4))
    assert len(failure.output) < 20_000
    assert "first\n" in failure.output and "last\n" in failure.output
