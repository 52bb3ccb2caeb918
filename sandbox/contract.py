"""What every sandbox offers, whatever isolates it and wherever its toolchain comes from."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

IMAGES_VARIABLE = "SELFDEBUG_IMAGES"
"""Where `host_env` has it, even empty, a recipe may name only public images and those it lists."""
START = "import sys; sys.path.insert(0, sys.argv[1]); from {}.serve import main; main()"
"""Python code that starts one of the programs in `sandbox/inside`, given the folder of tools."""


class SandboxError(Exception):
    """The sandbox cannot be built or used. The message is one line: cause, then remedy."""

    def __init__(self, message: str, output: str = "", *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        """The error is transient, as when the engine is restarting."""
        self.output = output
        """The end of the failing step's output, if a step failed."""


class SetupStepError(SandboxError):
    """One of the recipe's setup commands failed."""

    def __init__(self, message: str, output: str, step: str, cause: str) -> None:
        super().__init__(message, output)
        self.cause = cause
        """The message without its advice to change `setup`."""
        self.step = step
        """The command, as the recipe has it."""


class Cancelled(Exception):
    """The caller asked for the work to stop."""


class CutShort(Exception):
    """The `__cause__` of Ctrl-C or Cancelled during a command, with its report so far."""

    def __init__(self, report: bytes) -> None:
        super().__init__()
        self.report = report


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False


Changes = Mapping[str, File | None]
"""A patch, as the new content of each path below the repo's root. None deletes the path."""


class Isolation(StrEnum):
    AUTO = "auto"
    DOCKER = "docker"
    BUBBLEWRAP = "bubblewrap"
    NONE = "none"


class Toolchain(StrEnum):
    HOST = "host"
    IMAGE = "image"


@dataclass(frozen=True, kw_only=True)
class Limits:
    memory_mb: int = 2048
    processes: int = 512
    output_mb: int = 64
    test_seconds: float = 60
    """For one test."""
    command_seconds: float = 1200
    """For one command, such as the whole suite or an install step."""
    service_seconds: float = 180
    """For the services to become ready."""


@dataclass(frozen=True, kw_only=True)
class Source:
    folder: Path
    """A private copy of the tree under repair, without `.git`. Sandboxes only read it."""
    origin: Path | None = None
    """The user's own checkout, whose `.venv` may serve. None for a clone that we made."""
    history: Path | None = None
    """A throw-away `.git` for that tree, with no remote, hook or credential."""
    version: str = ""
    """The nearest git tag. An install is not reused past it, as builds read their version there."""
    cache_scope: str = ""
    """Names the repo. Cached environments are never shared between scopes."""
    branch_scope: str = ""
    """Names who may have written the code. A job's commits with the same one share packages."""
    is_trial: bool = False
    """A patch or other versions are tried, so nothing that its install leaves is shared."""


@dataclass(frozen=True, kw_only=True)
class Service:
    """A server that the tests need, such as a database."""

    name: str
    """Tests reach it by this host name, and on localhost."""
    image: str
    env: Mapping[str, str] = field(default_factory=dict)
    ports: Mapping[int, int] = field(default_factory=dict)
    """From the port on localhost that tests use to the one that the service listens on."""
    health: str = ""
    """A shell command that succeeds inside the service once it is ready."""


MOST_SERVICES = 10
MOST_PORTS = 32
SERVICE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}$"
IMAGE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_./:@-]{0,511}$"
_RESERVED_HOSTS = ("localhost", "sandbox")


