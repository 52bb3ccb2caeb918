"""Which paths a patch may write at all, and how much."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator

from selfdebug.bot.proof.guards.edit import Refusal, only_trims
from selfdebug.bot.redaction import redact
from selfdebug.bot.text import decode, is_binary
from selfdebug.bot.tree import MAX_TEXT_BYTES, SourceTree
from selfdebug.sandbox.contract import Changes, File

MAX_FILES = 50
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255

_GIT_FOLDER = re.compile(r"\.git|git~\d+")
_GIT_FILE = re.compile(
    r"\.git(?:modules|attributes|ignore)|\.lfsconfig|(?:git(?:mod|att|ign)|gi7eba|gi7d29|gi250a)~\d+"
)
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com[1-9]|lpt[1-9])(?:\..*)?")
_INSTALLED = re.compile(
    r"\.venv.*|\.virtualenv|(?:site|dist)-packages|node_modules|__pypackages__|\.[nt]ox|\.eggs"
    r"|.*\.(?:egg|dist)-info|\.hg|\.svn"
)
_CACHE = re.compile(r"__pycache__|\.\w+_cache|\.cache|\.hypothesis|htmlcov|\.ipynb_checkpoints")
_BINARY = re.compile(r".*\.(?:py[cod]|so(?:\.\d+)*|dylib|dll|exe|o|a|whl|egg|zip|pkl|pickle)")
_STRAY = re.compile(
    r".*(?:\.(?:orig|rej|patch|diff|bak|old|tmp|sw[op]|log)|~)|\.coverage(?:\..*)?|\.ds_store"
    r"|nohup\.out|(?:coverage|junit)\.xml"
)


def check_paths(changes: Changes, tree: SourceTree) -> tuple[Refusal, ...]:
    """A patch that passes can be written below the repo's root on any file system."""
    if len(changes) > MAX_FILES:
        message = f"The patch changes {len(changes)} files; the limit is {MAX_FILES}."
        return (Refusal("size", message),)
    layout = _Layout(changes, tree)
    refusals = []
    for path, file in changes.items():
        problem = (
            _malformed(path)
            or _reserved(path, file, tree)
            or layout.conflict(path, deleted=file is None)
            or _unwanted(path, file, tree)
        )
        shown = repr(redact(path)[:200])
        if problem:
            refusals.append(Refusal("path", f"The path {shown} {problem}."))
        elif file is not None and len(file.data) > MAX_TEXT_BYTES:
            limit = MAX_TEXT_BYTES // 2**20
            refusals.append(Refusal("size", f"{shown} is over the limit of {limit} MiB a file."))
    return tuple(refusals)


def canonical(name: str) -> str:
    """The name as the most forgiving file system reads it.

    HFS+ ignores case and invisible characters; NTFS ignores a stream and final dots and spaces.
    """
    if not name.isascii():
        visible = "".join(char for char in name if unicodedata.category(char) != "Cf")
        name = unicodedata.normalize("NFKC", visible)
    return name.casefold().partition(":")[0].rstrip(". ")


def _malformed(path: str) -> str:
    names = path.split("/")
    if len(path) > MAX_PATH_BYTES:
        return f"is longer than {MAX_PATH_BYTES} bytes"
    if any(unicodedata.category(char) in {"Cc", "Cs", "Zl", "Zp"} for char in path):
        return "holds a control character"
    if path.startswith(("/", "~/")) or re.match(r"[A-Za-z]:", path):
        return "is absolute; give it relative to the repo's root"
    if "\\" in path:
        return "holds a backslash; separate folders with /"
    if ".." in names:
        return "holds '..', which can leave the repo"
    if not all(name.strip(". ") for name in names):
        return "has an empty or '.' part; give it plainly, as in src/app.py"
    if len(path.encode()) > MAX_PATH_BYTES or max(len(n.encode()) for n in names) > MAX_NAME_BYTES:
        return f"is longer than {MAX_PATH_BYTES} bytes, or has a part over {MAX_NAME_BYTES}"
    return ""


def _reserved(path: str, file: File | None, tree: SourceTree) -> str:
    names = [canonical(name) for name in path.split("/")]
    if any(map(_GIT_FOLDER.fullmatch, names)):
        return "reaches into .git"
    if any(map(_GIT_FILE.fullmatch, names)) and not _is_trimmed_list(path, file, tree):
        return "changes how git treats the repo's files"
    if any(map(_INSTALLED.fullmatch, names)) or _in_virtualenv(path, tree):
        return "belongs to installed packages or tools, not to the repo's code"
    return ""


def _is_trimmed_list(path: str, file: File | None, tree: SourceTree) -> bool:
    old = tree.text(path) if path.rpartition("/")[2] == ".gitignore" else None
    return bool(old and file and only_trims(old, decode(file.data)))


def _in_virtualenv(path: str, tree: SourceTree) -> bool:
    # A folder named venv may also be source, in which case the tree has files in it.
    top, *rest = path.split("/")
    if rest and canonical(top) in {"venv", "env", ".env", "virtualenv"}:
        return f"{top}/pyvenv.cfg" in tree.paths or not any(
            known.startswith(f"{top}/") for known in tree.paths
        )
    return path.endswith("pyvenv.cfg") or any(
        f"{folder}/pyvenv.cfg" in tree.paths for folder in _folders(path)
    )


def _unwanted(path: str, file: File | None, tree: SourceTree) -> str:
    names = [canonical(name) for name in path.split("/")]
    old = tree.file(path)
    if _BINARY.fullmatch(names[-1]) or any(f and is_binary(f.data) for f in (old, file)):
        return "is a binary file, which nobody can review"
    if old is not None:
        return ""
    if file is None:
        return "does not exist, so it cannot be deleted"
    if _STRAY.fullmatch(names[-1]) or any(map(_CACHE.fullmatch, names)):
        return "is a leftover or a cache, not part of a fix"
    if not path.isprintable() or any(map(_is_unportable, path.split("/"))):
        return "cannot be checked out on every system; choose a plainer name"
    return ""


def _is_unportable(name: str) -> bool:
    return bool(re.search(r'[<>:"|?*]|[. ]$', name) or _DEVICE.fullmatch(name.lower()))


def _folders(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class _Layout:
    """The files and folders that the tree would have once patched."""

    def __init__(self, changes: Changes, tree: SourceTree) -> None:
        sane = {path: file for path, file in changes.items() if len(path) <= MAX_PATH_BYTES}
        self._old = tree.paths
        self._opaque = {_key(path) for path in tree.opaque}
        self._files = tree.changed(sane).paths
        parents = {path.rpartition("/")[0] for path in self._files | tree.opaque}
        self._folders = parents | {folder for path in parents for folder in _folders(path)}
        self._spellings = self._by_key(self._files | self._folders)

    @staticmethod
    def _by_key(paths: Iterable[str]) -> dict[str, set[str]]:
        spellings = defaultdict(set)
        for path in paths:
            spellings[_key(path)].add(path)
        return spellings

    def conflict(self, path: str, *, deleted: bool) -> str:
        steps = [path, *_folders(path)]
        if any(_key(step) in self._opaque for step in steps):
            return "is, or passes through, a symbolic link or a submodule"
        if deleted or path in self._old:
            return ""
        if path in self._folders or not self._files.isdisjoint(steps[1:]):
            return "would make one name both a file and a folder"
        if any(len(self._spellings[_key(step)]) > 1 for step in steps):
            return "differs from another path only in case or accents"
        return ""
