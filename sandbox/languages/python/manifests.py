"""Reads requirements files, pyproject.toml, Pipfile, setup.cfg and setup.py, as data."""

import ast
import configparser
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.folder import Folder, entries, leaves, table, texts
from selfdebug.sandbox.languages.contract import Dependency, Manifest
from selfdebug.sandbox.languages.python import syntax

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
MAX_LINE = 2000
MAX_INCLUDED_FILES = 100
_COMMENT = re.compile(r"(?:^|\s)#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)")
_OWN_PROJECT = re.compile(r"\./?(?:\[([^\]]*)\])?")
_PASSED_ON = {
    "-c": "--constraint",
    "-f": "--find-links",
    "-i": "--index-url",
    **{o: o for o in ("--constraint", "--find-links", "--index-url", "--extra-index-url")},
}


@dataclass(frozen=True)
class Needs:
    requirements: tuple[Requirement, ...] = ()
    own_extras: tuple[str, ...] = ()
    """Extras of the project itself, as in `-e .[test]`."""
    arguments: tuple[tuple[str, ...], ...] = ()
    """What only the installer understands: paths, URLs and options."""

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(
            tuple(dict.fromkeys(self.requirements + other.requirements)),
            tuple(dict.fromkeys(self.own_extras + other.own_extras)),
            tuple(dict.fromkeys(self.arguments + other.arguments)),
        )

    def __bool__(self) -> bool:
        return bool(self.requirements or self.own_extras or self.arguments)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(map(name_of, self.requirements))


def total(parts: Iterable[Needs]) -> Needs:
    parts = list(parts)
    return Needs() + Needs(
        tuple(item for part in parts for item in part.requirements),
        tuple(item for part in parts for item in part.own_extras),
        tuple(item for part in parts for item in part.arguments),
    )


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def named(lines: Iterable[str]) -> Needs:
    """The lines that are requirements. The build tool judges the rest."""
    parsed = (_requirement(_COMMENT.sub("", line[:MAX_LINE]).strip()) for line in lines)
    return Needs(tuple(filter(None, parsed)))


def _requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text) if len(text) <= MAX_LINE else None
    except (InvalidRequirement, RecursionError):
        return None


def _logical_lines(text: str) -> list[str]:
    """As pip joins them: a backslash continues a line, unless that is a comment."""
    lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
    return "\n".join(lines).replace("\\\n", "").split("\n")


