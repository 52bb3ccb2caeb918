import json
import re

import pytest
import yaml
from click.testing import CliRunner

from selfdebug.bot.cli.main import cli
from selfdebug.bot.config import Config, load_config, parse_config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github.workflow import DEFAULT_ACTION
from selfdebug.bot.setup import scaffold
from selfdebug.bot.setup.doctor import check_workflow
from selfdebug.bot.setup.scaffold import UNKNOWN, Origin, origin_from
from selfdebug.bot.setup.workflows import parse_workflow
from selfdebug.sandbox.contract import Recipe
from selfdebug.sandbox.languages.python.guess import guess_python
from tests.support.actionlint import actionlint
from tests.support.repos import git, make_repo, write_files
from tests.support.shared import PROJECT, SHARED

WORKFLOW, CONFIG = ".github/workflows/selfdebug.yml", ".github/selfdebug.yml"
ACTION = "acme/selfdebug@v1"
SHA = "0123456789" * 4
HOSTILE = [
    'a: "b" # c',
    "it's [C++] *all*?",
    "!not",
    "x\n    types: [requested]",
    "back\\slash",
    "true",
    "%{action}",
    "::error::Tëst 🧪\u2028\x1b[2J",
    "${{ secrets.OPENAI_API_KEY }}",
]


def workflow(name="CI", run="pytest", on="push"):
    head = f"name: {json.dumps(name, ensure_ascii=False)}\n" if name else ""
    head = head.replace("\u2028", "\\u2028")
    return f"{head}on: {on}\njobs:\n  a:\n    steps:\n      - run: {json.dumps(run)}\n".encode()


def add(repo, **workflows):
    return write_files(repo, {f".github/workflows/{n}.yml": w for n, w in workflows.items()})


def init(repo, *args, action=ACTION):
    args = ["init", str(repo), "--action", action, *args]
    done = CliRunner().invoke(cli, args, standalone_mode=False, catch_exceptions=False)
    return done.return_value, done.output


def written(repo):
    return yaml.load((repo / WORKFLOW).read_text("utf-8"), yaml.BaseLoader)


def watched(repo):
    patterns = written(repo)["on"].get("workflow_run", {}).get("workflows", [])
    return [re.sub(r"\\(.)", r"\1", pattern) for pattern in patterns]


def files(repo):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in repo.rglob("*") if p.is_file()}


def test_the_program_writes_both_files_and_says_what_is_next(selfdebug, stats):
    add(stats, ci=workflow(), lint=workflow("Lint", "ruff check tests"))

    done = selfdebug("init", "--model", "m-1", "--action", ACTION, cwd=stats / "tests")

    assert done.returncode == 0, done.stderr
    assert watched(stats) == ["CI"]
    [step] = written(stats)["jobs"]["repair"]["steps"]
    assert (step["uses"], step["with"]["model"]) == (ACTION, "m-1")
    assert load_config(stats) == Config()
    assert "acme/selfdebug/v1/selfdebug.schema.json" in (stats / CONFIG).read_text()
    steps = done.stdout.partition("Next:")[2]
    assert all(words in steps for words in ("OPENAI_API_KEY", "Allow GitHub Actions", "Commit"))


def test_the_commented_guesses_are_right_once_uncommented(stats):
    init(stats)
    keys = re.findall(r"(?m)^# (\w+:.*|- .*|  .*)$", (stats / CONFIG).read_text())

    config = parse_config("\n".join(keys).encode())

    assert config.recipe == guess_python(stats, Recipe()).recipe


def test_a_monorepo_is_offered_its_projects_and_not_one_run_of_all_tests(tmp_path):
    project = {"pyproject.toml": "", "test_a.py": "def test_a(): pass"}
    files = {f"{folder}/{name}": text for folder in "ab" for name, text in project.items()}
    init(repo := make_repo(tmp_path, files))
    keys = re.findall(r"(?m)^# (\w+:.*|- .*|  .*)$", (repo / CONFIG).read_text())

    config = parse_config("\n".join(keys).encode())

    assert ([each.directory for each in config.projects], config.test) == (["a", "b"], "")


def test_a_project_inside_a_repo_is_pinned(tmp_path):
    project = {"api/pyproject.toml": "", "api/test_a.py": "def test_a(): pass"}
    repo = make_repo(tmp_path, project)

    init(repo / "api")

    assert load_config(repo) == Config(directory="api")


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_second_run_changes_nothing(stats, ending):
    init(add(stats, ci=workflow()))
    (stats / WORKFLOW).write_bytes((stats / WORKFLOW).read_bytes().replace(b"\n", ending))
    before = files(stats)

    code, output = init(stats, "--force")

    assert (code, output.count("is up to date"), files(stats)) == (0, 2, before)


