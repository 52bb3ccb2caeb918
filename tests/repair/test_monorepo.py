import json
import re
import shlex
from unittest.mock import Mock, PropertyMock

import pytest

from selfdebug.bot.ci.failed_job import CIJob, logged_job
from selfdebug.bot.ci.logs.findings import Report
from selfdebug.bot.config import Config, parse_config
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.views import pull_request_body
from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.whole_ci import Begun, WholeCI
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Proof
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.monorepo import layout_of
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File, SandboxError
from selfdebug.sandbox.runner.rebuilds import RebuildFailed
from tests.support.model import edit
from tests.support.repos import commit, git, make_repo

BUG = "    return int(amount * 100)"
FILES = {
    "libs/money/money.py": f"def cents(amount):\n{BUG}\n",
    "libs/money/test_money.py": """
        from money import cents

        def test_rounds():
            assert cents(19.99) == 1999
        """,
    "apps/till/test_till.py": """
        import os
        from money import cents

        def test_refund():
            assert cents(-2.5) == int(os.environ["REFUND"])
        """,
    "apps/blog/test_blog.py": "def test_blog():\n    assert 'a'.upper() == 'A'\n",
}
CONFIG = b"""
projects:
  - directory: apps/blog
    setup: []
    test: python -m pytest
  - directory: apps/till
    setup: []
    test: python -m pytest
    env: {PYTHONPATH: ../../libs/money, REFUND: -250}
  - directory: libs/money
    setup: []
    test: python -m pytest
"""
FIX = edit("libs/money/money.py", BUG, "    return round(amount * 100)", "It truncates.")
BREAKS_TILL = edit("libs/money/money.py", BUG, "    return int(amount * 100 + 0.5)", "Add a half.")


def repaired(repo, settings, task):
    said = []
    with Workspace(repo, parse_config(CONFIG), settings, Observer(say=said.append)) as workspace:
        return repair(workspace, task), "\n".join(said)


@pytest.mark.slow
def test_only_the_projects_that_a_failure_or_a_patch_touches_are_run(tmp_path, settings, model):
    model.will_reply(BREAKS_TILL, FIX)
    reported = (Failure(test="test_money.py::test_rounds", message=""),)

    record, said = repaired(make_repo(tmp_path, FILES), settings, Task(reported=reported))

    assert [past.verdict for past in record.rounds] == ["regressed", "proven"]
    assert "apps/till/test_till.py::test_refund" in record.rounds[0].feedback
    assert (record.proof.projects, record.proof.suite_ran) == (("apps/till",), 2)
    assert "apps/blog" not in said
    assert "includes the tests of `apps/till`" in pull_request_body(record, branch="b")


def test_a_survey_of_the_whole_repo_finds_each_projects_failures(tmp_path, settings):
    repo = make_repo(tmp_path, FILES)
    commit(repo, {"apps/blog/test_blog.py": "def test_blog():\n    assert 'a'.upper() == 'a'\n"})

    with Workspace(repo, parse_config(CONFIG), settings) as workspace:
        survey = workspace.baseline(Task(watched=("apps/blog/test_blog.py::test_blog",)))

    assert [cause.tests for cause in survey.causes] == [
        ("apps/blog/test_blog.py::test_blog",),
        ("libs/money/test_money.py::test_rounds",),
    ]


WORKFLOW = """
    on: push
    jobs:
      test:
        defaults: {run: {working-directory: libs/money}}
        env: {PYTHONPATH: nowhere}
        steps: [run: python gone.py, run: python -m pytest -q]
    """
RED = "FAILED test_money.py::test_rounds - assert 1998 == 1999\n1 failed in 0.01s"


