import json
import os
from pathlib import Path

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.github.workflow import render_workflow
from selfdebug.bot.settings import Settings
from selfdebug.bot.setup import doctor as machine
from selfdebug.bot.setup.doctor import examine, ok
from tests.support import jobs
from tests.support.repos import git, make_repo, write_files
from tests.support.runs import STATS

WORKFLOW, CONFIG = ".github/workflows/selfdebug.yml", ".github/selfdebug.yml"
CI = ".github/workflows/ci.yml"
STEPS = "on: push\njobs:\n  a:\n    steps:\n      - run: pytest\n"
OWN = render_workflow(workflows=["CI"], action="acme/selfdebug@v1")
KEY = "local-0123456789abcdefKEY"


@pytest.fixture
def repo(github):
    return github.create_repo("acme/stats", STATS | {CI: f"name: CI\n{STEPS}", WORKFLOW: OWN})


@pytest.fixture
def clone(repo, tmp_path):
    return repo.clone(tmp_path / "clone")


@pytest.fixture
def environ(github):
    roots = {"GITHUB_API_URL": github.api_url, "GITHUB_SERVER_URL": github.server_url}
    return roots | {"GITHUB_TOKEN": github.token("acme")}


@pytest.fixture
def doctor(clone, environ, monkeypatch):
    """Every check but the sandbox's, which the tests of the whole program start for real."""
    monkeypatch.setattr(machine, "check_engine", lambda config, settings: ok("not started"))

    def run(path=clone, **more):
        return dict(examine(path, Settings.from_environ(os.environ | environ | more)))

    return run


def problems(findings):
    found = {name: f for name, f in findings.items() if f.status == "problem"}
    assert all(finding.remedy for finding in findings.values() if finding.status != "ok")
    return {name: f"{finding.detail}; {finding.remedy}" for name, finding in found.items()}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_sound_set_up_passes_and_nothing_changes(selfdebug, github, model, clone, environ):
    model.will_reply("OK")
    before = files(clone)

    done = selfdebug("doctor", clone, *selfdebug.sandbox, *selfdebug.scripted, "--json", **environ)

    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (done.returncode, report["ok"]) == (0, True), done.stdout
    engine = checks.pop("engine")
    assert "ran Python 3." in engine["detail"] or selfdebug.sandbox[1] == "none"
    assert {check["status"] for check in checks.values()} == {"ok"}
    assert checks["token"]["detail"] == "acme can push to acme/stats"
    assert (len(model.requests), github.writes, files(clone)) == (1, [], before)
    assert list(Path(os.environ["SELFDEBUG_HOME"]).iterdir()) == []


@pytest.mark.docker
def test_docker_is_really_started(selfdebug, stats):
    done = selfdebug("doctor", stats, "--sandbox", "docker")

    assert done.returncode == 0, done.stdout
    assert "docker ran Python 3." in done.stdout


