"""The user's files go in as they are, and patches come out exact."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot import snapshot as snapshots
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.patch import join_hunks, split_hunks
from selfdebug.bot.repair.apply import apply_patch
from selfdebug.bot.snapshot import take_snapshot
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from tests.support.repos import commit, git, make_repo, write_files


def state(repo):
    return {p: p.read_bytes() for p in repo.rglob("*") if p.is_file()}


def test_uncommitted_work_is_included_and_the_repo_only_read(tmp_path):
    repo = make_repo(tmp_path, {"a.py": "1\n", "gone.py": "", ".gitignore": "*.log\n"})
    write_files(repo, {"staged.py": "2\n"})
    git(repo, "add", "staged.py")
    (repo / "gone.py").unlink()
    clutter = ["x.log", ".env", "env/pyvenv.cfg", "env/lib/x.py", "__pycache__/a.pyc"]
    write_files(repo, {"a.py": "edited\n", "new.py": "3\n", **dict.fromkeys(clutter, "")})
    before = state(repo)

    with take_snapshot(repo) as snapshot:
        assert snapshot.tree.paths == {".gitignore", "a.py", "new.py", "staged.py"}
        assert snapshot.tree.text("a.py") == "edited\n" and snapshot.uncommitted
        assert "-edited" in snapshot.patches.patch({"a.py": File(b"patched\n")})

    assert state(repo) == before and not snapshot.folder.exists()


def test_untracked_credentials_stay_out_and_untracked_work_stays_in(tmp_path):
    repo = make_repo(tmp_path, {"tracked.env": "A=1\n"})
    named = "secrets.json prod.env .env.local .npmrc .git-credentials ops/kubeconfig prod.tfvars"
    credentials = dict.fromkeys([*named.split(), "id_ed25519", "gcp-service-account.json"], "")
    credentials["db.yml"] = "db:\n  password: swordfish\n"
    credentials["deploy.md"] = f"-----BEGIN PRIVATE KEY-----\n{'a1B2' * 16}\n"
    work = dict.fromkeys(["secrets.py", "tests/users.json"], '{"password": "Wq7-zebra41x"}')
    work |= {"tokens.json": '{"token": "colour"}', "environment.yml": "name: app\n"}
    write_files(repo, credentials | work)

    with take_snapshot(repo) as snapshot:
        assert snapshot.tree.paths == {"tracked.env", *work}
        assert snapshot.left_out == tuple(sorted(credentials))
        assert not (snapshot.folder / "secrets.json").exists()


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_edits_that_git_overlooks_stay_out_of_the_patch(tmp_path, flag):
    repo = make_repo(tmp_path, {"a.py": "x = 1\n"})
    git(repo, "update-index", flag, "a.py")
    write_files(repo, {"a.py": "x = 1\nlocal = 2\n"})

    with take_snapshot(repo) as snapshot:
        assert snapshot.uncommitted
        assert "+local" not in snapshot.patches.patch({"a.py": File(b"x = 3\nlocal = 2\n")})


def test_links_are_not_followed_and_submodules_come_along(tmp_path):
    library = make_repo(tmp_path / "library", {"lib.py": "x = 1\n"})
    repo = make_repo(tmp_path / "repo", {"a.py": ""})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor")
    (repo / "link.py").symlink_to(library / "lib.py")
    commit(repo, {})

    with take_snapshot(repo) as snapshot:
        assert snapshot.tree.opaque == {"vendor", "link.py"} and not snapshot.uncommitted
        assert snapshot.tree.text("link.py") is None
        assert [p.name for p in (snapshot.folder / "vendor").iterdir()] == ["lib.py"]


def test_an_oversized_repo_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_BYTES", 10)

    with pytest.raises(SelfdebugError, match="git-ignore"):
        take_snapshot(make_repo(tmp_path, {"data.bin": "x" * 11})).__enter__()


def test_a_rename_an_edit_and_a_script_give_exactly_the_tested_tree(tmp_path):
    repo = make_repo(tmp_path, {"old name.py": "a\n", "é.py": "b\n", "run.sh": "c\n"})
    changes = {
        "old name.py": None,
        "new/name.py": File(b"a\n"),
        "é.py": File(b"B"),
        "run.sh": File(b"c\n", executable=True),
        "empty.py": File(b""),
    }
    with take_snapshot(repo) as snapshot:
        patch, tested = snapshot.patches.patch(changes), snapshot.patches.tree_hash(changes)

    apply_patch(repo, patch)

    assert os.access(repo / "run.sh", os.X_OK)
    git(repo, "add", "--all")
    assert git(repo, "write-tree") == tested


@pytest.mark.parametrize("setting", ["attributes", "autocrlf", "stored with crlf"])
def test_a_patch_is_one_line_however_git_converts_line_endings(tmp_path, setting):
    attributes = {".gitattributes": "*.py text eol=crlf\n"} if setting == "attributes" else {}
    repo = make_repo(tmp_path, attributes)
    git(repo, "config", "core.autocrlf", str(setting == "autocrlf"))
    commit(repo, {"a.py": b"a\r\nb\r\nc\r\n"})
    git(repo, "config", "core.autocrlf", "true")
    with take_snapshot(repo) as snapshot:
        patch = snapshot.patches.patch({"a.py": File(b"a\r\nB\r\nc\r\n")})

    apply_patch(repo, patch)

    assert (repo / "a.py").read_bytes() == b"a\r\nB\r\nc\r\n"
    assert git(repo, "diff", "--numstat") == "1\t1\ta.py"


def test_files_edited_during_the_run_are_not_overwritten(tmp_path):
    repo = make_repo(tmp_path, {"a.py": "1\n", "b.py": "1\n"})
    with take_snapshot(repo) as snapshot:
        patch = snapshot.patches.patch({"a.py": File(b"2\n"), "b.py": File(b"2\n")})
    write_files(repo, {"b.py": "mine\n"})

    with pytest.raises(SelfdebugError, match="no file was patched"):
        apply_patch(repo, patch)

    assert [(repo / name).read_text() for name in ("a.py", "b.py")] == ["1\n", "mine\n"]


LINES = [b"a\n", b"b\r\n", b"def f():\n", b"    x = 1\n", b"\n", b"\xe9\n", b"end"]
contents = st.lists(st.sampled_from(LINES), max_size=14).map(b"".join)


@given(contents, contents)
def test_all_hunks_joined_give_the_patch_back(old, new):
    tree, changes = SourceTree.of({"f.py": old}), {"f.py": File(new)}

    assert join_hunks(split_hunks(changes, tree), changes, tree) == changes


def test_the_sandbox_gets_the_commits_own_history_and_nothing_private(tmp_path):
    repo = make_repo(tmp_path, {"a.py": "1\n"})
    git(repo, "tag", "--annotate", "--message=One", "v1")
    red = commit(repo, {"a.py": "2\n"})
    later = commit(repo, {"a.py": "3\n"})
    git(repo, "tag", "v2")
    git(repo, "remote", "add", "origin", "https://me:hunter2@example.invalid/a.git")
    with take_snapshot(repo, commit=red) as snapshot:
        history = snapshot.history
        assert git(history, "describe").startswith("v1-1-g")
        assert later not in git(history, "cat-file", "--batch-all-objects", "--batch-check")
        assert git(history, "tag") == "v1" and not (history / "hooks").exists()
        assert not any(b"hunter2" in data for data in state(history).values())
    write_files(repo, {"new.py": "", "prod.env": "KEY=1"})
    with take_snapshot(repo) as snapshot:
        assert git(snapshot.history, "ls-tree", "--name-only", "HEAD").split() == ["a.py", "new.py"]
        assert git(snapshot.history, "rev-parse", "HEAD~") == later
        git(snapshot.history, "fsck")


def test_a_long_history_is_cut_but_reaches_the_nearest_tag(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "HISTORY_DEPTH", 2)
    repo = make_repo(tmp_path, {})
    for number in range(5):
        commit(repo, {"a.py": str(number)})
    git(repo, "tag", "v1", "HEAD~3")
    with take_snapshot(repo) as snapshot:
        assert git(snapshot.history, "rev-list", "--count", "HEAD") == "4"
        assert git(snapshot.history, "describe", "--tags").startswith("v1-3-g")
    commit(repo, {".github/workflows/ci.yml": "with: {fetch-depth: 0}"})
    with take_snapshot(repo) as snapshot:
        assert git(snapshot.history, "rev-list", "HEAD") == git(repo, "rev-list", "HEAD")
