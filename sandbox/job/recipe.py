"""What a job's recipe asks of the machine, and what its first run adds to the recipe."""

import re
from dataclasses import replace
from pathlib import Path

from selfdebug.sandbox.checks import split_checks, with_checks
from selfdebug.sandbox.contract import Recipe, Step
from selfdebug.sandbox.job.first_run import Facts
from selfdebug.sandbox.job.steps import OWN_CHECK, OWN_TEST
from selfdebug.sandbox.languages.contract import Tools
from selfdebug.sandbox.languages.host import Host, text_of
from selfdebug.sandbox.languages.registry import LANGUAGES, guess_recipe

_NAMES_PYTHON = re.compile(r"(?:(?:\bpy(?:thon)?|(?:python|install|-[pe])[ =][\"']?)3\.?)(\d\d?)\b")
_TASK_RUNNER = re.compile(r"(?m)(?:^|[;&|] ?|(?:-m|uvx|run) )(tox|nox|hatch|pre-commit)(?!\S)")
_ACTIVATES = """
[ -d "$HOME/venv" ] || python -m venv "$HOME/venv"
printf '%s\\n' {VIRTUAL_ENV,UV_PROJECT_ENVIRONMENT}="$HOME/venv" >>"$GITHUB_ENV"
echo "$HOME/venv/bin" >>"$GITHUB_PATH"
"""


def with_setup_as_steps(folder: Path, recipe: Recipe) -> Recipe:
    """tox and its like install as they run, so they need all that a workflow's steps have."""
    tools = dict.fromkeys(_TASK_RUNNER.findall("\n".join([recipe.test, *recipe.checks])))
    if recipe.steps or recipe.setup == () or not tools:
        return recipe
    guessed = guess_recipe(folder, with_checks(folder, recipe)).recipe
    is_all = recipe.setup is None and not guessed.checks and _TASK_RUNNER.match(guessed.test)
    setup = [*(() if is_all else guessed.setup or ())]
    setup += (f"command -v {tool} || uv pip install {tool}" for tool in tools)
    steps = (Step(name=each, script=each, directory=recipe.directory) for each in setup)
    venv = Step(name="Make a virtual environment", script=_ACTIVATES)
    env = recipe.env if is_all else guessed.env
    return replace(guessed, steps=(venv, *steps), setup=None, env=env, fixers=recipe.fixers)


def pythons_named(folder: Path, recipe: Recipe) -> set[str]:
    """The minor versions that the job sets up, or that its steps ask a tool for."""
    texts = [text for step in recipe.steps for text in (step.script, *step.env.values())]
    pins = {name for text in texts for name in re.findall(r"\.python-version[\w-]{0,40}", text)}
    texts += (f"python {text_of(folder / name)[:20]}" for name in pins)
    in_steps = {f"3.{minor}" for text in texts for minor in _NAMES_PYTHON.findall(text)}
    return in_steps.union(re.findall(r"3\.\d\d?", recipe.toolchains.get("Python", "")))


def all_steps(recipe: Recipe) -> tuple[Step, ...]:
    own = [(recipe.test, OWN_TEST), *((check, OWN_CHECK) for check in recipe.checks)]
    steps = (Step(name=c, script=c, directory=recipe.directory, origin=key) for c, key in own if c)
    return (*recipe.steps, *steps)


def as_observed(folder: Path, recipe: Recipe, facts: Facts) -> Recipe:
    """With the scripts that ran tests as `test`, and the linters among the rest as `checks`."""
    steps = list(zip(recipe.steps, facts.steps, strict=False))
    tests = [step.script.strip() for step, seen in steps if seen.processes]
    ran = (step.script for step, seen in steps if not (step.skip or seen.skip))
    checks = (*recipe.checks, *(check for script in ran for check in split_checks(script)[0]))
    linted = with_checks(folder, replace(recipe, test="", checks=checks))
    return replace(linted, test=recipe.test or "\n".join(dict.fromkeys(tests)))


def with_other_tools(tools: Tools, host: Host, folder: Path, recipe: Recipe) -> Tools:
    """A runner has every toolchain, and a job may use several."""
    scripts = "\n".join(step.script for step in recipe.steps)
    for language in LANGUAGES:
        is_used = (
            language.name in recipe.toolchains
            or any(re.search(rf"\b{name}\b", scripts) for name in language.ci.programs)
            or any((folder / name).is_file() for name in language.package_files)
        )
        if is_used and language.name != recipe.language:
            more = language.find_tools(host, folder, recipe) or Tools()
            tools = replace(tools, path=tools.path + more.path, parts=tools.parts + more.parts)
    return tools
