"""From a path on this machine to the repo and the config to repair it with."""

from pathlib import Path

from selfdebug.bot.config import Config, load_config
from selfdebug.bot.repair.monorepo.layout import MANIFESTS
from selfdebug.bot.repair.snapshot import find_root

_PROJECT_FILES = (*MANIFESTS, "pytest.ini", "tox.ini", "manage.py")


def locate(path: Path) -> tuple[Path, Config]:
    """A path inside a repo means the whole repo, or the nearest project that holds the path."""
    root = find_root(path)
    config = load_config(root)
    folder = path.resolve()
    while not config.directory and root in folder.parents:
        directory = folder.relative_to(root).as_posix()
        is_listed = any(project.directory == directory for project in config.projects)
        if is_listed or any((folder / name).is_file() for name in _PROJECT_FILES):
            return root, config.overridden(directory=directory)
        folder = folder.parent
    return root, config
