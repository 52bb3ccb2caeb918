"""The formatters, linters and type checkers that we know, and how a command names one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from selfdebug.sandbox.contract import Recipe, Step
from selfdebug.sandbox.folder import Folder
from selfdebug.sandbox.shell import pipelines, words_of

_PYTHON = (".py", ".pyi", ".ipynb")
_VARIABLES = re.compile(r"""(?:\w++=(?:'[^']*+'|"[^"]*+"|[^\s'"])*+ ++)*+""")
_LAUNCHER = re.compile(
    r"(?:(?:uv|poetry|pdm|pipenv|rye|pipx|uv tool) run|uvx)"
    r"(?: (?:-p|--python|--with|--from|--extra|--(?:only-|no-)?group) \S++| -[\w=.-]*+)*+ "
)
_ENVIRONMENT = re.compile(r"(?:\./)?\.?v?env/bin/")
_STARTER = re.compile(
    r"(?:\S*/)?(?:python[\d.]*+ -I?m |(?:npx|yarn|pnpm(?: exec)?)(?: --[\w-]++)*+ )?"
)
_VERSION = re.compile(r"^([\w-]++)(?:@|==)([\w.]++)")
_EMPTY_OUTPUT = re.compile(r"""(?:test|\[) -z "\$\((gofmt [^()"]*+)\)"(?: \])?""")


@dataclass(frozen=True)
class Tool:
    name: str
    pattern: str
    """Matches the start of its command."""
    package: str = ""
    """The Python package that brings it."""
    looks: tuple[str, ...] = ()
    """Flags that keep a formatter from writing."""
    writes: tuple[str, ...] | None = None
    """Flags that make it fix what it finds; None if it cannot."""
    suffixes: tuple[str, ...] = ()
    """The files that it may fix; empty for any."""


TOOLS = (
    Tool("ruff format", "ruff format", "ruff", ("--check", "--diff"), (), (*_PYTHON, ".md")),
    Tool(
        "ruff check",
        "ruff(?: check)?",
        "ruff",
        ("--diff", "--no-fix", "--unsafe-fixes"),
        ("--fix", "--no-unsafe-fixes"),
        _PYTHON,
    ),
    Tool("black", "black", "black", ("--check", "--diff"), (), _PYTHON),
    Tool("isort", "isort", "isort", ("--check", "--check-only", "-c", "--diff"), (), _PYTHON),
    Tool("cargo fmt", r"cargo(?: \+\S+)? fmt", "", ("--check",), (), (".rs",)),
    Tool("gofmt", "gofmt", "", ("-l", "-d"), ("-w",), (".go",)),
    Tool("prettier", "prettier", "", ("--check", "-c", "--list-different", "-l"), ("--write",)),
    Tool("cog", "cog(?:app)?", "cogapp", ("--check", "--diff"), ("-r",)),
    Tool("eslint", "eslint", writes=("--fix",)),
    Tool("cargo clippy", r"cargo(?: \+\S+)? (?:clippy|check)"),
    Tool("go vet", "go vet|staticcheck|golangci-lint run"),
    Tool("tsc", "tsc"),
    *(
        Tool(name, name, name)
        for name in (
            *("mypy", "pyright", "basedpyright", "ty", "pyrefly", "flake8", "pylint", "pyflakes"),
            *("pycodestyle", "pydocstyle", "bandit", "codespell"),
        )
    ),
)
_SCRIPTED = re.compile(
    r"(?:pre-commit run|(?:make|just|(?:npm|yarn|pnpm)(?: run)?)"
    r" (?:lint|typecheck|mypy|(?:format|fmt)[:_-]check|check[:_-](?:format|fmt))(?= -|$))"
)


