"""From all that a job does to its test command, and the steps that this command needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from selfdebug.bot.evidence.logs.commands import find_test_commands
from selfdebug.bot.evidence.workflows.actions import python_version
from selfdebug.bot.evidence.workflows.expressions import unknown_in
from selfdebug.bot.evidence.workflows.job import Gap, JobRecipe, Known, SetupStep, Sourced
from selfdebug.bot.evidence.workflows.launchers import NOT_TESTS
from selfdebug.bot.evidence.workflows.roles import TEST_WORD, Role, in_sandbox
from selfdebug.bot.evidence.workflows.shell import expand
from selfdebug.bot.evidence.workflows.walk import Move, Statement, Variables
from selfdebug.bot.inert import single_line

MACHINE_VARIABLE = re.compile(
    r"PATH|HOME|TMPDIR|VIRTUAL_ENV|pythonLocation|COVERAGE_FILE|PIP_USER|\w*_CACHE_(?:DIR|HOME)"
    r"|UV_(?:PYTHON\w*|SYSTEM_PYTHON|PROJECT_ENVIRONMENT)|(?:POETRY_VIRTUALENVS|PIPENV|SELFDEBUG)_\w+"
)
"""These place things on CI's machine, and would lead out of a sandbox's environment."""
_LEFT_OUT = {
    Role.SYSTEM: "changes the machine",
    Role.FOREIGN: "is not Python",
    Role.SERVER: "starts or needs a server",
}
_INSTALLING = re.compile(r"install|dependenc|deps|requirements|bootstrap|set ?up|init|sync")
_CHECKING = re.compile(rf"{NOT_TESTS.pattern}|\b(?:checks?|coverage)\b")


def distil(job: JobRecipe, moves: Sequence[Move], known: Known) -> JobRecipe:
    """`job` holds what is known without the steps."""
    statements = [move for move in moves if isinstance(move, Statement)]
    is_foreign = any(_is_foreign(move) for move in moves) and not any(map(_is_python, moves))
    test = max(statements, key=lambda each: _likelihood(each, known), default=None)
    if test is None or is_foreign or not any(_likelihood(test, known)):
        why = "its tests are not Python's" if is_foreign else "no step is seen to run tests"
        return replace(job, gaps=(*job.gaps, *_gaps(moves), Gap(why, job.origin)))
    before = moves[: next(place for place, move in enumerate(moves) if move is test)]
    origin, gaps = test.step.origin, [*job.gaps, *_gaps(before)]
    gaps += (Gap(doubt, origin) for doubt in test.launch.doubts)
    gaps += (
        Gap(f"{name} depends on {unknown_in(each.value)}, and is left unset", each.origin)
        for name, each in test.env.items()
        if unknown_in(each.value) and not MACHINE_VARIABLE.fullmatch(name)
    )
    setup, installs = _setup(before, test, gaps)
    command = "" if test.launch.target else _command(test, known)
    if not (command or test.launch.target):
        gaps.append(Gap(f"`{_shown(test)}` needs values that are not known", origin))
    if not _is_in_repo(test.folder):
        gaps.append(Gap(f"the tests run in {test.folder}, which is not seen in the repo", origin))
    return replace(
        job,
        python=_python(before, test, gaps),
        setup=setup,
        installs=installs and not test.launch.target,
        target=Sourced(test.launch.target, origin) if test.launch.target else None,
        test=Sourced(command, origin) if command else None,
        directory=Sourced(test.folder, origin) if test.folder and _is_in_repo(test.folder) else None,
        env=_usable(test.env) | _usable(_inline(test) if test.launch.target else {}),
        gaps=tuple(dict.fromkeys(gaps)),
    )


def _is_foreign(move: Move) -> bool:
    if isinstance(move, Statement):
        return move.role is Role.FOREIGN
    return move.value.gap.endswith("not Python")


def _is_python(move: Move) -> bool:
    if isinstance(move, Statement):
        return move.role in (Role.TEST, Role.INSTALL) or bool(move.launch.installs)
    return bool(move.value.python or move.value.tool)


def _likelihood(statement: Statement, known: Known) -> tuple[bool, ...]:
    """Signs that this is the test command, the strongest first."""
    step, is_test = statement.step, statement.role is Role.TEST
    if not is_test and statement.role not in (Role.SCRIPT, Role.PREPARE):
        return (False,)
    title, words = step.title.lower(), statement.launch.command.lower()
    is_script = statement.role is Role.SCRIPT or statement.launch.command != statement.text
    titled = bool(TEST_WORD.search(title)) and not _INSTALLING.search(title)
    worded = is_script and bool(TEST_WORD.search(words)) and not _INSTALLING.search(words)
    failed = (is_test or is_script) and known.script.split() == step.script.split()
    logged = is_test and known.command.rpartition(" && ")[2] in _commands(statement)
    return failed, logged, is_test, titled and (is_test or is_script), worded


def _commands(statement: Statement) -> list[str]:
    script = in_sandbox(statement.launch.command)
    return [found for found in find_test_commands(script, statement.variables) if found]


def _command(test: Statement, known: Known) -> str:
    if test.role is not Role.TEST:
        return "" if unknown_in(test.text) else in_sandbox(test.launch.command)
    commands = [command for command in _commands(test) if not unknown_in(command)]
    logged = known.command.rpartition(" && ")[2]
    return logged if logged in commands else "".join(commands[:1])


def _gaps(moves: Sequence[Move]) -> Iterator[Gap]:
    for move in moves:
        if not isinstance(move, Statement):
            yield from [Gap(move.value.gap, move.origin)] if move.value.gap else []
        elif move.role in _LEFT_OUT:
            yield Gap(f"`{_shown(move)}` {_LEFT_OUT[move.role]}, and is left out", move.step.origin)


def _python(before: Sequence[Move], test: Statement, gaps: list[Gap]) -> Sourced[str] | None:
    asked = [Sourced(m.value.python, m.origin) for m in before if not isinstance(m, Statement)]
    asked += [test.env["UV_PYTHON"]] if "UV_PYTHON" in test.env else []
    asked.append(Sourced(test.launch.python, test.step.origin))
    for each in reversed(asked):
        version, doubt = python_version(each.value)
        gaps += [Gap(doubt, each.origin)] if doubt else []
        if version:
            return Sourced(version, each.origin)
    return None


def _setup(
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
            gaps.append(Gap(f"`{_shown(statement)}` depends on {lacks}", statement.step.origin))
            if _installs(statement):
                return (), False
    if test.launch.installs:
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
    return (*tools, *steps), any(map(_installs, kept))


def _is_needed(statement: Statement) -> bool:
    if statement.role not in (Role.SCRIPT, Role.PREPARE):
        return statement.role is Role.INSTALL
    words, title = statement.launch.command.lower(), statement.step.title.lower()
    if _installs(statement):
        return True
    is_check = statement.role is Role.SCRIPT and (_CHECKING.search(words) or TEST_WORD.search(words))
    return not (is_check or NOT_TESTS.search(title))


def _installs(statement: Statement) -> bool:
    said = f"{statement.step.title} {statement.text}".lower()
    is_script = statement.role is Role.SCRIPT
    return statement.role is Role.INSTALL or (is_script and bool(_INSTALLING.search(said)))


def _lacks(statement: Statement) -> str:
    """What keeps a statement from running here."""
    if not _is_in_repo(statement.folder):
        return unknown_in(statement.folder) or f"the folder {statement.folder}"
    used = (statement.step.env.get(name) for name in re.findall(r"\$\{?(\w+)", statement.text))
    return unknown_in(" ".join([statement.text, *(each.value for each in used if each)]))


def _as_step(statements: list[Statement]) -> SetupStep | None:
    while statements and statements[-1].role is Role.STATE:
        statements.pop()
    if not statements:
        return None
    lines = []
    for each in statements:
        lines += each.launch.installs
        if each.launch.words or each.role is Role.STATE:
            is_wrapped = each.launch.command.split() != each.text.split()
            lines.append(each.launch.command if is_wrapped else each.text)
    step = statements[0].step
    return SetupStep(
        script="\n".join(map(in_sandbox, lines)),
        origin=step.origin,
        folder=step.folder,
        env={name: each.value for name, each in _usable(step.env).items()},
    )


def _inline(statement: Statement) -> Variables:
    pairs = (setting.split("=", 1) for setting in statement.launch.settings)
    values = {name: expand(word, statement.variables) for name, word in pairs}
    return {name: Sourced(value, statement.step.origin) for name, value in values.items() if value}


def _usable(env: Variables) -> dict[str, Sourced[str]]:
    return {
        name: each
        for name, each in env.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and not (unknown_in(each.value) or "\0" in each.value or MACHINE_VARIABLE.fullmatch(name))
    }


def _is_in_repo(folder: str) -> bool:
    return not (unknown_in(folder) or folder.startswith(("/", "~")) or ".." in folder.split("/"))


def _shown(statement: Statement) -> str:
    return single_line(statement.text, 80)
