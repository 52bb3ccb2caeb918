"""Measures selfdebug on a corpus of real bugs. Needs Linux, Docker and an idle machine.

Results are saved after each case, and a second run does only what is missing or ended in an error.
To measure other code, delete the results first.
"""

import argparse
import json
import os
import platform
import re
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.repos import program, report, rivals
from benchmarks.repos.subject import TIMED, UNTIMED, measure
from tests.support.corpus import load_bugs

PROGRAM_PARTS = {"start": program.start, "scale": program.scale}
PARTS = (*TIMED, *UNTIMED, "search", *PROGRAM_PARTS, "report")
CACHE = Path.home() / ".cache" / "selfdebug-benchmarks"


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.repos", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds cases.jsonl and corpus.py")
    add("--only", default=",".join(PARTS), metavar="PARTS", help=f"of: {', '.join(PARTS)}")
    add("--cases", default="", metavar="REGEX", help="only the cases whose id matches")
    add("--out", type=Path, default=CACHE / "results.json", metavar="FILE")
    add("--jobs", type=int, default=1, help="cases at once, for untimed parts and `search`")
    add("--work", type=Path, default=CACHE / "cases", help="where the red repos are kept")
    add("--tools", type=Path, default=CACHE, help="where aider and testmon are installed")
    add("--docs", type=Path, default=Path("docs"), help="where `report` writes")
    arguments = parser.parse_args()
    arguments.only = set(arguments.only.split(","))
    if arguments.only & set(TIMED):
        arguments.only.add("plain")
    arguments.work, arguments.tools = arguments.work.resolve(), arguments.tools.resolve()
    if unknown := arguments.only - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if not (arguments.folder / "cases.jsonl").is_file():
        parser.error(f"{arguments.folder} has no cases.jsonl")
    return arguments


def hardware(sandbox="docker"):
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = names[0] if names else platform.machine()
    name = "Docker" if sandbox == "docker" else sandbox
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor}, Linux, {name}, Python {platform.python_version()}"


def lay_out(bug, work):
    """As `selfdebug bench repos` reads it. The diff is written last, and so marks it as whole."""
    root = work / bug.case["id"]
    if not (diff := root.with_name(f"{root.name}.diff")).exists():
        work.mkdir(parents=True, exist_ok=True)
        if not root.exists():
            bug.make(root)
        diff.write_bytes(bug.real_fix.encode())


def run_pass(bugs, parts, jobs, arguments, results):
    # A process a case, so that no case finds another's work in a cache.
    pool, started = ProcessPoolExecutor(jobs, max_tasks_per_child=1), {}
    try:
        for name, bug in bugs.items():
            known = results["cases"].setdefault(name, {})
            if due := [p for p in parts if p in arguments.only and not report.is_done(known, p)]:
                if set(due) & set(TIMED):
                    # Both sides of a ratio come from one sitting.
                    due = [p for p in parts if p in due or (p in TIMED and p in arguments.only)]
                lay_out(bug, arguments.work)
                started[name] = due
        futures = {
            pool.submit(measure, bugs[name], arguments.work, arguments.tools, due): name
            for name, due in started.items()
        }
        for future in as_completed(futures):
            found, costs = future.result()
            results["cases"][futures[future]] |= json.loads(json.dumps(found))
            save(results, arguments.out)
            took = ", ".join(f"{part} {seconds:.0f} s" for part, seconds in costs.items())
            print(f"{futures[future]}: {took}", flush=True)
            for part in (part for part in found if not report.is_done(found, part)):
                print(f"  ERROR in {part}: {found[part]['error']}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def save(results, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(results, indent=1) + "\n")
    draft.replace(path)


def main():
    arguments = parse_arguments()
    bugs = load_bugs(arguments.folder.resolve())
    bugs = {name: bug for name, bug in bugs.items() if re.search(arguments.cases, name)}
    results = {"hardware": hardware(), "rivals": [], "cases": {}}
    if arguments.out.exists():
        results = json.loads(arguments.out.read_text())
    for part, install in ("aider", rivals.install_aider), ("clear", rivals.install_testmon):
        if part in arguments.only:
            install(arguments.tools)
            results["rivals"] = rivals.versions(arguments.tools)
    passes = [(TIMED, 1), (UNTIMED, arguments.jobs)]
    for parts, jobs in passes if arguments.jobs > 1 else [(TIMED + UNTIMED, 1)]:
        run_pass(bugs, parts, jobs, arguments, results)
    for part, function in PROGRAM_PARTS.items():
        if part in arguments.only and part not in results:
            results[part] = function()
            save(results, arguments.out)
    run_pass(bugs, ["search"], arguments.jobs, arguments, results)
    print(report.tables(results))
    if "report" in arguments.only:
        report.write(results, arguments.docs)


if __name__ == "__main__":
    main()
