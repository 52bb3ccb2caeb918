"""The parts that need no case: the program's start, and how it grows with a repo."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.repos.timed import timed
from tests.support.model import ScriptedModel, edit
from tests.support.repos import OWN_VENV, make_repo
from tests.support.runs import PROGRAM

STARTS = 15
MODULES, FUNCTIONS = 50, 10
WITH_PEAK = """
import atexit, sys
from pathlib import Path
from selfdebug.bot.cli.main import main
status = lambda: Path("/proc/self/status").read_text()
atexit.register(lambda: print(status().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def start():
    commands = {"help": [PROGRAM, "--help"], "python": [sys.executable, "-c", "pass"]}
    times = {name: [] for name in commands}
    for _ in range(STARTS):
        for name, command in commands.items():
            times[name].append(timed(subprocess.run, command, capture_output=True, check=True)[0])
    return {name: median(seconds) for name, seconds in times.items()}


def scale():
    return {"small": _repair(MODULES), "large": _repair(10 * MODULES)}


def _repair(modules):
    files = {".github/selfdebug.yml": "setup: []\ntest: python -m pytest\n", "shop/__init__.py": ""}
    for m in range(modules):
        files[f"shop/part{m}.py"] = "\n\n".join(
            f"def price{n}(count):\n    total = count * {m + 2}\n    return total + {n}\n"
            for n in range(FUNCTIONS)
        )
        files[f"tests/test_part{m}.py"] = f"from shop import part{m}\n" + "".join(
            f"\n\ndef test_price{n}():\n    assert part{m}.price{n}(3) == {3 * (m + 2) + n}\n"
            for n in range(FUNCTIONS)
        )
    right, wrong = "    return total + 7", "    return total - 7"
    files["shop/part0.py"] = files["shop/part0.py"].replace(right, wrong)
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        model.will_reply(edit("shop/part0.py", wrong, right))
        command = [sys.executable, "-c", WITH_PEAK, "fix", make_repo(Path(folder), files), "--json"]
        command += ["--model", "scripted", "--base-url", model.url]
        env = os.environ | {"VIRTUAL_ENV": str(OWN_VENV)}
        seconds, done = timed(subprocess.run, command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout[-1000:] + done.stderr)
    proof = json.loads(done.stdout)["proof"]
    megabytes = int(done.stderr.split()[-1]) / 1024
    counts = {"tests": modules * FUNCTIONS, "tests_in_proof": proof["suite_ran"]}
    return {"seconds": seconds, "megabytes": megabytes, **counts}
