"""`python -I -m selfdebug.action repair|publish`, as action.yml starts it."""

import os
import signal
import sys

from selfdebug.action.main import run_step

if __name__ == "__main__":
    # Unwinding, as for Ctrl-C, is what removes containers and temporary folders.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False) as log:
        sys.exit(run_step(" ".join(sys.argv[1:]), dict(os.environ), log))
