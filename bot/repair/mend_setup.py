"""When a step fails only here, the model amends the recipe. It never touches the repo."""

import re
from contextlib import ExitStack, closing
from dataclasses import dataclass
from importlib.resources import files

from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import nothing_to_repair, targets
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.diagnosis.same_red import SET_UP
from selfdebug.bot.diagnosis.tokens import clip, fence
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.programmers.model.conversation import Action, Conversation, Stuck, ToolError
from selfdebug.bot.recorder import Recorder
from selfdebug.bot.records.run import Verdict
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.amendments import Amendment
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import SandboxError, SetupStepError
from selfdebug.sandbox.results import TestResult

ATTEMPTS = 3
STEPS = 5
"""Model calls for each attempt."""
_TOKENS = 1500
_SETTING = re.compile(r"([A-Za-z_]\w*)=(.*)")
_CHOOSES_TESTS = re.compile(r"PYTEST_\w+|TOX\w*|NOX\w*|SKIP|GOFLAGS|NODE_OPTIONS|SELFDEBUG_\w+")


@dataclass(frozen=True)
class Fault:
    """Of the set-up."""

    summary: str
    output: str = ""
    script: str = ""
    """The job's steps; empty if the install is a guess."""
    failure: TestResult | None = None


def reproduce(
    workspace: Workspace,
    task: Task,
    recorder: Recorder,
    model: str,
    config: Config,
    meanwhile: ExitStack | None,
) -> Reproduction:
    """As `Workspace.reproduce`. With a `model`, a set-up that is at fault is mended first."""

    def mends(fault: Fault) -> bool:
        with closing(workspace.client(model, config)) as client:
            return _mend(workspace, task, fault, client, recorder)

    try:
        red = workspace.reproduce(task, recorder, meanwhile)
    except SetupStepError as error:
        # Without its advice to change `setup`, the cause is an index that is out of reach.
        is_ours = model and config.setup is None and "`setup`" in str(error) and not error.retryable
        if not (is_ours and mends(Fault(error.cause, error.output))):
            raise
    else:
        if red.rest or not (model and (fault := setup_fault(workspace, task)) and mends(fault)):
            return red
    return workspace.reproduce(task, recorder)


def setup_fault(workspace: Workspace, task: Task) -> Fault | None:
    """None also for what no recipe supplies, such as a network or a submodule."""
    project = workspace.project_for(task)
    baseline = project.baseline(task)
    if task.issue or targets(task, baseline) or not baseline.steps:
        return None
    if not nothing_to_repair(task, baseline)[2].endswith(SET_UP):
        return None
    test, lack = next(item for item in baseline.lacking.items() if item[1].endswith(SET_UP))
    steps = project.runner.environment.recipe.steps
    script = "\n".join(f"# {step.name}\n{step.skip or step.script}" for step in steps)
    summary = f"{test} {lack.removesuffix(SET_UP).rstrip('; ')}"
    failure = baseline.suite.results[test]
    return Fault(summary, failure.details, script, failure)


def _mend(
    workspace: Workspace, task: Task, fault: Fault, client: ModelClient, recorder: Recorder
) -> bool:
    """The workspace ends with an amendment that works, or as it was."""
    before, is_job = workspace.amendment, bool(fault.script)
    conversation: Conversation[Amendment | Stuck] = Conversation(
        client=client,
        meter=recorder,
        opening=lambda _: (_system_prompt(), _opening(fault, task, before)),
        actions=_actions(workspace, is_job),
        read_text=lambda text: Stuck(single_line(text) or "no reply"),
        reply_tokens=2 * _TOKENS,
    )
    recorder.say(f"Mending the set-up: {fault.summary}")
    try:
        for _ in range(ATTEMPTS):
            recorder.begin_round("test_rounds")
            amendment = conversation.turn(STEPS)
            if isinstance(amendment, Stuck):
                recorder.update_round(verdict=Verdict.DECLINED, summary=amendment.feedback)
                break
            workspace.amend(amendment)
            left = _still_wrong(workspace, task)
            recorder.update_round(
                verdict=Verdict.NOT_REPRODUCED if left else Verdict.REPRODUCED,
                explanation=amendment.as_config,
                summary=single_line(left.summary if left else "the set-up works"),
            )
            if not left:
                workspace.memory.keep(before := amendment)
                keys = amendment.as_config.replace("\n", ", ")
                recorder.warn(f"The set-up was amended. For .github/selfdebug.yml: {keys}")
                return True
            conversation.tell(f"{left.summary}\n\n{fence(clip(left.output, _TOKENS))}")
    finally:
        workspace.amend(before)
    return False


def _still_wrong(workspace: Workspace, task: Task) -> Fault | None:
    try:
        if fault := setup_fault(workspace, task):
            return fault
        project = workspace.project_for(task)
        baseline, commands = project.baseline(task), workspace.amendment.prepare
    except (SandboxError, EnvironmentFault) as error:
        return Fault(str(error), getattr(error, "output", ""))
    for step in project.runner.environment.recipe.steps:
        if step.script in commands:
            result = baseline.suite.results.get(step.id)
            if result and result.id in baseline.suite.failed:
                return Fault(f"Your command fails: {result.message}", result.details)
            if edited := project.runner.at_step(step.id, {}, step.script).rewritten:
                return Fault(f"That changes {min(edited)}, and the repo must stay as it is")
    return None


def _actions(workspace: Workspace, is_job: bool) -> list[Action[Amendment | Stuck]]:
    def read(path: str) -> str:
        if (text := workspace.snapshot.tree.text(path)) is None:
            near = sorted(p for p in workspace.snapshot.tree.paths if p.startswith(path.strip(".")))
            raise ToolError(f"No such text file. These start so: {', '.join(near[:60])}")
        return clip(text, 2 * _TOKENS)

    def amend(commands: str, env: str) -> Amendment:
        settings = [_SETTING.fullmatch(line.strip()) for line in env.split("\n") if line.strip()]
        variables = {found[1]: found[2] for found in settings if found}
        if len(variables) < len(settings) or any(map(_CHOOSES_TESTS.fullmatch, variables)):
            raise ToolError("Give one NAME=value a line, and none that steers the test runner.")
        script = (commands.strip(),) if commands.strip() else ()
        if not (script or variables):
            raise ToolError("That amends nothing.")
        return Amendment(prepare=script * is_job, setup=script * (not is_job), env=variables)

    role = "run before the job's steps" if is_job else "replace the whole install"
    parameters = {"commands": f"A shell script, to {role}.", "env": "NAME=value, one a line."}
    return [
        Action("read", "Show a file of the repo.", {"path": ""}, read),
        Action("amend", "Replay with this set-up.", parameters, amend, True, tuple(parameters)),
        Action("decline", "Give up.", {"reason": ""}, lambda reason: Stuck(reason), True),
    ]


def _system_prompt() -> str:
    return files(__package__).joinpath("prompts/setup.md").read_text()


def _opening(fault: Fault, task: Task, earlier: Amendment) -> str:
    in_ci = [f"{failure.test}: {failure.message}" for failure in task.reported[:10]]
    parts = {
        "What goes wrong here": fault.summary,
        "Its output": fault.output,
        "The job's steps": fault.script,
        "What failed in CI, and should fail here": "\n".join(in_ci)
        or (task.step.summary if task.step else ""),
        "An earlier amendment, which yours replaces": earlier.as_config,
    }
    shown = (f"## {title}\n\n{fence(clip(text, _TOKENS))}" for title, text in parts.items() if text)
    return "\n\n".join(shown)
