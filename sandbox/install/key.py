"""Names an install by everything that decides its result."""

import hashlib
import json
import re
import stat
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from selfdebug.sandbox.contract import Recipe, Source
from selfdebug.sandbox.files import is_litter, walk
from selfdebug.sandbox.stage import Stage

FORMAT = 2
COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".po", ".proto")
BUILDS = re.compile(r"\b(?:run|make|just|tsc|generate)\b|(?:yarn|pnpm) build|\.sh\b")


def install_key(
    stage: Stage, source: Source, recipe: Recipe, dependency_files: Iterable[str]
) -> str:
    # Scripts and lists that the commands name count too, and so does what a build compiles.
    words = {word for command in recipe.setup or () for word in re.split(r"[\s'\";=&|<]+", command)}
    named = {*map(str, dependency_files), *(str(PurePosixPath(recipe.directory, w)) for w in words)}
    compiled: tuple[str, ...] = COMPILED
    if stage.kit:
        # Its test command compiles for itself, but what `setup` builds may come from any file.
        compiled = ("",) if any(BUILDS.search(command) for command in recipe.setup or ()) else ()
    contents = {
        name: _digest(source.folder / name)
        for name, status in walk(source.folder, is_litter)
        if stat.S_ISREG(status.st_mode) and (name in named or name.endswith(compiled))
    }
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
        contents,
    ]
    if kit := stage.kit:
        facts += [kit.language.name, repr(kit.tools), dict(kit.mirrors.files)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
