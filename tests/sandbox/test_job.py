"""A job's steps, run for real: once with the install proxy, and then offline."""

import json
import os
import socket
from contextlib import closing, contextmanager

import pytest

from selfdebug.bot.ci.workflows.job import Known
from selfdebug.bot.ci.workflows.reader import read_job
from selfdebug.bot.snapshot import take_snapshot
from selfdebug.sandbox.contract import File, Isolation, Recipe, SandboxOptions, Source
from selfdebug.sandbox.job.recipe import with_setup_as_steps
from selfdebug.sandbox.languages.registry import language_named
from selfdebug.sandbox.prepare import prepare
from selfdebug.sandbox.results import Status
from selfdebug.sandbox.runner.rebuilds import Rebuilds
from selfdebug.sandbox.runner.runner import TestRunner as Runner
from selfdebug.sandbox.runner.warm import Way
from selfdebug.sandbox.runner.warm_pool import Job, WarmPool
from tests.sandbox.install.test_build import PROJECT
from tests.support.images import base_image
from tests.support.indexes import index_server, release
from tests.support.repos import make_repo, write_files
from tests.support.sandboxes import BUBBLEWRAP, EVERY, make_wheel, says

pytestmark = pytest.mark.slow

TEST = """
import os, unittest, calc

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(1, 2), 3)

    def test_place(self):
        self.assertFalse([name for name in os.environ if "proxy" in name.lower()])
        self.assertEqual((os.environ["RUNNER_OS"], os.environ["MODE"]), ("Linux", "a=b\\nc"))
"""
TEST_ADD = TEST.partition("    def test_place")[0]
ADD = "test_calc.Sums.test_add"
RED, FIXED = (f"def add(a, b):\n    return a {sign} b\n" for sign in "-+")
TELLS = """
- id: first
  run: |
    mkdir data bin
    printf 'MODE<<END\\na=b\\nc\\nEND\\n' >> $GITHUB_ENV
    echo "$PWD/bin" >> $GITHUB_PATH
    echo flag=-v >> $GITHUB_OUTPUT
    ln -sf /bin/true bin/own-tool
"""


@contextmanager
def running(kind, folder, steps, files, host_env=None, **recipe):
    repo = make_repo(folder / "repo", files)
    if isinstance(steps, str):
        indented = steps.replace("\n", "\n    ")
        steps = read_job(f"jobs:\n  a:\n    steps:{indented}".encode(), "ci.yml", Known()).steps
    recipe = Recipe(steps=steps, image=base_image() if kind == "image" else "", **recipe)
    options = SandboxOptions(
        cache=folder / "cache",
        host_env=os.environ | (host_env or {"PIP_NO_INDEX": "1"}),
        isolation=Isolation("docker" if kind == "image" else kind),
    )
    with take_snapshot(repo) as snapshot:
        source = Source(folder=snapshot.folder, history=snapshot.history)
        with (
            prepare(source, recipe, options) as environment,
            environment.open() as sandbox,
            closing(Rebuilds(source, recipe, options, environment)) as rebuilds,
        ):
            yield Runner(environment, sandbox, rebuilds)


def statuses(run):
    return {name.removeprefix("check: "): result.status for name, result in run.results.items()}


@pytest.mark.parametrize("kind", EVERY)
def test_steps_run_in_order_with_their_own_variables_folder_and_shell(kind, tmp_path):
    steps = """
- run: own-tool && test "$OWN" = "$PWD"
  working-directory: data
  env: {OWN: "${{ github.workspace }}/data"}
- {name: Python, shell: python, run: "import os\\nassert 'OWN' not in os.environ"}
- name: Tests
  run: |
    python -m venv --without-pip "$RUNNER_TEMP/env"
    env -i MODE="$MODE" RUNNER_OS=$RUNNER_OS "$RUNNER_TEMP/env/bin/python" -E -m unittest \\
      ${{ steps.first.outputs.flag }}
- run: test -f .git/HEAD && { ! command -v git || git diff --exit-code; }
- run: notify ${{ secrets.HOOK }}
- run: no-such-program
"""
    files, fix = {"calc.py": RED, "test_calc.py": TEST}, {"calc.py": File(FIXED.encode())}
    with running(kind, tmp_path, TELLS + steps, files) as runner:
        red = runner.run({})
        with runner.fresh() as fresh:
            green = fresh.run(fix)
        quick = runner.run(fix, [ADD])

    assert red.failed == {ADD} and red.results[ADD].step == "check: Tests", red.output
    assert not green.failed and green.complete, green.output
    assert list(statuses(green).values()) == [Status.PASSED] * 7 + [Status.SKIPPED] * 2
    assert [result.message[:20] for result in green.results.values()][-2:] == [
        "it needs secrets.HOO",
        "a program is missing",
    ]
    assert quick.passed == {ADD} and "test_add (" in quick.output


