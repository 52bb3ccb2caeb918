"""Picks, from all that a repo declares, the few packages that its tests need."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from selfdebug.sandbox.recipes import catalogue, poetry
from selfdebug.sandbox.recipes.folder import Folder, table
from selfdebug.sandbox.recipes.needs import Needs, RequirementsReader, name_of, named, total
from selfdebug.sandbox.recipes.project import Project
from selfdebug.sandbox.recipes.survey import Survey, is_aside, required_imports, with_helpers
from selfdebug.sandbox.recipes.task_runners import TestEnvironment

_TEST_NAMES = ("test", "tests", "testing", "unittest", "pytest")
_DEV_NAMES = ("dev", "develop", "development", "ci", "local")
_MAIN_NAMES = ("", "base", "common", "main")
_REQUIREMENTS_FILE = re.compile(
    r"(?:requirements[-_./]?(\w*)|(\w+)[-_./]requirements)\.(?:txt|in|pip)", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True)
class Declared:
    runtime: Needs
    """Beyond what installing the project brings."""
    test: Needs
    dev: Needs
    other: Needs
    """Other extras and groups. They give versions for what tests import."""

    @property
    def has_pytest(self) -> bool:
        return "pytest" in self.runtime.names | self.test.names | self.dev.names


def read_declared(folder: Folder, project: Project, environment: TestEnvironment) -> Declared:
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
    main = in_files(_MAIN_NAMES) + poetry.dependencies(table(folder.toml("Pipfile"), "packages"))
    # Beside a project that lists its dependencies, requirements.txt is a developer's list.
    main_is_dev = bool(project.dependencies or main.own_extras)
    test = by_runner or in_project(_TEST_NAMES) or in_files(_TEST_NAMES)
    dev = in_project(_TEST_NAMES + _DEV_NAMES) + in_files(_DEV_NAMES)
    return Declared(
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
    project: Project, declared: Declared, found: Survey, command: str
) -> tuple[Needs, Needs]:
    """What the repo declares that its tests need, and the runner with its plugins."""
    runner = _runner(found, command)
    used = catalogue.names_for(found.imports) | runner.names
    needs = declared.runtime + declared.test
    kept = [
        r for r in needs.requirements if name_of(r) in used or not catalogue.is_tooling(name_of(r))
    ]
    for pool, helpers in ((declared.dev, not declared.test), (declared.other, False)):
        missing = pool.names - {*map(name_of, kept)}
        wanted = {n for n in missing if n in used or (helpers and catalogue.helps_tests(n))}
        # Two extras may ask for versions that exclude each other.
        first = {(name_of(r), str(r.marker)): r for r in reversed(pool.requirements)}
        kept += [r for r in reversed(first.values()) if name_of(r) in wanted]
    have = {*map(name_of, kept), *project.dependencies.names, canonicalize_name(project.name)}
    unlisted = tuple(r for r in runner.requirements if name_of(r) not in have)
    return replace(needs, requirements=tuple(kept)), Needs(unlisted)


def _runner(found: Survey, command: str) -> Needs:
    """A script or a make target hides its runner, so then the tests tell."""
    words = command.split()
    programs = {posixpath.basename(word) for word in words}
    names = sorted(programs & {"coverage", "nose2"})
    names_other = programs & {"unittest", "doctest", "nose2", "manage.py"}
    if programs & {"pytest", "py.test"} or (found.needs_pytest and not names_other):
        settings = found.settings
        options = [*words, *settings.words("addopts")]
        names += ["pytest", *catalogue.plugins_for(options, [*settings.options, *found.marks])]
        names += settings.words("required_plugins")
        names += map(catalogue.distribution_for, sorted(found.warning_modules))
    return named(names)


def undeclared_imports(
    folder: Folder, project: Project, declared: Declared, found: Survey, have: Needs
) -> Needs:
    """The last resort, for a repo that lists no test dependencies, or none at all."""
    if declared.test or declared.dev:
        return Needs()
    files = with_helpers(found.python_files, [*found.test_files, *found.doctest_files])
    if not (project.installable or project.dependencies or declared.runtime):
        files += [name for name in found.python_files if not is_aside(name)]
    known = have.names | project.dependencies.names | {canonicalize_name(project.name)}
    modules = required_imports(folder, found, (name for name in files if name.endswith(".py")))
    unknown = [module for module in sorted(modules) if not catalogue.names_for([module]) & known]
    return named(map(catalogue.distribution_for, unknown))
