"""What the common set-up and lint actions do, as steps and toolchain versions."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from selfdebug.bot.ci.workflows.expressions import unknown_in
from selfdebug.sandbox.languages.registry import LANGUAGES

_INSTALLERS = {
    "wntrblm/nox": "nox",
    "excitedleigh/setup-nox": "nox",
    "pypa/hatch": "hatch",
    "snok/install-poetry": "poetry",
    "abatilo/actions-poetry": "poetry",
    "gr1n/setup-poetry": "poetry",
    "pdm-project/setup-pdm": "pdm",
}
_SET_UP_PYTHON = ("actions/setup-python", "deadsnakes/action")
_SET_UP_UV = ("astral-sh/setup-uv", "hynek/setup-cached-uv", "yezz123/setup-uv")
_CHANGES_NOTHING = re.compile(r"cache|harden-runner|disk-space|problem-matcher")
_WRAPPER = re.compile(r"retry|xvfb|headless")
_VERSION = re.compile(r"(?<![\d.])\d\.\d{1,2}(?!\d)")
_USES_PYTHON = """
echo "UV_PYTHON=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')" >>"$GITHUB_ENV"
"""
_ACTIVATES = """
[ -d .venv ] || uv venv --no-project --python python
echo "VIRTUAL_ENV=$PWD/.venv" >>"$GITHUB_ENV"; echo "$PWD/.venv/bin" >>"$GITHUB_PATH"
"""
# It keeps a project's packages apart from its own, unless the action is told otherwise.
_POETRY_SETTINGS = {"virtualenvs-create": "create", "virtualenvs-in-project": "in-project"}


@dataclass(frozen=True, kw_only=True)
class Effect:
    script: str = ""
    python: str = ""
    """The version as the workflow spells it."""
    toolchains: Mapping[str, str] = field(default_factory=dict)
    skip: str = ""


def effect_of(uses: str, inputs: Mapping[str, str], read: Callable[[str], str]) -> Effect:
    """`read` gives a file of the repo."""
    name, _, ref = uses.strip().lower().partition("@")
    python = _python(inputs, read)
    if name in _SET_UP_PYTHON:
        return Effect(python=python)
    if name in _SET_UP_UV:
        activates = inputs.get("activate-environment") == "true" or (ref[:2] == "v5" and python)
        script = _USES_PYTHON * bool(python) + _ACTIVATES * bool(activates)
        pin = inputs.get("version") or inputs.get("uv-version", "")
        pin = pin.replace(".x", ".*") + ".*" * bool(re.fullmatch(r"\d+\.\d+", pin))
        return Effect(script=script, python=python, toolchains={"uv": pin} if pin else {})
    if tool := _INSTALLERS.get(name):
        pin = _pin(inputs.get("version") or inputs.get("poetry-version", ""))
        lines = [f"uv tool install --no-config {shlex.quote(tool + pin)}"]
        for key, setting in _POETRY_SETTINGS.items():
            lines += [f"poetry config virtualenvs.{setting} {inputs[key]}"] if key in inputs else []
        lines += ['echo VENV=.venv/bin/activate >>"$GITHUB_ENV"'] * name.startswith("snok/")
        return Effect(script="\n".join(lines), python=python)
    for language in LANGUAGES:
        if language.ci.setup_action and re.search(language.ci.setup_action, name):
            key = language.ci.version_input
            # dtolnay/rust-toolchain takes it from its own ref.
            named = inputs.get(key) or (ref if re.match(r"1\.\d|stable|beta|nightly", ref) else "")
            return Effect(toolchains={language.name: "" if unknown_in(named) else named.strip()})
    if script := _command(name, inputs, read):
        return Effect(script=script)
    if _CHANGES_NOTHING.search(name):
        return Effect()
    return Effect(python=python if "conda" in name else "", skip=f"the action {name} is not run")


def python_version(asked: str) -> tuple[str, str]:
    """The minor version, and what about the request cannot be honoured."""
    if what := unknown_in(asked):
        return "", f"the Python version depends on {what}"
    asked = asked.strip().rpartition("\n")[2]  # Of several, the last is the default.
    found = _VERSION.search(asked)
    version = found[0] if found and not asked.startswith((">", "<")) else ""
    if re.search(r"pypy|graal|\dt\b", asked):
        return version, f"{asked[:40]} is asked for, and plain CPython is used"
    return version, ""


def _python(inputs: Mapping[str, str], read: Callable[[str], str]) -> str:
    file = inputs.get("python-version-file", "")
    # A pyproject.toml gives a range, which is honoured anyway.
    in_file = read(file).strip().partition("\n")[0] if file and not file.endswith(".toml") else ""
    return inputs.get("python-version") or in_file


def _pin(version: str) -> str:
    version = version.strip().removeprefix("v")
    if re.fullmatch(r"\d+\.\d+", version):
        return f"=={version}.*"
    return f"=={version}" if version[:1].isdigit() else version * (version[:1] in tuple("<>=~"))


def _command(name: str, inputs: Mapping[str, str], read: Callable[[str], str]) -> str:
    def tool(package: str, *arguments: str) -> str:
        declared = re.search(rf"""["']{package} *([=~<>]=[\d.*]+)""", read("pyproject.toml"))
        pin = _pin(inputs.get("version", "")) or (declared[1] if declared else "")
        source = f"--from {shlex.quote(package + pin)} " if pin else ""
        return " ".join(" ".join([f"uvx {source}{package}", *arguments]).split())

    paths = inputs.get("src", ".")
    match name:
        case "pre-commit/action" | "j178/prek-action" | "tox-dev/action-pre-commit-uv":
            arguments = inputs.get("extra_args") or inputs.get("extra-args") or "--all-files"
            return tool("pre-commit", "run --show-diff-on-failure", arguments)
        case "astral-sh/ruff-action" | "chartboost/ruff-action":
            arguments = inputs.get("args", "check")
            if "--version" in arguments:  # The usual way to have it installed for later steps.
                return "uv tool install ruff"
            return tool("ruff", arguments, paths)
        case "psf/black":
            return tool("black", inputs.get("options", "--check --diff"), paths)
        case "isort/isort-action":
            return tool("isort", inputs.get("configuration", "--check-only --diff"), ".")
        case "pnpm/action-setup":
            declared = re.search(r'"pnpm@([\d.]+)', read("package.json"))
            pnpm = f"pnpm@{inputs.get('version') or (declared[1] if declared else 'latest')}"
            return f'npm install --global --prefix "$HOME/.local" {shlex.quote(pnpm)}'
        case "actions/download-artifact" if inputs.get("path", "").strip("./") == "dist":
            # By convention, the package as another job has built it from this commit.
            return "uv build --out-dir dist" if read("pyproject.toml") else ""
        case "actions-rs/cargo":
            return f"cargo {inputs.get('command', '')} {inputs.get('args', '')}".strip()
    return inputs.get("command") or inputs.get("run", "") if _WRAPPER.search(name) else ""
