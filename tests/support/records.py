"""Run records made by hand, whose patches and tree hashes come from real git."""

import os
import platform
import subprocess
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from selfdebug.bot.records.run import (
    Outcome,
    Proof,
    Reason,
    Round,
    RunRecord,
    Setting,
    Usage,
    Verdict,
)
from selfdebug.bot.records.task import Cause, Failure
from tests.support.repos import GIT_ENV, git, write_files

FINGERPRINT = "0123456789ab"
TEST = "test_calc.py::test_add"
COMMAND = "python -m pytest -p no:cacheprovider"
RED = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}
FIX = {"calc.py": "def add(a, b):\n    return a + b\n"}
OTHER_FIX = {"calc.py": "def add(a, b):\n    return b + a\n"}


def make_proof(**fields):
    counts = {"suite_ran": 40, "suite_total": 42, "passed_before": 39, "hunks_needed": 1}
    usual = {"tests": (TEST,), "files": ("calc.py",), "tree": "7" * 40, **counts}
    return Proof(**{"red_runs": 3, "green_runs": 3, **usual, **fields})


def make_record(**fields):
    """A fixed run that belongs to no repo: for views."""
    explanation = "`add` subtracts its arguments."
    failure = Failure(test=TEST, message="assert -1 == 5")
    record = RunRecord(
        id="run-1",
        outcome=Outcome.FIXED,
        reason=Reason.PROVEN,
        title="Add the arguments",
        explanation=explanation,
        proof=make_proof(),
        cause=Cause(fingerprint=FINGERPRINT, summary=failure.message, failures=(failure,)),
        started=datetime(2030, 1, 2, 3, 4, tzinfo=UTC),
        repo="calc",
        commit="c" * 40,
        setting=Setting(isolation="docker", toolchain="host", python="3.11", test_command="pytest"),
        programmer="model",
        model="scripted",
        usage=Usage(prompt_tokens=1000, completion_tokens=200, calls=1),
        rounds=(Round(number=1, verdict=Verdict.PROVEN, explanation=explanation),),
    )
    return replace(record, **fields)


def fixed_record(source, files=FIX, *, at="HEAD", executable=(), **fields):
    """A run that fixed the commit `at` of the git repo `source`. None deletes a file."""
    commit = git(source, "rev-parse", at)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        git(folder, "init", "--quiet", "--template=")
        git(folder, "fetch", "--quiet", "--depth=1", str(source), commit)
        git(folder, "checkout", "--quiet", commit)
        for name in (name for name, content in files.items() if content is None):
            (folder / name).unlink()
        write_files(folder, {name: text for name, text in files.items() if text is not None})
        for name in executable:
            (folder / name).chmod(0o755)
        git(folder, "add", "--all")
        diff = ["git", "diff", "--cached", "--binary", "--find-renames"]
        patch = subprocess.check_output(diff, cwd=folder, env=os.environ | GIT_ENV).decode()
        proof = make_proof(tree=git(folder, "write-tree"), files=tuple(sorted(files)))
    setting = replace(make_record().setting, python=platform.python_version(), test_command=COMMAND)
    made = {"commit": commit, "patch": patch, "diff": patch, "proof": proof, "setting": setting}
    return make_record(**made | fields)