def services_problem(services: Sequence[Service]) -> str:
    """Why these cannot run side by side, or nothing if they can."""
    if len(services) > MOST_SERVICES:
        return f"{len(services)} services are more than the {MOST_SERVICES} allowed"
    names = set(_RESERVED_HOSTS)
    owners: dict[int, str] = {}
    for service in services:
        name = service.name
        if not re.fullmatch(SERVICE_NAME, name):
            return f"the service name {name[:70]!r} should be up to 63 letters, digits, - and _"
        if name.lower() in names:
            return f"the service name {name!r} is taken"
        names.add(name.lower())
        if not re.fullmatch(IMAGE_NAME, service.image):
            return f"the service {name} needs an image's name, not {service.image[:70]!r}"
        if len(service.ports) > MOST_PORTS:
            return f"the service {name} has more than {MOST_PORTS} ports"
        for local, port in service.ports.items():
            if not (0 < local < 65536 and 0 < port < 65536):
                return f"the ports of the service {name} should be from 1 to 65535"
            if owners.setdefault(local, name) != name:
                return f"the services {owners[local]} and {name} both want localhost:{local}"
    return ""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What a job's steps have told the runner so far."""

    env: Mapping[str, str] = field(default_factory=dict)
    path: tuple[str, ...] = ()
    """The latest first."""
    outputs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By the steps' `key`."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of a CI job. In its texts, WORKSPACE and RUNNER_TEMP stand for the real folders."""

    name: str
    script: str = ""
    shell: str = "bash -e {0}"
    directory: str = ""
    """From the repo's root."""
    env: Mapping[str, str] = field(default_factory=dict)
    key: str = ""
    """Under which later steps find its outputs."""
    skip: str = ""
    """Why it is not run."""
    lacks: str = ""
    """What it has in CI and not here. If it fails here, that is taken to be why."""
    may_fail: bool = False
    was_red: bool = False
    """It failed in CI, so nothing excuses its failure here."""
    origin: str = ""
    at_run_time: "Callable[[Progress], Step | None] | None" = field(
        default=None, compare=False, repr=False
    )
    """The step with earlier steps' outputs filled in; None if its condition is then false."""

    @property
    def id(self) -> str:
        is_short = 0 < len(self.script) <= 200 and "\n" not in self.script.strip()
        return check_id(self.script if is_short else self.name, self.directory)

    @property
    def needs_root(self) -> bool:
        return bool(re.search(r"\bapt(?:-get)? .*\binstall\b", self.script))


WORKSPACE = "/github/workspace"
RUNNER_TEMP = "/github/temp"
RUNNER_VARIABLES = {
    "CI": "true",
    "GITHUB_ACTIONS": "true",
    "GITHUB_ACTOR": "sandbox",
    "GITHUB_API_URL": "https://api.github.com",
    "GITHUB_SERVER_URL": "https://github.com",
    "GITHUB_BASE_REF": "",
    "GITHUB_HEAD_REF": "",
    "GITHUB_REF_TYPE": "branch",
    "GITHUB_RUN_ATTEMPT": "1",
    "GITHUB_RUN_ID": "1",
    "GITHUB_RUN_NUMBER": "1",
    "RUNNER_ARCH": "X64",
    "RUNNER_ENVIRONMENT": "github-hosted",
    "RUNNER_OS": "Linux",
}
LINGER = "SELFDEBUG_LINGER"
"""With this variable, what a command leaves running stays until the next command without it."""


def check_id(command: str, directory: str) -> str:
    """Part of a fingerprint, and so a stored format."""
    return f"check: {' '.join(command.split())}" + (f" (in {directory})" if directory else "")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to install and test a repo. An empty field is worked out from the repo's files."""

    setup: tuple[str, ...] | None = None
    """Shell commands, run in order with network. An empty tuple installs nothing."""
    test: str = ""
    """A shell command."""
    env: Mapping[str, str] = field(default_factory=dict)
    directory: str = ""
    """Where the commands run, below the repo's root."""
    python: str = ""
    image: str = ""
    services: tuple[Service, ...] = ()
    checks: tuple[str, ...] = ()
    """Shell commands with no test ids, such as a linter. Each is judged by its exit code."""
    fixers: tuple[str, ...] | None = None
    """Shell commands that rewrite files, such as a formatter."""
    junit: str = ""
    """A pattern of the JUnit XML files that `test` writes, for a runner that we do not know."""
    steps: tuple[Step, ...] = ()
    """A CI job, which runs before `setup`. With `test`, that replaces the job's own tests."""
    toolchains: Mapping[str, str] = field(default_factory=dict)
    """The versions that a job names besides Python's: by the language's name, and `uv`."""
    date: str = ""
    """When CI ran the job, as in 2025-01-31T12:00:00Z. Its steps install nothing newer."""
    language: str = field(default="", compare=False)
    """The name of the project's language. It is always worked out, and never configured."""


