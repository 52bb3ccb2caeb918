"""Runs a check or a fixer, and reports the tree's files and which of them it rewrote."""

from __future__ import annotations

import base64
import json
import os
import stat
import sys
from hashlib import blake2b
from pathlib import Path

MAX_FILE_BYTES = 2 << 20
NOT_SOURCE = {".git", "__pycache__", "node_modules"}


def main() -> int:
    request = json.loads(Path(os.environ.pop("SELFDEBUG_REQUEST")).read_bytes())
    report, root = Path(os.environ.pop("SELFDEBUG_REPORT")), Path(request["root"])
    files = _files(root, request["files"])
    before = {name: _digest(_read(root / name)) for name in files} if request["compare"] else {}
    status = os.spawnvp(os.P_WAIT, request["argv"][0], request["argv"])

    rewritten: dict[str, str | None] = {}
    wanted, room = set(request["fetch"]), request["bytes"]
    for name in _files(root, request["files"]) if before else ():
        data = _read(root / name) if name in before else None
        if data is not None and _digest(data) != before[name]:
            rewritten[name] = None
            if name in wanted and len(data) <= room:
                rewritten[name] = base64.b64encode(data).decode()
                room -= len(data)
    with report.open("a", encoding="utf-8") as file:
        json.dump({"files": files, "rewritten": rewritten}, file)
    return status if status >= 0 else 128 - status


def _files(root: Path, known: list[str] | None) -> list[str]:
    """Regular files, reached through no link."""
    if known is not None:
        real = root.resolve()
        return [n for n in known if (root / n).is_file() and (root / n).resolve() == real / n]
    found = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in NOT_SOURCE]
        paths = (Path(folder, name) for name in names)
        found += [str(p.relative_to(root)) for p in paths if stat.S_ISREG(p.lstat().st_mode)]
    return found


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.stat().st_size <= MAX_FILE_BYTES else None
    except OSError:
        return None


def _digest(data: bytes | None) -> bytes:
    return b"" if data is None else blake2b(data).digest()


if __name__ == "__main__":
    sys.exit(main())
