"""The repo's config file, validated at the edge.

Whoever can commit to a repo writes this file, so it cannot say where the API key is sent or
turn isolation off. Those are the operator's settings.
"""

import difflib
import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from string import Formatter
from typing import Annotated, Any, Literal, get_origin

import bracex
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.yamlfile import MAX_BYTES, Folded, read_yaml
from selfdebug.sandbox.contract import Limits, Recipe, Service, services_problem

# List keys may be typed as a YAML list, with commas or as a block.
# Each function runs before pydantic checks the type, so it passes on what it cannot read.

MAX_PATTERNS = 5000
MAX_PATTERN_LENGTH = 1000

_BULLET = re.compile(r"^[-*•][ \t]++")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*|$)|^#.*")
_QUOTED = r"""'[^']*+'|"[^"]*+"|`[^`]*+`|“[^“”]*+”|‘[^‘’]*+’"""  # noqa: RUF001
_GROUP = r"\{(?:[^{}]|\{[^{}]*+\})*+\}|\[[^\[\]]*+\]"
_ENTRY = re.compile(rf"(?P<quoted>{_QUOTED})|(?:{_GROUP}|[^,;\s])(?:{_GROUP}|[^,;])*+")
_WORD = re.compile(rf"(?:{_GROUP}|\S)++")
_PATH_END = re.compile(r"(?:[*/\\}]|\.[a-z]{1,5})$")
_OUTSIDE = re.compile(r"^(?:~|[A-Za-z]:)/|(?:^|/)\.\.(?:/|$)")
_NOT_A_GLOB = re.compile(r"^[!^]|\$$|\||[!+@?]\(")
_SECOND_COMMAND = re.compile(
    r"(?<![&|;\\]), (?:(?:pip3?|poetry|pdm|npm|pnpm|yarn) (?:install|ci|run)|python3? -m"
    r"|uv (?:sync|pip|run)|(?:npx|cargo|go|make) \w|ruff (?:check|format)"
    r"|(?:mypy|pyright|flake8|pylint|black|isort|eslint|prettier|tsc) [-.\w])"
)
_TAKES_MORE = re.compile(r"\b(?:install|run|exec|add)\b")


def _read_commands(value: object) -> object:
    """Text is one command or script. Commas and line breaks belong to the shell."""
    if not isinstance(value, str):
        return value
    lines = [line for line in _lines(value) if line]
    if lines and all(line.startswith("- ") for line in lines):
        return [line[2:].strip() for line in lines]
    if isinstance(value, Folded):
        # After `pip install` or `uv run`, a tool's name may be an argument.
        lines = [line for line in lines if _TAKES_MORE.search(line)] or lines
    elif len(lines) > 1:
        return [value]
    if _SECOND_COMMAND.search(re.sub(_QUOTED, "", ", ".join(lines))):
        raise ValueError("holds several commands that would run as one; give each a `- ` line")
    return [value]


def _read_names(value: object) -> object:
    """For labels and workflows, which may hold spaces and, as items of a list, commas."""
    return [entry for entry, _ in _entries(value)] if isinstance(value, str) else value


def _read_words(value: object) -> object:
    """For what never holds a space or a comma: logins, ports, packages and branches."""
    if not (texts := _texts(value)):
        return value
    return [word for text in texts for entry, _ in _entries(text) for word in _WORD.findall(entry)]


def _read_paths(value: object) -> object:
    """A space parts two paths where the first plainly ends. A list's item may hold others."""
    if not (texts := _texts(value)):
        return value
    found = []
    for entry, quoted in (pair for text in texts for pair in _entries(text)):
        parts = _WORD.findall(entry)
        if all(_PATH_END.search(part) for part in parts[:-1]):
            found += parts
        elif quoted or isinstance(value, list):
            found.append(entry)
        else:
            raise ValueError(f"{entry[:60]!r} may be one path or several; give each a `- ` line")
    return found