@pytest.mark.extended
def test_red_ci_in_one_project_ends_in_a_pull_request_that_can_be_replayed(
    github, model, bot, selfdebug, tmp_path
):
    config = CONFIG.removesuffix(b"    test: python -m pytest\n")
    files = {".github/workflows/ci.yml": WORKFLOW, ".github/selfdebug.yml": config}
    repo, records = github.create_repo("acme/shop", FILES | files), []
    model.will_reply(FIX)

    event = repo.fail_ci(RED, command="python -m pytest -q", python=None)
    handover = bot.run(repo, event, observer=Observer(saved=records.append))

    assert handover.outcome == "fixed", handover.summary
    assert (records[-1].proof.projects, records[-1].caveats) == (("apps/till",), ())
    [pull], clone = repo.pulls, repo.clone(tmp_path / "clone")
    git(clone, "fetch", str(repo.git_dir), pull.head)
    words = shlex.split(re.search(r"selfdebug (verify .*)", pull.body)[1])
    assert {"--directory", "--job", "--test"} <= set(words)
    done = selfdebug(*words, *selfdebug.sandbox, "--json", cwd=clone)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["proof"]["projects"] == ["apps/till"]


@pytest.mark.slow
def test_a_project_that_cannot_run_stops_no_other_but_is_never_green(github, model, bot):
    config = CONFIG.replace(b"python -m pytest", b"no-such-runner", 1)
    repo = github.create_repo("acme/shop", FILES | {".github/selfdebug.yml": config})
    model.will_reply(FIX)

    red = bot.run(repo, repo.schedule())
    repo.push("main", {"libs/money/money.py": repo.read(repo.pulls[0].head, "libs/money/money.py")})
    green = bot.run(repo, repo.schedule())

    assert (red.outcome, green.outcome) == ("fixed", "error")
    for text in (red.summary, green.summary, repo.issues[-1].body):
        assert "Project apps/blog: no tests ran" in text


def prove_beside(other, *, as_job):
    other.configure_mock(name="api", config=Config(directory="api"), has_baseline=True)
    home = Mock(config=Config(), stands_for_its_job=False)
    home.surroundings.settings_of.return_value = []
    baseline = Mock(lacking={}, suite=Mock(results={}))
    counts = ("red_runs", "green_runs", "suite_ran", "suite_total", "passed_before", "hunks_needed")
    proof = Proof(tests=(), files=(), tree="", **dict.fromkeys(counts, 0))
    whole = WholeCI(home, lambda: baseline, lambda _: [other] * (not as_job), [other] * as_job)
    return whole.prove(Proven(changes={"core/setup.py": File(b"")}, proof=proof), Begun(1, 0))


@pytest.mark.parametrize("as_job", [False, True])
def test_a_patch_that_breaks_a_neighbours_install_is_rejected(as_job):
    runner = Mock(fresh=Mock(side_effect=RebuildFailed("the install fails: no such version")))

    result = prove_beside(Mock(runner=runner), as_job=as_job)

    assert result.verdict == "regressed"
    assert "api: With the patch applied, the install fails" in result.feedback


@pytest.mark.parametrize("as_job", [False, True])
def test_what_runs_only_without_the_patch_is_a_doubt(as_job):
    runner = Mock(fresh=Mock(side_effect=SandboxError("the database died")))

    [doubt] = prove_beside(Mock(runner=runner), as_job=as_job).doubts

    assert doubt.endswith("api: the database died")


@pytest.mark.parametrize("as_job", [False, True])
def test_only_a_job_that_never_runs_here_is_left_to_ci(as_job):
    other = Mock()
    type(other).unpatched = PropertyMock(side_effect=SandboxError("it needs Docker"))

    result = prove_beside(other, as_job=as_job)

    assert [job.note for job in result.proof.jobs] == ["it needs Docker"] * as_job
    assert bool(result.doubts) is not as_job


UNCONFIGURED = {
    "README.md": "",
    "api/pyproject.toml": '[project]\nname = "api"\ndependencies = ["shop_core>=1"]\n',
    "api/tests/test_api.py": "",
    "api/tests/data/demo/setup.py": "",
    "core/pyproject.toml": '[project]\nname = "shop-core"\n',
    "core/requirements.txt": "-e ../base\n",
    "core/test_core.py": "",
    "base/setup.py": "",
    "engine/Cargo.toml": '[package]\nname = "engine"\n',
    "engine/src/lib.rs": "#[test]\nfn works() {}\n",
    "examples/one/pyproject.toml": "",
    "examples/one/test_one.py": "",
}


