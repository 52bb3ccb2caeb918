"""Runs the quick tests. Further arguments go to pytest: `-m ""` adds the slow ones."""

import os
import sys

from bootstrap import PROJECT, install

if __name__ == "__main__":
    python = install("requirements.txt", "requirements-dev.txt") / "python"
    os.chdir(PROJECT)
    os.execv(python, [python, "-m", "pytest", "-n", "auto", "-m", "not slow", *sys.argv[1:]])
