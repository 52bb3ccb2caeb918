"""The parts that need no case: the program's start, and how it grows with a repo."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.repos.timed import timed
from tests.support.model import ScriptedModel, edit
from tests.support.repos import make_repo
from tests.support.runs import PROGRAM
from tests.support.venvs import lean_venv

STARTS = 15
MODULES, FUNCTIONS = 50, 10
COMPILE = """
import compileall, docker, git, openai.resources.chat, selfdebug.bot.cli.fix
for package in selfdebug.bot, selfdebug.sandbox:
    compileall.compile_dir(package.__path__[0], quiet=2)
"""
WITH_PEAK = """
import atexit, sys
from pathlib import Path
from selfdebug.bot.cli.main import main
peak = Path(sys.argv.pop(1))
status = lambda: Path("/proc/self/status").read_text()
atexit.register(lambda: peak.write_text(status().split("VmHWM:")[1].split()[0]))
main()
"""


def as_installed(environ):
    """An environment in which the program has its bytecode, as it does after `pip install`."""
    environ = {name: value for name, value in environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run([sys.executable, "-c", COMPILE], env=environ, capture_output=True, check=True)
    return environ


def fix(root, replies, environ, program=(PROGRAM,)):
    """One `selfdebug fix` whose model answers at once: its seconds, record and prompts."""
    with ScriptedModel() as model:
        model.will_reply(*replies)
        command = [*program, "fix", root, "--json", "--sandbox", "docker"]
        command += ["--model", "scripted", "--base-url", model.url]
        seconds, done = timed(subprocess.run, command, env=environ, capture_output=True, text=True)
        if not done.stdout:
            raise RuntimeError(done.stderr)
        return seconds, json.loads(done.stdout), model.prompts


def start():
    run = partial(subprocess.run, env=as_installed(os.environ), capture_output=True, check=True)
    commands = {"help": [PROGRAM, "--help"], "python": [sys.executable, "-c", "pass"]}
    times = {name: [] for name in commands}
    for _ in range(STARTS):
        for name, command in commands.items():
            times[name].append(timed(run, command)[0])
    return {name: median(seconds) for name, seconds in times.items()}


def scale():
    return {"small": _repair(MODULES), "large": _repair(10 * MODULES)}


def generated(modules):
    """A red repo's files, and the reply that mends it."""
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
    return files, edit("shop/part0.py", wrong, right)


def _repair(modules):
    files, reply = generated(modules)
    environ = as_installed(os.environ) | {"VIRTUAL_ENV": str(lean_venv())}
    with tempfile.TemporaryDirectory() as folder:
        repo, peak = make_repo(Path(folder, "repo"), files), Path(folder, "peak")
        program = (sys.executable, "-c", WITH_PEAK, peak)
        seconds, record, _ = fix(repo, [reply], environ, program)
        megabytes = int(peak.read_text()) / 1024
    if record["outcome"] != "fixed":
        raise RuntimeError(record["message"])
    counts = {"tests": modules * FUNCTIONS, "tests_in_proof": record["proof"]["suite_ran"]}
    return {"seconds": seconds, "megabytes": megabytes, **counts}
