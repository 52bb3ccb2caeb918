"""Runs workflows and composite actions as GitHub's runner does, against the stand-in GitHub.

    runner = Runner(repo, tmp_path, secrets={"OPENAI_API_KEY": "..."})
    run = runner.run(workflow_text, repo.schedule())
    assert run.jobs["publish"].result == "success", run.log
    run.rerun_failed()

Each job starts from an empty disk, with a token that has just the job's `permissions` and that
ends with the job. Only downloaded packages are shared. Any `uses:` outside `actions/` is this
project; those in `actions/` are played by `actions.py`.
"""

from tests.support.runner.commands import Command, commands_in, read_outputs
from tests.support.runner.workflow import Runner

__all__ = ["Command", "Runner", "commands_in", "read_outputs"]
