"""Splits a reply into its prose and its edits."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from selfdebug.bot.programmer.edits.diffs import read_diff, starts_diff
from selfdebug.bot.programmer.edits.forms import Code, Edit, EditError, Replacement
from selfdebug.bot.programmer.edits.paths import label_path

MAX_REPLY_CHARACTERS = 500_000
MAX_REPLY_LINES = 20_000
MAX_BLOCKS = 500
"""Fence lines, search/replace blocks and hunks, all told."""
MAX_DIVIDERS = 50

_FENCE = re.compile(r"( *)(`{3,}+|~{3,}+)([^`]*)$")
_SEARCH = re.compile(r"(?i)( *)(<{3,}|-{5,}) ?(?:SEARCH|ORIGINAL)\b[>:]*(.*)")
_DIVIDER = re.compile(r" *={3,}\s*$")
_REPLACE = re.compile(r"(?i) *(?:>{3,}|\+{5,}) ?(?:REPLACE|UPDATED)\s*$| *>{7}\s*$")
_COMMENT = ("#", "//")


@dataclass(frozen=True)
class Reply:
    prose: str
    """All but the edits, their file names and other fenced blocks."""
    edits: tuple[Edit, ...]


def read_reply(text: str, known: Collection[str]) -> Reply:
    """`known` holds the repo's paths, which help to tell a file's name from prose."""
    if len(text) > MAX_REPLY_CHARACTERS:
        raise EditError(f"The reply is over {MAX_REPLY_CHARACTERS:,} characters; send less.")
    lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    if len(lines) > MAX_REPLY_LINES:
        raise EditError(f"The reply is over {MAX_REPLY_LINES:,} lines; send less.")
    openings = [n for n in lines if _FENCE.match(n) or _SEARCH.match(n) or n.startswith("@@")]
    if len(openings) > MAX_BLOCKS:
        raise EditError(f"The reply has over {MAX_BLOCKS} blocks; send a smaller change.")
    return _Reader(lines, known).read()


class _Reader:
    def __init__(self, lines: list[str], known: Collection[str]) -> None:
        self._lines = lines
        self._known = known
        self._prose: list[str] = []
        self._edits: list[Edit] = []
        self._fence_path: str | None = None
        """Inside a fence around search/replace blocks: the path that came with the fence."""

    def read(self) -> Reply:
        at = 0
        while at < len(self._lines):
            at = self._read_part(at)
        prose = re.sub(r"\n{3,}", "\n\n", "\n".join(self._prose)).strip()
        return Reply(prose, tuple(self._edits))

    def _read_part(self, at: int) -> int:
        line = self._lines[at]
        if marker := _SEARCH.match(line):
            return self._read_replacement(at, marker)
        if fence := _FENCE.match(line):
            if self._fence_path is None or fence[3].strip():
                return self._read_fence(at, fence)
            self._fence_path = None
        elif starts_diff(self._lines, at):
            diffs, end = read_diff(self._lines, at, self._label(), self._known, fenced=False)
            self._edits += diffs
            return end
        elif _REPLACE.match(line):
            raise EditError("A `>>>>>>> REPLACE` line has no `<<<<<<< SEARCH` line before it.")
        else:
            self._prose.append(line.rstrip())
        return at + 1

    def _lead(self) -> str:
        return next((line for line in reversed(self._prose[-3:]) if line), "")

    def _label(self) -> str:
        """Take the path that stands on a line of its own before this point, if one does."""
        path = label_path(self._lead(), self._known)
        while path and not self._prose.pop():
            continue
        self._prose += ["", "", ""]  # What came before leads in to nothing after this.
        return path

    def _read_fence(self, at: int, fence: re.Match[str]) -> int:
        indent, words = len(fence[1]), re.split(r"[\s:=\"']+", fence[3].strip())
        end = _closing_fence(self._lines, at, fence)
        body = [_outdent(line, indent) for line in self._lines[at + 1 : end]]
        lead = self._lead()
        label = self._label()
        named = (label_path(word, self._known) for word in reversed(words))
        path = fence[3] if fence[3] in self._known else next(filter(None, named), label)

        if any(map(_SEARCH.match, body)):
            self._fence_path = path
            return at + 1
        if end is None:
            if not any(body):
                return len(self._lines)
            raise EditError("A code fence is never closed, so the reply seems cut off.")
        language = words[0].lower()
        if _is_diff(body, language):
            path = label_path(body[0], self._known) or path
            self._edits += read_diff(body, 0, path, self._known, fenced=True)[0]
        elif body:
            inner = "" if body[0].startswith("#!") else label_path(body[0], self._known)
            is_label = body[0].startswith(_COMMENT) or (body[0] in self._known and not path)
            if inner and is_label and path in ("", inner):
                path, body = inner, body[1:]
            self._edits.append(Code(path=path, lines=body, language=language, lead=lead))
        return end + 1

    def _read_replacement(self, at: int, marker: re.Match[str]) -> int:
        end = next((n for n in range(at + 1, len(self._lines)) if _is_edge(self._lines[n])), at)
        if not _REPLACE.match(self._lines[end]):
            raise EditError("A `<<<<<<< SEARCH` block does not end with `>>>>>>> REPLACE`.")
        body = [_outdent(line, len(marker[1])) for line in self._lines[at + 1 : end]]
        dividers = [n for n, line in enumerate(body) if _DIVIDER.match(line)]
        alike = [n for n in dividers if body[n].rstrip() == "=" * len(marker[2])]
        if not dividers:
            raise EditError("A SEARCH block has no `=======` line between the old and new text.")
        readings = tuple((body[:n], body[n + 1 :]) for n in (alike or dividers)[:MAX_DIVIDERS])

        previous = self._edits[-1] if self._edits and not self._lead() else None
        label = self._label()
        path = label_path(marker[3], self._known) or label or self._fence_path
        if not path and isinstance(previous, Replacement):
            path = previous.path
        if self._fence_path is not None:
            self._fence_path = ""  # Later blocks in the fence follow the one before them.
        self._edits.append(Replacement(path=path or "", readings=readings))
        return end + 1


def _is_edge(line: str) -> bool:
    return bool(_REPLACE.match(line) or _SEARCH.match(line))


def _outdent(line: str, width: int) -> str:
    return line[min(width, len(line) - len(line.lstrip(" "))) :]


def _is_diff(body: list[str], language: str) -> bool:
    if language in ("diff", "patch", "udiff"):
        return any(line.startswith(("+", "-", "diff --git", "*** ")) for line in body)
    filled = [at for at, line in enumerate(body) if line.strip()]
    return any(starts_diff(body, at) for at in filled[:2])


def _closing_fence(lines: list[str], at: int, opening: re.Match[str]) -> int | None:
    """Fences inside the content are indented further, shorter, in a string, or come in pairs."""
    depth = quotes = 0
    passed_over = None
    python = opening[3].strip().lower().startswith("py")
    for number in range(at + 1, len(lines)):
        line = lines[number]
        quotes += python * (line.count('"""') + line.count("'''"))
        fence = _FENCE.match(line)
        if not fence or len(fence[1]) > len(opening[1]) or not fence[2].startswith(opening[2]):
            continue
        if fence[3].strip():
            depth += not quotes % 2
        elif not depth and not quotes % 2:
            return number
        else:
            passed_over = passed_over or number
            depth -= not quotes % 2
    return passed_over
