"""What a statement of a step is for, and how it reads in a sandbox."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from selfdebug.bot.evidence.logs.commands import find_test_commands
from selfdebug.bot.evidence.workflows.launchers import NOT_TESTS, PYTHON, Launch
from selfdebug.bot.evidence.workflows.shell import program_of

TEST_WORD = re.compile(r"(?<![a-z])(?:py|unit|run)?test(?:s|ing|suite)?(?![a-z]|.?pypi)")
TOOLS = ("poetry", "pdm", "pipenv", "flit", "hatch")
"""Installers that get an environment of their own, apart from the project's."""


class Role(Enum):
    STATE = auto()
    """Sets a variable or changes folder, which matters only to what follows it."""
    INSTALL = auto()
    PREPARE = auto()
    TEST = auto()
    FOREIGN_TEST = auto()
    CHECK = auto()
    """A linter, a formatter or a type checker."""
    SCRIPT = auto()
    """One of the repo's own scripts or make targets, which may do anything."""
    NEEDLESS = auto()
    """Only reports, or makes what a sandbox already has."""
    SYSTEM = auto()
    FOREIGN = auto()
    SERVER = auto()


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{'|'.join(names.split())})(?![\w.-])")


_SYSTEM = re.compile(
    r"(?:^|[;&|(\n]|\b(?:then|do|else) )[ \t]{0,40}+(?:sudo|apt|apt-get|add-apt-repository|apk|yum"
    r"|dnf|brew|choco|snap|docker|docker-compose|systemctl|service|conda|mamba|micromamba|pixi"
    r"|playwright)\s"
)
_FOREIGN = _any_of(
    "npm npx yarn pnpm bun node deno cargo rustup go mvn mvnw gradle gradlew dotnet bundle gem "
    "composer php mix"
)
_FOREIGN_TEST = re.compile(
    r"(?:cargo(?: \+\S+)? (?:test|nextest)|go test|gotestsum|node(?: \S+)*? --test|npm t"
    r"|(?:npm|yarn|pnpm)(?: run)? test(?:[:-](?!lint|types)\S+)?"
    r"|(?:npx )?(?:jest|vitest|mocha))(?!\S)"
)
_FOREIGN_INSTALL = re.compile(
    r"(?:npm|yarn|pnpm) (?:ci|i|install|config)\b|yarn(?: -|$)|go (?:mod|get|build|version|env)\b"
    r"|cargo (?:fetch|build|check)\b|rustup |node (?:-v|--version)"
)
TYPE_CHECKER = _any_of(r"mypy pyright basedpyright ty\scheck pyrefly (?:npx\s)?tsc")
_LINTER = _any_of(
    r"ruff black flake8 isort pylint pyflakes pycodestyle pydocstyle bandit codespell "
    r"cargo\s(?:clippy|fmt) go\svet (?:npx\s)?(?:eslint|prettier) (?:npm|yarn|pnpm)(?:\srun)?\slint"
)
_SERVER = _any_of(
    r"psql createdb pg_isready mysql mysqladmin mariadb redis-cli mongosh alembic flask\sdb "
    r"(?:manage\.py|django-admin|django)\s(?:migrate|loaddata|runserver|createcachetable)"
)
_NEEDLESS = _any_of(
    r"pre-commit prek safety pip-audit twine check-manifest sphinx-build mkdocs codecov "
    r"coveralls coverage\s(?!run)\w+ venv virtualenv deactivate sleep gh exit "
    r"(?:source|\.)\s\S*(?:activate|env) git\s(?:status|log|diff|fetch|show) "
    r"(?:uv\s)?pip\s(?:list|freeze|check|show|cache|debug|config) "
    r"uv\s(?:venv|python|tree|cache|lock) "
    r"(?:poetry|pdm)\s(?:config|env|check|show|info|list|use|venv|lock|self) hatch\s\w+ "
    r"manage\.py\s(?:check|makemigrations) pipx\s\w+ uv\stool"
)
_PRINTS = _any_of("echo printf ls cat pwd env printenv which uname df tree date whoami")
_INSTALLS = re.compile(
    r"\b(?:pip3?|poetry|pdm|pipenv|flit|uv|rye|setup\.py)(?: +-\S+){0,3} +"
    r"(?:install|sync|develop)\b|\bpip-sync\b"
)
_NOT_FOR_TESTS = re.compile(r"(?:pip|uv|pipx|virtualenv|hatch|nox|tox[\w-]*|codecov|coveralls)\b.*")
_GETS_TOOL = re.compile(r"(?:pipx|uv tool) install|(?:curl|wget) ")
_TOOL_INSTALLER = re.compile(r"python-poetry\.org|(?:get|install)-p(?:oetry|dm)|astral\.sh/uv")
_SCRIPT_RUNNERS = ("make", "just", "task", "invoke", "inv", "poe", "bash", "sh")
_OWN_ENVIRONMENT = re.compile(r"(?<![^\s;&|(])[\w./${}~-]{0,200}?env[\w.-]{0,40}+/bin/(?!activ)")
_VERSIONED_PYTHON = re.compile(r"(?<![^\s;&|(])python3\.\d++(?=\s)")
_OTHER_PLACE = re.compile(r" (?:--system|--user|(?:--python|-p)[ =](?:\$\([^)]*+\)|\S++))(?!\S)")