@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_an_installed_copy_is_traced_as_the_source_and_rebuilt_from_a_patch(kind, tmp_path):
    steps = "\n- run: uv pip install --system .\n- run: python -I -m unittest discover -s tests"
    files = PROJECT | {"src/calc/__init__.py": RED, "tests/test_calc.py": TEST_ADD}
    fix = {"src/calc/__init__.py": File(FIXED.encode())}
    unbuildable = fix | {"backend.py": File(b"raise SystemExit(1)")}
    with running(kind, tmp_path, steps, files) as runner:
        red = runner.run({}, coverage=True)

        assert red.failed == {ADD} and red.coverage[ADD]["src/calc/__init__.py"] == {2}
        assert runner.run(fix, [ADD]).passed == {ADD}
        assert not runner.run(fix).failed
        assert runner.run(unbuildable).failed == {"check: uv pip install --system ."}


@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_later_runs_get_only_what_the_first_downloaded(kind, tmp_path):
    [wheel] = make_wheel(tmp_path / "wheels", "helper", {"helper.py": ""}).iterdir()
    files = {"calc.py": RED, "test_calc.py": "import helper\n" + TEST_ADD}
    with index_server(is_private=False) as server:
        server.publish("helper", wheel)
        server.serve("/data.txt", "fetched")
        url = server.url
        steps = f"""
- name: Download
  run: |
    python -c 'import urllib.request as r; r.urlretrieve("{url}/data.txt", "data")'
    echo SEEN=$(cat data) >> $GITHUB_ENV
- run: pip install --force-reinstall helper
- run: test $SEEN = fetched -a -f data && python -m unittest
"""
        index = {"PIP_INDEX_URL": f"{url}/simple", "PIP_FIND_LINKS": "", "UV_HTTP_RETRIES": "0"}
        with running(kind, tmp_path, steps, files, index) as runner:
            red = runner.run({})
            with closing(WarmPool(runner, red)) as pool:
                trial = pool.run(Job({"calc.py": File(FIXED.encode())}, [ADD], 10))

    assert list(statuses(red).values()) == [Status.SKIPPED, Status.PASSED, Status.FAILED]
    assert "cannot run again offline" in red.results["check: Download"].message
    assert trial.run.passed == {ADD} and trial.way is not Way.COLD, trial.why


@pytest.mark.parametrize("kind", [BUBBLEWRAP])
@pytest.mark.parametrize(("has_dates", "version"), [(True, "1"), (False, "2")])
def test_packages_are_as_old_as_the_red_run_and_no_lock_says_so(kind, tmp_path, has_dates, version):
    steps = """
- run: uv pip install --system --reinstall helper
- run: uv lock && ! grep exclude-newer uv.lock
"""
    files = {"pyproject.toml": "[project]\nname = 'a'\nversion = '1'"}
    with index_server(is_private=False) as server:
        listed = []
        for number in "12":
            release(server, "helper", number, f"print({number})")
            name = f"helper-{number}-py3-none-any.whl"
            date = {"upload-time": f"202{number}-06-01T00:00:00Z"} if has_dates else {}
            listed.append({"filename": name, "url": f"/files/{name}", "hashes": {}, **date})
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": "helper", "files": listed})
        server.serve("/simple/helper/", page, Content_Type="application/vnd.pypi.simple.v1+json")
        index = {"PIP_INDEX_URL": f"{server.url}/simple", "UV_INDEX_URL": f"{server.url}/simple"}
        with running(kind, tmp_path, steps, files, index, date="2022-01-01T00:00:00Z") as runner:
            run = runner.run({})

            assert set(statuses(run).values()) == {Status.PASSED}, run.results
            assert says(runner.sandbox, "python -c 'import helper'") == version


