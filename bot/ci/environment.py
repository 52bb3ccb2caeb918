"""Builds the environment by the workflow's recipe, falling back where a part does not work."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.recipe import Machine, Resolved, resolve
from selfdebug.bot.ci.workflows.job import JobRecipe
from selfdebug.bot.config import Config
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import (
    Recipe,
    SandboxError,
    SandboxOptions,
    Source,
    Toolchain,
)
from selfdebug.sandbox.job.environment import Environment
from selfdebug.sandbox.job.recipe import with_setup_as_steps
from selfdebug.sandbox.languages.python.interpreters import HostPythons
from selfdebug.sandbox.languages.python.site_packages import existing_environment, repo_venvs
from selfdebug.sandbox.languages.registry import guess_recipe
from selfdebug.sandbox.prepare import prepare
from selfdebug.sandbox.stage import LOCALE

_MAX_GAPS_SHOWN = 5


@dataclass(frozen=True)
class Prepared:
    environment: Environment
    recipe: Recipe
    """As `prepare` was given it."""
    no_services: SandboxError | None = None
    """What to raise if tests fail, when the workflow's services could not be started."""
    job: JobRecipe | None = None


@contextmanager
def prepare_like_ci(
    source: Source, config: Config, job: CIJob | None, options: SandboxOptions
) -> Iterator[Prepared]:
    """As `prepare`, with the workflow's part filled in."""
    resolved = resolve(source.folder, config, job, machine_for(source, config.recipe, options))
    failed = bool(job and job.workflow)
    if job and failed and job.was_run:  # CI has neither the caller's time zone nor their locale.
        host_env = {k: v for k, v in options.host_env.items() if not LOCALE.fullmatch(k)}
        options = replace(options, host_env=host_env | {"TZ": "UTC"})
    if resolved.job and resolved.origins:
        options.say(f"Taking {', '.join(resolved.origins)} from {resolved.job.origin}")
    for gap in resolved.gaps[:_MAX_GAPS_SHOWN] if failed or resolved.origins else ():
        options.say(f"Unlike CI: {single_line(gap)}")
    with ExitStack() as held:
        if job and resolved.replayed:
            resolved.replayed["date"] = job.started
        yield _first_that_works(held, source, resolved, options, failed=failed)


def machine_for(source: Source, given: Recipe, options: SandboxOptions) -> Machine:
    pythons = HostPythons(options.host_env, (source.folder, *filter(None, [source.origin])))
    may_pull = options.toolchain is Toolchain.IMAGE
    return Machine(
        has_python=lambda version: may_pull or any(pythons.matching(version)),
        has_environment=partial(_has_environment, source, options, pythons),
        has_venv=bool(source.origin and any(repo_venvs(source.origin, given.directory, pythons))),
        trusts_images=options.index_credentials,
    )


def _has_environment(
    source: Source, options: SandboxOptions, pythons: HostPythons, recipe: Recipe
) -> bool:
    if options.toolchain is Toolchain.IMAGE or recipe.image:
        return False
    try:
        guess = guess_recipe(source.folder, recipe)
    except SandboxError:
        return False
    found = existing_environment(source, recipe, guess, pythons, options.host_env)
    # A repo's own environment is trusted to have all but the plugins that a command adds.
    plugins = [each for each in guess.requirements if each.name.startswith("pytest-")]
    return found is not None and not (recipe.test and found.lacking(plugins))


def _first_that_works(
    held: ExitStack, source: Source, resolved: Resolved, options: SandboxOptions, *, failed: bool
) -> Prepared:
    recipe, given = with_setup_as_steps(source.folder, resolved.recipe), resolved.without_workflow
    given = with_setup_as_steps(source.folder, given)
    given = replace(given, python=recipe.python) if options.needs_its_python else given
    errors, no_services = [], None
    while True:
        try:
            with ExitStack() as attempt:
                environment = attempt.enter_context(prepare(source, recipe, options))
                if why := _why_no_tests(environment, source, resolved, failed=failed):
                    options.say(f"{why}; installing as the repo's files suggest")
                    recipe = replace(resolved.without_steps, image=recipe.image)
                    continue
                if recipe.services != given.services and not failed:
                    with environment.open():  # Only this shows that they start.
                        pass
                held.push(attempt.pop_all())
                return Prepared(environment, recipe, no_services, resolved.job)
        except SandboxError as error:
            errors.append(error)
            fallbacks = _fallbacks(recipe, given, failed=failed)
            if not (fallback := next((each for each in fallbacks if each[0] != recipe), None)):
                raise (errors[-1] if failed else errors[0]) from None
            simpler, how = fallback
            options.say(f"{str(error).rpartition(';')[0] or error}; {how}")
            if simpler.services != recipe.services:
                cause = str(error).rstrip(".")
                no_services = SandboxError(
                    f"Tests fail, maybe for want of the workflow's services: {cause}"
                    "; to repair without them, set `services: {}` in .github/selfdebug.yml",
                    error.output,
                )
            recipe = simpler


def _why_no_tests(
    environment: Environment, source: Source, resolved: Resolved, *, failed: bool
) -> str:
    """Empty unless a job did not get as far as its tests, and a guess may."""
    if not (resolved.replayed and environment.recipe.steps) or environment.processes:
        return ""
    stopped = [(step, seen) for step, seen in environment.steps if seen.failure]
    # Without a step that worked in CI, the job's own failure cannot be trusted to repeat.
    is_broken = any(not (step.was_red or seen.skip) for step, seen in stopped)
    if failed and (is_broken or not resolved.logged.get("test")):
        return ""
    try:
        if not guess_recipe(source.folder, resolved.without_steps).test_files:
            return ""
    except SandboxError:
        return ""
    for step, seen in stopped:
        cause = seen.skip or seen.failure.rpartition("\n")[2]
        return f"The step `{single_line(step.name, 80)}` fails here ({single_line(cause, 200)})"
    return "No step of the job is seen to start tests"


def _fallbacks(recipe: Recipe, given: Recipe, *, failed: bool) -> Iterator[tuple[Recipe, str]]:
    """What to try after an error, in order. Each drops some of the workflow's keys."""
    without_toolchain = replace(recipe, image=given.image, python=given.python)
    yield without_toolchain, "trying without the workflow's Python or container"
    if not failed:
        yield given, "going on without the workflow"


# Removing this machine's paths from a test command: neither a sandbox nor a reviewer has them.

_PROGRAM = re.compile(r"""\s*(["']?)(/[^"'\n]*?)/(python[\d.]*|pytest)\1(?=\s|$)""")


def portable(
    command: str, root: Path, directory: str, environ: Mapping[str, str]
) -> tuple[str, Mapping[str, str]]:
    """The command, and `environ` with the Python that it named by path made the active one."""
    command = command.replace(f"{root}/", os.path.relpath(root, root / directory) + "/")
    found = _PROGRAM.match(command)
    if not found or not Path(found[2], found[3]).is_file():
        return command, environ
    programs = Path(found[2])
    active = {k: v for k, v in environ.items() if k not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    active["PATH"] = f"{programs}{os.pathsep}{environ.get('PATH', '')}"
    if (programs.parent / "pyvenv.cfg").is_file():
        active["VIRTUAL_ENV"] = str(programs.parent)
    name = "pytest" if found[3] == "pytest" else "python"
    return name + command[found.end() :], active
