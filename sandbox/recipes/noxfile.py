"""What a nox session installs and runs, as far as its source spells that out."""

import ast
import re

from selfdebug.sandbox.recipes.folder import Folder
from selfdebug.sandbox.recipes.setup_py import parse_python

_TAKE_VALUE = ("-r", "-c", "-e", "--requirement", "--constraint", "--editable")
_COMPUTED = "{}"


def read_session(folder: Folder, name: str) -> tuple[list[str], tuple[tuple[str, ...], ...]]:
    """Lines in pip's format, and commands. With no name, of the first session that tests."""
    tree = parse_python(folder.text("noxfile.py").encode())
    wanted = re.sub(r"-(?:pypy-?)?\d[\d.]*t?$", "", name)
    functions = [node for node in (tree.body if tree else ()) if isinstance(node, ast.FunctionDef)]
    fitting = (f for f in functions if (_name(f) == wanted if wanted else "test" in _name(f)))
    session = next(fitting, None)
    lines, commands = [], []
    for node in ast.walk(session) if session else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            words = [_word(argument) for argument in node.args if not _is_posargs(argument)]
            if node.func.attr == "install":
                lines += _lines(words)
            elif node.func.attr == "run":
                commands.append(tuple(words))
    return lines, tuple(commands)


def _name(function: ast.FunctionDef) -> str:
    calls = (each for each in function.decorator_list if isinstance(each, ast.Call))
    named = (_word(k.value) for call in calls for k in call.keywords if k.arg == "name")
    return next(named, function.name)


def _word(node: ast.expr) -> str:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return str(node.value) if isinstance(node, ast.Constant) and is_text else _COMPUTED


def _is_posargs(node: ast.expr) -> bool:
    return isinstance(node, ast.Starred) and getattr(node.value, "attr", "") == "posargs"


def _lines(words: list[str]) -> list[str]:
    return [
        f"{before} {word}" if before in _TAKE_VALUE else word
        for before, word in zip(["", *words], words, strict=False)
        if word not in (*_TAKE_VALUE, _COMPUTED) and before != "--group"
    ]