@dataclass(frozen=True)
class Call:
    """One statement that runs a known tool."""

    tool: Tool
    start: str
    """Variables, the program and its subcommand; no launcher, which would need a network."""
    arguments: tuple[str, ...]
    """As typed, with their quotes."""
    version: str = ""
    """As in `uvx ruff@0.6.1`."""
    typed: str = ""
    """`start` as it was written, with its launcher."""

    @property
    def command(self) -> str:
        return " ".join([self.start, *self.arguments])

    @property
    def may_write(self) -> bool:
        looks = any(word in self.tool.looks for word in self.arguments)
        return self.tool.writes is not None and (not looks or bool(self.tool.writes))

    @property
    def fixer(self) -> str:
        """The same command, over the same files, made to fix them; "" if it cannot."""
        if self.tool.writes is None or any(word[0] in "|<>" for word in self.arguments):
            return ""
        dropped = (*self.tool.looks, *self.tool.writes)
        return " ".join(
            [self.start, *self.tool.writes, *(w for w in self.arguments if w not in dropped)]
        )

    @property
    def launched_fixer(self) -> str:
        return self.fixer and self.typed + self.fixer.removeprefix(self.start)


def call_in(statement: str) -> Call | None:
    statement = " ".join(words_of(statement.replace("\\\n", " ")))
    if inner := _EMPTY_OUTPUT.fullmatch(statement):
        statement = inner[1]
    variables, rest = _cut(_VARIABLES, statement)
    _, rest = _cut(_ENVIRONMENT, _cut(_LAUNCHER, rest)[1])
    starter, rest = _cut(_STARTER, rest)
    pinned = _VERSION.match(rest)
    rest = _VERSION.sub(r"\1", rest)
    for tool in TOOLS:
        if found := re.match(rf"(?:{tool.pattern})(?!\S)", rest):
            arguments = tuple(words_of(rest[found.end() :]))
            if {"||", "&&"}.intersection(arguments):
                return None
            if tool.name == "gofmt" and not {"-l", "-d", "-w"}.intersection(arguments):
                arguments = ("-l", *(arguments or (".",)))  # It would print every file.
            version = pinned[2] if pinned and pinned[2][0].isdigit() else ""
            typed = statement[: len(statement) - len(rest[found.end() :])]
            return Call(tool, variables + starter + found[0], arguments, version, typed)
    return None


def is_check(statement: str) -> bool:
    call = call_in(statement)
    if call:
        return "--version" not in call.arguments
    return bool(_SCRIPTED.match(_cut(_LAUNCHER, statement)[1]))


def _cut(pattern: re.Pattern[str], text: str) -> tuple[str, str]:
    found = pattern.match(text)
    return (found[0], text[found.end() :]) if found else ("", text)


# Takes a shell command apart into its checks and the rest.

_RUNS_TESTS = re.compile(r"test|\b(?:tox|nox|jest|mocha|rspec)\b")
_DOWNLOADS_OR_WRITES = re.compile(
    r"\bpyright\b|--install-types|--write|--output|-report\b|--junit|[|>`]|\$\(| -[ow]\b"
)
_NEEDLESS = re.compile(r"git diff\b|echo [^>|]*+$|(?:source|\.) \S*/activate$|set -\w+( \w+)?$")


def steps_of(command: str) -> list[tuple[str, str]]:
    """Each with the separator after it. A command with branches, loops or subshells stays whole."""
    parts = list(pipelines(command))
    if all(part.is_simple for part in parts):
        return [(part.text, part.separator) for part in parts]
    return [(command.strip(), "\n")]


def split_checks(command: str) -> tuple[list[str], str]:
    """The checks, each led by the steps that prepare for it, and what is left to run tests."""
    parts = steps_of(command)
    if not any(is_check(text) for text, _ in parts):
        return [], command
    checks: list[str] = []
    preparation: list[str] = []
    rest, rest_matters = "", False
    for text, sign in parts:
        if is_check(text):
            checks.append(" && ".join([*preparation, text]))
        elif not _NEEDLESS.match(text):
            rest += f"{text} && " if sign == "&&" else f"{text}{sign} "
            if _RUNS_TESTS.search(text) and not text.startswith(("cd ", "export ")):
                rest_matters = True
            else:
                preparation.append(text)
    last = next(text for text, _ in reversed(parts) if not _NEEDLESS.match(text))
    rest_matters |= not is_check(last) and not last.startswith("cd ")
    return checks, rest.rstrip().removesuffix("&&").rstrip(" ;") if rest_matters else ""