@pytest.mark.parametrize("suffix", ["yml", "yaml"])
def test_only_force_replaces_a_workflow_and_nothing_replaces_a_config(stats, suffix):
    own, config = f".github/workflows/selfdebug.{suffix}", f".github/selfdebug.{suffix}"
    write_files(stats, {own: "mine: [", config: "roudns: 2\n"})
    before = files(stats)

    code, output = init(stats)
    assert (code, files(stats)) == (1, before)
    assert "--force" in output and "did you mean 'rounds'" in output

    assert init(stats, "--force")[0] == 0
    assert ACTION in (stats / own).read_text()
    assert (stats / config).read_text() == "roudns: 2\n"
    assert files(stats).keys() == before.keys()


def test_tests_are_found_behind_self_references_and_in_parallel_groups(stats):
    def named(name, job):
        return f"name: {name}\non: push\njobs:\n  a: {job}\n"

    add(
        stats,
        a=named("Action", "{steps: [{uses: $/.github/actions/run-tests}]}"),
        b=named("Caller", "{uses: $/.github/workflows/inner.yml}"),
        c=named("Group", "{steps: [{parallel: [{run: ls}, {run: pytest}]}]}"),
        d=named("Lint", "{steps: [{parallel: [{run: ruff check}]}, {wait-all: }]}"),
        inner=workflow("Inner", on="workflow_call"),
    )

    assert init(stats, action="$/tools/selfdebug")[0] == 0

    assert watched(stats) == ["Action", "Caller", "Group"]
    assert written(stats)["jobs"]["publish"]["steps"][0]["uses"] == "$/tools/selfdebug"


def test_workflows_go_by_the_names_that_github_gives_them(stats):
    caller = (
        "name: Gate\non: [pull_request]\njobs:\n  a:\n    uses: ./.github/workflows/inner.yml\n"
    )
    add(
        stats,
        bare=workflow(""),
        broken="jobs: [",
        caller=caller,
        inner=workflow("Inner", on="workflow_call"),
        release=workflow("Release", on="{push: {tags: ['v*']}}"),
        twin=workflow("Gate").decode().encode("utf-16"),
    )

    code, output = init(stats)

    assert (code, watched(stats)) == (0, [".github/workflows/bare.yml", "Gate"])
    assert "skipped a workflow: .github/workflows/broken.yml" in output


@pytest.mark.parametrize(
    ("run", "tests"),
    [
        ("pip install . && python -m pytest -q", True),
        ("uv run --group dev tox", True),
        ("nox -s lint tests", True),
        ("coverage run manage.py test", True),
        ("bash scripts/run_tests.sh", True),
        ("make coverage", True),
        ("go test ./...", True),
        ("pip install \\\n  pytest tox", False),
        ("tox -e lint", False),
        ("test -f dist/a.whl # pytest", False),
        ("twine upload -r testpypi dist/*", False),
        ("docker pull app:latest", False),
        ("python -m mypy src tests", False),
    ],
)
def test_a_command_that_runs_tests_is_told_from_one_that_names_them(run, tests):
    assert parse_workflow(workflow(run=run), "ci.yml").runs_tests is tests


@pytest.mark.shared
def test_real_test_workflows_are_recognised_by_their_steps_alone():
    paths = sorted((SHARED / "data/workflows").glob("*.y*ml"))
    missed = []
    for path in paths:
        document = yaml.load(path.read_text("utf-8"), yaml.BaseLoader)
        assert parse_workflow(path.read_bytes(), path.name).name == document["name"]
        jobs = enumerate(document["jobs"].values())
        bare = {"on": document["on"], "jobs": {n: {"steps": j.get("steps")} for n, j in jobs}}
        found = parse_workflow(yaml.safe_dump(bare).encode(), "ci.yml")
        missed += [] if found.runs_tests and found.on_branches else [path.name]

    assert paths and missed == []


def test_an_empty_repo_gets_a_workflow_and_is_told_what_is_missing(tmp_path):
    git(tmp_path, "init", "--quiet")

    code, output = init(tmp_path)

    assert (code, watched(tmp_path), load_config(tmp_path)) == (0, [], Config())
    assert "no workflow here runs tests" in output and "no tests found" in output


def test_hostile_names_stay_names(stats):
    add(stats, **{f"w{n}": workflow(name) for n, name in enumerate(HOSTILE)})

    _, output = init(stats)

    assert watched(stats) == HOSTILE[:-1] and "holds an expression" in output
    assert written(stats)["on"]["workflow_run"]["types"] == ["completed"]
    assert "\x1b" not in output and "\n::" not in output
    assert check_workflow(stats).status == "ok"


