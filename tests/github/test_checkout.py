import base64
import hashlib
from threading import Event

import pytest

from selfdebug.bot.errors import ConfigError, EnvironmentFault
from selfdebug.bot.github import checkout, commits
from selfdebug.bot.github.checkout import check_out, read_config
from selfdebug.bot.github.commits import Conflict
from selfdebug.bot.snapshot import take_snapshot
from tests.support.records import FIX, OTHER_FIX
from tests.support.repos import git, make_repo, write_files


def test_only_our_token_is_sent_and_none_is_stored(github, calc, gh, tmp_path, monkeypatch):
    stored = base64.b64encode(f"x-access-token:{github.token('other[bot]')}".encode()).decode()
    settings = tmp_path / "gitconfig"
    for scope in (f"{github.server_url}/", calc.clone_url):
        header = f"Authorization: Basic {stored}"
        git(tmp_path, "config", "-f", settings, f"http.{scope}.extraheader", header)
    git(tmp_path, "config", "-f", settings, f"url.{tmp_path}/gone/.insteadOf", github.server_url)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    red = calc.head()
    calc.push("main", FIX)

    done = check_out(gh, "acme/calc", tmp_path / "clone", red)

    assert (done.commit, done.merge) == (red, None)
    assert "a - b" in (done.folder / "calc.py").read_text()
    assert {request.token for request in github.requests} == {gh.token()}
    kept = b"".join(path.read_bytes() for path in done.folder.rglob("*") if path.is_file())
    assert gh.token().encode() not in kept and b"Authorization" not in kept


@pytest.mark.parametrize(("reach", "found"), [(10, True), (2, False)])
def test_history_reaches_the_last_tag_or_says_so(calc, gh, tmp_path, monkeypatch, reach, found):
    monkeypatch.setattr(checkout, "DEPTH", 1)
    monkeypatch.setattr(checkout, "TAG_DEPTH", reach)
    git(calc.git_dir, "tag", "-a", "-m", "One", "v1.0", "main")
    for number in range(3):
        calc.push("main", {"n": str(number)})
    done = check_out(gh, "acme/calc", tmp_path, calc.head())
    assert git(tmp_path, "describe", "--always").startswith("v1.0-3-") is found
    assert bool(done.notes) is not found


def test_a_forks_pull_is_merged_as_ci_merged_it(calc, gh, tmp_path, monkeypatch):
    monkeypatch.setattr(checkout, "DEPTH", 1)
    monkeypatch.setattr(commits, "_DEPTHS", (1, 2, 100))
    fork = calc.fork("eve")
    head = fork.push("topic", FIX, author="eve")
    for number in range(4):
        base = calc.push("main", {"n": str(number)})
    pull = calc.open_pull("topic", fork=fork)

    done = check_out(gh, "acme/calc", tmp_path, head, merge_into=base, fork_pull=pull.number)

    tested = git(calc.git_dir, "rev-parse", f"{pull.merge_sha}^{{tree}}")
    assert git(tmp_path, "rev-parse", "HEAD^{tree}") == tested
    assert done.merge == commits.Merge(head, base)


def test_a_head_that_holds_its_base_needs_no_merge_and_a_conflict_is_a_result(calc, gh, tmp_path):
    head = calc.push("topic", FIX)
    done = check_out(gh, "acme/calc", tmp_path / "a", head, merge_into=calc.head())
    assert (done.commit, done.merge) == (head, None)
    clash = check_out(
        gh, "acme/calc", tmp_path / "b", head, merge_into=calc.push("main", OTHER_FIX)
    )
    assert isinstance(clash, Conflict) and "conflicts with its base" in clash.message


def with_submodule(github, folder, url):
    library = github.create_repo("acme/lib", {"lib.py": "x = 1\n"}, private=True)
    make_repo(folder, {".gitmodules": f'[submodule "lib"]\npath = lib\nurl = {url}\n'})
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{library.head()},lib")
    git(folder, "commit", "--quiet", "--message", "Add lib")
    library.push("main", {"lib.py": "x = 2\n"})
    return github.create_repo("acme/app", folder)


@pytest.mark.parametrize("url", ["../lib.git", "git@127.0.0.1:acme/lib.git"])
def test_a_submodule_is_present_at_its_pinned_commit(github, gh, tmp_path, url):
    app = with_submodule(github, tmp_path / "source", url)
    done = check_out(gh, "acme/app", tmp_path / "clone", app.head())
    assert (done.folder / "lib/lib.py").read_text() == "x = 1\n"


@pytest.mark.parametrize("url", ["../missing.git", "file://{folder}/acme/lib.git", "ext::true"])
def test_a_submodule_out_of_reach_is_an_environment_fault(github, gh, tmp_path, url):
    app = with_submodule(github, tmp_path / "source", url.format(folder=github.folder))
    with pytest.raises(EnvironmentFault, match="cannot fetch the submodule lib"):
        check_out(gh, "acme/app", tmp_path / "clone", app.head())


def test_a_submodule_that_never_answers_is_given_up(github, gh, tmp_path, monkeypatch):
    monkeypatch.setattr(checkout, "SUBMODULE_SECONDS", 0.5)
    app, over = with_submodule(github, tmp_path / "source", "../lib.git"), Event()
    github.on("GET", "/lib.git/", lambda _: over.wait(60))
    with pytest.raises(EnvironmentFault, match="no answer in"):
        check_out(gh, "acme/app", tmp_path / "clone", app.head())
    over.set()


def test_a_fork_cannot_read_a_private_repo_as_a_submodule(github, gh, tmp_path):
    app = with_submodule(github, tmp_path / "source", "../lib.git")
    fork = app.fork("eve")
    head = fork.push("topic", FIX, author="eve")
    pull = app.open_pull("topic", fork=fork)
    with pytest.raises(EnvironmentFault):
        check_out(gh, "acme/app", tmp_path / "clone", head, fork_pull=pull.number)
    assert {request.token for request in github.requests if "/lib" in request.path} == {None}


def test_config_comes_from_the_default_branch(calc, gh):
    calc.push("topic", {".github/selfdebug.yml": "rounds: 99"})
    assert read_config(gh, "acme/calc").rounds == 6
    calc.push("main", {".github/selfdebug.yaml": b"\xef\xbb\xbfrounds: 2\r\n"})
    assert read_config(gh, "acme/calc").rounds == 2
    calc.push("main", {".github/selfdebug.yml": b"#" * 2**20 + b"\nrounds: 3"})
    with pytest.raises(ConfigError, match="larger than"):
        read_config(gh, "acme/calc")


@pytest.mark.parametrize(
    ("in_ci", "stored", "note"),
    [
        ("true", b"\0large", ""),
        ("false", b"\0large", ""),
        ("true", b"forged", "other content"),
        ("true", None, "does not have"),
    ],
)
def test_lfs_content_is_fetched_where_ci_fetches_it(calc, gh, tmp_path, in_ci, stored, note):
    oid = hashlib.sha256(b"\0large").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 6\n"
    files = {".gitattributes": "*.bin filter=lfs", "a.bin": pointer}
    calc.push("main", files | {".github/workflows/ci.yml": f"with: {{lfs: {in_ci}}}"})
    write_files(calc.git_dir, {f"lfs/{oid}": stored} if stored else {})

    done = check_out(gh, "acme/calc", tmp_path / "clone", calc.head())

    with take_snapshot(done.folder) as snapshot:
        is_fetched = in_ci == "true" and not note
        wanted = stored if is_fetched else pointer.encode()
        assert (snapshot.folder / "a.bin").read_bytes() == wanted and not snapshot.uncommitted
    assert note in done.notes[0] if note else not done.notes
