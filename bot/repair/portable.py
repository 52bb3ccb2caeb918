"""Frees a test command of this machine's paths, which neither a sandbox nor a reviewer has."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

_PROGRAM = re.compile(r"""\s*(["']?)(/[^"'\n]*?)/(python[\d.]*|pytest)\1(?=\s|$)""")


def portable(
    command: str, root: Path, directory: str, environ: Mapping[str, str]
) -> tuple[str, Mapping[str, str]]:
    """The command, and `environ` with the Python that it named by path made the active one."""
    command = command.replace(f"{root}/", os.path.relpath(root, root / directory) + "/")
    found = _PROGRAM.match(command)
    if not found or not Path(found[2], found[3]).is_file():
        return command, environ
    programs = Path(found[2])
    active = {k: v for k, v in environ.items() if k not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    active["PATH"] = f"{programs}{os.pathsep}{environ.get('PATH', '')}"
    if (programs.parent / "pyvenv.cfg").is_file():
        active["VIRTUAL_ENV"] = str(programs.parent)
    name = "pytest" if found[3] == "pytest" else "python"
    return name + command[found.end() :], active
