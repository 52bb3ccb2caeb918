"""The installed package, away from this checkout, repairs a repo."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import uv

from tests.support.repos import OWN_VENV, git, make_repo, write_files
from tests.support.runs import FIX
from tests.support.shared import PROJECT

PACKAGED = ["action", "bot", "sandbox"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.extended)])
def test_an_installed_copy_repairs_a_repo(source, selfdebug, model, stats, tmp_path):
    project, venv = tmp_path / "project", tmp_path / "venv"
    for name in PACKAGED:
        shutil.copytree(PROJECT / name, project / name, ignore=shutil.ignore_patterns("*.pyc"))
    make_repo(project, {n: (PROJECT / n).read_bytes() for n in ("pyproject.toml", "README.md")})
    installer = [uv.find_uv_bin(), "--quiet"]
    package = f"git+file://{project}@{git(project, 'rev-parse', 'HEAD')}"
    if source == "wheel":
        subprocess.run([*installer, "build", "--wheel", "-o", tmp_path, project], check=True)
        [package] = tmp_path.glob("*.whl")
    subprocess.run([*installer, "venv", "--python", sys.executable, venv], check=True)
    pins = ["-c", PROJECT / "requirements.txt"]
    subprocess.run([*installer, "pip", "install", "-p", venv, *pins, package], check=True)
    shutil.rmtree(project)
    # A repo's own names must not shadow the installed ones.
    write_files(stats, {"bot/__init__.py": "raise SystemExit(9)\n", "selfdebug.py": "1 / 0\n"})
    model.will_reply(FIX)

    done = subprocess.run(
        [venv / "bin/selfdebug", "fix", "--json", *selfdebug.sandbox, *selfdebug.scripted],
        cwd=stats,
        env=os.environ | {"VIRTUAL_ENV": str(OWN_VENV)},
        capture_output=True,
    )

    assert json.loads(done.stdout)["outcome"] == "fixed", done.stderr
