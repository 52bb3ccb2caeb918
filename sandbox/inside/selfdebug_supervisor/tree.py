"""The working copy of the repo, put back in order by rewriting only what differs."""

# A machine has tens of thousands of files, and pathlib and shutil would double the time to copy it.
# Names count from an open folder: an absolute one asks the container's root, which may be FUSE.
# ruff: noqa: PTH208

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

FOLDER_MODE = 0o755
CHUNK_BYTES = 1 << 16
MOST_SAVED_BYTES = 16 << 20


class Entry(NamedTuple):
    kind: str
    """folder, link or copy (as in the base), written (from `data`), or bytecode (of a copy)."""
    executable: bool = False
    data: bytes = b""


FOLDER = Entry("folder")
BYTECODE = Entry("bytecode")


class Tree:
    def __init__(self, base: Path, root: Path, keeps_times: bool = False) -> None:
        """With `keeps_times`, the base's bytecode and builds stay valid in the copy."""
        self._root, self._keeps_times = root, keeps_times
        self._base_folder, self._root_folder = os.open(base, os.O_RDONLY), -1
        self._base_entries = _list_entries(self._base_folder)
        self._made: dict[str, tuple[Entry, tuple[int, ...]]] = {}
        self._changes: Mapping[str, Entry | None] = {}
        self._bytecode: dict[str, Entry] = {}
        self._saved: dict[str, bytes] = {}
        self._born = int(time.time()) - 2
        """The time of every copy. Bytecode then stays valid for it, and for no written file."""

    def reset(self, changes: Mapping[str, Entry | None], *, bytecode: bool = False) -> set[str]:
        """Returns what was not as the last reset left it. `bytecode` spares what was adopted."""
        # Bytecode would keep the folder of a removed package, which would then still import.
        if not bytecode or None in changes.values():
            self._bytecode = {}
        wanted = _with_changes({**self._base_entries, **self._bytecode}, changes)
        make_folder(self._root)
        if self._root_folder >= 0:
            os.close(self._root_folder)  # A command may have put another in its place.
        self._root_folder = os.open(self._root, os.O_RDONLY)
        kept, removed = self._keep_untouched(wanted)
        missing = sorted(name for name in wanted.keys() - kept if wanted[name] != BYTECODE)
        for name in missing:
            self._create(name, wanted[name])
        if missing:
            _outlast_clock_tick(self._root)
        self._changes = changes
        return removed.union(missing)

    def rewrite(self, changes: Mapping[str, Entry | None]) -> bool:
        """A quick reset of a tree that nothing else wrote to. False if files would come or go."""
        before, base = self._changes, self._base_entries
        differing = [n for n in {*before, *changes} if before.get(n, 0) != changes.get(n, 0)]
        wanted = {name: changes.get(name, base.get(name)) for name in differing}
        is_file = [base.get(n, FOLDER).kind == "copy" and before.get(n, 1) for n in differing]
        if not all(is_file) or not all(wanted.values()):
            return False
        for name, entry in wanted.items():
            assert entry
            self._create(name, entry)
            # Its signature may be that of a write in the same tick of the clock.
            del self._made[name]
        self._changes = changes
        return True

    def adopt_bytecode(self) -> None:
        """Count what Python has cached for unchanged sources as part of the tree."""
        for name, status in self._cached():
            self._bytecode.update({name.rpartition("/")[0]: FOLDER, name: BYTECODE})
            self._made[name] = (BYTECODE, _signature(status))

    def save_bytecode(self) -> None:
        """Keep in memory the first that a command cached on a tree without changes."""
        room = MOST_SAVED_BYTES
        for name, status in () if self._saved or self._changes else self._cached():
            if status.st_size <= room:
                room -= status.st_size
                with suppress(OSError):
                    self._saved[name] = (self._root / name).read_bytes()

    def put_back_bytecode(self) -> None:
        """Into a tree that was just reset."""
        for name, data in self._saved.items():
            path = self._root / name
            folder = name.rpartition("/")[0]
            if folder not in self._base_entries and path.parent.parent.is_dir():
                make_folder(path.parent)
                path.write_bytes(data)
        self.adopt_bytecode()

    def _cached(self) -> Iterator[tuple[str, os.stat_result]]:
        for folder in self.folders():
            if f"{folder}__pycache__" in self._base_entries or "/site-packages/" in folder:
                continue
            with suppress(OSError):
                for found in os.scandir(f"{self._root}/{folder}__pycache__"):
                    source = f"{folder}{found.name.partition('.')[0]}.py"
                    is_of_copy = source in self._base_entries and source not in self._changes
                    if is_of_copy and found.is_file(follow_symlinks=False):
                        yield f"{folder}__pycache__/{found.name}", found.stat()

    def folders(self) -> list[str]:
        """Each ends with a slash, and the root is empty."""
        entries = _with_changes({**self._base_entries, **self._bytecode}, self._changes)
        return ["", *(f"{name}/" for name, entry in entries.items() if entry == FOLDER)]

    def _keep_untouched(self, wanted: Mapping[str, Entry]) -> tuple[set[str], set[str]]:
        kept, removed = set(), set()
        pending = [""]
        while pending:
            prefix = pending.pop()
            for name, status in _listing(self._root_folder, prefix):
                entry = wanted.get(name)
                if entry == FOLDER and status.st_mode == stat.S_IFDIR | FOLDER_MODE:
                    pending.append(name + "/")
                elif self._made.get(name) != (entry, _signature(status)):
                    remove(self._root / name)
                    removed.add(name)
                    continue
                kept.add(name)
        return kept, removed

    def _create(self, name: str, entry: Entry) -> None:
        root = self._root_folder
        if entry == FOLDER:
            os.mkdir(name, dir_fd=root)
            os.chmod(name, FOLDER_MODE, dir_fd=root)
            return
        if entry.kind == "link":
            os.symlink(os.readlink(name, dir_fd=self._base_folder), name, dir_fd=root)
        else:
            target = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, dir_fd=root)
            try:
                os.fchmod(target, 0o755 if entry.executable else 0o644)
                if entry.kind == "copy":
                    self._copy(name, target)
                else:
                    _write(target, entry.data)
            finally:
                os.close(target)
        self._made[name] = (entry, _signature(os.lstat(name, dir_fd=root)))

    def _copy(self, name: str, target: int) -> None:
        original = os.open(name, os.O_RDONLY, dir_fd=self._base_folder)
        try:
            status = os.fstat(original)
            while chunk := os.read(original, CHUNK_BYTES):
                _write(target, chunk)
        finally:
            os.close(original)
        made = status.st_mtime_ns if self._keeps_times else 0
        os.utime(target, ns=(made or self._born * 10**9,) * 2)


