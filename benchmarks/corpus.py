"""Runs the pipeline on a folder of real bugs. From the project's root:

    python -m benchmarks.corpus FOLDER [--mode scripted|unconfigured|search] [ID ...]

scripted      a scripted model sends a wrong patch, then the real fix: the pipeline's ceiling
unconfigured  with no config at all, do the recorded tests fail three times of three?
search        the search programmer, with no model
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.corpus import load_bugs, run_fix
from tests.support.model import ScriptedModel


def scripted(bug, repo, flags):
    record, prompts = bug.run_scripted(bug.make(repo), *flags)
    problems = bug.shortfalls(record, prompts)
    return not problems, "; ".join(problems)


def unconfigured(bug, repo, flags):
    with ScriptedModel() as model:
        model.will_reply("No patch.")
        scripted_model = ["--model", "scripted", "--base-url", model.url, "--rounds", "1"]
        record = run_fix(bug.make(repo, configured=False), *scripted_model, *flags)
    causes = filter(None, [record["cause"], *record["remaining"]])
    red = {failure["test"] for cause in causes for failure in cause["failures"]}
    recorded = set(bug.case["failing_tests"])
    if not recorded <= red:
        return False, record["message"]
    return True, f"{len(red - recorded)} more fail" if red != recorded else ""


def search(bug, repo, flags):
    record = run_fix(bug.make(repo), "--programmer", "search", *flags)
    lines = [line for line in record["diff"].splitlines() if line.startswith(("+ ", "- "))]
    return record["outcome"] == "fixed", " ".join(" ".join(lines).split())


MODES = {mode.__name__: mode for mode in (scripted, unconfigured, search)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds cases.jsonl and corpus.py")
    parser.add_argument("ids", nargs="*", metavar="ID")
    parser.add_argument("--mode", choices=MODES, default="scripted")
    parser.add_argument("--sandbox", default="auto")
    arguments = parser.parse_intermixed_args()
    bugs = load_bugs(arguments.folder.resolve())
    if unknown := set(arguments.ids) - bugs.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    results, times = [], []
    for name in arguments.ids or bugs:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SELFDEBUG_HOME"] = f"{scratch}/home"
            started = time.monotonic()
            mode, flags = MODES[arguments.mode], ["--sandbox", arguments.sandbox]
            held, note = mode(bugs[name], Path(scratch) / "repo", flags)
        results.append(held)
        times.append(time.monotonic() - started)
        print(f"{name:<24} {'yes' if held else 'NO ':<4}{times[-1]:6.1f} s  {note}", flush=True)
    print(f"{sum(results)} of {len(results)}; median {statistics.median(times):.1f} s a case")
    return int(arguments.mode == "scripted" and not all(results))


if __name__ == "__main__":
    sys.exit(main())
