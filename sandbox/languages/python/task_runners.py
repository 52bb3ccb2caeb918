"""tox's or Hatch's base test environment, as a hint for the guess. A job runs these tools."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from selfdebug.sandbox.folder import Folder, entries, table, texts
from selfdebug.sandbox.languages.python.manifests import Needs, RequirementsReader

_FOR_SOME_ENVIRONMENTS = re.compile(r"[\w!{},.-]+:\s")
_REFERENCE = re.compile(r"\{\[([^\]]{1,80})\]([\w-]{1,40})\}")
_DEFAULT_ARGUMENTS = re.compile(r"\{(?:posargs|args)(?::([^{}]{0,500}))?\}|(?<!\S)\[\](?!\S)")
_ROOT = re.compile(r"\{(?:toxinidir|tox_root|root)\}")
_PYTHON = re.compile(r"\{env_?python\}")
_VARIABLE = re.compile(r"(?!COVERAGE|PIP_|UV_|PYTHON|PATH$|HOME$)[A-Z][A-Z0-9_]*")


@dataclass(frozen=True, kw_only=True)
class TestEnvironment:
    needs: Needs = field(default_factory=Needs)
    groups: tuple[str, ...] = ()
    commands: tuple[tuple[str, ...], ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


def read_environment(folder: Folder, pyproject: Mapping[str, Any]) -> TestEnvironment:
    tox = _tox_settings(folder, pyproject)
    if not tox:
        return _hatch(folder, pyproject)
    moves = tox.get("changedir") or tox.get("change_dir")
    return TestEnvironment(
        needs=RequirementsReader(folder).lines(_usable(tox.get("deps")))
        + Needs(own_extras=_names(tox.get("extras"))),
        groups=_names(tox.get("dependency_groups")),
        commands=() if moves else _commands(tox.get("commands")),
        variables=_variables(tox.get("setenv") or tox.get("set_env")),
    )


def _tox_settings(folder: Folder, pyproject: Mapping[str, Any]) -> Mapping[str, Any]:
    sections = folder.ini("tox.ini") or folder.ini("setup.cfg")
    if "testenv" not in sections:
        tox = table(pyproject, "tool", "tox", "env_run_base")
        return tox or table(folder.toml("tox.toml"), "env_run_base")

    def referred(match: re.Match[str]) -> str:
        return sections.get(match[1], {}).get(match[2], "")[:5000]

    return {
        key: _REFERENCE.sub(referred, value, count=20).replace("\\\n", " ")
        for key, value in sections["testenv"].items()
    }


def _hatch(folder: Folder, pyproject: Mapping[str, Any]) -> TestEnvironment:
    environments = _hatch_environments(folder, pyproject)
    for name in ("hatch-test", "test", "tests", "default"):
        found = _hatch_needs(folder, _hatch_settings(environments, name))
        if table(environments, name) and (found.needs or found.groups):
            return found
    return TestEnvironment()


def _hatch_environments(folder: Folder, pyproject: Mapping[str, Any]) -> dict[str, Any]:
    return table(folder.toml("hatch.toml"), "envs") or table(pyproject, "tool", "hatch", "envs")


def _hatch_settings(environments: Mapping[str, Any], name: str) -> dict[str, Any]:
    own = table(environments, name)
    parent = "" if name == "hatch-test" else str(own.get("template", "default"))
    return table(environments, parent) | own


def _hatch_needs(folder: Folder, settings: Mapping[str, Any]) -> TestEnvironment:
    lines = _usable(settings.get("dependencies")) + _usable(settings.get("extra-dependencies"))
    extras = Needs(own_extras=_names(settings.get("features")))
    return TestEnvironment(
        needs=RequirementsReader(folder).lines(lines) + extras,
        groups=_names(settings.get("dependency-groups")),
    )


def _substituted(text: str) -> str:
    text = _ROOT.sub(".", text.replace("{/}", "/"))
    return _DEFAULT_ARGUMENTS.sub(lambda match: match[1] or "", _PYTHON.sub("python", text))


def _unconditional(value: object) -> list[str]:
    return [_substituted(line) for line in texts(value) if not _FOR_SOME_ENVIRONMENTS.match(line)]


def _usable(value: object) -> list[str]:
    return [line for line in _unconditional(value) if "{" not in line]


def _names(value: object) -> tuple[str, ...]:
    return tuple(name for line in _usable(value) for name in re.findall(r"\w[\w.-]*", line))


def _commands(value: object) -> tuple[tuple[str, ...], ...]:
    commands = [tuple(_words(command)) for command in entries(value) if isinstance(command, list)]
    for line in _unconditional(value):
        try:
            commands.append(tuple(shlex.split(line[:5000].replace("\xa0", " "), comments=True)))
        except ValueError:
            continue
    return tuple(commands)


def _words(command: list[object]) -> Iterable[str]:
    for word in command:
        words = [word] if isinstance(word, str) else texts(table(word).get("default"))
        yield from map(_substituted, words)


def _variables(value: object) -> dict[str, str]:
    lines = [f"{k}={v}" for k, v in table(value).items() if isinstance(v, str)] or value
    pairs = (line.partition("=") for line in _usable(lines))
    return {k.strip(): v.strip() for k, _, v in pairs if _VARIABLE.fullmatch(k.strip())}
