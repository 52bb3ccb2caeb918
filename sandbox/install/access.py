"""An install's way to the package indexes: direct, or through a forwarder if one is private."""

import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import Isolation
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.stage import Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.install.forwarder import Forwarder

# Where a repo names indexes and packages by URL.
NAMES_URLS = re.compile(r"\.(txt|in|pip|sh|toml|cfg|ini|lock)$|(^|/)Makefile$")
NOT_FOUND = re.compile(r"\b40[13]\b|No matching distribution|No solution found|Unable to find")
WANTS_LOGIN = re.compile(r"\b401 (Unauthorized|Client Error|Error, Credentials)")
HOST_OF_MACHINE = "host.docker.internal"


@dataclass(frozen=True)
class Access:
    index: Index
    """As the install sees it, with no login."""
    forwarder: "Forwarder | None" = None

    def localise(self, text: str) -> str:
        return self.forwarder.routes.localise(text) if self.forwarder else text

    def localise_tree(self, tree: Path) -> None:
        """Lead the install's own copy of requirements and lock files to the forwarder."""
        if not self.forwarder:
            return
        for name, status in files.walk(tree):
            path = tree / name
            if not stat.S_ISREG(status.st_mode) or not NAMES_URLS.search(name):
                continue
            # Poetry refuses a lock file once the sources that it was made from have changed.
            if path.name == "pyproject.toml" and path.with_name("poetry.lock").exists():
                continue
            content = files.read_small(path)
            if (local := self.forwarder.routes.localise_file(content)) != content:
                path.write_bytes(local)

    def readable(self, output: str) -> str:
        return self.index.redact(
            self.forwarder.routes.restore(output) if self.forwarder else output
        )

    def begin_step(self) -> None:
        if self.forwarder:
            self.forwarder.trouble = ""

    def blame(self, output: str) -> str:
        """Cause and remedy, if a step seems to have failed for want of a private index."""
        if self.forwarder and self.forwarder.trouble:
            return f"the package index {self.forwarder.trouble}"
        if self.index.withheld and NOT_FOUND.search(output):
            return (
                f"a fork's code gets no login for the package index {self.index.withheld[0]}; "
                "review it, and push it to a branch of the repo itself"
            )
        if WANTS_LOGIN.search(output):
            return (
                "a server wants a login, and gets one only as an index that you name; "
                "give its URL and login in PIP_EXTRA_INDEX_URL"
            )
        return ""


@contextmanager
def open_access(index: Index, stage: Stage) -> Iterator[Access]:
    for name in index.homeless_passwords:
        stage.options.say(f"Not using {name}: give that index's URL too, as UV_INDEX=name=URL")
    if not index.private:
        yield Access(index.without_logins())
        return
    from selfdebug.sandbox.install.forwarder import forwarding

    with forwarding(index, **_host_place(stage)) as forwarder:
        yield Access(index.behind(forwarder.routes), forwarder)


def _host_place(stage: Stage) -> dict[str, str]:
    """Where a container finds the host without being let onto the host's network."""
    if stage.launcher.isolation != Isolation.DOCKER:
        return {}
    from selfdebug.sandbox.isolation.engine import Engine

    assert isinstance(stage.launcher, Engine)
    if stage.launcher.is_in_machine:
        return {"name": HOST_OF_MACHINE}
    return {"address": stage.launcher.bridge_address()}
