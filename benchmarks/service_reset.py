"""What one reset of PostgreSQL costs, against setting up a new database each time.

Usage: python benchmarks/service_reset.py [IMAGE]
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from selfdebug.sandbox.contract import Isolation, Recipe, Sandbox, SandboxOptions, Service, Source
from selfdebug.sandbox.files import remove_tree
from selfdebug.sandbox.prepare import prepare

RESETS = 5


def reset_seconds(sandbox: Sandbox) -> float:
    times = []
    for _ in range(RESETS):
        sandbox.run(["true"])
        started = time.monotonic()
        sandbox.reset({})
        times.append(time.monotonic() - started)
    return statistics.median(times)


def main() -> None:
    database = Service(
        name="db",
        image=sys.argv[1] if len(sys.argv) > 1 else "postgres:15",
        env={"POSTGRES_PASSWORD": "benchmark"},
        health="pg_isready -U postgres",
    )
    recipe = Recipe(setup=(), test="true", services=(database,))
    with tempfile.TemporaryDirectory() as tree, tempfile.TemporaryDirectory() as cache:
        options = SandboxOptions(cache=Path(cache), host_env=os.environ, isolation=Isolation.DOCKER)
        with prepare(Source(folder=Path(tree)), recipe, options) as ready, ready.open() as sandbox:
            restored = reset_seconds(sandbox)
            [copy] = Path(cache).glob("work/*/volumes")
            remove_tree(copy)
            anew = reset_seconds(sandbox)
    print(f"From the saved volume: {restored:.2f} s; from the image: {anew:.2f} s")
    print(f"Ratio: {restored / anew:.2f}")


if __name__ == "__main__":
    main()
