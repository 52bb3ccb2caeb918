"""What is left of the steps before a job's command, as commands for a sandbox."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from selfdebug.bot.evidence.workflows.expressions import unknown_in
from selfdebug.bot.evidence.workflows.job import WORKSPACE, Gap, SetupStep, Sourced
from selfdebug.bot.evidence.workflows.launchers import NOT_TESTS
from selfdebug.bot.evidence.workflows.roles import TEST_WORD, Role, in_sandbox
from selfdebug.bot.evidence.workflows.walk import Move, Statement, Variables

MACHINE_VARIABLE = re.compile(
    r"PATH|HOME|TMPDIR|VIRTUAL_ENV|pythonLocation|COVERAGE_FILE|PIP_USER|\w*_CACHE_(?:DIR|HOME)"
    r"|UV_(?:PYTHON\w*|SYSTEM_PYTHON|PROJECT_ENVIRONMENT)|(?:POETRY_VIRTUALENVS|PIPENV|SELFDEBUG)_\w+"
)
"""These place things on CI's machine, and would lead out of a sandbox's environment."""
ON_CI = {"CI": "true", "GITHUB_ACTIONS": "true"}
"""A repo's scripts ask for these, and without them make an environment of their own."""
_NEEDS_BASH = re.compile(
    r"\[\[|\b(?:source|pushd|popd|pipefail)\b|[<=]\(|&>|<<<|\$\{\w++[/^,:]|\{\w*+,| == "
)
_RUNNER_VARIABLE = re.compile(
    r"\$\{?(GITHUB_(?:ENV|PATH|OUTPUT|STEP_SUMMARY|WORKSPACE)|RUNNER_(?:TEMP|OS))\b"
)
_RUNNER_VALUES = {"RUNNER_TEMP": "/tmp", "RUNNER_OS": "Linux"}
INSTALLING = re.compile(r"install|dependenc|deps|requirements|bootstrap|set ?up|init|sync")
_GETS_RUNNER = re.compile(r"(?:install|set ?up) (?:hatch|tox|nox|pipx|uv)")
_OTHER_INSTALLER = re.compile(r"conda|mamba|pixi|python3-\w")
_CHECKING = re.compile(rf"{NOT_TESTS.pattern}|\b(?:checks?|coverage)\b")


def setup_of(
    before: Sequence[Move], test: Statement, gaps: list[Gap]
) -> tuple[tuple[SetupStep, ...], bool]:
    """The steps, and whether they install. None of them if an install cannot be repeated."""
    effects = [move for move in before if not isinstance(move, Statement)]
    if any(each.value.spoils_setup for each in effects):
        return (), False
    kept = []
    for statement in (move for move in before if isinstance(move, Statement)):
        if not (statement.role is Role.STATE or _is_needed(statement)):
            continue
        if not (lacks := _lacks(statement)):
            kept.append(statement)
        elif statement.role is not Role.STATE:
            gaps.append(Gap(f"`{statement.shown}` depends on {lacks}", statement.step.origin))
            if _installs(statement):
                return (), False
    if test.launch.installs and not unknown_in(" ".join(test.launch.installs)):
        kept.append(replace(test, role=Role.INSTALL, launch=replace(test.launch, words=())))
    steps = [
        step
        for _, group in groupby(kept, key=lambda each: each.step.number)
        if (step := _as_step(list(group)))
    ]
    # One of the repo's scripts may call an installer without showing it.
    scripts = " ".join(each.text for each in kept)
    hidden = any(each.role is Role.SCRIPT for each in kept)
    tools = [
        SetupStep(script=f"uv tool install {tool}", origin=each.origin)
        for each in effects
        if (tool := each.value.tool) and (hidden or tool.partition("=")[0] in scripts)
    ]
    if tools:
        path = 'export PATH="$PATH:$HOME/.local/bin"\n'
        steps = [replace(step, script=path + step.script) for step in steps]
    return (*tools, *steps), any(map(_installs, kept)) and not any(map(_installs_unseen, before))


