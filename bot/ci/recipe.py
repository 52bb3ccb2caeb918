"""Works out a recipe: a job of the workflows, or else the config's keys, the log's and a guess."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.logs.commands import find_test_commands
from selfdebug.bot.ci.workflows.document import read_file
from selfdebug.bot.ci.workflows.job import (
    Gap,
    JobRecipe,
    Known,
    Origin,
    folder_of,
    looks_like_tests,
)
from selfdebug.bot.ci.workflows.reader import find_test_job, read_job
from selfdebug.bot.ci.workflows.steps import PUBLISHES
from selfdebug.bot.config import Config
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.tree import is_within
from selfdebug.sandbox.contract import RUNNER_VARIABLES, WORKSPACE, Recipe, SandboxError, Step
from selfdebug.sandbox.encoding import decode_text
from selfdebug.sandbox.languages.contract import Guess
from selfdebug.sandbox.languages.python.guess import leaves_tests_out
from selfdebug.sandbox.languages.python.interpreters import satisfies
from selfdebug.sandbox.languages.registry import guess_recipe

Keys = dict[str, Any]
"""A partial recipe: the fields of `Recipe` that one source gives."""

_MACHINE_VARIABLE = re.compile(
    r"PATH|HOME|TMPDIR|VIRTUAL_ENV|pythonLocation|COVERAGE_FILE|PIP_USER|\w*_CACHE_(?:DIR|HOME)"
    r"|UV_(?:PYTHON\w*|SYSTEM_PYTHON|PROJECT_ENVIRONMENT)|(?:POETRY_VIRTUALENVS|PIPENV|SELFDEBUG)_\w+"
)
"""These place things on CI's machine, and would lead out of any environment but the job's."""


def merge(*sources: Keys) -> Recipe:
    """The first source that gives a key or a variable wins. Checks add up."""
    keys = {key: value for source in reversed(sources) for key, value in source.items()}
    keys["env"] = {k: v for source in reversed(sources) for k, v in source.get("env", {}).items()}
    keys["checks"] = tuple(dict.fromkeys(c for source in sources for c in source.get("checks", ())))
    return Recipe(**keys)


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What is available where the tests will run."""

    has_python: Callable[[str], bool]
    has_environment: Callable[[Recipe], bool] = lambda recipe: False
    """Whether an environment that is already installed serves this recipe."""
    has_venv: bool = False
    """The user's checkout holds a virtual environment, prepared with what the tests need."""
    trusts_images: bool = True
    """False for a fork, which could name any image that the operator's login can pull."""


@dataclass(kw_only=True)
class Resolved:
    """The partial recipes, in the order of their precedence, and where the workflow's came from."""

    configured: Keys
    workflow: Keys = field(default_factory=dict)
    logged: Keys = field(default_factory=dict)
    replayed: Keys = field(default_factory=dict)
    """The job's steps and what goes with them, if they are run."""
    prepare: tuple[str, ...] = ()
    """The config's commands that go before those steps."""
    job: JobRecipe | None = None
    origins: dict[str, Origin] = field(default_factory=dict)
    """Of the keys that the workflow gave."""
    gaps: list[str] = field(default_factory=list)

    @property
    def recipe(self) -> Recipe:
        """What is still empty is left to the guess."""
        if not self.replayed:
            return self.without_steps
        shared = {key: value for key, value in self.workflow.items() if key not in ("env", "test")}
        return merge(self.configured, self.replayed, shared)

    @property
    def without_steps(self) -> Recipe:
        return merge(self.configured, self.workflow, self.logged)

    @property
    def without_workflow(self) -> Recipe:
        return merge(self.configured, self.logged)

    def offer(self, key: str, value: Any, origin: Origin) -> None:
        """Adds a key of the workflow's, unless the config has it."""
        if value and key not in self.configured:
            self.workflow[key], self.origins[key] = value, origin

    def skip(self, why: str, origin: Origin) -> None:
        self.gaps.append(str(Gap(why, origin)))


def resolve(root: Path, config: Config, failed: CIJob | None, machine: Machine) -> Resolved:
    """`failed` names the job to run, which may be a green one. Without it, the main test job is."""
    resolved = Resolved(configured=_keys_of(config.recipe, config), prepare=config.prepare)
    if failed and failed.workflow:
        env = {k: v for k, v in failed.env.items() if not _MACHINE_VARIABLE.fullmatch(k)}
        checks = (failed.check,) if failed.check else ()
        logged = {"test": failed.command, "checks": checks, "env": RUNNER_VARIABLES | env}
        resolved.logged = {key: value for key, value in logged.items() if value}
        if job := _find_job(root, resolved, failed, machine):
            _add_named_job(resolved, job, failed, machine)
        return resolved
    if failed:
        # The main job need not be the log's, so here the log's variables win over the workflow's.
        resolved.configured["env"] = {**failed.env, **config.env}
        resolved.logged = {"test": failed.command} if failed.command else {}
    if job := _find_job(root, resolved, None, machine):
        _add_main_job(root, resolved, job, config, machine)
    return resolved


