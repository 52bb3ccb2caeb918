"""The recipe that a repair would use here, and where each part of it comes from."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from selfdebug.bot.config import Config
from selfdebug.bot.evidence.workflows.installs import ON_CI
from selfdebug.bot.gitcmd import Git
from selfdebug.bot.inert import counted, single_line
from selfdebug.bot.redaction import redact, secrets_in
from selfdebug.bot.repair.like_ci import machine_for
from selfdebug.bot.repair.monorepo.layout import layout_of
from selfdebug.bot.repair.recipe import Resolved, resolve
from selfdebug.bot.settings import Settings
from selfdebug.bot.setup.checks import Finding, Part, Status, from_fault, ok, warning
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Recipe, SandboxError, SandboxOptions, Source
from selfdebug.sandbox.languages.choice import guess_any

_CONFIG, _GUESSED = "the config", "guessed from the repo's files"


def check_recipe(root: Path, config: Config, settings: Settings) -> Finding:
    """As for a fresh clone: an environment that the user has is not looked at."""
    listed = Git(root).entries("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    plain = (name for name in listed if (root / name).is_file() and not (root / name).is_symlink())
    projects = layout_of(config, SourceTree.in_folder(root, plain))
    found = {own.directory or ".": _check(root, own, settings) for own, _ in projects}
    name, worst = max(found.items(), key=lambda pair: list(Status).index(pair[1].status))
    if len(found) == 1:
        return worst
    source = _CONFIG if config.projects else _GUESSED
    parts = (
        part
        for folder, each in found.items()
        for part in (Part("project", folder, source), *each.parts)
    )
    return replace(
        worst,
        detail=f"{len(found)} projects; in {name}: {worst.detail}",
        parts=tuple(parts),
        gaps=tuple(dict.fromkeys(gap for each in found.values() for gap in each.gaps)),
    )


def _check(root: Path, config: Config, settings: Settings) -> Finding:
    options = SandboxOptions(cache=settings.home / "cache", host_env=settings.environ)
    machine = machine_for(Source(folder=root), config.recipe, options)
    resolved = resolve(
        root, config.recipe, config, replace(machine, has_environment=lambda _: False)
    )
    try:
        recipe = guess_any(root, resolved.recipe).recipe
    except SandboxError as error:
        recipe, finding = resolved.recipe, from_fault(error)
    else:
        setup = counted(len(recipe.setup), "command") if recipe.setup else "none"
        detail = f"test `{single_line(recipe.test, 120)}`, setup {setup}"
        remedy = "if the tests need what is named below, set it in .github/selfdebug.yml"
        finding = warning(detail, remedy) if resolved.gaps else ok(detail)
    return replace(
        finding, parts=tuple(_parts(recipe, resolved, config)), gaps=tuple(resolved.gaps)
    )


def _parts(recipe: Recipe, resolved: Resolved, config: Config) -> Iterator[Part]:
    def origin(key: str) -> str:
        return str(resolved.origins.get(key) or (_CONFIG if getattr(config, key) else _GUESSED))

    job = resolved.job
    if job:
        yield Part("job", job.name, job.origin.file)
    for key in ("image", "python", "directory"):
        if value := getattr(recipe, key):
            yield Part(key, value, origin(key))
    by_runner = ""
    if job and job.target:
        target = job.target.value
        asked = " ".join(filter(None, (target.tool, target.name, target.script)))
        yield Part("runner", asked, str(job.target.origin))
        by_runner = f"{target.tool}'s settings"
    for command in recipe.setup or ():
        rest = _CONFIG if config.setup else by_runner if "setup" in resolved.origins else ""
        lines = "; ".join(command.split("\n"))
        yield Part("setup", lines, str(resolved.steps.get(command) or rest or _GUESSED))
    if recipe.test:
        yield Part(
            "test", recipe.test, ("test" in resolved.origins and by_runner) or origin("test")
        )
    for name, value in recipe.env.items():
        written = job.env.get(name) if job and "env" in resolved.origins else None
        source = _CONFIG if name in config.env else written.origin if written else _GUESSED
        source = "as on GitHub's runners" if source == _GUESSED and name in ON_CI else source
        yield Part("env", f"{name}={redact(value, secrets_in({name: value}))}", str(source))
    for service in recipe.services:
        ports = "".join(f", port {port}" for port in service.ports)
        yield Part("service", f"{service.name}: {service.image}{ports}", origin("services"))