class RequirementsReader:
    """Reads pip's format, and follows each `-r` once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._seen: set[str] = set()

    def file(self, name: str) -> Needs:
        name = posixpath.normpath(name.replace("\\", "/"))
        if name in self._seen or len(self._seen) >= MAX_INCLUDED_FILES:
            return Needs()
        self._seen.add(name)
        return self.lines(_logical_lines(self._folder.text(name)), name)

    def lines(self, lines: Iterable[str], file: str = "") -> Needs:
        return total(self._line(line, file) for line in lines)

    def _line(self, line: str, file: str) -> Needs:
        line = _COMMENT.sub("", line.partition("--hash")[0][:MAX_LINE])
        line = " ".join(line.strip("\x1a\ufeff\u200b").split())
        option = _OPTION.fullmatch(line)
        flag, value = (option[1], option[2].strip("\"'")) if option else ("", line)
        nearby = posixpath.join(posixpath.dirname(file), value)
        if flag in ("-r", "--requirement"):
            return self.file(nearby)
        if flag in ("-c", "--constraint") and self._folder.text(nearby):
            value = nearby
        if flag in _PASSED_ON:
            return Needs(arguments=((_PASSED_ON[flag], value),))
        if not line or flag not in ("", "-e", "--editable"):
            return Needs()
        if own := _OWN_PROJECT.fullmatch(value):
            return Needs(own_extras=tuple(re.findall(r"[\w.-]+", own[1] or "")))
        if not flag and not value.endswith((".whl", ".tar.gz")) and (found := _requirement(value)):
            return Needs((found,))
        return self._location(value, file, editable=bool(flag))

    def _location(self, value: str, file: str, *, editable: bool) -> Needs:
        if "://" in value:
            return Needs(arguments=((value,),))
        if "/" in value or value.endswith((".whl", ".tar.gz")) or editable:
            return Needs(arguments=((f"--editable={value}",) if editable else (value,),))
        if file:
            raise SandboxError(
                f"{self._folder.shown(file)}: {value[:80]!r} is not a requirement; correct it, "
                "or set `setup` in .github/selfdebug.yml"
            )
        return Needs()


# Poetry's dependency tables, as standard requirements.

_CLAUSE = re.compile(r"(\^|~=|~|[<>=!]=?)?\s?(\d[\w.*+!]*)")


def poetry_specifier(constraint: object) -> str:
    """`^1.2` is `>=1.2,<2`. Of alternatives, which have no standard form, only the floor stays."""
    if not isinstance(constraint, str):
        return ""
    first, alternatives, _ = constraint[:200].partition("|")
    clauses = [part for match in _CLAUSE.findall(first) for part in _clauses(*match)]
    if alternatives:
        clauses = [">=" + c[2:].removesuffix(".*") for c in clauses if c.startswith((">=", "=="))]
    return ",".join(clauses)


def _clauses(operator: str, version: str) -> list[str]:
    if operator not in ("^", "~"):
        return [("==" if operator in ("", "=") else operator) + version]
    version = version.removesuffix(".*")
    numbers = [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]
    last = len(numbers) - 1
    first_nonzero = next((place for place, number in enumerate(numbers) if number), last)
    place = first_nonzero if operator == "^" else min(1, last)
    return [f">={version}", "<" + ".".join(map(str, [*numbers[:place], numbers[place] + 1]))]


def poetry_needs(declared: Mapping[str, Any], *, optional: bool = False) -> Needs:
    return total(
        _dependency(name, spec)
        for name, spec in _poetry_specs(declared)
        if name != "python" and optional == bool(spec.get("optional"))
    )


def _poetry_specs(declared: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A value is a constraint, a table, or a list of tables. A Pipfile has the same form."""
    for name, value in declared.items():
        for choice in entries(value) or [value]:
            yield name, choice if isinstance(choice, dict) else {"version": choice}


def _poetry_groups(by_poetry: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, group in table(by_poetry, "group").items():
        yield name, table(group, "dependencies")
    yield "dev", table(by_poetry, "dev-dependencies")


def _dependency(name: str, spec: Mapping[str, Any]) -> Needs:
    if "path" in spec:
        return Needs(arguments=((f"./{spec['path']}",),))
    extras = ",".join(texts(spec.get("extras")))
    wanted = poetry_specifier(spec.get("version"))
    if "git" in spec:
        revision = spec.get("rev") or spec.get("tag") or spec.get("branch")
        wanted = f" @ git+{spec['git']}" + (f"@{revision}" if revision else "")
    elif "url" in spec:
        wanted = f" @ {spec['url']}"
    markers = [f"({marker})" for marker in texts(spec.get("markers"))]
    markers += [f"sys_platform == '{platform}'" for platform in texts(spec.get("platform"))]
    for operator, version in _CLAUSE.findall(poetry_specifier(spec.get("python"))):
        markers.append(f"python_full_version {operator} '{version}'")
    condition = " ; " + " and ".join(markers) if markers else ""
    return named([f"{name}[{extras}]{wanted}{condition}"])


# The arguments of setup.py's call, as far as they show without running it.

MAX_SOURCE_BYTES = 300_000
_MAX_DEPTH = 6
_MAX_STEPS = 20_000


def parse_python(source: str | bytes) -> ast.Module | None:
    return syntax.parse_python(source) if len(source) <= MAX_SOURCE_BYTES else None


def _setup_arguments(folder: Folder) -> dict[str, Any]:
    """A value that is computed is None."""
    tree = parse_python(folder.text("setup.py"))
    calls = _setup_calls(tree) if tree else []
    return _Values(tree).keywords(calls[0], 0) if tree and calls else {}


def _setup_calls(tree: ast.Module) -> list[ast.Call]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.Call) and _called(n) == "setup"]


def _called(call: ast.Call) -> str:
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")


