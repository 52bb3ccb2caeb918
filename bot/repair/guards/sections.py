"""The settings of tests and checks in files that also hold other things, like pyproject.toml."""

import ast
import configparser
import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping

from selfdebug.bot.repair.guards.edit import Edit
from selfdebug.bot.repair.guards.module import Module

Sections = dict[str, object]

_TOML_SECTION = re.compile(
    r"tool\.(?:pytest[\w-]*|coverage|tox|nox|nose2?|unittest|doctest|selfdebug|poe|taskipy"
    r"|hatch\.envs|(?:pdm|rye)\.scripts|pixi\.tasks|django-stubs|hypothesis"
    r"|ruff|black|isort|mypy|(?:based)?pyright|ty|pyrefly|pylint|flake8|pydocstyle|bandit"
    r"|codespell|yapf|autopep8|pydantic-mypy|importlinter)|(?:workspace\.)?lints"
    r"|.*\.pytest11|tool\.setuptools\.dynamic\.entry-points"
)
_INI_SECTION = re.compile(
    r"(?:tool:)?(?:pytest|isort)|(?:coverage|tox):.*|testenv.*|nosetests|test|aliases"
    r"|(?:flake8|mypy|pylint)(?:[:.-].*)?|pycodestyle|pep8|pydocstyle|codespell|yapf|bandit"
)
_PACKAGE_KEYS = ("scripts", "eslintConfig", "eslintIgnore", "prettier")
_SETUP_KEYWORDS = {"test_suite", "test_loader", "test_runner"}
_MAX_KEY_DEPTH = 4


def changed_section(edit: Edit) -> str:
    """The name of such a section that the edit adds, alters or removes; "" if there is none."""
    read = SHARED_FILES[edit.name]
    try:
        old, new = read(edit.old), read(edit.new)
    except (ValueError, configparser.Error, RecursionError):
        old, new = _by_headers(edit.old), _by_headers(edit.new)
    return next((name for name in sorted(old | new) if old.get(name) != new.get(name)), "")


def _toml(text: str) -> Sections:
    def search(table: Mapping[str, object], above: tuple[str, ...]) -> Iterator[tuple[str, object]]:
        for key, value in table.items():
            name = ".".join((*above, key))
            if _TOML_SECTION.fullmatch(name):
                yield f"[{name}]", value
            elif isinstance(value, dict) and len(above) < _MAX_KEY_DEPTH:
                yield from search(value, (*above, key))

    return dict(search(tomllib.loads(text), ()))


def _ini(text: str) -> Sections:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    sections: Sections = {
        f"[{name}]": dict(parser[name]) for name in parser if _INI_SECTION.fullmatch(name.strip())
    }
    plugins = parser.get("options.entry_points", "pytest11", fallback=None)
    return sections | ({"pytest11": plugins} if plugins is not None else {})


def _setup_py(text: str) -> Sections:
    module = Module(text)
    found: dict[str, list[str]] = {}
    for node in module.nodes:
        if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYWORDS:
            found.setdefault(node.arg, []).append(ast.dump(node.value))
        elif isinstance(node, ast.ClassDef) and "test" in node.name.lower():
            found.setdefault(node.name, []).append(ast.dump(node))
        elif "pytest11" in (getattr(node, "arg", None) or module.string(node)):
            found.setdefault("pytest11", []).append(ast.dump(module.parent[node]))
    return dict(found)


def _package_json(text: str) -> Sections:
    package = json.loads(text or "{}")
    return {key: package.get(key) for key in _PACKAGE_KEYS} if isinstance(package, dict) else {}


def _by_headers(text: str) -> Sections:
    """For a file that does not parse: each section's words, so that punctuation can be mended."""
    words: dict[str, list[str]] = {}
    section = ""
    for line in text.split("\n"):
        if header := re.match(r"\s*+\[++([\w.:\"' -]++)\]*+\s*+(?:#|$)", line):
            section = re.sub(r"[\"' ]", "", header[1])
        elif _TOML_SECTION.match(section) or _INI_SECTION.fullmatch(section):
            words.setdefault(f"[{section}]", []).extend(re.findall(r"\w+|#", line))
        elif re.search(r"pytest11|addopts|ini_options|testpaths|\"test\"\s*+:", line):
            words.setdefault("its test keys", []).extend(re.findall(r"\w+", line))
    return dict(words)


SHARED_FILES: dict[str, Callable[[str], Sections]] = {
    "pyproject.toml": _toml,
    "setup.cfg": _ini,
    "setup.py": _setup_py,
    "package.json": _package_json,
    "cargo.toml": _toml,
}
