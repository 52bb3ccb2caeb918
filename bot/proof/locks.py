"""Lock files, which only their package manager writes."""

import posixpath
import re
from collections.abc import Iterable

from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.text import decode
from selfdebug.bot.tree import is_within
from selfdebug.sandbox.contract import Changes, File, Step
from selfdebug.sandbox.languages.registry import is_manifest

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
_STRICT = "unset UV_LOCKED UV_FROZEN UV_EXCLUDE_NEWER"
_HOST = re.compile(r"\bhttps?://(?:[^\s/@\"']*+@)?([\w.-]++)")
_PUBLIC = re.compile(
    r"pypi\.org|files\.pythonhosted\.org|registry\.(?:npmjs\.org|yarnpkg\.com)|github\.com"
)
_NAMES_A_SOURCE = re.compile(r"(?m)^.*\b(?:registry|url|resolved|source|tarball)\b.*$")


def renewable(red: Reproduction) -> dict[str, Step]:
    """The locks whose package manager the job runs, each with the last step that does."""
    found = {}
    for path in sorted(p for p in red.bug.tree.paths if posixpath.basename(p) in _COMMANDS):
        uses = re.compile(rf"\b{program_for(path)}\b")
        steps = [step for step in red.runner.environment.recipe.steps if not step.skip]
        # Failing that, it may be behind make or tox.
        if users := [step for step in steps if uses.search(step.script)] or steps:
            found[path] = users[-1]
    return found


def program_for(lock: str) -> str:
    return next(word for word in _COMMANDS[posixpath.basename(lock)].split() if "=" not in word)


def without_locks(changes: Changes, red: Reproduction) -> Changes:
    locks = renewable(red)
    return {path: file for path, file in changes.items() if path not in locks}


def with_own_locks(changes: Changes, red: Reproduction) -> Changes:
    """The locks that a patch edits, or whose manifest it changes, as their tools write them."""
    manifests = _manifests(changes, red)
    outdated = [
        lock
        for lock in renewable(red)
        if lock in changes or any(is_within(path, posixpath.dirname(lock)) for path in manifests)
    ]
    return {**without_locks(changes, red), **renewed(outdated, changes, red)}


def renewed(locks: Iterable[str], changes: Changes, red: Reproduction) -> Changes:
    """What the package managers make of these locks, where that is something new.

    They have the network, so they see only the patch's manifests, which the guards have read.
    """
    steps, written = renewable(red), {}
    for lock in locks:
        step, folder = steps[lock], posixpath.dirname(lock)
        way = posixpath.relpath(f"/{folder}", f"/{step.directory}").replace("'", "'\\''")
        command = f"{_STRICT}\ncd '{way}'\n{_COMMANDS[posixpath.basename(lock)]}"
        red.meter.say(f"Renewing {lock} with {program_for(lock)}")
        watched = red.runner.at_step(
            step.id, _manifests(changes, red), command, fetch=[lock], online=True
        )
        data, old = watched.rewritten.get(lock), red.bug.tree.file(lock)
        if watched.completed.exit_code or not (data and old):
            continue
        # This machine's mirror would end up in the lock, and CI may not know it.
        if hosts := sorted(_hosts(data) - _hosts(old.data)):
            red.meter.say(f"Not using the new {lock}: it would name {hosts[0]}")
        else:
            written[lock] = File(data, old.executable)
    return written


def _manifests(changes: Changes, red: Reproduction) -> Changes:
    exists = red.bug.tree.paths.__contains__
    return {path: file for path, file in changes.items() if is_manifest(path, exists)}


def _hosts(lock: bytes) -> set[str]:
    lines = "\n".join(_NAMES_A_SOURCE.findall(decode(lock)))
    return {host for host in _HOST.findall(lines) if not _PUBLIC.fullmatch(host)}