def test_every_problem_gets_its_line_and_no_secret_is_shown(
    selfdebug, github, model, clone, environ, tmp_path
):
    write_files(clone, {CONFIG: "roudns: 3", CI: f"name: ci\n{STEPS}"})
    github.expire(environ["GITHUB_TOKEN"])
    model.api_key = "another"
    env = environ | {"OPENAI_API_KEY": KEY, "DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}

    done = selfdebug("doctor", clone, "--sandbox", "docker", *selfdebug.scripted, **env)

    lines = {line.split()[1]: line for line in done.stdout.splitlines() if line[:7] == "problem"}
    remedies = {
        "engine": "start one",
        "config": "did you mean 'rounds'",
        "model": "set OPENAI_API_KEY",
        "workflow": "write 'ci'",
        "token": "set GITHUB_TOKEN",
    }
    assert (done.returncode, lines.keys()) == (1, remedies.keys()), done.stdout
    assert all(remedy in lines[name] for name, remedy in remedies.items())
    assert (
        "Not checked: default branch, archived" in done.stdout and "see `token`" not in done.stdout
    )
    assert not any(s in done.stdout + done.stderr for s in (KEY, environ["GITHUB_TOKEN"]))


def test_without_a_token_or_a_remote_no_server_is_asked(doctor, github, clone):
    no_token = doctor(GITHUB_TOKEN="")
    git(clone, "remote", "remove", "origin")
    no_remote = doctor()

    assert github.requests == []
    for findings in (no_token, no_remote):
        assert problems(findings) == {}
        assert {findings[name].status for name in ("model", "token", "issues")} == {"warning"}
    assert "no remote" in no_remote["token"].detail


def test_a_folder_that_is_no_repo_leaves_the_other_checks(doctor, model, tmp_path):
    model.will_reply("OK")

    findings = doctor(tmp_path / "absent", SELFDEBUG_MODEL="m", OPENAI_BASE_URL=model.url)

    assert list(problems(findings)) == ["repo"]
    assert (findings["model"].status, findings.keys()) == ("ok", doctor().keys())


def test_a_check_that_crashes_hides_no_other(doctor, monkeypatch):
    def crash(config, settings):
        raise RuntimeError(f"with {KEY}")

    monkeypatch.setattr(machine, "check_engine", crash)

    findings = doctor(OPENAI_API_KEY=KEY)

    assert list(problems(findings)) == ["engine"] and findings["signatures"].status == "ok"
    assert KEY not in findings["engine"].detail


@pytest.mark.parametrize(
    ("login", "scopes", "words"),
    [
        ("stranger", {}, "stranger may not push"),
        ("maintainer", {"contents": "read"}, "contents: write"),
        ("github-actions[bot]", {"contents": "read"}, "github-actions[bot] cannot push"),
    ],
)
def test_a_token_that_cannot_push_is_a_problem(doctor, github, login, scopes, words):
    found = problems(doctor(GITHUB_TOKEN=github.token(login, **scopes)))

    assert list(found) == ["token"] and words in found["token"]


def test_each_setting_of_the_repo_is_judged(doctor, repo, github):
    repo.settings.actions_may_open_pulls = repo.settings.has_issues = False
    repo.settings.signatures_required = True

    admin, bot = doctor(), doctor(GITHUB_TOKEN=github.token())

    assert list(problems(admin)) == ["pull requests"]
    assert "Allow GitHub Actions" in admin["pull requests"].remedy
    assert (admin["issues"].status, admin["signatures"].status) == ("warning", "warning")
    assert problems(bot) == {} and "unknown" in bot["pull requests"].detail
    assert bot["signatures"].status == "ok"
    repo.settings.archived = True
    assert "unarchive" in problems(doctor())["archived"]


def test_the_workflow_must_be_on_the_default_branch(doctor, repo, clone):
    repo.push("main", {WORKFLOW: OWN + "# newer\n"})
    assert "another version" in doctor()["default branch"].detail

    repo.push("main", {WORKFLOW: None})
    assert list(problems(doctor())) == ["default branch"]

    (clone / WORKFLOW).unlink()
    findings = doctor()
    assert problems(findings) == {} and "selfdebug init" in findings["workflow"].remedy


@pytest.mark.parametrize(
    ("changes", "name", "status", "words"),
    [
        ({WORKFLOW: "on: ["}, "workflow", "problem", "line 1"),
        ({WORKFLOW: OWN.replace('"CI"', '"C*"')}, "workflow", "ok", "listens to C*"),
        ({WORKFLOW: render_workflow(workflows=[], action="./")}, "workflow", "warning", "red CI"),
        ({CI: "jobs: ["}, "workflow", "warning", f"unless {CI}"),
        ({CONFIG: "directory: gone"}, "recipe", "problem", "no folder 'gone'"),
        ({CONFIG: "test: make it\nsetup: []"}, "recipe", "ok", "test `make it`, setup none"),
        ({CONFIG: "programmer: model"}, "model", "problem", "needs a model"),
        ({CONFIG: "model: m"}, "model", "problem", "no API key"),
        ({CONFIG: "model: m\nprogrammer: search"}, "model", "ok", "none is used"),
        ({CONFIG: "", ".github/selfdebug.yaml": ""}, "config", "warning", "ignored"),
    ],
)
def test_the_repos_files_are_judged(doctor, clone, changes, name, status, words):
    write_files(clone, changes)

    finding = doctor(GITHUB_TOKEN="")[name]

    assert finding.status == status and words in finding.detail


@pytest.mark.parametrize(
    ("version", "status"),
    [("2.9.5", "problem"), ("2.34.1", "warning"), ("2.39.3 (Apple Git-146)", "ok"), ("3.0", "ok")],
)
def test_gits_version_is_judged(version, status):
    assert machine.judge_git(f"git version {version}").status == status


def test_each_project_of_a_monorepo_has_its_recipe(doctor, tmp_path):
    project = {"pyproject.toml": "", "test_it.py": "def test_it(): pass"}
    files = {f"{name}/{path}": text for name in ("api", "web") for path, text in project.items()}
    step = "      - run: pytest -q\n        working-directory: web\n"
    repo = make_repo(tmp_path / "mono", files | {CI: f"jobs:\n  a:\n    steps:\n{step}"})

    parts = doctor(repo)["recipe"].parts

    shown = [part.value for part in parts if part.key in ("project", "test", "step")]
    assert shown == ["api", "python -m pytest", "web", "pytest -q"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "status", "said"),
    [("true", "ok", "1 test and 2 steps passed"), ("cat /etc/shop.conf", "problem", "shop.conf")],
)
def test_run_tries_the_recipe(settings, tmp_path, first, status, said):
    steps = [f"{first} && touch ready", f"cat ready && {jobs.UNITTEST}"]
    repo = make_repo(tmp_path / "calc", jobs.GREEN | jobs.workflow(test=steps))

    finding = machine.check_run(repo, Config(), settings)

    assert finding.status == status and said in finding.detail
