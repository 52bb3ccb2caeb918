"""Prints what selfdebug makes of a project in a made-up language, with or without registering it.

It needs a process of its own, as the list of languages is read at import.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from selfdebug.sandbox.languages import registry
from selfdebug.sandbox.languages.contract import InCI, Language
from selfdebug.sandbox.languages.relay import Relayed
from selfdebug.sandbox.languages.syntax import Grammar

FILES = {
    "core/Zorbfile": "unit zorb-core",
    "core/sum_check.zb": "",
    "web/Zorbfile": "unit zorb-web\nneeds zorb-core",
    "web/page.zb": "@check",
    "untested/Zorbfile": "",
}


def zorb(folder):
    inside = folder / "zorb/inside.py"
    return Language(
        name="Zorb",
        grammars={".zb": Grammar("zorb")},
        test_files=r".*_check\.zb",
        inline_tests="@check",
        package_files=("Zorbfile",),
        before_name="unit ",
        framework=Relayed(name="zorb verify", program="zorb", inside=inside, read=lambda _: ()),
        ci=InCI(
            programs=("zorb",),
            test="zorb verify",
            setup_action="get-zorb",
            log_runners=("zorb",),
        ),
    )


def observe(folder):
    from selfdebug.bot.ci.logs.findings import Report
    from selfdebug.bot.ci.workflows.job import Known
    from selfdebug.bot.ci.workflows.reader import find_test_job
    from selfdebug.bot.config import Config
    from selfdebug.bot.records.task import Failure
    from selfdebug.bot.repair.monorepo import layout_of
    from selfdebug.bot.triggers.failures import FailedJob
    from selfdebug.sandbox.stage import copy_tools

    layout = layout_of(Config(), SimpleNamespace(paths=frozenset(FILES), text=FILES.get))
    job = find_test_job(folder, Known(), [])
    step = "zorb fetch\nzorb verify --all"
    copy_tools(folder / "tools")
    report = Report(runner="zorb", step=step, failures=(Failure(test="adds", message=""),))
    return {
        "projects": {config.directory: sorted(uses) for config, _, uses in layout},
        "workflow": job and [job.main_step.script, job.toolchains],
        "red_tests": FailedJob(name="build", report=report).is_test_failure,
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if "--register" in sys.argv:
        registry.LANGUAGES += (zorb(folder),)
    print(json.dumps(observe(folder)))