def _write(target: int, data: bytes) -> None:
    while data:
        data = data[os.write(target, data) :]


def make_folder(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        remove(path)
        path.mkdir()
    path.chmod(FOLDER_MODE)


def remove(path: Path) -> None:
    """Remove a path without following links, whatever modes it has."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError):
            path.unlink()
        return
    path.chmod(0o700)
    for child in list(path.iterdir()):
        remove(child)
    path.rmdir()


def empty(folder: Path, keep: Path) -> None:
    """Empty a scratch folder, but for `keep` and the mounts below it."""
    with suppress(PermissionError):
        folder.chmod(0o1777)
    for child in list(folder.iterdir()):
        if child != keep:
            try:
                remove(child)
            except OSError:
                if not any(os.path.ismount(below) for below, _, _ in os.walk(child)):
                    raise


def _signature(status: os.stat_result) -> tuple[int, ...]:
    # A test can forge the size and mtime of a file, but not its ctime.
    return status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns


def _outlast_clock_tick(root: Path) -> None:
    """File times are coarse: a write in the tick of our own would keep the signature."""
    root.chmod(FOLDER_MODE)
    written = root.stat().st_ctime_ns
    while root.stat().st_ctime_ns == written:
        time.sleep(0.001)
        root.chmod(FOLDER_MODE)


def _listing(top: int, prefix: str) -> list[tuple[str, os.stat_result]]:
    folder = os.open(prefix or ".", os.O_RDONLY, dir_fd=top)
    try:
        return [(prefix + name, os.lstat(name, dir_fd=folder)) for name in os.listdir(folder)]
    finally:
        os.close(folder)


def _list_entries(base: int) -> dict[str, Entry]:
    entries = {}
    pending = [""]
    while pending:
        for name, status in _listing(base, pending.pop()):
            if stat.S_ISLNK(status.st_mode):
                entries[name] = Entry("link")
            elif stat.S_ISDIR(status.st_mode):
                entries[name] = FOLDER
                pending.append(name + "/")
            elif stat.S_ISREG(status.st_mode):
                entries[name] = Entry("copy", bool(status.st_mode & stat.S_IXUSR))
    return entries


def _with_changes(
    base: Mapping[str, Entry], changes: Mapping[str, Entry | None]
) -> dict[str, Entry]:
    wanted = dict(base)
    for name in changes:
        if wanted.pop(name, None) == FOLDER:
            wanted = {path: old for path, old in wanted.items() if not path.startswith(name + "/")}
    for name, entry in changes.items():
        parents = [str(parent) for parent in PurePosixPath(name).parents][:-1]
        if entry is not None:
            wanted[name] = entry
            wanted.update(dict.fromkeys(parents, FOLDER))
            continue
        # As in git, a folder goes with its last file; left behind, it would still import.
        for parent in parents:
            if wanted.get(parent) == FOLDER and not any(p.startswith(parent + "/") for p in wanted):
                del wanted[parent]
    return wanted


# Learns from the kernel whether anything wrote to a tree, which spares looking at every file.

_WRITES = 0xFCE
"""inotify's MODIFY, ATTRIB, CLOSE_WRITE, both MOVEDs, CREATE, DELETE, and the same of itself."""


class Watch:
    """Where inotify is missing or used up, it always reports writes."""

    def __init__(self) -> None:
        self._events, self._is_whole = -1, False
        with suppress(ImportError, AttributeError, OSError):
            import ctypes

            self._library: Any = ctypes.CDLL(None)
            self._events = self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def cover(self, folders: Iterable[str]) -> None:
        self._is_whole = self._events >= 0 and all(
            self._library.inotify_add_watch(self._events, os.fsencode(folder), _WRITES) >= 0
            for folder in folders
        )
        self.saw_writes()

    def saw_writes(self) -> bool:
        """Since the last call."""
        seen = not self._is_whole
        with suppress(OSError):
            while os.read(self._events, 1 << 16):
                seen = True
        return seen

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._events)
