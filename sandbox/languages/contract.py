"""What a language supplies. Each one is a folder here, and is listed in `registry`."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from packaging.requirements import Requirement

from selfdebug.sandbox.contract import CommandRunner, Completed, Limits, Recipe
from selfdebug.sandbox.languages.host import Host
from selfdebug.sandbox.languages.rules import Rules
from selfdebug.sandbox.languages.syntax import Grammar, NodeKinds, Unit
from selfdebug.sandbox.results import RunOptions, SuiteRun


class Framework(ABC):
    """Runs a recipe's test command, and reads what became of each test."""

    name: str
    coverage = False
    """It can trace the lines that each test runs."""
    warm = False
    """Its process can stay loaded, and be forked for each candidate."""
    lists_tests = False
    """It can list tests without running them, so a suite can be run in parts."""
    seeds = False
    """It can repeat a run with the same hash seed, random seeds and order of tests."""

    def tools(self) -> dict[str, Path]:
        """Files to copy in with `sandbox/inside`, by their path there."""
        return {}

    def guess_id(self, logged: str, directory: str, files: Collection[str]) -> str:
        """What to give `run` for a test as a log names it; empty if that cannot be told."""
        return ""

    @abstractmethod
    def observe(self, sandbox: CommandRunner, recipe: Recipe) -> Completed:
        """Runs the test command but no test. The report has a line of JSON for each runner."""

    @abstractmethod
    def run(
        self,
        sandbox: CommandRunner,
        recipe: Recipe,
        limits: Limits,
        only: Collection[str] | None,
        **options: Unpack[RunOptions],
    ) -> SuiteRun:
        """`only` takes ids of tests. Options that need a missing capability are ignored."""


@dataclass(frozen=True)
class Dependency:
    """A package from the default registry."""

    name: str
    wanted: str
    """The versions that it allows; for Python, as a standard specifier."""
    text: str = ""
    """How the file spells a standard requirement, up to its marker; or Poetry's constraint."""
    is_poetry: bool = False
    for_build: bool = False


@dataclass
class Manifest:
    """What one dependency file asks of an install."""

    entries: list[Dependency] = field(default_factory=list)
    """The project's own dependencies come before those of its extras and groups."""
    powers: dict[str, str] = field(default_factory=dict)
    """All else that decides what is fetched or run: its content, by how a message names it."""


@dataclass(frozen=True, kw_only=True)
class Guess:
    recipe: Recipe
    """The given recipe, with `language`, `setup` and `test` filled in."""
    dependency_files: tuple[str, ...] = ()
    """The files whose content decides the install, from the repo's root."""
    requirements: tuple[Requirement, ...] = ()
    """What an existing virtual environment must have, the test runner included."""
    test_files: tuple[str, ...] = ()
    """From the recipe's directory, without examples and the like."""
    project_name: str = ""
    requires_python: str = ""
    fallback_setups: tuple[tuple[str, ...], ...] = ()
    """Leaner setups, to try in order if the guessed one fails."""


@dataclass(frozen=True, kw_only=True)
class Tools:
    """A toolchain on the host, beyond the Python that every sandbox has."""

    version: str = ""
    path: tuple[Path, ...] = ()
    """Where its programs are."""
    parts: tuple[Path, ...] = ()
    """Folders and files, mounted read-only where they are."""


@dataclass(frozen=True, kw_only=True)
class Mirrors:
    """The user's registry settings, with no registry's login in them."""

    env: Mapping[str, str] = field(default_factory=dict)
    """For the install."""
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The package manager's own, as `http_proxy`, `https_proxy` and `no_proxy`, with any login."""
    authorities: Mapping[str, str] = field(default_factory=dict)
    """Variables that name a CA bundle, and the user's file for each if there is one."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Texts to write below the store, which tests can read too."""
    folders: tuple[Path, ...] = ()
    """Mirrors on the host's disk."""


