"""Lists, reads or writes files of the tree for the host, which cannot see them."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import stat
from pathlib import Path
from typing import Any

MOST_FILES = 400_000
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A folder that holds one of these is a build cache or a virtual environment."""


def listing(root: Path, request: dict[str, Any]) -> dict[str, str]:
    """Each file with a mark that any write changes: a command can forge all but the ctime."""
    skipped, source = re.compile(request["skipped"]), set(request["source"])
    found: dict[str, str] = {}
    pending = [""]
    while pending:
        prefix = pending.pop()
        for entry in list(os.scandir(f"{root}/{prefix}")):
            name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            if not stat.S_ISDIR(status.st_mode):
                found[name] = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
            elif name in source or not (skipped.fullmatch(entry.name) or _is_marked(entry.path)):
                pending.append(name + "/")
        if len(found) > MOST_FILES:
            raise SystemExit("too many files")
    return found


def _is_marked(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{marker}") for marker in _MARKERS)


def read(root: Path, request: dict[str, Any]) -> dict[str, tuple[str, bool]]:
    """Those of the files that are regular and fit."""
    found, room = {}, request["total"]
    for name in request["names"]:
        status = (root / name).lstat()
        fits = stat.S_ISREG(status.st_mode) and status.st_size <= min(room, request["each"])
        if fits and status.st_mode & stat.S_IRUSR:
            room -= status.st_size
            data = base64.b64encode((root / name).read_bytes()).decode()
            found[name] = data, bool(status.st_mode & stat.S_IXUSR)
    return found


def write(root: Path, request: dict[str, Any]) -> dict[str, str]:
    for name, file in request["files"].items():
        path = root / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()
        if file:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(file[0]))
            path.chmod(0o755 if file[1] else 0o644)
    return listing(root, request)


def main() -> None:
    request = json.loads(Path(os.environ["SELFDEBUG_REQUEST"]).read_bytes())
    deed = {"list": listing, "read": read, "write": write}[request["do"]]
    with Path(os.environ["SELFDEBUG_REPORT"]).open("a", encoding="utf-8") as report:
        json.dump(deed(Path(request["root"]), request), report)


if __name__ == "__main__":
    main()
