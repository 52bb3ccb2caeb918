"""The host folders that a sandbox borrows: programs and libraries, and nothing personal."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from selfdebug.sandbox.files import make_folder, write_file
from selfdebug.sandbox.isolation.launch import Mount
from selfdebug.sandbox.languages.python.interpreters import Interpreter
from selfdebug.sandbox.languages.registry import any_of

# Covers what is private inside a mounted folder of the host with empty files and folders.

SEARCH_DEPTH = 2
"""Reaches /usr/lib/VENDOR/APP. All of a system's folders would take seconds to walk."""
PROJECT_MARKERS = (".git", ".hg", ".svn", ".env")
PRIVATE_NAME = re.compile(r"\.(git|hg|svn|env(\..*|rc)?)|.*\.key")
PREFIX_FOLDERS = ("bin", "lib", "lib64", "include", "share")
TOOLCHAIN_NAME = re.compile(
    r"(python|pypy|tcl|tk)[\d.]*[a-z]?(-config)?|lib.*\.(so[\d.]*|a)|"
    + any_of(lambda language: language.toolchain_names)
)
SYSTEM_ROOTS = (Path("/"), Path("/usr"))


class Masks:
    def __init__(self, private: Iterable[Path], folder: Path) -> None:
        """`private` folders never show through, at any depth. The masks are made in `folder`."""
        self._private = {Path(os.path.realpath(path)) for path in private}
        self._folder = make_folder(folder)
        self._file = write_file(folder / "file", b"")

    def over(self, mount: Mount, *, search: bool = False) -> list[Mount]:
        """What to mount on top of `mount`. With `search`, other projects are looked for too."""
        root = mount.host
        hidden = {path for path in self._private if path.is_relative_to(root) and path.exists()}
        if search:
            neighbourhoods = {root, *(path.parent for path in hidden if path != root)}
            hidden.update(path for folder in neighbourhoods for path in _private_below(folder))
        if root.name in PREFIX_FOLDERS and self._is_personal(root.parent):
            # A toolchain in ~/bin and ~/lib sits among the user's own files.
            entries = (
                entry for entry in _entries(root) if not TOOLCHAIN_NAME.fullmatch(entry.name)
            )
            hidden.update(Path(entry) for entry in entries)
        return [
            Mount(self._blank(path), str(mount.inside / path.relative_to(root)))
            for path in sorted(hidden)
            if hidden.isdisjoint(path.parents)
        ]

    def _is_personal(self, prefix: Path) -> bool:
        if prefix in SYSTEM_ROOTS:
            return False
        home = prefix.parent if prefix.name == ".local" else prefix
        return home in self._private or _is_project(prefix)

    def _blank(self, path: Path) -> Path:
        return (
            make_folder(Path(tempfile.mkdtemp(dir=self._folder))) if path.is_dir() else self._file
        )


def _private_below(folder: Path, depth: int = SEARCH_DEPTH) -> Iterator[Path]:
    for entry in _entries(folder):
        if PRIVATE_NAME.fullmatch(entry.name) or (entry.is_dir() and _is_project(entry.path)):
            yield Path(entry)
        elif depth > 1 and entry.is_dir():
            yield from _private_below(Path(entry), depth - 1)


def _is_project(folder: Path | str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in PROJECT_MARKERS)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Without links, which inside a sandbox lead only to what is mounted anyway."""
    with suppress(OSError), os.scandir(folder) as listing:
        return [entry for entry in listing if not entry.is_symlink()]
    return []


# Never a prefix itself: it may be a home folder, or hold checkouts, pip.conf or other envs.
PREFIX_PARTS = ["bin", "lib", "lib64", "include", "ssl/*.cnf", "ssl/*cert.pem", "ssl/certs"]
ROOT_PARTS = ["bin", "sbin", "lib", "lib32", "lib64"]
NIX_STORE = Path("/nix/store")
"""Public by design, and too large to search."""
USR_PARTS = [*PREFIX_PARTS, "sbin", "lib32", "libx32", "libexec", "*-linux-gnu*", "cuda*", "go"]
# Web roots and whole applications live in `share` too, so only known runtime data is taken.
SHARED_DATA = """
    aclocal* autoconf* automake* awk bison ca-certificates* cargo chromium clang* cmake*
    common-licenses crypto-policies dict distro-info dotnet dpkg eccodes eigen3 enchant* espeak*
    file fontconfig fonts gcc* gdal gdb gems gettext* ghostscript gir-1.0 git-core glib-2.0 gnupg go
    go-1* gradle graphviz groff hunspell i18n icu ImageMagick* iso-codes java java-* javazi* libthai
    libtool locale lua mariadb matplotlib maven maven-repo mecab mime misc mysql nltk_data
    node_modules nodejs npm openmpi p11-kit pandoc* perl perl5 pgsql php pkgconfig pki pmix poppler
    postgresql postgresql-common proj publicsuffix python python3 python-wheels qt[56] R ruby
    rubygems sgml swig* tabset tcl8* tcltk terminfo tessdata tesseract* texlive texmf* tk8* X11 xml
    yarn zoneinfo*
""".split()  # noqa: SIM905
PUBLIC_SETTINGS = """
    alternatives ca-certificates/extracted crypto-policies debian_version fonts ld.so.cache
    localtime mime.types os-release pki/ca-trust pki/tls/cert.pem pki/tls/certs protocols services
    ssl/cert.pem ssl/certs ssl/openssl.cnf timezone
""".split()  # noqa: SIM905


def host_mounts(
    interpreters: Iterable[Interpreter], masks: Masks, others: Iterable[Path] = ()
) -> tuple[Mount, ...]:
    """Read-only mounts of the system's tools, of the host's `interpreters` and of `others`."""
    wanted = [NIX_STORE, *_matching("/", ROOT_PARTS), *_matching("/etc", PUBLIC_SETTINGS)]
    wanted += [path for path in Path("/etc").glob("java-*/*") if path.name != "management"]
    for usr in ("/usr", "/usr/local"):
        wanted += _matching(usr, USR_PARTS) + _matching(f"{usr}/share", SHARED_DATA)
    programs = []
    for interpreter in interpreters:
        prefix = Path(interpreter.prefix)
        conda = ["share"] if (prefix / "conda-meta").is_dir() else []
        # A Python built as a shared library finds it by the resolved path.
        for spelling in {prefix, prefix.resolve()}:
            wanted += _matching(spelling, PREFIX_PARTS + conda)
        programs.append(Path(interpreter.executable))
    for path in (*programs, *others):
        wanted += [path, path.resolve()]
    return masked_mounts(wanted, masks)


def masked_mounts(wanted: Iterable[Path], masks: Masks) -> tuple[Mount, ...]:
    """Mounts that show each path where the host has it, without what is private below it."""
    mounts: dict[Path, Mount] = {}
    masked: set[Path] = set()
    for path in sorted(filter(os.path.exists, set(wanted))):
        above = next((parent for parent in (path, *path.parents) if parent in mounts), None)
        if above and above not in masked:
            continue
        if above and above != path:
            # A toolchain inside a hidden folder, such as a home's pyenv, needs a mount point.
            point = mounts[above].host / path.relative_to(above)
            make_folder(point if path.is_dir() else point.parent)
            if not path.is_dir():
                point.touch()
        mounts[path] = Mount(path.resolve(), str(path))
        masked.discard(path)
        for mask in masks.over(mounts[path], search=path != NIX_STORE):
            mounts[Path(mask.inside)] = mask
            masked.add(Path(mask.inside))
    return tuple(mounts.values())


def _matching(folder: Path | str, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in Path(folder).glob(pattern)]