@pytest.mark.extended
@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_the_configs_test_may_be_tox(kind, tmp_path):
    tox = "[testenv]\nskip_install = true\ncommands = python -m unittest"
    files = {"calc.py": RED, "test_calc.py": TEST_ADD, "tox.ini": tox}
    recipe = with_setup_as_steps(write_files(tmp_path / "seen", files), Recipe(test="tox -e py"))
    with running(kind, tmp_path, recipe.steps, files, {"A": ""}, test=recipe.test) as runner:
        assert runner.run({}).failed == {ADD}
        assert ADD in runner.run({"calc.py": File(FIXED.encode())}).passed


@pytest.mark.parametrize("kind", EVERY[1:])
def test_a_step_reaches_no_server_of_the_hosts_and_sees_no_secret(kind, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        port = server.getsockname()[1]
        visit = f"import urllib.request as r; r.urlopen('http://127.0.0.1:{port}', timeout=5)"
        steps = f"""
- run: python -c "{visit}" || no_proxy= NO_PROXY= python -c "{visit}" || touch refused
- run: env > seen; cat .git/config >> seen
  env: {{OWN: visible}}
"""
        host_env = {"PIP_NO_INDEX": "1", "GITHUB_TOKEN": "hunter2", "OPENAI_API_KEY": "hunter2"}
        with running(kind, tmp_path, steps, {"a.py": ""}, host_env) as runner:
            seen = says(runner.holding({}), "test -f refused; cat seen")

        assert "OWN=visible" in seen and "hunter2" not in seen
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_a_server_that_a_step_starts_is_there_for_the_next(kind, tmp_path):
    visit = "import urllib.request as r; r.urlopen('http://localhost:8123/a.py')"
    steps = f"""
- run: python -m http.server --bind 127.0.0.1 8123 &
- name: Visit
  run: |
    for try in $(seq 100); do python -c "{visit}" && exit; sleep 0.2; done
    false
"""
    with running(kind, tmp_path, steps, {"a.py": ""}) as runner:
        run = runner.run({})
        assert set(statuses(run).values()) == {Status.PASSED}, run.results


@pytest.mark.docker
@pytest.mark.extended
def test_an_image_gets_the_system_packages_and_no_step_gets_root(tmp_path):
    steps = """
- run: sudo apt-get update && sudo apt-get install -y hello
- run: hello && test $(id -u) != 0 && ! touch /usr/mine
"""
    with running("image", tmp_path, steps, {"a.py": ""}) as runner:
        run = runner.run({})
        assert set(statuses(run).values()) == {Status.PASSED}, run.results


@pytest.mark.docker
@pytest.mark.extended
def test_an_image_gets_the_jobs_second_toolchain(tmp_path):
    steps, wanted = "\n- run: go version", {"python": "3", "toolchains": {"Go": "1.2"}}
    with running("image", tmp_path, steps, {"a.py": ""}, **wanted) as runner:
        assert set(statuses(runner.run({})).values()) == {Status.PASSED}
        [difference] = runner.environment.facts.unlike_ci
        assert difference.startswith("on Go 1.") and difference.endswith("not 1.2")


@pytest.mark.parametrize(
    ("language", "named", "files", "tag"),
    [
        ("Node", "22.x", {".nvmrc": "20"}, "22"),
        ("Node", "", {".nvmrc": "v20.11.0\n"}, "20.11.0"),
        ("Node", "lts/*", {}, ""),
        ("Go", "", {"go.mod": "module m\ngo 1.21\ntoolchain go1.23.4\n"}, "1.23"),
        ("Rust", "stable", {}, ""),
        ("Rust", "", {"rust-toolchain.toml": '[toolchain]\nchannel = "1.80.1"'}, "1.80.1"),
    ],
)
def test_an_images_tag_is_the_version_that_the_job_or_the_repo_names(
    tmp_path, language, named, files, tag
):
    recipe = Recipe(toolchains={language: named})

    assert language_named(language).version_for(write_files(tmp_path, files), recipe) == tag
