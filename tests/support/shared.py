"""Finds the outside test data: real bugs, CI logs, reports and GitHub's API description."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("SELFDEBUG_TEST_DATA") or PROJECT.parent / "shared")
