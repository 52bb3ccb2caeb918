"""Reads requirements files, pyproject.toml, Pipfile and setup.cfg."""

import configparser
import re
import tomllib
from collections.abc import Mapping

from packaging.utils import canonicalize_name

from selfdebug.bot.repair.drift.manifests.declared import Declared, Entry, leaves
from selfdebug.sandbox.recipes import poetry
from selfdebug.sandbox.recipes.folder import entries, table, texts

_COMMENT = re.compile(r"(?:^|\s)#.*")
_HASH = re.compile(r"--hash[= ]\w+:\w+")
_LISTS = re.compile(
    r"project\.optional-dependencies\..+|dependency-groups\..+|tool\.pdm\.dev-dependencies\..+"
    r"|tool\.(?:uv|rye)\.(?:dev|constraint|override)-dependencies"
)
_POWERS = re.compile(
    r"build-system\..+|project\.dynamic|tool\.(?:uv|rye|pixi|pip|maturin|scikit-build|meson-python"
    r"|setuptools-rust|setuptools_scm|versioningit|distutils|flit|py-build-cmake)\..+"
    r"|tool\.poetry\.(?:source|build|requires-plugins)\b.*"
    r"|tool\.pdm\.(?:source|resolution|version|build\.(?:custom|run|setup))\b.*"
    r"|tool\.hatch\.(?:version|metadata|env|build\.(?:.+\.)?(?:hooks|custom|dependencies))\b.*"
    r"|tool\.setuptools\.(?:cmdclass|dynamic|ext-modules)\b.*"
)
_POETRY_KEYS = {"version", "extras", "optional", "python", "markers", "platform"}
_CFG_LISTS = ("install_requires", "tests_require", "setup_requires")
_CFG_SECTIONS = re.compile(r"easy_install|global|(?:build|install|develop|bdist|egg_info)\w*")
_CFG_KEYS = {"dependency_links", "cmdclass"}


def read_requirements(text: str) -> Declared:
    declared = Declared()
    lines = text.splitlines()
    # pip decodes the file as such a comment says.
    if cookie := next((line for line in lines[:2] if re.search(r"coding[:=]", line)), ""):
        declared.powers["an encoding"] = cookie
    # A comment does not go on over a backslash.
    joined = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    declared.add_requirements(
        _HASH.sub("", _COMMENT.sub("", line)) for line in joined.replace("\\\n", "").split("\n")
    )
    return declared


def read_pyproject(text: str) -> Declared:
    document, declared = tomllib.loads(text), Declared()
    declared.add_requirements(texts(table(document, "project").get("dependencies")))
    by_poetry = table(document, "tool", "poetry")
    groups = (table(group, "dependencies") for group in table(by_poetry, "group").values())
    for listed in (table(by_poetry, "dependencies"), table(by_poetry, "dev-dependencies"), *groups):
        _add_table(declared, listed)
    for keys, value in leaves(document):
        name = ".".join(keys)
        if name == "build-system.requires":
            declared.add_requirements(texts(value), for_build=True)
        elif _LISTS.fullmatch(name):
            declared.add_requirements(texts(value))
        elif _POWERS.fullmatch(name):
            declared.powers[f"`{name}`"] = repr(value)
    return declared


def read_pipfile(text: str) -> Declared:
    declared = Declared()
    for name, value in tomllib.loads(text).items():
        if name in ("source", "requires", "scripts", "pipenv"):
            declared.powers[f"`{name}`"] = repr(value)
        else:
            _add_table(declared, table(value))
    return declared


def _add_table(declared: Declared, listed: Mapping[str, object]) -> None:
    for name, value in listed.items():
        for choice in entries(value) or [value]:
            spec = choice if isinstance(choice, dict) else {"version": choice}
            constraint = str(spec.get("version", ""))
            if spec.keys() - _POETRY_KEYS or re.search(r"[/:@]", name + constraint):
                declared.powers[f"where `{name}` comes from"] = repr(value)
            elif name != "python":
                wanted = poetry.specifier(constraint)
                entry = Entry(canonicalize_name(name), wanted, constraint, is_poetry=True)
                declared.entries.append(entry)


def read_setup_cfg(text: str) -> Declared:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError from error
    declared = Declared()
    for section in sorted(parser.sections(), key=lambda name: name != "options"):
        for spelt, value in parser[section].items():
            key = spelt.replace("-", "_")
            if section == "options.extras_require" or key in _CFG_LISTS:
                # setuptools splits a value of one line at its semicolons.
                lines = value.splitlines() if "\n" in value else value.split(";")
                bare = (_COMMENT.sub("", line) for line in lines)
                declared.add_requirements(bare, for_build=key == "setup_requires")
            elif _CFG_SECTIONS.fullmatch(section) or key in _CFG_KEYS or "attr:" in value:
                declared.powers[f"`{key}` in [{section}]"] = value
    return declared
