"""Which projects a repo holds, and which folders each depends on."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import MOST_PROJECTS, Config, Project
from selfdebug.bot.diagnosis.roles import looks_like_test
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.git import Git
from selfdebug.bot.tree import SourceTree, is_within
from selfdebug.sandbox.languages.registry import LANGUAGES, any_of, language_for_path

MANIFESTS = tuple(name for language in LANGUAGES for name in language.package_files)
_ASIDE = {"doc", "docs", "example", "examples", "fixtures", "test", "testdata", "tests", "vendor"}
_DEEPEST = 3
_SHARED_KEYS = ("python", "image")
_RELATIVE_PATH = re.compile(r"(?<![\w./])\.\./[\w./-]{1,200}")
_OWN_NAME = re.compile(
    r"(?m)^\s{0,8}" + any_of(lambda each: each.before_name) + r"(?P<name>[\w@][\w./-]{0,200})"
)


def layout_of(
    config: Config, tree: SourceTree, job: CIJob | None = None, job_folder: str = ""
) -> list[tuple[Config, CIJob | None, frozenset[str]]]:
    """Each project's config, its part of the failed job, and the folders that it uses.

    First is the one that `config` names, or in which the failed job ran: in `job_folder`.
    """
    listed = {project.directory: project for project in config.projects or _found(config, tree)}
    for folder in listed:
        if folder and not any(is_within(path, folder) for path in tree.paths):
            raise ConfigError(f"projects: {folder!r} is not a folder of the repo; correct it")
    # A log alone does not say where it ran, so its variables are for every project.
    shared = CIJob(env=job.env) if job and not job.workflow else None
    found = {folder: (_config_of(config, each, False), shared) for folder, each in listed.items()}
    if not listed or names_project(config, job):
        is_free = not (config.directory or config.test or (config.setup and not config.projects))
        if listed and is_free and job_folder:
            holders = [folder for folder in listed if is_within(job_folder, folder)]
            config = config.model_copy(update={"directory": max(holders, key=len, default="")})
        found.pop(config.directory, None)
        found = {config.directory: _home(config, job, listed.get(config.directory))} | found
    uses = _uses({folder: listed.get(folder) or Project() for folder in found}, tree)
    return [(*own, uses[folder]) for folder, own in found.items()]


def projects_in(root: Path, config: Config) -> list[Config]:
    """Of a checkout, without copying it."""
    listed = Git(root).entries("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    plain = (name for name in listed if (root / name).is_file() and not (root / name).is_symlink())
    return [own for own, *_ in layout_of(config, SourceTree.in_folder(root, plain))]


def names_project(config: Config, job: CIJob | None) -> bool:
    return bool(config.directory or config.test or (job and job.workflow))


def _home(
    config: Config, job: CIJob | None, project: Project | None
) -> tuple[Config, CIJob | None]:
    """Only this project has the failed job."""
    if project is None:
        return config, job
    home = _config_of(config, project, True)
    # The project's own command wins over a job's log, but not over a replay or `--log`.
    if job and not (job.script or config.test) and job.command not in ("", project.test):
        home = home.model_copy(update={"test": ""})
    return home, job


def _config_of(config: Config, project: Project, is_named: bool) -> Config:
    """The top level's recipe is for the project that it names; the others share a little of it."""
    inherited = config.model_fields_set if is_named else {*_SHARED_KEYS}
    recipe = {
        key: getattr(config if key in inherited and getattr(config, key) else project, key)
        for key in Project.model_fields.keys() - {"uses"}
    }
    recipe |= {key: getattr(project, key) for key in _SHARED_KEYS if getattr(project, key)}
    if is_named and recipe["setup"] is None:
        recipe["setup"] = config.setup
    # Only a `services` that someone wrote replaces the workflow's.
    if (
        not recipe["services"]
        and "services" not in config.model_fields_set | project.model_fields_set
    ):
        del recipe["services"]
    return config.model_copy(update=recipe | {"env": config.env | project.env})


def _found(config: Config, tree: SourceTree) -> list[Project]:
    """Folders with a manifest and tests, if the root is no project in their language."""
    if config.test and not config.directory:
        return []
    at_root = [each for each in LANGUAGES if tree.paths & {*each.package_files, *each.root_files}]
    manifests = {name for each in LANGUAGES if each not in at_root for name in each.package_files}
    if len(tested := _tested(manifests, tree)) < 2:
        return []
    every = _tested(MANIFESTS, tree)
    rest = (path for path in tree.paths if not any(is_within(path, each) for each in every))
    has_own_tests = any(
        language_for_path(path) in at_root
        and (looks_like_test(path) or _has_inline_test(path, tree))
        for path in rest
    )
    return [Project(directory=folder) for folder in (["", *tested] if has_own_tests else every)]


def _tested(manifests: Collection[str], tree: SourceTree) -> list[str]:
    folders: list[str] = []
    for folder in sorted({_folder(p) for p in tree.paths if posixpath.basename(p) in manifests}):
        parts = folder.split("/")
        is_nested = any(is_within(folder, outer) for outer in folders)
        if folder and len(parts) <= _DEEPEST and _ASIDE.isdisjoint(parts) and not is_nested:
            folders.append(folder)
    return [folder for folder in folders[:MOST_PROJECTS] if _has_tests(folder, tree)]


def _has_tests(folder: str, tree: SourceTree) -> bool:
    inside = (path for path in tree.paths if is_within(path, folder))
    return any(
        looks_like_test(path.removeprefix(f"{folder}/")) or _has_inline_test(path, tree)
        for path in inside
    )


def _has_inline_test(path: str, tree: SourceTree) -> bool:
    marker = language.inline_tests if (language := language_for_path(path)) else ""
    return bool(marker) and marker in (tree.text(path) or "")


def _uses(projects: Mapping[str, Project], tree: SourceTree) -> dict[str, frozenset[str]]:
    if len(projects) == 1:
        return {folder: frozenset([""]) for folder in projects}
    declared = {folder: "\n".join(_manifests(folder, tree)) for folder in projects}
    names = {folder: _OWN_NAME.search(text) for folder, text in declared.items()}
    direct = {}
    for folder, project in projects.items():
        text = "\n".join([declared[folder], *(project.setup or ()), *project.env.values()])
        paths = (posixpath.join(folder, path) for path in _RELATIVE_PATH.findall(text))
        words = set(re.findall(r"[\w@][\w./-]*", _plain(text)))
        named = (other for other, name in names.items() if name and _plain(name["name"]) in words)
        direct[folder] = {folder, *project.uses, *map(posixpath.normpath, paths), *named}
    return {folder: _closure(folder, direct) for folder in projects}


def _closure(start: str, direct: Mapping[str, set[str]]) -> frozenset[str]:
    reached = set(direct[start])
    while more := {
        used
        for project, uses in direct.items()
        if project and any(is_within(folder, project) for folder in reached)
        for used in uses - reached
    }:
        reached |= more
    return frozenset(reached)


def _manifests(folder: str, tree: SourceTree) -> Iterator[str]:
    names: Iterable[str] = (*MANIFESTS, "requirements.txt", "requirements-dev.txt")
    return filter(None, (tree.text(posixpath.join(folder, name)) for name in names))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")
