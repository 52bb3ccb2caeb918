"""Lock files, which only their package manager writes."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name

from selfdebug.bot.text import decode
from selfdebug.bot.tree import SourceTree, is_within
from selfdebug.sandbox.contract import Changes, File, Step
from selfdebug.sandbox.languages.registry import is_manifest
from selfdebug.sandbox.results import TestResult
from selfdebug.sandbox.runner.runner import TestRunner

_COMMANDS = {
    "uv.lock": "uv lock",
    # Poetry 1 needs the flag, and Poetry 2 no longer knows it.
    "poetry.lock": "poetry lock --no-update || poetry lock",
    "pdm.lock": "pdm lock --update-reuse",
    "Cargo.lock": "cargo update --workspace",
    "package-lock.json": "npm install --package-lock-only --ignore-scripts",
    "pnpm-lock.yaml": "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts",
    "yarn.lock": "YARN_ENABLE_IMMUTABLE_INSTALLS=0 yarn install --mode update-lockfile",
    "go.sum": "go mod tidy",
}
"""Each moves no version that the manifest leaves alone."""
_UPDATES = {
    "uv.lock": "uv lock --upgrade-package",
    "poetry.lock": "poetry update --lock",
    "pdm.lock": "pdm update --no-sync",
    "Cargo.lock": "cargo update -p",
}
"""Each moves one package to the newest version that the manifest allows."""
MOST_UPDATES = 10
_ENTRY = re.compile(r'(?m)^name = "(\w[\w.-]*)"\s+version = "(\S+)"')
_LENIENT = "unset UV_LOCKED UV_FROZEN UV_EXCLUDE_NEWER"
_SPEAKS_OF_A_LOCK = re.compile(r"(?i)(?<![a-z])lock(?:ed|file| file)?\b|\bgo\.sum\b")
_BROKEN_PACKAGE = re.compile(
    r"(?:(?i:could not compile|failed to (?:download|build)(?: and build)?|distribution) `"
    r"|not a problem with poetry but (?:one of the following issues )?with |Cannot install "
    r"|installation candidates for )"
    r"(\w(?:[\w.-]*\w)?)"
)
_HOST = re.compile(r"\bhttps?://(?:[^\s/@\"']*+@)?([\w.-]++)")
_PUBLIC = re.compile(
    r"pypi\.org|files\.pythonhosted\.org|registry\.(?:npmjs\.org|yarnpkg\.com)|github\.com"
)
_NAMES_A_SOURCE = re.compile(r"(?m)^.*\b(?:registry|url|resolved|source|tarball)\b.*$")


@dataclass(frozen=True)
class Locks:
    """Those of one tree, in one job."""

    runner: TestRunner
    tree: SourceTree
    say: Callable[[str], None]

    @cached_property
    def renewable(self) -> dict[str, Step]:
        """Each with the last step that runs its package manager."""
        found = {}
        steps = [step for step in self.runner.environment.recipe.steps if not step.skip]
        for path in sorted(p for p in self.tree.paths if posixpath.basename(p) in _COMMANDS):
            uses = re.compile(rf"\b{_program_for(path)}\b")
            # Failing that, it may be behind make or tox.
            if users := [step for step in steps if uses.search(step.script)] or steps:
                found[path] = users[-1]
        return found

    def left_out_of(self, changes: Changes) -> Changes:
        return {path: file for path, file in changes.items() if path not in self.renewable}

    def following(self, changes: Changes) -> Changes:
        """The patch, with the locks that it edits or outdates as their tools write them.

        An edit to a lock alone says which packages are to be updated.
        """
        manifests, written = self._manifests(changes), dict(self.left_out_of(changes))
        for lock in self.renewable:
            if any(is_within(path, posixpath.dirname(lock)) for path in manifests):
                written |= self._renewed([lock], changes)
            elif lock in changes:
                kept = _ENTRY.findall(self.tree.changed(changes).text(lock) or "")
                moved = (name for name, _ in set(self._entries(lock)).difference(kept))
                written |= self._renewed([lock], changes, sorted(moved)[:MOST_UPDATES])
        return written

    def blamed_by(self, step: Step, result: TestResult, changes: Changes) -> Changes:
        """The locks that a red step complains of, renewed."""
        said = f"{step.script}\n{result.details}"
        locks = [p for p in self.renewable if re.search(rf"(?i)\b{_program_for(p)}\b", said)]
        named = {frame.path for frame in result.frames}
        near = [p for p in locks if p in named or posixpath.dirname(p) == step.directory]
        locks = [lock for lock in near or locks[:1] if lock not in changes]
        broken = broken_packages(result.details)
        for lock in locks:
            names = {name for name, _ in self._entries(lock) if canonicalize_name(name) in broken}
            if names and (updated := self._renewed([lock], changes, sorted(names)[:MOST_UPDATES])):
                return updated
        return self._renewed(locks, changes) if _SPEAKS_OF_A_LOCK.search(result.details) else {}

    def _entries(self, lock: str) -> list[tuple[str, str]]:
        """The name and version of each package that its tool can update."""
        if posixpath.basename(lock) not in _UPDATES:
            return []
        tables = (self.tree.text(lock) or "").split("[[package]]")
        # The repo's own crates have no `source`.
        others = (t for t in tables if "\nsource = " in t or not lock.endswith("Cargo.lock"))
        return [entry for table in others for entry in _ENTRY.findall(table)[:1]]

    def _renewed(
        self, locks: Iterable[str], changes: Changes, packages: Iterable[str] = ()
    ) -> Changes:
        """The tools have the network, so they see only the manifests, which the guards read."""
        written = {}
        for lock in locks:
            step, (folder, name) = self.renewable[lock], posixpath.split(lock)
            way = shlex.quote(posixpath.relpath(f"/{folder}", f"/{step.directory}"))
            command = "\n".join(f"{_UPDATES[name]} {package}" for package in packages)
            script = f"{_LENIENT}\ncd {way}\n{command or _COMMANDS[name]}"
            self.say(f"Renewing {lock} with {_program_for(lock)}")
            watched = self.runner.at_step(
                step.id, self._manifests(changes), script, fetch=[lock], online=True
            )
            data, old = watched.rewritten.get(lock), self.tree.file(lock)
            if watched.completed.exit_code:
                self.say(f"That failed: {' '.join(watched.completed.output.split())[-200:]}")
            elif not (data and old):
                continue
            # This machine's mirror would end up in the lock, and CI may not know it.
            elif hosts := sorted(_hosts(data) - _hosts(old.data)):
                self.say(f"Not using the new {lock}: it would name {hosts[0]}")
            else:
                written[lock] = File(data, old.executable)
        return written

    def _manifests(self, changes: Changes) -> Changes:
        exists = self.tree.paths.__contains__
        return {path: file for path, file in changes.items() if is_manifest(path, exists)}


def broken_packages(output: str) -> set[str]:
    """Those that a package manager could not download or build."""
    return set(map(canonicalize_name, _BROKEN_PACKAGE.findall(output)))


def _program_for(lock: str) -> str:
    return next(word for word in _COMMANDS[posixpath.basename(lock)].split() if "=" not in word)


def _hosts(lock: bytes) -> set[str]:
    lines = "\n".join(_NAMES_A_SOURCE.findall(decode(lock)))
    return {host for host in _HOST.findall(lines) if not _PUBLIC.fullmatch(host)}
