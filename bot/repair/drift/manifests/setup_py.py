"""Tells setup.py's literal requirements and metadata from its code."""

import ast
from collections import Counter

from selfdebug.bot.repair.drift.manifests.declared import Declared
from selfdebug.sandbox.recipes.setup_py import parse_python

_LISTS = ("install_requires", "extras_require", "tests_require", "setup_requires")
_METADATA = {"name", "version", "description", "classifiers", "python_requires", "license", "url"}
_METADATA |= {"packages", "py_modules", "package_dir", "package_data", "include_package_data"}
_METADATA |= {"entry_points", "keywords", "author", "author_email", "project_urls", "zip_safe"}


def read_setup_py(text: str) -> Declared:
    module = parse_python(text)
    if module is None:
        raise ValueError
    nodes = list(ast.walk(module))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _is_setup(node.func)]
    keywords = [keyword for call in calls for keyword in call.keywords]
    lists = [keyword for name in _LISTS for keyword in keywords if keyword.arg == name]

    # A variable that anything else reads may be a command as well as a list of packages.
    names = Counter(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
    in_lists = Counter(name for keyword in lists for name in _variables(keyword.value))
    assigned = {
        target.id: node
        for node in module.body
        if isinstance(node, ast.Assign) and len(node.targets) == 1
        for target in node.targets
        if isinstance(target, ast.Name) and 0 < in_lists[target.id] == names[target.id]
    }
    declared = Declared()
    for keyword in lists:
        values = (assigned[name].value for name in _variables(keyword.value) if name in assigned)
        for value in (*values, keyword.value):
            lines = _take_strings(value)
            declared.add_requirements(lines, for_build=keyword.arg == "setup_requires")
    for call in calls:
        call.keywords = [keyword for keyword in call.keywords if not _is_data(keyword)]
    declared.powers["its code"] = ast.dump(module)
    return declared


def _is_setup(function: ast.expr) -> bool:
    return "setup" in (getattr(function, "id", ""), getattr(function, "attr", ""))


def _variables(node: ast.expr) -> list[str]:
    """Those whose value goes into a list as it is."""
    match node:
        case ast.Name(id=name):
            return [name]
        case ast.Dict(values=items):
            return [name for item in items for name in _variables(item)]
        case ast.BinOp(op=ast.Add()):
            return _variables(node.left) + _variables(node.right)
    return []


def _take_strings(node: ast.expr) -> list[str]:
    """The requirements that it spells out, which leave it: what stays is code."""
    match node:
        case ast.Constant(value=str(text)):
            node.value = ""
            return text.splitlines()
        case ast.List(elts=items) | ast.Tuple(elts=items):
            node.elts = [item for item in items if not isinstance(item, ast.Constant)]
            return [line for item in items for line in _take_strings(item)]
        case ast.Dict(values=items):
            return [line for item in items for line in _take_strings(item)]
        case ast.BinOp(left=ast.List() | ast.Name() | ast.BinOp(), op=ast.Add()):
            sides = (side for side in (node.left, node.right) if not isinstance(side, ast.Constant))
            return [line for side in sides for line in _take_strings(side)]
    return []


def _is_data(keyword: ast.keyword) -> bool:
    if keyword.arg not in (*_LISTS, *_METADATA):
        return False
    try:
        ast.literal_eval(keyword.value)
    except (ValueError, TypeError):
        return False
    # A set, say, holds requirements that were not taken from it.
    return keyword.arg in _METADATA or not any(
        isinstance(node, ast.Set) for node in ast.walk(keyword.value)
    )