def offline_linters(step: Step, root: Path) -> list[Call]:
    """Its calls, if all are of Python linters that are installed and download nothing."""
    calls = [call_in(text) for text, _ in steps_of(step.script)]
    offline = [
        call
        for call in calls
        if call and call.tool.package and call.typed == call.start and "/" not in call.start
        if not _DOWNLOADS_OR_WRITES.search(call.command)
    ]
    files = (*_SETTINGS, "mypy.ini", ".mypy.ini")
    settings = (Folder(root, step.directory).peek(name, _SETTINGS_BYTES) for name in files)
    return [] if offline != calls or any(b"install_types" in s for s in settings) else offline


def only_lints(step: Step, root: Path) -> bool:
    """It only reads the tree, so no other step needs it."""
    calls = offline_linters(step, root)
    return bool(calls) and not any(call.may_write for call in calls)


def last_call(command: str) -> tuple[str, Call | None]:
    """The known tool that a check or a fixer ends in, and the steps before it."""
    *before, (last, _) = steps_of(command) or [("", "")]
    return "".join(f"{text} && " for text, _ in before), call_in(last)


# Moves linters out of the test command, and finds the fixers that a repo has set up.

_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", ".pre-commit-config.yaml")
_SETTINGS_BYTES = 1 << 20
_RUFF_FILES = ("ruff.toml", ".ruff.toml")
_PRETTIER_FILES = (".prettierrc", ".prettierrc.json", ".prettierrc.yaml", "prettier.config.js")

USUAL_FIXERS = {
    "ruff check -q --fix --no-unsafe-fixes .": (r"\[tool\.ruff\b|id: ruff\b(?!-f)", _RUFF_FILES),
    "isort -q .": (r"\[(?:tool[.:])?isort\]|id: isort\b", (".isort.cfg",)),
    "black -q .": (r"\[tool\.black\]|id: black\b", ()),
    "ruff format -q .": (r"\[tool\.ruff\b|id: ruff-format\b", _RUFF_FILES),
    "cargo fmt": ("", ("Cargo.toml",)),
    "gofmt -w .": ("", ("go.mod",)),
    "npx --no-install prettier --write .": ("", _PRETTIER_FILES),
}
"""Each with the settings and the files that show it to be in use. None is installed for this."""
_FORMATTERS = ("black", "ruff format", "cargo fmt", "gofmt", "prettier")


def with_checks(folder: Path, recipe: Recipe) -> Recipe:
    """The recipe with its checks apart from its tests, and its fixers filled in.

    `folder` is the repo's root. `test` comes back empty if it held nothing but checks.
    """
    found, test = split_checks(recipe.test)
    for command in recipe.checks:
        parts, rest = split_checks(command)
        found += [command.strip()] if rest else parts
    checks = tuple(dict.fromkeys(found))
    fixers = recipe.fixers
    if fixers is None:
        fixers = _fixers(checks, [Folder(folder, recipe.directory), Folder(folder, "")])
    return replace(recipe, test=test, checks=checks, fixers=fixers)


def _fixers(checks: Sequence[str], folders: Sequence[Folder]) -> tuple[str, ...]:
    tools: dict[str, str] = {}
    for before, call in map(last_call, checks):
        if call and call.fixer:
            tools[before + call.fixer] = call.tool.name
    for fixer in _configured(folders):
        _, call = last_call(fixer)
        name = call.tool.name if call else ""
        rivals = ("black", "ruff format") if name in ("black", "ruff format") else (name,)
        if not any(tool in rivals for tool in tools.values()):
            tools[fixer] = name
    # A linter's fixes may need formatting.
    return tuple(sorted(tools, key=lambda fixer: tools[fixer] in _FORMATTERS))


def _configured(folders: Sequence[Folder]) -> Iterator[str]:
    settings = b"\n".join(f.peek(name, _SETTINGS_BYTES) for f in folders for name in _SETTINGS)
    for fixer, (sign, files) in USUAL_FIXERS.items():
        has_file = any(folder.is_file(name) for folder in folders for name in files)
        if has_file or (sign and re.search(sign.encode(), settings)):
            yield fixer