def failed_folder(root: Path, config: Config, failed: CIJob | None) -> str:
    """Where the failed job ran its command; the root if there is none, or that is not known."""
    if not (failed and failed.workflow):
        return ""
    resolved = Resolved(configured=_keys_of(config.recipe, config))
    job = _find_job(root, resolved, failed, Machine(has_python=lambda _: False))
    return _folder(root, job) if job else ""


def _keys_of(recipe: Recipe, config: Config) -> Keys:
    empty, names = Recipe(), (each.name for each in fields(Recipe))
    keys = {
        name: value for name in names if (value := getattr(recipe, name)) != getattr(empty, name)
    }
    # `services: {}` turns the workflow's off.
    return keys | ({"services": recipe.services} if "services" in config.model_fields_set else {})


def _find_job(
    root: Path, resolved: Resolved, failed: CIJob | None, machine: Machine
) -> JobRecipe | None:
    """The one that `failed` names, or else the workflows' main test job."""
    python = resolved.configured.get("python")
    has_python = partial(satisfies, python) if python else cache(machine.has_python)
    known = Known(has_python=has_python, read=partial(read_text, root))
    try:
        if failed:
            known = replace(known, job=failed.name, event=failed.event, script=failed.script)
            job: JobRecipe | None = read_job(
                read_file(root, failed.workflow), failed.workflow, known
            )
        else:
            known = replace(known, directory=resolved.without_workflow.directory)
            job = find_test_job(root, known, resolved.gaps)
    except ConfigError as error:
        resolved.gaps.append(str(error))
        return None
    if job is None:
        return None
    if not machine.trusts_images and (job.services or job.image):
        job = _with_trusted_images(resolved, job, failed)
    resolved.job = job
    resolved.gaps += map(str, job.gaps)
    # The config's own commands are written for the folder that it names.
    if not any(map(resolved.configured.get, ("setup", "test", "checks", "fixers", "junit"))):
        resolved.offer("directory", _folder(root, job), job.origin)
    return job


def _folder(root: Path, job: JobRecipe) -> str:
    return job.folder if os.path.isdir(root / job.folder) else ""  # noqa: PTH112 (never raises)


def _with_trusted_images(resolved: Resolved, job: JobRecipe, failed: CIJob | None) -> JobRecipe:
    if failed:
        with suppress(ConfigError):
            trusted = read_job(failed.trusted_workflow, failed.workflow, Known(job=failed.name))
            return replace(job, services=trusted.services, image=trusted.image)
    resolved.skip("the services and the container that a fork names are left out", job.origin)
    return replace(job, services=(), image="")


def read_text(root: Path, path: str) -> str:
    try:
        return decode_text(read_file(root, path))
    except (ConfigError, UnicodeError):
        return ""


def _add_named_job(resolved: Resolved, job: JobRecipe, failed: CIJob, machine: Machine) -> None:
    if job.skip == PUBLISHES:
        raise SandboxError(f"{job.origin} is never run here, as {job.skip}; mend it by hand.")
    _offer_surroundings(resolved, job, machine)
    if failed.script and job.main_step:
        place = partial(_from, resolved.without_steps.directory, job.main_step.directory)
        resolved.logged |= {"test": place(failed.command)} if failed.command else {}
        resolved.logged |= {"checks": (place(failed.check),)} if failed.check else {}
    if "setup" in resolved.configured or not job.steps:
        return
    _offer_steps(resolved, job, failed.event)
    seed = {key: value for key, value in failed.env.items() if key == "PYTHONHASHSEED"}
    resolved.replayed["env"] |= seed
    # A proof that is repeated may have had a command of its own, as with a seed.
    lines = {line.strip() for step in job.steps for line in step.script.split("\n")}
    if not failed.script and not lines.issuperset(map(str.strip, failed.command.splitlines())):
        resolved.replayed["test"] = failed.command


def _from(directory: str, own: str, command: str) -> str:
    """A command of a step in the folder `own`, as it is run in the recipe's `directory`."""
    if own != directory and is_within(own, directory):
        return f"cd {shlex.quote(os.path.relpath(own, directory or '.'))} && {command}"
    return command.removeprefix(f"cd {os.path.relpath(directory or '.', own or '.')} && ")


