"""What a project declares about itself, whichever packaging tool it uses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from selfdebug.sandbox.recipes import poetry
from selfdebug.sandbox.recipes.folder import Folder, entries, table, texts
from selfdebug.sandbox.recipes.needs import Needs, RequirementsReader, name_of, named, total
from selfdebug.sandbox.recipes.setup_py import setup_arguments


@dataclass(frozen=True, kw_only=True)
class Project:
    name: str
    requires_python: str
    installable: bool
    dependencies: Needs
    extras: Mapping[str, Needs]
    """Empty for an extra whose content only the build can tell."""
    groups: Mapping[str, Needs]
    """Dependency groups, and what other tools have in their place."""

    def expanded(self, needs: Needs) -> Needs:
        """With the project's own extras spelt out, where their content is known."""
        parts, seen, waiting, unknown = [], set(), [needs], []
        while waiting:
            part = waiting.pop(0)
            own = [r for r in part.requirements if name_of(r) == canonicalize_name(self.name)]
            others = tuple(r for r in part.requirements if r not in own)
            parts.append(replace(part, requirements=others, own_extras=()))
            extras = [*part.own_extras, *(extra for r in own for extra in sorted(r.extras))]
            for extra in map(canonicalize_name, extras):
                if extra not in seen:
                    seen.add(extra)
                    waiting.append(self.extras.get(extra, Needs()))
                    unknown += [] if self.extras.get(extra) else [extra]
        return total([*parts, Needs(own_extras=tuple(unknown))])


def read_project(folder: Folder, pyproject: Mapping[str, Any]) -> Project:
    standard, tool = table(pyproject, "project"), table(pyproject, "tool")
    by_poetry = table(tool, "poetry")
    config = folder.ini("setup.cfg")
    setup = {**config.get("metadata", {}), **config.get("options", {})}
    setup |= {key: value for key, value in setup_arguments(folder).items() if value}
    dynamic = table(tool, "setuptools", "dynamic")

    name = _first_text(standard.get("name"), by_poetry.get("name"), setup.get("name"))
    python = _first_text(
        standard.get("requires-python"),
        poetry.specifier(table(by_poetry, "dependencies").get("python")),
        setup.get("python_requires"),
    )
    extras = {
        **config.get("options.extras_require", {}),
        **table(setup, "extras_require"),
        **table(dynamic, "optional-dependencies"),
        **table(standard, "optional-dependencies"),
    }
    declared = (standard.get("dependencies"), dynamic.get("dependencies"))
    return Project(
        name=name,
        requires_python=_valid_specifier(python),
        installable=_is_installable(folder, pyproject, name),
        dependencies=total(_listed(folder, v) for v in (*declared, setup.get("install_requires")))
        + poetry.dependencies(table(by_poetry, "dependencies")),
        extras=_by_name(
            [*((k, _listed(folder, v)) for k, v in extras.items()), *_poetry_extras(by_poetry)]
        ),
        groups=_by_name(
            [*_groups(folder, pyproject), ("test", _listed(folder, setup.get("tests_require")))]
        ),
    )


def _first_text(*values: object) -> str:
    return next((value.strip() for value in values if isinstance(value, str) and value), "")


def _valid_specifier(text: str) -> str:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return ""
    return text


def _is_installable(folder: Folder, pyproject: Mapping[str, Any], name: str) -> bool:
    tool = table(pyproject, "tool")
    switches = (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution"))
    if any(table(tool, section).get(key) is False for section, key in switches):
        return False
    if folder.is_file("setup.py") or (name and "build-system" in pyproject):
        return True
    # With no build system, uv treats a project as an application and installs only what it needs.
    return bool(name) and "project" in pyproject and not folder.is_file("uv.lock")


def _listed(folder: Folder, value: object) -> Needs:
    """A list of requirements, or setuptools' pointer to files that hold one."""
    files = texts(table(value).get("file"))
    if isinstance(value, str) and value.strip().startswith("file:"):
        files = value.strip().removeprefix("file:").replace(",", " ").split()
    if files:
        return total(map(RequirementsReader(folder).file, files))
    return named(texts(value.replace("\\\n", " ") if isinstance(value, str) else value))


def _by_name(pairs: Iterable[tuple[str, Needs]]) -> dict[str, Needs]:
    merged: dict[str, Needs] = {}
    for name, needs in pairs:
        key = canonicalize_name(name)
        merged[key] = merged.get(key, Needs()) + needs
    return merged


def _poetry_extras(by_poetry: Mapping[str, Any]) -> Iterable[tuple[str, Needs]]:
    optional = poetry.dependencies(table(by_poetry, "dependencies"), optional=True).requirements
    for extra, members in table(by_poetry, "extras").items():
        names = named(texts(members)).names
        yield extra, Needs(tuple(r for r in optional if name_of(r) in names))


def _groups(folder: Folder, pyproject: Mapping[str, Any]) -> Iterable[tuple[str, Needs]]:
    tool = table(pyproject, "tool")
    groups = {canonicalize_name(k): v for k, v in table(pyproject, "dependency-groups").items()}
    yield from ((group, named(_members(groups, group))) for group in groups)
    for name, group in table(tool, "poetry", "group").items():
        yield name, poetry.dependencies(table(group, "dependencies"))
    yield "dev", poetry.dependencies(table(tool, "poetry", "dev-dependencies"))
    for name, members in table(tool, "pdm", "dev-dependencies").items():
        yield name, named(texts(members))
    for section in ("uv", "rye"):
        yield "dev", named(texts(table(tool, section).get("dev-dependencies")))
    yield "dev", poetry.dependencies(table(folder.toml("Pipfile"), "dev-packages"))


def _members(groups: Mapping[Any, Any], name: str) -> list[str]:
    """A dependency group with the groups that it includes."""
    names = [name]
    for current in names:
        for entry in entries(groups.get(current)):
            included = canonicalize_name(str(table(entry).get("include-group", name)))
            names += [] if included in names else [included]
    return [line for current in names for line in texts(groups.get(current))]
