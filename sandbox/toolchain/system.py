"""The host folders that a sandbox borrows: programs and libraries, and nothing personal."""

import os
from collections.abc import Iterable
from pathlib import Path

from selfdebug.sandbox.files import make_folder, write_file
from selfdebug.sandbox.isolation.launch import Mount
from selfdebug.sandbox.toolchain.interpreters import Interpreter

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
PUBLIC_SETTINGS = (
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "debian_version",
    "fonts",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
)
PRIVATE_IN_SYSTEM = ("/usr/etc", "/usr/local/etc", "/usr/pip.conf", "/usr/local/pip.conf")
# Never the prefix itself: it may be a home folder, or hold pip.conf, .condarc or other envs.
PREFIX_PARTS = ("bin", "lib", "lib64", "include", "ssl")
CONDA_PARTS = ("share",)


def host_mounts(
    interpreter: Interpreter, home: Path, blanks: Path, others: Iterable[Path] = ()
) -> tuple[Mount, ...]:
    """Read-only mounts of the host's `interpreter` and of `others`. Masks are made in `blanks`."""
    prefix = Path(interpreter.prefix)
    parts = PREFIX_PARTS + (CONDA_PARTS if (prefix / "conda-meta").is_dir() else ())
    wanted = [Path(folder) for folder in SYSTEM_FOLDERS]
    wanted += [Path("/etc", name) for name in PUBLIC_SETTINGS]
    wanted += [path for path in Path("/etc").glob("java-*/*") if path.name != "management"]
    # A Python built as a shared library finds it by the resolved path.
    for spelling in (prefix, prefix.resolve()):
        wanted += [spelling / part for part in parts]
    wanted += [Path(interpreter.executable), Path(interpreter.executable).resolve(), *others]
    borrowed: list[Path] = []
    for path in wanted:
        if os.path.exists(path) and not any(path.is_relative_to(p) for p in borrowed):  # noqa: PTH110
            borrowed.append(path)

    folder, file = make_folder(blanks / "folder"), write_file(blanks / "file", b"")
    private = [*map(Path, PRIVATE_IN_SYSTEM), *([home] if home.is_relative_to("/usr") else [])]
    masks = [
        Mount(folder if path.is_dir() else file, str(path))
        for path in private
        if path.exists() and not path.is_symlink() and not prefix.is_relative_to(path)
    ]
    return (*(Mount(path.resolve(), str(path)) for path in borrowed), *masks)