@dataclass(frozen=True, kw_only=True)
class InCI:
    """How a language shows in workflows and logs. Each text is a regular expression."""

    programs: tuple[str, ...] = ()
    """The names of its toolchain's programs."""
    test: str = ""
    """Matches the first words of a command that runs tests."""
    setup_action: str = ""
    """Is found in the name of an action that installs its toolchain."""
    version_input: str = ""
    """That action's input which names the version."""
    log_runners: tuple[str, ...] = ()
    """The runners, as `bot/ci/logs` names them, whose failed command can be run again here."""
    plain_test_name: Callable[[str], str] = lambda name: name
    """Spells a test's name for comparing, with `::` between its parts. It sees every name."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Language:
    name: str

    # Its files. Each pattern is a regular expression.
    grammars: Mapping[str, Grammar]
    """By file suffix."""
    outline: Callable[[Grammar, str], tuple[Unit, ...]] = NodeKinds().outline
    constructors: tuple[str, ...] = ()
    """Names of the methods that run when a class is called."""
    test_files: str = ""
    """Matches the whole name of a test file."""
    inline_tests: str = ""
    """If tests also live in the files that they test, the plain text that marks one."""
    rules: Rules = field(default_factory=Rules)
    manifests: Mapping[str, Callable[[str], Manifest]] = field(default_factory=dict)
    """A reader for each kind, by a pattern for the last parts of its path in lower case.

    A reader raises ValueError if the text does not parse.
    """
    lock_files: str = ""
    """Matches the whole name of a lock file, in lower case."""

    # How a project in it is recognised and tested.
    commands: re.Pattern[str] = re.compile(r"(?!)")
    """Finds its tools in a test command."""
    project_files: tuple[str, ...] = ()
    """A project has one of these in its folder."""
    package_files: tuple[str, ...] = ()
    """Each of these makes its folder a project of a monorepo."""
    root_files: tuple[str, ...] = ()
    """At the repo's root, these too show that the whole repo is one project."""
    before_name: str = r""""?name"?\s?[=:]\s?["']?"""
    """Matches what comes before the package's own name, on its line of a package file."""
    guess: Callable[[Path, Recipe], Guess] = lambda _, given: Guess(recipe=given)
    """Fills in `setup`, and `test` if the project has tests that `framework` can read."""
    framework: Framework
    ci: InCI = InCI()

    # How it is installed.
    program: str = ""
    """The one that must be on PATH, unless an image is used."""
    image: str = ""
    """With the tag for a repo that names no version."""
    system_packages: tuple[str, ...] = ()
    """Debian's, which bring its toolchain into another language's image."""
    version_in: Callable[[Path, Recipe], str] = lambda folder, recipe: ""
    """The version of its toolchain that the repo's files name."""
    image_setup: Callable[[Path, Recipe, Mapping[str, str]], str] = lambda *_: ""
    """A script that completes an image's toolchain, given the image's variables."""
    virtualenv: bool = False
    """It installs into the virtual environment that every sandbox has.

    Otherwise it gets a store for downloads, a build cache, and limits that suit a compiler.
    """
    install_files: tuple[str, ...] = ()
    """Globs for the names of files that decide the install, in any folder."""
    compiled_by_install: tuple[str, ...] = ()
    """Suffixes of source files that the install compiles, and the test command does not."""
    find_tools: Callable[[Host, Path, Recipe], Tools | None] = lambda *_: Tools()
    toolchain_names: str = ""
    """Matches its toolchain's entries in a personal `bin` or `lib`, where all else is hidden."""
    proxy_variables: Callable[[str, Mapping[str, str]], dict[str, str]] = lambda url, env: {}
    """What its tools need besides `https_proxy`, from the proxy's URL and the other variables.

    Every install gets them, as one language's install may call another's tools.
    """
    mirrors: Callable[[Host], Mirrors] = lambda host: Mirrors()
    variables: Callable[[str, str], dict[str, str]] = lambda store, cache: {}
    """From the paths of the store and of the build cache."""
    offline: Mapping[str, str] = field(default_factory=dict)
    """Variables that keep its tools off the network."""
    warm_up: str = ""
    """Fills the build cache after the install. It may fail, as the code may not compile."""
    build_flags: str = ""
    """A pattern for the test command's flags with which all is compiled anew."""
    third_party: Callable[[Path, Path], Callable[[str], bool]] | None = None
    """Picks the files of an install's `store`, `cache` and `machine` that serve other commits too.

    It is given the folder that holds those three, and the tree.
    """
    installed_in: str = ""
    """The git-ignored folder of a checkout that holds its dependencies."""

    def warm_up_for(self, test_argv: Sequence[str]) -> str:
        flags = (word for word in test_argv if word and re.fullmatch(self.build_flags, word))
        return " ".join([self.warm_up, *map(shlex.quote, flags)])

    def version_for(self, folder: Path, recipe: Recipe) -> str:
        """The wanted version as an image's tag; empty for `stable`, a range and the like."""
        named = recipe.toolchains.get(self.name) or self.version_in(folder, recipe)
        found = re.fullmatch(r"v?(\d{1,3}(?:\.\d{1,3}){0,2})(?:\.x)*", named.strip())
        return found[1] if found else ""

    def manifest_reader(self, path: str) -> Callable[[str], Manifest] | None:
        end = "/".join(path.lower().split("/")[-2:])
        readers = self.manifests.items()
        return next((r for kind, r in readers if re.search(rf"(?:^|/)(?:{kind})\Z", end)), None)


@dataclass(frozen=True, kw_only=True)
class Kit:
    """A language, with its toolchain and registry settings as this machine has them."""

    language: Language
    mirrors: Mirrors
    tools: Tools | None
    """None if the toolchain is missing, or comes from an image."""
