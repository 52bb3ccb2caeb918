"""Makes `.venv` with the pinned dependencies. It needs only Python 3.11 and git."""

import hashlib
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
VENV = PROJECT / ".venv"


def install(*requirements: str) -> Path:
    """Install what is missing or outdated, and return the folder of the programs."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"selfdebug needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    python = VENV / "bin" / "python"
    if not (VENV / "bin" / "pip").exists():
        _run("make .venv (on Debian, install python3-venv)", sys.executable, "-m", "venv", VENV)
    for name in requirements:
        pins = (PROJECT / name).read_bytes() + (PROJECT / "pyproject.toml").read_bytes()
        stamp, digest = VENV / f"{name}.installed", hashlib.sha256(pins).hexdigest()
        if stamp.exists() and stamp.read_text() == digest:
            continue
        print(f"Installing {name} into .venv", file=sys.stderr)
        _run(f"install {name}", python, "-m", "pip", "install", "--quiet", "-r", name, "-e", ".")
        stamp.write_text(digest)
    return python.parent


def _run(purpose: str, *command: str | Path) -> None:
    if subprocess.run(command, cwd=PROJECT, check=False).returncode:
        sys.exit(f"Could not {purpose}; the reason is above.")
