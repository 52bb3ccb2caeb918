"""How the repo's own code is installed, and a virtual environment that leads to our copy."""

import os
import re
import shlex
import shutil
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from selfdebug.sandbox.files import (
    is_below,
    is_folder,
    is_ignored,
    make_folder,
    read_small,
    walk,
    write_file,
)
from selfdebug.sandbox.languages.python.site_packages import (
    METADATA_SUFFIXES,
    Distribution,
    Packages,
)

BUILD_PRODUCT = re.compile(
    r"(^|/)_{0,2}(scm_)?version_{0,2}\.pyi?$|\.(so(\.\d+)*|dylib|mo)$|_pb2(_grpc)?\.py$|\.egg-info/"
)
NEVER_HOLDS_PRODUCTS = re.compile(r"(^|/)(\.[^/]*|node_modules|build|dist|target|site-packages)$")


@dataclass
class ProjectInstall:
    former_roots: list[str]
    """Paths by which the environment knows the repo's root."""
    import_folders: list[str] = field(default_factory=list)
    """Folders of the tree that must be on the import path."""
    hidden: set[str] = field(default_factory=set)
    """Files among the packages that are stale copies of the tree's."""
    linked: dict[str, str] = field(default_factory=dict)
    """Stale copies that the tree keeps under another name, and that name."""
    products: dict[str, Path] = field(default_factory=dict)
    """Built files that only the installed copy has, by their place in the tree."""
    installed: bool = False


def locate_project(
    packages: Packages, tree: Path, roots: Iterable[str], name: str, directory: str
) -> ProjectInstall:
    """`roots` are the places where the repo was when the packages were installed."""
    project = ProjectInstall(list(dict.fromkeys(roots)))
    by_basename: dict[str, list[str]] = defaultdict(list)
    for path, status in walk(tree, is_ignored):
        if not stat.S_ISDIR(status.st_mode):
            by_basename[path.rpartition("/")[2]].append(path)
    for found in packages.distributions():
        came_from = found.installed_from()
        from_repo = any(PurePosixPath(came_from).is_relative_to(r) for r in project.former_roots)
        is_project = found.name == canonicalize_name(name)
        if not from_repo and not is_project:
            continue
        project.installed |= is_project or not name
        if came_from.startswith("/") and not from_repo:
            # The checkout was moved or copied since, or the install is of another clone.
            for suffix in ("/src", f"/{directory}"):
                came_from = came_from.removesuffix(suffix)
            project.former_roots.append(came_from)
        _replace_copies(project, found, by_basename)
    if not project.installed:
        source = PurePosixPath(directory, "src")
        is_layout = is_folder(tree / source) and not (tree / source / "__init__.py").exists()
        project.import_folders += [str(source)] * is_layout + [str(PurePosixPath(directory))]
    return project


def _replace_copies(
    project: ProjectInstall, distribution: Distribution, by_basename: Mapping[str, list[str]]
) -> None:
    by_package = defaultdict(list)
    for name in distribution.files():
        top = name.partition("/")[0]
        if not top.endswith((*METADATA_SUFFIXES, ".pth")) and "__pycache__" not in name:
            by_package[top].append(name)
    site = distribution.path.parent
    for names in by_package.values():
        twins = {name: by_basename.get(name.rpartition("/")[2], []) for name in names}
        folder = _common_folder(twins)
        if folder is None:
            project.linked |= _renamed(twins)
            continue
        project.import_folders.append(folder or ".")
        project.hidden.update(names)
        for name in filter(BUILD_PRODUCT.search, names):
            if is_below(site / name, site):
                project.products[folder + name] = site / name


def _common_folder(twins: Mapping[str, list[str]]) -> str | None:
    """The folder of the tree that holds the most of a package's modules under their own paths."""
    votes = Counter(
        path.removesuffix(name)
        for name, paths in twins.items()
        for path in paths
        if name.endswith(".py") and f"/{path}".endswith(f"/{name}")
    )
    ranked = sorted(votes, key=lambda f: (f.startswith("build/"), -votes[f], f.count("/"), f))
    return ranked[0] if ranked else None


