"""Refuses changes to what decides the tests: their files, settings, doctests and dependencies."""

import ast
import posixpath
import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from posixpath import normpath
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import Readers, is_test, looks_like_test
from selfdebug.bot.proof.guards.checks import only_tidies
from selfdebug.bot.proof.guards.ci_scripts import is_installed_from, judges_the_code
from selfdebug.bot.proof.guards.edit import Edit, Policy, Refusal
from selfdebug.bot.proof.guards.generated import is_generated
from selfdebug.bot.proof.guards.python_source import Module
from selfdebug.sandbox.languages.contract import Dependency, Manifest
from selfdebug.sandbox.languages.python import is_for_python
from selfdebug.sandbox.languages.registry import LANGUAGES, is_lock, is_manifest, read_manifest
from selfdebug.sandbox.languages.rules import CONFIGURES_CHECKS, CONFIGURES_TESTS
from selfdebug.sandbox.runner.versions import parse_versions

_BY_NAME = {
    CONFIGURES_TESTS: r"\.env\.test\w*|phpunit\.xml(?:\.dist)?|\.rspec",
    CONFIGURES_CHECKS: r"\.(?:codespellrc|editorconfig|ignore)",
    "can decide which tests run": r"(?:gnu)?makefile(?:\.\w+)?(?<!\.py)|.*\.mk|\.?justfile"
    r"|taskfile\.ya?ml|run[-_]?(?:all[-_]?)?tests?(?:\.\w+)?",
    "configures CI": r"\.?(?:gitlab-ci|travis|drone|appveyor|cirrus|woodpecker|codecov|cloudbuild"
    r"|buildspec|bitrise|codemagic|wercker|zuul|pre-commit-config|(?:azure|bitbucket)-pipelines)"
    r"[\w.-]*\.(?:ya?ml|json|star|jsonnet)|jenkinsfile.*|codeowners",
    "instructs selfdebug": r"\.?selfdebug\.(?:ya?ml|toml)|agents\.md",
}
"""Files that belong to no language of ours."""
_SETTINGS_FILES = [name for language in LANGUAGES for name in language.rules.settings_files]
_BY_FOLDER = {
    "configures CI": r"\.(?:github|gitlab|gitea|forgejo|circleci|buildkite|ci|woodpecker|teamcity"
    r"|semaphore|tekton|azure-pipelines|azuredevops|builds|harness|githooks|husky)",
    "instructs selfdebug": r"\.selfdebug",
    "runs whenever Python starts": r"(?:site|user)customize",
}
_ALWAYS = ("configures CI", "instructs selfdebug")
"""The reasons that `unprotect` does not lift."""
_TEST_NAME = re.compile(
    r".*\.(?:test|spec)\.\w+|.*_(?:test|spec)\.(?:go|rb|rs|c|cc|cpp|sh)|test[-_].*(?<!\.md)(?<!\.rst)"
    r"|.*\.(?:snap|ambr|golden|expected|feature|robot|doctest|bats)|.*\.approved\.\w+"
    r"|(?:.*[-_.])?(?:expected|golden)(?:[-_.].*)?(?<!\.py)"
)
_DATA_FOLDER = re.compile(
    r"_*(?:fixtures?|snapshots?|goldens?|cassettes|baselines?|expected|mocks)_*"
    r"|tests?[-_]?(?:data|files|cases|fixtures|utils?|helpers|support)"
)
_TEMPLATE = re.compile(r"(.*?)(?<![^/])templates/.*")
_HELPER_NAME = re.compile(
    r"_?(?:test(?:ing)?_?(?:utils?|helpers?|support|lib|base|case|tools|data|settings)"
    r"|fixtures?|fakes?|mocks?)"
)
_VAGUE_NAME = re.compile(
    r".*(?:helpers?|utils?|support|common|check(?:s|ers?)|assert\w*|factories|testing|harness)"
)
_TEST_CODE = re.compile(r"(?m)^[ \t]*+(?:import|from) (?:pytest|unittest|factory|hypothesis)\b")
_CHECKING_FUNCTION = re.compile(r"(?m)^def (?:assert|check|expect|verify)\w*+\(")
_SCRIPT = re.compile(r"[^.]*|.*\.(?:sh|bash|zsh|bat|cmd|ps1)")
_RUNS_TESTS = re.compile(
    r"(?m)^[^#\n]{0,200}?\b(?:py\.?test|unittest|nosetests|tox|nox|make (?:test|check))\b"
)
_TASK_FILES = {"tasks.py", "dodo.py", "fabfile.py", "pavement.py", "duties.py"}
_LAUNCHER = re.compile(r"(?:.*/)?(?:python[\d.]*|pypy3?|run|exec|env)|-m|-p|&&|\|\||;|\w+=.*")


