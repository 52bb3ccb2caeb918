"""Lists the installed packages, or packs the source of some, for the host."""

from __future__ import annotations

import base64
import contextlib
import importlib.metadata
import io
import json
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

MOST_FILE_BYTES = 1 << 20
MOST_BYTES = 24 << 20

Package = tuple[str, str, Path, "list[str] | None"]
"""Its name, version and folder, and its files there unless they all are its own."""


def installed(root: Path) -> Iterator[Package]:
    for found in importlib.metadata.distributions():
        if found.files and not found.read_text("direct_url.json"):
            files = [str(file) for file in found.files if ".." not in file.parts]
            yield found.metadata["Name"], found.version, Path(str(found.locate_file(""))), files
    for modules in dict.fromkeys(folder / "node_modules" for folder in (Path.cwd(), root)):
        for file in (*modules.glob("*/package.json"), *modules.glob("@*/*/package.json")):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                about = json.loads(file.read_bytes())
                yield about["name"], about["version"], file.parent, None
    if cargo := os.environ.get("CARGO_HOME"):
        for folder in Path(cargo).glob("registry/src/*/*-[0-9]*"):
            name = folder.name.partition(".")[0].rpartition("-")[0]
            yield name, folder.name[len(name) + 1 :], folder, None
    if go := os.environ.get("GOPATH"):
        cache = Path(go, "pkg", "mod")
        for depth in range(1, 5):
            for folder in cache.glob("*/" * depth + "*@v[0-9]*"):
                name, _, version = str(folder.relative_to(cache)).rpartition("@")
                yield name, version, folder, None


def packed(packages: list[Package], folders: dict[str, str]) -> str:
    """Their text files, as a gzipped tar in base64."""
    data, room = io.BytesIO(), MOST_BYTES
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, version, folder, files in packages:
            if (into := folders.get(f"{name} {version}")) is None:
                continue
            for path in [folder / file for file in files] if files else sorted(folder.rglob("*")):
                if not path.is_file() or path.stat().st_size > min(room, MOST_FILE_BYTES):
                    continue
                if b"\0" not in (text := path.read_bytes()):
                    entry = tarfile.TarInfo(f"{into}/{path.relative_to(folder)}")
                    entry.size, room = len(text), room - len(text)
                    archive.addfile(entry, io.BytesIO(text))
    return base64.b64encode(data.getvalue()).decode()


def main() -> None:
    request = json.loads(Path(os.environ["SELFDEBUG_REQUEST"]).read_bytes())
    packages = list(installed(Path(request["root"])))
    listed = [(name, version, str(folder)) for name, version, folder, _ in packages]
    with Path(os.environ["SELFDEBUG_REPORT"]).open("a", encoding="utf-8") as report:
        json.dump(packed(packages, request["pack"]) if request["pack"] else listed, report)


if __name__ == "__main__":
    main()
