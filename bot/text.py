"""Files as editable text, and back again with every untouched byte as it was."""

import codecs
import re
from collections import Counter
from difflib import SequenceMatcher

_CODING_COOKIE = re.compile(rb"(?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*([-\w.]+)")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def split_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike str.splitlines, it counts lines as compilers do."""
    return _LINE.findall(text)


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8000] and not data.startswith(tuple(_BOMS))


def decode(data: bytes) -> str:
    """A file's text with no BOM and with LF line endings."""
    _, _, text = _read(data)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def rewrite(original: bytes, text: str, *, final_newline: bool | None = None) -> bytes:
    """Turn an edited copy of `decode(original)` into bytes in the original's conventions.

    The last line ends as the original's does, unless `final_newline` says otherwise.
    Raises UnicodeEncodeError if the file's encoding cannot hold the new text.
    """
    bom, encoding, old_text = _read(original)
    old = split_lines(old_text)
    old_bare = [line.rstrip("\r\n") for line in old]
    new_bare = [line.rstrip("\r\n") for line in split_lines(text)]
    old_endings = [line[len(bare) :] for line, bare in zip(old, old_bare, strict=True)]
    usual = Counter(filter(None, old_endings)).most_common(1)
    default = usual[0][0] if usual else "\n"

    endings = [default] * len(new_bare)
    if set(old_endings) - {default, ""}:
        for _, start, end, new_start, new_end in line_opcodes(old_bare, new_bare):
            for offset in range(new_end - new_start):
                # Among mixed endings, a new line follows the line that it replaces or trails.
                nearest = max(0, min(start + offset, end - 1))
                endings[new_start + offset] = old_endings[nearest] or default
    if final_newline is None:
        final_newline = not old or bool(old_endings[-1])
    if endings and not final_newline:
        endings[-1] = ""
    return bom + "".join(map(str.__add__, new_bare, endings)).encode(encoding)


def line_opcodes(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    """difflib's opcodes, with the common start and end cut off first: it is quadratic."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=False)
    opcodes = [
        ("equal", 0, head, 0, head),
        *(
            (tag, a + head, b + head, c + head, d + head)
            for tag, a, b, c, d in middle.get_opcodes()
        ),
        ("equal", old_end, len(old), new_end, len(new)),
    ]
    return [code for code in opcodes if code[1] != code[2] or code[3] != code[4]]


def _read(data: bytes) -> tuple[bytes, str, str]:
    """The BOM, the encoding and the text. Latin-1 is the last resort, as it loses no byte."""
    bom = next((mark for mark in _BOMS if data.startswith(mark)), b"")
    body = data[len(bom) :]
    cookie = _CODING_COOKIE.match(body[:400])
    for encoding in filter(None, (_BOMS.get(bom), cookie and cookie[1].decode(), "utf-8")):
        try:
            text = body.decode(encoding)
            if text.encode(encoding) == body:
                return bom, encoding, text
        except (UnicodeError, LookupError):
            continue
    return bom, "latin-1", body.decode("latin-1")
