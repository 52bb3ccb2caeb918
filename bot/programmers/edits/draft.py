"""The files as a reply's edits have left them so far. The tree itself never changes."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from posixpath import basename, dirname

from selfdebug.bot.text import rewrite
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File

# The forms of an edit. Lines carry no line ending.


class EditError(Exception):
    """The message is feedback for the model, and its first line stands alone as a summary."""

    def __init__(self, message: str, *, is_made: bool = False) -> None:
        super().__init__(message)
        self.is_made = is_made
        """The files hold the edit already."""


@dataclass(frozen=True, kw_only=True)
class Replacement:
    """A search/replace block."""

    path: str
    readings: tuple[tuple[list[str], list[str]], ...]
    """(search, replace) for each line that may be the divider, shortest search first.
    There are several when the text itself holds a row of `=`."""


@dataclass(frozen=True, kw_only=True)
class Hunk:
    lines: tuple[tuple[str, str], ...]
    """Each line's sign (space, - or +) and text."""
    start: int | None = None
    """Where the header says that the old lines begin, counting from 0."""
    section: str = ""
    final_newline: bool | None = None
    """Whether the file ends in a newline afterwards; None if the hunk does not say."""

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def new(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "-"]


@dataclass(frozen=True, kw_only=True)
class FileDiff:
    """One file's part of a unified diff."""

    path: str = ""
    source: str = ""
    """The path that the file is renamed or copied from."""
    copied: bool = False
    created: bool = False
    deleted: bool = False
    executable: bool | None = None
    hunks: tuple[Hunk, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CodeBlock:
    """A fenced block: whole definitions, a whole file, or only a quotation."""

    path: str
    lines: list[str]
    language: str = ""
    lead: str = ""
    """The line of prose before it."""


ReplyEdit = Replacement | FileDiff | CodeBlock


# File names in prose, and the files that they mean

MAX_PATH_LENGTH = 400

_LEAD_IN = re.compile(
    r"(?i)(?:#+ |// |[-*] |\d+[.)] )?[*_ ]*(?:(?:new |updated )?(?:file ?name|file|path)[*_]*: ?)?"
)
_POSITION = re.compile(r"(?i)(?::\d+(?:[-:]\d+)?|,? \(?lines? \d[^/]*| \([^()/]*\))$")
_EXTENSION = re.compile(r"\.[A-Za-z][\w-]{0,11}$")
_COMMON_TYPES = re.compile(r"pyi?|pth|txt|md|rst|toml|cfg|ini|ya?ml|json|csv|xml|html|sh|sql|in")
_MENTION = re.compile(r"`([^`\n]+)`|([\w./\\~-]+)")
_BARE_NAMES = {"Makefile", "Dockerfile", "LICENSE", "VERSION", "Procfile", "Justfile"}


def label_path(line: str, known: Collection[str]) -> str:
    """The path, if the line is nothing but a path and its decoration."""
    line = line.strip()
    if line in known:
        return line
    if len(line) > MAX_PATH_LENGTH:
        return ""
    lead_in = _LEAD_IN.match(line)
    rest = line[lead_in.end() :] if lead_in else line
    if lead_in and (underscores := len(lead_in[0]) - len(lead_in[0].rstrip("_"))):
        rest = "_" * underscores + rest  # As in __init__.py.
    name = _POSITION.sub("", _POSITION.sub("", rest.strip("*: ")).strip("*`\"': "))
    if name in known or name in _BARE_NAMES:
        return name
    if re.search(r"[`*\"<>|=(),;]|://", name) or name.endswith((".", "/")):
        return ""
    if " " not in name:
        return name if "/" in name or "\\" in name or _has_file_type(name, known) else ""
    first, *_, last = name.split()
    spelt_as_path = "/" in first or f"`{name}`" in line or (name == line and not name[0].isupper())
    in_known_folder = "/" in name and any(path.startswith(dirname(name) + "/") for path in known)
    is_path = in_known_folder or (spelt_as_path and not ending_with(last, known))
    return name if is_path and _EXTENSION.search(name) else ""


def _has_file_type(name: str, known: Collection[str]) -> bool:
    """Tells `cart.py` from `Cart.total`."""
    extension = _EXTENSION.search(name)
    if not extension:
        return False
    is_common = extension.start() == 0 or _COMMON_TYPES.fullmatch(extension[0][1:])
    return bool(is_common) or any(path.endswith(extension[0]) for path in known)


def mentioned_paths(prose: str) -> list[str]:
    """Everything in the prose that looks like a file's name."""
    words = (quoted or bare for quoted, bare in _MENTION.findall(prose))
    names = (word.rstrip(".").partition(":")[0] for word in words if len(word) < MAX_PATH_LENGTH)
    return list(dict.fromkeys(name for name in names if _EXTENSION.search(name)))


def checked(path: str) -> str:
    """The path without `./`; one that leaves the repo or enters `.git` is refused."""
    parts = path.replace("\\", "/").split("/")
    if not parts[0] or parts[0] == "~" or re.fullmatch(r"[A-Za-z]:", parts[0]) or ".." in parts:
        raise EditError(f"{path} is outside the repo; give a path relative to the repo's root.")
    if any(part.lower().rstrip(". ") == ".git" for part in parts):
        raise EditError(f"{path} is inside .git, which is off limits.")
    name = "/".join(part for part in parts if part not in ("", "."))
    if not name or len(name) > MAX_PATH_LENGTH or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise EditError(f"{path[:80]!r} cannot be a file's name.")
    return name


def ending_with(name: str, known: Collection[str]) -> list[str]:
    """The file with this path, or else those whose path ends with it."""
    if name in known:
        return [name]
    return sorted(path for path in known if path.endswith("/" + name))


def existing(path: str, known: Collection[str]) -> list[str]:
    """The files that a path may mean. Raises EditError if there are none."""
    name = path if path in known else checked(path)
    if found := ending_with(name, known) or ending_with(re.sub("^[ab]/", "", name), known):
        return found
    near = [other for other in sorted(known) if basename(other) == basename(name)][:3]
    near = near or difflib.get_close_matches(name, known, 3, 0.7)
    advice = f"; did you mean {' or '.join(near)}?" if near else "."
    raise EditError(f"There is no file {name} in the repo{advice}")


def lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


# The draft


@dataclass(frozen=True)
class _File:
    original: File
    """Gives the encoding, line endings and mode."""
    lines: list[str]
    final_newline: bool | None = None


class Draft:
    def __init__(self, tree: SourceTree, likely: Sequence[Sequence[str]]) -> None:
        """`likely` holds groups of paths in which to try an edit that names none, best first."""
        self.tree = tree
        self.paths = set(tree.paths)
        self.already_there: list[str] = []
        """Paths in which an edit's new text was found in place of its old text."""
        self._likely = likely
        self._files: dict[str, _File] = {}

    def lines(self, path: str) -> list[str]:
        return self._file(path).lines

    def readable(self, paths: Sequence[str], word: str) -> Iterator[tuple[str, list[str]]]:
        """The lines of each text file among `paths` that holds the word."""
        for path in paths:
            opened = self._files.get(path)
            text = "\n".join(opened.lines) if opened else self.tree.text(path)
            if text is not None and word in text:
                yield path, opened.lines if opened else lines_of(text)

    def likeliest(self, paths: Sequence[str]) -> list[str]:
        """Those of the paths that are in the best group that holds any."""
        for group in self._likely:
            if among := [path for path in paths if path in group]:
                return among
        return list(paths)

    def write(self, path: str, lines: list[str], final_newline: bool | None = None) -> None:
        opened = self._file(path)
        ending = opened.final_newline if final_newline is None else final_newline
        self._files[path] = _File(opened.original, lines, ending)

    def create(self, path: str, like: str = "") -> str:
        """Start a file, empty or as a copy of another, and return its path."""
        path = checked(path)
        folders = {str(folder) for folder in PurePosixPath(path).parents}
        if self.tree.opaque & {path, *folders}:
            raise EditError(f"{path} is a symbolic link or submodule, or lies behind one.")
        if path in self.paths:
            raise EditError(f"{path} already exists; edit it in place.")
        if folders & self.paths or any(other.startswith(path + "/") for other in self.paths):
            raise EditError(f"{path} cannot be made: a file and a folder would share a name.")
        self._files[path] = self._file(like) if like else _File(File(b""), [])
        self.paths.add(path)
        return path

    def delete(self, path: str) -> None:
        self.paths.remove(path)
        self._files.pop(path, None)

    def set_executable(self, path: str, executable: bool) -> None:
        opened = self._file(path)
        self._files[path] = replace(opened, original=File(opened.original.data, executable))

    def changes(self) -> Changes:
        changes: dict[str, File | None] = dict.fromkeys(sorted(self.tree.paths - self.paths))
        for path, opened in self._files.items():
            text = "".join(line + "\n" for line in opened.lines)
            try:
                data = rewrite(opened.original.data, text, final_newline=opened.final_newline)
            except UnicodeEncodeError as error:
                raise EditError(
                    f"{path} is not saved as UTF-8, so it cannot hold "
                    f"{error.object[error.start]!a}; write it as an escape, or leave it out."
                ) from error
            if (file := File(data, opened.original.executable)) != self.tree.file(path):
                changes[path] = file
        return changes

    def _file(self, path: str) -> _File:
        if path not in self._files:
            file, text = self.tree.file(path), self.tree.text(path)
            if file is None or text is None:
                raise EditError(f"{path} is binary or too large, so it cannot be edited.")
            self._files[path] = _File(file, lines_of(text))
        return self._files[path]
