"""Habits of real workflows that once got in the way."""

import os
import shutil

import pytest

from selfdebug.bot.ci.environment import prepare_like_ci
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.sandbox.contract import Isolation, SandboxError, SandboxOptions, Source
from tests.sandbox.test_job import ADD, FIXED, RED, TEST_ADD, running
from tests.support.repos import write_files
from tests.support.sandboxes import BUBBLEWRAP

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", [BUBBLEWRAP])]


def test_tests_are_seen_where_every_warning_is_an_error(kind, tmp_path):
    steps = "\n- run: python -X dev -X warn_default_encoding -W error -bb -m unittest"
    with running(kind, tmp_path, steps, {"calc.py": RED, "test_calc.py": TEST_ADD}) as runner:
        assert runner.environment.processes
        assert runner.run({}, coverage=True).failed == {ADD}


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Rust")
def test_the_first_run_compiles_for_the_later_ones(kind, tmp_path):
    files = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n', "src/lib.rs": ""}
    with running(kind, tmp_path, "\n- run: cargo test", files) as runner:
        assert list((runner.environment.folder / "cache").rglob("*.rmeta"))
        look = 'echo $CARGO_NET_OFFLINE; find "$CARGO_TARGET_DIR" -name "*.rmeta"'
        assert runner.sandbox.run(["sh", "-c", look]).output.startswith("true\n/")


def test_a_leg_that_needs_a_missing_python_installs_nothing(kind, tmp_path):
    steps = "[{uses: actions/setup-python@v5, with: {python-version: '3.99'}}, run: pytest]"
    job, said = CIJob(workflow=".github/workflows/ci.yml", name="test"), []
    repo = write_files(tmp_path / "repo", {job.workflow: f"jobs: {{test: {{steps: {steps}}}}}"})
    options = SandboxOptions(
        cache=tmp_path / "cache",
        host_env=os.environ,
        isolation=Isolation(kind),
        needs_its_python=True,
        say=said.append,
    )
    with (
        pytest.raises(SandboxError, match=r"Python 3\.99 cannot be had"),
        prepare_like_ci(Source(folder=repo), Config(), job, options),
    ):
        pass
    assert said[-1] == "Fetching Python 3.99"


def test_a_coverage_gate_measures_only_what_it_does_in_ci(kind, tmp_path):
    steps = """
- run: pip install coverage
- run: coverage run -m unittest && coverage report --fail-under 100
"""
    files = {"calc.py": FIXED, "test_calc.py": TEST_ADD}
    with running(kind, tmp_path, steps, files, host_env=os.environ) as runner:
        run = runner.run({})

    assert len(run.passed) == 3 and not run.failed, run.output


def test_an_install_that_never_takes_no_for_an_answer_is_stopped(kind, tmp_path):
    insists = """
        import contextlib, urllib.request
        while True:
            with contextlib.suppress(OSError):
                urllib.request.urlopen("http://packages.invalid/")
        """
    steps = "\n- run: python install.py\n- run: python -m unittest"
    files = {"install.py": insists, "calc.py": RED, "test_calc.py": TEST_ADD}
    with running(kind, tmp_path, steps, files, {"SELFDEBUG_PACKAGE_HOSTS": ""}) as runner:
        run = runner.run({})

    assert run.failed == {ADD}
    assert "may not reach packages.invalid" in run.results["check: python install.py"].message


def test_a_package_is_built_again_for_the_step_that_unpacks_it(kind, tmp_path):
    steps = """
- run: python fetch.py; mkdir dist; tar czf dist/calc.tar.gz calc.py
- run: tar xf dist/calc.tar.gz && rm README
- run: python -m unittest
"""
    fetch = (
        "import urllib.request as web\ntry: web.urlopen('http://a.invalid')\nexcept OSError: pass"
    )
    files = {"README": "Gone.", "fetch.py": fetch, "calc.py": RED, "test_calc.py": TEST_ADD}
    with running(kind, tmp_path, steps, files, {"SELFDEBUG_PACKAGE_HOSTS": ""}) as runner:
        assert runner.run({}, [ADD]).failed == {ADD}
        assert not runner.environment.runs_once
