"""The working copy of the repo, put back in order by rewriting only what differs."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

FOLDER_MODE = 0o755


class Entry(NamedTuple):
    kind: str
    """folder, link or copy (as in the base), or written (from `data`)."""
    executable: bool = False
    data: bytes = b""


FOLDER = Entry("folder")


class Tree:
    def __init__(self, base: Path, root: Path) -> None:
        self._base, self._root = base, root
        self._base_entries = _list_entries(base)
        self._made: dict[str, tuple[Entry, tuple[int, ...]]] = {}

    def reset(self, changes: Mapping[str, Entry | None]) -> None:
        wanted = _with_changes(self._base_entries, changes)
        make_folder(self._root)
        kept = self._keep_untouched(wanted)
        missing = sorted(wanted.keys() - kept)
        for name in missing:
            self._create(name, wanted[name])
        if missing:
            _outlast_clock_tick(self._root)

    def _keep_untouched(self, wanted: Mapping[str, Entry]) -> set[str]:
        kept = set()
        pending = [""]
        while pending:
            prefix = pending.pop()
            for found in list(os.scandir(f"{self._root}/{prefix}")):
                name, status = prefix + found.name, found.stat(follow_symlinks=False)
                entry = wanted.get(name)
                if entry == FOLDER and status.st_mode == stat.S_IFDIR | FOLDER_MODE:
                    pending.append(name + "/")
                elif self._made.get(name) != (entry, _signature(status)):
                    remove(Path(found.path))
                    continue
                kept.add(name)
        return kept

    def _create(self, name: str, entry: Entry) -> None:
        path = self._root / name
        if entry == FOLDER:
            make_folder(path)
            return
        if entry.kind == "link":
            path.symlink_to(os.readlink(self._base / name))  # noqa: PTH115
        else:
            if entry.kind == "copy":
                shutil.copyfile(self._base / name, path)
            else:
                path.write_bytes(entry.data)
            path.chmod(0o755 if entry.executable else 0o644)
        self._made[name] = (entry, _signature(path.lstat()))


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


def _list_entries(base: Path) -> dict[str, Entry]:
    entries = {}
    pending = [""]
    while pending:
        prefix = pending.pop()
        for found in os.scandir(f"{base}/{prefix}"):
            name = prefix + found.name
            if found.is_symlink():
                entries[name] = Entry("link")
            elif found.is_dir():
                entries[name] = FOLDER
                pending.append(name + "/")
            else:
                entries[name] = Entry("copy", bool(found.stat().st_mode & stat.S_IXUSR))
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