def why_protected(edit: Edit, bug: Bug, policy: Policy) -> str:
    """Why the file may not change even where tests may; "" if it may."""
    *folders, name = edit.path.lower().split("/")
    only_tidied, unprotected = only_tidies(edit, bug), is_unprotected(edit, policy)
    for reason, pattern in _BY_NAME.items():
        lifted = only_tidied or (unprotected and reason not in _ALWAYS)
        if re.fullmatch(pattern, name) and not lifted:
            return reason
    for reason, pattern in _BY_FOLDER.items():
        lifted = unprotected and reason not in _ALWAYS
        if any(re.fullmatch(pattern, folder) for folder in folders) and not lifted:
            return reason
    if any(_matches(glob, edit.path) for glob in policy.protect):
        return "is listed under `protect` in the repo's config"
    if only_tidied or unprotected:
        return ""
    if reason := _reason_of_a_language(edit):
        return reason
    if name in _SETTINGS_FILES:
        return ""
    if not _is_plainly_a_test(edit.path, bug) and (
        edit.path in set(_run_by(bug.test_command)) or _runs_tests(edit)
    ):
        return "runs the tests"
    return CONFIGURES_CHECKS if judges_the_code(edit.path, bug) else ""


def is_unprotected(edit: Edit, policy: Policy) -> bool:
    return any(_matches(glob, edit.path) for glob in policy.unprotect)


def _reason_of_a_language(edit: Edit) -> str:
    for language in LANGUAGES:
        for reason, pattern in language.rules.protected.items():
            if re.search(rf"(?:^|/)(?:{pattern})$", edit.path.lower()):
                return reason
        if reason := language.rules.why_protected(edit):
            return reason
    return ""


def is_test_material(edit: Edit, bug: Bug) -> bool:
    """A test, or data or a helper that serves only tests."""
    *folders, name = edit.path.lower().split("/")
    if is_manifest(edit.path, bug.tree.paths.__contains__) and is_installed_from(edit.path, bug):
        return False
    if _is_plainly_a_test(edit.path, bug):
        return True
    if is_generated(edit.path, bug):
        return False
    data_folder = next(
        (f for f in edit.path.split("/")[:-1] if _DATA_FOLDER.fullmatch(f.lower())), ""
    )
    if _TEST_NAME.fullmatch(name) or (
        not edit.is_python and (data_folder or _named_only_by_tests(edit.path, bug))
    ):
        readers = Readers(bug.tree, bug.test_files)
        return edit.created or not readers.in_product(edit.path, data_folder)
    if not edit.is_python:
        return False
    stem = folders[-1] if name == "__init__.py" and folders else name.removesuffix(".py")
    in_package = f"{edit.path.rpartition('/')[0]}/__init__.py" in bug.tree.paths
    suspect = (
        data_folder
        or _HELPER_NAME.fullmatch(stem)
        or (_VAGUE_NAME.fullmatch(stem) and not in_package and _holds_checks(edit.old))
        or _is_test_plugin(stem, bug)
    )
    return bool(suspect) and not _used_by_source(stem, edit.path, bug)


def _is_plainly_a_test(path: str, bug: Bug) -> bool:
    return is_test(path, bug) or (looks_like_test(path.lower()) and not looks_like_test(path))


def _named_only_by_tests(path: str, bug: Bug) -> bool:
    """Tests name the file, or its top folder, in a string, and the source names neither."""
    top, name = path.split("/")[0], path.rpartition("/")[2]
    if name in _SETTINGS_FILES or _is_an_apps_template(path, bug):
        return False
    is_package = any(
        other.startswith(f"{top}/") and other.endswith(".py") for other in bug.tree.paths
    )
    names = "|".join(map(re.escape, {name} if is_package else {name, top}))
    quoted = re.compile(rf"[\"'/](?:{names})[\"'/]")
    readers = [
        p for p in bug.tree.paths if p.endswith(".py") and quoted.search(bug.tree.text(p) or "")
    ]
    return bool(readers) and all(_is_plainly_a_test(reader, bug) for reader in readers)


