"""Runs the quick tests. Further arguments go to pytest: `-m ""` adds the slow ones."""

import os
import sys

from bootstrap import PROJECT, install

if __name__ == "__main__":
    python = install("requirements.txt", "requirements-dev.txt") / "python"
    os.chdir(PROJECT)
    quick = ["-m", "not slow and not extended"]
    os.execv(python, [python, "-m", "pytest", "-n", "auto", *quick, *sys.argv[1:]])
