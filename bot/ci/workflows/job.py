"""What one job of a workflow says about installing and testing. All of it is untrusted."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from selfdebug.sandbox.contract import Service, Step
from selfdebug.sandbox.languages.registry import any_of

TEST_WORD = re.compile(r"(?<![a-z])(?:py|unit|run)?test(?:s|ing|suite)?(?![a-z]|.?pypi)")
NOT_TESTS = re.compile(
    r"(?<![a-z])(?:lint(?:ing|ers?)?|docs?|mypy|pyright|typ(?:ing|es?)|type-?check(?:ing)?|fmt"
    r"|format(?:ting)?|style|flake8|ruff|black|pre-commit|release|packag(?:e|ing)|changelog"
    r"|static|spell(?:ing)?|audit)(?![a-z])"
)
_RUNS_TESTS = re.compile(
    r"\b(?:py\.?test|unittest|doctest|tox|nox|make \w*test|"
    + any_of(lambda each: each.ci.test)
    + r")(?![\w.-])"
)
_ONLY_PREPARES = re.compile(
    r"(?<!no-)\b(?:install|sync|notest)\b|^\s*(?:#|(?:echo|mkdir|cd|cp|rm|test|docker) )"
)
_INSTALLS = re.compile(r"\binstall\b|\b(?:uv|pip|pdm|poetry|pipenv|rye)[ -]sync\b|\bnpm ci\b")


def installs(step: Step) -> bool:
    return bool(_INSTALLS.search(step.script))


def looks_like_tests(step: Step) -> bool:
    """Only to choose among jobs. Which steps do run tests is observed."""
    name = step.name.lower()
    title = "" if step.script.lower().strip().startswith(name) else name
    return any(
        TEST_WORD.search(f"{line} {title}")
        or (_RUNS_TESTS.search(line) and not NOT_TESTS.search(line))
        for line in commands_of(step)
    )


def commands_of(step: Step) -> list[str]:
    """Roughly, and without those that only install or prepare."""
    lines = re.split(r"\n|&&|;", step.script.replace("\\\n", " ").lower())
    return [line for line in lines if line.strip() and not _ONLY_PREPARES.search(line)]


@dataclass(frozen=True)
class Origin:
    file: str
    job: str = ""
    step: str = ""

    def __str__(self) -> str:
        job = f", job {self.job}" if self.job else ""
        return self.file + job + (f', step "{self.step}"' if self.step else "")


@dataclass(frozen=True)
class Gap:
    """Something that could not be worked out, or cannot be repeated in a sandbox."""

    what: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.what} ({self.origin})"


@dataclass(frozen=True, kw_only=True)
class Known:
    """What is known from outside the workflow file."""

    job: str = ""
    """The job's name as GitHub shows it. Without one, the job that tests is chosen."""
    script: str = ""
    """The failing step's script, as the log shows it."""
    event: str = "push"
    directory: str = ""
    """The project whose job is wanted."""
    has_python: Callable[[str], bool] = lambda version: False
    read: Callable[[str], str] = lambda path: ""
    """A file of the repo, or nothing."""


@dataclass(frozen=True, kw_only=True)
class JobRecipe:
    """One leg of one job."""

    origin: Origin
    name: str
    """As GitHub shows it, matrix values included."""
    called: str = ""
    """The key of the job in the reusable workflow, if `origin` calls one."""
    steps: tuple[Step, ...] = ()
    python: str = ""
    toolchains: Mapping[str, str] = field(default_factory=dict)
    services: tuple[Service, ...] = ()
    image: str = ""
    gaps: tuple[Gap, ...] = ()
    skip: str = ""
    """Why it is never run here."""
    system: str = ""
    """Windows or macOS. A failure there may show on Linux too, but a pass here says nothing."""

    @property
    def key(self) -> tuple[Origin, str]:
        """The same for all legs of a job."""
        return self.origin, self.called

    @property
    def tests(self) -> bool:
        return any(map(looks_like_tests, self.steps))

    @property
    def main_step(self) -> Step | None:
        """The one that failed in CI, or else the one that seems to test."""
        red = [step for step in self.steps if step.was_red]
        return next(iter(red or filter(looks_like_tests, self.steps)), None)

    @property
    def folder(self) -> str:
        return folder_of(self.main_step) if self.main_step else ""


def folder_of(step: Step) -> str:
    """Where in the repo it does its work."""
    entered = re.match(r"\s*cd ([\w./-]+)\s*(?:&&|;|\n)", step.script)
    folder = posixpath.normpath(posixpath.join(step.directory, entered[1] if entered else ""))
    return "" if folder.startswith(("/", "..")) or folder == "." else folder
