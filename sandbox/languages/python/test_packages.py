"""Picks, from all that a repo declares, the few packages that its tests and checks need."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from packaging.utils import canonicalize_name

from selfdebug.sandbox.checks import USUAL_FIXERS, call_in, steps_of
from selfdebug.sandbox.folder import Folder, entries, table, texts
from selfdebug.sandbox.languages.python.manifests import (
    Needs,
    Project,
    RequirementsReader,
    name_of,
    named,
    poetry_needs,
    total,
)
from selfdebug.sandbox.languages.python.task_runners import TestEnvironment
from selfdebug.sandbox.languages.python.test_layout import (
    TestLayout,
    is_auxiliary,
    required_imports,
    with_helpers,
)

# Common knowledge of the Python packages that test suites use.

_DISTRIBUTIONS = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "factory": "factory-boy",
    "git": "gitpython",
    "github": "pygithub",
    "jose": "python-jose",
    "jwt": "pyjwt",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "psycopg2": "psycopg2-binary",
    "rest_framework": "djangorestframework",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "vcr": "vcrpy",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}

# By the start of an option, the name of a setting, or a mark or fixture.
_PLUGIN_OPTIONS = {
    "pytest-asyncio": ("--asyncio-mode", "asyncio_mode", "asyncio"),
    "pytest-benchmark": ("--benchmark", "benchmark"),
    "pytest-black": ("--black",),
    "pytest-cov": ("--cov", "--no-cov"),
    "pytest-django": (
        "--ds=",
        "--reuse-db",
        "--nomigrations",
        "django_settings_module",
        "django_db",
    ),
    "pytest-doctestplus": ("--doctest-plus", "--doctest-rst", "doctest_plus"),
    "pytest-env": ("env",),
    "pytest-flake8": ("--flake8",),
    "pytest-forked": ("--forked",),
    "pytest-html": ("--html",),
    "pytest-httpx": ("httpx_mock",),
    "pytest-instafail": ("--instafail",),
    "pytest-mock": ("mocker", "mock_use_standalone_module"),
    "pytest-mypy": ("--mypy",),
    "pytest-random-order": ("--random-order",),
    "pytest-randomly": ("--randomly",),
    "pytest-rerunfailures": ("--reruns",),
    "pytest-ruff": ("--ruff",),
    "pytest-socket": ("--disable-socket", "--allow-hosts"),
    "pytest-timeout": ("--timeout", "timeout"),
    "pytest-xdist": ("-n", "--numprocesses", "--dist"),
}

_NOT_FOR_TESTS = re.compile(
    r"(?:flake8|sphinx|mkdocs|types|tox|pre-commit|jaraco-(?:packaging|tidelift)).*"
    r"|black|build|codecov|coveralls|furo|hatch|isort|mypy|nox|pylint|pyright|ruff|twine"
    r"|pytest-(?:black|checkdocs|cov|enabler|flake8|flakes|isort|mypy|pep8|pycodestyle|pylint"
    r"|ruff|runner|sugar|watch|watcher)"
)
# pytest brings these itself, and an old pin of `py` keeps it from starting on a newer Python.
_PYTEST_PARTS = frozenset({"iniconfig", "py"})
_HELPS_TESTS = re.compile(r"pytest.*|anyio|httpx|hypothesis|mock|syrupy|trio|tzdata")


def _distribution_for(module: str) -> str:
    return _DISTRIBUTIONS.get(module) or canonicalize_name(module)


def _names_for(modules: Iterable[str]) -> frozenset[str]:
    """Every name under which a repo may declare the packages that hold these modules."""
    return frozenset(
        form.format(name)
        for module in modules
        for name in (_distribution_for(module), canonicalize_name(module))
        for form in ("{}", "py{}", "python-{}", "{}-python")
    )


def _plugins_for(options: Iterable[str], words: Iterable[str]) -> list[str]:
    options, words = list(options), {word.lower() for word in words}
    return [
        plugin
        for plugin, signs in _PLUGIN_OPTIONS.items()
        if words.intersection(signs)
        or any(o[0] == "-" and o.startswith(signs) for o in options if o)
    ]


def _is_tooling(name: str) -> bool:
    """Linters, doc builders and reporters: slow to install, and some add tests of their own."""
    return name in _PYTEST_PARTS or bool(_NOT_FOR_TESTS.fullmatch(name))


def _helps_tests(name: str) -> bool:
    """Packages that tests often need without importing them."""
    return bool(_HELPS_TESTS.fullmatch(name)) and not _is_tooling(name)


_TEST_NAMES = ("test", "tests", "testing", "unittest", "pytest")
_DEV_NAMES = ("dev", "develop", "development", "ci", "local")
_MAIN_NAMES = ("", "base", "common", "main")
_REQUIREMENTS_FILE = re.compile(
    r"(?:requirements[-_./]?(\w*)|(\w+)[-_./]requirements)\.(?:txt|in|pip)", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True)
class DeclaredNeeds:
    runtime: Needs
    """Beyond what installing the project brings."""
    test: Needs
    dev: Needs
    other: Needs
    """Other extras and groups. They give versions for what tests import."""

    @property
    def has_pytest(self) -> bool:
        return "pytest" in self.runtime.names | self.test.names | self.dev.names


def read_declared(folder: Folder, project: Project, environment: TestEnvironment) -> DeclaredNeeds:
    files = _requirements_files(folder)

    def in_files(names: Iterable[str]) -> Needs:
        return total(RequirementsReader(folder).file(files[n]) for n in names if n in files)

    def in_project(names: Iterable[str]) -> Needs:
        groups = total(project.groups.get(name, Needs()) for name in names)
        return groups + Needs(own_extras=tuple(name for name in names if name in project.extras))

    by_runner = total(
        [
            replace(environment.needs, own_extras=()),
            *(
                project.groups.get(canonicalize_name(g), Needs())
                for g in environment.groups
                if g not in _DEV_NAMES
            ),
            Needs(own_extras=tuple(e for e in environment.needs.own_extras if e not in _DEV_NAMES)),
        ]
    )
    main = in_files(_MAIN_NAMES) + poetry_needs(table(folder.toml("Pipfile"), "packages"))
    # Beside a project that lists its dependencies, requirements.txt is a developer's list.
    main_is_dev = bool(project.dependencies or main.own_extras)
    test = by_runner or in_project(_TEST_NAMES) or in_files(_TEST_NAMES)
    dev = in_project(_TEST_NAMES + _DEV_NAMES) + in_files(_DEV_NAMES)
    return DeclaredNeeds(
        runtime=Needs() if main_is_dev else main,
        test=project.expanded(test),
        dev=project.expanded(dev + main if main_is_dev else dev),
        other=project.expanded(total([*project.extras.values(), *project.groups.values()])),
    )


def _requirements_files(folder: Folder) -> dict[str, str]:
    """By purpose, such as "test". Compiled files win over their sources."""
    files: dict[str, str] = {}
    for name in sorted(folder.names(".", "requirements", "tests", "test", "ci"), reverse=True):
        if match := _REQUIREMENTS_FILE.fullmatch(name):
            files.setdefault((match[1] or match[2] or "").lower(), name)
    return files


def lean_needs(
    project: Project, declared: DeclaredNeeds, found: TestLayout, command: str
) -> tuple[Needs, Needs]:
    """What the repo declares that its tests need, and the runner with its plugins."""
    runner = _runner(found, command)
    used = _names_for(found.imports) | runner.names
    needs = declared.runtime + declared.test
    kept = [r for r in needs.requirements if name_of(r) in used or not _is_tooling(name_of(r))]
    for pool, helpers in ((declared.dev, not declared.test), (declared.other, False)):
        missing = pool.names - {*map(name_of, kept)}
        wanted = {n for n in missing if n in used or (helpers and _helps_tests(n))}
        # Two extras may ask for versions that exclude each other.
        first = {(name_of(r), str(r.marker)): r for r in reversed(pool.requirements)}
        kept += [r for r in reversed(first.values()) if name_of(r) in wanted]
    have = {*map(name_of, kept), *project.dependencies.names, canonicalize_name(project.name)}
    unlisted = tuple(r for r in runner.requirements if name_of(r) not in have)
    return replace(needs, requirements=tuple(kept)), Needs(unlisted)


def _runner(found: TestLayout, command: str) -> Needs:
    """A script or a make target hides its runner, so then the tests tell."""
    words = command.split()
    programs = {posixpath.basename(word) for word in words}
    names = sorted(programs & {"coverage", "nose2"})
    names_other = programs & {"unittest", "doctest", "nose2", "manage.py"}
    if programs & {"pytest", "py.test"} or (found.needs_pytest and not names_other):
        settings = found.settings
        options = [*words, *settings.words("addopts")]
        names += ["pytest", *_plugins_for(options, [*settings.options, *found.marks])]
        names += settings.words("required_plugins")
        names += map(_distribution_for, sorted(found.warning_modules))
    return named(names)


def undeclared_imports(
    folder: Folder, project: Project, declared: DeclaredNeeds, found: TestLayout, have: Needs
) -> Needs:
    """The last resort, for a repo that lists no test dependencies, or none at all."""
    if declared.test or declared.dev:
        return Needs()
    files = with_helpers(found.python_files, [*found.test_files, *found.doctest_files])
    if not (project.installable or project.dependencies or declared.runtime):
        files += [name for name in found.python_files if not is_auxiliary(name)]
    known = have.names | project.dependencies.names | {canonicalize_name(project.name)}
    modules = required_imports(folder, found, (name for name in files if name.endswith(".py")))
    unknown = [module for module in sorted(modules) if not _names_for([module]) & known]
    return named(map(_distribution_for, unknown))


# The versions that a lock file of uv, Poetry or PDM holds.

_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")


def locked_versions(folder: Folder, wanted: Iterable[str]) -> list[str]:
    """Constraints for the wanted packages and for all that they bring."""
    lock = next((folder.toml(name) for name in _LOCK_FILES if folder.is_file(name)), {})
    packages: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for package in map(table, entries(lock.get("package"))):
        packages[canonicalize_name(str(package.get("name")))].append(package)

    reached, waiting = set(), list(wanted)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += [other for package in packages[name] for other in _brought_by(package)]
    pins = [pin for name in sorted(reached - _PYTEST_PARTS) for pin in _pins(name, packages[name])]
    return [str(requirement) for requirement in named(pins).requirements]


def _brought_by(package: dict[str, Any]) -> frozenset[str]:
    listed = package.get("dependencies")
    by_uv = [str(entry.get("name")) for entry in entries(listed) if isinstance(entry, dict)]
    return named([*by_uv, *table(listed), *texts(listed)]).names


def _pins(name: str, packages: list[dict[str, Any]]) -> Iterable[str]:
    forked = len({str(package.get("version")) for package in packages}) > 1
    for package in packages:
        source = table(package, "source")
        from_index = not source or "registry" in source or source.get("type") == "legacy"
        markers = texts(package.get("resolution-markers")) or texts(package.get("markers"))
        if from_index and "version" in package and (markers or not forked):
            condition = " ; " + " or ".join(f"({marker})" for marker in markers) if forked else ""
            yield f"{name}=={package['version']}{condition}"


# The packages that checks and fixers need, at the versions that the repo pins.

_STUBS = r"types-.*|.*-stubs(?:-ext)?"
_COMPANIONS = {
    "mypy": rf"{_STUBS}|mypy-.*",
    "pyright": _STUBS,
    "basedpyright": _STUBS,
    "ty": _STUBS,
    "pyrefly": _STUBS,
    "flake8": r"flake8-.*|pep8-naming",
    "pylint": r"pylint-.*",
}
_LINT_FILE = re.compile(
    r"(?=.*requirements)(?=.*(?:lint|style|typing|types|mypy|check|format|quality|qa)).*\.txt"
)


def tool_needs(
    folder: Folder, project: Project, declared: DeclaredNeeds, commands: Iterable[str]
) -> Needs:
    """The command decides the version, then a lock file, then the repo's requirements."""
    parts = (text for c in commands if c not in USUAL_FIXERS for text, _ in steps_of(c))
    versions: dict[str, str] = {}
    for call in map(call_in, parts):
        if call and call.tool.package:
            versions[call.tool.package] = versions.get(call.tool.package) or call.version
    if not versions:
        return Needs()
    files = sorted(filter(_LINT_FILE.fullmatch, folder.names(".", "requirements")))
    pools = [declared.runtime, declared.test, *map(RequirementsReader(folder).file, files)]
    listed = total([project.dependencies, *pools, declared.dev, declared.other]).requirements
    first = {name_of(requirement): requirement for requirement in reversed(listed)}
    lines = []
    for package, version in versions.items():
        locked = [p for p in locked_versions(folder, [package]) if p.startswith(f"{package}==")]
        declared_as = locked or [str(first.get(package, package))]
        lines += [f"{package}=={version}"] if version else declared_as
        companions = _COMPANIONS.get(package, "")
        lines += [str(first[name]) for name in sorted(first) if re.fullmatch(companions, name)]
    return named(lines)
