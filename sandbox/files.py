"""File handling on the host for trees that we do not trust: no link is ever followed."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path

SMALL_FILE_BYTES = 8 << 20
TEMPORARY_PREFIX, TEMPORARY_SUFFIX = "selfdebug-", ".tmp"


def walk(
    folder: Path, skip: Callable[[str], bool] = lambda name: False
) -> Iterator[tuple[str, os.stat_result]]:
    """Every folder, file and link below `folder`, parents first, but for what `skip` prunes."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(f"{folder}/{prefix}") as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            kind = stat.S_IFMT(status.st_mode)
            if kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK) and not skip(name):
                yield name, status
                if kind == stat.S_IFDIR:
                    pending.append(name + "/")


def is_ignored(name: str) -> bool:
    return name.rpartition("/")[2] in (".git", "__pycache__")


def copy_tree(source: Path, target: Path, skip: Callable[[str], bool] = is_ignored) -> int:
    """Copy a tree so that any user can read it, and return the memory it would take, in bytes."""
    make_folder(target)
    size = 0
    for name, status in walk(source, skip):
        _copy_entry(source / name, target / name, status)
        size += status.st_size + 4096
    return size


def add_file(source: Path, target: Path, name: str) -> None:
    """Copy `source` to `name` below `target`, unless something of the target's is in the way."""
    path = target / name
    if os.path.lexists(path):
        return
    for parent in reversed(Path(name).parents[:-1]):
        folder = target / parent
        if not os.path.lexists(folder):
            make_folder(folder)
        elif not is_folder(folder):
            return
    _copy_entry(source, path, source.lstat())


def make_folder(path: Path) -> Path:
    """A folder that the sandbox's user can read, whatever our umask is."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(exist_ok=True)
    path.chmod(0o755)
    return path


def write_file(path: Path, data: bytes, *, executable: bool = False) -> Path:
    with path.open("xb") as file:
        file.write(data)
    path.chmod(_mode(executable))
    return path


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112


def is_below(path: Path, folder: Path) -> bool:
    """Whether `path` exists and is reached from `folder` without passing through a link."""
    expected = Path(os.path.realpath(folder), path.relative_to(folder))
    return Path(os.path.realpath(path)) == expected and os.path.exists(path)  # noqa: PTH110


def read_small(path: Path) -> bytes:
    """The content of a regular file of modest size; nothing for a link or anything else."""
    try:
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= SMALL_FILE_BYTES:
            return path.read_bytes()
    except OSError:
        pass
    return b""


def chown_tree(folder: Path, uid: int, gid: int) -> None:
    """As root, give a tree to the user who installs into it. Anyone else is that user."""
    if os.getuid() == 0:
        for name in ["", *(name for name, _ in walk(folder))]:
            os.chown(folder / name, uid, gid, follow_symlinks=False)


def reclaim_tree(folder: Path) -> None:
    """Make what an install wrote ours, readable by all, and free of set-id bits."""
    folder.chmod(0o755)
    owner = os.getuid(), os.getgid()
    for name, status in chain([("", folder.lstat())], walk(folder)):
        if owner[0] == 0 and (status.st_uid, status.st_gid) != owner:
            os.chown(f"{folder}/{name}", *owner, follow_symlinks=False)
        if not stat.S_ISLNK(status.st_mode):
            mode = _mode(stat.S_ISDIR(status.st_mode) or bool(status.st_mode & stat.S_IXUSR))
            if stat.S_IMODE(status.st_mode) != mode:
                (folder / name).chmod(mode)


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder, locked while in use. Those in `parent` that nobody holds are removed."""
    parent = parent or Path(tempfile.gettempdir())
    _remove_abandoned(parent)
    with ExitStack() as held:
        while True:
            folder = Path(tempfile.mkdtemp(TEMPORARY_SUFFIX, TEMPORARY_PREFIX, parent)).resolve()
            # Until it is locked, another run may take it for abandoned.
            with suppress(FileNotFoundError):
                held.enter_context(locked(folder, fcntl.LOCK_SH))
            if folder.exists():
                break
        held.callback(remove_tree, folder)
        yield folder


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{TEMPORARY_PREFIX}{'?' * 8}{TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                with locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    remove_tree(folder)


@contextmanager
def locked(folder: Path, how: int) -> Iterator[None]:
    """Hold a `flock`, which the kernel releases however the process ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Whatever is there."""
    if is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # These two cope with any modes and any depth, and follow no link below the folder.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, folder], capture_output=True, env={"PATH": os.defpath})


def _copy_entry(source: Path, target: Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        make_folder(target)
    elif stat.S_ISLNK(status.st_mode):
        target.symlink_to(os.readlink(source))  # noqa: PTH115 (a Path would normalise it)
    elif stat.S_ISREG(status.st_mode):
        shutil.copyfile(source, target)
        target.chmod(_mode(bool(status.st_mode & stat.S_IXUSR)))


def _mode(executable: bool) -> int:
    return 0o755 if executable else 0o644
