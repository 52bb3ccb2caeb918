"""Reads an installed Python environment as data, without running any of it."""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from selfdebug.sandbox.contract import Recipe, Source
from selfdebug.sandbox.files import is_below, is_folder, read_small, walk
from selfdebug.sandbox.languages.contract import Guess
from selfdebug.sandbox.languages.python.interpreters import (
    HostPythons,
    Interpreter,
    satisfies,
    version_numbers,
)
from selfdebug.sandbox.languages.python.manifests import BUILD_FILES

METADATA_SUFFIXES = (".dist-info", ".egg-info", ".egg-link")


@dataclass(frozen=True)
class Distribution:
    path: Path

    @property
    def name(self) -> str:
        stem = self.path.stem
        return canonicalize_name(stem if self.path.suffix == ".egg-link" else stem.split("-")[0])

    @property
    def version(self) -> str:
        parts = self.path.stem.split("-")
        return parts[1] if len(parts) > 1 and self.path.suffix != ".egg-link" else ""

    def installed_from(self) -> str:
        """The local folder that it was installed from, if any."""
        if self.path.suffix == ".egg-link":
            return os.fsdecode(read_small(self.path)).partition("\n")[0].strip()
        try:
            facts = json.loads(self._read("direct_url.json"))
            url = urlsplit(facts["url"])
            return unquote(url.path) if url.scheme == "file" and "dir_info" in facts else ""
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return ""

    def files(self) -> list[str]:
        """Its files below the package folder."""
        return [name for name in self.sizes() if not {"", ".", ".."} & set(name.split("/"))]

    def sizes(self) -> dict[str, str]:
        """Of all its files, as recorded: a name may lead anywhere, and a size may be empty."""
        try:
            rows = list(csv.reader(self._read("RECORD").splitlines()))
        except csv.Error:
            return {}
        return {row[0]: row[-1] for row in rows if row and "\0" not in row[0]}

    def _read(self, name: str) -> str:
        return os.fsdecode(read_small(self.path / name)) if is_folder(self.path) else ""


def distributions_in(sites: Iterable[Path]) -> list[Distribution]:
    entries = (entry for site in sites for entry in sorted(site.iterdir()))
    return [Distribution(entry) for entry in entries if entry.suffix in METADATA_SUFFIXES]


def installed_copies(sites: Iterable[Path], tree: Path) -> dict[Path, str]:
    """The files that an install from a folder or an archive copied out of the tree, and whence."""
    by_basename = defaultdict(list)
    for name, _ in walk(tree):
        by_basename[name.rpartition("/")[2]].append(name)
    copies = {}
    for found in distributions_in(sites):
        site = found.path.parent
        for name in found.files() if os.path.lexists(found.path / "direct_url.json") else ():
            twins = by_basename.get(name.rpartition("/")[2], ())
            if twins and ".dist-info/" not in name and is_below(site / name, site):
                content = read_small(site / name)
                same = [twin for twin in twins if read_small(tree / twin) == content]
                # An empty file is like any other, so its path has to agree.
                ends_alike = [twin for twin in same if f"/{twin}".endswith(f"/{name}")]
                if candidates := ends_alike or (same if content else []):
                    copies[site / name] = min(candidates, key=len)
    return copies