def layout(files, **keys):
    found = layout_of(Config.model_validate(keys), SourceTree.of(files))
    return {config.directory: set(uses) for config, _, uses in found}


def test_projects_and_what_they_use_are_found_without_config():
    assert layout(UNCONFIGURED) == {
        "api": {"api", "core", "base"},
        "core": {"core", "base"},
        "engine": {"engine"},
    }
    assert next(iter(layout(UNCONFIGURED, directory="engine"))) == "engine"


def test_a_root_in_another_language_hides_no_project():
    files = UNCONFIGURED | {"Cargo.toml": ""}

    assert list(layout(files)) == ["api", "core", "engine"]
    assert list(layout(files | {"tests/whole.rs": ""})) == ["", "api", "core"]


@pytest.mark.parametrize(("more", "keys"), [({"pyproject.toml": ""}, {}), ({}, {"test": "make"})])
def test_a_root_with_its_own_manifest_or_command_is_one_project(more, keys):
    assert layout(UNCONFIGURED | more, **keys) == {"": {""}}


def test_a_command_for_one_project_does_not_reach_the_others():
    keys = {"directory": "api", "test": "pytest -x", "python": "3.12", "env": {"A": "1"}}
    projects = [{"directory": "api", "test": "tox"}, {"directory": "core", "env": {"B": "2"}}]
    config = Config.model_validate(keys | {"projects": projects})

    (api, *_), (core, *_) = layout_of(config, SourceTree.of(UNCONFIGURED))

    assert (api.test, core.test) == ("pytest -x", "")
    assert (core.python, core.env) == ("3.12", {"A": "1", "B": "2"})


LISTED = [{"directory": "api"}, {"directory": "core", "setup": "make", "checks": "mypy ."}]


@pytest.mark.parametrize("projects", [[], LISTED])
@pytest.mark.parametrize(("folder", "home"), [("core", "core"), ("core/src", "core"), ("", "")])
def test_only_the_project_in_which_the_job_ran_has_the_job(projects, folder, home):
    job = CIJob(workflow="ci.yml", name="a", command="pytest", env={"LOGGED": "1"})
    config = Config(env={"OWN": "1"}, projects=projects)

    found = layout_of(config, SourceTree.of(UNCONFIGURED), job, folder)

    (first, its_job, _), *others = found
    assert (first.directory, first.test, its_job) == (home, "", job)
    if projects and home:
        assert (first.setup, first.checks) == (("make",), ("mypy .",))
    assert {own.directory for own, *_ in others} & {"api", home} == {"api"}
    assert all((its, own.test, own.env) == (None, "", {"OWN": "1"}) for own, its, _ in others)


def test_the_command_of_a_bare_log_does_not_make_the_root_a_project():
    job = logged_job(Report(test_command="pytest -q"))

    def commands(files):
        found = layout_of(Config(), SourceTree.of(files), job)
        return {own.directory: its.command for own, its, _ in found}

    assert commands(UNCONFIGURED) == {"api": "", "core": "", "engine": ""}
    assert commands({"test_a.py": ""}) == {"": "pytest -q"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("projects: [api]", "- directory: api"),
        ("projects:\n  api: {test: x}", "- directory: api"),
        ("projects: [{directory: api, tset: x}]", "did you mean 'test'"),
        ("projects: [{directory: api}, {directory: api/}]", "of its own"),
        ("projects: [{directory: ../api}]", "inside the repo"),
        ("projects: [{directory: nowhere}]", "'nowhere' is not a folder"),
    ],
)
def test_a_wrong_list_of_projects_names_its_fault(text, words):
    with pytest.raises(ConfigError, match=words):
        layout_of(parse_config(text.encode()), SourceTree.of(UNCONFIGURED))