def _without_braces(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """`*.{md,rst}` is two patterns, as in a shell."""
    expanded: list[str] = []
    for pattern in patterns:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ValueError(f"a pattern is longer than {MAX_PATTERN_LENGTH:,} characters")
        plain = re.sub(r"(?<=[{,]) +| +(?=[,}])", "", pattern.replace("\\", "/"))
        try:
            expanded += bracex.expand(plain, limit=MAX_PATTERNS)
        except (bracex.ExpansionLimitException, RecursionError):
            raise ValueError(f"holds more than {MAX_PATTERNS:,} patterns") from None
        if len(expanded) > MAX_PATTERNS:
            raise ValueError(f"holds more than {MAX_PATTERNS:,} patterns")
    return tuple(expanded)


def _path_globs(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Refuses a pattern that could match no path of the repo."""
    globs = []
    for pattern in _without_braces(patterns):
        if _OUTSIDE.search(pattern):
            raise ValueError(f"{pattern[:60]!r} must start from the repo's root, with no `..`")
        if _NOT_A_GLOB.search(pattern) or pattern.count("{") != pattern.count("}"):
            raise ValueError(f"{pattern[:60]!r} must be a glob, with only *, ?, [ab] and {{a,b}}")
        glob = re.sub(r"/(?:\.?/)+", "/", pattern)
        globs.append(glob if glob.strip("./") else "*")
    return tuple(globs)


def _texts(value: object) -> list[str]:
    items: list[Any] = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, str) for item in items) else []


def _lines(text: str) -> list[str]:
    return [line.strip() for line in (text.typed if isinstance(text, Folded) else text).split("\n")]


def _entries(text: str) -> Iterator[tuple[str, bool]]:
    """Each entry, and whether it is in quotes."""
    for line in _lines(text):
        line = _BULLET.sub("", _COMMENT.sub("", line))
        if re.fullmatch(r"""\[(?:["'].*|[^\[\]]*+)\]""", line):
            line = line[1:-1]
        for found in _ENTRY.finditer(line):
            yield (found[0][1:-1], True) if found["quoted"] else (found[0].strip(), False)


CONFIG_PATHS = (".github/selfdebug.yml", ".github/selfdebug.yaml")
TEMPLATE_FIELDS = ("title", "test", "fingerprint")
ANY_SERVICE = "NAME"
MOST_PROJECTS = 100
DEFAULT_DOLLARS = 10
_OWN_FIELD = re.compile(
    r"(?i)models?|.*fallbacks|messages|input|prompt|tools|functions|stream(?:_options)?|n|best_of"
    r"|max_(?:\w+_)?tokens|n_predict|background|extra_.*|.*(?:api_?base|api_?key|_url|headers)"
)
"""Request fields that choose the model, the endpoint or the size of the bill."""
_PORT = r"(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3})"
PORTS = rf"^{_PORT}(:{_PORT})?(/tcp)?$"


def _inside_repo(directory: str) -> str:
    path = PurePosixPath(directory.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("must be a folder inside the repo")
    return "/".join(path.parts)


def _template(template: str) -> str:
    for _, name, spec, conversion in Formatter().parse(template):
        if name is not None and (name not in TEMPLATE_FIELDS or spec or conversion):
            raise ValueError("may only use " + ", ".join(f"{{{f}}}" for f in TEMPLATE_FIELDS))
    return template


def _request_fields(fields: dict[str, Any]) -> dict[str, Any]:
    if own := next(filter(_OWN_FIELD.fullmatch, fields), None):
        raise ValueError(f"may not set {own[:60]!r}, which selfdebug or its operator decides")
    return fields


def _typed(value: object) -> Any:
    """Our YAML reader leaves every scalar as text."""
    if isinstance(value, dict):
        return {key: _typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, str) and re.fullmatch(r"(?i)true|false", value):
        return value.lower() == "true"
    is_number = isinstance(value, str) and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", value)
    return json.loads(str(value)) if is_number else value


_TEXTS = str | list[str]
Commands = Annotated[tuple[str, ...], BeforeValidator(_read_commands, _TEXTS)]
Names = Annotated[tuple[str, ...], BeforeValidator(_read_names, _TEXTS)]
Words = Annotated[tuple[str, ...], BeforeValidator(_read_words, _TEXTS)]
Patterns = Annotated[Words, AfterValidator(_without_braces)]
Globs = Annotated[
    tuple[str, ...], BeforeValidator(_read_paths, _TEXTS), AfterValidator(_path_globs)
]
Template = Annotated[str, Field(min_length=1), AfterValidator(_template)]
Folder = Annotated[str, AfterValidator(_inside_repo)]
Port = Annotated[str, Field(pattern=PORTS)]
CommitKind = Literal["fixers", "lock_files", "all"]
CommitKinds = Annotated[
    tuple[CommitKind, ...],
    BeforeValidator(lambda value: _read_words(value) or value, CommitKind | list[CommitKind]),
]
Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        keys: dict[str, Any] = {}
        for key, value in data.items():
            name, _, rest = key.partition(".")
            if name not in cls.model_fields:
                keys[key] = value
            # A key with no value, as left by commenting out what was under it, is not set.
            elif value is not None:
                # `budget.tokens`, as the docs name keys. Below a service's name come its own keys.
                path = rest.split(".", name == "services") if rest else []
                _merge(keys, [name, *path], value)
        return keys


def _merge(keys: dict[str, Any], path: list[str], value: object) -> None:
    name, *rest = path
    if (rest or isinstance(value, dict)) and isinstance(keys.setdefault(name, {}), dict):
        if rest:
            _merge(keys[name], rest, value)
        elif isinstance(value, dict):
            for key, inner in value.items():
                _merge(keys[name], [key], inner)
    elif name in keys:
        raise ValueError(f"the key {name!r} is set twice, once in a dotted form")
    else:
        keys[name] = value


class Budget(Section):
    tokens: Count = 2_000_000
    """Most tokens that one repair may use, besides those that the server reads from its cache."""
    dollars: Amount | None = None
    """Most that one repair may cost. By default 10, if the model's prices are known."""
    minutes: Amount = 30
    """No new attempt or model call starts after this long."""
    search_seconds: Amount = 60
    """How long the search programmer tries edits."""
    proof_seconds: Amount | None = None
    """Cuts the proof's run of the suite short, affected tests first. The patch needs review."""

    @property
    def most_dollars(self) -> float:
        return self.dollars or DEFAULT_DOLLARS


class Prices(Section):
    input: Price
    """Dollars for a million prompt tokens."""
    output: Price
    """Dollars for a million completion tokens."""
    cache_read: Price | None = None
    """Dollars for a million prompt tokens from the cache. By default as `input`."""
    cache_write: Price | None = None
    """Dollars for a million prompt tokens that go into the cache. By default as `input`."""


class Caps(Section):
    memory_mb: Annotated[int, Field(ge=64)] = Limits.memory_mb
    """Memory for the sandbox, and for each service."""
    processes: Annotated[int, Field(ge=16)] = Limits.processes
    """Processes and threads in the sandbox, and in each service."""
    output_mb: Count = Limits.output_mb
    """Output of one command."""
    test_seconds: Amount = Limits.test_seconds
    """Time for one test."""
    command_seconds: Amount = Limits.command_seconds
    """Time for the whole suite, or for one setup command."""
    service_seconds: Amount = Limits.service_seconds
    """Time for the services to become ready."""


class ServiceConfig(Section):
    image: Annotated[str, Field(min_length=1)]
    """The image of the service that tests reach by the host name NAME."""
    env: dict[str, str] = {}
    """The service's own variables."""
    ports: Annotated[tuple[Port, ...], BeforeValidator(_read_words, Port | list[Port])] = ()
    """What tests also reach on localhost: `5432`, or `5433:5432` for 5433 on localhost."""
    health: str = ""
    """A shell command that succeeds inside the service once it is ready."""

    def as_service(self, name: str) -> Service:
        ends = (port.removesuffix("/tcp").split(":") for port in self.ports)
        ports = {int(pair[0]): int(pair[-1]) for pair in ends}
        return Service(name=name, image=self.image, env=self.env, ports=ports, health=self.health)


class PullRequest(Section):
    title: Template = "{title}"
    """The PR's title. May use {title}, {test} and {fingerprint}."""
    commit: Template = "{title}"
    """The start of the commit message, with the same fields. The explanation follows it."""
    sign_off: bool = False
    """Add a Signed-off-by line."""
    signed: bool = False
    """Always commit through GitHub's API, which signs a bot's commits. This also happens by itself
    where a branch rule demands signatures."""
    labels: Names = ()
    """Labels for each PR."""
    reviewers: Words = ()
    """Logins, or `org/team`, asked to review."""


class Sweep(Section):
    label: str = "selfdebug"
    """A sweep takes the open issues with this label."""
    max_open_prs: Count = 5
    """A sweep opens no PR while selfdebug has this many open."""


class Daily(Section):
    repairs: Count = 20
    """Most repairs in one UTC day."""
    tokens: Count = 10_000_000
    """Most tokens in one UTC day."""
    dollars: Amount | None = None
    """Most cost in one UTC day."""


class RecipeKeys(Section):
    setup: Commands | None = None
    """Shell commands that install the repo and its test dependencies."""
    test: str = ""
    """The shell command that runs the tests."""
    env: dict[str, str] = {}
    """Variables for setup and tests. Repo code sees them, so no secrets."""
    directory: Folder = ""
    """The folder in which setup and tests run."""
    python: Annotated[str, Field(pattern=r"^(\d+\.\d+(\.\d+)?)?$")] = ""
    """The Python version, such as "3.12"."""
    image: str = ""
    """A base image to install into, in place of the host's toolchain."""
    services: dict[str, ServiceConfig] = {}
    """Servers that the tests need, by host name."""
    checks: Commands = ()
    """Commands with no test ids, such as `ruff check .`, that are repaired and kept green too."""
    fixers: Commands | None = None
    """Commands that rewrite files, such as `ruff format .`. By default, the repo's own."""
    junit: str = ""
    """The JUnit XML that `test` writes, such as `build/*.xml`, for any other test runner."""

    @field_validator("services")
    @classmethod
    def _services_fit(cls, services: dict[str, ServiceConfig]) -> dict[str, ServiceConfig]:
        if problem := services_problem([one.as_service(name) for name, one in services.items()]):
            raise ValueError(problem)
        return services

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            setup=self.setup,
            test=self.test,
            env=self.env,
            directory=self.directory,
            python=self.python,
            image=self.image,
            services=tuple(service.as_service(name) for name, service in self.services.items()),
            checks=self.checks,
            fixers=self.fixers,
            junit=self.junit,
        )


class Project(RecipeKeys):
    uses: Annotated[tuple[Folder, ...], BeforeValidator(_read_paths, _TEXTS)] = ()
    """Further folders whose files this project's tests depend on."""


class Config(RecipeKeys):
    """Settings for one repo. Every key is optional."""

    projects: Annotated[tuple[Project, ...], Field(max_length=MOST_PROJECTS)] = ()
    """The projects of a monorepo, each with its own `directory` and recipe."""
    prepare: Commands = ()
    """Shell commands that run before a workflow job's steps, to supply what a runner has."""
    skip_jobs: Names = ()
    """Patterns of the names of workflow jobs that are left to CI, such as slow end-to-end ones."""
    programmer: Literal["auto", "model", "search"] = "auto"
    """`auto` is the model if one is named, else search."""
    model: str = ""
    """The model's name at the endpoint."""
    stronger_model: str = ""
    """A model at the same endpoint that takes over from the first fresh start."""
    candidates: Annotated[int, Field(ge=1, le=16)] = 1
    """Patches that the model is asked for in each round, and that are checked side by side."""
    rounds: Annotated[int, Field(ge=1, le=100)] = 6
    """The programmer's attempts: one, and by default five to debug it."""
    fresh_start_after: Annotated[int, Field(ge=0)] = 3
    """Begin again after this many failed attempts in a row; 0 for only when they repeat."""
    context_tokens: Annotated[int, Field(ge=500)] = 8000
    """Room in the first prompt for errors and code. Unless it is set, code is mostly listed."""
    reply_tokens: Count | None = None
    """Room for one reply, hidden reasoning included. By default half of `context_tokens`."""
    review: bool = True
    """Let the model, in a fresh context, try cases of its own on each patch that passes."""
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    """How hard the model thinks. By default the server decides."""
    request: Annotated[dict[str, Any], AfterValidator(_request_fields)] = {}
    """Further fields for each request to the model, such as `top_p: 0.9`."""
    edit_tests: bool = False
    """When the programmer finds that a test is out of date, let it change that test in a draft."""
    protect: Globs = ()
    """Patterns of further paths that no patch may change, such as `migrations/*`."""
    unprotect: Globs = ()
    """Patterns of protected paths that a patch may change; never CI files or this config."""
    allow_packages: Patterns = ()
    """Patterns of the packages that a patch may add as dependencies, such as `types-*`."""
    budget: Budget = Budget()
    prices: Prices | None = None
    stronger_prices: Prices | None = None
    limits: Caps = Caps()
    deliver: Literal["pr", "suggestion", "comment", "commit"] = "pr"
    """How a fix for red CI arrives."""
    commit_kinds: CommitKinds = ("fixers", "lock_files")
    """What `deliver: commit` may put on a PR's branch: any of `fixers`, `lock_files`, `all`."""
    branches: Patterns = ()
    """Patterns of branches, besides the default one, whose red CI is repaired."""
    workflows: Names = ()
    """Patterns of the workflow names whose failures are repaired; empty for all."""
    pull_request: PullRequest = PullRequest()
    sweep: Sweep = Sweep()
    daily: Daily = Daily()

    @field_validator("projects")
    @classmethod
    def _one_project_a_folder(cls, projects: tuple[Project, ...]) -> tuple[Project, ...]:
        if len({project.directory for project in projects}) < len(projects):
            raise ValueError("each needs a `directory` of its own")
        return projects

    def overridden(self, **values: object) -> "Config":
        """A copy with the values that are not None, as flags and Action inputs give them."""
        given = {key: value for key, value in values.items() if value is not None}
        return _validate(self.model_dump(exclude_unset=True) | given, "the arguments")

    @property
    def request_fields(self) -> dict[str, Any]:
        return {name: _typed(value) for name, value in self.request.items()}

    @property
    def sandbox_limits(self) -> Limits:
        return Limits(**self.limits.model_dump())


def parse_config(data: bytes, name: str = CONFIG_PATHS[0]) -> Config:
    document = read_yaml(data, name)
    if not isinstance(document, dict | None):
        raise ConfigError(f"{name} must hold `key: value` lines, such as `test: pytest`")
    return _validate(document or {}, name)


def load_config(repo: Path) -> Config:
    for name in CONFIG_PATHS:
        try:
            with (repo / name).open("rb") as file:
                return parse_config(file.read(MAX_BYTES + 1), name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise ConfigError(f"cannot read {name}: {error.strerror}; make it readable") from error
    return Config()


def _validate(document: dict[str, Any], name: str) -> Config:
    try:
        return Config.model_validate(document)
    except ValidationError as invalid:
        # A misspelt key also shows as a missing one, which would help less.
        error = min(invalid.errors(), key=lambda error: error["type"] == "missing")
        key = ".".join(part for part in error["loc"] if isinstance(part, str))
        if error["type"] == "extra_forbidden":
            raise ConfigError(f"{name}: unknown key {key!r}; {_nearest_key(key)}") from invalid
        if key == "projects" and error["type"] in ("tuple_type", "model_type"):
            example = "entries such as `- directory: api`"
            raise ConfigError(f"{name}: projects should list {example}; correct it") from invalid
        problem = _PLAIN_WORDS.get(error["type"], error["msg"].removeprefix("Value error, "))
        if error.get("ctx", {}).get("pattern") == PORTS:
            problem = "should be TCP ports from 1 to 65535, such as 5432 or 5433:5432"
        key = key if key.isprintable() else repr(key)
        raise ConfigError(f"{name}: {key + ': ' if key else ''}{problem}; correct it") from invalid


_PLAIN_WORDS = {
    "model_type": "should hold indented `key: value` lines",
    "dict_type": "should hold indented `key: value` lines",
    "missing": "is missing",
    "tuple_type": "should be text or a list of texts",
    "string_pattern_mismatch": "should be a version such as 3.12",
}
# Keys that come along when a service is copied from a workflow or a Compose file.
_SERVICE_SYNONYMS = {"options": "health", "healthcheck": "health", "environment": "env"}


def known_keys(section: type[Section] = Config, prefix: str = "") -> list[str]:
    keys = []
    for name, info in section.model_fields.items():
        keys.append(prefix + name)
        for kind in (info.annotation, *getattr(info.annotation, "__args__", ())):
            if isinstance(kind, type) and issubclass(kind, Section) and kind is not Project:
                named = f"{ANY_SERVICE}." if get_origin(info.annotation) is dict else ""
                keys += known_keys(kind, f"{prefix}{name}.{named}")
    return keys


def _nearest_key(key: str) -> str:
    if key.startswith("projects.") and not key.startswith("projects.services."):
        near = difflib.get_close_matches(key.removeprefix("projects."), Project.model_fields, 1)
        takes = f"a project takes {', '.join(Project.model_fields)}"
        return f"did you mean {near[0]!r}?" if near else takes
    key = key.removeprefix("projects.")
    if key.startswith("services."):
        service, _, typed = key.rpartition(".")
        typed = _SERVICE_SYNONYMS.get(typed.lower(), typed.lower())
        near = difflib.get_close_matches(typed, list(ServiceConfig.model_fields), 1)
        meant = f"{service}.{near[0]}" if near else ""
        takes = f"a service takes {', '.join(ServiceConfig.model_fields)}"
        return f"did you mean {meant!r}?" if near else takes
    typed, keys = key.lower().replace("-", "_"), known_keys()
    misplaced = [k for k in keys if k.rpartition(".")[2] == typed.rpartition(".")[2]]
    near = difflib.get_close_matches(typed, keys, 1, 0.8) or misplaced
    near = near or difflib.get_close_matches(typed, keys, 1, 0.5)
    return f"did you mean {near[0]!r}?" if near else "docs/configuration.md lists the keys"
