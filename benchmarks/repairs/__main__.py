"""Times whole repairs against CI's own steps, with a scripted model. Needs an idle Linux machine.

Results are saved after each case, and a second run does only what is missing.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from benchmarks.repairs import plain, report, timeline
from benchmarks.repos.__main__ import CACHE, hardware, lay_out, save
from benchmarks.repos.program import as_installed, generated
from selfdebug.bot.research.bench.repos import RedRepo, find_cases
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import Isolation
from tests.support.corpus import as_reply, load_bugs
from tests.support.github.standin import StandIn
from tests.support.repos import make_repo
from tests.support.venvs import lean_venv

MODEL_SECONDS = 30
MANY_FILES = 30_000


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.repairs", description=__doc__)
    add = parser.add_argument
    add("--repos", type=Path, metavar="FOLDER", help="red git repos, each with its NAME.diff")
    add("--corpus", type=Path, metavar="FOLDER", help="holds cases.jsonl and corpus.py")
    add("--cases", default="", metavar="REGEX", help="only the corpus's cases whose id matches")
    add("--sandbox", choices=["docker", "bubblewrap"], default="docker")
    add("--out", type=Path, default=CACHE / "repairs.json", metavar="FILE")
    add("--docs", type=Path, metavar="FOLDER", help="rewrite the figures and the plot there")
    return parser.parse_args()


def environ_with(home):
    """No Python environment of the caller's may stand in for an install."""
    environ = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    return as_installed(environ) | {"SELFDEBUG_HOME": str(home)}


def plain_run(root, environ, sandbox):
    settings = replace(Settings.from_environ(environ), isolation=Isolation(sandbox))
    return plain.measure(root, settings)


def real_repo(case, folder, sandbox):
    """Given CI's log: from clone to pull request with nothing cached, then with a slow model."""
    in_ci = plain_run(case.root, environ_with(folder / "plain"), sandbox)
    (log := folder / "ci.log").write_text(in_ci.log, "utf-8")
    clone, environ = folder / "clone", environ_with(folder / "home")
    flags = ["--sandbox", sandbox, "--log", log, *["--job", in_ci.job] * bool(in_ci.job)]
    repair = partial(timeline.repair, clone, as_reply(case.real_fix))
    (folder / "github").mkdir()
    with StandIn(folder / "github") as github:
        repo = github.create_repo(f"acme/{case.root.name}", case.root)
        remote = {"GITHUB_API_URL": github.api_url, "GITHUB_TOKEN": github.token("maintainer")}
        started = time.monotonic()
        repo.clone(clone)
        repair(environ | remote, *flags, "--pr")
        cold = time.monotonic() - started
        if not repo.pulls:
            raise RuntimeError("no pull request was opened")
    warm = repair(environ, *flags, model_seconds=MODEL_SECONDS)
    return {"plain": asdict(replace(in_ci, log="")), "cold": cold, "warm": warm}


def corpus_case(case, folder, sandbox):
    """With no log, and a model that answers at once."""
    environ = environ_with(folder)
    in_ci = plain_run(case.root, environ, sandbox)
    warm = timeline.repair(case.root, as_reply(case.real_fix), environ, "--sandbox", sandbox)
    return {"plain": asdict(replace(in_ci, log="")), "warm": warm}


def large_repo(_, folder, sandbox):
    files, reply = generated(modules=50)
    more = range(MANY_FILES - len(files))
    files |= {f"lib/{n // 100}/m{n}.py": f"def rate{n}(net):\n    return net * {n}\n" for n in more}
    environ = environ_with(folder / "home") | {"VIRTUAL_ENV": str(lean_venv())}
    return timeline.repair(make_repo(folder / "repo", files), reply, environ, "--sandbox", sandbox)


def cases_of(arguments):
    for case in find_cases(arguments.repos.resolve()) if arguments.repos else ():
        yield "repos", case.root.name, real_repo, lambda case=case: case

    def laid_out(name, bug):
        lay_out(bug, CACHE / "cases")
        return RedRepo(CACHE / "cases" / name, bug.real_fix)

    for name, bug in load_bugs(arguments.corpus.resolve()).items() if arguments.corpus else ():
        if re.search(arguments.cases, name):
            yield "corpus", name, corpus_case, partial(laid_out, name, bug)
    yield "generated", f"{MANY_FILES:,} files", large_repo, lambda: None


def main():
    arguments = parse_arguments()
    results = {"hardware": hardware(arguments.sandbox), "repos": {}, "corpus": {}, "generated": {}}
    if arguments.out.exists():
        results = json.loads(arguments.out.read_text())
    failed = []
    for kind, name, measure, case in cases_of(arguments):
        if name not in results[kind]:
            print(name, flush=True)
            try:
                with tempfile.TemporaryDirectory() as folder:
                    results[kind][name] = measure(case(), Path(folder), arguments.sandbox)
            except (RuntimeError, subprocess.CalledProcessError) as error:
                print(f"  ERROR: {error}", flush=True)
                failed.append(name)
            save(results, arguments.out)
    print(text := report.tables(results, failed))
    if arguments.docs:
        report.write(text, results, arguments.docs)


if __name__ == "__main__":
    main()
