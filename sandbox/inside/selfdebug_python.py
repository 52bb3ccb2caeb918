"""Makes a writable installation of the Python that runs this, as a runner's tool cache has.

It is no virtual environment, so `uv pip install --system` takes it, and those that are made from it
share its library. That is where the reporter goes, which no variable or flag then keeps out.
"""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

OWN = {"site-packages", "dist-packages", "sitecustomize.py", "EXTERNALLY-MANAGED"}
START = """import sys
sys.path.append({tools!r})
from selfdebug_runner import arrival
sys.path.pop()
arrival.start({exchange!r}, {machine!r}, {wheels!r})
"""


def main(folder: str, machine: str, exchange: str, wheels: str) -> None:
    version = "{}.{}".format(*sys.version_info)
    library, base, prefix = Path(os.__file__).parent, Path(sys.base_prefix), Path(folder)
    own_library = prefix / library.parent.name / library.name
    (own_library / "site-packages").mkdir(parents=True, exist_ok=True)
    _link_entries(library, own_library)
    _link_entries(library.parent, own_library.parent)
    for name in ("include", "lib", "lib64"):
        if (base / name).exists() and not (prefix / name).exists():
            (prefix / name).symlink_to(base / name)
    # Python finds its prefix from the real path of its program, so a link would not do.
    (prefix / "bin").mkdir(exist_ok=True)
    shutil.copy(os.path.realpath(sys.executable), prefix / f"bin/python{version}")
    for name in ("python", "python3"):
        (prefix / "bin" / name).symlink_to(f"python{version}")
    tools = str(Path(__file__).parent)
    start = START.format(tools=tools, exchange=exchange, machine=machine, wheels=wheels)
    (own_library / "sitecustomize.py").write_text(start)


def _link_entries(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        if entry.name not in OWN and not (target / entry.name).exists():
            (target / entry.name).symlink_to(entry)


if __name__ == "__main__":
    main(*sys.argv[1:])