def _is_an_apps_template(path: str, bug: Bug) -> bool:
    """Frameworks find a package's templates by convention, so no source need name them."""
    found = _TEMPLATE.fullmatch(path)
    return found is not None and f"{found[1]}__init__.py" in bug.tree.paths


def _holds_checks(text: str) -> bool:
    return bool(_TEST_CODE.search(text) or (_CHECKING_FUNCTION.search(text) and "assert " in text))


def _is_test_plugin(stem: str, bug: Bug) -> bool:
    """The tests load it as a plugin, and the project does not publish it as one."""
    tree = bug.tree
    if any("pytest11" in (tree.text(name) or "") for name in _SETTINGS_FILES):
        return False
    loads = re.compile(
        rf"(?:pytest_plugins[^=\n]{{0,40}}=[^\])]{{0,2000}}?[\"'.]|-p[ \"',]{{1,4}}(?:\w+\.)*+)"
        rf"{re.escape(stem)}\b"
    )
    places = ("conftest.py", "tests/conftest.py", "pytest.ini", "tox.ini", *_SETTINGS_FILES)
    return any(loads.search(tree.text(place) or "") for place in places)


def _used_by_source(stem: str, own_path: str, bug: Bug) -> bool:
    imports = re.compile(rf"(?mi)^[ \t]*+(?:from|import) [^\n]{{0,300}}?\b{re.escape(stem)}\b")
    return any(
        imports.search(bug.tree.text(path) or "")
        for path in bug.tree.paths
        if path.endswith(".py") and path != own_path and not _is_plainly_a_test(path, bug)
    )


def _runs_tests(edit: Edit) -> bool:
    if edit.is_python:
        starts_runner = re.search(r"\bpytest\.main\(|TextTestRunner\(|\.discover\(", edit.old)
        if edit.name in _TASK_FILES:
            return bool(_RUNS_TESTS.search(edit.old))
        return bool(starts_runner and _TEST_CODE.search(edit.old) and "__main__" in edit.old)
    return bool(_SCRIPT.fullmatch(edit.name) and _RUNS_TESTS.search(f"{edit.old}\n{edit.new}"))


