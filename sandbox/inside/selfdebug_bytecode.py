"""Reports the bytecode that a run has cached.

A line of JSON gives each file's source, ending and size, and the data follows.
The request names the sources, and the arguments are the tree's root and the most bytes to send.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Python's own and pytest's. What other import hooks cache may depend on more than the source.
_CACHED = re.compile(r"([^.]+)\.[a-z]+-?\d+(?:-pytest-[\d.]+)?\.pyc")
_COMPILES = re.compile(rb"source_to_code|rewrite_asserts|cache_from_source")


def _cached(sources: set[str]) -> Iterator[tuple[str, Path]]:
    for folder in {Path(source).parent for source in sources}:
        for path in sorted(folder.glob("__pycache__/*.pyc")):
            named = _CACHED.fullmatch(path.name)
            if named and (source := str(folder / f"{named[1]}.py")) in sources:
                yield source, path


def main() -> None:
    os.chdir(sys.argv[1])
    room, listing, contents = int(sys.argv[2]), [], []
    for source, path in _cached(
        set(json.loads(Path(os.environ["SELFDEBUG_REQUEST"]).read_bytes()))
    ):
        with suppress(OSError):
            # A repo that has a hand in compiling could be patched to compile otherwise.
            if _COMPILES.search(Path(source).read_bytes()):
                return
            if (size := path.stat().st_size) <= room:
                contents.append(path.read_bytes())
                listing.append((source, path.name[path.name.index(".") :], size))
                room -= size
    with Path(os.environ["SELFDEBUG_REPORT"]).open("ab") as report:
        report.writelines([json.dumps(listing).encode(), b"\n", *contents])


if __name__ == "__main__":
    main()