@pytest.mark.parametrize("names", [[], ["CI", ""], HOSTILE], ids=["none", "usual", "hostile"])
def test_actionlint_passes(stats, names):
    add(stats, **{f"w{n}": workflow(name) for n, name in enumerate(names)})
    init(stats, "--model", "org/m: 1", "--base-url", "https://llm.example/v1?api-version=1")

    actionlint(WORKFLOW, cwd=stats)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--action", "a/b@v1\n  run: x"], "not an action"),
        (["--base-url", "llm.example"], "not a URL"),
        (["--base-url", "https://me:hunter2@llm.example"], "holds a credential"),
        (["--base-url", "https://llm.example/v1?api_key=hunter2"], "holds a credential"),
    ],
)
def test_bad_flags_write_nothing(stats, args, words):
    with pytest.raises(SelfdebugError, match=words) as caught:
        init(stats, *args)

    assert "hunter2" not in str(caught.value) and not (stats / ".github").exists()


def test_nothing_is_written_through_a_link_or_over_a_file(stats, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (stats / ".github").symlink_to(outside)
    with pytest.raises(SelfdebugError, match="leads out of the repo"):
        init(stats, "--force")
    assert list(outside.iterdir()) == []

    (stats / ".github").unlink()
    (stats / ".github").write_text("a file")
    with pytest.raises(SelfdebugError, match="cannot write"):
        init(stats)


def test_enterprise_server_gets_its_variant(stats, monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.corp.example")

    init(stats)

    assert "uses: acme/selfdebug/action/enterprise@v1" in (stats / WORKFLOW).read_text()


@pytest.mark.parametrize("action", ["", DEFAULT_ACTION, "OWNER/REPO@COMMIT"])
def test_no_placeholder_is_written(stats, monkeypatch, action):
    monkeypatch.setattr(scaffold, "own_origin", lambda: origin_from(""))

    with pytest.raises(SelfdebugError, match="--action OWNER/REPO@COMMIT"):
        init(stats, action=action)

    assert not (stats / ".github").exists()


def test_what_the_workflow_lacks_is_an_exit_code(stats, monkeypatch):
    monkeypatch.setattr(scaffold, "own_origin", lambda: Origin(ACTION, "Push it."))

    status, output = init(stats, "--base-url", "http://localhost:11434/v1", action="")

    assert status == 1 and "Missing: Push it." in output and "runs-on" in output


def test_doctor_finds_a_placeholder_and_an_old_workflow(stats):
    old = (PROJECT / "tests/stories/first_release_workflow.yml").read_text()
    add(stats, ci=workflow(), selfdebug=old)
    placeholder = check_workflow(stats)
    add(stats, selfdebug=old.replace(DEFAULT_ACTION, ACTION))
    outdated = check_workflow(stats)

    assert (placeholder.status, outdated.status) == ("problem", "warning")
    assert "placeholder" in placeholder.detail and "init --force" in outdated.remedy


def test_ci_that_selfdebug_cannot_start_is_named(stats):
    add(stats, a=workflow("A"), b=workflow("B", on="[push, workflow_dispatch]"))

    said = init(stats)[1]

    assert "a.yml on its pull requests, as it has no `workflow_dispatch` trigger" in said
    assert "b.yml on its pull requests, as it lacks read-only `permissions`" in said


@pytest.mark.parametrize(
    ("url", "commit", "action"),
    [
        ("https://me:secret@github.com/acme/bot.git", SHA, f"acme/bot@{SHA}"),
        ("ssh://git@github.com/acme/bot", SHA, f"acme/bot@{SHA}"),
        ("https://github.com/acme/bot/archive/refs/tags/v1.2.tar.gz", "", "acme/bot@v1.2"),
        ("https://git.example/acme/bot.git", SHA, DEFAULT_ACTION),
        ("file:///no/such/folder", "", DEFAULT_ACTION),
    ],
)
def test_the_action_is_where_selfdebug_was_installed_from(url, commit, action):
    note = {"url": url} | ({"vcs_info": {"vcs": "git", "commit_id": commit}} if commit else {})

    assert origin_from(json.dumps(note)).action == action


def test_the_action_is_the_commit_of_selfdebugs_clone(tmp_path):
    clone = make_repo(tmp_path / "my clone", {"inner/a": ""})
    head = git(clone, "rev-parse", "HEAD")

    def found(folder=clone):
        return origin_from(json.dumps({"url": folder.as_uri(), "dir_info": {}}))

    assert found() == UNKNOWN
    git(clone, "remote", "add", "origin", "git@github.com:acme/bot.git")
    assert found().action == f"acme/bot@{head}" and "Push" in found().doubt
    git(clone, "update-ref", "refs/remotes/origin/main", head)
    assert found() == Origin(f"acme/bot@{head}")
    assert found(clone / "inner") == UNKNOWN
