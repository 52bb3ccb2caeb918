"""Works out how the repo's own code is installed, so that imports can be led to the copy."""

import re
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from selfdebug.sandbox.files import is_below, is_folder, is_litter, walk
from selfdebug.sandbox.toolchain.packages import METADATA_SUFFIXES, Distribution, Packages

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
BUILD_PRODUCT = re.compile(
    r"(^|/)_{0,2}(scm_)?version_{0,2}\.pyi?$|\.(so(\.\d+)*|dylib|mo)$|_pb2(_grpc)?\.py$|\.egg-info/"
)
NEVER_HOLDS_PRODUCTS = re.compile(r"(^|/)(\.[^/]*|node_modules|build|dist|target|site-packages)$")


@dataclass
class Project:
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
) -> Project:
    """`roots` are the places where the repo was when the packages were installed."""
    project = Project(list(dict.fromkeys(roots)))
    by_basename: dict[str, list[str]] = defaultdict(list)
    for path, status in walk(tree, is_litter):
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
    project: Project, distribution: Distribution, by_basename: Mapping[str, list[str]]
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
        return is_litter(name) or (is_folder(origin / name) and not _may_enter(origin / name))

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
