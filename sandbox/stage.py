"""What installs and test runs have in common: an isolation, an interpreter, and their mounts."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from selfdebug.sandbox.contract import START, Isolation, SandboxOptions
from selfdebug.sandbox.files import copy_tree, make_folder, temporary_folder, write_file
from selfdebug.sandbox.isolation.launch import Launcher, Mount, User
from selfdebug.sandbox.isolation.mounts import Masks
from selfdebug.sandbox.languages.contract import Kit
from selfdebug.sandbox.languages.python.interpreters import Interpreter
from selfdebug.sandbox.languages.registry import LANGUAGES

SCRATCH = "/sandbox"
MACHINE = "/sandbox/job"
VENV = "/opt/sandbox/venv"
TOOLS = "/opt/sandbox/tools"
BASE = "/opt/sandbox/base"
OBJECTS = "/opt/sandbox/objects"
STORE = "/opt/sandbox/store"
"""Dependencies outside the virtual environment. Only the install may write here."""
CACHE = "/cache"
"""The build cache. Each sandbox has its own, which a reset keeps."""
EXCHANGE = "/run/sandbox"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LOCALE = re.compile(r"TZ|LANG|LANGUAGE|LC_[A-Z]+")
"""The caller's variables that reach the sandbox."""
_COMPILED: dict[str, dict[Path, bytes]] = {}


@dataclass(frozen=True, kw_only=True)
class Stage:
    launcher: Launcher
    options: SandboxOptions
    interpreter: Interpreter
    tools: Path
    masks: Masks
    system: tuple[Mount, ...] = ()
    image: str = ""
    image_env: dict[str, str] = field(default_factory=dict)
    image_setup: str = ""
    kit: Kit
    pythons: dict[str, str] = field(default_factory=dict)
    """The programs of a job's `default` Python and its others, by version. Empty if not here."""
    repo: str = ""
    history: Path | None = None
    """Our copy of the source's `.git`."""

    @property
    def is_isolated(self) -> bool:
        return self.launcher.isolation != Isolation.NONE

    def put_git(self, tree: Path) -> None:
        """Gives a tree its `.git`. The objects are not copied, but shared and read-only."""
        if self.history:
            copy_tree(self.history, tree / ".git", lambda name: name == "objects")
            objects = OBJECTS if self.is_isolated else self.history / "objects"
            alternates = make_folder(tree / ".git/objects/info") / "alternates"
            write_file(alternates, os.fsencode(f"{objects}\n"))

    def supervisor(self, tools: str) -> tuple[str, ...]:
        return self.program("selfdebug_supervisor", tools)

    def program(self, package: str, tools: str) -> tuple[str, ...]:
        start = START.format(package)
        return (self.interpreter.executable, "-I", "-S", "-B", "-X", "utf8", "-c", start, tools)


class Layout:
    """Collects the mounts of one sandbox. Without isolation, every path stays the host's."""

    def __init__(self, stage: Stage) -> None:
        self._isolated = stage.is_isolated
        self._mounts = list(stage.system)
        self._masks = stage.masks
        self._shown: dict[Path, str] = {}
        self.tools = self.put(stage.tools, TOOLS)
        if stage.history:
            self.put(stage.history / "objects", OBJECTS)

    @property
    def mounts(self) -> tuple[Mount, ...]:
        # Parents first, or they would cover what is mounted below them.
        return tuple(sorted(self._mounts, key=lambda mount: mount.inside.count("/")))

    def put(self, path: Path, inside: str, *, writable: bool = False) -> str:
        if not self._isolated:
            return str(path)
        self._mounts.append(Mount(path, inside, writable))
        return inside

    def show(self, folder: Path) -> str:
        if folder not in self._shown:
            inside = f"/opt/sandbox/host/{len(self._shown)}/{folder.name}"
            self._shown[folder] = self.put(folder.resolve(), inside)
            if self._isolated:
                self._mounts += self._masks.over(Mount(folder.resolve(), inside))
        return self._shown[folder]

    def put_identity(self, folder: Path, user: User) -> None:
        """An /etc that knows the sandbox's user and none of the host's."""
        files = {
            "passwd": f"sandbox:x:{user.uid}:{user.gid}::{MACHINE}/home:/bin/sh\n"
            "root:x:0:0::/:/bin/sh\n",
            "group": f"sandbox:x:{user.gid}:\nroot:x:0:\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
            "hosts": "127.0.0.1 localhost sandbox\n::1 ip6-localhost\n",
        }
        make_folder(folder)
        for name, text in files.items():
            self.put(write_file(folder / name, text.encode()), f"/etc/{name}")


def copy_tools(target: Path) -> Path:
    copy_tree(Path(__file__).with_name("inside"), target)
    for language in LANGUAGES:
        for name, file in language.framework.tools().items():
            write_file(target / name, file.read_bytes())
    return target


def compile_tools(tools: Path, host_python: str) -> None:
    """They are read-only inside, and would otherwise be compiled at every start."""
    if host_python not in _COMPILED:
        _COMPILED[host_python] = _compiled_tools(host_python, tools.parent)
    for name, data in _COMPILED[host_python].items():
        make_folder((tools / name).parent)
        write_file((tools / name).with_suffix(".part"), data).replace(tools / name)


def _compiled_tools(python: str, work: Path) -> dict[Path, bytes]:
    # In the run's own folder, which the next run clears if this one is killed.
    with temporary_folder(work) as folder:
        tools = copy_tools(folder / "tools")
        options = ["-q", "--invalidation-mode=unchecked-hash", "tools"]
        compiler = [python, "-I", "-S", "-m", "compileall", *options]
        subprocess.run(compiler, capture_output=True, cwd=folder, env={})
        return {path.relative_to(tools): path.read_bytes() for path in tools.rglob("*.pyc")}