def _add_main_job(
    root: Path, resolved: Resolved, job: JobRecipe, config: Config, machine: Machine
) -> None:
    given = resolved.without_workflow
    plain = _guess(root, given)
    if not _tests_this_project(job, given, plain, config):
        resolved.workflow, resolved.origins = {}, {}
        resolved.skip("the job is left out, as it tests another project", job.origin)
        return
    is_installed = (machine.has_venv or given.test) and machine.has_environment(given)
    _offer_surroundings(resolved, job, machine, toolchain=not is_installed and given.setup is None)
    if given.setup is None and not is_installed:
        _offer_steps(resolved, job, "push")
        if resolved.logged and resolved.logged["test"] not in _test_commands(job):
            resolved.replayed |= resolved.logged
    elif not given.test and job.main_step and plain:
        command = "".join(find_test_commands(job.main_step.script, job.main_step.env)[:1])
        recipe = resolved.without_steps
        wanted = replace(recipe, test=_from(recipe.directory, job.main_step.directory, command))
        if command and _is_as_good(root, wanted, plain, machine if is_installed else None):
            resolved.offer("test", wanted.test, job.origin)


def _test_commands(job: JobRecipe) -> set[str]:
    """As they are read from its log."""
    return {each for step in job.steps for each in find_test_commands(step.script, step.env)}


def _tests_this_project(job: JobRecipe, given: Recipe, plain: Guess | None, config: Config) -> bool:
    if given.directory:
        return job.folder == given.directory
    if any(each.directory and is_within(job.folder, each.directory) for each in config.projects):
        return False
    if plain is None or not plain.test_files:
        return True
    if not job.python and job.toolchains.keys() - {"uv", "Python"}:
        return False
    folders = {folder_of(step) for step in job.steps if looks_like_tests(step)}
    return all(any(is_within(name, folder) for folder in folders) for name in plain.test_files)


def _is_as_good(root: Path, wanted: Recipe, plain: Guess, installed: Machine | None) -> bool:
    """Whether the job's command can replace the guessed one, without the job's installs."""
    if "${{" in wanted.test or leaves_tests_out(wanted, plain):
        return False
    if installed:
        return installed.has_environment(wanted)
    guess = _guess(root, wanted)
    return guess is not None and set(guess.requirements) <= set(plain.requirements)


def _offer_steps(resolved: Resolved, job: JobRecipe, event: str) -> None:
    env = {"GITHUB_EVENT_NAME": event, "GITHUB_JOB": job.origin.job}
    first = (Step(name=f"prepare {n}", script=each) for n, each in enumerate(resolved.prepare, 1))
    resolved.replayed = {"steps": (*first, *job.steps), "toolchains": job.toolchains, "env": env}
    # A job's Python is fetched if it is missing.
    resolved.replayed |= {"python": job.python} if job.python else {}
    resolved.origins = {"steps": job.origin, **resolved.origins}
    resolved.origins.pop("env", None)


def _offer_surroundings(
    resolved: Resolved, job: JobRecipe, machine: Machine, *, toolchain: bool = True
) -> None:
    """What holds whether or not the job's steps are run."""
    resolved.offer("services", job.services, job.origin)
    if toolchain:
        resolved.offer("image", job.image, job.origin)
        resolved.offer("toolchains", job.toolchains, job.origin)
        resolved.origins.pop("toolchains", None)
        if job.python and not resolved.without_steps.image and machine.has_python(job.python):
            resolved.offer("python", job.python, job.origin)
        elif job.python and "setup" in resolved.configured and "python" not in resolved.configured:
            resolved.skip(f"Python {job.python} is not here, so another is used", job.origin)
    if job.services and resolved.configured.get("services") == ():
        resolved.skip("its variables are left out, as they may point at a server", job.origin)
    elif step := job.main_step:
        root = os.path.relpath("/", f"/{resolved.without_steps.directory}")
        env = {k: v for k, v in step.env.items() if v and not _MACHINE_VARIABLE.fullmatch(k)}
        resolved.workflow["env"] = {k: v.replace(WORKSPACE, root) for k, v in env.items()}
        if env.keys() - resolved.configured.get("env", {}).keys():
            resolved.origins["env"] = job.origin


def _guess(root: Path, recipe: Recipe) -> Guess | None:
    try:
        return guess_recipe(root, recipe)
    except SandboxError:
        return None  # `prepare` says why, if that still matters then.