@dataclass(frozen=True, kw_only=True)
class SandboxOptions:
    cache: Path
    """A folder for environments that outlive the run."""
    host_env: Mapping[str, str]
    """The caller's environment: read for PATH, index and CA settings, never passed on whole."""
    isolation: Isolation = Isolation.AUTO
    toolchain: Toolchain = Toolchain.HOST
    """The preferred kind. A recipe that names an image always gets that image."""
    index_credentials: bool = True
    """False installs without any login to an index or a proxy."""
    known_hosts: tuple[str, ...] = ()
    """If there are any, an install reaches no other outside host, but for the user's indexes."""
    needs_its_python: bool = False
    """If the recipe's Python cannot be had, that is an error, and no other stands in."""
    limits: Limits = field(default_factory=Limits)
    cancelled: Callable[[], bool] = lambda: False
    """Polled while a command runs. True kills the command and raises Cancelled."""
    say: Callable[[str], None] = lambda message: None
    """Takes one line of progress."""
    on_warning: Callable[[str], None] | None = None
    """Takes what `warn` is given, which otherwise goes to `say`."""

    def warn(self, message: str) -> None:
        (self.on_warning or self.say)(message)


class Stop(StrEnum):
    """The limit that ended a command."""

    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"
    OUTPUT = "output"


@dataclass(frozen=True, kw_only=True)
class Completed:
    exit_code: int
    output: str
    """stdout and stderr together; of a long output, the start and the end."""
    seconds: float
    stopped: Stop | None = None
    report: bytes = b""
    """What the command wrote to `$SELFDEBUG_REPORT`, also when it was stopped. Untrusted."""
    left_running: bool = False
    lost: bool = False
    """It took the sandbox down. The next command finds the tree as the last reset left it."""


class CommandRunner(Protocol):
    """Runs commands on a copy of the tree."""

    @property
    def root(self) -> str:
        """Where commands see the tree."""

    @property
    def tools(self) -> str:
        """Where commands see the files of `sandbox/inside`, read-only."""

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        """Run a command in the recipe's directory; none of its processes outlives the call.

        The command finds `request` in the file `$SELFDEBUG_REQUEST`, and may append to the empty
        file `$SELFDEBUG_REPORT`. `env` is laid over the environment's own variables, except that
        a PYTHONPATH in it goes in front of theirs.
        """


class Sandbox(CommandRunner, Protocol):
    """One copy of the tree, with no network but to its services. It outlasts a stopped command."""

    @property
    def resident_host(self) -> "ResidentHost | None":
        """This sandbox, if a process can stay in it. None if a reset does more than copy files."""

    def reset(self, changes: Changes) -> None:
        """Make the tree the installed source plus `changes`, dropping all that commands wrote.

        That includes what they wrote to services.
        """

    def cancel(self) -> None:
        """From any thread: the running command, and any later one, raises Cancelled."""


class ResidentHost(Sandbox, Protocol):
    """A sandbox in which one process, the resident, can stay and answer messages."""

    base: str
    """Where commands see the unchanged tree, read-only."""
    resident_owner: object
    """Set by whoever starts a resident, to recognise it later."""

    @property
    def has_resident(self) -> bool: ...

    def keep(
        self, argv: Sequence[str], env: Mapping[str, str], request: bytes, seconds: float
    ) -> None:
        """Start a command that stays until the next `run` or `reset`, if `has_resident` then."""

    def ask(
        self, changes: Changes, message: Mapping[str, object], seconds: float, *, importing: bool
    ) -> tuple[Mapping[str, Any] | None, Completed]:
        """The resident's answer to a message, on a clean tree with `changes`; None if it is gone.

        What it starts ends with the answer, unless the answer names it. With `importing`, the
        bytecode that it writes is kept, and the answer's `left_files` says if it wrote more.
        """
