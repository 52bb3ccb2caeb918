"""Keeps a language's downloads and build cache from the install, for the tests."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import CommandRunner
from selfdebug.sandbox.isolation.launch import MEGABYTE, User
from selfdebug.sandbox.languages.contract import Kit
from selfdebug.sandbox.stage import CACHE, STORE, Layout

SEED = "/opt/sandbox/seed"
# With their times, by which cargo tells what is up to date.
_COPY_SEED = 'mkdir -p "$2" && cp -Rp "$1"/. "$2"'
_HOUR_NS = 3600 * 10**9


def for_install(kit: Kit, layout: Layout, target: Path, user: User) -> dict[str, str]:
    """Lets an install write below `target`, and returns the variables that lead it there."""
    store, cache = (files.make_folder(target / name) for name in ("store", "cache"))
    for name, text in kit.mirrors.files.items():
        files.make_folder((store / name).parent)
        files.write_file(store / name, text.encode(errors="replace"))
    for folder in (store, cache):
        files.chown_tree(folder, *user)
    places = layout.put(store, STORE, writable=True), layout.put(cache, CACHE, writable=True)
    return {**kit.language.variables(*places), **kit.mirrors.env}


def authorities(kit: Kit, home: Path, home_inside: str, env: Mapping[str, str]) -> dict[str, str]:
    """The language's own CA bundle, or else the one that the install has for every tool."""
    variables = {}
    for name, file in kit.mirrors.authorities.items():
        if file and (content := files.read_small(Path(file).resolve())):
            files.write_file(home / f".{name.lower()}", content)
            variables[name] = f"{home_inside}/.{name.lower()}"
        elif "SSL_CERT_FILE" in env:
            variables[name] = env["SSL_CERT_FILE"]
    return variables


def warm_up(
    installer: CommandRunner, kit: Kit, test_argv: Sequence[str], say: Callable[[str], None]
) -> None:
    if kit.language.warm_up:
        say("Compiling the dependencies")
        command = kit.language.warm_up_for(test_argv)
        installer.run(["/bin/sh", "-c", command], env=kit.language.offline)


@dataclass(frozen=True)
class Store:
    """What an install left in `folder`. No patch has changed it, and none can."""

    kit: Kit
    folder: Path

    @cached_property
    def cache_mb(self) -> int:
        cache = self.folder / "cache"
        entries = files.walk(cache) if cache.exists() else ()
        return sum(status.st_size + 4096 for _, status in entries) // MEGABYTE

    def for_tests(self, layout: Layout, cache: str) -> dict[str, str]:
        store = layout.put(files.make_folder(self.folder / "store"), STORE)
        layout.put(files.make_folder(self.folder / "cache"), SEED)
        return self.kit.language.variables(store, cache)

    def seed(self, sandbox: CommandRunner, cache: str, *, isolated: bool) -> None:
        """If this fails, the first run only takes longer."""
        if self.kit.language.warm_up:
            seed = SEED if isolated else str(self.folder / "cache")
            sandbox.run(["/bin/sh", "-c", _COPY_SEED, "sh", seed, cache])


def backdate(cache: Path) -> None:
    """Makes every copy of the tree newer than the cache, which may be built from another."""
    for name, status in files.walk(cache):
        earlier = status.st_mtime_ns - _HOUR_NS
        os.utime(cache / name, ns=(earlier, earlier), follow_symlinks=False)