@dataclass(frozen=True, kw_only=True)
class Packages:
    interpreter: Interpreter
    sites: tuple[Path, ...]
    """Package folders, in the order of import."""
    prefix: Path | None = None
    """The virtual environment or installation whose scripts go with them."""

    def distributions(self) -> list[Distribution]:
        return distributions_in(self.sites)

    def lacking(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        versions = {found.name: found.version for found in reversed(self.distributions())}
        facts = {
            "python_version": ".".join(self.interpreter.version.split(".")[:2]),
            "python_full_version": self.interpreter.version,
            "extra": "",
        }

        def is_met(requirement: Requirement) -> bool:
            try:
                if requirement.marker and not requirement.marker.evaluate(facts):
                    return True
                version = versions[canonicalize_name(requirement.name)]
                return not version or requirement.specifier.contains(version, prereleases=True)
            except (KeyError, ValueError):
                return False

        return [requirement for requirement in requirements if not is_met(requirement)]


def venv_sites(venv: Path, interpreter: Interpreter) -> tuple[Path, ...]:
    site = venv / "lib" / interpreter.site_name / "site-packages"
    return (site,) if is_below(site, venv) and is_folder(site) else ()


def _read_venv(venv: Path, pythons: HostPythons) -> Packages | None:
    """A virtual environment's packages, with an interpreter of the host's that can load them."""
    lines = read_small(venv / "pyvenv.cfg").decode("utf-8-sig", "replace").splitlines()
    config = {key.strip(): value.strip() for key, _, value in (ln.partition("=") for ln in lines)}
    version = config.get("version") or config.get("version_info", "")
    minor = ".".join(map(str, version_numbers(version)[:2]))
    if not re.fullmatch(r"3\.\d+", minor) or "\0" in config.get("home", ""):
        return None
    for interpreter in _base_candidates(venv, Path(config.get("home", "")), minor, pythons):
        if sites := venv_sites(venv, interpreter):
            if config.get("include-system-site-packages", "").lower() == "true":
                sites += tuple(map(Path, interpreter.sites))
            return Packages(interpreter=interpreter, sites=sites, prefix=venv)
    return None


def _base_candidates(
    venv: Path, home: Path, minor: str, pythons: HostPythons
) -> Iterator[Interpreter]:
    if not pythons.in_repo(venv):
        # The user activated it, so the interpreter that it names is the user's.
        named = pythons.probe(home / f"python{minor}") or pythons.probe(venv / "bin/python")
        if named and named.is_supported:
            yield named
    # What a repo's own file names is never run: it only picks among the host's interpreters.
    others = []
    for known in pythons.matching(minor):
        if Path(known.executable).parent.resolve() == Path(os.path.realpath(home)):
            yield known
        others.append(known)
    yield from others


def repo_venvs(origin: Path, directory: str, pythons: HostPythons) -> Iterator[Packages]:
    for folder in dict.fromkeys([origin / directory, origin]):
        for venv in (folder / ".venv", folder / "venv"):
            if is_below(venv, origin) and (found := _read_venv(venv, pythons)):
                yield found


def _active_environments(host_env: Mapping[str, str], pythons: HostPythons) -> Iterator[Packages]:
    """What `python` means in the caller's shell."""
    named = [host_env.get(variable) for variable in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    programs = [Path(prefix, "bin/python") for prefix in named if prefix]
    for name in ("python", "python3"):
        on_path = (folder / name for folder in pythons.path_folders())
        programs += [program for program in on_path if os.access(program, os.X_OK)][:1]
    for program in programs:
        if program.is_absolute() and (found := _environment_of(program, pythons)):
            yield found


def _environment_of(program: Path, pythons: HostPythons) -> Packages | None:
    prefix = program.parent.parent
    if os.path.lexists(prefix / "pyvenv.cfg"):
        leaves_repo = pythons.in_repo(prefix) and not pythons.in_repo(prefix.resolve())
        return None if leaves_repo else _read_venv(prefix.resolve(), pythons)
    interpreter = pythons.probe(program)
    if not interpreter or not interpreter.is_supported:
        return None
    behind_shim = Path(interpreter.executable).parent.parent
    if (behind_shim / "pyvenv.cfg").exists():
        return _read_venv(behind_shim, pythons)
    sites = (*venv_sites(pythons.home / ".local", interpreter), *map(Path, interpreter.sites))
    return Packages(interpreter=interpreter, sites=sites, prefix=Path(interpreter.prefix))


# Decides whether an environment that the user already has can serve.

TEST_RUNNERS = ("pytest", "tox", "nox")
BUILDS_FILES = re.compile(
    rb"version[-_]file|write_to|ext[-_]modules|cythonize|maturin|mesonpy|scikit.build|pytest11"
)
VERSION_MODULE = re.compile(r"/(__init__|__about__|_{0,2}version_{0,2})\.py$")
READS_OWN_METADATA = re.compile(
    rb"importlib[._]metadata|importlib import metadata|get_distribution"
)


def existing_environment(
    source: Source, given: Recipe, guess: Guess, pythons: HostPythons, host_env: Mapping[str, str]
) -> Packages | None:
    """The repo's own virtual environment, else an active one that has what the repo needs."""
    if given.setup:
        return None
    runner = [needed for needed in guess.requirements if needed.name.lower() in TEST_RUNNERS]
    own = repo_venvs(source.origin, guess.recipe.directory, pythons) if source.origin else ()
    for found in own:
        if satisfies(found.interpreter.version, given.python) and not found.lacking(runner):
            return found
    for found in _active_environments(host_env, pythons):
        if satisfies(found.interpreter.version, given.python) and (
            given.setup == () or _serves(found, source, guess)
        ):
            return found
    return None


def _serves(packages: Packages, source: Source, guess: Guess) -> bool:
    if packages.lacking(guess.requirements):
        return False
    name = canonicalize_name(guess.project_name)
    if any(found.name == name for found in packages.distributions()):
        return True
    fits = satisfies(packages.interpreter.version, guess.requires_python)
    return fits and not _needs_install(source.folder / guess.recipe.directory)


def _needs_install(folder: Path) -> bool:
    """Whether the project cannot run from its bare source."""
    for name, _ in walk(folder, lambda name: name.count("/") > 2):
        if name in BUILD_FILES and BUILDS_FILES.search(read_small(folder / name)):
            return True
        if VERSION_MODULE.search(name) and READS_OWN_METADATA.search(read_small(folder / name)):
            return True
    return False
