"""Works out how to install and test a repo from its files, without running any of them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from selfdebug.sandbox.checks.needs import tool_needs
from selfdebug.sandbox.contract import Recipe, SandboxError
from selfdebug.sandbox.recipes.commands import guess_command
from selfdebug.sandbox.recipes.folder import Folder
from selfdebug.sandbox.recipes.inputs import inputs_of
from selfdebug.sandbox.recipes.locks import locked_versions
from selfdebug.sandbox.recipes.needs import Needs, name_of, named
from selfdebug.sandbox.recipes.project import Project, read_project
from selfdebug.sandbox.recipes.selection import lean_needs, read_declared, undeclared_imports
from selfdebug.sandbox.recipes.survey import Survey, is_aside, survey
from selfdebug.sandbox.recipes.task_runners import Target, read_environment

Setup = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Guess:
    recipe: Recipe
    """The given recipe, with `setup` and `test` filled in."""
    dependency_files: tuple[str, ...]
    """The files whose content decides the install, from the repo's root."""
    requirements: tuple[Requirement, ...]
    """What an existing environment must have to serve, the test runner included."""
    test_files: tuple[str, ...] = ()
    """From the recipe's directory, without examples and the like."""
    project_name: str
    requires_python: str
    fallback_setups: tuple[Setup, ...]
    """Leaner setups, to try in order if the guessed one fails."""


def guess_recipe(folder: Path, given: Recipe, target: Target | None = None) -> Guess:
    """With a target, that part of a task runner's settings is read in place of its base."""
    files = Folder(folder, given.directory)
    pyproject = files.toml("pyproject.toml")
    project = read_project(files, pyproject)
    environment = read_environment(files, pyproject, target)
    declared = read_declared(files, project, environment)
    found = survey(files, pyproject)

    command = given.test or guess_command(files, found, environment.commands, declared.has_pytest)
    if not command and not given.checks:
        raise SandboxError(
            f"no tests found in {given.directory or 'the repo'} (no test_*.py, *_test.py or "
            "doctest); set `test` in .github/selfdebug.yml or pass --test"
        )
    listed, runner = lean_needs(project, declared, found, command)
    tools = tool_needs(files, project, declared, given.checks + (given.fixers or ()))
    needs = listed + runner + tools
    imported = undeclared_imports(files, project, declared, found, needs)
    pins = locked_versions(files, (project.dependencies + needs).names)
    setups = _setups(project, needs, imported, pins) if given.setup is None else [given.setup]
    variables = {} if given.test and not target else dict(environment.variables)
    variables |= _import_path(project, found)
    return Guess(
        recipe=replace(given, setup=setups[0], test=command, env={**variables, **given.env}),
        dependency_files=tuple(sorted({*files.consulted, *inputs_of(files, given.setup or ())})),
        requirements=(project.dependencies + needs + imported).requirements,
        test_files=tuple(name for name in found.test_files if not is_aside(name)),
        project_name=project.name,
        requires_python=project.requires_python,
        fallback_setups=tuple(setups[1:]),
    )


def _import_path(project: Project, found: Survey) -> dict[str, str]:
    """Nothing else makes code importable that is not installed."""
    is_src_layout = any(name.startswith("src/") for name in found.python_files)
    if project.installable:
        return {"PYTHONPATH": "src"} if is_src_layout else {}
    return {"PYTHONPATH": ".:src" if is_src_layout else "."}


def _setups(project: Project, needs: Needs, imported: Needs, pins: Sequence[str]) -> list[Setup]:
    """From the most faithful to the most likely to install."""
    any_version = _unpinned(needs)
    only_pytest = Needs(tuple(r for r in any_version.requirements if name_of(r) == "pytest"))
    unbuilt = replace(project, installable=False)
    setups = [
        _install(project, needs + imported, pins),
        _install(project, needs + imported),
        _install(project, any_version),
        _install(unbuilt, any_version),
        _install(project, only_pytest),
    ]
    return list(dict.fromkeys(setups))


def _unpinned(needs: Needs) -> Needs:
    """Old pins often have no build for a newer Python."""
    loose = [
        f"{r.name}[{','.join(sorted(r.extras))}]" + (f"; {r.marker}" if r.marker else "")
        for r in needs.requirements
        if not r.url
    ]
    return replace(named(loose), own_extras=needs.own_extras)


def _install(project: Project, needs: Needs, pins: Sequence[str] = ()) -> Setup:
    words = []
    if project.installable:
        words = ["-e", f".[{','.join(needs.own_extras)}]" if needs.own_extras else "."]
    else:
        needs = project.dependencies + needs
    words += [*map(str, needs.requirements), *(word for group in needs.arguments for word in group)]
    if not words:
        return ()
    install = shlex.join(["uv", "pip", "install", *words])
    if pins:
        install = f"printf '%s\\n' {shlex.join(pins)} | {install} --constraint /dev/stdin"
    return (install,)