class _Values:
    def __init__(self, tree: ast.Module) -> None:
        self._steps = 0
        self._assigned = {
            target.id: node.value
            for node in reversed(list(ast.walk(tree)))
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name)
        }

    def keywords(self, call: ast.Call, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self._of(keyword.value, depth)
            if keyword.arg:
                found[keyword.arg] = value
            elif isinstance(value, dict):
                found |= value
        return found

    def _of(self, node: ast.expr | None, depth: int) -> Any:
        self._steps += 1
        if depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
            return None
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name):
                return self._of(self._assigned.get(name), depth + 1)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._of(item, depth + 1) for item in items]
            case ast.Dict(keys=keys, values=values):
                names = [self._of(key, depth + 1) for key in keys]
                pairs = zip(names, values, strict=True)
                return {k: self._of(v, depth + 1) for k, v in pairs if isinstance(k, str)}
            case ast.Call() if _called(node) == "dict":
                return self.keywords(node, depth + 1)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                sides = [self._of(side, depth + 1) for side in (left, right)]
                return [item for side in sides if isinstance(side, list) for item in side] or None
        return None


# The project as a whole, for installing it.


@dataclass(frozen=True, kw_only=True)
class Project:
    """What a project declares about itself, whichever packaging tool it uses."""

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
    setup |= {key: value for key, value in _setup_arguments(folder).items() if value}
    dynamic = table(tool, "setuptools", "dynamic")

    name = _first_text(standard.get("name"), by_poetry.get("name"), setup.get("name"))
    python = _first_text(
        standard.get("requires-python"),
        poetry_specifier(table(by_poetry, "dependencies").get("python")),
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
        + poetry_needs(table(by_poetry, "dependencies")),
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
    optional = poetry_needs(table(by_poetry, "dependencies"), optional=True).requirements
    for extra, members in table(by_poetry, "extras").items():
        names = named(texts(members)).names
        yield extra, Needs(tuple(r for r in optional if name_of(r) in names))


def _groups(folder: Folder, pyproject: Mapping[str, Any]) -> Iterable[tuple[str, Needs]]:
    tool = table(pyproject, "tool")
    groups = {canonicalize_name(k): v for k, v in table(pyproject, "dependency-groups").items()}
    yield from ((group, named(_members(groups, group))) for group in groups)
    for name, listed in _poetry_groups(table(tool, "poetry")):
        yield name, poetry_needs(listed)
    for name, members in table(tool, "pdm", "dev-dependencies").items():
        yield name, named(texts(members))
    for section in ("uv", "rye"):
        yield "dev", named(texts(table(tool, section).get("dev-dependencies")))
    yield "dev", poetry_needs(table(folder.toml("Pipfile"), "dev-packages"))


def _members(groups: Mapping[Any, Any], name: str) -> list[str]:
    """A dependency group with the groups that it includes."""
    names = [name]
    for current in names:
        for entry in entries(groups.get(current)):
            included = canonicalize_name(str(table(entry).get("include-group", name)))
            names += [] if included in names else [included]
    return [line for current in names for line in texts(groups.get(current))]


# One file on its own, for judging a change to it: its packages, and all else that it can do.

_ARCHIVE = re.compile(r"(?i)\.(?:whl|zip|egg|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst)$")


def _add_requirements(declared: Manifest, lines: Iterable[str], *, for_build: bool = False) -> None:
    for line in filter(None, map(str.strip, lines)):
        found = _requirement(line)
        if not found or found.url or _ARCHIVE.search(found.name):
            declared.powers[f"`{line[:100]}`"] = line
            continue
        name, text = canonicalize_name(found.name), line.partition(";")[0].strip()
        declared.entries.append(Dependency(name, str(found.specifier), text, for_build=for_build))


_CODING = re.compile(r"coding[:=]")
_HASH = re.compile(r"--hash[= ]\w+:\w+")
_PYTHON_LISTS = re.compile(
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


def _read_requirements(text: str) -> Manifest:
    declared = Manifest()
    # pip decodes the file as such a comment says.
    if cookie := next((line for line in text.splitlines()[:2] if _CODING.search(line)), ""):
        declared.powers["an encoding"] = cookie
    lines = (_HASH.sub("", _COMMENT.sub("", line)) for line in _logical_lines(text))
    _add_requirements(declared, lines)
    return declared


def _read_pyproject(text: str) -> Manifest:
    document, declared = tomllib.loads(text), Manifest()
    _add_requirements(declared, texts(table(document, "project").get("dependencies")))
    by_poetry = table(document, "tool", "poetry")
    for listed in (table(by_poetry, "dependencies"), *(t for _, t in _poetry_groups(by_poetry))):
        _add_table(declared, listed)
    for keys, value in leaves(document):
        name = ".".join(keys)
        if name == "build-system.requires":
            _add_requirements(declared, texts(value), for_build=True)
        elif _PYTHON_LISTS.fullmatch(name):
            _add_requirements(declared, texts(value))
        elif _POWERS.fullmatch(name):
            declared.powers[f"`{name}`"] = repr(value)
    return declared


def _read_pipfile(text: str) -> Manifest:
    declared = Manifest()
    for name, value in tomllib.loads(text).items():
        if name in ("source", "requires", "scripts", "pipenv"):
            declared.powers[f"`{name}`"] = repr(value)
        else:
            _add_table(declared, table(value))
    return declared


def _add_table(declared: Manifest, listed: Mapping[str, object]) -> None:
    for name, spec in _poetry_specs(listed):
        constraint = str(spec.get("version", ""))
        if spec.keys() - _POETRY_KEYS or re.search(r"[/:@]", name + constraint):
            declared.powers[f"where `{name}` comes from"] = repr(listed[name])
        elif name != "python":
            wanted = poetry_specifier(constraint)
            entry = Dependency(canonicalize_name(name), wanted, constraint, is_poetry=True)
            declared.entries.append(entry)


def _read_setup_cfg(text: str) -> Manifest:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError from error
    declared = Manifest()
    for section in sorted(parser.sections(), key=lambda name: name != "options"):
        for spelt, value in parser[section].items():
            key = spelt.replace("-", "_")
            if section == "options.extras_require" or key in _CFG_LISTS:
                # setuptools splits a value of one line at its semicolons.
                lines = value.splitlines() if "\n" in value else value.split(";")
                bare = (_COMMENT.sub("", line) for line in lines)
                _add_requirements(declared, bare, for_build=key == "setup_requires")
            elif _CFG_SECTIONS.fullmatch(section) or key in _CFG_KEYS or "attr:" in value:
                declared.powers[f"`{key}` in [{section}]"] = value
    return declared


# Tells setup.py's literal requirements and metadata from its code.

_SETUP_PY_LISTS = ("install_requires", "extras_require", "tests_require", "setup_requires")
_METADATA = {"name", "version", "description", "classifiers", "python_requires", "license", "url"}
_METADATA |= {"packages", "py_modules", "package_dir", "package_data", "include_package_data"}
_METADATA |= {"entry_points", "keywords", "author", "author_email", "project_urls", "zip_safe"}


def _read_setup_py(text: str) -> Manifest:
    module = parse_python(text)
    if module is None:
        raise ValueError
    nodes = list(ast.walk(module))
    calls = _setup_calls(module)
    keywords = [keyword for call in calls for keyword in call.keywords]
    lists = [keyword for name in _SETUP_PY_LISTS for keyword in keywords if keyword.arg == name]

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
    declared = Manifest()
    for keyword in lists:
        values = (assigned[name].value for name in _variables(keyword.value) if name in assigned)
        for value in (*values, keyword.value):
            lines = _take_strings(value)
            _add_requirements(declared, lines, for_build=keyword.arg == "setup_requires")
    for call in calls:
        call.keywords = [keyword for keyword in call.keywords if not _is_data(keyword)]
    declared.powers["its code"] = ast.dump(module)
    return declared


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
    if keyword.arg not in (*_SETUP_PY_LISTS, *_METADATA):
        return False
    try:
        ast.literal_eval(keyword.value)
    except (ValueError, TypeError):
        return False
    # A set, say, holds requirements that were not taken from it.
    return keyword.arg in _METADATA or not any(
        isinstance(node, ast.Set) for node in ast.walk(keyword.value)
    )


_REQUIREMENTS_WORD = r"(?<![a-z])(?:requirements?|constraints|reqs)(?![a-z])"
READERS = {
    r"pyproject\.toml": _read_pyproject,
    r"setup\.cfg": _read_setup_cfg,
    r"setup\.py": _read_setup_py,
    "pipfile": _read_pipfile,
    # The word is in the file's name, or in that of its folder.
    rf".*{_REQUIREMENTS_WORD}.*\.(?:txt|in|pip)": _read_requirements,
}