def role_of(launch: Launch) -> Role:
    command = bare_command(launch.words)
    if launch.target:
        asked = f"{launch.target.name} {launch.target.script}".lower()
        return Role.NEEDLESS if NOT_TESTS.search(asked) else Role.TEST
    if find_test_commands(launch.command, {}):
        return Role.TEST
    if _SYSTEM.search(command):
        return Role.SYSTEM
    if _FOREIGN_TEST.match(command[:500]):
        return Role.FOREIGN_TEST
    if (_LINTER.match(command) or TYPE_CHECKER.match(command)) and "--version" not in command:
        return Role.CHECK
    if _FOREIGN.match(command):
        return Role.NEEDLESS if _FOREIGN_INSTALL.match(command) else Role.FOREIGN
    if _SERVER.match(command) or command.endswith("&"):
        return Role.SERVER
    if _is_needless(command):
        return Role.NEEDLESS
    if _INSTALLS.search(command):
        return Role.INSTALL
    first = launch.words[0]
    is_script = "/" in first or program_of(first) in _SCRIPT_RUNNERS or first == "source"
    return Role.SCRIPT if is_script or command.split()[0].endswith(".py") else Role.PREPARE


def tool_fetched_by(statement: str) -> str:
    """The installer that a statement brings, as a requirement."""
    if not _GETS_TOOL.match(statement):
        return ""
    found = re.search(rf"\b(?:{'|'.join(TOOLS)})\b(?:==[\d.]+)?", statement)
    return found[0] if found else ""


def in_sandbox(statement: str) -> str:
    """Leads a statement to the one virtual environment that there is."""
    statement = _VERSIONED_PYTHON.sub("python", _OWN_ENVIRONMENT.sub("", statement))
    if "\n" not in statement and _INSTALLS.search(statement):
        statement = _OTHER_PLACE.sub("", statement)
    # A lock names the index that it was made with, which need not be ours. Its versions still hold.
    if statement.startswith("uv sync"):
        statement = re.sub(r" --(?:locked|frozen)\b", "", statement)
    # An exact sync would remove pip, which later steps may call.
    return re.sub(r"\buv sync\b(?! --inexact)", "uv sync --inexact", statement)


def bare_command(words: Sequence[str]) -> str:
    """Without the interpreter before a module or a script, and without the program's folder."""
    if words[1:] and PYTHON.fullmatch(program_of(words[0])):
        is_module = words[1] in ("-m", "-Im")
        words = words[2:] if is_module else words if words[1].startswith("-") else words[1:]
    return " ".join([program_of(words[0]), *words[1:]]) if words else ""


def _is_needless(command: str) -> bool:
    if not command.strip() or _NEEDLESS.match(command) or _TOOL_INSTALLER.search(command):
        return True
    if _PRINTS.match(command):
        return not re.search(r"[>|]", command) or "GITHUB_" in command.rpartition(">")[2]
    if re.fullmatch(r"\S+ (?:--version|-VV?)", command):
        return True
    packages = [word.strip("'\"") for word in command.split()[2:] if not word.startswith("-")]
    return command.startswith("pip install ") and all(map(_NOT_FOR_TESTS.fullmatch, packages))