def _renamed(twins: Mapping[str, list[str]]) -> dict[str, str]:
    """Match modules whose package is installed under another name than its folder has."""
    moves = {
        name: {_differing_folders(name, path): path for path in paths}
        for name, paths in twins.items()
        if name.endswith(".py") and "/" in name
    }
    votes = Counter(move for options in moves.values() for move in options)
    return {
        name: options[max(options, key=lambda move: (votes[move], -len(move[0]) - len(move[1])))]
        for name, options in moves.items()
        if options
    }


def _differing_folders(installed: str, kept: str) -> tuple[str, str]:
    left, right = installed.split("/"), kept.split("/")
    while left and right and left[-1] == right[-1]:
        del left[-1], right[-1]
    return "/".join(left), "/".join(right)


def ignored_products(origin: Path, tree: Path) -> dict[str, Path]:
    """What a build left in the user's checkout, and git ignores: never settings such as .env."""

    def skip(name: str) -> bool:
        if NEVER_HOLDS_PRODUCTS.search(name) and not is_folder(tree / name):
            return True
        return is_ignored(name) or (is_folder(origin / name) and not _may_enter(origin / name))

    return {
        name: origin / name
        for name, status in walk(origin, skip)
        if stat.S_ISREG(status.st_mode) and BUILD_PRODUCT.search(name)
    }


def _may_enter(folder: Path) -> bool:
    try:
        return not {"pyvenv.cfg", "conda-meta"} & {entry.name for entry in folder.iterdir()}
    except OSError:
        return False


# A virtual environment of our own that shows installed packages through links.
#
# The packages stay where they are, read-only. Only what names the repo's old place is rewritten,
# so that the project is imported from the sandbox's copy, by `python` and by scripts alike.

IMPORT_HOOK = re.compile(r"\.(pth|egg-link)$|^_.*editable.*\.py$")
# Installers write the second form where the path is long or has a space.
PYTHON_SHEBANG = re.compile(
    rb"#![^\n]{0,4096}(python|pypy)[^\n/]{0,64}\n|#!/bin/sh\n'''exec' [^\n]{0,4096}\n' '''\n"
)
NOT_A_TOOL = re.compile(r"(de)?activate|Activate|python[\d.]*$|pypy[\d.]*$")
# PYTHONPATH, which brings the reporter otherwise, means nothing to `python -I`.
REPORTER = (
    "import os, sys; sys.flags.ignore_environment and 'SELFDEBUG_REQUEST' in os.environ and "
    "(sys.path.append({!a}), __import__('selfdebug_runner.hooks').hooks.install(), sys.path.pop())"
)
DATA_FOLDERS = ("share", "include")


