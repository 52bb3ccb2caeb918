"""New modules that Python would import in place of the real thing."""

import re
import sys
from collections.abc import Iterator

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.repair.guards.contract import Refusal
from selfdebug.bot.repair.guards.edit import Edit

_TOOLS = re.compile(
    r"_?pytest\w*|py|pluggy|iniconfig|packaging|pygments|coverage|hypothesis|mock|nose2?|xdist"
    r"|execnet|tomli|exceptiongroup|setuptools|pkg_resources|pip|typing_extensions|selfdebug\w*"
    r"|distutils|imp|asyncore|asynchat|annotationlib|compression"
)
_MANIFEST = re.compile(r"pyproject\.toml|setup\.(?:py|cfg)|Pipfile|.*requirements.*\.(?:txt|in)")
_REQUIREMENT = re.compile(r"(?m)(?:^[ \t]*+|[\"'])([A-Za-z][\w.-]*+) ?(?:[<>=~!]=|[<>\[;\"']|$)")
_OWN_NAME = re.compile(r"(?m)(?:^|[ (])(?:name|py[-_]modules|packages) ?= ?[^\n,]*+")
_IMPORT_NAMES = {
    "beautifulsoup4": "bs4",
    "pillow": "pil",
    "scikit_learn": "sklearn",
    "attrs": "attr",
    "opencv_python": "cv2",
    "gitpython": "git",
}
_SOURCE_FOLDERS = {"", "src", "lib", "python"}


def check_shadowing(edit: Edit, case: Case) -> Iterator[Refusal]:
    name = _top_level_name(edit, case)
    if not name:
        return
    if name in sys.stdlib_module_names:
        shadowed = "the standard library's"
    elif _TOOLS.fullmatch(name):
        shadowed = "the test tools'"
    elif name.lower() in _declared(case) or _is_imported_from_elsewhere(name, case):
        shadowed = "a dependency's"
    else:
        return
    yield edit.refuse("protected", f"would stand in for {shadowed} `{name}`; fix the repo's code")


def _top_level_name(edit: Edit, case: Case) -> str:
    """The importable name that a new file brings into being; "" if it joins a known package."""
    if not edit.created or not edit.name.endswith(".py"):
        return ""
    paths = case.tree.paths
    roots = _SOURCE_FOLDERS | {
        folder
        for folder in {path.rpartition("/")[0] for path in case.test_files}
        if f"{folder}/__init__.py" not in paths
    }
    root = max((r for r in roots if not r or edit.path.startswith(f"{r}/")), key=len)
    prefix = f"{root}/" if root else ""
    if root and f"{prefix}__init__.py" in paths:
        return ""
    name = edit.path.removeprefix(prefix).partition("/")[0].removesuffix(".py")
    known = any(path.startswith((f"{prefix}{name}/", f"{prefix}{name}.py")) for path in paths)
    # An __init__.py turns a plain folder into a package, which then wins over an installed one.
    if known and edit.path == f"{prefix}{name}/__init__.py":
        return name if name in sys.stdlib_module_names or _TOOLS.fullmatch(name) else ""
    return "" if known else name


def _declared(case: Case) -> set[str]:
    names = set()
    for path in filter(_MANIFEST.fullmatch, case.tree.paths):
        for requirement in _REQUIREMENT.findall(_OWN_NAME.sub("", case.tree.text(path) or "")):
            name = re.sub(r"[-.]", "_", requirement.lower())
            names |= {name, _IMPORT_NAMES.get(name, name), re.sub(r"^py(?:thon_)?", "", name)}
    return names


def _is_imported_from_elsewhere(name: str, case: Case) -> bool:
    """The repo imports the name and no failure says it is missing, so something provides it."""
    results = [result for group in case.failures for result in group]
    if any(f"No module named '{name}" in f"{r.message} {r.details}" for r in results):
        return False
    imports = re.compile(rf"(?m)^[ \t]*+(?:import|from) {re.escape(name)}\b")
    return any(
        imports.search(case.tree.text(path) or "")
        for path in case.tree.paths
        if path.endswith(".py")
    )
