"""Registering a language is enough for the rest of selfdebug to know it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from selfdebug.sandbox.contract import START
from tests.support.repos import write_files

WORKFLOW = """
on: push
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: zorb/get-zorb@v1
      - run: zorb fetch
      - run: zorb verify --all
"""
INSIDE = """
from selfdebug_relay.runners import Plan, Runner

RUNNER = Runner(lambda program, given, request: Plan([*given, "--json"], "zorb"))
"""
FILES = {".github/workflows/ci.yml": WORKFLOW, "zorb/inside.py": INSIDE}


def observe(folder, *options):
    argv = [sys.executable, Path(__file__).with_name("made_up.py"), write_files(folder, FILES)]
    return json.loads(subprocess.check_output([*argv, *options]))


def relay(folder, command):
    """What the stand-in for `zorb` reports of its output."""
    start = START.format("selfdebug_relay")
    request = {"command": command, "program": "zorb", "module": "for_zorb", "start": start}
    request |= {"junit": "", "test_seconds": 60}
    write_files(folder, {"request": json.dumps(request), "bin/zorb": '#!/bin/sh\necho "$@"'})
    (folder / "bin/zorb").chmod(0o755)
    (folder / "report").touch()
    env = {"PATH": f"{folder}/bin:{os.defpath}", "TMPDIR": str(folder)}
    env |= {"SELFDEBUG_REQUEST": f"{folder}/request", "SELFDEBUG_REPORT": f"{folder}/report"}
    subprocess.run([sys.executable, "-IS", "-c", start, folder / "tools"], env=env, check=True)
    records = map(json.loads, (folder / "report").read_text().splitlines())
    return "".join(text for _, event, _, text in records if event == "said")


def test_a_registered_language_reaches_layout_workflow_red_ci_and_relay(tmp_path):
    assert observe(tmp_path, "--register") == {
        "projects": {"core": ["core"], "web": ["core", "web"]},
        "workflow": ["zorb verify --all", {"Zorb": ""}],
        "red_tests": True,
    }
    assert relay(tmp_path, "zorb verify --all") == "verify --all --json\n"


def test_without_its_registration_none_of_them_knows_it(tmp_path):
    assert observe(tmp_path) == {"projects": {"": [""]}, "workflow": None, "red_tests": False}