@dataclass(frozen=True, kw_only=True)
class LinkedVenv:
    packages: Packages
    project: ProjectInstall
    image_sites: tuple[str, ...] = ()

    def write(
        self, folder: Path, root: str, location: str, tools: str, show: Callable[[Path], str]
    ) -> None:
        """Commands see the tree at `root`, `folder` at `location`, and others where `show` says."""
        interpreter = self.packages.interpreter
        config = f"home = {PurePosixPath(interpreter.executable).parent}\n"
        config += f"include-system-site-packages = false\nversion = {interpreter.version}\n"
        write_file(make_folder(folder) / "pyvenv.cfg", os.fsencode(config))
        scripts = make_folder(folder / "bin")
        for name in {"python", "python3", interpreter.site_name}:
            (scripts / name).symlink_to(interpreter.executable)
        write_file(scripts / "activate", b"# It is active already.\ndeactivate() { :; }\n")
        site = make_folder(folder / "lib" / interpreter.site_name / "site-packages")
        (folder / "lib64").symlink_to("lib")
        write_file(site / "selfdebug-reporter.pth", REPORTER.format(tools).encode())
        self._write_packages(site, root, show)
        if prefix := self.packages.prefix:
            self._write_scripts(prefix, scripts, location)
            for data in (prefix / name for name in DATA_FOLDERS):
                if (prefix / "pyvenv.cfg").exists() and is_folder(data):
                    (folder / data.name).symlink_to(show(data))

    def _write_packages(self, target: Path, root: str, show: Callable[[Path], str]) -> None:
        replaced = self.project.hidden | self.project.linked.keys()
        opened = {str(parent) for name in replaced for parent in PurePosixPath(name).parents}
        for site in self.packages.sites:
            shown = show(site)
            for name in _entries(site, opened):
                path = target / name
                if name in self.project.hidden or _is_taken(path, target):
                    continue
                if path.parent != target:
                    make_folder(path.parent)
                if name in self.project.linked:
                    path.symlink_to(f"{root}/{self.project.linked[name]}")
                elif "/" not in name and IMPORT_HOOK.search(name):
                    write_file(path, self._relocated(read_small(site / name), root))
                else:
                    path.symlink_to(f"{shown}/{name}")
        lines = [str(PurePosixPath(root, name)) for name in self.project.import_folders]
        # A namespace package may be spread over several sites, and a link shows only one.
        if not replaced:
            lines += [show(site) for site in self.packages.sites[1:]]
        lines += [f"import site; site.addsitedir({site!a})" for site in self.image_sites]
        own = target / "zz-selfdebug.pth"
        own.unlink(missing_ok=True)
        write_file(own, os.fsencode("".join(f"{line}\n" for line in dict.fromkeys(lines))))

    def _relocated(self, hook: bytes, new: str) -> bytes:
        roots = sorted(self.project.former_roots, key=len, reverse=True)
        spellings = [os.fsencode(text) for root in roots for text in (root, ascii(root)[1:-1])]
        spellings = [spelling for spelling in spellings if spelling.strip(b"/")]
        if not spellings:
            return hook
        pattern = rb"(?<![\w/.])(%b)(?=[/'\"\r\n]|$)" % b"|".join(map(re.escape, spellings))
        return re.sub(pattern, lambda _: os.fsencode(new), hook)

    def _write_scripts(self, prefix: Path, target: Path, location: str) -> None:
        folder = prefix / "bin"
        if not is_below(folder, prefix) or not is_folder(folder):
            return
        is_venv = (prefix / "pyvenv.cfg").exists()
        python = shlex.quote(f"{location}/bin/python")
        shebang = os.fsencode(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n")
        for script in folder.iterdir():
            if NOT_A_TOOL.match(script.name) or not _is_readable_file(script):
                continue
            with script.open("rb") as file:
                found = PYTHON_SHEBANG.match(file.read(8400))
            if found:
                body = read_small(script)[found.end() :]
                plain = os.fsencode(f"#!{python}\n")
                first = plain if len(plain) < 128 and "'" not in python else shebang
                write_file(target / script.name, first + body, executable=True)
            elif is_venv and os.access(script, os.X_OK):
                # Copied, as the folder itself may hold secrets in its activation scripts.
                shutil.copyfile(script, target / script.name)
                (target / script.name).chmod(0o755)


def _entries(site: Path, opened: set[str], prefix: str = "") -> Iterator[str]:
    """A site's top-level names, but the contents of the folders that hold a replaced file."""
    for entry in (site / prefix).iterdir():
        name = prefix + entry.name
        if name in opened and is_folder(entry):
            yield from _entries(site, opened, name + "/")
        elif entry.name != "__pycache__" or not prefix:
            yield name


def _is_taken(path: Path, target: Path) -> bool:
    """Whether an earlier site has this name, or a link where one of its folders would go."""
    parents = (target / parent for parent in path.relative_to(target).parents[:-1])
    return any(parent.is_symlink() for parent in parents) or os.path.lexists(path)


def _is_readable_file(path: Path) -> bool:
    return stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.R_OK)
