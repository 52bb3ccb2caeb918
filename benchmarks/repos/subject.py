"""One pass over one case, whose parts share an environment and a survey."""

import os
import re
import time
import traceback
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.repos import program, timed, untimed
from selfdebug.bot.config import Config, load_config
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.research.bench.repos import Truth
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import Isolation, SandboxError
from tests.support.corpus import as_reply

ON_BENCH = {
    part.__name__: part
    for part in (
        *(timed.plain, timed.reject, timed.clear),
        *(untimed.recall, untimed.aider, untimed.verdicts, untimed.missed, untimed.culprit),
    )
}
TIMED = ("plain", "reject", "clear")
UNTIMED = ("recall", "aider", "verdicts", "missed", "culprit", "unconfigured", "feedback")


@dataclass(frozen=True)
class Subject:
    name: str
    root: Path
    tools: Path
    bench: Reproduction
    truth: Truth


def measure(bug, work, tools, parts):
    """Each part's result, or {"error": ...}, and the seconds that it took."""
    root, results, costs = work / bug.case["id"], {}, {}
    environ = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    settings = replace(Settings.from_environ(environ), isolation=Isolation.DOCKER)
    config, fix = load_config(root), root.with_name(f"{root.name}.diff").read_text("utf-8")

    def attempt(part, function, *arguments):
        if part in parts:
            started = time.monotonic()
            try:
                results[part] = function(*arguments)
            except Exception:
                results[part] = {"error": traceback.format_exc()[-3000:]}
            costs[part] = time.monotonic() - started

    def on_bench(recorder):
        bench = workspace.reproduce(Task(), recorder)
        subject = Subject(root.name, root, tools, bench, Truth(bench.bug, fix))
        with closing(bench.warm):
            for part, function in ON_BENCH.items():
                attempt(part, function, subject)
        attempt("search", _search, workspace, config, subject.truth)

    if wanted := {*ON_BENCH, "search"} & set(parts):
        with Workspace(root, config, settings) as workspace:
            patient = config.overridden(budget={"minutes": 600})
            with workspace.recording(Task(), patient) as recorder:
                on_bench(recorder)
            record = recorder.record
            results |= {part: {"error": record.message} for part in wanted - results.keys()}
    attempt("unconfigured", _unconfigured, bug, root, settings)
    attempt("feedback", _feedback, bug, fix, root, settings)
    return results, costs


def _feedback(bug, fix, root, settings):
    _, record, prompts = program.fix(root, [bug.wrong_patch(), as_reply(fix)], settings.environ)
    return {"shortfalls": bug.shortfalls(record, prompts)}


def _search(workspace, config, truth):
    record = repair(workspace, Task(), config.overridden(programmer="search"))
    if record.outcome is Outcome.ERROR:
        raise RuntimeError(f"{record.message}\n{record.details}")
    patch = record.diff if record.tested_patch else ""
    same = truth.equals(patch)
    # The libraries' code has its own licences, so the results quote only the changed lines.
    changed = re.findall(r"^(?:@@.*?@@|[+-](?!-- ).*)", patch, re.MULTILINE)
    result = {"patch": "\n".join(changed), "seconds": record.seconds, "reason": record.reason}
    return result | {"identical": same, "same_effect": same or None}


def _unconfigured(bug, root, settings):
    try:
        with Workspace(root, Config(), settings) as workspace:
            red = {test.id for test in workspace.baseline().red}
    except (SelfdebugError, SandboxError) as error:
        return {"reproduced": False, "why": str(error)}
    # The guess may be unittest, which names the same tests in another way.
    names = [_dotted(test) for test in red]
    recorded = [_dotted(test) for test in bug.case["failing_tests"]]
    reproduced = all(any(test.endswith(name) for name in names) for test in recorded)
    return {"reproduced": reproduced, "red": sorted(red)[:20]}


def _dotted(test):
    return "." + test.replace(".py::", ".").replace("::", ".").replace("/", ".")
