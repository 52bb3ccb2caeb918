"""Python, under pytest, unittest or doctest."""

import posixpath
import re
from collections.abc import Callable

from selfdebug.sandbox.languages.contract import Language
from selfdebug.sandbox.languages.python.guess import guess_python
from selfdebug.sandbox.languages.python.manifests import READERS
from selfdebug.sandbox.languages.python.rules import RULES
from selfdebug.sandbox.languages.python.syntax import python_outline
from selfdebug.sandbox.languages.python.tests import PythonTests
from selfdebug.sandbox.languages.python.third_party import third_party
from selfdebug.sandbox.languages.syntax import Grammar

_EXTENSION_SOURCES = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs")


PYTHON = Language(
    name="Python",
    grammars={".py": Grammar("python")},
    test_files=r"test_.*\.py|.*_tests?\.py|tests?\.py|conftest\.py",
    outline=lambda grammar, text: python_outline(text),
    constructors=("__init__", "__post_init__", "__new__"),
    rules=RULES,
    manifests=READERS,
    lock_files=r"(?:uv|poetry|pdm|pipfile|requirements[\w-]*)\.lock|pylock\.(?:.*\.)?toml",
    commands=re.compile(r"\b(?:python[\d.]*|py\.?test|unittest|tox|nox|hatch|manage\.py)\b"),
    project_files=("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "requirements.txt"),
    package_files=("pyproject.toml", "setup.py", "setup.cfg"),
    root_files=("pytest.ini", "tox.ini", "manage.py", "conftest.py"),
    guess=guess_python,
    framework=PythonTests(),
    program="python",
    virtualenv=True,
    compiled_by_install=(*_EXTENSION_SOURCES, ".po", ".proto"),
    third_party=third_party,
)


def is_package_module(path: str, exists: Callable[[str], bool]) -> bool:
    """A `setup.py` inside a package is a module like any other, and no manifest."""
    folder, name = posixpath.split(path)
    return name.lower() == "setup.py" and bool(folder) and exists(f"{folder}/__init__.py")


def is_for_python(path: str) -> bool:
    """Whether the file is a Python manifest."""
    return PYTHON.manifest_reader(path) is not None
