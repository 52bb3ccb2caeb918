"""One `selfdebug fix`, from the program's start to its exit, with a scripted model."""

import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from tests.support.model import ScriptedModel, call

# As the installed program, but with each line of progress stamped, and its peak memory at the end.
PROGRAM = """
import atexit, contextlib, pathlib, sys, time
from selfdebug.bot.cli import main, options
from selfdebug.bot.recorder import Observer
log = open(sys.argv.pop(1), "w", buffering=1)
say = lambda line: print(time.time(), *line.split(), file=log)
options.progress = lambda **_: contextlib.nullcontext(Observer(say=say))
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: say(status.read_text().split("VmHWM:")[1].split()[0]))
main.main()
"""
MODEL = "The model"
PHASES = ("Start and set-up", "Reproduction", MODEL, "Quick check", "Proof", "Review and exit")


def repair(root, reply, environ, *flags, model_seconds=0):
    """The seconds of each phase, the peak memory, and the lines of progress."""
    asked = []

    def think(prompt):
        asked.append(time.time())
        time.sleep(model_seconds)
        asked.append(time.time())
        return reply

    def review(prompt):
        asked.append(time.time())
        return call("finish")

    with ScriptedModel() as model, tempfile.NamedTemporaryFile("r") as log:
        model.will_reply(think).will_review(review)
        command = [sys.executable, "-c", PROGRAM, log.name, "fix", root, "--json", *flags]
        command += ["--model", "scripted", "--base-url", model.url]
        started = time.time()
        done = subprocess.run(command, env=environ, capture_output=True, text=True)
        ended = time.time()
        lines = (line.partition(" ") for line in Path(log.name).read_text().splitlines())
        *said, (_, kilobytes) = ((float(at), text) for at, _, text in lines)
    record = json.loads(done.stdout) if done.stdout else {"message": done.stderr}
    if not record.get("proof") or len(asked) != 3:
        raise RuntimeError(f"it was not proven in one round: {record['message']}")

    def first(start):
        return next(at for at, text in said if text.startswith(start))

    marks = (started, first("Running "), *asked[:2], first("Proving "), asked[2], ended)
    return {
        "phases": dict(zip(PHASES, (end - start for start, end in pairwise(marks)), strict=True)),
        "megabytes": int(kilobytes) / 1024,
        "outcome": record["outcome"],
        "tests": record["proof"]["suite_total"],
        "progress": [f"{at - started:6.1f} {text}" for at, text in said],
    }


def waited(timeline):
    """Less the model's time."""
    return sum(seconds for phase, seconds in timeline["phases"].items() if phase != MODEL)


def first_call(timeline):
    return sum(timeline["phases"][phase] for phase in PHASES[: PHASES.index(MODEL)])
