"""A private copy of the tree under repair, and diffs against it. The user's files are only read."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from selfdebug.bot.credentials import is_credential_file
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.git import Git, GitError, lfs_object, lfs_pointer
from selfdebug.bot.text import decode
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.files import temporary_folder

_PLAIN = {"GIT_DIR": ".", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "sandbox", "EMAIL": "sandbox@sandbox.invalid"}.items()
}


@dataclass(frozen=True)
class PatchMaker:
    """Give it only changes whose paths the guards have passed."""

    git: Git
    store: Path
    base: str
    tree: SourceTree

    def tree_hash(self, changes: Changes) -> str:
        git = self.git.with_env(GIT_INDEX_FILE=str(self.store / "candidate.index"))
        git.run("read-tree", self.base)
        entries = b"".join(self._entry(path, file) for path, file in changes.items())
        git.run("update-index", "-z", "--index-info", stdin=entries)
        return git.text("write-tree")

    def diff(self, changes: Changes, on_top_of: Changes | None = None, context: str = "-U3") -> str:
        """For reading: decoded, with LF endings."""
        old = self.tree_hash(on_top_of) if on_top_of else self.base
        new = self.tree_hash({**(on_top_of or {}), **changes})
        diffs = (self._diff(old, new, path, "--patch", context) for path in sorted(changes))
        return "".join(map(decode, diffs))

    def diff_since(self, commit: str, path: str) -> str:
        """For reading: how the file came to be as it is in the red tree."""
        return decode(self._diff(commit, self.base, path, "-U3"))

    def patch(self, changes: Changes) -> str:
        """For `git apply`, once saved as UTF-8."""
        tree = self.tree_hash(changes)
        return "".join(self._portable_diff(tree, path) for path in sorted(changes))

    def _portable_diff(self, tree: str, path: str) -> str:
        # Less context may leave out the bytes that JSON cannot carry.
        for context in (3, 2, 1):
            lines = self._diff(self.base, tree, path, f"-U{context}", "--binary").split(b"\n")
            try:
                return b"\n".join(map(_ascii_hunk_header, lines)).decode()
            except UnicodeDecodeError:
                continue
        attributes = self.store / "info" / "attributes"
        attributes.parent.mkdir(exist_ok=True)
        attributes.write_text("* -diff\n")
        try:
            return self._diff(self.base, tree, path, "--binary").decode()
        finally:
            attributes.unlink()

    def _diff(self, old: str, new: str, path: str, *options: str) -> bytes:
        # In the bare store, no setting or attribute of the user's can alter the format.
        return Git(self.store, _PLAIN).run("diff-tree", "-r", *options, old, new, "--", path)

    def _entry(self, path: str, file: File | None) -> bytes:
        if file is None:
            return os.fsencode(f"0 {'0' * len(self.base)}\t{path}\0")
        conversion = "--no-filters" if self._stored_as_is(path) else f"--path={path}"
        blob = self.git.text("hash-object", "-w", "--stdin", conversion, stdin=file.data)
        return os.fsencode(f"{'100755' if file.executable else '100644'} {blob}\t{path}\0")

    def _stored_as_is(self, path: str) -> bool:
        """False where git converts line endings between the working tree and its store."""
        old = self.tree.file(path)
        if old is None:
            return False
        return self.git.run("cat-file", "blob", f"{self.base}:{path}") == old.data


def _ascii_hunk_header(line: bytes) -> bytes:
    if line.startswith(b"@@ ") and not line.isascii():
        return line[: line.index(b" @@") + 3]
    return line


MAX_FILES = 200_000
MAX_BYTES = 2 * 1024**3
HISTORY_DEPTH, MAX_HISTORY_DEPTH = 200, 2000
"""The commits that a sandbox gets: more than the first only to reach the nearest tag."""

_SWITCHED_OFF = ("core.splitIndex", "core.safecrlf", "core.sparseCheckout", "index.sparse")
_SUBMODULE = "160000"
_CLUTTER = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox"}
_CLUTTER |= {".hypothesis", "node_modules"}


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    folder: Path
    tree: SourceTree
    commit: str
    uncommitted: bool
    version: str
    patches: PatchMaker
    left_out: tuple[str, ...] = ()
    """Untracked files that look like credentials."""

    @cached_property
    def history(self) -> Path:
        """A `.git` for the sandbox: the commit's own recent history and tags, and nothing else.

        Uncommitted work is committed on top, as CI would see it.
        """
        real, store = self.patches.git, self.patches.store
        folder = store.with_name("history")
        private = Git(store, _PLAIN)
        hashes = private.text("rev-parse", "--show-object-format")
        private.run("init", "--bare", "--template=", f"--object-format={hashes}", str(folder))
        git, branch = Git(folder, _PLAIN), real.maybe("symbolic-ref", "HEAD") or "refs/heads/main"
        parents = []
        if self.commit:
            since_tag = real.maybe("rev-list", "--count", f"{self.version}..{self.commit}")
            is_whole = real.maybe("grep", "-l", "fetch-depth: *0", self.commit, "--", ".github")
            wanted_depth = max(HISTORY_DEPTH, int(since_tag or 0) + 1)
            wanted_depth = MAX_HISTORY_DEPTH if is_whole else wanted_depth
            # A partial clone may lack older files, and then has only the commit itself to give.
            for depth in (min(wanted_depth, MAX_HISTORY_DEPTH), 1):
                with suppress(GitError):
                    Git(real.folder).with_env(GIT_DIR=str(folder)).run(
                        *("-c", "protocol.file.allow=always", "-c", "protocol.version=2", "fetch"),
                        *("--keep", "--no-write-fetch-head", "--no-recurse-submodules"),
                        *(f"--depth={depth}", ".", f"{self.commit}:{branch}"),
                    )
                    parents = ["-p", self.commit]
                    break
        base = self.patches.base
        if self.uncommitted or not parents:
            known = f"^{self.commit}^{{tree}}\n" if parents else ""
            wanted = f"{base}\n{known}".encode()
            private.run("pack-objects", "--revs", str(folder / "objects/pack/pack"), stdin=wanted)
            # With its parent's date, the same work is the same commit, and installs are reused.
            date = git.maybe("log", "-1", "--format=%cI", branch) or "2000-01-01T00:00:00Z"
            author = git.with_env(**_AUTHOR, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
            work = author.text("commit-tree", *parents, "-m", "Work", base)
            git.run("update-ref", branch, work)
        git.run("symbolic-ref", "HEAD", branch)
        git.run("pack-refs", "--all")
        git.run("read-tree", base)
        git.run("config", "core.bare", "false")
        # Submodules' files are in place, where `git submodule update` would want to clone.
        git.run("config", "submodule.active", ":(exclude)*")
        return folder


def find_root(path: Path) -> Path:
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise SelfdebugError(f"{path} {problem}; give the path of a git repo")
    try:
        return Path(Git(path).text("rev-parse", "--show-toplevel"))
    except GitError as error:
        if "dubious ownership" in error.stderr:
            raise SelfdebugError(
                f"{path} belongs to another user; run as that user, or add it to safe.directory"
            ) from error
        raise SelfdebugError(
            f"{path} is not a git repo; run `git init` there, or give the path of one"
        ) from error


@contextmanager
def take_snapshot(root: Path, *, untracked: bool = True, commit: str = "") -> Iterator[Snapshot]:
    """Copy the working tree, uncommitted work included; or, if one is given, a commit."""
    real = Git(root)
    with temporary_folder() as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        git = _private_view(real, scratch)
        left_out: tuple[str, ...] = ()
        if commit:
            git.run("read-tree", commit)
        else:
            left_out = _stage_working_tree(git, root, untracked)
        modes = _index_modes(git)
        try:
            _refuse_if_huge(root, modes)
            if commit:
                git.run("checkout-index", "--all", f"--prefix={folder}/")
            files, opaque = _fill(folder, root, modes, copy=not commit)
            if (root / ".git/lfs").is_dir():
                _fill_lfs(folder, root / ".git", files)
        except OSError as error:
            raise SelfdebugError(
                f"cannot copy {error.filename}: {error.strerror}; fix that or git-ignore the file"
            ) from error
        base = git.text("write-tree")
        head = commit or real.maybe("rev-parse", "--verify", "HEAD")
        tree = SourceTree.in_folder(folder, files, opaque)
        yield Snapshot(
            folder=folder,
            tree=tree,
            commit=head,
            uncommitted=base != real.maybe("rev-parse", "--verify", f"{head}^{{tree}}"),
            version=real.maybe("describe", "--tags", "--abbrev=0", head) if head else "",
            patches=PatchMaker(git, scratch / "git", base, tree),
            left_out=left_out,
        )


@contextmanager
def staged_working_tree(root: Path, *, untracked: bool = True) -> Iterator[Git]:
    """Git with a private index, which holds what a snapshot would copy now."""
    with temporary_folder() as scratch:
        git = _private_view(Git(root), scratch)
        _stage_working_tree(git, root, untracked)
        yield git


def _private_view(real: Git, scratch: Path) -> Git:
    """The user's repo with its own settings, but writing to our index and object store."""
    store = scratch / "git"
    object_format = real.text("rev-parse", "--show-object-format")
    Git(scratch).run("init", "--bare", "--template=", f"--object-format={object_format}", "git")
    objects, index = (
        real.folder / real.text("rev-parse", "--git-path", part) for part in ("objects", "index")
    )
    (store / "objects/info/alternates").write_bytes(os.fsencode(objects.resolve()) + b"\n")
    if index.exists():
        shutil.copy2(index, scratch / "index")
    return Git(
        real.folder,
        {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_OBJECT_DIRECTORY": str(store / "objects")},
        tuple((key, "false") for key in _SWITCHED_OFF),
    )


def _stage_working_tree(git: Git, root: Path, untracked: bool) -> tuple[str, ...]:
    """Returns the untracked files that are left out as credentials."""
    # Edits that the index is told to overlook are tested too, so they must count as edits.
    flagged = (entry[2:] for entry in git.entries("ls-files", "-z", "-v") if entry[0] not in "HM")
    if hidden := b"".join(_nul(path) for path in flagged if os.path.lexists(root / path)):
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git.run("update-index", flag, "-z", "--stdin", stdin=hidden)
    git.run("add", "--update")
    if not untracked:
        return ()
    others = git.entries("ls-files", "-z", "--others", "--exclude-standard")
    venvs = tuple(p.removesuffix("pyvenv.cfg") for p in others if p.endswith("/pyvenv.cfg"))
    work = [path for path in others if _is_work(path) and not path.startswith(venvs)]
    _refuse_if_huge(root, dict.fromkeys(work, ""))
    credentials = {path for path in work if is_credential_file(root, path)}
    added = b"".join(_nul(path) for path in work if path not in credentials)
    git.run("update-index", "--add", "-z", "--stdin", stdin=added)
    return tuple(sorted(credentials))


def _is_work(path: str) -> bool:
    """Whether an untracked file is someone's work, and not a cache or a nested repo."""
    return not (path.endswith("/") or _CLUTTER.intersection(PurePosixPath(path).parts))


def _nul(path: str) -> bytes:
    return os.fsencode(path) + b"\0"


def _index_modes(git: Git) -> dict[str, str]:
    return {path: info.split()[0] for path, info in git.index().items()}


def _refuse_if_huge(root: Path, paths: dict[str, str]) -> None:
    sizes = ((root / path).lstat().st_size for path in paths if os.path.lexists(root / path))
    if len(paths) > MAX_FILES or sum(sizes) > MAX_BYTES:
        raise SelfdebugError(
            f"the repo holds more than {MAX_FILES:,} files or 2 GiB; git-ignore data and builds"
        )


def _fill(
    folder: Path, root: Path, modes: dict[str, str], *, copy: bool
) -> tuple[list[str], list[str]]:
    """Returns the regular files, and the links and submodules."""
    files: list[str] = []
    opaque: list[str] = []
    for path, mode in modes.items():
        source, target = root / path, folder / path
        if mode == _SUBMODULE:
            target.mkdir(parents=True, exist_ok=True)
            if (source / ".git").exists():
                _fill(target, source, _index_modes(Git(source)), copy=True)
            opaque.append(path)
            continue
        if copy and os.path.lexists(source):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target, follow_symlinks=False)
        if target.is_symlink():
            opaque.append(path)
        elif target.is_file():
            target.chmod(0o755 if mode == "100755" else 0o644)
            files.append(path)
    return files, opaque


def _fill_lfs(folder: Path, git_folder: Path, files: list[str]) -> None:
    """Pointers give way to the content that has been fetched for them."""
    for path in files:
        pointer = lfs_pointer(folder / path)
        if pointer and (content := lfs_object(git_folder, pointer[0])).is_file():
            shutil.copyfile(content, folder / path)