def _installs_unseen(move: Move) -> bool:
    if isinstance(move, Statement):
        return move.role is Role.SYSTEM and bool(_OTHER_INSTALLER.search(move.text))
    return move.value.may_install


def _is_needed(statement: Statement) -> bool:
    if statement.role not in (Role.SCRIPT, Role.PREPARE):
        return statement.role is Role.INSTALL
    words, title = statement.launch.command.lower(), statement.step.title.lower()
    if _GETS_RUNNER.fullmatch(title):
        return False
    if _installs(statement):
        return True
    is_check = statement.role is Role.SCRIPT and (
        _CHECKING.search(words) or TEST_WORD.search(words)
    )
    return not (is_check or NOT_TESTS.search(title))


def _installs(statement: Statement) -> bool:
    said = f"{statement.step.title} {statement.text}".lower()
    is_script = statement.role is Role.SCRIPT
    return statement.role is Role.INSTALL or (is_script and bool(INSTALLING.search(said)))


def _lacks(statement: Statement) -> str:
    """What keeps a statement from running here."""
    if not is_in_repo(statement.folder):
        return unknown_in(statement.folder) or f"the folder {statement.folder}"
    used = (statement.step.env.get(name) for name in re.findall(r"\$\{?(\w+)", statement.text))
    return unknown_in(" ".join([statement.text, *(each.value for each in used if each)]))


def _as_step(statements: list[Statement]) -> SetupStep | None:
    while statements and statements[-1].role is Role.STATE:
        statements.pop()
    if not statements:
        return None
    lines: list[str] = []
    for each in statements:
        lines += each.launch.installs
        if each.launch.words or each.role is Role.STATE:
            lines.append(each.launch.command if each.is_launched else each.text)
    step = statements[0].step
    on_ci = ON_CI if any(each.role is Role.SCRIPT for each in statements) else {}
    return SetupStep(
        script="\n".join(map(in_sandbox, lines)),
        origin=step.origin,
        folder=step.folder,
        prepares=any(each.role in (Role.SCRIPT, Role.PREPARE) for each in statements),
        env=on_ci | {name: each.value for name, each in usable(step.env).items()},
    )


def usable(env: Variables) -> dict[str, Sourced[str]]:
    return {
        name: each
        for name, each in env.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and not (unknown_in(each.value) or "\0" in each.value or MACHINE_VARIABLE.fullmatch(name))
    }


def is_in_repo(folder: str) -> bool:
    return not (unknown_in(folder) or folder.startswith(("/", "~")) or ".." in folder.split("/"))


def as_command(step: SetupStep, directory: str, env: Mapping[str, str]) -> str:
    """For `sh -e` in `directory`, where `env` is already set."""
    own = {name: value for name, value in step.env.items() if env.get(name) != value}
    for name in _RUNNER_VARIABLE.findall(step.script):
        own[name] = (
            WORKSPACE if name.endswith("WORKSPACE") else _RUNNER_VALUES.get(name, "/dev/null")
        )
    root = f"$PWD/{_path('', step.folder)}" if step.folder else "$PWD"
    lines = [f"cd {shlex.quote(_path(step.folder, directory))}"] * (step.folder != directory)
    for name, value in own.items():
        parts = (part and shlex.quote(part) for part in value.split(WORKSPACE))
        lines.append(f"export {name}=" + f'"{root}"'.join(parts))
    script = "\n".join([*lines, from_folder(step.script, step.folder)])
    return f"bash -ec {shlex.quote(script)}" if _NEEDS_BASH.search(step.script) else script


def from_folder(text: str, folder: str) -> str:
    """With the workspace's path as it is seen from a folder of the repo."""
    return text.replace(WORKSPACE, _path("", folder))


def _path(folder: str, start: str) -> str:
    return posixpath.relpath(f"/{folder}", f"/{start}")
