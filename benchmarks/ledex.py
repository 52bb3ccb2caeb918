"""Trains a small model on a CPU, chooses RL's settings, and judges them on other tasks.

    python benchmarks/ledex.py MBPP.jsonl.gz FOLDER [--until STAGE] [--smoke]

It needs `selfdebug[train]`, and resumes if it is run again.

A model this small solves next to nothing, so the wrong solutions are MBPP's shortest references
with one seeded bug each, and the teacher is the known edit with an explanation from a template.
The result says nothing of bugs that people or models make.
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from pydantic import TypeAdapter

from selfdebug.bot.cli.learn import show_figures
from selfdebug.bot.research.bench.datasets import load
from selfdebug.bot.research.learn.collect import seeded_bugs
from selfdebug.bot.research.learn.evaluate import Figure, Measure
from selfdebug.bot.research.learn.samples import name_of, side_of, write_rows
from selfdebug.bot.research.solve.jsonl import read_rows
from selfdebug.bot.research.solve.problem import Problem

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
REPLIES = f"--embedder {EMBEDDER} --reply-tokens 100"
VALIDATION_SHARE, TEST_SHARE = 0.2, 0.3
FULL = {"tasks": 520, "sft": "--steps 50 --batch 8", "rl": "--steps 12 --batch 8 --rollouts 4"}
SMOKE = {"tasks": 24, "sft": "--steps 2 --batch 4", "rl": "--steps 1 --batch 2 --rollouts 2"}
SETTINGS = {
    "centred": "--learning-rate 5e-4 --centre",
    "separate": "--learning-rate 5e-4 --centre --separate",
    "slow": "--learning-rate 1e-4 --centre --separate",
}
SEEDS = 0, 1, 2
TEMPERATURE = 0.8
"""The paper's, at which RL also samples."""
REWARDS = Measure.FIX_REWARD, Measure.EXPLANATION_REWARD
SHOWN = Measure.FIXED, Measure.CUT_OFF, Measure.TOTAL_REWARD, *REWARDS
# glibc would hand each large tensor back to the system, and fault it in again page by page.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}


def shortest_tasks(data: Path, rows: dict[str, dict], count: int) -> list[Problem]:
    """MBPP repeats names, texts and solutions. One of each stays, so none is on both sides."""
    chosen, seen = [], set()
    for problem in sorted(load("mbpp", data), key=length):
        if len(chosen) < count and seeded_bugs(problem.reference, problem.id):
            text = " ".join(re.findall(r"\w+", rows[problem.id]["text"].lower()))
            marks = {name_of(problem), text, without_names(problem.reference)}
            if seen.isdisjoint(marks):
                chosen.append(problem)
                seen |= marks
    return chosen


def length(problem: Problem) -> int:
    """Roughly of a conversation about it, in which the code stands twice."""
    code = " ".join(problem.reference.split())
    return 2 * len(code) + len(problem.text) + 2 * max(map(len, problem.tests))


def without_names(code: str) -> str:
    tree, numbers = ast.parse(code), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.name = numbers.setdefault(node.name, f"v{len(numbers)}")
        elif isinstance(node, ast.arg):
            node.arg = numbers.setdefault(node.arg, f"v{len(numbers)}")
        elif isinstance(node, ast.Name) and (node.id in numbers or type(node.ctx) is ast.Store):
            node.id = numbers.setdefault(node.id, f"v{len(numbers)}")
    return ast.unparse(tree)


def part_of(problem: Problem) -> str:
    name = name_of(problem)
    if side_of(name, VALIDATION_SHARE) == "test":
        return "validation"
    return "train" if side_of(name, 1 - TEST_SHARE) == "test" else "test"


def learn(folder: Path, line: str) -> str:
    print(f"$ selfdebug learn {line}", file=sys.stderr)
    command = [Path(sys.executable).with_name("selfdebug"), "learn", *line.split(), "--json"]
    env = os.environ | KEEP_MEMORY | {"SELFDEBUG_MODEL": ""}
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def fine_tune(folder: Path, size: dict) -> None:
    """Training tasks get three bugs each, and held-out tasks one."""
    learn(folder, "collect mbpp --data train.jsonl --out train --seed-bugs 3 --test-share 0")
    for part in ("validation", "test"):
        learn(folder, f"collect mbpp --data {part}.jsonl --out {part} --seed-bugs 1 --test-share 1")
    learn(folder, f"sft train --model {MODEL} --out sft {size['sft']} --learning-rate 1e-3")


def reinforce(folder: Path, size: dict, settings: str, seed: int) -> str:
    out = f"rl-{settings}-{seed}"
    flags = f"{size['rl']} --updates 1 {SETTINGS[settings]} --seed {seed} {REPLIES}"
    learn(folder, f"rl train --model sft --out {out} {flags}")
    return out


def compare(folder: Path, part: str, before: str, after: str, temperature: float) -> float:
    """Prints the figures, and returns the gain in all rewards together."""
    once = f"--local --stored --samples 1 --debug-rounds 1 --temperature {temperature}"
    report = json.loads(learn(folder, f"eval {part} {before} {after} {once} {REPLIES}"))
    figures = TypeAdapter(list[Figure]).validate_python(report["figures"])
    print(f"\n{after} against {before}, on the {part} tasks at temperature {temperature}")
    show_figures([each for each in figures if each.measure in SHOWN], report["tasks"], False)
    return sum(each.gain.value for each in figures if each.gain and each.measure in REWARDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mbpp", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--until", choices=("sft", "choice"), help="stop after this stage")
    parser.add_argument("--smoke", action="store_true", help="tiny, to try the script")
    arguments = parser.parse_args()
    size, folder = SMOKE if arguments.smoke else FULL, arguments.folder
    rows = {str(row["task_id"]): row for _, row in read_rows(arguments.mbpp)}
    tasks = shortest_tasks(arguments.mbpp, rows, size["tasks"])
    for part in ("train", "validation", "test"):
        chosen = [rows[each.id] for each in tasks if part_of(each) == part]
        write_rows(folder / f"{part}.jsonl", sorted(chosen, key=lambda row: row["task_id"]))
    fine_tune(folder, size)
    if arguments.until == "sft":
        return
    gains = {
        name: compare(folder, "validation", "sft", reinforce(folder, size, name, 0), TEMPERATURE)
        for name in SETTINGS
    }
    best = max(gains, key=gains.get)
    print(f"\nChosen: {best}, by the gains in reward {gains}")
    if arguments.until == "choice":
        return
    compare(folder, "test", MODEL, "sft", TEMPERATURE)
    for seed in SEEDS:
        compare(folder, "test", "sft", reinforce(folder, size, best, seed), TEMPERATURE)


if __name__ == "__main__":
    main()