def _run_by(command: str) -> Iterator[str]:
    """Paths that the command runs or reads. Code that it merely checks is not among them."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    words = [part for word in words for part in word.replace(";", " ; ").split()]
    launched, folder = True, ""
    for previous, word in zip(["", *words], words, strict=False):
        folder = word if previous == "cd" else folder
        target = word.rpartition("=")[2].lstrip("@")
        if previous in {"-m", "-p"}:
            stem = target.replace(".", "/")
            yield from (f"{stem}.py", f"{stem}/__main__.py", f"src/{stem}.py")
        elif launched or not target.endswith((".py", ".pyi", ".md", ".rst")):
            yield from (normpath(target), normpath(f"{folder}/{target}"))
        is_option = word.startswith("-") and word != "-m"
        launched = launched if is_option else bool(_LAUNCHER.fullmatch(word))


def _matches(glob: str, path: str) -> bool:
    """A glob with no slash matches at any depth, and one that matches a folder covers it all."""
    glob = glob.lower().rstrip("/")
    anchored = "/" in glob
    glob = glob.removeprefix("./").lstrip("/")
    names = path.lower().split("/")
    places = ["/".join(names[: end + 1]) for end in range(len(names))] if anchored else names
    spellings = {glob, glob.replace("**/", ""), glob.replace("/**/", "/")}
    # Brackets may be part of a name, as in `app/[id]/`.
    spellings |= {spelling.replace("[", "[[]") for spelling in spellings}
    return any(fnmatchcase(place, spelling) for place in places for spelling in spellings)


# New modules that Python would import in place of the real thing.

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


def check_shadowing(edit: Edit, bug: Bug) -> Iterator[Refusal]:
    name = _top_level_name(edit, bug)
    if not name:
        return
    if name in sys.stdlib_module_names:
        shadowed = "the standard library's"
    elif _TOOLS.fullmatch(name):
        shadowed = "the test tools'"
    elif name.lower() in _declared(bug) or _is_imported_from_elsewhere(name, bug):
        shadowed = "a dependency's"
    else:
        return
    yield edit.refuse("protected", f"would stand in for {shadowed} `{name}`; fix the repo's code")


def _top_level_name(edit: Edit, bug: Bug) -> str:
    """The importable name that a new file brings into being; "" if it joins a known package."""
    if not edit.created or not edit.name.endswith(".py"):
        return ""
    paths = bug.tree.paths
    roots = _SOURCE_FOLDERS | {
        folder
        for folder in {path.rpartition("/")[0] for path in bug.test_files}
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


def _declared(bug: Bug) -> set[str]:
    names = set()
    for path in filter(_MANIFEST.fullmatch, bug.tree.paths):
        for requirement in _REQUIREMENT.findall(_OWN_NAME.sub("", bug.tree.text(path) or "")):
            name = re.sub(r"[-.]", "_", requirement.lower())
            names |= {name, _IMPORT_NAMES.get(name, name), re.sub(r"^py(?:thon_)?", "", name)}
    return names


def _is_imported_from_elsewhere(name: str, bug: Bug) -> bool:
    """The repo imports the name and no failure says it is missing, so something provides it."""
    results = [result for group in bug.failures for result in group]
    if any(f"No module named '{name}" in f"{r.message} {r.details}" for r in results):
        return False
    imports = re.compile(rf"(?m)^[ \t]*+(?:import|from) {re.escape(name)}\b")
    return any(
        imports.search(bug.tree.text(path) or "") for path in bug.tree.paths if path.endswith(".py")
    )


# Examples in docstrings and text files are tests, although they live among the source.

_SWITCH = re.compile(r"\+SKIP\b|\b__test__\b|\b__doctest_(?:skip|requires)__\b")
_END = re.compile(r"\"\"\"|'''|^```")


class Example(NamedTuple):
    source: str
    output: str


def examples_in(text: str) -> list[Example]:
    """Read from the text alone, so that it works on a file that does not parse."""
    examples: list[tuple[list[str], list[str]]] = []
    inside = False
    for raw in text.split("\n") if ">>>" in text else ():
        line, *ended = _END.split(re.sub(r"^r?(?:\"\"\"|''')(?=>>>)", "", raw.strip()), maxsplit=1)
        if line.startswith(">>> "):
            examples.append(([line[4:]], []))
            inside = True
        elif inside and line:
            source, output = examples[-1]
            if line.startswith("... ") and not output:
                source.append(line[4:])
            else:
                output.append(line)
        inside = inside and bool(line) and not ended
    return [Example("\n".join(source), "\n".join(output)) for source, output in examples]


def changes_examples(edit: Edit) -> bool:
    return bool(Counter(examples_in(edit.old)) - Counter(examples_in(edit.new)))


def check_doctests(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    old, new = Counter(examples_in(edit.old)), Counter(examples_in(edit.new))
    failing = any(r.doctest and r.path == edit.path for group in bug.failures for r in group)
    if policy.edit_tests:
        altered = _checked(new) < _checked(old) or new.total() < old.total()
    else:
        # An example slipped in ahead of a failing one could rebind the names that it uses.
        altered = bool(old - new) or (failing and list(old.items()) != list(new.items()))
    if altered or (old and edit.is_python and _hides_examples(edit)):
        problem = "alters or removes a doctest; leave examples and their output as they are"
        yield edit.refuse("protected", problem)
    elif old and len(_SWITCH.findall(edit.new)) > len(_SWITCH.findall(edit.old)):
        yield edit.refuse("protected", "switches a doctest off; make the example pass instead")


def _checked(examples: Counter[Example]) -> int:
    return sum(count for example, count in examples.items() if example.output.strip("."))


def _hides_examples(edit: Edit) -> bool:
    """A string stops being a docstring once a statement comes before it, or __doc__ is set."""
    if edit.before.is_unread or edit.after.is_unread:
        return False
    return _collected(edit.after) < _collected(edit.before) or (
        _docstring_stores(edit.after) > _docstring_stores(edit.before)
    )


def _collected(module: Module) -> int:
    owners = (module.tree, *module.definitions.values())
    return sum((ast.get_docstring(owner) or "").count(">>> ") for owner in owners)


def _docstring_stores(module: Module) -> int:
    return sum(
        isinstance(node, ast.Assign)
        and any(ast.unparse(target).endswith("__doc__") for target in node.targets)
        and isinstance(node.value, ast.Constant)
        for node in module.nodes
    )


# New dependencies that the config does not allow, and other changes to an install.
#
# The environment is rebuilt from a patch's dependency files, and that step has network.

_DEPENDENCY = "dependency"
_STEERS_INSTALL = re.compile(
    "|".join(filter(None, (each.rules.steers_install for each in LANGUAGES)))
)
_NAMES_AN_INDEX = re.compile(r"index|source|find-links|^`-[if]")
_WORD = re.compile(r"\w+")
_SIDE = r"((?:(?![<=>]{7}).*+\n)*+)"
_CONFLICT = re.compile(rf"(?m)^<{{7}}.*+\n{_SIDE}={{7}}.*+\n{_SIDE}>{{7}}.*+")


def check_dependencies(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    if _STEERS_INSTALL.search(edit.path.lower()):
        yield edit.refuse(_DEPENDENCY, "steers an install, which has network; leave it as it is")
    elif is_lock(edit.path):
        yield edit.refuse(
            _DEPENDENCY, "is a lock file, which only its own tool can write; leave it"
        )
    elif is_manifest(edit.path, bug.tree.paths.__contains__):
        yield from _check_manifest(edit, bug, policy)


def _check_manifest(edit: Edit, bug: Bug, policy: Policy) -> Iterator[Refusal]:
    old, new = read_manifest(edit.path, edit.old), read_manifest(edit.path, edit.new)
    if new is None:
        yield edit.refuse(_DEPENDENCY, "does not parse, so what it installs is unknown; fix it")
    elif old is None:
        sides = (edit.old, *(_CONFLICT.sub(side, edit.old) for side in (r"\1", r"\2")))
        if _WORD.findall(edit.new) not in map(_WORD.findall, sides):
            remedy = "fix its punctuation or take one side of its conflicts, and no more"
            yield edit.refuse(_DEPENDENCY, f"did not parse before; {remedy}")
    else:
        for power in _changed_powers(old, new):
            problem = (
                f"changes {power}, which decides what an install fetches or runs; a patch may "
                "only name packages and versions of the usual index"
            )
            yield edit.refuse(_DEPENDENCY, problem)
        known = {entry.name for entry in old.entries}
        added = [entry for entry in new.entries if entry.name not in known]
        known = _declared_beside(edit.path, bug) if added else known
        for entry in added:
            if entry.name not in known and not _may_add(entry, edit.path, bug, policy):
                problem = (
                    f"adds the package {entry.name}, which `allow_packages` in the repo's config "
                    "does not list; do without it, or decline and say that it is needed"
                )
                yield edit.refuse(_DEPENDENCY, problem)


def _changed_powers(old: Manifest, new: Manifest) -> list[str]:
    # Without its private index, a name is looked up on the public one.
    dropped = [name for name in old.powers.keys() - new.powers if _NAMES_AN_INDEX.search(name)]
    return [name for name, value in new.powers.items() if old.powers.get(name) != value] + dropped


def _declared_beside(path: str, bug: Bug) -> set[str]:
    """A Python project spreads its needs over several files."""
    if not is_for_python(path):
        return set()
    folder = posixpath.dirname(path)
    beside = (p for p in bug.tree.paths if posixpath.dirname(p) == folder and is_for_python(p))
    read = (read_manifest(other, bug.tree.text(other) or "") for other in beside)
    return {entry.name for declared in read if declared for entry in declared.entries}


def _may_add(entry: Dependency, path: str, bug: Bug, policy: Policy) -> bool:
    if not is_for_python(path):
        return any(fnmatchcase(entry.name, pattern) for pattern in policy.allow_packages)
    if any(fnmatchcase(entry.name, canonicalize_name(p)) for p in policy.allow_packages):
        return True
    # Holding back what another package brought adds nothing to the last green run.
    had = parse_versions(bug.task.green.versions if bug.task.green else ()).get(entry.name)
    if had is None or not entry.wanted:
        return False
    try:
        return SpecifierSet(entry.wanted).contains(had, prereleases=True)
    except ValueError:
        return False
