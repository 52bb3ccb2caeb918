"""What a job's commits share, and with whom they do not."""

import json
import os
from contextlib import contextmanager

import pytest

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import File, Isolation
from selfdebug.sandbox.install.cache import READY
from selfdebug.sandbox.languages.registry import language_named
from tests.support.languages import needs
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.sandboxes import BUBBLEWRAP, says

CI = ".github/workflows/ci.yml"
CRATE = '[package]\nname = "own"\nversion = "0.1.0"\n[dependencies]\n'
# Says what it was lent, spoils that, and leaves a download that is named in the manifest.
PLANTS = """
name=$(sed -n 's/^# //p' Cargo.toml) && downloads=$CARGO_HOME/registry/cache/index
cat $downloads/* >lent || true
for file in $downloads/*; do echo spoilt >$file || true; done
mkdir -p $downloads && echo $name >$downloads/$name
"""


def workflow(*scripts):
    steps = [{"run": script} for script in scripts]
    return {CI: json.dumps({"on": "push", "jobs": {"a": {"steps": steps}}})}


@contextmanager
def job_of(kind, repo, config=None, *, credentials=True, **scopes):
    settings = Settings(
        home=repo.with_name("home"),
        environ=os.environ,
        isolation=Isolation(kind),
        index_credentials=credentials,
    )
    job = CIJob(workflow=CI, name="a", was_run=False)
    with Workspace(repo, config or Config(), settings, job=job, **scopes) as workspace:
        yield workspace.project_for(Task()).runner


@needs("cargo")
@pytest.mark.slow
@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_a_download_serves_only_its_own_repo_and_branch_and_stays_as_it_was(kind, tmp_path):
    repo = make_repo(tmp_path / "repo", workflow(PLANTS, "cargo check") | {"src/lib.rs": ""})

    def lent_to(name, *config, **scopes):
        commit(repo, {"Cargo.toml": f"{CRATE}# {name}\n"})
        with job_of(kind, repo, *config, **scopes) as runner:
            return (runner.environment.machine / "repo/lent").read_text().split()

    assert lent_to("first") == []
    assert lent_to("second") == ["first"]
    assert lent_to("stranger", cache_scope="another repo") == []
    assert lent_to("fork", credentials=False) == []
    assert lent_to("pull", branch="topic") == []
    assert lent_to("model", Config(env={"AMENDED": "1"})) == []
    git(repo, "switch", "--create", "theirs")
    assert lent_to("branch") == []
    git(repo, "switch", "--detach")
    assert lent_to("detached") == lent_to("again") == []
    git(repo, "switch", "main")
    with job_of(kind, repo) as runner:
        assert (runner.environment.machine / "repo/lent").read_text() == "first\n"


@needs("cargo")
@pytest.mark.slow
@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_a_patchs_install_leaves_nothing_for_the_next_commit(kind, tmp_path):
    files = workflow(PLANTS, "cargo check") | {"src/lib.rs": "", "Cargo.toml": f"{CRATE}# first\n"}
    repo = make_repo(tmp_path / "repo", files)
    with job_of(kind, repo) as runner:
        [shelf] = tmp_path.glob("home/cache/environments/*/whole")
        os.utime(shelf.with_name(READY), (0, 0))  # The next install would fill a new one.
        patched = runner.holding({"Cargo.toml": File(f"{CRATE}# patch\n".encode())})
        assert says(patched, "cat $CARGO_HOME/registry/cache/index/patch") == "patch"

    commit(repo, {"src/lib.rs": "\n"})
    with job_of(kind, repo) as runner:
        assert (runner.environment.machine / "repo/lent").read_text() == ""


@needs("cargo")
@pytest.mark.slow
@pytest.mark.parametrize("kind", [BUBBLEWRAP])
def test_the_next_commit_compiles_its_own_crate_and_no_other(kind, tmp_path):
    files = workflow("find $CARGO_TARGET_DIR -name '*own*' >found || :; cargo run -v >log 2>&1")
    files["Cargo.toml"] = CRATE + 'itoa = "1"'
    repo = make_repo(tmp_path / "repo", files)
    hosts = []
    for word in ("first", "second"):
        commit(repo, {"src/main.rs": f'fn main() {{ println!("{word}") }}'})
        with job_of(kind, repo) as runner:
            kept = runner.environment.machine / "repo"
            log, found = (kept / "log").read_text(), (kept / "found").read_text()
            hosts.append(runner.environment.for_patches.known_hosts)

        assert log.endswith(f"{word}\n") and not found
        assert ("Compiling itoa" if word == "first" else "Fresh itoa") in log
    assert hosts[0] == hosts[1]


@pytest.mark.parametrize(
    ("tree", "shares_builds"),
    [
        ({"a.go": 'import "os"\n', "a.s": '#include "textflag.h"\n'}, True),
        ({"c/a.go": '// #include "../x.c"\nimport "C"\n'}, False),
        ({"c/a.s": '#include "../x.inc"\n'}, False),
    ],
)
def test_gos_builds_are_not_shared_where_an_included_file_may_change(tmp_path, tree, shares_builds):
    is_shared = language_named("Go").third_party(tmp_path, write_files(tmp_path, tree))

    assert is_shared("cache/go/00/00-d") == shares_builds
    assert is_shared("store/go/pkg/mod/cache/download/a.zip") and not is_shared("store/go/bin/a")
