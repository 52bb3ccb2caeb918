"""Folders under the cache that several processes share, held by file locks.

A folder that is in use has a shared lock on it, and only one that nobody holds is pruned. So what
a killed process leaves behind is removed by the next run.
"""

import fcntl
import hashlib
import json
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path, PurePosixPath

from selfdebug.sandbox.checks import offline_linters
from selfdebug.sandbox.contract import Cancelled, Recipe, Source
from selfdebug.sandbox.files import (
    is_ignored,
    locked,
    read_small,
    remove_tree,
    temporary_folder,
    walk,
)
from selfdebug.sandbox.languages.python.tests import is_one_runner
from selfdebug.sandbox.seeds import HASH
from selfdebug.sandbox.stage import LOCALE, Stage

READY = "ready.json"
FRESH_SECONDS = 24 * 3600
"""After this an environment is built again, which picks up new releases."""
MOST_ENVIRONMENTS = 64


class Cache:
    def __init__(self, folder: Path, cancelled: Callable[[], bool]) -> None:
        self._folder = folder.resolve()
        self._cancelled = cancelled
        self._environments, self._work = self._folder / "environments", self._folder / "work"
        self._folder.mkdir(parents=True, exist_ok=True)
        for private in (self._environments, self._work):
            private.mkdir(mode=0o700, exist_ok=True)

    def work_folder(self) -> AbstractContextManager[Path]:
        return temporary_folder(self._work)

    @contextmanager
    def environment(self, key: str, build: Callable[[Path], bytes]) -> Iterator[Path]:
        """A ready folder for `key`. `build` fills a new one, and returns the content of READY."""
        with ExitStack() as held:
            with self._building(key):
                folder = self._hold_fresh(key, held)
                if folder is None:
                    folder = held.enter_context(self._new_environment(key))
                    try:
                        (folder / "facts").write_bytes(build(folder))
                        (folder / "facts").rename(folder / READY)
                    except BaseException:
                        remove_tree(folder)
                        raise
            yield folder

    def prune(self) -> None:
        doomed = []
        with ExitStack() as held:
            with locked(self._folder, fcntl.LOCK_EX):
                newest_first = sorted(self._environments.iterdir(), key=_age)
                keep = [f for f in newest_first[:MOST_ENVIRONMENTS] if _age(f) < FRESH_SECONDS]
                for folder in {*self._work.iterdir(), *newest_first}.difference(keep):
                    with suppress(OSError):
                        held.enter_context(locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
                        doomed.append(folder)
                        (folder / READY).unlink(missing_ok=True)
            for folder in doomed:
                remove_tree(folder)

    def _hold_fresh(self, key: str, held: ExitStack) -> Path | None:
        with locked(self._folder, fcntl.LOCK_SH):
            folder = min(self._environments.glob(f"{key}-*"), key=_age, default=None)
            if folder is None or _age(folder) >= FRESH_SECONDS:
                return None
            held.enter_context(locked(folder, fcntl.LOCK_SH))
            return folder

    @contextmanager
    def _new_environment(self, key: str) -> Iterator[Path]:
        with ExitStack() as held:
            # No pruning between making the folder and holding it.
            with locked(self._folder, fcntl.LOCK_SH):
                folder = Path(tempfile.mkdtemp(prefix=f"{key}-", dir=self._environments))
                held.enter_context(locked(folder, fcntl.LOCK_SH))
            yield folder

    @contextmanager
    def _building(self, key: str) -> Iterator[None]:
        """Wait for whoever is building the same environment, so that it is built once."""
        claim = self._work / f"building-{key}"
        with ExitStack() as held:
            while True:
                with suppress(BlockingIOError, FileNotFoundError):
                    with locked(self._folder, fcntl.LOCK_EX):
                        claim.mkdir(exist_ok=True)
                        held.enter_context(locked(claim, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    break
                if self._cancelled():
                    raise Cancelled
                time.sleep(0.1)
            try:
                yield
            finally:
                with locked(self._folder, fcntl.LOCK_EX):
                    remove_tree(claim)


def expire(folder: Path) -> None:
    """Whoever holds it keeps it, and the next to ask builds another."""
    os.utime(folder / READY, (0, 0))


def _age(folder: Path) -> float:
    try:
        return time.time() - (folder / READY).stat().st_mtime
    except OSError:
        return float("inf")


FORMAT = 4
BUILDS = re.compile(r"\b(?:run|make|just|tsc|generate)\b|(?:yarn|pnpm) build|\.sh\b")
_INSTALLS_NOTHING = re.compile(r"(?<!setup)(?<!noxfile)\.py$|\.(?:md|rst)$")


def shelf_key(stage: Stage, source: Source, recipe: Recipe) -> str:
    """The same for every job and commit of a branch that installs the same."""
    trust = [source.cache_scope, source.branch_scope, stage.options.index_credentials]
    own = [step for step in recipe.steps if step.script and not step.skip]
    if stage.kit.language.virtualenv:
        own = [s for s in own if not (offline_linters(s, source.folder) or is_one_runner(s.script))]
    steps = [(step.script, step.directory) for step in own]
    facts = [FORMAT, *trust, steps, stage.image, repr(stage.kit.tools), dict(recipe.toolchains)]
    if stage.kit.language.virtualenv:
        # A package stays installed though nothing asks for it any more, and any setting may ask.
        scripts = "\n".join(step.script for step in own)
        settings = _digests(
            source, lambda n: not _INSTALLS_NOTHING.search(n) or PurePosixPath(n).name in scripts
        )
        texts = chain([scripts.encode()], (read_small(source.folder / name) for name in settings))
        asks_which_job = any(b"GITHUB_JOB" in text for text in texts)
        unread = {HASH: ""} | ({} if asks_which_job else {"GITHUB_JOB": ""})
        env = [{**recipe.env, **step.env, **unread} for step in own]
        day = recipe.date.partition("T")[0]
        facts += [settings, env, day, stage.interpreter.version, dict(stage.pythons)]
    return _key(facts)


def install_key(
    stage: Stage, source: Source, recipe: Recipe, dependency_files: Iterable[str]
) -> str:
    """Names an install by everything that decides its result."""
    # Scripts and lists that the commands name count too, and so does what a build compiles.
    words = {word for command in recipe.setup or () for word in re.split(r"[\s'\";=&|<]+", command)}
    named = {*map(str, dependency_files), *(str(PurePosixPath(recipe.directory, w)) for w in words)}
    kit = stage.kit
    compiled = kit.language.compiled_by_install
    if recipe.steps or (not compiled and any(map(BUILDS.search, recipe.setup or ()))):
        compiled = ("",)  # What a step makes may come from any file.
    contents = _digests(source, lambda name: name in named or name.endswith(compiled))
    facts: list[object] = [
        FORMAT,
        source.cache_scope,
        source.version,
        # What an unconfined install leaves must not pass for the work of a confined one.
        stage.is_isolated,
        # A fork neither gets private packages from the cache, nor leaves its own work for others.
        stage.options.index_credentials,
        stage.image,
        stage.interpreter.executable,
        stage.interpreter.version,
        recipe.setup,
        dict(recipe.env),
        recipe.directory,
        dict(recipe.toolchains),
        contents,
        kit.language.name,
        repr(kit.tools),
        dict(kit.mirrors.files),
    ]
    if recipe.steps:
        commits = _digest(source.history / "packed-refs") if source.history else ""
        locale = {k: v for k, v in stage.options.host_env.items() if LOCALE.fullmatch(k)}
        facts += [repr((recipe, stage.pythons))]
        facts += [commits, locale, source.branch_scope]
    return _key(facts)


def _key(facts: list[object]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def _digests(source: Source, counts: Callable[[str], bool]) -> dict[str, str]:
    return {
        name: _digest(source.folder / name)
        for name, status in walk(source.folder, is_ignored)
        if stat.S_ISREG(status.st_mode) and counts(name)
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
