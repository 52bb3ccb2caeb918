"""What a branch's commits and jobs share: other people's packages, and builds of them.

Every step still runs, and its tools still look at every package. They only find the work done.
"""

import shutil
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from selfdebug.sandbox import files
from selfdebug.sandbox.install.cache import expire


class OutOfDate(Exception):
    """A fresh install could get other versions than the shelf has."""


@dataclass(frozen=True)
class Shelf:
    """Filled once. No sandbox sees it, as each first run gets a copy."""

    folder: Path

    @property
    def is_filled(self) -> bool:
        return (self.folder / "whole").exists()

    def lend(self, target: Path) -> list[str]:
        """Keeps the files' times, which compilers go by. Returns the hosts that they came from."""
        for part in (self.folder / "whole").iterdir():
            shutil.copytree(part, target / part.name, dirs_exist_ok=True)
        return (self.folder / "hosts").read_text().split()

    def require_current(self, newer: Iterable[str] | None) -> None:
        """An installer that finds a package in place does not look for a later release."""
        if newer is None or set(newer) - set((self.folder / "newer").read_text().split()):
            expire(self.folder)
            raise OutOfDate

    def fill(
        self,
        target: Path,
        is_shared: Callable[[str], bool],
        hosts: Iterable[str],
        newer: Iterable[str],
    ) -> None:
        """From an environment that no longer changes, so links will do.

        `newer` are the releases that its install passed over.
        """
        try:
            files.write_file(self.folder / "hosts", "\n".join(hosts).encode())
        except FileExistsError:
            return
        files.write_file(self.folder / "newer", "\n".join(newer).encode(errors="replace"))
        part = files.make_folder(self.folder / "part")
        for name, status in files.walk(target, lambda name: name in ("machine/repo", "downloads")):
            if stat.S_ISREG(status.st_mode) and is_shared(name):
                files.make_folder((part / name).parent)
                (part / name).hardlink_to(target / name)
        part.rename(self.folder / "whole")
